"""The thread pool, as LLVM IR that needs only POSIX threads.

    i64 tirc_parallel_for(ptr task, ptr closure, i64 count, i32 threads)
    i64 task(ptr closure, i64 begin, i64 end, i32 worker)

The tasks' ranges cover [0, count) once. `worker` is below `threads`, is 0 for the caller, and is never shared
by two running tasks of one call. A task returns 0, or stops at its first failing iteration and returns a
status. That worker then runs no later range, and others need not. The call gives the earliest failure.
A call that finds the pool busy, such as a nested one, runs as one task on its own thread.

The iterations are cut into units, and each thread's share of them is the same in every call. A thread claims
units from the front of its share, and then from the backs of the others'. The caller waits for claimed units
only, never for threads, so one that is asleep or descheduled delays nobody. A claim also keeps the call from
returning, which is what makes it safe to read the job after claiming.

Idle workers spin for a fraction of a millisecond and then sleep. They never exit, so a library that holds the
pool must be linked with `-z nodelete`. The child of a `fork` starts afresh, unless it returns into a task.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache
from typing import Final

import llvmlite.binding as llvm

from tirc.backend.llvm.emit import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    Function,
    Module,
    Symbol,
    Value,
    array_type,
    const,
)

PARALLEL_FOR: Final = "tirc_parallel_for"
STACK_BYTES: Final = 16 << 20
MAX_THREADS: Final = 256

_SIGNATURE: Final = (I64, (PTR, PTR, I64, I32))
_UNITS_PER_SHARE: Final = 64
_PAUSES_PER_ROUND: Final = 128
_WORKER_ROUNDS: Final = 64
_CALLER_ROUNDS: Final = 32
#: Room for any system's mutex, condition variable, thread attributes or signal set.
_OPAQUE_BYTES: Final = 128


class _Pool(IntEnum):
    """Byte offsets of the pool's i64 fields, grouped into cache lines by who writes them. All start at 0."""

    BUSY = 0
    STARTED = 8  # threads that have a slot, the caller among them
    CALLS = 16
    PENDING = 128  # units that are not yet reported done
    FAILED_AT = 256  # where the earliest failing range begins; all ones if none has failed
    STATUS = 264
    SLOTS = 384


class _Slot(IntEnum):
    """Byte offsets within one thread's slot. The job is repeated in each, so one cache line delivers it."""

    SHARE = 0  # call number << 41 | threads << 32 | back << 16 | front; units front to back are unclaimed
    TASK = 8
    CLOSURE = 16
    COUNT = 24
    UNITS = 32
    ASLEEP = 128
    MUTEX = 256
    CONDITION = 384
    SIZE = 512


_STATE_BYTES: Final = _Pool.SLOTS + MAX_THREADS * _Slot.SIZE


def _at(fn: Function, base: Value, offset: Value | int) -> Value:
    return fn.gep(I8, base, offset if isinstance(offset, Value) else int(offset))


def _read(field: Value, order: str = "monotonic") -> Value:
    return field.fn.emit(I64, f"load atomic i64, {field} {order}, align 8")


def _write(field: Value, value: Value | int, order: str = "monotonic") -> None:
    value = value if isinstance(value, Value) else const(I64, value)
    field.fn.emit(VOID, f"store atomic {value}, {field} {order}, align 8")


def _swap_if(field: Value, old: Value, new: Value) -> Value:
    """Whether `field` held `old`, and so now holds `new`."""
    pair = field.fn.emit(I64, f"cmpxchg {field}, {old}, {new} acquire monotonic")
    return field.fn.emit(I64, f"extractvalue {{i64, i1}} {pair.text}, 0").eq(old)


def _libc(fn: Function, name: str, *args: Value) -> Value:
    return fn.call(fn.module.declare(name, I32, [arg.type for arg in args]), *args)


def _threads_of(share: Value) -> Value:
    return share.lshr(32) & 0x1FF


