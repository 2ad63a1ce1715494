"""Taking a block out of its loops and running it somewhere else: what every such move must respect.

The block and its destination lie under two statements of one body. Those two and all between them
are the *stretch*. Outside it nothing changes its order, so each check is about one execution of it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from tirc.analysis.access import Access, Accesses, first_barrier
from tirc.analysis.dependence import (
    Dependence,
    clashes,
)
from tirc.analysis.scope import init_condition
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import (
    Alloc,
    Block,
    Body,
    Buffer,
    For,
    If,
    Init,
    Jump,
    Let,
    PrimFunc,
    Stmt,
    View,
    While,
)
from tirc.ir.build import integer
from tirc.ir.rewrite import map_statements, with_bodies
from tirc.ir.walk import expressions, names_in, statements
from tirc.schedule.order import false_claim, overlap
from tirc.schedule.placement.instances import Instances, acts, inside, stranded, trial
from tirc.schedule.state import BlockRef, LoopRef, Schedule
from tirc.schedule.tree import Cursor, cursors, cursors_using, guarded_facts, only


def opened(sch: Schedule, scope: Cursor[Block] | None) -> Schedule:
    """The function with loops in place of the axes of `scope`, so that forms inside it mention those."""
    if scope is None:
        return sch
    block, facts = scope.stmt, guarded_facts(scope)
    body = tuple(If(init_condition(block), it.body) if isinstance(it, Init) else it for it in block.body)
    nest: Stmt = replace(block, axes=(), where=None, body=body, reads=None, writes=None)
    for var, _, start, stop, value in block.axes[::-1]:
        form = facts.index(value)
        if not facts.within(form - facts.index(start), facts.index(stop) - facts.index(start)):
            start, stop = integer(facts.lower(form)), integer(min(facts.upper(form) + 1, 2**62))
        nest = For(var, start, stop, (nest,))
    return trial(scope.replaced((nest,)), sch)


def accesses_near(sch: Schedule, *near: Cursor[Stmt]) -> Accesses:
    """The accesses of every nest that shares a buffer with the nest of the first cursor, or has one."""
    body = sch.func.body
    if any(isinstance(it, View) or (isinstance(it, Let) and it.var.dtype.kind == "handle") for it in body):
        return sch.accesses()
    wanted = near[0].path[0].stmt.summary.used
    positions = (at for at, stmt in enumerate(body) if not wanted.isdisjoint(stmt.summary.used))
    return sch.accesses(*near, *map(near[0].path[0].sibling, positions))


def is_plain_temporary(accesses: Accesses, buffer: Buffer) -> bool:
    """Whether `buffer` is an allocation that is only loaded and stored, under its own name."""
    site = accesses.declarations.get(buffer)
    return site is not None and isinstance(site.stmt, Alloc) and buffer not in accesses.mentions


def without(block: Block, body: Body) -> Body:
    """`body` without `block`, and without the loops and branches that hold nothing else."""
    result: list[Stmt] = []
    for stmt in body:
        if stmt is not block:
            new = with_bodies(stmt, [without(block, inner) for inner in stmt.bodies])
            if new is stmt or not _is_idle(new):
                result.append(new)
    return tuple(result)


def _is_idle(nest: Stmt) -> bool:
    """Whether `nest` holds only declarations, and neither it nor they make a call."""
    only_declares = all(isinstance(it, Let | Alloc) for inner in nest.bodies for it in inner)
    return only_declares and not any(map(acts, expressions((nest,))))


def explain(dependence: Dependence) -> Sequence[Diagnostic]:
    first, second = dependence.first, dependence.second
    return dependence.notes([*dict.fromkeys((*first.loops, *second.loops))])


class Move:
    """A block on its way to `anchor`: a loop, or another block, of the same scope."""

    def __init__(self, sch: Schedule, block: Cursor[Block], anchor: Cursor[For] | Cursor[Block]) -> None:
        self.sch, self.block = sch, block.stmt
        target = anchor.stmt
        self.goal = f"loop {target.var.name}" if isinstance(target, For) else f"block {target.name}"
        depth = self._parting(block, anchor)
        self._home = block.path[depth]
        self.view = view = opened(sch, block.scope)
        self.cursor = view.block(BlockRef.of(block.stmt))
        self.anchor: Cursor[Stmt] = (
            view.loop(LoopRef(target.var)) if isinstance(target, For) else view.block(BlockRef.of(target))
        )
        self.depth = depth + len(self.cursor.path) - len(block.path)
        #: The two ends of the stretch.
        self.source, self.target = self.cursor.path[self.depth], self.anchor.path[self.depth]
        self.forwards = self.source.position < self.target.position
        first, last = (self.source, self.target) if self.forwards else (self.target, self.source)
        self.stretch = first.siblings[first.position : last.position + 1]
        self.last = last
        for stmt in statements(self.stretch):
            if isinstance(stmt, Jump):
                raise self.refusal(f"it would cross a {stmt.kind}", [note("it is here", stmt.span)])
        if barrier := first_barrier(self.stretch):
            raise self.refusal("it would cross a barrier", [note("it is here", barrier.span)])
        self.old = Instances(self.cursor, self.source, view)

    def _parting(self, block: Cursor[Block], anchor: Cursor[Stmt]) -> int:
        """How many statements are around both."""
        pairs = list(zip(block.path, anchor.path, strict=False))
        depth = next((n for n, (a, b) in enumerate(pairs) if a.stmt is not b.stmt), None)
        if depth is None:
            raise self.refusal("one of them is inside the other already")
        ways = [it.stmt for it in (*block.path[depth:-1], *anchor.path[depth:-1])]
        if between := next((it for it in ways if isinstance(it, Block | Init | While)), None):
            notes = [note("this is around only one of them", between.span)]
            raise self.refusal("they are not in the same scope", notes)
        if pairs[depth][0].branch != pairs[depth][1].branch:
            raise self.refusal("they are in different branches of an if")
        return depth

    def refusal(self, why: str, notes: Iterable[Diagnostic] = (), hint: str | None = None) -> TircError:
        return TircError(f"block {self.block.name} cannot move to {self.goal}: {why}", notes=notes, hint=hint)

    @cached_property
    def accesses(self) -> Accesses:
        return accesses_near(self.view, self.cursor, self.anchor)

    @cached_property
    def own(self) -> list[Access]:
        return [access for access in self.accesses.all if inside(self.block, access)]

    def under(self, stmt: Stmt) -> list[Access]:
        """The accesses inside `stmt`, apart from the block's own."""
        return [
            access
            for access in self.accesses.all
            if stmt in access.site.way and not inside(self.block, access)
        ]

    def require_slices_in_order(self, instances: Instances) -> None:
        """Refuses unless `instances` give what they would give in the order of the block's axes."""
        free = self.old.free
        if all(free):
            if self.old.unrepeatable and (notes := instances.repeats()):
                raise self.refusal("it would run another number of times", [*notes, self.old.unrepeatable])
        elif notes := instances.disorder(free):
            commutes = self.old.commutes(strict_float=self.sch.strict_float)
            if commutes and not (instances.repeats() or instances.starts_late(free)):
                return
            raise self.refusal("its instances depend on each other, and would run in another order", notes)

    def changes(self, anchor: Stmt) -> dict[Stmt, Body]:
        """What becomes of the two ends, with the block gone and `anchor` in place of the destination."""
        target = map_statements((self.target.stmt,), lambda it: (anchor if it is self.anchor.stmt else it,))
        return {self.source.stmt: without(self.block, (self.source.stmt,)), self.target.stmt: target}

    def finish(self, changes: dict[Stmt, Body]) -> PrimFunc:
        """The function itself, and not the view of it, with the `changes`."""
        return _changed(self._home, changes)


