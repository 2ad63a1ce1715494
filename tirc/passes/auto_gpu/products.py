"""The steps that tile a product for shared memory and for registers or tensor cores.

    for each block's tile of the result:
        for each thread or warp:
            clear its accumulators
            for each slice of the depth:
                all threads copy the slices of both operands to shared memory
                for each step of the slice:  load a row and a column of operands, and multiply each with each
            store the results, through their epilogue

Lowering overlaps the copies of one slice with the arithmetic of the slice before.
"""

from __future__ import annotations

from typing import Final

from tirc.errors import TircError
from tirc.ir.shuffles import WARP
from tirc.ir.wmma import ACCUMULATOR, SIDE
from tirc.passes.auto.contractions import contraction_of
from tirc.passes.auto.stages import Stage
from tirc.passes.auto_gpu.copies import Team, cooperate, write_out
from tirc.passes.auto_gpu.cores import Intrinsics, intrinsics_for
from tirc.passes.auto_gpu.inlining import feeder
from tirc.passes.auto_gpu.kernels import Kernels
from tirc.passes.auto_gpu.matrices import Matrices, Product, matrices_of
from tirc.passes.auto_gpu.shapes import Tile, choose_tile
from tirc.passes.gpu.device import VECTOR_BYTES
from tirc.passes.gpu.overlap import DOUBLE_BUFFER
from tirc.schedule.buffers import buffer_of
from tirc.schedule.intrinsics.blockize import blockize
from tirc.schedule.intrinsics.tensorize import tensorize
from tirc.schedule.loops.counting import fuse, split
from tirc.schedule.loops.marks import annotate, bind
from tirc.schedule.placement.compute_at import compute_at, reverse_compute_at
from tirc.schedule.placement.inline import compute_inline, reverse_compute_inline
from tirc.schedule.reductions.decompose import decompose_reduction
from tirc.schedule.staging.cache import cache_write
from tirc.schedule.staging.storage import storage_align
from tirc.schedule.state import BlockRef, LoopRef

#: What a producer may cost to be computed again by each block that reads it.
_FEEDER_COST: Final = 6
#: So many rows of tiles run side by side, so that the blocks which run at once share operands in L2.
_BAND: Final = 8


def schedule_product(graph: Kernels, stage: Stage) -> None:
    if (found := contraction_of(stage)) is None:
        raise TircError(f"block {stage.block.name} is no contraction")
    matrices = matrices_of(found)
    intrinsics = intrinsics_for(graph, matrices)
    if intrinsics is not None and (tile := choose_tile(matrices, graph.gpu, tensor=True)):
        with graph.attempt():
            _OnTensorCores(graph, matrices, tile).run(intrinsics)
            return
    if (tile := choose_tile(matrices, graph.gpu, tensor=False)) is None:
        raise TircError("no tile fits shared memory")
    _InRegisters(graph, matrices, tile).run()


class _Tiling:
    def __init__(self, graph: Kernels, matrices: Matrices, tile: Tile) -> None:
        self.graph, self.sch, self.matrices, self.tile = graph, graph.sch, matrices, tile
        stage = matrices.stage
        buffers = dict.fromkeys(use.buffer for use in matrices.operands)
        self.feeders = [it for buffer in buffers if (it := feeder(graph, stage, buffer, _FEEDER_COST))]
        self.epilogue = graph.epilogue(stage)
        self.product, self.block = Product(graph, matrices, tile.extents), stage.ref

    def stage_operands(self, scopes: tuple[str, str], depth_last: tuple[bool, bool]) -> list[list[BlockRef]]:
        """The copies to shared memory, which take in the operands' producers, and those on from there."""
        stage = self.product.stage_operand
        shared = [stage(at, "shared", depth_last=depth_last[at]) for at in (0, 1)]
        for block in self.product.inputs[::-1]:
            compute_inline(self.sch, block)
        for block in self.feeders:
            with self.graph.attempt():
                compute_inline(self.sch, block)
        return [shared, [stage(at, scopes[at], depth_last=depth_last[at]) for at in (0, 1)]]

    def stage_results(self, scope: str) -> BlockRef:
        """The one copy from `scope` to where the results belong."""
        copy = cache_write(self.sch, self.block, 0, scope)
        for block in self.product.outputs:
            reverse_compute_inline(self.sch, block)
        self.graph.absorb(self.epilogue)
        return copy

    def loops(self) -> tuple[list[LoopRef], LoopRef, LoopRef, list[LoopRef], LoopRef]:
        """The batch, the rows, the columns, the rounds and the depth."""
        loops, count = self.graph.loops(self.block), len(self.matrices.batch)
        return loops[:count], loops[count], loops[count + 1], loops[count + 2 : -1], loops[-1]

    def grid(self, down: LoopRef, right: LoopRef) -> list[LoopRef]:
        rows, columns = self.graph.extent(down), self.graph.extent(right)
        if rows is None or columns is None or rows % _BAND or rows * columns <= self.graph.gpu.processors:
            return [down, right]
        bands, within = split(self.sch, down, [None, _BAND])
        return [bands, right, within]

    def fetch(self, copies: list[BlockRef], slices: LoopRef, team: Team, padding: int) -> None:
        """`padding`, in bytes, sets the rows of a tile apart in the banks."""
        for copy in copies:
            compute_at(self.sch, copy, slices)
            self.pad(copy, padding)
            cooperate(self.graph, copy, slices, team)
        annotate(self.sch, slices, DOUBLE_BUFFER, 1)

    def pad(self, writer: BlockRef, padding: int) -> None:
        elements = padding // buffer_of(self.sch.block(writer), "write", 0).dtype.bytes
        storage_align(self.sch, writer, 0, -2, 2 * elements, elements)


