"""Whether some of a loop's accesses may all be made before the loop, in the order that they have now."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tirc.analysis.access import Access, Accesses, is_thread
from tirc.analysis.dependence import (
    Dependence,
    by_storage,
    common_loops,
    find_dependence,
    in_order,
    runs_first,
)
from tirc.analysis.pairs import align, separates
from tirc.arith import Facts
from tirc.arith.sets import Instance
from tirc.ir import For, Stmt, Var
from tirc.schedule.tree import Cursor, only


def overtaken(
    accesses: Accesses, moved: Sequence[Access], staying: Sequence[Access], top: Cursor[Stmt]
) -> Dependence | None:
    """A dependence from one of `staying` to one of `moved`, all in `top`, with a witness if one is found."""
    outside, depth = top.facts.scope, len(only(For, top.path[:-1]))
    groups = by_storage(staying)
    unproved = None
    for late in moved:
        for early in groups.get(late.storage, ()):
            for found in _dependences(accesses, early, late, outside, depth):
                if found.witness is not None:
                    return found
                unproved = unproved or found
    return unproved


def _dependences(
    accesses: Accesses, early: Access, late: Access, outside: frozenset[Var], depth: int
) -> Iterator[Dependence]:
    if not (early.writes or late.writes):
        return
    loops = common_loops(early, late)
    if not _plainly_first(late, early, loops[depth:], outside):
        ordered = partial(_in_order, early, late)
        if found := find_dependence(early, late, outside, ordered):
            yield found
    # Threads take turns at a barrier, so the order of the loops does not say which of them is first.
    left, right = align((early, late))
    owned = {loop.var for loop in accesses.owners(late.storage)}
    for position, loop in enumerate(loops):
        if not is_thread(loop) or loop.var not in accesses.synchronized or loop.var in owned:
            continue
        scope = accesses.loop_sites[loop.var].facts.scope
        interleave = early.site.barriers != late.site.barriers or position < depth
        may_meet = interleave and not separates(left, right, loop.var, scope)
        if may_meet and (found := find_dependence(early, late, scope, partial(_differ, loop.var))):
            yield found


def _in_order(early: Access, late: Access, first: Instance, second: Instance) -> str:
    return in_order(early, first, late, second)


def _differ(var: Var, first: Instance, second: Instance) -> str:
    return f"{first.name(var)} != {second.name(var)}"


def _plainly_first(a: Access, b: Access, loops: Sequence[For], outside: frozenset[Var]) -> bool:
    """Whether ranges show that `b` never touches an element before `a` does."""
    left, right = align((a, b))
    for loop in loops:
        if not (is_at_start(loop, a.facts) or separates(left, right, loop.var, outside)):
            return False
        outside |= {loop.var}
    return runs_first(a, b) or separates(left, right, None, outside)


def is_at_start(loop: For, facts: Facts) -> bool:
    """Whether `facts` show that `loop` is in its first iteration."""
    ahead = (facts.index(loop.var) - facts.index(loop.start)) * (1 if loop.step > 0 else -1)
    return not ahead.volatile and facts.nonnegative(-ahead)
