"""The memory of a model's constants: one block, in which they lie in the order of their use.

A model reads all of its weights in every call, so a large block asks for huge pages: with them the
hardware prefetches across 4 KiB boundaries, and loading takes a fraction of the page faults.
"""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from math import prod
from typing import Any, Final

import numpy as np

from tirc.backend.numbers import Array, address_of

_ALIGNMENT: Final = 64
_HUGE_PAGE: Final = 2 << 20


def arrays_in_one_block(types: Sequence[tuple[tuple[int, ...], np.dtype[Any]]]) -> list[Array]:
    """A new array of each shape and type, aligned to a cache line. Raises MemoryError."""
    sizes = [prod(shape) * dtype.itemsize for shape, dtype in types]
    *offsets, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    block = _block(total)
    return [np.ndarray(shape, dtype, block, at) for (shape, dtype), at in zip(types, offsets, strict=True)]


def _block(size: int) -> Array:
    if size < _HUGE_PAGE:
        alignment, memory = _ALIGNMENT, np.zeros(size + _ALIGNMENT, np.uint8)
    else:
        try:
            pages = mmap.mmap(-1, size + -size % _HUGE_PAGE + _HUGE_PAGE, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise MemoryError from None
        with suppress(AttributeError, OSError):  # not every system has them
            pages.madvise(mmap.MADV_HUGEPAGE)
        alignment, memory = _HUGE_PAGE, np.frombuffer(pages, np.uint8)
    return memory[-address_of(memory) % alignment :]
