"""The kinds of values that a trial draws. Each shows faults that the others hide."""

from __future__ import annotations

import math
from enum import Enum
from typing import Final

import numpy as np

from tirc.backend.numbers import Array, numpy_dtype
from tirc.ir import DType
from tirc.ir.floats import greatest, least_normal, precision

Generator = np.random.Generator

#: How many special values lie among the others. With more, every long sum would be NaN.
_SPRINKLED: Final = 10


class Kind(Enum):
    """In the order of their worth. A value is what a message calls them."""

    RANDOM = "random values"
    SPECIAL = "special values among small integers"
    WHOLE = "small integers"  # float sums are then exact in any order
    EDGE = "edge values"
    ZEROS = "signed zeros"
    POSITIVE = "positive values"
    WIDE = "values of every magnitude"
    NEGATIVE = "negative values"


def floats(kind: Kind, dtype: DType, shape: tuple[int, ...], generator: Generator) -> Array:
    """In float32 or float64, to be rounded to `dtype`."""
    unit: Array = np.asarray(generator.random(shape, np.float64 if dtype.bits == 64 else np.float32))
    uniform = np.asarray(unit * 2 - 1)
    match kind:
        case Kind.RANDOM:
            return uniform
        case Kind.WHOLE | Kind.SPECIAL:  # never 0, so that every term counts
            whole = np.asarray(
                np.copysign(np.floor(abs(uniform) * (2.99 if dtype.bits > 16 else 0)) + 1, uniform)
            )
            specials = [math.nan, math.inf, -math.inf, -0.0, 0.0]
            return whole if kind is Kind.WHOLE else _sprinkled(whole, specials, generator)
        case Kind.EDGE:
            top, normal, step = greatest(dtype), least_normal(dtype), 2.0 ** (1 - precision(dtype))
            edges = [0.0, math.inf, math.nan, top, normal, normal * step, 1.0, 1 + step, 0.5, 1.5, 2.5]
            return _mixed(uniform, [*edges, *[-edge for edge in edges]], generator)
        case Kind.ZEROS:
            return generator.choice(np.array([0.0, -0.0, -0.0, 0.0, -0.0, 1.0, -1.0], unit.dtype), shape)
        case Kind.WIDE:
            reach = 6 if dtype.scalar.name == "float16" else 24
            return np.asarray(np.ldexp(uniform, generator.integers(-reach, reach + 1, shape, np.int32)))
    return np.asarray((unit + 0.03125) * (2 if kind is Kind.POSITIVE else -2))


def integers(kind: Kind, dtype: DType, shape: tuple[int, ...], generator: Generator) -> Array:
    low, high = dtype.limits
    spans = {
        Kind.RANDOM: (-1000, 1000),
        Kind.WHOLE: (-3, 3),
        Kind.SPECIAL: (-3, 3),
        Kind.ZEROS: (-1, 1),
        Kind.POSITIVE: (1, 100),
        Kind.NEGATIVE: (-100, -1 if low else 1),
    }
    first, last = spans.get(kind, (low, high))
    drawn = between(max(first, low), min(last, high), dtype, shape, generator)
    if kind is Kind.SPECIAL:
        return _sprinkled(drawn, [low, high], generator)
    if kind is Kind.EDGE:
        edges = [low, low + 1, high, high - 1, high // 2 + 1, -1, 0, 1, 2, dtype.bits - 1, dtype.bits]
        return _mixed(drawn, [edge for edge in edges if low <= edge <= high], generator)
    return drawn


def between(first: int, last: int, dtype: DType, shape: tuple[int, ...], generator: Generator) -> Array:
    return np.asarray(generator.integers(first, last, shape, numpy_dtype(dtype), endpoint=True))


def indices(limit: int, dtype: DType, shape: tuple[int, ...], generator: Generator) -> Array:
    """Within `range(limit)`, with its two ends among them."""
    last = min(limit - 1, dtype.limits[1])
    return _sprinkled(between(0, last, dtype, shape, generator), [0, last], generator)


def _sprinkled(array: Array, values: list[float], generator: Generator) -> Array:
    count = min(-(-array.size // 4), _SPRINKLED)
    pool = generator.permutation(np.array(values, array.dtype))
    array.flat[generator.choice(array.size, count, replace=False)] = np.resize(pool, count)
    return array


def _mixed(array: Array, values: list[float], generator: Generator) -> Array:
    chosen = generator.choice(np.array(values, array.dtype), array.shape)
    return np.where(generator.random(array.shape) < 0.8, chosen, array)
