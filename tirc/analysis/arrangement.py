"""Where a temporary's elements go: along each axis, into the teeth of a comb or the slots of a ring."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from tirc.analysis.coordinates import Axis, Stretch, Temporary
from tirc.analysis.footprint import Comb
from tirc.analysis.layout import offset_multiple
from tirc.analysis.pairs import Touch
from tirc.analysis.regions import in_steps, spanning, typical
from tirc.analysis.wmma import starts_fragment
from tirc.arith import ONE, ZERO, Facts, Linear
from tirc.arith.linear import row_major
from tirc.ir.wmma import is_fragment


class Ring(NamedTuple):
    slots: int

    @property
    def count(self) -> Linear:  # type: ignore[override]
        return Linear(self.slots)

    def position(self, value: Linear, facts: Facts) -> Linear:
        return facts.modulo(value, self.slots)


class Arrangement(NamedTuple):
    """For each of `axes`, where its values go; None leaves them as they are."""

    temporary: Temporary
    axes: list[Axis]
    moves: list[Comb | Ring | None]

    @property
    def shape(self) -> tuple[Linear, ...]:
        return tuple(
            prod((move.count for _, move in self._of(number)), start=ONE) if self.changes(number) else extent
            for number, extent in enumerate(self.temporary.shape)
        )

    @property
    def elements(self) -> int:
        """About how many, if sizes are symbolic."""
        return prod(typical(extent, self.temporary.site.facts) for extent in self.shape)

    def changes(self, dimension: int) -> bool:
        return any(
            move and axis.dimension == dimension for axis, move in zip(self.axes, self.moves, strict=True)
        )

    def moved(self, dimension: int, old: Linear, facts: Facts) -> Linear:
        """The new index of the element that had the index `old` in `dimension`."""
        if not self.changes(dimension):
            return old
        new = ZERO
        for axis, move in self._of(dimension):
            digit, old = (old, ZERO) if axis.stride == ONE else facts.divmod(old, axis.stride)
            has_gaps = isinstance(move, Comb) and move.has_gaps
            new = new * move.count + move.position(in_steps(digit, facts) if has_gaps else digit, facts)
        return facts.recombine(new)

    def numbered(self, touch: Touch) -> Touch:
        """`touch` with one index: the element's number in the new buffer."""
        facts, old = touch
        new = [self.moved(dimension, index, facts) for dimension, index in enumerate(old)]
        return Touch(facts, (facts.recombine(row_major(new, self.shape)),))

    def starts(self, stretch: Stretch) -> list[Linear | None]:
        """In each dimension, where the stretch now starts, or None if it is no longer side by side."""
        facts, indices = stretch.touch
        starts = []
        for number, (old, var) in enumerate(zip(indices, stretch.along, strict=True)):
            start = self.moved(number, old, facts) - (ZERO if var is None else Linear.of(var))
            starts.append(start if start.vars.isdisjoint(stretch.along) else None)
        return starts

    @property
    def keeps_stretches(self) -> bool:
        return all(map(self._keeps, self.temporary.stretches))

    def _keeps(self, stretch: Stretch) -> bool:
        facts, starts = stretch.touch.facts, [it for it in self.starts(stretch) if it is not None]
        if len(starts) < len(stretch.along) or stretch.window is None:
            return len(starts) == len(stretch.along)
        if is_fragment(self.temporary.storage) and len(starts) > 1:
            return starts_fragment(starts, self.shape, facts)
        return facts.modulo(row_major(starts, self.shape), offset_multiple(stretch.window)) == ZERO

    def _of(self, dimension: int) -> list[tuple[Axis, Comb | Ring]]:
        pairs = zip(self.axes, self.moves, strict=True)
        return [
            (axis, move or spanning(ZERO, axis.extent)) for axis, move in pairs if axis.dimension == dimension
        ]
