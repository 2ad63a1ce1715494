"""The circular functions and their inverses.

sin, cos and tan write |x| as a number of quarter turns plus a small r. Huge arguments take a branch to an
exact reduction in integers; everything else is free of branches.
"""

import math

from tirc.backend.llvm.emit import F64, I8, I64, Value, int_type
from tirc.backend.llvm.mathlib import tables
from tirc.backend.llvm.mathlib.ops import Ops, in_float64


def _reduce(ops: Ops, x: Value) -> list[Value]:
    """r and integer n with |x| = r + n pi / 2. Only the low two bits of n are right."""
    a = ops.abs(x)
    rounded = ops.mad(a, 2 / math.pi, ops.rounder)
    n = rounded - ops.rounder
    if ops.can.fma:
        r = ops.remainder(a, n, tables.HALF_PI_FUSED[ops.width])
    elif ops.width == 64:
        r = ops.remainder(a, n, tables.HALF_PI[64])
    else:
        r = in_float64(lambda wide, a, n: wide.remainder(a, n, tables.HALF_PI[64]), ops, a, n)
    huge = a > (2.0**17 if ops.width == 32 else 2.0**20)
    return ops.patch_lanes(huge, [r, ops.bits(rounded)], [a], _reduce_huge)


def _reduce_huge(ops: Ops, a: Value) -> list[Value]:
    """Multiply by just the 192 bits of 2 / pi that matter: earlier ones give whole turns, later ones dust."""
    fn, window = ops.fn, int_type(192)
    bits = a.cast("fpext", F64).cast("bitcast", I64)
    # a = significand * 2 ** (8 * (exponent >> 3) - 1080), so that the window starts at a whole byte.
    exponent = bits.lshr(52) + 5
    significand = (bits & (1 << 52) - 1 | 1 << 52) << (exponent & 7)
    table = fn.module.string(tables.TWO_OVER_PI_FIXED.to_bytes(160, "little"))
    digits = fn.load(window, fn.gep(I8, table, 256 - exponent.lshr(3)), align=1)
    turns = significand.cast("zext", window) * digits  # the top two bits count quarter turns
    n = (turns + (1 << 189)).lshr(190)
    fixed = ((turns << 2) >> 64) * tables.HALF_PI_FIXED  # r * 2**190
    high, middle, low = ((fixed >> shift).cast("trunc", I64) for shift in (138, 86, 34))
    r = high.cast("sitofp", F64) * 2.0**-52
    for piece, unit in ((middle, 2.0**-104), (low, 2.0**-156)):
        r += (piece & (1 << 52) - 1).cast("sitofp", F64) * unit
    return [r.cast("fptrunc", ops.type) + (a - a), n.cast("trunc", ops.int_type)]


def _sin_and_cos(ops: Ops, r: Value) -> tuple[Value, Value]:
    z = r * r
    return ops.odd_series(r, z, tables.SIN[ops.width]), ops.polynomial(z, (1, *tables.COS[ops.width]))


def _sin_after_turns(ops: Ops, r: Value, n: Value) -> Value:
    return ops.flip_sign(ops.select((n & 1).eq(0), *_sin_and_cos(ops, r)), n << ops.width - 2)


def sin(ops: Ops, x: Value) -> Value:
    return ops.flip_sign(_sin_after_turns(ops, *_reduce(ops, x)), ops.bits(x))


def cos(ops: Ops, x: Value) -> Value:
    r, n = _reduce(ops, x)
    return _sin_after_turns(ops, r, n + 1)


def tan(ops: Ops, x: Value) -> Value:
    if ops.width == 32:
        return in_float64(tan, ops, x)
    r, n = _reduce(ops, x)
    sine, cosine = _sin_and_cos(ops, r)
    even = (n & 1).eq(0)
    return ops.flip_sign(ops.select(even, sine, -cosine) / ops.select(even, cosine, sine), ops.bits(x))


def _folded_asin(ops: Ops, x: Value) -> tuple[Value, Value]:
    """Whether |x| < 1/2, and then asin(|x|), or else acos(|x|) / 2."""
    a = ops.abs(x)
    small = a < 0.5
    z = ops.select(small, a * a, ops.mad(a, -0.5, 0.5))
    return small, ops.odd_series(ops.select(small, a, ops.sqrt(z)), z, tables.ASIN[ops.width])


def asin(ops: Ops, x: Value) -> Value:
    small, angle = _folded_asin(ops, x)
    return ops.copysign(ops.select(small, angle, ops.mad(angle, -2, math.pi / 2)), x)


def acos(ops: Ops, x: Value) -> Value:
    small, angle = _folded_asin(ops, x)
    outer = ops.select(x < 0, ops.mad(angle, -2, math.pi), angle + angle)
    return ops.select(small, math.pi / 2 - ops.copysign(angle, x), outer)


def atan2(ops: Ops, y: Value, x: Value) -> Value:
    rise, run = ops.abs(y), ops.abs(x)
    steep = rise > run
    slope = ops.select(steep, run, rise) / ops.select(steep, rise, run)
    slope = ops.select(rise.eq(run), ops.select(rise.eq(0), rise, 1), slope)  # 0 / 0, inf / inf
    angle = ops.odd_series(slope, slope * slope, tables.ATAN[ops.width])
    angle = ops.select(steep, math.pi / 2 - angle, angle)
    return ops.copysign(ops.select(ops.bits(x) < 0, math.pi - angle, angle), y)


def atan(ops: Ops, x: Value) -> Value:
    return atan2(ops, x, ops.const(1))
