"""Functions whose results are exact or rounded once, also on targets with no instruction for them."""

import math

from tirc.backend.llvm.emit import F64, I1, I64, Function, Value, int_type
from tirc.backend.llvm.mathlib.ops import Ops, in_float64


def round_even(ops: Ops, x: Value) -> Value:
    if ops.can.rounding:
        return ops.builtin("roundeven", x)
    a, all_whole = ops.abs(x), 2.0**ops.fraction_bits
    return ops.copysign(ops.select(a < all_whole, a + all_whole - all_whole, a), x)


def floor(ops: Ops, x: Value) -> Value:
    if ops.can.rounding:
        return ops.builtin("floor", x)
    nearest = round_even(ops, x)
    return ops.select(nearest > x, nearest - 1, nearest)


def ceil(ops: Ops, x: Value) -> Value:
    return ops.builtin("ceil", x) if ops.can.rounding else -floor(ops, -x)


def trunc(ops: Ops, x: Value) -> Value:
    return ops.builtin("trunc", x) if ops.can.rounding else ops.copysign(floor(ops, ops.abs(x)), x)


def is_integer(ops: Ops, x: Value) -> Value:
    return round_even(ops, x).eq(x)


def rsqrt(ops: Ops, x: Value) -> Value:
    return 1 / ops.sqrt(x)


def hypot(ops: Ops, x: Value, y: Value) -> Value:
    a, b = ops.abs(x), ops.abs(y)
    if ops.width == 32:
        length = in_float64(_length, ops, a, b)
    else:
        size = a + b
        factor = ops.select(size > 2.0**400, 2.0**-600, ops.select(size < 2.0**-400, ops.const(2.0**600), 1))
        length = _length(ops, a * factor, b * factor) / factor
    return ops.select(a.eq(math.inf) | b.eq(math.inf), math.inf, length)


def _length(ops: Ops, a: Value, b: Value) -> Value:
    return ops.sqrt(ops.mad(a, a, b * b))


def ldexp(ops: Ops, x: Value, n: Value) -> Value:
    """The exponent is a float, and is truncated."""
    m, e = ops.split(ops.abs(x))
    total = ops.clamp(e + trunc(ops, n), 2 * ops.bias)
    scaled = ops.scale(m, total + (ops.rounder + 2 * ops.bias))
    return ops.select(ops.is_nan(n), n, ops.select(ops.is_finite(e), ops.copysign(scaled, x), x))


def _unpack(ops: Ops, x: Value) -> tuple[Value, Value]:
    """The integers m and e, as i64, with |x| = m * 2**e units, where a unit is the least subnormal."""
    bits = ops.bits(ops.abs(x)).cast("zext", I64)
    e = (bits.lshr(ops.fraction_bits) - 1).max(0)
    return bits - (e << ops.fraction_bits), e


def fmod(ops: Ops, x: Value, y: Value) -> Value:
    a, b = ops.abs(x), ops.abs(y)
    rest, hard = ops.const(math.nan), (a >= b) & (a < math.inf) & (b > 0)
    if ops.can.fma:
        # While floats can count the quotient, it is right or one too large, and the remainder is exact.
        quotient = trunc(ops, a / b)
        rest = ops.mad(-quotient, b, a)
        rest = ops.select(rest < 0, rest + b, rest)
        hard &= quotient >= 2.0**ops.fraction_bits
    (rest,) = ops.patch_lanes(hard, [ops.select(a < b, a, rest)], [a, b], _long_division)
    return ops.copysign(rest, x)


def _long_division(ops: Ops, a: Value, b: Value) -> list[Value]:
    """a mod b for finite a >= b > 0, taking as many bits at a step as an i64 has room for."""
    fn = ops.fn
    (a_digits, a_exponent), (b_digits, b_exponent) = _unpack(ops, a), _unpack(ops, b)
    distance = a_exponent - b_exponent
    before, body, after = fn.block, fn.new_block(), fn.new_block()
    fn.branch(body)
    fn.block = body
    digits, remaining = fn.phi(I64, (a_digits, before)), fn.phi(I64, (distance, before))
    step = remaining.min(63 - ops.fraction_bits)
    rest = fn.op("urem", digits << step, b_digits)
    digits.add(rest, body)
    remaining.add(remaining - step, body)
    fn.branch_if(remaining > step, body, after)
    fn.block = after
    scale = ops.power_of_two((b_exponent + 1).cast("trunc", ops.int_type))
    return [rest.cast("sitofp", ops.type) * 2.0**-ops.fraction_bits * scale]


