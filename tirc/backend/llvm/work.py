"""Roughly how many instructions a body executes: enough to tell whether threads are worth waking."""

from __future__ import annotations

import math
from typing import Final

from tirc.backend.llvm.emit import F64, Value
from tirc.backend.llvm.expressions import Expressions
from tirc.ir import Body, Call, Callee, Expr, For, Stmt, While
from tirc.ir.build import int_value
from tirc.ir.walk import subexprs, variables

_MATH_FUNCTION: Final = 12
_LANES: Final = 8


def exceeds(frame: Expressions, body: Body, limit: int) -> Value:
    """Whether `body`, run from the current place, may take more than `limit` instructions."""
    return frame.fn.compare("ugt", frame.fn.const(F64, 0).like(_work(frame, body)), limit)


def _work(frame: Expressions, body: Body) -> Value | float:
    fixed, variable = 0.0, []
    for stmt in body:
        work = _statement(frame, stmt)
        if isinstance(work, Value):
            variable.append(work)
        else:
            fixed += work
    return sum(variable[1:], variable[0] + fixed) if variable else fixed


def _statement(frame: Expressions, stmt: Stmt) -> Value | float:
    if isinstance(stmt, While):
        return math.inf
    if isinstance(stmt, For):
        return _trips(frame, stmt) * _work(frame, stmt.body)
    own = sum(_operation(expr) for expr in subexprs(*stmt.exprs) if not expr.exact)
    return _work(frame, tuple(inner for body in stmt.bodies for inner in body)) + own


def _operation(expr: Expr) -> float:
    if isinstance(expr, Call) and expr.callee is not Callee.INTRINSIC:
        return math.inf
    return (_MATH_FUNCTION if isinstance(expr, Call) else 1) * math.ceil(expr.dtype.lanes / _LANES)


def _trips(frame: Expressions, loop: For) -> Value | float:
    start, stop = int_value(loop.start), int_value(loop.stop)
    if start is not None and stop is not None:
        return max(0.0, (stop - start) / loop.step)
    if not all(bound.exact and frame.is_harmless(bound) for bound in loop.exprs):
        return math.inf
    if all((var, False) in frame.values for var in variables(*loop.exprs)):
        trips = (frame.index(loop.stop) - frame.index(loop.start)).cast("sitofp", F64) / loop.step
        return frame.fn.select(trips > 0, trips, 0)
    return math.inf
