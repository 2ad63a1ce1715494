"""Give every tensor but the parameters and the results an offset in one storage for each scope.

                                                s = R.memory.alloc_storage(R.shape([1024]), ...)
    a = R.builtin.alloc_tensor(...)     ->      a = R.memory.alloc_tensor(s, 0, ...)
    b = R.builtin.alloc_tensor(...)             b = R.memory.alloc_tensor(s, 512, ...)

A size with a declared upper bound is planned at that bound. Without one, the offsets are expressions of
the sizes, worked out at the call. Storages that are already there are planned afresh.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirc.analysis.graph.folding import FOLDED
from tirc.analysis.graph.sizes import signature
from tirc.ir import Block, Module
from tirc.ir.graph import AllocStorage, Binding, Graph, Storage, Value, map_bindings
from tirc.ir.print_names import identifier
from tirc.passes.base import Context
from tirc.passes.graph.base import EXPLICIT, GraphPass, Kernels, as_planned
from tirc.passes.graph.layout import Layout
from tirc.passes.graph.split_storage import unplaced
from tirc.passes.planning.plan import Plan, require_fit
from tirc.passes.planning.planner import Settings
from tirc.passes.planning.seating import ALIGN
from tirc.passes.planning.sizes import given_sizes


@dataclass(frozen=True)
class PackTensors(GraphPass):
    """Put tensors whose lifetimes do not meet at overlapping offsets of a storage.

    align: offsets are multiples of this many bytes, or of what a kernel asks for if that is more.
    threads: how many copies of a parallel loop's temporaries the plan leaves room for.
    native: leave no room for what kernels allocate themselves.
    """

    name = "pack-tensors"
    needs = EXPLICIT
    align: int = ALIGN
    threads: int = 1
    native: bool = False

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        graph = unplaced(graph)
        layout = self._layout(kernels.module, graph, context)
        runs_at_load = any(dict(it.attrs).get(FOLDED) == graph.name for it in kernels.module.graphs)
        if context.capacity and not runs_at_load:
            require_fit(layout.plan(), context.capacity)
        storages: dict[str, Value] = {}
        placed: dict[Binding | None, Binding] = {}
        for root in layout.roots:
            assert root.origin is not None
            if (scope := root.scope) not in storages:
                name = (
                    "storage" if scope == "global" else identifier(f"{scope.removeprefix('global.')}_storage")
                )
                storages[scope] = Value(
                    name, Storage(layout.sizes.expr(layout.arenas[scope].height), scope), graph.span
                )
            placed[root.origin] = replace(
                root.origin, args=(storages[scope], layout.sizes.expr(layout.offsets[root]))
            )
        body = map_bindings(graph.body, lambda it: [placed.get(it, it)])
        top = [AllocStorage(value, (), None) for value in storages.values()]
        return as_planned(replace(graph, body=(*top, *body)))

    def describe(self, planned: Module, graph: Graph, context: Context) -> Plan:
        """The plan of a graph in this pass's output."""
        return self._layout(planned, graph, context).plan()

    def _layout(self, module: Module, graph: Graph, context: Context) -> Layout:
        settings = Settings(self.align, self.threads, context.sizes, context.capacity, self.native)
        settings.validate()
        for kernel in module.functions:
            self.require_no(kernel, Block, "blocks", "lower-init,lower-match-buffer,remove-blocks")
        known = given_sizes(map(signature, module.graphs), context.sizes)[graph.name]
        return Layout(module, graph, settings, known)
