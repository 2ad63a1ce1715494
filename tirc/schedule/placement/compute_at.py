"""Run a producer inside its consumer's loop, or a consumer inside its producer's, a tile at a time.

    for i in range(64):                       for o in range(8):
        B[i] = A[i] * 2                           for ax0 in range(10):
    for o, i in T.grid(8, 8):        ->               if o * 8 + ax0 < 64:
        ... B[o * 8 + i + 2] ...                          B[o * 8 + ax0] = A[o * 8 + ax0] * 2
            B[o * 8 + i] ...                      for i in range(8): ...

Either way the block gets one new loop for each axis, and runs only instances that it ran before.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Final, Literal

from tirc.analysis.access import WORLD, Access, is_shared, is_thread
from tirc.analysis.dependence import clashes, common_loops, find_dependence
from tirc.analysis.footprint import extreme, footprint, is_plain
from tirc.analysis.image import covers, image
from tirc.analysis.pairs import Touch, align
from tirc.analysis.scope import facts_inside
from tirc.arith import ZERO, Facts, Formula, Linear, Test
from tirc.arith.linear import junction
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import Block, Buffer, For, Stmt, Var, While
from tirc.schedule.inverse import put
from tirc.schedule.placement.elements import Inverse
from tirc.schedule.placement.inline import compute_inline
from tirc.schedule.placement.instances import inside
from tirc.schedule.placement.motion import Move, Moved
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import only

#: A guard is made of no more separate reads than this.
_MAX_GUARDED_READS: Final = 16


@step
def compute_at(
    sch: Schedule,
    block: BlockRef | str,
    loop: LoopRef | Literal[-1, -2],
    preserve_unit_loops: bool = False,
    index: int = -1,
) -> None:
    """Computes, in each iteration of `loop`, what that iteration reads of the block's results.

    In place of a loop, -1 leaves the block where it is and -2 inlines it.
    """
    if loop == -2:
        compute_inline(sch, block)
    if not isinstance(loop, LoopRef):
        return
    move = _Placement(sch, block, loop)
    reads = [read for _, read in clashes(move.writes, move.neighbours) if not read.writes]
    if not reads or not move.forwards:
        hint = "to move a consumer to its producer, use reverse_compute_at"
        raise move.refusal("nothing in the loop reads its results", hint=hint)
    demand = _Demand(move, list({id(read): read for read in reads}.values()))
    nest = move.old.nest(demand.combs, move.facts, demand.wanted, keep_units=preserve_unit_loops)
    moved = move.insert(nest, index)

    # Each slice that runs gives what it gave before, if: it ran in the order of its axes, no access on the
    # way changes places with one of its own, and running it again does no harm or does not happen.
    move.require_slices_in_order(move.old)
    repeatable = move.old.unrepeatable is None
    if move.old.unrepeatable and (notes := moved.instances.repeats()):
        raise move.refusal("it would run more than once for an element", [*notes, move.old.unrepeatable])
    moved.require_order(
        (first, second)
        for first, second in moved.reversals()
        if first.writes or not (repeatable and any(it.var is move.loop.var for it in first.loops))
    )
    # The slices that do not run are not missed if only the loop reads the results.
    if (reason := move.old.unrepeatable or _other_use(move, demand.reads)) is not None:
        if notes := move.old.missing_from(moved.instances):
            raise move.refusal("the loop does not read all of its results", [*notes, reason])
        _require_visible(move, reason)
    if reason is not None or any(first.writes for first, _ in moved.reversals()):
        moved.require_claims()
    sch.func = move.finish(moved.changes)


@step
def reverse_compute_at(
    sch: Schedule, block: BlockRef | str, loop: LoopRef, preserve_unit_loops: bool = False, index: int = -1
) -> None:
    """Runs each instance of the block in the iteration of `loop` that produces the last of what it reads."""
    move = _Placement(sch, block, loop)
    refusals = []
    for supply in _supplies(move) if not move.forwards else ():
        nest = move.old.nest(supply.combs, move.facts, supply.wanted, keep_units=preserve_unit_loops)
        try:
            moved = move.insert(nest, index)
            # The same instances must run, each slice in its order, and none before what it depends on.
            moved.require_order(moved.reversals())
            if notes := move.old.missing_from(moved.instances):
                raise move.refusal("no iteration produces what some of its instances read", notes)
            move.require_slices_in_order(move.old)
            move.require_slices_in_order(moved.instances)
            moved.require_claims()
        except TircError as error:
            refusals.append(error)
        else:
            sch.func = move.finish(moved.changes)
            return
    hint = "to move a producer to its consumer, use compute_at"
    raise refusals[0] if refusals else move.refusal("nothing in the loop produces what it reads", hint=hint)


class _Placement(Move):
    def __init__(self, sch: Schedule, block: BlockRef | str, loop: LoopRef) -> None:
        super().__init__(sch, sch.block(block), sch.loop(loop))
        assert isinstance(self.anchor.stmt, For)
        self.loop = self.anchor.stmt
        #: Those at the start of the loop's body.
        self.facts = facts_inside(self.anchor.facts, self.loop)
        self.writes = [access for access in self.old.accesses if access.writes]
        #: The accesses of the loop's body. Those of its bounds come before any of them.
        self.neighbours = [it for it in self.under(self.loop) if it.site.stmt is not self.loop]

    def insert(self, nest: Stmt, index: int) -> Moved:
        """The move, with `nest` after the block's producers in the loop's body and before its consumers."""
        body, depth = self.loop.body, len(self.anchor.path)
        first, last = 0, len(body)
        for mine, other in clashes(self.old.accesses, self.neighbours):
            position = body.index(other.site.way[depth])
            if self.forwards and mine.writes and not other.writes:
                last = min(last, position)
            elif not self.forwards:
                first = max(first, position + 1)
        if not (first <= index <= last or index in (-1, -2)):
            places = f"{first} to {last}" if first < last else f"{first}"
            hint = f"use {places}, or -1 for the last place that can be, or -2 for the first"
            raise self.refusal(f"index {index} is not between its producers and its consumers", hint=hint)
        position = {-1: last, -2: first}.get(index, index)
        return Moved(self, replace(self.loop, body=(*body[:position], nest, *body[position:])))


class _Demand:
    """The slices of a producer whose results some `reads` take, in one iteration of the loop."""

    def __init__(self, move: _Placement, reads: list[Access]) -> None:
        self.reads, self._facts = reads, move.facts
        threads = {it.var for read in reads for it in read.loops if _shares(it, read.storage)}
        self._fixed = move.facts.scope - threads
        inverses: dict[object, Inverse] = {}
        points: dict[object, tuple[Facts, list[Linear | None]]] = {}
        for write, read in clashes(move.writes, reads):
            source, element = align((write, read))
            if (key := (id(write.facts), source.indices)) not in inverses:
                inverses[key] = Inverse(move.old, source)
            values = inverses[key].at(element)
            points[id(element.facts), *values] = element.facts, values
        #: The axes that the reads narrow, and their values for each read.
        self._axes = [
            n
            for n, is_free in enumerate(move.old.free)
            if is_free and all(it[n] for _, it in points.values())
        ]
        self._points = [
            Touch(facts, tuple(value for n in self._axes if (value := values[n]) is not None))
            for facts, values in points.values()
        ]
        self.combs = list(move.old.hull)
        for number, axis in enumerate(self._axes):
            indices = [(facts, values[number]) for facts, values in self._points]
            self.combs[axis] = footprint(indices, move.facts, self._fixed)

    def wanted(self, instance: Touch) -> Formula:
        point = Touch(instance.facts, tuple(instance.indices[axis] for axis in self._axes))
        tests: list[Formula] = []
        for number, value in enumerate(point.indices):
            lows, highs = zip(*(facts.bounds(values[number]) for facts, values in self._points), strict=True)
            if all(it[number].vars.isdisjoint(facts.sizes) for facts, it in self._points):
                tests += [Test(value - min(lows))] if min(lows) > -(2**30) else []
                tests += [Test(-value + max(highs))] if max(highs) < 2**30 else []
        if self._is_sparse(point):
            images = [image(read, point, self._fixed) for read in self._points]
            if None not in images:
                tests.append(junction("or", [it for it in images if it is not None]))
        return junction("and", tests)

    def _is_sparse(self, point: Touch) -> bool:
        """Whether the loops around `point` have more iterations than there are reads, as for a diagonal."""

        def iterations(touch: Touch, fixed: frozenset[Var]) -> int:
            running = {var for index in touch.indices for var in index.vars} - fixed
            domains = [touch.facts.domains[var] for var in running if var in touch.facts.domains]
            return prod(touch.facts.upper(it.high - it.low) + 1 for it in domains)

        if len(self._points) > _MAX_GUARDED_READS or not all(
            is_plain(index) for read in self._points for index in read.indices
        ):
            return False
        return iterations(point, self._facts.scope) > sum(iterations(it, self._fixed) for it in self._points)


def _shares(loop: For, storage: Buffer) -> bool:
    """Whether the iterations of `loop` are threads that hold one tile of `storage` between them."""
    return is_thread(loop) and (is_shared(storage) or (storage.scope, loop.thread) == ("warp", "threadIdx.x"))


def _other_use(move: _Placement, reads: Sequence[Access]) -> Diagnostic | None:
    """What may see the block's results, besides the `reads` in the same execution of the stretch."""
    accesses, scope = move.accesses, move.cursor.scope
    for write in (it for it in move.own if it.writes):
        storage = write.storage
        declaration = accesses.declarations.get(storage)
        if declaration is not None and move.block in declaration.path:
            continue
        if declaration is None or storage is WORLD:
            return note(f"{storage.name} is a result of the function", storage.span)
        if scope is not None and scope.stmt not in declaration.path:
            return note(f"{storage.name} outlives block {scope.stmt.name}", storage.span)
        around = [it.stmt for it in move.source.path[len(declaration.path) : -1]]
        recurs = any(isinstance(it, For | While) for it in around)
        for read in accesses.of[storage]:
            if read.writes or inside(move.block, read):
                continue
            if move.loop in read.site.path:
                writes = (it for it in move.own if it.writes and it.storage is storage)
                if recurs and not any(covers(it, read, move.old.outer) for it in writes):
                    return note("this may read what the block wrote in an earlier iteration", read.node.span)
            elif (
                recurs or read.site.order > write.site.order or common_loops(write, read)
            ) and find_dependence(write, read, move.facts.sizes):
                return note(f"this reads {storage.name} too, outside the loop", read.node.span)
    return None


