"""Gives every temporary of a module an offset in its scope, and says which arenas make that true.

Each function, and each loop whose iterations may run at once, is a region with a plan of its own. To the
region around it that plan is one more block, once for each thread. The plan depends only on sizes and
lifetimes, and arenas change neither, so planned text gets the same plan again.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Final, NamedTuple

from tirc.analysis.liveness import Lifetime, Liveness
from tirc.analysis.scope import entry_facts
from tirc.analysis.timeline import Level, Moment
from tirc.arith import Linear
from tirc.errors import TircError
from tirc.ir import For, LoopKind, PrimFunc
from tirc.ir.build import integer
from tirc.packing import Block, Packing, pack
from tirc.packing.problem import height_of, peak_of
from tirc.packing.stepped import lowered, outline
from tirc.passes.planning.plan import Placed, Plan, ScopePlan
from tirc.passes.planning.seating import ALIGN, Arena, Chain, Unseated, can_be_seated, is_register
from tirc.passes.planning.sizes import Known, extent, given_sizes, most, passed_sizes
from tirc.passes.planning.slots import Slot, slots

#: A symbolic size is planned at its bound if that is no more than this.
_MAX_RESERVED: Final = 1 << 27
#: Native code keeps a temporary of up to this size in registers or on the stack.
SMALL: Final = 2048


class Settings(NamedTuple):
    align: int = ALIGN
    threads: int = 1
    sizes: Mapping[str, int] = {}
    capacity: Mapping[str, int] = {}
    native: bool = False  # plan only what can share without slowing native code

    def validate(self) -> None:
        if self.align < 1 or self.align & (self.align - 1):
            raise TircError(f"align cannot be {self.align}", hint="give a power of two")
        if self.threads < 1:
            raise TircError(f"threads cannot be {self.threads}", hint="give 1 or more")


class _Piece(NamedTuple):
    """What is placed as a whole. The offsets of its `buffers` count from its own."""

    block: Block
    loads: Sequence[Block]  # what it really needs, and when
    buffers: Sequence[Placed]
    chain: Chain = ()  # if it can go into the region's arena
    is_nested: bool = False


class Planner:
    def __init__(self, program: Unseated, settings: Settings) -> None:
        self.program = program
        self.settings = settings
        #: By function. A function that is called with several sizes has those of the first call.
        self.arenas: dict[str, list[Arena]] = {}
        self._plans: dict[object, Plan] = {}
        called = {it.call.name for liveness in program.liveness.values() for it in liveness.invocations}
        roots = [func for func in program.module.functions if func.name not in called]
        known = given_sizes(roots, settings.sizes)
        plans = {func.name: self.function(func, known[func.name]) for func in roots}
        #: That of `main`, or else of each function that no other calls.
        self.plan: Plan = plans["main"] if "main" in plans else _alternatives(plans.values())

    def function(self, func: PrimFunc, known: Known) -> Plan:
        key = func.name, tuple(known.items())
        if key not in self._plans:
            planner = _FunctionPlanner(self, self.program.liveness[func.name], known)
            self._plans[key] = planner.plan
            self.arenas.setdefault(func.name, planner.arenas)
        return self._plans[key]


def _alternatives(plans: Iterable[Plan]) -> Plan:
    """Room for any one of several plans."""
    merged: dict[str, ScopePlan] = {}
    for plan in plans:
        for scope, new in plan.items():
            if (old := merged.setdefault(scope, new)) is not new:
                low, high = sorted((old, new), key=lambda it: it.bytes)
                merged[scope] = high._replace(
                    lower_bound=max(low.lower_bound, high.lower_bound),
                    buffers=(*high.buffers, *(it._replace(at_peak=False) for it in low.buffers)),
                )
    return merged


def _suits_native_code(lifetime: Lifetime, size: Linear) -> bool:
    return lifetime.lent or size.value is None or size.value > SMALL


class _FunctionPlanner:
    def __init__(self, planner: Planner, liveness: Liveness, known: Known) -> None:
        self._settings = planner.settings
        self._liveness = liveness
        self._known = known
        self._entry = entry_facts(liveness.func)
        self.arenas: list[Arena] = []
        #: By region and scope.
        self._pieces: dict[Level | None, dict[str, list[_Piece]]] = {None: {}}
        self._parents: dict[Level, Level | None] = {}

        symbolic: dict[tuple[Level | None, str], list[Chain]] = {}
        for lifetime in liveness.lifetimes.values():
            chain = planner.program.chains.get(lifetime.buffer, (lifetime,))
            if chain[0] is lifetime and not self._add_static(chain):
                symbolic.setdefault((lifetime.region, lifetime.buffer.scope), []).append(chain)
        for chains in symbolic.values():
            for slot in slots(liveness, chains, self._entry):
                self._add_apart(slot)
        for call, at, start, stop in liveness.invocations:
            callee = planner.program.liveness[call.name].func
            plan = planner.function(callee, passed_sizes(call, callee, self._entry, known))
            for scope, own in plan.items():
                buffers = tuple(it._replace(start=start, stop=stop) for it in own.buffers)
                self._add_nested(self._at(at), scope, own._replace(buffers=buffers), start, stop)
        for region in sorted(self._parents, key=lambda level: -level.start):
            self._add_region(region)
        self.plan: Plan = {scope: self._place(scope, pieces) for scope, pieces in self._pieces[None].items()}

    def _at(self, moment: Moment) -> dict[str, list[_Piece]]:
        """The pieces of the region around `moment`."""
        regions = [None, *(level for level in moment.path if level.is_concurrent)]
        self._parents.update((inner, outer) for outer, inner in pairwise(regions) if inner is not None)
        return self._pieces.setdefault(regions[-1], {})

    def _add(self, first: Lifetime, piece: _Piece) -> None:
        self._at(first.declared).setdefault(first.buffer.scope, []).append(piece)

    # Temporaries

    def _bytes(self, lifetime: Lifetime, known: Known) -> int | None:
        return most(*self._liveness.size(lifetime.buffer), known)

    def _measure(self, chain: Chain, known: Known) -> tuple[Block, list[Placed]]:
        """A chain's block, and its members at the block's start."""
        buffers = []
        for over, it in zip((None, *(it.buffer for it in chain)), chain, strict=False):
            size = self._bytes(it, known)
            offset, function = None if size is None else 0, self._liveness.func.name
            buffers.append(
                Placed(it.alloc, it.buffer.name, function, size, offset, it.start, it.stop, over=over)
            )
        size, unit = max(it.bytes or 0 for it in buffers), self._settings.align
        own = [n for it in chain for n in (it.buffer.align or 1, it.buffer.dtype.scalar.bytes)]
        return Block(*_hull(chain), size + -size % unit, max(unit, *own)), buffers

    def _loads(self, block: Block, members: Sequence[Placed]) -> list[Block]:
        """What a chain needs of its `block` at each time."""
        sizes = [(it.bytes or 0) + -(it.bytes or 0) % self._settings.align for it in members]
        return outline(
            [Block(it.start, it.stop, n, block.align) for it, n in zip(members, sizes, strict=True)]
        )

    def _add_static(self, chain: Chain) -> bool:
        """Plans a chain, unless its size is only known when the function runs."""
        sizes = [self._liveness.size(it.buffer)[0] for it in chain]
        is_native = self._settings.native
        if any(size.value is None for size in sizes):
            bounds = [self._bytes(it, {}) for it in chain]
            if is_native or any(bound is None or bound > _MAX_RESERVED for bound in bounds):
                return False
        block, buffers = self._measure(chain, {})
        is_free = all(map(can_be_seated, chain)) and block.size > 0
        if len(chain) > 1 or (is_free and (not is_native or _suits_native_code(chain[0], sizes[0]))):
            self._add(chain[0], _Piece(block, self._loads(block, buffers), buffers, chain))
        elif is_register(chain[0].buffer):
            self._add(chain[0], _Piece(block, [block], buffers))
        else:
            self._add_apart(Slot([chain], None))
        return True

    def _add_apart(self, slot: Slot) -> None:
        """Chains that have memory of their own, for as long as their declarations last."""
        measured = [self._measure(chain, self._known) for chain in slot.chains]
        loads = [load for pair in measured for load in self._loads(*pair)]
        members = [it for chain in slot.chains for it in chain]
        start, stop = _hull([*members, *map(self._declared, members)])
        block = Block(start, stop, max(it.size for it in loads), max(it.align for it in loads))
        self._add(members[0], _Piece(block, loads, [it for _, buffers in measured for it in buffers]))
        if slot.room is not None and self._needs_arena(members):
            size = extent(slot.room, self._entry)
            self.arenas.append(Arena(size, block.align, [(it, 0) for it in members]))

    def _declared(self, lifetime: Lifetime) -> Block:
        """How long the temporary's name is in scope."""
        time, path = lifetime.declared
        return Block(time, path[-1].stop if path else self._liveness.end, 0)

    def _needs_arena(self, members: Sequence[Lifetime]) -> bool:
        """Allocations in bodies that follow each other share as they are, even if a kept pointer minds."""
        if len(self._liveness.lifetimes) > 1 and any(it.outlives_declaration for it in members):
            return True
        return any(b.start < a.stop for a, b in pairwise(sorted(map(self._declared, members))))

    # Regions

    def _add_region(self, region: Level) -> None:
        assert isinstance(region.stmt, For)
        around: list[Level] = []
        while (outer := self._parents[around[-1] if around else region]) is not None:
            around.append(outer)
        kinds = [level.stmt.kind for level in (region, *around) if isinstance(level.stmt, For)]
        is_shared_out = kinds[0] is LoopKind.PARALLEL and LoopKind.PARALLEL not in kinds[1:]
        for scope, pieces in self._pieces.get(region, {}).items():
            own = self._place(scope, pieces)
            if is_shared_out and (threads := self._settings.threads) > 1:
                own = _copied(own, threads)
            start, stop = _hull([Block(region.start, region.stop, 0), *own.buffers])
            self._add_nested(self._pieces.setdefault(self._parents[region], {}), scope, own, start, stop)

    @staticmethod
    def _add_nested(
        pieces: dict[str, list[_Piece]], scope: str, own: ScopePlan, start: int, stop: int
    ) -> None:
        block = Block(start, stop, own.bytes, own.align)
        load = Block(start, stop, own.lower_bound, own.align)
        pieces.setdefault(scope, []).append(_Piece(block, [load], own.buffers, is_nested=True))

    def _place(self, scope: str, pieces: list[_Piece]) -> ScopePlan:
        if self._settings.native:
            pieces = [piece for piece in pieces if piece.chain]
        packing = pack_once(tuple(piece.block for piece in pieces), self._settings.capacity.get(scope))
        bound, time = peak_of([load for piece in pieces for load in piece.loads])
        offsets: Sequence[int] = packing.offsets
        if packing.height > bound and any(piece.chain and len(piece.loads) > 1 for piece in pieces):
            offsets = lowered([piece.loads if piece.chain else [piece.block] for piece in pieces], offsets)
        offsets = self._make_arena(pieces, offsets)
        height = height_of([piece.block for piece in pieces], offsets)
        buffers: dict[tuple[object, ...], Placed] = {}
        for piece, base in zip(pieces, offsets, strict=True):
            for it in piece.buffers:
                start, stop = piece.block[:2] if piece.is_nested else (it.start, it.stop)
                offset = None if it.offset is None else base + it.offset
                it = it._replace(offset=offset, at_peak=it.at_peak and start <= time < stop)
                old = buffers.setdefault((it.buffer, offset, it.bytes), it)  # a function may be called again
                if it.at_peak and not old.at_peak:
                    buffers[it.buffer, offset, it.bytes] = it
        is_tight = all(list(piece.loads) == [piece.block] for piece in pieces)
        align = max((piece.block.align for piece in pieces), default=1)
        floor = max(packing.floor, bound) if is_tight else bound
        busiest = self._liveness.timeline.statements[max(time - 1, 0)].span
        return ScopePlan(height, bound, floor, align, tuple(buffers.values()), busiest)

    def _make_arena(self, pieces: Sequence[_Piece], packed: Sequence[int]) -> list[int]:
        """Seats the pieces that overlap, and gives final offsets, with those pieces lowest."""
        offsets = list(packed)
        movable = [n for n, piece in enumerate(pieces) if piece.chain]
        sharing = {
            n
            for band in _bands(pieces, offsets, movable)
            if self._needs_arena([it for n in band for it in pieces[n].chain])
            for n in band
        }
        if not sharing:
            return offsets
        if all(piece.block.align == self._settings.align for piece in pieces):
            bottom = 0
            for band in sorted(_bands(pieces, offsets, range(len(pieces))), key=sharing.isdisjoint):
                shift = bottom - offsets[band[0]]
                for n in band:
                    offsets[n] += shift
                    bottom = max(bottom, offsets[n] + pieces[n].block.size)
        top = max(offsets[n] + pieces[n].block.size for n in sharing)
        seated = [n for n in movable if offsets[n] + pieces[n].block.size <= top]
        members = [(it, offsets[n]) for n in seated for it in pieces[n].chain]
        self.arenas.append(Arena(integer(top), max(pieces[n].block.align for n in seated), members))
        return offsets


