"""Carrying what is in scope from one function into another, which may run on another thread."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Final

from tirc.backend.llvm.emit import Value, struct_type
from tirc.backend.llvm.frame import Frame
from tirc.ir import Buffer, BufferUse
from tirc.ir.walk import subexprs


class Closure:
    """Every variable of `frame`, those of `buffers` that it knows, and `extra` values, on its stack."""

    def __init__(self, frame: Frame, buffers: Iterable[Buffer], *extra: Value) -> None:
        pointed_at = (
            node.buffer for node in subexprs(*frame.pointers.values()) if isinstance(node, BufferUse)
        )
        self._frame = frame
        self._memories = {b: frame.memories[b] for b in (*buffers, *pointed_at) if b in frame.memories}
        self._extra = extra
        addresses = (value for m in self._memories.values() for value in (m.data, m.first, *m.limits))
        self._fields = list(dict.fromkeys((*frame.values.values(), *addresses, *extra)))
        self._type = struct_type(*(field.type for field in self._fields))
        self.address: Final = frame.fn.alloca(self._type)
        for position, field in enumerate(self._fields):
            frame.fn.store(field, frame.fn.gep(self._type, self.address, 0, position))

    def open(self, frame: Frame, address: Value) -> list[Value]:
        """Brings it all into the scope of `frame`, and gives the extra values."""
        fn = frame.fn
        copies = {
            field: fn.load(field.type, fn.gep(self._type, address, 0, position))
            for position, field in enumerate(self._fields)
        }
        frame.facts = self._frame.facts
        frame.pointers.update(self._frame.pointers)
        frame.values.update((key, copies[value]) for key, value in self._frame.values.items())
        for buffer, memory in self._memories.items():
            limits = copies[memory.limits[0]], copies[memory.limits[1]]
            data, first = copies[memory.data], copies[memory.first]
            frame.memories[buffer] = replace(memory, data=data, first=first, limits=limits, on_stack=False)
        return [copies[value] for value in self._extra]
