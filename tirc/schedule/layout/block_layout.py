"""Give a block other axes, the images of its own under an index map, and one loop for each.

    for i, j in T.grid(4, 8):                       for ax0 in range(32):
        B[i, j] = A[i, j]         i * 8 + j  ->         B[ax0 // 8, ax0 % 8] = A[ax0 // 8, ax0 % 8]

The same instances run, in the order of the new axes. Points that no instance goes to are guarded out.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tirc.analysis.access import Access
from tirc.analysis.dependence import (
    Dependence,
    find_dependence,
    in_order,
    shared_between_iterations,
    suspects,
)
from tirc.analysis.pairs import agreement, align, ascending
from tirc.analysis.reduction import Licence, common_licence
from tirc.arith import to_expr
from tirc.arith.sets import Instance, proves
from tirc.arith.simplify import simplify_index
from tirc.errors import TircError, note
from tirc.ir import Block, Expr, For, LoopKind, Stmt, Var
from tirc.ir.build import binary, chain, plus
from tirc.ir.rewrite import Rewriter, substitute
from tirc.ir.walk import variables
from tirc.schedule.descent import Descent
from tirc.schedule.grids import Grid
from tirc.schedule.index_map import IndexMap
from tirc.schedule.inverse import Layout, solve
from tirc.schedule.iteration import require_no_barrier, stand_ins
from tirc.schedule.order import runs_once
from tirc.schedule.state import BlockRef, Schedule, step
from tirc.schedule.tree import Cursor, guarded_facts


@step
def transform_block_layout(sch: Schedule, block: BlockRef | str, index_map: IndexMap) -> None:
    """Replaces the loops that hold only `block` by loops `ax0`, `ax1`, ... over the map's results."""
    cursor = sch.block(block)
    images = index_map([axis.var for axis in cursor.stmt.axes])
    count = range(len(images))
    descent = own_loops(cursor)
    nest = relaid(sch, descent, images, [f"ax{n}" for n in count], [f"v{n}" for n in count])
    sch.func = descent.top.replaced([nest])


def own_loops(block: Cursor[Block]) -> Descent:
    """The way down from the outermost loop that holds nothing but loops and `block`."""
    top: Cursor[Stmt] = block
    while top.parent is not None and isinstance(top.parent.stmt, For) and len(top.siblings) == 1:
        top = top.parent
    return Descent(top, block)


def relaid(
    sch: Schedule, descent: Descent, images: Sequence[Expr], loops: Sequence[str], axes: Sequence[str]
) -> Stmt:
    """The nest that takes the place of the descent's, with these names for its loops and axes."""
    block, outside = descent.block.stmt, descent.top.facts
    _require_plain(descent)
    counters = [axis.var.fresh() for axis in block.axes]
    old = {axis.var: plus(counter, axis.start) for axis, counter in zip(block.axes, counters, strict=True)}
    extents = [binary("-", axis.stop, axis.start) for axis in block.axes]
    layout = Layout(counters, extents, [substitute(image, old) for image in images], outside)
    layout.require_injective("instances of the block")
    shape = [
        to_expr(extent, outside, image.dtype) for extent, image in zip(layout.shape, images, strict=True)
    ]
    grid = Grid(loops, axes, shape, descent.top.stmt.span)
    _set_kinds(grid, descent, images)
    if (found := _reversed(sch, descent, images)) is not None:
        message = f"block {block.name} cannot run in the order of its new axes"
        raise TircError(message, notes=found.notes(descent.loops))
    inverse, inside = layout.invert(grid.point)
    points = dict(zip(counters, inverse, strict=True))
    values = {var: substitute(value, points) for var, value in old.items()}
    # An axis that only changes places stays in the indices, even with one value: later steps look for it.
    values |= {
        it: new for it, new in zip(images, grid.point, strict=True) if isinstance(it, Var) and it in old
    }
    values, conditions = _with_loops(descent, grid, values, inside)
    [new] = Rewriter(values).stmt(replace(block, axes=(), where=None))
    assert isinstance(new, Block)
    return grid.around(new, [*chain(inside, "and"), *conditions], outside)


def _require_plain(descent: Descent) -> None:
    block, own = descent.block.stmt, {loop.var for loop in descent.loops}
    message = f"the loops of block {block.name} cannot be replaced"
    for loop in descent.loops:
        if loop.kind is not LoopKind.SERIAL:
            hint = "transform the block first, and schedule the new loops"
            raise TircError(
                message, notes=[note(f"loop {loop.var.name} is not serial", loop.span)], hint=hint
            )
    if descent.loops:
        require_no_barrier("replaced", descent.loops[0])
    for expr in (*block.exprs, *(bound for loop in descent.loops for bound in loop.exprs)):
        if not expr.exact:
            raise TircError(message, notes=[note("this depends on what memory holds", expr.span)])
    facts = guarded_facts(descent.block)
    for axis in block.axes:
        within = binary("and", binary("<=", axis.start, axis.value), binary("<", axis.value, axis.stop))
        if not own.isdisjoint(variables(axis.start, axis.stop)) or not proves(facts, facts.formula(within)):
            reason = f"axis {axis.var.name} is not proved to stay within a fixed domain"
            raise TircError(message, notes=[note(reason, axis.var.span)])


