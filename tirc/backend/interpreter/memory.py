"""The memory of a running program: blocks of bytes, pointers into them, and typed ways to index them.

Beside each byte lies a mark that is set once the byte holds a value. Both start as zero pages that
the system provides when they are touched, so a huge temporary costs only what is used.
"""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from typing import Any, Final, Literal, NamedTuple, NoReturn
from weakref import WeakSet

import numpy as np

from tirc.backend.interpreter.undefined import Layout, Undefined
from tirc.backend.numbers import Array, address_of, numpy_dtype
from tirc.backend.shim.pointers import memory
from tirc.backend.sizes import reach
from tirc.errors import Span, TircError
from tirc.ir import Buffer

#: What the marks of a whole lane read as, through `Elements.marks`, when all are set.
DEFINED: Final = -1

_ALIGNMENT: Final = 64
_MAPPED: Final = 1 << 16  # bytes from which memory comes straight from the system


def _zeros(size: int, alignment: int = 1) -> Array:
    padded = size + alignment
    if padded < _MAPPED:
        block = np.zeros(padded, np.uint8)
    else:
        try:
            block = np.frombuffer(mmap.mmap(-1, padded, mmap.MAP_PRIVATE), np.uint8)
        except (OSError, OverflowError):
            raise MemoryError from None
    start = -address_of(block) % alignment if alignment > 1 else 0
    return block[start : start + size]


class Storage:
    def __init__(self, data: Array, temporary: Buffer | None = None) -> None:
        self.data = data
        self.marks = _zeros(data.size)
        #: The buffer that allocated it. Any other storage belongs to the caller, and is an output.
        self.temporary = temporary
        self.name = "its argument" if temporary is None else temporary.name
        #: Whether a byte that the program has not written holds a value all the same.
        self.filled = temporary is None
        #: The undefined values that were stored here, by their first byte.
        self.undefined: dict[int, Undefined] = {}
        #: On a GPU, who can reach it.
        self.owner: Literal["grid", "block", "thread"] = "grid"

    @classmethod
    def of_array(cls, array: Array) -> Storage:
        begin, end = np.lib.array_utils.byte_bounds(array)
        return cls(memory(begin, end if array.size else begin, array))

    @classmethod
    def of_string(cls, text: str) -> Storage:
        return cls(np.frombuffer(bytearray(text + "\0", errors="surrogatepass", encoding="utf-8"), np.uint8))


class Address(NamedTuple):
    """A pointer. One from outside, to memory of which nothing is known, has no storage."""

    storage: Storage | None
    offset: int  # in bytes
    extent: int | None = None  # the bytes that an access pointer promises
    writes: bool = True

    @property
    def number(self) -> int:
        return (self.offset if self.storage is None else address_of(self.storage.data) + self.offset) % 2**64

    def moved(self, distance: int, extent: int | None = None, writes: bool = True) -> Address:
        return Address(self.storage, self.offset + distance, extent, writes)


class Exposed:
    """The storages whose addresses a run has let out as numbers, which may come back as pointers."""

    def __init__(self) -> None:
        self._storages: WeakSet[Storage] = WeakSet()
        self._latest: dict[Buffer | None, Storage] = {}  # a pointer kept too long then meets no freed memory
        #: Those that any extern call may write.
        self.escaped: WeakSet[Storage] = WeakSet()

    def number(self, address: Address) -> int:
        if (storage := address.storage) is not None:
            self._storages.add(storage)
            self._latest.pop(storage.temporary, None)
            self._latest[storage.temporary] = storage
        return address.number

    def escape(self, address: Address) -> int:
        """The number for a pointer that promises nothing."""
        if address.storage is not None:
            self.escaped.add(address.storage)
        return self.number(address)

    def address(self, number: int) -> Address:
        number %= 2**64
        for storage in (*reversed(self._latest.values()), *self._storages):  # those of an arena overlap
            if 0 <= (offset := number - address_of(storage.data)) < storage.data.size:
                return Address(storage, offset)
        return Address(None, number)


