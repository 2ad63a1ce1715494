"""Move the calls that depend only on constants into a graph of their own, which runs once, at load.

    def main(x, w):                             def main_constants(w):
        p = R.call_tir(cls.pack, (w,))     ->       return (R.call_tir(cls.pack, (w,)),)
        y = R.call_tir(cls.f, (x, p))           def main(x, w, p):
                                                    R.func_attr({"tirc.folded": "main_constants"})
                                                    y = R.call_tir(cls.f, (x, p))

A call stays if it reaches an extern kernel, if what it reads or gives is written elsewhere, or if it lies
in a branch and might fail. So does one whose result is far larger than the constants behind it: computing
that again is cheaper than keeping it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Final

from tirc.analysis.arithmetic import operations_of
from tirc.analysis.effects import called_by
from tirc.analysis.graph.folding import FOLDED, ONCE
from tirc.analysis.graph.memory import Memory, Root
from tirc.analysis.graph.sizes import GraphSizes
from tirc.ir import Assert, Binary, Const, Module, PrimFunc, Var, While
from tirc.ir.expr import DIVISIONS
from tirc.ir.graph import (
    FORCE_PURE,
    Alias,
    Binding,
    Branch,
    CallOut,
    Graph,
    MatchCast,
    Operand,
    Part,
    Reshape,
    ShapeOf,
    Tensor,
    Value,
    bindings,
    in_order,
    map_bindings,
    values_in,
)
from tirc.ir.graph_types import bytes_of, leaves_of, sizes_of, type_of
from tirc.ir.rewrite import with_attr
from tirc.ir.walk import expressions, statements, variables
from tirc.passes.base import Context
from tirc.passes.check_bounds import CheckBounds
from tirc.passes.graph.base import GraphPass, Kernels

#: A folded value takes at most this many times the bytes of its constants, plus `_FREE_BYTES`.
_MAX_GROWTH: Final = 16
_FREE_BYTES: Final = 1 << 20
#: With more arithmetic than this, even one run of a kernel repays scheduling it.
_WORTH_SCHEDULING: Final = 50_000_000
_TYPICAL_SIZE: Final = 512


@dataclass(frozen=True)
class FoldConstants(GraphPass):
    """Compute what depends only on --constants in a second graph, which runs once."""

    name = "fold-constants"
    needs = ("remove-dataflow", "inline-calls")

    def run_module(self, module: Module, context: Context) -> Module:
        graph = module.main(context.entry) if context.constants else None
        if not isinstance(graph, Graph) or FOLDED in dict(graph.attrs):
            return module
        found = _Constants(module, graph, context.constants)
        results, dropped = found.split(context)
        if not results:
            return module
        name = f"{graph.name}_constants"
        while name in module.by_name:
            name += "_"
        main = replace(
            graph,
            params=(*graph.params, *results),
            body=map_bindings(graph.body, lambda it: [] if it.value in dropped else [it]),
            attrs=with_attr(graph.attrs, FOLDED, name),
        )
        others = [main if it is graph else it for it in module.graphs]
        kernels = Kernels(module)
        first = _with_plain_kernels(found.graph_of(name, results), kernels, others)
        return kernels.finish([first, *others])


class _Constants:
    """The values of a graph that its constant parameters decide."""

    def __init__(self, module: Module, graph: Graph, names: Collection[str]) -> None:
        self._module, self._graph = module, graph
        self._memory, self._sizes = Memory(module, graph), GraphSizes(graph)
        self._params = [it for it in graph.params if it.name in names and self._never_changes(it)]
        self._fixed_sizes = {it for it in sizes_of(type_of(tuple(self._params))) if isinstance(it, Var)}
        self._params = [it for it in self._params if self._has_fixed_sizes(it)]
        self._fixed_sizes &= set(sizes_of(type_of(tuple(self._params))))
        #: For each such value, the parameters that it is computed from.
        self._sources = {it: frozenset([it]) for it in self._params}
        self._bindings: list[Binding] = []
        top = set(in_order(graph.body))
        for binding in bindings(graph.body):
            if self._is_constant(binding) and (binding in top or self._cannot_fail(binding)):
                self._bindings.append(binding)
                used = (self._sources[it] for it in values_in(binding.args))
                self._sources[binding.value] = frozenset().union(*used)

    def _has_fixed_sizes(self, operand: Operand) -> bool:
        return variables(*sizes_of(type_of(operand))).keys() <= self._fixed_sizes

    def _never_changes(self, value: Value) -> bool:
        def is_fixed(root: Root) -> bool:
            own = [root.born] if root.origin else []
            return root not in self._memory.escaped and set(self._memory.writes.get(root, own)) <= set(own)

        return all(is_fixed(root) for ref in self._memory.refs(value) for root in ref.roots)

    def _is_constant(self, binding: Binding) -> bool:
        if isinstance(binding, CallOut):
            if binding.inplace or binding in self._memory.calls_out:
                return False
            kernel = self._module.entry(binding.callee)
            if not kernel.is_confined or any(it.scope != "global" for it in kernel.buffers):
                return False
        elif not isinstance(binding, Alias | Reshape | Part | MatchCast | ShapeOf):
            return False
        return (
            all(it in self._sources for it in values_in(binding.args))
            and self._has_fixed_sizes((*binding.args, binding.value))
            and self._never_changes(binding.value)
        )

    def _cannot_fail(self, binding: Binding) -> bool:
        if variables(*sizes_of(type_of((*binding.args, binding.value)))):
            return False
        return not isinstance(binding, CallOut) or _always_ends_well(self._module.entry(binding.callee))

    def _bytes(self, values: Iterable[Value]) -> int:
        tensors = [it for it in leaves_of(type_of(tuple(values))) if isinstance(it, Tensor)]
        return sum(self._sizes.typical(self._sizes.most(bytes_of(it))) for it in tensors)

    def split(self, context: Context) -> tuple[list[Value], set[Value]]:
        """The outputs that the rest of the graph needs, and the values that it no longer binds."""
        graph = self._graph
        needed = set(values_in(graph.result))
        for binding in bindings(graph.body):
            if binding.value not in self._sources:
                arms = binding.arms if isinstance(binding, Branch) else ()
                needed.update(values_in((*binding.args, *(arm.result for arm in arms))))
        results: list[Value] = []
        dropped, feeding = set[Value](), set[Value]()
        for binding in reversed(self._bindings):
            value, is_call = binding.value, isinstance(binding, CallOut)
            if value not in needed and value in feeding:
                dropped.add(value)
            elif is_call and value in needed and self._is_worth_keeping(binding, context):
                dropped.add(value)
                results.append(value)
            else:
                needed.update(values_in(binding.args))
            if value in dropped or value in feeding:
                feeding.update(values_in(binding.args))
        return results[::-1], dropped

    def _is_worth_keeping(self, call: Binding, context: Context) -> bool:
        size, given = self._bytes([call.value]), self._bytes(self._sources[call.value])
        if size > _MAX_GROWTH * given + _FREE_BYTES:
            reason = f"it would keep {size:,} bytes for {given:,} bytes of constants"
            context.remark(call.span, f"{call.value.name} is computed in each call, because {reason}")
            return False
        return True

    def graph_of(self, name: str, results: list[Value]) -> Graph:
        """The graph that computes `results`."""
        graph, needed, body = self._graph, set(results), list[Binding]()
        for binding in reversed(self._bindings):
            if binding.value in needed:
                body.append(binding)
                needed.update(values_in(binding.args))
        params = tuple(it for it in self._params if it in needed or variables(*sizes_of(it.type)))
        attrs = tuple(it for it in graph.attrs if it[0].startswith("tir_var_") or it[0] == FORCE_PURE)
        return Graph(
            name, params, tuple(body[::-1]), tuple(results), attrs, True, True, graph.span, graph.end
        )


def _always_ends_well(kernel: PrimFunc) -> bool:
    body = CheckBounds().run(kernel, Context()).body
    divisors = [it.b for it in expressions(body) if isinstance(it, Binary) and it.op in DIVISIONS]
    return (
        not any(isinstance(stmt, Assert | While) for stmt in statements(body))
        and all(it.dtype.is_float or (isinstance(it, Const) and it.value) for it in divisors)
        and not called_by([kernel])
    )


def _with_plain_kernels(first: Graph, kernels: Kernels, others: list[Graph]) -> Graph:
    """Marks each kernel that only `first` calls, unless it has much to compute."""
    module = kernels.module
    shared = called_by([*others, *module.functions])
    marked: dict[str, str] = {}
    for name in called_by([first]):
        kernel = module.entry(name)
        operations = operations_of([kernel], dict.fromkeys(kernel.sizes, _TYPICAL_SIZE))
        if name not in shared and operations is not None and operations.total() < _WORTH_SCHEDULING:
            kernel = replace(kernel, attrs=with_attr(kernel.attrs, ONCE, True))
            if kernel.private:
                kernels.change(kernel)
            else:
                marked[name] = kernels.add(kernel, "once").name

    def redirect(call: Binding) -> list[Binding]:
        if isinstance(call, CallOut) and call.callee in marked:
            return [replace(call, callee=marked[call.callee])]
        return [call]

    return replace(first, body=map_bindings(first.body, redirect))
