"""A nest back into statements: vector loops, with a reduction's accumulators in registers.

    for i, j in T.grid(8, 16):              for i in range(2):
        for k in range(64):            ->       acc0[0:16] = C[i * 64:i * 64 + 16]     (and 3 more)
            C[i, j] += A[i, k] * B[k, j]        for k in range(64):
                                                    acc0[0:16] += A[i * 256 + k] * B[k * 16:k * 16 + 16]
                                                C[i * 64:i * 64 + 16] = acc0[0:16]

The last tile along a spatial axis may be smaller. What is left of a reducing axis is a nest of its own.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Final, TypeAlias

from tirc.analysis.reduction import identity
from tirc.arith import ZERO, Linear
from tirc.backend.llvm.dot import DOT
from tirc.backend.llvm.memory import DENSE_STRIDE
from tirc.backend.llvm.prepare.nest import Axis, Lanes, Nest, Place, Point
from tirc.backend.llvm.prepare.sharing import rows_together
from tirc.backend.llvm.prepare.tiles import Tile, choose_tile, narrow_factors, natural_lanes
from tirc.backend.llvm.unit import Options
from tirc.ir import (
    INT64,
    REDUCE,
    Alloc,
    Attr,
    Binary,
    Body,
    Buffer,
    Call,
    Callee,
    Const,
    Expr,
    For,
    Let,
    Load,
    LoopKind,
    Ramp,
    Shuffle,
    Stmt,
    Store,
    Str,
    Var,
)
from tirc.ir.build import broadcast

#: The points that a tile covers along each axis, by its variable; 1 if it is not there.
Sizes: TypeAlias = Mapping[Var, int]

_LEAST_TRANSPOSE: Final = 4
_MOST_TRANSPOSE: Final = 16


def rewrite(nest: Nest, options: Options) -> Body | None:
    """Faster statements for `nest`, if there are any."""
    nest = nest.joined()
    if not nest.reducing:
        return _elementwise(nest, options) if nest.initial is None else None
    tile = choose_tile(nest, options)
    return None if tile is None else _reduction(nest, tile, options)


def _int(value: int) -> Const:
    return Const(value, INT64)


def _scoped(body: Body) -> Body:
    """What `body` declares ends with it."""
    return (Attr(_int(0), "scope", Str("tile"), body),)


def _loops(axes: tuple[Axis, ...], sizes: Sizes, point: Point, body: Callable[[Point, Sizes], Body]) -> Body:
    """Loops over the tiles along `axes`. `body` is given the first point of one, and its sizes."""
    if not axes:
        return body(point, sizes)
    axis, var = axes[0], Var(axes[0].var.name, INT64)
    size = sizes.get(axis.var, 1)
    count, spare = divmod(axis.extent, size)
    inner = _loops(axes[1:], sizes, {**point, axis.var: Linear.of(var) * size}, body)
    kind = LoopKind.PARALLEL if axis.parallel else LoopKind.SERIAL
    loop = For(var, _int(0), _int(count), inner, kind, attrs=((REDUCE, 1),) if axis.licensed else ())
    if not spare:
        return (loop,)
    last = _loops(axes[1:], {**sizes, axis.var: spare}, {**point, axis.var: Linear(count * size)}, body)
    return (loop, *last)


def _whole_tiles(nest: Nest, axes: tuple[Axis, ...], sizes: Sizes) -> tuple[Nest, list[Nest]]:
    """The part of `nest` that whole tiles fill along `axes`, and what must run after it."""
    rests = []
    for axis in axes:
        if spare := axis.extent % sizes.get(axis.var, 1):
            nest, rest = nest.split(axis, axis.extent - spare)
            rests.append(rest)
    return nest, rests[::-1]


def _plain(nest: Nest) -> Body:
    """Scalar loops."""

    def each_place(point: Point, _: Sizes) -> Body:
        def step(at: Point, _: Sizes) -> Body:
            return (nest.store(nest.evaluate(nest.value, at, Lanes(nest.axes[0], 1), {}), at),)

        first = () if nest.initial is None else (nest.store(nest.initial, point),)
        return (*first, *_loops(nest.reducing, {}, point, step))

    return _loops(nest.spatial, {}, {}, each_place)


# Nests without a reduction


def _along(nest: Nest, place: Place) -> Axis | None:
    """The axis along which the elements at `place` are adjacent."""
    return next((axis for axis in nest.axes if place.stride(axis) == 1), None)


def transposed_reads(nest: Nest) -> dict[Var, Axis]:
    """The reads that are adjacent along another axis than the store is, with that axis."""
    vector = _along(nest, nest.place)
    if nest.reducing or vector is None or vector.extent < _LEAST_TRANSPOSE:
        return {}
    found = {
        name: axis
        for name, place in nest.reads.items()
        if name not in nest.lazy and abs(place.stride(vector)) > 1
        if (axis := _along(nest, place)) and axis.extent >= _LEAST_TRANSPOSE
    }
    return {name: axis for name, axis in found.items() if axis == next(iter(found.values()))}


def _elementwise(nest: Nest, options: Options) -> Body | None:
    vector, turned = _along(nest, nest.place), transposed_reads(nest)
    if vector is None or vector.extent < 2 or not (turned or vector == nest.axes[-1]):
        return None
    if any(abs(p.stride(vector)) > DENSE_STRIDE for name, p in nest.reads.items() if name not in turned):
        return None
    if turned:
        return _transposing(nest, vector, turned, options)

    widths = {vector.var: min(natural_lanes(nest, options), vector.extent)}
    outer = nest.axes[-2:-1]
    widths |= {axis.var: rows_together(nest, axis) for axis in outer}

    def tile(point: Point, sizes: Sizes) -> Body:
        lanes = Lanes(vector, sizes[vector.var])
        rows = [_shifted(point, {axis: row}) for axis in outer for row in range(sizes[axis.var])] or [point]
        return tuple(nest.store(nest.evaluate(nest.value, at, lanes, {}), at, lanes) for at in rows)

    return _loops(nest.axes, widths, {}, tile)


def _transposing(nest: Nest, vector: Axis, turned: Mapping[Var, Axis], options: Options) -> Body:
    """In squares, which are read along one axis, turned in registers, and written along the other."""
    across = next(iter(turned.values()))
    in_line = options.target.caches.line // nest.value.dtype.bytes  # or each line would be fetched twice
    width = 1 << min(in_line, vector.extent, across.extent, _MOST_TRANSPOSE).bit_length() - 1
    lanes, sizes = Lanes(vector, width), {vector.var: width, across.var: width}
    nest, rests = _whole_tiles(nest, nest.axes, sizes)

    def square(point: Point, _: Sizes) -> Body:
        body: list[Stmt] = []
        columns = {}
        for name in turned:
            starts = (_shifted(point, {vector: row}) for row in range(width))
            rows = [nest.load(nest.reads[name], at, Lanes(across, width)) for at in starts]
            columns[name] = _transpose(rows, body)
        for column in range(width):
            at, given = _shifted(point, {across: column}), {name: columns[name][column] for name in turned}
            body.append(nest.store(nest.evaluate(nest.value, at, lanes, given), at, lanes))
        return tuple(body)

    edges = (stmt for rest in rests for stmt in _elementwise(rest, options) or _plain(rest))
    return (*_loops(nest.axes, sizes, {}, square), *edges)


def _shifted(point: Point, offsets: Mapping[Axis, int]) -> Point:
    return {**point, **{axis.var: point[axis.var] + offset for axis, offset in offsets.items()}}


def _named(value: Expr, body: list[Stmt]) -> Expr:
    var = Var("v", value.dtype, exact=value.exact)
    body.append(Let(var, value))
    return var


def _transpose(rows: list[Expr], body: list[Stmt]) -> list[Expr]:
    """Swaps the blocks off the diagonal, from the halves of the square down to single elements."""
    width = block = len(rows)
    rows = [_named(row, body) for row in rows]
    while block := block // 2:
        upper = tuple(width + at - block if at & block else at for at in range(width))
        lower = tuple(width + at if at & block else at + block for at in range(width))
        for first in (row for row in range(width) if not row & block):
            pair = rows[first], rows[first + block]
            rows[first], rows[first + block] = (
                _named(Shuffle(pair, picks), body) for picks in (upper, lower)
            )
    return rows


# Reductions


def _reduction(nest: Nest, tile: Tile, options: Options) -> Body:
    body: list[Stmt] = []
    for name in tile.packed:
        nest = _pack(nest, name, tile.vector, options, body)
    sizes = {axis.var: tile.size(axis) for axis in nest.axes}
    nest, rests = _whole_tiles(nest, nest.reducing, sizes)
    body += _loops(nest.spatial, sizes, {}, _Registers(nest, tile, options).compute)
    for rest in rests:
        smaller = choose_tile(rest, options, pack=False)
        body += _plain(rest) if smaller is None else _reduction(rest, smaller, options)
    return _scoped(tuple(body))


def _pack(nest: Nest, name: Var, vector: Axis, options: Options, body: list[Stmt]) -> Nest:
    """Copies what a read covers into a temporary, in the order in which the tiles will want it."""
    source = nest.reads[name]
    order = (*(axis for axis in (*nest.spatial, *nest.reducing) if axis != vector), vector)
    axes = tuple(Axis(axis.var, axis.extent) for axis in order if source.stride(axis))
    index = reduce(lambda outer, axis: outer * axis.extent + Linear.of(axis.var), axes, ZERO)
    size = math.prod(axis.extent for axis in axes)
    packed = Place(Buffer(f"{name.name}_packed", name.dtype, (_int(size),), span=source.buffer.span), index)
    copy = Nest(
        axes, packed, name, Var("own", name.dtype, exact=False), {name: source}, frozenset(), nest.facts
    )
    body += Alloc(packed.buffer), *(rewrite(copy, options) or _plain(copy))
    return replace(nest, reads={**nest.reads, name: packed})


class _Registers:
    """One tile. Accumulators that differ only along reducing axes hold parts of the same results."""

    def __init__(self, nest: Nest, tile: Tile, options: Options) -> None:
        self._nest, self._tile = nest, tile
        self._across = not nest.place.stride(tile.vector)  # the lanes too hold parts of one result
        fills_register = tile.lanes > options.target.lanes(nest.value.dtype)
        self._dot = narrow_factors(nest, options) if self._across and fills_register else None

    def _offsets(self, sizes: Sizes) -> Iterator[dict[Axis, int]]:
        """The axis with most registers is outermost, so that few loaded values wait to be used again."""
        tile = self._tile
        axes = sorted(
            dict.fromkeys((*tile.factors, tile.vector)), key=lambda axis: -tile.factors.get(axis, 1)
        )
        steps = (range(0, sizes[a.var], tile.lanes if a == tile.vector else 1) for a in axes)
        return (dict(zip(axes, offsets, strict=True)) for offsets in product(*steps))

    def compute(self, origin: Point, sizes: Sizes) -> Body:
        nest, vector = self._nest, self._tile.vector
        before: list[Stmt] = []
        parts: list[tuple[dict[Axis, int], Lanes, Load]] = []
        results: dict[tuple[int, ...], tuple[Point, Lanes, list[Expr]]] = {}
        for offsets in self._offsets(sizes):
            lanes = Lanes(vector, min(self._tile.lanes, sizes[vector.var] - offsets[vector]))
            width = lanes.width // (self._dot[2] if self._dot else 1)
            buffer = Buffer("acc", nest.value.dtype, (_int(width),), "local")
            held = Load(buffer, (Ramp(_int(0), _int(1), width) if width > 1 else _int(0),))
            spatial = {axis: offset for axis, offset in offsets.items() if nest.place.stride(axis)}
            at = _shifted(origin, spatial)
            siblings = results.setdefault(tuple(spatial.values()), (at, lanes, []))[2]
            if nest.update and (siblings or self._across):
                start: Expr = identity(nest.update[0], buffer.dtype)
            else:
                start = nest.initial or nest.load(nest.place, at, lanes)
            before += Alloc(buffer), Store(buffer, held.indices, broadcast(start, width))
            parts.append((offsets, lanes, held))
            siblings.append(held)

        def step(point: Point, _: Sizes) -> Body:
            return tuple(self._step(_shifted(point, offsets), lanes, held) for offsets, lanes, held in parts)

        body = [*before, *_loops(nest.reducing, sizes, origin, step)]
        for at, lanes, siblings in results.values():
            body.append(nest.store(self._total(siblings, at, body), at, lanes))
        return tuple(body)

    def _step(self, point: Point, lanes: Lanes, held: Load) -> Store:
        nest = self._nest
        if self._dot:
            a, b = (broadcast(nest.evaluate(x, point, lanes, {}), lanes.width) for x in self._dot[:2])
            return Store(held.buffer, held.indices, Call(Callee.INTRINSIC, DOT, (held, a, b), held.dtype))
        value = nest.evaluate(nest.value, point, lanes, {nest.own: held})
        return Store(held.buffer, held.indices, broadcast(value, lanes.width))

    def _total(self, parts: list[Expr], point: Point, body: list[Stmt]) -> Expr:
        nest = self._nest
        if nest.update is None:
            return parts[0]
        op = nest.update[0]
        while len(parts) > 1:
            parts = [*parts[2:], Binary(op, parts[0], parts[1])]
        (total,) = parts
        if not self._across:
            return total
        while half := total.dtype.lanes // 2:
            whole = (_named(total, body),)
            total = Binary(
                op, Shuffle(whole, tuple(range(half))), Shuffle(whole, tuple(range(half, 2 * half)))
            )
        return Binary(op, nest.initial or nest.load(nest.place, point), total)
