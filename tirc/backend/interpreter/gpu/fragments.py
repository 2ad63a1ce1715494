"""The wmma calls, which the 32 lanes of a warp make as one.

A buffer of fragments is a dict of whole tiles, by number. Every lane has one, and the first lane's stands
for the warp's. A product adds its terms in order and rounds at each step, as its description does.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tirc.backend.interpreter.gpu.races import WIDEST, Monitor, Site, Watch
from tirc.backend.interpreter.memory import DEFINED, Address, Elements
from tirc.backend.interpreter.undefined import Layout, Undefined
from tirc.backend.numbers import Array, numpy_dtype
from tirc.errors import TircError
from tirc.ir import Buffer, BufferUse, Call, wmma
from tirc.ir.shuffles import WARP
from tirc.ir.wmma import SIDE


class _Tile(NamedTuple):
    values: Array
    #: Which of them are undefined, and one that says why.
    missing: Array
    cause: Undefined | None = None

    def turned(self, turns: bool) -> _Tile:
        return _Tile(self.values.T, self.missing.T, self.cause) if turns else self


class Fragments(dict[int, _Tile]):
    def __init__(self, buffer: Buffer, elements: int) -> None:
        self.buffer, self.count = buffer, elements // SIDE**2

    def checked(self, number: int, call: Call) -> int:
        if not 0 <= number < self.count:
            message = f"fragment {number} is out of bounds: {self.buffer.name} has {self.count}"
            raise TircError(message, call.span)
        return number

    def tile(self, number: int, call: Call) -> _Tile:
        if self.checked(number, call) in self:
            return self[number]
        cause = Undefined(Layout(self.buffer, 0, [1]), number * SIDE**2, call.span)
        return _Tile(
            np.zeros((SIDE, SIDE), numpy_dtype(self.buffer.dtype)), np.ones((SIDE, SIDE), bool), cause
        )


def collective(monitor: Monitor) -> Callable[[Call, Sequence[tuple[Any, ...]]], list[None]]:
    """A lane's operands are its fragments and their numbers in turn, and then the call's other values."""

    def run(call: Call, lanes: Sequence[tuple[Any, ...]]) -> list[None]:
        _require_agreement(monitor, call, lanes)
        target, number, *rest = lanes[0]
        if call.name == wmma.STORE:
            _store(monitor, call, target.tile(number, call), *rest)
        elif call.name == wmma.LOAD:
            target[target.checked(number, call)] = _load(monitor, call, *rest)
        elif call.name == wmma.FILL:
            target[target.checked(number, call)] = _filled(target.buffer, *rest)
        else:
            a, b, c = (held.tile(at, call) for held, at in zip(rest[::2], rest[1::2], strict=True))
            turns = [layout == wmma.COL_MAJOR for layout in wmma.stated_layouts(call)]
            target[target.checked(number, call)] = _multiply(a.turned(turns[0]), b.turned(turns[1]), c)
        return [None] * WARP

    return run


def _require_agreement(monitor: Monitor, call: Call, lanes: Sequence[tuple[Any, ...]]) -> None:
    if len(lanes) < WARP:
        raise TircError(f"a wmma call needs {WARP} threads, and {monitor.actor} has {len(lanes)}", call.span)
    for operands in zip(*lanes, strict=True):
        first = operands[0]
        if isinstance(first, Address):
            operands = tuple(it.number for it in operands) if len(set(operands)) > 1 else ()
        if isinstance(first, int | Address) and len(set(operands)) > 1:
            lane = next(at for at, it in enumerate(operands) if it != operands[0])
            message = f"lanes 0 and {lane} of {monitor.actor} give a wmma call different arguments"
            raise TircError(message, call.span)


def _filled(buffer: Buffer, value: Any) -> _Tile:
    cause = value if isinstance(value, Undefined) else None
    values = np.full((SIDE, SIDE), value if cause is None else 0, numpy_dtype(buffer.dtype))
    return _Tile(values, np.full((SIDE, SIDE), cause is not None), cause)


def _multiply(a: _Tile, b: _Tile, c: _Tile) -> _Tile:
    total = c.values
    for products in a.values.astype(total.dtype).T[:, :, None] * b.values.astype(total.dtype)[:, None, :]:
        total = total + products
    missing = c.missing | a.missing.any(axis=1, keepdims=True) | b.missing.any(axis=0)
    return _Tile(total, missing, next((it.cause for it in (a, b, c) if it.cause is not None), None))


def _places(monitor: Monitor, call: Call, pointer: Address, stride: int) -> tuple[Watch, list[int], Site]:
    """The tile in memory, row by row as the fragment has it."""
    fragment, use = wmma.fragments(call)[0][0].buffer, call.args[5]
    name = use.buffer.name if isinstance(use, BufferUse) else "memory"
    elements = Elements(pointer, Buffer(name, fragment.dtype, ()), [1], 0)
    first, size = elements.first, fragment.dtype.bytes
    elements.layout = elements.layout._replace(first=0)
    watch = Watch(monitor, elements)
    watch.aligned(first, min(2 * WIDEST, SIDE * size), "a wmma tile", call.span)
    if stride * size % WIDEST:
        message = f"the rows of a wmma tile must lie a multiple of {WIDEST} bytes apart, not {stride * size}"
        raise TircError(message, call.span)
    places = first + np.arange(SIDE)[:, None] * stride + np.arange(SIDE)
    for end in int(places.min()), int(places.max()):
        if not 0 <= end < len(elements.data):
            elements.overrun(end, call.span)
    if fragment.scope == wmma.ACCUMULATOR and wmma.COL_MAJOR in wmma.stated_layouts(call):
        places = places.T
    return watch, places.ravel().tolist(), Site(name, call.name == wmma.STORE, call.span)


def _load(monitor: Monitor, call: Call, pointer: Address, stride: int) -> _Tile:
    watch, places, site = _places(monitor, call, pointer, stride)
    elements = watch.elements
    values = [
        elements.data[at]
        if elements.marks[watch.read(at, site)] == DEFINED
        else elements.unmarked(at, site.span)
        for at in places
    ]
    missing = [isinstance(value, Undefined) for value in values]
    cause = next((value for value in values if isinstance(value, Undefined)), None)
    known = [0 if isinstance(value, Undefined) else value for value in values]
    array = np.array(known, numpy_dtype(elements.layout.buffer.dtype))
    return _Tile(array.reshape(SIDE, SIDE), np.reshape(missing, (SIDE, SIDE)), cause)


def _store(monitor: Monitor, call: Call, tile: _Tile, pointer: Address, stride: int) -> None:
    watch, places, site = _places(monitor, call, pointer, stride)
    elements = watch.elements
    values = tile.values.ravel() if elements.layout.buffer.dtype.is_float else tile.values.ravel().tolist()
    for place, value, missing in zip(places, values, tile.missing.ravel(), strict=True):
        if missing and tile.cause is not None:
            elements.spoil(watch.write(place, tile.cause, site), tile.cause, call.span)
        else:
            elements.data[watch.write(place, value, site)] = value
            elements.marks[place] = DEFINED
