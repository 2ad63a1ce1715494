"""Edits of a module as a whole, and of its graph functions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from tirc.analysis.effects import called_by
from tirc.driver.reduce.edits import Edits
from tirc.ir import Module
from tirc.ir.graph import (
    Binding,
    Branch,
    Dataflow,
    Graph,
    Operand,
    Steps,
    Value,
    atoms,
    bindings,
    in_order,
    map_bindings,
)


def _without(module: Module, names: Collection[str]) -> Module:
    functions = tuple(it for it in module.functions if it.name not in names)
    return replace(
        module, functions=functions, graphs=tuple(it for it in module.graphs if it.name not in names)
    )


def _without_orphans(old: Module, new: Module) -> Module:
    """`new`, less the functions that have lost their last caller."""
    called = called_by(old.by_name.values()).keys()
    while orphans := (called & new.by_name.keys()) - called_by(new.by_name.values()).keys():
        new = _without(new, orphans)
    return new


def uncalled(module: Module) -> list[str]:
    called = called_by(module.by_name.values())
    return [name for name in module.by_name if name not in called]


def functions(module: Module) -> Edits[str, Module]:
    """Functions that nothing calls go, and with them those that only they call."""
    return Edits(uncalled(module), lambda names: _without_orphans(module, _without(module, names)))


def callers(module: Module) -> Edits[str, Module]:
    """A function that calls others goes, and those become entries."""

    def apply(names: Sequence[str]) -> Module:
        rest = _without(module, names)
        kernels = [replace(it, private=False) if it.name in uncalled(rest) else it for it in rest.functions]
        return replace(rest, functions=tuple(kernels))

    return Edits([name for name in uncalled(module) if called_by([module.by_name[name]])], apply)


def _used(body: Steps, *results: Operand) -> set[object]:
    operands = [*results, *(it.args for it in bindings(body))]
    operands += [arm.result for it in bindings(body) if isinstance(it, Branch) for arm in it.arms]
    return set(atoms(tuple(operands)))


def calls(module: Module) -> Edits[Binding, Module]:
    """Bindings go. What they gave becomes a parameter, and what only they took becomes a result."""

    def apply(chosen: Sequence[Binding]) -> Module:
        return _without_orphans(
            module, replace(module, graphs=tuple(_cut(it, set(chosen)) for it in module.graphs))
        )

    return Edits([it for graph in module.graphs for it in in_order(graph.body)], apply)


def _cut(graph: Graph, chosen: set[Binding]) -> Graph:
    gone = [it.value for it in in_order(graph.body) if it in chosen]
    if not gone:
        return graph
    kept = tuple(it for it in in_order(graph.body) if it not in chosen)
    used, was_used = _used(kept), _used(graph.body)
    returned = graph.result if isinstance(graph.result, tuple) else (graph.result,)
    results = [it for it in returned if not set(atoms(it)) & set(gone)]
    results += [it.value for it in kept if it.value in was_used - used and it.value not in results]
    body: list[Binding | Dataflow] = []
    for step in graph.body:
        if isinstance(step, Dataflow):
            if inner := tuple(it for it in step.body if it not in chosen):
                later = _used(tuple(it for it in kept if it not in inner), *results)
                body.append(Dataflow(inner, tuple(it.value for it in inner if it.value in later)))
        elif step not in chosen:
            body.append(step)
    params = (*graph.params, *(value for value in gone if value in used))
    return replace(
        graph, params=params, body=tuple(body), result=results[0] if len(results) == 1 else tuple(results)
    )


def parameters(module: Module) -> Edits[Value, Module]:
    """Those of graphs that nothing uses."""

    def apply(chosen: Sequence[Value]) -> Module:
        graphs = [replace(it, params=tuple(p for p in it.params if p not in chosen)) for it in module.graphs]
        return replace(module, graphs=tuple(graphs))

    def unused(graph: Graph) -> Iterator[Value]:
        used = _used(graph.body, graph.result)
        return (param for param in graph.params if param not in used)

    return Edits([param for graph in module.graphs for param in unused(graph)], apply)


def trimmings(module: Module) -> Edits[str, Module]:
    """The graphs' attributes and dataflow blocks, and the module's class."""

    def apply(chosen: Sequence[str]) -> Module:
        graphs = module.graphs
        if "attributes" in chosen:
            graphs = tuple(replace(it, attrs=()) for it in graphs)
        if "dataflow" in chosen:
            graphs = tuple(replace(it, body=map_bindings(it.body, lambda step: [step])) for it in graphs)
        return (
            Module(module.functions, graphs=graphs) if "class" in chosen else replace(module, graphs=graphs)
        )

    return Edits(("attributes", "dataflow", "class"), apply)
