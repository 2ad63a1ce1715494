"""Calls that compute a value: constants, casts, arithmetic, math functions and vectors."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Final

from tirc.ir import build
from tirc.ir.dtype import BOOL, INT32, VOID, DType
from tirc.ir.expr import (
    Broadcast,
    Call,
    Callee,
    Const,
    Expr,
    Not,
    Op,
    Ramp,
    Shuffle,
)
from tirc.ir.floats import greatest
from tirc.ir.intrinsics import FLOAT_MATH
from tirc.syntax import typed
from tirc.syntax.forms import form_name, receiver, value_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements

if TYPE_CHECKING:
    from tirc.syntax.expressions import ExprReader

_OPERATORS: Final[dict[str, Op]] = {
    "T.Add": "+",
    "T.Sub": "-",
    "T.Mul": "*",
    "T.Div": "/",
    "T.FloorDiv": "//",
    "T.FloorMod": "%",
    "T.truncmod": "truncmod",
    "T.ceildiv": "ceildiv",
    "T.min": "min",
    "T.max": "max",
    "T.BitwiseAnd": "&",
    "T.BitwiseOr": "|",
    "T.BitwiseXor": "^",
    "T.LShift": "<<",
    "T.RShift": ">>",
    "T.EQ": "==",
    "T.NE": "!=",
    "T.LT": "<",
    "T.LE": "<=",
    "T.GT": ">",
    "T.GE": ">=",
    "T.And": "and",
    "T.Or": "or",
}


# Constants and casts


def typed_value(cx: ExprReader, dtype: DType, node: Node, whole: Node) -> Expr:
    value = cx.float_in(node) if node.kind == "string" and dtype.is_float else cx.number(node)
    if value is None:
        return typed.cast(cx.expr(node), dtype, cx.span(whole))
    return build.broadcast(typed.constant(value, dtype.scalar, cx.span(whole)), dtype.lanes)


@value_form("dtype value", "T.IntImm")
@value_form("value dtype?", "T.const")
def _constant(cx: ExprReader, call: Arguments) -> Expr:
    dtype = call.get("dtype")
    if dtype is None:
        return cx.expr(call["value"])
    return typed_value(cx, cx.dtype(dtype), call["value"], call.node)


@value_form("dtype", "T.min_value", "T.max_value", "T.infinity")
def _limit(cx: ExprReader, call: Arguments) -> Expr:
    dtype, name = cx.dtype(call["dtype"]), form_name(cx, call)
    value: int | float
    if dtype.is_float:
        value = {"min_value": -greatest(dtype), "max_value": greatest(dtype), "infinity": math.inf}[name]
    elif name != "infinity" and (dtype.is_int or dtype.is_bool):
        value = dtype.limits[name == "max_value"]
    else:
        raise cx.error(f"{dtype} has no {name}", call.node)
    return build.broadcast(Const(value, dtype.scalar, call.span), dtype.lanes)


@value_form("dtype?", "T.undef")
def _undefined(cx: ExprReader, call: Arguments) -> Expr:
    """Any value will do, so it is 0."""
    dtype = call.get("dtype")
    return typed.convert(Const(0, INT32, call.span), cx.dtype(dtype) if dtype else INT32)


@value_form("dtype value", "T.Cast")
@value_form("value dtype", "T.cast")
@value_form("dtype", ".astype")
def _cast(cx: ExprReader, call: Arguments) -> Expr:
    return typed.cast(cx.expr(call.get("value") or receiver(call)), cx.dtype(call["dtype"]), call.span)


@value_form("dtype value", "T.reinterpret")
def _reinterpret(cx: ExprReader, call: Arguments) -> Expr:
    dtype, value = cx.dtype(call["dtype"]), cx.expr(call["value"])
    if dtype.bytes != value.dtype.bytes or dtype is VOID:
        message = f"cannot reinterpret {value.dtype} as {dtype}: their sizes differ"
        raise cx.error(message, call.node, "convert the value with T.Cast")
    return Call(Callee.INTRINSIC, "reinterpret", (value,), dtype, call.span)


# Arithmetic and logic


@value_form("a b", *_OPERATORS)
def _operator(cx: ExprReader, call: Arguments) -> Expr:
    return typed.binary(_OPERATORS[cx.called(call.node)], cx.expr(call["a"]), cx.expr(call["b"]), call.span)


@value_form("a b *", "T.min", "T.max")
@value_form("a b? *", "T.And", "T.Or")
def _chain(cx: ExprReader, call: Arguments) -> Expr:
    op = _OPERATORS[cx.called(call.node)]
    values = cx.exprs([node for node in (call["a"], call.get("b"), *call.rest) if node is not None])
    if not 0 < len(values) <= 1_000:
        raise cx.error(f"{call.title} takes 1 to 1,000 values", call.node)
    return reduce(lambda a, b: typed.binary(op, a, b, call.span), values)


@value_form("a", "T.Not")
def _not(cx: ExprReader, call: Arguments) -> Expr:
    return Not(typed.condition(cx.expr(call["a"])), call.span)


@value_form("condition", "T.likely")
def _likely(cx: ExprReader, call: Arguments) -> Expr:
    return cx.expr(call["condition"])


@value_form("condition then otherwise", "T.Select", "T.if_then_else")
def _select(cx: ExprReader, call: Arguments) -> Expr:
    test, then, otherwise = [cx.expr(call[name]) for name in ("condition", "then", "otherwise")]
    return typed.select(
        test, then, otherwise, "Select" if form_name(cx, call) == "Select" else "if_then_else", call.span
    )


@value_form("x", *[f"T.{name}" for name, count in FLOAT_MATH.items() if count == 1])
@value_form("x y", *[f"T.{name}" for name, count in FLOAT_MATH.items() if count == 2])
@value_form("x y z", "T.fma")
def _math(cx: ExprReader, call: Arguments) -> Expr:
    name = form_name(cx, call)
    return typed.float_math(name, [cx.expr(call[each]) for each in "xyz"[: FLOAT_MATH[name]]], call.span)


@value_form("x", "T.abs")
def _absolute(cx: ExprReader, call: Arguments) -> Expr:
    x, span = typed.numeric(cx.expr(call["x"])), call.span
    if x.dtype.is_float:
        return typed.intrinsic("fabs", (x,), span)
    if x.dtype.kind != "int":
        return x
    return typed.binary("max", x, typed.binary("-", Const(0, x.dtype.scalar), typed.repeated(x), span), span)


@value_form("x", "T.isnan", "T.isinf", "T.isfinite")
def _classify(cx: ExprReader, call: Arguments) -> Expr:
    x, name, span = typed.numeric(cx.expr(call["x"])), form_name(cx, call), call.span
    if not x.dtype.is_float:
        return build.broadcast(Const(int(name == "isfinite"), BOOL, span), typed.repeated(x).dtype.lanes)
    if name == "isnan":
        return typed.intrinsic(name, (x,), span, BOOL)
    size, infinity = typed.intrinsic("fabs", (x,), span), Const(math.inf, x.dtype.scalar, span)
    return typed.binary("==" if name == "isinf" else "<", size, infinity, span)


@value_form("x", "T.bitwise_not")
def _invert(cx: ExprReader, call: Arguments) -> Expr:
    return typed.invert(cx.expr(call["x"]), call.span)


@value_form("x", "T.popcount", "T.clz")
def _count_bits(cx: ExprReader, call: Arguments) -> Expr:
    x, name = typed.integral(cx.expr(call["x"]), f"the operand of {call.title}"), form_name(cx, call)
    return typed.intrinsic(name, (x,), call.span, INT32 if name == "clz" else None)


@value_form("x y q s", "T.q_multiply_shift")
@value_form("x y ls rs q is_lshift_required is_rshift_required", "T.q_multiply_shift_per_axis")
def _fixed_point(cx: ExprReader, call: Arguments) -> Expr:
    def operand(name: str) -> Expr:
        return typed.integral(cx.expr(call[name]), f"an operand of {call.title}")

    x, y, q, span = operand("x"), operand("y"), operand("q"), call.span
    if call.get("s"):
        shift = operand("s")
    else:
        q = typed.binary("+", q, operand("rs"), span)
        shift = typed.select(
            cx.expr(call["is_lshift_required"]), operand("ls"), Const(0, INT32), "Select", span
        )
    lanes = typed.lanes_of((x, y, q, shift), span)
    return typed.intrinsic(
        "q_multiply_shift", [build.broadcast(v, lanes) for v in (x, y, q, shift)], span, INT32
    )


@value_form("body where", "T.Let")
@value_form("var value body", "T.let")
def _let(cx: ExprReader, call: Arguments) -> Expr:
    """Each use of the name becomes the value."""
    if where := call.get("where"):
        if where.kind != "dict" or len(where.args) != 1:
            raise cx.error("expected {name: value}", where)
        name, given = where.args[0].args
    else:
        name, given = call["var"], call["value"]
    if name.kind != "NAME":
        raise cx.error("expected a name", name)
    value, declared = typed.repeated(cx.expr(given)), cx.meaning(name)
    with cx.scope.nested():
        cx.scope.bind(
            name.text,
            typed.convert(value, declared.dtype) if isinstance(declared, Expr) else value,
            call.span,
        )
        return cx.expr(call["body"])


# Vectors


def lane_count(cx: ExprReader, node: Node) -> int:
    return cx.lanes(cx.constant(node, "the number of lanes"), node)


@value_form("base stride lanes", "T.Ramp")
def _ramp(cx: ExprReader, call: Arguments) -> Expr:
    ends = [cx.integer(call[name], f"a ramp's {name}") for name in ("base", "stride")]
    base, stride = typed.unify(ends, call.span)
    return Ramp(base, stride, lane_count(cx, call["lanes"]), call.span)


@value_form("value lanes", "T.Broadcast")
def _broadcast(cx: ExprReader, call: Arguments) -> Expr:
    value = typed.scalar(typed.numeric(cx.expr(call["value"])), "what is broadcast")
    return Broadcast(value, lane_count(cx, call["lanes"]), call.span)


@value_form("vectors indices", "T.Shuffle")
@value_form("dtype vec", "T.vectorlow", "T.vectorhigh")
@value_form("dtype vec vec2", "T.vectorcombine")
def _shuffle(cx: ExprReader, call: Arguments) -> Expr:
    name = form_name(cx, call)
    nodes = elements(call["vectors"]) if name == "Shuffle" else [call.get("vec"), call.get("vec2")]
    vectors = tuple([typed.numeric(cx.expr(node)) for node in nodes if node is not None])
    if len({vector.dtype.scalar for vector in vectors}) != 1:
        raise cx.error(f"{call.title} takes vectors of one element type", call.node)
    total = sum(vector.dtype.lanes for vector in vectors)
    if name == "Shuffle":
        picks = tuple([cx.constant(node, "a lane") for node in elements(call["indices"])])
    else:
        picks = tuple(range(total // 2 * (name == "vectorhigh"), total // (2 if name == "vectorlow" else 1)))
    cx.lanes(len(picks), call.node)
    if not all(0 <= pick < total for pick in picks):
        raise cx.error(f"the lanes to pick from are 0 to {total - 1}", call["indices"])
    return Shuffle(vectors, picks, call.span)


@value_form("dtype base limit", "T.get_active_lane_mask")
def _lane_mask(cx: ExprReader, call: Arguments) -> Expr:
    base, lanes = cx.integer(call["base"]), cx.dtype(call["dtype"]).lanes
    return typed.binary(
        "<", Ramp(base, Const(1, base.dtype), lanes, call.span), cx.integer(call["limit"]), call.span
    )
