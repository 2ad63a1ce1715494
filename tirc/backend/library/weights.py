"""A library's constants, as one block of read-only data, in the order of their use.

As LLVM's text they would take many times their size in memory. So an object file is made with zeros in their
place, behind a signature, and they are then copied in.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from tirc.backend.llvm.arena import alignment
from tirc.backend.llvm.emit import I8, PTR, Value, array_type, const
from tirc.backend.numbers import Array
from tirc.errors import TircError
from tirc.ir import Buffer

_SYMBOL: Final = '@"tirc.constants"'
#: No text of a program can hold it, since it is not UTF-8.
_SIGNATURE: Final = b"\xff\xfetirc constants\xfe\xff"
#: Code finds its data by 32-bit distances.
_MOST_BYTES: Final = 2000 << 20


def literal(data: bytes | bytearray) -> Value:
    return Value(array_type(I8, len(data)), 'c"' + ("\\" + data.hex("\\") if data else "") + '"')


class Weights:
    def __init__(self, arrays: Mapping[Buffer, Array]) -> None:
        self._arrays = arrays
        self._offsets: dict[Buffer, int] = {}
        self._size = len(_SIGNATURE)
        self.bytes: Final = sum(array.nbytes for array in arrays.values())
        for buffer, array in arrays.items():
            self._offsets[buffer] = self._size + -self._size % alignment(buffer)
            self._size = self._offsets[buffer] + array.nbytes
        if self._size > _MOST_BYTES:
            message = f"a library cannot hold more than {_MOST_BYTES >> 20} MiB of constants"
            raise TircError(message, hint="pass some of them as arguments")

    def address(self, buffer: Buffer) -> Value:
        """Null for a buffer that is not in the block."""
        if buffer not in self._offsets:
            return const(PTR, 0)
        return Value(PTR, f"getelementptr (i8, ptr {_SYMBOL}, i64 {self._offsets[buffer]})")

    def definition(self, *, blank: bool) -> str:
        """A line for the module's text. LLVM is told not to rely on the values."""
        if not self._arrays:
            return ""
        rest = array_type(I8, self._size - len(_SIGNATURE))
        if blank:
            values = f"{rest} zeroinitializer"
        else:
            self.fill(block := bytearray(_SIGNATURE.ljust(self._size, b"\0")))
            values = str(literal(block[len(_SIGNATURE) :]))
        signature, align = literal(_SIGNATURE), max(map(alignment, self._arrays))
        block_type = f"{{{signature.type}, {rest}}}"
        kind = "internal externally_initialized constant"
        return f"{_SYMBOL} = {kind} {block_type} {{{signature}, {values}}}, align {align}\n"

    def fill(self, code: bytearray) -> None:
        """Copies the values into the blank block. Code that reads none of them has no block."""
        if self._arrays and (start := code.find(_SIGNATURE)) >= 0:
            for buffer, array in self._arrays.items():
                at = start + self._offsets[buffer]
                code[at : at + array.nbytes] = array.tobytes()
