"""Where a buffer's elements lie, as expressions and as forms."""

from __future__ import annotations

from collections.abc import Iterable

from tirc.arith import Facts, Linear
from tirc.ir import Binary, Buffer, Expr, Match, Ramp, Var
from tirc.ir.build import binary, cast, int_value, integer, times, widen


def _dimensions(buffer: Buffer) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """The shape and the declared strides. A value among them makes products wrap, so then all are int64."""
    if all(expr.exact for expr in (*buffer.shape, *buffer.strides)):
        return buffer.shape, buffer.strides
    return tuple(map(widen, buffer.shape)), tuple(map(widen, buffer.strides))


def strides_of(buffer: Buffer) -> tuple[Expr, ...]:
    """The declared strides, or those of row-major order."""
    shape, declared = _dimensions(buffer)
    if declared or not shape:
        return declared
    strides: list[Expr] = [integer(1)]
    for extent in shape[:0:-1]:
        strides.append(times(extent, strides[-1]))
    return tuple(strides[::-1])


def position(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
    """How many elements past the buffer's first the element `indices` lies."""
    total: Expr = integer(0)
    for index, stride in zip(indices, strides_of(buffer), strict=True):
        total = binary("+", total, times(index, stride))
    return total


def flat_index(buffer: Buffer, indices: Iterable[Linear], facts: Facts) -> Linear:
    """The same, in normal form."""
    steps = zip(indices, strides_of(buffer), strict=True)
    return Linear.sum(index * facts.index(stride) for index, stride in steps)


def element_count(buffer: Buffer) -> Expr:
    """The elements from the buffer's first to its last, with the gaps that strides leave."""
    shape, strides = _dimensions(buffer)
    if strides:
        return binary("+", position(buffer, tuple(binary("-", extent, 1) for extent in shape)), 1)
    return times(shape[0], strides_of(buffer)[0]) if shape else integer(1)


def offset_multiple(buffer: Buffer) -> int:
    """What the position of a buffer's first element, in the memory that it is bound to, is a multiple of."""
    if buffer.offset_factor:
        return buffer.offset_factor
    return max((buffer.align or 1) // buffer.dtype.bytes, 1) if buffer.offset is None else 1


def window_origin(match: Match) -> tuple[Expr, ...]:
    """The indices, in its source, of a window's first element."""
    return tuple(bounds.start for bounds in match.source.ranges)


def through_window(match: Match, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """The indices in the source of the window's element `indices`."""
    origin = window_origin(match)
    skipped = len(origin) - len(indices)
    pairs = zip(origin[skipped:], indices, strict=True)
    return origin[:skipped] + tuple(_shifted(index, start) for start, index in pairs)


def _shifted(index: Expr, start: Expr) -> Expr:
    """A ramp stays one, so that its lanes are still seen to be evenly spaced."""
    if isinstance(index, Ramp) and index.exact and start.exact:
        base = _shifted(index.base, start)
        return Ramp(base, cast(index.stride, base.dtype), index.dtype.lanes, index.span)
    return index if int_value(start) == 0 else binary("+", start, index)


def window_layout(match: Match) -> list[tuple[Expr, Expr]]:
    """Each size, stride and offset that a window declares, with the value that its source gives it."""
    window, source = match.buffer, match.source.buffer
    skipped = len(source.shape) - len(window.shape)
    extents = [_extent(start, stop) for start, stop in match.source.ranges[skipped:]]
    pairs = list(zip(window.shape, extents, strict=True))
    pairs += zip(window.strides, strides_of(source)[skipped:], strict=False)
    if window.offset is not None:
        pairs.append((window.offset, first_element(match)))
    return pairs


def _extent(start: Expr, stop: Expr | None) -> Expr:
    match stop:
        case None:
            return integer(1)
        case Binary("+", base, extent) if base == start:  # the start may be a value, which could wrap
            return extent
    return binary("-", stop, start)


def first_element(match: Match) -> Expr:
    """How many elements past its source's `Data` a window starts."""
    source = match.source.buffer
    start = position(source, window_origin(match))
    return start if source.offset is None else binary("+", source.offset, start)


def window_bindings(match: Match) -> dict[Var, Expr]:
    """The values of the variables that a window binds."""
    pairs = window_layout(match)[::-1]
    return {var: value for var, value in pairs if isinstance(var, Var) and var in match.binds}
