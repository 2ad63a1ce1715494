"""Dependences: pairs of accesses that touch the same element, of which at least one writes it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from tirc.analysis.access import WORLD, Access, Accesses
from tirc.analysis.pairs import align, meeting, merge_offsets, precedes, separates
from tirc.analysis.scope import trip_count
from tirc.arith import Facts
from tirc.arith.algebra import evaluate
from tirc.arith.sets import Instance
from tirc.errors import Diagnostic, note
from tirc.ir import Buffer, For, Var

#: Past this many pairs of distinct accesses to one storage, a dependence is assumed.
_MAX_PAIRS: Final = 20_000
_FEW_ACCESSES: Final = 6

#: The values of the variables at one execution of an access.
Iteration = Mapping[Var, int]


class Dependence(NamedTuple):
    """`first` may touch an element before `second` does. With a `witness` it does, in those iterations."""

    first: Access
    second: Access
    witness: tuple[Iteration, Iteration] | None = None

    def notes(self, loops: Sequence[For]) -> tuple[Diagnostic, ...]:
        """The dependence in words, with iterations named by `loops`."""
        first, second = self.first, self.second
        if first.storage is WORLD:
            return (note("this may touch memory or state that tirc cannot see", second.node.span),)
        earlier, later = ("writes" if access.writes else "reads" for access in (first, second))
        if self.witness is None:
            name = second.buffer.name
            head = f"this may {later[:-1]} an element of {name} that another iteration {earlier}"
            tail = f"the other iteration {earlier} {first.buffer.name} here"
        else:
            before, after = (describe_iteration(values, loops) for values in self.witness)
            element = describe_element(second, self.witness[1])
            head = f"iteration {after} {later} {element}, which iteration {before} {earlier}"
            tail = f"iteration {before} {earlier} it here"
            if sizes := describe_sizes(second.facts, self.witness[1]):
                head += f" ({sizes})"
        if first.node is second.node:
            return (note(head, second.node.span),)
        return note(head, second.node.span), note(tail, first.node.span)


def describe_iteration(values: Iteration, loops: Iterable[For]) -> str:
    return ", ".join(f"{loop.var.name}={values[loop.var]}" for loop in loops if loop.var in values)


def describe_sizes(facts: Facts, values: Iteration) -> str:
    """Such as "with n=2", or nothing if the function has no sizes."""
    # A witness is the least point, so a parameter that nothing constrains is at the bottom of its type.
    chosen = {var: value for var, value in values.items() if not value == var.dtype.limits[0] < 0}
    sizes = [f"{var.name}={value}" for var, value in chosen.items() if var in facts.sizes]
    return f"with {', '.join(sizes)}" if sizes else ""


def describe_element(access: Access, values: Iteration) -> str:
    indices = [evaluate(index, values) for index in access.indices]
    name = access.place.frame.name
    return f"an element of {name}" if None in indices else f"{name}[{', '.join(map(str, indices)) or '()'}]"


def common_loops(a: Access, b: Access) -> tuple[For, ...]:
    return tuple(x for x, y in zip(a.loops, b.loops, strict=False) if x.var is y.var)


def runs_first(a: Access, b: Access) -> bool:
    """Whether `a` comes before `b` within one iteration of their common loops."""
    return (a.site.order, a.writes) < (b.site.order, b.writes)


def in_order(a: Access, first: Instance, b: Access, second: Instance) -> str:
    """That the instance `first` of `a` runs before the instance `second` of `b`."""
    return precedes(first, second, [(loop.var, loop.step) for loop in common_loops(a, b)], runs_first(a, b))


def by_storage(accesses: Iterable[Access]) -> dict[Buffer, list[Access]]:
    groups: dict[Buffer, list[Access]] = {}
    for access in accesses:
        groups.setdefault(access.storage, []).append(access)
    return groups


def clashes(firsts: Iterable[Access], seconds: Iterable[Access]) -> Iterator[tuple[Access, Access]]:
    """The pairs of one storage in which at least one writes."""
    groups = by_storage(seconds)
    return ((a, b) for a in firsts for b in groups.get(a.storage, ()) if a.writes or b.writes)


def find_dependence(
    a: Access, b: Access, outside: frozenset[Var], related: Callable[[Instance, Instance], str] | None = None
) -> Dependence | None:
    """A dependence from an instance of `a` to one of `b` that are `related`, unless none is proved."""
    left, right = align((a, b))
    system, first, second = meeting(left, right, outside)
    if related is not None:
        system.require(related(first, second))
    if system.is_empty():
        return None
    point = system.first_point() if system.witnesses and a.certain and b.certain else None
    return Dependence(a, b, None if point is None else (first.values(point), second.values(point)))


def suspects(
    accesses: Accesses, loop: For, group: Sequence[Access], outside: frozenset[Var] | None = None
) -> Iterator[tuple[Access, Access]]:
    """The pairs in `group`, all of one storage, that ranges cannot keep apart across iterations of `loop`."""
    if not any(access.writes for access in group):
        return
    facts = accesses.loop_sites[loop.var].facts
    if facts.upper(trip_count(loop, facts)) <= 1:
        return
    outside = facts.scope if outside is None else outside
    pairs = list(zip(group, align(group), strict=True))
    if len(group) > _FEW_ACCESSES:  # unrolled code is settled in one go
        merged = merge_offsets([touch for _, touch in pairs])
        if len(merged) <= _FEW_ACCESSES and all(
            separates(a, b, loop.var, outside) for a in merged for b in merged
        ):
            return
    kinds: dict[Hashable, int] = {}
    numbers = [kinds.setdefault(touch.key, len(kinds)) for _, touch in pairs]
    settled: dict[tuple[int, int], bool] = {}
    for position, (a, left) in enumerate(pairs):
        if a.writes:
            for other, (b, right) in enumerate(pairs):
                if not b.writes or other >= position:
                    key = numbers[position], numbers[other]
                    if key not in settled:
                        settled[key] = len(settled) < _MAX_PAIRS and separates(left, right, loop.var, outside)
                    if not settled[key]:
                        yield a, b


def carried_by(
    accesses: Accesses,
    loop: For,
    group: Sequence[Access],
    excused: Callable[[Access, Access], bool] = lambda a, b: False,
    outside: frozenset[Var] | None = None,
) -> Dependence | None:
    """A dependence within `group` between two iterations of `loop`, with a witness if one is found.

    The two agree on the variables `outside`, which by default are all that the loop has around it.
    """
    outside = accesses.loop_sites[loop.var].facts.scope if outside is None else outside

    def earlier(first: Instance, second: Instance) -> str:
        return precedes(first, second, [(loop.var, loop.step)], tie=False)

    unproved: list[Dependence] = []
    asked: set[Hashable] = set()
    for a, b in suspects(accesses, loop, group, outside):
        key = tuple((it.place, it.facts.points, it.indices, it.certain) for it in (a, b))
        if key in asked or excused(a, b):
            continue
        asked.add(key)
        if len(unproved) > 8 or len(asked) > _MAX_PAIRS // 20:
            return unproved[0] if unproved else Dependence(a, b)
        for first, second in ((a, b),) if a is b else ((a, b), (b, a)):
            if (found := find_dependence(first, second, outside, earlier)) is not None:
                if found.witness is not None:
                    return found
                unproved.append(found)
    return unproved[0] if unproved else None


def shared_between_iterations(accesses: Accesses, loop: For) -> dict[Buffer, list[Access]]:
    """The accesses inside `loop`, by storage, to memory that outlives an iteration."""
    groups = by_storage(accesses.inside(loop))
    return {
        storage: group
        for storage, group in groups.items()
        if not any(owner.var is loop.var for owner in accesses.owners(storage))
    }


def obstacle(accesses: Accesses, loop: For) -> Dependence | None:
    """Why the iterations of `loop`, as it stands, may not run in any order; None if they may."""
    groups = shared_between_iterations(accesses, loop).values()
    return next(filter(None, (carried_by(accesses, loop, group) for group in groups)), None)