@lru_cache(maxsize=16)
def pack_once(blocks: tuple[Block, ...], capacity: int | None) -> Packing:
    """A report plans the planned text again, and a hard search need not run twice."""
    return pack(blocks, capacity)


def _hull(items: Sequence[Lifetime | Block | Placed]) -> tuple[int, int]:
    return min(it.start for it in items), max(it.stop for it in items)


def _copied(plan: ScopePlan, copies: int) -> ScopePlan:
    pitch = plan.bytes + -plan.bytes % plan.align
    buffers = tuple(it._replace(copies=copies, pitch=pitch) if it.copies == 1 else it for it in plan.buffers)
    height = pitch * (copies - 1) + plan.bytes
    bound = plan.lower_bound * copies
    return plan._replace(bytes=height, lower_bound=bound, floor=bound, buffers=buffers)


def _bands(pieces: Sequence[_Piece], offsets: Sequence[int], chosen: Iterable[int]) -> Iterator[list[int]]:
    """The `chosen` pieces in groups, from the bottom up, such that no two groups have a byte in common."""
    band: list[int] = []
    top = 0
    for n in sorted(chosen, key=offsets.__getitem__):
        if band and offsets[n] >= top:
            yield band
            band = []
        band.append(n)
        top = max(top, offsets[n] + pieces[n].block.size)
    if band:
        yield band