def _set_kinds(grid: Grid, descent: Descent, images: Sequence[Expr]) -> None:
    """Each new axis has the kind of the old ones in it. The reduce axes must start together, for the init."""
    block, facts = descent.block.stmt, descent.top.facts
    starts = {axis.var: axis.start for axis in block.axes}
    for position, image in enumerate(images):
        kinds = {axis.kind for axis in block.axes if axis.var in variables(image)} or {"spatial"}
        if len(kinds) > 1:
            hint = "map the axes of each kind apart from the others"
            raise TircError(f"the index map's {image!r} mixes {' and '.join(sorted(kinds))} axes", hint=hint)
        grid.axes[position] = grid.axes[position]._replace(kind=(kind := kinds.pop()))
        if kind == "reduce" and block.init is not None and facts.index(substitute(image, starts)).value != 0:
            notes = [note("the init would no longer run first", block.init.span)]
            raise TircError(f"the index map's {image!r} is not 0 where the reduction starts", notes=notes)


def _with_loops(
    descent: Descent, grid: Grid, values: dict[Var, Expr], inside: Expr
) -> tuple[dict[Var, Expr], list[Expr]]:
    """`values` and those of the old loops at the grid's point, and when the old nest gets there."""
    block = descent.block.stmt
    both, facts = descent.facts, descent.top.facts
    for axis in grid.axes:
        both, facts = (it.loop(axis.var, axis.start, axis.stop) for it in (both, facts))
    images = [both.index(axis.value) for axis in block.axes]
    found = solve(
        images, [loop.var for loop in descent.loops], [facts.index(it) for it in values.values()], both
    )
    conditions: list[Expr] = []
    for loop in descent.loops:
        if loop.var not in found:
            notes = [note(f"its axes do not tell the iterations of loop {loop.var.name} apart", loop.span)]
            raise TircError(f"the loops of block {block.name} cannot be replaced", notes=notes)
        conditions.append(binary("<=" if loop.step > 0 else ">=", loop.start, loop.var))
        conditions.append(binary("<" if loop.step > 0 else ">", loop.var, loop.stop))
        conditions.append(binary("==", binary("%", binary("-", loop.var, loop.start), abs(loop.step)), 0))
    conditions += [*descent.guards, *(binary("==", axis.value, axis.var) for axis in block.axes)]
    values = values | {loop.var: to_expr(found[loop.var], facts, loop.var.dtype) for loop in descent.loops}
    facts = facts.assume(inside)
    conditions = [simplify_index(substitute(condition, values), facts) for condition in conditions]
    return stand_ins(values, block.body, facts), conditions


def _reversed(sch: Schedule, descent: Descent, images: Sequence[Expr]) -> Dependence | None:
    """Two instances that touch one element and would change places, other than two terms of a reduction."""
    accesses = sch.accesses(descent.block)
    outside = descent.top.facts.scope
    for loop in descent.loops:
        for group in shared_between_iterations(accesses, loop).values():
            for pair in suspects(accesses, loop, group):
                is_one_update = pair[0].site.stmt is pair[1].site.stmt
                allowed = common_licence(*pair, strict_float=sch.strict_float) if is_one_update else None
                if allowed is not None and _plainly_allows(allowed, *pair, descent):
                    continue
                for a, b in (pair, pair[::-1]):
                    if found := find_dependence(a, b, outside, partial(_swapped, a, b, images, allowed)):
                        return found
    return None


def _plainly_allows(allowed: Licence, a: Access, b: Access, descent: Descent) -> bool:
    left, right = align((a, b))
    if (same := agreement(left, right, descent.top.facts.scope)) is None:
        return True
    free = [it.var for it in descent.loops if it.var not in same and not runs_once(it, a.facts)]
    return allowed.allows(free, same)


def _swapped(
    a: Access, b: Access, images: Sequence[Expr], allowed: Licence | None, first: Instance, second: Instance
) -> str:
    """That `first` runs before `second` now, and after it in the order of `images`, and may not."""
    places = [(second.form(b.facts.index(image)), first.form(a.facts.index(image))) for image in images]
    unexcused = "true" if allowed is None else allowed.exceeded(first, second, a.loops)
    return f"{in_order(a, first, b, second)} and {ascending(places, tie=False)} and {unexcused}"
