"""Whether accesses may trade places: what every step that moves code has to ask.

The cheap answer comes from the digits of the indices, and isl is asked only about the pairs that remain.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from tirc.analysis.access import Access, Accesses, accesses_of, first_barrier, is_thread
from tirc.analysis.claims import Objection, judge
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
from tirc.ir import For, PrimFunc, Stmt, Var, While
from tirc.schedule.tree import Cursor


def overlap(first: Access, second: Access, level: Cursor[Stmt]) -> Dependence | None:
    """That `first` may touch an element before `second` does, in one run of the body that holds `level`."""
    fixed = level.facts.scope
    if _run_as_written(first, second, level.depth):
        return _written_before(first, second, fixed)
    left, right = align((first, second))
    return None if separates(left, right, None, fixed) else find_dependence(first, second, fixed)


def _run_as_written(a: Access, b: Access, depth: int) -> bool:
    """Whether counters and text say which is first. A `while` has no counter, and threads take turns."""
    around = [x for x, y in zip(a.site.path[depth:], b.site.path[depth:], strict=False) if x is y]
    repeats = any(isinstance(stmt, While) for stmt in (*around, a.site.stmt, b.site.stmt))
    return not repeats and not any(
        isinstance(stmt, For) and is_thread(stmt) and first_barrier(stmt.body) for stmt in around
    )


def _written_before(first: Access, second: Access, fixed: frozenset[Var]) -> Dependence | None:
    """That `first` may touch an element before `second` does, if loops run in order and `fixed` stay put."""
    left, right = align((first, second))
    same = set(fixed)
    for loop in common_loops(first, second):
        if not (
            loop.var in fixed
            or runs_once(loop, first.facts)
            or is_at_start(loop, second.facts)
            or separates(left, right, loop.var, same)
        ):
            break
        same.add(loop.var)
    else:
        if not runs_first(first, second) or separates(left, right, None, same):
            return None
    if separates(left, right, None, fixed):
        return None
    return find_dependence(first, second, fixed, lambda a, b: in_order(first, a, second, b))


def overtaken(
    accesses: Accesses, moved: Sequence[Access], staying: Sequence[Access], top: Cursor[Stmt]
) -> Dependence | None:
    """Why the `moved` accesses may not all be made in front of `top`, with a witness if one is found."""
    groups, unproved = by_storage(staying), None
    for late in moved:
        for early in groups.get(late.storage, ()):
            for found in _dependences(accesses, early, late, top):
                if found.witness is not None:
                    return found
                unproved = unproved or found
    return unproved


def _dependences(accesses: Accesses, early: Access, late: Access, top: Cursor[Stmt]) -> Iterator[Dependence]:
    if not (early.writes or late.writes):
        return
    fixed = top.facts.scope
    if found := _written_before(early, late, fixed):
        yield found
    # Threads take turns at a barrier, so the order of the loops does not say which of them is first.
    left, right = align((early, late))
    owned = {loop.var for loop in accesses.owners(late.storage)}
    for loop in common_loops(early, late):
        if not is_thread(loop) or loop.var not in accesses.synchronized or loop.var in owned:
            continue
        scope = accesses.loop_sites[loop.var].facts.scope
        interleave = early.site.barriers != late.site.barriers or loop.var in fixed
        may_meet = interleave and not separates(left, right, loop.var, scope)
        if may_meet and (found := find_dependence(early, late, scope, partial(_differ, loop.var))):
            yield found


def _differ(var: Var, first: Instance, second: Instance) -> str:
    return f"{first.name(var)} != {second.name(var)}"


def false_claim(accesses: Callable[[], Accesses], loops: Iterable[Cursor[For]]) -> Objection | None:
    """A witness against one of `loops` that does not run in order."""
    claiming = (it.stmt for it in loops if it.stmt.is_concurrent)
    return next((it for loop in claiming if (it := judge(accesses(), loop)) and it.refuted), None)


def broken_claim(before: PrimFunc, after: PrimFunc, loops: Iterable[For]) -> Objection | None:
    """A witness against one of `loops` in `after`, where there was none `before`."""
    for var in (loop.var for loop in loops if loop.is_concurrent):
        if (objection := _refutation(after, var)) and not _refutation(before, var):
            return objection
    return None


def _refutation(func: PrimFunc, var: Var) -> Objection | None:
    accesses = accesses_of(func)
    loop = accesses.loop_sites[var].stmt
    assert isinstance(loop, For)
    objection = judge(accesses, loop)
    return objection if objection is not None and objection.refuted else None


def runs_once(loop: For, facts: Facts) -> bool:
    """Whether `loop`, which `facts` are inside, has at most one iteration."""
    domain = facts.domains[loop.var]
    return domain.full and facts.nonnegative(domain.low - domain.high)


def is_at_start(loop: For, facts: Facts) -> bool:
    """Whether `facts` show that `loop` is in its first iteration."""
    ahead = (facts.index(loop.var) - facts.index(loop.start)) * (1 if loop.step > 0 else -1)
    return not ahead.volatile and facts.nonnegative(-ahead)
