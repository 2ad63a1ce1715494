"""The order of the decisions. Where a kind of kernel is refused, the stage gets a plainer one."""

from __future__ import annotations

from collections.abc import Iterator

from tirc.ir import Module
from tirc.passes.auto.digits import split_digits
from tirc.passes.auto.policy import schedule_each
from tirc.passes.auto.stages import Stage
from tirc.passes.auto_gpu.inlining import inline_stages
from tirc.passes.auto_gpu.kernels import Gpu, Kernels
from tirc.passes.auto_gpu.maps import schedule_map, spread_nest
from tirc.passes.auto_gpu.matrices import is_product
from tirc.passes.auto_gpu.partials import split_reduction, start_afresh
from tirc.passes.auto_gpu.rows import rows_of, schedule_rows
from tirc.passes.auto_gpu.turning import schedule_turn, turn_of
from tirc.passes.base import Context


def schedule_module(module: Module, context: Context, gpu: Gpu) -> Module:
    return schedule_each(module, context, lambda sch, kept: Kernels(sch, context, gpu, kept), _schedule)


def _schedule(graph: Kernels) -> None:
    inline_stages(graph)
    for stage in _each(graph):
        if not all(graph.is_independent(loop.ref) for loop in stage.spatial):
            with graph.attempt(settle=True):
                spread_nest(graph, stage.nest)
            graph.leave(stage)
    for stage in _each(graph):
        if stage.reducing or any(it.reducing for use in stage.reads if (it := graph.producer(use.buffer))):
            split_digits(graph, stage)
    for stage in _each(graph):
        split_reduction(graph, stage)
    for stage in _each(graph):
        start_afresh(graph, stage)
    for stage in _each(graph):
        if is_product(stage):
            from tirc.passes.auto_gpu.products import schedule_product

            with graph.attempt():
                schedule_product(graph, stage)
    for stage in _each(graph, backwards=True):
        if found := rows_of(graph, stage):
            with graph.attempt() as done:
                schedule_rows(graph, found)
            if not done and stage.reducing and found.producers:
                with graph.attempt():
                    schedule_rows(graph, found._replace(producers=[]))
    # A reduction takes in its epilogue, and a window its producer, so those must still be free.
    for stage in _each(graph):
        if stage.reducing:
            _schedule_alone(graph, stage)
    for stage in _each(graph, backwards=True):
        _schedule_alone(graph, stage)
    for nest in graph.irregular:
        spread_nest(graph, nest)


def _each(graph: Kernels, *, backwards: bool = False) -> Iterator[Stage]:
    """The stages that are still free when their turn comes."""
    for ref in [stage.ref for stage in graph.stages][:: -1 if backwards else 1]:
        if stage := graph.stage(ref):
            yield stage


def _schedule_alone(graph: Kernels, stage: Stage) -> None:
    if turn := turn_of(stage):
        with graph.attempt():
            return schedule_turn(graph, stage, turn)
    with graph.attempt():
        return schedule_map(graph, stage)
    return spread_nest(graph, stage.nest)
