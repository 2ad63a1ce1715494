"""Offsets for tensors whose lifetimes may have holes, and whose sizes may be known only at the call.

Constant sizes go to the packer. Symbolic ones are packed at typical values, and keep that order from
bottom to top: each lies above the ends of those below it, term by term, which holds for any sizes and is
exact if all grow in proportion.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Final, NamedTuple

from tirc.analysis.graph.lifetimes import Pieces
from tirc.arith import ZERO, Facts, Linear
from tirc.arith.linear import Atom, Extreme, Quotient
from tirc.packing import Block, lower_bound
from tirc.packing.greedy import lowest_free
from tirc.packing.problem import height_of
from tirc.passes.planning.planner import pack_once

#: Holes are looked into if the lifetimes come to no more than this many steps in all.
_MAX_STEPS: Final = 200_000


class Tenant(NamedTuple):
    pieces: Pieces  # at least one
    size: Linear  # not negative
    align: int


class Placement(NamedTuple):
    offsets: list[Linear]
    height: Linear
    floor: int  # no placement of constant sizes is lower; 0 if that is not known


def place(
    tenants: Sequence[Tenant], facts: Facts, typical: Callable[[Linear], int], capacity: int | None
) -> Placement:
    sizes = [typical(it.size) for it in tenants]
    blocks = tuple(
        Block(it.pieces[0][0], it.pieces[-1][1], size + -size % it.align, it.align)
        for it, size in zip(tenants, sizes, strict=True)
    )
    is_static = not any(it.size.terms for it in tenants)
    packing = pack_once(blocks, capacity if is_static else None)
    offsets, floor = packing.offsets, packing.floor
    if any(len(it.pieces) > 1 for it in tenants):
        floor = lower_bound(
            [Block(*piece, b.size) for it, b in zip(tenants, blocks, strict=True) for piece in it.pieces]
        )
        if packing.height > floor and sum(block.stop - block.start for block in blocks) <= _MAX_STEPS:
            tried = [offsets, *(_into_holes(tenants, blocks, key) for key in _orders(blocks, offsets))]
            offsets = min(tried, key=lambda it: height_of(blocks, it))
    if is_static:
        return Placement([Linear(offset) for offset in offsets], Linear(height_of(blocks, offsets)), floor)
    return _stack(tenants, sorted(range(len(tenants)), key=offsets.__getitem__), facts)


def _orders(blocks: Sequence[Block], offsets: Sequence[int]) -> list[list[int]]:
    keys = [-it.size for it in blocks], offsets, [it.start for it in blocks]
    return [sorted(range(len(blocks)), key=key.__getitem__) for key in keys]


def _into_holes(tenants: Sequence[Tenant], blocks: Sequence[Block], order: Iterable[int]) -> tuple[int, ...]:
    """Each at the lowest offset that is free whenever it is alive."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(max(block.stop for block in blocks))]
    offsets = [0] * len(blocks)
    for number in order:
        steps = [step for start, stop in tenants[number].pieces for step in taken[start:stop]]
        offsets[number] = at = lowest_free(blocks[number], set[tuple[int, int]]().union(*steps))
        for step in steps:
            step.append((at, at + blocks[number].size))
    return tuple(offsets)


def _stack(tenants: Sequence[Tenant], order: Iterable[int], facts: Facts) -> Placement:
    """A size that may not be a multiple of the unit gets a unit more, so that offsets can round down."""
    unit = max(it.align for it in tenants)
    ends = [ZERO]
    skyline = [0] * max(it.pieces[-1][1] for it in tenants)  # at each time, the highest of `ends`
    offsets = [ZERO] * len(tenants)
    for number in order:
        pieces, size, _ = tenants[number]
        below = sorted({top for start, stop in pieces for top in set(skyline[start:stop])})
        base = _termwise_most(ends[top] for top in below)
        size = _rising(size, facts)
        slack = (
            -size.constant % unit if _divides(unit, size - size.constant) else unit - size.constant % -unit
        )
        ends.append(base + size + slack)
        for start, stop in pieces:
            skyline[start:stop] = [len(ends) - 1] * (stop - start)
        offsets[number] = base if _divides(unit, base) else Linear.of(Quotient(base, Linear(unit))) * unit
    return Placement(offsets, _termwise_most(ends), 0)


def _divides(unit: int, form: Linear) -> bool:
    return not any(n % unit for n in (form.constant, *form.terms.values()))


def _rising(size: Linear, facts: Facts) -> Linear:
    """No less than `size`, with only positive multiples of atoms that are not negative."""
    if not all(facts.nonnegative(Linear.of(atom)) for atom in size.terms):
        return Linear.of(Extreme("max", size, ZERO))
    return Linear(max(size.constant, 0), {atom: n for atom, n in size.terms.items() if n > 0})


def _termwise_most(forms: Iterable[Linear]) -> Linear:
    constant, terms = 0, dict[Atom, int]()
    for form in forms:
        constant = max(constant, form.constant)
        terms.update((atom, max(n, terms.get(atom, 0))) for atom, n in form.terms.items())
    return Linear(constant, terms)
