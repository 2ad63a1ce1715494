"""A graph whose constants are folded: what its attribute "tirc.folded" says.

    def main_constants(w):                      # private
        return (packed,)
    def main(x, w, packed):
        R.func_attr({"tirc.folded": "main_constants"})

The named graph takes parameters of this one, by name, and gives a tuple with the values of this one's last
parameters. Callers pass only the others. So `main` means what `as_called` writes out, and a caller that
fixes all the sources may run the first graph only once.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Final, NamedTuple

from tirc.errors import TircError, note
from tirc.ir import Module, PrimFunc
from tirc.ir.graph import CallGraph, Graph, Item, MatchCast, Tensor, Value
from tirc.ir.graph_types import call_type, conforms, leaves_of, parameter_types, sizes_of, type_of
from tirc.ir.walk import variables

FOLDED: Final = "tirc.folded"
#: Marks a kernel that runs once, when its model is loaded, and is not worth scheduling.
ONCE: Final = "tirc.once"


class Folding(NamedTuple):
    """`results = graph(*sources)`. Both are parameters of the graph that has the attribute."""

    graph: Graph
    sources: tuple[Value, ...]
    results: tuple[Value, ...]


def runs_once(kernel: PrimFunc) -> bool:
    return bool(dict(kernel.attrs).get(ONCE))


def folding_of(module: Module, graph: Graph) -> Folding | None:
    if (name := dict(graph.attrs).get(FOLDED)) is None:
        return None
    hint = f'write the program again with --constants, or remove "{FOLDED}" and pass every parameter'
    first = module.by_name.get(name) if isinstance(name, str) else None
    if not isinstance(first, Graph) or FOLDED in dict(first.attrs):
        raise TircError(f"{FOLDED} must name a graph function without that attribute", graph.span, hint=hint)
    gives = type_of(first.result)
    count = len(graph.params) - (len(gives) if isinstance(gives, tuple) else 0)
    given, results = {it.name: it for it in graph.params[:count]}, graph.params[count:]
    sources = tuple(given[it.name] for it in first.params if it.name in given)
    if not (
        conforms(parameter_types(first), type_of(sources))
        and conforms(gives, type_of(results))
        and all(isinstance(leaf, Tensor) for leaf in leaves_of(gives))
        and variables(*sizes_of(gives)).keys() <= variables(*sizes_of(parameter_types(first))).keys()
    ):
        raise TircError(
            f"{first.name} must take parameters of {graph.name}, and give a tuple of its last ones",
            graph.span,
            notes=[note(f"{first.name} is defined here", first.span)],
            hint=hint,
        )
    return Folding(first, sources, results)


def as_called(module: Module, graph: Graph) -> Graph:
    """`graph` with the parameters that a caller passes, and a call that computes the others."""
    if (folding := folding_of(module, graph)) is None:
        return graph
    first, sources, results = folding
    call = CallGraph(Value("folded", call_type(first, sources)), sources, graph.span, first.name)
    casts = [MatchCast(it, (Item(call.value, at),), it.span) for at, it in enumerate(results)]
    return replace(
        graph,
        params=graph.params[: len(graph.params) - len(results)],
        body=(call, *casts, *graph.body),
        attrs=tuple(item for item in graph.attrs if item[0] != FOLDED),
    )
