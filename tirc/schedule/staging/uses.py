"""Who would use a cache, who would still use its source, and what passes between the two.

The would-be users are redirected in a probe of the function, where the cache is one more parameter.
The ordinary analysis of that probe then follows their windows, views and pointers.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import (
    Dependence,
    describe_element,
    describe_iteration,
)
from tirc.arith import ZERO, Linear, to_expr
from tirc.errors import Diagnostic, note
from tirc.ir import INT64, Alloc, Call, Const, PrimFunc, Stmt, Var
from tirc.schedule.order import overlap
from tirc.schedule.staging.addresses import Address, address_of, edited
from tirc.schedule.staging.copies import Channel
from tirc.schedule.tree import Cursor, cursors


class Use(NamedTuple):
    """An access as it is now, `home`, and as it would be, `cached`. Only those of a `user` differ."""

    address: Address
    home: Access
    cached: Access
    user: Address | None

    @property
    def writes(self) -> bool:
        return self.home.writes


class Uses:
    def __init__(
        self, func: PrimFunc, channel: Channel, users: Sequence[Cursor[Stmt]], *, stores: bool
    ) -> None:
        self.channel = channel
        edits: dict[Address, Sequence[Stmt]] = {
            address_of(user): (channel.redirect(user.stmt, stores=stores, as_points=True),) for user in users
        }
        whole, positions = edited(func.body, edits), _acquainted(func, channel, users)
        body = tuple(whole[position] for position in positions)
        probe = replace(func, params=(*func.params, channel.points), body=body)
        self.accesses = accesses = Accesses(probe)
        self.place = accesses.places[channel.source]
        places = list(cursors(probe))

        def address_in_func(access: Access) -> Address:
            (branch, position), *inner = address_of(places[access.site.order - 1])
            return (branch, positions[position]), *inner

        self.all: list[Use] = []
        #: Calls outside the users that may go through a pointer which a user gave away.
        self.callers: list[Use] = []
        for access in accesses.of.get(self.place.storage, ()):
            self.all.append(Use(address_in_func(access), access, access, None))
        for access in accesses.of.get(channel.points, ()):
            address = address_in_func(access)
            user = next((address[:n] for n in range(1, len(address) + 1) if address[:n] in edits), None)
            use = Use(address, self._at_home(access), access, user)
            self.all.append(use)
            if isinstance(access.node, Call):
                self.callers.append(use)
        self.all.sort(key=lambda use: use.home.site.order)

    def _at_home(self, access: Access) -> Access:
        source, facts = self.channel.source, access.facts
        if access.place.frame is self.channel.points:
            indices = list(access.indices)
            if self.channel.points is not self.channel.cache:
                point = tuple(to_expr(index, facts) for index in indices)
                indices = [facts.index(index) for index in self.channel.in_source(point)]
            return access._replace(buffer=source, place=self.place, indices=self.place.indices(indices))
        anywhere = [Var("element", INT64) for _ in source.shape]
        for var, extent in zip(anywhere, source.shape, strict=True):
            facts = facts.declare(var, ZERO, facts.index(extent) - 1)
        at = self.place.indices(map(Linear.of, anywhere))
        return access._replace(buffer=source, place=self.place, indices=at, facts=facts, definite=False)


def meeting(firsts: Iterable[Use], seconds: Sequence[Use], level: Cursor[Stmt]) -> Dependence | None:
    """An element that a first use touches and then a second, in one run of the body of `level`."""
    return next(filter(None, (overlap(a.home, b.home, level) for a in firsts for b in seconds)), None)


def _acquainted(func: PrimFunc, channel: Channel, users: Sequence[Cursor[Stmt]]) -> list[int]:
    """The positions in the body, but for the nests that cannot touch the source and their temporaries."""
    aliases = {buffer for stmt in func.body for buffer in stmt.summary.aliases}
    if channel.source in aliases:
        return list(range(len(func.body)))
    names = aliases | {channel.source}
    kept = {user.path[0].position for user in users}
    temporaries = {}
    for position, stmt in enumerate(func.body):
        if isinstance(stmt, Alloc) and all(isinstance(it, Const) for it in stmt.exprs):
            temporaries[stmt.buffer] = position
        elif not names.isdisjoint(stmt.summary.used) or stmt.summary.has_effects or not stmt.bodies:
            kept.add(position)
    for summary in (func.body[position].summary for position in kept):
        names.update(summary.used, summary.listed)
    return sorted(kept.union(temporaries[name] for name in names if name in temporaries))


def explain(dependence: Dependence) -> list[Diagnostic]:
    """The two accesses in words, each with its iteration and the element if there is a witness."""
    notes = []
    for number, access in enumerate((dependence.first, dependence.second)):
        block = access.site.block
        who, verb = "this" if block is None else f"block {block.name}", "write" if access.writes else "read"
        if dependence.witness is None:
            message = f"{who} may {verb} {'the same element' if number else access.buffer.name}"
        else:
            values = dependence.witness[number]
            when = describe_iteration(values, access.loops)
            message = f"{who} {verb}s {describe_element(access, values)}{f' at {when}' if when else ''}"
        notes.append(note(message, access.node.span))
    return notes
