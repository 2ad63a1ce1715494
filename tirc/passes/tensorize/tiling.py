"""The steps of one plan: fuse, pad or peel, split, reorder, stage, take the init out, and tensorize."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import islice

from tirc.ir import Block, Expr, Var
from tirc.ir.build import binary
from tirc.ir.walk import variables
from tirc.passes.tensorize.copies import Copies, Need, Tiled
from tirc.passes.tensorize.plans import Nest, Operand, Plan
from tirc.schedule.index_map import IndexMap
from tirc.schedule.intrinsics.tensorize import tensorize
from tirc.schedule.intrinsics.tile import Mismatch
from tirc.schedule.layout.block_layout import transform_block_layout
from tirc.schedule.layout.einsum import pad_einsum
from tirc.schedule.loops.counting import split
from tirc.schedule.loops.partition import loop_partition
from tirc.schedule.loops.reorder import reorder
from tirc.schedule.reductions.decompose import decompose_reduction
from tirc.schedule.staging.reindex import reindex
from tirc.schedule.state import BlockRef, LoopRef, Schedule
from tirc.schedule.tree import only


class Misfit(Exception):
    """The plan's operand number `operand` cannot be used as it is."""

    def __init__(self, operand: int, reason: Mismatch) -> None:
        self.operand, self.reason = operand, reason


class Tiling:
    """One attempt, on a schedule that the caller takes back if it fails."""

    def __init__(self, sch: Schedule, block: BlockRef, plan: Plan) -> None:
        self.sch, self.block, self.plan = sch, block, plan
        #: For each of the intrinsic's loops, the position of the block's loop that is split for it.
        self.positions = [group[-1] for group in plan.groups]

    @property
    def nest(self) -> Nest:
        return Nest(self.sch.block(self.block))

    def run(self, copies: Copies, needs: Mapping[int, Need], *, peel: bool) -> None:
        if self.plan.fuses:
            self._fuse()
        if self.plan.is_ragged and peel:
            self._peel()
        elif self.plan.is_ragged:
            self._pad()
        tiled = self._split()
        copies.stage(tiled, needs)
        operands = self.plan.operands(self.nest)
        if self.nest.block.init is not None and len(self.plan.tile.pieces) == 1:
            decompose_reduction(self.sch, self.block, [*tiled.outer[tiled.spatial :], *tiled.inner][0])
        try:
            tensorize(self.sch, tiled.inner[0] if tiled.inner else self.block, self.plan.intrinsic.name)
        except Mismatch as miss:
            for number, operand in reversed([*enumerate(operands)]):
                if operand.given.buffer is miss.buffer:
                    raise Misfit(number, miss) from None
            raise

    def _fuse(self) -> None:
        """Each group becomes one axis, where its last loop was."""
        nest, groups = self.nest, self.plan.groups
        ends = {group[-1]: group for group in groups}
        kept = [n for n in range(len(nest.loops)) if n in ends or all(n not in group for group in groups)]
        values = [axis.value for axis in nest.block.axes]
        order = [values.index(loop.var) for loop in nest.loops]

        def fused(axes: tuple[Expr, ...]) -> tuple[Expr, ...]:
            def append(total: Expr, loop: int) -> Expr:
                return binary("+", binary("*", total, nest.size([loop])), axes[order[loop]])

            runs = (ends.get(n, (n,)) for n in kept)
            return tuple(reduce(append, run[1:], axes[order[run[0]]]) for run in runs)

        transform_block_layout(self.sch, self.block, IndexMap.of(len(order), fused))
        self.positions = [kept.index(n) for n in self.positions]

    def _ragged(self) -> dict[int, int]:
        """The loops that the tiles do not fit, with the tiles' extents."""
        extents, pairs = self.nest.extents, zip(self.positions, self.plan.digits, strict=True)
        return {n: digit.extent for n, digit in pairs if (it := extents[n]) is None or it % digit.extent}

    def _pad(self) -> None:
        multiples = {self.nest.axis(n): extent for n, extent in self._ragged().items()}
        for number, operand in enumerate(self.plan.operands(self.nest)):
            if not _can_be_padded(operand, {var for var in multiples if var}, is_output=number == 0):
                which = self.nest.read_number(operand) if number else 0
                reindex(self.sch, self.block, ("read" if number else "write", which))
        pad_einsum(self.sch, self.block, [multiples.get(axis.var, 1) for axis in self.nest.block.axes])

    def _peel(self) -> None:
        """What is left over of each loop goes into a nest of its own, which stays as it is."""
        for _ in self._ragged():
            nest, (position, extent) = self.nest, min(self._ragged().items())
            count, loops = nest.extents[position], [LoopRef(loop.var) for loop in nest.loops]
            if count is None or count < extent:
                raise Mismatch(f"loop {loops[position].var.name} is not known to hold a whole tile")
            if position:
                reorder(self.sch, loops[position], *loops[:position])
            self.positions = [0 if n == position else n + (n < position) for n in self.positions]
            whole, _ = loop_partition(self.sch, loops[position], [count - count % extent, None])
            self.block = BlockRef.of(
                only(Block, islice(self.sch.loop(whole).descendants(), len(loops)))[0].stmt
            )

    def _split(self) -> Tiled:
        """The loops outside the tile keep their order, but those that move the output come first."""
        nest = self.nest
        spatial = nest.moving(*self.plan.operands(nest)[0].given.indices)
        spatial |= {n for n, extent in enumerate(nest.extents) if extent == 1 and n < max(spatial, default=0)}
        outer = {n: LoopRef(loop.var) for n, loop in enumerate(nest.loops)}
        inner = []
        for position, digit in zip(self.positions, self.plan.digits, strict=True):
            if nest.extents[position] == digit.extent:
                inner.append(outer.pop(position))
            else:
                outer[position], own = split(self.sch, outer[position], [None, digit.extent])
                inner.append(own)
        order = [outer[n] for n in sorted(outer, key=lambda n: (n not in spatial, n))]
        if [*order, *inner] != [LoopRef(loop.var) for loop in self.nest.loops]:
            reorder(self.sch, *order, *inner)
        return Tiled(self.block, self.plan, order, len(spatial & outer.keys()), inner)


def _can_be_padded(operand: Operand, axes: set[Var], *, is_output: bool) -> bool:
    """Whether each of `axes` is a whole index. An output may have no other kind of index."""
    indices: Sequence[Expr] = operand.given.indices
    return all(
        isinstance(index, Var) or not (variables(index) if is_output else axes & variables(index).keys())
        for index in indices
    )
