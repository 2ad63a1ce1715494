"""Choosing the register tile of a reduction: which axis gives the lanes, and which are unrolled.

The cost model is a core that starts two vector operations and two loads a cycle, and waits four cycles
for a float. A tile pays off by hiding that wait, and by using each loaded value several times.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations
from math import prod
from typing import Final, NamedTuple

from tirc.backend.llvm.dot import products_per_lane
from tirc.backend.llvm.memory import DENSE_STRIDE
from tirc.backend.llvm.prepare.nest import Axis, Nest, Place
from tirc.backend.llvm.unit import Options
from tirc.ir import Binary, Call, Cast, Expr, Var
from tirc.ir.expr import DIVISIONS

_PORTS: Final = 2
_FLOAT_LATENCY: Final = 4
_SLOW_OPERATION: Final = 10
#: Rows that lie a multiple of this many bytes apart evict each other from the first cache.
_CONFLICT_STRIDE: Final = 1024
_CONFLICT_ROWS: Final = 8
#: No tile has more operations than this, so that code stays small.
_MAX_OPERATIONS: Final = 256
_FACTORS: Final = (2, 3, 4, 5, 6, 7, 8, 12, 14, 16)


class Tile(NamedTuple):
    vector: Axis
    lanes: int
    #: How many registers lie along each axis that has more than one.
    factors: Mapping[Axis, int]
    #: The reads to copy first into a temporary in which the lanes are adjacent.
    packed: tuple[Var, ...] = ()

    def size(self, axis: Axis) -> int:
        """The points that the tile covers along `axis`. Its last register need not be full."""
        return min(axis.extent, self.factors.get(axis, 1) * (self.lanes if axis == self.vector else 1))


def natural_lanes(nest: Nest, options: Options) -> int:
    """As many lanes as fill a register with the widest values."""
    dtypes = [nest.value.dtype, *(name.dtype for name in nest.reads)]
    widest = max(32 if dtype.is_float and dtype.bits < 32 else dtype.bits for dtype in dtypes)
    return options.target.vector_bits // widest


def narrow_factors(nest: Nest, options: Options) -> tuple[Expr, Expr, int] | None:
    """For a sum of products of narrow integers: those, and how many products the target adds in a lane."""
    match nest.update:
        case ("+", Binary("*", Cast(a), Cast(b))) if nest.value.dtype.is_int and nest.value.dtype.bits == 32:
            if count := products_per_lane(options.target, a.dtype, b.dtype):
                return a, b, count
    return None


def _operations(nest: Nest) -> Counter[frozenset[Axis]]:
    """The cost of the operations that vary with just these axes."""
    costs: Counter[frozenset[Axis]] = Counter()
    varies: dict[Expr, frozenset[Axis]] = {axis.var: frozenset((axis,)) for axis in nest.axes}
    varies |= {name: frozenset(filter(place.stride, nest.axes)) for name, place in nest.reads.items()}
    varies[nest.own] = frozenset(nest.axes)
    fused = nest.update[1] if nest.update and nest.update[0] == "+" else None

    def visit(node: Expr) -> frozenset[Axis]:
        if node not in varies:
            varies[node] = frozenset().union(*[visit(arg) for arg in node.args])
            op = node.op if isinstance(node, Binary) else None
            if node.args and not (node is fused and op == "*"):
                costs[varies[node]] += _SLOW_OPERATION if isinstance(node, Call) or op in DIVISIONS else 1
        return varies[node]

    visit(nest.value)
    return costs


def _access_cost(stride: int, lanes: int) -> int:
    return (
        1 if stride in (0, 1) else min(lanes, 2 * abs(stride)) if abs(stride) <= DENSE_STRIDE else 2 * lanes
    )


class _Search:
    """The tiles whose lanes lie along one axis."""

    def __init__(self, nest: Nest, vector: Axis, options: Options, pack: bool) -> None:
        self._nest, self._vector, self._registers = nest, vector, options.target.registers
        self._reorder = nest.may_reorder(options.strict_float)
        self._lanes = min(natural_lanes(nest, options), vector.extent)
        if vector in nest.reducing:
            dot = narrow_factors(nest, options)
            if dot and vector.extent >= options.target.lanes(nest.value.dtype) * dot[2]:
                self._lanes *= dot[2]
            self._lanes = 1 << self._lanes.bit_length() - 1
        self._operations = _operations(nest)
        self._loads: Counter[frozenset[Axis]] = Counter()
        self._packed: list[Var] = []
        self._setup = 0.0
        for name, place in nest.reads.items():
            cost = _access_cost(place.stride(vector), self._lanes)
            if pack and name not in nest.lazy and self._worth_packing(place, options):
                self._packed.append(name)
                in_rows = any(place.stride(axis) == 1 and axis.extent >= 4 for axis in nest.axes)
                self._setup += nest.elements(place) * (4 / self._lanes if in_rows else 1)
                cost = 1
            self._loads[frozenset(filter(place.stride, nest.axes))] += cost

    def _worth_packing(self, place: Place, options: Options) -> bool:
        nest, stride, size = self._nest, place.stride(self._vector), place.buffer.dtype.bytes
        uses = prod(axis.extent for axis in nest.axes if not place.stride(axis))
        copied = prod(axis.extent for axis in nest.axes if place.stride(axis))
        if not stride or copied * size > options.target.caches.l2 // 2:
            return False
        apart = (axis for axis in nest.axes if place.stride(axis) * size % _CONFLICT_STRIDE == 0)
        rows = prod(axis.extent for axis in apart if place.stride(axis))
        return uses >= 2 if stride != 1 else rows > _CONFLICT_ROWS and uses >= 32

    def _choices(self, axis: Axis) -> list[int]:
        if axis.extent == 1 or (axis in self._nest.reducing and not self._reorder):
            return []
        count = -(-axis.extent // self._lanes) if axis == self._vector else axis.extent
        if axis in self._nest.reducing and axis == self._vector:
            count = axis.extent // self._lanes
        return [factor for factor in _FACTORS if count % factor == 0 or count >= 4 * factor]

    def tiles(self) -> Iterator[tuple[float, Tile]]:
        choices = {axis: self._choices(axis) for axis in self._nest.axes}
        factors: list[dict[Axis, int]] = [{}, *({axis: f} for axis in choices for f in choices[axis])]
        for a, b in combinations(choices, 2):
            factors += ({a: f, b: g} for f in choices[a] for g in choices[b])
        for each in factors:
            accumulators = prod(each.values())
            if accumulators + accumulators // max(each.values(), default=1) + 1 <= self._registers:
                tile = Tile(self._vector, self._lanes, each, tuple(self._packed))
                if (cycles := self._cycles(tile, accumulators)) is not None:
                    yield cycles, tile

    def _cycles(self, tile: Tile, accumulators: int) -> float | None:
        nest = self._nest

        def total(costs: Counter[frozenset[Axis]]) -> int:
            return sum(
                cost * prod(factor for axis, factor in tile.factors.items() if axis in axes)
                for axes, cost in costs.items()
            )

        operations, loads = total(self._operations), total(self._loads)
        if accumulators > 1 and operations > _MAX_OPERATIONS:
            return None
        latency = _FLOAT_LATENCY if nest.value.dtype.is_float or tile.lanes > 16 else 1
        step = max(operations / _PORTS, loads / _PORTS, latency) + loads / 8 + 0.25
        if tile.vector in nest.reducing:
            ends = prod(tile.factors.get(axis, 1) for axis in nest.spatial) * 2 * tile.lanes.bit_length()
        else:
            ends = accumulators * _access_cost(nest.place.stride(tile.vector), tile.lanes)
        tiles = prod(-(-axis.extent // tile.size(axis)) for axis in nest.spatial)
        steps = prod(-(-axis.extent // tile.size(axis)) for axis in nest.reducing)
        remainders = sum(axis.extent % tile.size(axis) > 0 for axis in nest.axes)
        return (self._setup + tiles * (steps * step + ends + accumulators)) * (1 + 0.1 * remainders)


def choose_tile(nest: Nest, options: Options, pack: bool = True) -> Tile | None:
    """None if no axis gives lanes that do better than scalars."""
    axes = nest.axes if nest.may_reorder(options.strict_float) else nest.spatial
    scored = (
        entry for axis in axes if axis.extent > 1 for entry in _Search(nest, axis, options, pack).tiles()
    )
    cycles, tile = min(scored, key=lambda entry: entry[0], default=(0, None))
    scalar = max(sum(_operations(nest).values()), len(nest.reads), _PORTS) / _PORTS
    return tile if cycles < 2 * scalar * prod(axis.extent for axis in nest.axes) else None
