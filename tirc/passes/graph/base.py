"""What the graph passes share: the forms that a graph goes through, and keeping a module's kernels tidy."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import ClassVar, Final, Literal

from tirc.analysis.effects import called_by
from tirc.errors import Span, TircError
from tirc.ir import Module, PrimFunc
from tirc.ir.graph import (
    FORCE_PURE,
    Alias,
    Binding,
    Branch,
    CallGraph,
    CallOut,
    Dataflow,
    Graph,
    Invoke,
    Operand,
    Reshape,
    Shape,
    Steps,
    Value,
    bindings,
)
from tirc.ir.graph_types import tensor_of, type_of
from tirc.ir.rewrite import keep, with_attr
from tirc.passes.base import Context, Pass

#: Marks a graph whose calls have their final order and places, so that planning it again changes nothing.
PLANNED: Final = "tirc.planned"

Prerequisite = Literal["remove-dataflow", "inline-calls", "remove-purity", "explicit-outputs"]
EXPLICIT: Final[tuple[Prerequisite, ...]] = (
    "remove-dataflow",
    "inline-calls",
    "remove-purity",
    "explicit-outputs",
)


def with_body(graph: Graph, body: Steps) -> Graph:
    return graph if body == graph.body else replace(graph, body=body)


def same_memory(value: Value, tensor: Operand, span: Span | None) -> Binding:
    """Binds `value` to `tensor`, which has as many elements of the same type."""
    if type_of(tensor) == value.type:
        return Alias(value, (tensor,), span)
    return Reshape(value, (tensor, Shape(tensor_of(value).shape)), span)


def as_planned(graph: Graph) -> Graph:
    return replace(graph, attrs=with_attr(graph.attrs, PLANNED, True))


def is_planned(graph: Graph) -> bool:
    return bool(dict(graph.attrs).get(PLANNED))


@lru_cache(maxsize=2)
def left_in(graph: Graph) -> dict[Prerequisite, tuple[str, Span | None]]:
    """For each pass that still has work in `graph`, the first thing that it removes."""
    steps = bindings(graph.body)
    left: dict[Prerequisite, tuple[str, Span | None]] = {}
    for body in (graph.body, *(arm.body for it in steps if isinstance(it, Branch) for arm in it.arms)):
        for step in body:
            if isinstance(step, Dataflow):
                left.setdefault("remove-dataflow", ("dataflow blocks", step.span))
    for step in steps:
        if isinstance(step, CallGraph):
            left.setdefault("inline-calls", ("calls of graph functions", step.span))
        elif isinstance(step, CallOut):
            left.setdefault("explicit-outputs", ("calls that allocate their outputs", step.span))
    writes = any(isinstance(step, CallOut | Invoke) for step in steps)
    if writes and graph.pure and not dict(graph.attrs).get(FORCE_PURE):
        left["remove-purity"] = "a function whose calls must all be pure", graph.span
    return left


class Kernels:
    """The kernels of a module while a pass calls new ones, and ceases to call others."""

    def __init__(self, module: Module) -> None:
        self.module = module
        #: Variants that other calls can use too, by whatever their maker tells them apart.
        self.made: dict[object, PrimFunc] = {}
        self._names = set(module.by_name)
        self._variants: dict[str, list[PrimFunc]] = {}
        self._changed: dict[str, PrimFunc] = {}
        self._counts: dict[str, int] = {}

    def add(self, variant: PrimFunc, suffix: str) -> PrimFunc:
        """Names a private variant after the kernel whose name it still has."""
        return self.introduce(replace(variant, name=f"{variant.name}_{suffix}"), after=variant.name)

    def introduce(self, kernel: PrimFunc, after: str = "") -> PrimFunc:
        """Adds a private kernel, with a number after its name if that is taken. By default it comes last."""
        name = kernel.name
        while name in self._names:
            self._counts[kernel.name] = number = self._counts.get(kernel.name, 0) + 1
            name = f"{kernel.name}{number}"
        self._names.add(name)
        self._variants.setdefault(after, []).append(replace(kernel, name=name, private=True))
        return self._variants[after][-1]

    def change(self, kernel: PrimFunc) -> None:
        """Takes `kernel` for the one of its name."""
        self._changed[kernel.name] = kernel

    def finish(self, graphs: Iterable[Graph]) -> Module:
        """The module with `graphs`, and without the private kernels that have lost their last caller."""
        module = self.module
        if (graphs := keep(module.graphs, graphs)) is module.graphs:
            return module
        functions = [
            it
            for func in module.functions
            for it in (self._changed.get(func.name, func), *self._variants.get(func.name, ()))
        ]
        functions += self._variants.get("", ())
        before = called_by(module.graphs)
        lost = before.keys() - called_by(graphs).keys()
        if lost:
            lost -= called_by(functions).keys()
        kept = tuple(func for func in functions if not (func.private and func.name in lost))
        return replace(module, functions=kept, graphs=graphs)


class GraphPass(Pass):
    """Rewrites each graph function, once the passes that it `needs` have run."""

    needs: ClassVar[tuple[Prerequisite, ...]] = ()

    def __call__(self, module: Module, context: Context | None = None) -> Module:
        for first in self.needs:
            for graph in module.graphs:
                if first in left_in(graph):
                    what, span = left_in(graph)[first]
                    raise TircError(f"{self.name} cannot take {what}", span, hint=f"run {first} first")
        return super().__call__(module, context) if module.graphs else module

    def run_module(self, module: Module, context: Context) -> Module:
        kernels = Kernels(module)
        return kernels.finish([self.run_graph(graph, kernels, context) for graph in module.graphs])

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        raise NotImplementedError
