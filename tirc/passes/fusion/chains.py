"""Which formulas run together, tile by tile, and how large the tiles are.

A *chain* is a root piece and the formulas before it, each read only by the next. A task computes a tile of
the root, and first the region of each member that the tile needs, in memory of its own. So the members stay
in the cache and out of the arena, at the price of the halos, which are computed twice. Every way to cut a
run of formulas into chains and tiles is priced in cycles, and the cheapest is taken.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Final, NamedTuple, TypeAlias

from tirc.arith import Linear
from tirc.ir import Buffer, Var
from tirc.passes.auto.blocking import FETCH, TASK, turns_for
from tirc.passes.auto.stages import Loop, Use, guess, operations
from tirc.passes.fusion.formulas import Formula, Network, Piece
from tirc.passes.fusion.layouts import Lanes, Layouts, row_run, tile_rate

_MAX_MEMBERS: Final = 3
#: In cycles for each byte: from the second cache, and from further away while the core is busy.
_NEAR: Final = 1 / 96
_AHEAD: Final = FETCH / 2
#: The cycles that the threads take to meet.
_JOIN: Final = 3000
_TASK_COUNTS: Final = (2, 4, 8, 16, 32)
#: The rows of a register tile mostly divide this.
_TILE_ROWS: Final = 12

#: The iterations that a task takes of each loop that is cut.
Tile: TypeAlias = Mapping[Var, int]


class Window(NamedTuple):
    """The indices that a point of the reader's spatial loops needs: `size` of them from `first` on."""

    first: Linear
    size: int

    def span(self, tile: Tile, extents: Mapping[Var, Linear]) -> int | None:
        """How many a tile needs. None stands for the whole dimension."""
        steps = [(var, weight) for var, weight in self.first.terms.items() if isinstance(var, Var)]
        sizes = [tile.get(var) or extents[var].value for var, _ in steps]
        if not any(var in tile for var, _ in steps) or None in sizes:
            return None
        return self.size + sum(weight * ((it or 1) - 1) for (_, weight), it in zip(steps, sizes, strict=True))


class Member(NamedTuple):
    tensor: Buffer
    formula: Formula
    #: The piece that reads it, and what that reads of each dimension.
    reader: Piece
    windows: tuple[Window | None, ...]

    def spans(self, tile: Tile) -> list[int | None]:
        """For a tile of the reader."""
        return [it and it.span(tile, self.reader.extents) for it in self.windows]


def tile_within(piece: Piece, spans: Sequence[int | None]) -> Tile:
    """The most iterations that `piece` has in a region of its tensor."""
    return {
        var: span
        for place, span in zip(piece.place, spans, strict=True)
        for var in place.vars & piece.extents.keys()
        if span is not None
    }


class Chain(NamedTuple):
    root: Piece
    #: Each is read by the one before, and the first by the root.
    members: tuple[Member, ...]
    #: Its loops are in the order of the tasks.
    tile: Tile
    cycles: float


def _member(net: Network, reader: Piece, tensor: Buffer) -> Member | None:
    uses, formula = reader.reads_of(tensor), net.formulas[tensor]
    depths = {loop.var: loop.extent for loop in reader.reducing}
    if not all(map(reader.is_affine, uses)):
        return None

    def window(at: int) -> Window | None:
        terms, constants = uses[0].indices[at].terms, [use.indices[at].constant for use in uses]
        if any(use.indices[at].terms != terms for use in uses) or min(terms.values(), default=0) < 0:
            return None
        if not all(var in reader.extents or (isinstance(var, Var) and depths.get(var)) for var in terms):
            return None
        if any(
            list(it.place[at].split_vars(it.extents)[0].terms.values()) not in ([], [1]) for it in formula
        ):
            return None
        moving, deep = Linear(min(constants), terms).split_vars(reader.extents)
        return Window(
            moving + deep.constant,
            reader.facts.upper(deep) - deep.constant + max(constants) - min(constants) + 1,
        )

    return Member(tensor, formula, reader, tuple(map(window, range(len(tensor.shape)))))


