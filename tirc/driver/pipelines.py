"""Which passes there are, and the order in which each pipeline runs them.

A pass that `tirc lower` does not run is imported where it is used, since every import delays that command.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final

from tirc.passes.align_storage import AlignStorage
from tirc.passes.base import Pass
from tirc.passes.check_bounds import CheckBounds
from tirc.passes.check_loops import CheckLoops
from tirc.passes.compute_in_place import ComputeInPlace
from tirc.passes.drop_dead_stores import DropDeadStores
from tirc.passes.flatten import Flatten
from tirc.passes.fold_storage import FoldStorage
from tirc.passes.hoist_init import HoistInit
from tirc.passes.lower_init import LowerInit
from tirc.passes.lower_match_buffer import LowerMatchBuffer
from tirc.passes.place_buffers import PlaceBuffers
from tirc.passes.remove_blocks import RemoveBlocks
from tirc.passes.share_storage import ShareStorage
from tirc.passes.shrink_buffers import ShrinkBuffers
from tirc.passes.simplify import Simplify
from tirc.passes.split_arenas import SplitArenas
from tirc.passes.split_edges import SplitEdges
from tirc.passes.unroll import Unroll
from tirc.passes.vectorize import Vectorize


def checking() -> list[Pass]:
    """Refuses a wrong program. Temporaries are placed so that loops are judged as lowering judges them."""
    return [SplitArenas(), CheckBounds(runtime=False), PlaceBuffers(), CheckLoops()]


def plain_loops(level: int, checked: bool, scheduler: Pass | None = None) -> list[Pass]:
    """From any program to checked loops without blocks, over temporaries that are as small as can be."""
    return [
        *([SplitArenas()] if level else []),
        *([scheduler or _scheduler()] if level > 1 else []),
        CheckBounds(runtime=checked),
        PlaceBuffers(),
        CheckLoops(),
        *([DropDeadStores(), ShrinkBuffers(), FoldStorage()] if level else [ShrinkBuffers()]),
        AlignStorage(),
        LowerInit(),
        LowerMatchBuffer(),
        RemoveBlocks(),
        *([Simplify()] if level else []),
    ]


def _scheduler() -> Pass:
    from tirc.passes.auto import AutoSchedule

    return AutoSchedule()


def _flat_loops(level: int, checked: bool) -> list[Pass]:
    return [
        *plain_loops(level, checked),
        *([HoistInit(), SplitEdges()] if level else []),
        Flatten(),
        Unroll(),
        *([Simplify()] if level else []),
        Vectorize(),
    ]


def storage_rewrite(share: ShareStorage | None = None, *, level: int = 1, checked: bool = True) -> list[Pass]:
    """Small temporaries that share memory, with the loops as they are written."""
    return [*plain_loops(level, checked), ComputeInPlace(), share or ShareStorage()]


def plan_memory(share: ShareStorage | None = None, *, level: int = 1, checked: bool = True) -> list[Pass]:
    """An offset for every temporary. Loops are not split or flattened, so a second run changes nothing."""
    return storage_rewrite(share, level=level, checked=checked)


def lowering(level: int = 1, *, checked: bool = True) -> list[Pass]:
    """From any program down to flat loops. Sharing comes last, so no other pass has to see through it."""
    return [*_flat_loops(level, checked), *([ComputeInPlace(), ShareStorage()] if level else [])]


def for_cpu() -> list[Pass]:
    """What lowered text still needs before it becomes native code."""
    from tirc.passes.expand_wmma import ExpandWmma
    from tirc.passes.gpu.expand_shuffles import ExpandShuffles
    from tirc.passes.lower_threads import LowerThreads

    return [ExpandWmma(), ExpandShuffles(), LowerThreads()]


def native(level: int, *, checked: bool = True) -> list[Pass]:
    """From any program to what the code generator takes. Memory is shared only where that costs no time."""
    return [*_flat_loops(level, checked), *for_cpu(), *([ShareStorage(native=True)] if level else [])]


PIPELINES: Final[Mapping[str, Callable[[], list[Pass]]]] = {
    "check": checking,
    "storage-rewrite": storage_rewrite,
    "plan-memory": plan_memory,
    "lower": lowering,
}


def passes() -> Mapping[str, type[Pass]]:
    """Every pass for kernels, by name."""
    from tirc.passes.cache import CacheRead, CacheWrite
    from tirc.passes.tensorize import Tensorize

    kinds: list[type[Pass]] = [CacheRead, CacheWrite, Tensorize]
    kinds += [type(it) for it in (*lowering(2), *for_cpu())]
    return {kind.name: kind for kind in kinds}
