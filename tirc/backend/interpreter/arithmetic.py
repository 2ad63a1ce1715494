"""Casts, float operators and intrinsics, on the scalars of a running program.

Math functions are computed in double precision and rounded once to their type.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Final, TypeAlias

import numpy as np

from tirc.backend.integers import shift_left, shift_right
from tirc.backend.interpreter.undefined import Undefined
from tirc.backend.numbers import Float, nearest, numpy_dtype, round_to_odd
from tirc.ir import INT32, INT64, DType

Scalar: TypeAlias = "int | Float"


@cache
def rounder(dtype: DType) -> Callable[[float], Float]:
    """Rounds a double to a float type."""
    return partial(nearest, dtype=dtype) if dtype.kind == "bfloat" else numpy_dtype(dtype).type


def from_python(value: float, dtype: DType) -> Scalar:
    return nearest(value, dtype) if dtype.is_float else int(value)


@cache
def to_float(source: DType, target: DType) -> Callable[..., Float]:
    if source.is_int and source.bits == 64:  # a double would round it a first time
        return partial(nearest, dtype=target)
    return rounder(target)


@cache
def to_integer(target: DType) -> Callable[[Float], int]:
    low, high = target.limits

    def saturate(value: Float) -> int:
        number = float(value)
        return 0 if math.isnan(number) else low if number <= low else high if number >= high else int(number)

    return saturate


def reinterpret(
    lanes: Sequence[Scalar | Undefined], source: DType, target: DType
) -> list[Scalar | Undefined]:
    """The bytes of `lanes` as other scalars. One that takes a byte of an undefined lane is undefined."""
    defined = [0 if isinstance(lane, Undefined) else lane for lane in lanes]
    array = np.array(defined, numpy_dtype(source)).view(np.uint8 if target.is_bool else numpy_dtype(target))
    result: list[Scalar | Undefined] = list(array) if target.is_float else array.tolist()
    if target.is_bool:
        result = [bool(byte) for byte in result]
    for at, lane in enumerate(lanes):
        if isinstance(lane, Undefined):
            first, last = at * source.bytes // target.bytes, ((at + 1) * source.bytes - 1) // target.bytes
            result[first : last + 1] = [lane] * (last + 1 - first)
    return result


def _minimum(a: Float, b: Float) -> Float:
    return a if a < b or a != a or (a == b and math.copysign(1, a) < 0) else b


def _maximum(a: Float, b: Float) -> Float:
    return a if a > b or a != a or (a == b and math.copysign(1, a) > 0) else b


#: The float operators that Python's do not give. NumPy keeps the operands' type and rounds each step.
FLOAT_OPERATORS: Final[dict[str, Callable[[Float, Float], Float]]] = {
    "min": _minimum,
    "max": _maximum,
    "//": lambda a, b: np.floor(a / b),
    "%": lambda a, b: a - np.floor(a / b) * b,
    "truncmod": np.fmod,
    "ceildiv": lambda a, b: np.ceil(a / b),
}


def _sigmoid(x: float) -> float:
    small = math.exp(-abs(x))
    return (1 if x > 0 else small) / (1 + small)


def _ldexp(x: float, exponent: float) -> float:
    return math.nan if math.isnan(exponent) else float(np.ldexp(x, int(min(max(exponent, -4096), 4096))))


#: Functions that need no rounding, which NumPy has for every float type.
_EXACT: Final[dict[str, np.ufunc]] = {
    "fabs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "nearbyint": np.rint,
    "fmod": np.fmod,
    "copysign": np.copysign,
}
#: Functions of doubles that `math` lacks. None of them raises.
_COMPOSED: Final[dict[str, Callable[..., float]]] = {
    "exp10": lambda x: float(np.power(10.0, x)),
    "rsqrt": lambda x: float(1 / np.sqrt(x)),
    "sigmoid": _sigmoid,
    "ldexp": _ldexp,
}


def _math_function(name: str, dtype: DType) -> Callable[..., Float]:
    function, rounded = _COMPOSED.get(name) or getattr(math, name), rounder(dtype)

    def apply(*operands: Float) -> Float:
        doubles = [float(operand) for operand in operands]
        try:
            return rounded(function(*doubles))
        except (ValueError, OverflowError):  # where C gives NaN or an infinity, as NumPy does
            return rounded(getattr(np, name)(*doubles))

    return apply


def _fma(dtype: DType, *operands: Float) -> Float:
    a, b, c = map(float, operands)
    if not (a and b and math.isfinite(a) and math.isfinite(b)):  # then the product is exact
        return nearest(a * b + c, dtype)
    if not math.isfinite(c):
        return operands[2]
    if dtype.bits < 64:  # a double holds the product, and fsum gives the error of the sum
        total = a * b + c
        return nearest(round_to_odd(total, math.fsum((a * b, c, -total))), dtype)
    from fractions import Fraction

    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return np.float64(float(exact))
    except OverflowError:
        return np.float64(math.inf if exact > 0 else -math.inf)


def _nextafter(a: Float, b: Float) -> Float:
    return b if a == b else np.nextafter(a, b)


def _q_multiply_shift(x: int, y: int, q: int, s: int) -> int:
    right = q + max(-s, 0)
    total = shift_left(x * y, max(s, 0)) + shift_left(1, right - 1)
    return INT32.wrap(shift_right(INT64.wrap(total), right))


@cache
def dot4(dtype: DType, a: DType, b: DType) -> Callable[..., Scalar]:
    """`tirc.dot4`, for these scalar types of its operands."""
    first, second = (struct.Struct("4b" if it.kind == "int" else "4B").unpack for it in (a, b))

    def add(total: int, x: int, y: int) -> int:
        left, right = ((word & 0xFFFFFFFF).to_bytes(4) for word in (x, y))
        return dtype.wrap(total + sum(p * q for p, q in zip(first(left), second(right), strict=True)))

    return add


@cache
def intrinsic(name: str, dtype: DType) -> Callable[..., Scalar]:
    """The lanewise intrinsic `name`, for a first operand of the scalar type `dtype`."""
    ones = (1 << dtype.bits) - 1
    match name:
        case "fma":
            return partial(_fma, dtype)
        case "nextafter":
            return _nextafter
        case "isnan":
            return math.isnan
        case "bitwise_not":
            return lambda x: dtype.wrap(-1 - x)
        case "popcount":
            return lambda x: (x & ones).bit_count()
        case "clz":
            return lambda x: dtype.bits - (x & ones).bit_length()
        case "q_multiply_shift":
            return _q_multiply_shift
    return _EXACT.get(name) or _math_function(name, dtype)
