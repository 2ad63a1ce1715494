"""The body of a kernel, or of a function that kernels call, as LLVM instructions.

It is the CPU's emitter, but for thread loops, memory and what threads do together. Like a function there
it returns a status. A thread whose check fails leaves, and the barriers then wait only for the others.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final

from tirc.analysis.access import Accesses, is_barrier
from tirc.analysis.scope import entry_facts
from tirc.arith import Facts
from tirc.backend.cuda.accesses import WideAccesses
from tirc.backend.cuda.alignment import ALIGNED, Alignments
from tirc.backend.cuda.nvptx import GLOBAL, SHARED, cast_to
from tirc.backend.cuda.unrolling import unrolled
from tirc.backend.cuda.warps import Fragment, shuffled, warp_members
from tirc.backend.llvm.calls import signature
from tirc.backend.llvm.emit import I32, I64, PTR, VOID, Function, Symbol, Value
from tirc.backend.llvm.memory import Memory
from tirc.backend.llvm.operators import memory_type, resize
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.unit import Overlaps, Unit
from tirc.errors import TircError
from tirc.ir import Buffer, BufferUse, Call, Expr, For, PrimFunc, Stmt, Store, wmma
from tirc.ir.build import binary, int_value
from tirc.ir.shuffles import is_shuffle
from tirc.ir.stmt import ROLLED
from tirc.passes.gpu.device import ASYNC_BYTES, EXTENTS, VECTOR_BYTES
from tirc.passes.gpu.overlap import source_of

#: The most bytes of temporaries that a thread may have in one function.
_MAX_LOCAL: Final = 256 << 10
#: A temporary of more elements than this cannot stay in registers.
_REGISTERS: Final = 512


class DeviceCode(WideAccesses):
    """The caller fills in what a kernel has beyond a function, and then calls `run`."""

    def __init__(self, unit: Unit, fn: Function, func: PrimFunc, overlaps: Overlaps, entry: Facts) -> None:
        super().__init__(unit, fn, fn.const(I32, 0), Storages(func, overlaps))
        self.accesses: Final = Accesses(func, entry)
        self.alignments = Alignments(self.accesses, {})
        #: Where the block's allocations lie, what a barrier calls, and the copies that it waits for.
        self.shared: Mapping[Buffer, Value] = {}
        self.barrier: Symbol | None = None
        self.unhurried: set[Stmt] = set()
        #: What has been emitted so far.
        self.may_fail = self.has_async_copies = False
        self._entry, self._unrolled = entry, unrolled(self.accesses, func.body)
        self._fragments = {
            pointer.buffer
            for site in self.accesses.sites
            if (call := wmma.wmma_call(site.stmt))
            for pointer, _ in wmma.fragments(call)
        }
        self._local_bytes = 0
        #: The thread's number in its block, and how many that has, as far as the thread loops so far say.
        self._number, self._threads = fn.const(I32, 0), 1

    def function(self, func: PrimFunc, overlaps: Overlaps) -> Symbol:
        unit, overlaps = self.unit, (None,) * len(overlaps)
        if (func, overlaps) not in unit.functions:
            fn = unit.module.define(unit.unique("function"), I64, [I32, *signature(func)], "internal")
            unit.functions[func, overlaps] = fn.symbol
            DeviceCode(unit, fn, func, overlaps, entry_facts(func)).run(func, overlaps, fn.params[1:], None)
        return unit.functions[func, overlaps]

    def _outermost(self, func: PrimFunc) -> None:
        self.facts = self._entry
        self.body(func.body)

    def leave_if(self, condition: Value, status: Value | int) -> None:
        self.may_fail = True
        super().leave_if(condition, status)

    def break_long_block(self) -> None:
        """A way out would make the barriers after it look as if some threads could miss them."""

    def allocate(self, buffer: Buffer, size: Value | int) -> Memory:
        fn = self.fn
        if buffer in self.shared:
            data = fn.emit(PTR, f"addrspacecast {self.shared[buffer]} to ptr")
        elif isinstance(size, int) and (total := self._local_bytes + size) <= _MAX_LOCAL:
            self._local_bytes, data = total, self._cleared(buffer, size)
        else:
            message = f"there is no room for {buffer.name} in the memory of a thread"
            hint = f"a thread's temporaries need fixed sizes, of up to {_MAX_LOCAL >> 10} KiB in all"
            raise TircError(message, buffer.span, hint=hint)
        return Memory(data, data, (data, data), self.unit.new_tag())

    def _cleared(self, buffer: Buffer, size: int) -> Value:
        """LLVM takes a read of untouched stack as leave to do anything."""
        element = memory_type(buffer.dtype.scalar)
        if buffer in self._fragments:
            held = Fragment.of(buffer)
            element, size = held.register, -(-size // (wmma.SIDE**2 * buffer.dtype.bytes)) * held.length * 4
        fn, count = self.fn, size * 8 // (element.bits * element.lanes)
        data, hints = (
            fn.alloca(element, count, ALIGNED),
            self._unrolling("full") if count <= _REGISTERS else "",
        )
        with self._in_prologue(), fn.loop(0, count, metadata=hints) as at:  # memset would go byte by byte
            fn.store(fn.const(element, 0), fn.gep(element, data, at))
        return data

    def _unrolling(self, wish: str) -> str:
        metadata = self.fn.module.metadata
        return "!llvm.loop " + metadata(metadata(f'!"llvm.loop.unroll.{wish}"'), distinct=True)

    def _statement(self, stmt: Stmt) -> None:
        if is_barrier(stmt):
            assert self.barrier is not None
            self.fn.call(self.barrier)
        elif call := wmma.wmma_call(stmt):
            self._wmma(call)
        elif isinstance(stmt, For) and stmt.thread:
            self._thread(stmt, stmt.thread)
        elif not (isinstance(stmt, Store) and stmt in self.unhurried and self._copy_later(stmt)):
            super()._statement(stmt)

    def _thread(self, loop: For, axis: str) -> None:
        register = "tid" if axis.startswith("thread") else "ctaid"
        count = int_value(loop.stop) or EXTENTS[axis]
        read = self.fn.module.declare(f"llvm.nvvm.read.ptx.sreg.{register}.{axis[-1]}", I32, [])
        index = self.fn.emit(I32, f"call range(i32 0, {count}) i32 {read.text}()")
        if register == "tid":
            self._number, self._threads = self._number * count + index, self._threads * count
        with self.scope():
            self.bind(loop.var, index.cast("zext", I64))
            self.facts = self.facts.loop(loop.var, loop.start, loop.stop).assume(binary("<", loop.var, count))
            self.body(loop.body)

    def _serial(self, stmt: For) -> None:
        wish = "full" if stmt.var in self._unrolled else "disable" if ROLLED in dict(stmt.attrs) else None
        self.counted(stmt, self._unrolling(wish) if wish else "")

    def call(self, call: Call, mask: Value | None) -> Value:
        if not is_shuffle(call):
            return super().call(call, mask)
        _, value, operand, width, _ = call.args
        lane = resize(self.value(operand), I32, operand.dtype.kind == "int")
        members = warp_members(self._number, self._threads)
        return shuffled(call.name, members, self.value(value), lane, int_value(width) or 1)

    def _copy_later(self, store: Store) -> bool:
        """Starts the copy, if one instruction can make it."""
        fn, size = self.fn, store.value.dtype.bytes
        load, condition = source_of(store) or (None, None)
        assert load is not None
        target, source = (self.adjacent(it.buffer, it.indices[0]) for it in (store, load))
        if size not in ASYNC_BYTES or not target or not source or min(target[1], source[1]) < size:
            return False
        if load.dtype.is_bool or not self.is_harmless(source[0]):
            return False
        # With nothing to read, the address must still be a sound one.
        to, origin = self.address(store.buffer, target[0]), self.address(load.buffer, source[0])
        length = []
        if condition is not None:
            reads = self.value(condition)
            storage = self.memories[self.accesses.places[load.buffer].storage].first
            origin, length = fn.select(reads, origin, storage), [fn.select(reads, fn.const(I32, size), 0)]
        ends = cast_to(SHARED, to), cast_to(GLOBAL, origin)
        name = (
            f"nvvm.cp.async.{'cg' if size == VECTOR_BYTES else 'ca'}.shared.global.{size}{'.s' * len(length)}"
        )
        fn.intrinsic(name, VOID, *ends, *length, overloads=())
        self.has_async_copies = True
        return True

    def _wmma(self, call: Call) -> None:
        named = [(pointer.buffer, number) for pointer, number in wmma.fragments(call)]
        own, layouts = Fragment.of(named[0][0]), wmma.stated_layouts(call)
        if call.name == wmma.FILL:
            value, dtype = call.args[5], named[0][0].dtype
            result = own.filled(self.unit.operators.cast(self.value(value), value.dtype, dtype))
        elif call.name == wmma.MMA:
            registers = [it for fragment in named[1:] for it in self._registers(*fragment)]
            result = own.product(Fragment.of(named[1][0]), layouts, registers)
        else:
            address, stride = self._tile(call.args[5]), self.index(call.args[6]).cast("trunc", I32)
            if call.name == wmma.STORE:
                return own.store(self._registers(*named[0]), address, stride, layouts[0])
            result = own.loaded(address, stride, layouts[0])
        for register, place in zip(result, self._places(*named[0]), strict=True):
            self.fn.store(register, place)
        return None

    def _tile(self, pointer: Expr) -> Value:
        """An instruction that names its kind of memory is the faster one."""
        assert isinstance(pointer, BufferUse)
        space = SHARED if self.accesses.places[pointer.buffer].storage in self.shared else GLOBAL
        return cast_to(space, self.value(pointer))

    def _places(self, buffer: Buffer, number: Expr) -> list[Value]:
        held = Fragment.of(buffer)
        first = self.index(number) * held.length
        return [
            self.fn.gep(held.register, self.memories[buffer].data, first + at) for at in range(held.length)
        ]

    def _registers(self, buffer: Buffer, number: Expr) -> list[Value]:
        return [self.fn.load(Fragment.of(buffer).register, it) for it in self._places(buffer, number)]