class _Emitter:
    """A pool that is `linked` into a library is private to it, and starts no more threads than cores."""

    def __init__(self, module: Module, triple: str, *, linked: bool) -> None:
        self.module, self.triple, self.linked = module, triple, linked
        self.state = self.module.variable("tirc.pool", const(array_type(I8, _STATE_BYTES), 0), align=128)
        self.wake = self.module.helper("tirc.pool.wake", VOID, [PTR], self._wake)
        self.drain = self.module.helper("tirc.pool.drain", VOID, [I64, I64], self._drain)
        self.worker = self.module.helper("tirc.pool.worker", PTR, [PTR], self._worker)
        self.grow = self.module.helper("tirc.pool.grow", VOID, [I64], self._grow)
        self.forget = self.module.helper("tirc.pool.forget", VOID, [], self._forget)
        self._parallel_for(self.module.define(PARALLEL_FOR, *_SIGNATURE, "internal" if linked else ""))

    def field(self, fn: Function, field: _Pool) -> Value:
        return _at(fn, self.state, field)

    def slot(self, index: Value) -> Value:
        return _at(index.fn, self.state, index * int(_Slot.SIZE) + int(_Pool.SLOTS))

    @contextmanager
    def locked(self, slot: Value) -> Iterator[Value]:
        mutex = _at(slot.fn, slot, _Slot.MUTEX)
        _libc(slot.fn, "pthread_mutex_lock", mutex)
        yield mutex
        _libc(slot.fn, "pthread_mutex_unlock", mutex)

    def pause(self, fn: Function) -> None:
        if self.triple.startswith("x86"):
            fn.intrinsic("x86.sse2.pause", VOID, overloads=())
        elif self.triple.startswith(("aarch64", "arm64")):
            fn.intrinsic("aarch64.isb", VOID, const(I32, 15), overloads=())

    def wait(self, slot: Value, ready: Callable[[], Value], rounds: int, polite: bool) -> None:
        """Spin and then sleep until `ready`. Whoever makes it true must then `wake` the slot.

        A polite thread offers its core between rounds, and so may lose it for a whole time slice.
        """
        fn = slot.fn
        asleep = _at(fn, slot, _Slot.ASLEEP)
        with fn.while_(lambda: ~ready()) as done:
            with fn.loop(0, rounds):
                with fn.loop(0, _PAUSES_PER_ROUND):
                    self.pause(fn)
                    with fn.if_(ready()):
                        fn.branch(done)
                if polite:
                    _libc(fn, "sched_yield")
            with self.locked(slot) as mutex:
                _write(asleep, 1, "seq_cst")
                with fn.while_(lambda: _read(asleep).ne(0) & ~ready()):
                    _libc(fn, "pthread_cond_wait", _at(fn, slot, _Slot.CONDITION), mutex)
                _write(asleep, 0)

    def _wake(self, fn: Function) -> None:
        (slot,) = fn.params
        asleep = _at(fn, slot, _Slot.ASLEEP)
        with fn.if_(_read(asleep, "seq_cst").ne(0), likely=False):
            with self.locked(slot):
                _write(asleep, 0)
            _libc(fn, "pthread_cond_signal", _at(fn, slot, _Slot.CONDITION))
        fn.ret()

    def _drain(self, fn: Function) -> None:
        """Run units until no share has any left, and then report them."""
        me, threads = fn.params
        done = fn.alloca(I64)
        fn.store(const(I64, 0), done)
        with fn.loop(0, threads) as distance:
            slot = self.slot(fn.select(me + distance < threads, me + distance, me + distance - threads))
            with fn.while_(lambda: fn.const(I1, 1)) as exhausted:
                share = _read(slot)
                front, back = share & 0xFFFF, share.lshr(16) & 0xFFFF
                # A worker that comes late may be looking at a later call, which has fewer threads.
                with fn.if_(front.eq(back) | (me >= _threads_of(share))):
                    fn.branch(exhausted)
                own, size = distance.eq(0), (back - front + 3) >> 2
                with fn.if_(_swap_if(slot, share, fn.select(own, share + size, share - (size << 16)))):
                    self.run(slot, fn.select(own, front, back - size), size, me)
                    fn.store(fn.load(I64, done) + size, done)
        total = fn.load(I64, done)
        with fn.if_(total.ne(0)):
            before = fn.emit(I64, f"atomicrmw sub {self.field(fn, _Pool.PENDING)}, {total} seq_cst")
            with fn.if_(before.eq(total)):
                fn.call(self.wake, self.field(fn, _Pool.SLOTS))
        fn.ret()

    def run(self, slot: Value, first: Value, size: Value, me: Value) -> None:
        fn = slot.fn
        task, closure = (fn.load(PTR, _at(fn, slot, field)) for field in (_Slot.TASK, _Slot.CLOSURE))
        count, units = (fn.load(I64, _at(fn, slot, field)) for field in (_Slot.COUNT, _Slot.UNITS))
        whole, spare = count / units, fn.op("srem", count, units)
        begin, end = (unit * whole + unit * spare / units for unit in (first, first + size))
        failed_at = self.field(fn, _Pool.FAILED_AT)
        with fn.if_(fn.compare("ult", begin, _read(failed_at))):
            status = fn.call(Symbol(task.text, *_SIGNATURE), closure, begin, end, me.cast("trunc", I32))
            with (
                fn.if_(status.ne(0), likely=False),
                self.locked(self.field(fn, _Pool.SLOTS)),
                fn.if_(fn.compare("ult", begin, _read(failed_at))),
            ):
                _write(failed_at, begin)
                _write(self.field(fn, _Pool.STATUS), status)

    def _worker(self, fn: Function) -> None:
        me = fn.params[0].cast("ptrtoint", I64)
        slot, before, again = self.slot(me), fn.block, fn.new_block()
        fn.branch(again)
        fn.block = again
        seen = fn.phi(I64, (0, before))
        self.wait(slot, lambda: _read(slot, "seq_cst").lshr(32).ne(seen), _WORKER_ROUNDS, polite=True)
        share = _read(slot)
        fn.call(self.drain, me, _threads_of(share))
        seen.add(share.lshr(32), fn.block)
        fn.branch(again)

    def _grow(self, fn: Function) -> None:
        """Start workers until there are as many threads as asked for, or the system refuses one."""
        (wanted,) = fn.params
        null, started = const(PTR, 0), self.field(fn, _Pool.STARTED)
        attributes, blocked, original, thread = (fn.alloca(I8, _OPAQUE_BYTES, align=16) for _ in range(4))
        _write(self.field(fn, _Pool.FAILED_AT), -1)
        _libc(fn, "pthread_attr_init", attributes)
        _libc(fn, "pthread_attr_setstacksize", attributes, const(I64, STACK_BYTES))
        # Workers inherit this mask. Faults stay unblocked, so that a crash handler still sees them.
        set_mask, faults = (2, (4, 7, 8, 11)) if "linux" in self.triple else (3, (4, 8, 10, 11))
        _libc(fn, "sigfillset", blocked)
        for number in faults:
            _libc(fn, "sigdelset", blocked, const(I32, number))
        _libc(fn, "pthread_sigmask", const(I32, set_mask), blocked, original)
        with fn.while_(lambda: _read(started) < wanted) as refused:
            index = _read(started)
            slot = self.slot(index)
            _libc(fn, "pthread_mutex_init", _at(fn, slot, _Slot.MUTEX), null)
            _libc(fn, "pthread_cond_init", _at(fn, slot, _Slot.CONDITION), null)
            with fn.if_(index > 0):
                error = _libc(
                    fn, "pthread_create", thread, attributes, self.worker, index.cast("inttoptr", PTR)
                )
                with fn.if_(error.ne(0)):
                    fn.branch(refused)
            _write(started, index + 1)
        _libc(fn, "pthread_sigmask", const(I32, set_mask), original, null)
        _libc(fn, "pthread_attr_destroy", attributes)
        fn.ret()

    def _forget(self, fn: Function) -> None:
        """In the child of a fork, the workers are gone, and so is any call that was under way."""
        fn.call(self.module.declare("memset", PTR, [PTR, I32, I64]), self.state, 0, _STATE_BYTES)
        fn.ret()

    def watch_for_forks(self, fn: Function) -> None:
        """Two first calls at once may both register, which does no harm."""
        watching, null = _at(fn, self.module.variable("tirc.pool.watching", const(I64, 0)), 0), const(PTR, 0)
        with fn.if_(_read(watching, "acquire").eq(0), likely=False):
            if "linux-gnu" in self.triple and not self.linked:  # only a linker finds glibc's pthread_atfork
                _libc(fn, "__register_atfork", null, null, self.forget, null)
            else:
                _libc(fn, "pthread_atfork", null, null, self.forget)
            _write(watching, 1, "release")

    def cores(self, fn: Function) -> Value:
        """How many the first caller may run on."""
        known = _at(fn, self.module.variable("tirc.pool.cores", const(I64, 0)), 0)
        with fn.if_(_read(known).eq(0), likely=False):
            mask, bits = fn.alloca(I8, _OPAQUE_BYTES, align=16), I64.with_lanes(_OPAQUE_BYTES // 8)
            failed = _libc(fn, "sched_getaffinity", const(I32, 0), const(I64, _OPAQUE_BYTES), mask).ne(0)
            counts = fn.intrinsic("ctpop", bits, fn.load(bits, mask, 16))
            total = fn.intrinsic("vector.reduce.add", I64, counts, overloads=[bits])
            _write(known, fn.select(failed, MAX_THREADS, total))
        return _read(known)

    def publish(self, fn: Function, threads: Value) -> None:
        task, closure, count, _ = fn.params
        units = count.min(threads * _UNITS_PER_SHARE)
        calls = self.field(fn, _Pool.CALLS)
        _write(calls, number := _read(calls) + 1)
        _write(self.field(fn, _Pool.PENDING), units)
        job = {_Slot.TASK: task, _Slot.CLOSURE: closure, _Slot.COUNT: count, _Slot.UNITS: units}
        with fn.loop(0, threads) as index:
            slot = self.slot(index)
            front, back = index * units / threads, (index + 1) * units / threads
            for field, value in job.items():
                fn.store(value, _at(fn, slot, field))
            _write(slot, number << 41 | threads << 32 | back << 16 | front, "release")
        fn.emit(VOID, "fence seq_cst")
        with fn.loop(1, threads) as index:
            fn.call(self.wake, self.slot(index))

    def _parallel_for(self, fn: Function) -> None:
        task, closure, count, asked = fn.params

        def run_alone_if(condition: Value) -> None:
            with fn.if_(condition):
                fn.ret(fn.call(Symbol(task.text, *_SIGNATURE), closure, 0, count, 0))

        with fn.if_(count <= 0):
            fn.ret(0)
        wanted = asked.cast("sext", I64).min(MAX_THREADS).min(count)
        if self.linked and "linux" in self.triple:
            wanted = wanted.min(self.cores(fn))
        run_alone_if(wanted <= 1)
        self.watch_for_forks(fn)
        busy, started, pending, failed_at = (
            self.field(fn, field) for field in (_Pool.BUSY, _Pool.STARTED, _Pool.PENDING, _Pool.FAILED_AT)
        )
        run_alone_if(~_swap_if(busy, const(I64, 0), const(I64, 1)))
        with fn.if_(_read(started) < wanted, likely=False):
            fn.call(self.grow, wanted)
        threads = wanted.min(_read(started))

        self.publish(fn, threads)
        fn.call(self.drain, 0, threads)
        self.wait(
            self.field(fn, _Pool.SLOTS), lambda: _read(pending, "seq_cst").eq(0), _CALLER_ROUNDS, polite=False
        )

        status = _read(self.field(fn, _Pool.STATUS))
        with fn.if_(status.ne(0), likely=False):
            _write(failed_at, -1)
            _write(self.field(fn, _Pool.STATUS), 0)
        _write(busy, 0, "release")
        fn.ret(status)


def declare(module: Module) -> Symbol:
    return module.declare(PARALLEL_FOR, *_SIGNATURE)


def include(module: Module, triple: str) -> Symbol:
    """As `declare`, but gives the module a pool of its own."""
    if PARALLEL_FOR not in module:
        _Emitter(module, triple, linked=True)
    return declare(module)


def source(triple: str | None = None) -> str:
    """The IR of the pool, for this machine unless `triple` names another."""
    triple = triple or llvm.get_process_triple()
    return str(_Emitter(Module(header=f'target triple = "{triple}"'), triple, linked=False).module)


@cache
def load() -> int:
    """Compile the pool that all kernels of this process share, and give its address."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source()), machine)
    engine.finalize_object()
    address: int = engine.get_function_address(PARALLEL_FOR)
    engine.detach()  # the workers run this code until the process ends
    return address
