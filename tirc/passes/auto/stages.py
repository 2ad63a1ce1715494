"""A loop nest as a stage: its loops, and how its accesses move with them.

The description only guides choices. What is legal is for the steps to say.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Final, NamedTuple

from tirc.analysis.layout import strides_of
from tirc.analysis.reduction import needs_licence, update_of
from tirc.analysis.scope import facts_after, facts_inside
from tirc.arith import Facts, Linear
from tirc.arith.linear import Atom, Division, Product
from tirc.ir import (
    Binary,
    Block,
    Buffer,
    Call,
    Expr,
    For,
    Init,
    Let,
    Load,
    LoopKind,
    Select,
    Stmt,
    Store,
    Var,
)
from tirc.ir.expr import DIVISIONS
from tirc.ir.walk import buffers_used, has_effects, statements, subexprs
from tirc.passes.hardware import DENSE_STRIDE, WINDOW_POINTS
from tirc.schedule.state import BlockRef, LoopRef

#: What a symbolic size is taken to be.
TYPICAL_SIZE: Final = 512
#: In simple operations.
_MATH_COST: Final = 16
_DIVISION_COST: Final = 6
#: A reduction this short counts as a window without sliding.
_SHORT: Final = 8


class Loop(NamedTuple):
    var: Var
    #: None if it is symbolic; `size` is then a guess.
    extent: int | None
    size: int
    #: Whether the written place stays the same along it.
    reduces: bool

    @property
    def ref(self) -> LoopRef:
        return LoopRef(self.var)


class Use(NamedTuple):
    """A load or a store. Its indices are forms of loop variables, in which a loop of one iteration is 0."""

    buffer: Buffer
    indices: tuple[Linear, ...]
    #: In elements, and guessed if they are symbolic.
    strides: tuple[int, ...]
    #: Of the whole buffer, likewise.
    bytes: int

    def moves_with(self, loop: Loop) -> bool:
        return any(loop.var in index.vars for index in self.indices)

    def stride(self, loop: Loop) -> int | None:
        """The elements from one iteration's place to the next one's. None if that varies."""
        total = 0
        for index, stride in zip(self.indices, self.strides, strict=True):
            if loop.var in index.vars:
                if (slope := index.slope(loop.var)) is None:
                    return None
                total += guess(slope) * stride
        return total

    def continues(self, outer: Loop, inner: Loop) -> bool:
        """Whether it walks the two loops as it would one."""
        return self.stride(outer) == (self.stride(inner) or 0) * inner.size

    @property
    def is_indirect(self) -> bool:
        """Whether an index comes from memory."""
        return any(index.volatile for index in self.indices)


@dataclass(frozen=True, eq=False)
class Stage:
    """A perfect nest of serial loops around one block of lets and stores."""

    nest: Stmt
    block: Block
    loops: tuple[Loop, ...]
    #: Those outside the init. An argmax has two, and most stages one.
    stores: tuple[Store, ...]
    writes: tuple[Use, ...]
    #: The different loads of buffers that the stage does not write.
    reads: tuple[Use, ...]
    #: Inside the block.
    facts: Facts

    @property
    def ref(self) -> BlockRef:
        return BlockRef.of(self.block)

    @property
    def write(self) -> Use:
        return self.writes[0]

    @cached_property
    def spatial(self) -> tuple[Loop, ...]:
        """The loops that move the written place. Like `reducing`, it leaves out loops of one iteration."""
        return tuple(loop for loop in self.loops if not loop.reduces and loop.extent != 1)

    @cached_property
    def reducing(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.loops if loop.reduces)

    @property
    def points(self) -> int:
        return prod(loop.size for loop in self.loops)

    @cached_property
    def operations(self) -> int:
        """Roughly the arithmetic of one point, with equal expressions counted once."""
        return operations(*_values(self.block))

    @property
    def work(self) -> int:
        """Roughly the scalar instructions of the whole stage."""
        return self.points * (self.operations + len(self.reads) + 1)

    def run_bytes(self, loop: Loop) -> int:
        """How far apart the iterations of `loop` lie, in the stream where they are nearest."""
        streams = [use for use in (self.main_read, None if self.reducing else self.write) if use is not None]
        strides = (abs(use.stride(loop) or 0) * use.buffer.dtype.bytes for use in streams or self.writes)
        return min(filter(None, strides), default=max(self.write.bytes, 1))

    def reads_of(self, buffer: Buffer) -> list[Use]:
        return [use for use in self.reads if use.buffer is buffer]

    def loads_of(self, buffer: Buffer) -> int:
        """How often the text loads `buffer`, equal loads included."""
        return sum(isinstance(it, Load) and it.buffer is buffer for it in subexprs(*_values(self.block)))

    @cached_property
    def main_read(self) -> Use | None:
        """The largest of the reads that move with every loop."""
        loops = (*self.spatial, *self.reducing)
        moving = (use for use in self.reads if all(map(use.moves_with, loops)))
        return max(moving, key=lambda use: use.bytes, default=None)

    @cached_property
    def is_guarded(self) -> bool:
        """Whether the value depends on where the point is, as padding does."""
        return any(isinstance(it, Select) and it.condition.exact for it in subexprs(*_values(self.block)))

    @cached_property
    def is_streaming(self) -> bool:
        """Whether every read moves in even steps, and in small ones along the written rows."""
        if any(use.is_indirect or use.stride(it) is None for use in self.reads for it in self.loops):
            return False
        along = self._as_written()[-1:]
        return all(abs(use.stride(it) or 0) <= DENSE_STRIDE for use in self.reads for it in along)

    @cached_property
    def row_length(self) -> int:
        """How many points in a row can share a vector, since every access walks them as one loop."""
        loops = self.by_layout()
        if not loops or (len(self.stores) > 1 and loops[-1].reduces):
            return 1  # an argmax takes its terms one by one
        if self.reducing:
            return self.points
        length = loops[-1].size
        for inner, outer in pairwise(loops[::-1]):
            if self.is_guarded or not all(use.continues(outer, inner) for use in (*self.writes, *self.reads)):
                break
            length *= outer.size
        return length

    @cached_property
    def calls_math(self) -> bool:
        """Whether it has a function such as `exp`, which costs far more than a trip through memory."""
        return any(isinstance(it, Call) and it.dtype.is_float for it in subexprs(*_values(self.block)))

    @cached_property
    def keeps_order(self) -> bool:
        """Whether it sums 16-bit floats, so that only different results can share a vector."""
        update = update_of(self.stores[0]) if self.reducing and len(self.stores) == 1 else None
        return update is not None and not update.is_exact and not needs_licence(update.held.dtype)

    @cached_property
    def is_window(self) -> bool:
        """Whether each result folds a few neighbours, as in pooling or a depthwise convolution."""
        points, read = prod(loop.size for loop in self.reducing), self.main_read
        if read is None or not self.spatial or not 1 < points <= WINDOW_POINTS:
            return False
        slides = any(
            any(0 < abs(index.terms.get(it.var, 0)) <= DENSE_STRIDE for it in self.spatial)
            and any(it.var in index.vars for it in self.reducing)
            for index in read.indices
        )
        return slides or (points <= _SHORT and self.is_streaming)

    @property
    def is_stencil(self) -> bool:
        """Whether neighbouring results read some of the same elements."""
        if self.reducing:
            return self.is_window
        return len({use.buffer for use in self.reads}) < len(self.reads)

    def _as_written(self) -> list[Loop]:
        strides = {loop: self.write.stride(loop) for loop in self.spatial}
        if None in strides.values():
            return list(self.spatial)
        return sorted(self.spatial, key=lambda loop: -abs(strides[loop] or 0))

    def by_layout(self) -> list[Loop]:
        """The loops in the order that walks memory best. Reduce loops keep their order among themselves."""
        spatial, read = self._as_written(), self.main_read
        if not self.reducing or not spatial or self.is_window:
            return [*spatial, *self.reducing]
        if read is None or any(read.stride(loop) is None for loop in self.loops):
            along_rows = any(use.stride(self.reducing[-1]) == 1 for use in self.reads) and all(
                use.stride(spatial[-1]) not in (1, -1) for use in self.reads
            )
            return [*spatial, *self.reducing] if along_rows else [*spatial[:-1], *self.reducing, spatial[-1]]
        order = sorted((*spatial, *self.reducing), key=lambda loop: -abs(read.stride(loop) or 0))
        reducing = iter(self.reducing)
        return [next(reducing) if loop.reduces else loop for loop in order]


def guess(form: Linear) -> int:
    """The value of a form of sizes, if each is typical."""
    return form.constant + sum(weight * _guess_atom(atom) for atom, weight in form.terms.items())


def _guess_atom(atom: Atom) -> int:
    if isinstance(atom, Product):
        return prod(map(_guess_atom, atom.factors))
    if isinstance(atom, Division):
        return max(1, guess(atom.dividend) // max(1, guess(atom.divisor)))
    return TYPICAL_SIZE


def use_of(buffer: Buffer, indices: Iterable[Linear], facts: Facts) -> Use:
    strides = tuple(guess(facts.index(stride)) for stride in strides_of(buffer))
    size = prod(guess(facts.index(it)) for it in buffer.shape) * buffer.dtype.bytes
    return Use(buffer, tuple(indices), strides, size)


def operations(*values: Expr) -> int:
    """Roughly their arithmetic, with equal expressions counted once."""
    return sum(map(_cost, set(subexprs(*values))))


def _cost(expr: Expr) -> int:
    if expr.exact or isinstance(expr, Load) or not expr.args:
        return 0
    if isinstance(expr, Select) and expr.condition.exact:
        return 0  # it goes from the interior
    if isinstance(expr, Call):
        return _MATH_COST
    return _DIVISION_COST if isinstance(expr, Binary) and expr.op in DIVISIONS else 1


def _values(block: Block) -> list[Expr]:
    return [stmt.value for stmt in block.body if isinstance(stmt, Let | Store)]


def is_unscheduled(nest: Stmt) -> bool:
    return any(isinstance(stmt, Block) for stmt in statements((nest,))) and is_plain(nest)


def is_plain(nest: Stmt) -> bool:
    """Whether `nest` has only serial loops, and only global buffers."""
    is_serial = all(it.kind is LoopKind.SERIAL for it in statements((nest,)) if isinstance(it, For))
    return is_serial and all(it.scope == "global" or _is_scalar(it) for it in buffers_used((nest,)))


def _is_scalar(buffer: Buffer) -> bool:
    return buffer.scope == "local" and [size.key for size in buffer.shape] == [1]


def stage_of(nest: Stmt, facts: Facts) -> Stage | None:
    """`facts` hold before `nest`."""
    loops: list[tuple[For, Linear]] = []
    block = nest
    while isinstance(block, For) and len(block.body) == 1 and block.step == 1:
        extent = facts.index(block.stop) - facts.index(block.start)
        if extent.volatile or any(loop.var in extent.vars for loop, _ in loops) or guess(extent) < 1:
            return None
        loops.append((block, extent))
        facts, block = facts_inside(facts, block, 0), block.body[0]
    if not isinstance(block, Block):
        return None
    facts = facts_inside(facts, block, 0)
    body = [stmt for stmt in block.body if not isinstance(stmt, Init)]
    for stmt in body:
        if not isinstance(stmt, Let | Store) or has_effects(*stmt.exprs):
            return None
        facts = facts_after(facts, stmt) if isinstance(stmt, Let) else facts
    stores = tuple(stmt for stmt in body if isinstance(stmt, Store))
    nodes = dict.fromkeys(subexprs(*[expr for stmt in body for expr in stmt.exprs]))
    if not stores or any(node.dtype.lanes > 1 for node in nodes):
        return None

    def use(access: Load | Store) -> Use:
        return use_of(access.buffer, map(facts.index, access.indices), facts)

    writes, written = tuple(map(use, stores)), {store.buffer for store in stores}
    loads = (node for node in nodes if isinstance(node, Load) and node.buffer not in written)
    moving = {var for write in writes for index in write.indices for var in index.vars}
    described = tuple(
        Loop(loop.var, extent.value, guess(extent), loop.var not in moving and extent.value != 1)
        for loop, extent in loops
    )
    return Stage(nest, block, described, stores, writes, tuple(dict.fromkeys(map(use, loads))), facts)
