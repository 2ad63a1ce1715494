"""Compiling a lowered graph function into the images that a `NativeModel` runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from tirc.analysis.effects import called_by
from tirc.analysis.graph.folding import runs_once
from tirc.analysis.graph.sizes import signature
from tirc.backend.llvm.graphs import ConstantsImage, GraphImage, ModelImage, fixed_values
from tirc.backend.llvm.jit import kernel_image
from tirc.backend.llvm.launcher import Launching
from tirc.backend.llvm.target import Target
from tirc.backend.llvm.unit import Options
from tirc.backend.stages import Stages, stages_of
from tirc.ir import Module
from tirc.ir.graph import Graph, Value
from tirc.ir.graph_types import type_of
from tirc.ir.rewrite import deep


@deep
def model_image(module: Module, graph: Graph, constants: Collection[str], options: Options) -> ModelImage:
    stages = stages_of(module, graph, constants)
    return ModelImage(
        _constants_image(module, stages, options), _graph_image(module, stages.each_call, options)
    )


@deep
def with_constants(
    module: Module, graph: Graph, constants: Mapping[str, object], *, strict_float: bool = False
) -> tuple[Graph, dict[Value, list[object]]]:
    """For code that runs elsewhere: the graph of each call, and the leaves of its last parameters.

    `module` is ready for code generation. The folding runs here, whatever CPU the module was prepared for.
    """
    stages = stages_of(module, graph, constants)
    image = _constants_image(module, stages, Options(Target.host(), strict_float=strict_float))
    return stages.each_call, fixed_values(image, constants)


def _constants_image(module: Module, stages: Stages, options: Options) -> ConstantsImage:
    at_load = None
    if stages.at_load is not None:
        is_plain = all(runs_once(module.entry(name)) for name in called_by([stages.at_load]))
        at_load = _graph_image(module, stages.at_load, replace(options, opt=0) if is_plain else options)
    return ConstantsImage(_without_body(stages.called), stages.fixed, stages.folded, at_load)


def _graph_image(module: Module, graph: Graph, options: Options) -> GraphImage:
    launching = Launching(module, graph)
    kernels = replace(module, functions=(*module.functions, launching.func), graphs=())
    return GraphImage(
        _without_body(graph),
        signature(graph),
        kernel_image(kernels, graph.name, options),
        tuple(launching.shapes.values()),
        tuple(launching.late),
    )


def _without_body(graph: Graph) -> Graph:
    return replace(graph, body=(), result=Value("result", type_of(graph.result)))
