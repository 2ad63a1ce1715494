"""Reading the wmma calls, and what only their whole function tells: the layouts of a multiplication."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tirc.errors import TircError, note
from tirc.ir import (
    VOID,
    AccessPtr,
    AddressOf,
    Buffer,
    Call,
    Callee,
    Data,
    Evaluate,
    Expr,
    Match,
    PrimFunc,
    Stmt,
    Str,
    wmma,
)
from tirc.ir.build import int_value
from tirc.ir.rewrite import map_statements, update
from tirc.ir.walk import statements
from tirc.syntax import typed
from tirc.syntax.forms import form_name, value_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments

if TYPE_CHECKING:
    from tirc.syntax.expressions import ExprReader


def _fragment(cx: ExprReader, node: Node) -> Data:
    pointer = cx.argument(node)
    if not isinstance(pointer, Data):
        raise cx.error("a fragment is named by its buffer's .data", node)
    buffer = pointer.buffer
    if buffer.dtype.lanes > 1 or buffer.dtype.is_bool or not buffer.shape:
        raise cx.error(f"{buffer.name} cannot hold fragments, which are 16x16 numbers", node)
    return Data(buffer, False, pointer.span)


def _number(cx: ExprReader, node: Node) -> Expr:
    return typed.repeated(cx.integer(node, "a fragment's number"))


def _layout(cx: ExprReader, node: Node) -> Str:
    if (layout := cx.string(node)) not in (wmma.ROW_MAJOR, wmma.COL_MAJOR):
        raise cx.error(f'a layout is "{wmma.ROW_MAJOR}" or "{wmma.COL_MAJOR}"', node)
    return Str(layout, cx.span(node))


def _head(cx: ExprReader, call: Arguments) -> tuple[Expr, ...]:
    sides = [cx.integer(call[name], "a fragment's size") for name in "mnk"]
    for name, side in zip("mnk", sides, strict=True):
        if int_value(side) != wmma.SIDE:
            raise cx.error("tirc has only the 16x16x16 wmma calls", call[name])
    return _fragment(cx, call["fragment"]), *sides, _number(cx, call["index"])


@value_form("fragment m n k index buffer_ptr stride layout", f"T.{wmma.LOAD}", f"T.{wmma.STORE}")
def _transfer(cx: ExprReader, call: Arguments) -> Expr:
    held, pointer = _fragment(cx, call["fragment"]).buffer, cx.argument(call["buffer_ptr"])
    if not isinstance(pointer, AccessPtr | AddressOf | Data):
        raise cx.error('expected a pointer into a buffer, such as A.access_ptr("r")', call["buffer_ptr"])
    element = pointer.element if isinstance(pointer, AccessPtr) else pointer.buffer.dtype
    if element is not held.dtype:
        raise cx.error(f"this points to {element}, but {held.name} holds {held.dtype}", call["buffer_ptr"])
    pointer = (
        Data(pointer.buffer, False, pointer.span) if isinstance(pointer, Data) else typed.repeated(pointer)
    )
    stride = typed.repeated(cx.integer(call["stride"], "a stride"))
    args = (*_head(cx, call), pointer, stride, _layout(cx, call["layout"]))
    return Call(Callee.INTRINSIC, form_name(cx, call), args, VOID, call.span)


@value_form("fragment m n k index value", f"T.{wmma.FILL}")
def _fill(cx: ExprReader, call: Arguments) -> Expr:
    value = typed.repeated(typed.scalar(typed.numeric(cx.expr(call["value"])), "this value"))
    return Call(Callee.INTRINSIC, wmma.FILL, (*_head(cx, call), value), VOID, call.span)


@value_form(
    "fragment_d index_d fragment_a index_a fragment_b index_b fragment_c index_c layout_a? layout_b?",
    f"T.{wmma.MMA}",
)
def _multiply(cx: ExprReader, call: Arguments) -> Expr:
    args: list[Expr] = []
    for name in "dabc":
        args += _fragment(cx, call[f"fragment_{name}"]), _number(cx, call[f"index_{name}"])
    if call.get("layout_a") or call.get("layout_b"):
        args += _layout(cx, call["layout_a"]), _layout(cx, call["layout_b"])
    return Call(Callee.INTRINSIC, wmma.MMA, tuple(args), VOID, call.span)


def settled(func: PrimFunc) -> PrimFunc:
    """`func` with the layouts of each multiplication stated. Refuses buffers that have no fragments."""
    if not any(map(wmma.wmma_call, statements(func.body))):
        return func
    layouts = wmma.Layouts(func.body)
    sources = {it.buffer: it.source.buffer for it in statements(func.body) if isinstance(it, Match)}

    def settle(stmt: Stmt) -> Iterable[Stmt]:
        if (call := wmma.wmma_call(stmt)) is None:
            return (stmt,)
        for pointer, _ in wmma.fragments(call):
            _require_tiles(pointer, sources)
        if call.name != wmma.MMA or wmma.stated_layouts(call):
            return (stmt,)
        if (implied := layouts.implied(call)) is None:
            message = "an operand of this multiplication is loaded both as row_major and as col_major"
            raise TircError(message, call.span, hint="give each layout a buffer of its own")
        return (Evaluate(call.with_args((*call.args, *map(Str, implied))), stmt.span),)

    return update(func, body=map_statements(func.body, settle))


def _require_tiles(pointer: Data, sources: dict[Buffer, Buffer]) -> None:
    buffer = pointer.buffer
    while buffer in sources:
        if buffer.offset is None:
            message = f"the window {buffer.name} has no offset, from which to count fragments"
            raise TircError(message, pointer.span, hint="declare it with offset_factor=16")
        buffer = sources[buffer]
    widths = (*buffer.shape[-1:], *buffer.strides[-2:-1])
    if any(width is not None and width < wmma.SIDE for width in map(int_value, widths)):
        notes = [note("it is declared here", buffer.span)]
        raise TircError(f"{buffer.name} is too narrow for a 16x16 fragment", pointer.span, notes=notes)
