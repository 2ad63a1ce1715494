"""Normal forms back into expressions, written as a person would: `i * 64 + j - 1`, `1 <= i and i < 57`."""

from __future__ import annotations

from math import gcd

from tirc.arith.facts import Facts, lane
from tirc.arith.linear import (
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
    Test,
    factors_of,
    vars_of,
)
from tirc.ir import INT32, INT64, Broadcast, Cast, Const, DType, Expr, Ramp, Select, Var
from tirc.ir.build import FALSE, TRUE, all_of, any_of, binary, cast, integer, negate, widen
from tirc.ir.walk import variables


def natural_dtype(*forms: Linear) -> DType:
    """int64 if a variable of the forms is, and otherwise int32."""
    return INT64 if any(var.dtype is INT64 for form in forms for var in form.vars) else INT32


def to_expr(form: Linear, facts: Facts, dtype: DType | None = None) -> Expr:
    """An expression whose meaning as an index is `form`, provided that its opaque atoms are exact.

    It can be evaluated wherever `facts` hold, even if only a loop or a guard further in keeps a divisor
    from being zero.
    """
    expr = _sum(form, facts, dtype or natural_dtype(form))
    return expr if dtype is None or expr.dtype is dtype else Cast(dtype, expr)


def unwrapped(expr: Expr, facts: Facts) -> Expr:
    """What can stand for a loop variable or an axis that has the value `expr`: it wraps only at the end."""
    if not expr.exact or facts.never_wraps_inside(expr):
        return expr
    # A let that wraps does so before it is widened, so its own value must take its place.
    is_direct = all(map(facts.never_wraps_inside, variables(expr))) or facts.may_divide_by_zero(expr)
    return cast(widen(expr if is_direct else to_expr(facts.index(expr), facts)), expr.dtype)


def to_lanes(form: Linear, facts: Facts, dtype: DType) -> Expr | None:
    """As `to_expr`, where `dtype` may be a vector's. It is None if the lanes are not evenly spaced."""
    lanes, scalar = dtype.lanes, dtype.scalar
    if lanes == 1:
        return to_expr(form, facts, scalar)
    if form.volatile or (stride := form.slope(lane(lanes))) is None:
        return None
    base = to_expr(form.factor(lane(lanes))[1], facts, scalar)
    return Broadcast(base, lanes) if stride.value == 0 else Ramp(base, to_expr(stride, facts, scalar), lanes)


def _sum(form: Linear, facts: Facts, dtype: DType) -> Expr:
    """Constants that do not fit `dtype` make the result an int64."""

    def rank(term: tuple[Atom, int]) -> tuple[int, int, int]:
        return -len(factors_of(term[0])), -abs(term[1]), facts.depth(term[0])

    terms = sorted(form.terms.items(), key=rank)
    constant = form.constant
    total: Expr | None = None
    if (first := next((term for term in terms if term[1] > 0), None)) is not None:
        terms.insert(0, terms.pop(terms.index(first)))
    else:
        total, constant = _constant(constant, dtype), 0
    for atom, coefficient in terms:
        term = _atom(atom, facts, dtype)
        if abs(coefficient) != 1:
            term = binary("*", term, _constant(abs(coefficient), dtype))
        total = term if total is None else binary("+" if coefficient > 0 else "-", total, term)
    assert total is not None
    return binary("+" if constant > 0 else "-", total, _constant(abs(constant), dtype)) if constant else total


def _constant(value: int, dtype: DType) -> Const:
    return integer(INT64.wrap(value), dtype)


def _atom(atom: Atom, facts: Facts, dtype: DType) -> Expr:
    match atom:
        case Var():
            return cast(atom, dtype)
        case Division(dividend, divisor):
            top, bottom = _sum(dividend, facts, dtype), _sum(divisor, facts, dtype)
            if divisor.terms and not facts.nonnegative(divisor - 1):  # it comes from further in
                bottom = binary("max", bottom, 1)
            return binary("//" if isinstance(atom, Quotient) else "%", top, bottom)
        case Extreme(op, a, b):
            a, b = (a, b) if a.terms else (b, a)
            return binary(op, _sum(a, facts, dtype), _sum(b, facts, dtype))
        case Choice(condition, then, otherwise):
            yes, no = to_expr(then, facts, dtype), to_expr(otherwise, facts, dtype)
            return Select(to_condition(condition, facts), yes, no, "Select")
        case Product(factors):
            first, *others = sorted(
                factors, key=lambda factor: (_is_size(factor, facts), facts.depth(factor))
            )
            product = _atom(first, facts, dtype)
            for factor in others:
                product = binary("*", product, _atom(factor, facts, dtype))
            return product
    assert isinstance(atom, Opaque)
    return cast(atom.expr, dtype)


def _is_size(atom: Atom, facts: Facts) -> bool:
    return facts.sizes.issuperset(vars_of(atom))


def to_condition(formula: Formula, facts: Facts) -> Expr:
    if isinstance(formula, bool):
        return TRUE if formula else FALSE
    if isinstance(formula, Junction):
        return (all_of if formula.op == "and" else any_of)([to_condition(p, facts) for p in formula.parts])
    form, op = formula
    if isinstance(atom := form.atom, Opaque) and atom.expr.dtype.is_bool and op != ">=":
        return atom.expr if op == "!=" else negate(atom.expr)
    if not form.terms:
        return to_condition(facts.reduce(formula), facts)
    unit = gcd(*form.terms.values())
    if op == ">=" or form.constant % unit == 0:
        form = form.shrunk(unit)
    if op == "==" and (parts := _each_at_its_end(form, facts)):
        return to_condition(Junction("and", parts), facts)
    # The terms that move fastest stay together on one side, and the limit stands on the other.
    rising = form.terms[max(form.terms, key=facts.depth)] > 0
    moving, limit = (form if rising else -form).split(lambda atom, weight: weight > 0)
    dtype = natural_dtype(form)
    left, right = _sum(moving, facts, dtype), -limit
    if op != ">=":
        return binary(op, left, _sum(right, facts, dtype))
    if rising:
        return binary("<=", _sum(right, facts, dtype), left)
    return binary("<", left, _sum(right + 1, facts, dtype))


def _each_at_its_end(form: Linear, facts: Facts) -> tuple[Formula, ...]:
    """`4 * i + j == 0` is `i == 0 and j == 0` if neither can be less."""
    ends = {atom: facts.interval(atom)[weight < 0] for atom, weight in form.terms.items()}
    if len(ends) < 2 or form.constant + sum(form.terms[atom] * end for atom, end in ends.items()):
        return ()
    return tuple(Test(Linear.of(atom) - end, "==") for atom, end in ends.items())
