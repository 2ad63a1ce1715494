"""The part of one dimension that some indices stay within: a side of a box, or a comb with gaps.

Both move with the variables in scope at a given place, and both heed the guards around each index.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import gcd
from typing import Final, NamedTuple

from tirc.analysis.access import Access
from tirc.analysis.footprint import Comb, Digit, footprint, is_plain
from tirc.arith import ONE, ZERO, Facts, Linear
from tirc.arith.algebra import evaluate
from tirc.arith.linear import Product, Remainder, forms_in, vars_of
from tirc.ir import Var

#: An index, and the facts at whose points it is used.
Index = tuple[Facts, Linear]

#: What a symbolic size is taken to be, in deciding which of two counts is smaller.
_TYPICAL_SIZE: Final = 4096
_MAX_ANCHORS: Final = 4
_MAX_STRIDES: Final = 8
_MAX_CUTS: Final = 5  # one within another


class Side(NamedTuple):
    """`range(start, start + extent)` in one dimension of a box."""

    start: Linear
    extent: Linear


def tile(accesses: Sequence[Access], dimension: int, facts: Facts) -> Side:
    """The shortest side of constant length that holds `dimension` of each access.

    Its start moves with the variables in scope at `facts`, and may lie before the buffer's own.
    """
    return _constant_sides(_distinct((it.facts, it.indices[dimension]) for it in accesses), facts)[0]


def packed(indices: Iterable[Index], outer: Facts) -> Comb:
    """A small comb that holds each index. Its base moves with `outer`, and its count only with sizes."""
    distinct = _distinct((facts, in_steps(index, facts)) for facts, index in indices)
    # A side that stays put may be the shortest, yet hide the gaps that show in one that moves.
    shortest, *others = _sides(distinct, outer)
    tried = [shortest] if shortest.start.terms else [shortest, *others[:1]]
    return min(
        (_without_gaps(distinct, side, outer) for side in tried), key=lambda it: typical(it.count, outer)
    )


def spanning(start: Linear, extent: Linear) -> Comb:
    """The comb without gaps."""
    return Comb(start, () if extent == ONE else (Digit(1, extent),))


def typical(count: Linear, facts: Facts) -> int:
    """About the most that `count` is, with sizes that are fairly large.

    A count that those do not decide is taken for a size itself: its bound may be only that of its type.
    """
    if not count.terms:
        return count.constant
    bound = facts.greatest(count, facts.domains.keys() - facts.sizes)
    intervals = {var: facts.interval(var) for var in bound.vars & facts.sizes}
    sizes = {var: min(max(_TYPICAL_SIZE, low), high) for var, (low, high) in intervals.items()}
    value = evaluate(bound, sizes)
    return min(_TYPICAL_SIZE if value is None else value, facts.upper(count))


def is_affine(index: Linear) -> bool:
    """Whether no term of `index` is a product, so that what is proved of it can be proved of its parts."""
    return not any(isinstance(atom, Product) for atom in index.terms)


def in_steps(index: Linear, facts: Facts) -> Linear:
    """`index` with each loop that has a step written as its start plus so many steps."""
    for var, weight in list(index.terms.items()):
        if isinstance(var, Var) and (domain := facts.domains.get(var)) and abs(domain.step) > 1:
            first, step = domain.low if domain.step > 0 else domain.high, abs(domain.step)
            if is_plain(first):
                moved = Linear.of(var) - first
                index += (facts.divide(moved, step) * step - moved) * weight
    return index


def _distinct(indices: Iterable[Index]) -> list[Index]:
    return list(dict.fromkeys(indices))


# Sides


def _constant_sides(indices: Sequence[Index], outer: Facts) -> list[Side]:
    """One that stays put, and one that moves with each index, shortest first."""
    outside = outer.scope
    anchors = dict.fromkeys([ZERO, *(_anchor(index, facts, outside) for facts, index in indices)])
    sides = []
    for anchor in list(anchors)[:_MAX_ANCHORS]:
        lows, highs = zip(*(facts.bounds(index - anchor) for facts, index in indices), strict=True)
        sides.append(Side(anchor + min(lows), Linear(max(max(highs) - min(lows) + 1, 1))))
    return sorted(sides, key=lambda side: side.extent.constant)


def _anchor(index: Linear, facts: Facts, outside: frozenset[Var]) -> Linear:
    """The part of `index` that the `outside` variables decide."""
    least = facts.least(index, (facts.domains.keys() | index.vars) - outside)
    return least.split(lambda atom, _: vars_of(atom) <= outside and is_plain(Linear.of(atom)))[0]


def _sides(indices: Sequence[Index], outer: Facts) -> list[Side]:
    """The constant sides, or one whose length depends on sizes if that is shorter."""
    sides = _constant_sides(indices, outer)
    length = sides[0].extent.constant
    if outer.sizes and length > _TYPICAL_SIZE and all(is_affine(index) for _, index in indices):
        comb = footprint(indices, outer, outer.scope)
        extent = outer.greatest(comb.last - comb.base + 1, outer.domains.keys() - outer.sizes)
        if is_plain(extent) and extent.vars <= outer.sizes and typical(extent, outer) < length:
            return [Side(comb.base, outer.extreme("max", extent, ZERO))]
    return sides


# Gaps


def _without_gaps(indices: Sequence[Index], side: Side, outer: Facts, cuts_left: int = _MAX_CUTS) -> Comb:
    """Cuts `side` at the stride that leaves out most, and then packs what is above and below that."""
    start, extent = side
    if not cuts_left or (extent.value is not None and extent.value <= 2):
        return spanning(start, extent)
    offsets = [(facts, index - start) for facts, index in indices]
    runs = _runs(offsets)
    cuts = [cut for stride in _strides(offsets, runs) if (cut := _cut(runs, stride)) is not None]
    if not cuts:
        return spanning(start, extent)
    stride, phase, _ = min(cuts, key=lambda cut: cut.width / cut.stride)
    digits = [(facts, *facts.divmod(offset - phase, stride)) for facts, offset in offsets]
    high = _distinct((facts, above) for facts, above, _ in digits)
    low = _distinct((facts, below) for facts, _, below in digits)
    coarse, fine = (_without_gaps(part, _sides(part, outer)[0], outer, cuts_left - 1) for part in (high, low))
    scaled = [Digit(unit * stride, count) for unit, count in coarse.digits]
    comb = Comb(start + phase + coarse.base * stride + fine.base, (*fine.digits, *scaled))
    fits = outer.nonnegative(fine.base - fine.last + stride - 1)  # its last tooth may be partly unused
    return comb if fits and typical(comb.count, outer) < typical(extent, outer) else spanning(start, extent)


#: For what moves in an index and its facts, the constants that are added to it.
_Runs = dict[Index, list[int]]


def _runs(offsets: Sequence[Index]) -> _Runs:
    runs: _Runs = {}
    for facts, offset in offsets:
        runs.setdefault((facts, offset - offset.constant), []).append(offset.constant)
    return runs


def _strides(offsets: Sequence[Index], runs: _Runs) -> list[int]:
    """The strides worth trying: of terms, between constants, and those that guards take remainders by."""
    constants = sorted({offset.constant for _, offset in offsets})
    weights = {abs(weight) for _, moving in runs for weight in moving.terms.values()}
    gaps = {b - a for a, b in pairwise(constants)}
    widest = max(gaps, default=0)
    starts = [constants[0], *(b for a, b in pairwise(constants) if 2 * (b - a) > widest)]  # of clusters
    periods = {b - a for a, b in pairwise(starts)}
    divisors = {
        atom.divisor.value or 1
        for facts in {facts: None for facts, _ in runs}
        for guard in facts.guards
        for form in forms_in(guard)
        for atom in form.terms
        if isinstance(atom, Remainder)
    }
    groups = ({gcd(*weights, *gaps)}, weights, divisors, periods)
    ordered = dict.fromkeys(stride for group in groups for stride in sorted(group, reverse=True))
    return [stride for stride in ordered if stride > 1][:_MAX_STRIDES]


class _Cut(NamedTuple):
    """Each value, less `phase`, leaves a remainder by `stride` that is below `width`."""

    stride: int
    phase: int
    width: int


def _cut(runs: _Runs, stride: int) -> _Cut | None:
    """The narrowest cut at `stride` that is found, if it leaves a gap."""
    arcs, guarded = [], []
    for (facts, moving), constants in runs.items():
        rest = moving.split(lambda _, weight: weight % stride == 0)[1]
        ranges = [facts.bounds(rest + constant) for constant in constants]
        if ranges[0][1] - ranges[0][0] + 1 < stride:
            arcs += [(low % stride, high - low + 1) for low, high in ranges]
        elif facts.guards:
            guarded += [(facts, moving + constant) for constant in constants]
        else:
            return None
    phase = _after_widest_gap(sorted(arcs), stride) if arcs else 0
    width = max(((start - phase) % stride + length for start, length in arcs), default=0)
    for facts, value in guarded:
        if width < stride:
            width = max(width, facts.upper(facts.modulo(value - phase, stride)) + 1)
    return _Cut(stride, phase - stride if phase else 0, width) if width < stride else None


def _after_widest_gap(arcs: Sequence[tuple[int, int]], circle: int) -> int:
    """The start of the arc that has most room before it. Arcs are starts and lengths, in order."""
    reached = max(start + length for start, length in arcs) - circle
    gaps = []
    for start, length in arcs:
        gaps.append((start - reached, -start))
        reached = max(reached, start + length)
    return -max(gaps)[1]
