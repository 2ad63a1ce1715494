"""A stage that reads along one loop and writes along another, as a transpose does.

A block copies a tile into shared memory by the rows that it reads, and computes from that by the rows that
it writes. The tile's rows are padded, so that the elements of a column lie in different banks.
"""

from __future__ import annotations

from math import prod
from typing import Final, NamedTuple

from tirc.ir.shuffles import WARP
from tirc.passes.auto.stages import Loop, Stage, Use
from tirc.passes.auto_gpu.copies import cooperate
from tirc.passes.auto_gpu.kernels import THREADS, Kernels, as_written, units
from tirc.schedule.loops.counting import fuse, split
from tirc.schedule.loops.marks import bind
from tirc.schedule.placement.compute_at import compute_at
from tirc.schedule.staging.cache import cache_read
from tirc.schedule.staging.storage import storage_align

#: With shorter rows, most of a tile would be empty, and the cache does as well.
_LEAST_SIDE: Final = 16
_BANK_BYTES: Final = 4


class Turn(NamedTuple):
    read: Use
    #: The iterations of each loop that a tile holds: of those along the read rows, and the written ones.
    across: dict[Loop, int]
    along: dict[Loop, int]


def turn_of(stage: Stage) -> Turn | None:
    for use in sorted(stage.reads, key=lambda use: -use.bytes) if not stage.reducing else ():
        side = WARP * (2 if use.buffer.dtype.bytes < _BANK_BYTES else 1)
        across, along = _run(stage, use, side), _run(stage, stage.write, side)
        is_plain = not use.is_indirect and len(stage.reads_of(use.buffer)) == 1
        crosses = across.keys().isdisjoint(along) and all(map(use.stride, along))
        if is_plain and crosses and min(prod(across.values()), prod(along.values())) >= _LEAST_SIDE:
            return Turn(use, across, along)
    return None


def _run(stage: Stage, use: Use, side: int) -> dict[Loop, int]:
    """The iterations that cover about `side` neighbouring elements of `use`, innermost loop first."""
    run: dict[Loop, int] = {}
    length = 1
    while loop := next((it for it in stage.spatial if use.stride(it) == length and it not in run), None):
        wanted = -(-side // length)
        run[loop] = loop.extent if loop.extent is not None and loop.extent < 2 * wanted else wanted
        length *= run[loop]
        if run[loop] != loop.extent or 2 * length > side:
            break
    return run


def schedule_turn(graph: Kernels, stage: Stage, turn: Turn) -> None:
    sch, read, sizes = graph.sch, turn.read, turn.across | turn.along
    outer, inner = units(stage), []
    for loop in as_written(stage):
        if loop in sizes:
            tiles, within = split(sch, loop.ref, [None, sizes[loop]])
            inner.append(within)
        outer.append(tiles if loop in sizes else loop.ref)
    graph.arrange(*outer, *inner)
    tile = graph.bind_blocks(outer)
    copy = cache_read(sch, stage.ref, graph.read_number(stage.ref, read.buffer), "shared", [stage.ref])
    compute_at(sch, copy, tile)
    axis = next(at for at, index in enumerate(read.indices) if next(iter(turn.along)).var in index.vars)
    bank = max(1, _BANK_BYTES // read.buffer.dtype.bytes)
    storage_align(sch, copy, 0, axis, 2 * bank, bank)
    cooperate(graph, copy, tile, {"threadIdx.x": THREADS})
    steps, threads = split(sch, fuse(sch, *inner), [None, THREADS])
    graph.arrange(threads, steps)
    bind(sch, threads, "threadIdx.x")
    graph.unroll([steps])
