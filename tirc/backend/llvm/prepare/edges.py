"""Cutting an axis of a nest into its edges, where guards matter, and its interior, where they do not.

    y[j] = (x[j - 1] if 1 <= j else 0) + (x[j + 1] if j < 55 else 0)          for j in range(56)

With 16 lanes the stretches are 0:16, 16:48 and 48:56. Only the first and the last need masks.
If the 56 is a symbolic n, the last is *anchored* at n - 16 and does some points again. Its masks are then
constants too.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final, NamedTuple

from tirc.arith import ONE, ZERO, Facts, Linear, Test
from tirc.arith.algebra import evaluate
from tirc.backend.llvm.prepare.nest import Axis, Nest
from tirc.ir import Binary, Const, Expr, Not, Select
from tirc.ir.build import FALSE, TRUE, negate
from tirc.ir.walk import subexprs
from tirc.passes.split_edges import typical_point

#: An edge of up to this many tiles is written out, so that its guards are constants.
_PEELED: Final = 2


class Stretch(NamedTuple):
    """`axis` counts from `start`, and throughout it the comparisons in `truths` have those values."""

    start: Linear
    axis: Axis
    truths: Mapping[Expr, bool]
    is_interior: bool
    #: The size of the tiles that fill it exactly, if it is anchored.
    tile: int | None = None


class Anchored(NamedTuple):
    """Stretches of whole tiles that cover the axis, if it has at least `least` points."""

    least: int
    stretches: list[Stretch]
    #: The same in more code: the last tile has half the size where that is enough.
    thrifty: list[Stretch]


class Edges:
    def __init__(self, nest: Nest, axis: Axis) -> None:
        self._axis, self._facts = axis, nest.facts
        #: The comparisons that move with this axis alone, each as a form that is at least 0 where it holds.
        self._forms: dict[Expr, Linear] = {}
        others, fresh = {it.var for it in nest.axes} - {axis.var}, Facts()
        nodes = dict.fromkeys(subexprs(nest.value)) if axis.var in nest.mentions else {}
        for node in nodes:
            if isinstance(node, Binary) and node.op in ("<", "<=", ">", ">=") and node.exact:
                test = fresh.formula(node)
                if isinstance(test, Test) and test.op == ">=" and others.isdisjoint(test.form.vars):
                    slope = test.form.slope(axis.var)
                    if slope is not None and slope.value and not fresh.may_divide_by_zero(node):
                        self._forms[node] = test.form
        self._usual: dict[Expr, bool] = {}
        #: The first point at which each has its usual value, or else the point after the last.
        self._starts: dict[Expr, Linear] = {}
        self._stops: dict[Expr, Linear] = {}
        self._low, self._high = ZERO, axis.trips
        if self._forms:
            self._find_interior()

    def _find_interior(self) -> None:
        """It is where each comparison has the value that it has in the middle."""
        var, facts = self._axis.var, self._facts
        middle = typical_point(facts)
        middle[var] = (evaluate(self._axis.trips, middle) or 0) // 2
        for node, form in self._forms.items():
            self._usual[node] = holds = (evaluate(form, middle) or 0) >= 0
            form = form if holds else -form - 1
            if form.terms[var] > 0:
                self._starts[node] = facts.threshold(form, var)
                self._low = facts.extreme("max", self._low, self._starts[node])
            else:
                self._stops[node] = facts.threshold(form, var)
                self._high = facts.extreme("min", self._high, self._stops[node])

    @property
    def are_present(self) -> bool:
        return bool(self._forms)

    @property
    def interior(self) -> int | None:
        """The number of points in it, if that is constant."""
        return (self._high - self._low).value

    def stretches(self, size: int, *, aligned: bool = False, overlap: bool = False) -> list[Stretch]:
        """Tiles of `size` fill the interior. `aligned` ones start at multiples of it.

        With `overlap`, the interior is any length of at least one tile, or else empty.
        """
        facts, trips = self._facts, self._axis.trips
        if not self._forms:
            return [Stretch(ZERO, self._axis, {}, True)]
        unit = size if aligned else 1
        low = facts.extreme("min", facts.divide(self._low + unit - 1, unit) * unit, trips)
        room = facts.extreme("max", self._high - low, ZERO)
        length = facts.divide(room, size) * size
        length = facts.extreme("min", room, length * 2) if overlap else length
        interior = [Stretch(low, self._counting(length), self._usual, True)] if length != ZERO else []
        return [*self._edge(ZERO, low, unit), *interior, *self._edge(low + length, trips, unit)]

    def anchored(self, size: int) -> Anchored | None:
        """One tile at each end and the interior between them, if no edge is wider than half a tile."""
        facts, trips = self._facts, self._axis.trips
        widths = [*self._starts.values(), *(trips - stop for stop in self._stops.values())]
        margins = range(1, size // 2 + 1)
        margin = next((it for it in margins if all(facts.nonnegative(-width + it) for width in widths)), None)
        if not widths or margin is None:
            return None

        def end(start: Linear, tile: int, count: Linear, far_away: Mapping[Expr, Linear]) -> Stretch:
            truths = {node: self._usual[node] for node in far_away}
            return Stretch(start, self._counting(count * tile), truths, False, tile)

        def last(tile: int, count: Linear) -> Stretch:
            return end(trips - tile, tile, count, self._starts)

        def inner(start: Linear, count: Linear) -> Stretch:
            return Stretch(start, self._counting(count * size), self._usual, True, size)

        least, half = size + margin, (size + 1) // 2
        between, spare = facts.divmod(trips - least, size)  # `spare + margin` points are left for the end
        before = [end(ZERO, size, ONE, self._stops), inner(Linear(size), between)]
        if margin > 1:  # that may be more than a tile
            # It lies clear of the first edge, since it runs only if there are over two tiles of points.
            extra = inner(trips - least, facts.divide(spare + margin - 1, size))
            stretches = [*before, extra, last(size, ONE)]
            return Anchored(least, stretches, stretches)
        needs_all = facts.divide(spare, half)  # 0 or 1
        thrifty = [*before, last(size, needs_all), last(half, ONE - needs_all)]
        return Anchored(least, [*before, last(size, ONE)], thrifty)

    def _counting(self, length: Linear) -> Axis:
        if length.value is None:
            return self._axis._replace(limit=length)
        return self._axis._replace(extent=length.value, limit=None)

    def _edge(self, start: Linear, stop: Linear, unit: int) -> list[Stretch]:
        length = (stop - start).value
        if length is None or length > _PEELED * unit or (unit == 1 and length > 1 and not start.terms):
            return self._runs(start, stop)
        return [self._stretch(start + at, start + min(at + unit, length)) for at in range(0, length, unit)]

    def _runs(self, start: Linear, stop: Linear) -> list[Stretch]:
        """Rows that only the last tile of the interior left over need no guards either."""
        if not all((gap.value or 0) > 0 for gap in (self._high - start, stop - self._high)):
            return [self._stretch(start, stop)]
        return [self._stretch(start, self._high), self._stretch(self._high, stop)]

    def _stretch(self, start: Linear, stop: Linear) -> Stretch:
        truths = {}
        for node, form in self._forms.items():
            slope, rest = form.terms[self._axis.var], form.factor(self._axis.var)[1]
            ends = [rest + at * slope for at in (start, stop - 1)]
            if all(map(self._facts.nonnegative, ends)):
                truths[node] = True
            elif all(self._facts.nonnegative(-end - 1) for end in ends):
                truths[node] = False
        return Stretch(start, self._counting(stop - start), truths, False)


def decided(value: Expr, truths: Mapping[Expr, bool]) -> Expr:
    """`value` without the choices that `truths` make."""
    done: dict[Expr, Expr] = {node: TRUE if holds else FALSE for node, holds in truths.items()}

    def visit(node: Expr) -> Expr:
        if node not in done:
            done[node] = _folded(node, [visit(arg) for arg in node.args]) if node.args else node
        return done[node]

    return visit(value) if truths else value


def _folded(node: Expr, args: list[Expr]) -> Expr:
    match node, args:
        case Select(), [Const(holds), then, otherwise]:
            return then if holds else otherwise
        case Not(), [Const() as known]:
            return negate(known)
        case (Binary("and" | "or" as op), [Const(holds) as known, other]) | (
            Binary("and" | "or" as op),
            [other, Const(holds) as known],
        ) if other.exact or known is args[0]:
            return other if bool(holds) == (op == "and") else known
    return node.with_args(tuple(args))
