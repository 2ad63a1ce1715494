"""What the automatic scheduler knows of a machine. It has no thread count, so no result can depend on one."""

from __future__ import annotations

from collections.abc import Collection
from typing import Final, NamedTuple

from tirc.ir import DType

#: Rows that lie a multiple of this many lines apart fall into a few sets of the first cache.
CONFLICT_LINES: Final = 32
#: Up to this stride, whole vectors are loaded and then thinned out.
DENSE_STRIDE: Final = 4
#: The back end writes out a window of this many points at most, and computes this many of its rows together.
WINDOW_POINTS: Final = 128
STENCIL_ROWS: Final = 6


class Hardware(NamedTuple):
    """Sizes are in bytes, and the first two caches are those of one core. The default is x86-64-v3."""

    vector_bytes: int = 32
    registers: int = 16
    l1: int = 32 << 10
    l2: int = 512 << 10
    l3: int = 8 << 20
    line: int = 64
    #: As LLVM spells them, such as "fma" or "avx512vnni".
    features: frozenset[str] = frozenset({"avx2", "fma"})

    @property
    def small_work(self) -> int:
        """Fewer operations than this stay on one thread, and in its caches without any tiles."""
        return 4 * self.l1

    def lanes(self, dtype: DType) -> int:
        """How many scalars of `dtype` one register computes on. 16-bit floats are computed as float32."""
        return max(1, self.vector_bytes // max(dtype.bytes, 4 if dtype.is_float else 1))


def even_tiles(extent: int, most: int) -> list[tuple[int, int]]:
    """The fewest tiles of at most `most` rows, as counts and sizes. The sizes differ by one at most."""
    count = -(-extent // most)
    small, larger = divmod(extent, count)
    return [kind for kind in ((larger, small + 1), (count - larger, small)) if kind[0]]


def products_per_lane(features: Collection[str], vector_bytes: int, a: DType, b: DType) -> int:
    """How many products of these narrow integers one instruction adds to a 32-bit lane, if any does."""
    names = {a.scalar.name, b.scalar.name}
    if "dotprod" in features and names <= {"int8", "uint8"}:
        return 4
    if ("sse2" if vector_bytes == 16 else "avx2") not in features or not names <= {"int8", "uint8", "int16"}:
        return 0
    vnni = "avx512vnni" if vector_bytes == 64 else "avxvnni"
    return 4 if names == {"int8", "uint8"} and vnni in features else 2
