"""Split a block that pads into one that fills everything and one that computes the inside.

for i in range(10):                                   for i in range(10):
    B[i] = A[i - 1] if 1 <= i < 9 else 0      ->          B[i] = 0
                                                      for i in range(8):
                                                          B[i + 1] = A[i]
"""

from __future__ import annotations

from dataclasses import replace

from tirc.arith import Facts, Linear, Test
from tirc.arith.simplify import can_drop
from tirc.errors import TircError, note
from tirc.ir import Axis, Block, BufferUse, Expr, For, Select, Stmt, Store, Var
from tirc.ir.build import all_of, binary, chain, int_value, integer, negate
from tirc.ir.rewrite import Rewriter, substitute
from tirc.ir.walk import expressions, subexprs
from tirc.schedule.descent import Descent, copy_of
from tirc.schedule.grids import guard, tidied
from tirc.schedule.order import overtaken
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step


@step
def decompose_padding(sch: Schedule, block: BlockRef | str, loop: LoopRef) -> BlockRef:
    """Returns the block `NAME_pad_const`, which writes the pad value everywhere, in front of `loop`."""
    cursor = sch.block(block)
    old, descent = cursor.stmt, Descent.between(sch.loop(loop), cursor)
    store, inside, value, pad = _pattern(old)
    filling = replace(store, value=pad)

    # Each write of the pad value moves in front of the loop, so nothing in it may touch that element sooner.
    accesses = sch.accesses(cursor)
    copied, within = set(descent.copied([filling])), descent.accesses(accesses)
    moved = [it for it in within if it.node is store or it.site.stmt in copied]
    if (found := overtaken(accesses, moved, within, descent.top)) is not None:
        raise TircError(
            f"the padding of block {old.name} cannot be written in front of loop {loop.var.name}",
            notes=found.notes(descent.loops),
        )
    filler = copy_of(replace(old, name=f"{old.name}_pad_const", body=(filling,)))
    nest = descent.nest(filler, descent.guards, {})
    sch.func = cursor.replaced([replace(old, body=(replace(store, value=value),))])
    _restrict(sch, BlockRef.of(old), inside, descent.top.depth)
    top = sch.block(BlockRef.of(old)).path[descent.top.depth]
    sch.func = top.replaced([nest, top.stmt])
    return BlockRef.of(filler)


def _pattern(block: Block) -> tuple[Store, Expr, Expr, Expr]:
    """The block's store, when it is inside, what it stores there, and what it stores elsewhere."""

    def is_constant(expr: Expr) -> bool:
        return can_drop(expr, Facts()) and not any(isinstance(node, BufferUse) for node in subexprs(expr))

    match block.body:
        case [Store(_, indices, Select(condition, then, otherwise), None) as store] if (
            condition.dtype.lanes == 1 and all(it.exact for it in (condition, *indices))
        ):
            if is_constant(otherwise):
                return store, condition, then, otherwise
            if is_constant(then):
                return store, negate(condition), otherwise, then
    raise TircError(
        f"block {block.name} does not pad",
        notes=[note("the block is here", block.span)],
        hint="it must be one store of T.if_then_else(a condition on its axes, a value, a constant)",
    )


def _restrict(sch: Schedule, ref: BlockRef, inside: Expr, depth: int) -> None:
    """Runs the block only where `inside` holds. Its axes count from there, and its own loops shrink."""
    cursor = sch.block(ref)
    block, conditions = cursor.stmt, list(chain(inside, "and"))
    axes, shifts = [], {}
    values: dict[Var, Expr] = {}
    for axis in block.axes:
        low, stop = _limits(axis, conditions, cursor.facts)
        dtype, value = axis.var.dtype, axis.value
        values[axis.var] = value
        if low is not None and stop is not None:
            extent = integer(max(stop - low, 0), dtype)
            own = next((it for it in cursor.path[depth:] if _is_own_loop(it.stmt, axis, block)), None)
            if own is not None:
                sch.func = own.replaced([replace(own.stmt, stop=extent)])  # type: ignore[type-var]
                cursor, values[axis.var] = sch.block(ref), _shifted(value, low)
            axis = axis._replace(
                start=integer(0, dtype), stop=extent, value=value if own else _shifted(value, -low)
            )
            shifts[axis.var] = _shifted(axis.var, low)
        axes.append(axis)
    guards = [
        *(() if block.where is None else (block.where,)),
        *(substitute(it, values) for it in conditions),
    ]
    new = replace(
        block, axes=tuple(axes), where=guard(guards, cursor.facts), body=Rewriter(shifts).body(block.body)
    )
    sch.func = cursor.replaced([tidied(new, cursor.facts)])


def _limits(axis: Axis, conditions: list[Expr], facts: Facts) -> tuple[int | None, int | None]:
    """The part of the axis's domain where the conditions on it alone hold, if that is constant and less."""
    start, stop = int_value(axis.start), int_value(axis.stop)
    if start is None or stop is None:
        return None, None
    facts = facts.loop(axis.var, axis.start, axis.stop)
    alone = [
        it
        for it in conditions
        if isinstance(test := facts.formula(it), Test) and test.form.vars == {axis.var}
    ]
    low, high = facts.assume(all_of(alone)).bounds(Linear.of(axis.var))
    return (None, None) if (low, high + 1) == (start, stop) else (low, high + 1)


def _is_own_loop(loop: Stmt, axis: Axis, block: Block) -> bool:
    """Whether `loop` runs over the axis's domain from 0, and nothing else would notice if it shrank."""
    if not isinstance(loop, For) or loop.var is not axis.value or loop.thread is not None:
        return False
    inner: Stmt = loop
    while isinstance(inner, For) and len(inner.body) == 1:
        inner = inner.body[0]
    is_whole = (int_value(loop.start), loop.step, loop.exprs) == (0, 1, (axis.start, axis.stop))
    return is_whole and inner is block and sum(it is loop.var for it in expressions(loop.body)) == 1


def _shifted(expr: Expr, constant: int) -> Expr:
    return binary("+" if constant > 0 else "-", expr, abs(constant)) if constant else expr
