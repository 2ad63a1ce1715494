"""Refuse a graph function that is sure to fail, or whose calls could disturb each other's values.

Sizes that may or may not fit are checked when the program runs. The other rules make a graph's meaning
independent of where its tensors lie:

- a kernel under `R.call_tir` writes only its outputs;
- a call in place overwrites nothing that is still needed, and no argument of the function;
- what a kernel writes overlaps none of its other arguments, unless it is the very same tensor;
- tensors that overlap in a storage are never needed at the same time, and each starts uninitialised.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from dataclasses import dataclass
from functools import cached_property

from tirc.analysis.graph.calls import Passing, fresh_outputs, pair_up
from tirc.analysis.graph.folding import folding_of
from tirc.analysis.graph.lifetimes import Lifetimes
from tirc.analysis.graph.memory import Memory, Root, Touch
from tirc.analysis.graph.sizes import GraphSizes, demands
from tirc.errors import TircError, note
from tirc.ir import Expr, Module
from tirc.ir.build import binary, int_value
from tirc.ir.graph import AllocTensor, Binding, CallOut, Graph, Invoke, Operand, Value, bindings
from tirc.ir.graph_types import bytes_of, tensor_of, type_of
from tirc.passes.base import Context
from tirc.passes.graph.base import GraphPass
from tirc.passes.graph.explicit_outputs import repeated
from tirc.passes.graph.inline_calls import inlined
from tirc.passes.graph.variants import can_merge


@dataclass(frozen=True)
class CheckGraphs(GraphPass):
    """Check the calls of graph functions against their kernels, and their use of memory."""

    name = "check-graphs"

    def run_module(self, module: Module, context: Context) -> Module:
        for graph in module.graphs:
            folding_of(module, graph)
        for graph in inlined(module).graphs:
            _Checker(module, graph).check()
        return module


def _name(touch: Touch) -> str:
    return touch.operand.name if isinstance(touch.operand, Value) else touch.ref.roots[0].value.name


class _Checker:
    def __init__(self, module: Module, graph: Graph) -> None:
        self._module, self._graph = module, graph
        self._sizes = GraphSizes(graph)
        self._fitting: set[object] = set()
        for binding in bindings(graph.body):
            self._check_sizes(binding)
        self._memory = Memory(module, graph)

    @cached_property
    def _lifetimes(self) -> Lifetimes:
        return Lifetimes(self._memory, pins=False)

    def check(self) -> None:
        for binding, touches in self._memory.touches.items():
            if isinstance(binding, CallOut):
                self._check_inputs(binding, touches)
            if isinstance(binding, CallOut | Invoke):
                self._check_overlap(binding, touches)
        self._check_storages()

    def _check_sizes(self, binding: Binding) -> None:
        for condition, message in demands(binding, self._graph):
            if self._sizes.decide(condition) is False:
                raise TircError(message, binding.span)
        if not isinstance(binding, CallOut | Invoke) or binding.extern:
            return
        args = (*binding.args, *fresh_outputs(binding)) if isinstance(binding, CallOut) else binding.args
        if (key := (binding.callee, type_of(args))) in self._fitting:
            return
        kernel = self._module.entry(binding.callee)
        passing = Passing(kernel, pair_up(kernel, binding, args))
        faults = [(wrong, passing.misfit(wrong))] if (wrong := passing.wrong_kind()) else []
        for param, demand in () if faults else passing.demands():
            if demand and self._sizes.decide(demand.condition) is False:
                faults.append((param, demand.message))
        for param, message in faults:
            raise TircError(message, binding.span, notes=[note(f"{param.name} is declared here", param.span)])
        self._fitting.add(key)

    def _check_inputs(self, call: CallOut, touches: list[Touch]) -> None:
        targets = [self._memory.refs(call.args[index])[0] for index in call.inplace if index >= 0]
        for touch in touches:
            is_output = touch.ref.roots[0].origin is call
            if touch.stores and not is_output and touch.param and not any(touch.ref is it for it in targets):
                raise TircError(
                    f"{call.callee} writes {touch.param.name}, which is an input of this call",
                    call.span,
                    notes=[note(f"{touch.param.name} is declared here", touch.param.span)],
                    hint="call it with R.call_tir_inplace, and list that argument in inplace_indices",
                )
        hint = "use R.call_tir with a kernel that has an output: tirc computes in place wherever that is safe"
        for root in (root for ref in targets for root in ref.roots):
            name, survivors = root.value.name, self._lifetimes.survivors[call]
            if root.origin is None:
                notes = [note(f"{name} is declared here", root.value.span)]
                message = f"this call would overwrite {name}, which {self._graph.name} does not own"
                raise TircError(message, call.span, notes=notes, hint=hint)
            if root in survivors:
                notes = [note("it is still needed here", survivors[root])]
                raise TircError(f"this call would overwrite {name}", call.span, notes=notes, hint=hint)

    def _check_overlap(self, call: CallOut | Invoke, touches: list[Touch]) -> None:
        merged = repeated(touches)
        if merged and not can_merge(self._module.entry(call.callee), merged):
            merged = {}
        distinct = [touch for touch in touches if touch.param not in merged]
        for written in (touch for touch in distinct if touch.stores):
            for other in distinct:
                if other is not written and self._may_overlap(written, other):
                    message = f"{call.callee} writes {_name(written)}, which may overlap {_name(other)}"
                    raise TircError(message, call.span, hint="give it a tensor of its own to write")

    def _may_overlap(self, a: Touch, b: Touch) -> bool:
        if set(a.ref.roots).isdisjoint(b.ref.roots):
            return False
        if a.ref.offset is None or b.ref.offset is None:
            return True
        orders = (a.ref.offset, a.operand, b.ref.offset), (b.ref.offset, b.operand, a.ref.offset)
        return not any(
            self._sizes.decide(binary("<=", binary("+", start, bytes_of(tensor_of(first))), other))
            for start, first, other in orders
        )

    def _check_storages(self) -> None:
        placed: dict[Operand, list[Root]] = {}
        for binding, roots in self._memory.born.items():
            if isinstance(binding, AllocTensor) and binding.args:
                placed.setdefault(binding.args[0], []).extend(roots)
        for roots in placed.values():
            for root in roots:
                if self._lifetimes.pieces[root] and root not in self._memory.writes:
                    raise TircError(
                        f"{root.value.name} is read, but nothing writes it",
                        root.value.span,
                        hint="a new tensor starts uninitialised; to see an old one anew, use R.memory.view",
                    )
            self._check_apart(roots)

    def _check_apart(self, roots: list[Root]) -> None:
        """Sweeps through time, with the live tensors of constant place and size in order of offset."""
        events: list[tuple[int, int, tuple[int, int, int]]] = []
        for number, root in enumerate(roots):
            assert root.origin is not None and isinstance(root.origin.args[1], Expr)
            low, size = int_value(root.origin.args[1]), int_value(bytes_of(root.tensor))
            for start, stop in self._lifetimes.pieces[root] if low is not None and size else ():
                assert low is not None and size is not None
                events += (start, 1, (low, low + size, number)), (stop, 0, (low, low + size, number))
        alive: list[tuple[int, int, int]] = []
        largest = max((high - low for _, _, (low, high, _) in events), default=0)
        for _, begins, entry in sorted(events):
            low, high, number = entry
            if not begins:
                del alive[bisect_left(alive, entry)]
                continue
            for _, end, other in alive[bisect_left(alive, (low - largest,)) : bisect_left(alive, (high,))]:
                if end > low and not self._are_rivals(roots[number], roots[other]):
                    new, old = roots[number].value, roots[other].value
                    message = f"{new.name} overlaps {old.name} in their storage, while both are needed"
                    raise TircError(message, new.span, notes=[note(f"{old.name} is placed here", old.span)])
            insort(alive, entry)

    def _are_rivals(self, a: Root, b: Root) -> bool:
        """Whether they are allocated in different arms of one branch."""
        first, last = sorted((a.born, b.born))
        arms = self._memory.arms.items()
        return any(self._memory.time[it] < first < middle <= last < end for it, (middle, end) in arms)
