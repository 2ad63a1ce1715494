"""Scheduling a group: its root is cut into tiles for the threads, and its producers run in each tile.

    for i0, k in T.grid(1024, 1024): m[i0] = ...          for i_0 in T.parallel(256):
    for i0, i1 in T.grid(1024, 1024): y[i0, i1] = ...  ->      for ax0, k in T.grid(4, 1024): m[...] = ...
                                                               for i_1, i1 in T.grid(4, 1024): y[...] = ...

Inside a tile, loops are put in the order of memory. Vectors and registers are left to the back end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from tirc.ir import MASKED_EDGES
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.groups import Group, alone, tile_of
from tirc.passes.auto.stages import Loop, Stage
from tirc.passes.auto.turning import squares, stage_stores
from tirc.schedule.loops.counting import split
from tirc.schedule.loops.marks import annotate, parallel
from tirc.schedule.loops.reorder import reorder
from tirc.schedule.state import LoopRef

#: With this many parallel iterations, the loops further in stay serial.
PLENTY: Final = 64


def schedule_group(graph: Graph, group: Group) -> None:
    root = group.root
    if group.work < graph.hardware.small_work and all(loop.extent is not None for loop in root.loops):
        group, tile = alone(root), {}
    else:
        tile = squares(group, graph.hardware) or tile_of(group, graph.hardware)
    with graph.attempt(settle=True) as done:
        _apply(graph, group, tile)
    if not done and group.producers:
        with graph.attempt(settle=True):
            _apply(graph, alone(root), tile_of(alone(root), graph.hardware))


def _apply(graph: Graph, group: Group, tile: dict[Loop, int]) -> None:
    sch, root = graph.sch, group.root
    parts = {loop: [loop.ref] for loop in root.loops}
    for loop, size in tile.items():
        if size > 1:
            parts[loop] = split(sch, loop.ref, [None, size])
    outer = [parts[loop][0] for loop in tile]
    inner = [parts[loop][-1] for loop in root.by_layout() if tile.get(loop) != 1]
    _arrange(graph, [ref for loop in root.loops for ref in parts[loop]], [*outer, *inner])
    _mask_edges(graph, root, inner)
    if not outer:
        return
    for producer in group.producers:
        with graph.attempt():
            _place(graph, producer, outer[-1])
    stage_stores(graph, group, outer[-1], inner)
    tasks = 1
    for ref, (loop, size) in zip(outer, tile.items(), strict=True):
        if tasks < PLENTY:
            with graph.attempt():
                parallel(sch, ref)
                tasks *= 1 if loop.extent is None else -(-loop.extent // size)


def _place(graph: Graph, producer: Stage, loop: LoopRef) -> None:
    from tirc.schedule.placement.compute_at import compute_at

    compute_at(graph.sch, producer.ref, loop)
    placed = [LoopRef(it.stmt.var) for it in graph.sch.block(producer.ref).loops]
    own = placed[placed.index(loop) + 1 :]
    if (stage := graph.inner_stage(own[0]) if own else None) is not None:
        with graph.attempt():
            order = [it.ref for it in stage.by_layout()]
            _arrange(graph, own, order)
            _mask_edges(graph, stage, order)
        _align_rows(graph, stage)


def _align_rows(graph: Graph, stage: Stage) -> None:
    """Starts each row of a stencil's tile on a cache line, an odd number of them after the last."""
    from tirc.schedule.staging.storage import storage_align

    line, rank = graph.hardware.line // stage.write.buffer.dtype.bytes, len(stage.write.indices)
    if stage.is_stencil and len(stage.spatial) > 1 and rank > 1 and line > 1:
        along = stage.by_layout()[len(stage.spatial) - 1]
        if stage.write.stride(along) == 1 and (along.extent or 0) > 8 * line:
            with graph.attempt():
                storage_align(graph.sch, stage.ref, 0, rank - 2, 2 * line, line)


def _arrange(graph: Graph, present: Sequence[LoopRef], wanted: Sequence[LoopRef]) -> None:
    """Loops that `wanted` leaves out stay where they are."""
    if [ref for ref in present if ref in wanted] != list(wanted):
        reorder(graph.sch, *wanted)


def _mask_edges(graph: Graph, stage: Stage, inner: Sequence[LoopRef]) -> None:
    """Has the back end deal with the guards of a stencil, since it can do so a vector at a time."""
    if not stage.is_guarded or not stage.is_streaming or len(stage.block.body) > 1 + bool(stage.block.init):
        return
    if stage.is_stencil:
        rows = inner[: len(inner) - len(stage.reducing)][-2:]
        if rows:
            annotate(graph.sch, rows[0], MASKED_EDGES, 1)
