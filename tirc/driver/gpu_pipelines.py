"""The order of the passes for a GPU. They load only when one is the target."""

from __future__ import annotations

from tirc.driver.pipelines import plain_loops
from tirc.passes.auto_gpu import AutoScheduleGpu
from tirc.passes.base import Pass
from tirc.passes.flatten import Flatten
from tirc.passes.gpu.fit_device import CheckDevice, SpillTemporaries
from tirc.passes.gpu.fold_grid import FoldGrid
from tirc.passes.gpu.forward_lets import ForwardLets
from tirc.passes.gpu.lower_gpu import LowerGpu
from tirc.passes.gpu.overlap import OverlapCopies
from tirc.passes.gpu.virtual_threads import ExpandVirtualThreads
from tirc.passes.hoist_init import HoistInit
from tirc.passes.share_storage import ShareStorage
from tirc.passes.simplify import Simplify
from tirc.passes.split_arenas import SplitArenas
from tirc.passes.unroll import Unroll
from tirc.passes.vectorize import Vectorize


def for_cuda(level: int = 1, *, checked: bool = True) -> list[Pass]:
    """From any program to the lowered GPU form. Barriers come before sharing, which keeps to them."""
    plain = plain_loops(level, checked, AutoScheduleGpu())
    return [
        *(plain if level else [SplitArenas(), *plain, Simplify()]),
        ForwardLets(),
        ExpandVirtualThreads(),
        LowerGpu(),
        Simplify(),
        *([HoistInit()] if level else []),
        SpillTemporaries(),
        Flatten(),
        Unroll(),
        Simplify(),
        Vectorize(),
        *([OverlapCopies(), ShareStorage()] if level else []),
        FoldGrid(),
        CheckDevice(),
    ]


def gpu_passes() -> dict[str, type[Pass]]:
    return {step.name: type(step) for step in for_cuda(2)}
