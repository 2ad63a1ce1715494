"""What a cache surely holds: the elements that were written to it, and the reads that follow a write."""

from __future__ import annotations

from collections.abc import Sequence

from tirc.analysis.access import Access
from tirc.analysis.dependence import common_loops, runs_first
from tirc.analysis.image import covers, image, plainly_reaches
from tirc.analysis.pairs import Touch
from tirc.arith import Facts, Formula
from tirc.arith.linear import junction


def touched(accesses: Sequence[Access], point: Touch, entry: Facts) -> Formula | None:
    """Exactly when `accesses` touch `point` in one run of the code after `entry`, if that is known."""
    conditions: list[Formula | None] = []
    needed: list[Access] = []
    for access in sorted(accesses, key=lambda it: len(it.facts.guards)):
        if not any(_includes(other, access, entry) for other in needed):
            needed.append(access)
            source = _sure(access, entry)
            conditions.append(source and image(source, point, entry.scope))
            if conditions[-1] is True:
                return True
    known = [condition for condition in conditions if condition is not None]
    return junction("or", known) if len(known) == len(conditions) else None


def _sure(access: Access, entry: Facts) -> Touch | None:
    """The access, if its loops and guards alone say when it happens."""
    facts = access.facts.forget_memory()
    return Touch(facts, access.indices) if access.certain and facts.doubts == entry.doubts else None


def _includes(a: Access, b: Access, entry: Facts) -> bool:
    """Whether `b` touches only what `a` does, as a reduction's init does beside its update."""
    same = a.indices == b.indices and a.facts.domains == b.facts.domains
    return same and _sure(a, entry) is not None and set(a.facts.guards) <= set(b.facts.guards)


def follows(later: Access, earlier: Access, entry: Facts) -> bool:
    """Whether `earlier` surely has touched each element before `later` does, since `entry`."""
    source = _sure(earlier, entry)
    if source is None or not runs_first(earlier, later) or later.place.frame is not earlier.place.frame:
        return False
    common = {loop.var for loop in common_loops(earlier, later)} - entry.scope
    if not common:
        return covers(earlier, later, entry)
    # It may do so in this iteration of their common loops, or in the first of those that its indices ignore.
    moving = {var for index in earlier.indices for var in index.vars}
    point = Touch(later.facts, later.indices)
    return any(plainly_reaches(source, point, entry.scope | same) for same in (common & moving, common))
