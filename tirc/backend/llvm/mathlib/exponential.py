"""Exponentials, and the functions made from them. All are free of branches.

Each writes its argument as n + r, with n a whole number of doublings, and scales a polynomial in r by 2**n.
"""

import math
from collections.abc import Sequence

from tirc.backend.llvm.emit import Value
from tirc.backend.llvm.mathlib import tables
from tirc.backend.llvm.mathlib.ops import Ops, in_float64


def _unbounded(ops: Ops, x: Value, step: Sequence[float], series: Sequence[float], shift: int = 0) -> Value:
    """2 ** (x / sum(step) + shift), within the range of `Ops.scale`."""
    rounder = ops.rounder + 2 * ops.bias + shift
    rounded = ops.mad(x, 1 / sum(step), rounder)
    r = ops.remainder(x, rounded - rounder, step)
    return ops.scale(ops.polynomial(r, (1, *series)), rounded)


def _bounded(ops: Ops, x: Value, step: Sequence[float], series: Sequence[float]) -> Value:
    limit = 2 * ops.bias * sum(step)
    return ops.flush_below(x, -limit, lambda x: _unbounded(ops, x.min(limit), step, series))


def exp(ops: Ops, x: Value) -> Value:
    return _bounded(ops, x, tables.LN2[ops.width], tables.EXP[ops.width])


def exp2(ops: Ops, x: Value) -> Value:
    return _bounded(ops, x, (1,), tables.EXP2[ops.width])


def exp10(ops: Ops, x: Value) -> Value:
    if ops.width == 32:  # so that powers of ten are exact
        return in_float64(exp10, ops, x)
    return _bounded(ops, x, tables.LOG10_2[64], tables.EXP10[64])


def _reduce(ops: Ops, x: Value) -> tuple[Value, Value]:
    """2**n and e**r - 1, with e**x = 2**n * e**r. 2**n must be a normal number."""
    rounder = ops.rounder + ops.bias
    rounded = ops.mad(x, 1 / math.log(2), rounder)
    r = ops.remainder(x, rounded - rounder, tables.LN2[ops.width])
    return ops.power_of_two(rounded), ops.mad(r * r, ops.polynomial(r, tables.EXPM1[ops.width]), r)


def _expm1(ops: Ops, x: Value) -> Value:
    scale, rest = _reduce(ops, x)
    return ops.mad(scale, rest, scale - 1)


def _half_exp(ops: Ops, a: Value) -> Value:
    """e**a / 2 for a >= 0, which is finite for a little longer than e**a."""
    return _unbounded(ops, a.min(ops.bias), tables.LN2[ops.width], tables.EXP[ops.width], shift=-1)


#: From here on, e**-a is lost beside e**a.
_ONE_SIDED = 20


def tanh(ops: Ops, x: Value) -> Value:
    a = ops.abs(x).min(_ONE_SIDED)
    grown = _expm1(ops, a + a)
    return ops.copysign(grown / (grown + 2), x)


def sinh(ops: Ops, x: Value) -> Value:
    a = ops.abs(x)
    grown = _expm1(ops, a.min(_ONE_SIDED))
    return ops.copysign(ops.select(a > _ONE_SIDED, _half_exp(ops, a), (grown + grown / (grown + 1)) * 0.5), x)


def cosh(ops: Ops, x: Value) -> Value:
    half = _half_exp(ops, ops.abs(x))
    return half + 0.25 / half


def sigmoid(ops: Ops, x: Value) -> Value:
    """Written with e**-|x|, which cannot overflow, so that subnormal results are right."""
    step, series = tables.LN2[ops.width], (1, *tables.EXPM1[ops.width])
    small = ops.flush_below(
        -ops.abs(x), -2 * ops.bias * sum(step), lambda x: _unbounded(ops, x, step, series)
    )
    return ops.select(x < 0, small, 1) / (small + 1)


def erf(ops: Ops, x: Value) -> Value:
    """w / (1 + w), where w = erf / erfc = (1 + v / 4)**4 - 1 for a polynomial v.

    One formula serves the whole range: errors in w fade as w grows, and the result never passes 1.
    """
    saturated, series = (4, tables.ERF32[32]) if ops.width == 32 else (6.1, tables.ERF64[64])
    a = ops.abs(x).min(saturated)
    v = ops.mad(a, ops.polynomial(a, series), a)
    w = ops.mad(v * v, ops.polynomial(v, (3 / 8, 1 / 16, 1 / 256)), v)
    return ops.copysign(w / (w + 1), x)
