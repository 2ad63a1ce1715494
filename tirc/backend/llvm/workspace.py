"""Heap memory for temporaries that do not fit a stack.

A running function holds one block for each temporary that is alive at once, and keeps it until it
returns, so an allocation in a loop costs a comparison. It then leaves the block on a shelf, from which
the next call takes it with its pages already mapped. Each worker has shelves of its own. Taking is an
atomic exchange, so a concurrent call finds the shelf empty and allocates for itself.

A block starts with its capacity in bytes.
"""

from __future__ import annotations

from typing import Final

from tirc.backend.llvm.emit import I8, I64, PTR, VOID, Function, Module, Value, array_type, const, struct_type
from tirc.backend.llvm.memory import SLACK

#: Frees what lies on the shelves. It takes nothing and returns nothing.
RELEASE: Final = "tirc.release"

_HEADER: Final = 8
_KEPT_BYTES: Final = 1 << 28  # a larger block goes back to the system at once
_SLOT: Final = struct_type(PTR, I64)  # a block or null, and the capacity that it was obtained for
_SHELF: Final = array_type(PTR, 8)  # a cache line


def _exchange(shelf: Value, block: Value) -> Value:
    return shelf.fn.emit(PTR, f"atomicrmw xchg {shelf}, {block} acq_rel")


def _free(block: Value) -> None:
    block.fn.call(block.fn.module.declare("free", VOID, [PTR]), block)


def _obtain(fn: Function) -> None:
    """Trades the block in a slot for one of at least some capacity, or for null if there is no memory."""
    shelf, slot, capacity = fn.params
    _free(fn.load(PTR, slot))
    fn.store(capacity, fn.gep(_SLOT, slot, 0, 1))
    block = _exchange(shelf, slot.like(0))
    fn.store(block, slot)
    with fn.if_(block.ne(0)), fn.if_(fn.load(I64, block) >= capacity):
        fn.ret()
    _free(block)
    block = fn.call(fn.module.declare("malloc", PTR, [I64]), capacity)
    fn.store(block, slot)
    with fn.if_(block.ne(0)):
        fn.store(capacity, block)
    fn.ret()


def _put_back(fn: Function) -> None:
    shelf, slot = fn.params
    block = fn.load(PTR, slot)
    with fn.if_(block.ne(0)):
        kept = fn.load(I64, block) <= _KEPT_BYTES
        _free(fn.if_else(kept, lambda: [_exchange(shelf, block)], lambda: [block])[0])
    fn.ret()


class Shelves:
    """All the shelves of a module."""

    def __init__(self, module: Module, workers: int) -> None:
        self._module = module
        self._workers = workers
        self._rows: list[Value] = []

    def new_row(self) -> Value:
        empty = const(array_type(_SHELF, self._workers), 0)
        self._rows.append(self._module.variable(f"tirc.shelves.{len(self._rows)}", empty, align=64))
        return self._rows[-1]

    def define_release(self) -> None:
        fn = self._module.define(RELEASE, VOID, [], attributes="noinline optnone")
        for row in self._rows:
            with fn.loop(0, self._workers) as worker:
                _free(_exchange(fn.gep(_SHELF, row, worker), fn.const(PTR, 0)))
        fn.ret()


class Slot:
    """The block that a function holds for one temporary after another. Make it in the prologue."""

    def __init__(self, fn: Function, shelves: Shelves, worker: Value) -> None:
        self._fn = fn
        self._shelf = fn.gep(_SHELF, shelves.new_row(), worker)
        self._slot = fn.alloca(_SLOT)
        fn.store(const(_SLOT, 0), self._slot)

    def reserve(self, size: Value, align: int) -> tuple[Value, Value]:
        """The address of `size` bytes, which is below 2**62, and whether there was no room for them."""
        fn = self._fn
        needed = size + (_HEADER + align + SLACK)
        obtain = fn.module.helper("tirc.obtain", VOID, [PTR, PTR, I64], _obtain, "noinline optnone")
        with fn.if_(fn.load(I64, fn.gep(_SLOT, self._slot, 0, 1)) < needed, likely=False):
            fn.call(obtain, self._shelf, self._slot, needed)
        block = fn.load(PTR, self._slot)
        padding = -(block.cast("ptrtoint", I64) + _HEADER) & align - 1
        return fn.gep(I8, block, padding + _HEADER), block.eq(0)

    def put_back(self) -> None:
        fn = self._fn
        put_back = fn.module.helper("tirc.put_back", VOID, [PTR, PTR], _put_back, "noinline optnone")
        fn.call(put_back, self._shelf, self._slot)