def _require_visible(move: _Placement, reason: Diagnostic) -> None:
    """Refuses to spread, over threads that do not share it, memory whose contents are needed elsewhere."""
    if reason is move.old.unrepeatable:
        return
    for loop in (it.stmt for it in only(For, move.anchor.path[move.depth :]) if it.stmt.thread):
        for storage in (write.storage for write in move.writes):
            if not storage.scope.startswith("global") and not _shares(loop, storage):
                raise move.refusal(f"each {loop.thread} has {storage.scope} memory of its own", [reason])


class _Supply:
    """The instances of a consumer whose last (or first) element of a storage `write` produces."""

    def __init__(
        self, move: _Placement, write: Access, reads: list[Access], end: Literal["min", "max"]
    ) -> None:
        old, self._move = move.old, move
        #: Only the instances of `write` in which these are all zero count.
        self.remaining: list[Linear] = []
        self._written, *touches = align((write, *reads))
        # The axes that the elements decide stay, and all else that runs is taken at its end.
        stay = {var for var, is_free in zip(old.variables, old.free, strict=True) if is_free}
        solved = Inverse(old, touches[0]).axes
        stay.update(var for var, form in zip(old.variables, solved, strict=True) if form is not None)
        dimensions = []
        for number in range(len(self._written.indices)):
            ends = []
            for inner, indices in touches:
                running = (inner.domains.keys() | indices[number].vars) - old.outer.scope - stay
                form = (inner.greatest if end == "max" else inner.least)(indices[number], running)
                ends.append(form if is_plain(form) else Linear(inner.bounds(form)[end == "max"]))
            dimensions.append(extreme(end, ends, old.facts))
        self.element = tuple(dimensions)
        values = Inverse(old, Touch(old.facts, self.element)).at(self._written)
        self.combs = [
            whole
            if value is None
            else footprint([(self._written.facts, value)], move.facts, move.facts.scope)
            for value, whole in zip(values, old.hull, strict=True)
        ]

    def wanted(self, instance: Touch) -> Formula:
        move = self._move
        axes = dict(zip(move.old.variables, instance.indices, strict=True))
        element = [put(it, axes, instance.facts) for it in self.element]
        formula = image(
            Touch(self._written.facts, (*self._written.indices, *self.remaining)),
            Touch(instance.facts, (*element, *[ZERO] * len(self.remaining))),
            move.facts.scope,
        )
        return True if formula is None else formula


def _remaining_terms(write: Access, move: _Placement) -> list[Linear]:
    """How far each reduce axis of `write` is from its last value, for those that the loops around move."""
    around, facts = move.facts.scope - move.last.facts.scope, write.facts
    axes = (axis for stmt in write.site.path if isinstance(stmt, Block) for axis in stmt.axes)
    distances = (facts.index(it.stop) - 1 - facts.index(it.var) for it in axes if it.kind == "reduce")
    return [distance for distance in distances if not around.isdisjoint(distance.vars)]


def _supplies(move: _Placement) -> Iterator[_Supply]:
    """The ways to match the block's instances with the loop's iterations, the likeliest first."""
    seen = set()
    for end in ("max", "min"):
        for write in move.neighbours[::-1]:
            reads = [it for it in move.old.accesses if it.storage is write.storage and not it.writes]
            if write.writes and reads and write.storage is not WORLD:
                supply = _Supply(move, write, reads, end)
                if (key := (write.storage, supply.element, *supply.combs)) not in seen:
                    seen.add(key)
                    yield supply
                    if remaining := _remaining_terms(write, move):
                        supply.remaining = remaining  # a reduction is complete only in its last iteration
                        yield supply
