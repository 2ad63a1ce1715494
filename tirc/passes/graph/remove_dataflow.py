"""Dissolve dataflow blocks. They promise that their calls write nothing, which explicit calls do.

with R.dataflow():
    y = R.call_tir(cls.f, (x,), ...)        ->      y = R.call_tir(cls.f, (x,), ...)
    R.output(y)
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirc.ir.graph import Graph, map_bindings
from tirc.passes.base import Context
from tirc.passes.graph.base import GraphPass, Kernels, left_in


@dataclass(frozen=True)
class RemoveDataflow(GraphPass):
    """Make the bindings of each dataflow block ordinary ones."""

    name = "remove-dataflow"

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        if "remove-dataflow" not in left_in(graph):
            return graph
        return replace(graph, body=map_bindings(graph.body, lambda binding: [binding]))
