"""Calls that give a value: `T.exp(x)`, `T.int64(3)`, `A.access_ptr("r")`, `Module.f(A)` and the rest.

`VALUES` maps a canonical name to its parameters and its reader. A method is listed as ".name".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Final, TypeAlias

from tirc.errors import TircError, note, suggest
from tirc.ir import build
from tirc.ir.dtype import BOOL, HANDLE, INT32, SCALARS, VOID, DType
from tirc.ir.expr import (
    AccessPtr,
    AddressOf,
    Broadcast,
    Buffer,
    Call,
    Callee,
    Const,
    Data,
    Expr,
    Load,
    Not,
    Op,
    Ramp,
    Shuffle,
    Str,
)
from tirc.ir.intrinsics import BARRIER, FLOAT_MATH
from tirc.ir.stmt import PrimFunc
from tirc.ir.walk import variables
from tirc.syntax import spellings, typed
from tirc.syntax.body import STATEMENTS
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements

if TYPE_CHECKING:
    from tirc.syntax.expressions import ExprReader

Form: TypeAlias = Callable[["ExprReader", Arguments], Expr]
VALUES: Final[dict[str, tuple[str, Form]]] = {}

_OPERATORS: Final[dict[str, Op]] = {
    **{"T.Add": "+", "T.Sub": "-", "T.Mul": "*", "T.Div": "/", "T.FloorDiv": "//", "T.FloorMod": "%"},
    **{"T.truncmod": "truncmod", "T.ceildiv": "ceildiv", "T.min": "min", "T.max": "max"},
    **{"T.BitwiseAnd": "&", "T.BitwiseOr": "|", "T.BitwiseXor": "^", "T.LShift": "<<", "T.RShift": ">>"},
    **{"T.EQ": "==", "T.NE": "!=", "T.LT": "<", "T.LE": "<=", "T.GT": ">", "T.GE": ">="},
    **{"T.And": "and", "T.Or": "or"},
}


def read_call(cx: ExprReader, node: Node) -> Expr:
    function = node.args[0]
    name = cx.path(function)
    if (callee := cx.callee(function)) is not None:
        return _call_function(cx, callee, Arguments(cx, node, "*"))
    form = VALUES.get(name) or VALUES.get(method(function, name))
    if form is not None:
        return form[1](cx, Arguments(cx, node, form[0]))
    if dtype := cx.type_at(name, function):
        value = Arguments(cx, node, "value")["value"]
        return _typed_value(cx, dtype, value, node)
    raise unknown_form(cx, function)


def method(function: Node, name: str) -> str:
    """".view" for the `A.view` whose canonical name is `name`; "" for anything that is no method."""
    is_method = function.kind == "attribute" and not name.startswith(("T.", "I.", "R."))
    return f".{function.args[1].text}" if is_method else ""


def unknown_form(cx: ExprReader, function: Node) -> TircError:
    name, written = cx.path(function), cx.written(function)
    if why := spellings.outside(name):
        return cx.error(f"{written} is {why[0]}, which tirc does not read", function, why[1])
    if statement := STATEMENTS.get(name) or STATEMENTS.get(method(function, name)):
        return cx.error(f"{written} gives no value here", function, statement.usage(written))
    known = [*VALUES, *STATEMENTS, *spellings.FORMS, *[f"T.{each}" for each in SCALARS]]
    if name.startswith("T."):
        return cx.error(f"unknown function {written}", function, suggest(name, known))
    hint = f"did you mean T.{name}?" if f"T.{name}" in known else suggest(name, cx.module.functions)
    return cx.error(f"unknown function `{written}`", function, hint or spellings.METAPROGRAMMING)


def _form(signature: str, *names: str) -> Callable[[Form], Form]:
    def register(read: Form) -> Form:
        VALUES.update(dict.fromkeys(names, (signature, read)))
        return read

    return register


def _name(cx: ExprReader, call: Arguments) -> str:
    return cx.called(call.node).removeprefix("T.")


def receiver(call: Arguments) -> Node:
    """The `A` of `A.method(...)`."""
    return call.node.args[0].args[0]


# Constants and casts


def _typed_value(cx: ExprReader, dtype: DType, node: Node, whole: Node) -> Expr:
    value = cx.float_in(node) if node.kind == "string" and dtype.is_float else cx.number(node)
    if value is None:
        return typed.cast(cx.expr(node), dtype, cx.span(whole))
    return build.broadcast(typed.constant(value, dtype.scalar, cx.span(whole)), dtype.lanes)


@_form("dtype value", "T.IntImm")
@_form("value dtype?", "T.const")
def _constant(cx: ExprReader, call: Arguments) -> Expr:
    dtype = call.get("dtype")
    if dtype is None:
        return cx.expr(call["value"])
    return _typed_value(cx, cx.dtype(dtype), call["value"], call.node)


@_form("dtype", "T.min_value", "T.max_value", "T.infinity")
def _limit(cx: ExprReader, call: Arguments) -> Expr:
    dtype, name = cx.dtype(call["dtype"]), _name(cx, call)
    value: int | float
    if dtype.is_float:
        greatest = typed.FLOAT_MAX[dtype.scalar.name]
        value = {"min_value": -greatest, "max_value": greatest, "infinity": math.inf}[name]
    elif name != "infinity" and (dtype.is_int or dtype.is_bool):
        value = dtype.limits[name == "max_value"]
    else:
        raise cx.error(f"{dtype} has no {name}", call.node)
    return build.broadcast(Const(value, dtype.scalar, call.span), dtype.lanes)


@_form("dtype?", "T.undef")
def _undefined(cx: ExprReader, call: Arguments) -> Expr:
    """Any value will do, so it is 0."""
    dtype = call.get("dtype")
    return typed.convert(Const(0, INT32, call.span), cx.dtype(dtype) if dtype else INT32)


@_form("dtype value", "T.Cast")
@_form("value dtype", "T.cast")
@_form("dtype", ".astype")
def _cast(cx: ExprReader, call: Arguments) -> Expr:
    return typed.cast(cx.expr(call.get("value") or receiver(call)), cx.dtype(call["dtype"]), call.span)


@_form("dtype value", "T.reinterpret")
def _reinterpret(cx: ExprReader, call: Arguments) -> Expr:
    dtype, value = cx.dtype(call["dtype"]), cx.expr(call["value"])
    if dtype.bytes != value.dtype.bytes or dtype is VOID:
        message = f"cannot reinterpret {value.dtype} as {dtype}: their sizes differ"
        raise cx.error(message, call.node, "convert the value with T.Cast")
    return Call(Callee.INTRINSIC, "reinterpret", (value,), dtype, call.span)


# Arithmetic and logic


@_form("a b", *_OPERATORS)
def _operator(cx: ExprReader, call: Arguments) -> Expr:
    return typed.binary(_OPERATORS[cx.called(call.node)], cx.expr(call["a"]), cx.expr(call["b"]), call.span)


@_form("a b *", "T.min", "T.max")
@_form("a b? *", "T.And", "T.Or")
def _chain(cx: ExprReader, call: Arguments) -> Expr:
    op = _OPERATORS[cx.called(call.node)]
    values = cx.exprs([node for node in (call["a"], call.get("b"), *call.rest) if node is not None])
    if not 0 < len(values) <= 1_000:
        raise cx.error(f"{call.title} takes 1 to 1,000 values", call.node)
    return reduce(lambda a, b: typed.binary(op, a, b, call.span), values)


@_form("a", "T.Not")
def _not(cx: ExprReader, call: Arguments) -> Expr:
    return Not(typed.condition(cx.expr(call["a"])), call.span)


@_form("condition", "T.likely")
def _likely(cx: ExprReader, call: Arguments) -> Expr:
    return cx.expr(call["condition"])


@_form("condition then otherwise", "T.Select", "T.if_then_else")
def _select(cx: ExprReader, call: Arguments) -> Expr:
    test, then, otherwise = [cx.expr(call[name]) for name in ("condition", "then", "otherwise")]
    return typed.select(test, then, otherwise, "Select" if _name(cx, call) == "Select" else "if_then_else", call.span)


@_form("x", *[f"T.{name}" for name, count in FLOAT_MATH.items() if count == 1])
@_form("x y", *[f"T.{name}" for name, count in FLOAT_MATH.items() if count == 2])
@_form("x y z", "T.fma")
def _math(cx: ExprReader, call: Arguments) -> Expr:
    name = _name(cx, call)
    return typed.float_math(name, [cx.expr(call[each]) for each in "xyz"[: FLOAT_MATH[name]]], call.span)


@_form("x", "T.abs")
def _absolute(cx: ExprReader, call: Arguments) -> Expr:
    x, span = typed.numeric(cx.expr(call["x"])), call.span
    if x.dtype.is_float:
        return typed.intrinsic("fabs", (x,), span)
    if x.dtype.kind != "int":
        return x
    return typed.binary("max", x, typed.binary("-", Const(0, x.dtype.scalar), typed.repeated(x), span), span)


@_form("x", "T.isnan", "T.isinf", "T.isfinite")
def _classify(cx: ExprReader, call: Arguments) -> Expr:
    x, name, span = typed.numeric(cx.expr(call["x"])), _name(cx, call), call.span
    if not x.dtype.is_float:
        return build.broadcast(Const(int(name == "isfinite"), BOOL, span), typed.repeated(x).dtype.lanes)
    if name == "isnan":
        return typed.intrinsic(name, (x,), span, BOOL)
    size, infinity = typed.intrinsic("fabs", (x,), span), Const(math.inf, x.dtype.scalar, span)
    return typed.binary("==" if name == "isinf" else "<", size, infinity, span)


@_form("x", "T.bitwise_not")
def _invert(cx: ExprReader, call: Arguments) -> Expr:
    return typed.invert(cx.expr(call["x"]), call.span)


@_form("x", "T.popcount", "T.clz")
def _count_bits(cx: ExprReader, call: Arguments) -> Expr:
    x, name = typed.integral(cx.expr(call["x"]), f"the operand of {call.title}"), _name(cx, call)
    return typed.intrinsic(name, (x,), call.span, INT32 if name == "clz" else None)


@_form("x y q s", "T.q_multiply_shift")
@_form("x y ls rs q is_lshift_required is_rshift_required", "T.q_multiply_shift_per_axis")
def _fixed_point(cx: ExprReader, call: Arguments) -> Expr:
    def operand(name: str) -> Expr:
        return typed.integral(cx.expr(call[name]), f"an operand of {call.title}")

    x, y, q, span = operand("x"), operand("y"), operand("q"), call.span
    if call.get("s"):
        shift = operand("s")
    else:
        q = typed.binary("+", q, operand("rs"), span)
        shift = typed.select(cx.expr(call["is_lshift_required"]), operand("ls"), Const(0, INT32), "Select", span)
    lanes = typed.lanes_of((x, y, q, shift), span)
    return typed.intrinsic("q_multiply_shift", [build.broadcast(v, lanes) for v in (x, y, q, shift)], span, INT32)


@_form("body where", "T.Let")
@_form("var value body", "T.let")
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
        cx.scope.bind(name.text, typed.convert(value, declared.dtype) if isinstance(declared, Expr) else value, call.span)
        return cx.expr(call["body"])


# Vectors


def _lanes(cx: ExprReader, node: Node) -> int:
    return cx.lanes(cx.constant(node, "the number of lanes"), node)


@_form("base stride lanes", "T.Ramp")
def _ramp(cx: ExprReader, call: Arguments) -> Expr:
    ends = [cx.integer(call[name], f"a ramp's {name}") for name in ("base", "stride")]
    base, stride = typed.unify(ends, call.span)
    return Ramp(base, stride, _lanes(cx, call["lanes"]), call.span)


@_form("value lanes", "T.Broadcast")
def _broadcast(cx: ExprReader, call: Arguments) -> Expr:
    value = typed.scalar(typed.numeric(cx.expr(call["value"])), "what is broadcast")
    return Broadcast(value, _lanes(cx, call["lanes"]), call.span)


@_form("vectors indices", "T.Shuffle")
@_form("dtype vec", "T.vectorlow", "T.vectorhigh")
@_form("dtype vec vec2", "T.vectorcombine")
def _shuffle(cx: ExprReader, call: Arguments) -> Expr:
    name = _name(cx, call)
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


@_form("dtype base limit", "T.get_active_lane_mask")
def _lane_mask(cx: ExprReader, call: Arguments) -> Expr:
    base, lanes = cx.integer(call["base"]), cx.dtype(call["dtype"]).lanes
    return typed.binary("<", Ramp(base, Const(1, base.dtype), lanes, call.span), cx.integer(call["limit"]), call.span)


def masked(cx: ExprReader, buffer: Buffer, indices: tuple[Expr, ...], mask: Node | None, call: Arguments) -> Load:
    """The place that a vector load or store names."""
    place = Load(buffer, indices, None, call.span)
    if mask is None:
        return place
    test = typed.convert(typed.condition(cx.expr(mask)), BOOL.with_lanes(place.dtype.lanes))
    return Load(buffer, indices, test, call.span)


def masked_place(cx: ExprReader, call: Arguments) -> Load:
    """The `buffer, ..., *indices, mask` of `T.masked_load` and `T.masked_store`."""
    if not call.rest:
        raise cx.error(f"{call.title} needs the indices, and then the mask", call.node)
    buffer = cx.buffer(call["buffer"])
    return masked(cx, buffer, cx.indices(buffer, call.rest[:-1], call.node), call.rest[-1], call)


def vector_place(cx: ExprReader, call: Arguments, lanes: int) -> Load:
    """The `lanes` elements from `start` on, of `A.vload` and `A.vstore`."""
    buffer = cx.buffer(receiver(call))
    indices = cx.indices(buffer, [call["start"]], call.node)
    if indices and lanes > 1 and buffer.dtype.lanes == indices[-1].dtype.lanes == 1:
        indices = (*indices[:-1], Ramp(indices[-1], Const(1, indices[-1].dtype), lanes, call.span))
    return masked(cx, buffer, indices, call.get("predicate"), call)


@_form("dtype buffer *", "T.masked_load")
@_form("start dtype? predicate?", ".vload")
def _vector_load(cx: ExprReader, call: Arguments) -> Expr:
    stated = call.get("dtype")
    dtype = cx.dtype(stated) if stated else None
    load = masked_place(cx, call) if call.get("buffer") else vector_place(cx, call, dtype.lanes if dtype else 1)
    if dtype not in (None, load.dtype):
        raise cx.error(f"this loads {load.dtype}, not {dtype}", call.node)
    return load


@_form("buffer indices predicate?", "T.BufferLoad")
def _load(cx: ExprReader, call: Arguments) -> Expr:
    buffer = cx.buffer(call["buffer"])
    return masked(cx, buffer, cx.indices(buffer, [call["indices"]], call.node), call.get("predicate"), call)


# Pointers


@_form("place", "T.address_of")
def _address(cx: ExprReader, call: Arguments) -> Expr:
    meaning = cx.meaning(call["place"])
    if isinstance(meaning, Buffer):
        return AddressOf(meaning, (Const(0, INT32),) * len(meaning.shape), call.span)
    if cx.revise(meaning):
        return Str("")  # the name becomes a scalar in memory, and the function is read again
    place = cx.expr(call["place"])
    if not isinstance(place, Load):
        raise cx.error(f"{call.title} takes an element of a buffer, such as A[i]", call["place"])
    first = [index.base if isinstance(index, Ramp) else index for index in place.indices]
    return AddressOf(place.buffer, tuple([typed.scalar(index, "this index") for index in first]), call.span)


def _mode(cx: ExprReader, node: Node) -> int:
    text = cx.string(node) if node.kind == "string" else str(cx.constant(node, "the access mode"))
    mode = {"r": 1, "w": 2, "rw": 3, "wr": 3, "1": 1, "2": 2, "3": 3}.get(text)
    if mode is None:
        raise cx.error('the access mode is "r" or 1, "w" or 2, or "rw" or 3', node)
    return mode


@_form("access_mask ptr_type? content_lanes? offset? extent?", ".access_ptr")
def _access_method(cx: ExprReader, call: Arguments) -> Expr:
    buffer = cx.buffer(receiver(call))
    given_offset, given_extent, content = call.get("offset"), call.get("extent"), call.get("content_lanes")
    offset = cx.integer(given_offset, "an offset") if given_offset else Const(0, INT32)
    lanes = Const(_lanes(cx, content) if content else 1, INT32)
    if given_extent:
        extent = cx.integer(given_extent, "an extent")
    else:
        size: Expr = Const(1, INT32)
        for factor in (buffer.strides[0], buffer.shape[0]) if buffer.strides else buffer.shape:
            size = typed.folded("*", size, factor)
        extent = typed.folded("//", typed.folded("-", size, typed.repeated(offset)), lanes)
    offset = typed.folded("//", typed.folded("+", cx.offset(buffer), offset), lanes)
    element = buffer.dtype.with_lanes(int(lanes.value)) if lanes.value > 1 else buffer.dtype
    return AccessPtr(buffer, element, offset, extent, _mode(cx, call["access_mask"]), call.span)


@_form("ptype data offset extent rw_mask", "T.tvm_access_ptr")
def _access_pointer(cx: ExprReader, call: Arguments) -> Expr:
    data, element = cx.argument(call["data"]), cx.dtype(call["ptype"])
    if not isinstance(data, Data):
        hint = "declare a buffer on the pointer with T.decl_buffer"
        raise cx.error("an access pointer starts from a buffer's .data", call["data"], hint)
    if element is VOID:
        raise cx.error("an access pointer cannot count in void", call["ptype"])
    offset, extent = cx.integer(call["offset"], "an offset"), cx.integer(call["extent"], "an extent")
    return AccessPtr(data.buffer, element, offset, extent, _mode(cx, call["rw_mask"]), call.span)


# Calls with effects


@_form("dtype name *", "T.call_extern", "T.call_pure_extern")
def _extern(cx: ExprReader, call: Arguments) -> Expr:
    name, args = cx.string(call["name"]), tuple([cx.argument(node) for node in call.rest])
    if not name or not name.isprintable():
        raise cx.error("expected the name of a C function", call["name"])
    return Call(Callee(_name(cx, call)), name, args, cx.dtype(call["dtype"]), call.span)


@_form("dtype name *", "T.call_intrin")
def _intrinsic(cx: ExprReader, call: Arguments) -> Expr:
    """`T.call_intrin(dtype, "tir.exp", x)` is `T.exp(x)`."""
    given, whole = call["name"], call.node
    words = [Node("NAME", (), word, given.start, given.end, 0) for word in ("T", cx.string(given).split(".")[-1])]
    function = Node("attribute", words, "", given.start, given.end, 1)
    dtype = Node("keyword", [Node("NAME", (), "dtype", whole.start, whole.end, 0), call["dtype"]], "", 0, 0, 1)
    return read_call(cx, Node("call", [function, *call.rest, dtype], "", whole.start, whole.end, whole.depth))


@_form("scope is_load? num_blocks?", f"T.{BARRIER}")
def _barrier(cx: ExprReader, call: Arguments) -> Expr:
    scope = Str(cx.string(call["scope"]), cx.span(call["scope"]))
    return Call(Callee.INTRINSIC, BARRIER, (scope,), VOID, call.span)


@_form("condition", "T.assume")
def _assume(cx: ExprReader, call: Arguments) -> Expr:
    return Call(Callee.INTRINSIC, "assume", (cx.test(call["condition"]),), VOID, call.span)


def _call_function(cx: ExprReader, callee: PrimFunc, call: Arguments) -> Expr:
    notes = [note(f"{callee.name} is defined here", callee.span)]
    if len(call.rest) != len(callee.params):
        count = f"{len(callee.params)} argument{'s' * (len(callee.params) != 1)}"
        raise cx.error(f"{callee.name} takes {count}, not {len(call.rest)}", call.node, notes=notes)
    args: list[Expr] = []
    for param, node in zip(callee.params, call.rest, strict=True):
        value = cx.argument(node)
        if not isinstance(param, Buffer):
            args.append(typed.convert(value, param.dtype))
            continue
        given = cx.meaning(node)
        if isinstance(given, Buffer):
            value, fits = Data(given, True, value.span), _fits(given, param)
        else:  # a bare pointer says nothing of the sizes
            fits = value.dtype is HANDLE and not isinstance(value, Str)
            fits = fits and all(var in callee.params for var in variables(*param.layout))
        if not fits:
            wanted = f"a {param.dtype} buffer of shape [{', '.join(map(repr, param.shape))}]"
            raise cx.error(f"{callee.name} takes {wanted} as {param.name}", node, notes=notes)
        args.append(value)
    return Call(Callee.FUNCTION, callee.name, tuple(args), callee.returns, call.span)


def _fits(given: Buffer, param: Buffer) -> bool:
    if given.dtype is not param.dtype or len(given.shape) != len(param.shape):
        return False
    sizes = [(build.int_value(a), build.int_value(b)) for a, b in zip(given.shape, param.shape, strict=True)]
    return all(a == b or a is None or b is None for a, b in sizes)
