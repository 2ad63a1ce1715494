"""The question engine's front: expressions into normal forms, under what is known at their place.

A vector stands for any one of its lanes, and the variable `lane(n)` says which.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from operator import and_, or_, xor
from typing import Final, Self

from tirc.arith.algebra import Algebra
from tirc.arith.layers import extended
from tirc.arith.linear import (
    ONE,
    ZERO,
    Choice,
    Formula,
    Linear,
    Opaque,
    Test,
    junction,
    opposite,
)
from tirc.arith.ranges import Interval
from tirc.ir import INT32, INT64, Binary, Broadcast, Cast, Const, Expr, Not, Ramp, Select, Var
from tirc.ir.build import chain
from tirc.ir.expr import COMPARISONS, DIVISIONS
from tirc.ir.walk import subexprs

#: Past this size a form is not put in for a variable or multiplied out, so that work stays linear.
_LARGE: Final = 200
#: Operations nested deeper than this, sums apart, are opaque.
_DEEP: Final = 40
_RING: Final = frozenset("+-*")
_BITWISE: Final = {"&": and_, "|": or_, "^": xor}


class _Lane(Var):
    __slots__ = ()


@cache
def lane(lanes: int) -> Var:
    return _Lane("lane", INT32)


class Facts(Algebra):
    def __init__(self) -> None:
        super().__init__()
        #: The variables that the caller chooses. Every other one in `domains` runs or is computed.
        self.sizes: frozenset[Var] = frozenset()
        self._values: Mapping[Var, Linear] = {}
        self._conditions: Mapping[Var, Formula] = {}
        #: Lets that mean one thing as an index and another as a value.
        self._wrapping: Mapping[Var, None] = {}
        self._forms: dict[tuple[Expr, bool], Linear] = {}
        self._nesting = 0
        #: What `tirc.arith.simplify` made of an exact expression here, as an index or as a value.
        self.simplified: dict[tuple[Expr, bool], Expr | None] = {}
        #: What follows from each guard, loop and let that was met here. A pass may walk a nest many times.
        self._next: dict[tuple[object, ...], Self] = {}

    def _copy(self) -> Self:
        new = super()._copy()
        new._forms, new.simplified, new._next, new._nesting = {}, {}, {}, 0
        return new

    # Learning

    def assume(self, condition: Expr, holds: bool = True, *, asserted: bool = False) -> Self:
        if (new := self._next.get(key := (condition, holds, asserted))) is None:
            facts = self.in_lanes(condition.dtype.lanes)
            formula = facts.formula(condition)
            new = facts.given(formula if holds else opposite(formula), asserted=asserted)
            self._remember(key, new, condition.exact)
        return new

    def _remember(self, key: tuple[object, ...], new: Self, is_exact: bool) -> None:
        if is_exact and new is not self:  # a value from memory is another unknown each time
            self._next[key] = new

    def size(self, var: Var, low: int, high: int) -> Self:
        new = self.declare(var, Linear(low), Linear(high))
        new.sizes = self.sizes | {var}
        return new

    def in_lanes(self, lanes: int) -> Self:
        """Brings `lane(lanes)` into scope."""
        if lanes == 1 or lane(lanes) in self.domains:
            return self
        return self.declare(lane(lanes), ZERO, Linear(lanes - 1))

    def loop(self, var: Var, start: Expr, stop: Expr, step: int = 1) -> Self:
        if (new := self._next.get(key := (var, start, stop, step, "loop"))) is None:
            new = self._loop(var, start, stop, step)
            self._remember(key, new, start.exact and stop.exact)
        return new

    def _loop(self, var: Var, start: Expr, stop: Expr, step: int) -> Self:
        if step == 1 and isinstance(start, Const) and isinstance(stop, Const):
            return self.declare(var, Linear(int(start.value)), Linear(int(stop.value) - 1))
        first, end = self.index(start), self.index(stop)
        low, high = (first, end - 1) if step > 0 else (end + 1, first)
        if (room := (high - low).value) is not None and room > 0:
            slack = room % abs(step)
            low, high = (low, high - slack) if step > 0 else (low + slack, high)
        return self.declare(var, low, high, step)

    def let(self, var: Var, value: Expr, *, expand: bool = True, exact: bool = False) -> Self:
        """Binds `var`. With `expand` its value stands in for it in forms; else only its range is kept.

        With `exact` the value is in an index position, as an axis's is.
        """
        if not (var.dtype.is_int or var.dtype.is_bool):
            return self
        if (new := self._next.get(key := (var, value, expand, exact))) is None:
            new = self._let(var, value, expand, exact)
            self._remember(key, new, value.exact)
        return new

    def _let(self, var: Var, value: Expr, expand: bool, exact: bool) -> Self:
        facts = self.in_lanes(var.dtype.lanes)
        form = facts.index(value)
        if expand and not form.volatile and form.size < _LARGE:
            new = facts._copy()
            new._keep_answers(facts)
            new._values, new._digits = extended(self._values, var, form), facts._digits
            if var.dtype.is_bool:
                new._conditions = extended(self._conditions, var, facts.formula(value))
        else:
            low, high = facts.bounds(form)
            new = facts.declare(var, Linear(low), Linear(high), full=False)
        if value.exact and not exact and not facts.never_wraps_inside(value):
            new._wrapping = extended(self._wrapping, var, None)
        return new

    def keeping(self, var: Var) -> Self:
        """`var` stays in forms even if it has only one value."""
        new = self._copy()
        new._values = extended(self._values, var, Linear.of(var))
        return new

    # Asking

    @property
    def scope(self) -> frozenset[Var]:
        """The variables of forms that keep one value throughout a statement at this point."""
        return frozenset(var for var in self.domains if not isinstance(var, _Lane))

    def may_be_huge(self, form: Linear) -> bool:
        """Whether `form` has an int64 parameter that is no extent, which callers may set to its limit."""
        given = (self.domains[var] for var in form.vars & self.sizes if var.dtype is INT64)
        return any(it.low.constant < 0 and it.high.constant == INT64.limits[1] for it in given)

    def index(self, expr: Expr) -> Linear:
        """The integer that `expr` is in an index position."""
        if not expr.exact:
            return self.value(expr)
        return self._form(expr, wraps=False) if expr.args else self._leaf(expr, False)

    def value(self, expr: Expr) -> Linear:
        """The integer that `expr` is as a value."""
        form = self._form(expr, wraps=True)
        return form if self.fits(form, expr) else Linear.of(Opaque(expr, True, *expr.dtype.limits))

    def fits(self, form: Linear, expr: Expr) -> bool:
        (low, high), (least, most) = expr.dtype.limits, self.plain_bounds(form)
        return (least >= low or self.nonnegative(form - low)) and (
            most <= high or self.nonnegative(-form + high)
        )

    def decide(self, condition: Expr) -> bool | None:
        """Whether `condition` holds, in every lane, if the normal form and ranges settle it."""
        facts = self.in_lanes(condition.dtype.lanes)
        formula = facts.reduce(facts.formula(condition))
        return formula if isinstance(formula, bool) else None

    def never_wraps(self, expr: Expr) -> bool:
        """Whether an exact `expr` is the same as a value and as an index."""
        return self.never_wraps_inside(expr) and self.fits(self.index(expr), expr)

    def never_wraps_inside(self, expr: Expr) -> bool:
        """Whether an exact `expr`, as a value, is just its meaning as an index wrapped once at the end."""
        stack = [expr]
        while stack:
            match node := stack.pop():
                case Var() if node in self._wrapping:
                    return False
                case Binary(op) if op in COMPARISONS:
                    continue
                case Binary(op) if op not in _RING:
                    if not all(self.fits(self.index(arg), arg) for arg in node.args):
                        return False
                case Cast(value) if value.dtype.bits < node.dtype.bits:
                    if not self.fits(self.index(value), value):
                        return False
            stack += node.args
        return True

    def may_divide_by_zero(self, expr: Expr) -> bool:
        return any(
            isinstance(node, Binary)
            and node.op in DIVISIONS
            and node.dtype.is_int
            and self.reduce(Test(self.value(node.b), "!=")) is not True
            for node in subexprs(expr)
        )

    def formula(self, condition: Expr) -> Formula:
        match condition:
            case Const(value):
                return bool(value)
            case Var() if condition in self._conditions:
                return self._conditions[condition]
            case Not(value):
                return opposite(self.formula(value))
            case Broadcast(value):
                return self.formula(value)
            case Binary("and" | "or" as op):
                return junction(op, [self.formula(part) for part in chain(condition, op)])
            case Binary(op, a, b) if op in COMPARISONS and not a.dtype.is_float and a.dtype.kind != "handle":
                form = self.index if condition.exact else self.value
                excess = self.recombine(form(a) - form(b))
                if op == "==" or op == "!=":
                    return Test(excess, op)
                return Test((excess if op[0] == ">" else -excess) - (len(op) == 1))
        return Test(Linear.of(Opaque(condition, True, 0, 1)), "!=")

    # Translation

    def _form(self, expr: Expr, *, wraps: bool) -> Linear:
        """If it `wraps`, the result is right only modulo the width of the expression's type."""
        if not expr.args:
            return self._leaf(expr, wraps)
        if (form := self._forms.get((expr, wraps))) is None:
            if self._nesting > _DEEP:
                return self._opaque(expr, wraps)
            self._nesting += 1
            form = self._forms[expr, wraps] = self._sum(expr, wraps)
            self._nesting -= 1
        return form

    def _sum(self, expr: Expr, wraps: bool) -> Linear:
        parts, stack = [], [(expr, 1)]
        while stack:
            node, scale = stack.pop()
            if not node.args:
                parts.append(self._leaf(node, wraps) * scale)
            elif not (isinstance(node, Binary) and node.op in _RING and node.dtype.is_int):
                parts.append(self._term(node, wraps) * scale)
            elif node.op != "*":
                stack += (node.b, scale if node.op == "+" else -scale), (node.a, scale)
            elif isinstance(node.b, Const):
                stack.append((node.a, scale * int(node.b.value)))
            elif isinstance(node.a, Const):
                stack.append((node.b, scale * int(node.a.value)))
            else:
                parts.append(self._term(node, wraps) * scale)
        return parts[0] if len(parts) == 1 else self.recombine(Linear.sum(parts))

    def _leaf(self, expr: Expr, wraps: bool) -> Linear:
        if isinstance(expr, Const):
            return Linear(int(expr.value))
        if isinstance(expr, Var) and not (wraps and expr in self._wrapping):
            if (form := self._values.get(expr)) is not None:
                return form
            if expr.dtype.lanes == 1:
                low, high = self.interval(expr)
                return Linear(low) if low == high else Linear(0, {expr: 1})
        return self._opaque(expr, wraps)

    def _term(self, expr: Expr, wraps: bool) -> Linear:
        operand = self.value if wraps else self.index
        match expr:
            case Broadcast(value):
                return self._form(value, wraps=wraps)
            case Ramp(base, stride):
                steps = Linear.of(lane(expr.dtype.lanes))
                return self._form(base, wraps=wraps) + self._form(stride, wraps=wraps) * steps
            case Not() | Binary() if expr.dtype.is_bool:
                return self._choice(expr, ONE, ZERO)
            case Cast(value) if value.dtype.is_bool or (value.dtype.is_int and expr.dtype.is_int):
                return operand(value)
            case Select(condition, then, otherwise):
                return self._choice(condition, operand(then), operand(otherwise))
            case Binary("*", a, b):
                left, right = self._form(a, wraps=wraps), self._form(b, wraps=wraps)
                if not (left.terms and right.terms) or left.size * right.size < _LARGE:
                    return left * right
            case Binary(_, a, b):
                return self._operation(expr, operand(a), operand(b), wraps)
        return self._opaque(expr, wraps)

    def _choice(self, condition: Expr, then: Linear, otherwise: Linear) -> Linear:
        formula = self.reduce(self.formula(condition))
        if isinstance(formula, bool) or then == otherwise:
            return then if formula else otherwise
        return Linear.of(Choice(formula, then, otherwise))

    def _operation(self, expr: Binary, a: Linear, b: Linear, wraps: bool) -> Linear:
        op, count = expr.op, b.value
        if op == "min" or op == "max":
            return self.extreme(op, a, b)
        if op in ("<<", ">>") and count is not None and 0 <= count < (expr.dtype.bits if wraps else 64):
            return a * 2**count if op == "<<" else self.divide(a, 2**count)
        if op in _BITWISE:
            return self._bitwise(expr, a, b, wraps)
        if op not in DIVISIONS:
            return self._opaque(expr, wraps)
        sign = 1 if self.nonnegative(b - 1) else -1 if self.nonnegative(-b - 1) else 0
        if not sign:
            return self._opaque(expr, wraps)
        a, b = a * sign, b * sign
        down = self.divmod(a, b)
        if op in ("//", "%") or (op != "ceildiv" and self.nonnegative(a)):
            return down[0] if op in ("//", "/") else down[1] * sign
        if op == "ceildiv" and (self.may_be_huge(a) or self.may_be_huge(b)):
            return down[0] + self.extreme("min", down[1], ONE)  # `a + b - 1` could overflow
        up = self.divide(a + b - 1, b)
        if op == "ceildiv":
            return up
        rising = self.reduce(Test(a))
        quotient = up if rising is False else Linear.of(Choice(rising, down[0], up))
        return quotient if op == "/" else (a - quotient * b) * sign

    def _bitwise(self, expr: Binary, a: Linear, b: Linear, wraps: bool) -> Linear:
        if not a.terms and not b.terms:
            return Linear(_BITWISE[expr.op](a.constant, b.constant))
        for kept, mask in ((a, b), (b, a)) if expr.op == "&" else ():
            if not mask.terms and mask.constant >= 0 and not mask.constant & (mask.constant + 1):
                return self.modulo(kept, mask.constant + 1)
        ranges = self.bounds(a), self.bounds(b)
        if expr.op == "&" and (highs := [high for low, high in ranges if low >= 0]):
            return self._opaque(expr, wraps, (0, min(highs)))
        reach = 1 << max((~end if end < 0 else end).bit_length() for ends in ranges for end in ends)
        return self._opaque(expr, wraps, (0 if min(ranges)[0] >= 0 else -reach, reach - 1))

    def _opaque(self, expr: Expr, wraps: bool, interval: Interval | None = None) -> Linear:
        dtype = expr.dtype if wraps or expr.dtype.is_bool else INT64
        return Linear.of(Opaque(expr, wraps, *(interval or dtype.limits)))
