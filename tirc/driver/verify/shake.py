"""A program in which every float operation that has a licence to differ does differ.

Only three things may round otherwise: a sum or a product over a declared reduce axis, the multiply-adds
of such a sum, and a math function. Here each of those calls a helper that moves its result by several
times what another order could. Running that shows, element by element, how far a right compilation may
stray, however later stages cancel, amplify or branch on the difference. What never moves must be exact.

    C[i] = C[i] + A[i, k] * B[k]      ->      C[i] = add(C[i], A[i, k], B[k], key(i, k), key(i))

Where one order overflows and another does not, any value is right, so the helper gives a *wild* one:
NaN, an infinity or a plain number, by turns. A *probe* makes every operation wild but the additions of
small integers, which are exact in any order. What a probe does not move must be exact as well.
No shake hits an equality of floats, which another order may. So a shake for *ties* reads `a == b` as
`a >= b`, which changes from one shake to the next just where the two are within reach of each other.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.ir import (
    BOOL,
    FLOAT32,
    FLOAT64,
    Binary,
    Block,
    Buffer,
    Call,
    Callee,
    Cast,
    Const,
    DType,
    Expr,
    For,
    Jump,
    Let,
    Load,
    Module,
    Not,
    Op,
    PrimFunc,
    Select,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import all_of, any_of, binary, broadcast, cast, chain, int_value, lane_of
from tirc.ir.dtype import dtype as dtype_named
from tirc.ir.floats import greatest, least_normal, precision
from tirc.ir.intrinsics import FLOAT_MATH
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import statements, variables

_KEY: Final = dtype_named("uint32")
#: The math functions whose results IEEE 754 fixes to the last bit.
_CORRECTLY_ROUNDED: Final = frozenset(
    {"sqrt", "fabs", "floor", "ceil", "trunc", "round", "nearbyint", "fmod", "copysign", "nextafter", "fma"}
)
WILD: Final = (math.nan, 0.75, math.inf, -math.inf, 0.0)


class Shake(NamedTuple):
    """Shakes 2k and 2k + 1 push each operation in opposite directions."""

    number: int
    gain: int = 1
    probes: bool = False
    ties: bool = False


class Licences(NamedTuple):
    reorders: bool
    splits_argmax: bool
    #: What stands for an extent that is not a constant.
    symbolic: int


def shaken(module: Module, shake: Shake, licences: Licences) -> Module | None:
    """None if nothing in `module` has a licence, or if it has no ties to shake."""
    shaker = _Shaker(shake, licences)
    functions = [shaker.func(func) for func in module.functions]
    if shake.ties and not shaker.has_ties:
        return None
    return replace(module, functions=(*functions, *shaker.helpers.values())) if shaker.helpers else None


class _Reduction(NamedTuple):
    """What lies around a statement: the number of terms, and the places that they may be added to."""

    terms: int = 1
    held: frozenset[tuple[Buffer, tuple[Expr, ...]]] = frozenset()


class _Shaker(Rewriter):
    def __init__(self, shake: Shake, licences: Licences) -> None:
        super().__init__()
        self.helpers: dict[object, PrimFunc] = {}
        self.has_ties = False
        self._shake, self._licences = shake, licences
        self._random = random.Random(shake.number // 2)
        self._counters: list[Var] = []
        self._reduction = _Reduction()
        self._lets: dict[Expr, Expr] = {}

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Let) and isinstance(stmt.value, Load):
            self._lets[stmt.var] = stmt.value
        return super().stmt(stmt)

    def inside(self, stmt: Stmt, branch: int) -> tuple[Stmt, ...]:
        outer, depth = self._reduction, len(self._counters)
        ranges = (
            [(it.start, it.stop) for it in stmt.axes if it.kind == "reduce"]
            if isinstance(stmt, Block)
            else []
        )
        if isinstance(stmt, For):
            self._counters.append(stmt.var)
            ranges = [(stmt.start, stmt.stop)] if stmt.reduces else []
        if ranges and self._licences.reorders:
            held = frozenset((it.buffer, it.indices) for it in statements([stmt]) if isinstance(it, Store))
            self._reduction = _Reduction(outer.terms * math.prod(self._extent(*it) for it in ranges), held)
        body = super().inside(stmt, branch)
        self._reduction, self._counters[depth:] = outer, []
        return body

    def _extent(self, start: Expr, stop: Expr) -> int:
        first, last = int_value(start), int_value(stop)
        return self._licences.symbolic if first is None or last is None else max(abs(last - first), 1)

    def _held(self, expr: Expr) -> Load | None:
        """The load of a running total that `expr` is."""
        expr = expr.value if isinstance(expr, Cast) else expr
        load = self._lets.get(expr, expr)
        is_held = isinstance(load, Load) and (load.buffer, load.indices) in self._reduction.held
        return load if isinstance(load, Load) and is_held and load.dtype.is_float else None

    def expr(self, expr: Expr) -> Expr:
        if self._reduction.held and expr.dtype.is_float:
            if _is_sum(expr):
                return self._sum(expr)
            if isinstance(expr, Binary) and expr.op == "*":
                return self._product(expr)
        new = self.operands(expr)
        match new:
            case Call(Callee.INTRINSIC, name) if name in FLOAT_MATH and name not in _CORRECTLY_ROUNDED:
                return self._call(
                    _Helper.approximate, new.dtype, new.dtype, 1, new, self._key(self._counters)
                )
            case Binary("==" | "!=" as op, a, b) if self._shake.ties and a.dtype.is_float:
                self.has_ties = True
                return Binary(">=", a, b) if op == "==" else Not(Binary(">=", a, b))
            case Binary("<" | "<=" | ">" | ">=" | "==" | "!=", a, b) if self._licences.splits_argmax:
                if self._held(a) or self._held(b):
                    return self._call(_Helper.compare, a.dtype, a.dtype, 1, a, b, new)
        return new

    def _update(self, parts: list[tuple[Expr, ...]]) -> tuple[int, Load] | None:
        """Which of `parts` is the running total, if there is one."""
        found = ((at, self._held(part[0])) for at, part in enumerate(parts) if len(part) == 1)
        return next(((at, load) for at, load in found if load), None)

    def _sum(self, expr: Expr) -> Expr:
        terms = list(_terms(expr))
        if (update := self._update([factors for factors, _ in terms])) is None or terms[update[0]][1]:
            return self._links(expr, _is_sum)
        (total,), _ = terms.pop(update[0])
        held, count, total = update[1], self._reduction.terms * len(terms), self.expr(total)
        for factors, minus in terms:
            a, b = [self.expr(it) for it in (*factors, _number(1, expr.dtype))[:2]]
            b = binary("*", b, _number(-1, expr.dtype)) if minus else b
            place = variables(*[lane_of(index, 0) for index in held.indices])
            keys = self._key(self._counters), self._key(place)
            total = self._call(_Helper.add, expr.dtype, held.dtype, count, total, a, b, *keys)
        return total

    def _product(self, expr: Binary) -> Expr:
        factors = list(chain(expr, "*"))
        if (update := self._update([(it,) for it in factors])) is None:
            return self._links(expr, lambda it: isinstance(it, Binary) and it.op == "*")
        total, count = self.expr(factors.pop(update[0])), self._reduction.terms
        for factor in factors:
            operands = total, self.expr(factor), self._key(self._counters)
            total = self._call(_Helper.multiply, expr.dtype, update[1].dtype, count, *operands)
        return total

    def _links(self, expr: Expr, is_link: Callable[[Expr], bool]) -> Expr:
        """Rewrites the terms of a chain, without taking each of its links for a chain again."""
        if not is_link(expr):
            return self.expr(expr)
        return expr.with_args(tuple([self._links(arg, is_link) for arg in expr.args]))

    def _key(self, counters: Iterable[Var]) -> Expr:
        """A number that differs from one place to the next, and with each of `counters`."""
        key: Expr = Const(self._random.getrandbits(32), _KEY)
        for var in counters:
            if var.dtype.is_int and var.dtype.lanes == 1:
                factor = Const(self._random.getrandbits(32) | 1, _KEY)
                key = binary("+", key, binary("*", cast(self.expr(var), _KEY), factor))
        return key

    def _call(self, build: Callable[..., Expr], dtype: DType, held: DType, terms: int, *args: Expr) -> Call:
        """A call of the helper that `build` writes. `held` is the type that its result is kept in."""
        held = min(held.scalar, dtype.scalar, key=precision)
        key = build, dtype, held, 1 << (terms - 1).bit_length()
        if key not in self.helpers:
            params = tuple(Var(f"x{at}", arg.dtype, exact=False) for at, arg in enumerate(args))
            helper = _Helper(self._shake, dtype, held, key[-1])
            result = build(helper, *params)
            body = (*helper.lets, Jump("return", result))
            self.helpers[key] = PrimFunc(
                f"tirc.shake{len(self.helpers)}", params, body, (), result.dtype, True
            )
        func = self.helpers[key]
        return Call(Callee.FUNCTION, func.name, args, func.returns, is_confined=True)


def _is_sum(expr: Expr) -> bool:
    return (isinstance(expr, Binary) and expr.op in ("+", "-")) or _is_fma(expr)


def _is_fma(expr: Expr) -> bool:
    return isinstance(expr, Call) and (expr.callee, expr.name) == (Callee.INTRINSIC, "fma")


def _terms(expr: Expr) -> Iterator[tuple[tuple[Expr, ...], bool]]:
    """The terms of a sum, each as its one or two factors and whether it is subtracted."""
    stack = [(expr, False)]
    while stack:
        expr, minus = stack.pop()
        if _is_fma(expr):
            yield expr.args[:2], minus
            stack.append((expr.args[2], minus))
        elif isinstance(expr, Binary) and expr.op in ("+", "-"):
            stack += (expr.b, minus != (expr.op == "-")), (expr.a, minus)
        else:
            yield expr.args if isinstance(expr, Binary) and expr.op == "*" else (expr,), minus


def _number(value: float, dtype: DType) -> Expr:
    return broadcast(Const(float(value), dtype.scalar), dtype.lanes)


class _Helper:
    """Writes the body of one helper. It computes in float32 or float64, whatever its type."""

    def __init__(self, shake: Shake, dtype: DType, held: DType, terms: int) -> None:
        self.lets: list[Stmt] = []
        self._shake, self._dtype, self._held, self._terms = shake, dtype, held, terms
        self._wide = (FLOAT64 if dtype.bits == 64 else FLOAT32).with_lanes(dtype.lanes)
        self._epsilon = 2.0 ** (1 - precision(held))

    def add(self, total: Expr, a: Expr, b: Expr, step: Expr, place: Expr) -> Expr:
        """Roundings are noise on the scale of the partial sums, and at worst all fall the same way."""
        n, product = self._terms, self._let(binary("*", a, b))
        new, term = self._let(binary("+", total, product)), self._size(product)
        # How many terms a partial sum is worth. At its worst, no sum of 16-bit floats would count as exact.
        reach = n if self._held.bits > 16 else min(n, 4 * math.sqrt(n))
        largest = self._op("max", self._size(total), self._op("*", term, reach))
        is_wild = any_of(
            [
                all_of(
                    [self._finite(a), self._finite(b), self._op(">", term, greatest(self._held) / 4 / reach)]
                ),
                all_of([self._finite(total), self._op(">", self._size(total), greatest(self._held) / 4)]),
            ]
        )
        is_exact = any_of([self._op("==", a, 0), self._op("==", b, 0), Not(self._finite(new))])
        if self._shake.probes:
            whole = [self._op("==", _intrinsic("floor", it), it) for it in (total, a, b)]
            is_exact = any_of([is_exact, all_of([*whole, self._op("<=", largest, 1 / self._epsilon)])])
        scale = self._op("+", self._size(total), self._op("*", term, math.sqrt(n)))
        drift = self._op("*", self._op("*", product, n * self._epsilon / 4), self._direction(place))
        return self._choose(new, self._op("+", self._noise(scale, step), drift), is_exact, is_wild)

    def multiply(self, total: Expr, factor: Expr, step: Expr) -> Expr:
        """Another order may leave the range of the type where this one only comes halfway."""
        new, edge = self._let(binary("*", total, factor)), math.sqrt(greatest(self._held))
        sizes = [self._size(it) for it in (total, new, factor)]
        far = [all_of([self._op(">", it, edge), self._finite(it)]) for it in sizes]
        far += [all_of([self._op("<", it, 1 / edge), self._op(">", it, 0)]) for it in sizes]
        unchanged = self._op("==", self._size(factor), 1), self._op("==", new, 0)
        is_exact = any_of([*unchanged, Not(self._finite(new))])
        return self._choose(new, self._noise(self._size(new), step), is_exact, any_of(far))

    def approximate(self, result: Expr, step: Expr) -> Expr:
        is_exact = Not(self._finite(result))
        never = broadcast(Const(0, BOOL), result.dtype.lanes)
        return self._choose(result, self._noise(self._size(result), step), is_exact, never)

    def compare(self, a: Expr, b: Expr, outcome: Expr) -> Expr:
        """With a NaN, either side may win."""
        either = broadcast(Const(self._shake.number % 2, BOOL), outcome.dtype.lanes)
        return Select(any_of([binary("!=", a, a), binary("!=", b, b)]), either, outcome)

    def _choose(self, value: Expr, error: Expr, is_exact: Expr, is_wild: Expr) -> Expr:
        wild = _number(WILD[self._shake.number % len(WILD)], self._dtype)
        moved = wild if self._shake.probes else cast(self._op("+", value, error), self._dtype)
        return Select(is_wild, wild, Select(is_exact, value, moved))

    def _noise(self, scale: Expr, key: Expr) -> Expr:
        """From 2 to 8 units in the last place of `scale`."""
        scale = self._op("max", scale, least_normal(self._held))
        return self._op("*", self._op("*", scale, 4 * self._epsilon), self._direction(key))

    def _direction(self, key: Expr) -> Expr:
        """Between a half and the whole of the gain, with either sign."""
        for factor in (0x9E3779B1, 0x85EBCA6B):
            key = self._let(binary("*", binary("^", key, binary(">>", key, 15)), Const(factor, _KEY)))
        scalar, half = self._wide.scalar, Const(0.5, self._wide.scalar)
        unit = binary("*", cast(binary(">>", key, 16), scalar), Const(2.0**-16, scalar))
        unit = self._let(binary("-", unit, half))
        signed = binary("+", unit, _intrinsic("copysign", half, unit))
        return self._op("*", signed, self._shake.gain * (-1) ** self._shake.number)

    def _op(self, op: Op, a: Expr, b: Expr | float) -> Expr:
        return binary(
            op, cast(a, self._wide), cast(b, self._wide) if isinstance(b, Expr) else _number(b, self._wide)
        )

    def _size(self, value: Expr) -> Expr:
        return _intrinsic("fabs", cast(value, self._wide))

    def _finite(self, value: Expr) -> Expr:
        return self._op("<", self._size(value), math.inf)

    def _let(self, value: Expr) -> Var:
        self.lets.append(Let(var := Var("v", value.dtype, exact=False), value))
        return var


def _intrinsic(name: str, *args: Expr) -> Call:
    return Call(Callee.INTRINSIC, name, args, args[0].dtype)
