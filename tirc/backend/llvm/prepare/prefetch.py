"""Fetching a tile's memory while another of its nests is busy with arithmetic.

A softmax reads its rows, computes exponentials in the cache, and writes its rows. Alone, the first and the
last nest wait for memory. So the one between asks for the rows to be written, and for the next tile's input.
Likewise each register tile of a product asks for its share of the next panel of weights.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Final

from tirc.arith import ZERO, Linear
from tirc.backend.llvm.prepare.nest import Axis, Nest, Place, Point
from tirc.backend.llvm.prepare.tiles import Tile
from tirc.ir import VOID, Body, Call, Callee, Evaluate, Expr, Stmt, Var
from tirc.ir.walk import subexprs

#: Its operand is a load, which is not made and may be out of bounds. It is the back end's own.
PREFETCH: Final = "tirc.prefetch"

_MATH_FUNCTION: Final = 12
#: With fewer operations to a point, a nest waits for memory itself.
_BUSY: Final = 12
_MOST_STREAMS: Final = 3
#: With more tiles, or fewer elements, the first tile's wait for a panel is a small part of the time.
_MOST_TILES: Final = 64
_LEAST_PANEL: Final = 1024
#: The rows of a panel are a few registers wide. What has more bytes from one to the next is no panel.
_WIDEST_ROW: Final = 512


def with_prefetches(nests: Sequence[Nest], tile: Var) -> dict[int, Nest]:
    """A replacement for the busiest of `nests`, by its position. They make up one iteration over `tile`."""
    costs = {at: _operations(nest) * _points(nest) for at, nest in enumerate(nests) if not nest.reducing}
    if len(nests) < 2 or not costs:
        return {}
    at = max(costs, key=costs.__getitem__)
    busy, axis = nests[at], Axis(tile, 1)
    if _operations(busy) < _BUSY:
        return {}
    position = busy.place.offset - _origin(busy, busy.place)
    streams: dict[object, Place] = {}
    for number, nest in enumerate(nests):
        for place in nest.places if number != at else ():
            step, is_later = place.step(axis), number > at
            is_alike = _points(busy) < 2 * nest.elements(place) < 4 * _points(busy)
            is_next = step.terms or 0 < step.constant < 2 * _points(busy)
            if is_alike and is_next and (is_later or place is not nest.place):
                start = _origin(nest, place) + (ZERO if is_later else step)
                streams.setdefault(place.buffer, Place(place.buffer, start + position))
    ahead = {Var("ahead", it.buffer.dtype, exact=False): it for it in list(streams.values())[:_MOST_STREAMS]}
    return {at: replace(busy, reads={**busy.reads, **ahead}, ahead=tuple(ahead))}


def prefetches(nest: Nest, point: Point) -> Body:
    return tuple(prefetch(nest, nest.reads[name], point) for name in nest.ahead)


def prefetch(nest: Nest, place: Place, point: Point) -> Stmt:
    return Evaluate(Call(Callee.INTRINSIC, PREFETCH, (nest.load(place, point),), VOID))


def next_panel(nest: Nest, tile: Tile, line: int) -> list[Place]:
    """What each step of a tile fetches, so that all tiles together walk once over the next panel."""
    rows = [axis for axis in nest.spatial if axis != tile.vector]
    count, tall = prod(axis.extent for axis in rows), prod(map(tile.size, rows))
    panels = [
        it for it in nest.reads.values() if it.stride(tile.vector) == 1 and not any(map(it.stride, rows))
    ]
    if not nest.is_streamed or not panels or tile.packed or not 1 < count / tall <= _MOST_TILES:
        return []
    panel = panels[0]
    width = min(panel.stride(axis) for axis in nest.reducing)
    size = width * prod(axis.extent for axis in nest.reducing)
    if not 0 < width * panel.buffer.dtype.bytes <= _WIDEST_ROW or size < _LEAST_PANEL:
        return []
    stride, each = -(-width * tall // count), -(-size // count)
    start = _origin(nest, panel) + size + _number(rows) * each + _number(nest.reducing) * stride
    return [Place(panel.buffer, start + at) for at in range(0, stride, line // panel.buffer.dtype.bytes)]


def _number(axes: Sequence[Axis]) -> Linear:
    """How many points come before this one."""
    return Linear.sum(
        Linear.of(it.var) * prod(a.extent for a in axes[at + 1 :]) for at, it in enumerate(axes)
    )


def _points(nest: Nest) -> int:
    return prod(axis.extent for axis in nest.axes)


def _operations(nest: Nest) -> int:
    """Those that involve a whole stream, and not only one value for each row."""
    moving: set[Expr] = {
        name for name, place in nest.reads.items() if nest.axes and place.stride(nest.axes[-1])
    }
    total = 0
    for node in dict.fromkeys(reversed(list(subexprs(nest.value)))):
        if not moving.isdisjoint(node.args):
            moving.add(node)
            total += _MATH_FUNCTION if isinstance(node, Call) else 1
    return total


def _origin(nest: Nest, place: Place) -> Linear:
    return place.at({axis.var: ZERO for axis in nest.axes}).offset
