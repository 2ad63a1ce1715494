"""Calls that name a place in memory: vector and masked loads, addresses and access pointers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tirc.ir.dtype import BOOL, INT32, VOID
from tirc.ir.expr import (
    AccessPtr,
    AddressOf,
    Buffer,
    Const,
    Data,
    Expr,
    Load,
    Ramp,
    Str,
)
from tirc.syntax import typed
from tirc.syntax.forms import receiver, value_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments
from tirc.syntax.values import lane_count

if TYPE_CHECKING:
    from tirc.syntax.expressions import ExprReader


def masked(
    cx: ExprReader, buffer: Buffer, indices: tuple[Expr, ...], mask: Node | None, call: Arguments
) -> Load:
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


@value_form("dtype buffer *", "T.masked_load")
@value_form("start dtype? predicate?", ".vload")
def _vector_load(cx: ExprReader, call: Arguments) -> Expr:
    stated = call.get("dtype")
    dtype = cx.dtype(stated) if stated else None
    load = (
        masked_place(cx, call) if call.get("buffer") else vector_place(cx, call, dtype.lanes if dtype else 1)
    )
    if dtype not in (None, load.dtype):
        raise cx.error(f"this loads {load.dtype}, not {dtype}", call.node)
    return load


@value_form("buffer indices predicate?", "T.BufferLoad")
def _load(cx: ExprReader, call: Arguments) -> Expr:
    buffer = cx.buffer(call["buffer"])
    return masked(cx, buffer, cx.indices(buffer, [call["indices"]], call.node), call.get("predicate"), call)


# Pointers


@value_form("place", "T.address_of")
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


@value_form("access_mask ptr_type? content_lanes? offset? extent?", ".access_ptr")
def _access_method(cx: ExprReader, call: Arguments) -> Expr:
    buffer = cx.buffer(receiver(call))
    given_offset, given_extent, content = call.get("offset"), call.get("extent"), call.get("content_lanes")
    offset = cx.integer(given_offset, "an offset") if given_offset else Const(0, INT32)
    lanes = Const(lane_count(cx, content) if content else 1, INT32)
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


@value_form("ptype data offset extent rw_mask", "T.tvm_access_ptr")
def _access_pointer(cx: ExprReader, call: Arguments) -> Expr:
    data, element = cx.argument(call["data"]), cx.dtype(call["ptype"])
    if not isinstance(data, Data):
        hint = "declare a buffer on the pointer with T.decl_buffer"
        raise cx.error("an access pointer starts from a buffer's .data", call["data"], hint)
    if element is VOID:
        raise cx.error("an access pointer cannot count in void", call["ptype"])
    offset, extent = cx.integer(call["offset"], "an offset"), cx.integer(call["extent"], "an extent")
    return AccessPtr(data.buffer, element, offset, extent, _mode(cx, call["rw_mask"]), call.span)
