"""Undo a graph's memory plan, so that planned text is analysed and compiled as well as its source was.

    s = R.memory.alloc_storage(...)
    a = R.memory.alloc_tensor(s, 64, ...)       ->      a = R.builtin.alloc_tensor(...)

A kernel takes back the temporaries that hoist-temporaries made parameters of. No result changes, because
a tensor starts uninitialised, and check-graphs refuses a plan in which tensors disturb each other.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirc.analysis.arenas import ARENA, SCRATCH, scratch_of
from tirc.analysis.effects import called_by
from tirc.analysis.graph.calls import pair_up
from tirc.analysis.graph.memory import Memory
from tirc.ir import Alloc, Module, PrimFunc
from tirc.ir.graph import AllocTensor, Binding, Graph, Invoke, Storage, map_bindings
from tirc.ir.graph_types import leaves_of
from tirc.ir.rewrite import with_attr
from tirc.passes.base import Context
from tirc.passes.graph.base import EXPLICIT, GraphPass, Kernels, with_body


@dataclass(frozen=True)
class SplitStorage(GraphPass):
    """Give each tensor in a storage an allocation of its own again, and each kernel its temporaries."""

    name = "split-storage"
    needs = EXPLICIT

    def run_module(self, module: Module, context: Context) -> Module:
        graphs = [unplaced(graph) for graph in module.graphs]
        kernels = Kernels(module)
        #: By kernel, what becomes of its calls and of their allocations.
        changes: dict[str, dict[Binding | None, list[Binding]]] = {}
        fixed: set[str] = set()
        for graph in graphs if any(map(scratch_of, module.functions)) else ():
            memory = Memory(module, graph)
            for call in memory.touches:
                if (
                    isinstance(call, Invoke)
                    and not call.extern
                    and (scratch := scratch_of(kernel := module.entry(call.callee)))
                ):
                    given = pair_up(kernel, call, call.args)
                    roots = [memory.fresh_root(call, given.pop(param)) for param in scratch]
                    if not all(root and memory.mentions[root.value] == 1 for root in roots):
                        fixed.add(kernel.name)
                    own = changes.setdefault(kernel.name, {})
                    own.update((root.origin, []) for root in roots if root)
                    own[call] = [replace(call, args=tuple(given.values()))]
        fixed.update(called_by(module.functions) if changes else ())
        made: dict[Binding | None, list[Binding]] = {}
        for name, own in changes.items():
            kernel = module.entry(name)
            if (
                name not in fixed
                and kernel.private
                and set(with_temporaries(kernel).sizes) == set(kernel.sizes)
            ):
                kernels.change(with_temporaries(kernel))
                made |= own
        return kernels.finish(
            with_body(it, map_bindings(it.body, lambda b: made.get(b, [b]))) for it in graphs
        )


def unplaced(graph: Graph) -> Graph:
    """`graph` without its storages."""

    def release(binding: Binding) -> list[Binding]:
        if isinstance(binding, AllocTensor) and binding.args:
            return [replace(binding, args=())]
        return [] if any(isinstance(leaf, Storage) for leaf in leaves_of(binding.value.type)) else [binding]

    return with_body(graph, map_bindings(graph.body, release))


def with_temporaries(kernel: PrimFunc) -> PrimFunc:
    """`kernel` as it was before its temporaries became parameters."""
    if not (scratch := scratch_of(kernel)):
        return kernel
    allocs = [
        Alloc(buffer, ARENA if is_arena else (), span=buffer.span) for buffer, is_arena in scratch.items()
    ]
    params = tuple(param for param in kernel.params if param not in scratch)
    return replace(
        kernel, params=params, body=(*allocs, *kernel.body), attrs=with_attr(kernel.attrs, SCRATCH, None)
    )
