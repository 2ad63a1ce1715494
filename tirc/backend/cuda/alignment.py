"""What addresses are known to be multiples of. A GPU stops at an access that is not aligned to its width."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from tirc.analysis.access import Accesses
from tirc.arith import ZERO, Facts, Linear
from tirc.ir import Buffer, Data, Expr

#: In bytes: of each dense array that a caller passes, and of each allocation. No instruction needs more.
ALIGNED: Final = 32


def promised(buffer: Buffer) -> int:
    """For an argument of the entry function, or an allocation."""
    return ALIGNED if buffer.layout == buffer.shape else buffer.dtype.scalar.bytes


class Alignments:
    """In one function, whose parameters start at multiples of `given`."""

    def __init__(self, accesses: Accesses, given: Mapping[Buffer, int]) -> None:
        self._accesses, self._given = accesses, given

    def of_storage(self, storage: Buffer) -> int:
        if storage in self._accesses.declarations:
            return promised(storage)
        return self._given.get(storage, 1)

    def of_argument(self, param: Buffer, arg: Expr, facts: Facts) -> int:
        """Of the first element of a callee's `param`."""
        if isinstance(arg, Data) and (arg.whole or param.offset is arg.buffer.offset is None):
            return self.of_element(arg.buffer, facts)
        return 1

    def of_element(self, buffer: Buffer, facts: Facts, index: Linear = ZERO) -> int:
        """Of the one that lies `index` elements past the first of `buffer`."""
        place = self._accesses.places[buffer]
        offset, alignment = place.start + index * buffer.dtype.bytes, self.of_storage(place.storage)
        while alignment > 1 and facts.modulo(offset, alignment) != ZERO:
            alignment //= 2
        return max(alignment, buffer.dtype.scalar.bytes)
