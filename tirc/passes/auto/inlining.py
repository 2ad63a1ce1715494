"""Which stages are computed where they are read."""

from __future__ import annotations

from collections.abc import Callable

from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Stage
from tirc.schedule.inline import compute_inline


def inline_stages(graph: Graph, spared: Callable[[Stage], bool]) -> None:
    """Inlines each stage that costs less to compute again than to store, except into `spared` ones."""
    for ref in [stage.ref for stage in graph.stages]:
        stage = graph.stage(ref)
        if stage is None or stage.reducing or not graph.is_temporary(stage.write.buffer):
            continue
        consumers = graph.consumers(stage)
        if consumers and not any(map(spared, consumers)):
            reads = sum(it.points * len(it.reads_of(stage.write.buffer)) for it in consumers)
            if reads <= stage.points:
                with graph.attempt():
                    compute_inline(graph.sch, ref)
