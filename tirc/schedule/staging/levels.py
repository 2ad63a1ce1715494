"""Where the copies into and out of a cache may stand, and what they must copy.

A *level* is a statement around a user, and stands for the body that holds it. The copies go into that
body, and so run once for each run of it. Levels are tried in turn until one keeps the meaning.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tirc.analysis.access import WORLD, first_barrier, is_shared, is_thread
from tirc.analysis.dependence import Dependence
from tirc.analysis.layout import through_window
from tirc.analysis.scope import may_jump
from tirc.analysis.signature import refreshed
from tirc.errors import TircError, note
from tirc.ir import Alloc, Assert, Block, For, Init, Let, Match, PrimFunc, Stmt, View, While
from tirc.ir.build import int_value
from tirc.schedule.axes import with_closed_blocks
from tirc.schedule.order import broken_claim
from tirc.schedule.staging.addresses import Address, address_of, edited, encloses, inserted, position_beside
from tirc.schedule.staging.copies import Channel, Copy
from tirc.schedule.staging.coverage import follows
from tirc.schedule.staging.uses import Use, Uses, explain, meeting
from tirc.schedule.tree import Cursor, cursors, declaration_of, only

_DECLARATIONS = (Alloc, View, Match, Let)


class Obstacle(TircError):
    """Why the copies cannot stand at one level. Another may do."""


@dataclass
class Plan:
    """The copies to put before positions of the body that holds `level`, and who then uses the cache."""

    level: Cursor[Stmt]
    users: list[Cursor[Stmt]]
    #: Whether the cache keeps values from one run of that body to the next.
    lasting: bool
    copies: list[tuple[int, Stmt]] = field(default_factory=list)
    #: Why other readers stay with the source.
    passed_over: list[Obstacle] = field(default_factory=list)


class Staging:
    """One cache in the making. With `stores` its users write it too; without, only their reads move."""

    def __init__(
        self, channel: Channel, users: Sequence[Cursor[Stmt]], scope: Cursor[Block] | None, *, stores: bool
    ) -> None:
        self.channel, self.scope, self.stores = channel, scope, stores
        self.func = users[0].func
        self.users = dict(sorted({address_of(user): user for user in users}.items()))
        self.uses = Uses(self.func, channel, users, stores=stores)
        active = {use.user for use in self.uses.all}
        #: The users that would touch the cache, in program order.
        self.active = [address for address in self.users if address in active]
        self.declaration = declaration_of(self.func, channel.source)
        self._depth = len(scope.path) if scope else 0
        self._is_local = self.declaration is not None and len(self.declaration.path) > self._depth
        if self._is_local and self.declaration:
            self._depth = self.declaration.depth

    def levels(self, user: Cursor[Stmt]) -> list[Cursor[Stmt]]:
        """From the outermost that is in the scope and sees the source, down to `user` itself."""
        return [it for it in user.path[self._depth :] if not isinstance(it.stmt, Init)]

    # Reading

    def plan_read(self, level: Cursor[Stmt], required: Sequence[Cursor[Stmt]]) -> Plan:
        """A copy before `level`, for the `required` users and for each other one that it is current for."""
        here, wanted = address_of(level), {address_of(user) for user in required}
        position = self._earliest(level)
        near: dict[Address, list[Use]] = {}
        far: dict[Address, list[Use]] = {}
        for address in sorted({*self.active, *wanted}):
            beside = position_beside(here, address)
            group = near if beside is not None and beside >= position else far
            group[address] = [use for use in self.uses.all if use.user == address]
        writes = self._within(level, position, None, [use for use in self.uses.all if use.writes])
        problems: dict[Address, Obstacle] = {}
        # A read is current if no write of its element comes between the copy and itself.
        for address, reads in list(near.items()):
            if (problem := self._stale(address, writes, reads, level)) is not None:
                del near[address]
                problems[address] = problem
        needed = [use for reads in near.values() for use in reads]
        feeders = self._within(level, 0, position, [use for use in self.uses.all if use.writes])
        for address, reads in list(far.items()):
            if (problem := self._stale_later(address, reads, level, feeders, needed)) is not None:
                del far[address]
                problems[address] = problem
        if unserved := wanted & problems.keys():
            raise problems[min(unserved)]
        served = sorted([*near, *far])
        last = max([position, *(position_beside(here, address) or 0 for address in near)])
        self._check_threads(level, position, last)
        plan = Plan(
            level,
            [self.users[address] for address in served],
            lasting=bool(far),
            passed_over=list(problems.values()),
        )
        entry = level.sibling(position)
        copy = self._copy_in(needed + (feeders if far else []), entry)
        plan.copies.append((position, copy.build(self.channel.name, level.stmt, inward=True)))
        return plan

    def _earliest(self, level: Cursor[Stmt]) -> int:
        """Where the copy goes: before the first user since the last write, or first of all for an input."""
        here = address_of(level)
        users = [position_beside(here, address) for address in self.active]
        writes = [position_beside(here, use.address) for use in self.uses.all if use.writes]
        start = max((it + 1 for it in writes if it is not None and it < level.position), default=0)
        first = min(
            (it for it in users if it is not None and start <= it < level.position), default=level.position
        )
        if any(it is not None for it in writes) or len(here) > self._depth + 1:
            start = first
        for position, stmt in enumerate(level.siblings[start : level.position], start):
            if isinstance(stmt, (*_DECLARATIONS, Assert, Init)) or _interrupts(stmt):
                start = max(start, position + 1) if position < first or isinstance(stmt, Init) else start
        return start

    def _stale(
        self, user: Address, writes: Sequence[Use], reads: Sequence[Use], level: Cursor[Stmt]
    ) -> Obstacle | None:
        name, source = _name(self.users[user]), self.channel.source.name
        if (through := next((use for use in reads if use.writes), None)) is not None:
            return Obstacle(
                f"{name} cannot read {source} from a cache: it may write it through a pointer or a window",
                notes=[note(f"this may write {source}", through.home.node.span)],
                hint='use cache_inplace, or pass a pointer that promises less, such as access_ptr("r")',
            )
        if (found := meeting(writes, reads, level)) is None:
            return None
        return Obstacle(
            f"{name} would read stale values: {source} is written after it is copied",
            notes=explain(found),
            hint="give the readers before and after the write a cache each",
        )

    def _stale_later(
        self,
        user: Address,
        reads: Sequence[Use],
        level: Cursor[Stmt],
        feeders: Sequence[Use],
        copied: Sequence[Use],
    ) -> Obstacle | None:
        """For a user beyond the body. Each copy takes in what the `feeders` wrote just before it."""
        name, source = _name(self.users[user]), self.channel.source.name
        top = next((it for it in self.levels(level) if not encloses(address_of(it), user)), level)
        beside = position_beside(address_of(top), user)
        hint = "give it a cache of its own"
        if beside is None or beside <= top.position or may_jump((top.stmt,)) or self._among_threads(level):
            notes = [note("it is here", self.users[user].stmt.span)]
            return Obstacle(f"{name} may run before {source} is copied", notes=notes, hint=hint)
        # Each write since the loop began is a feeder, so what has been copied is current...
        others = [use for use in self.uses.all if use.writes and not any(use is it for it in feeders)]
        if problem := self._stale(user, self._within(top, top.position, None, others), reads, top):
            return problem
        # ...and whatever is read has been copied, or else was never written.
        if others or not self._is_temporary:
            entry = top.facts
            for read in reads:
                if not any(follows(read.home, use.home, entry) for use in (*feeders, *copied)):
                    notes = [note(f"this may read such an element of {source}", read.home.node.span)]
                    return Obstacle(
                        f"{name} may need elements that no iteration copies", notes=notes, hint=hint
                    )
        return None

    # Writing

    def plan_write(
        self, level: Cursor[Stmt], names: tuple[str, str], *, load: bool = False, lasting: bool = True
    ) -> Plan:
        """A write-back after `level`, and a copy in before it if the old contents matter or `load` says so.

        `names` are those of the two. Without `lasting`, the cache is to live no longer than the body.
        """
        here, source = address_of(level), self.channel.source.name
        mine = [use for use in self.uses.all if use.user is not None]
        others = [use for use in self.uses.all if use.user is None and use not in self.uses.callers]
        writes = [use for use in mine if use.writes]
        # A cache that takes every write to a temporary holds all that the temporary ever does.
        mirrors = lasting and not load and self._is_temporary and not any(use.writes for use in others)
        mirrors = mirrors and not self._among_threads(level) and not self.uses.callers
        positions = {address: position_beside(here, address) for address in self.users}
        for address, position in positions.items():
            if position is None and not (mirrors and all(use.user != address for use in writes)):
                user = self.users[address]
                raise Obstacle(
                    f"{_name(user)} cannot use the cache, which holds {source} only for one iteration",
                    notes=[note("it is here, outside the loop", user.stmt.span)],
                    hint=f"leave it out of the consumers, so that it reads {source}",
                )
        inside = [position for position in positions.values() if position is not None]
        first, last = min(inside), max(inside)
        done = max([level.position, *(positions[use.user] or 0 for use in writes if use.user)]) + 1
        if any(isinstance(stmt, Init) for stmt in level.siblings[first : last + 1]):
            raise Obstacle("a cache cannot serve both an init and the statements after it")
        if may_jump(level.siblings[first:done]):
            raise Obstacle(
                f"a jump may skip the write-back to {source}", notes=[note("it is in here", level.stmt.span)]
            )
        self._check_threads(level, first, last)
        self._check_pointers(level, first, done)
        # Until the write-back nobody else may need a new value. Until the last use nobody else may make one.
        foreign = self._within(level, first, max(done, last + 1), [use for use in others if use.writes])
        early = self._within(level, first, done, foreign)
        reads = [use for use in mine if not use.writes]
        outsiders = self._within(level, first, done, others)
        if found := meeting(writes, outsiders, level) or meeting(foreign, reads, level):
            raise self._interleaved(found)

        entry = level.sibling(first)
        exposed = [
            read
            for read in (() if mirrors else reads)
            if not any(follows(read.cached, it.cached, entry.facts) for it in writes)
        ]
        back = self._copy(writes, entry)
        if not back.make_exact():
            # The write-back takes a whole box, so the cache must start with what that box held.
            if early:
                raise self._interleaved(Dependence(early[0].home, writes[0].home))
            exposed = [] if mirrors else exposed + writes
            back = self._copy_in(exposed or writes, entry)
        plan = Plan(level, list(self.users.values()), lasting=mirrors)
        if exposed or load:
            copy = self._copy_in(exposed or mine, entry)
            plan.copies.append((first, copy.build(names[0], level.stmt, inward=True)))
        position = done if load else self._latest(level, done, others)
        plan.copies.append((position, back.build(names[1], level.stmt, inward=False)))
        return plan

    def _latest(self, level: Cursor[Stmt], start: int, others: Sequence[Use]) -> int:
        """Where the write-back goes: before the next use of the source, or at the end of the scope."""
        here, siblings = address_of(level), level.siblings
        used = {position_beside(here, use.address) for use in others}
        for position in range(start, len(siblings)):
            if position in used or _interrupts(siblings[position]):
                return position
        return len(siblings) if len(here) == self._depth + 1 else start

    def _interleaved(self, found: Dependence) -> Obstacle:
        return Obstacle(
            f"{self.channel.source.name} is used by others while its values are in the cache",
            notes=explain(found),
            hint="name those blocks as consumers too",
        )

    def _check_pointers(self, level: Cursor[Stmt], first: int, done: int) -> None:
        """A call may keep a pointer to the cache. No call may then come after the write-back."""
        here = address_of(level)
        repeated = [it for it in level.path[:-1] if isinstance(it.stmt, While) or _repeats(it.stmt)]
        for use in self.uses.callers:
            beside = position_beside(here, use.address)
            is_later = use.address > here and (beside is None or beside >= done)
            if is_later or any(encloses(address_of(loop), use.address) for loop in repeated):
                pointer = self.uses.accesses.escapes[self.channel.points]
                raise Obstacle(
                    f"a call may keep a pointer to {self.channel.cache.name} past the write-back",
                    notes=[
                        note("this pointer promises nothing", pointer.span),
                        note("this call may use it", use.home.node.span),
                    ],
                    hint="pass an access_ptr, which is good only until the call returns",
                )

    # Both

    @property
    def _is_temporary(self) -> bool:
        """Whether the source starts uninitialised, and the cache can be declared beside it."""
        is_allocated = self.declaration is not None and isinstance(self.declaration.stmt, Alloc)
        return self.channel.points is self.channel.cache and self._is_local and is_allocated

    def _within(self, level: Cursor[Stmt], start: int, stop: int | None, uses: Sequence[Use]) -> list[Use]:
        here, positions = address_of(level), range(len(level.siblings))[start:stop]
        return [use for use in uses if position_beside(here, use.address) in positions]

    def _among_threads(self, level: Cursor[Stmt]) -> bool:
        """Whether `level` is run by threads that take turns at barriers."""
        synchronized = self.uses.accesses.synchronized
        return any(is_thread(it.stmt) and it.stmt.var in synchronized for it in only(For, level.path[:-1]))

    def _check_threads(self, level: Cursor[Stmt], first: int, last: int) -> None:
        barrier = first_barrier(level.siblings[first : last + 1])
        if barrier and self._among_threads(level) and any(use.writes for use in self.uses.all):
            raise Obstacle(
                f"other threads may use {self.channel.source.name} while it is cached",
                notes=[note("they run at this barrier", barrier.span)],
            )

    def _copy(self, uses: Sequence[Use], entry: Cursor[Stmt]) -> Copy:
        points, facts = self.channel.points, entry.facts
        accesses = [use.cached for use in uses]
        if points is self.channel.cache:  # an access to the source by its own name has a point too
            accesses = [
                it._replace(place=it.place._replace(frame=points))
                if it.place.frame is self.channel.source
                else it
                for it in accesses
            ]
        return Copy(self.channel, accesses, facts)

    def _copy_in(self, uses: Sequence[Use], entry: Cursor[Stmt]) -> Copy:
        """A copy of at least what `uses` touch, which stays inside the source."""
        copy = self._copy(uses, entry)
        guards = len(copy.guards)
        is_inside = self._clip(copy)
        if is_inside and len(copy.guards) == guards:
            return copy
        # An exact copy fails just where the program would have, and a clipped one hides that.
        if (exact := self._copy(uses, entry)).make_exact():
            return exact
        if is_inside:
            return copy
        raise Obstacle(
            f"a copy of {self.channel.source.name} may read outside it: the elements used are not known",
            notes=[note("this decides them", use.home.node.span) for use in uses[:1]],
        )

    def _clip(self, copy: Copy) -> bool:
        """Keeps `copy` inside the source and what that is a window on. False if that cannot be done."""
        accesses, buffer = self.uses.accesses, self.channel.source
        indices = self.channel.in_source(copy.point)
        if self.channel.points is not self.channel.cache and not all(
            index.exact and not copy.facts.may_divide_by_zero(index) for index in indices
        ):
            return False
        copy.within(indices, buffer.shape)
        while (site := accesses.declarations.get(buffer)) and isinstance(match := site.stmt, Match):
            buffer, indices = match.source.buffer, through_window(match, indices)
            if not all(bounds.start.exact for bounds in match.source.ranges):
                return False
            copy.within(indices, buffer.shape)
        return self.uses.place.storage is WORLD or accesses.lies_within_storage(buffer)

    def apply(self, plan: Plan, *, tight: bool = False) -> PrimFunc:
        """The function with the plan carried out. If it can be, a `tight` cache is declared by its copies."""
        level, channel = plan.level, self.channel
        users: dict[Address, Sequence[Stmt]] = {
            address_of(user): (channel.redirect(user.stmt, stores=self.stores),) for user in plan.users
        }
        func = replace(self.func, body=edited(self.func.body, users))
        func = inserted(func, address_of(level), plan.copies)
        home = level.path[self._depth]
        if tight and not plan.lasting:
            home = level
            if is_shared(channel.cache):
                threads = (it for it in only(For, level.path[self._depth : -1]) if is_thread(it.stmt))
                home = next(threads, level)
        func = inserted(
            func, address_of(home), [(self._declared_at(home), Alloc(channel.cache, span=level.stmt.span))]
        )
        func = _with_true_regions(func, [level, *plan.users])
        if level.scope is not None and only(For, level.scope.path):
            func = with_closed_blocks(func)
        # A copy of a box may touch what other iterations of a parallel loop do.
        if objection := broken_claim(self.func, func, (it.stmt for it in only(For, level.path[:-1]))):
            raise Obstacle(f"with these copies in it, {objection.message}", notes=objection.notes)
        return func

    def _declared_at(self, home: Cursor[Stmt]) -> int:
        """After the declarations that open the body, and after that of the source."""
        siblings, start = home.siblings, 0
        if self.declaration is not None:
            beside = position_beside(address_of(home), address_of(self.declaration))
            start = 0 if beside is None else beside + 1
        return next(n for n in range(start, len(siblings)) if not isinstance(siblings[n], Alloc))


def _name(user: Cursor[Stmt]) -> str:
    return f"block {user.stmt.name}" if isinstance(user.stmt, Block) else "a statement"


def _interrupts(stmt: Stmt) -> bool:
    """Whether `stmt` may leave its body, or let other threads run."""
    return may_jump((stmt,)) or first_barrier((stmt,)) is not None


def _repeats(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and (int_value(stmt.start), int_value(stmt.stop)) != (0, 1)


def _with_true_regions(func: PrimFunc, changed: Sequence[Cursor[Stmt]]) -> PrimFunc:
    """Brings the declared regions of the blocks around `changed` up to date, innermost first."""
    around = {it.stmt.identity: len(it.path) for cursor in changed for it in only(Block, cursor.path[:-1])}
    for identity in sorted(around, key=lambda it: -around[it]):
        cursor = next(it for it in only(Block, cursors(func)) if it.stmt.identity is identity)
        block = cursor.stmt
        if (cursor.parent or block.name != "root") and (block.reads, block.writes) != (None, None):
            func = cursor.replaced((refreshed(block, cursor.facts),))
    return func
