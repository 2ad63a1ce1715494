"""The loops, inside a block's threads, in each iteration of which a shared tile is filled afresh.

    for tx in T.thread_binding(...):
        for k in range(4):
            ... Tile[i, k * 6 + j] = ...
            ... = Tile[i, k * 6 + j]

Shared memory cannot be declared inside the loop over `k`, as other temporaries would be. But no
value passes from one `k` to the next, so the tile's origin may move with `k` all the same.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tirc.analysis.access import Access, Accesses, is_shared, is_thread
from tirc.analysis.arrangement import Arrangement
from tirc.analysis.coordinates import Temporary
from tirc.analysis.dependence import common_loops, runs_first
from tirc.analysis.image import covers, plainly_reaches
from tirc.analysis.pairs import Touch
from tirc.analysis.scope import facts_inside
from tirc.arith import Facts
from tirc.ir import For, Match
from tirc.ir.walk import common_prefix, variables


class Refill(NamedTuple):
    """A loop around every use of a tile. `outer` has it and the serial loops around it, but no threads."""

    loop: For
    outer: Facts


def refills(accesses: Accesses, temporary: Temporary) -> Iterator[Refill]:
    """The loops that may refill `temporary`, innermost first. `is_refilled` decides."""
    if not is_shared(temporary.storage):
        return
    windows = (it for it in accesses.mentions.get(temporary.storage, ()) if isinstance(it.stmt, Match))
    nests = [
        site.loops[len(temporary.site.loops) :]
        for site in (*(it.site for it in temporary.accesses), *windows)
    ]
    moving = {var for touch in temporary.touches for index in touch.indices for var in index.vars}
    outer, found = temporary.site.facts, []
    for loop in common_prefix(*nests):
        if loop.var in accesses.synchronized or (loop.is_concurrent and not is_thread(loop)):
            break
        if not is_thread(loop) and variables(*loop.exprs).keys() <= outer.scope and loop.var in moving:
            outer = outer.loop(loop.var, loop.start, loop.stop, loop.step)
            found.append(Refill(loop, outer))
    yield from reversed(found)


def is_refilled(accesses: Accesses, tile: Arrangement, loop: For) -> bool:
    """Whether each read follows a write of its element in the same iteration of `loop`.

    Within one iteration the `tile` numbers the elements. A fetch that was fused and split again counts
    straight through those numbers, so it needs no isl.
    """
    inside = facts_inside(accesses.loop_sites[loop.var].facts, loop)
    uses = [
        (it, tile.numbered(touch))
        for it, touch in zip(tile.temporary.accesses, tile.temporary.touches, strict=False)
    ]

    def supplies(write: Access, source: Touch, read: Access, point: Touch) -> bool:
        if not (write.writes and write.definite and runs_first(write, read)):
            return False
        interleaved = common_loops(write, read)[-1] is not loop
        is_sure = not interleaved and write.facts.doubts == inside.doubts
        if is_sure and plainly_reaches(source, point, inside.scope):
            return True
        return covers(write, read, inside, in_time=interleaved)

    return all(read.writes or any(supplies(*use, read, point) for use in uses) for read, point in uses)
