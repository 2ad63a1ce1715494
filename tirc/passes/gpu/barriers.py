"""Barriers: where they are needed, and whether those that a program has are enough.

Two accesses are a *hazard* if different threads of a block may make them to one element, and one writes.
A barrier goes in front of the statement that would otherwise meet a hazard, as far out as it can, and at
the top of a loop's body if the hazard runs from one iteration to the next.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.analysis.access import Access, Accesses, is_barrier, is_thread
from tirc.analysis.dependence import Dependence, find_dependence, shared_between_iterations
from tirc.analysis.pairs import Touch, agreement, align, precedes
from tirc.arith.sets import Instance
from tirc.errors import TircError, note
from tirc.ir import Body, For, If, Stmt, Var, While
from tirc.ir.collective import barrier
from tirc.ir.rewrite import with_bodies
from tirc.passes.gpu.pending import Family, Pending, families_of

#: Past this many questions about one kernel, a hazard is assumed.
_MAX_QUESTIONS: Final = 50_000


class _Ends(NamedTuple):
    """Of some code: the accesses before its first barrier, those after its last, and if it surely has one."""

    head: list[Access]
    tail: list[Access]
    waits: bool = False


class Next(NamedTuple):
    """The second access is in a later iteration of `loop`: the very next one, if `is_adjacent`."""

    loop: For
    is_adjacent: bool


def thread_loops(accesses: Accesses) -> list[For]:
    """The `threadIdx` loops of an outlined kernel, outermost first."""
    loops = (site.stmt for site in accesses.loop_sites.values())
    return [it for it in loops if isinstance(it, For) and is_thread(it)]


class Barriers:
    """Places them in the body of the innermost of `threads`, which are perfectly nested.

    With `within_threads`, two accesses of one thread are a hazard too.
    """

    def __init__(self, accesses: Accesses, threads: Sequence[For], *, within_threads: bool = False) -> None:
        self._accesses, self._threads, self._within_threads = accesses, threads, within_threads
        self._own: dict[Stmt, list[Access]] = {}
        self._families: dict[Access, Family] = {}
        for group in shared_between_iterations(accesses, threads[-1]).values():
            if any(it.writes for it in group):
                self._families |= families_of(group)
                for access in group:
                    self._own.setdefault(access.site.stmt, []).append(access)
        self._rivals: dict[Hashable, bool] = {}
        self._answers: dict[Hashable, Dependence | None] = {}

    def placed(self) -> Body:
        outside = self._accesses.loop_sites[self._threads[0].var].facts.scope
        return self._body(self._threads[-1].body, outside, [])[0]

    def _pending(self, accesses: Iterable[Access] = ()) -> Pending:
        return Pending(self._families, accesses)

    def _needs_one(
        self, firsts: Pending, seconds: list[Access], same: frozenset[Var], later: Next | None = None
    ) -> bool:
        """`same` are the variables that have one value for both."""
        return any(self._hazard(a, b, same, later) for a, b in self._suspects(firsts, seconds, same))

    def _suspects(
        self, firsts: Pending, seconds: list[Access], same: frozenset[Var]
    ) -> Iterator[tuple[Access, Access]]:
        def may_meet(a: Family, b: Family) -> bool:
            if (key := (a, b, same)) not in self._rivals:
                is_tired = len(self._rivals) > _MAX_QUESTIONS
                self._rivals[key] = is_tired or self._free(a.cover, b.cover, same) is not None
            return self._rivals[key]

        return firsts.clashes(seconds, may_meet)

    def _body(self, body: Body, same: frozenset[Var], before: list[Access]) -> tuple[Body, _Ends]:
        result: list[Stmt] = []
        head, tail, waits = list[Access](), self._pending(before), False
        for stmt in body:
            new, own = self._statement(stmt, same)
            if self._needs_one(tail, own.head, same):
                result.append(barrier())
                tail, waits = self._pending(), True
            if not waits:
                head += own.head
            if own.waits:
                tail = self._pending()
            tail.extend(own.tail)
            waits |= own.waits
            result.append(new)
        return tuple(result), _Ends(head, tail.accesses, waits)

    def _statement(self, stmt: Stmt, same: frozenset[Var]) -> tuple[Stmt, _Ends]:
        own = self._own.get(stmt, [])
        if isinstance(stmt, While) or (isinstance(stmt, For) and not is_thread(stmt)):
            return self._loop(stmt, same, own)
        if not stmt.bodies:
            return stmt, _Ends(own, own, is_barrier(stmt))
        bodies, ends = zip(*(self._body(body, same, own) for body in stmt.bodies), strict=True)
        self._branches(stmt, ends, same)
        head, tail = [it for end in ends for it in end.head], [it for end in ends for it in end.tail]
        return with_bodies(stmt, bodies), _Ends(own + head, tail, all(end.waits for end in ends))

    def _branches(self, stmt: Stmt, ends: Sequence[_Ends], same: frozenset[Var]) -> None:
        """Threads that take different branches are independent iterations, so they need no barrier."""

    def _loop(self, loop: For | While, same: frozenset[Var], own: list[Access]) -> tuple[Stmt, _Ends]:
        if isinstance(loop, While):
            body, (head, tail, _) = self._body(loop.body, same, own)
            if self._needs_one(self._pending(tail), own + head, same):
                body, tail = (*body, barrier()), []
            return replace(loop, body=body), _Ends(own + head, own + tail)
        body, (head, tail, waits) = self._body(loop.body, same | {loop.var}, own)
        if self._needs_one(self._pending(tail), head, same, Next(loop, waits)):
            body, head, waits = (barrier(), *body), [], True
        facts = self._accesses.loop_sites[loop.var].facts
        runs = facts.nonnegative((facts.index(loop.stop) - facts.index(loop.start)) * loop.step - 1)
        return with_bodies(loop, [body]), _Ends(own + head, tail if runs else own + tail, waits and runs)

    def _hazard(self, a: Access, b: Access, same: frozenset[Var], later: Next | None) -> Dependence | None:
        key = (*((it.place, it.facts.points, it.indices) for it in (a, b)), same, later)
        if key not in self._answers:
            is_tired = len(self._answers) > _MAX_QUESTIONS
            self._answers[key] = Dependence(a, b) if is_tired else self._ask(a, b, same, later)
        return self._answers[key]

    def _ask(self, a: Access, b: Access, same: frozenset[Var], later: Next | None) -> Dependence | None:
        if later is not None and later.loop.var not in a.facts.domains:
            return None  # `a` is in the loop's header, which was seen to with the first iteration
        left, right = align((a, b))
        if (free := self._free(left, right, same, later)) is None:
            return None

        def related(first: Instance, second: Instance) -> str:
            apart = " or ".join(f"{first.name(it)} {sign} {second.name(it)}" for it in free for sign in "<>")
            apart = "true" if self._within_threads else apart
            if later is None:
                return apart
            var, step = later.loop.var, later.loop.step
            if later.is_adjacent:
                return f"({apart}) and {second.name(var)} - {first.name(var)} = {step}"
            return f"({apart}) and {precedes(first, second, [(var, step)], tie=False)}"

        return find_dependence(a, b, same, related)

    def _free(self, a: Touch, b: Touch, same: frozenset[Var], later: Next | None = None) -> list[Var] | None:
        """The thread variables that may differ where the two meet. None if their digits rule out a hazard."""
        agreed = agreement(a, b, same)
        if agreed is None or (later is not None and later.loop.var in agreed):
            return None
        free = [it.var for it in self._threads if it.var not in agreed and not _is_pinned(it.var, a, b)]
        return free if free or self._within_threads else None


def _is_pinned(var: Var, a: Touch, b: Touch) -> bool:
    return len({*a.facts.interval(var), *b.facts.interval(var)}) == 1


class Races(Barriers):
    """Refuses a thread loop that has barriers of its own, unless they are proved to be enough.

    Stores that are `alike` in all threads are made once, so they do not race with each other.
    """

    def __init__(self, accesses: Accesses, loop: For, alike: Callable[[Stmt], bool]) -> None:
        super().__init__(accesses, [loop])
        self._alike = alike

    def _needs_one(
        self, firsts: Pending, seconds: list[Access], same: frozenset[Var], later: Next | None = None
    ) -> bool:
        for a, b in self._suspects(firsts, seconds, same):
            is_excused = all(it.writes and self._alike(it.site.stmt) for it in (a, b))
            if not is_excused and (found := self._hazard(a, b, same, later)):
                raise self._error(Dependence(a, b, found.witness))
        return False

    def _statement(self, stmt: Stmt, same: frozenset[Var]) -> tuple[Stmt, _Ends]:
        own = self._own.get(stmt, [])
        self._needs_one(self._pending(own), own, same)
        return super()._statement(stmt, same)

    def _branches(self, stmt: Stmt, ends: Sequence[_Ends], same: frozenset[Var]) -> None:
        if isinstance(stmt, If):
            self._needs_one(self._pending(ends[0].head), ends[1].head, same)

    def _error(self, race: Dependence) -> TircError:
        (loop,) = self._threads
        certainty = "race" if race.witness else "may race"
        verb = "writes" if race.first.writes else "reads"
        doubt = note(f"another thread {verb} it here, with no barrier between", race.first.node.span)
        return TircError(
            f"the threads of loop {loop.var.name} {certainty} on {race.second.buffer.name}",
            race.second.node.span or loop.span,
            notes=race.notes([loop]) if race.witness else [doubt],
            hint='put T.tvm_storage_sync("shared") between the two, or leave all barriers to tirc',
        )
