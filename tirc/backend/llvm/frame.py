"""One LLVM function under construction: what is in scope, its temporaries, and its one way out.

Such a function returns a status as an i64: 0, or the number of a failure. Every return passes through
one block, which gives the heap blocks back.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from tirc.arith import Facts
from tirc.backend.llvm.arena import Arena, alignment
from tirc.backend.llvm.emit import I1, I8, I64, VOID, Function, Value, const
from tirc.backend.llvm.memory import SLACK, Memory
from tirc.backend.llvm.operators import memory_type, resize
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.unit import Unit
from tirc.backend.llvm.workspace import Slot
from tirc.backend.shim import Site
from tirc.errors import Diagnostic, Span
from tirc.ir import Buffer, Expr, Var

#: A temporary goes on the stack if it is this small and the frame has room, or if it is one register.
_STACK_EACH: Final = 2048
_STACK_TOTAL: Final = 16384
_REGISTER: Final = 64
_LONG_BLOCK: Final = 2000
_MAX_BYTES: Final = 1 << 61


class Frame:
    """`worker` is the pool's number for the running thread."""

    def __init__(self, unit: Unit, fn: Function, worker: Value, storages: Storages) -> None:
        self.unit: Final = unit
        self.fn: Final = fn
        self.target: Final = unit.options.target
        self.worker: Final = worker
        self.storages: Final = storages
        self.facts = Facts()
        #: Where temporaries lie, if not on the heap.
        self.arena: Arena | None = None
        #: What each variable is as a value (False), and as an index if it is exact (True).
        self.values: Final[dict[tuple[Var, bool], Value]] = {}
        self.memories: Final[dict[Buffer, Memory]] = {}
        #: The expression for which each let of a pointer stands.
        self.pointers: Final[dict[Var, Expr]] = {}

        self._prologue, self._start, self._exit = fn.block, fn.new_block("begin"), fn.new_block("exit")
        fn.block = self._exit
        self._status = fn.phi(I64)
        fn.block = self._start
        self._all_slots: list[Slot] = []
        #: Those that temporaries take in turn, each with its tag.
        self._slots: list[tuple[Slot, str]] = []
        self._slots_in_use = 0
        self._stack_bytes = 0

    def finish(self) -> None:
        self.leave(0)
        self.fn.block = self._prologue
        self.fn.branch(self._start)
        self.fn.block = self._exit
        for slot in self._all_slots:
            slot.put_back()
        self.fn.ret(self._status)

    def leave(self, status: Value | int) -> None:
        self.fn.branch(self._exit)
        self._status.add(status, self.fn.block)

    def leave_if(self, condition: Value, status: Value | int) -> None:
        onward = self.fn.new_block()
        self.fn.branch_if(condition, self._exit, onward, likely=False)
        self._status.add(status, self.fn.block)
        self.fn.block = onward

    def break_long_block(self) -> None:
        """LLVM's time grows with the square of a block's length, and only a real branch ends one."""
        if len(self.fn.block.lines) > _LONG_BLOCK:
            zero = self.fn.module.constant(const(I8, 0))
            self.leave_if(self.fn.emit(I8, f"load volatile i8, {zero}").ne(0), 0)

    def fail_if(self, condition: Value, failure: Diagnostic | Site) -> None:
        self.leave_if(condition, self.unit.status(failure))

    def refuse_if(self, condition: Value, message: str, span: Span | None) -> None:
        self.fail_if(condition, Diagnostic("error", message, span))

    def bind(self, var: Var, value: Value) -> None:
        """Binds a parameter from its own type, or an integer from an i64."""
        if var.dtype.is_int and var.dtype.lanes == 1:
            if var.exact:
                self.values[var, True] = resize(value, I64, True)
            value = resize(value, memory_type(var.dtype), True)
        self.values[var, False] = value

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is declared inside ends with it."""
        facts, slots = self.facts, self._slots_in_use
        tables: list[dict[Any, Any]] = [self.values, self.memories, self.pointers]
        sizes = [len(table) for table in tables]
        top = self.arena and self.arena.top
        yield
        self.facts, self._slots_in_use = facts, slots
        if self.arena and top:
            self.arena.top = top
        for table, size in zip(tables, sizes, strict=True):
            while len(table) > size:
                table.popitem()

    @contextmanager
    def _in_prologue(self) -> Iterator[None]:
        here, self.fn.block = self.fn.block, self._prologue
        yield
        self._prologue, self.fn.block = self.fn.block, here

    def allocate(self, buffer: Buffer, size: Value | int) -> Memory:
        """A temporary of `size` bytes, as an unsigned number. It lasts until the scope ends.

        One that a kernel may still use then has a slot to itself, whose block outlasts the function too.
        """
        lasts = buffer in self.storages.lasting
        fn, align = self.fn, alignment(buffer)
        known = size if isinstance(size, int) else 0
        fits = known <= _REGISTER or (known <= _STACK_EACH and self._stack_bytes + known <= _STACK_TOTAL)
        if isinstance(size, int) and fits and align <= _STACK_EACH and not lasts:
            data = self._on_stack(buffer, size, align)
            return Memory(data, data, (data, fn.gep(I8, data, size)), self.unit.new_tag(), size, True, True)
        size = fn.const(I64, min(size, _MAX_BYTES)) if isinstance(size, int) else size
        if self.arena:
            data, tag = self.arena.take(buffer, size, align, keep=lasts), self.unit.new_tag()
        else:
            slot, tag = self._new_slot() if lasts else self._free_slot()
            no_room = f"there is not enough memory for {buffer.name}"
            self.refuse_if(fn.compare("uge", size, _MAX_BYTES), no_room, buffer.span)
            data, failed = slot.reserve(size, align)
            self.refuse_if(failed, no_room, buffer.span)
        return Memory(data, data, (data, fn.gep(I8, data, size)), tag, known, padded=True)

    def _new_slot(self) -> tuple[Slot, str]:
        with self._in_prologue():
            self._all_slots.append(slot := Slot(self.fn, self.unit.shelves, self.worker))
        return slot, self.unit.new_tag()

    def _free_slot(self) -> tuple[Slot, str]:
        if self._slots_in_use == len(self._slots):
            self._slots.append(self._new_slot())
        self._slots_in_use += 1
        return self._slots[self._slots_in_use - 1]

    def _on_stack(self, buffer: Buffer, size: int, align: int) -> Value:
        """Cleared once a call: LLVM takes a read of untouched stack as leave to do anything."""
        fn, element = self.fn, memory_type(buffer.dtype.scalar)
        self._stack_bytes += size if size > _REGISTER else 0
        data = fn.alloca(element, (size + SLACK) * 8 // element.bits, align)
        with self._in_prologue():
            arguments = data, const(I8, 0), const(I64, size), const(I1, 0)
            fn.intrinsic("memset", VOID, *arguments, overloads=[data.type, I64])
        return data
