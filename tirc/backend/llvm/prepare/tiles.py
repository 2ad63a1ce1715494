"""Choosing the register tile of a reduction: which axis gives the lanes, and which are unrolled.

The cost model is a core that starts two vector operations and two loads a cycle, and waits four cycles
for a float. A tile pays off by hiding that wait, and by using each loaded value several times.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from math import prod
from typing import Final, NamedTuple

from tirc.backend.llvm.dot import DOT
from tirc.backend.llvm.prepare.loops import Shape
from tirc.backend.llvm.prepare.nest import FAR, Axis, Nest, Place
from tirc.backend.llvm.unit import Options
from tirc.ir import Binary, Call, Cast, Expr, Var
from tirc.ir.expr import DIVISIONS
from tirc.passes.hardware import DENSE_STRIDE, even_tiles, products_per_lane

_PORTS: Final = 2
_FLOAT_LATENCY: Final = 4
_SLOW_OPERATION: Final = 10
#: Rows that lie a multiple of this many bytes apart evict each other from the first cache.
_CONFLICT_STRIDE: Final = 1024
_CONFLICT_ROWS: Final = 8
#: No tile has more operations than this, so that code stays small.
_MAX_OPERATIONS: Final = 256
_FACTORS: Final = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16)
_REDUCING_FACTORS: Final = (2, 3, 4, 8)
#: A read is packed just to make it aligned and dense if each element is used this often.
_MANY_USES: Final = 48


class Tile(NamedTuple):
    vector: Axis
    lanes: int
    #: How many registers lie along each axis that has more than one.
    factors: Mapping[Axis, int]
    #: The reads to copy first into a temporary in which the lanes are adjacent.
    packed: tuple[Var, ...] = ()
    #: Whether the results too go through such a temporary.
    staged: bool = False

    def size(self, axis: Axis) -> int:
        """The points that the tile covers along `axis`. Its last register need not be full."""
        return min(axis.extent, self.factors.get(axis, 1) * (self.lanes if axis == self.vector else 1))

    @property
    def shape(self) -> Shape:
        sizes = {axis.var: self.size(axis) for axis in (*self.factors, self.vector)}
        return Shape(sizes, self.vector.var, self.lanes)


def natural_lanes(nest: Nest, options: Options) -> int:
    """As many lanes as fill a register with the widest values."""
    dtypes = [nest.value.dtype, *(name.dtype for name in nest.reads)]
    widest = max(32 if dtype.is_float and dtype.bits < 32 else dtype.bits for dtype in dtypes)
    return options.target.vector_bits // widest


def narrow_factors(nest: Nest, options: Options) -> tuple[Expr, Expr, int] | None:
    """For a sum of products of narrow integers: those, and how many products the target adds in a lane."""
    match nest.update:
        case ("+", Binary("*", Cast(a), Cast(b))) if nest.value.dtype.is_int and nest.value.dtype.bits == 32:
            target = options.target
            if count := products_per_lane(target.features, target.vector_bits // 8, a.dtype, b.dtype):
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
            is_slow = op in DIVISIONS or (isinstance(node, Call) and node.name != DOT)
            if node.args and not (node is fused and op == "*"):
                costs[varies[node]] += _SLOW_OPERATION if is_slow else 1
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
        self._spare = 2 if isinstance(nest.value, Call) else 1  # registers for a factor, and for a product
        self._loads: Counter[frozenset[Axis]] = Counter()
        self._packed: list[Var] = []
        self._setup = 0.0
        #: The axes along which many registers' addresses would crowd a cache set, or the scalar registers.
        self._crowded: set[Axis] = set()
        for name, place in nest.reads.items():
            cost = _access_cost(place.stride(vector), self._lanes)
            if pack and name not in nest.lazy and self._worth_packing(place, options):
                self._packed.append(name)
                self._setup += self._copying(place)
                cost = 1
            else:
                self._crowded.update(axis for axis in nest.axes if _is_awkward(place, axis))
                cost += cost == 1 and self._straddles(place, options)
                cost += place.stride(vector) == 1 and self._evicts_itself(place)
            self._loads[frozenset(filter(place.stride, nest.axes))] += cost
        self._ends = _access_cost(nest.place.stride(vector), self._lanes)
        self._staged = pack and self._ends > 1 and self._fits(nest.place, options)
        self._staged &= not any(axis.parallel for axis in nest.axes)
        if self._staged:
            self._setup += self._copying(nest.place) * (2 if nest.initial is None else 1)
            self._ends = 1

    def _points(self, place: Place) -> int:
        return prod(axis.extent for axis in self._nest.axes if place.stride(axis))

    def _fits(self, place: Place, options: Options) -> bool:
        bounded = all(axis.bounded for axis in self._nest.axes if place.stride(axis))
        return bounded and self._points(place) * place.buffer.dtype.bytes <= options.target.caches.l2 * 5 // 8

    def _copying(self, place: Place) -> float:
        """The cycles that a copy takes, to or from a temporary in which the lanes are adjacent."""
        if (stride := abs(place.stride(self._vector))) <= DENSE_STRIDE:
            return self._points(place) * 1.5 * max(stride, 1) / self._lanes
        in_rows = any(place.stride(axis) == 1 and axis.extent >= 3 for axis in self._nest.axes)
        return self._points(place) * (4 / self._lanes if in_rows else 1)

    def _straddles(self, place: Place, options: Options) -> bool:
        """Whether most vectors at `place` lie in two cache lines."""
        size, line = place.buffer.dtype.bytes, options.target.caches.line
        if not place.stride(self._vector) or self._lanes * size * 2 <= line:
            return False
        return any(place.stride(axis) * size % line for axis in self._nest.axes if axis != self._vector)

    def _evicts_itself(self, place: Place) -> bool:
        """Whether a tile's steps walk down more rows than the cache set that they share has room for."""
        rows = prod(axis.extent for axis in self._nest.reducing if _is_awkward(place, axis))
        return rows > _CONFLICT_ROWS and abs(place.stride(self._nest.reducing[-1])) > 1

    def _worth_packing(self, place: Place, options: Options) -> bool:
        nest, stride = self._nest, place.stride(self._vector)
        uses = prod(axis.extent for axis in nest.axes if not place.stride(axis))
        if not self._fits(place, options):
            return False
        if not stride:
            return self._evicts_itself(place) and uses >= _MANY_USES
        if stride != 1:
            return uses >= 2
        if nest.is_streamed or self._vector in nest.reducing or self._points(place) > nest.elements(place):
            return False  # it is read in order already, or its windows overlap
        is_sparse = any(abs(place.stride(axis)) > 2 * self._vector.extent for axis in nest.reducing)
        if self._evicts_itself(place):
            return 3 * uses >= _MANY_USES
        return uses >= _MANY_USES and (is_sparse or self._straddles(place, options))

    def _choices(self, axis: Axis) -> list[int]:
        if axis in self._nest.reducing:
            if not self._reorder or (axis.limit is not None and self._nest.spatial):
                return []
            count = axis.extent // self._lanes if axis == self._vector else axis.extent
            return [it for it in _REDUCING_FACTORS if it <= count and (count % it == 0 or count >= 4 * it)]
        count = -(-axis.extent // self._lanes) if axis == self._vector else axis.extent
        most = _CONFLICT_ROWS if axis in self._crowded or self._vector in self._nest.reducing else count
        return [factor for factor in _FACTORS if factor <= min(count, most)]

    def tiles(self) -> Iterator[tuple[float, Tile]]:
        nest = self._nest
        choices = {axis: self._choices(axis) for axis in nest.axes}
        if prod(axis.extent for axis in nest.spatial) >= self._registers * self._lanes:
            choices |= {axis: [] for axis in nest.reducing if axis != self._vector}
        factors: list[dict[Axis, int]] = [{}, *({axis: f} for axis in choices for f in choices[axis])]
        for a, b in combinations(choices, 2):
            factors += ({a: f, b: g} for f in choices[a] for g in choices[b])
        for each in factors:
            accumulators = prod(each.values())
            if accumulators + accumulators // max(each.values(), default=1) + self._spare <= self._registers:
                tile = Tile(self._vector, self._lanes, each, tuple(self._packed), self._staged)
                if accumulators == 1 or _total(self._operations, each) <= _MAX_OPERATIONS:
                    yield self._cycles(tile), tile

    def _cycles(self, tile: Tile) -> float:
        nest = self._nest
        steps = prod(-(-axis.extent // tile.size(axis)) for axis in nest.reducing)
        cycles = self._setup
        for kinds in product(*(_kinds(tile, axis) for axis in nest.spatial)):
            factors = {**tile.factors, **{axis: factor for axis, _, factor in kinds}}
            cycles += prod(count for _, count, _ in kinds) * self._one_tile(factors, steps)
        spatial, reducing = (
            sum(axis.extent % tile.size(axis) > 0 for axis in axes) for axes in (nest.spatial, nest.reducing)
        )
        return cycles * (1 + 0.01 * spatial + 0.1 * reducing)

    def _one_tile(self, factors: Mapping[Axis, int], steps: int) -> float:
        nest, vector = self._nest, self._vector
        accumulators, loads = prod(factors.values()), _total(self._loads, factors)
        vectors = _total({axes: cost for axes, cost in self._loads.items() if vector in axes}, factors)
        is_slow = nest.value.dtype.is_float or self._lanes > 16 or isinstance(nest.value, Call)
        busy = max(_total(self._operations, factors), loads) / _PORTS
        step = max(busy, _FLOAT_LATENCY if is_slow else 1) + loads / 10 + vectors / 10 + 0.25
        if vector in nest.reducing:
            ends = prod(factors.get(axis, 1) for axis in nest.spatial) * 2 * self._lanes.bit_length()
        else:
            ends = accumulators * self._ends
        return steps * step + ends + accumulators


def _is_awkward(place: Place, axis: Axis) -> bool:
    stride = place.stride(axis)
    return stride == FAR or (stride != 0 and stride * place.buffer.dtype.bytes % _CONFLICT_STRIDE == 0)


def _total(costs: Mapping[frozenset[Axis], int], factors: Mapping[Axis, int]) -> int:
    return sum(cost * prod(factors.get(axis, 1) for axis in axes) for axes, cost in costs.items())


def _kinds(tile: Tile, axis: Axis) -> list[tuple[Axis, float, int]]:
    """How many tiles along `axis` have how many registers. A limit leaves tiles of one register."""
    factor, each = tile.factors.get(axis, 1), tile.lanes if axis == tile.vector else 1
    count, spare = divmod(axis.extent, tile.size(axis))
    if axis.limit is not None and tile.size(axis) > 1:
        idle = 0.5 if each > 1 else 0  # in a masked register
        return [(axis, count - 0.125, factor), (axis, factor / 8 + spare / each + idle / 2, 1)]
    if axis != tile.vector:
        return [(axis, *kind) for kind in even_tiles(axis.extent, factor)]
    return [(axis, count, factor), *([(axis, 1, -(-spare // each))] if spare else [])]


def choose_tile(nest: Nest, options: Options, pack: bool = True) -> Tile | None:
    """None if no axis gives lanes that do better than scalars."""
    axes = nest.axes if nest.may_reorder(options.strict_float) else nest.spatial
    scored = (
        entry for axis in axes if axis.extent > 1 for entry in _Search(nest, axis, options, pack).tiles()
    )
    cycles, tile = min(scored, key=lambda entry: entry[0], default=(0, None))
    scalar = max(sum(_operations(nest).values()), len(nest.reads), _PORTS) / _PORTS
    return tile if cycles < 2 * scalar * prod(axis.extent for axis in nest.axes) else None
