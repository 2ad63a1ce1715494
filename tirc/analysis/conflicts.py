"""How far apart two elements of a temporary can lie if they need places of their own.

Elements x and y conflict if y is written after a write of x and before a read of x. They also
conflict if two iterations of a loop that is not serial touch them, and one of those writes.

If every conflict that has no distance along the earlier axes is less than `m` apart along the next,
then that axis may wrap at `m`, and conflicting elements still differ along some axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Final, Literal, NamedTuple

from tirc.analysis.access import Access
from tirc.analysis.coordinates import Axis, Temporary
from tirc.analysis.pairs import Touch
from tirc.analysis.timeline import is_concurrent
from tirc.arith.sets import Instance, System, solve
from tirc.ir import For, While

if TYPE_CHECKING:
    import islpy

#: With more pairs of a write and an access than this, the question is not asked.
_MAX_PAIRS: Final = 400
#: A ring only saves memory, so isl gets fewer steps for it than for a proof.
_MAX_STEPS: Final = 500_000


class _Use(NamedTuple):
    access: Access
    touch: Touch


class Conflicts:
    """The distances x - y of all conflicts, axis by axis."""

    def __init__(self, distances: islpy.Set) -> None:
        self._distances = distances

    @staticmethod
    def of(temporary: Temporary, axes: Sequence[Axis]) -> Conflicts | None:
        """None if there is too much to work out."""
        uses = {}
        for number, access in enumerate(temporary.accesses):
            touch = Touch(axes[0].values[number][0], tuple(axis.values[number][1] for axis in axes))
            uses[access.site.order, access.writes, touch] = _Use(access, touch)
        writes = [use for use in uses.values() if use.access.writes]
        if not writes or len(writes) * len(uses) > _MAX_PAIRS:
            return None
        finder = _Finder(temporary, list(uses.values()))
        distances = solve(lambda: _union([finder.distances(write) for write in writes]), _MAX_STEPS)
        return None if distances is None else Conflicts(distances)

    def spread(self, axis: int, level: Sequence[int]) -> int | None:
        """The slots that `axis` needs, for the conflicts that have no distance along the axes `level`."""
        from islpy import dim_type

        def greatest() -> int | None:
            points = self._distances
            for other in level:
                points = points.fix_val(dim_type.set, other, 0)
            if points.is_empty():
                return 1
            ends = points.dim_min_val(axis), points.dim_max_val(axis)
            return (
                max(abs(int(end.to_str())) for end in ends) + 1 if all(it.is_int() for it in ends) else None
            )

        return solve(greatest)


def _union(sets: Sequence[islpy.Set]) -> islpy.Set:
    return reduce(lambda a, b: a.union(b), sets).coalesce()


class _Finder:
    def __init__(self, temporary: Temporary, uses: list[_Use]) -> None:
        self.uses = uses
        self.outside = temporary.site.facts.scope
        self.depth = len(temporary.site.path)

    def distances(self, write: _Use) -> islpy.Set:
        """To each element that conflicts with one that `write` stores."""
        from islpy import dim_type

        earlier = [self._reached(write, use, "before") for use in self.uses if use.access.writes]
        later = [self._reached(write, use, "after") for use in self.uses if not use.access.writes]
        found = [_union(earlier).intersect(_union(later))] if later else []
        found += [
            self._reached(write, use, "beside")
            for use in self.uses
            if any(map(is_concurrent, self._common(write.access, use.access)))
        ]
        points = _union(found) if found else earlier[0].subtract(earlier[0])
        return points.project_out(dim_type.set, 0, points.dim(dim_type.set) - len(write.touch.indices))

    def _reached(self, write: _Use, other: _Use, when: Literal["before", "after", "beside"]) -> islpy.Set:
        """Each instance of `write`, with the distance to what an instance of `other` touches `when` it."""
        system = System(self.outside)
        mine, theirs = system.instance(write.touch.facts), system.instance(other.touch.facts)
        kept = [mine.name(var) for var, domain in write.touch.facts.domains.items() if domain.full]
        for x, y in zip(other.touch.indices, write.touch.indices, strict=True):
            kept.append(distance := system.unknown())
            system.require(f"{distance} + {mine.form(y)} = {theirs.form(x)}")
        a, b = write.access, other.access
        at_once = a.site.order == b.site.order and (b.writes or not (a.definite and b.definite))
        around = self._common(a, b)
        if when == "before":
            system.require(_may_precede(theirs, mine, around, at_once or b.site.order < a.site.order))
        elif when == "after":
            system.require(_may_precede(mine, theirs, around, at_once or a.site.order < b.site.order))
        else:
            system.require(_side_by_side(mine, theirs, around))
        return system.to_set(kept)

    def _common(self, a: Access, b: Access) -> list[For | While]:
        """The loops around both, while the temporary lives. A `while` reads its condition in every round."""
        first, second = ((*it.site.path[self.depth :], it.site.stmt) for it in (a, b))
        pairs = zip(first, second, strict=False)
        shared = [
            x for x, y in pairs if x is y and (isinstance(x, While) or x not in (first[-1], second[-1]))
        ]
        return [stmt for stmt in shared if isinstance(stmt, For | While)]


def _may_precede(first: Instance, second: Instance, loops: Sequence[For | While], tie: bool) -> str:
    condition = "true" if tie else "false"
    for loop in loops[::-1]:
        if isinstance(loop, While):
            condition = "true"
            continue
        x, y = first.name(loop.var), second.name(loop.var)
        ahead = f"{x} != {y}" if loop.is_concurrent else f"{x} {'<' if loop.step > 0 else '>'} {y}"
        condition = f"({ahead} or ({x} = {y} and {condition}))"
    return condition


def _side_by_side(first: Instance, second: Instance, loops: Sequence[For | While]) -> str:
    """That the outermost loop in which the instances differ is not serial."""
    condition = "false"
    for loop in loops[::-1]:
        if isinstance(loop, For):
            x, y = first.name(loop.var), second.name(loop.var)
            same = f"({x} = {y} and {condition})"
            condition = f"({x} != {y} or {same})" if loop.is_concurrent else same
    return condition
