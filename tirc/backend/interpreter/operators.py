"""Translating operators and casts on scalars.

An integer carries bounds on its value, so it is wrapped, and a divisor is checked, only where that
can make a difference. Python's operators serve where they mean the same; an `Undefined` has them too.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from tirc.backend.integers import OPERATORS
from tirc.backend.interpreter.arithmetic import FLOAT_OPERATORS, to_float, to_integer
from tirc.backend.interpreter.source import Code, Source, compose, literal
from tirc.errors import Span, TircError
from tirc.ir import DType
from tirc.ir.expr import COMPARISONS, DIVISIONS

_FLOORED: Final = {"/": "//", "//": "//", "%": "%", "truncmod": "%"}


def wrap(code: Code, dtype: DType) -> Code:
    low, high = dtype.limits
    if low <= code.low and code.high <= high:
        return code
    if code.value is not None:
        return literal(dtype.wrap(code.value))
    text = f"(({code} + {-low} & {high - low}) - {-low})" if low else f"({code} & {high})"
    return compose(text, code).within(low, high)


def _corners(op: str, a: Code, b: Code) -> tuple[int, int]:
    """The bounds of an operation that is monotonic in each operand."""
    results = [OPERATORS[op](x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(results), max(results)


def exactly(op: str, a: Code, b: Code) -> Code:
    """A sum, a difference or a product that does not wrap."""
    if a.value is not None and b.value is not None:
        return literal(OPERATORS[op](a.value, b.value))
    if b.value == (1 if op == "*" else 0):
        return a
    if op != "-" and a.value == (1 if op == "*" else 0):
        return b
    return compose(f"({a} {op} {b})", a, b).within(*_corners(op, a, b))


def weighted_sum(source: Source, terms: Sequence[Code], weights: Sequence[Code], mark: int) -> Code:
    """The exact sum of products, for terms that were begun at `mark`."""
    total = literal(0)
    for term, weight in zip(terms, weights, strict=True):
        total = source.shallow(exactly("+", total, exactly("*", term, weight)), mark)
    return total


def binary(source: Source, op: str, a: Code, b: Code, dtype: DType, span: Span | None) -> Code:
    """`a op b` for operands of the scalar type `dtype`. "and" and "or" are not operators here."""
    if op in COMPARISONS:
        compared = compose(f"({a} {op} {b})", a, b)
        return (source.apply(bool, compared) if dtype.is_float else compared).within(0, 1)
    if not dtype.is_float:
        return wrap(_integer(source, op, a, b, dtype, span), dtype)
    if op in FLOAT_OPERATORS:
        return source.apply(FLOAT_OPERATORS[op], a, b)
    return compose(f"({a} {op} {b})", a, b)


def _integer(source: Source, op: str, a: Code, b: Code, dtype: DType, span: Span | None) -> Code:
    if op in ("+", "-", "*"):
        return exactly(op, a, b)
    if op in ("&", "|", "^"):
        return compose(f"({a} {op} {b})", a, b).within(*dtype.limits)
    if op in _FLOORED and b.low > 0 and (_FLOORED[op] == op or a.low >= 0):
        bounds = (0, b.high - 1) if _FLOORED[op] == "%" else _corners("//", a, b)
        return compose(f"({a} {_FLOORED[op]} {b})", a, b).within(*bounds)
    if op in DIVISIONS and b.low <= 0 <= b.high:
        b = source.apply(_divisor, b, source.constant(span))
    result = source.apply(OPERATORS[op], a, b)
    return result.within(*_corners(op, a, b)) if op in ("min", "max") else result


def _divisor(value: int, span: Span | None) -> int:
    if not value:
        raise TircError("division by zero", span)
    return value


def cast(source: Source, code: Code, old: DType, new: DType) -> Code:
    """A conversion between scalar types of numbers."""
    if old is new:
        return code
    if new.is_float:
        return source.apply(to_float(old, new), code)
    if new.is_bool:
        return source.apply(bool, code).within(0, 1)
    if old.is_float:
        return source.apply(to_integer(new), code).within(*new.limits)
    if old.is_bool:  # NumPy would take True as a mask rather than an index
        return compose(f"({code} + 0)", code).within(0, 1)
    return wrap(code, new)


def choose(source: Source, condition: Code, then: Code, otherwise: Code, span: Span | None) -> Code:
    """A choice between values. An undefined condition makes it undefined, unless it decides an effect."""
    if then.effects or otherwise.effects:
        condition = source.known(condition, "a branch", span)
    if condition.unsure:
        first, again = source.twice(condition)
        text = f"({again} if {source.is_undefined(first)} else {then} if {again} else {otherwise})"
    else:
        text = f"({then} if {condition} else {otherwise})"
    bounds = min(then.low, otherwise.low), max(then.high, otherwise.high)
    return compose(text, condition, then, otherwise).within(*bounds)
