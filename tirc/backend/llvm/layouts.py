"""Buffers' sizes at run time: how many bytes one takes, and which sizes the arguments of a call imply.

`bind_sizes` is `tirc.backend.sizes` in emitted code. It may object to more than that does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.analysis.layout import element_count
from tirc.analysis.scope import entry_facts
from tirc.arith import Facts
from tirc.backend.llvm.emit import F64, I1, I64, Value
from tirc.backend.llvm.expressions import Expressions, row_major
from tirc.backend.llvm.operators import divide
from tirc.backend.llvm.storages import constant_size
from tirc.ir import FLOAT64, INT64, Binary, Buffer, Cast, Const, Data, Expr, PrimFunc, Var
from tirc.ir.build import binary, cast, widen
from tirc.ir.rewrite import substitute
from tirc.ir.walk import variables

#: An estimate from here on may stand for a number that int64 cannot hold.
_TOO_LARGE: Final = float(INT64.limits[1] // 2)


class Layout(NamedTuple):
    """An argument, in i64s that count elements. No strides means row-major."""

    shape: list[Value]
    strides: list[Value]
    offset: Value


class Binding(NamedTuple):
    sizes: list[Value]  # in the order of `PrimFunc.sizes`
    offsets: dict[Buffer, Value]  # as the function declares them
    refused: Value


def size_of(frame: Expressions, buffer: Buffer) -> Value | int:
    """The bytes from the first element to the end of the last. Too many to count gives 2**64 - 1."""
    if (known := constant_size(buffer)) is not None:
        return known
    shape = [_estimate(frame, extent) for extent in buffer.shape]
    count = binary("*", element_count(_in_int64(buffer)), buffer.dtype.bytes)
    size = frame.fn.select(_estimate(frame, count) < _TOO_LARGE, frame.index(count), -1)
    for extent in shape:
        size = frame.fn.select(extent > 0, size, 0)
    return size


def may_wrap(frame: Expressions, expr: Expr) -> Value:
    """Whether an index, or one that a condition compares, may be more than an i64 holds."""
    if not isinstance(expr, Binary | Cast) or not expr.exact:
        return frame.fn.const(I1, 0)
    if isinstance(expr, Binary) and expr.dtype.is_bool:
        return may_wrap(frame, expr.a) | may_wrap(frame, expr.b)
    estimate = _estimate(frame, expr)
    return (estimate > _TOO_LARGE) | (estimate < -_TOO_LARGE)


def _in_int64(buffer: Buffer) -> Buffer:
    shape, strides = (tuple(cast(expr, INT64) for expr in part) for part in (buffer.shape, buffer.strides))
    return replace(buffer, shape=shape, strides=strides)


def _estimate(frame: Expressions, index: Expr) -> Value:
    """An index as a double, which does not wrap where a product of sizes would."""
    match index:
        case Binary("+" | "-" | "*" | "min" | "max" as op, a, b) if index.dtype is INT64 or index.exact:
            return frame.unit.operators.binary(op, FLOAT64, _estimate(frame, a), _estimate(frame, b))
        case Cast(value) if index.exact:
            return _estimate(frame, value)
    return frame.index(index).cast("sitofp", F64)


def stated_sizes(func: PrimFunc, args: Sequence[Expr]) -> dict[Var, Expr]:
    """The scalars and sizes of `func` in its caller's terms, as far as the arguments of a call state them."""
    values = {param: arg for param, arg in zip(func.params, args, strict=True) if isinstance(param, Var)}
    dimensions = [it for pair in whole_buffers(func, args).items() for it in _dimensions(*pair)]
    for declared, actual in sorted(dimensions, key=lambda pair: len(variables(pair[0]))):
        match [var for var in variables(declared) if var not in values]:
            case [var] if declared is var:
                values[var] = cast(actual, var.dtype)
            case [var] if (slope := Facts().index(declared).slope(var)) is not None and slope.value:
                at_zero = substitute(declared, {**values, var: Const(0, var.dtype)})
                rise = binary("-", widen(actual), widen(at_zero))
                values[var] = cast(binary("//", rise, slope.value), var.dtype)
    return values


def whole_buffers(func: PrimFunc, args: Sequence[Expr]) -> dict[Buffer, Buffer]:
    """The parameters that are given a buffer, not just a pointer."""
    return {
        param: arg.buffer
        for param, arg in zip(func.params, args, strict=True)
        if isinstance(param, Buffer) and isinstance(arg, Data) and arg.whole
    }


