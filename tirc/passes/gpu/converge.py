"""Take barriers and shuffles out from under the conditions that differ between threads.

if row < n:                 if row < n:
    A                           A
    barrier        ->       barrier
    B                       if row < n:
                                B
"""

from __future__ import annotations

from dataclasses import replace

from tirc.analysis.access import first_barrier
from tirc.analysis.scope import may_jump
from tirc.arith import Facts
from tirc.errors import Span
from tirc.ir import BOOL, AddressOf, Body, Expr, For, If, Let, LoopKind, Select, Stmt, Var, View, While
from tirc.ir.build import TRUE, all_of, cast, integer, negate
from tirc.ir.rewrite import with_bodies
from tirc.ir.shuffles import shuffle_call
from tirc.passes.gpu.outline import is_declaration, reads_memory
from tirc.passes.gpu.variation import Variation


class Diverges(Exception):
    """Not every thread can be led through the statement at `span`."""

    def __init__(self, span: Span | None) -> None:
        super().__init__()
        self.span = span


def when(guard: Expr, body: Body) -> Body:
    return body if guard == TRUE or not body else (If(guard, body),)


def _is_harmless(stmt: Stmt) -> bool:
    """Whether any thread may work out the statement's own expressions."""
    return not reads_memory(*stmt.exprs) and not any(map(Facts().may_divide_by_zero, stmt.exprs))


def declared_for_all(stmt: Stmt, guard: Expr) -> Stmt:
    """A declaration that only the threads under `guard` use, in a form that harms none of the others."""
    is_harmless = _is_harmless(stmt)
    if guard == TRUE or shuffle_call(stmt):
        return stmt
    if is_harmless and isinstance(stmt, View) and isinstance(place := stmt.data, AddressOf) and guard.exact:
        indices = (Select(guard, it, cast(integer(0), it.dtype)) for it in place.args)
        return replace(stmt, data=place.with_args(tuple(indices)))
    if is_harmless:
        return stmt
    if not isinstance(stmt, Let) or stmt.var.dtype.kind == "handle" or (stmt.var.exact and not guard.exact):
        raise Diverges(stmt.span)
    return replace(stmt, value=Select(guard, stmt.value, cast(integer(0), stmt.value.dtype)))


def converged(body: Body, variation: Variation, guard: Expr = TRUE) -> Body:
    """`body` for the threads under `guard`, with every thread getting to its barriers and shuffles."""
    if not first_barrier(body):
        return when(guard, body)
    result: list[Stmt] = []
    plain: list[Stmt] = []
    for stmt in body:
        if not is_declaration(stmt) and not first_barrier((stmt,)):
            plain.append(stmt)
            continue
        result += when(guard, tuple(plain))
        plain.clear()
        result += (
            (declared_for_all(stmt, guard),) if is_declaration(stmt) else _through(stmt, variation, guard)
        )
    return (*result, *when(guard, tuple(plain)))


def _through(stmt: Stmt, variation: Variation, guard: Expr) -> Body:
    is_uniform = not variation.touches(stmt) and (guard == TRUE or _is_harmless(stmt))
    if isinstance(stmt, If) and not is_uniform:
        condition, named = stmt.condition, list[Stmt]()
        if not condition.exact:
            named.append(Let(taken := Var("taken", BOOL, exact=False), all_of([guard, condition])))
            condition = taken
        then = converged(stmt.then, variation, all_of([guard, condition]))
        return (*named, *then, *converged(stmt.otherwise, variation, all_of([guard, negate(condition)])))
    is_guarded_while = isinstance(stmt, While) and guard != TRUE
    if isinstance(stmt, For | While) and (not is_uniform or is_guarded_while or may_jump(stmt.body)):
        raise Diverges(stmt.span)
    stmt = with_bodies(stmt, [converged(inner, variation, guard) for inner in stmt.bodies])
    return (replace(stmt, kind=LoopKind.SERIAL) if isinstance(stmt, For) and stmt.is_concurrent else stmt,)
