"""Sharing between temporaries whose sizes are known only when the function runs.

A slot holds one temporary after another, and is as large as one of them that is proved to hold the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Final, NamedTuple

from tirc.analysis.liveness import Liveness
from tirc.arith import Facts, Linear
from tirc.passes.planning.seating import Chain, can_be_seated
from tirc.passes.planning.sizes import is_known_early, larger

#: How many free slots a temporary is compared with.
_TRIED: Final = 16


class Slot(NamedTuple):
    chains: list[Chain]
    room: Linear | None  # in bytes; None if its temporary has to be allocated where it is declared


def slots(liveness: Liveness, chains: Sequence[Chain], entry: Facts) -> list[Slot]:
    """`chains` belong to one region and one scope."""
    apart: list[Slot] = []
    members: list[list[Chain]] = []
    rooms: list[Linear] = []
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for chain in sorted(chains, key=lambda chain: chain[0].start):
        if (size := _room(liveness, chain, entry)) is None:
            apart += (Slot([(member,)], None) for member in chain)
            continue
        while busy and busy[0][0] <= chain[0].start:
            free.append(heappop(busy)[1])
        fitting = {n: room for n in free[-_TRIED:] if (room := larger(rooms[n], size, entry)) is not None}
        if fitting:  # the same size is best, and then one that need not grow
            number = min(fitting, key=lambda n: (rooms[n] != size, rooms[n] != fitting[n]))
            free.remove(number)
            members[number].append(chain)
            rooms[number] = fitting[number]
        else:
            number = len(members)
            members.append([chain])
            rooms.append(size)
        heappush(busy, (max(member.stop for member in chain), number))
    return [*map(Slot, members, rooms), *apart]


def _room(liveness: Liveness, chain: Chain, entry: Facts) -> Linear | None:
    room: Linear | None = None
    for member in chain:
        size = liveness.size(member.buffer)[0]
        if not (can_be_seated(member) and is_known_early(member, size, entry)):
            return None
        if (room := size if room is None else larger(room, size, entry)) is None:
            return None
    return room
