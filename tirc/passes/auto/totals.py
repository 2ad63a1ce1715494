"""A long reduction with few results, such as the sum of a whole tensor, as partial results and their merge.

The parts depend only on the shape, so the result is the same for every number of threads.
"""

from __future__ import annotations

from math import prod
from typing import Final

from tirc.analysis.reduction import update_of
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Stage
from tirc.passes.hardware import Hardware
from tirc.schedule.loops.counting import split
from tirc.schedule.state import BlockRef

_PARTS: Final = 32
#: A part is at least this many times as large as its results.
_LEAST_DEPTH: Final = 32
#: Results that span this many bytes of each row are shared out as they are.
_WIDE: Final = 16384
_FEW_RESULTS: Final = 8
#: The length of a part of a run whose length is symbolic.
_SYMBOLIC_RUN: Final = 16384


def split_total(graph: Graph, stage: Stage) -> BlockRef | None:
    """The block of the partial results, if `stage` gets one and becomes their merge."""
    if not stage.reducing or stage.is_window or not _needs_parts(stage, graph.hardware):
        return None
    # An argmax has no such update. Splitting one could change which NaN it finds.
    update = update_of(stage.stores[0]) if len(stage.stores) == 1 else None
    if update is None or (not update.is_exact and update.held.dtype.bits < 32):
        return None
    from tirc.schedule.reductions.rfactor import rfactor

    reducing = [loop for loop in stage.by_layout() if loop.reduces]
    loop = next((it for it in reducing if it.size >= _FEW_RESULTS), reducing[-1])
    depth = prod(it.size for it in reducing) // loop.size
    if loop.extent is None:
        size = max(_LEAST_DEPTH, _SYMBOLIC_RUN * loop.size // stage.points)
    else:
        size = max(-(-loop.extent // _PARTS), -(-_LEAST_DEPTH // depth))
        size = size if size < 256 else -(-size // 64) * 64
        if size * 2 > loop.extent:
            return None
    with graph.attempt():
        return rfactor(graph.sch, split(graph.sch, loop.ref, [None, size])[0] if size > 1 else loop.ref, 0)
    return None


def _needs_parts(stage: Stage, hardware: Hardware) -> bool:
    if stage.work < hardware.small_work and all(loop.extent is not None for loop in stage.loops):
        return False
    order = stage.by_layout()
    first = next(at for at, loop in enumerate(order) if loop.reduces)
    outside = prod(loop.size for loop in order[:first])
    inside = prod(loop.size for loop in order[first:] if not loop.reduces)
    return outside < _FEW_RESULTS and inside * stage.write.buffer.dtype.bytes < _WIDE
