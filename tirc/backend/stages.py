"""A lowered graph function as it runs with some constants: a graph at load, and a graph in each call."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from tirc.analysis.graph.folding import as_called, folding_of
from tirc.analysis.graph.memory import Memory
from tirc.ir import Module
from tirc.ir.graph import Graph, Value
from tirc.ir.graph_types import sizes_of
from tirc.ir.walk import variables
from tirc.passes.graph.inline_calls import inlined


class Stages(NamedTuple):
    """`each_call` shares its parameters with `called`, and `at_load` shares their names."""

    #: The function as its caller sees it.
    called: Graph
    #: It takes the caller's arguments, and then `fixed`.
    each_call: Graph
    #: The constants and the folded values that are still needed, in the order of their first use.
    fixed: tuple[Value, ...]
    #: It takes constants, and gives the values of `folded`.
    at_load: Graph | None = None
    folded: tuple[Value, ...] = ()


def stages_of(module: Module, graph: Graph, constants: Collection[str]) -> Stages:
    """If the text was folded for other constants than these, each call does the folding."""
    called, folding = as_called(module, graph), folding_of(module, graph)
    if folding and any(it.name not in constants for it in folding.sources):
        whole = replace(called, private=False)
        graph = called = inlined(replace(module, graphs=(folding.graph, whole))).graphs[-1]
        folding = None
    given = {it: None for it in called.params if it.name not in constants}
    others = {it: None for it in graph.params if it not in given}
    used = [it for it in Memory(module, graph).mentions if it in others] if others else []
    binding_sizes = [it for it in others if variables(*sizes_of(it.type))]
    fixed = tuple(dict.fromkeys([*used, *binding_sizes]))
    stages = Stages(called, replace(graph, params=(*given, *fixed)), fixed)
    return stages._replace(at_load=folding.graph, folded=folding.results) if folding else stages
