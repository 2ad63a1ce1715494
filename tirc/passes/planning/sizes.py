"""What a plan can know of a symbolic size: a bound on it, or how to work it out at the function's start."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Final

from tirc.analysis.liveness import Lifetime
from tirc.analysis.scope import entry_facts
from tirc.arith import Facts, Linear, Test, to_expr
from tirc.errors import TircError, suggest
from tirc.ir import INT32, INT64, Buffer, Call, Data, Expr, If, PrimFunc, Var
from tirc.ir.build import integer

#: The least and the greatest value of some of a function's sizes.
Known = Mapping[Var, tuple[int, int]]

#: A bound this low is worth having even if it comes from no declaration, as that of `T.min(n, 16)` does.
_LOW: Final = 1 << 18


def most(form: Linear, facts: Facts, known: Known) -> int | None:
    """The greatest value of a size, or None if only the limits of integer types bound it."""
    if form.value is not None:
        return max(form.value, 0)
    for var, (low, high) in known.items():
        facts = facts.given(Test(Linear.of(var) - low)).given(Test(-Linear.of(var) + high))
    bound = max(facts.upper(form), 0)
    return bound if bound <= _LOW or _is_bounded(form, facts) else None


def _is_bounded(form: Linear, facts: Facts) -> bool:
    pending, seen = [form], set[Var]()
    while pending:
        if (form := pending.pop()).volatile:
            return False
        for var in form.vars - seen:
            seen.add(var)
            if var not in facts.domains or facts.interval(var)[1] >= INT32.limits[1]:
                return False
            pending += facts.domains[var].low, facts.domains[var].high
    return True


def is_known_early(lifetime: Lifetime, size: Linear, entry: Facts) -> bool:
    """Whether a temporary's size may be worked out, and allocated, anywhere in the function."""
    if size.value is not None:
        return size.value > 0
    if size.volatile or not size.vars <= entry.sizes:
        return False
    if any(isinstance(level.stmt, If) for level in lifetime.declared.path):
        return False  # the condition may be what keeps it small
    expr = to_expr(size, entry, INT64)
    return expr.exact and not entry.may_divide_by_zero(expr)


def larger(a: Linear, b: Linear, entry: Facts) -> Linear | None:
    """The one of two sizes that is proved to hold the other."""
    return a if entry.nonnegative(a - b) else b if entry.nonnegative(b - a) else None


def extent(size: Linear, entry: Facts) -> Expr:
    """A size that is known early, as the shape of an arena."""
    return to_expr(size, entry, INT64) if size.value is None else integer(size.value)


def given_sizes(functions: Iterable[PrimFunc], given: Mapping[str, int]) -> dict[str, Known]:
    """For each function, the sizes that the user gave by name."""
    known: dict[str, Known] = {}
    names: list[str] = []
    for func in functions:
        facts = entry_facts(func)
        sizes = [var for var in facts.domains if var in facts.sizes]
        names += (var.name for var in sizes)
        known[func.name] = own = {
            var: (given[var.name], given[var.name]) for var in sizes if var.name in given
        }
        for var, (value, _) in own.items():
            low, high = facts.interval(var)
            if not low <= value <= high:
                limit = f"at least {low}" if value < low else f"at most {high}"
                raise TircError(f"{var.name} cannot be {value}: it is {limit}", var.span or func.span)
    for name in given:
        if name not in names:
            listed = f"the sizes are {', '.join(dict.fromkeys(names))}" if names else "it has none"
            raise TircError(f"the program has no size called {name}", hint=suggest(name, names) or listed)
    return known


def passed_sizes(call: Call, callee: PrimFunc, entry: Facts, known: Known) -> Known:
    """What the arguments of a call say about the callee's sizes. `entry` and `known` are the caller's."""
    pairs: list[tuple[Expr, Expr]] = []
    for param, arg in zip(callee.params, call.args, strict=True):
        if isinstance(param, Var):
            pairs.append((param, arg))
        elif isinstance(param, Buffer) and isinstance(arg, Data) and arg.whole:
            pairs += zip(param.shape, arg.buffer.shape, strict=False)
    passed = {}
    for size, value in pairs:
        if isinstance(size, Var) and size.dtype.is_int and value.dtype.is_int:
            form = entry.index(value)
            if form.vars <= entry.sizes and (high := most(form, entry, known)) is not None:
                passed[size] = (min(entry.lower(form), high), high)
    return passed
