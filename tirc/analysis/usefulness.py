"""Which statements a function could do without.

A statement is needed if it does more than store to a temporary, if it may fail, or if a needed
statement uses what it stores or declares, or stands inside it. A store is not needed for a read
that comes before it, or that comes after another store has replaced all that it wrote.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import Final

from tirc.analysis.access import Access, Accesses, Site, is_thread
from tirc.analysis.bounds import check, limits
from tirc.analysis.image import covers, plainly_reaches
from tirc.analysis.pairs import align
from tirc.arith import Linear, Test
from tirc.ir import (
    Alloc,
    Assert,
    Attr,
    Buffer,
    For,
    If,
    Jump,
    Store,
    Var,
    While,
)
from tirc.ir.walk import declared, has_effects, names_of

#: How many later stores are tried as the one that replaces a store, and how many reads must see that one.
_LOOKAHEAD: Final = 8
#: With more accesses of the storage than this between two stores, the first is kept.
_MAX_BETWEEN: Final = 256


class Usefulness:
    def __init__(self, accesses: Accesses) -> None:
        self.accesses = accesses
        #: By a statement's order: what it reads and writes itself, the statement around it, and the order
        #: of the last one inside it.
        self.made: dict[int, list[Access]] = {}
        self.parents: dict[int, Site] = {}
        self.ends: dict[int, int] = {}
        self._divides = {
            site.order
            for site, division, facts in accesses.divisions
            if facts.reduce(Test(facts.value(division.b), "!=")) is not True
        }
        self._in_bounds: dict[int, bool] = {}
        for access in accesses.all:
            self.made.setdefault(access.site.order, []).append(access)
        open_sites: list[Site] = []
        for site in accesses.sites:
            del open_sites[len(site.path) :]
            if open_sites:
                self.parents[site.order] = open_sites[-1]
            open_sites.append(site)
            self.ends |= dict.fromkeys((it.order for it in open_sites), site.order)

    def is_private(self, storage: Buffer) -> bool:
        """Whether `storage` is a temporary, and each access of it is known."""
        accesses = self.accesses
        site = accesses.declarations.get(storage)
        return site is not None and storage not in accesses.escapes and accesses.owners(storage) == site.loops

    def acts(self, site: Site) -> bool:
        """Whether the statement itself does more than store to a temporary, bounds apart."""
        stmt = site.stmt
        if isinstance(stmt, Store) and not self.is_private(self.accesses.places[stmt.buffer].storage):
            return True
        return (
            isinstance(stmt, Assert | Jump | While) or site.order in self._divides or has_effects(*stmt.exprs)
        )

    def stays_in_bounds(self, site: Site) -> bool:
        """Whether that is proved of the statement's own accesses. It may take isl, so ask it last."""
        if site.order not in self._in_bounds:
            self._in_bounds[site.order] = all(
                check(access.facts, access.facts.formula(condition)) is True
                for access in self.made.get(site.order, ())
                if access.definite
                for limit in limits(self.accesses, access)
                for condition in limit.conditions
            )
        return self._in_bounds[site.order]

    def needed(self) -> tuple[set[int], set[int]]:
        """The orders of the needed statements, and of those among them that store what nothing reads."""
        marker = _Marker(self)
        sites = self.accesses.sites
        marker.mark(
            site for site in sites if self.acts(site) or (isinstance(site.stmt, Attr) and not site.stmt.body)
        )
        is_used = all(site.order in marker.marked for site in sites if isinstance(site.stmt, Alloc))
        if is_used and all(site.order in marker.wanted for site in sites if self._stores_privately(site)):
            return {site.order for site in sites}, set()
        marker.mark(it for it in sites if it.order not in marker.marked and not self.stays_in_bounds(it))
        unread = (site for site in sites if self._stores_privately(site) and site.order not in marker.wanted)
        return marker.marked, {site.order for site in unread if site.order in marker.marked}

    def _stores_privately(self, site: Site) -> bool:
        stmt = site.stmt
        return isinstance(stmt, Store) and self.is_private(self.accesses.places[stmt.buffer].storage)

    # Which reads see a store

    def first_order(self, write: Access) -> int:
        """A read whose order is less than this cannot come after `write` while its storage lives."""
        depth, site = len(self.accesses.declarations[write.storage].path), write.site
        first = site.order + 1
        while (parent := self.parents.get(site.order)) is not None and len(parent.path) >= depth:
            site = parent
            first = site.order if isinstance(site.stmt, For | While) else first
        return first

    def is_replaced(self, write: Access) -> bool:
        """Whether a later store writes all that `write` does, before anything reads it."""
        keys = (write.storage, write.indices), (write.storage, None)
        for stores in (self._fresh_stores.get(key, []) for key in keys):
            start = bisect_right(stores, write.site.order, key=_order)
            if any(self._replaces(later, write) for later in stores[start : start + _LOOKAHEAD]):
                return True
        return False

    @cached_property
    def _fresh_stores(self) -> dict[tuple[Buffer, tuple[Linear, ...] | None], list[Access]]:
        """The stores that do not read their own storage: by storage, and also by indices."""
        stores: dict[tuple[Buffer, tuple[Linear, ...] | None], list[Access]] = {}
        for access in self.accesses.all:
            loaded = (it.storage for it in self.made[access.site.order] if not it.writes)
            if access.writes and access.definite and access.storage not in loaded:
                for indices in (access.indices, None):
                    stores.setdefault((access.storage, indices), []).append(access)
        return stores

    def _replaces(self, later: Access, write: Access) -> bool:
        if _apart(later, write) or (tops := self._siblings(write.site, later.site)) is None:
            return False
        first, second = tops
        if any(is_thread(it) and it.var in self.accesses.synchronized for it in later.loops):
            return False  # another thread may run between the two
        outer = first.facts.forget_memory()
        if later.facts.doubts > outer.doubts:
            return False
        # From the start of the first statement to the end of the second, each read must see `later`.
        group = self.accesses.of[write.storage]
        start = bisect_left(group, first.order, key=_order)
        stop = bisect_right(group, self.ends[second.order], key=_order)
        if stop - start > _MAX_BETWEEN:
            return False
        reads = [it for it in group[start:stop] if not it.writes and not _apart(it, write)]
        if len(reads) > _LOOKAHEAD or (reads and reads[0].site.order <= later.site.order):
            return False
        source, point = align((later, write))
        if not plainly_reaches(source, point, outer.scope):
            return False
        return all(covers(later, read, outer, in_time=True) for read in reads)

    def _siblings(self, a: Site, b: Site) -> tuple[Site, Site] | None:
        """The statements of one body that hold `a` and `b`."""
        while len(a.path) != len(b.path) or self.parents.get(a.order) is not self.parents.get(b.order):
            a, b = (self.parents[a.order], b) if len(a.path) > len(b.path) else (a, self.parents[b.order])
        branch = a.path[-1] if a.path else None
        is_split = isinstance(branch, If) and a.stmt in branch.then and b.stmt in branch.otherwise
        return None if is_split else (a, b)


