"""What every kind of kernel needs: the machine's figures, a grid of blocks, and a place for its results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Final, NamedTuple

from tirc.analysis.claims import judge
from tirc.analysis.reduction import needs_licence, update_of
from tirc.errors import TircError
from tirc.ir import Block, Buffer, DType, Expr, For, Let, Load, LoopKind, Stmt, Store, Var
from tirc.ir.rewrite import substitute, update
from tirc.ir.shuffles import WARP
from tirc.ir.walk import has_effects, statements, subexprs
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage, guess, is_plain
from tirc.passes.base import Context
from tirc.passes.gpu.device import MAX_THREADS, Device
from tirc.passes.gpu.form import GRID_AXES
from tirc.schedule.buffers import listed
from tirc.schedule.loops.counting import add_unit_loop, fuse, split
from tirc.schedule.loops.marks import bind, unroll
from tirc.schedule.loops.reorder import reorder
from tirc.schedule.placement.inline import reverse_compute_inline
from tirc.schedule.state import BlockRef, LoopRef, Schedule

#: The threads of a block that shares nothing.
THREADS: Final = 256


class Gpu(NamedTuple):
    processors: int
    device: Device

    @property
    def busy(self) -> int:
        """So many threads keep enough loads in flight to use all the bandwidth."""
        return self.processors * MAX_THREADS


class Kernels(Graph):
    """The stages of a function, as they become kernels."""

    def __init__(self, sch: Schedule, context: Context, gpu: Gpu, settled: Iterable[object]) -> None:
        super().__init__(sch, context.hardware, settled)
        self.context, self.gpu = context, gpu

    @property
    def irregular(self) -> list[Stmt]:
        """Also the loops with no block. A CPU runs those as written, but here that would be one thread."""
        return [*super().irregular, *filter(_is_bare_nest, self.sch.func.body)]

    def leave(self, stage: Stage) -> None:
        self._settled.add(stage.block.identity)
        self._latest = None

    def extent(self, loop: LoopRef) -> int | None:
        cursor = self.sch.loop(loop)
        return (cursor.facts.index(cursor.stmt.stop) - cursor.facts.index(cursor.stmt.start)).value

    def size(self, *loops: LoopRef) -> int:
        """The iterations of all the loops together, with symbolic sizes guessed."""
        cursors = map(self.sch.loop, loops)
        return prod(guess(it.facts.index(it.stmt.stop) - it.facts.index(it.stmt.start)) for it in cursors)

    def loops(self, block: BlockRef, inside: LoopRef | None = None) -> list[LoopRef]:
        """The loops around the block, or those of them that lie `inside` one."""
        loops = [LoopRef(it.stmt.var) for it in self.sch.block(block).loops]
        return loops if inside is None else loops[loops.index(inside) + 1 :]

    def placed(self, block: BlockRef, inside: LoopRef) -> Stage:
        """The part of the block's nest that lies `inside` a loop."""
        loops = self.loops(block, inside) or [add_unit_loop(self.sch, block)]
        if (stage := self.inner_stage(loops[0])) is None:
            raise TircError(f"block {block.name} has no plain nest")
        return stage

    def read_number(self, block: BlockRef, buffer: Buffer) -> int:
        reads = listed(self.sch.block(block), "read")
        if buffer not in reads:
            raise TircError(f"block {block.name} does not declare that it reads {buffer.name}")
        return reads.index(buffer)

    def arrange(self, *loops: LoopRef) -> None:
        """Puts the loops in this order, unless they are in it."""
        depths = [len(self.sch.loop(loop).path) for loop in loops]
        if depths != sorted(depths):
            reorder(self.sch, *loops)

    def joined(self, loops: Sequence[LoopRef], *, apart: bool = False) -> list[LoopRef]:
        """Fuses neighbours. A symbolic loop starts a new one, as little is proved of a symbolic divisor.

        With `apart` it ends one too, which keeps its bounds plain.
        """
        runs: list[list[LoopRef]] = []
        for loop in loops:
            extents = [self.extent(it) for it in runs[-1]] if runs else []
            starts = self.extent(loop) is None and any(it != 1 for it in extents)
            if not runs or starts or (apart and None in extents):
                runs.append([])
            runs[-1].append(loop)
        return [fuse(self.sch, *run) if len(run) > 1 else run[0] for run in runs]

    def bind_blocks(self, loops: Sequence[LoopRef]) -> LoopRef:
        """Makes a grid of a perfect nest, and gives its innermost loop."""
        loops = self.joined(loops, apart=True)
        loops = self.joined(loops) if len(loops) > len(GRID_AXES) else loops
        for loop, axis in zip(loops[::-1], GRID_AXES[::-1], strict=False):
            bind(self.sch, loop, axis)
        return loops[-1]

    def bind_threads(self, loops: Sequence[LoopRef]) -> LoopRef:
        """Gives each iteration of a perfect nest a thread, and gives the loop over a block's threads."""
        *outer, last = self.joined(loops)
        blocks, threads = split(self.sch, last, [None, self.block_size(self.size(last), self.size(*outer))])
        self.bind_blocks([*outer, blocks])
        bind(self.sch, threads, "threadIdx.x")
        return threads

    def block_size(self, threads: int, times: int = 1) -> int:
        """For `times` runs of so many threads. Small blocks spread little work over more processors."""
        size = THREADS
        while size > WARP and (size >= 2 * threads or threads * times < size * self.gpu.processors):
            size //= 2
        return size

    def unroll(self, loops: Iterable[LoopRef]) -> None:
        for loop in loops:
            if self.extent(loop) not in (None, 1):
                unroll(self.sch, loop)

    def is_independent(self, loop: LoopRef) -> bool:
        """Whether it is proved that the iterations may run at once."""
        cursor = self.sch.loop(loop)
        claim: For = update(cursor.stmt, kind=LoopKind.PARALLEL)
        return judge(self.sch.accesses(cursor), claim, placed=False) is None

    def may_split(self, stage: Stage) -> bool:
        """Whether several threads may each fold a part of the reduction.

        An argmax has no such update, and a sum of 16-bit floats keeps its order, as it does on a CPU.
        """
        written = {store.buffer for store in stage.stores}
        if not stage.reducing or len(written) < len(stage.stores):
            return False
        for found in map(update_of, _without_lets(stage)):
            if found is None or not (found.is_exact or self._may_reorder(found.held.dtype)):
                return False
            if any(isinstance(it, Load) and it.buffer in written for it in subexprs(found.operand)):
                return False
        return all(_is_declared(stage, loop) for loop in stage.reducing)

    def _may_reorder(self, dtype: DType) -> bool:
        return needs_licence(dtype) and not self.sch.strict_float

    def epilogue(self, stage: Stage) -> BlockRef | None:
        """The stage that makes one result of each result of `stage`, if nothing else reads those."""
        match self.consumers(stage) if self.may_fuse and len(stage.stores) == 1 else None:
            case [consumer] if not consumer.reducing and len(consumer.reads_of(stage.write.buffer)) == 1:
                is_direct = not any(use.is_indirect for use in (*consumer.reads, *consumer.writes))
                if is_direct and consumer.points == prod(loop.size for loop in stage.spatial):
                    return consumer.ref
        return None

    def absorb(self, epilogue: BlockRef | None) -> None:
        """Has the write-back of a kernel's results compute their epilogue, if it can."""
        if epilogue is not None:
            with self.attempt():
                reverse_compute_inline(self.sch, epilogue)


