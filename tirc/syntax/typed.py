"""Operations on expressions, checked and promoted as the language says. Wrong types raise `Mistyped`.

An operation that has no node of its own, such as `-x` or `T.isinf`, is written out in those that do.
"""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import Final, Literal

from tirc.errors import Span, TircError
from tirc.ir import build
from tirc.ir.dtype import BOOL, FLOAT32, FLOAT64, INT32, INT64, SCALARS, DType
from tirc.ir.expr import COMPARISONS, DIVISIONS, Binary, Call, Callee, Cast, Const, Expr, Op, Select
from tirc.ir.floats import greatest
from tirc.ir.walk import is_effect, subexprs

_MAX_REPEATED_NODES: Final = 100_000


class Mistyped(TircError):
    """A variable's span is that of its declaration, so the reader moves this error to the use."""


def literal(value: int | float, span: Span) -> Const:
    """A bare number: an int32 or a float32, unless only a wider type reaches it."""
    if isinstance(value, bool):
        return Const(int(value), BOOL, span)
    if isinstance(value, float):
        return Const(value, FLOAT64 if 2.0**128 <= abs(value) < math.inf else FLOAT32, span)
    if -(2**31) <= value < 2**31:
        return Const(value, INT32, span)
    return constant(value, INT64 if value < 2**63 else SCALARS["uint64"], span)


def constant(value: int | float, dtype: DType, span: Span | None) -> Const:
    """`value` in the scalar type `dtype`, which must hold it if it is an integer type."""
    if dtype.is_float:
        return Const(float(value), dtype, span)
    if dtype.is_bool:
        return Const(int(value != 0), dtype, span)
    low, high = dtype.limits
    if not (dtype.is_int and low - 1 < value < high + 1):
        hint = f"{dtype} holds {low} to {high}" if dtype.is_int else None
        raise Mistyped(f"{value} does not fit in {dtype}", span, hint=hint)
    return Const(int(value), dtype, span)


def numeric(value: Expr) -> Expr:
    if value.dtype.kind == "void":
        raise Mistyped("this call gives no value", value.span)
    if value.dtype.kind == "handle":
        raise Mistyped("expected a number, found a pointer or a string", value.span)
    return value


def scalar(value: Expr, what: str) -> Expr:
    if value.dtype.lanes > 1:
        raise Mistyped(f"{what} must be a scalar, not {value.dtype}", value.span)
    return value


def integral(value: Expr, what: str) -> Expr:
    """An integer of any width. A bool counts as an int32."""
    if value.dtype.is_int:
        return value
    if numeric(value).dtype.is_float:
        hint = 'convert it with T.Cast("int32", ...)'
        raise Mistyped(f"{what} must be an integer, not {value.dtype}", value.span, hint=hint)
    return build.cast(value, INT32)


def condition(value: Expr) -> Expr:
    """A bool. An integer is true unless it is 0."""
    if value.dtype.is_bool:
        return value
    if numeric(value).dtype.is_float:
        raise Mistyped(f"a condition must be a bool, not {value.dtype}", value.span, hint="compare it with 0")
    return build.binary("!=", value, 0, value.span)


def convert(value: Expr, dtype: DType) -> Expr:
    """`value` cast and broadcast to `dtype`, as a store or a promotion does without being asked."""
    if value.dtype is dtype:
        return value
    if dtype.kind in ("handle", "void"):
        raise Mistyped(f"expected a {dtype}, found {value.dtype}", value.span)
    if numeric(value).dtype.lanes not in (1, dtype.lanes):
        raise Mistyped(f"expected {dtype}, found {value.dtype}: the lanes differ", value.span)
    if isinstance(value, Const):
        if dtype.is_float and value.dtype is FLOAT32 and _is_float32(value.value):
            value = Const(value.value, dtype.scalar, value.span)
        elif dtype.is_bool and value.dtype.is_int:
            value = constant(value.value, BOOL, value.span)
    return build.cast(value, dtype)


def _is_float32(value: float) -> bool:
    if abs(value) > greatest(FLOAT32):
        return math.isinf(value)
    return bool(struct.unpack("f", struct.pack("f", value))[0] == value)


def cast(value: Expr, dtype: DType, span: Span) -> Expr:
    """A cast that the text asks for. It stays, even where it changes nothing."""
    if dtype.kind in ("handle", "void"):
        return convert(value, dtype)
    result = Cast(dtype, numeric(value), span)
    return result if dtype.lanes == 1 else convert(result, dtype)


def lanes_of(values: Sequence[Expr], span: Span | None) -> int:
    counts = sorted({value.dtype.lanes for value in values} - {1})
    if len(counts) > 1:
        raise Mistyped(f"cannot combine vectors of {counts[0]} and {counts[1]} lanes", span)
    return counts[0] if counts else 1


def unify(values: Sequence[Expr], span: Span | None) -> list[Expr]:
    """`values` in the one type that they all promote to."""
    lanes_of(values, span)
    dtype = reduce(build.promote, [numeric(value).dtype for value in values])
    return [convert(value, dtype) for value in values]


