"""Let the graph provide a kernel's temporaries, so that they share an arena with its tensors.

    def f(A, B):                                def f(A, B, pad):
        pad = T.alloc_buffer((66,))     ->          ...
        ...                                     pad_tmp = R.builtin.alloc_tensor(R.shape([66]), ...)
    cls.f(a, b)                                 cls.f(a, b, pad_tmp)

This takes the allocations at the top of a kernel, its own arenas included. Those of a loop's iterations
stay where they are, and pack-tensors leaves room for them. A public kernel keeps its signature, and the
graph calls a copy.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tirc.analysis.access import storage_bytes
from tirc.analysis.arenas import ARENA, SCRATCH, scratch_of
from tirc.analysis.effects import called_by
from tirc.analysis.graph.calls import Passing, pair_up
from tirc.analysis.scope import entry_facts
from tirc.analysis.timeline import Timeline, timelines_of
from tirc.arith import Facts
from tirc.ir import Alloc, Block, For, Module, PrimFunc
from tirc.ir.graph import AllocTensor, Binding, Invoke, Tensor, Value, bindings, map_bindings
from tirc.ir.graph_types import is_named
from tirc.ir.rewrite import with_attr
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.passes.graph.base import EXPLICIT, GraphPass, Kernels, with_body
from tirc.passes.planning.planner import SMALL
from tirc.passes.planning.seating import ALIGN, has_default_attrs, is_register


@dataclass(frozen=True)
class HoistTemporaries(GraphPass):
    """Make the temporaries of kernels parameters, which the graph allocates for each call.

    native: leave alone what a CPU keeps in registers or on its stack.
    """

    name = "hoist-temporaries"
    needs = EXPLICIT
    native: bool = False

    def run_module(self, module: Module, context: Context) -> Module:
        calls: dict[str, list[Invoke]] = {}
        for call in (it for graph in module.graphs for it in bindings(graph.body)):
            if isinstance(call, Invoke) and not call.extern:
                calls.setdefault(call.callee, []).append(call)
        kernels, shared = Kernels(module), called_by(module.functions)
        changes: dict[Binding, list[Binding]] = {}
        for name, own in calls.items():
            kernel = module.entry(name)
            allocs = self._movable(module, kernel)
            tensors = {call: new for call in own if allocs and (new := _tensors(kernel, call, allocs))}
            if not tensors:
                continue
            hoisted = _taking(kernel, allocs)
            if kernel.private and name not in shared and len(tensors) == len(own):
                kernels.change(hoisted)
            else:
                hoisted = kernels.add(hoisted, "planned")
            for call, new in tensors.items():
                args = (*pair_up(kernel, call, call.args).values(), *(it.value for it in new))
                changes[call] = [*new, replace(call, callee=hoisted.name, args=args)]
        return kernels.finish(
            with_body(it, map_bindings(it.body, lambda b: changes.get(b, [b]))) for it in module.graphs
        )

    def _movable(self, module: Module, kernel: PrimFunc) -> list[Alloc]:
        """Arenas come last, which is where planning the kernel again would put them."""
        self.require_no(kernel, Block, "blocks", "lower-init,lower-match-buffer,remove-blocks")
        allocs = [stmt for stmt in kernel.body if isinstance(stmt, Alloc)]
        if not allocs or scratch_of(kernel):
            return []
        facts = entry_facts(kernel)
        if any(isinstance(stmt, For) and stmt.thread for stmt in statements(kernel.body)):
            allocs = [it for it in allocs if it.buffer.scope.startswith("global")]  # others belong to threads
        kept = Timeline(kernel, timelines_of(module)).kept if self.native else {}
        movable = (it for it in allocs if self._can_move(it, facts, is_kept=it.buffer in kept))
        return sorted(movable, key=lambda it: it.attrs == ARENA)

    def _can_move(self, alloc: Alloc, facts: Facts, *, is_kept: bool) -> bool:
        buffer = alloc.buffer
        is_plain = buffer.layout == buffer.shape and buffer.dtype.lanes == 1 and (buffer.align or 1) <= ALIGN
        if not is_plain or is_register(buffer) or not (alloc.attrs == ARENA or has_default_attrs(alloc)):
            return False
        for extent in buffer.shape:
            form = facts.index(extent)
            is_known = extent.exact and form.vars <= facts.sizes and facts.nonnegative(form)
            if not is_known or facts.may_divide_by_zero(extent):
                return False
        size = storage_bytes(buffer, facts).value
        return not self.native or is_kept or size is None or size > SMALL


def _tensors(kernel: PrimFunc, call: Invoke, allocs: list[Alloc]) -> list[AllocTensor]:
    """What a call must allocate. Nothing, if the graph cannot say some size."""
    passing, tensors = Passing(kernel, pair_up(kernel, call, call.args)), []
    for buffer in (alloc.buffer for alloc in allocs):
        shape = tuple(size for extent in buffer.shape if (size := passing.outside(extent)) is not None)
        if len(shape) < len(buffer.shape) or not is_named(*shape):
            return []
        value = Value(f"{buffer.name}_tmp", Tensor(shape, buffer.dtype), buffer.span)
        tensors.append(AllocTensor(value, (), call.span, buffer.scope))
    return tensors


def _taking(kernel: PrimFunc, allocs: list[Alloc]) -> PrimFunc:
    kinds = tuple("arena" if alloc.attrs == ARENA else "buffer" for alloc in allocs)
    moved = set(allocs)
    return replace(
        kernel,
        params=(*kernel.params, *(alloc.buffer for alloc in allocs)),
        body=tuple(stmt for stmt in kernel.body if stmt not in moved),
        attrs=with_attr(kernel.attrs, SCRATCH, kinds),
    )
