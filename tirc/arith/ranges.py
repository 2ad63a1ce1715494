"""What is known about integers at one point of a program, and the bounds that follow from it.

Bounds are sound and cheap, not always tight. They come from intervals first, and then from a short
search that subtracts known inequalities and replaces variables by their symbolic bounds.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from itertools import filterfalse
from math import gcd
from typing import Final, NamedTuple, Self

from tirc.arith.layers import SMALL, extended
from tirc.arith.linear import (
    ONE,
    Atom,
    Choice,
    Division,
    Extreme,
    Formula,
    Junction,
    Linear,
    Opaque,
    Product,
    Quotient,
    Remainder,
    Test,
    conjuncts,
    factors_of,
    forms_in,
    is_volatile,
    junction,
    opposite,
    vars_of,
)
from tirc.ir import Var

Interval = tuple[int, int]

_SEARCH_STEPS: Final = 48
_INEQUALITIES_KEPT: Final = 24
_ALTERNATIVES_KEPT: Final = 4
_HUGE: Final = 1 << 1024


class Domain(NamedTuple):
    """The values `low..high` of a variable: every `step`th, from `high` down if the step is negative.

    Unless it is `full`, the variable takes some of them, and it is not known which.
    """

    low: Linear
    high: Linear
    step: int
    full: bool
    depth: int


class Ranges:
    """Immutable: each method that learns something returns a new object."""

    def __init__(self) -> None:
        self.domains: Mapping[Var, Domain] = {}
        #: Every condition on the way here.
        self.guards: tuple[Formula, ...] = ()
        #: What has been asserted. It holds, but does not decide whether this point is reached.
        self.asserted: tuple[Formula, ...] = ()
        #: How many things that `guards` do not say decide whether this point is reached.
        self.doubts = 0
        self._inequalities: tuple[Linear, ...] = ()  # each is at least 0
        self._related: frozenset[Var] = frozenset()  # in an inequality, or with a symbolic bound
        self._declared = 0
        self._limits: Mapping[Atom, Interval] = {}
        #: Once something is known about memory, the guards and the limits that do not depend on it.
        self._lasting: tuple[tuple[Formula, ...], Mapping[Atom, Interval]] | None = None
        self._intervals: dict[Atom, Interval] = {}
        self._searched: dict[tuple[Linear, int], int] = {}
        self._quotient_limits: dict[Atom, Linear | None] = {}
        self._unfinished = 0  # intervals that are being worked out

    def _copy(self) -> Self:
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__.copy()
        new._intervals, new._searched, new._quotient_limits = {}, {}, {}
        return new

    def _keep_answers(self, old: Self, but: Var | None = None) -> None:
        """Takes over what `old` has worked out. It knows the same, `but` for one variable."""
        if but is None:
            self._intervals, self._searched = old._intervals, old._searched
        elif 0 < len(old._intervals) <= SMALL:
            self._intervals = {atom: it for atom, it in old._intervals.items() if but not in vars_of(atom)}

    @property
    def points(self) -> Hashable:
        """Equal for two places that are reached with the same values, such as either side of a let."""
        return tuple(self.domains.items()), self.guards, self.asserted, self.doubts

    # Learning

    def declare(self, var: Var, low: Linear, high: Linear, step: int = 1, *, full: bool = True) -> Self:
        """Brings `var` into scope. A bound that depends on memory counts only for its interval."""
        least, most = low.constant, high.constant
        new = self._copy()
        if low.terms or high.terms:
            least, most = self.lower(low), self.upper(high)
            if low.volatile or high.volatile:
                low, high, step, full = Linear(least), Linear(most), 1 if step > 0 else -1, False
                new.doubts += 1
            else:
                new._related |= {var}
        new.domains = extended(self.domains, var, Domain(low, high, step, full, self._declared + 1))
        new._declared += var not in self.domains
        new._limit(var, least, most)
        if low.terms != high.terms:
            new._learn(room := high - low)
            new._resolve_alternatives([room])
        elif var not in self._limits and var not in self._related:
            new._keep_answers(self, but=var)
        return new

    def given(self, formula: Formula, *, asserted: bool = False) -> Self:
        if formula is True:
            return self
        new = self._copy()
        parts = conjuncts(formula)
        if self._lasting or is_volatile(formula):
            guards, limits = self._lasting or (self.guards, self._limits)
            new._lasting = guards if asserted else (*guards, *filterfalse(is_volatile, parts)), limits
        if asserted:
            new.asserted = (*self.asserted[-_INEQUALITIES_KEPT:], *parts)
        else:
            new.guards = self.guards + parts
        new._resolve_alternatives(new._learn_tests(formula))
        return new

    def uncertain(self) -> Self:
        new = self._copy()
        new.doubts += 1
        return new

    def forget_memory(self) -> Self:
        """What still holds once memory has changed."""
        if self._lasting is None:
            return self
        new = self._copy()
        (new.guards, new._limits), new._lasting = self._lasting, None
        new.asserted = tuple(filterfalse(is_volatile, self.asserted))
        new.doubts += len(self.guards) - len(new.guards)
        new._inequalities = tuple(form for form in self._inequalities if not form.volatile)
        return new

    def _limit(self, atom: Atom, low: int, high: int) -> None:
        self._limits = extended(self._limits, atom, (low, high))
        if self._lasting and (isinstance(atom, Var) or not atom.volatile):
            self._lasting = self._lasting[0], extended(self._lasting[1], atom, (low, high))

    def _learn_tests(self, formula: Formula) -> list[Linear]:
        forms = [form for it in conjuncts(formula) if isinstance(it, Test) for form in self._implied(it)]
        for form in forms:
            self._learn(form)
        return forms

    def _resolve_alternatives(self, learnt: list[Linear]) -> None:
        """Learns `b` from an earlier `a or b`, once something about their variables makes `a` false."""
        for known in self.guards[-_ALTERNATIVES_KEPT:] + self.asserted[-_ALTERNATIVES_KEPT:]:
            if not isinstance(known, Junction):
                continue
            mentioned = frozenset[Var]().union(*(form.vars for form in forms_in(known)))
            if any(form.vars <= mentioned for form in learnt):
                self._learn_tests(junction("or", [self.reduce(part) for part in known.parts]))

    def _implied(self, test: Test) -> list[Linear]:
        if test.op == "!=":
            return [side - 1 for side in (test.form, -test.form) if self.nonnegative(side)]
        return [test.form] if test.op == ">=" else [test.form, -test.form]

    def _learn(self, form: Linear) -> None:
        """Takes `form >= 0` into an object that is still being made."""
        self._inequalities = (*self._inequalities[1 - _INEQUALITIES_KEPT :], form)
        if len(form.terms) > 1:
            self._related |= form.vars
        elif form.terms:
            ((atom, coefficient),) = form.terms.items()
            low, high = self.interval(atom)
            if coefficient > 0:
                low = max(low, -(form.constant // coefficient))
            else:
                high = min(high, form.constant // -coefficient)
            self._limit(atom, low, high)
            if isinstance(atom, Product) and low > 0:
                for factor in atom.factors:
                    if self.interval(factor)[0] == 0:
                        self._learn(Linear.of(factor) - 1)
            elif isinstance(atom, Quotient):
                dividend, divisor = atom.dividend, atom.divisor
                self._learn(
                    dividend - divisor * low if coefficient > 0 else divisor * (high + 1) - dividend - 1
                )
        self._intervals, self._searched, self._quotient_limits = {}, {}, {}

    # Asking

    def depth(self, atom: Atom) -> int:
        """How late the last of the atom's variables was declared."""
        return max((self.domains[var].depth for var in vars_of(atom) if var in self.domains), default=0)

    def interval(self, atom: Atom) -> Interval:
        if isinstance(atom, Var):
            return self._limits.get(atom) or atom.dtype.limits
        if (found := self._intervals.get(atom)) is None:
            # The search for the atom's interval may come back to the atom, through an inequality.
            self._intervals[atom] = least, most = self._limits.get(atom, (-_HUGE, _HUGE))
            self._unfinished += 1
            low, high = self._compound_interval(atom)
            self._unfinished -= 1
            self._intervals[atom] = found = max(low, least), min(high, most)
        return found

    def _compound_interval(self, atom: Atom) -> Interval:
        match atom:
            case Division(dividend, divisor):
                (low, high), (least, most) = self.bounds(dividend), self.bounds(divisor)
                least, most = max(least, 1), max(most, 1)
                if isinstance(atom, Quotient):
                    return min(low // least, low // most), max(high // least, high // most)
                return 0, min(most - 1, high) if low >= 0 else most - 1
            case Extreme(op, a, b):
                pick = min if op == "min" else max
                return pick(self.lower(a), self.lower(b)), pick(self.upper(a), self.upper(b))
            case Choice(_, a, b):
                return min(self.lower(a), self.lower(b)), max(self.upper(a), self.upper(b))
            case Product(factors):
                low = high = 1
                for factor in factors:
                    corners = [p * q for p in (low, high) for q in self.interval(factor)]
                    low, high = min(corners), max(corners)
                return low, high
        assert isinstance(atom, Opaque)
        return atom.low, atom.high

    def lower(self, form: Linear, goal: int = _HUGE) -> int:
        """A lower bound. The search for a better one ends at `goal`."""
        best = self._plain_lower(form)
        if best >= goal or self._is_independent(form):
            return best
        if (found := self._searched.get((form, goal))) is None:
            found = self._search(form, goal, self._inequalities, iter(range(_SEARCH_STEPS)))
            if not self._unfinished:
                self._searched[form, goal] = found
        return found

    def upper(self, form: Linear) -> int:
        return self.plain_bounds(form)[1] if self._is_independent(form) else -self.lower(-form)

    def bounds(self, form: Linear) -> Interval:
        if self._is_independent(form):
            return self.plain_bounds(form)
        return self.lower(form), -self.lower(-form)

    def plain_bounds(self, form: Linear) -> Interval:
        """The bounds that follow from the interval of each atom alone."""
        low = high = form.constant
        for atom, coefficient in form.terms.items():
            least, most = self.interval(atom)
            low += coefficient * (least if coefficient > 0 else most)
            high += coefficient * (most if coefficient > 0 else least)
        return low, high

    def nonnegative(self, form: Linear) -> bool:
        return self.lower(form, 0) >= 0

    def within(self, form: Linear, stop: Linear) -> bool:
        """Whether `0 <= form < stop` is proved."""
        return self.nonnegative(form) and self.nonnegative(stop - form - 1)

    def reduce(self, formula: Formula) -> Formula:
        """`formula` without the parts that are decided. It is a bool if all of it is."""
        if isinstance(formula, bool):
            return formula
        recent = self.guards[-_INEQUALITIES_KEPT:] + self.asserted
        if formula in recent or (recent and opposite(formula) in recent):
            return formula in recent
        if isinstance(formula, Junction):
            return junction(formula.op, [self.reduce(part) for part in formula.parts])
        form, op = formula
        if op == ">=":
            return self.nonnegative(form) or (not self.nonnegative(-form - 1) and formula)
        misses = form.constant % (gcd(*form.terms.values()) or abs(form.constant) + 1)
        if misses or self.nonnegative(form - 1) or self.nonnegative(-form - 1):
            return op == "!="
        return op == "==" if self.nonnegative(form) and self.nonnegative(-form) else formula

    # The search

    def _plain_lower(self, form: Linear) -> int:
        total = form.constant
        for atom, coefficient in form.terms.items():
            total += coefficient * self.interval(atom)[coefficient < 0]
        return total

    def _is_independent(self, form: Linear) -> bool:
        """Whether intervals already say all that is known about `form`, as they do in most nests."""
        for atom in form.terms:
            if not isinstance(atom, Var):
                is_alone = len(form.terms) == 1 and isinstance(atom, (Extreme, Choice, Opaque))
                return is_alone and all(
                    len(it.terms) == 1 or atom not in it.terms for it in self._inequalities
                )
        return self._related.isdisjoint(form.terms)

    def _search(self, form: Linear, goal: int, known: tuple[Linear, ...], steps: Iterator[int]) -> int:
        best = self._plain_lower(form)
        if best >= goal or not form.terms or next(steps, None) is None:
            return best
        for scale, cases, remaining in self._weakenings(form, known):
            needed = scale * (goal - 1) + 1
            found = min([self._search(case, needed, remaining, steps) for case in cases])
            best = max(best, -(-found // scale))
            if best >= goal:
                break
        return best

    def _weakenings(
        self, form: Linear, known: tuple[Linear, ...]
    ) -> Iterator[tuple[int, list[Linear], tuple[Linear, ...]]]:
        """Each `(scale, cases, unused)` has `scale * form >= min(cases)`."""
        products = [term for term in form.terms if isinstance(term, Product)]
        for position, inequality in enumerate(known):
            if (pair := self._cancel(form, products, inequality)) is not None:
                yield pair[0], [pair[1]], known[position + 1 :]
        if (pivot := self._pivot(form)) is None:
            return
        slope, rest = form.factor(pivot)
        rising = self._plain_lower(slope) >= 0
        if rising or self._plain_lower(-slope) >= 0:
            for scale, bounds in self._symbolic_bounds(pivot, lower=rising):
                yield scale, [bound * slope + rest * scale for bound in bounds], known

    def _cancel(self, form: Linear, products: list[Product], inequality: Linear) -> tuple[int, Linear] | None:
        """`(scale, scale * form - m * inequality)` for an `m >= 0` that cancels a term."""
        for atom, coefficient in inequality.terms.items():
            terms: list[Atom] = [term for term in products if atom in term.factors] if products else []
            if len(inequality.terms) > 1 and atom in form.terms:  # intervals cover a lone term
                terms = [term for term in form.terms if term == atom or term in terms] if terms else [atom]
            for term in terms:
                if (weight := form.terms[term]) * coefficient < 0:
                    continue
                multiplier = ONE if term == atom else Linear.of(term).factor(atom)[0]
                if self._plain_lower(multiplier) < 0:
                    continue
                common = gcd(weight, coefficient)
                scale = abs(coefficient) // common
                return scale, form * scale - inequality * multiplier * (abs(weight) // common)
        return None

    def _pivot(self, form: Linear) -> Atom | None:
        """The innermost atom for which a symbolic bound may do better than its interval."""
        candidates = [
            factor
            for atom, coefficient in form.terms.items()
            for factor in factors_of(atom)
            if self._is_relational(factor, factor is not atom, coefficient, form)
        ]
        return max(candidates, key=lambda atom: (self.depth(atom), not isinstance(atom, Var)), default=None)

    def _is_relational(self, atom: Atom, in_product: bool, coefficient: int, form: Linear) -> bool:
        if isinstance(atom, Var):
            return self._is_symbolic(atom) or (in_product and atom in self.domains)
        if isinstance(atom, Opaque):
            return False
        if isinstance(atom, Remainder):
            return in_product or bool(atom.divisor.terms)
        if not isinstance(atom, Quotient) or in_product or any(map(self._is_symbolic, atom.vars)):
            return True
        opposed = (other for other, weight in form.terms.items() if weight * coefficient < 0)
        return any(not atom.vars.isdisjoint(vars_of(other)) for other in opposed)

    def _is_symbolic(self, var: Var) -> bool:
        domain = self.domains.get(var)
        return domain is not None and bool(domain.low.terms or domain.high.terms)

    def _symbolic_bounds(self, atom: Atom, *, lower: bool) -> Iterator[tuple[int, list[Linear]]]:
        """Each `(scale, bounds)` has `scale * atom` at least the least of them, or at most the greatest."""
        match atom:
            case Var():
                yield 1, [self.domains[atom].low if lower else self.domains[atom].high]
            case Quotient(dividend, divisor) if not divisor.terms:
                yield divisor.constant, [dividend - divisor + 1 if lower else dividend]
            case Quotient(dividend, divisor):
                bound = None if lower else self._remembered_limit(atom, dividend, divisor)
                yield 1, [Linear(self.interval(atom)[not lower]) if bound is None else bound]
            case Remainder() if lower:
                yield 1, [Linear(0)]
            case Remainder(_, divisor):
                yield 1, [divisor - 1] if self._plain_lower(divisor) > 0 else [divisor - 1, Linear(0)]
            case Extreme(op, a, b) if (op == "max") == lower:
                yield 1, [a]
                yield 1, [b]
            case Extreme(_, a, b) | Choice(_, a, b):
                yield 1, [a, b]

    def _remembered_limit(self, atom: Atom, dividend: Linear, divisor: Linear) -> Linear | None:
        if atom not in self._quotient_limits:
            self._quotient_limits[atom] = self.quotient_limit(dividend, divisor)
        return self._quotient_limits[atom]

    def quotient_limit(self, dividend: Linear, divisor: Linear) -> Linear | None:
        """`m - 1`, if `dividend < m * divisor` is known, as it is for a loop fused from two."""
        ceilings = [
            dividend + known
            for known in self._inequalities
            if any(weight * known.terms.get(atom, 0) < 0 for atom, weight in dividend.terms.items())
        ]
        if isinstance(var := dividend.atom, Var) and var in self.domains:
            ceilings.append(self.domains[var].high)
        elif isinstance(inner := dividend.atom, Quotient):  # fused from three
            limit = self.quotient_limit(inner.dividend, inner.divisor)
            ceilings += [] if limit is None else [limit]
        divided = [long_division(ceiling + 1, divisor) for ceiling in ceilings]
        exact = [quotient for quotient, rest in divided if rest.value == 0]
        short = (quotient for quotient, rest in divided if quotient.terms and self._plain_lower(-rest) >= 0)
        return next((quotient - 1 for quotient in exact or short), None)


def long_division(dividend: Linear, divisor: Linear) -> tuple[Linear, Linear]:
    """`(q, r)` with `dividend = q * divisor + r`, by the leading term of the divisor."""
    leading = max(divisor.terms, key=lambda atom: len(factors_of(atom)), default=None)
    weight = divisor.constant if leading is None else divisor.terms[leading]
    cofactor = dividend if leading is None else dividend.factor(leading)[0]
    whole = cofactor.split(lambda _, coefficient: coefficient % weight == 0)[0]
    quotient = (whole + cofactor.constant).shrunk(weight)
    return quotient, dividend - quotient * divisor
