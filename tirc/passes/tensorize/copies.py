"""The copies that bring a block's operands into the scopes and layouts that an intrinsic needs.

An operand passes through further scopes where another intrinsic moves data between them, as wmma's
loads do from shared memory. Copies that only pad or reshape are folded into the next. Each of the
rest goes as far out as its scope's capacity allows, and then as far in as costs no second copy.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile
from math import prod
from typing import Final, NamedTuple

from tirc.errors import TircError
from tirc.ir import Alloc, Block, Buffer, Expr, For, Load, Store, wmma
from tirc.ir.build import binary, int_value
from tirc.ir.walk import expressions, statements, variables
from tirc.passes.base import Context
from tirc.passes.place_buffers import PlaceBuffers
from tirc.passes.planning.seating import ALIGN
from tirc.passes.shrink_buffers import ShrinkBuffers
from tirc.passes.tensorize.plans import Nest, Operand, Plan, lies_in_rows, only_moves
from tirc.schedule.index_map import IndexMap
from tirc.schedule.intrinsics.library import Intrinsic
from tirc.schedule.intrinsics.tensorize import description
from tirc.schedule.intrinsics.tile import Mismatch
from tirc.schedule.layout.relayout import transform_layout
from tirc.schedule.placement.compute_at import compute_at, reverse_compute_at
from tirc.schedule.placement.inline import compute_inline
from tirc.schedule.staging.reindex import reindex_cache_read, reindex_cache_write
from tirc.schedule.state import BlockRef, LoopRef, Schedule

#: What a scope is taken to hold if the user does not say. Registers get one tile.
_USUAL_CAPACITY: Final = {"shared": 48 * 1024, "wmma": 0, "local": 0}
_UNLIMITED: Final = 2**62


class Need(IntEnum):
    """What an operand takes to fit."""

    NOTHING = 0
    COPY = 1  # in the right scope, with the tile's dimensions last
    PACKED = 2  # and with each tile in one piece


class Tiled(NamedTuple):
    """A block whose loops are `outer`, of which the first `spatial` move its output, and then `inner`."""

    block: BlockRef
    plan: Plan
    outer: list[LoopRef]
    spatial: int
    inner: list[LoopRef]


@dataclass
class _Level:
    """One buffer on an operand's way. It holds what the outer loops from `depth` inwards use."""

    cache: Buffer
    is_output: bool
    nearer: _Level | None  # the next one towards the block
    sizes: list[int]  # in bytes, for each depth that it may have
    depth: int = 0


