"""Whether the accesses to one storage under a thread loop are a reduction that the threads may share."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import common_loops, find_dependence, runs_first
from tirc.analysis.pairs import precedes
from tirc.analysis.reduction import update_at
from tirc.arith import Linear, Test
from tirc.arith.sets import proves
from tirc.ir import For, Stmt, Store, Var, While
from tirc.ir.build import int_value
from tirc.passes.gpu.independence import InOrder


def updates_in(accesses: Accesses, loop: For, group: Sequence[Access], *, strict_float: bool) -> set[Stmt]:
    """The stores of `group` that update an element for all the threads, if the rest only initialise it."""
    site = accesses.loop_sites[loop.var]
    updates = [it for it in group if it.writes and update_at(it)]
    for access in updates:
        forms = (*access.indices, access.place.start)
        if any(form.volatile or loop.var in form.vars for form in forms):
            return set()
        moving = frozenset().union(*(form.vars for form in forms))
        rounds = [it for it in access.loops[len(site.loops) :] if it.var not in moving]
        if not may_reorder(access, rounds):
            return set()
        if strict_float and not may_reorder(access, rounds, strict_float=True):
            raise InOrder([loop], "--strict-float keeps the order of its terms")
    is_reduction = is_started_first(group, [loop.var], site.facts.scope)
    return {it.site.stmt for it in updates} if is_reduction else set()


def may_reorder(update: Access, loops: Sequence[For], *, strict_float: bool = False) -> bool:
    """Whether the terms that `update` gets from the iterations of `loops` may come in any order."""
    found = update_at(update)
    is_licensed = not strict_float and all(it.reduces or _runs_once(it) for it in loops)
    return found is not None and (found.is_exact or is_licensed)


def _runs_once(loop: For) -> bool:
    return (int_value(loop.start), int_value(loop.stop)) == (0, 1)


def is_started_first(group: Sequence[Access], threads: Collection[Var], same: frozenset[Var]) -> bool:
    """Whether `group` is updates of one kind, and stores that the first of `threads` makes before them."""
    found = [(access, update_at(access)) for access in group]
    updates = [access for access, update in found if update and access.writes]
    starts = [access for access, update in found if not update]
    if len({(update.op, access.place.frame) for access, update in found if update}) != 1:
        return False
    for start in starts:
        own = [it.var for it in start.loops if it.var in threads]
        if not isinstance(start.node, Store) or len(own) < len(threads):
            return False
        if not all(proves(start.facts, Test(Linear.of(var), "==")) for var in own):
            return False
    return not any(_may_precede(a, b, threads, same) for a in updates for b in starts)


def _may_precede(update: Access, start: Access, threads: Collection[Var], same: frozenset[Var]) -> bool:
    """Whether it may do so when the `threads` run side by side."""
    loops = [(it.var, it.step) for it in common_loops(update, start) if it.var not in {*threads, *same}]
    is_repeated = any(isinstance(it, While) for it in start.site.path)
    tie = is_repeated or runs_first(update, start)
    return find_dependence(update, start, same, lambda a, b: precedes(a, b, loops, tie)) is not None
