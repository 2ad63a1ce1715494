"""Logarithms, the inverse hyperbolic functions and powers. All are free of branches.

Each writes its argument as (1 + f) * 2**e, and adds a multiple of e to an approximation of log(1 + f).
"""

import math

from tirc.backend.llvm.emit import F32, F64, Value
from tirc.backend.llvm.mathlib import tables
from tirc.backend.llvm.mathlib.exact import is_integer
from tirc.backend.llvm.mathlib.ops import Ops, in_float64


def _split_log(ops: Ops, x: Value) -> tuple[Value, Value]:
    """e and log(x / 2**e)."""
    m, e = ops.split(x)
    f = m - 1
    if ops.width == 32:
        return e, ops.mad(f * f, ops.polynomial(f, tables.LOG[32]), f)
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f keeps the error of the division small.
    s = f / (m + 1)
    z = s * s
    series = ops.polynomial(z, [-2 * term for term in tables.ATANH[64]])
    return e, ops.mad(-s, ops.mad(z, series, f), f)


def log(ops: Ops, x: Value) -> Value:
    e, rest = _split_log(ops, x)
    return ops.mad(e, math.log(2), rest)


def log2(ops: Ops, x: Value) -> Value:
    e, rest = _split_log(ops, x)
    return ops.mad(rest, 1 / math.log(2), e)


def log10(ops: Ops, x: Value) -> Value:
    if ops.width == 32:  # so that powers of ten are exact
        return in_float64(log10, ops, x)
    e, rest = _split_log(ops, x)
    high, low = tables.LOG10_2[64]
    return ops.mad(e, high, ops.mad(rest, math.log10(math.e), ops.clamp(e, 2 * ops.bias) * low))


def log1p(ops: Ops, x: Value) -> Value:
    total = x + 1
    e, rest = _split_log(ops, total)
    lost = ops.select(ops.is_finite(e), (x - (total - 1)) / total, 0)
    return ops.copysign(ops.mad(e, math.log(2), rest + lost), x)


def _log_of_sum(ops: Ops, a: Value, excess: Value) -> Value:
    """log(a + sqrt(a * a ± 1)), given that sum's `excess` over 1, which may have overflowed for a huge a."""
    huge = a > 2.0**30
    return log1p(ops, ops.select(huge, a - 1, excess)) + ops.select(huge, ops.const(math.log(2)), 0)


def asinh(ops: Ops, x: Value) -> Value:
    a = ops.abs(x)
    return ops.copysign(_log_of_sum(ops, a, a + a * a / (ops.sqrt(ops.mad(a, a, 1)) + 1)), x)


def acosh(ops: Ops, x: Value) -> Value:
    t = ops.select(x < 1, math.nan, x - 1)
    return _log_of_sum(ops, x, t + ops.sqrt(ops.mad(t, t, t + t)))


def atanh(ops: Ops, x: Value) -> Value:
    a = ops.abs(x)
    return ops.copysign(log1p(ops, (a + a) / (1 - a)) * 0.5, x)


def pow(ops: Ops, x: Value, y: Value) -> Value:
    """With the special cases of C99."""
    # Beyond this, y is even, and every x but 1 overflows or vanishes.
    y = ops.clamp(y, 2.0**70)
    magnitude = (_pow32 if ops.width == 32 else _pow64)(ops, *ops.split(ops.abs(x)), y)
    whole = is_integer(ops, y)
    signed = ops.select(whole & ~is_integer(ops, y * 0.5), ops.copysign(magnitude, x), magnitude)
    result = ops.select((x < 0) & (x > -math.inf) & ~whole, math.nan, signed)
    return ops.select(x.eq(1) | y.eq(0), 1, result)


def _pow32(ops: Ops, m: Value, e: Value, y: Value) -> Value:
    """Short polynomials in float64, close enough that a power which float32 can hold is exact."""
    wide = ops.wide
    f, e, y = (value.cast("fpext", F64) for value in (m - 1, e, y))
    t = wide.clamp(y * wide.mad(f, wide.polynomial(f, tables.LOG2_SHORT[64]), e), 200)
    rounded = t + (wide.rounder + wide.bias)
    r = t - (rounded - (wide.rounder + wide.bias))
    power = wide.polynomial(r, (1, *tables.EXP2_SHORT[64])) * wide.power_of_two(rounded)
    return power.cast("fptrunc", F32)


def _pow64(ops: Ops, m: Value, e: Value, y: Value) -> Value:
    """e ** (y log x), with the exponent carried as the sum of two floats."""
    high, low = _long_log(ops, m, e)
    t, t_low = ops.exact_product(y, ops.select(ops.is_finite(e), high, e))
    limit = 800
    t_low = ops.select(ops.abs(t) < limit, ops.mad(y, low, t_low), 0)
    t = ops.clamp(t, limit)
    rounder = ops.rounder + 2 * ops.bias
    rounded = ops.mad(t, 1 / math.log(2), rounder)
    r = ops.remainder(t, rounded - rounder, tables.LN2[64]) + t_low
    return ops.scale(ops.polynomial(r, (1, 1, *tables.EXPM1[64])), rounded)


def _long_log(ops: Ops, m: Value, e: Value) -> tuple[Value, Value]:
    """log(m * 2**e) to about 64 bits: e log(2) + 2 (s + s**3 / 3 + ...), where s = (m - 1) / (m + 1)."""
    f = m - 1
    below, below_low = ops.exact_sum(m, ops.const(1))
    inverse = 1 / below
    s = f * inverse
    back, back_low = ops.exact_product(s, below)
    s_low = (f - back - back_low - s * below_low) * inverse

    z, z_low = ops.exact_product(s, s)
    cube, cube_low = ops.exact_product(s, z)
    third, third_low = tables.THIRD[64]
    factor, factor_low = ops.exact_sum(ops.const(third), z * ops.polynomial(z, tables.ATANH_TAIL[64]))
    tail, tail_low = ops.exact_product(cube, factor)
    tail_low += ops.mad(ops.mad(s, z_low, cube_low), factor, cube * (factor_low + third_low))
    half, half_low = ops.exact_sum(s, tail)
    half_low += ops.mad(s_low, ops.polynomial(z, (1, 1, 1)), tail_low)  # atanh's slope is 1 / (1 - z)

    ln2, ln2_low = tables.LN2[64]
    high, low = ops.exact_sum(e * ln2, half + half)
    return high, low + ops.mad(e, ln2_low, half_low + half_low)


def constant_pow(ops: Ops, x: Value, y: float) -> Value:
    """`pow`, in a few instructions for the exponents that programs commonly spell out."""
    match y:
        case 1:
            return x
        case 2:
            return x * x
        case 3:
            return x * x * x
        case -1:
            return 1 / x
        case 0.5 | -0.5:
            root = ops.select(x.eq(-math.inf), math.inf, ops.abs(ops.sqrt(x)))
            return root if y > 0 else 1 / root
    return pow(ops, x, ops.const(y))
