"""Call one of several kernels that differ only in their names, so that it is lowered and compiled once.

A private kernel that nothing calls any more is dropped.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import isnan

from tirc.analysis.effects import called_by
from tirc.analysis.scope import declared_bound
from tirc.ir import Block, Const, Module, PrimFunc, Var
from tirc.ir.build import int_value
from tirc.ir.equal import fingerprint
from tirc.ir.graph import Binding, CallOut, Invoke, map_bindings
from tirc.ir.rewrite import map_statements
from tirc.ir.walk import expressions
from tirc.passes.base import Context
from tirc.passes.graph.base import GraphPass, Kernels, is_planned, with_body


@dataclass(frozen=True)
class MergeKernels(GraphPass):
    """Make graph functions call the first of each set of equal kernels."""

    name = "merge-kernels"
    needs = ("remove-dataflow",)

    def run_module(self, module: Module, context: Context) -> Module:
        called = called_by(graph for graph in module.graphs if not is_planned(graph))
        alike: dict[object, list[PrimFunc]] = {}
        for kernel in module.functions:
            if kernel.name in called:
                alike.setdefault(_sketch(kernel), []).append(kernel)
        first: dict[object, str] = {}
        names = {
            kernel.name: first.setdefault((sketch, fingerprint(_nameless(kernel))), kernel.name)
            for sketch, group in alike.items()
            if len(group) > 1
            for kernel in group
        }

        def redirect(call: Binding) -> list[Binding]:
            if isinstance(call, CallOut | Invoke) and not call.extern and call.callee in names:
                return [
                    call if names[call.callee] == call.callee else replace(call, callee=names[call.callee])
                ]
            return [call]

        return Kernels(module).finish(with_body(it, map_bindings(it.body, redirect)) for it in module.graphs)


def _nameless(kernel: PrimFunc) -> PrimFunc:
    body = map_statements(kernel.body, lambda it: (replace(it, name="") if isinstance(it, Block) else it,))
    return replace(kernel, name="", body=body, private=True)


def _sketch(kernel: PrimFunc) -> object:
    """What tells most kernels apart at a fraction of the cost, and what a fingerprint leaves out.

    That is the bounds, which go by name, and the sign of a NaN, which `T.copysign` shows.
    """
    nodes = list(expressions(kernel.body))
    sizes = [var for var in (*kernel.params, *kernel.sizes) if isinstance(var, Var)]
    return (
        tuple(tuple(map(int_value, buffer.shape)) for buffer in kernel.buffers),
        tuple(declared_bound(kernel.attrs, var, side) for var in sizes for side in ("lower", "upper")),
        len(nodes),
        tuple(it for it in nodes if isinstance(it, Const) and it.dtype.is_float and isnan(it.value)),
    )
