"""The steps that schedule a contraction: its tasks, and the stages that run inside them.

    for task in T.parallel(...):
        the padding that this task reads
        for each block of the reduction:
            for rows, columns, depth:  the product, which the back end packs and tiles
        the epilogue of this task's results

In attention, the producers that run inside a task are a softmax and another contraction.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Final, NamedTuple

from tirc.errors import TircError
from tirc.ir import Load, Var
from tirc.ir.stmt import BLOCKED, MASKED_EDGES
from tirc.passes.auto.blocking import Blocking, choose_blocking, even_block
from tirc.passes.auto.contractions import (
    Contraction,
    Side,
    contraction_of,
    is_contraction,
    with_further_factors,
)
from tirc.passes.auto.costs import reach
from tirc.passes.auto.digits import split_digits
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage
from tirc.schedule.lookup import get_loops
from tirc.schedule.loops.counting import add_unit_loop, fuse, split
from tirc.schedule.loops.marks import annotate, parallel
from tirc.schedule.loops.reorder import reorder
from tirc.schedule.placement.compute_at import compute_at, reverse_compute_at
from tirc.schedule.placement.inline import compute_inline
from tirc.schedule.state import BlockRef, LoopRef, Schedule

#: A producer runs inside the tasks if what they repeat of it is at most this part of their work.
_REPEATED: Final = 0.03
#: The rows that go through a softmax together, so that one's latencies hide behind the others.
_ROWS_TOGETHER: Final = 4
#: A task of attention packs all the keys, so it takes this many rows even if they overflow the cache.
_LEAST_ROWS: Final = 128
_LEAST_TASKS: Final = 8
#: The block of a symbolic depth.
_DEPTH: Final = 256
#: With more symbolic loops, few tasks are whole, and a version for those only costs time to compile.
_MOST_VERSIONED: Final = 3
_MOST_STAGES: Final = 12


def schedule_product(graph: Graph, stage: Stage) -> None:
    stage = _without_copies(graph, stage)
    if graph.may_fuse and (chain := _chain_from(graph, stage)):
        with graph.attempt() as done:
            _schedule_chain(graph, chain)
        if done:
            return
    found = _described(graph, stage)
    epilogue = _epilogue(graph, found.stage)
    blocking = choose_blocking(found, graph.hardware, epilogue=bool(epilogue))
    producers = _producers(graph, found, blocking)
    tasks = _cut(graph.sch, found.stage, blocking)
    _finish(graph, tasks, producers, epilogue)


def _without_copies(graph: Graph, stage: Stage) -> Stage:
    """Reads operands where they first lie. A copy or a transpose of one is the back end's to make."""
    for buffer in dict.fromkeys(use.buffer for use in stage.reads if graph.may_fuse):
        producer = graph.producer(buffer) if graph.is_temporary(buffer) else None
        if producer is None or producer.reducing or not isinstance(producer.stores[0].value, Load):
            continue
        is_plain = all(
            isinstance(it.atom, Var) or not it.terms for use in producer.reads for it in use.indices
        )
        if is_plain and graph.consumers(producer) == [stage]:
            with graph.attempt():
                compute_inline(graph.sch, producer.ref)
            stage = graph.stage(stage.ref) or stage
    return stage


def _described(graph: Graph, stage: Stage) -> Contraction:
    """With a loop of its own for the groups of a convolution."""
    split_digits(graph, stage)
    found = contraction_of(graph.stage(stage.ref) or stage)
    if found is None or not any(side.loops for side in found.sides):
        raise TircError(f"block {stage.block.name} uses no operand twice")
    return with_further_factors(found)


def _cut(sch: Schedule, stage: Stage, blocking: Blocking, whole: Sequence[Loop] = ()) -> list[LoopRef]:
    """Gives the loops over the tasks. The blocks of the loops that stay `whole` lie inside them."""
    outer: dict[Loop, LoopRef] = {}
    inner: list[LoopRef] = []
    for loop in (*blocking.order, *stage.reducing):
        size = blocking.block[loop]
        if size == loop.extent:
            inner.append(loop.ref)
        elif size == 1:
            outer[loop] = loop.ref
        else:
            outer[loop], within = split(sch, loop.ref, [None, size])
            inner.append(within)
    shared = [loop for loop in outer if not loop.reduces and loop not in whole]
    symbolic = [outer[loop] for loop in shared if loop.extent is None]
    units = [loop.ref for loop in stage.loops if loop.extent == 1]
    tasks = [*symbolic, *units, *(outer[loop] for loop in shared if loop.extent is not None)]
    order = [*tasks, *(ref for ref in outer.values() if ref not in tasks), *inner]
    if order != get_loops(sch, stage.ref):
        reorder(sch, *order)
    if inner:
        annotate(sch, inner[0], BLOCKED, 1)
    # Fusing divides by all counts but the first, and little can be proved of a symbolic divisor.
    apart, together = tasks[: len(symbolic[1:])], tasks[len(symbolic[1:]) :]
    tasks = [*apart, fuse(sch, *together)] if len(together) > 1 else tasks or [add_unit_loop(sch, order[0])]
    if sum(loop.extent is None for loop in stage.loops) > _MOST_VERSIONED:
        annotate(sch, tasks[0], MASKED_EDGES, 1)
    return tasks


def _finish(
    graph: Graph, tasks: Sequence[LoopRef], producers: Sequence[BlockRef], epilogue: Sequence[BlockRef]
) -> None:
    task = tasks[-1]
    for ref in producers:
        with graph.attempt():
            compute_at(graph.sch, ref, task)
    for ref in epilogue:
        with graph.attempt():
            reverse_compute_at(graph.sch, ref, task)
    for loop in tasks:
        parallel(graph.sch, loop)