class Copies:
    """The blocks and buffers that are added to a function, from now on."""

    def __init__(self, sch: Schedule, intrinsics: Sequence[Intrinsic], capacity: Mapping[str, int]) -> None:
        self.sch, self.capacity = sch, capacity
        self._movers = movers_among(intrinsics)
        self._old_blocks = {it.identity for it in statements(sch.func.body) if isinstance(it, Block)}
        self._old_buffers = {it.buffer.name for it in statements(sch.func.body) if isinstance(it, Alloc)}
        self._kept: set[Buffer] = set()

    def blocks(self) -> list[Block]:
        """The new ones that only move or fill, and have not been tensorized."""
        found = (it for it in statements(self.sch.func.body) if isinstance(it, Block))
        return [it for it in found if it.identity not in self._old_blocks and _lone_store(it)]

    def stage(self, tiled: Tiled, needs: Mapping[int, Need]) -> None:
        self._old_blocks.add(tiled.block.identity)
        for number in sorted(needs, key=lambda it: it == 0):
            for scope, is_moved in self._route(tiled, number):
                if is_moved:
                    self._kept.add(self._operands(tiled)[number].given.buffer)
                self._copy(tiled, number, scope)
        self._kept.update(operand.given.buffer for operand in self._operands(tiled))
        self._fold()
        self._place(tiled)
        for number in (number for number, need in needs.items() if need is Need.PACKED):
            self._pack(tiled, number)

    def _nest(self, tiled: Tiled) -> Nest:
        return Nest(self.sch.block(tiled.block))

    def _operands(self, tiled: Tiled) -> list[Operand]:
        return tiled.plan.operands(self._nest(tiled))

    # Which copies

    def _route(self, tiled: Tiled, number: int) -> list[tuple[str, bool]]:
        """The scopes from the operand towards the block, each with whether an intrinsic moves it there."""
        operand = self._operands(tiled)[number]
        home, wanted = operand.given.buffer.scope, operand.param.scope
        hops = [
            (source.scope, target.scope) if number else (target.scope, source.scope)
            for source, target in self._movers
            if source.dtype is operand.param.dtype
        ]
        paths = [[wanted]]
        for path in paths:  # breadth first, as the list grows
            reached = {it[0] for it in paths}
            paths += [
                [far, *path]
                for far in dict.fromkeys(far for far, near in hops if near == path[0])
                if far not in reached
            ]
        scopes = next((path for path in paths if path[0] == home), paths[:2][-1])
        route = [(scope, bool(position)) for position, scope in enumerate(scopes)]
        is_there = len(route) > 1 and scopes[0] == home and self._is_laid_out(tiled, operand)
        return route[is_there:]

    def _is_laid_out(self, tiled: Tiled, operand: Operand) -> bool:
        nest, digits = self._nest(tiled), tiled.plan.digits
        groups = [[len(tiled.outer) + n] for n in range(len(digits))]
        is_bare = all(
            not it.args for it in operand.given.indices if any(g[0] in nest.moving(it) for g in groups)
        )
        return is_bare and lies_in_rows(nest, operand, digits, groups)

    def _copy(self, tiled: Tiled, number: int, scope: str) -> None:
        nest, operand = self._nest(tiled), self._operands(tiled)[number]
        axes, used = [axis.var for axis in nest.block.axes], variables(*operand.given.indices)
        own = [nest.axis(len(tiled.outer) + n) for n in operand.digits(tiled.plan.digits)]
        order = [n for n, var in enumerate(axes) if var in used and var not in own]
        order += [axes.index(var) for var in dict.fromkeys(own) if var is not None]
        index_map = IndexMap.of(len(axes), lambda point: tuple(point[n] for n in order))
        if number:
            reindex_cache_read(self.sch, tiled.block, nest.read_number(operand), scope, index_map)
        else:
            reindex_cache_write(self.sch, tiled.block, 0, scope, index_map)

    def _is_new(self, buffer: Buffer) -> bool:
        return buffer.name not in self._old_buffers and buffer not in self.sch.func.buffers

    def _fold(self) -> None:
        for block in self.blocks():
            target = _lone_store(self.sch.block(BlockRef.of(block)).stmt)
            if target and self._is_new(target.buffer) and target.buffer not in self._kept:
                with suppress(TircError):  # then it stays a copy of its own
                    compute_inline(self.sch, BlockRef.of(block))

    def _pack(self, tiled: Tiled, number: int) -> None:
        operand, digits = self._operands(tiled)[number], tiled.plan.digits
        sides = [digits[n].extent for n in operand.digits(digits)]
        rank = len(operand.given.indices)

        def by_tiles(indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
            pairs = list(zip(indices[::-1], sides[::-1], strict=False))[::-1]
            tiles, within = ([binary(op, index, side) for index, side in pairs] for op in ("//", "%"))
            return (*indices[: rank - len(pairs)], *tiles, *within)

        index_map = IndexMap.of(rank, by_tiles)
        which = self._nest(tiled).read_number(operand) if number else 0
        transform_layout(self.sch, tiled.block, ("read" if number else "write", which), index_map)

    # Where they go

    def _levels(self, tiled: Tiled) -> Iterator[_Level]:
        nest, stores = self._nest(tiled), [it for block in self.blocks() if (it := _lone_store(block))]
        for number, operand in enumerate(self._operands(tiled)):
            moving = [n for n in nest.moving(*operand.given.indices) if n < len(tiled.outer)]
            depths = range((len(tiled.outer) if number else tiled.spatial) + 1)
            tile = operand.elements * operand.param.dtype.bytes
            sizes = [tile * prod(nest.extents[n] or _UNLIMITED for n in moving if n >= it) for it in depths]
            level = None
            for cache in takewhile(self._is_new, _way(operand.given.buffer, stores, is_output=number == 0)):
                yield (level := _Level(cache, number == 0, level, [-(-it // ALIGN) * ALIGN for it in sizes]))

    def _place(self, tiled: Tiled) -> None:
        nest, levels = self._nest(tiled), list(self._levels(tiled))
        for level in levels:
            while level.depth + 1 < len(level.sizes) and (
                level.sizes[level.depth + 1] < level.sizes[level.depth] or nest.extents[level.depth] == 1
            ):
                level.depth += 1
        for scope in dict.fromkeys(level.cache.scope for level in levels):
            own = [level for level in levels if level.cache.scope == scope]
            room = self.capacity.get(scope, _USUAL_CAPACITY.get(scope.partition(".")[0]))
            while room is not None and sum(it.sizes[it.depth] for it in own) > room:
                if not (movable := [it for it in own if it.sizes[it.depth] > it.sizes[-1]]):
                    break
                level = max(movable, key=lambda it: it.sizes[it.depth])
                level.depth = next(n for n, size in enumerate(level.sizes) if size < level.sizes[level.depth])
        for level in levels[::-1]:
            if level.nearer is not None:
                level.nearer.depth = max(level.nearer.depth, level.depth)
        around = nest.top.parent
        anchors = [
            LoopRef(around.stmt.var) if around and isinstance(around.stmt, For) else None,
            *tiled.outer,
        ]
        for level in levels:
            if (loop := anchors[level.depth]) is not None:
                self._move(level, loop)

    def _move(self, level: _Level, loop: LoopRef) -> None:
        nearer = None if level.nearer is None else level.nearer.cache
        for block, store in [(it, store) for it in self.blocks() if (store := _lone_store(it))]:
            with suppress(TircError):  # it stays where it is, and `require_room` has the last word
                if level.is_output and _reads(store, level.cache) and store.buffer is not nearer:
                    reverse_compute_at(self.sch, BlockRef.of(block), loop)
                elif store.buffer is level.cache and not (level.is_output and _reads(store, nearer)):
                    compute_at(self.sch, BlockRef.of(block), loop)

    def require_room(self) -> None:
        """Refuses new buffers that, as lowering sizes them, do not fit the capacity that the user gave."""
        if not self.capacity:
            return
        func = ShrinkBuffers().run(PlaceBuffers().run(self.sch.func, Context()), Context())
        new = [it.buffer for it in statements(func.body) if isinstance(it, Alloc) and self._is_new(it.buffer)]
        for scope, room in self.capacity.items():
            own = [buffer for buffer in new if buffer.scope == scope]
            sizes = [prod(int_value(it) or _UNLIMITED for it in b.shape) * b.dtype.bytes for b in own]
            if (total := sum(-(-size // ALIGN) * ALIGN for size in sizes)) > room:
                amount = f"{total:,} bytes" if total < _UNLIMITED else "an amount that depends on the sizes"
                raise Mismatch(f"its copies need {amount} of {scope}, which holds {room:,}")


def _lone_store(block: Block) -> Store | None:
    return block.body[0] if len(block.body) == 1 and isinstance(block.body[0], Store) else None


def _way(buffer: Buffer, copies: Sequence[Store], *, is_output: bool) -> list[Buffer]:
    """`buffer`, and those that it is copied from in turn; or for an output, those that it is copied to."""
    hops = [
        (it.buffer, load.buffer) for it in copies for load in expressions((it,)) if isinstance(load, Load)
    ]
    way = [buffer]
    for near in way:  # it grows
        way += [
            far
            for own, far in (it[::-1] if is_output else it for it in hops)
            if own is near and far not in way
        ][:1]
    return way


def _reads(store: Store, buffer: Buffer | None) -> bool:
    return any(isinstance(it, Load) and it.buffer is buffer for it in expressions((store,)))


def movers_among(intrinsics: Sequence[Intrinsic]) -> list[tuple[Buffer, Buffer]]:
    """The source and the target of each intrinsic that copies."""
    movers = []
    for intrinsic in intrinsics:
        with suppress(Mismatch):  # it cannot be matched, so it moves nothing
            if only_moves(tile := description(intrinsic)):
                movers += [(load.buffer, tile.pieces[0].store.buffer) for load in tile.pieces[0].loads]
    return movers


def suits(helper: Intrinsic, main: Intrinsic) -> bool:
    """Whether `helper` loads its fragments, if any, in the layout in which `main` multiplies them."""
    loads, products = (
        [call for call in map(wmma.wmma_call, statements(it.impl.body)) if call and call.name == name]
        for it, name in ((helper, wmma.LOAD), (main, wmma.MMA))
    )
    wanted = {
        pointer.buffer.scope: layout
        for call in products
        for (pointer, _), layout in zip(wmma.fragments(call)[1:3], wmma.stated_layouts(call), strict=True)
    }
    stated = ((wmma.fragments(call)[0][0].buffer.scope, *wmma.stated_layouts(call)) for call in loads)
    return all(wanted.get(scope, layout) == layout for scope, layout in stated)
