"""A pointer argument: what the program's text says of it, and what is known when the call runs."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Final, NamedTuple

import numpy as np

from tirc.backend.numbers import Array, numpy_dtype
from tirc.ir import HANDLE, AccessPtr, BufferUse, Cast, DType, Expr, Var

#: The bit of an access pointer's mode that allows writing.
WRITE: Final = 2


class Pointer(NamedTuple):
    address: int
    extent: int  # the bytes that an access pointer promises, not clipped; unused for other pointers
    begin: int  # the addresses of its storage, or 0 and 0 if they are not known
    end: int
    owner: object = None  # what keeps the storage alive, where Python has it


def origin(expr: Expr, lets: Mapping[Var, Expr]) -> Expr:
    """The expression that made the pointer `expr`."""
    while expr.dtype is HANDLE:
        if isinstance(expr, Var) and expr in lets:
            expr = lets[expr]
        elif isinstance(expr, Cast):
            expr = expr.value
        else:
            break
    return expr


def element_of(use: BufferUse) -> DType:
    """The scalars that a pointer points to."""
    return (use.element if isinstance(use, AccessPtr) else use.buffer.dtype).scalar


def is_writable(pointer: Expr) -> bool:
    return not isinstance(pointer, AccessPtr) or bool(pointer.mode & WRITE)


def memory(begin: int, end: int, owner: object = None) -> Array:
    """The bytes between two addresses, not copied."""
    block = (ctypes.c_uint8 * (end - begin)).from_address(begin)
    vars(block)["owner"] = owner
    return np.frombuffer(memoryview(block), np.uint8)


class Operand(NamedTuple):
    """A pointer into the storage of a known buffer."""

    use: BufferUse
    pointer: Pointer

    @property
    def element(self) -> DType:
        return element_of(self.use)

    @property
    def writable(self) -> bool:
        return is_writable(self.use)

    @property
    def bounds(self) -> tuple[int, int]:
        """The addresses from the pointer to the end of its range, within its storage."""
        address, extent, begin, end, _ = self.pointer
        stop = address + extent if isinstance(self.use, AccessPtr) else end
        start = min(max(address, begin), end)
        return start, min(max(stop, start), end)

    def element_at(self, address: int) -> int:
        """The element of the storage that lies at `address`."""
        return (address - self.pointer.begin) // self.element.bytes

    def view(self) -> Array:
        start, stop = self.bounds
        if start != self.pointer.address:  # its element 0 lies outside the storage
            stop = start
        stop -= (stop - start) % self.element.bytes
        view = memory(start, stop, self.pointer.owner).view(numpy_dtype(self.element))
        view.flags.writeable = self.writable
        return view

    def __str__(self) -> str:
        name = self.use.buffer.name
        if not isinstance(self.use, AccessPtr):
            return f"&{name}[{self.element_at(self.pointer.address)}]"
        start, stop = self.bounds
        return (
            f"{name}[{self.element_at(start)}:{self.element_at(stop)}] {('-', 'r', 'w', 'rw')[self.use.mode]}"
        )
