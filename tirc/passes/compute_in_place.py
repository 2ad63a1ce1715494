"""Compute a temporary in the memory of one that dies as it is born.

    for i in range(32):                       for i in range(32):
        B[i] = A[i] + A[i + 1]        ->          B[i] = A[i] + A[i + 1]    # B starts where A does

Each byte must be read for the last time no later than it is overwritten, and in a parallel or vectorized
loop by the same iteration. Both keep their names, as members of an arena.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Final

from tirc.analysis.access import accesses_of
from tirc.analysis.liveness import Lifetime, Liveness, liveness_of
from tirc.analysis.overwrite import may_overwrite
from tirc.analysis.scope import entry_facts
from tirc.arith import Linear
from tirc.ir import Buffer, Module
from tirc.ir.rewrite import with_functions
from tirc.passes.base import Context, Pass
from tirc.passes.planning.seating import Arena, can_be_seated, count_temporaries, ready, seat
from tirc.passes.planning.sizes import extent, is_known_early, larger

#: How many dying temporaries a new one is compared with.
_TRIED: Final = 4


@dataclass(frozen=True)
class ComputeInPlace(Pass):
    """Write a temporary over one whose elements are read for the last time just before."""

    name = "compute-in-place"

    def run_module(self, module: Module, context: Context) -> Module:
        if count_temporaries(module) < 2:
            return module
        module = ready(self, module)
        found = liveness_of(module).values()
        return with_functions(module, [seat(it.func, list(_Chains(it).arenas())) for it in found])


class _Chains:
    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness
        self._entry = entry_facts(liveness.func)
        self._sizes = {buffer: liveness.size(buffer)[0] for buffer in liveness.lifetimes}
        self._loads: dict[str, list[int]] = {}
        #: By their last members, which another may yet take over.
        self._chains: dict[Buffer, list[Lifetime]] = {}
        self._rooms: dict[Buffer, Linear] = {}

    def arenas(self) -> Iterator[Arena]:
        free = [it for it in self._liveness.lifetimes.values() if self._is_free(it)]
        dying = sorted(free, key=lambda it: it.last_use)
        for new in sorted(free, key=lambda it: (it.start, it.last_use)):
            first = bisect_left(dying, new.start, key=lambda it: it.last_use)
            stop = min(bisect_right(dying, new.last_store, key=lambda it: it.last_use), first + 4 * _TRIED)
            candidates = [old for old in dying[first:stop] if self._could_host(old, new)]
            if not any(self._take_over(old, new) for old in candidates[:_TRIED]):
                self._chains[new.buffer], self._rooms[new.buffer] = [new], self._sizes[new.buffer]
        for last, chain in self._chains.items():
            if len(chain) > 1:
                size = extent(self._rooms[last], self._entry)
                yield Arena(size, max(it.buffer.align or 1 for it in chain), [(it, 0) for it in chain])

    def _is_free(self, lifetime: Lifetime) -> bool:
        size = self._sizes[lifetime.buffer]
        return not lifetime.pin and can_be_seated(lifetime) and is_known_early(lifetime, size, self._entry)

    def _could_host(self, old: Lifetime, new: Lifetime) -> bool:
        is_alike = old.buffer.scope == new.buffer.scope and old.region is new.region
        return is_alike and old.buffer in self._chains and new.start < old.stop <= new.stop

    def _take_over(self, old: Lifetime, new: Lifetime) -> bool:
        chain, room, size = self._chains[old.buffer], self._rooms[old.buffer], self._sizes[new.buffer]
        if (shared := larger(room, size, self._entry)) is None:
            return False
        # The larger size is then held for both lifetimes, which must not make a higher peak elsewhere.
        changes = [
            (chain[0].start, new.start, shared - room),
            (new.start, old.stop, shared - room - size),
            (old.stop, new.stop, shared - size),
        ]
        load = self._load(new.buffer.scope)
        together = max(load[new.start : old.stop])
        for start, stop, extra in changes:
            grows = start < stop and not self._entry.nonnegative(-extra)
            if grows and (extra.value is None or max(load[start:stop]) + extra.value > together):
                return False
        accesses = accesses_of(self._liveness.func)
        alive = takewhile(lambda it: it.stop > new.start, reversed(chain))
        if not all(may_overwrite(accesses, it.buffer, new.buffer) for it in alive):
            return False
        for start, stop, extra in changes:
            if extra.value:
                load[start:stop] = [total + extra.value for total in load[start:stop]]
        chain.append(new)
        self._chains[new.buffer], self._rooms[new.buffer] = self._chains.pop(old.buffer), shared
        return True

    def _load(self, scope: str) -> list[int]:
        """The bytes of constant size that are alive at each time."""
        if scope not in self._loads:
            changes = [0] * (self._liveness.end + 1)
            for it in self._liveness.lifetimes.values():
                if it.buffer.scope == scope:
                    changes[it.start] += self._sizes[it.buffer].value or 0
                    changes[it.stop] -= self._sizes[it.buffer].value or 0
            self._loads[scope] = list(accumulate(changes))
        return self._loads[scope]
