"""Declaring buffers and sizes: parameters, allocations, views and windows, in all their spellings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod
from operator import mul
from typing import TYPE_CHECKING, Final

from tirc.ir import build
from tirc.ir.dtype import FLOAT32, HANDLE, INT32, DType
from tirc.ir.expr import Binary, Buffer, BufferUse, Cast, Const, Data, Expr, Str, Var
from tirc.ir.stmt import Alloc, Match, Store, View
from tirc.ir.walk import subexprs, variables
from tirc.syntax import typed
from tirc.syntax.attributes import read_attrs, sorted_attrs
from tirc.syntax.blocks import read_region
from tirc.syntax.forms import receiver, statement_form
from tirc.syntax.lexer import Node
from tirc.syntax.literals import Arguments, elements

if TYPE_CHECKING:
    from tirc.syntax.statements import StmtReader

_LAYOUT: Final = "dtype? data? strides? elem_offset? scope? align? offset_factor? * byte_offset? "
_IGNORED: Final = "buffer_type? axis_separators? layout? allocated_addr? "
BUFFER: Final = f"shape {_LAYOUT}{_IGNORED}"
MAX_RANK: Final = 64
#: Positions are int64.
_MAX_ELEMENTS: Final = 2**63 - 1


def read_buffer(
    cx: StmtReader, call: Arguments, name: Node, like: Buffer | None = None, *, scope: str = "global"
) -> Buffer:
    """The buffer that a declaration describes. What it leaves out of its shape and type is `like`'s."""
    given = call.get
    shape = like.shape if like and not given("shape") else _shape(cx, [call["shape"]])
    strides = _sizes(cx, call["strides"]) if given("strides") else ()
    dtype = element_type(cx, call["dtype"]) if given("dtype") else like.dtype if like else FLOAT32
    if strides and len(strides) != len(shape):
        raise cx.error(f"{name.text} needs {len(shape)} strides, one for each dimension", call["strides"])
    extents = [*map(_magnitude, shape)]
    if max(prod(extents), sum(map(mul, extents, map(_magnitude, strides)))) > _MAX_ELEMENTS:
        raise cx.error(f"{name.text} spans more than 2^63 - 1 elements, which is the limit", name)
    if (layout := given("layout")) and not _is_row_major(cx, layout, shape):
        raise cx.error("tirc has no tile layouts", layout, "give the buffer strides= instead")
    offset = _size(cx, call["elem_offset"]) if given("elem_offset") else None
    if given("byte_offset"):
        offset = typed.folded("//", _size(cx, call["byte_offset"]), Const(dtype.bytes, INT32))
    align = cx.constant(call["align"], "an alignment") if given("align") else 0
    if align > 0 and align & (align - 1):
        raise cx.error("an alignment must be a power of two", call["align"])
    return Buffer(
        name.text,
        dtype,
        shape,
        (cx.string(call["scope"]) if given("scope") else "") or scope,
        strides,
        None if build.int_value(offset) == 0 else offset,
        align if align > 0 else None,
        max(cx.constant(call["offset_factor"], "an offset factor"), 0) if given("offset_factor") else 0,
        cx.span(name),
    )


def _magnitude(size: Expr) -> int:
    """How large its constants make a size. Variables count as 1: what they add is checked at run time."""
    if isinstance(size, Binary) and size.op in ("+", "-", "*"):
        a, b = _magnitude(size.a), _magnitude(size.b)
        return a * b if size.op == "*" else max(a, b)
    return abs(build.int_value(size) or 1)


def _is_row_major(cx: StmtReader, layout: Node, shape: Sequence[Expr]) -> bool:
    """Whether `layout` is the default, which TVM writes out if the sizes of a shape differ in type."""
    if layout.kind == "string":
        return cx.string(layout) == "default"
    match layout:
        case Node("call", [_, Node("subscript", [shard, Node("slice", [extents, Node(":"), steps])])]) if (
            cx.called(layout) == "T.TileLayout" and cx.path(shard) == "T.S"
        ):
            written = [_factors(it) for node in (extents, steps) for it in _sizes(cx, node)]
            return written == [
                *map(_factors, shape),
                *(_factors(*shape[at + 1 :]) for at in range(len(shape))),
            ]
    return False


