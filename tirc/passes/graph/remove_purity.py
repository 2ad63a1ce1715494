"""Let a pure function make calls that write their arguments.

It stays pure to its callers, since it writes only what it has allocated. TVM would not read such a
function without the attribute "relax.force_pure".
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirc.ir.graph import FORCE_PURE, Graph
from tirc.ir.rewrite import with_attr
from tirc.passes.base import Context
from tirc.passes.graph.base import GraphPass, Kernels, left_in


@dataclass(frozen=True)
class RemovePurity(GraphPass):
    """Mark each pure function as pure whatever its calls are."""

    name = "remove-purity"

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        if "remove-purity" not in left_in(graph):
            return graph
        return replace(graph, attrs=with_attr(graph.attrs, FORCE_PURE, True))
