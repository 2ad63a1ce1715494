"""Giving a value to the padding that a new layout leaves in a buffer.

A producer that sweeps the whole buffer sweeps the new shape, and selects the value in the padding.
Any other is followed by a block that fills it. For an input, a block says what callers put there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from tirc.analysis.access import Accesses
from tirc.errors import TircError
from tirc.ir import (
    VOID,
    Block,
    Buffer,
    Call,
    Callee,
    Const,
    Evaluate,
    Expr,
    Init,
    Load,
    Select,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import binary, cast, int_value, negate
from tirc.ir.rewrite import map_statements
from tirc.ir.walk import statements
from tirc.schedule.grids import Grid, tidied
from tirc.schedule.index_map import IndexMap
from tirc.schedule.inverse import Layout
from tirc.schedule.layout.block_layout import own_loops, relaid
from tirc.schedule.state import BlockRef, Schedule
from tirc.schedule.tree import Cursor, cursors, declaration_of

PadValue: TypeAlias = int | float | Expr | IndexMap


class Padding:
    """The points of `buffer` that `layout` sends nothing to."""

    def __init__(self, layout: Layout, buffer: Buffer, value: PadValue) -> None:
        self.layout, self.buffer, self.value = layout, buffer, value
        self.loops = [it.name if isinstance(it, Var) else f"axis{n}" for n, it in enumerate(layout.images)]
        self.axes = [f"v_{name}" for name in self.loops]
        self._producer: BlockRef | None = None

    def widen_producer(self, sch: Schedule, old: Buffer, index_map: IndexMap, accesses: Accesses) -> None:
        """Before the buffer changes: has its only producer, if it can, run over the new shape."""
        blocks = {access.site.block for access in accesses.of.get(old, ()) if access.writes}
        if len(blocks) != 1 or (block := blocks.pop()) is None:
            return
        descent = own_loops(sch.block(BlockRef.of(block)))
        if (indices := _swept(block, old)) is None or descent.top.siblings is not _home(sch, old)[0].siblings:
            return
        others = [axis for axis in block.axes if axis.var not in indices]
        facts, bounds = descent.top.facts, {loop.var: loop.exprs for loop in descent.loops if loop.step == 1}
        is_whole = len({axis.value for axis in block.axes}) == len(block.axes) == len(descent.loops) and all(
            isinstance(axis.value, Var) and bounds.get(axis.value) == (axis.start, axis.stop)
            for axis in block.axes
        )
        if not is_whole or not all(facts.decide(binary("<", axis.start, axis.stop)) for axis in others):
            return
        images = [*index_map(indices), *(axis.var for axis in others)]
        loops = [*self.loops, *(axis.value.name for axis in others if isinstance(axis.value, Var))]
        try:
            nest = relaid(sch, descent, images, loops, [*self.axes, *(axis.var.name for axis in others)])
        except TircError:
            return
        sch.func, self._producer = descent.top.replaced([nest]), BlockRef.of(block)

    def fill(self, sch: Schedule) -> None:
        """After the buffer has changed."""
        if self._producer is not None:
            cursor = sch.block(self._producer)
            sch.func = cursor.replaced([tidied(self._selecting(cursor.stmt), cursor.facts)])
            return
        buffer, home = self.buffer, _home(sch, self.buffer)
        grid = Grid(self.loops, self.axes, buffer.shape, buffer.span)
        inside, value = self.layout.invert(grid.point)[1], self._at(grid.point)
        written = {access.site.stmt for access in sch.accesses().of.get(buffer, ()) if access.writes}
        if writers := [it for it in home if not written.isdisjoint(statements((it.stmt,)))]:
            store = Store(buffer, grid.point, value, None, buffer.span)
            nest = grid.block(f"buffer_{buffer.name}_padding", (store,), [negate(inside)], writers[-1].facts)
            sch.func = writers[-1].replaced([writers[-1].stmt, nest])
        elif buffer in sch.func.params:
            holds = binary("or", inside, binary("==", Load(buffer, grid.point, None, buffer.span), value))
            hint = Evaluate(Call(Callee.INTRINSIC, "assume", (holds,), VOID, buffer.span), buffer.span)
            first = next(it for it in home if it.stmt.bodies)
            nest = grid.block(f"buffer_{buffer.name}_assumptions", (hint,), [], first.facts)
            sch.func = first.replaced([nest, first.stmt])

    def _selecting(self, block: Block) -> Block:
        """`block` without its guard, storing the pad value where that kept it out."""
        point = tuple(axis.var for axis in block.axes[: len(self.loops)])
        inside, value = self.layout.invert(point)[1], self._at(point)

        def select(stmt: Stmt) -> list[Stmt]:
            if isinstance(stmt, Store):
                return [replace(stmt, indices=point, value=Select(inside, stmt.value, value, span=stmt.span))]
            return [stmt]

        return replace(block, where=None, body=map_statements(block.body, select))

    def _at(self, point: Sequence[Var]) -> Expr:
        value, dtype = self.value, self.buffer.dtype
        if isinstance(value, IndexMap):
            if len(results := value(point)) != 1:
                raise TircError(f"pad_value must give one value, but gives {len(results)}")
            value = results[0]
        if isinstance(value, Expr):
            return cast(value, dtype)
        if not dtype.is_float and not (dtype.limits[0] <= value <= dtype.limits[1] and value == int(value)):
            raise TircError(f"pad_value {value} is not a value of {self.buffer.name}, which holds {dtype}")
        return cast(Const(float(value) if dtype.is_float else int(value), dtype.scalar), dtype)


def _swept(block: Block, buffer: Buffer) -> tuple[Expr, ...] | None:
    """The block's spatial axes as it indexes `buffer`, if it only stores there and they span the buffer."""
    stores = [stmt for stmt in statements(block.body) if not isinstance(stmt, Init)]
    points = {
        it.indices if isinstance(it, Store) and it.buffer is buffer and it.mask is None else None
        for it in stores
    }
    if block.where is not None or len(points) != 1 or (indices := points.pop()) is None:
        return None
    spatial = {it.var: it.stop for it in block.axes if it.kind == "spatial" and int_value(it.start) == 0}
    fits = len(spatial) == len(indices) and spatial == dict(zip(indices, buffer.shape, strict=True))
    return indices if fits else None


def _home(sch: Schedule, buffer: Buffer) -> list[Cursor[Stmt]]:
    """The statements of the body that declares `buffer`, or for a parameter those of the root."""
    first = declaration_of(sch.func, buffer) or next(cursors(sch.func))
    return [first.sibling(position) for position in range(len(first.siblings))]
