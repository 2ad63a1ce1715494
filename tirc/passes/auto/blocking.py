"""How to cut a contraction into tasks, each of which the back end packs and tiles in registers.

One side of the product gives the lanes. A task keeps a panel of that side's operand in the second cache,
and streams the other operand past it. Each way to cut is priced in cycles: the multiply-adds at the share
of the lanes that they fill, the copies that every task repeats, and the time that threads wait for the last
task. The price is a mean over several numbers of threads, so the choice depends on none.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations, product
from math import prod
from typing import Final, NamedTuple

from tirc.passes.auto.contractions import Contraction, Side
from tirc.passes.auto.costs import FETCH, TASK, Block, ceil_div, reach, turns_for
from tirc.passes.auto.stages import Loop
from tirc.passes.hardware import DENSE_STRIDE, Hardware, products_per_lane

#: In cycles for each byte from beyond the second cache, if the core computes meanwhile.
_PREFETCH: Final = 1 / 100
#: In cycles, for the prefetchers to find a new row.
_RESTART: Final = 40
#: In cycles for each vector.
_COPY: Final = 1.5
_TRANSPOSE: Final = 4.0
#: With fewer rows than this, an operand is not used often enough to pack it.
_FEW_ROWS: Final = 6
#: A block of a reduction is at least this deep, so that loading and storing its results costs little.
_LEAST_DEPTH: Final = 256
#: Room is made for a whole block of a symbolic reduction, however little of it is used.
_SYMBOLIC_DEPTH: Final = 1056
#: An image of symbolic height is likely far lower than a matrix, and must still give several tasks.
_SYMBOLIC_ROWS: Final = 8
#: This many rows of an operand, far apart, are as many as the prefetchers follow at once.
_STREAMS: Final = 16
#: The rows of a register tile mostly divide this.
_TILE_ROWS: Final = 12
#: Blocks that do not divide their loops need a second, masked version of the task.
_RAGGED: Final = 1.01


class Blocking(NamedTuple):
    #: The spatial loops, in their order inside a task.
    order: tuple[Loop, ...]
    block: Block
    cycles: float


def even_block(loop: Loop, most: int, multiple: int = 1) -> int:
    """The size, about `most` at most, of equal blocks of `loop`."""
    if loop.extent is None:
        return max(multiple, most // multiple * multiple)
    size = ceil_div(loop.extent, ceil_div(loop.extent, max(most, 1)))
    return min(loop.extent, ceil_div(size, multiple) * multiple)


def _sizes(loop: Loop, multiple: int) -> list[int]:
    """Blocks of `loop` that are worth pricing."""
    sizes = {multiple * count for count in (1, 2, 3, 4, 6, 8, 12, 16) if multiple * count < loop.size}
    if loop.extent is None:
        sizes.add(even_block(loop, loop.size // 2 + multiple - 1, multiple))
    else:
        shares = [ceil_div(loop.extent, count) for count in (1, 2, 4, 8, 16, 32, 64) if count <= loop.extent]
        sizes |= {min(loop.extent, ceil_div(size, multiple) * multiple) for size in shares}
        sizes |= {size for size in shares if loop.extent % size == 0}
    return sorted(sizes)


def _cuts(loops: Sequence[Loop], multiple: int) -> Iterator[dict[Loop, int]]:
    """Outer loops give a task one iteration, one loop gives a block, and those inside it stay whole."""
    if not loops:
        yield {}
    for at, loop in enumerate(loops):
        inner = {it: even_block(it, it.size if it.extent else 64) for it in loops[at + 1 :]}
        for size in _sizes(loop, 1 if inner else multiple):
            if inner and loop.extent is None and size > _SYMBOLIC_ROWS:
                break
            yield {**dict.fromkeys(loops[:at], 1), loop: size, **inner}


class _Model:
    """The prices of tasks whose lanes lie along `across`."""

    def __init__(
        self, found: Contraction, down: Side, across: Side, hardware: Hardware, epilogue: bool
    ) -> None:
        self._stage, self._batch, self._down, self._across = found.stage, found.batch, down, across
        self._hardware, self._has_epilogue = hardware, epilogue
        result = found.stage.write.buffer.dtype
        self._lanes = hardware.lanes(result)
        self._rate = 2 * self._lanes  # multiply-adds in a cycle
        self._bytes = max(result.bytes, 4)  # of an element of a panel
        a, b = (side.operand.buffer.dtype for side in found.sides)
        if result.is_int and (count := products_per_lane(hardware.features, hardware.vector_bytes, a, b)):
            self._bytes, self._rate = 4 // count, self._rate * count
        self._stride = abs(across.operand.stride(across.loops[-1]) or 0)
        depth = prod(loop.size for loop in found.stage.reducing)
        is_sliding = reach(across.operand, self._whole) < across.size * depth
        self._is_skinny = down.size < _FEW_ROWS and not is_sliding

    def blockings(self, whole: Side | None) -> Iterator[Blocking]:
        down, across = self._down, self._across
        order = (*self._batch, *down.loops, *across.loops)
        for columns in _cuts(across.loops, self._lanes):
            depths = [self._depth(columns, share) for share in (2, 8)]
            for depth, rows in product(depths[: 1 + (depths[0] != depths[1])], _cuts(down.loops, _TILE_ROWS)):
                block = {**dict.fromkeys(self._batch, 1), **rows, **columns, **depth}
                yield Blocking(order, block, self._cycles(block, whole))

    def _depth(self, columns: Block, share: int) -> dict[Loop, int]:
        """The reducing loops' blocks, with which the panel fills at most that `share` of the second cache."""
        room = self._hardware.l2 // share // (self._bytes * prod(columns.values()))
        if not self._is_skinny:
            room = max(room, _LEAST_DEPTH)
            if any(loop.extent is None for loop in self._stage.reducing):
                room = min(room, _SYMBOLIC_DEPTH)
        elif self._stride != 1:  # only the small operand is used again
            room = self._hardware.l2 // 8 // (self._bytes * self._down.size)
        elif reach(self._across.operand, self._whole) * self._bytes > self._hardware.l2:
            room = _STREAMS
        depth = {}
        for loop in self._stage.reducing[::-1]:
            depth[loop] = even_block(
                loop, room, self._lanes if room >= 4 * self._lanes and loop.size > 64 else 1
            )
            if loop.extent is None and loop is not self._stage.reducing[0]:
                depth[loop] = min(depth[loop], 64)
            room = max(1, room // depth[loop])
        return depth

    @property
    def _whole(self) -> Block:
        return {loop: loop.size for loop in self._stage.loops}

    def _run(self, block: Block) -> int:
        """How many points along the lanes every access walks as one axis."""
        run = block[self._across.loops[-1]]
        uses = self._stage.write, self._across.operand
        for inner, outer in pairwise(self._across.loops[::-1]):
            if block[inner] != inner.extent or not all(use.continues(outer, inner) for use in uses):
                break
            run *= block[outer]
        return run

    def _task(self, block: Block) -> float:
        """The cycles of one task."""
        stage, down, across, l2 = self._stage, self._down, self._across, self._hardware.l2
        rows, columns = (prod(block[loop] for loop in side.loops) for side in (down, across))
        depth = prod(block[loop] for loop in stage.reducing)
        passes = prod(loop.size / block[loop] for loop in stage.reducing)
        panel, streamed = (reach(it.operand, block) * it.operand.buffer.dtype.bytes for it in (across, down))
        is_turned = stage.write.stride(across.loops[-1]) != 1
        results = rows * columns / self._lanes * (1 + _TRANSPOSE * is_turned) * (3 if passes > 1 else 1)
        products = rows * columns * depth / self._rate
        if self._is_skinny and self._stride != 1:  # the lanes then lie along the reduction
            return TASK + passes * (products * (1 + 1 / columns) + panel * FETCH)
        if self._is_skinny:
            return TASK + passes * (products * self._slowdown(block, rows) + panel * FETCH + depth * _RESTART)

        packed = columns * depth * self._bytes
        copying = _COPY * self._stride if self._stride <= DENSE_STRIDE else _TRANSPOSE
        slowdown = self._slowdown(block, rows) + (
            0 if packed <= l2 // 3 else 0.03 if packed <= l2 * 5 // 8 else 1
        )
        if self._bytes < 4 and reach(down.operand, block) * self._bytes > l2:
            slowdown += 0.3  # narrow integers may have to be gathered into words first
        if self._stride == 1 and reach(across.operand, block) < columns * depth:
            copying, slowdown = 0, slowdown + 0.1  # overlapping windows are read where they lie
        cycles = products * slowdown + packed / self._hardware.vector_bytes * copying + results
        cycles += panel * FETCH + streamed * _PREFETCH

        # These are used again: results, a sliding window, and the lines of a transposed operand.
        held = (
            rows * columns * stage.write.buffer.dtype.bytes * (is_turned + (self._has_epilogue or passes > 1))
        )
        if reach(down.operand, block) < rows * depth or abs(down.operand.stride(stage.reducing[-1]) or 0) > 1:
            held += streamed
        return TASK + passes * (cycles + (2 * held * FETCH if held + packed > l2 * 5 // 8 else 0))

    def _slowdown(self, block: Block, rows: int) -> float:
        """How much longer than at the peak rate the register tiles take: for idle lanes, and for loads."""
        run, registers = self._run(block), self._hardware.registers
        vectors = ceil_div(run, self._lanes)
        wide = min(vectors, registers // 8)
        tall = min(rows, (registers - 4) // wide)
        busy = max(1.0, max(wide + tall, 8) / (wide * tall)) + 0.2 / wide + 0.4 / tall
        return busy * vectors * self._lanes / run

    def _cycles(self, block: Block, whole: Side | None) -> float:
        """The cycles of all threads together, with those in which they wait."""
        spatial = self._stage.spatial
        shared = [loop for loop in spatial if whole is None or loop not in whole.loops]
        one = self._task(block) * prod(ceil_div(it.size, block[it]) for it in spatial if it not in shared)
        tasks = prod(ceil_div(loop.size, block[loop]) for loop in shared)
        # A symbolic batch may well be 1, so the other loops must balance the threads.
        batches = prod(loop.size for loop in shared if loop.extent is None and block[loop] == 1)
        turns = batches * turns_for(tasks // batches)
        # A short last block saves about half of what it lacks.
        filled = prod(loop.size / block[loop] for loop in shared) / tasks
        return one * turns * (1 + filled) / 2 * (1 if filled == 1 else _RAGGED)


def choose_blocking(
    found: Contraction, hardware: Hardware, *, epilogue: bool, whole: Side | None = None
) -> Blocking:
    """The blocks of the side that is to stay `whole` run one after another in a task."""
    models = (
        _Model(found, down, across, hardware, epilogue)
        for down, across in permutations(found.sides)
        if across.loops
    )
    return min((it for model in models for it in model.blockings(whole)), key=lambda it: it.cycles)
