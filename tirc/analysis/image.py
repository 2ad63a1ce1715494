"""Exactly which points some indices reach as their loops run, as a condition on the point.

A tiled or fused nest with guards at its edges reaches a box of combs, which needs no isl. For anything
else isl eliminates the loop variables, and its answer is turned back into a formula.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import TYPE_CHECKING

from tirc.analysis.access import Access
from tirc.analysis.dependence import in_order
from tirc.analysis.footprint import Comb, Digit, is_plain, merged, progressions
from tirc.analysis.pairs import Touch, align
from tirc.arith import ZERO, Facts, Formula, Linear, Test
from tirc.arith.linear import Atom, Remainder, factors_of, forms_in, junction, vars_of
from tirc.arith.ranges import long_division
from tirc.arith.sets import Instance, System, proves, solve
from tirc.ir import Var

if TYPE_CHECKING:
    import islpy


def image(
    source: Touch,
    point: Touch,
    fixed: frozenset[Var],
    related: Callable[[Instance, Instance], str] | None = None,
) -> Formula | None:
    """That an instance of `source` has the indices of `point`, and the same `fixed` variables.

    The formula is in the variables of `point`, and None if the exact one is not known. The guards of
    `source` are taken to decide whether it is reached; its `doubts` are the caller's concern.
    """
    is_boxed = related is None and all(map(is_plain, source.indices))
    formula = _box_image(source, point, fixed) if is_boxed else None
    if formula is None:
        formula = _eliminated(source, point, fixed, related)
    if formula is None and related is None:
        formula = _rejoined_image(source, point, fixed)
    return None if formula is None else point.facts.reduce(formula)


def covers(write: Access, read: Access, outer: Facts, *, in_time: bool = False) -> bool:
    """Whether `write` surely stores to all that `read` touches, during one visit to the place of `outer`.

    With `in_time`, each element must be stored before it is read.
    """
    if not write.certain or write.facts.doubts > outer.doubts:
        return False
    source, point = align((write, read))
    reached = image(
        source, point, outer.scope, (lambda a, b: in_order(write, a, read, b)) if in_time else None
    )
    return reached is not None and proves(point.facts, reached)


def plainly_reaches(source: Touch, point: Touch, fixed: frozenset[Var]) -> bool:
    """Whether ranges alone show that `point` always lies in the `image` of `source`."""
    for index, value in zip(source.indices, point.indices, strict=True):
        (low, high), (least, most) = source.facts.plain_bounds(index), point.facts.plain_bounds(value)
        if high < least or most < low:  # as for most pairs in unrolled code
            return False
    formula = _box_image(source, point, fixed)
    return formula is not None and point.facts.reduce(formula) is True


# Boxes


def _box_image(source: Touch, point: Touch, fixed: frozenset[Var]) -> Formula | None:
    """The `image` where it needs no isl, and otherwise None."""
    facts = source.facts
    running = {var: domain for var, domain in facts.domains.items() if var not in fixed and domain.full}
    moving = [_moving(index, fixed) for index in source.indices]
    if not (
        all(map(_is_steady, source.indices))
        and all((it.low.vars | it.high.vars) <= fixed for it in running.values())
        and _are_independent(
            [_runner(it, fixed) for part in moving for it in part.terms], list(running), facts
        )
    ):
        return None
    # These come first, since they may be what keeps a divisor in the others from being zero.
    settled = [it for it in facts.guards if all(_is_steady(f) and f.vars <= fixed for f in forms_in(it))]
    tests = [*settled, *(Test(domain.high - domain.low) for domain in running.values())]
    for index, value in zip(source.indices, point.indices, strict=True):
        if (comb := _exact_comb(index, facts, fixed)) is None:
            return None
        tests.append(comb.holds(value, point.facts))
    idle = [var for var in running if not any(var in part.vars for part in moving)]
    for guard in (it for it in facts.guards if it not in settled):
        if not isinstance(guard, Test) or guard.form.volatile:
            return None
        if not (test := _at_first(guard, idle, facts, fixed) or _on_point(guard, source, point, fixed)):
            return None
        tests.append(test)
    return junction("and", tests)


def _is_steady(form: Linear) -> bool:
    return not form.volatile


def _moving(form: Linear, fixed: frozenset[Var]) -> Linear:
    return form.split(lambda atom, _: not vars_of(atom) <= fixed)[0]


def _runner(atom: Atom, fixed: frozenset[Var]) -> Atom:
    """The one factor of `atom` that moves, or `atom` itself."""
    moving = [factor for factor in factors_of(atom) if not vars_of(factor) <= fixed]
    return moving[0] if len(moving) == 1 else atom


def _exact_comb(index: Linear, facts: Facts, fixed: frozenset[Var]) -> Comb | None:
    """The values of `index`, whose terms are independent. A symbolic stride must leave no gap."""
    scaled, rest = index.split(lambda atom, _: _runner(atom, fixed) is not atom)
    base, digits = progressions(rest, facts, fixed, _is_steady)
    joined, exact = merged(digits, facts)
    comb = Comb(base, joined)
    runners = [_runner(atom, fixed) for atom in scaled.terms]
    while exact and runners:
        runner = next((it for it in runners if scaled.factor(it)[0] == comb.count), None)
        if runner is None or comb.last - comb.base + 1 != comb.count:
            return None
        first, (digit,) = progressions(Linear.of(runner), facts, fixed, _is_steady)
        comb = Comb(comb.base + first * comb.count, (Digit(1, comb.count * digit.extent),))
        exact = digit.stride == 1
        runners.remove(runner)
    return comb if exact else None


def _at_first(guard: Test, idle: list[Var], facts: Facts, fixed: frozenset[Var]) -> Test | None:
    """A guard on loops that no index mentions, where their least values satisfy it if any do."""
    moving = _moving(guard.form, fixed)
    if not all(isinstance(it, Var) and it in idle and facts.domains[it].step > 0 for it in moving.terms):
        return None
    lows = (facts.domains[var].low * moving.terms[var] for var in idle if var in moving.terms)
    first = guard.form - moving + Linear.sum(lows)
    is_best = max(moving.terms.values()) < 0 if guard.op == ">=" else guard.op == "==" and first == ZERO
    return Test(first, guard.op) if is_best else None


def _on_point(guard: Test, source: Touch, point: Touch, fixed: frozenset[Var]) -> Test | None:
    """A guard that moves just as one index does, as a guard on the point."""
    moving = _moving(guard.form, fixed)
    for index, value in zip(source.indices, point.indices, strict=True):
        for sign in (1, -1):
            if moving * sign == _moving(index, fixed):
                return Test(guard.form + (value - index) * sign, guard.op)
    return None


def _are_independent(atoms: list[Atom], running: list[Var], facts: Facts) -> bool:
    """Whether the atoms take every combination of values: each is a loop, or a digit of a fused one."""
    left = set(atoms)
    if len(left) < len(atoms):
        return False
    for var in running:
        low, high, step, _, _ = facts.domains[var]
        form, extent = Linear.of(var), high + 1
        while form.atom not in left and low == ZERO and step == 1:
            digit = next((it for it in left if isinstance(it, Remainder) and it.dividend == form), None)
            if digit is None:
                break
            divisor = digit.divisor
            extent, rest = long_division(extent, divisor) if divisor.terms else facts.divmod(extent, divisor)
            if rest != ZERO or not divisor.vars.isdisjoint(running):
                return False
            left.remove(digit)
            form = facts.divide(form, divisor)
        left -= {form.atom}
    return not left


def _rejoined_image(source: Touch, point: Touch, fixed: frozenset[Var]) -> Formula | None:
    """The `image` where two indices are digits of one number, as `f // m` and `f % m` are for a size m."""
    facts, indices = source
    for high, low in permutations(range(len(indices)), 2):
        digit = next((it for it in indices[low].terms if isinstance(it, Remainder)), None)
        if digit is None:
            continue
        radix = digit.divisor if indices[low].atom is digit else Linear(facts.upper(indices[low]) + 1)
        joined = _joined(source, high, low, radix)
        is_fixed = radix.vars <= fixed and not radix.volatile
        if is_fixed and digit not in joined.indices[0].terms and facts.within(indices[low], radix):
            formula, value = image(joined, _joined(point, high, low, radix), fixed), point.indices[low]
            return formula and junction("and", [Test(value), Test(radix - 1 - value), formula])
    return None


def _joined(touch: Touch, high: int, low: int, radix: Linear) -> Touch:
    facts, indices = touch
    others = (index for position, index in enumerate(indices) if position not in (high, low))
    return Touch(facts, (facts.recombine(indices[high] * radix + indices[low]), *others))


# Everything else


def _eliminated(
    source: Touch, point: Touch, fixed: frozenset[Var], related: Callable[[Instance, Instance], str] | None
) -> Formula | None:
    system, context = System(fixed), System()
    here = system.instance(point.facts)
    values = [here.form(index) for index in point.indices]
    context.constraints = list(system.constraints)
    system.exact = True  # what is inexact about the point stays in the formula, under its own name
    there = system.instance(source.facts)
    for index, value in zip(source.indices, values, strict=True):
        system.require(f"{there.form(index)} = {value}")
    if related is not None:
        system.require(related(there, here))
    if not system.exact:
        return None
    context.unknowns = names = list(here.names.values())
    forms = [Linear.of(atom) for atom in here.names]

    def formula() -> Formula:
        points = system.to_set(names).compute_divs().gist(context.to_set()).coalesce().compute_divs()
        pieces = [
            [
                Test(_affine(it.get_aff(), forms, point.facts), "==" if it.is_equality() else ">=")
                for it in piece.get_constraints()
            ]
            for piece in points.get_basic_sets()
        ]
        return junction("or", [junction("and", tests) for tests in pieces])

    return solve(formula)


def _affine(affine: islpy.Aff, forms: Sequence[Linear], facts: Facts) -> Linear:
    """The floor of a rational expression of isl's, whose dimensions stand for `forms`."""
    from islpy import dim_type

    denominator = affine.get_denominator_val()
    whole = affine.scale_val(denominator)
    total = Linear(int(whole.get_constant_val().to_str()))
    for kind in (dim_type.in_, dim_type.div):
        for position in range(whole.dim(kind)):
            if weight := int(whole.get_coefficient_val(kind, position).to_str()):
                is_floor = kind == dim_type.div
                term = _affine(whole.get_div(position), forms, facts) if is_floor else forms[position]
                total += term * weight
    return facts.divide(total, int(denominator.to_str()))
