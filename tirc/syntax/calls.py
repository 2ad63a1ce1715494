"""Reading a call that gives a value: of a form in the table, of a type, of C, or of a function."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tirc.errors import TircError, note, suggest
from tirc.ir import build
from tirc.ir.dtype import HANDLE, SCALARS, VOID
from tirc.ir.expr import (
    Buffer,
    Call,
    Callee,
    Data,
    Expr,
    Str,
)
from tirc.ir.intrinsics import BARRIER, DOT4
from tirc.ir.stmt import PrimFunc
from tirc.ir.walk import variables
from tirc.syntax import spellings, typed
from tirc.syntax.forms import STATEMENTS, VALUES, form_name, method, value_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments
from tirc.syntax.values import typed_value

if TYPE_CHECKING:
    from tirc.syntax.expressions import ExprReader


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
        return typed_value(cx, dtype, value, node)
    raise unknown_form(cx, function)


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


@value_form("dtype name *", "T.call_extern", "T.call_pure_extern")
def _extern(cx: ExprReader, call: Arguments) -> Expr:
    name, args = cx.string(call["name"]), tuple([cx.argument(node) for node in call.rest])
    if not name or not name.isprintable():
        raise cx.error("expected the name of a C function", call["name"])
    if name == DOT4:
        return _dot4(cx, call, args)
    return Call(Callee(form_name(cx, call)), name, args, cx.dtype(call["dtype"]), call.span)


def _dot4(cx: ExprReader, call: Arguments, args: tuple[Expr, ...]) -> Expr:
    dtype = cx.dtype(call["dtype"])
    fits = all(it.dtype.is_int and (it.dtype.bits, it.dtype.lanes) == (32, dtype.lanes) for it in args)
    if len(args) != 3 or not fits or args[0].dtype is not dtype:
        message = f"{DOT4} takes a total of its own type, and two int32 or uint32 values with as many lanes"
        raise cx.error(message, call.node)
    return Call(Callee.INTRINSIC, DOT4, args, dtype, call.span)


@value_form("dtype name *", "T.call_intrin")
def _intrinsic(cx: ExprReader, call: Arguments) -> Expr:
    """`T.call_intrin(dtype, "tir.exp", x)` is `T.exp(x)`."""
    given, whole = call["name"], call.node
    words = [
        Node("NAME", (), word, given.start, given.end, 0) for word in ("T", cx.string(given).split(".")[-1])
    ]
    function = Node("attribute", words, "", given.start, given.end, 1)
    dtype = Node(
        "keyword", [Node("NAME", (), "dtype", whole.start, whole.end, 0), call["dtype"]], "", 0, 0, 1
    )
    return read_call(cx, Node("call", [function, *call.rest, dtype], "", whole.start, whole.end, whole.depth))


@value_form("scope is_load? num_blocks?", f"T.{BARRIER}")
def _barrier(cx: ExprReader, call: Arguments) -> Expr:
    scope = Str(cx.string(call["scope"]), cx.span(call["scope"]))
    return Call(Callee.INTRINSIC, BARRIER, (scope,), VOID, call.span)


@value_form("condition", "T.assume")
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
    return Call(
        Callee.FUNCTION, callee.name, tuple(args), callee.returns, call.span, is_confined=callee.is_confined
    )


def _fits(given: Buffer, param: Buffer) -> bool:
    if given.dtype is not param.dtype or len(given.shape) != len(param.shape):
        return False
    sizes = [(build.int_value(a), build.int_value(b)) for a, b in zip(given.shape, param.shape, strict=True)]
    return all(a == b or a is None or b is None for a, b in sizes)
