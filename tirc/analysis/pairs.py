"""When two accesses of one storage touch the same element.

`align` puts both in the same coordinates. `separates` then tries to prove, from the digits of their
indices alone, that they meet only when a variable has the same value in both; this settles tiled
and fused loops without isl. `meeting` states the question exactly.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from math import gcd
from typing import NamedTuple

from tirc.analysis.access import Access, common_unit
from tirc.arith import ZERO, Facts, Linear
from tirc.arith.linear import Atom, Division, Product, Remainder, vars_of
from tirc.arith.sets import Instance, System
from tirc.ir import INT64, Buffer, Var
from tirc.ir.build import int_value


class Touch(NamedTuple):
    """An access in the coordinates that it shares with others."""

    facts: Facts
    indices: tuple[Linear, ...]

    @property
    def key(self) -> Hashable:
        """Equal for touches of the same elements in the same iterations, which unrolled code repeats."""
        return self.facts.points, self.indices

    @property
    def motion(self) -> tuple[Hashable, tuple[Linear, ...]]:
        """As `key`, without the constants of the indices."""
        return self.facts.points, tuple(at - at.constant for at in self.indices)


def align(accesses: Sequence[Access]) -> list[Touch]:
    """The accesses in coordinates where equal indices, and only those, mean the same memory."""
    first = accesses[0].place
    one_frame = all(access.place.frame is first.frame for access in accesses)
    stays_put = not first.start.terms  # a view that is declared in a loop may move with it
    if one_frame and stays_put and _is_one_to_one(first.frame, first.storage):
        return _recover_dimensions([Touch(access.facts, access.indices) for access in accesses])
    unit = common_unit(accesses)
    return _recover_dimensions([Touch(facts, (at,)) for facts, at in (a.flat(unit) for a in accesses)])


def _is_one_to_one(frame: Buffer, storage: Buffer) -> bool:
    """Whether distinct indices are distinct elements wherever the frame is used."""
    if frame is not storage and any(int_value(extent) is None for extent in frame.layout[1:]):
        return False  # its rows may have another length each time it is declared
    strides = [int_value(stride) for stride in frame.strides]
    if None in strides:
        return True  # of a parameter, and the call refuses an array that overlaps itself
    reach = 1
    for stride, extent in sorted(zip(strides, frame.shape, strict=False), key=lambda pair: pair[0] or 0):
        if (size := int_value(extent)) == 1:
            continue
        if stride is None or stride < reach or (size is None and stride != max(filter(None, strides))):
            return False
        reach += stride * ((size or 1) - 1)
    return True


def _recover_dimensions(touches: list[Touch]) -> list[Touch]:
    """Turns `i * n + j` back into `(i, j)` where every access has `0 <= j < n`."""
    for dimension in range(len(touches[0].indices)):
        for radix in symbolic_radices(touches, dimension):
            digits = [facts.divmod(indices[dimension], radix) for facts, indices in touches]
            if not any(
                isinstance(a, Division) and a.divisor == radix for _, low in digits for a in low.terms
            ):
                cut = [
                    Touch(facts, (*indices[:dimension], *pair, *indices[dimension + 1 :]))
                    for (facts, indices), pair in zip(touches, digits, strict=True)
                ]
                return _recover_dimensions(cut)
    return touches


def symbolic_radices(touches: list[Touch], dimension: int) -> list[Linear]:
    """The polynomials in sizes by which a dimension's index multiplies something that varies."""
    radices: dict[Linear, None] = {}
    for facts, indices in touches:
        for atom in indices[dimension].terms:
            for factor in atom.factors if isinstance(atom, Product) else ():
                if not vars_of(factor) <= facts.sizes or Linear.of(factor).volatile:
                    slope = indices[dimension].factor(factor)[0]
                    if slope.terms and slope.vars <= facts.sizes and not slope.volatile:
                        slope = slope if next(iter(slope.terms.values())) > 0 else -slope
                        unit = gcd(slope.constant, *slope.terms.values())
                        radices[slope] = radices[slope.shrunk(unit)] = None
    return list(radices)


