"""Contractions: matrix products, convolutions and their kin."""

from __future__ import annotations

from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Stage


def is_contraction(stage: Stage) -> bool:
    """Whether `stage` is for `schedule_contraction`, so that no producer is inlined into it before."""
    return False


def schedule_contraction(graph: Graph, stage: Stage) -> None:
    """Schedules `stage`, with whatever producers and consumers belong in its loops."""