def _producers(graph: Graph, found: Contraction, blocking: Blocking) -> list[BlockRef]:
    """The elementwise stages, such as padding, that each task had better compute for itself."""
    stage = found.stage
    block = {**blocking.block, **{loop: loop.size for loop in stage.reducing}}
    tasks = prod(loop.size / block[loop] for loop in stage.spatial)
    chosen = []
    for side in found.sides if graph.may_fuse else ():
        buffer = side.operand.buffer
        producer = graph.producer(buffer) if graph.is_temporary(buffer) else None
        if producer is None or producer.reducing or graph.consumers(producer) != [stage]:
            continue
        each = reach(side.operand, block)
        repeated = (tasks * each / producer.points - 1) * producer.work
        is_regular = not any(use.is_indirect for use in producer.reads)
        fits = each * buffer.dtype.bytes <= graph.hardware.l2 // 2
        if is_regular and fits and repeated <= max(_REPEATED * stage.points, producer.work / 4):
            chosen.append(producer.ref)
    return chosen


def _epilogue(graph: Graph, stage: Stage) -> list[BlockRef]:
    """The elementwise stages that follow from a task's results alone."""
    chosen: list[BlockRef] = []
    while graph.may_fuse and len(chosen) < _MOST_STAGES:
        match graph.consumers(stage):
            case [consumer] if _is_pointwise(consumer, stage):
                chosen.append(consumer.ref)
                stage = consumer
            case _:
                break
    return chosen


def _is_pointwise(consumer: Stage, producer: Stage) -> bool:
    reads = consumer.reads_of(producer.write.buffer)
    return (
        not consumer.reducing
        and len(reads) == 1
        and not any(use.is_indirect for use in (*consumer.reads, *consumer.writes))
        and consumer.points == prod(loop.size for loop in producer.spatial)
        and all(reads[0].stride(loop) for loop in consumer.spatial)
    )


# Attention


class _Chain(NamedTuple):
    """Two contractions, and the stages between them, which keep each row to itself."""

    first: Stage
    middle: tuple[Stage, ...]
    last: Stage


def _chain_from(graph: Graph, first: Stage) -> _Chain | None:
    rows = first.write.buffer.shape[:-1]
    members = [first]
    ends: list[Stage] = []
    for member in members:
        buffer, consumers = member.write.buffer, graph.consumers(member)
        if not consumers or not graph.is_temporary(buffer) or buffer.shape[: len(rows)] != rows:
            return None
        for consumer in consumers:
            known = ends if is_contraction(consumer) else members
            if consumer not in known:
                known.append(consumer)
        if len(members) > _MOST_STAGES:
            return None
    middle = tuple(stage for stage in graph.stages if stage in members[1:])
    if len(ends) != 1 or not any(stage.reducing for stage in middle):
        return None
    return _Chain(first, middle, ends[0])


def _schedule_chain(graph: Graph, chain: _Chain) -> None:
    sch, last = graph.sch, _described(graph, chain.last)
    scores = chain.middle[-1].write.buffer
    rows, columns = last.sides if last.sides[0].operand.buffer is scores else last.sides[::-1]
    if not rows.loops or rows.operand.buffer is not scores:
        raise TircError(f"block {last.stage.block.name} has no rows to share out")
    blocking = _with_rows_in_cache(graph, last, rows, columns)
    epilogue = _epilogue(graph, last.stage)
    tasks = _cut(sch, last.stage, blocking, columns.loops)
    task = tasks[-1]

    final, *earlier = chain.middle[::-1]
    compute_at(sch, final.ref, task)
    loops = get_loops(sch, final.ref)
    group = task
    if len(loops) > 2:
        group, _ = split(sch, loops[-2], [None, _ROWS_TOGETHER])
    for stage in earlier:
        compute_at(sch, stage.ref, group)
    compute_at(sch, chain.first.ref, task)
    with graph.attempt():
        _block_inside(graph, chain.first)
    _finish(graph, tasks, (), epilogue)


def _with_rows_in_cache(graph: Graph, last: Contraction, rows: Side, columns: Side) -> Blocking:
    """The scores of a task, before and after the softmax, should fit the second cache."""
    blocking = choose_blocking(last, graph.hardware, epilogue=False, whole=columns)
    row_bytes = prod(loop.size for loop in last.stage.reducing) * rows.operand.buffer.dtype.bytes
    most = max(_LEAST_ROWS, graph.hardware.l2 // 8 // row_bytes)
    *outer, inner = rows.loops
    size = even_block(inner, most, _ROWS_TOGETHER)
    if prod(loop.size for loop in (*last.batch, *rows.loops)) < _LEAST_TASKS * size:
        size = min(size, blocking.block[inner])
    return blocking._replace(block={**blocking.block, **dict.fromkeys(outer, 1), inner: size})


def _block_inside(graph: Graph, first: Stage) -> None:
    """Cuts the columns and the depth of a product that is inside a task, so that a panel fits the cache."""
    if len(first.reducing) != 1 or len(first.spatial) < 2:
        return
    sch, (depth,), column = graph.sch, first.reducing, first.spatial[-1]
    *_, row_loop, column_loop, depth_loop = get_loops(sch, first.ref)
    deep = depth.extent or _DEPTH
    room = graph.hardware.l2 // 4 // (deep * first.write.buffer.dtype.bytes)
    wide = max(64, room // 64 * 64)
    outer, inner = [], [row_loop]
    for loop, ref, size in (column, column_loop, wide), (depth, depth_loop, deep):
        if loop.extent is None or loop.extent > size:
            blocks, ref = split(sch, ref, [None, even_block(loop, size, 64)])
            outer.append(blocks)
        inner.append(ref)
    if outer:
        reorder(sch, *outer, *inner)
    annotate(sch, row_loop, BLOCKED, 1)
