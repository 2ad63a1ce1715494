"""Wrap a loop, or some neighbouring blocks, in a new block whose axes say which tile it computes.

    for io, ii in T.grid(4, 16):                for io in range(4):
        with T.sblock("B"):                         with T.sblock("B_o"):
            v = T.axis.S(64, io * 16 + ii)   ->         v_o = T.axis.S(4, io)
            B[v] = A[v]                                 for ii in range(16):
                                                            with T.sblock("B"):
                                                                v_i = T.axis.S(16, ii)
                                                                B[v_o * 16 + v_i] = A[v_o * 16 + v_i]

Each axis is divided into what the outer loops add and what the inner ones do. Neither part need be
one to one, and the statements run in the order that they did, so this is always legal. An init moves
to the new block if it may run before the whole tile, and otherwise stays with undivided reduce axes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from math import gcd

from tirc.analysis.scope import ScopedRewriter, may_jump
from tirc.analysis.signature import refreshed
from tirc.arith import ZERO, Linear, to_expr
from tirc.errors import TircError, note
from tirc.ir import Axis, Block, Body, Expr, For, Init, Stmt, Var
from tirc.ir.build import all_of, cast, chain, int_value, integer, plus, times
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import common_prefix, declared, expressions, statements, variables
from tirc.schedule.axes import with_closed_blocks
from tirc.schedule.descent import Descent
from tirc.schedule.grids import local_facts
from tirc.schedule.reductions.decompose import init_nest, init_obstacle, restarting_loop, without_init
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor, only


@step
def blockize(
    sch: Schedule, target: LoopRef | Sequence[BlockRef | str], preserve_unit_iters: bool = True
) -> BlockRef:
    """Returns the new block: `NAME_o` around a loop, and `outer_A_B_` around the blocks A and B."""
    if isinstance(target, LoopRef):
        loop = sch.loop(target)
        span: Sequence[Cursor[Stmt]] = [loop]
        blocks = _blocks_in(loop)
        name = f"{blocks[0].stmt.name if len(blocks) == 1 else loop.stmt.var.name}_o"
    else:
        blocks = [sch.block(block) for block in target]
        span = _span(blocks)
        name = f"outer_{''.join(f'{block.stmt.name}_' for block in blocks)}"
    first, body = span[0], tuple(cursor.stmt for cursor in span)
    if may_jump(body):
        notes = [note("a break, continue or return leaves this", first.stmt.span)]
        raise TircError("a block cannot hold a jump out of it", notes=notes)
    lifts = len(blocks) == 1 and blocks[0].stmt.init is not None and _can_lift_init(sch, first, blocks[0])
    divider = _Divider(first, body, preserve_unit_iters, lifts=lifts)
    outer = divider.block(name)
    sch.func = first.with_siblings(
        (*first.siblings[: first.position], outer, *first.siblings[span[-1].position + 1 :])
    )
    if divider.lifts:
        _lift_init(sch, BlockRef.of(outer), BlockRef.of(blocks[0].stmt))
    if any(node in divider.loops for node in expressions(sch.block(BlockRef.of(outer)).stmt.body)):
        sch.func = with_closed_blocks(sch.func)
    for ref in (*(BlockRef.of(block.stmt) for block in blocks), BlockRef.of(outer)):
        cursor = sch.block(ref)
        sch.func = cursor.replaced([refreshed(cursor.stmt, local_facts(cursor))])
    return BlockRef.of(outer)


def _blocks_in(top: Cursor[Stmt]) -> list[Cursor[Block]]:
    """The outermost blocks at or under `top`."""
    depth = top.depth
    return [it for it in only(Block, (top, *top.descendants())) if not only(Block, it.path[depth:-1])]


def _span(blocks: Sequence[Cursor[Block]]) -> list[Cursor[Stmt]]:
    """The neighbouring statements that hold `blocks` and no others."""
    if not blocks:
        raise TircError("blockize needs a loop, or at least one block")
    paths = [block.path for block in blocks]
    depth = len(common_prefix(*([it.stmt for it in path[:-1]] for path in paths)))
    tops = sorted({path[depth].stmt: path[depth] for path in paths}.values(), key=lambda it: it.position)
    first, listed = tops[0], {block.stmt for block in blocks}
    strays: list[Stmt] = [it.stmt for top in tops for it in _blocks_in(top) if it.stmt not in listed]
    strays += [block.stmt for block in blocks if block.path[depth].branch != first.branch]
    strays += [
        it
        for it in first.siblings[first.position : tops[-1].position]
        if it not in [top.stmt for top in tops]
    ]
    strays += [block.stmt for block in blocks if only(Block, block.path[depth:-1])]
    if strays:
        stray = f"block {strays[0].name}" if isinstance(strays[0], Block) else "this statement"
        notes = [note(f"{stray} is in the way", strays[0].span)]
        raise TircError("the blocks must follow one another, with nothing else among them", notes=notes)
    return tops


def _can_lift_init(sch: Schedule, top: Cursor[Stmt], block: Cursor[Block]) -> bool:
    accesses = sch.accesses(block)
    try:
        descent = Descent(top, block)
        return restarting_loop(descent, accesses) is None and init_obstacle(descent, accesses) is None
    except TircError:
        return False


def _lift_init(sch: Schedule, outer: BlockRef, inner: BlockRef) -> None:
    cursor = sch.block(inner)
    nest = init_nest(Descent(cursor.path[len(sch.block(outer).path)], cursor), object(), attrs=())
    sch.func = cursor.replaced([without_init(cursor.stmt, cursor.facts)])
    around = sch.block(outer)
    sch.func = around.replaced([replace(around.stmt, body=(Init((nest,), nest.span), *around.stmt.body))])


class _Divider(ScopedRewriter):
    """Divides the axes of the outermost blocks in `body`, and collects those of the block around them."""

    expand = False

    def __init__(self, first: Cursor[Stmt], body: Body, keeps_units: bool, *, lifts: bool) -> None:
        super().__init__(local_facts(first))
        self.first, self.statements, self.keeps_units = first, body, keeps_units
        self.outside = self.facts
        self.loops = {cursor.stmt.var: cursor.stmt for cursor in first.loops}
        self.inner = frozenset(
            it for stmt in statements(body) for it in declared(stmt) if isinstance(it, Var)
        )
        self.axes: list[Axis] = []
        self.guards: list[Expr] = []
        #: Whether the init of the only block is to become that of the new one.
        self.lifts = lifts

    def block(self, name: str) -> Block:
        body = self.body(self.statements)
        where = all_of(self.guards) if self.guards else None
        return Block(name, tuple(self.axes), body, where, span=self.first.stmt.span)

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, Block):
            return super().stmt(stmt)
        where = stmt.where
        is_alone = len(self.statements) == 1 and all(
            isinstance(it, For) and len(it.body) == 1 for it in self.path
        )
        if where is not None and where.exact and is_alone:
            parts = list(chain(where, "and"))
            self.guards = [
                it
                for it in parts
                if self.inner.isdisjoint(variables(it)) and not self.outside.may_divide_by_zero(it)
            ]
            where = all_of(rest) if (rest := [it for it in parts if it not in self.guards]) else None
        self.lifts &= all(self._starts_with_its_tile(axis) for axis in stmt.axes if axis.kind == "reduce")
        axes: list[Axis] = []
        values: dict[Var, Expr] = {}
        taken: set[Var] = set()
        for axis in stmt.axes:
            is_needed = axis.kind == "reduce" and stmt.init is not None and not self.lifts
            if is_needed or (halves := self._parts(axis)) is None:
                axes.append(axis)
            else:
                values[axis.var] = self._divide(axis, *halves, axes, taken)
        return Rewriter(values).stmt(replace(stmt, axes=tuple(axes), where=where))

    def _parts(self, axis: Axis) -> tuple[Linear, Linear, Linear] | None:
        """The least value in a tile, what the inner loops add to that, and the extent of what they add."""
        if not (axis.value.exact and axis.start.exact) or self.facts.may_divide_by_zero(axis.value):
            return None
        inner, outer = self.facts.index(axis.value).split_vars(self.inner)
        if not inner.vars <= self.inner | self.facts.sizes:
            return None
        low, high = self.facts.least(inner, self.inner), self.facts.greatest(inner, self.inner)
        if not (low.vars | high.vars) <= self.facts.sizes:
            low, high = map(Linear, self.facts.bounds(inner))
        return outer + low, inner - low, high - low + 1

    def _starts_with_its_tile(self, axis: Axis) -> bool:
        """Whether the axis is at its start just when both of its parts are at their least."""
        parts = self._parts(axis)
        is_fixed = self.inner.isdisjoint(variables(axis.start))
        return (
            parts is not None
            and is_fixed
            and self.outside.nonnegative(parts[0] - self.facts.index(axis.start))
        )

    def _divide(
        self, axis: Axis, base: Linear, offset: Linear, extent: Linear, axes: list[Axis], taken: set[Var]
    ) -> Expr:
        """Adds the axis's inner part to `axes` and its outer part to the new block's. Returns their sum."""
        var, facts = axis.var, self.facts
        stride = gcd(offset.constant, *offset.terms.values()) or 1
        offset, extent = offset.shrunk(stride), facts.divide(extent - 1, stride) + 1
        start = facts.index(axis.start)
        tile = (extent.value or 1) if stride == 1 else 1
        if tile < 1 or any(n % tile for it in (base, start) for n in (it.constant, *it.terms.values())):
            tile = 1
        outer = self._outer_axis(axis, base.shrunk(tile), start.shrunk(tile), taken)
        terms = [] if base == ZERO and offset.terms else [times(outer, tile)]
        value = self._with_units(to_expr(offset, facts, var.dtype), axis.value, inside=True)
        if offset.terms or int_value(value) is None:
            inner = Var(f"{var.name}_i", var.dtype, var.span)
            axes.append(
                Axis(inner, axis.kind, integer(0, var.dtype), to_expr(extent, facts, var.dtype), value)
            )
            terms.append(times(inner, stride))
        return reduce(plus, terms)

    def _outer_axis(self, axis: Axis, form: Linear, start: Linear, taken: set[Var]) -> Var:
        """Blocks share the axes that have one value."""
        facts, dtype = self.outside, axis.var.dtype
        value = self._with_units(to_expr(form, facts, dtype), axis.value, inside=False)
        for known in self.axes:
            if (known.kind, known.value) == (axis.kind, value) and known.var not in taken:
                taken.add(known.var)
                return known.var
        around = facts.scope - facts.sizes
        low, stop = facts.least(form, around), facts.greatest(form, around) + 1
        if axis.kind == "reduce" and self.lifts:
            low = start
        elif facts.nonnegative(low):
            low = ZERO
        if self.inner.isdisjoint(variables(axis.value, axis.stop)) and low == start:
            declared_stop = facts.index(axis.stop)
            guarded = facts.assume(all_of(self.guards))
            stop = declared_stop if guarded.nonnegative(declared_stop - form - 1) else stop
        var = Var(f"{axis.var.name}_o", dtype, axis.var.span)
        self.axes.append(Axis(var, axis.kind, to_expr(low, facts, dtype), to_expr(stop, facts, dtype), value))
        taken.add(var)
        return var

    def _with_units(self, value: Expr, original: Expr, *, inside: bool) -> Expr:
        """`value` plus the loops over range(1), inner or outer, that `original` mentions and forms drop."""
        loops = {it.var: it for it in self.path if isinstance(it, For)} if inside else self.loops
        for var in variables(original) if self.keeps_units else ():
            if var in loops and (int_value(loops[var].start), int_value(loops[var].stop)) == (0, 1):
                value = plus(value, cast(var, value.dtype))
        return value
