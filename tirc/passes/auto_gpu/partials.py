"""A long reduction with too few results to fill a GPU, as partial results and their merge.

The parts depend only on the shapes and the target, and nothing is atomic, so every run gives the same bits.
"""

from __future__ import annotations

from math import prod
from typing import Final

from tirc.ir import Load
from tirc.ir.walk import expressions
from tirc.passes.auto.stages import Stage
from tirc.passes.auto_gpu.kernels import Kernels
from tirc.passes.auto_gpu.matrices import is_product
from tirc.passes.auto_gpu.rows import folds_rows
from tirc.schedule.loops.counting import split
from tirc.schedule.reductions.rfactor import rfactor

#: For a part that a block folds, that a thread folds, and that is a tile of a product: its fewest terms,
#: and the results that keep one processor busy.
_BY_BLOCK: Final = 4096, 4
_BY_THREAD: Final = 32, 512
_BY_TILE: Final = 256, 2048
#: Fewer parts do not pay for another launch.
_FEWEST_PARTS: Final = 4


def start_afresh(graph: Kernels, stage: Stage) -> None:
    """A product that adds to values from memory gets sums of its own, and that addition as an epilogue."""
    init = stage.block.init
    is_fresh = init is not None and not any(isinstance(it, Load) for it in expressions(init.body))
    if not is_fresh and is_product(stage) and graph.may_split(stage):
        with graph.attempt():
            rfactor(graph.sch, split(graph.sch, stage.reducing[0].ref, [1, None])[0], 0)


def split_reduction(graph: Kernels, stage: Stage) -> None:
    if stage.is_window or not graph.may_split(stage):
        return
    terms, busy = _BY_TILE if is_product(stage) else _BY_BLOCK if folds_rows(graph, stage) else _BY_THREAD
    results, depth = (prod(loop.size for loop in it) for it in (stage.spatial, stage.reducing))
    parts = min(busy * graph.gpu.processors // results, depth // terms)
    reducing = [loop for loop in stage.by_layout() if loop.reduces]
    loop = next((it for it in reducing if it.size >= _FEWEST_PARTS), reducing[-1])
    if loop.extent is None and not stage.spatial:  # its length is anyone's guess, so allow for a great one
        size = -(-4 * terms * loop.size // depth)
    elif parts >= _FEWEST_PARTS:
        size = 1 << (-(-loop.size // parts) - 1).bit_length()
    else:
        return
    if is_product(stage) and (loop.extent is None or loop.extent % size):
        return  # a guard would keep the parts from being tiled
    with graph.attempt():
        rfactor(graph.sch, split(graph.sch, loop.ref, [None, size])[0] if size > 1 else loop.ref, 0)
