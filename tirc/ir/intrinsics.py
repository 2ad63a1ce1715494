"""The operations that a `Call` of `Callee.INTRINSIC` can name, as `T.<name>` spells them."""

from typing import Final

#: Float functions and their numbers of operands. The operands and the result have one type.
FLOAT_MATH: Final = {
    **dict.fromkeys(("exp", "exp2", "exp10", "log", "log2", "log10", "log1p"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"), 1),
    **dict.fromkeys(("erf", "sigmoid", "sqrt", "rsqrt"), 1),
    **dict.fromkeys(("fabs", "floor", "ceil", "trunc", "round", "nearbyint"), 1),
    **dict.fromkeys(("pow", "fmod", "atan2", "hypot", "copysign", "nextafter", "ldexp"), 2),
    "fma": 3,
}

#: Written as `T.call_pure_extern(dtype, "tirc.dot4", total, a, b)`, on int32 or uint32.
DOT4: Final = "tirc.dot4"

#: Operations that work lane by lane and have no effect.
#:   isnan(x)                      a bool
#:   bitwise_not(x), popcount(x)   of x's integer type; bitwise_not also takes a bool
#:   clz(x)                        an int32; the width of x if x is 0
#:   q_multiply_shift(x, y, q, s)  an int32
#:   tirc.dot4(total, a, b)        total plus the products of the four bytes, each signed as its operand is
LANEWISE: Final = frozenset(
    {*FLOAT_MATH, "isnan", "bitwise_not", "popcount", "clz", "q_multiply_shift", DOT4}
)

#: `reinterpret(x)` gives the bits of x as the call's type, which has the same size in all.
PURE: Final = LANEWISE | {"reinterpret"}

#: `tvm_storage_sync(scope)`: threads wait here for each other.
BARRIER: Final = "tvm_storage_sync"

#: A monotonic clock's nanoseconds, as an int64. It has no spelling: only the profiler's code holds it.
CLOCK: Final = "tirc.clock"

#: Hints that do nothing when they run. They are kept and printed.
HINTS: Final = frozenset({"assume"})
