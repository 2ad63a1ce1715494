"""Which passes there are, and the order in which each pipeline runs them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final

from tirc.passes.base import Pass
from tirc.passes.check_bounds import CheckBounds
from tirc.passes.check_loops import CheckLoops
from tirc.passes.flatten import Flatten
from tirc.passes.hoist_init import HoistInit
from tirc.passes.lower_init import LowerInit
from tirc.passes.lower_match_buffer import LowerMatchBuffer
from tirc.passes.lower_threads import LowerThreads
from tirc.passes.place_buffers import PlaceBuffers
from tirc.passes.remove_blocks import RemoveBlocks
from tirc.passes.shrink_buffers import ShrinkBuffers
from tirc.passes.simplify import Simplify
from tirc.passes.split_edges import SplitEdges
from tirc.passes.unroll import Unroll
from tirc.passes.vectorize import Vectorize


def checking() -> list[Pass]:
    """Refuses a wrong program. Temporaries are placed so that loops are judged as lowering judges them."""
    return [CheckBounds(runtime=False), PlaceBuffers(), CheckLoops()]


def lowering(level: int = 1, *, checked: bool = True) -> list[Pass]:
    """From any program down to flat loops."""
    tidy: list[Pass] = [Simplify()] if level else []
    return [
        CheckBounds(runtime=checked),
        PlaceBuffers(),
        CheckLoops(),
        ShrinkBuffers(),
        LowerInit(),
        LowerMatchBuffer(),
        RemoveBlocks(),
        *([Simplify(), HoistInit(), SplitEdges()] if level else []),
        Flatten(),
        Unroll(),
        *tidy,
        Vectorize(),
    ]


def for_cpu() -> list[Pass]:
    """What lowered text still needs before it becomes native code."""
    return [LowerThreads()]


PIPELINES: Final[Mapping[str, Callable[[], list[Pass]]]] = {"check": checking, "lower": lowering}

PASSES: Final[Mapping[str, type[Pass]]] = {step.name: type(step) for step in (*lowering(), *for_cpu())}