def _changed(sibling: Cursor[Stmt], changes: dict[Stmt, Body]) -> PrimFunc:
    return sibling.with_siblings(tuple(new for it in sibling.siblings for new in changes.get(it, (it,))))


class Moved:
    """A move that is made but not yet accepted. `anchor` is the destination with the block in it."""

    def __init__(self, move: Move, anchor: Stmt) -> None:
        self.move, self.changes = move, move.changes(anchor)
        self.view = trial(_changed(move.source, self.changes), move.view)
        self.cursor = self.view.block(BlockRef.of(move.block))
        self._crossed = {*move.stretch[1:-1], *self.changes[move.target.stmt]}
        passed = () if move.forwards else move.stretch[1:-1]
        if notes := stranded(names_in((self.cursor.path[move.depth].stmt,)), move.cursor, move.depth, passed):
            raise move.refusal("it uses a name that is not in scope there", notes)

    @cached_property
    def instances(self) -> Instances:
        return Instances(self.cursor, self.cursor.path[self.move.depth], self.view)

    @cached_property
    def accesses(self) -> Accesses:
        wanted = self.move.source.stmt.summary.used
        aliased = any(it.storage is not it.buffer for it in self.move.accesses.all)
        around = cursors(self.view.func) if aliased else cursors_using(self.view.func, wanted)
        tops = [it for it in around if it.stmt in self._crossed and it.stmt.bodies]
        near = [it for it in tops if aliased or not wanted.isdisjoint(it.stmt.summary.used)]
        return self.view.accesses(self.cursor, *near)

    def reversals(self) -> Iterator[tuple[Access, Access]]:
        """Pairs that did not run in this order before. Any overlap in that order is a changed dependence."""
        move = self.move
        own = [it for it in self.accesses.all if inside(move.block, it)]
        others = [
            it
            for it in self.accesses.all
            if not inside(move.block, it) and not self._crossed.isdisjoint(it.site.way)
        ]
        # What shared the block's loops now runs wholly on one side of it, so there the old order is asked.
        neighbours = move.under(move.source.stmt)
        if move.forwards:
            return iter([*clashes(others, own), *clashes(move.own, neighbours)])
        return iter([*clashes(own, others), *clashes(neighbours, move.own)])

    def require_order(self, pairs: Iterable[tuple[Access, Access]]) -> None:
        for first, second in pairs:
            if (found := overlap(first, second, self.move.last)) is not None:
                name = first.buffer.name
                mine, other = (first, second) if inside(self.move.block, first) else (second, first)
                if mine.writes:
                    verb = "writes" if other.writes else "reads"
                    why = f"it writes {name}, which a statement on the way {verb}"
                elif self.move.forwards:
                    why = f"{name} would be overwritten before it is read"
                else:
                    why = f"it would read {name} before that is complete"
                raise self.move.refusal(why, explain(found), "choose a loop further out")

    def require_claims(self) -> None:
        """Refuses if the block's accesses make a loop's claim to be parallel false."""
        loops = only(For, self.cursor.path[self.move.depth :])
        if (objection := false_claim(lambda: self.accesses, loops)) is not None:
            raise self.move.refusal(f"then {objection.message}", objection.notes)
