"""Finding a function's sizes from the shapes, strides and offsets of its arguments.

Each is an equation between a declared expression and a number. One that is linear in its only
unknown, such as `n` or `2 * n + 1`, gives that size, and the others are then checked.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tirc.analysis.scope import declared_bound
from tirc.backend.integers import OPERATORS
from tirc.errors import TircError, note
from tirc.ir import Binary, Buffer, Cast, Const, Expr, Not, PrimFunc, Select, Var
from tirc.ir.rewrite import deep
from tirc.ir.walk import variables


class Equation(NamedTuple):
    buffer: Buffer
    what: str  # such as "dimension 1"
    declared: Expr
    actual: int
    loose: bool = False  # `actual` makes no difference, so it only binds a size that nothing else does


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How far the end of the last element lies from the first, in elements."""
    if any(extent <= 0 for extent in shape):
        return 0
    return 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def shape_equations(buffer: Buffer, shape: Sequence[int]) -> Iterator[Equation]:
    for axis, (declared, actual) in enumerate(zip(buffer.shape, shape, strict=True)):
        yield Equation(buffer, f"dimension {axis}", declared, actual)


def layout_equations(
    buffer: Buffer, shape: Sequence[int], strides: Sequence[int], offset: int = 0
) -> Iterator[Equation]:
    """What an argument with this layout, in elements, says about the sizes in `buffer`."""
    yield from shape_equations(buffer, shape)
    for axis, declared in enumerate(buffer.strides):
        loose = shape[axis] == 1 or 0 in shape
        yield Equation(
            buffer, f"stride {axis}", declared, abs(strides[axis]) if loose else strides[axis], loose
        )
    if buffer.offset is not None:
        yield Equation(buffer, "the offset", buffer.offset, offset, loose=True)


def evaluate(expr: Expr, values: Mapping[Var, int | float]) -> int:
    """The exact value of a parameter's dimension, stride or offset."""
    match expr:
        case Const(value):
            return int(value)
        case Var():
            return int(values[expr])
        case Cast(value) if not value.dtype.is_float:
            return evaluate(value, values)
        case Not(value):
            return not evaluate(value, values)
        case Select(condition, then, otherwise):
            return evaluate(then if evaluate(condition, values) else otherwise, values)
        case Binary(op, a, b) if not a.dtype.is_float:
            try:
                return OPERATORS[op](evaluate(a, values), evaluate(b, values))
            except ZeroDivisionError:
                raise TircError(f"division by zero: {b!r} is 0", expr.span) from None
    raise TircError("a parameter's layout can only be integer arithmetic on sizes", expr.span)


def _is_linear(expr: Expr, unknown: Var) -> bool:
    match expr:
        case Binary("+" | "-", a, b):
            return _is_linear(a, unknown) and _is_linear(b, unknown)
        case Binary("*", a, b) if unknown not in variables(a):
            return _is_linear(b, unknown)
        case Binary("*", a, b) if unknown not in variables(b):
            return _is_linear(a, unknown)
        case Cast(value):
            return _is_linear(value, unknown)
    return expr is unknown or unknown not in variables(expr)


class Sizes:
    """The values known so far, and the equation that gave each."""

    def __init__(self, known: Mapping[Var, int | float]) -> None:
        self.values = dict(known)
        self._sources: dict[Var, Equation] = {}

    def unknowns(self, *exprs: Expr) -> list[Var]:
        return [var for var in variables(*exprs) if var not in self.values]

    @deep
    def solve(self, equations: Sequence[Equation]) -> None:
        """Binds every size that `equations` determine, and checks those that are then fully known."""
        pending = sorted(equations, key=lambda equation: (equation.loose, bool(equation.declared.args)))
        waiting: list[Equation] = []
        for equation in pending:
            waiting.append(equation)
            while settled := next((each for each in waiting if self._settles(each)), None):
                waiting = [each for each in waiting if each is not settled]

    def finish(self, func: PrimFunc) -> dict[Var, int | float]:
        """The values, once all of them are known and lie within the bounds that `func` declares."""
        for buffer in func.buffers:
            if unknown := self.unknowns(*buffer.layout):
                raise TircError(
                    f"the arguments do not determine {unknown[0].name}, which {buffer.name} needs",
                    buffer.span,
                    hint=f"make {unknown[0].name} a parameter, or a dimension of one",
                )
        for var, value in self.values.items():
            for side, sign in ("lower", -1), ("upper", 1):
                bound = declared_bound(func.attrs, var, side)
                if bound is not None and sign * value > sign * bound:
                    span = self._sources[var].buffer.span if var in self._sources else var.span
                    raise TircError(f"{var.name} is {value}, past its declared {side} bound of {bound}", span)
        return self.values

    def _settles(self, equation: Equation) -> bool:
        """Checks the equation or binds its unknown. False if it can do neither yet."""
        declared = equation.declared
        unknown = self.unknowns(declared)
        if not unknown:
            if not equation.loose and evaluate(declared, self.values) != equation.actual:
                raise self._mismatch(equation, f"{declared!r} = {evaluate(declared, self.values)}")
            return True
        var = unknown[0]
        if len(unknown) > 1 or not _is_linear(declared, var):
            return False
        at_zero, at_one = (evaluate(declared, {**self.values, var: trial}) for trial in (0, 1))
        if at_zero == at_one:
            return False
        value, remainder = divmod(equation.actual - at_zero, at_one - at_zero)
        if equation.loose:
            value = max(value, 0)
        elif remainder or value < 0:
            raise self._mismatch(equation, f"{declared!r} for any size {var.name}")
        if value > var.dtype.limits[1]:
            message = f"{equation.what} of {equation.buffer.name} makes {var.name} {value}"
            raise TircError(
                f"{message}, which {var.dtype} cannot hold",
                equation.buffer.span,
                hint=f"declare {var.name} as int64",
            )
        self.values[var], self._sources[var] = value, equation
        return True

    def _mismatch(self, equation: Equation, wanted: str) -> TircError:
        sources = {var: self._sources[var] for var in variables(equation.declared) if var in self._sources}
        if isinstance(equation.declared, Const):
            wanted = str(equation.declared.value)
        return TircError(
            f"{equation.what} of {equation.buffer.name} is {equation.actual}, not {wanted}",
            equation.buffer.span,
            notes=[
                note(
                    f"{source.what} of {source.buffer.name} makes {var.name} {self.values[var]}",
                    source.buffer.span,
                )
                for var, source in sources.items()
            ],
        )
