"""What a target can do, and the steps that all math functions are made of.

Nothing here becomes a library call, and each step gives the same bits for every number of lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final

from tirc.backend.llvm.emit import F64, I1, I32, Function, Operand, Type, Value, int_type


@dataclass(frozen=True)
class Abilities:
    """The instructions that a target has beyond IEEE arithmetic and square roots."""

    fma: bool = False
    #: floor, ceil, trunc and round to even.
    rounding: bool = False
    #: Conversions between float16 and float32.
    f16c: bool = False
    #: AVX-512 F, VL and DQ.
    avx512: bool = False
    x86: bool = False

    @staticmethod
    def of(triple: str, features: str) -> Abilities:
        """Read LLVM's feature string, such as "+avx2,-fma". It must list implied features too."""
        if triple.startswith(("aarch64", "arm64", "nvptx")):
            return Abilities(fma=True, rounding=True, f16c=True)
        enabled = set(features.split(","))
        return Abilities(
            fma="+fma" in enabled or triple.startswith("riscv"),
            rounding="+sse4.1" in enabled,
            f16c="+f16c" in enabled,
            avx512={"+avx512f", "+avx512vl", "+avx512dq"} <= enabled,
            x86=triple.startswith("x86"),
        )


class Ops:
    """Steps on values of one type: float32 or float64, in some number of lanes."""

    def __init__(self, fn: Function, type: Type, can: Abilities) -> None:
        self.fn: Final = fn
        self.type: Final = type
        self.can: Final = can
        self.select: Final = fn.select
        self.width: Final = type.bits
        self.int_type: Final = int_type(type.bits, type.lanes)
        self.fraction_bits: Final = 23 if type.bits == 32 else 52
        self.bias: Final = 127 if type.bits == 32 else 1023
        self.least_normal: Final = 2.0 ** (1 - self.bias)
        #: Adding this rounds a small number to an integer, which then stands in the sum's low bits.
        self.rounder: Final = 1.5 * 2.0**self.fraction_bits
        self._avx512 = can.avx512 and type.lanes > 1

    def of(self, type: Type) -> Ops:
        return Ops(self.fn, type, self.can)

    @property
    def wide(self) -> Ops:
        return self.of(F64.with_lanes(self.type.lanes))

    def const(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.fn.const(self.type, number)

    def bits(self, x: Value) -> Value:
        return x.cast("bitcast", self.int_type)

    def from_bits(self, bits: Value) -> Value:
        return bits.cast("bitcast", self.type)

    def builtin(self, name: str, *args: Operand) -> Value:
        return self.fn.intrinsic(name, self.type, *map(self.const, args))

    def abs(self, x: Value) -> Value:
        return self.builtin("fabs", x)

    def sqrt(self, x: Value) -> Value:
        return self.builtin("sqrt", x)

    def copysign(self, magnitude: Value, sign: Value) -> Value:
        return self.builtin("copysign", magnitude, sign)

    def flip_sign(self, x: Value, bits: Value) -> Value:
        """`x`, negated where the top bit of `bits` is set."""
        return self.from_bits(self.bits(x) ^ (bits & 1 << self.width - 1))

    def is_nan(self, x: Value) -> Value:
        return self.fn.compare("uno", x, 0)

    def is_finite(self, x: Value) -> Value:
        return self.abs(x) < math.inf

    def clamp(self, x: Value, limit: float) -> Value:
        return x.max(-limit).min(limit)

    def mad(self, a: Value, b: Operand, c: Operand) -> Value:
        """a * b + c, fused if the target can."""
        return self.builtin("fma", a, b, c) if self.can.fma else a * b + c

    def polynomial(self, x: Value, coefficients: Sequence[float]) -> Value:
        total = self.const(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.mad(total, x, coefficient)
        return total

    def odd_series(self, x: Value, square: Value, coefficients: Sequence[float]) -> Value:
        """x + x**3 P(x**2)."""
        return self.mad(x * square, self.polynomial(square, coefficients), x)

    def remainder(self, x: Value, n: Value, pieces: Sequence[float]) -> Value:
        """x - n * sum(pieces), keeping the bits that cancellation uncovers."""
        for piece in pieces:
            x = self.mad(n, -piece, x)
        return x

    def exact_sum(self, a: Value, b: Value) -> tuple[Value, Value]:
        """a + b, and its rounding error."""
        total = a + b
        b_part = total - a
        return total, (a - (total - b_part)) + (b - b_part)

    def exact_product(self, a: Value, b: Value) -> tuple[Value, Value]:
        """a * b, and its rounding error. The operands must be far from overflow."""
        product = a * b
        if self.can.fma:
            return product, self.mad(a, b, -product)
        (a_high, a_low), (b_high, b_low) = self._halves(a), self._halves(b)
        return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low

    def _halves(self, x: Value) -> tuple[Value, Value]:
        spread = x * (2.0 ** (self.fraction_bits // 2 + 1) + 1)
        high = spread - (spread - x)
        return high, x - high

    def power_of_two(self, rounded: Value) -> Value:
        """2**n, from `rounder + bias + n`."""
        return self.from_bits(self.bits(rounded) << self.fraction_bits)

    def scale(self, x: Value, rounded: Value) -> Value:
        """x * 2**n rounded once, from `rounder + 2 * bias + n`, for x near 1 and |n| <= 2 * bias."""
        if self._avx512:
            return self._call_avx512("scalef", x, rounded - (self.rounder + 2 * self.bias))
        both = self.bits(rounded)
        half = both.lshr(1)
        return x * self.power_of_two(half) * self.power_of_two(both - half)

    def flush_below(self, x: Value, limit: float, function: Callable[[Value], Value]) -> Value:
        """`function(max(x, limit))`, where `function(limit)` is a `scale` by the least n, and so zero.

        That zero comes from a zero factor or a mask, never from an underflow, which is slow on many CPUs.
        """
        if not self._avx512:
            return function(x.max(limit))
        return self.select(x < limit, 0, function(x))

    def split(self, x: Value) -> tuple[Value, Value]:
        """m in [0.75, 1.5) and e, a float, with x = m * 2**e.

        Where x is not positive and finite, e is log(x), or else m is NaN; m is never infinite.
        """
        if self._avx512:
            in_range_or_nan = self.fn.const(I32, 0b1011)
            m = self._call_avx512("getmant", x, in_range_or_nan)
            return m, self._call_avx512("getexp", x) - self._call_avx512("getexp", m)
        small = x < self.least_normal
        bits = self.bits(x * self.select(small, self.const(2.0**self.fraction_bits), 1))
        # Adding half of the fraction's range carries into the exponent from 1.5 on.
        biased = (bits + (1 << self.fraction_bits - 1)).lshr(self.fraction_bits)
        m = self.from_bits(bits - ((biased - self.bias) << self.fraction_bits))
        offset = self.select(small, self.const(self.bias + self.fraction_bits), self.bias)
        e = self.select(x < math.inf, biased.cast("trunc", I32).cast("sitofp", self.type) - offset, x)
        return m, self.select(x <= 0, self.select(x.eq(0), self.const(-math.inf), math.nan), e)

    def _call_avx512(self, name: str, *args: Value) -> Value:
        """Apply an instruction to as many registers as the lanes fill."""
        fn, lanes = self.fn, self.type.lanes
        size = next((size for size in (128, 256) if lanes * self.width <= size), 512)
        register = self.type.with_lanes(size // self.width)
        name = f"x86.avx512.mask.{name}.{'ps' if self.width == 32 else 'pd'}.{size}"
        tail = [fn.const(register, 0), fn.const(int_type(max(register.lanes, 8)), -1)]
        if size == 512:
            tail.append(fn.const(I32, 4))  # the current rounding mode
        result = fn.poison(self.type)
        for start in range(0, lanes, register.lanes):
            picked = [min(start + i, lanes - 1) for i in range(register.lanes)]
            parts = [fn.shuffle(arg, picked) if arg.type is self.type else arg for arg in args]
            part = fn.intrinsic(name, register, *parts, *tail, overloads=())
            spread = fn.shuffle(part, [i % register.lanes for i in range(lanes)])
            result = fn.shuffle(result, [i + lanes * (i >= start) for i in range(lanes)], spread)
        return result

    def patch_lanes(
        self, rare: Value, results: list[Value], args: list[Value], slow: Callable[..., list[Value]]
    ) -> list[Value]:
        """`results`, with each `rare` lane redone by `slow(scalar_ops, *scalar_args)`, behind a branch."""
        fn, lanes, scalar = self.fn, self.type.lanes, self.of(self.type.scalar)
        if lanes == 1:
            return fn.if_else(rare, lambda: slow(scalar, *args), lambda: results, likely=False)

        def patch() -> list[Value]:
            def spill(vector: Value) -> Value:
                fn.store(vector, slot := fn.alloca(vector.type))
                return slot

            sources = [rare.cast("sext", self.int_type), *args]
            source_slots, result_slots = list(map(spill, sources)), list(map(spill, results))
            with fn.loop(0, lanes, metadata=fn.module.loop_hint("unroll.disable")) as lane:
                flag, *operands = (
                    fn.load(source.type.scalar, fn.gep(source.type.scalar, slot, lane))
                    for source, slot in zip(sources, source_slots, strict=True)
                )
                with fn.if_(flag.ne(0)):
                    for value, slot in zip(slow(scalar, *operands), result_slots, strict=True):
                        fn.store(value, fn.gep(value.type, slot, lane))
            return [fn.load(old.type, slot) for old, slot in zip(results, result_slots, strict=True)]

        any_rare = fn.intrinsic("vector.reduce.or", I1, rare, overloads=[rare.type])
        return fn.if_else(any_rare, patch, lambda: results, likely=False)


def in_float64(function: Callable[..., Value], ops: Ops, *args: Value) -> Value:
    """`function` of float32 operands, computed in float64."""
    return function(ops.wide, *(arg.cast("fpext", F64) for arg in args)).cast("fptrunc", ops.type)
