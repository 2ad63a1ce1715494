"""Nests that are not one plain stage. They keep their order, and get threads where that is proved safe."""

from __future__ import annotations

from dataclasses import replace

from tirc.analysis.claims import judge
from tirc.ir import Body, For, LoopKind, Stmt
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
    tasks = 1
    body: Body = (nest,) if work >= graph.hardware.small_work else ()
    while tasks < PLENTY and len(body) == 1 and isinstance(outer := body[0], For):
        facts = accesses.loop_sites[outer.var].facts
        count = facts.index(outer.stop) - facts.index(outer.start)
        if count.value != 1:
            if judge(accesses, replace(outer, kind=LoopKind.PARALLEL), placed=False) is not None:
                return
            with graph.attempt():
                parallel(sch, LoopRef(outer.var))
        tasks, body = tasks * (count.value or 1), outer.body
