"""Permuting the loops of a perfect nest.

Condition: no two instances that touch one element, at least one to write it, change their order.
Two kinds of pair are excused: updates of one reduction that may be reordered, and accesses to a
temporary through which no value passes from one iteration to another.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Final

from tirc.analysis.access import Access, Accesses, accesses_of
from tirc.analysis.claims import ends_early
from tirc.analysis.dependence import Dependence, find_dependence, shared_between_iterations
from tirc.analysis.pairs import agreement, align, precedes
from tirc.analysis.privacy import carried_value, has_rounds, plainly_covered
from tirc.analysis.reduction import Licence, common_licence, update_at
from tirc.analysis.scope import trip_count
from tirc.arith.linear import Atom
from tirc.arith.sets import Instance
from tirc.errors import TircError
from tirc.ir import Buffer, For, PrimFunc, Var, While
from tirc.ir.walk import variables
from tirc.schedule.iteration import nest, perfect_nest, refuse, require_no_barrier, require_plain_bounds
from tirc.schedule.order import is_at_start
from tirc.schedule.state import LoopRef, Schedule, step
from tirc.schedule.tree import Cursor

_VERB: Final = "reordered"
#: Past this many questions to isl about one buffer, a dependence is assumed.
_MAX_QUESTIONS: Final = 500


@step
def reorder(sch: Schedule, *ordered_loops: LoopRef) -> None:
    listed = [sch.loop(loop) for loop in ordered_loops]
    _require_chain(listed)
    slots = sorted(listed, key=lambda cursor: len(cursor.path))
    moved = {slot.stmt.var: new.stmt for slot, new in zip(slots, listed, strict=True) if slot is not new}
    if not moved:
        return
    top, *_, bottom = (slot for slot in slots if slot.stmt.var in moved)
    old, body = perfect_nest(_VERB, top, bottom)
    new = [moved.get(loop.var, loop) for loop in old]
    for position, loop in enumerate(new):
        require_plain_bounds(_VERB, loop, loop.exprs, top.facts)
        if inner := [it.var.name for it in new[position:] if it.var in variables(*loop.exprs)]:
            raise refuse(_VERB, loop, f"its range depends on {inner[0]}, which would be inside it")
    if ends_early(old[-1]):
        raise refuse(_VERB, old[-1], "an iteration may end it, with `break` or `return`")
    require_no_barrier(_VERB, old[-1])
    result = top.replaced([nest(new, body)])
    _Check(sch, sch.accesses(top), old, new, result).run()
    sch.func = result


def _require_chain(listed: Sequence[Cursor[For]]) -> None:
    path = max((cursor.path for cursor in listed), key=len, default=[])
    for position, cursor in enumerate(listed):
        if cursor in listed[:position]:
            raise TircError(f"loop {cursor.stmt.var.name} is listed twice")
        if cursor not in path:
            reason = "this loop is in the list too, but neither is inside the other"
            raise refuse(_VERB, cursor.stmt, reason, "list loops of one nest", path[-1].stmt)


class _Check:
    """Raises TircError if running the loops `old` in the order `new` reverses a dependence."""

    def __init__(
        self, sch: Schedule, accesses: Accesses, old: Sequence[For], new: Sequence[For], result: PrimFunc
    ) -> None:
        self.sch, self.accesses, self.old, self.new, self.result = sch, accesses, old, new, result
        self.outside = accesses.loop_sites[old[0].var].facts.scope
        #: The loops that may have more than one iteration.
        self.running = [
            loop.var
            for loop in old
            if (facts := accesses.loop_sites[loop.var].facts).upper(trip_count(loop, facts)) > 1
        ]

    def run(self) -> None:
        for storage, group in shared_between_iterations(self.accesses, self.old[-1]).items():
            pairs = self._suspects(group)
            if (first := next(pairs, None)) is None or self._is_private(storage, group, exactly=False):
                continue
            found = self._reversed_among([first, *islice(pairs, _MAX_QUESTIONS)])
            if found is not None and not self._is_private(storage, group, exactly=True):
                raise self._refusal(found)

    def _suspects(self, group: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
        """The pairs whose order ranges alone do not show to be kept, or not to matter."""
        if not any(access.writes for access in group):
            return
        touches = list(zip(group, align(group), strict=True))
        for position, (a, left) in enumerate(touches):
            for other, (b, right) in enumerate(touches if a.writes else ()):
                if b.writes and other < position:
                    continue
                same = agreement(left, right, self.outside)
                if same is not None and not self._is_plainly_safe(a, b, same):
                    yield a, b

    def _is_plainly_safe(self, a: Access, b: Access, same: set[Atom]) -> bool:
        free = [var for var in self.running if var not in same]
        if free == [loop.var for loop in self.new if loop.var in free]:
            return True
        if self._comes_first(a, free) or self._comes_first(b, free):
            return True
        allowed = self._licence(a, b)
        return allowed is not None and allowed.allows(free, same)

    def _comes_first(self, access: Access, free: Sequence[Var]) -> bool:
        """Whether `access`, as an init does, runs only where each of the `free` loops is at its start."""
        loops, facts = (loop for loop in self.old if loop.var in free), access.facts
        return all(facts.index(it.start).vars <= self.outside and is_at_start(it, facts) for it in loops)

    def _licence(self, a: Access, b: Access) -> Licence | None:
        return common_licence(a, b, strict_float=self.sch.strict_float)

    def _reversed_among(self, pairs: Sequence[tuple[Access, Access]]) -> Dependence | None:
        unproved = Dependence(*pairs[-1]) if len(pairs) > _MAX_QUESTIONS else None
        for a, b in pairs:
            for first, second in ((a, b),) if a is b else ((a, b), (b, a)):
                related = partial(self._swapped, self._licence(a, b))
                found = find_dependence(first, second, self.outside, related)
                if found is not None and found.witness is not None:
                    return found
                unproved = unproved or found
        return unproved

    def _swapped(self, allowed: Licence | None, first: Instance, second: Instance) -> str:
        before = precedes(first, second, [(loop.var, loop.step) for loop in self.old], tie=False)
        after = precedes(second, first, [(loop.var, loop.step) for loop in self.new], tie=False)
        unexcused = "true" if allowed is None else allowed.exceeded(first, second, self.old)
        return f"{before} and {after} and {unexcused}"

    def _is_private(self, storage: Buffer, group: Sequence[Access], *, exactly: bool) -> bool:
        """Whether each iteration reads only what it wrote itself, and nothing later reads what is left."""
        if storage not in self.accesses.declarations:
            return False
        if not exactly and not plainly_covered(self.accesses, self.old[-1], group):
            return False
        whole = accesses_of(self.sch.func)
        if storage in whole.escapes or _is_read_later(whole, storage, self.old[0]):
            return False
        if not exactly:
            return True
        depth = len(whole.declarations[storage].loops)
        for accesses, loop in ((whole, self.old[-1]), (Accesses(self.result), self.new[-1])):
            loop = next(it for access in accesses.of[storage] for it in access.loops if it.var is loop.var)
            inside = [access for access in accesses.inside(loop) if access.storage is storage]
            rounds = has_rounds(accesses, accesses.declarations[storage], loop)
            if carried_value(accesses, loop, inside, depth, rounds=rounds) is not None:
                return False
        return True

    def _refusal(self, found: Dependence) -> TircError:
        names = ", ".join(loop.var.name for loop in self.new)
        verdict = "may reverse" if found.witness is None else "reverses"
        hint = None
        if update_at(found.first) and update_at(found.second) and found.second.buffer.dtype.is_float:
            hint = "a float sum or product is reordered only over a reduce axis, and not with --strict-float"
        notes = found.notes(found.first.loops[: found.first.loops.index(self.old[-1]) + 1])
        return TircError(f"the order {names} {verdict} a dependence", notes=notes, hint=hint)


def _is_read_later(accesses: Accesses, storage: Buffer, loop: For) -> bool:
    """Whether something outside `loop` may read a value that `loop` leaves in `storage`."""
    site, depth = accesses.loop_sites[loop.var], len(accesses.declarations[storage].loops)
    for read in accesses.of[storage]:
        if read.writes or loop in read.loops:
            continue
        shared = sum(1 for outer in read.loops if outer in site.loops)
        repeats = shared > depth or any(isinstance(stmt, While) for stmt in site.path)
        if read.site.order < site.order and not repeats:
            continue
        own = read.loops[shared:]  # it may be scratch to another nest too
        if not any(
            plainly_covered(accesses, other, [it for it in accesses.inside(other) if it.storage is storage])
            for other in own
        ):
            return True
    return False
