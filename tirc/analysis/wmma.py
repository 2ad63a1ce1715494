"""What a wmma call touches and computes, in terms of 16x16 views. `tirc.ir.wmma` defines the calls."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tirc.analysis.layout import strides_of, window_origin
from tirc.arith import ZERO, Facts, Linear
from tirc.arith.linear import row_major
from tirc.ir import (
    INT32,
    AccessPtr,
    Body,
    Buffer,
    BufferUse,
    Call,
    Data,
    Expr,
    For,
    Let,
    Load,
    Match,
    PrimFunc,
    Stmt,
    Store,
    Var,
    View,
    wmma,
)
from tirc.ir.build import binary, cast, int_value, integer
from tirc.ir.rewrite import map_statements, update
from tirc.ir.walk import statements
from tirc.ir.wmma import SIDE

#: The declaration of each window in scope.
Windows = Mapping[Buffer, Match]


class Tile(NamedTuple):
    """An operand. `number` is None for the one that is in memory, and no fragment."""

    pointer: BufferUse
    number: Expr | None
    view: View
    writes: bool


def tiles(call: Call, windows: Windows) -> list[Tile]:
    """Those that `call` reads, in its order, and then the one that it writes."""
    held = [_fragment(pointer, number, windows) for pointer, number in wmma.fragments(call)]
    if call.name in (wmma.LOAD, wmma.STORE):
        pointer, stride = call.args[5:7]
        assert isinstance(pointer, BufferUse)
        memory = Tile(pointer, None, _view(pointer, stride, None), False)
        held = [*held, memory] if call.name == wmma.LOAD else [memory, *held]
    return [*held[1:], held[0]._replace(writes=True)]


def _fragment(pointer: Data, number: Expr, windows: Windows) -> Tile:
    buffer = pointer.buffer
    while buffer in windows:
        buffer = windows[buffer].source.buffer
    width = strides_of(buffer)[-2] if len(buffer.shape) > 1 else integer(SIDE)
    if int_value(width) == SIDE:
        offset = binary("*", number, SIDE * SIDE)
    else:
        per_row = binary("//", width, SIDE)
        rows = binary("*", binary("//", number, per_row), width)
        offset = binary("*", binary("+", rows, binary("%", number, per_row)), SIDE)
    return Tile(pointer, number, _view(pointer, width, offset), False)


def _view(pointer: BufferUse, stride: Expr, offset: Expr | None) -> View:
    buffer, dtype, span = pointer.buffer, pointer.buffer.dtype, pointer.span
    if isinstance(pointer, AccessPtr):
        dtype, offset, pointer = pointer.element, pointer.offset, Data(buffer, False, span)
    shape, strides = (integer(SIDE), integer(SIDE)), (stride, integer(1))
    return View(Buffer(buffer.name, dtype, shape, buffer.scope, strides, offset, span=span), pointer, span)


def is_window(tile: Tile, windows: Windows, facts: Facts) -> bool:
    """Whether the operand is the window that its pointer names, however that window's source is laid out."""
    window, (stride, _) = tile.pointer.buffer, tile.view.buffer.strides
    if window not in windows or not window.strides or [*map(int_value, window.shape)] != [SIDE, SIDE]:
        return False
    source = windows[window].source.buffer
    if source in windows or int_value(strides_of(source)[-1]) != 1:
        return False
    if tile.number is None:
        start = tile.view.buffer.offset
        is_first = start == window.offset or (window.offset is None and int_value(start) == 0)
        is_plain = isinstance(tile.view.data, Data) and tile.view.buffer.dtype is window.dtype
        return is_plain and is_first and stride == window.strides[0]
    if not wmma.is_fragment(source) or source.strides or source.offset is not None:
        return False
    origin = [facts.index(start) for start in window_origin(windows[window])]
    is_aligned = starts_fragment(origin, [facts.index(extent) for extent in source.shape], facts)
    return is_aligned and tile.number == _own_number(window)


def _own_number(window: Buffer) -> Expr | None:
    """How TVM writes the number of the fragment that a window is."""
    offset, width = window.offset, window.strides[0]
    if offset is None:
        return None
    rows = binary("*", binary("//", binary("//", offset, width), SIDE), binary("//", width, SIDE))
    return binary("+", rows, binary("//", binary("%", offset, width), SIDE))


def starts_fragment(indices: Sequence[Linear], shape: Sequence[Linear], facts: Facts) -> bool:
    """Whether it is proved that a fragment of a dense buffer begins at the element `indices`."""
    row = row_major(indices[:-1], shape[:-1])
    return all(facts.modulo(form, SIDE) == ZERO for form in (row, indices[-1], shape[-1]))


def expanded(func: PrimFunc) -> PrimFunc:
    """`func` with each wmma call written out as the loops that it stands for."""
    windows = {stmt.buffer: stmt for stmt in statements(func.body) if isinstance(stmt, Match)}

    def expand(stmt: Stmt) -> Iterator[Stmt]:
        if (call := wmma.wmma_call(stmt)) is None:
            yield stmt
        else:
            views = [tile.view for tile in tiles(call, windows)]
            yield from (*views, *_loops(call, [view.buffer for view in views]))

    return update(func, body=map_statements(func.body, expand))


def _loops(call: Call, operands: Sequence[Buffer]) -> Body:
    *sources, target = operands
    layouts, span = wmma.stated_layouts(call), call.span

    def element(buffer: Buffer, row: Var, column: Var, layout: str = wmma.ROW_MAJOR) -> Expr:
        indices = (row, column) if layout == wmma.ROW_MAJOR else (column, row)
        return cast(Load(buffer, indices, None, span), target.dtype)

    def nest(loops: Sequence[Var], value: Expr) -> Stmt:
        stmt: Stmt = Store(target, (loops[0], loops[-1]), value, None, span)
        for var in loops[::-1]:
            stmt = For(var, integer(0), integer(SIDE), (stmt,), span=span)
        return stmt

    row, column = Var("row", INT32), Var("column", INT32)
    if call.name == wmma.FILL:
        value = cast(call.args[5], target.dtype)
        held = Var("value", value.dtype, exact=value.exact)
        return Let(held, value, span), nest((row, column), held)
    if call.name != wmma.MMA:
        transposes = wmma.fragments(call)[0][0].buffer.scope == wmma.ACCUMULATOR
        return (nest((row, column), element(sources[0], row, column, *layouts[: int(transposes)])),)
    (a, b, c), (i, k, j) = sources, (Var(name, INT32) for name in ("row", "term", "column"))
    product = binary("*", element(a, i, k, layouts[0]), element(b, k, j, layouts[1]))
    adding = nest((i, k, j), binary("+", element(target, i, j), product))
    return (
        (adding,)
        if call.args[:2] == call.args[6:8]
        else (nest((row, column), element(c, row, column)), adding)
    )
