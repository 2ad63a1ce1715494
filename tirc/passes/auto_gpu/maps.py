"""Kernels in which each thread makes a few results on its own, and shares nothing.

Neighbouring threads write neighbouring elements. A thread of an elementwise stage takes one vector. One of
a stencil or a window takes a short column, and first loads all that the column reads into registers.
"""

from __future__ import annotations

from math import prod
from typing import Final

from tirc.errors import TircError
from tirc.ir import Buffer, For, Stmt
from tirc.passes.auto.stages import Loop, Stage
from tirc.passes.auto_gpu.copies import cut_vector, load_terms, widest
from tirc.passes.auto_gpu.inlining import feeder
from tirc.passes.auto_gpu.kernels import THREADS, Kernels, as_written, refs, units
from tirc.schedule.loops.counting import split
from tirc.schedule.loops.marks import bind, vectorize
from tirc.schedule.placement.compute_at import compute_at, reverse_compute_at
from tirc.schedule.placement.inline import compute_inline
from tirc.schedule.reductions.decompose import decompose_reduction
from tirc.schedule.staging.cache import cache_read, cache_write
from tirc.schedule.state import BlockRef, LoopRef

#: The most results of a thread that takes no vector.
_COLUMN: Final = 4
#: The most registers for what a column reads, and the most terms that are written out for one result.
_WINDOW: Final = 64
_UNROLLED: Final = 49
#: A thread takes several results only while there are this many threads for each processor.
_ENOUGH: Final = 512
#: What a producer may cost to be computed for each element of a window.
_FEEDER_COST: Final = 32


def schedule_map(graph: Kernels, stage: Stage) -> None:
    spatial = as_written(stage)
    if not spatial:
        return
    results = prod(loop.size for loop in spatial)
    share = 1 << max(results // (graph.gpu.processors * _ENOUGH), 1).bit_length() - 1
    graph.arrange(*units(stage), *refs(spatial), *refs(stage.reducing))
    stage = graph.stage(stage.ref) or stage
    if stage.reducing or any(_overlapping(stage, loop) for loop in spatial):
        _columns(graph, stage, spatial, min(2 * share, _COLUMN))
    else:
        _elementwise(graph, stage, spatial, 2 * share if share > 1 else 1)


def _elementwise(graph: Kernels, stage: Stage, spatial: list[Loop], share: int) -> None:
    sch, loops = graph.sch, [*units(stage), *refs(spatial)]
    is_dense = all(use.stride(spatial[-1]) in (0, 1) for use in stage.reads)
    if is_dense and (vector := cut_vector(graph, spatial[-1], min(share, widest(stage)), stores=True)):
        graph.bind_threads([*loops[:-1], vector[0]])
        vectorize(sch, vector[1])
    elif share == 1 or spatial[-1].extent is None:
        graph.bind_threads(loops)
    else:
        *outer, last = graph.joined(loops)
        blocks, steps, threads = split(sch, last, [None, min(share, _COLUMN), THREADS])
        graph.arrange(threads, steps)
        graph.bind_blocks([*outer, blocks])
        bind(sch, threads, "threadIdx.x")
        graph.unroll([steps])


def _overlapping(stage: Stage, loop: Loop) -> list[Buffer]:
    """The buffers of which neighbouring iterations of `loop` read some of the same elements."""
    found: dict[Buffer, None] = {}
    for use in stage.reads:
        for axis, index in enumerate(use.indices):
            if index.terms.get(loop.var) and not use.is_indirect:
                shifts = {(it.indices[axis] - index).value for it in stage.reads_of(use.buffer)}
                slides = stage.is_window and any(it.var in index.vars for it in stage.reducing)
                if slides or (None not in shifts and any(0 < (it or 0) <= _COLUMN for it in shifts)):
                    found[use.buffer] = None
    return list(found)


def _columns(graph: Kernels, stage: Stage, spatial: list[Loop], height: int) -> None:
    sch, loops = graph.sch, [*units(stage), *refs(spatial)]
    windows = dict.fromkeys(buffer for loop in spatial for buffer in _overlapping(stage, loop))
    feeders = {buffer: feeder(graph, stage, buffer, _FEEDER_COST) for buffer in windows}
    epilogue = graph.epilogue(stage)
    terms = refs(stage.reducing)
    is_short = all(it.extent for it in stage.reducing) and graph.size(*terms) <= _UNROLLED
    column: list[LoopRef] = []
    along = next((loop for loop in spatial[-2::-1] if _overlapping(stage, loop)), None)
    if along is not None and is_short and min(height, along.size) > 1:
        loops[loops.index(along.ref)], *column = split(sch, along.ref, [None, min(height, along.size)])
        graph.arrange(*loops, *column, *terms)
    results = [cache_write(sch, stage.ref, at, "local") for at in range(len(stage.stores)) if terms]
    graph.absorb(epilogue if results else None)
    thread = graph.bind_threads(loops)
    for copy in results:
        reverse_compute_at(sch, copy, thread)
        graph.unroll(graph.loops(copy, thread))
    for buffer, producer in feeders.items():
        with graph.attempt():
            _load_window(graph, stage.ref, buffer, thread)
        if producer is not None:
            with graph.attempt():
                compute_inline(sch, producer)
    graph.unroll([*column, *terms] if is_short else column)
    lanes = 1 if is_short or stage.is_window else widest(stage, stores=False)
    if terms and (vector := cut_vector(graph, stage.reducing[-1], lanes, stores=False)):
        load_terms(graph, stage.ref, *vector)
        terms[-1] = vector[0]
    if terms and stage.block.init is not None:
        with graph.attempt():
            decompose_reduction(sch, stage.ref, terms[0])


def _load_window(graph: Kernels, block: BlockRef, buffer: Buffer, thread: LoopRef) -> None:
    copy = cache_read(graph.sch, block, graph.read_number(block, buffer), "local", [block])
    compute_at(graph.sch, copy, thread)
    loops = graph.loops(copy, thread)
    if None in map(graph.extent, loops) or graph.size(*loops) > _WINDOW:
        raise TircError("the window does not fit the registers")
    graph.unroll(loops)


def spread_nest(graph: Kernels, nest: Stmt) -> None:
    """Any nest: a thread for each iteration of the outer loops that are proved independent."""
    chain: list[LoopRef] = []
    body: tuple[Stmt, ...] = (nest,)
    while len(body) == 1 and isinstance(loop := body[0], For):
        chain.append(LoopRef(loop.var))
        body = loop.body
    free = [loop for loop in chain if graph.is_independent(loop)]
    while free:
        with graph.attempt():
            inner = [loop for loop in chain[: chain.index(free[-1])] if loop not in free]
            graph.arrange(*free, *inner)
            graph.bind_threads(free)
            return
        free.pop()
