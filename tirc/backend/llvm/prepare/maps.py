"""A nest without a reduction, as vector loops along its rows. A stencil does several rows at a time."""

from __future__ import annotations

from typing import Final

from tirc.arith import ZERO, Linear, to_expr
from tirc.backend.llvm.memory import DENSE_STRIDE
from tirc.backend.llvm.prepare.edges import Edges, Stretch, decided
from tirc.backend.llvm.prepare.loops import Shape, int64, shifted, tile_loops
from tirc.backend.llvm.prepare.nest import Axis, Nest, Point
from tirc.backend.llvm.prepare.prefetch import prefetches
from tirc.backend.llvm.prepare.sharing import rows_together
from tirc.backend.llvm.prepare.tiles import natural_lanes
from tirc.backend.llvm.unit import Options
from tirc.ir import INT64, Body, For, Let, Stmt, Var

#: Rows shorter than this are left to LLVM, which interleaves them.
_SHORTEST_ROW: Final = 4


def in_vectors(nest: Nest, options: Options) -> Body | None:
    *outer, vector = nest.axes
    if nest.place.stride(vector) != 1 or vector.extent < 2:
        return None
    if any(abs(place.stride(vector)) > DENSE_STRIDE for place in nest.reads.values()):
        return None
    if outer and vector.extent < _SHORTEST_ROW and nest.place.stride(outer[-1]) == vector.extent:
        return None
    sweep = _Sweep(nest, vector, min(natural_lanes(nest, options), vector.extent))
    if not outer:
        return sweep.row({}, None, 1)
    return tile_loops(nest, tuple(outer[:-1]), Shape({}), {}, lambda point, _: sweep.plane(point, outer[-1]))


class _Sweep:
    def __init__(self, nest: Nest, vector: Axis, width: int) -> None:
        self._nest, self._vector, self._width = nest, vector, width
        self._columns = Edges(nest, vector).stretches(width, aligned=True)

    def plane(self, origin: Point, axis: Axis) -> Body:
        nest, edges = self._nest, Edges(self._nest, axis)
        together = rows_together(nest, axis, edges.interior)

        # Rather than leave rows to the slow code of the edge, the last tile does some again.
        overlap = edges.are_present and edges.interior is None and together > 1
        overlap = overlap and nest.own not in nest.mentions and not axis.parallel

        def stretch(rows: Stretch) -> Body:
            lets: list[Stmt] = []
            start, size = self._short(rows.start, lets), together if rows.is_interior else 1
            counted, last = rows.axis, None
            if overlap and rows.is_interior:
                length = self._short(counted.trips, lets)
                counted, last = counted._replace(limit=self._rounded_up(length, size)), length - size

            def tile(point: Point, shape: Shape) -> Body:
                first: list[Stmt] = []
                at = point[axis.var] if last is None else nest.facts.extreme("min", point[axis.var], last)
                at = start + (at if last is None else self._short(at, first))
                return *first, *self.row({**point, axis.var: at}, axis, shape.size(axis), rows)

            return *lets, *tile_loops(nest, (counted,), Shape({axis.var: size}), origin, tile)

        return tuple(stmt for rows in edges.stretches(together, overlap=overlap) for stmt in stretch(rows))

    def _short(self, form: Linear, body: list[Stmt]) -> Linear:
        """`form` under a name, since every index will repeat it."""
        if form.value is not None:
            return form
        body.append(Let(var := Var("first", INT64), to_expr(form, self._nest.facts, INT64)))
        return Linear.of(var)

    def _rounded_up(self, length: Linear, size: int) -> Linear:
        return self._nest.facts.divide(length + size - 1, size) * size

    def row(self, origin: Point, axis: Axis | None, count: int, rows: Stretch | None = None) -> Body:
        """`count` neighbouring rows along `axis`. They run side by side, except under run-time masks."""
        nest, vector = self._nest, self._vector

        def stretch(columns: Stretch) -> Body:
            lets: list[Stmt] = []
            start = self._short(columns.start, lets)
            value = decided(nest.value, {**(rows.truths if rows else {}), **columns.truths})

            def tile(point: Point, shape: Shape) -> Body:
                lanes, first = shape.lanes(vector), {**point, vector.var: start + point[vector.var]}

                def computed(points: list[Point]) -> Body:
                    stores = (nest.store(nest.evaluate(value, at, lanes, {}), at, lanes) for at in points)
                    return *(stmt for at in points for stmt in prefetches(nest, at)), *stores

                if axis is None:
                    return computed([first])
                if not lanes.masked or count == 1:
                    return computed([shifted(first, {axis: row}) for row in range(count)])
                row = Var(axis.var.name, INT64)
                body = computed([{**first, axis.var: first[axis.var] + Linear.of(row)}])
                return (For(row, int64(0), int64(count), body),)

            width = self._width if columns.axis.limit else min(self._width, columns.axis.extent)
            shape = Shape({vector.var: width}, vector.var, width)
            if columns.axis.limit and not columns.is_interior:
                padded = columns.axis._replace(limit=self._rounded_up(columns.axis.trips, width))
                return *lets, *tile_loops(nest, (padded,), shape._replace(masked=True), origin, tile)
            return *lets, *tile_loops(nest, (columns.axis,), shape, origin, tile)

        # The few rows at an edge are not worth three loops.
        is_rare = bool(rows and not rows.is_interior and rows.axis.limit and vector.limit)
        stretches = [Stretch(ZERO, vector, {}, False)] if is_rare else self._columns
        return tuple(stmt for columns in stretches for stmt in stretch(columns))