def _dimensions(param: Buffer, given: Buffer) -> list[tuple[Expr, Expr]]:
    return list(zip(param.shape, given.shape, strict=False))


def surely_fits(facts: Facts, func: PrimFunc, args: Sequence[Expr]) -> bool:
    """Whether `bind_sizes` can be seen to refuse nothing in this call."""
    values, promised = stated_sizes(func, args), entry_facts(func)
    for var in (it for it in (*func.params, *func.sizes) if isinstance(it, Var) and it.dtype.is_index):
        if var not in values or not values[var].exact or var.dtype.lanes > 1:
            return False
        (low, high), (least, most) = facts.bounds(facts.index(values[var])), promised.interval(var)
        if low < least or high > most:
            return False
    return all(
        len(param.layout) == len(param.shape) == len(given.shape) == len(given.layout)
        and all(
            declared.exact
            and actual.exact
            and facts.index(substitute(declared, values)) == facts.index(actual)
            for declared, actual in _dimensions(param, given)
        )
        for param, given in whole_buffers(func, args).items()
    )


def bind_sizes(
    frame: Expressions, func: PrimFunc, scalars: Mapping[Var, Value], layouts: Mapping[Buffer, Layout]
) -> Binding:
    """What follows for a call of `func` from its scalar arguments and the layouts of some of its buffers."""
    fn, sizes = frame.fn, func.sizes
    own = {var: var.fresh() for var in (*scalars, *sizes)}  # the caller may have the same in scope
    refused = fn.const(I1, 0)
    equations: list[tuple[Expr, Value, Value | None]] = []  # what is declared, what is, and when it matters
    for buffer, (shape, strides, _) in layouts.items():
        if len(shape) != len(buffer.shape):
            refused = fn.const(I1, 1)
            continue
        equations += [(declared, actual, None) for declared, actual in zip(buffer.shape, shape, strict=True)]
        compact = row_major(shape)
        for axis, actual in enumerate(strides or compact):
            if buffer.strides:
                equations.append((buffer.strides[axis], actual, shape[axis] > 1))
            elif strides:
                refused |= actual.ne(compact[axis]) & (shape[axis] > 1)
    for buffer in func.buffers:
        if buffer.offset is not None:
            offset = layouts[buffer].offset if buffer in layouts else fn.const(I64, 0)
            equations.append((buffer.offset, offset, fn.const(I1, 0)))
    equations = [(substitute(declared, own), actual, matters) for declared, actual, matters in equations]
    equations.sort(key=lambda equation: (equation[2] is not None, bool(equation[0].args)))

    with frame.scope():
        for var, value in scalars.items():
            frame.bind(own[var], value)
        unknown = {own[var] for var in sizes}
        while solved := next(filter(None, (_solve(frame, unknown, *eq[:2]) for eq in equations)), None):
            unknown.remove(solved)
        for var in [own[var] for var in sizes if own[var] in unknown]:
            frame.bind(var, fn.const(I64, 0))
            refused = fn.const(I1, 1)
        for declared, actual, matters in equations:
            differs = frame.index(declared).ne(actual)
            if declared.args:
                differs |= may_wrap(frame, declared)
            refused |= differs if matters is None else differs & matters
        promised = entry_facts(func)
        for var in (var for var in own if var.dtype.is_index and var.dtype.lanes == 1):
            low, high = promised.interval(var)
            refused |= (frame.index(own[var]) < low) | (frame.index(own[var]) > high)
        offsets = {b: frame.index(substitute(b.offset, own)) for b in func.buffers if b.offset is not None}
        binding = Binding([frame.value(own[var]) for var in sizes], offsets, refused)
    frame.forget()
    return binding


def _solve(frame: Expressions, unknown: set[Var], declared: Expr, actual: Value) -> Var | None:
    """Binds the one unknown of `declared`, if it is linear in it. The equation is yet to be checked."""
    missing = [var for var in variables(declared) if var in unknown]
    if len(missing) != 1:
        return None
    (var,) = missing
    if declared is not var:
        if Facts().index(declared).slope(var) is None:
            return None
        at_zero, at_one = (_with(frame, var, actual.like(trial), declared) for trial in (0, 1))
        rise = at_one - at_zero
        actual = divide("//", actual - at_zero, frame.fn.select(rise.eq(0), 1, rise), signed=True)
    frame.bind(var, actual)
    return var


def _with(frame: Expressions, var: Var, value: Value, expr: Expr) -> Value:
    with frame.scope():
        frame.bind(var, value)
        result = frame.index(expr)
    frame.forget()
    return result
