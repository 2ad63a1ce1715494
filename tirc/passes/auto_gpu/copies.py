"""Copies between the memories of a GPU, in vectors where the data allow.

    for i, k in T.grid(64, 16):               for step in T.unroll(2):
        A_shared[i, k] = A[i, k]      ->          for t in T.thread_binding(128, thread="threadIdx.x"):
                                                      for lane in T.vectorized(4): ...

Neighbouring threads take neighbouring elements of global memory, so that a warp's accesses coalesce.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

from tirc.arith import ZERO, Linear
from tirc.arith.algebra import evaluate
from tirc.arith.linear import tests_in
from tirc.errors import TircError
from tirc.ir import Select
from tirc.ir.walk import subexprs
from tirc.passes.auto.stages import TYPICAL_SIZE, Loop, Stage, Use
from tirc.passes.auto_gpu.kernels import Kernels, as_written, refs, units
from tirc.passes.gpu.device import VECTOR_BYTES
from tirc.passes.vectorize import is_alike_in_lanes
from tirc.schedule.loops.counting import split
from tirc.schedule.loops.marks import bind, vectorize
from tirc.schedule.placement.compute_at import compute_at
from tirc.schedule.staging.cache import cache_read
from tirc.schedule.state import BlockRef, LoopRef

#: How many threads a block has along each axis, outermost first.
Team = Mapping[str, int]


def first_step(stage: Stage, use: Use, loop: Loop) -> int | None:
    """The elements from the place of the first iteration to that of the second, even if the stride varies."""
    if (stride := use.stride(loop)) is not None:
        return abs(stride)
    counters = {it.var for it in stage.loops} | {var for var, it in stage.facts.domains.items() if it.full}
    start = {var: 0 if var in counters else TYPICAL_SIZE for index in use.indices for var in index.vars}
    total = 0
    for index, stride in zip(use.indices, use.strides, strict=True):
        before, after = evaluate(index, start), evaluate(index, {**start, loop.var: 1})
        if before is None or after is None:
            return None
        total += (after - before) * stride
    return abs(total)


def widest(stage: Stage, *, stores: bool = True) -> int:
    """The lanes of a whole vector of the largest type that the stage streams through."""
    uses = [*stage.writes] if stores or not stage.reads else []
    uses += [use for use in stage.reads if not stage.loops or use.moves_with(stage.loops[-1])]
    return max(1, VECTOR_BYTES // max(use.buffer.dtype.bytes for use in uses or stage.reads))


def cut_vector(graph: Kernels, loop: Loop, most: int, *, stores: bool) -> tuple[LoopRef, LoopRef] | None:
    """Splits the widest vector off an innermost loop in which the first load, or the store, is aligned."""
    lanes = most
    while lanes > 1 and loop.extent is not None:
        if loop.extent % lanes == 0:
            with graph.attempt():
                rest, within = split(graph.sch, loop.ref, [None, lanes])
                if not _is_one_access(graph.inner_stage(within), lanes, stores=stores):
                    raise TircError("the lanes do not lie together")
                return rest, within
        lanes //= 2
    return None


def _is_one_access(stage: Stage | None, lanes: int, *, stores: bool) -> bool:
    """Whether the lanes of a stage of one loop lie together and aligned, and are all guarded alike."""
    if stage is None or not (uses := stage.writes if stores else stage.reads):
        return False
    facts, lane, use = stage.facts, stage.loops[0], max(uses, key=lambda use: use.bytes)
    place, step = ZERO, Linear(1)
    for index, extent in zip(use.indices[::-1], use.buffer.shape[::-1], strict=True):
        place, step = place + index * step, step * facts.index(extent)
    first = facts.recombine(place) - Linear.of(lane.var)
    if use.buffer.strides or lane.var in first.vars or facts.modulo(first, lanes) != ZERO:
        return False
    selects = (it for it in subexprs(*stage.stores[0].exprs) if isinstance(it, Select))
    guards = [facts.formula(it.condition) for it in selects if it.condition.exact]
    tests = (test for guard in guards for test in tests_in(guard) if lane.var in test.form.vars)
    return all(is_alike_in_lanes(test, facts, lane.var, lanes) for test in tests)


def cooperate(graph: Kernels, copy: BlockRef, inside: LoopRef, team: Team, *, stores: bool = False) -> None:
    """Shares a copy from global memory, or with `stores` one to it, among a block's threads."""
    sch, stage = graph.sch, graph.placed(copy, inside)
    outside = max(stage.writes if stores else stage.reads or stage.writes, key=lambda use: use.bytes)
    order = sorted(as_written(stage), key=lambda loop: -(first_step(stage, outside, loop) or outside.bytes))
    loops = [*units(stage), *refs(order)]
    graph.arrange(*loops)
    threads = prod(team.values())
    most = widest(stage)
    while most > 1 and most * threads > stage.points:
        most //= 2
    vector = cut_vector(graph, order[-1], most, stores=stores) if order else None
    if vector is not None:
        loops[-1] = vector[0]
    steps, *own = split(sch, graph.joined(loops)[-1], [None, *team.values()])
    for loop, axis in zip(own, team, strict=True):
        bind(sch, loop, axis)
    if vector is not None:
        vectorize(sch, vector[1])
    graph.unroll([steps])


def load_terms(graph: Kernels, block: BlockRef, inside: LoopRef, lanes: LoopRef) -> None:
    """Has a reduction load the terms of `lanes` as vectors. It still folds them one by one."""
    stage = graph.placed(block, inside)
    for use in stage.reads:
        if use.stride(stage.loops[-1]) == 1 and len(stage.reads_of(use.buffer)) == 1 and not use.is_indirect:
            with graph.attempt():
                copy = cache_read(graph.sch, block, graph.read_number(block, use.buffer), "local", [block])
                compute_at(graph.sch, copy, inside)
                write_out(graph, copy, inside)
    graph.unroll([lanes])


def write_out(graph: Kernels, copy: BlockRef, inside: LoopRef, *, stores: bool = False) -> None:
    """Unrolls one thread's copy into its registers, or with `stores` out of them."""
    stage = graph.placed(copy, inside)
    loops = refs(stage.loops)
    if vector := cut_vector(graph, stage.loops[-1], widest(stage), stores=stores):
        loops[-1] = vector[0]
        vectorize(graph.sch, vector[1])
    graph.unroll(loops)