def binary(op: Op, a: Expr, b: Expr, span: Span) -> Expr:
    if op in ("and", "or"):
        for operand in (a, b):
            if not numeric(operand).dtype.is_bool:
                hint = f"compare it with 0, or use `{'&' if op == 'and' else '|'}` on bits"
                raise Mistyped(f"`{op}` takes bools, not {operand.dtype}", operand.span, hint=hint)
    if a.dtype is not b.dtype or a.dtype.kind in ("handle", "void"):
        a, b = unify((a, b), span)
    if a.dtype.is_float:
        if op in ("//", "%", "truncmod", "ceildiv"):
            return _float_division(op, a, b, span)
        if op in ("&", "|", "^", "<<", ">>"):
            raise Mistyped(
                f"`{op}` takes integers, not {a.dtype}", span, hint="get its bits with T.reinterpret"
            )
    elif a.dtype.is_bool and op not in COMPARISONS and (op in DIVISIONS or op in ("<<", ">>")):
        a, b = integral(a, "an operand"), integral(b, "an operand")
    return Binary(op, a, b, span)


def _float_division(op: Op, a: Expr, b: Expr, span: Span) -> Expr:
    if op == "truncmod":
        return intrinsic("fmod", (a, b), span)
    whole = intrinsic("ceil" if op == "ceildiv" else "floor", (Binary("/", a, b, span),), span)
    return Binary("-", repeated(a), Binary("*", whole, repeated(b), span), span) if op == "%" else whole


def negative(value: Expr, span: Span) -> Expr:
    if numeric(value).dtype.kind == "uint":
        return binary("-", Const(0, value.dtype.scalar, span), value, span)
    return binary("*", value, constant(-1, INT32 if value.dtype.is_bool else value.dtype.scalar, span), span)


def select(
    test: Expr, then: Expr, otherwise: Expr, spelling: Literal["Select", "if_then_else"], span: Span
) -> Expr:
    lanes = lanes_of((test, then, otherwise), span)
    then, otherwise = [build.broadcast(value, lanes) for value in unify((then, otherwise), span)]
    return Select(condition(test), then, otherwise, spelling, span)


def intrinsic(name: str, args: Sequence[Expr], span: Span, dtype: DType | None = None) -> Call:
    """The result has the type of the first operand, unless `dtype` says otherwise."""
    result = args[0].dtype if dtype is None else dtype.with_lanes(args[0].dtype.lanes)
    return Call(Callee.INTRINSIC, name, tuple(args), result, span)


def float_math(name: str, args: Sequence[Expr], span: Span) -> Expr:
    """Integer operands become float32, but rounding an integer gives it back."""
    args = unify(args, span)
    if not args[0].dtype.is_float:
        if name in ("floor", "ceil", "trunc", "round", "nearbyint"):
            return args[0]
        if name in ("pow", "fma", "fmod"):
            hint = "write it with *, + and T.truncmod, or cast the operands to a float type"
            raise Mistyped(f"{name} takes floats, not {args[0].dtype}", span, hint=hint)
        args = [build.cast(arg, FLOAT32) for arg in args]
    return intrinsic(name, args, span)


def invert(value: Expr, span: Span) -> Expr:
    operand = value if value.dtype.is_bool else integral(value, "the operand of `~`")
    return intrinsic("bitwise_not", (operand,), span)


def repeated(value: Expr) -> Expr:
    """`value`, which a shorthand is about to use twice. That must not repeat an effect, or explode."""
    hint = "give it a name first, as in `x = ...`"
    nodes = subexprs(value)
    for node in islice(nodes, _MAX_REPEATED_NODES):
        if is_effect(node):
            raise Mistyped("this call would run twice", node.span, hint=hint)
    if next(nodes, None) is not None:
        raise Mistyped("this value is too large to be written out twice", value.span, hint=hint)
    return value


def distance(start: Expr, stop: Expr) -> int | None:
    """`stop - start`, if the terms that are not constants cancel."""
    terms: Counter[Expr | None] = Counter()
    stack = [(stop, 1), (start, -1)]
    while stack:
        term, factor = stack.pop()
        match term:
            case Const(value):
                terms[None] += factor * int(value)
            case Binary("+" | "-" as op, a, b):
                stack += (a, factor), (b, factor if op == "+" else -factor)
            case Binary("*", other, Const(value)) | Binary("*", Const(value), other):
                stack.append((other, factor * int(value)))
            case Cast(inner) if term.exact:
                stack.append((inner, factor))
            case _:
                terms[term] += factor
    difference = terms.pop(None, 0)
    return None if any(terms.values()) else difference


def folded(op: Literal["+", "-", "*", "//"], a: Expr, b: Expr) -> Expr:
    """Integer arithmetic that a shorthand implies. Nobody wrote it, so constants are worked out."""
    x, y = build.int_value(a), build.int_value(b)
    if x is not None and y is not None:
        value = x + y if op == "+" else x - y if op == "-" else x * y if op == "*" else x // y
        return build.integer(INT64.wrap(value), build.promote(a.dtype, b.dtype))
    if y == (0 if op in "+-" else 1):
        return a
    return b if (op, x) in (("+", 0), ("*", 1)) else build.binary(op, a, b, a.span or b.span)
