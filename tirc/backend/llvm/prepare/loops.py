"""The loops over a nest's tiles.

Where the extent is constant, the last tile along an axis is just smaller, or the rows of a reduction are
dealt out evenly. Where it is not, whole tiles are followed by tiles of one register, and the lanes past the
limit are masked.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final, NamedTuple

from tirc.arith import ZERO, Linear, to_expr
from tirc.backend.llvm.prepare.nest import Axis, Lanes, Nest, Point
from tirc.ir import INT64, REDUCE, Attr, Body, Const, Expr, For, Let, LoopKind, Stmt, Str, Var
from tirc.passes.hardware import even_tiles


class Shape(NamedTuple):
    """The points that a tile covers along each axis, by its variable; 1 if it is not there."""

    sizes: Mapping[Var, int]
    #: The axis of the lanes, and how many fill a register.
    vector: Var | None = None
    width: int = 1
    masked: bool = False

    def size(self, axis: Axis) -> int:
        return self.sizes.get(axis.var, 1)

    def with_size(self, axis: Axis, size: int) -> Shape:
        return self._replace(sizes={**self.sizes, axis.var: size})

    def lanes(self, vector: Axis, offset: int = 0) -> Lanes:
        """Those of the register that starts at `offset`."""
        return Lanes(vector, min(self.width, self.size(vector) - offset), self.masked)


_SCALAR: Final = Lanes(Axis(Var("lane", INT64), 1), 1)


def int64(value: int) -> Const:
    return Const(value, INT64)


def scoped(body: Body) -> Body:
    """What `body` declares ends with it."""
    return (Attr(int64(0), "scope", Str("tile"), body),)


def shifted(point: Point, offsets: Mapping[Axis, int]) -> Point:
    return {**point, **{axis.var: point[axis.var] + offset for axis, offset in offsets.items()}}


def named(value: Expr, body: list[Stmt]) -> Expr:
    var = Var("v", value.dtype, exact=value.exact)
    body.append(Let(var, value))
    return var


def tile_loops(
    nest: Nest, axes: tuple[Axis, ...], shape: Shape, point: Point, body: Callable[[Point, Shape], Body]
) -> Body:
    """Loops over the tiles along `axes`. `body` is given the first point of one, and its shape."""
    if not axes:
        return body(point, shape)
    axis, size = axes[0], shape.size(axes[0])

    def loop(start: Linear, count: Linear, tile: Shape) -> For:
        var = Var(axis.var.name, INT64)
        inner = tile_loops(
            nest, axes[1:], tile, {**point, axis.var: start + Linear.of(var) * tile.size(axis)}, body
        )
        kind = LoopKind.PARALLEL if axis.parallel else LoopKind.SERIAL
        attrs = ((REDUCE, 1),) if axis.licensed else ()
        return For(var, int64(0), to_expr(count, nest.facts, INT64), inner, kind, attrs=attrs)

    if nest.reducing and axis.limit is None and axis in nest.spatial and axis.var is not shape.vector:
        first, loops = 0, []
        for times, rows in even_tiles(axis.extent, size):
            loops.append(loop(Linear(first), Linear(times), shape.with_size(axis, rows)))
            first += times * rows
        return tuple(loops)
    count, spare = nest.facts.divmod(axis.trips, size)
    whole = loop(ZERO, count, shape)
    if spare == ZERO:
        return (whole,)
    if spare.value is not None and (axis.var is not shape.vector or nest.place.stride(axis)):
        last = {**point, axis.var: count * size}
        return whole, *tile_loops(nest, axes[1:], shape.with_size(axis, spare.value), last, body)
    if axis.var is not shape.vector:
        return whole, loop(count * size, spare, shape.with_size(axis, 1))
    registers = nest.facts.divide(spare + (shape.width - 1), shape.width)
    return whole, loop(count * size, registers, shape.with_size(axis, shape.width)._replace(masked=True))


def whole_tiles(nest: Nest, axes: tuple[Axis, ...], shape: Shape) -> tuple[Nest, list[Nest]]:
    """The part of `nest` that whole tiles fill along `axes`, and what must run after it."""
    rests = []
    for axis in axes:
        if nest.facts.modulo(axis.trips, shape.size(axis)) != ZERO:
            nest, rest = nest.split(axis, shape.size(axis))
            rests.append(rest)
    return nest, rests[::-1]


def plain(nest: Nest) -> Body:
    """Scalar loops."""
    nest, last = nest.parted()

    def each_place(point: Point, shape: Shape) -> Body:
        def step(at: Point, _: Shape) -> Body:
            return (nest.store(nest.evaluate(nest.value, at, _SCALAR, {}), at),)

        first = () if nest.initial is None else (nest.store(nest.initial, point),)
        return (*first, *tile_loops(nest, nest.reducing, shape, point, step))

    return tile_loops(nest, nest.spatial, Shape({}), {}, each_place) + (plain(last) if last else ())
