"""Allocate each output before its call, and pass it as an argument.

    y = R.call_tir(cls.f, (x,), out_ty=...)       ->      y = R.builtin.alloc_tensor(...)
                                                          cls.f(x, y)

An output lies in the scope that its kernel declares for it. A kernel that is given one tensor twice, and
writes it, is replaced with a variant that takes it once.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.analysis.graph.calls import fresh_outputs, pair_up
from tirc.analysis.graph.memory import Memory, Touch
from tirc.ir import Buffer, Module
from tirc.ir.graph import (
    Alias,
    AllocTensor,
    Binding,
    CallOut,
    Graph,
    Invoke,
    MatchCast,
    Operand,
    Value,
    map_bindings,
)
from tirc.ir.graph_types import outputs_of, type_of
from tirc.passes.base import Context
from tirc.passes.graph.base import GraphPass, Kernels, with_body
from tirc.passes.graph.variants import merged_call


@dataclass(frozen=True)
class ExplicitOutputs(GraphPass):
    """Turn R.call_tir and R.call_dps_packed into allocations and plain calls."""

    name = "explicit-outputs"
    needs = ("remove-dataflow", "inline-calls", "remove-purity")

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        memory = Memory(kernels.module, graph)

        def explicit(binding: Binding) -> list[Binding]:
            steps = _allocating(kernels.module, binding) if isinstance(binding, CallOut) else [binding]
            if merged := repeated(memory.touches.get(binding, [])):
                for at, call in enumerate(steps):
                    if isinstance(call, Invoke):
                        given = pair_up(kernels.module.entry(call.callee), call, call.args)
                        steps[at] = merged_call(kernels, call, given, merged)
            return steps

        return with_body(graph, map_bindings(graph.body, explicit))


def repeated(touches: list[Touch]) -> dict[Buffer, Buffer]:
    """Each parameter that gets the very tensor that the kernel stores to as another, with that other."""
    merged: dict[Buffer, Buffer] = {}
    for written in touches:
        if written.stores and isinstance(written.param, Buffer) and written.param not in merged:
            for other in touches:
                is_same = other.ref is written.ref and type_of(other.operand) == type_of(written.operand)
                if is_same and other is not written and isinstance(other.param, Buffer):
                    merged[other.param] = written.param
    return merged


def _allocating(module: Module, call: CallOut) -> list[Binding]:
    fresh = fresh_outputs(call)
    args: tuple[Operand, ...] = (*call.args, *fresh)
    scopes: dict[Operand, str] = {}
    if not call.extern:
        given = pair_up(module.entry(call.callee), call, args)
        args = tuple(given.values())
        scopes = {arg: param.scope for param, arg in given.items() if isinstance(param, Buffer)}
    steps: list[Binding] = [AllocTensor(it, (), call.span, scopes.get(it, "global")) for it in fresh]
    steps.append(
        Invoke(Value("_", ()), args, call.span, call.callee, call.extern, len(call.args) * call.extern)
    )
    if fresh == [call.value]:
        return steps
    rest, indices = iter(fresh), call.inplace or [-1] * len(outputs_of(call))
    outputs = tuple(next(rest) if index < 0 else call.args[index] for index in indices)
    result = outputs if isinstance(call.value.type, tuple) else outputs[0]
    kind = Alias if type_of(result) == call.value.type else MatchCast
    return [*steps, kind(call.value, (result,), call.span)] if outputs else steps
