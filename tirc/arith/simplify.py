"""Simplifying expressions. Integer arithmetic goes through the normal form; floats are left alone.

A rewrite is kept only if it is no larger, and never drops a call or a division that may fail.
"""

from __future__ import annotations

from tirc.arith.facts import Facts
from tirc.arith.unparse import to_condition, to_lanes
from tirc.ir import (
    AccessPtr,
    AddressOf,
    Binary,
    Broadcast,
    Cast,
    Const,
    Expr,
    Load,
    Not,
    Select,
    Shuffle,
    Var,
)
from tirc.ir.build import FALSE, TRUE, broadcast, cast, chain, int_value, negate
from tirc.ir.expr import COMPARISONS
from tirc.ir.rewrite import keep
from tirc.ir.walk import has_effects, size


def simplify_index(expr: Expr, facts: Facts) -> Expr:
    """For an index position."""
    return _simplify(expr, facts, expr.exact)


def simplify_value(expr: Expr, facts: Facts) -> Expr:
    """For any position."""
    return _simplify(expr, facts, False)


def truth(condition: Expr) -> bool | None:
    """The value of a constant condition."""
    value = int_value(condition.value if isinstance(condition, Broadcast) else condition)
    return None if value is None else bool(value)


def can_drop(expr: Expr, facts: Facts) -> bool:
    """Whether evaluating `expr` does nothing but give its value."""
    return not has_effects(expr) and not facts.may_divide_by_zero(expr)


def _simplify(expr: Expr, facts: Facts, as_index: bool, whole: bool = True) -> Expr:
    """`whole` is False inside a sum whose normal form has been tried already."""
    if not expr.args and not (isinstance(expr, Var) and expr.exact):
        return expr
    if whole and expr.exact and expr.dtype.is_int:
        if (expr, as_index) not in facts.simplified:
            facts.simplified[expr, as_index] = _normal(expr, facts, as_index)
        if (normal := facts.simplified[expr, as_index]) is not None:
            return expr if normal == expr else normal
    new = _by_parts(expr, facts, as_index)
    if new.exact and not expr.exact:  # it must not stop wrapping
        is_comparison = isinstance(new, Binary) and new.op in COMPARISONS
        if not all(map(facts.never_wraps, new.args if is_comparison else (new,))):
            return expr
    return new


def _normal(expr: Expr, facts: Facts, as_index: bool) -> Expr | None:
    facts = facts.in_lanes(expr.dtype.lanes)
    if facts.may_divide_by_zero(expr) or not (as_index or facts.never_wraps_inside(expr)):
        return None
    if (new := to_lanes(facts.index(expr), facts, expr.dtype)) is None:
        return None
    return new if size(new) <= size(expr) and (as_index or facts.never_wraps_inside(new)) else None


def _by_parts(expr: Expr, facts: Facts, as_index: bool) -> Expr:
    match expr:
        case Binary("and" | "or"):
            return _junction(expr, facts)
        case Binary(op) if op in COMPARISONS and expr.a.dtype.is_int:
            return _comparison(expr, facts)
        case Not(value):
            opposite = negate(_simplify(value, facts, False))
            return expr if opposite == expr else opposite
        case Select():
            return _select(expr, facts, as_index)
        case Load():
            return _load(expr, facts)
        case AddressOf() | AccessPtr():
            args = [simplify_index(arg, facts) for arg in expr.args]
        case _ if isinstance(expr, Shuffle) or getattr(expr, "name", None) == "reinterpret":
            return expr  # what is known about a lane is not known about the operands' lanes
        case _:
            args = [
                _simplify(arg, facts, as_index, not (_is_sum(expr) and _is_sum(arg))) for arg in expr.args
            ]
    new = keep(expr.args, args)
    return _identities(expr if new is expr.args else expr.with_args(new))


def _is_sum(expr: Expr) -> bool:
    return expr.exact and isinstance(expr, Binary) and expr.op in ("+", "-")


def _identities(expr: Expr) -> Expr:
    match expr:
        case Binary("+" | "-", a, Const(0)) | Binary("+", Const(0), a) if expr.dtype.is_int:
            return a
        case Binary("*" | "//", a, Const(1)) | Binary("*", Const(1), a) if expr.dtype.is_int:
            return a
        case Cast(value) if value.dtype is expr.dtype:
            return value
        case Cast(Const() as value) if not expr.exact and isinstance(new := cast(value, expr.dtype), Const):
            return new
    return expr


def _junction(expr: Binary, facts: Facts) -> Expr:
    continues = expr.op == "and"
    parts: list[Expr] = []
    for part in chain(expr, expr.op):
        part = _simplify(part, facts, False)
        if truth(part) is continues:
            continue
        if truth(part) is not None:
            parts = [part] if all(can_drop(earlier, facts) for earlier in parts) else [*parts, part]
            break
        parts.append(part)
        facts = facts.forget_memory() if has_effects(part) else facts.assume(part, continues)
    new = parts[0] if parts else broadcast(TRUE if continues else FALSE, expr.dtype.lanes)
    for part in parts[1:]:
        new = Binary(expr.op, new, part, expr.span)
    return expr if new == expr else new


def _comparison(expr: Binary, facts: Facts) -> Expr:
    if can_drop(expr, facts):
        facts = facts.in_lanes(expr.dtype.lanes)
        formula = facts.reduce(facts.formula(expr))
        if isinstance(formula, bool):
            return broadcast(TRUE if formula else FALSE, expr.dtype.lanes)
        if expr.exact and expr.dtype.lanes == 1:
            normal = to_condition(formula, facts)
            if size(normal) < size(expr) or (isinstance(normal, Binary) and normal.op == "and"):
                return _simplify(normal, facts, False)
    new = keep(expr.args, [_simplify(arg, facts, expr.exact) for arg in expr.args])
    return expr if new is expr.args else expr.with_args(new)


def _select(expr: Select, facts: Facts, as_index: bool) -> Expr:
    condition = _simplify(expr.condition, facts, False)
    if (taken := truth(condition)) is not None:
        return _simplify(expr.then if taken else expr.otherwise, facts, as_index)
    then = _simplify(expr.then, facts.assume(condition), as_index)
    otherwise = _simplify(expr.otherwise, facts.assume(condition, False), as_index)
    if then == otherwise and can_drop(condition, facts):
        return then
    new = keep(expr.args, (condition, then, otherwise))
    return expr if new is expr.args else expr.with_args(new)


def _load(expr: Load, facts: Facts) -> Expr:
    mask = None if expr.mask is None else _simplify(expr.mask, facts, False)
    mask = None if mask is None or truth(mask) else mask
    indices = keep(expr.indices, [simplify_index(index, facts) for index in expr.indices])
    return (
        expr if mask is expr.mask and indices is expr.indices else Load(expr.buffer, indices, mask, expr.span)
    )