def _factors(*sizes: Expr) -> tuple[int, Counter[Expr]]:
    """The constant and the other factors of the product of `sizes`."""
    factors = [it for size in sizes for it in build.chain(size, "*")]
    constant = prod(int(it.value) for it in factors if isinstance(it, Const))
    others = (it.value if isinstance(it, Cast) else it for it in factors if not isinstance(it, Const))
    return constant, Counter(others)


def element_type(cx: StmtReader, node: Node) -> DType:
    dtype = cx.dtype(node)
    if dtype.kind in ("handle", "void"):
        raise cx.error(f"memory cannot hold {dtype} values", node)
    return dtype


def _shape(cx: StmtReader, nodes: Sequence[Node]) -> tuple[Expr, ...]:
    shape = tuple([size for node in nodes for size in _sizes(cx, node)])
    if len(shape) > MAX_RANK:
        raise cx.error(f"a buffer has at most {MAX_RANK} dimensions", nodes[-1])
    for size in shape:
        if (build.int_value(size) or 0) < 0:
            raise typed.Mistyped("a size cannot be negative", size.span)
    return shape


def _sizes(cx: StmtReader, node: Node) -> tuple[Expr, ...]:
    return tuple(cx.sequence(node, lambda item: _size(cx, item)))


def _size(cx: StmtReader, node: Node) -> Expr:
    """A size, a stride or an offset. It may be quoted, and `4 * 16` is the constant 64."""
    if node.kind == "string":
        node = cx.quoted(node)[0]
    value = cx.number(node)
    if isinstance(value, int):
        return typed.literal(int(value), cx.span(node))
    return cx.integer(node, "a size")


def _layout_nodes(call: Arguments) -> list[Node]:
    given = [call.get(name) for name in ("shape", "strides", "elem_offset")]
    return [item for node in given if node is not None for item in elements(node)]


def _implicit_offset(buffer: Buffer) -> Var:
    """With `offset_factor=` and no offset, the offset is a size of the buffer's own."""
    dtype = buffer.shape[0].dtype if buffer.shape else INT32
    return Var(f"{buffer.name}_elem_offset", dtype, buffer.span)


# Parameters


def read_parameter(cx: StmtReader, call: Arguments, name: Node) -> Buffer:
    """A buffer that the caller passes. It gives values to the sizes that it mentions."""
    for node in _layout_nodes(call):
        for size in cx.quoted(node)[1] if node.kind == "string" else ():
            if cx.meaning(size) is None:
                cx.declare_size(size, INT32)
    buffer = read_buffer(cx, call, name)
    if cx.root.declared:
        buffer = cx.root_values().declare(buffer)
    if not _is_signature(cx, buffer):
        raise cx.error("a parameter's shape can mention only sizes and scalar parameters", call.node)
    if buffer.offset_factor and not call.get("elem_offset"):
        if name.start in cx.revised:
            buffer = replace(buffer, offset=_implicit_offset(buffer))
        else:
            cx.revisable[buffer] = name.start
    _bind_parameter(cx, buffer)
    return buffer


def _is_signature(cx: StmtReader, buffer: Buffer) -> bool:
    parts = list(subexprs(*buffer.layout))
    known = all(var in cx.signature or var in cx.unbound for var in parts if isinstance(var, Var))
    return known and not any(isinstance(part, BufferUse) or part.dtype is HANDLE for part in parts)


def _bind_parameter(cx: StmtReader, buffer: Buffer) -> None:
    for var in variables(*buffer.layout):
        cx.unbound.pop(var, None)
        cx.signature.add(var)


def _untouched_handle(cx: StmtReader, node: Node) -> Var | None:
    """The pointer parameter that `node` names, if nothing has used it and it can still become a buffer."""
    handle = cx.meaning(node)
    return handle if isinstance(handle, Var) and handle in cx.untouched and not cx.scope.depth else None


