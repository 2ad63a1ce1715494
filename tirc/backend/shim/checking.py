"""Catching a kernel that writes outside what its access pointers promised.

The kernel runs on a stand-in for each storage, which holds the promised ranges and a pattern
everywhere else, margins included. So a stray write is seen even if it lies past the storage's end,
and harms nothing. Storage that `T.address_of` or `.data` has let out is free to be written.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Final

import numpy as np

from tirc.backend.numbers import address_of
from tirc.backend.shim.pointers import Operand, Pointer, memory
from tirc.errors import TircError
from tirc.ir import AccessPtr, Call

_MARGIN: Final = 4096  # bytes on either side; the stand-in keeps its storage's alignment up to this
_PATTERN: Final = 0xA5


class _StandIn:
    def __init__(self, operands: Sequence[Operand]) -> None:
        self._operands = operands
        begin = min(operand.pointer.begin for operand in operands)
        end = max(operand.pointer.end for operand in operands)
        self.bytes = np.full(end - begin + 3 * _MARGIN, _PATTERN, np.uint8)
        #: The address that the stand-in's first byte stands for.
        self._first = begin - _MARGIN - (begin - address_of(self.bytes)) % _MARGIN
        self.shift = address_of(self.bytes) - self._first
        for operand in operands:
            self.bytes[self._range(operand)] = memory(*operand.bounds)
        self._before = self.bytes.copy()

    def _range(self, operand: Operand) -> slice:
        start, stop = operand.bounds
        return slice(start - self._first, stop - self._first)

    def write_back(self, call: Call) -> None:
        """Copies only what changed, since other threads may be writing the rest of a loose range."""
        changed = self.bytes != self._before
        for operand in self._operands:
            if operand.writable:
                allowed = self._range(operand)
                np.copyto(memory(*operand.bounds), self.bytes[allowed], where=changed[allowed])
                changed[allowed] = False
        if changed.any():
            address = self._first + int(changed.argmax())
            culprit = min(self._operands, key=lambda operand: _distance(address, *operand.bounds))
            place = f"{culprit.use.buffer.name}[{culprit.element_at(address)}]"
            raise TircError(
                f"{call.name} wrote {place}, but its access pointer promised {culprit}",
                culprit.use.span or call.span,
                hint="give the access pointer the range and the mode that the kernel uses",
            )


def _distance(address: int, start: int, stop: int) -> int:
    return max(start - address, address - stop + 1, 0)


class Moved:
    """The stand-ins of one call, and the pointers into them by the position of their argument."""

    def __init__(self, operands: Mapping[int, Operand]) -> None:
        self.stand_ins: list[_StandIn] = []
        self.pointers: dict[int, Pointer] = {}
        for group in _overlapping(operands):
            stand_in = _StandIn([operands[at] for at in group])
            self.stand_ins.append(stand_in)
            for at in group:
                address, extent, begin, end, _ = operands[at].pointer
                shift = stand_in.shift
                self.pointers[at] = Pointer(
                    address + shift, extent, begin + shift, end + shift, stand_in.bytes
                )

    def restore(self, address: int) -> int:
        """The real address for one that the kernel returned."""
        for stand_in in self.stand_ins:
            if 0 <= address - address_of(stand_in.bytes) < stand_in.bytes.size:
                return address - stand_in.shift
        return address


def _overlapping(operands: Mapping[int, Operand]) -> list[list[int]]:
    groups: list[list[int]] = []
    end = -1
    for at in sorted(operands, key=lambda at: operands[at].pointer.begin):
        if operands[at].pointer.begin >= end:
            groups.append([])
        groups[-1].append(at)
        end = max(end, operands[at].pointer.end)
    return groups


class Checker:
    def __init__(self) -> None:
        self._escaped: set[tuple[int, int]] = set()

    @contextmanager
    def watching(self, call: Call, operands: Mapping[int, Operand]) -> Iterator[Moved]:
        """Gives the pointers to call with, and afterwards checks what was written through them."""
        storages = {at: (operand.pointer.begin, operand.pointer.end) for at, operand in operands.items()}
        self._escaped.update(storages[at] for at in operands if not isinstance(operands[at].use, AccessPtr))
        moved = Moved({at: operands[at] for at in operands if storages[at] not in self._escaped})
        yield moved
        for stand_in in moved.stand_ins:
            stand_in.write_back(call)