def _bytes_reached(buffer: Buffer, shape: Sequence[int], strides: Sequence[int], offset: int) -> int:
    if min((offset, *strides)) < 0 < min(shape, default=1):
        raise TircError(f"{buffer.name} has a negative stride or offset", buffer.span)
    return max(offset + reach(shape, strides), 0) * buffer.dtype.bytes


def allocate(buffer: Buffer, shape: Sequence[int], strides: Sequence[int], offset: int) -> Address:
    size = _bytes_reached(buffer, shape, strides, offset)
    try:
        return Address(Storage(_zeros(size, max(_ALIGNMENT, buffer.align or 1)), buffer), 0)
    except MemoryError:
        raise TircError(
            f"there is not enough memory for {buffer.name}: {size:,} bytes", buffer.span
        ) from None


def seated(
    address: Address, buffer: Buffer, shape: Sequence[int], strides: Sequence[int], offset: int
) -> Address:
    """A new temporary in the bytes of an arena, from `address` on. It has marks of its own."""
    assert address.storage is not None
    stop = address.offset + _bytes_reached(buffer, shape, strides, offset)
    seat = Storage(address.storage.data[address.offset : stop], buffer)
    seat.owner = address.storage.owner
    return Address(seat, 0)


def attach(
    address: Address, buffer: Buffer, shape: Sequence[int], strides: Sequence[int], offset: int
) -> Address:
    """`address` as the data of `buffer`. Memory from outside is taken to be as large as the buffer says."""
    if address.storage is not None:
        return address.moved(0)
    if not address.offset:
        nothing = Storage(_zeros(0))
        nothing.name = "a null pointer"
        return Address(nothing, 0)
    size = _bytes_reached(buffer, shape, strides, offset)
    try:
        return Address(Storage(memory(address.offset, address.offset + size)), 0)
    except (MemoryError, OSError, OverflowError):
        raise TircError(f"{buffer.name} is larger than any memory: {size:,} bytes", buffer.span) from None


class Elements:
    """A whole storage as the lanes of a buffer's type. `first` is the index of the buffer's first lane."""

    __slots__ = ("_phase", "data", "first", "layout", "marks", "storage")

    def __init__(self, address: Address, buffer: Buffer, strides: Sequence[int], offset: int) -> None:
        assert address.storage is not None
        size = buffer.dtype.scalar.bytes
        self.storage = storage = address.storage
        self._phase = address.offset % size
        self.first = address.offset // size + offset * buffer.dtype.lanes
        self.layout = Layout(buffer, self.first, strides)
        whole = slice(self._phase, self._phase + max(storage.data.size - self._phase, 0) // size * size)
        self.marks = _integers(storage.marks[whole], np.dtype(f"i{size}"))
        lane = np.dtype(np.uint8) if buffer.dtype.is_bool else numpy_dtype(buffer.dtype)
        self.data = (
            storage.data[whole].view(lane) if buffer.dtype.is_float else _integers(storage.data[whole], lane)
        )

    def byte(self, index: int) -> int:
        return self._phase + index * self.marks.itemsize

    def unmarked(self, index: int, span: Span | None) -> object:
        """What a load gives where the marks are not all set."""
        stored = self.storage.undefined.get(self.byte(index))
        if stored is not None:
            return stored
        if not self.storage.filled:
            return Undefined(self.layout, index, span)
        self.marks[index] = DEFINED
        return self.data[index]

    def spoil(self, index: int, value: Undefined, span: Span | None) -> None:
        """Stores an undefined value."""
        if self.storage.temporary is None:
            raise value.reaching(f"the output {self.layout.name(index)}", span)
        self.marks[index] = 0
        self.storage.undefined[self.byte(index)] = value

    def overrun(self, index: int, span: Span | None) -> NoReturn:
        storage, name = self.storage, self.layout.buffer.name
        place = f"byte {self.byte(index)} of {storage.name}, which has {storage.data.size} bytes"
        raise TircError(f"this access to {name} lies at {place}", span)


def _integers(block: Array, dtype: np.dtype[Any]) -> memoryview:
    """Indexing a memoryview gives Python's own integers, and is quicker than indexing an array."""
    code: Any = dtype.char  # the stubs take only a literal
    view: memoryview = block.data.cast(code)
    return view
