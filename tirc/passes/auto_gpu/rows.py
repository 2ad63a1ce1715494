"""Reductions along rows, with a warp or a block to each row, and the stages around them in the same kernel.

    for rows in T.thread_binding(..., thread="blockIdx.x"):
        for row in T.thread_binding(8, thread="threadIdx.y"):
            for t in T.thread_binding(32, thread="threadIdx.x"): the greatest of the row
            for t in T.thread_binding(32, thread="threadIdx.x"): the sum of its exponentials
            for t in T.thread_binding(32, thread="threadIdx.x"): the results

A row is read once from memory, and after that from the cache.
"""

from __future__ import annotations

from math import gcd, prod
from typing import Final, NamedTuple

from tirc.errors import TircError
from tirc.ir.shuffles import WARP
from tirc.passes.auto.stages import Loop, Stage
from tirc.passes.auto_gpu.copies import cut_vector, first_step, load_terms, widest
from tirc.passes.auto_gpu.kernels import THREADS, Kernels, as_written, refs, units
from tirc.passes.gpu.device import MAX_THREADS
from tirc.schedule.loops.counting import add_unit_loop, split
from tirc.schedule.loops.marks import bind, vectorize
from tirc.schedule.placement.compute_at import compute_at
from tirc.schedule.staging.storage import set_scope
from tirc.schedule.state import BlockRef, LoopRef

#: The shortest row, and the shortest if neighbouring results share its terms, as in a convolution.
_LEAST_DEPTH: Final = 8
_LEAST_SHARED: Final = 128
#: The elements of a row for each thread: at least, and at most unless the block is full.
_FEWEST_EACH: Final = 4
_MOST_EACH: Final = 16
#: A longer row is left to one block only if there are rows for every processor.
_LONG: Final = 1 << 15
#: What a stage may keep in shared memory for one row.
_ROW_BYTES: Final = 16 << 10
_MOST_STAGES: Final = 12


class Rows(NamedTuple):
    root: Stage
    #: The root's loops that tell the rows apart.
    loops: list[Loop]
    #: The stages that run inside a row, consumers first.
    producers: list[Stage]


def folds_rows(graph: Kernels, stage: Stage) -> bool:
    """Whether `stage` is a reduction whose terms lie closer together than those of neighbouring results."""
    if _depth(stage) < _LEAST_DEPTH or stage.is_window or not graph.may_split(stage):
        return False
    if not stage.reads or _results(stage) < WARP:
        return True
    if stage.main_read is None and _depth(stage) < _LEAST_SHARED:
        return False
    read = stage.main_read or max(stage.reads, key=lambda use: use.bytes)
    steps = {loop: first_step(stage, read, loop) or read.bytes for loop in (*stage.spatial, *stage.reducing)}
    return min(steps, key=steps.__getitem__).reduces


def _depth(stage: Stage) -> int:
    """A symbolic one may be long, whatever its guess."""
    return prod(loop.extent or max(loop.size, _LEAST_SHARED) for loop in stage.reducing)


def _results(stage: Stage) -> int:
    return prod(loop.size for loop in stage.spatial)


def rows_of(graph: Kernels, root: Stage) -> Rows | None:
    """The kernel that ends with `root`, if it has a reduction along rows."""
    if root.reducing:
        # Rows that read the same terms of the largest operand run side by side.
        largest = sorted(root.reads, key=lambda use: use.bytes)[-1:]
        order = sorted(as_written(root), key=lambda loop: not any(it.moves_with(loop) for it in largest))
        loops = order if folds_rows(graph, root) else None
    else:
        totals = (use for use in root.reads if (it := graph.producer(use.buffer)) and folds_rows(graph, it))
        total = next(totals, None)
        loops = total and [loop for loop in as_written(root) if total.moves_with(loop)]
    if loops is None:
        return None
    count = prod(loop.size for loop in loops)
    members = [root]
    for stage in graph.stages[::-1] if graph.may_fuse else ():
        consumers = (
            graph.consumers(stage) if all(graph.is_temporary(it.buffer) for it in stage.writes) else None
        )
        if consumers and set(consumers) <= set(members) and _fits(graph, stage, count):
            members += [stage][: _MOST_STAGES - len(members)]
    is_crowded = root.points > _LONG * count and count < graph.gpu.processors
    if not root.reducing and (is_crowded or not any(stage.reducing for stage in members)):
        return None
    return Rows(root, loops, members[1:])


