"""Replace a call that only copies its input, element for element, with a view of that input.

    y = R.builtin.alloc_tensor(R.shape([4, 8]), ...)
    cls.f(x, y)                                           ->      y = R.reshape(x, R.shape([4, 8]))

The kernel's loops prove it, whatever its name: so a squeeze, a flatten and a transpose of axes of extent 1
all go. The copy stays if either tensor is written afterwards.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

from tirc.analysis.graph.calls import Passing, pair_up
from tirc.analysis.graph.copying import plain_copy
from tirc.analysis.graph.memory import Memory
from tirc.analysis.graph.sizes import GraphSizes
from tirc.ir.graph import Binding, Graph, Invoke, map_bindings
from tirc.passes.base import Context
from tirc.passes.graph.base import EXPLICIT, GraphPass, Kernels, is_planned, same_memory, with_body


@dataclass(frozen=True)
class ViewReshapes(GraphPass):
    """Turn each call of a kernel that only reshapes into R.reshape, which moves no data."""

    name = "view-reshapes"
    needs = EXPLICIT

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        if is_planned(graph):
            return graph
        memory, sizes, copy_in = Memory(kernels.module, graph), GraphSizes(graph), cache(plain_copy)
        changes: dict[Binding | None, list[Binding]] = {}
        for call in memory.touches:
            if not isinstance(call, Invoke) or call.extern:
                continue
            kernel = kernels.module.entry(call.callee)
            if (copy := copy_in(kernel)) is None:
                continue
            given = pair_up(kernel, call, call.args)
            source, target = given[copy[0]], memory.fresh_root(call, given[copy[1]])
            roots = memory.refs(source)[0].roots
            if target is None or any(root.scope != target.scope for root in roots):
                continue
            time = memory.time[call]
            if any(
                root in memory.escaped or memory.writes.get(root, [0])[-1] > time for root in (*roots, target)
            ):
                context.remark(
                    call.span, f"{target.value.name} stays a copy, because one of the two is written later"
                )
            elif Passing(kernel, given).surely_fits(sizes):
                changes[target.origin], changes[call] = [], [same_memory(target.value, source, call.span)]
        return with_body(graph, map_bindings(graph.body, lambda it: changes.get(it, [it])))
