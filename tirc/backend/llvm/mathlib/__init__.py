"""Float math and conversions as inline LLVM IR, for any number of lanes, with no call to any library.

Results are within 4 ulp over the whole range, and right at NaN, the infinities and signed zeros. Those that
IEEE 754 defines exactly are exact. On one target, every number of lanes gives the same bits.
float16 and bfloat16 values are their bits, in i16. The lanes of a `DType` are ignored.
A function with a rare slow path adds blocks, so the current block may change.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from tirc.backend.llvm.emit import F32, F64, Value, int_type
from tirc.backend.llvm.mathlib import convert, exact, exponential, logarithm, trigonometry
from tirc.backend.llvm.mathlib.ops import Abilities, Ops
from tirc.ir.dtype import DType

__all__ = ["Abilities", "Math"]

_FUNCTIONS: Final[dict[str, Callable[..., Value]]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "exp10": exponential.exp10,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "pow": logarithm.pow,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "floor": exact.floor,
    "ceil": exact.ceil,
    "trunc": exact.trunc,
    "round": exact.round_even,
    "nearbyint": exact.round_even,
    "rsqrt": exact.rsqrt,
    "hypot": exact.hypot,
    "fmod": exact.fmod,
    "ldexp": exact.ldexp,
    "fma": exact.fma,
    "sqrt": Ops.sqrt,
    "fabs": Ops.abs,
    "copysign": Ops.copysign,
}


@dataclass(frozen=True)
class Math:
    """Emits into the function that the operands belong to."""

    abilities: Abilities

    def call(self, name: str, dtype: DType, *args: Value) -> Value:
        """Any function of `FLOAT_MATH`. The operands and the result have type `dtype`."""
        if name == "nextafter":
            return self._next_after(dtype, *args)
        function, operands = _FUNCTIONS[name], [self.widen(arg, dtype) for arg in args]
        if name == "fma" and dtype.bits == 16:
            function, operands = exact.odd_fma, [operand.cast("fpext", F64) for operand in operands]
        return self.narrow(function(self._ops(operands[0]), *operands), dtype)

    def power(self, dtype: DType, x: Value, exponent: float) -> Value:
        """`pow` with an exponent that is known now, and that `dtype` can hold."""
        x = self.widen(x, dtype)
        return self.narrow(logarithm.constant_pow(self._ops(x), x, exponent), dtype)

    def minimum(self, dtype: DType, a: Value, b: Value) -> Value:
        """NaN if either is NaN, and -0 is less than 0."""
        return self._extreme("minimum", dtype, a, b)

    def maximum(self, dtype: DType, a: Value, b: Value) -> Value:
        return self._extreme("maximum", dtype, a, b)

    def isnan(self, dtype: DType, x: Value) -> Value:
        return x.fn.compare("uno", self.widen(x, dtype), 0)

    def cast(self, x: Value, source: DType, target: DType) -> Value:
        """Convert between two types, of which one or both are floats. A bool is an i1."""
        return convert.cast(self.abilities, x, source, target)

    def widen(self, x: Value, dtype: DType) -> Value:
        """A 16-bit float as a float32. Wider ones pass through."""
        return convert.widen(self.abilities, x, dtype)

    def narrow(self, x: Value, dtype: DType) -> Value:
        """The way back from `widen`, which rounds."""
        return convert.narrow(self.abilities, x, dtype)

    def _ops(self, x: Value) -> Ops:
        assert x.type.scalar in (F32, F64), x
        return Ops(x.fn, x.type, self.abilities)

    def _extreme(self, name: str, dtype: DType, a: Value, b: Value) -> Value:
        if a.is_constant:
            a, b = b, a
        x, y = self.widen(a, dtype), self.widen(b, dtype)
        ops = self._ops(x)
        if name == "maximum" and b.text == a.like(0).text:
            return ops.select(x <= 0, b, a)
        if dtype.bits > 16 and (b.is_constant or not self.abilities.x86):
            return ops.builtin(name, a, b)
        # The two orders agree, except on a NaN or on two zeros, where each gives its first operand.
        a_wins, b_wins = (x > y, y > x) if name == "maximum" else (x < y, y < x)
        integer, sign = int_type(dtype.bits), 1 << dtype.bits - 1
        one = ops.select(b_wins, b, a).cast("bitcast", integer)
        other = ops.select(a_wins, a, b).cast("bitcast", integer)
        merged = (one | other) ^ ((one ^ other) & sign) if name == "maximum" else one | other
        return merged.cast("bitcast", a.type)

    def _next_after(self, dtype: DType, x: Value, toward: Value) -> Value:
        """Neighbouring floats of one sign have neighbouring bits."""
        fn, integer = x.fn, int_type(dtype.bits)
        a, b = self.widen(x, dtype), self.widen(toward, dtype)
        bits, goal = x.cast("bitcast", integer), toward.cast("bitcast", integer)
        stepped = fn.select((a < b).eq(a > 0), bits + 1, bits - 1)
        stepped = fn.select(a.eq(0), goal & 1 << dtype.bits - 1 | 1, stepped)
        moved = fn.select(fn.compare("one", a, b), stepped.cast("bitcast", x.type), toward)
        return fn.select(self.isnan(dtype, x), x, moved)
