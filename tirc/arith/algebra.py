"""Division, extremes and substitution on normal forms, simplified with what is known about ranges."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import gcd
from typing import Literal, Self

from tirc.arith.linear import (
    ZERO,
    Atom,
    Choice,
    Extreme,
    Formula,
    Junction,
    Linear,
    Product,
    Quotient,
    Remainder,
    vars_of,
)
from tirc.arith.ranges import Ranges, long_division
from tirc.ir import Var


class Algebra(Ranges):
    """Every divisor given to these methods is positive."""

    def __init__(self) -> None:
        super().__init__()
        self._digits: dict[tuple[Linear, int], tuple[Linear, Linear]] = {}

    def _copy(self) -> Self:
        new = super()._copy()
        new._digits = {}
        return new

    def divide(self, dividend: Linear, divisor: Linear | int) -> Linear:
        return self.divmod(dividend, divisor)[0]

    def modulo(self, dividend: Linear, divisor: Linear | int) -> Linear:
        return self.divmod(dividend, divisor)[1]

    def divmod(self, dividend: Linear, divisor: Linear | int) -> tuple[Linear, Linear]:
        if isinstance(divisor, int):
            if (dividend, divisor) not in self._digits:
                self._digits[dividend, divisor] = self._divmod_constant(dividend, divisor)
            return self._digits[dividend, divisor]
        if not divisor.terms:
            return self.divmod(dividend, divisor.constant)
        whole, rest = long_division(dividend, divisor)
        for carry in (0, -1, 1):
            if self.within(rest - divisor * carry, divisor):
                return whole + carry, rest - divisor * carry
        return whole + Linear.of(Quotient(rest, divisor)), Linear.of(Remainder(rest, divisor))

    def _divmod_constant(self, dividend: Linear, divisor: int) -> tuple[Linear, Linear]:
        multiples, rest = dividend.split(lambda _, coefficient: coefficient % divisor == 0)
        whole = multiples.shrunk(divisor)
        low, high = self.bounds(rest)
        if low // divisor == high // divisor:
            return whole + low // divisor, rest - low // divisor * divisor
        if rest.constant % divisor == 0:
            whole, rest = whole + rest.constant // divisor, rest - rest.constant
        # (g * a + b) // (g * c) is a // c when 0 <= b < g.
        for weight in sorted({abs(coefficient) for coefficient in rest.terms.values()}, reverse=True):
            if (unit := gcd(weight, divisor)) > 1:
                coarse, fine = self._divmod_constant_exactly(rest, unit)
                if coarse is not None and (fine.terms or unit == weight):
                    quotient, remainder = self._divmod_constant(coarse, divisor // unit)
                    return whole + quotient, remainder * unit + fine
        return whole + self._quotient(rest, divisor), self._remainder(rest, divisor)

    def _divmod_constant_exactly(self, dividend: Linear, divisor: int) -> tuple[Linear | None, Linear]:
        """The quotient and remainder, if neither needs a new atom."""
        multiples, rest = dividend.split(lambda _, coefficient: coefficient % divisor == 0)
        low, high = self.bounds(rest)
        carry = low // divisor
        return multiples.shrunk(divisor) + carry if carry == high // divisor else None, rest - carry * divisor

    def _quotient(self, dividend: Linear, divisor: int) -> Linear:
        match dividend.atom:
            case Quotient(inner, first) if not first.terms:
                return self.divide(inner, first.constant * divisor)
            case Remainder(inner, modulus) if not modulus.terms and modulus.constant % divisor == 0:
                return self.modulo(self.divide(inner, divisor), modulus.constant // divisor)
        return Linear.of(Quotient(dividend, Linear(divisor)))

    def _remainder(self, dividend: Linear, divisor: int) -> Linear:
        for atom, coefficient in dividend.terms.items():
            if isinstance(atom, Remainder) and (atom.divisor.value or 1) * coefficient % divisor == 0:
                return self.modulo(dividend + (atom.dividend - Linear.of(atom)) * coefficient, divisor)
        return Linear.of(Remainder(dividend, Linear(divisor)))

    def recombine(self, form: Linear) -> Linear:
        """Puts digits back together: `x // c * c + x % c` is `x`, and so on for each pair of digits."""
        if len(form.terms) < 2:
            return form
        for atom, weight in form.terms.items():
            if isinstance(atom, Remainder):
                dividend, divisor = atom.dividend, atom.divisor
                above = self.divide(dividend, divisor)
                if _holds(form, above * divisor * weight):
                    return self.recombine(form + (dividend - above * divisor - Linear.of(atom)) * weight)
                for other in form.terms:
                    if (
                        isinstance(other, Remainder)
                        and other.dividend == above
                        and _holds(form, Linear.of(other) * divisor * weight)
                    ):
                        joined = self.modulo(dividend, divisor * other.divisor)
                        merged = form + (joined - Linear.of(other) * divisor - Linear.of(atom)) * weight
                        if len(merged.terms) < len(form.terms):
                            return self.recombine(merged)
        return form

    def extreme(self, op: Literal["min", "max"], a: Linear, b: Linear) -> Linear:
        if self.nonnegative(a - b):
            return b if op == "min" else a
        if self.nonnegative(b - a):
            return a if op == "min" else b
        return Linear.of(Extreme(op, a, b))

    def threshold(self, form: Linear, var: Var) -> Linear:
        """The start of the `var`s at which a rising `form` is at least 0, or their stop if it falls."""
        slope, rest = form.terms[var], form.factor(var)[1]
        return self.divide(-rest + slope - 1, slope) if slope > 0 else self.divide(rest - slope, -slope)

    def least(self, form: Linear, over: Collection[Var]) -> Linear:
        """A lower bound of `form` as the variables `over` run through their domains, without them."""
        inner = frozenset(over)
        while moving := [atom for atom in form.terms if not inner.isdisjoint(vars_of(atom))]:
            atom = max(moving, key=self.depth)
            weight = form.terms[atom]
            form += (self._end(atom, inner, lower=weight > 0) - Linear.of(atom)) * weight
        return form

    def greatest(self, form: Linear, over: Collection[Var]) -> Linear:
        return -self.least(-form, over)

    def _end(self, atom: Atom, inner: frozenset[Var], *, lower: bool) -> Linear:
        end = self.least if lower else self.greatest
        match atom:
            case Var() if atom in self.domains:
                return self.domains[atom].low if lower else self.domains[atom].high
            case Quotient(dividend, divisor) if inner.isdisjoint(divisor.vars):
                return self.divide(end(dividend, inner), divisor)
            case Remainder(_, divisor) if divisor.terms and inner.isdisjoint(divisor.vars):
                return ZERO if lower else divisor - 1
            case Extreme(op, a, b):
                return self.extreme(op, end(a, inner), end(b, inner))
            case Choice(_, a, b):
                return self.extreme("min" if lower else "max", end(a, inner), end(b, inner))
            case Product(factors):
                moving = [factor for factor in factors if not inner.isdisjoint(vars_of(factor))]
                cofactor = Linear.of(atom).factor(moving[0])[0]
                if len(moving) == 1 and self.nonnegative(cofactor):
                    return end(Linear.of(moving[0]), inner) * cofactor
                if not lower and all(self.nonnegative(Linear.of(factor)) for factor in factors):
                    return end(Linear.of(moving[0]), inner) * end(cofactor, inner)
        return Linear(self.interval(atom)[not lower])


def _holds(form: Linear, part: Linear) -> bool:
    """Whether `form` has each term of `part`."""
    return bool(part.terms) and part.terms.items() <= form.terms.items()


def evaluate(form: Linear, values: Mapping[Var, int]) -> int | None:
    """The value of `form`, or None if `values` do not decide it."""
    total = form.constant
    for atom, coefficient in form.terms.items():
        if (value := _evaluate_atom(atom, values)) is None:
            return None
        total += coefficient * value
    return total


def _evaluate_atom(atom: Atom, values: Mapping[Var, int]) -> int | None:
    match atom:
        case Var():
            return values.get(atom)
        case Product((first, *others)):
            a, b = _evaluate_atom(first, values), evaluate(Linear.product(others), values)
            return None if a is None or b is None else a * b
        case Quotient(left, right) | Remainder(left, right) | Extreme(_, left, right):
            a, b = evaluate(left, values), evaluate(right, values)
            if a is None or b is None:
                return None
            if isinstance(atom, Extreme):
                return min(a, b) if atom.op == "min" else max(a, b)
            return divmod(a, b)[isinstance(atom, Remainder)] if b else None
        case Choice(condition, then, otherwise):
            holds = _evaluate_formula(condition, values)
            return None if holds is None else evaluate(then if holds else otherwise, values)
    return None


def _evaluate_formula(formula: Formula, values: Mapping[Var, int]) -> bool | None:
    if isinstance(formula, bool):
        return formula
    if isinstance(formula, Junction):
        parts = [_evaluate_formula(part, values) for part in formula.parts]
        return None if None in parts else all(parts) if formula.op == "and" else any(parts)
    if (value := evaluate(formula.form, values)) is None:
        return None
    return {">=": value >= 0, "==": value == 0, "!=": value != 0}[formula.op]
