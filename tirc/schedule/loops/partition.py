"""Cutting a loop into consecutive loops, each with a copy of the body.

The copies stand in blocks with TVM's names, so that a trace finds them: cutting `j` around block B
gives B_j0, B_j1, ..., each inside B_j0_partition, ..., and all inside B_j_common.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Final

from tirc.analysis.access import accesses_of
from tirc.analysis.bounds import PARTITIONED, needs_checks
from tirc.analysis.scope import trip_count
from tirc.analysis.signature import refreshed
from tirc.arith import ZERO, Facts, Linear, to_expr
from tirc.ir import Block, Expr, For, Stmt, Var
from tirc.ir.rewrite import clone, map_statements, with_attr
from tirc.schedule.iteration import check_factors, refuse, require_counted, require_plain_bounds
from tirc.schedule.lookup import outermost_blocks
from tirc.schedule.state import LoopRef, Schedule, step

_VERB: Final = "partitioned"


@step
def loop_partition(
    sch: Schedule, loop: LoopRef, factors: Sequence[int | None], preserve_unit_iters: bool = True
) -> list[LoopRef]:
    cursor = sch.loop(loop)
    old, facts = cursor.stmt, cursor.facts
    require_counted(_VERB, old)
    require_plain_bounds(_VERB, old, old.exprs, facts)
    count, start = trip_count(old, facts), facts.index(old.start)
    parts, done = [], ZERO
    for number, length in enumerate(_lengths(old, count, factors, facts)):
        # A symbolic loop may be too short for its parts, so each end is clipped.
        ends = (facts.extreme("max", facts.extreme("min", end, count), ZERO) for end in (done, done + length))
        first, stop = (to_expr(start + end * old.step, facts, old.var.dtype) for end in ends)
        parts.append(_copy(old, Var(f"{old.var.name}{number}", old.var.dtype, old.var.span), first, stop))
        done += length
    body: tuple[Stmt, ...] = tuple(parts)
    if (inner := next(outermost_blocks(old.body), None)) is not None:
        body = tuple(_holder(f"{inner.name}_{part.var.name}_partition", (part,), facts) for part in parts)
        body = (_holder(f"{inner.name}_{old.var.name}_common", body, facts),)
    func = cursor.replaced(body)
    if facts.sizes and needs_checks(accesses_of(sch.func), old):
        func = replace(func, attrs=with_attr(func.attrs, PARTITIONED, True))
    sch.func = func
    return [LoopRef(part.var) for part in parts]


def _lengths(loop: For, count: Linear, factors: Sequence[int | None], facts: Facts) -> list[Linear]:
    """What the factors leave goes to the None among them, or else to one more part."""
    given = sum(check_factors(factors))
    if facts.nonnegative(-count + given):
        reason = f"it has {to_expr(count, facts)} iterations, and factors that add up to {given} leave none"
        raise refuse(_VERB, loop, reason, "leave out the last part's length, or write None for it")
    rest = facts.extreme("max", count - given, ZERO)
    return [rest if it is None else Linear(it) for it in (factors if None in factors else [*factors, None])]


def _copy(loop: For, var: Var, start: Expr, stop: Expr) -> For:
    def renamed(stmt: Stmt) -> Iterable[Stmt]:
        return (replace(stmt, name=f"{stmt.name}_{var.name}") if isinstance(stmt, Block) else stmt,)

    body = map_statements(clone(loop.body, {loop.var: var}), renamed)
    return replace(loop, var=var, start=start, stop=stop, body=body)


def _holder(name: str, body: tuple[Stmt, ...], facts: Facts) -> Block:
    return refreshed(Block(name, (), body, span=body[0].span), facts)
