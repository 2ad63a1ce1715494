"""Which stages are computed where they are read, rather than by a kernel of their own.

A GPU does dozens of operations in the time that it takes to store a value and load it again, so far more
is inlined than on a CPU. A stage that feeds a tile waits, and later goes into the copy that fills the tile.
"""

from __future__ import annotations

from typing import Final

from tirc.ir import Buffer
from tirc.passes.auto.inlining import fits_into
from tirc.passes.auto.stages import Stage
from tirc.passes.auto_gpu.kernels import Kernels
from tirc.passes.auto_gpu.matrices import is_product
from tirc.schedule.placement.inline import compute_inline
from tirc.schedule.state import BlockRef

#: What storing a value and loading it again costs, and what a load from the cache does, in simple operations.
_ROUND_TRIP: Final = 64
_LOAD: Final = 4
#: A value that many results share is not worth a launch if it costs each of them this little.
_CHEAP: Final = 32


def inline_stages(graph: Kernels) -> None:
    for ref in [stage.ref for stage in graph.stages][::-1] if graph.may_fuse else ():
        stage = graph.stage(ref)
        consumers = graph.consumers(stage) if stage is not None and _is_formula(graph, stage) else None
        if stage is not None and consumers and not _waits(stage, consumers) and _pays(stage, consumers):
            with graph.attempt():
                compute_inline(graph.sch, ref)


def feeder(graph: Kernels, consumer: Stage, buffer: Buffer, most: int) -> BlockRef | None:
    """The producer of `buffer`, if it may go into the copy that `consumer` makes, at a cost up to `most`."""
    stage = graph.producer(buffer) if graph.may_fuse else None
    if stage is None or not _is_formula(graph, stage) or graph.consumers(stage) != [consumer]:
        return None
    return stage.ref if _cost(stage) <= most else None


def _is_formula(graph: Kernels, stage: Stage) -> bool:
    """An index from memory is checked at run time, and must fail even where nobody reads the result."""
    if stage.reducing or stage.block.init is not None or any(use.is_indirect for use in stage.reads):
        return False
    return len(stage.stores) == 1 and graph.is_temporary(stage.write.buffer)


def _cost(stage: Stage) -> int:
    """What computing a value costs more than loading it."""
    return stage.operations + _LOAD * (len(stage.reads) - 1)


def _waits(stage: Stage, consumers: list[Stage]) -> bool:
    """A window would test the guards of padding at each of its reads, and its copy does so once."""
    if any(map(is_product, consumers)):
        return True
    buffer, (consumer, *others) = stage.write.buffer, consumers
    return stage.is_guarded and not others and (consumer.is_window or len(consumer.reads_of(buffer)) > 2)


def _pays(stage: Stage, consumers: list[Stage]) -> bool:
    buffer, times = stage.write.buffer, 0.0
    for consumer in consumers:
        reads = consumer.reads_of(buffer)
        if not fits_into(stage, consumer):
            return False
        times += consumer.points * len(reads) / stage.points
    is_broadcast = all(len(it.reads_of(buffer)) == 1 and not it.is_window for it in consumers)
    return _cost(stage) * (times - 1) <= _ROUND_TRIP or (is_broadcast and _cost(stage) <= _CHEAP)
