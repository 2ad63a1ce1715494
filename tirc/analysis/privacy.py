"""Whether a temporary is private to the iterations of a loop: no value passes from one to another.

That holds if each read follows a write of its element in the same iteration, or if no other
iteration has written the element before.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from tirc.analysis.access import Access, Accesses, Site
from tirc.analysis.dependence import Dependence, common_loops, in_order, runs_first, suspects
from tirc.analysis.image import plainly_reaches
from tirc.analysis.pairs import Touch, align, meeting, precedes
from tirc.arith import Facts
from tirc.arith.sets import Instance, System, first_point, solve
from tirc.ir import For, Var, While


def has_rounds(accesses: Accesses, since: Site, loop: For) -> bool:
    """Whether a `while` that comes after or inside `since` runs `loop` again, with the same variables."""
    return any(isinstance(stmt, While) for stmt in accesses.loop_sites[loop.var].path[len(since.path) :])


def plainly_disjoint(accesses: Accesses, loop: For, group: Sequence[Access]) -> bool:
    """Whether ranges show that different iterations touch different elements."""
    return next(suspects(accesses, loop, group), None) is None


def plainly_covered(accesses: Accesses, loop: For, group: Sequence[Access]) -> bool:
    """Whether ranges show that each read lies in a box which the same iteration has filled."""
    if loop.var in accesses.synchronized:
        return False
    pairs = _distinct(group)
    entry = accesses.loop_sites[loop.var].facts
    writes = [(access, touch) for access, touch in pairs if _surely_writes(access, entry)]
    return all(
        access.writes or any(_covers(accesses, write, filled, access, touch) for write, filled in writes)
        for access, touch in pairs
    )


def _distinct(group: Sequence[Access]) -> list[tuple[Access, Touch]]:
    """Of like accesses only the first: that write covers the most, and that read has the least cover."""
    firsts: dict[Hashable, tuple[Access, Touch]] = {}
    for access, touch in zip(group, align(group), strict=True):
        firsts.setdefault((touch.key, access.writes, access.certain, access.loops), (access, touch))
    return list(firsts.values())


def _surely_writes(access: Access, entry: Facts) -> bool:
    """Whether, in a loop with the facts `entry` before it, the guards alone say when `access` writes."""
    return access.writes and access.certain and access.facts.doubts == entry.forget_memory().doubts


def _covers(accesses: Accesses, write: Access, filled: Touch, read: Access, touch: Touch) -> bool:
    if not runs_first(write, read):
        return False
    shared = common_loops(write, read)
    outside = accesses.loop_sites[shared[-1].var].facts.scope | {shared[-1].var}
    return plainly_reaches(filled, touch, outside)


def carried_value(
    accesses: Accesses, loop: For, group: Sequence[Access], depth: int = 0, *, rounds: bool = False
) -> Dependence | None:
    """A write in `group` whose value a later iteration of `loop` may read; None if there is none.

    The writer may also be an earlier iteration of a loop around `loop`, from `depth` inwards. With
    the depth of `loop` itself, the question is only about that loop. With `rounds`, the writer may be
    any iteration at all, in an earlier round of a `while`.
    """
    site = accesses.loop_sites[loop.var]
    around = (*site.loops[depth:], loop)
    outside = accesses.loop_sites[around[0].var].facts.scope
    pairs = _distinct(group)
    covering = (
        []
        if loop.var in accesses.synchronized
        else [pair for pair in pairs if _surely_writes(pair[0], site.facts)]
    )
    unproved = None
    conclusive = not rounds and len(covering) == sum(access.writes for access, _ in pairs)
    for read, touch in pairs:
        if read.writes or any(_covers(accesses, write, filled, read, touch) for write, filled in covering):
            continue
        for write, source in pairs:
            if write.writes:
                system, first, second = meeting(source, touch, outside)
                if not rounds:
                    system.require(precedes(first, second, [(it.var, it.step) for it in around], tie=False))
                found = _unless_rewritten(
                    system, (write, first), (read, second, touch), covering, site.facts.scope | {loop.var}
                )
                if found is not None and found.witness is not None and conclusive:
                    return found
                unproved = unproved or (found and Dependence(write, read))
    return unproved


def _unless_rewritten(
    system: System,
    source: tuple[Access, Instance],
    target: tuple[Access, Instance, Touch],
    covering: list[tuple[Access, Touch]],
    iteration: frozenset[Var],
) -> Dependence | None:
    """The dependence that `system` describes, but for reads that follow a write in their own iteration."""
    (write, first), (read, second, touch) = source, target
    running = [var for var, domain in touch.facts.domains.items() if domain.full]
    reader = [second.name(var) for var in running]
    covers, exact = [], system.witnesses and write.certain and read.certain
    for other, filled in covering:
        cover, earlier, later = meeting(filled, touch, iteration)
        cover.require(in_order(other, earlier, read, later))
        if cover.exact:
            covers.append((cover, [later.name(var) for var in running]))
        exact &= cover.exact

    def exposed() -> Dependence | None:
        reads = system.to_set(reader)
        for cover, names in covers:
            reads = reads.subtract(cover.to_set(names))
        if (at := first_point(reads, reader)) is None:
            return None
        if not exact:
            return Dependence(write, read)
        for name, value in at.items():
            system.require(f"{name} = {value}")
        point = first_point(system.to_set(), system.unknowns)
        return Dependence(write, read, None if point is None else (first.values(point), second.values(point)))

    answer = solve(lambda: (exposed(),))
    return Dependence(write, read) if answer is None else answer[0]