def _replace_handle(cx: StmtReader, handle: Var, buffer: Buffer, name: Node) -> None:
    cx.untouched.remove(handle)
    cx.params[handle] = buffer
    cx.scope.bind(handle.name, Data(buffer, False, handle.span), cx.span(name))
    cx.bind(name, buffer)


# Windows


@statement_form("declares", f"param shape? {_LAYOUT}{_IGNORED}", "T.match_buffer")
def _match(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    name, source = cx.one_name(target), call["param"]
    if data := call.get("data"):
        raise cx.error(
            "a matched buffer takes its pointer from what it matches", data, f"use {name.text}.data"
        )
    if not isinstance(cx.meaning(source), Expr):
        _match_window(cx, call, name)
        return
    handle = _untouched_handle(cx, source)
    if handle is None:
        hint = "match each T.handle parameter once, at the top of the function"
        raise cx.error(f"`{source.text}` cannot be matched here", source, hint)
    if not call.get("shape"):
        raise cx.error(f"{call.title} needs the buffer's shape", call.node)
    _replace_handle(cx, handle, read_parameter(cx, call, name), name)


def _match_window(cx: StmtReader, call: Arguments, name: Node) -> None:
    source, binds = read_region(cx, call["param"]), []
    for node in _layout_nodes(call):
        size = cx.quoted(node)[0] if node.kind == "string" else node
        declared = cx.meaning(size)
        if isinstance(declared, Var) and declared in cx.unbound:
            binds.append(Var(size.text, declared.dtype, cx.span(size)))
        elif size.kind == "NAME" and size is not node and declared is None:
            binds.append(Var(size.text, INT32, cx.span(size)))
        else:
            continue
        cx.bind(size, binds[-1])
    lengths = [Const(1, INT32) if stop is None else _length(start, stop) for start, stop in source.ranges]
    whole = source.buffer
    buffer = read_buffer(cx, call, name, Buffer("", whole.dtype, tuple(lengths)), scope=whole.scope)
    if buffer.dtype is not whole.dtype:
        raise cx.error(
            f"{whole.name} holds {whole.dtype}, but {name.text} is declared as {buffer.dtype}", call.node
        )
    padded = [*[Const(1, INT32)] * (len(lengths) - len(buffer.shape)), *buffer.shape]
    sizes = zip(map(build.int_value, lengths), map(build.int_value, padded), strict=False)
    if len(padded) > len(lengths) or any(None not in pair and pair[0] != pair[1] for pair in sizes):
        shapes = [", ".join(map(repr, shape)) for shape in (lengths, buffer.shape)]
        raise cx.error(
            f"this region has shape [{shapes[0]}], but {name.text} has [{shapes[1]}]", call["param"]
        )
    if buffer.offset_factor and not call.get("elem_offset"):
        binds.append(_implicit_offset(buffer))
        buffer = replace(buffer, offset=binds[-1])
    cx.emit(Match(buffer, source, tuple(binds), cx.span(name, call.node)))
    cx.bind(name, buffer)


def _length(start: Expr, stop: Expr) -> Expr:
    known = typed.distance(start, stop)
    return typed.folded("-", stop, start) if known is None or abs(known) >= 2**63 else build.integer(known)


# Allocations and views


@statement_form("declares", f"{BUFFER} annotations?", "T.alloc_buffer", "T.sblock_alloc_buffer")
@statement_form(
    "declares", f"{BUFFER} annotations?", "T.alloc_local", "T.alloc_shared", "T.decl_buffer", "T.Buffer"
)
def _declare(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    name, form = cx.one_name(target), cx.called(call.node)
    if data := call.get("data"):
        _view(cx, call, name, data)
        return
    buffer = read_buffer(
        cx, call, name, scope={"T.alloc_local": "local", "T.alloc_shared": "shared"}.get(form, "global")
    )
    alloc = Alloc(
        buffer, sorted_attrs(read_attrs(cx, call.get("annotations"))), False, cx.span(name, call.node)
    )
    is_nested = cx.frames.current is not cx.header.body
    if form == "T.sblock_alloc_buffer" and is_nested and _is_signature(cx, buffer):
        cx.header.hoisted.append(alloc)  # it belongs to the block, and outlives the loops in between
    else:
        cx.emit(alloc)
    cx.bind(name, buffer)


def _view(cx: StmtReader, call: Arguments, name: Node, pointer: Node) -> None:
    handle = _untouched_handle(cx, pointer)
    if handle is not None:
        buffer = read_buffer(cx, call, name)
        if (
            buffer.offset is None
            and all(var in cx.signature for var in variables(*buffer.layout))
            and _is_signature(cx, buffer)
        ):
            _replace_handle(cx, handle, buffer, name)
            return
    data = cx.argument(pointer)
    if data.dtype is not HANDLE or isinstance(data, Str):
        raise cx.error("expected a pointer, such as A.data", pointer)
    buffer = read_buffer(cx, call, name, scope=data.buffer.scope if isinstance(data, BufferUse) else "global")
    memory = cx.meaning(pointer)
    if isinstance(memory, Buffer) and _addresses_alike(memory, buffer):
        cx.bind(name, memory)  # T.allocate gave the pointer, and this only gives it a type
        return
    cx.emit(View(buffer, data, cx.span(name, call.node)))
    cx.bind(name, buffer)


def _addresses_alike(a: Buffer, b: Buffer) -> bool:
    return (a.dtype, a.shape, a.strides, a.offset) == (b.dtype, b.shape, b.strides, b.offset)


@statement_form("declares", "*", ".view")
def _reshape(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    name, owner = cx.one_name(target), receiver(call)
    source = cx.buffer(owner)
    if not call.rest or any(node.kind == "string" for node in call.rest):
        raise cx.error(
            "view takes a shape",
            call.node,
            f"for another type, use T.decl_buffer with data={source.name}.data",
        )
    shape = _shape(cx, call.rest)
    buffer = Buffer(name.text, source.dtype, shape, source.scope, (), source.offset, span=cx.span(name))
    cx.emit(View(buffer, Data(source, False, cx.span(owner)), cx.span(name, call.node)))
    cx.bind(name, buffer)


@statement_form("declares", "shape dtype scope? condition? annotations?", "T.allocate")
@statement_form("declares", "data dtype shape annotations?", "T.allocate_const")
def _allocate(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    """The name stands for the memory as a buffer, which is also its own pointer."""
    name = cx.one_name(target)
    buffer, span = read_buffer(cx, call, name), cx.span(name, call.node)
    cx.emit(Alloc(buffer, sorted_attrs(read_attrs(cx, call.get("annotations"))), False, span))
    if data := call.get("data"):
        values = cx.sequence(data, lambda item: cx.element(item, buffer.dtype))
        sizes = [build.int_value(size) or 0 for size in buffer.shape]
        if len(values) != prod(sizes):
            raise cx.error(f"expected {prod(sizes)} values, found {len(values)}", data)
        for place, value in zip(product(*map(range, sizes)) if values else (), values, strict=True):
            cx.emit(Store(buffer, tuple(map(build.integer, place)), value, None, span))
    cx.bind(name, buffer)


def declare_local(cx: StmtReader, name: Node, annotation: Node) -> None:
    """`x: T.int32` is a scalar, and `x: T.int32[4, 2]` is a local buffer."""
    if annotation.kind != "subscript":
        cx.declare_scalar(name, element_type(cx, annotation))
        return
    dtype, *sizes = annotation.args
    buffer = Buffer(name.text, element_type(cx, dtype), _shape(cx, sizes), "local", span=cx.span(name))
    cx.emit(Alloc(buffer, span=cx.span(name, annotation)))
    cx.bind(name, buffer)


@statement_form("declares", "dtype? scope?", "T.alloc_scalar")
def _scalar(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    dtype = call.get("dtype")
    cx.declare_scalar(cx.one_name(target), element_type(cx, dtype) if dtype else FLOAT32)


@statement_form("acts", f"postflattened {BUFFER}", "T.preflattened_buffer")
def _preflattened(cx: StmtReader, call: Arguments, target: Node | None) -> None:
    """It records the shape that a parameter once had, and changes nothing."""
    cx.buffer(call["postflattened"])
