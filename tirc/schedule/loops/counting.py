"""Steps that count a loop's iterations another way, in the same order: split, fuse and add_unit_loop."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Final

from tirc.analysis.scope import may_jump, trip_count
from tirc.arith import ONE, ZERO, Facts, Linear, Test, to_expr
from tirc.errors import TircError, note
from tirc.ir import INT32, INT64, REDUCE, Attrs, DType, For, LoopKind, Stmt, Var
from tirc.ir.build import binary, integer
from tirc.ir.walk import has_effects, variables
from tirc.schedule.iteration import (
    check_factors,
    guarded,
    nest,
    perfect_nest,
    rebound,
    refuse,
    require_counted,
    require_plain_bounds,
    within,
)
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor, only

#: Fusing the parts of a split doubles the length of a name.
_MAX_NAME: Final = 200


@step
def split(
    sch: Schedule,
    loop: LoopRef,
    factors: Sequence[int | None],
    preserve_unit_iters: bool = True,
    disable_predication: bool = False,
) -> list[LoopRef]:
    cursor = sch.loop(loop)
    old, facts = cursor.stmt, cursor.facts
    require_counted("split", old)
    require_plain_bounds("split", old, [old.start], facts)
    _require_steady_stop(sch, cursor)
    count = trip_count(old, facts)
    extents = _extents(old, count, factors, facts)

    # A bound from memory is an ordinary value, and arithmetic on it would wrap at its own width.
    dtype = _counter_type([old], extents, facts) if to_expr(count, facts).exact else INT64
    reduces = tuple(pair for pair in old.attrs if pair[0] == REDUCE)
    loops = [
        _counting(f"{old.var.name}_{number}", extent, dtype, facts, old, reduces if number else old.attrs)
        for number, extent in enumerate(extents)
    ]
    inside = within(facts, loops)
    position = ZERO
    for new, extent in zip(loops, extents, strict=True):
        if preserve_unit_iters or extent != ONE:
            position = position * extent + Linear.of(new.var)
    value = facts.index(old.start) + position * old.step
    body = rebound(old.body, {old.var: value}, inside, _units(cursor, loops, preserve_unit_iters))

    # Needs a guard unless each position is less than the count.
    is_whole = facts.nonnegative(count - prod(extents, start=ONE))
    if not is_whole and inside.reduce(Test(count - position - 1)) is not True:
        if disable_predication:
            sch.remark(None, f"loop {old.var.name} keeps its guard: the factors may not divide it evenly")
        body = guarded(body, binary("<", to_expr(position, inside, dtype), to_expr(count, facts, dtype)))
    _note_lost_kinds(sch, [old])
    sch.func = cursor.replaced([nest(loops, body)])
    return [LoopRef(it.var) for it in loops]


def _require_steady_stop(sch: Schedule, cursor: Cursor[For]) -> None:
    """The end was evaluated once, and now is in each iteration, so the loop must not change it."""
    loop = cursor.stmt
    if loop.stop.exact:
        return
    if has_effects(loop.stop):
        raise refuse("split", loop, "its end comes from a call", "bind the end to a name above the loop")
    accesses = sch.accesses(cursor)
    read = {it.storage for it in accesses.all if it.site.stmt is loop}
    for write in accesses.inside(loop):
        if write.writes and write.storage in read:
            reason = f"its end is read from {write.storage.name}, which this writes"
            raise refuse("split", loop, reason, "bind the end to a name above the loop", write.site.stmt)


def _extents(loop: For, count: Linear, factors: Sequence[int | None], facts: Facts) -> list[Linear]:
    given = check_factors(factors)
    if (product := prod(given)) >= 2**62:
        raise TircError("the product of these factors is too large for an index")
    if len(given) == len(factors) and not facts.nonnegative(-count + product):
        reason = f"it has {to_expr(count, facts)} iterations, and the factors cover only {product}"
        raise refuse("split", loop, reason, "write None for one factor, which then takes what is left")
    rest = facts.divide(count + (product - 1), product)
    return [rest if factor is None else Linear(factor) for factor in factors]


@step
def fuse(sch: Schedule, *loops: LoopRef, preserve_unit_iters: bool = True) -> LoopRef:
    if not loops:
        raise TircError("fuse takes one or more loops")
    cursors = [sch.loop(loop) for loop in loops]
    for outer, inner in pairwise(cursors):
        if only(For, inner.path[:-1])[-1:] != [outer]:
            reason = f"loop {inner.stmt.var.name} is not the next loop inside {outer.stmt.var.name}"
            hint = "list neighbouring loops, outermost first; reorder makes loops neighbours"
            raise refuse("fused", outer.stmt, reason, hint, inner.stmt)
    olds, body = perfect_nest("fused", cursors[0], cursors[-1])
    facts = cursors[0].facts
    for old in olds:
        require_counted("fused", old)
        require_plain_bounds("fused", old, old.exprs, facts)
        if moving := [it.var.name for it in olds if it.var in variables(*old.exprs)]:
            raise refuse("fused", old, f"its range depends on {moving[0]}")

    counts = [facts.extreme("max", trip_count(old, facts), ZERO) for old in olds]
    total = prod(counts, start=ONE)
    if facts.lower(total) >= 2**63:
        raise refuse("fused", olds[0], "the fused loop would have too many iterations for an index")
    attrs = {key: value for old in olds[::-1] for key, value in old.attrs}
    kept = sorted(key for key in attrs if key != REDUCE or all(old.reduces for old in olds))
    name = "_".join(old.var.name for old in olds)[:_MAX_NAME] + "_fused"
    dtype = _counter_type(olds, [total], facts)
    new = _counting(name, total, dtype, facts, olds[0], tuple((key, attrs[key]) for key in kept))

    inside = within(facts, [new])
    values, rest = {}, ZERO if total == ZERO else Linear.of(new.var)
    for old, count in list(zip(olds, counts, strict=True))[::-1]:
        if count == ONE or total == ZERO:
            digit = ZERO
        else:
            inside = inside.given(Test(count - 1), asserted=True)  # or the loop would not run
            rest, digit = (ZERO, rest) if old is olds[0] else inside.divmod(rest, count)
        values[old.var] = facts.index(old.start) + digit * old.step
    body = rebound(body, values, inside, _units(cursors[0], [new], preserve_unit_iters))
    _note_lost_kinds(sch, olds)
    sch.func = cursors[0].replaced([nest([new], body)])
    return LoopRef(new.var)


@step
def add_unit_loop(sch: Schedule, block_or_loop: LoopRef | BlockRef) -> LoopRef:
    cursor: Cursor[Stmt]
    cursor = sch.loop(block_or_loop) if isinstance(block_or_loop, LoopRef) else sch.block(block_or_loop)
    stmt = cursor.stmt
    if may_jump((stmt,)):
        reason = note("this may be left by `break`, `continue` or `return`", stmt.span)
        raise TircError("a unit loop cannot be added here", notes=[reason])
    loop = For(Var("u", INT32, stmt.span), integer(0), integer(1), (stmt,), span=stmt.span)
    sch.func = cursor.replaced((loop,))
    return LoopRef(loop.var)


def _counter_type(olds: Sequence[For], extents: Sequence[Linear], facts: Facts) -> DType:
    """int32, if the loops were no wider and each new extent is proved to fit."""
    fits = all(facts.nonnegative(-extent + INT32.limits[1]) for extent in extents)
    return INT32 if fits and all(old.var.dtype.bits <= 32 for old in olds) else INT64


def _counting(name: str, extent: Linear, dtype: DType, facts: Facts, origin: For, attrs: Attrs) -> For:
    var = Var(name, dtype, origin.var.span)
    return For(var, integer(0, dtype), to_expr(extent, facts, dtype), (), attrs=attrs, span=origin.span)


def _units(cursor: Cursor[For], loops: Sequence[For], preserved: bool) -> list[Var] | None:
    around = [it.stmt for it in cursor.loops]
    return [loop.var for loop in (*around, *loops)] if preserved else None


def _note_lost_kinds(sch: Schedule, olds: Sequence[For]) -> None:
    for old in olds:
        if old.kind is not LoopKind.SERIAL:
            sch.remark(None, f"loop {old.var.name} was T.{old.kind.value}, and what replaces it is serial")