class _InRegisters(_Tiling):
    """A thread's runs lie a team's width apart, so that neighbours load neighbouring vectors."""

    def run(self) -> None:
        graph, sch, tile = self.graph, self.sch, self.tile
        shared, held = self.stage_operands(("local", "local"), (False, False))
        results = self.stage_results("local")
        batch, rows, columns, rounds, depth = self.loops()
        down, row_runs, row_threads, row = split(sch, rows, [None, *tile.rows])
        right, column_runs, column_threads, column = split(sch, columns, [None, *tile.columns])
        slices, step = split(sch, depth, [None, tile.depth])
        blocks, own = [*batch, *self.grid(down, right)], [row_runs, row, column_runs, column]
        graph.arrange(*blocks, row_threads, column_threads, *rounds, slices, step, *own)
        graph.bind_blocks(blocks)
        thread = fuse(sch, row_threads, column_threads)
        bind(sch, thread, "threadIdx.x")
        reverse_compute_at(sch, results, thread)
        for copy in held:
            compute_at(sch, copy, step)
        self.fetch(shared, slices, {"threadIdx.x": tile.workers}, VECTOR_BYTES)
        for copy in held:
            write_out(graph, copy, step)
        write_out(graph, results, thread, stores=True)
        init = decompose_reduction(sch, self.block, [*rounds, slices][0])
        graph.unroll([*graph.loops(init, thread), step, *own])


class _OnTensorCores(_Tiling):
    """A warp's fragments lie side by side. Results go out through shared memory, or else as they are."""

    def run(self, intrinsics: Intrinsics) -> None:
        graph, sch, tile = self.graph, self.sch, self.tile
        scopes = "wmma.matrix_a", "wmma.matrix_b"
        shared, fragments = self.stage_operands(scopes, intrinsics.depth_last)
        is_whole = not self.product.outputs and self.epilogue is None and self._stores_rows()
        results = None if is_whole else self.stage_results("shared")
        sums = cache_write(sch, self.block, 0, ACCUMULATOR)
        batch, rows, columns, rounds, depth = self.loops()
        down, row_warps, row_runs, row = split(sch, rows, [None, tile.rows.workers, tile.rows.runs, SIDE])
        factors = [None, tile.columns.workers, tile.columns.runs, SIDE]
        right, column_warps, column_runs, column = split(sch, columns, factors)
        slices, step, term = split(sch, depth, [None, tile.depth // SIDE, SIDE])
        blocks, own = [*batch, *self.grid(down, right)], [row_runs, column_runs]
        graph.arrange(*blocks, row_warps, column_warps, *rounds, slices, step, *own, row, column, term)
        block = graph.bind_blocks(blocks)
        warp = fuse(sch, row_warps, column_warps)
        bind(sch, warp, "threadIdx.y")
        team = {"threadIdx.y": tile.workers, "threadIdx.x": WARP}
        reverse_compute_at(sch, sums, warp)
        if results is not None:
            reverse_compute_at(sch, results, block)
            cooperate(graph, results, block, team, stores=True)
        for copy in fragments:
            compute_at(sch, copy, step)
        self.fetch(shared, slices, team, VECTOR_BYTES)
        init = decompose_reduction(sch, self.block, [*rounds, slices][0])
        for copy, load in zip(fragments, intrinsics.loads, strict=True):
            tensorize(sch, self._by_fragments(copy, step), load)
        store = blockize(sch, self._by_fragments(sums, warp))
        tensorize(sch, store, f"{intrinsics.store}_{'global' if is_whole else 'shared'}")
        if not is_whole:
            self.pad(store, 2 * VECTOR_BYTES)
        *outer, first, _ = graph.loops(init, warp)
        tensorize(sch, first, intrinsics.fill)
        tensorize(sch, row, intrinsics.multiply)
        graph.unroll([*outer, step, *own])

    def _stores_rows(self) -> bool:
        write, matrices = self.matrices.stage.write, self.matrices
        return write.stride(matrices.columns[-1]) == 1 and not write.buffer.strides

    def _by_fragments(self, copy: BlockRef, inside: LoopRef) -> LoopRef:
        """Gives the loop over the rows of one fragment."""
        graph = self.graph
        stage = graph.placed(copy, inside)
        rows, columns = sorted(stage.spatial, key=lambda loop: -(stage.write.stride(loop) or 0))
        down, row = split(self.sch, rows.ref, [None, SIDE])
        right, column = split(self.sch, columns.ref, [None, SIDE])
        graph.arrange(down, right, row, column)
        graph.unroll([down, right])
        return row
