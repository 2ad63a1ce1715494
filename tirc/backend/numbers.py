"""The IR's scalar types as NumPy has them, and correct rounding into the float types."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tirc.ir import HANDLE, DType

Array: TypeAlias = NDArray[Any]
#: A NumPy scalar of a float type. Its arithmetic rounds to that type.
Float: TypeAlias = "np.floating[Any]"

_BFLOAT_DIGITS = 8
_BFLOAT_LEAST_EXPONENT = -125  # of a normal number, as frexp counts
_BFLOAT_GREATEST_EXPONENT = 128


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    """The type of one lane. An array of vectors has their lanes as its last axis."""
    if dtype.kind == "bfloat":
        import ml_dtypes  # noqa: F401 (it tells NumPy the name)
    return np.dtype("uint64" if dtype.scalar is HANDLE else dtype.scalar.name)


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def round_to_odd(near: float, error: float) -> float:
    """`near + error` as a double that any narrower type rounds as it would round the exact sum."""
    if not error or near / math.ulp(near) % 2:
        return near
    return math.nextafter(near, math.copysign(math.inf, error))


def nearest(value: float, dtype: DType) -> Float:
    """An integer or a double, rounded once to the float type `dtype`. NumPy may warn of an overflow."""
    near = float(value)
    if isinstance(value, int) and dtype.bits < 64:
        near = round_to_odd(near, value - int(near))
    if dtype.kind == "bfloat":  # ml_dtypes would round to float32 first
        exponent = max(math.frexp(near)[1], _BFLOAT_LEAST_EXPONENT)
        if math.isfinite(near) and exponent <= _BFLOAT_GREATEST_EXPONENT:
            unit = math.ldexp(1, exponent - _BFLOAT_DIGITS)
            near = math.copysign(round(near / unit) * unit, near)
    rounded: Float = numpy_dtype(dtype).type(near)
    return rounded


def fitting(value: object, dtype: DType) -> int | float | None:
    """A number from Python as a value of the scalar type `dtype`, or None if it is not one.

    A float type rounds any real number. The other types take only the integers that they hold.
    """
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not dtype.is_float:
        low, high = dtype.limits
        return int(value) if isinstance(value, int) and low <= value <= high else None
    if not isinstance(value, int | float):
        return None
    try:
        with np.errstate(all="ignore"):
            return float(nearest(value, dtype))
    except OverflowError:  # an integer past every float
        return None
