"""A nest without a reduction, as vector loops along its rows. A stencil does several rows at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from tirc.backend.llvm.memory import DENSE_STRIDE
from tirc.backend.llvm.prepare.edges import Edges, Stretch, decided
from tirc.backend.llvm.prepare.loops import Shape, shifted, tile_loops
from tirc.backend.llvm.prepare.nest import Axis, Nest, Point
from tirc.backend.llvm.prepare.sharing import rows_together
from tirc.backend.llvm.prepare.tiles import natural_lanes
from tirc.backend.llvm.unit import Options
from tirc.ir import Body, Expr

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
        return sweep.row({}, None, 1, {})
    return tile_loops(nest, tuple(outer[:-1]), Shape({}), {}, lambda point, _: sweep.plane(point, outer[-1]))


class _Sweep:
    def __init__(self, nest: Nest, vector: Axis, width: int) -> None:
        self._nest, self._vector, self._width = nest, vector, width
        self._columns = Edges(nest, vector).stretches(width, aligned=True)

    def plane(self, origin: Point, axis: Axis) -> Body:
        nest, edges = self._nest, Edges(self._nest, axis)
        together = rows_together(nest, axis, edges.interior)

        def stretch(rows: Stretch) -> Body:
            def tile(point: Point, shape: Shape) -> Body:
                return self.row(_from(point, rows), axis, shape.size(axis), rows.truths)

            shape = Shape({axis.var: together if rows.is_interior else 1})
            return tile_loops(nest, (rows.axis,), shape, origin, tile)

        return tuple(stmt for rows in edges.stretches(together, aligned=False) for stmt in stretch(rows))

    def row(self, origin: Point, axis: Axis | None, count: int, truths: Mapping[Expr, bool]) -> Body:
        """`count` neighbouring rows along `axis`, side by side."""
        nest, vector = self._nest, self._vector

        def stretch(columns: Stretch) -> Body:
            value = decided(nest.value, {**truths, **columns.truths})

            def tile(point: Point, shape: Shape) -> Body:
                lanes, first = shape.lanes(vector), _from(point, columns)
                rows = [first] if axis is None else [shifted(first, {axis: row}) for row in range(count)]
                return tuple(nest.store(nest.evaluate(value, at, lanes, {}), at, lanes) for at in rows)

            width = self._width if columns.axis.limit else min(self._width, columns.axis.extent)
            shape = Shape({vector.var: width}, vector.var, width)
            if columns.axis.limit and not columns.is_interior:
                whole = nest.facts.divide(columns.axis.trips + width - 1, width) * width
                padded = columns.axis._replace(limit=whole)
                return tile_loops(nest, (padded,), shape._replace(masked=True), origin, tile)
            return tile_loops(nest, (columns.axis,), shape, origin, tile)

        return tuple(stmt for columns in self._columns for stmt in stretch(columns))


def _from(point: Point, stretch: Stretch) -> Point:
    return {**point, stretch.axis.var: point[stretch.axis.var] + stretch.start}
