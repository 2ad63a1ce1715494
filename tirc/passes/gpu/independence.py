"""Whether the iterations of a thread loop, real or virtual, may go through its body side by side.

Memory that outlives an iteration is no obstacle in two cases. The iterations may touch different elements.
Or they may all make the same stores, and read nothing that an earlier one left: then each might as well
have a copy, and all the copies are alike, so one will do. That is a cooperative fetch.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import Dependence, carried_by, common_loops, shared_between_iterations
from tirc.analysis.privacy import carried_value, plainly_covered
from tirc.errors import Diagnostic
from tirc.ir import Buffer, For, Var, While
from tirc.passes.gpu.variation import Variation


class InOrder(Exception):
    """These loops cannot be given to threads or blocks, and so run in order."""

    def __init__(self, loops: Iterable[For], reason: str, notes: Iterable[Diagnostic] = ()) -> None:
        super().__init__(reason)
        self.loops, self.reason, self.notes = tuple(loops), reason, tuple(notes)


class Carried(NamedTuple):
    """A `dependence` between iterations, among the accesses `group` to one storage."""

    group: list[Access]
    dependence: Dependence

    def refusal(self, loop: For) -> InOrder:
        around = common_loops(self.dependence.first, self.dependence.second)
        notes = self.dependence.notes(around[: [it.var for it in around].index(loop.var) + 1])
        return InOrder([loop], "its iterations are not proved independent", notes)


def side_by_side(accesses: Accesses, loop: For) -> tuple[Variation, list[Carried]]:
    """What varies between the iterations, and what stands in the way."""
    groups = shared_between_iterations(accesses, loop)
    written = {storage: group for storage, group in groups.items() if any(it.writes for it in group)}
    seeds: list[Var | Buffer] = [loop.var]
    variation = Variation(accesses, loop.body, seeds, lambda _: True)
    for storage, group in written.items():
        if storage not in variation.names and not _starts_afresh(accesses, loop, group):
            seeds.append(storage)
            variation = Variation(accesses, loop.body, seeds, lambda _: True)
    varying = (group for storage, group in written.items() if storage in variation.names)
    found = ((group, carried_by(accesses, loop, group)) for group in varying)
    return variation, [Carried(group, dependence) for group, dependence in found if dependence]


def _starts_afresh(accesses: Accesses, loop: For, group: Sequence[Access]) -> bool:
    """Whether no iteration reads what an earlier one wrote, given that all make the same stores."""
    depth = len(accesses.loop_sites[loop.var].loops)
    last = max((it for it in group if it.writes), key=lambda it: it.site.order)

    def follows_stores(read: Access) -> bool:
        rounds = (it for it in common_loops(last, read)[depth + 1 :] if it.thread is None)
        is_repeated = any(isinstance(it, While) for it in read.site.path) or any(rounds)
        return read.site.order > last.site.order and not is_repeated

    return (
        all(it.writes or follows_stores(it) for it in group)
        or plainly_covered(accesses, loop, group)
        or carried_value(accesses, loop, group, depth) is None
    )