class _Price:
    """What a piece costs in a task."""

    def __init__(self, piece: Piece, layouts: Layouts) -> None:
        self._piece, self._hardware = piece, layouts.hardware
        self.lanes: Lanes | None = layouts.lanes(piece)
        self._width = self._hardware.lanes(piece.fold.total.dtype if piece.fold else piece.tensor.dtype)
        self._ends = 1 + operations(piece.value) / 2
        self._steps = piece.depth * (max(1, operations(piece.fold.step) - 1) / 2 if piece.fold else 0)
        #: For each read, and each of its dimensions, the loops that move it and their steps.
        self._reads = {use: self._slopes(use) for use in piece.reads}
        self._known: dict[tuple[int, ...], float] = {}

    def _slopes(self, use: Use) -> list[list[tuple[Loop, int]]]:
        loops = (*self._piece.spatial, *self._piece.reducing)
        return [
            [(it, abs(index.terms.get(it.var, 1))) for it in loops if it.var in index.vars]
            for index in use.indices
        ]

    def arithmetic(self, tile: Tile) -> float:
        piece = self._piece
        key = tuple(min(tile.get(it.var, it.size), it.size) for it in piece.spatial)
        if key in self._known:
            return self._known[key]
        sizes = dict(zip(piece.spatial, key, strict=True))
        along = self.lanes.loop if self.lanes else next(reversed(piece.spatial), None)
        across = sizes[along] if along else 1
        vectors, rate = -(-across // self._width), 1.5
        if self.lanes and (panel := self.lanes.panel):
            rate = tile_rate(
                row_run(piece, self.lanes.loop, sizes), -(-panel // self._width), self._hardware.registers
            )
            rate *= 4 if across % panel and across < self.lanes.loop.size else 1
        cycles = prod(key) // across * vectors * (self._steps * rate + self._ends + 1 / vectors)
        return self._known.setdefault(key, cycles)

    def reads(self, tile: Tile) -> Iterator[tuple[Use, int]]:
        """Each with the bytes that a task touches."""
        for use, dimensions in self._reads.items():
            total = use.buffer.dtype.bytes
            for slopes in dimensions:
                sizes = [min(tile.get(loop.var, loop.size), loop.size) for loop, _ in slopes]
                total *= min(
                    prod(sizes), 1 + sum((size - 1) * it[1] for size, it in zip(sizes, slopes, strict=True))
                )
            yield use, min(total, use.bytes)


class Planner:
    def __init__(self, net: Network, layouts: Layouts) -> None:
        self._net, self._layouts = net, layouts
        self._prices: dict[Piece, _Price] = {}
        #: The cheapest chain that ends in each tensor, and the cycles of the whole run up to there.
        self._best: dict[Buffer, tuple[Chain, float]] = {}
        self._before: dict[Buffer, Member] = {}

    def chains(self) -> dict[Piece, Chain]:
        """By their roots. Every fold that has lanes is in one."""
        order = [it for it in self._net.in_order() if self._main(it)]
        for tensor in order:
            self._plan(tensor)
        chains: dict[Piece, Chain] = {}
        taken: set[Buffer] = set()
        for tensor in order[::-1]:
            if tensor not in taken:
                chain = self._best[tensor][0]
                taken.update(member.tensor for member in chain.members)
                for piece in self._net.formulas[tensor]:
                    if self._price(piece).lanes:
                        chains[piece] = chain if piece is chain.root else self._cheapest(piece, ())
        return chains

    def _price(self, piece: Piece) -> _Price:
        if piece not in self._prices:
            self._prices[piece] = _Price(piece, self._layouts)
        return self._prices[piece]

    def _main(self, tensor: Buffer) -> Piece | None:
        """The piece with most work, unless the automatic scheduler is needed for a fold."""
        formula = self._net.formulas[tensor]
        tiled = [it for it in formula if self._price(it).lanes]
        if tensor in self._net.constants or (not tiled and any(it.fold for it in formula)):
            return None
        return max(tiled or formula, key=lambda it: it.points * it.depth)

    def _plan(self, tensor: Buffer) -> None:
        net, root = self._net, self._main(tensor)
        assert root is not None
        sources = [
            use
            for use in root.operands or root.reads
            if use.buffer in self._best and net.is_private(use.buffer, tensor)
            if not any(it.reads_of(use.buffer) for it in net.formulas[tensor] if it is not root)
            if all(self._price(it).lanes or not it.fold for it in net.formulas[use.buffer])
        ]
        if sources and (member := _member(net, root, max(sources, key=lambda use: use.bytes).buffer)):
            self._before[tensor] = member
        members: list[Member] = []
        options = []
        while True:
            chain = self._cheapest(root, tuple(members))
            earlier = self._before.get(members[-1].tensor if members else tensor)
            options.append((chain, chain.cycles + (self._best[earlier.tensor][1] if earlier else 0)))
            if earlier is None or len(members) == _MAX_MEMBERS or not self._price(root).lanes:
                break
            members.append(earlier)
        self._best[tensor] = min(options, key=lambda option: option[1])

    def _cheapest(self, root: Piece, members: tuple[Member, ...]) -> Chain:
        chains = (Chain(root, members, it, self._cycles(root, members, it)) for it in self._tiles(root))
        return min(chains, key=lambda chain: chain.cycles)

    def _tiles(self, root: Piece) -> Iterator[Tile]:
        """Outer rows give a task one iteration and one loop a block. The lanes may be cut as well."""
        lanes, hardware = self._price(root).lanes, self._layouts.hardware
        rows = [loop for loop in root.spatial if not lanes or loop != lanes.loop]
        # A symbolic loop is always cut, so that a member's region has a bound.
        last = max((at for at, loop in enumerate(rows) if loop.extent is None), default=-1)
        downs: list[Tile] = [{}] if last < 0 else []
        for at, loop in enumerate(rows):
            outer = {it.var: 1 for it in rows[:at]}
            if at >= last and (at == last or prod(it.size for it in rows[:at]) < _TASK_COUNTS[1]):
                downs += (
                    {**outer, loop.var: it} for it in _blocks(loop, _TILE_ROWS if at == len(rows) - 1 else 1)
                )
        acrosses: list[Tile] = [{}]
        if lanes:
            units = (
                {lanes.panel}
                if lanes.panel
                else {hardware.lanes(root.tensor.dtype) * it for it in (1, 2, 3, 4)}
            )
            sizes = {it for unit in units for it in (unit, *_blocks(lanes.loop, unit)) if it % unit == 0}
            acrosses += ({lanes.loop.var: it} for it in sorted(sizes) if it < lanes.loop.size)
        for down, across in product(downs, acrosses):
            yield {**down, **across}
            if down and across:
                yield {**across, **down}

    def _cycles(self, root: Piece, members: Sequence[Member], tile: Tile) -> float:
        """Those of all threads together, with the ones in which they wait."""
        hardware, constants = self._layouts.hardware, self._net.constants
        tiles, held = {root: tile}, 0
        for member in members:
            spans = member.spans(tiles[member.reader])
            whole = (guess(self._net.sizes.index(it)) for it in member.tensor.shape)
            held += (
                prod(it or size for it, size in zip(spans, whole, strict=True)) * member.tensor.dtype.bytes
            )
            tiles |= {piece: tile_within(piece, spans) for piece in member.formula}
        own = {member.tensor for member in members}
        reads = [
            it for piece in tiles for it in self._price(piece).reads(tiles[piece]) if it[0].buffer not in own
        ]
        written = prod(tile.get(it.var, it.size) for it in root.spatial) * root.tensor.dtype.bytes
        room = hardware.l2 * 5 // 8

        one = TASK + sum(self._price(piece).arithmetic(it) for piece, it in tiles.items())
        one += 2 * held * (FETCH if held > room else _NEAR if held > hardware.l1 // 2 else 0)
        one += written * (_NEAR + (FETCH if root.write.bytes > hardware.l2 else _AHEAD))
        sizes = {loop.var: loop.size for loop in root.spatial}
        counts = [-(-sizes[var] // size) for var, size in tile.items()] or [1]
        has_room = held + written + sum(size for _, size in reads) <= hardware.l2
        for use, size in reads:
            # What stays in the cache from one task to the next is fetched once by each thread that needs it.
            is_dealt = size * counts[0] <= 1.5 * use.bytes
            stays = has_room and (is_dealt or use.bytes <= hardware.l2 // 4)
            fetched = min(size, use.bytes * (1 if is_dealt else 2) / prod(counts)) if stays else size
            is_far = use.buffer not in constants and use.bytes > hardware.l2
            one += fetched * (FETCH if is_far else _AHEAD) + size * _NEAR
        return _JOIN + one * turns_for(prod(counts))


def _blocks(loop: Loop, unit: int) -> list[int]:
    """Sizes that cut `loop` about evenly, and exactly or in whole `unit`s."""
    if loop.extent is None:
        return [unit * it for it in ((1, 2, 4, 8) if unit > 1 else (1,))]
    sizes = set()
    for count in _TASK_COUNTS:
        size = -(-loop.extent // count)
        exact = [it for it in range(size, max(0, size * 2 // 3), -1) if loop.extent % it == 0]
        sizes |= {*exact[:1], -(-size // unit) * unit}
    return sorted(size for size in sizes if size < loop.extent)
