"""Write out each `T.unroll` loop.

for i in T.unroll(2):             B[0] = A[0]
    B[i] = A[i]           ->      B[1] = A[1]
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from tirc.analysis.access import first_value
from tirc.analysis.scope import may_jump, trip_count
from tirc.arith import Facts
from tirc.arith.simplify import can_drop
from tirc.ir import Expr, For, LoopKind, PrimFunc, Select, Stmt
from tirc.ir.build import binary, cast, chain, int_value, integer
from tirc.ir.rewrite import Rewriter, clone, map_statements, update
from tirc.ir.walk import size, statements, variables
from tirc.passes.base import Context, Pass

MAX_STATEMENTS: Final = 4096
#: How many expression nodes unrolling may add to one function.
MAX_NODES: Final = 250_000


@dataclass(frozen=True)
class Unroll(Pass):
    """Write out each T.unroll loop of constant extent.

    limit: the most statements that one loop may become; a larger loop stays a loop.
    """

    name = "unroll"
    limit: int = MAX_STATEMENTS

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        budget = MAX_NODES

        def unroll(loop: Stmt) -> Iterable[Stmt]:
            nonlocal budget
            if not isinstance(loop, For) or loop.kind is not LoopKind.UNROLLED:
                return (loop,)
            trips, inside = trip_count(loop, Facts()).value, list(statements(loop.body))
            growth = max((trips or 0) - 1, 0) * size(*[expr for stmt in inside for expr in stmt.exprs])
            if trips is None or not loop.start.exact:
                reason = "its extent is not a constant"
            elif may_jump(loop.body):
                reason = "an iteration may end early"
            elif trips * max(len(inside), 1) > self.limit:
                reason = f"it would become more than {self.limit} statements"
            elif growth > budget:
                reason = f"unrolling would add more than {MAX_NODES:,} operations to {func.name}"
            else:
                budget -= growth
                return _copies(loop, first_value(func, loop), range(0, trips * loop.step, loop.step))
            context.remark(loop.span, f"loop {loop.var.name} is not unrolled: {reason}")
            return (replace(loop, kind=LoopKind.SERIAL),)

        return update(func, body=map_statements(func.body, unroll))


def _copies(loop: For, start: Expr, offsets: range) -> Iterable[Stmt]:
    first, dtype = int_value(start), loop.var.dtype
    values = (binary("+", start, n) if first is None else cast(integer(first + n), dtype) for n in offsets)
    body = tuple(stmt for value in values for stmt in clone(loop.body, {loop.var: value}))
    body = _Tables().body(body)
    if not loop.reduces or not body:
        return body
    # The licence to reorder a sum stands on a loop, so one of a single iteration keeps it.
    return (For(loop.var, integer(0, dtype), integer(1, dtype), body, attrs=loop.attrs, span=loop.span),)


class _Tables(Rewriter):
    """Drops the entries of a chain of selects that a copy cannot take, so outer loops do not copy them.

    That is how a constant matrix is written. Integers stay, since a simpler one may stop wrapping.
    """

    def __init__(self) -> None:
        super().__init__()
        self._facts = Facts()

    def expr(self, expr: Expr) -> Expr:
        while isinstance(expr, Select) and expr.dtype.is_float:
            if (taken := self._outcome(expr.condition)) is None:
                break
            expr = expr.then if taken else expr.otherwise
        return self.operands(expr) if expr.dtype.is_float else expr

    def _outcome(self, condition: Expr) -> bool | None:
        if not condition.exact:
            return None
        known = [None if variables(it) else self._facts.decide(it) for it in chain(condition, "and")]
        outcome = False if False in known else None if None in known else True
        return outcome if outcome is not None and can_drop(condition, self._facts) else None
