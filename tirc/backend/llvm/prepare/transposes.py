"""A nest that reads along one axis and writes along another, in squares that are turned in registers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.arith import Facts, Linear, Test, to_condition
from tirc.arith.linear import junction
from tirc.backend.llvm.prepare.loops import Shape, int64, named, plain, shifted, tile_loops, whole_tiles
from tirc.backend.llvm.prepare.nest import Axis, Lanes, Nest, Place, Point
from tirc.backend.llvm.unit import Options
from tirc.ir import Body, Buffer, Expr, Shuffle, Stmt, Var
from tirc.ir.build import broadcast
from tirc.passes.hardware import CONFLICT_LINES, DENSE_STRIDE

_LEAST_SIDE: Final = 4
_MOST_SIDE: Final = 16
#: A tile is staged only if it is at least this many lines each way.
_STAGED_LINES: Final = 4


class Staged(NamedTuple):
    """Where `condition` holds, it is faster to `turn` a nest into a padded buffer and then `copy` that."""

    condition: Expr
    turn: Nest
    copy: Nest


def _along(nest: Nest, place: Place) -> Axis | None:
    """The axis along which the elements at `place` are adjacent, in either direction."""
    return next((axis for axis in nest.axes if abs(place.stride(axis)) == 1), None)


def transposed_reads(nest: Nest) -> dict[Var, Axis]:
    """The reads that are adjacent along another axis than the store is, with that axis."""
    vector = _along(nest, nest.place)
    if nest.reducing or vector is None or vector.extent < _LEAST_SIDE:
        return {}
    found = {
        name: axis
        for name, place in nest.reads.items()
        if name not in nest.lazy and abs(place.stride(vector)) > 1
        if (axis := _along(nest, place)) and axis.extent >= _LEAST_SIDE
    }
    return {name: axis for name, axis in found.items() if axis == next(iter(found.values()))}


def staged(nest: Nest, options: Options) -> Staged | None:
    """For a tile whose written rows may evict each other, if only the sizes at run time can tell.

    That pays only while the data stay in the last cache. With fixed sizes, the schedule decides.
    """
    turned, vector = transposed_reads(nest), _along(nest, nest.place)
    if not turned or vector is None or len(nest.axes) != 2 or nest.own in nest.mentions:
        return None
    across, target, caches = next(iter(turned.values())), nest.place.buffer, options.target.caches
    line, step = max(1, caches.line // target.dtype.bytes), nest.place.step(across)
    if not step.terms or any(it.parallel or not it.bounded for it in nest.axes):
        return None
    pitch = (-(-vector.extent // line) | 1) * line
    is_small = min(vector.extent, across.extent) < line * _STAGED_LINES
    size = nest.facts.index(target.shape[0]) * target.dtype.bytes
    if is_small or across.extent * pitch * target.dtype.bytes > caches.l2 // 4 or size.volatile:
        return None
    conflicts = -nest.facts.modulo(step, line * CONFLICT_LINES)
    tests = Test(conflicts), Test(size - caches.l2 - 1), Test(-size + caches.l3 // 4)
    buffer = Buffer(f"{target.name}_turned", target.dtype, (int64(across.extent * pitch),), span=target.span)
    place = Place(buffer, Linear.of(across.var) * pitch + Linear.of(vector.var))
    held = nest.own.fresh()
    return Staged(
        to_condition(junction("and", tests), Facts()),
        replace(nest, axes=(vector, across), place=place),
        Nest((across, vector), nest.place, held, nest.own, {held: place}, frozenset(), nest.facts),
    )


def in_squares(nest: Nest, turned: Mapping[Var, Axis], options: Options) -> Body | None:
    """The last square along an axis of constant extent may be cut short."""
    vector, across = _along(nest, nest.place), next(iter(turned.values()))
    assert vector is not None
    if any(abs(it.stride(vector)) > DENSE_STRIDE for name, it in nest.reads.items() if name not in turned):
        return None
    in_line = options.target.caches.line // nest.value.dtype.bytes  # or each line would be fetched twice
    side = min(in_line, _MOST_SIDE, _power_of_two(max(vector.extent, across.extent)))
    shape = Shape({axis.var: min(side, axis.extent) for axis in (vector, across)})
    nest, rests = whole_tiles(nest, tuple(axis for axis in nest.axes if axis.limit), shape)

    def square(point: Point, shape: Shape) -> Body:
        body: list[Stmt] = []
        lanes, count = Lanes(vector, shape.size(vector)), shape.size(across)
        columns = {}
        for name in turned:
            starts = (shifted(point, {vector: row}) for row in range(lanes.width))
            rows = [nest.load(nest.reads[name], at, Lanes(across, count)) for at in starts]
            columns[name] = _turned(rows, body)
        for column in range(count):
            at, given = shifted(point, {across: column}), {name: columns[name][column] for name in turned}
            body.append(nest.store(nest.evaluate(nest.value, at, lanes, given), at, lanes))
        return tuple(body)

    return *tile_loops(nest, nest.axes, shape, {}, square), *(stmt for rest in rests for stmt in plain(rest))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _resized(vector: Expr, lanes: int) -> Expr:
    """Lanes that are added are of no interest."""
    have = vector.dtype.lanes
    if have in (1, lanes):
        return broadcast(vector, lanes)
    return Shuffle((vector,), tuple(at % have for at in range(lanes)))


def _turned(given: list[Expr], body: list[Stmt]) -> list[Expr]:
    """Swaps the blocks off the diagonal, from the halves of the square down to single elements."""
    count = given[0].dtype.lanes
    width = block = _power_of_two(max(len(given), count))
    rows: list[Expr | None] = [named(_resized(row, width), body) for row in given]
    rows += [None] * (width - len(rows))
    while block := block // 2:
        upper = tuple(width + at - block if at & block else at for at in range(width))
        lower = tuple(width + at if at & block else at + block for at in range(width))
        for first in (row for row in range(width) if not row & block and row - row % block < count):
            if (one := rows[first]) is not None:
                pair = one, rows[first + block] or one
                rows[first], rows[first + block] = (named(Shuffle(pair, it), body) for it in (upper, lower))
    return [_resized(row, len(given)) for row in rows[:count] if row is not None]
