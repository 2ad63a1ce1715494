"""What a chain costs, in cycles, for each way to cut it into tasks.

The price is the arithmetic at the rate of its register tiles, halos included, the bytes that come from beyond
the second cache, and the time that threads wait for the last task. It does not depend on the threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import Final

from tirc.arith import Linear
from tirc.ir import Var
from tirc.passes.auto.costs import FETCH, TASK, ceil_div, reach, turns_for
from tirc.passes.auto.stages import Loop, Use, guess, operations
from tirc.passes.fusion.chains import Member, Tile, tile_within
from tirc.passes.fusion.formulas import Piece
from tirc.passes.fusion.layouts import Lanes, row_run, tallest_tile, tile_rate
from tirc.passes.fusion.network import Network
from tirc.passes.hardware import Hardware

#: In cycles for each byte: from the second cache, and from further away while the core is busy.
_NEAR: Final = 1 / 96
_AHEAD: Final = FETCH / 2
#: Likewise for a tensor that overflows the second cache. Its room in the arena counts too.
_STORED: Final = 2 * FETCH
#: Likewise if threads divide the lanes. The next kernel then needs half of it from another core.
_CROSSING: Final = 2 * FETCH
#: The cycles that the threads take to meet.
_JOIN: Final = 3000
_TASK_COUNTS: Final = (2, 4, 8, 16, 32)
#: How much slower than the best register tiles a window is, and a panel that its task cuts.
_WINDOW_RATE: Final = 1.5
_MISALIGNED: Final = 4


class Work:
    """What a piece does in one task."""

    def __init__(self, piece: Piece, lanes: Lanes | None, hardware: Hardware) -> None:
        self._piece, self.lanes, self._registers = piece, lanes, hardware.registers
        self._width = hardware.lanes(piece.fold.total.dtype if piece.fold else piece.tensor.dtype)
        self._wide = ceil_div(lanes.panel, self._width) if lanes and lanes.panel else 1
        self.tile_rows = tallest_tile(self._wide, self._registers)
        self._ends = 1 + operations(piece.value) / 2
        self._steps = piece.depth * max(1, operations(piece.fold.step) - 1) / 2 if piece.fold else 0
        self._known: dict[tuple[int, ...], tuple[float, dict[Use, int]]] = {}

    def of(self, tile: Tile) -> tuple[float, dict[Use, int]]:
        """The cycles of its arithmetic, and the bytes that it touches of each read."""
        piece = self._piece
        key = tuple([min(tile.get(it.var, it.size), it.size) for it in piece.spatial])
        if key not in self._known:
            sizes = dict(zip(piece.spatial, key, strict=True))
            block = {**sizes, **{loop: loop.size for loop in piece.reducing}}
            touched = {it: min(it.bytes, reach(it, block) * it.buffer.dtype.bytes) for it in piece.reads}
            self._known[key] = self._arithmetic(sizes), touched
        return self._known[key]

    def _arithmetic(self, sizes: dict[Loop, int]) -> float:
        lanes, rate = self.lanes, _WINDOW_RATE
        across = sizes[lanes.loop] if lanes else next(reversed(sizes.values()), 1)
        vectors = ceil_div(across, self._width)
        if lanes and lanes.panel:
            rate = tile_rate(row_run(self._piece, lanes, sizes), self._wide, self._registers)
            rate *= _MISALIGNED if across % lanes.panel and across < lanes.loop.size else 1
        return prod(sizes.values()) // across * (1 + vectors * (self._steps * rate + self._ends))


class Prices:
    def __init__(
        self,
        root: Piece,
        members: Sequence[Member],
        work: Callable[[Piece], Work],
        net: Network,
        hardware: Hardware,
    ) -> None:
        self._root, self._members, self._work, self._net, self._hardware = root, members, work, net, hardware
        self._shapes = [[guess(net.sizes.index(it)) for it in member.tensor.shape] for member in members]
        self._movers = _movers(root, members)

    def cheapest(self) -> tuple[float, Tile]:
        return min(((self._cycles(tile), tile) for tile in self._tiles()), key=lambda it: it[0])

    def _tiles(self) -> Iterator[Tile]:
        for down, across in product(self._row_cuts(), self._lane_cuts()):
            yield {**down, **across}
            if down and across:
                yield {**across, **down}

    def _row_cuts(self) -> Iterator[Tile]:
        """Outer rows give a task one iteration, and one loop gives it a block."""
        lanes, tall = self._work(self._root).lanes, self._work(self._root).tile_rows
        rows = [loop for loop in self._root.spatial if not lanes or loop != lanes.loop]
        # A symbolic loop is always cut, so that a member's region has a bound.
        last = max((at for at, loop in enumerate(rows) if loop.extent is None), default=-1)
        if last < 0:
            yield {}
        for at, loop in enumerate(rows):
            if at == last or (at > last and prod(it.extent or 1 for it in rows[:at]) < _TASK_COUNTS[1]):
                for size in _blocks(loop, tall if loop is rows[-1] else 1):
                    yield {**{it.var: 1 for it in rows[:at]}, loop.var: size}

    def _lane_cuts(self) -> Iterator[Tile]:
        """The lanes stay whole, or are cut into whole panels or registers."""
        yield {}
        if (lanes := self._work(self._root).lanes) is None:
            return
        width = self._hardware.lanes(self._root.tensor.dtype)
        earlier = {self._work(piece).lanes for member in self._members for piece in member.formula}
        units = {lanes.panel} if lanes.panel else {width, *(it.panel for it in earlier if it and it.panel)}
        sizes = {it for unit in units for it in (unit, *_blocks(lanes.loop, unit)) if it % unit == 0}
        yield from ({lanes.loop.var: it} for it in sorted(sizes) if it < lanes.loop.size)

    def _cycles(self, tile: Tile) -> float:
        """Those of all threads together, with the ones in which they wait."""
        root, hardware = self._root, self._hardware
        tiles, held = {root: tile}, 0
        for member, shape in zip(self._members, self._shapes, strict=True):
            spans = member.spans(tiles[member.reader])
            held += (
                prod(it or size for it, size in zip(spans, shape, strict=True)) * member.tensor.dtype.bytes
            )
            tiles |= {piece: tile_within(piece, spans) for piece in member.formula}
        works = [self._work(piece).of(it) for piece, it in tiles.items()]
        reads = {use: size for _, touched in works for use, size in touched.items() if use in self._movers}
        written = prod(tile.get(it.var, it.size) for it in root.spatial) * root.tensor.dtype.bytes
        sizes = {loop.var: loop.size for loop in root.spatial}
        counts = {var: ceil_div(sizes[var], size) for var, size in tile.items()}
        has_room = held + written + sum(reads.values()) <= hardware.l2

        one = TASK + sum(cycles for cycles, _ in works)
        if held > hardware.l1 // 2:
            one += 2 * held * (FETCH if held > hardware.l2 * 5 // 8 else _NEAR)
        one += written * (_NEAR + (_STORED if root.write.bytes > hardware.l2 else _AHEAD))
        lanes = self._work(root).lanes
        if lanes and next(iter(tile), None) is lanes.loop.var:
            one += written * _CROSSING
        for use, size in reads.items():
            is_far = use.buffer in self._net.constants or use.bytes > hardware.l2
            shared = self._sharing(use, counts) if has_room else 1
            one += size * (_NEAR + (FETCH if is_far else _AHEAD) / shared)
        return _JOIN + one * turns_for(prod(counts.values()))

    def _sharing(self, use: Use, counts: Tile) -> float:
        """How many tasks of one thread find the same part of a read in its cache."""
        tasks, is_small = 1.0, use.bytes <= self._hardware.l2 // 4
        for at, (var, count) in reversed(list(enumerate(counts.items()))):
            if var not in self._movers[use]:
                tasks *= count if at else max(1, count / 2)  # threads divide the outermost loop
            elif not is_small:
                break
        return tasks


def _movers(root: Piece, members: Sequence[Member]) -> dict[Use, set[Var]]:
    """For each read from outside the chain, the root's loops along which a task's part of it moves."""

    def behind(piece: Piece, forms: Iterable[Linear]) -> set[Var]:
        return {it for form in forms for var in form.vars for it in follows[piece].get(var, ())}

    # For each loop of each piece, the root's loops that it follows.
    follows = {root: {var: {var} for var in root.extents}}
    for member in members:
        along = [behind(member.reader, [it.first] if it else []) for it in member.windows]
        for piece in member.formula:
            follows[piece] = {
                var: it for place, it in zip(piece.place, along, strict=True) for var in place.vars
            }
    own = {member.tensor for member in members}
    return {
        use: behind(piece, use.indices) for piece in follows for use in piece.reads if use.buffer not in own
    }


def _blocks(loop: Loop, unit: int) -> list[int]:
    """Sizes that cut `loop` about evenly, and exactly or in whole `unit`s."""
    if loop.extent is None:
        return [unit * it for it in ((1, 2, 4, 8) if unit > 1 else (1,))]
    sizes = set()
    for count in _TASK_COUNTS:
        size = ceil_div(loop.extent, count)
        exact = next((it for it in range(size, size * 2 // 3, -1) if loop.extent % it == 0), None)
        sizes |= {exact or loop.extent, ceil_div(size, unit) * unit}
    return sorted(size for size in sizes if size < loop.extent)
