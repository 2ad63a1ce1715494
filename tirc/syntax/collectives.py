"""Reading what the threads of a block do together: warp shuffles, and `T.tvm_thread_allreduce`.

An allreduce is a spelling. Once its function is read, and the threads around it are known, it is
written out as shuffles, shared memory and barriers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Final

from tirc.errors import TircError
from tirc.ir import (
    HANDLE,
    VOID,
    Alloc,
    Attr,
    Call,
    Callee,
    Evaluate,
    Expr,
    For,
    Load,
    PrimFunc,
    Select,
    Stmt,
    Store,
    Var,
)
from tirc.ir import shuffles as warp
from tirc.ir.build import cast, int_value
from tirc.ir.collective import FIRST, Collective, cell, in_blocks, threads_of
from tirc.ir.rewrite import map_statements, substitute, update
from tirc.ir.walk import statements, subexprs
from tirc.syntax import typed
from tirc.syntax.forms import form_name, value_form
from tirc.syntax.literals import Arguments

if TYPE_CHECKING:
    from tirc.syntax.expressions import ExprReader

_ALLREDUCE: Final = "tvm_thread_allreduce"
#: Its operands are n left variables, n right variables, n results and n identities.
_REDUCER: Final = "comm_reducer"


@value_form("", "T.tvm_warp_activemask")
def _active_mask(cx: ExprReader, call: Arguments) -> Expr:
    return warp.FULL_MASK


@value_form("mask value operand width warp_size", *(f"T.{name}" for name in warp.CALLS))
def _shuffle(cx: ExprReader, call: Arguments) -> Expr:
    cx.has_collectives = True
    cx.integer(call["mask"], "a mask")
    value = typed.scalar(cx.expr(call["value"]), "a shuffled value")
    if not (value.dtype.is_int or value.dtype.is_float or value.dtype.is_bool):
        raise cx.error("only a number can be shuffled", call["value"])
    width = cx.constant(call["width"], "the width")
    if not 1 <= width <= warp.WARP or width & (width - 1):
        raise cx.error(f"the width must be a power of two, up to {warp.WARP}", call["width"])
    if cx.constant(call["warp_size"], "the size of a warp") != warp.WARP:
        raise cx.error(f"a warp has {warp.WARP} threads", call["warp_size"])
    return warp.shuffle(form_name(cx, call), value, cx.integer(call["operand"], "a lane"), width, call.span)


@value_form("combiner identity", f"T.{_REDUCER}")
def _reducer(cx: ExprReader, call: Arguments) -> Expr:
    cx.has_collectives = True
    function, identities = call["combiner"], cx.sequence(call["identity"])
    names = function.args[0].args if function.kind == "anonymous" and len(function.args) == 2 else ()
    if not names or len(names) != 2 * len(identities) or any(it.kind != "NAME" for it in names):
        raise cx.error("expected a lambda with two parameters for each identity", function)
    params = [Var(name.text, it.dtype, exact=False) for name, it in zip(names, identities * 2, strict=True)]
    with cx.scope.nested():
        for name, var in zip(names, params, strict=True):
            cx.scope.bind(name.text, var, cx.span(name))
        results = cx.sequence(function.args[1])
    if len(results) != len(identities):
        raise cx.error("expected one result for each identity", function.args[1])
    results = [typed.convert(result, it.dtype) for result, it in zip(results, identities, strict=True)]
    return Call(Callee.INTRINSIC, _REDUCER, (*params, *results, *identities), HANDLE, call.span)


@value_form("*", f"T.{_ALLREDUCE}")
def _allreduce(cx: ExprReader, call: Arguments) -> Expr:
    cx.has_collectives = True
    return Call(Callee.INTRINSIC, _ALLREDUCE, tuple(map(cx.expr, call.rest)), VOID, call.span)


def _is_call(expr: Expr, name: str) -> bool:
    return isinstance(expr, Call) and (expr.callee, expr.name) == (Callee.INTRINSIC, name)


def written_out(func: PrimFunc) -> PrimFunc:
    """`func` without allreduces. Refuses one, or a shuffle, that is out of its place."""
    reducers: dict[Stmt, Expr] = {}
    for scope in statements(func.body):
        if isinstance(scope, Attr) and _is_call(scope.target, _REDUCER):
            reducers.update(dict.fromkeys(statements(scope.body), scope.target))

    def expand(stmt: Stmt, loops: Sequence[For], shared: list[Alloc]) -> Iterable[Stmt]:
        if warp.shuffle_call(stmt):
            threads_of(loops, "this shuffle", stmt.span)
        if isinstance(stmt, Evaluate) and _is_call(stmt.value, _ALLREDUCE) and stmt in reducers:
            return _reduction(stmt.value, reducers[stmt], loops, shared)
        return (stmt,)

    def unwrap(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Attr) and _is_call(stmt.target, _REDUCER):
            return stmt.body
        for node in subexprs(*stmt.exprs):
            if warp.is_shuffle(node) and node is not warp.shuffle_call(stmt):
                hint = "give its result a name on the line before"
                raise TircError("a shuffle must be all that is assigned", node.span, hint=hint)
            if _is_call(node, _ALLREDUCE) or _is_call(node, _REDUCER):
                hint = f'write T.{_ALLREDUCE}(...) under with T.attr(T.{_REDUCER}(...), "reduce_scope", 0)'
                raise TircError("this is only part of a reduction across threads", node.span, hint=hint)
        return (stmt,)

    return update(func, body=map_statements(in_blocks(func.body, expand), unwrap))


def _reduction(call: Expr, reducer: Expr, loops: Sequence[For], shared: list[Alloc]) -> Iterable[Stmt]:
    """The call's operands are n, n values, a condition, n places for the results, and the threads."""
    n, args = len(reducer.args) // 4, call.args
    params = [it for it in reducer.args[: 2 * n] if isinstance(it, Var)]
    results, identities = reducer.args[2 * n : 3 * n], reducer.args[3 * n :]
    values, places = args[1 : n + 1], [it for it in args[n + 2 : 2 * n + 2] if isinstance(it, Load)]
    axes = {loop.var: loop.thread for loop in loops}
    over = [axes.get(it) if isinstance(it, Var) else None for it in args[2 * n + 2 :] if int_value(it) != 0]
    if len(places) != n or int_value(args[0]) != n or None in over or args[n + 1].dtype.lanes > 1:
        hint = "give the count, the values, a condition, an element for each result, and threadIdx variables"
        raise TircError(f"these are not the operands of T.{_ALLREDUCE}", call.span, hint=hint)
    team = Collective(threads_of(loops, "this reduction", call.span), list(filter(None, over)))
    cells = [cell("total", it.dtype) for it in identities]

    def combine(left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
        return [substitute(it, dict(zip(params, (*left, *right), strict=True))) for it in results]

    takes_part = typed.condition(args[n + 1])
    starts = [
        Select(takes_part, typed.convert(a, b.dtype), b) for a, b in zip(values, identities, strict=True)
    ]
    body = (
        *map(Alloc, cells),
        *(Store(it, FIRST, start, span=call.span) for it, start in zip(cells, starts, strict=True)),
        *team.fold(cells, combine),
        *team.spread(cells),
        *(
            Store(place.buffer, place.indices, cast(Load(it, FIRST), place.dtype), span=call.span)
            for place, it in zip(places, cells, strict=True)
        ),
    )
    shared += team.shared
    return body