def _fits(graph: Kernels, stage: Stage, rows: int) -> bool:
    if stage.reducing:
        return _results(stage) == rows and folds_rows(graph, stage)
    is_plain = len(stage.stores) == 1 and not any(use.is_indirect for use in stage.reads)
    return is_plain and stage.points % rows == 0 and stage.write.bytes <= rows * _ROW_BYTES


def schedule_rows(graph: Kernels, found: Rows) -> None:
    sch, root = graph.sch, found.root
    count = prod(loop.size for loop in found.loops)
    threads = _threads(graph, count, max(stage.points for stage in (root, *found.producers)) // count)
    outer = [*units(root), *refs(found.loops)]
    inner = [loop for loop in (*as_written(root), *root.reducing) if loop not in found.loops]
    graph.arrange(*outer, *refs(inner))
    *outer, row = graph.joined(outer or [add_unit_loop(sch, root.loops[0].ref if root.loops else root.ref)])
    together = graph.block_size(count * WARP) // WARP if threads == WARP else 1
    if together > 1:
        blocks, row = split(sch, row, [None, together])
        graph.bind_blocks([*outer, blocks])
    else:
        row = graph.bind_blocks([*outer, row])
    kept = 0
    for stage in found.producers:
        compute_at(sch, stage.ref, row)
        own = graph.loops(stage.ref, row)
        if graph.size(*own) * count > stage.points or (
            stage.reducing and graph.placed(stage.ref, row).spatial
        ):
            raise TircError(f"block {stage.block.name} has other rows")
        if not stage.reducing and None in map(graph.extent, own):
            raise TircError(f"block {stage.block.name} may not fit shared memory")
        kept += together * stage.write.bytes // count
    if kept > graph.gpu.device.shared_bytes // 2:
        raise TircError("the rows do not fit shared memory")
    if together > 1:
        bind(sch, row, "threadIdx.y")
    for stage in found.producers:
        for number in range(len(stage.stores)):
            set_scope(sch, stage.ref, number, "shared")
    for stage in (*found.producers, root):
        _share_row(graph, stage.ref, row, threads)


def _threads(graph: Kernels, rows: int, length: int) -> int:
    """For one row. A warp needs no barrier, so a row gets more only if it is long or rows are few."""
    threads = WARP
    while threads < MAX_THREADS and length >= 2 * threads * _FEWEST_EACH:
        is_long = length > threads * _MOST_EACH and threads < THREADS
        if not is_long and rows * threads >= graph.gpu.busy // 2:
            break
        threads *= 2
    return threads


def _share_row(graph: Kernels, block: BlockRef, row: LoopRef, threads: int) -> None:
    sch, stage = graph.sch, graph.placed(block, row)
    order = list(stage.reducing) or as_written(stage)
    if stage.reducing and (read := stage.main_read) is not None:
        order.sort(key=lambda loop: -(first_step(stage, read, loop) or 0))
    loops = [*units(stage), *refs(order)]
    graph.arrange(*loops)
    lanes = gcd(widest(stage, stores=not stage.reducing), -(-stage.points // threads))
    vector = cut_vector(graph, order[-1], lanes, stores=not stage.reducing) if order else None
    *outer, last = graph.joined([*loops[:-1], vector[0]] if vector else loops)
    steps, own = split(sch, last, [None, threads])
    with graph.attempt():
        graph.arrange(own, *outer, steps)
    bind(sch, own, "threadIdx.x")
    if vector and stage.reducing:
        load_terms(graph, block, graph.loops(block)[-2], vector[1])
    elif vector:
        vectorize(sch, vector[1])
