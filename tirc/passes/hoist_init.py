"""Move what a loop does first, and only in its first iteration, in front of the loop.

    for k in range(64):                    for j in range(8):
        for j in range(8):                     C[j] = 0.0
            if k == 0:             ->      for k in range(64):
                C[j] = 0.0                     for j in range(8):
            C[j] += A[k, j]                        C[j] += A[k, j]

Only a loop in between, as `j` is here, changes the order of execution, so it must be independent.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.access import accesses_of, first_value
from tirc.analysis.dependence import obstacle
from tirc.analysis.scope import may_jump, runs
from tirc.arith import Facts
from tirc.ir import Binary, Body, Expr, For, If, PrimFunc, Stmt
from tirc.ir.build import TRUE, all_of, chain
from tirc.ir.rewrite import clone, map_statements, update
from tirc.ir.walk import variables
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class HoistInit(Pass):
    """Move a reduction's init out of the loops in whose first iteration it runs."""

    name = "hoist-init"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        def hoist(loop: Stmt) -> Iterable[Stmt]:
            if not isinstance(loop, For) or loop.is_concurrent:
                return (loop,)
            if not _has_fixed_bounds(loop) or (found := _take_first(func, loop, loop.body)) is None:
                return (loop,)
            first = _when([TRUE if Facts().decide(runs(loop)) else runs(loop)], found[0])
            return *clone(first, {loop.var: first_value(func, loop)}), replace(loop, body=found[1])

        return update(func, body=map_statements(func.body, hoist))


def _has_fixed_bounds(loop: For) -> bool:
    return loop.start.exact and loop.stop.exact


def _when(conditions: list[Expr], body: Body) -> Body:
    """`body` under `conditions`, in one `if` with its own."""
    match body:
        case (If(inner, then, ()),) if inner.exact:
            conditions, body = [*conditions, *chain(inner, "and")], then
    condition = all_of(conditions)
    return body if condition == TRUE else (If(condition, body),)


def _take_first(func: PrimFunc, loop: For, body: Body) -> tuple[Body, Body] | None:
    """The statements at the head of `body` that run only in the first iteration, and what is left."""
    match body[0] if body else None:
        case If(condition, then, ()) as head if condition.exact:
            conditions = list(chain(condition, "and"))
            is_first = Binary("==", loop.var, loop.start)
            if is_first in conditions and not may_jump(then):
                return _when([it for it in conditions if it != is_first], then), body[1:]
            if (found := _take_first(func, loop, then)) is not None:
                return _when(conditions, found[0]), (replace(head, then=found[1]), *body[1:])
        case For() as inner if inner.thread is None and _has_fixed_bounds(inner):
            found = _take_first(func, loop, inner.body)
            if found is not None and _is_independent(func, inner):
                first = replace(inner, body=found[0], attrs=())
                return _unswitched(first), (replace(inner, body=found[1]), *body[1:])
    return None


def _is_independent(func: PrimFunc, loop: For) -> bool:
    accesses = accesses_of(func)
    if loop.var not in accesses.loop_sites or loop.var in accesses.synchronized or may_jump(loop.body):
        return False  # the first is a copy that this pass made
    return obstacle(accesses, loop) is None


def _unswitched(loop: For) -> Body:
    """`loop` inside those conditions of its body that do not mention it, where an outer loop finds them."""
    match loop.body:
        case (If(condition, then, ()),) if condition.exact and not Facts().may_divide_by_zero(condition):
            own = [it for it in chain(condition, "and") if loop.var in variables(it)]
            others = [it for it in chain(condition, "and") if it not in own]
            return _when(others, (replace(loop, body=_when(own, then)),))
    return (loop,)
