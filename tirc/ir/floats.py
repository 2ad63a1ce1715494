"""The range of each float type."""

from __future__ import annotations

import math
from typing import Final

from tirc.ir.dtype import DType

#: Bits of precision, and the power of two that the type stays below.
_FORMATS: Final = {"float16": (11, 16), "bfloat16": (8, 128), "float32": (24, 128), "float64": (53, 1024)}


def greatest(dtype: DType) -> float:
    """The greatest finite value."""
    precision, exponent = _FORMATS[dtype.scalar.name]
    return math.ldexp(2**precision - 1, exponent - precision)


def in_range(value: float, dtype: DType) -> float:
    """`value` as it is, or what it rounds to if it lies past the greatest finite value."""
    limit = greatest(dtype)
    if not abs(value) > limit:
        return value
    precision, exponent = _FORMATS[dtype.scalar.name]
    half_step = math.ldexp(1, exponent - precision - 1)
    return math.copysign(limit if abs(value) - limit < half_step else math.inf, value)
