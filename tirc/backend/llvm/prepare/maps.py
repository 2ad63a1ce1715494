"""A nest without a reduction, as vector loops along its rows. A stencil does several rows at a time."""

from __future__ import annotations

from typing import Final

from tirc.arith import ZERO, Facts, Linear, Test, to_condition, to_expr
from tirc.backend.llvm.prepare.edges import Anchored, Edges, Stretch, decided
from tirc.backend.llvm.prepare.loops import Shape, int64, named, shifted, tile_loops
from tirc.backend.llvm.prepare.nest import Axis, Lanes, Nest, Point
from tirc.backend.llvm.prepare.prefetch import prefetches
from tirc.backend.llvm.prepare.sharing import rows_together
from tirc.backend.llvm.prepare.tiles import natural_lanes
from tirc.backend.llvm.unit import Options
from tirc.ir import INT64, Body, Expr, For, If, Let, Stmt, Var
from tirc.passes.hardware import DENSE_STRIDE

#: Rows shorter than this are left to LLVM, which interleaves them.
_SHORTEST_ROW: Final = 4
#: Anchored rows take much code. Past the first number of reads it is trimmed,
#: and past the second it would be too slow to compile.
_FEW_READS: Final = 20
_MOST_READS: Final = 52


def in_vectors(nest: Nest, options: Options) -> Body | None:
    *outer, vector = nest.axes
    if nest.place.stride(vector) != 1 or vector.extent < 2:
        return None
    if any(abs(place.stride(vector)) > DENSE_STRIDE for place in nest.reads.values()):
        return None
    if outer and vector.extent < _SHORTEST_ROW and nest.place.stride(outer[-1]) == vector.extent:
        return None
    width, edges = min(natural_lanes(nest, options), vector.extent), Edges(nest, vector)
    is_symbolic = any(var in nest.facts.sizes for var in vector.trips.vars)
    may_anchor = is_symbolic and _may_repeat(nest, vector) and len(nest.reads) <= _MOST_READS
    if may_anchor and (anchored := edges.anchored(width)):
        return _by_length(nest, width, anchored)
    columns = edges.stretches(width, aligned=True)
    # The few rows at an edge are not worth three loops with masks.
    return _Sweep(nest, width, columns, _all_masked(vector) if vector.limit else columns).body()


def _by_length(nest: Nest, width: int, anchored: Anchored) -> Body:
    """One version for rows that are long enough to be anchored, and one for the others."""
    vector, is_small = nest.axes[-1], len(nest.reads) <= _FEW_READS
    if is_small:
        wide = _Sweep(nest, width, anchored.thrifty, anchored.stretches)
    else:
        wide = _Sweep(nest, width, anchored.stretches, _all_masked(vector))
    is_one_vector = anchored.least - 1 <= width
    columns = _all_masked(vector._replace(limit=Linear(width)) if is_one_vector else vector)
    # Side by side, lanes past the end are computed, though they neither load nor store.
    narrow = _Sweep(nest, width, columns, columns, is_small and not nest.idle_lanes_may_fail)
    return (If(to_condition(Test(vector.trips - anchored.least), Facts()), wide.body(), narrow.body()),)


def _all_masked(vector: Axis) -> list[Stretch]:
    return [Stretch(ZERO, vector, {}, False)]


def _may_repeat(nest: Nest, axis: Axis) -> bool:
    """Whether tiles may overlap along `axis`."""
    return nest.own not in nest.mentions and not axis.parallel


class _Sweep:
    """Rows are cut into `columns`, or into `rare` ones at an edge whose height is not a constant."""

    def __init__(
        self, nest: Nest, width: int, columns: list[Stretch], rare: list[Stretch], shares_masked: bool = False
    ) -> None:
        self._nest, self._vector, self._width = nest, nest.axes[-1], width
        self._columns, self._rare = columns, rare
        #: Whether rows run side by side even under run-time masks.
        self._shares_masked = shares_masked

    def body(self) -> Body:
        nest, outer = self._nest, self._nest.axes[:-1]
        if not outer:
            return self.row({}, None, 1)
        return tile_loops(nest, outer[:-1], Shape({}), {}, lambda point, _: self.plane(point, outer[-1]))

    def plane(self, origin: Point, axis: Axis) -> Body:
        nest, edges = self._nest, Edges(self._nest, axis)
        together = rows_together(nest, axis, edges.interior)

        # Rather than leave rows to the slow code of the edge, the last tile does some again.
        overlap = edges.are_present and edges.interior is None and together > 1 and _may_repeat(nest, axis)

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
        """`count` neighbouring rows along `axis`. They run side by side, unless masks prevent it."""
        nest, vector = self._nest, self._vector

        def stretch(columns: Stretch) -> Body:
            lets: list[Stmt] = []
            start = self._short(columns.start, lets)
            value = decided(nest.value, {**(rows.truths if rows else {}), **columns.truths})

            def tile(point: Point, shape: Shape) -> Body:
                lanes, first = shape.lanes(vector), {**point, vector.var: start + point[vector.var]}
                if axis is None:
                    return self._computed(value, [first], lanes)
                if not lanes.masked or count == 1 or self._shares_masked:
                    points = [shifted(first, {axis: row}) for row in range(count)]
                    return self._computed(value, points, lanes)
                row = Var(axis.var.name, INT64)
                body = self._computed(value, [{**first, axis.var: first[axis.var] + Linear.of(row)}], lanes)
                return (For(row, int64(0), int64(count), body),)

            width = self._width if columns.axis.limit else min(self._width, columns.axis.extent)
            width = columns.tile or width
            shape = Shape({vector.var: width}, vector.var, width)
            if columns.axis.limit and not columns.is_interior and not columns.tile:
                padded = columns.axis._replace(limit=self._rounded_up(columns.axis.trips, width))
                return *lets, *tile_loops(nest, (padded,), shape._replace(masked=True), origin, tile)
            return *lets, *tile_loops(nest, (columns.axis,), shape, origin, tile)

        is_rare = rows and not rows.is_interior and rows.axis.limit
        stretches = self._rare if is_rare else self._columns
        return tuple(stmt for columns in stretches for stmt in stretch(columns))

    def _computed(self, value: Expr, points: list[Point], lanes: Lanes) -> Body:
        nest = self._nest
        body: list[Stmt] = [stmt for at in points for stmt in prefetches(nest, at)]
        values = [nest.evaluate(value, at, lanes, {}) for at in points]
        if self._shares_masked:  # LLVM shares no masked load across a store
            values = [named(it, body) for it in values]
        return *body, *(nest.store(it, at, lanes) for it, at in zip(values, points, strict=True))
