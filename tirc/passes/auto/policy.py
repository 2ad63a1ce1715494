"""The order of the automatic scheduler's decisions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from tirc import progress
from tirc.analysis.graph.folding import runs_once
from tirc.ir import Module
from tirc.ir.walk import statements
from tirc.passes.auto import FUSED
from tirc.passes.auto.contractions import is_contraction, schedule_contraction
from tirc.passes.auto.digits import split_digits
from tirc.passes.auto.graph import Graph, blocks_in
from tirc.passes.auto.groups import alone, group_of
from tirc.passes.auto.inlining import inline_stages
from tirc.passes.auto.irregular import share_out
from tirc.passes.auto.stages import Stage
from tirc.passes.auto.tiling import schedule_group
from tirc.passes.auto.totals import split_total
from tirc.passes.base import Context
from tirc.passes.check_bounds import CheckBounds
from tirc.schedule.state import Schedule, without_root

G = TypeVar("G", bound=Graph)


def schedule_module(module: Module, context: Context) -> Module:
    return schedule_each(module, context, lambda sch, kept: Graph(sch, context.hardware, kept), _schedule)


def schedule_each(
    module: Module,
    context: Context,
    describe: Callable[[Schedule, frozenset[object]], G],
    decide: Callable[[G], None],
) -> Module:
    """Has `decide` schedule each function, as `describe` presents it without the blocks that are settled."""
    if not module.functions:
        return module
    touched = scheduled_blocks(context)
    sch = Schedule(module, module.functions[0].name, strict_float=context.strict_float)
    for func in module.functions:
        if runs_once(func):
            continue
        progress.subject(func.name)
        sch.focus(func.name)
        taken = len(sch.trace)
        graph = describe(sch, touched)
        if graph.stages or graph.irregular:
            # A step may drop the very instances that are out of bounds, so they are refused first.
            CheckBounds(runtime=False).run(func, Context())
            decide(graph)
        if FUSED in dict(func.attrs):  # no schedule file could name it
            del sch.trace[taken:]
    context.schedules.append(sch)
    return sch.module


def scheduled_blocks(context: Context) -> frozenset[object]:
    """The identities of the blocks that the schedules so far have touched."""
    return frozenset(identity for earlier in context.schedules for identity in _touched(earlier))


def _touched(sch: Schedule) -> frozenset[object]:
    """The blocks of the nests that the steps of `sch` changed or made."""
    kept = {stmt for func in sch.original.functions for stmt in statements(func.body)}
    nests = (stmt for func in sch.module.functions for stmt in without_root(func)[0].body)
    return blocks_in(nest for nest in nests if nest not in kept)


def _schedule(graph: Graph) -> None:
    inline_stages(graph, spared=is_contraction)
    for ref in [stage.ref for stage in graph.stages]:
        if (stage := graph.stage(ref)) and is_contraction(stage):
            with graph.attempt(settle=True):
                schedule_contraction(graph, stage)
    for stage in graph.stages:
        split_digits(graph, stage)
    for nest in graph.irregular:
        share_out(graph, nest)
    for ref in [stage.ref for stage in graph.stages][::-1]:
        if stage := graph.stage(ref):
            _schedule_root(graph, stage)


def _schedule_root(graph: Graph, root: Stage) -> None:
    parts = split_total(graph, root)
    if parts is not None and (merge := graph.stage(root.ref)):
        schedule_group(graph, alone(merge))
    root = (parts and graph.stage(parts)) or root
    schedule_group(graph, group_of(graph, root) if graph.may_fuse else alone(root))
