"""Every read and write of a function, as a set of places in a storage.

A storage is a parameter or an allocation. Views, windows and pointers are resolved to it, so two
names for the same bytes meet. An access covers at least what the program touches, and exactly that
if it is `certain`.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import product
from math import gcd
from typing import Final, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from tirc.analysis.layout import element_count, flat_index, position, window_origin
from tirc.analysis.scope import entry_facts, facts_after, facts_inside, guarded_exprs, may_jump
from tirc.analysis.wmma import is_window, tiles
from tirc.arith import ONE, ZERO, Facts, Linear
from tirc.arith.linear import Opaque
from tirc.arith.unparse import unwrapped
from tirc.ir import (
    INT64,
    AccessPtr,
    AddressOf,
    Alloc,
    Binary,
    Block,
    Body,
    Buffer,
    BufferUse,
    Call,
    Callee,
    Data,
    Evaluate,
    Expr,
    For,
    Jump,
    Let,
    Load,
    Match,
    PrimFunc,
    Region,
    Stmt,
    Store,
    Var,
    View,
)
from tirc.ir.build import int_value, integer
from tirc.ir.dtype import dtype
from tirc.ir.expr import DIVISIONS
from tirc.ir.intrinsics import BARRIER
from tirc.ir.shuffles import shuffle_call
from tirc.ir.walk import handles_of, is_pointer, reaches_outside, statements, subexprs
from tirc.ir.wmma import wmma_call

#: The storage of whatever else a call may touch: a device's state, or memory behind a foreign pointer.
WORLD: Final = Buffer("the outside world", dtype("uint8"), (integer(2**62, INT64),))
#: Marks a block whose calls write every element of its `T.writes`, as their description shows.
FILLS: Final = "tirc.fills"

#: Up to this many pairs of a call and an escaped storage are all recorded.
_MAX_REACHED: Final = 4096


class Place(NamedTuple):
    """What a buffer's name addresses.

    `frame` is the buffer itself, or for a window the outermost source, where the window's first
    element has the indices `origin`. The frame's first element lies `start` bytes into `storage`.
    """

    storage: Buffer
    frame: Buffer
    origin: tuple[Linear, ...]
    start: Linear

    def indices(self, own: Iterable[Linear]) -> tuple[Linear, ...]:
        """In the frame, the indices of the buffer's element `own`."""
        own = tuple(own)
        if not self.origin:
            return own
        skipped = len(self.origin) - len(own)
        return self.origin[:skipped] + tuple(a + b for a, b in zip(self.origin[skipped:], own, strict=True))

    def byte_offset(self, indices: Iterable[Linear], facts: Facts) -> Linear:
        """Where in the storage the frame's element `indices` starts."""
        return self.start + flat_index(self.frame, indices, facts) * self.frame.dtype.bytes


class Site(NamedTuple):
    """A statement in its place. `path` holds the statements around it, outermost first."""

    stmt: Stmt
    path: tuple[Stmt, ...]
    loops: tuple[For, ...]
    facts: Facts  # before the statement
    order: int  # among all statements, as they are written
    barriers: int  # how many are written before it

    @property
    def way(self) -> tuple[Stmt, ...]:
        """The `path`, and then the statement itself."""
        return (*self.path, self.stmt)

    @property
    def block(self) -> Block | None:
        """The innermost block around the statement."""
        return next((stmt for stmt in self.path[::-1] if isinstance(stmt, Block)), None)


