"""The range of each float type."""

from __future__ import annotations

import math
from typing import Final

from tirc.ir.dtype import DType

#: Bits of precision, and the power of two that the type stays below.
_FORMATS: Final = {"float16": (11, 16), "bfloat16": (8, 128), "float32": (24, 128), "float64": (53, 1024)}


def precision(dtype: DType) -> int:
    """The bits of the significand, the hidden one included."""
    return _FORMATS[dtype.scalar.name][0]


def least_normal(dtype: DType) -> float:
    return math.ldexp(1, 2 - _FORMATS[dtype.scalar.name][1])


def greatest(dtype: DType) -> float:
    """The greatest finite value."""
    bits, exponent = _FORMATS[dtype.scalar.name]
    return math.ldexp(2**bits - 1, exponent - bits)


def in_range(value: float, dtype: DType) -> float:
    """`value` as it is, or what it rounds to if it lies past the greatest finite value."""
    limit = greatest(dtype)
    if not abs(value) > limit:
        return value
    bits, exponent = _FORMATS[dtype.scalar.name]
    half_step = math.ldexp(1, exponent - bits - 1)
    return math.copysign(limit if abs(value) - limit < half_step else math.inf, value)
