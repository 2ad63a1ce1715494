"""Nests that are not one plain stage. They keep their order, and get threads where that is proved safe."""

from __future__ import annotations

from dataclasses import replace

from tirc.analysis.claims import judge
from tirc.ir import For, LoopKind, Stmt
from tirc.ir.walk import has_effects, statements
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import TYPICAL_SIZE
from tirc.passes.auto.tiling import PLENTY
from tirc.schedule.loops.marks import parallel
from tirc.schedule.state import LoopRef


def share_out(graph: Graph, nest: Stmt) -> None:
    if not isinstance(nest, For) or any(has_effects(*stmt.exprs) for stmt in statements((nest,))):
        return
    sch = graph.sch
    accesses = sch.accesses(sch.loop(LoopRef(nest.var)))
    work = 0
    for access in accesses.inside(nest):
        times = 1
        for loop in access.loops:
            count = access.facts.index(loop.stop) - access.facts.index(loop.start)
            times *= max(1, count.value or min(access.facts.upper(count), TYPICAL_SIZE))
        work += times
    tasks, body = 1, (nest,) if work >= graph.hardware.small_work else nest.body[:0]
    while tasks < PLENTY and len(body) == 1 and isinstance(loop := body[0], For):
        facts = accesses.loop_sites[loop.var].facts
        count = facts.index(loop.stop) - facts.index(loop.start)
        if count.value != 1:
            if judge(accesses, replace(loop, kind=LoopKind.PARALLEL), placed=False) is not None:
                return
            with graph.attempt():
                parallel(sch, LoopRef(loop.var))
        tasks, body = tasks * (count.value or 1), loop.body
