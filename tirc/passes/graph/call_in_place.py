"""Compute an output in the memory of an input that dies in the call.

    b = R.builtin.alloc_tensor(...)             cls.relu_inplace(a)
    cls.relu(a, b)                      ->      b = a

An input dies if no view, cast, tuple or branch can bring it back. The kernel must read each element for
the last time before it overwrites it, as an elementwise kernel does. The call gets a variant of the
kernel with one parameter for both, since a kernel is compiled on the promise that they do not overlap.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.analysis.graph.calls import pair_up
from tirc.analysis.graph.in_place import takeovers
from tirc.analysis.graph.lifetimes import Lifetimes
from tirc.analysis.graph.memory import Memory, Root
from tirc.analysis.graph.sizes import GraphSizes
from tirc.ir import Buffer
from tirc.ir.graph import Binding, Graph, Invoke, map_bindings
from tirc.passes.base import Context
from tirc.passes.graph.base import EXPLICIT, GraphPass, Kernels, is_planned, same_memory, with_body
from tirc.passes.graph.variants import can_merge, merged_call


@dataclass(frozen=True)
class CallInPlace(GraphPass):
    """Let a call write its output over an input that nothing needs afterwards."""

    name = "call-in-place"
    needs = EXPLICIT

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        if is_planned(graph):
            return graph
        module = kernels.module
        memory, sizes = Memory(module, graph), GraphSizes(graph)
        lifetimes = Lifetimes(memory)
        #: In memory from outside their arm, these would keep that alive beside what the other arm gives.
        leaving = {root for arms in lifetimes.rivals for arm in arms for root in arm} | memory.homes.keys()
        changes: dict[Binding | None, list[Binding]] = {}
        #: Outputs that now lie in memory from outside their body.
        borrowed: set[Root] = set()
        for call in (it for it in memory.touches if isinstance(it, Invoke) and not it.extern):
            kernel, merged, aliases = module.entry(call.callee), dict[Buffer, Buffer](), list[Binding]()
            taken = set(lifetimes.survivors[call])
            for output, read, more in takeovers(module, memory, sizes, call):
                roots = read.ref.roots
                is_own = read.ref.alone and all(
                    memory.is_local(it, call) and it not in borrowed for it in roots
                )
                if (
                    output.origin in changes
                    or not taken.isdisjoint(roots)
                    or not can_merge(kernel, merged | more)
                ):
                    continue
                if is_own or output not in leaving:
                    merged |= more
                    taken.update(roots)
                    borrowed.update(() if is_own else (output,))
                    changes[output.origin] = []
                    aliases.append(same_memory(output.value, read.operand, call.span))
            if merged:
                changes[call] = [
                    merged_call(kernels, call, pair_up(kernel, call, call.args), merged),
                    *aliases,
                ]
        return with_body(graph, map_bindings(graph.body, lambda it: changes.get(it, [it])))