def _is_bare_nest(nest: Stmt) -> bool:
    if not isinstance(nest, For) or not is_plain(nest):
        return False
    return not any(isinstance(it, Block) or has_effects(*it.exprs) for it in statements((nest,)))


def _without_lets(stage: Stage) -> Iterator[Store]:
    values: dict[Var, Expr] = {}
    for stmt in stage.block.body:
        if isinstance(stmt, Let):
            values[stmt.var] = substitute(stmt.value, values)
        elif isinstance(stmt, Store):
            yield update(stmt, value=substitute(stmt.value, values))


def _is_declared(stage: Stage, loop: Loop) -> bool:
    axes = (axis for axis in stage.block.axes if axis.kind == "reduce")
    return any(loop.var in stage.facts.index(axis.var).vars for axis in axes)


def as_written(stage: Stage) -> list[Loop]:
    """The spatial loops, with those last whose neighbouring iterations write neighbouring elements."""
    strides = {loop: stage.write.stride(loop) for loop in stage.spatial}
    return sorted(stage.spatial, key=lambda loop: 0 if None in strides.values() else -abs(strides[loop] or 0))


def units(stage: Stage) -> list[LoopRef]:
    return [loop.ref for loop in stage.loops if loop.extent == 1]


def refs(loops: Iterable[Loop]) -> list[LoopRef]:
    return [loop.ref for loop in loops]