def merge_offsets(touches: Sequence[Touch]) -> list[Touch]:
    """Fewer touches that cover `touches`: those that differ only by constants become one."""
    groups: dict[tuple[Hashable, tuple[Linear, ...]], list[Touch]] = {}
    for touch in touches:
        groups.setdefault(touch.motion, []).append(touch)
    merged = []
    for (_, moving), group in groups.items():
        facts, indices = group[0].facts, []
        for dimension, index in enumerate(moving):
            offsets = sorted({touch.indices[dimension].constant for touch in group})
            if step := gcd(*(offset - offsets[0] for offset in offsets)):
                which = Var("offset", INT64)
                facts = facts.declare(which, ZERO, Linear((offsets[-1] - offsets[0]) // step))
                index += Linear.of(which) * step
            indices.append(index + offsets[0])
        merged.append(Touch(facts, tuple(indices)))
    return merged


def separates(a: Touch, b: Touch, var: Var | None, outside: Collection[Var]) -> bool:
    """Whether `a` and `b` never meet, or only with the same `var`, when the `outside` variables agree."""
    same = agreement(a, b, outside, var)
    return same is None or var in same


def agreement(a: Touch, b: Touch, outside: Collection[Var], var: Var | None = None) -> set[Atom] | None:
    """Atoms that have one value in `a` and `b` wherever they meet, or None if they never do.

    The search may end once it has found `var`.
    """
    same: set[Atom] = set(outside)

    def is_same(atom: Atom, coefficient: int = 0) -> bool:
        return atom in same or (not Linear.of(atom).volatile and vars_of(atom) <= same)

    equations = list(zip(a.indices, b.indices, strict=True))
    remainders: list[Remainder] = []
    progress = True
    while progress:
        progress, pending, equations = False, equations, []
        for left, right in pending:
            shared = left.split(lambda atom, c: is_same(atom) and right.terms.get(atom) == c)[0]  # noqa: B023
            left, right = left - shared, right - shared
            if left == right and len(left.terms) == 1 and not left.volatile:
                (atom,) = left.terms
                same.add(atom)
                remainders += [atom] if isinstance(atom, Remainder) else []
                progress = True
            elif (digits := _split_equation(a.facts, left, b.facts, right)) is None:
                return None
            else:
                equations += digits
                progress |= len(digits) > 1
        if var in same:
            break
        for digit in list(remainders):
            above = a.facts.divide(digit.dividend, digit.divisor)
            if (
                all(map(is_same, (*above.terms, *digit.divisor.terms)))
                and b.facts.divide(digit.dividend, digit.divisor) == above
            ):
                remainders.remove(digit)
                equations.append((digit.dividend, digit.dividend))
                progress = True
    return same


def _split_equation(a: Facts, left: Linear, b: Facts, right: Linear) -> list[tuple[Linear, Linear]] | None:
    """`left == right` as its high and low digits, or as itself, or None if it cannot hold."""
    if a.lower(left) > b.upper(right) or b.lower(right) > a.upper(left):
        return None
    weights = sorted({abs(weight) for side in (left, right) for weight in side.terms.values()}, reverse=True)
    unit = 0
    for weight in weights:
        unit = gcd(unit, weight)
        (high_left, low_left), (high_right, low_right) = (
            side.split(lambda _, coefficient: abs(coefficient) >= weight)  # noqa: B023
            for side in (left, right)
        )
        # The low parts differ by a multiple of the unit, so see which multiples are within reach.
        least = -((b.upper(low_right) - a.lower(low_left)) // unit)
        most = (a.upper(low_left) - b.lower(low_right)) // unit
        if least > most:
            return None
        if least == most and weight != weights[-1]:
            carry = least * unit
            return [(high_left + carry, high_right), (low_left - carry, low_right)]
    return [] if left == right == ZERO else [(left, right)]


def meeting(a: Touch, b: Touch, outside: Collection[Var]) -> tuple[System, Instance, Instance]:
    """An instance of `a` and one of `b` that touch the same element, with the same `outside` variables."""
    system = System(outside)
    first, second = system.instance(a.facts), system.instance(b.facts)
    for left, right in zip(a.indices, b.indices, strict=True):
        system.require(f"{first.form(left)} = {second.form(right)}")
    return system, first, second


def precedes(first: Instance, second: Instance, loops: Sequence[tuple[Var, int]], tie: bool) -> str:
    """That `first` runs before `second`, given their common loops' variables and steps, outermost first.

    `tie` is whether it does so within one iteration of all those loops.
    """
    names = [(first.name(var), second.name(var))[:: 1 if step > 0 else -1] for var, step in loops]
    return ascending(names, tie=tie)


def ascending(pairs: Sequence[Sequence[str]], *, tie: bool) -> str:
    """That in the first pair of unequal terms the left one is less. It is `tie` if there is none."""
    condition = "true" if tie else "false"
    for x, y in pairs[::-1]:
        condition = f"({x} < {y} or ({x} = {y} and {condition}))"
    return condition
