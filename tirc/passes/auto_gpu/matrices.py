"""Any contraction as a batch of matrix products, with extents that whole tiles cover.

    C[f, y, x] += A[c, y + i, x + j] * W[f, c, i, j]    ->    C'[row, column] += W'[row, k] * A'[k, column]

The gathering and the padding of the operands are stages, which then go into the copies that fill the
tiles, so they never reach memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Final, NamedTuple

from tirc.errors import TircError
from tirc.ir import Buffer, Expr, Load, Var
from tirc.ir.build import binary
from tirc.ir.walk import subexprs
from tirc.passes.auto.contractions import Contraction, contraction_of
from tirc.passes.auto.stages import Loop, Stage, Use
from tirc.passes.auto_gpu.copies import first_step
from tirc.passes.auto_gpu.kernels import Kernels
from tirc.schedule.index_map import IndexMap
from tirc.schedule.layout.block_layout import transform_block_layout
from tirc.schedule.layout.einsum import pad_einsum
from tirc.schedule.staging.reindex import reindex, reindex_cache_read
from tirc.schedule.state import BlockRef

#: A thinner side shares too little for a tile to pay.
_LEAST_SIDE: Final = 8


class Matrices(NamedTuple):
    """The loops of a contraction by their part in the product. The columns hold the result's last loop."""

    stage: Stage
    #: Those of the rows and of the columns.
    operands: tuple[Use, Use]
    batch: tuple[Loop, ...]
    rows: tuple[Loop, ...]
    columns: tuple[Loop, ...]
    #: The reduce loops that cannot join the depth, because their extents would be symbolic divisors.
    rounds: tuple[Loop, ...]
    depth: tuple[Loop, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of the batch, the rows, the columns and the depth."""
        parts = self.batch, self.rows, self.columns, self.depth
        return tuple(prod(loop.size for loop in part) for part in parts)

    def runs_along_depth(self, operand: int) -> bool:
        use, side = self.operands[operand], (self.rows, self.columns)[operand]
        across, along = (first_step(self.stage, use, it[-1]) or use.bytes for it in (side, self.depth))
        return along < across


def is_product(stage: Stage) -> bool:
    found = contraction_of(stage)
    return found is not None and min(side.size for side in found.sides) >= _LEAST_SIDE


def matrices_of(found: Contraction) -> Matrices:
    stage = found.stage
    rows, columns = sorted(found.sides, key=lambda it: -abs(stage.write.stride(it.loops[-1]) or 0))
    (high, own_rows), (wide, own_columns) = _fusible(rows.loops), _fusible(columns.loops)
    batch, operands = (*found.batch, *high, *wide), (rows.operand, columns.operand)
    return Matrices(stage, operands, batch, own_rows, own_columns, *_fusible(stage.reducing))


def _fusible(loops: tuple[Loop, ...]) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
    """The loops before the last symbolic one, and the rest."""
    last = max((at for at, loop in enumerate(loops) if loop.extent is None), default=0)
    return loops[:last], loops[last:]


class Product:
    """The block with these axes and loops: the batch's, the rows, the columns, the rounds and the depth."""

    def __init__(self, graph: Kernels, matrices: Matrices, tile: Sequence[int]) -> None:
        """`tile` has the rows, the columns and the depth to round up to."""
        self.graph, self.matrices, self.block = graph, matrices, matrices.stage.ref
        sch, block = graph.sch, self.block
        if matrices.stage.block.init is None:
            raise TircError(f"block {block.name} adds to what its result holds")
        before = {stage.ref for stage in graph.stages}
        self._fuse()
        for use in matrices.operands:
            if not all(isinstance(it, Var) for load in self._loads(use.buffer) for it in load.indices):
                reindex(sch, block, ("read", graph.read_number(block, use.buffer)))
        if not all(isinstance(it, Var) for it in self._stage.stores[0].indices):
            reindex(sch, block, ("write", 0))
        pad_einsum(sch, block, [*[1] * len(matrices.batch), *tile[:2], *[1] * len(matrices.rounds), tile[2]])
        order = [stage.ref for stage in graph.stages]
        position = order.index(self._stage.ref)
        #: The new stages: those that gather and pad the operands, and those that put the results in place.
        self.inputs = [ref for ref in order[:position] if ref not in before]
        self.outputs = [ref for ref in order[position:] if ref not in before]

    @property
    def _stage(self) -> Stage:
        if (stage := self.graph.stage(self.block)) is None:
            raise TircError(f"block {self.block.name} has no plain nest")
        return stage

    def _loads(self, buffer: Buffer | None = None) -> list[Load]:
        block = self.graph.sch.block(self.block).stmt
        nodes = subexprs(*[expr for stmt in block.body for expr in stmt.exprs])
        return [it for it in nodes if isinstance(it, Load) and buffer in (None, it.buffer)]

    def _fuse(self) -> None:
        matrices, stage = self.matrices, self.matrices.stage
        groups = [(it,) for it in matrices.batch] + [matrices.rows, matrices.columns]
        groups += [(it,) for it in matrices.rounds] + [matrices.depth]
        digits = {loop: _digit(stage, loop) for group in groups for loop in group}

        def fused(axes: tuple[Expr, ...]) -> tuple[Expr, ...]:
            def value(loop: Loop) -> Expr:
                axis, weight, is_top = digits[loop]
                high = axes[axis] if weight == 1 else binary("//", axes[axis], weight)
                return high if is_top else binary("%", high, loop.size)

            def append(total: Expr, loop: Loop) -> Expr:
                return binary("+", binary("*", total, loop.size), value(loop))

            return tuple(reduce(append, group[1:], value(group[0])) for group in groups)

        transform_block_layout(self.graph.sch, self.block, _index_map(len(stage.block.axes), fused))

    def stage_operand(self, operand: int, scope: str, *, depth_last: bool) -> BlockRef:
        """A copy of an operand, with the depth or else its own side as the last dimension."""
        sch, first = self.graph.sch, len(self.matrices.batch)
        axes = [axis.var for axis in sch.block(self.block).stmt.axes]
        side, other, depth = first + operand, first + 1 - operand, len(axes) - 1
        for load in self._loads():
            used = [at for at, axis in enumerate(axes) if axis in load.indices]
            if side in used and depth in used and other not in used:
                kept = [at for at in used if at not in (side, depth)]
                layout = _picking([*kept, side, depth] if depth_last else [*kept, depth, side], len(axes))
                number = self.graph.read_number(self.block, load.buffer)
                return reindex_cache_read(sch, self.block, number, scope, layout)
        raise TircError(f"block {self.block.name} is no product of matrices")


def _index_map(count: int, function: Callable[[tuple[Expr, ...]], tuple[Expr, ...]]) -> IndexMap:
    return IndexMap(tuple(f"i{number}" for number in range(count)), function)


def _picking(kept: Sequence[int], count: int) -> IndexMap:
    return _index_map(count, lambda indices: tuple(indices[at] for at in kept))


def _digit(stage: Stage, loop: Loop) -> tuple[int, int, bool]:
    """The axis that `loop` counts a digit of, the digit's weight, and whether it is the highest."""
    for number, axis in enumerate(stage.block.axes):
        form = stage.facts.index(axis.var)
        if (weight := form.terms.get(loop.var, 0)) > 0 and not form.constant:
            return number, weight, weight == max(form.terms.values())
    raise TircError(f"loop {loop.var.name} is no digit of an axis")
