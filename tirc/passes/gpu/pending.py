"""Which earlier accesses a new one may meet, found without a look at each.

Unrolled code repeats an access with other constants, as in `B[t, 0]`, `B[t, 1]` and so on. Those are a
*family*, and one question settles it. Families are filed by the addresses that they span, so that those
far from each other need no question at all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from tirc.analysis.access import Access, common_unit
from tirc.analysis.pairs import Touch, align, merge_offsets


@dataclass(frozen=True, eq=False)
class Family:
    """`cover` touches all that its members do, and they stay within the addresses `low` to `high`."""

    cover: Touch
    low: int
    high: int


def families_of(group: Sequence[Access]) -> dict[Access, Family]:
    """`group` are accesses to one storage."""
    kinds: dict[Hashable, dict[Access, Touch]] = {}
    for access, touch in zip(group, align(group), strict=True):
        kinds.setdefault((access.writes, touch.motion), {})[access] = touch
    families: dict[Access, Family] = {}
    unit = common_unit(group)
    for members in kinds.values():
        ends = [end for facts, at in (it.flat(unit) for it in members) for end in facts.bounds(at)]
        (cover,) = merge_offsets(list(members.values()))
        families |= dict.fromkeys(members, Family(cover, min(ends), max(ends)))
    return families


class _Shelf:
    """Families by address. One that spans under 2**level lies in the bin of that size where it starts."""

    def __init__(self) -> None:
        self._levels: dict[int, dict[int, list[Family]]] = {}

    def add(self, family: Family) -> None:
        level = (family.high - family.low).bit_length()
        self._levels.setdefault(level, {}).setdefault(family.low >> level, []).append(family)

    def overlapping(self, other: Family) -> Iterator[Family]:
        for level, bins in self._levels.items():
            first, last = (other.low >> level) - 1, other.high >> level
            for number in range(first, last + 1) if last - first < len(bins) else bins:
                yield from (
                    it for it in bins.get(number, ()) if it.low <= other.high and other.low <= it.high
                )


class Pending:
    """The `accesses` since the last barrier."""

    def __init__(self, families: dict[Access, Family], accesses: Iterable[Access] = ()) -> None:
        self.accesses: list[Access] = []
        self._families = families
        self._members: dict[Family, list[Access]] = {}
        self._shelves: dict[Hashable, _Shelf] = {}
        self.extend(accesses)

    def extend(self, accesses: Iterable[Access]) -> None:
        for access in accesses:
            if (family := self._families[access]) not in self._members:
                self._shelves.setdefault((access.storage, access.writes), _Shelf()).add(family)
            self._members.setdefault(family, []).append(access)
            self.accesses.append(access)

    def clashes(
        self, seconds: Iterable[Access], may_meet: Callable[[Family, Family], bool]
    ) -> Iterator[tuple[Access, Access]]:
        """Each with one of `seconds`, if at least one of the two writes and their families `may_meet`."""
        for second in seconds:
            own = self._families[second]
            for writes in (True, False) if second.writes else (True,):
                shelf = self._shelves.get((second.storage, writes))
                for family in shelf.overlapping(own) if shelf else ():
                    if may_meet(family, own):
                        yield from ((first, second) for first in self._members[family])