def _order(access: Access) -> int:
    return access.site.order


def _never_runs(access: Access) -> bool:
    domains = (access.facts.domains[loop.var] for loop in access.loops)
    return any(
        it.full and not (it.high - it.low).terms and it.high.constant < it.low.constant for it in domains
    )


def _apart(a: Access, b: Access) -> bool:
    """Whether two accesses plainly touch different elements."""
    if a.place.frame is not a.storage or b.place.frame is not a.storage or a.storage.strides:
        return False
    return any(
        a.facts.lower(x) > b.facts.upper(y) or b.facts.lower(y) > a.facts.upper(x)
        for x, y in zip(a.indices, b.indices, strict=True)
    )


class _Marker:
    """Follows what needed statements use."""

    def __init__(self, usefulness: Usefulness) -> None:
        self.usefulness = usefulness
        self.marked: set[int] = set()
        #: The stores whose values a needed statement may read.
        self.wanted: set[int] = set()
        accesses = usefulness.accesses
        self._declarations: dict[Var | Buffer, Site] = {
            name: site for site in accesses.sites for name in declared(site.stmt)
        }
        #: By storage, the stores that are not yet wanted, each after the least order of a read that sees it.
        self._waiting: dict[Buffer, list[tuple[int, Access]]] = {}
        for storage, group in accesses.of.items():
            if usefulness.is_private(storage):
                stores = (it for it in group if it.writes and it.definite and not _never_runs(it))
                waiting = [
                    (usefulness.first_order(it), it) for it in stores if not usefulness.is_replaced(it)
                ]
                self._waiting[storage] = sorted(waiting, key=lambda pair: -pair[0])

    def mark(self, sites: Iterable[Site]) -> None:
        pending = list(sites)
        while pending:
            site = pending.pop()
            if site.order in self.marked:
                continue
            self.marked.add(site.order)
            if (parent := self.usefulness.parents.get(site.order)) is not None:
                pending.append(parent)
            pending += (self._declarations[it] for it in names_of(site.stmt) if it in self._declarations)
            for read in self.usefulness.made.get(site.order, ()):
                waiting = [] if read.writes else self._waiting.get(read.storage, [])
                while waiting and waiting[-1][0] <= site.order:
                    store = waiting.pop()[1].site
                    self.wanted.add(store.order)
                    pending.append(store)
