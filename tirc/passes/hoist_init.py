"""Move what a loop does first, and only in its first iteration, in front of the loop.

    for k in range(64):                    C[i] = 0.0
        if k == 0:                         for k in range(64):
            C[i] = 0.0             ->          C[i] += A[i, k]
        C[i] += A[i, k]

The order of execution stays just as it was, so there is no dependence to check.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.scope import may_jump
from tirc.ir import Binary, Body, Expr, For, If, LoopKind, PrimFunc, Stmt
from tirc.ir.build import all_of, binary, chain
from tirc.ir.rewrite import Rewriter, map_statements, update
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class HoistInit(Pass):
    """Move a reduction's init out of the loops in whose first iteration it runs."""

    name = "hoist-init"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        return update(func, body=map_statements(func.body, _hoist))


def _hoist(loop: Stmt) -> Iterable[Stmt]:
    if not isinstance(loop, For) or loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED):
        return (loop,)
    if not (loop.start.exact and loop.stop.exact) or (found := _take_first(loop, loop.body)) is None:
        return (loop,)
    conditions, init, rest = found
    runs = binary("<" if loop.step > 0 else ">", loop.start, loop.stop)
    first = If(all_of([runs, *conditions]), init, (), loop.span)
    return Rewriter({loop.var: loop.start}).parts(first), replace(loop, body=rest)


def _take_first(loop: For, body: Body) -> tuple[list[Expr], Body, Body] | None:
    """The other conditions on the first iteration's statements, those statements, and what is left."""
    if not body or not isinstance(head := body[0], If) or head.otherwise or not head.condition.exact:
        return None
    conditions = list(chain(head.condition, "and"))
    is_first = Binary("==", loop.var, loop.start)
    if is_first in conditions and not may_jump(head.then):
        return [condition for condition in conditions if condition != is_first], head.then, body[1:]
    if (found := _take_first(loop, head.then)) is None:
        return None
    return conditions + found[0], found[1], (replace(head, then=found[2]), *body[1:])
