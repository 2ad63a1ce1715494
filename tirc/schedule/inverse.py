"""Inverting index maps: from `(i // 4, j, i % 4)` back to `i` and `j`, and where the padding lies.

The solver peels digits off sums, joins quotients to their remainders, and undoes offsets, skews,
rotations and exclusive-or swizzles. Each step follows from the equations, so whatever it finds is the
only possible value, and a map whose variables it all finds is injective.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from math import gcd, prod

from tirc.arith import ONE, ZERO, Facts, Linear, Test, to_condition, to_expr
from tirc.arith.algebra import evaluate
from tirc.arith.linear import Atom, Opaque, Product, Quotient, Remainder, in_box, junction, vars_of
from tirc.arith.sets import System
from tirc.errors import TircError, note
from tirc.ir import INT64, Binary, Expr, Var
from tirc.ir.build import TRUE, binary, int_value
from tirc.ir.rewrite import substitute

_Equation = tuple[Linear, Linear]


def solve(
    images: Sequence[Linear], unknowns: Sequence[Var], values: Sequence[Linear], facts: Facts
) -> dict[Var, Linear]:
    """The `unknowns` that `images == values` determine. `facts` hold their domains.

    If the equations have no solution the result is arbitrary, so put it back in to find that out.
    """
    return _Solver(unknowns, facts).run(list(zip(images, values, strict=True)))


def put(form: Linear, values: Mapping[Var, Linear], facts: Facts) -> Linear:
    """`form` with `values` in place of its variables."""
    exprs = {var: to_expr(values[var], facts, INT64) for var in form.vars if var in values}
    return facts.index(substitute(to_expr(form, facts, INT64), exprs)) if exprs else form


class _Solver:
    def __init__(self, unknowns: Sequence[Var], facts: Facts) -> None:
        self.facts = facts
        self.unknowns = frozenset(unknowns)
        self.found: dict[Var, Linear] = {}
        self.compounds: dict[Atom, Linear] = {}
        for var in unknowns:
            domain = facts.domains[var]
            if domain.low == domain.high and self.unknowns.isdisjoint(domain.low.vars):
                self.found[var] = domain.low

    def run(self, equations: list[_Equation]) -> dict[Var, Linear]:
        progress = True
        while progress and len(self.found) < len(self.unknowns):
            progress, pending, equations = False, equations, []
            for form, value in pending:
                form, known = self._part(form)
                if form.terms:
                    simpler = self._simpler(form, value - known)
                    equations += [(form, value - known)] if simpler is None else simpler
                    progress |= simpler is not None
            for atom in list(self.compounds):
                if self._value(atom, recorded=False) is None and (inner := self._operand(atom)):
                    progress |= inner not in equations and bool(self._part(inner[0])[0].terms)
                    equations.append(inner)
                    del self.compounds[atom]
        return self.found

    def _value(self, atom: Atom, *, recorded: bool = True) -> Linear | None:
        if recorded and atom in self.compounds:
            return self.compounds[atom]
        if vars_of(atom) & self.unknowns <= self.found.keys():
            return put(Linear.of(atom), self.found, self.facts)
        return None

    def _part(self, form: Linear) -> _Equation:
        """The terms of `form` that are still unknown, and the value of the others."""
        values = {atom: value for atom in form.terms if (value := self._value(atom)) is not None}
        known = Linear.sum(value * form.terms[atom] for atom, value in values.items()) + form.constant
        return form.split(lambda atom, _: atom not in values)[0], self.facts.recombine(known)

    def _simpler(self, form: Linear, value: Linear) -> list[_Equation] | None:
        """What `form == value` comes to, or None if it is stuck."""
        facts = self.facts
        if (atom := form.atom) is not None and not self._radices(form):
            if isinstance(atom, Var):
                self.found[atom] = value
            else:
                self.compounds[atom] = value
            return []
        if max(form.terms.values()) < 0:
            return [(-form, -value)]
        for high, radix, low in self._digits(form):
            least = facts.least(low, self.unknowns) if low.terms else ZERO
            if facts.within(low - least, radix):
                quotient, remainder = facts.divmod(value - least, radix)
                return [(high, quotient), (low, remainder + least)]
        return None

    def _radices(self, form: Linear) -> list[tuple[Linear, Linear]]:
        """Each unknown factor of a product in `form`, with the positive polynomial that multiplies it."""
        factors = (factor for atom in form.terms if isinstance(atom, Product) for factor in atom.factors)
        slopes = {Linear.of(it): form.factor(it)[0] for it in factors if vars_of(it) & self.unknowns}
        return [
            (factor, slope)
            for factor, slope in slopes.items()
            if self.unknowns.isdisjoint(slope.vars) and self.facts.nonnegative(slope - 1)
        ]

    def _digits(self, form: Linear) -> Iterator[tuple[Linear, Linear, Linear]]:
        """Ways to write `form` as `high * radix + low`."""
        for factor, slope in self._radices(form):
            yield factor, slope, form - factor * slope
        unit = 0
        for weight in sorted({abs(weight) for weight in form.terms.values()}, reverse=True):
            if (unit := gcd(unit, weight)) > 1:
                high, low = form.split(lambda _, coefficient: coefficient % unit == 0)
                yield high.shrunk(unit), Linear(unit), low

    def _operand(self, atom: Atom) -> _Equation | None:
        """An equation for the operand of `atom`, whose own value is known."""
        facts, value = self.facts, self.compounds[atom]
        if isinstance(atom, Remainder) and self.unknowns.isdisjoint(atom.divisor.vars):
            missing, above = self._part(facts.divide(atom.dividend, atom.divisor))
            if not missing.terms:
                return atom.dividend, above * atom.divisor + value
            moving, fixed = self._part(atom.dividend)
            least = facts.least(moving, self.unknowns)
            if facts.within(moving - least, atom.divisor):
                return moving, facts.modulo(value - fixed - least, atom.divisor) + least
        elif isinstance(atom, Opaque) and isinstance(xor := atom.expr, Binary) and xor.op == "^":
            for wanted, other in (xor.args, xor.args[::-1]):
                missing, mask = self._part(facts.index(other))
                if not missing.terms:
                    undone = binary("^", to_expr(value, facts), to_expr(mask, facts))
                    return facts.index(wanted), facts.index(undone)
        return None


class Layout:
    """Where `images` send the points at which each of `variables` lies in `range(extent)`.

    `facts` are those outside the variables.
    """

    def __init__(
        self, variables: Sequence[Var], extents: Sequence[Expr], images: Sequence[Expr], facts: Facts
    ) -> None:
        if not all(image.exact and image.dtype.is_int and image.dtype.lanes == 1 for image in images):
            raise TircError("an index map must give integers made of its parameters and constants")
        self.variables, self.images, self.outside = tuple(variables), tuple(images), facts
        self.extents = tuple(facts.index(extent) for extent in extents)
        self.facts = _declared(facts, self.variables, self.extents)
        if any(map(self.facts.may_divide_by_zero, images)):
            raise TircError("the index map may divide by zero")
        self.forms = tuple(self.facts.index(image) for image in images)

    @cached_property
    def shape(self) -> tuple[Linear, ...]:
        """The extents of a box from 0 that holds every image. A remainder takes its whole divisor."""
        shape = []
        for image, form in zip(self.images, self.forms, strict=True):
            if not self.facts.nonnegative(form):
                hint = "add an offset, so that each index starts at 0"
                raise TircError(f"the index map's {image!r} may be negative", hint=hint)
            extent = self.facts.greatest(form, self.variables) + 1
            if isinstance(image, Binary) and image.op == "%" and (divisor := int_value(image.b) or 0) > 0:
                extent = Linear(divisor)
            if (most := extent.value) is not None and most > 2**62:
                raise TircError(f"the index map's {image!r} is not known to have a bound")
            shape.append(self.outside.extreme("max", _rounded_up(extent, self.outside), ZERO))
        return tuple(shape)

    @cached_property
    def is_padded(self) -> bool:
        """Whether an injective map may miss a point of `shape`."""
        return self.invert(self._probes)[1] != TRUE if self.is_invertible else not self._keeps_count

    @property
    def _keeps_count(self) -> bool:
        return prod(self.shape, start=ONE) == prod(self.extents, start=ONE)

    @cached_property
    def is_invertible(self) -> bool:
        return len(self._solved(self._probes)) == len(self.variables)

    @cached_property
    def _probes(self) -> tuple[Var, ...]:
        return tuple(Var("index", INT64) for _ in self.images)

    def require_injective(self, what: str, *, assumed: bool = False) -> bool:
        """Refuses a map that sends two `what` to one place. It is False if that is only `assumed`."""
        if self.is_invertible:
            return True
        system = System(self.outside.scope)
        first, second = system.instance(self.facts), system.instance(self.facts)
        for form in self.forms:
            system.require(f"{first.form(form)} = {second.form(form)}")
        system.require(" or ".join(f"{first.name(var)} < {second.name(var)}" for var in self.variables))
        if system.is_empty():
            return True
        hint = "keep every digit of each index, as in (i // 4, i % 4)"
        if system.exact and (point := system.first_point()) is not None:
            a, b = ([it.values(point)[var] for var in self.variables] for it in (first, second))
            place = [evaluate(form, first.values(point)) for form in self.forms]
            notes = [note(f"{a} and {b} both go to {place}")]
            raise TircError(f"the index map sends two {what} to one place", notes=notes, hint=hint)
        if not assumed:
            raise TircError(f"the index map is not proved to keep all {what} apart", hint=hint)
        return False

    def invert(self, new: Sequence[Var]) -> tuple[tuple[Expr, ...], Expr]:
        """For the point `new` of `shape`: the point that goes there, and the condition that one does."""
        if len(found := self._solved(new)) < len(self.variables):
            hint = "write it with splits, fuses, permutations and offsets"
            raise TircError("tirc cannot invert the index map", hint=hint)
        facts = _declared(self.outside, new, self.shape)
        old = {var: to_expr(found[var], facts, var.dtype) for var in self.variables}
        forms = [facts.index(index) for index in old.values()]
        tests = [in_box(forms, self.extents)]
        bounded = facts.given(tests[0])
        for image, var in zip(self.images, new, strict=True):
            miss = bounded.recombine(bounded.index(substitute(image, old)) - bounded.index(var))
            tests.append(Test(miss, "=="))
        inside = TRUE if self._keeps_count else to_condition(facts.reduce(junction("and", tests)), facts)
        return tuple(to_expr(form, facts, var.dtype) for form, var in zip(forms, old, strict=True)), inside

    def _solved(self, new: Sequence[Var]) -> dict[Var, Linear]:
        facts = _declared(self.facts, new, self.shape)
        return solve(self.forms, self.variables, [facts.index(var) for var in new], facts)


def _declared(facts: Facts, variables: Sequence[Var], extents: Sequence[Linear]) -> Facts:
    for var, extent in zip(variables, extents, strict=True):
        facts = facts.declare(var, ZERO, extent - 1)
    return facts


def _rounded_up(extent: Linear, facts: Facts) -> Linear:
    """`(n - 1) // 4 + 1` as `(n + 3) // 4`, which is plainly not negative."""
    atom = (extent - 1).atom
    if isinstance(atom, Quotient):
        return facts.divide(atom.dividend + atom.divisor, atom.divisor)
    return extent
