"""Which buffers of a function may share bytes.

Buffers in different storages never do. Nor do two views of one storage whose ranges of bytes are constant
and apart, such as the temporaries in a planned arena: an access stays within its buffer's shape.
"""

from __future__ import annotations

from collections.abc import Container
from math import prod
from typing import Final, NamedTuple

from tirc.analysis.arenas import seats
from tirc.backend.llvm.emit import Module
from tirc.backend.llvm.unit import Overlaps
from tirc.ir import AccessPtr, AddressOf, Alloc, Buffer, Data, Expr, PrimFunc, View
from tirc.ir.build import int_value
from tirc.ir.walk import statements

#: LLVM is told how a view lies to this many of those before it, so that the text grows linearly.
_NEIGHBOURS: Final = 48


class Launcher(PrimFunc):
    """A graph function as a kernel. In each of its calls, what is written overlaps no other argument."""


class _Place(NamedTuple):
    root: Buffer | None  # the parameter or allocation, if it is known
    data: int | None = None  # where `Data` lies, in bytes from that of the root
    bytes: range | None = None  # where the elements lie


def constant_size(buffer: Buffer) -> int | None:
    """In bytes."""
    extents = [int_value(extent) for extent in buffer.shape]
    if buffer.strides or None in extents:
        return None
    return prod(max(extent or 0, 0) for extent in extents) * buffer.dtype.bytes


def _past(start: int | None, count: Expr | None, each: int) -> int | None:
    steps = 0 if count is None else int_value(count)
    return None if start is None or steps is None else start + steps * each


class Storages:
    def __init__(self, func: PrimFunc, overlaps: Overlaps, lasting: Container[Buffer] = ()) -> None:
        #: The temporaries that an extern kernel may still use when their scope has ended.
        self.lasting: Final = lasting
        self._groups = dict(zip(func.buffers, overlaps, strict=True))
        self.launches: Final = isinstance(func, Launcher)
        self.seats: Final = seats(func, scratch=True)
        self._places: dict[Buffer, _Place] = {}
        self._scopes: dict[Buffer | None, list[tuple[Buffer, str]]] = {}
        for buffer, group in self._groups.items():
            self._add(buffer, None if group is None else buffer, 0)
        for stmt in statements(func.body):
            if isinstance(stmt, Alloc):
                self._add(stmt.buffer, stmt.buffer, 0)
            elif isinstance(stmt, View):
                self._add(stmt.buffer, *self._pointee(stmt.data))

    def _add(self, buffer: Buffer, root: Buffer | None, data: int | None) -> None:
        first, size = _past(data, buffer.offset, buffer.dtype.bytes), constant_size(buffer)
        known = None if root is None or first is None or size is None else range(first, first + size)
        self._places[buffer] = _Place(root, data, known)

    def _pointee(self, pointer: Expr) -> tuple[Buffer | None, int | None]:
        if not isinstance(pointer, Data | AccessPtr | AddressOf):
            return None, None
        root, data, known = self._places[pointer.buffer]
        if isinstance(pointer, AccessPtr):
            return root, _past(data, pointer.offset, pointer.element.bytes)
        if isinstance(pointer, AddressOf):
            first = known.start if known and len(pointer.args) == 1 else None
            return root, None if first is None else _past(first, pointer.args[0], pointer.buffer.dtype.bytes)
        return root, data

    def overlap(self, a: Buffer, b: Buffer) -> bool:
        (root, _, first), (other, _, second) = self._places[a], self._places[b]
        if root is None or other is None:
            return True
        if root is not other:
            return self._groups.get(root, root) == self._groups.get(other, other)
        return first is None or second is None or (first.start < second.stop and second.start < first.stop)

    def existing_bytes(self, buffer: Buffer) -> int:
        """How many bytes, from the buffer's first element on, are known to lie within its storage."""
        root, _, own = self._places[buffer]
        whole = None if root is None else self._places[root].bytes
        return whole.stop - own.start if own and whole and own.start in whole else 0

    def scopes(self, view: Buffer, module: Module) -> str:
        """Metadata that tells the accesses of `view` from those of the earlier views that lie apart."""
        root, _, own = self._places[view]
        if root is None or own is None or own == self._places[root].bytes or self.launches:
            return ""
        earlier = self._scopes.setdefault(root, [])
        apart = [scope for other, scope in earlier[-_NEIGHBOURS:] if not self.overlap(view, other)]
        domain = module.metadata('!"tirc.views"')
        earlier.append((view, scope := module.metadata(domain, distinct=True)))
        return f"!alias.scope {module.metadata(scope)}, !noalias {module.metadata(', '.join(apart))}"