def round_to_odd(ops: Ops, nearest: Value, error: Value) -> Value:
    """The neighbour of nearest + error whose last bit is set, unless the sum is exact.

    Rounding that again, to two bits fewer or less, gives what rounding the sum once would.
    """
    inexact = ops.fn.compare("one", error, 0)
    overshot = inexact & (ops.of(error.type).bits(error) < 0).ne(ops.bits(nearest) < 0)
    bits = ops.bits(nearest) - overshot.cast("zext", ops.int_type)
    return ops.from_bits(bits | inexact.cast("zext", ops.int_type))


def odd_fma(ops: Ops, a: Value, b: Value, c: Value) -> Value:
    """a * b + c rounded to odd, where the product is exact."""
    return round_to_odd(ops, *ops.exact_sum(a * b, c))


def fma(ops: Ops, a: Value, b: Value, c: Value) -> Value:
    if ops.can.fma:
        return ops.mad(a, b, c)
    if ops.width == 32:
        return in_float64(odd_fma, ops, a, b, c)

    def define(fn: Function) -> None:
        fn.ret(_integer_fma(Ops(fn, F64, ops.can), *fn.params))

    helper = ops.fn.module.helper("tirc.fma", F64, [F64] * 3, define, "noinline")
    ordinary = ops.is_finite(a) & ops.is_finite(b) & a.ne(0) & b.ne(0)
    easy = ops.select(ordinary, ops.select(c.eq(0), a * b, c), a * b + c)
    hard = ordinary & ops.is_finite(c) & c.ne(0)
    return ops.patch_lanes(hard, [easy], [a, b, c], lambda _, *args: [ops.fn.call(helper, *args)])[0]


def _integer_fma(ops: Ops, a: Value, b: Value, c: Value) -> Value:
    """a * b + c for finite, nonzero float64 scalars, in 128-bit integers."""
    fn, long = ops.fn, int_type(128)

    def align(digits: Value, exponent: Value, top: int) -> tuple[Value, Value]:
        zeros = fn.intrinsic("ctlz", long, digits, fn.const(I1, 0))
        shift = (zeros - (127 - top)).max(0)
        return digits << shift, exponent - shift.cast("trunc", I64)

    def drop(digits: Value, count: Value) -> Value:
        """Shift right, setting the last bit if any other is lost."""
        count = count.min(127).cast("zext", long)
        kept = digits.lshr(count)
        return kept | (kept << count).ne(digits).cast("zext", long)

    (a_digits, a_exponent), (b_digits, b_exponent), (c_digits, c_exponent) = (
        _unpack(ops, x) for x in (a, b, c)
    )
    product = a_digits.cast("zext", long) * b_digits.cast("zext", long)
    terms = (
        align(product, a_exponent + b_exponent - 1074, 125),
        align(c_digits.cast("zext", long), c_exponent, 125),
    )
    exponent = terms[0][1].max(terms[1][1])
    product, addend = (drop(digits, exponent - own) for digits, own in terms)
    sign = ops.bits(a) ^ ops.bits(b)
    total = fn.select((sign ^ ops.bits(c)) < 0, product - addend, product + addend)
    sign = fn.select(total < 0, ~sign, sign)

    digits, exponent = align(fn.select(total < 0, -total, total), exponent, 126)
    excess = (-exponent).max(127 - 53)
    guarded = drop(digits, excess - 2).cast("trunc", I64)
    rounded = (guarded + 1 + (guarded.lshr(2) & 1)).lshr(2)
    infinity = 2047 << 52
    bits = ((exponent + excess).min(2046) << 52) + rounded
    bits = fn.select(fn.compare("ult", bits, infinity), bits, infinity)
    return fn.select(total.eq(0), 0, ops.flip_sign(ops.from_bits(bits), sign))
