"""Making well-typed expressions: promotion, casts and broadcasts. Nothing here folds constants."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Final

from tirc.errors import Span
from tirc.ir.dtype import BOOL, FLOAT32, INT32, INT64, DType
from tirc.ir.expr import Binary, Broadcast, Cast, Const, Expr, Load, Not, Op, Ramp, Select, Shuffle

TRUE: Final = Const(1, BOOL)
FALSE: Final = Const(0, BOOL)

_OPPOSITE: Final[dict[str, Op]] = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}


def integer(value: int, dtype: DType = INT32) -> Const:
    """An integer of `dtype`, or an int64 if it does not fit."""
    low, high = dtype.limits
    return Const(value, dtype if low <= value <= high else INT64)


def int_value(expr: Expr | None) -> int | None:
    """The value of an integer or bool constant."""
    return int(expr.value) if isinstance(expr, Const) and not expr.dtype.is_float else None


def broadcast(expr: Expr, lanes: int) -> Expr:
    """`expr` with `lanes` lanes. It is a scalar, or has them already."""
    return expr if expr.dtype.lanes == lanes else Broadcast(expr, lanes, expr.span)


def cast(expr: Expr, dtype: DType) -> Expr:
    """`expr` as `dtype`. An integer constant that the type holds exactly is written in it directly."""
    scalar = dtype.scalar
    if expr.dtype.scalar is not scalar:
        value = int_value(expr)
        if value is not None and scalar.is_int and scalar.wrap(value) == value:
            expr = Const(value, scalar, expr.span)
        elif value is not None and scalar.is_float and abs(value) <= 2**53:
            expr = Const(float(value), scalar, expr.span)
        else:
            expr = Cast(scalar, expr, expr.span)
    return broadcast(expr, dtype.lanes) if dtype.lanes > 1 else expr


def promote(a: DType, b: DType) -> DType:
    """The type in which `a` and `b` meet: any float over any integer, then the wider, then unsigned."""
    if a is b:
        return a
    if {a.kind, b.kind} == {"float", "bfloat"} and a.bits == b.bits:
        winner = FLOAT32  # neither holds the other
    else:
        winner = max(a, b, key=lambda type_: (type_.is_float, type_.is_int, type_.bits, type_.kind == "uint"))
    return winner.with_lanes(max(a.lanes, b.lanes))


def binary(op: Op, a: Expr | int, b: Expr | int, span: Span | None = None) -> Expr:
    """`a op b` in the type that both promote to. A Python integer takes the other operand's type."""
    if isinstance(a, int):
        a = integer(a, INT32 if isinstance(b, int) or not b.dtype.is_int else b.dtype.scalar)
    if isinstance(b, int):
        b = integer(b, a.dtype.scalar if a.dtype.is_int else INT32)
    if a.dtype is not b.dtype:
        dtype = promote(a.dtype, b.dtype)
        a, b = cast(a, dtype), cast(b, dtype)
    return Binary(op, a, b, span)


def plus(a: Expr, b: Expr) -> Expr:
    """The sum of two integers, which is just one of them if the other is 0."""
    return a if int_value(b) == 0 else b if int_value(a) == 0 else binary("+", a, b)


def times(a: Expr, b: Expr | int) -> Expr:
    """The product of two integers, which is just one of them if the other is 1."""
    if isinstance(b, int):
        return a if b == 1 else binary("*", a, b)
    return a if int_value(b) == 1 else b if int_value(a) == 1 else binary("*", a, b)


def all_of(conditions: Iterable[Expr]) -> Expr:
    parts = [condition for condition in conditions if condition != TRUE]
    return reduce(lambda a, b: binary("and", a, b), parts) if parts else TRUE


def any_of(conditions: Iterable[Expr]) -> Expr:
    parts = [condition for condition in conditions if condition != FALSE]
    return reduce(lambda a, b: binary("or", a, b), parts) if parts else FALSE


def chain(expr: Expr, op: Op) -> Iterator[Expr]:
    """The operands of `a op b op ...`, however it is bracketed, from left to right."""
    stack = [expr]
    while stack:
        expr = stack.pop()
        if isinstance(expr, Binary) and expr.op == op:
            stack += expr.b, expr.a
        else:
            yield expr


def negate(condition: Expr) -> Expr:
    """`not condition`, pushed inwards. A comparison of floats stays as it is, because of NaN."""
    match condition:
        case Not(value):
            return value
        case Const(value):
            return FALSE if value else TRUE
        case Binary("and" | "or" as op, a, b):
            return Binary("or" if op == "and" else "and", negate(a), negate(b), condition.span)
        case Binary(op, a, b) if op in _OPPOSITE and not a.dtype.is_float:
            return Binary(_OPPOSITE[op], a, b, condition.span)
    return Not(condition, condition.span)


def widen(expr: Expr) -> Expr:
    """An int64 whose value is what the scalar or vector `expr` means as an index."""
    match expr:
        case Cast(value) if expr.exact and value.dtype.is_int:
            return widen(value)
        case Select(condition, then, otherwise) if expr.exact:
            return expr.with_args((condition, widen(then), widen(otherwise)))
        case Binary() | Ramp() | Broadcast() if expr.exact:
            return expr.with_args(tuple([widen(arg) for arg in expr.args]))
    return cast(expr, INT64)


def lane_of(expr: Expr, lane: int) -> Expr:
    """One lane of `expr` as a scalar, which evaluates as little of the others as it can."""
    match expr:
        case _ if expr.dtype.lanes == 1:
            return expr
        case Broadcast(value):
            return value
        case Ramp(base, stride):
            return binary("+", base, binary("*", stride, lane)) if lane else base
        case Load(buffer, indices, mask) if buffer.dtype.lanes == 1:
            load = Load(buffer, tuple([lane_of(index, lane) for index in indices]), None, expr.span)
            return load if mask is None else Select(lane_of(mask, lane), load, cast(integer(0), load.dtype))
        case Binary() | Not() | Cast() | Select():
            return expr.with_args(tuple([lane_of(arg, lane) for arg in expr.args]))
    return Shuffle((expr,), (lane,))
