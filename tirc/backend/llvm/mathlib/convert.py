"""Conversions to and from floats. Each rounds once, to nearest with ties to even, and calls no library.

float16 and bfloat16 values are held as their bits, in i16. A result that has to pass through float32 on its
way to them is first rounded to odd, which keeps the second rounding honest.
"""

import math

from tirc.backend.llvm.emit import F16, F32, F64, I16, I32, Value, int_type
from tirc.backend.llvm.mathlib.exact import round_to_odd
from tirc.backend.llvm.mathlib.ops import Abilities, Ops
from tirc.ir.dtype import DType

#: The difference between the exponent biases of float32 and float16, in a float32's exponent field.
_REBIAS = (127 - 15) << 23


def widen(can: Abilities, x: Value, dtype: DType) -> Value:
    if dtype.bits > 16:
        return x
    if dtype.kind == "bfloat":
        return (x.cast("zext", I32) << 16).cast("bitcast", F32)
    if can.f16c:
        return x.cast("bitcast", F16).cast("fpext", F32)
    ops = Ops(x.fn, F32.with_lanes(x.type.lanes), can)
    bits = x.cast("sext", I32)
    magnitude = bits & 0x7FFF
    normal = ops.from_bits(
        (magnitude << 13) + ops.select(magnitude < 0x7C00, bits.like(_REBIAS), 2 * _REBIAS)
    )
    subnormal = magnitude.cast("sitofp", F32) * 2.0**-24
    return ops.flip_sign(ops.select(magnitude < 0x400, subnormal, normal), bits)


def _round_off(bits: Value, count: int) -> Value:
    return (bits + (bits.lshr(count) & 1) + ((1 << count - 1) - 1)).lshr(count)


def narrow(can: Abilities, x: Value, dtype: DType) -> Value:
    """A float32 or float64, rounded to `dtype` if that has 16 bits."""
    if dtype.bits > 16:
        return x
    ops = Ops(x.fn, F32.with_lanes(x.type.lanes), can)
    if x.type.scalar is F64:
        nearest = x.cast("fptrunc", F32)
        x = round_to_odd(ops, nearest, x - nearest.cast("fpext", F64))
    if dtype.kind == "bfloat":
        bits = ops.bits(x)
        return ops.select(ops.is_nan(x), 0x7FC0, _round_off(bits, 16)).cast("trunc", I16)
    if can.f16c:
        # LLVM takes an integer with few significant bits to be exact as a half, even one that overflows.
        # So whatever would round to an infinity is made one first.
        x = ops.select(ops.abs(x) >= 65520.0, x * math.inf, x)
        return x.cast("fptrunc", F16).cast("bitcast", I16)
    a = ops.abs(x).min(2.0**16)
    # The last place of 0.5 is the least subnormal float16, so the addition does the rounding.
    subnormal = ops.bits(a + 0.5) - ops.bits(ops.const(0.5))
    magnitude = ops.select(a < 2.0**-14, subnormal, _round_off(ops.bits(a) - _REBIAS, 13))
    return (ops.select(ops.is_nan(x), 0x7E00, magnitude) | ops.bits(x).lshr(16) & 0x8000).cast("trunc", I16)


def cast(can: Abilities, x: Value, source: DType, target: DType) -> Value:
    if source.scalar is target.scalar:
        return x
    if not source.is_float:
        return _from_integer(can, x, source, target)
    x = widen(can, x, source)
    if target.is_bool:
        return x.ne(0)
    if target.is_int:
        return _to_integer(Ops(x.fn, x.type, can), x, target)
    if target.bits == 16:
        return narrow(can, x, target)
    return x.cast("fpext", F64) if target.bits == 64 else x.cast("fptrunc", F32)


def _from_integer(can: Abilities, x: Value, source: DType, target: DType) -> Value:
    opcode = "sitofp" if source.kind == "int" else "uitofp"
    if target.kind != "bfloat" or source.bits <= 16:
        # On the way to float16, every integer that float32 would round overflows anyway.
        return narrow(can, x.cast(opcode, F64 if target.bits == 64 else F32), target)
    if source.bits == 64:
        # Where float64 might round, fold the last 11 bits into the next one, which rounds to odd.
        odd = (x | (x & 0x7FF) + 0x7FF) & ~0x7FF
        x = x.fn.select(x.fn.compare("ult", (x >> 52) + int(source.kind == "int"), 2), x, odd)
    return narrow(can, x.cast(opcode, F64), target)


def _to_integer(ops: Ops, x: Value, target: DType) -> Value:
    """Truncate and saturate, with NaN as 0. `llvm.fptosi.sat` would go lane by lane on x86."""
    low, high = target.limits
    result, signed = int_type(target.bits), target.kind == "int"
    if not ops.can.x86:
        result = result.with_lanes(x.type.lanes)
        name = "fptosi.sat" if signed else "fptoui.sat"
        return ops.fn.intrinsic(name, result, x, overloads=[result, x.type])
    x = ops.select(ops.is_nan(x), 0, x).max(low) if signed else ops.select(x > 0, x, 0)
    if target.bits <= 16:
        return x.min(high).cast("fptosi", I32).cast("trunc", result)
    return ops.select(x >= float(high + 1), high, x.cast("fptosi" if signed else "fptoui", result))
