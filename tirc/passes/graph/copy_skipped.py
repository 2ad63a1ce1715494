"""Keep a chain of layers that can be skipped in two tensors.

    if flag:                    if flag:
        z = ...                     z = ...
    else:               ->      else:
        z = y                       z = R.builtin.alloc_tensor(...)
                                    cls.copy(y, z)

An arm that passes a tensor on keeps it alive beside the other arm's result. If `y` is itself such a choice,
`z` may lie in three places, and after n layers in n. A copy, made only when the layer is skipped, ends that.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import count

from tirc.analysis.graph.memory import Memory, Ref
from tirc.ir import INT64, Axis, Block, Body, Buffer, Const, For, Load, Module, PrimFunc, Store, Var
from tirc.ir.graph import (
    AllocTensor,
    Arm,
    Binding,
    Branch,
    Graph,
    Invoke,
    Item,
    Operand,
    Tensor,
    Unnamed,
    Value,
    bindings,
    leaves,
    map_bindings,
)
from tirc.ir.graph_types import shaped_like, type_of
from tirc.ir.walk import variables
from tirc.passes.base import Context
from tirc.passes.graph.base import EXPLICIT, GraphPass, is_planned, with_body


@dataclass(frozen=True)
class CopySkipped(GraphPass):
    """Copy a tensor that one branch after another would pass on, so that it can end."""

    name = "copy-skipped"
    needs = EXPLICIT

    def run_module(self, module: Module, context: Context) -> Module:
        kernels: dict[object, PrimFunc] = {}
        graphs = tuple(_Copier(module, it, kernels).run() if _may_gain(it) else it for it in module.graphs)
        return (
            replace(module, functions=(*module.functions, *kernels.values()), graphs=graphs)
            if kernels
            else module
        )


def _may_gain(graph: Graph) -> bool:
    return not is_planned(graph) and any(isinstance(it, Branch) for it in bindings(graph.body))


class _Copier:
    def __init__(self, module: Module, graph: Graph, kernels: dict[object, PrimFunc]) -> None:
        self._module, self._graph, self._kernels = module, graph, kernels
        self._memory = memory = Memory(module, graph)
        self._times = {branch.value: memory.time[branch] for branch in memory.arms}
        #: The time after which nothing could tell each root from a copy in global memory.
        self._settled = {root: times[-1] for root, times in memory.writes.items()}
        for roots in memory.born.values():
            self._settled.update((it, memory.end) for it in roots if it.scope != "global")
        self._settled.update(dict.fromkeys(memory.escaped, memory.end))

    def run(self) -> Graph:
        return with_body(self._graph, map_bindings(self._graph.body, self._binding))

    def _binding(self, binding: Binding) -> list[Binding]:
        if not isinstance(binding, Branch):
            return [binding]
        then, otherwise = binding.arms
        arms = self._arm(binding, then, otherwise), self._arm(binding, otherwise, then)
        return [binding if arms == binding.arms else replace(binding, arms=arms)]

    def _arm(self, branch: Branch, arm: Arm, rival: Arm) -> Arm:
        results, body = _spelled_out(arm.result), list(arm.body)
        refs, others = (leaves(self._memory.of(it.result)) for it in (arm, rival))
        for at, (result, ref, other) in enumerate(zip(results, refs, others, strict=True)):
            if ref is None or ref is other or not self._is_old_choice(ref, self._times[branch.value]):
                continue
            tensor = type_of(result)
            if isinstance(tensor, Tensor) and not any(
                isinstance(it, Unnamed) for it in variables(*tensor.shape)
            ):
                results[at] = copy = Value("copy", tensor, branch.span)
                body.append(AllocTensor(copy, (), branch.span))
                body.append(Invoke(Value("_", ()), (result, copy), branch.span, self._kernel(tensor).name))
        if len(body) == len(arm.body):
            return arm
        return Arm(tuple(body), shaped_like(branch.value.type, results), arm.span)

    def _is_old_choice(self, ref: Ref, time: int) -> bool:
        """Whether it lies in one of several roots that are alive together, and settled by `time`."""
        return (
            not ref.alone
            and len(ref.roots) > 1
            and all(self._settled.get(it, it.born) < time for it in ref.roots)
        )

    def _kernel(self, tensor: Tensor) -> PrimFunc:
        key = tensor.dtype, tuple(it if isinstance(it, Const) else None for it in tensor.shape)
        if key not in self._kernels:
            taken = self._module.by_name.keys() | {it.name for it in self._kernels.values()}
            name = next(it for it in (f"copy{n or ''}" for n in count()) if it not in taken)
            self._kernels[key] = _copying(name, tensor)
        return self._kernels[key]


def _spelled_out(operand: Operand) -> list[Operand]:
    """An operand for each leaf of `operand`."""
    if not isinstance(type_ := type_of(operand), tuple):
        return [operand]
    items = operand if isinstance(operand, tuple) else [Item(operand, at) for at in range(len(type_))]
    return [leaf for item in items for leaf in _spelled_out(item)]


def _copying(name: str, tensor: Tensor) -> PrimFunc:
    shape = tuple(it if isinstance(it, Const) else Var(f"n{at}", INT64) for at, it in enumerate(tensor.shape))
    source, target = Buffer("X", tensor.dtype, shape), Buffer("Y", tensor.dtype, shape)
    axes = tuple(
        Axis(Var(f"v{at}", INT64), "spatial", Const(0, INT64), extent, Var(f"i{at}", INT64))
        for at, extent in enumerate(shape)
    )
    indices = tuple(axis.var for axis in axes)
    body: Body = (Block("copy", axes, (Store(target, indices, Load(source, indices)),)),)
    for axis in axes[::-1]:
        assert isinstance(axis.value, Var)
        body = (For(axis.value, axis.start, axis.stop, body),)
    return PrimFunc(name, (source, target), body, private=True)
