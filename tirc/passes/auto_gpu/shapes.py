"""The sizes of a product's tiles, from an estimate of its time with each.

A large tile loads less for each multiply-add. A small one wastes less at the edges, and leaves fewer
processors idle.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt
from typing import Final, NamedTuple

from tirc.ir.shuffles import WARP
from tirc.ir.wmma import SIDE
from tirc.passes.auto_gpu.kernels import Gpu
from tirc.passes.auto_gpu.matrices import Matrices


class Cut(NamedTuple):
    """The rows or the columns of a block's tile. Each of `workers` has `runs` runs of `run` elements."""

    runs: int
    workers: int
    run: int

    @property
    def size(self) -> int:
        return self.runs * self.workers * self.run


class Tile(NamedTuple):
    """The workers are threads, or on tensor cores warps."""

    rows: Cut
    columns: Cut
    depth: int

    @property
    def workers(self) -> int:
        return self.rows.workers * self.columns.workers

    @property
    def extents(self) -> tuple[int, int, int]:
        return self.rows.size, self.columns.size, self.depth


_THREAD_CUTS: Final = Cut(2, 16, 4), Cut(1, 16, 4), Cut(1, 8, 4), Cut(1, 16, 2), Cut(1, 8, 2), Cut(1, 8, 1)
_WARP_CUTS: Final = tuple(Cut(*it, SIDE) for it in ((4, 4), (4, 2), (2, 2), (2, 1), (1, 2), (1, 1)))
#: Eight warps of sixteen accumulators take all the registers of a processor.
_MOST_WARPS: Final = 8
#: A processor needs so many warps to hide the latencies of arithmetic and of shared memory.
_WARPS_TO_HIDE: Final = 8
#: What a processor does in a cycle: multiply-adds of each kind, and bytes from shared memory and from L2.
_SCALAR_RATE: Final = 128
_TENSOR_RATE: Final = 1280
_SHARED_RATE: Final = 128
_L2_RATE: Final = 24
#: The threads of a warp that read one element of shared memory at once, as a rule.
_BROADCAST: Final = 4


def choose_tile(matrices: Matrices, gpu: Gpu, *, tensor: bool) -> Tile | None:
    tiles = [
        tile
        for tile in _candidates(matrices, tensor)
        if _bytes(matrices, tile, tensor) <= gpu.device.shared_bytes
    ]
    return min(tiles, key=lambda tile: _cycles(matrices, tile, gpu, tensor), default=None)


def _element(matrices: Matrices) -> int:
    return max(use.buffer.dtype.bytes for use in matrices.operands)


def _candidates(matrices: Matrices, tensor: bool) -> Iterator[Tile]:
    depth, cuts = matrices.sizes[-1], _WARP_CUTS if tensor else _THREAD_CUTS
    is_wide = max(_element(matrices), matrices.stage.write.buffer.dtype.bytes) > 4
    for rows in cuts:
        for columns in cuts:
            if tensor and rows.workers * columns.workers > _MOST_WARPS:
                continue
            if is_wide and rows.runs * columns.runs > 2:
                continue  # the accumulators would not fit the registers
            depths = (64, 32, 16) if tensor else (8, 4) if rows.runs * columns.runs > 2 else (16, 8, 4)
            least = min(_rounded(depth, it) for it in depths)
            yield from (Tile(rows, columns, it) for it in depths if _rounded(depth, it) <= least * 1.1)


def _rounded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _bytes(matrices: Matrices, tile: Tile, tensor: bool) -> int:
    """Of shared memory: two of each padded operand, and on tensor cores the results on their way out."""
    rows, columns, depth = (size + SIDE for size in tile.extents)
    results = rows * columns * matrices.stage.write.buffer.dtype.bytes if tensor else 0
    return max(2 * (rows + columns) * depth * _element(matrices), results)


def _cycles(matrices: Matrices, tile: Tile, gpu: Gpu, tensor: bool) -> float:
    """For each step of the depth, on the processor with the most blocks."""
    (batch, height, width, _), (rows, columns, _) = matrices.sizes, tile.extents
    blocks = -(-batch * -(-height // rows) * -(-width // columns) // gpu.processors)
    warps = tile.workers if tensor else tile.workers / WARP
    read = (rows * tile.columns.workers + columns * tile.rows.workers) * _element(matrices)
    arithmetic = rows * columns / (_TENSOR_RATE if tensor else _SCALAR_RATE)
    shared = read / _SHARED_RATE / (1 if tensor else _BROADCAST)
    fetched = (rows + columns) * _element(matrices) / _L2_RATE
    # The three overlap, but not perfectly.
    each = max(arithmetic, shared, fetched) + (arithmetic + shared + fetched) / 4
    return blocks * each * sqrt(max(1, _WARPS_TO_HIDE / (blocks * warps)))