class Access(NamedTuple):
    """`frame[indices]` for every point of `facts`. Lanes and ranges are extra variables there."""

    site: Site
    node: Store | Expr
    buffer: Buffer  # as the program names it
    place: Place
    indices: tuple[Linear, ...]
    facts: Facts
    guards: tuple[Expr, ...]  # within the statement
    writes: bool
    definite: bool  # a load or a store, not the promise of a pointer
    described: bool = False  # of a call that is known to touch just these elements

    @property
    def certain(self) -> bool:
        return self.definite or self.described

    @property
    def storage(self) -> Buffer:
        return self.place.storage

    @property
    def subscripts(self) -> tuple[Expr, ...]:
        """The indices as the program writes them. A pointer has none."""
        return self.node.indices if isinstance(self.node, Load | Store) else ()

    @property
    def loops(self) -> tuple[For, ...]:
        return self.site.loops

    def byte_offset(self) -> Linear:
        """Where in the storage the element starts."""
        return self.place.byte_offset(self.indices, self.facts)

    def flat(self, unit: int) -> tuple[Facts, Linear]:
        """Each `unit` of bytes that the access touches, counted from the storage's start."""
        facts, within = _spread(self.facts, Linear(self.place.frame.dtype.bytes // unit))
        return facts, facts.recombine(self.byte_offset().shrunk(unit) + within)


def common_unit(accesses: Iterable[Access]) -> int:
    """The most bytes of which every element's size and offset is a multiple."""
    places = [access.place for access in accesses]
    sizes = (place.frame.dtype.bytes for place in places)
    return gcd(*sizes, *(n for place in places for n in (place.start.constant, *place.start.terms.values())))


def _spread(facts: Facts, extent: Linear) -> tuple[Facts, Linear]:
    """A new variable that runs over `range(extent)`."""
    if extent == ONE:
        return facts, ZERO
    var = Var("element", INT64)
    return facts.declare(var, ZERO, extent - 1), Linear.of(var)


def _unknown(low: int = -(2**62)) -> Linear:
    """A number that equals no other, not even itself at another time."""
    return Linear.of(Opaque(Call(Callee.EXTERN, "unknown", (), INT64), False, low, 2**62))


def _lasting(form: Linear) -> Linear:
    return _unknown() if form.volatile else form


def is_barrier(stmt: Stmt) -> bool:
    return isinstance(stmt, Evaluate) and isinstance(stmt.value, Call) and stmt.value.name == BARRIER


def first_barrier(body: Iterable[Stmt]) -> Stmt | None:
    """The first statement at which threads wait for each other: a barrier, or a shuffle."""
    return next((stmt for stmt in statements(body) if is_barrier(stmt) or shuffle_call(stmt)), None)


def is_thread(loop: For) -> bool:
    """Whether the iterations of `loop` are threads of one thread block, real or virtual."""
    return loop.thread is not None and not loop.thread.startswith("blockIdx")


def is_shared(buffer: Buffer) -> bool:
    return buffer.scope.partition(".")[0] == "shared"


class Accesses:
    """The accesses of one function, in program order: a statement's reads come before its write."""

    def __init__(self, func: PrimFunc, entry: Facts | None = None) -> None:
        self.all: list[Access] = []
        self.of: dict[Buffer, list[Access]] = {}  # by storage
        self.places: dict[Buffer, Place] = {}
        self.sites: list[Site] = []  # of every statement; `order` counts them from 1
        #: The declaration of each buffer but the parameters, and each loop by its variable.
        self.declarations: dict[Buffer, Site] = {}
        self.loop_sites: dict[Var, Site] = {}
        #: By storage, the statements that name a buffer of it other than to load or store.
        self.mentions: dict[Buffer, list[Site]] = {}
        #: Storages whose address a call may have kept, with the first pointer that gave it away.
        self.escapes: dict[Buffer, Expr] = {}
        #: Variables of the loops that have a barrier or a shuffle inside.
        self.synchronized: set[Var] = set()
        #: Each division of integers by anything but a constant other than zero.
        self.divisions: list[tuple[Site, Binary, Facts]] = []
        self._inside: dict[Var, list[Access]] = {}
        self._within: dict[Buffer, bool] = {}
        self._handles: dict[Var, Expr] = {}
        self._windows: dict[Buffer, Match] = {}
        self._extern_calls: list[tuple[Site, Call, Facts]] = []
        self._order = self._barriers = 0
        self._jumps = any(isinstance(stmt, Jump) for stmt in statements(func.body))

        facts = entry or entry_facts(func)
        for buffer in (WORLD, *func.buffers):
            self.places[buffer] = Place(buffer, buffer, (), ZERO)
        self._visit(func.body, (), (), facts)
        for number, storage in self._reached_by_calls():
            site, call, facts = self._extern_calls[number]
            if self._is_live(storage, site):
                self._touch_all(site, call, storage, facts, 3)
        self.all.sort(key=lambda access: access.site.order)
        for access in self.all:
            self.of.setdefault(access.storage, []).append(access)
            for loop in access.loops:
                self._inside.setdefault(loop.var, []).append(access)

    @cached_property
    def targets(self) -> dict[Stmt, set[Buffer]]:
        """The storages that each statement itself writes."""
        targets: dict[Stmt, set[Buffer]] = {}
        for access in self.all:
            if access.writes:
                targets.setdefault(access.site.stmt, set()).add(access.storage)
        return targets

    def inside(self, loop: For) -> list[Access]:
        return self._inside.get(loop.var, [])

    def owners(self, storage: Buffer) -> tuple[For, ...]:
        """The loops that have a `storage` of their own in each iteration."""
        loops = self.declarations[storage].loops if storage in self.declarations else ()
        if is_shared(storage):  # it belongs to the thread block, wherever it is declared
            return loops[: next((depth for depth, loop in enumerate(loops) if is_thread(loop)), len(loops))]
        return loops

    def lies_within_storage(self, buffer: Buffer) -> bool:
        """Whether it is proved that every element of `buffer` is memory of its storage."""
        if buffer not in self._within:
            storage, frame, _, start = self.places[buffer]
            if buffer is storage or buffer is not frame or storage is WORLD:
                return buffer is storage
            facts = self.declarations[buffer].facts
            room = storage_bytes(storage, facts) - storage_bytes(buffer, facts)
            self._within[buffer] = facts.within(start, room + 1)
        return self._within[buffer]

    def _reached_by_calls(self) -> Iterable[tuple[int, Buffer]]:
        """Each call, by its number, with each escaped storage.

        Where there are too many such pairs, every call touches WORLD, which keeps the calls in order. A
        storage then needs only the calls in the nests that name it, the nearest around those, and the last.
        """
        calls = [site.order for site, _, _ in self._extern_calls]
        if len(calls) * len(self.escapes) <= _MAX_REACHED:
            return product(range(len(calls)), self.escapes)
        nests = [site.order for site in self.sites if not site.loops] + [self._order + 1]
        named = [(it.storage, it.site) for it in self.all]
        named += [(storage, site) for storage, sites in self.mentions.items() for site in sites]
        pairs = dict.fromkeys((number, WORLD) for number in range(len(calls)))
        for storage, nest in dict.fromkeys((it, bisect_right(nests, site.order)) for it, site in named):
            if storage in self.escapes:
                first, stop = bisect_left(calls, nests[nest - 1]), bisect_left(calls, nests[nest])
                numbers = (*range(max(first - 1, 0), min(stop + 1, len(calls))), len(calls) - 1)
                pairs.update(((number, storage), None) for number in numbers)
        return pairs

    def _is_live(self, storage: Buffer, site: Site) -> bool:
        declared = self.declarations.get(storage)
        return declared is None or (
            declared.order < site.order and site.path[: len(declared.path)] == declared.path
        )

    def _visit(self, body: Body, path: tuple[Stmt, ...], loops: tuple[For, ...], facts: Facts) -> None:
        for stmt in body:
            self._order += 1
            site = Site(stmt, path, loops, facts, self._order, self._barriers)
            self.sites.append(site)
            self._visit_header(site)
            block = path[-1] if path and isinstance(path[-1], Block) else None
            for branch, inner in enumerate(stmt.bodies):
                within = facts_inside(facts, stmt, branch, block)
                if self._jumps and isinstance(stmt, For) and may_jump(inner):
                    within = within.uncertain()
                self._visit(inner, (*path, stmt), (*loops, stmt) if isinstance(stmt, For) else loops, within)
            facts = facts_after(facts, stmt)
            if self._jumps and may_jump((stmt,)):
                facts = facts.uncertain()
            if isinstance(stmt, Alloc | View | Match):
                self.declarations[stmt.buffer] = site
                self.places[stmt.buffer] = self._place(stmt, facts)

    def _visit_header(self, site: Site) -> None:
        stmt = site.stmt
        guarded: dict[tuple[Expr, ...], Facts] = {(): site.facts}

        def under(guards: tuple[Expr, ...]) -> Facts:
            if guards not in guarded:
                guarded[guards] = under(guards[:-1]).assume(guards[-1])
            return guarded[guards]

        for expr, guards in guarded_exprs(stmt):
            if isinstance(expr, Load):
                guards = guards if expr.mask is None else (*guards, expr.mask)
                self._element(site, expr, guards, under(guards))
            elif isinstance(expr, BufferUse):
                self._mention(expr.buffer, site)
            elif isinstance(expr, Call) and expr.callee is not Callee.INTRINSIC:
                self._call(site, expr, under(guards))
            elif (
                isinstance(expr, Binary)
                and expr.op in DIVISIONS
                and expr.dtype.is_int
                and not int_value(expr.b)
            ):
                self.divisions.append((site, expr, under(guards)))
        match stmt:
            case Store(mask=mask):
                guards = () if mask is None else (mask,)
                self._element(site, stmt, guards, under(guards))
                if stmt.value.dtype.kind == "handle":
                    self._escape(stmt.value)
            case For():
                self.loop_sites[stmt.var] = site
            case Let(var, value) if var.dtype.kind == "handle":
                self._handles[var] = value
            case Match():
                self._mention(stmt.source.buffer, site)
                self._windows[stmt.buffer] = stmt
            case Evaluate() if call := wmma_call(stmt):
                self._wmma(site, call)
            case Evaluate() if is_barrier(stmt):
                self._barriers += 1
        if is_barrier(stmt) or shuffle_call(stmt):
            self.synchronized.update(loop.var for loop in site.loops)

    def _mention(self, buffer: Buffer, site: Site) -> None:
        self.mentions.setdefault(self.places[buffer].storage, []).append(site)

    def _element(self, site: Site, node: Load | Store, guards: tuple[Expr, ...], facts: Facts) -> None:
        facts = facts.in_lanes(node.indices[-1].dtype.lanes if node.indices else 1)
        place = self.places[node.buffer]
        indices = place.indices(map(facts.index, node.indices))
        self.all.append(
            Access(site, node, node.buffer, place, indices, facts, guards, node is site.stmt, True)
        )

    # Pointers

    def _place(self, stmt: Alloc | View | Match, facts: Facts) -> Place:
        buffer = stmt.buffer
        if isinstance(stmt, Match):
            source = self.places[stmt.source.buffer]
            return source._replace(
                origin=source.indices(_lasting(facts.index(at)) for at in window_origin(stmt))
            )
        if isinstance(stmt, Alloc):
            return Place(buffer, buffer, (), ZERO)
        storage, start = self._address(stmt.data, facts)
        if buffer.offset is not None:
            start += facts.index(buffer.offset) * buffer.dtype.bytes
        return Place(storage, buffer, (), _lasting(start))

    def _address(self, pointer: Expr, facts: Facts) -> tuple[Buffer, Linear]:
        """The storage that `pointer` points into, and how many bytes."""
        if isinstance(pointer, Var) and pointer in self._handles:
            storage, offset = self._address(self._handles[pointer], facts)
            return storage, _lasting(offset)
        if not is_pointer(pointer):
            self._escape(pointer)  # whatever it was made from may now be reached through WORLD
            return WORLD, _unknown(0)
        buffer, place = pointer.buffer, self.places[pointer.buffer]
        first = place.byte_offset(place.indices(ZERO for _ in buffer.shape), facts)
        if isinstance(pointer, AddressOf):
            if buffer is not place.frame:
                return place.storage, place.byte_offset(place.indices(map(facts.index, pointer.args)), facts)
            return place.storage, first + facts.index(position(buffer, pointer.args)) * buffer.dtype.bytes
        data = first if buffer.offset is None else first - facts.index(buffer.offset) * buffer.dtype.bytes
        if isinstance(pointer, AccessPtr):
            data += facts.index(pointer.offset) * pointer.element.bytes
        return place.storage, data

    def _pointers_in(self, expr: Expr) -> Iterable[BufferUse]:
        for node in subexprs(expr):
            if isinstance(node, Var) and node in self._handles:
                yield from self._pointers_in(self._handles[node])
            elif is_pointer(node):
                yield node

    def _escape(self, expr: Expr) -> None:
        for pointer in self._pointers_in(expr):
            self.escapes.setdefault(self.places[pointer.buffer].storage, pointer)

    def _call(self, site: Site, call: Call, facts: Facts) -> None:
        handles = handles_of(call)
        if call.callee is Callee.PURE_EXTERN and not handles:
            return
        if reaches_outside(call):
            self._touch_all(site, call, WORLD, facts, 3)
        for handle in handles:
            if isinstance(handle, AccessPtr):
                self._promise(site, handle, facts)
            else:
                self._escape(handle)
                if not isinstance(handle, Data | AddressOf):
                    self._touch_all(site, call, WORLD, facts, 3)
        self._extern_calls.append((site, call, facts))

    def _wmma(self, site: Site, call: Call) -> None:
        for tile in tiles(call, self._windows):
            facts, place = site.facts, self.places[tile.pointer.buffer]
            if not is_window(tile, self._windows, facts):
                place = self._place(tile.view, facts)
            box = [(ZERO, facts.index(extent)) for extent in tile.view.buffer.shape]
            self._touch_box(site, tile.pointer, place, facts, 2 if tile.writes else 1, box, described=True)

    def _promise(self, site: Site, pointer: AccessPtr, facts: Facts) -> None:
        """The accesses of an access pointer: what its block declares, else its window, else its range."""
        place = self.places[pointer.buffer]
        block = site.block
        for mode in (1, 2):
            if not pointer.mode & mode:
                continue
            declared = () if block is None else (block.reads if mode == 1 else block.writes) or ()
            regions = [region for region in declared if self.places[region.buffer].storage is place.storage]
            source = self.declarations[pointer.buffer].stmt if pointer.buffer in self.declarations else None
            fills = mode == 2 and block is not None and bool(dict(block.attrs).get(FILLS))
            for region in regions or ([source.source] if isinstance(source, Match) else []):
                self._touch_region(site, pointer, region, facts, mode, described=fills and bool(regions))
            if not regions and not isinstance(source, Match):
                start = _lasting(self._address(pointer, facts)[1])
                frame = Buffer(pointer.buffer.name, pointer.element, (pointer.extent,))
                self._touch_box(site, pointer, Place(place.storage, frame, (), start), facts, mode)

    def _touch_region(
        self, site: Site, node: Expr, region: Region, facts: Facts, mode: int, *, described: bool
    ) -> None:
        place = self.places[region.buffer]
        starts = [facts.index(start) for start, _ in region.ranges]
        extents = [
            ONE if stop is None else facts.index(stop) - facts.index(start) for start, stop in region.ranges
        ]
        box = list(zip(starts, extents, strict=True))
        self._touch_box(site, node, place, facts, mode, box, described=described)

    def _touch_all(self, site: Site, node: Expr, storage: Buffer, facts: Facts, mode: int) -> None:
        self._touch_box(site, node, self.places[storage], facts, mode)

    def _touch_box(
        self,
        site: Site,
        node: Expr,
        place: Place,
        facts: Facts,
        mode: int,
        box: list[tuple[Linear, Linear]] | None = None,
        *,
        described: bool = False,
    ) -> None:
        """Records that each `(start, extent)` of `box`, or the whole frame, may be read and written."""
        own = []
        for start, extent in [(ZERO, facts.index(n)) for n in place.frame.shape] if box is None else box:
            facts, within = _spread(facts, extent)
            own.append(start + within)
        buffer = node.buffer if isinstance(node, BufferUse) else place.storage
        for writes in (False, True):
            if mode & (2 if writes else 1):
                self.all.append(
                    Access(site, node, buffer, place, place.indices(own), facts, (), writes, False, described)
                )


_KNOWN: Final[WeakKeyDictionary[PrimFunc, Accesses]] = WeakKeyDictionary()
_LATEST: Final[WeakValueDictionary[str, PrimFunc]] = WeakValueDictionary()


@lru_cache(maxsize=2)
def accesses_of(func: PrimFunc) -> Accesses:
    """Passes in a row often ask about the same functions, so the latest version of each is remembered."""
    if (found := _KNOWN.get(func)) is None:
        _KNOWN.pop(_LATEST.get(func.name, func), None)  # a schedule keeps every version alive
        _LATEST[func.name] = func
        found = _KNOWN[func] = Accesses(func)
    return found


def first_value(func: PrimFunc, loop: For) -> Expr:
    """What can stand for the variable of one of `func`'s loops in its first iteration."""
    if int_value(loop.start) is not None:
        return loop.start
    return unwrapped(loop.start, accesses_of(func).loop_sites[loop.var].facts)


def storage_bytes(storage: Buffer, facts: Facts) -> Linear:
    return facts.index(element_count(storage)) * storage.dtype.bytes
