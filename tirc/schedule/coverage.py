"""Which elements an access surely touches, as a condition on the element.

    for i in range(8):
        if i < n:                  ->      B[e] is written if e % 2 == 0 and e // 2 < n
            B[i * 2] = ...

The indices are solved for the loops, and the solution is put into the loops' bounds and guards. So a
write-back can name exactly what was written, and a read can be shown to follow a write, without isl.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tirc.analysis.access import Access
from tirc.analysis.dependence import common_loops, runs_first
from tirc.arith import Facts, Formula, Junction, Linear, Test
from tirc.arith.linear import Choice, Division, Extreme, Opaque, Product, forms_in, junction
from tirc.ir import INT64, Var
from tirc.schedule.inverse import put, solve


class Touching(NamedTuple):
    """An element is touched if `condition` holds. If that is `exact`, then only if it holds."""

    condition: Formula
    exact: bool


_UNKNOWN = Touching(False, exact=False)


def touched(accesses: Sequence[Access], element: Sequence[Linear], entry: Facts, facts: Facts) -> Touching:
    """Whether `accesses` touch `element` in one run of the code that starts with the facts `entry`.

    `facts` extend `entry` with the variables of `element`.
    """
    parts = [(access, _touching(access, element, entry, facts, entry.scope)) for access in accesses]
    condition = junction("or", [part.condition for _, part in parts])
    settled = [access for access, part in parts if part.exact]
    if condition is True or not all(any(_includes(a, b) for a in settled) for b in accesses):
        return Touching(condition, condition is True)
    return Touching(junction("or", [part.condition for _, part in parts if part.exact]), exact=True)


def _includes(a: Access, b: Access) -> bool:
    """Whether `b` touches only what `a` does, as a reduction's init does beside its update."""
    same = a.indices == b.indices and a.facts.domains == b.facts.domains
    return same and set(a.facts.guards) <= set(b.facts.guards)


def follows(later: Access, earlier: Access, entry: Facts) -> bool:
    """Whether `earlier` surely has touched each element before `later` does, since `entry`."""
    if not runs_first(earlier, later) or later.place.frame is not earlier.place.frame:
        return False
    common = {loop.var for loop in common_loops(earlier, later)}
    moving = {var for index in earlier.indices for var in index.vars}
    # It may have done so in this iteration of their common loops, or in the first of those that it ignores.
    for same in dict.fromkeys((frozenset(common), frozenset(common & moving))):
        held = entry.scope | same
        if _touching(earlier, later.indices, entry, later.facts, held).condition is True:
            return True
    return False


def _touching(
    access: Access, element: Sequence[Linear], entry: Facts, facts: Facts, held: Collection[Var]
) -> Touching:
    """The `held` variables have one value in `access` and in `facts`. The others are solved for."""
    own = access.facts.forget_memory()
    if not access.definite or own.doubts != entry.doubts:
        return _UNKNOWN
    guards = [guard for guard in own.guards if guard not in entry.guards]
    loops = {var: domain for var, domain in own.domains.items() if domain.full and var not in entry.scope}
    ends = [end for domain in loops.values() for end in (domain.low, domain.high)]
    forms = [*access.indices, *ends, *(form for guard in guards for form in forms_in(guard))]
    known = entry.scope | loops.keys()
    if not all(form.vars <= known and is_plain(form, entry.scope) for form in forms):
        return _UNKNOWN
    if not all(is_plain(index, entry.scope) for index in element):
        return _UNKNOWN

    moving = {var for index in access.indices for var in index.vars}
    unknowns = [var for var in loops if var in moving and var not in held]
    # The element may mention the very loops that are solved for, so it is put in afterwards.
    slots = {Var("element", INT64): index for index in element}
    solved = solve(access.indices, unknowns, [Linear.of(slot) for slot in slots], own) if unknowns else {}
    values = {var: put(form, slots, facts) for var, form in solved.items()}

    def at(form: Linear) -> Linear:
        return put(form, values, facts)

    tests: list[Formula] = []
    exact = True
    for var, (low, high, step, _, _) in loops.items():
        first = at(low if step > 0 else high)
        if var not in held and var not in solved:
            values[var] = first
            exact &= var not in moving and _first_is_best(var, step, guards, ends)
        value = at(Linear.of(var))
        tests += (
            Test(value - at(low)),
            Test(at(high) - value),
            Test(facts.modulo(value - first, abs(step)), "=="),
        )
    tests += [Test(at(index) - wanted, "==") for index, wanted in zip(access.indices, element, strict=True)]
    tests += [_with_forms(guard, at) for guard in guards]
    return Touching(facts.reduce(junction("and", tests)), exact)


def _with_forms(formula: Formula, change: Callable[[Linear], Linear]) -> Formula:
    if isinstance(formula, Junction):
        return junction(formula.op, [_with_forms(part, change) for part in formula.parts])
    return Test(change(formula.form), formula.op) if isinstance(formula, Test) else formula


def _first_is_best(var: Var, step: int, guards: Sequence[Formula], ends: Sequence[Linear]) -> bool:
    """Whether the first iteration of a loop passes the guards whenever any iteration does."""
    for guard in guards:
        if any(var in form.vars for form in forms_in(guard)):
            slope = guard.form.slope(var) if isinstance(guard, Test) and guard.op == ">=" else None
            if slope is None or slope.value is None or slope.value * step > 0:
                return False
    return not any(var in end.vars for end in ends)


def is_plain(form: Linear, fixed: Collection[Var] = ()) -> bool:
    """Whether `form` can be written out elsewhere: it is opaque only in tests of `fixed` variables."""
    for atom in form.terms:
        match atom:
            case Opaque():
                if atom.volatile or not atom.expr.dtype.is_bool or not atom.vars.issubset(fixed):
                    return False
            case Division(a, b) | Extreme(_, a, b) if not (is_plain(a, fixed) and is_plain(b, fixed)):
                return False
            case Choice(test, a, b) if not all(is_plain(part, fixed) for part in (a, b, *forms_in(test))):
                return False
            case Product(factors) if not all(is_plain(Linear.of(factor), fixed) for factor in factors):
                return False
    return True
