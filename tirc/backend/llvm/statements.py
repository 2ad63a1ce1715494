"""Statements into LLVM instructions. A parallel loop's body becomes a function that the pool calls."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Final, NamedTuple

from tirc import progress
from tirc.analysis.arenas import BYTE
from tirc.analysis.claims import ends_early
from tirc.analysis.reduction import Update, needs_licence, plain_update
from tirc.analysis.scope import entry_facts
from tirc.analysis.timeline import Timeline
from tirc.backend.llvm.arena import REGION, Arena
from tirc.backend.llvm.calls import Calls, signature
from tirc.backend.llvm.closure import Closure
from tirc.backend.llvm.emit import I1, I8, I32, I64, PTR, Block, Function, Symbol, Value
from tirc.backend.llvm.emit import VOID as NOTHING
from tirc.backend.llvm.layouts import may_wrap, size_of
from tirc.backend.llvm.long_bodies import Part, in_parts, side_by_side
from tirc.backend.llvm.memory import Memory
from tirc.backend.llvm.operators import (
    clamp,
    divide,
    every_lane,
    from_memory,
    to_memory,
)
from tirc.backend.llvm.prepare import prepare
from tirc.backend.llvm.prepare.prefetch import PREFETCH
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.unit import Overlaps, Unit, is_parallel
from tirc.backend.llvm.work import exceeds
from tirc.ir import (
    VOID,
    Alloc,
    Assert,
    Attr,
    Binary,
    Body,
    Buffer,
    BufferUse,
    Call,
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Let,
    Load,
    LoopKind,
    PrimFunc,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from tirc.ir.build import int_value, integer
from tirc.ir.stmt import ROLLED
from tirc.ir.walk import buffers_used, statements, subexprs, variables

#: Less work than this is done sooner than other threads can be told of it.
_WORTH_THREADS: Final = 30_000
#: A parallel loop takes in the one inside it until each thread has this many iterations.
_ITERATIONS_EACH: Final = 8


class _Loop(NamedTuple):
    reduces: bool
    onward: Block  # where `continue` goes
    out: Block  # where `break` goes


def constant_trips(loop: For) -> int | None:
    start, stop = int_value(loop.start), int_value(loop.stop)
    return None if start is None or stop is None else max(0, -((start - stop) // loop.step))


class Statements(Calls):
    def __init__(
        self, unit: Unit, fn: Function, worker: Value, storages: Storages, *, in_task: bool = False
    ) -> None:
        super().__init__(unit, fn, worker, storages)
        self._in_task = in_task
        self._result: Value | None = None
        self._loops: list[_Loop] = []
        #: The positions in `_loops` of the loops with which a variable may change.
        self._varies: dict[Var, frozenset[int]] = {}
        #: How many loops lie around the declaration of each storage, by its tag, and of each seated buffer.
        self._born: dict[str | Buffer, int] = {}

    def function(self, func: PrimFunc, overlaps: Overlaps) -> Symbol:
        return define_function(self.unit, func, overlaps, is_called=True)

    def run(self, func: PrimFunc, overlaps: Overlaps, arguments: list[Value], region: Value | None) -> None:
        """Fills in the whole function."""
        self.facts = entry_facts(func)
        self.arena = None if region is None else Arena(self, region, self.worker, self.facts)
        names = (*func.params, *func.sizes)
        given = dict(zip(names, arguments, strict=False))
        self._result = None if func.returns is VOID else arguments[len(names)]
        for name, argument in given.items():
            if isinstance(name, Var):
                self.bind(name, from_memory(argument, name.dtype))
        tags = {group: "" if group is None else self.unit.new_tag() for group in dict.fromkeys(overlaps)}
        for buffer, group in zip(func.buffers, overlaps, strict=True):
            first, size = given[buffer], size_of(self, buffer)
            data = (
                first
                if buffer.offset is None
                else self.advance(first, buffer.dtype, -self.index(buffer.offset))
            )
            limits = first, self.fn.gep(I8, first, size)
            self.memories[buffer] = Memory(
                data, first, limits, tags[group], size if isinstance(size, int) else 0
            )
        self._outermost(func)
        if func.returns is not VOID:
            message = f"{func.name} ends without returning a value of {func.returns}"
            self.refuse_if(self.fn.const(I1, 1), message, func.span)
        self.finish()

    def _outermost(self, func: PrimFunc) -> None:
        places, size = side_by_side(func.body, self.storages.lasting)
        if places:
            block = self.allocate(
                Buffer("the temporaries", BYTE, (integer(size),), span=func.span), size
            ).data
            for buffer, place in places.items():
                first, end = (self.fn.gep(I8, block, at) for at in (place.start, place.stop))
                self.memories[buffer] = Memory(
                    first, first, (first, end), self.unit.new_tag(), len(place), True
                )
        for item in in_parts(func.body, self.storages.lasting):
            self.forget()
            if isinstance(item, Part):
                self._part(item.body, func)
            elif not (isinstance(item, Alloc) and item.buffer in places):
                self._statement(item)
        self.forget()

    def _part(self, body: Body, func: PrimFunc) -> None:
        regions = [self.fn.alloca(REGION)] if self.arena else []
        closure = Closure(self, buffers_used(body), *regions)
        fn = self.fn.module.define(self.unit.unique("part"), I64, [PTR, I32], "internal", "noinline")
        captured, worker = fn.params
        part = type(self)(self.unit, fn, worker, self.storages)
        copies = closure.open(part, captured)
        part.arena = self.arena and Arena(part, copies[0], worker, self.arena.entry)
        part.body(body)
        part.finish()
        if self.arena:
            self.arena.lend(regions[0], self.unit.needs[fn.symbol], 1, func.span)
        status = self.fn.call(fn.symbol, closure.address, self.worker)
        self.leave_if(status.ne(0), status)

    def finish(self) -> None:
        if self.arena:
            self.unit.needs[self.fn.symbol] = self.arena.need
        super().finish()

    def body(self, body: Body) -> None:
        with self.scope():
            for stmt in body:
                self.forget()
                self._statement(stmt)
        self.forget()

    def _statement(self, stmt: Stmt) -> None:
        match stmt:
            case Store():
                self._store(stmt)
            case For() if self._shares_out(stmt):
                self._parallel(stmt)
            case For():
                self._serial(stmt)
            case Let(var, value):
                self._let(var, value)
            case Alloc(buffer):
                memory = self.allocate(buffer, self._allocated_size(buffer))
                self._born[memory.tag] = len(self._loops)
                self.memories[buffer] = self._past_offset(memory, buffer)
            case View(buffer, data):
                self.memories[buffer] = self._view(buffer, data)
            case If(condition, then, otherwise):
                self.fn.if_else(self.value(condition), lambda: self.body(then), lambda: self.body(otherwise))
            case While():
                self._while(stmt)
            case Assert(condition, message):
                if self.storages.launches:  # a graph's kernels trust the sizes that it has checked
                    self.refuse_if(may_wrap(self, condition), "a size is too large", stmt.span)
                message = f"assertion failed: {message}" if message else "assertion failed"
                self.refuse_if(~every_lane(self.value(condition)), message, stmt.span)
            case Evaluate(Call(_, name, args=(Load(buffer, (index,)),))) if name == PREFETCH:
                self._access(buffer).prefetch(self.index(index))
            case Evaluate(value):
                self.value(value)
            case Attr():
                self.body(stmt.body)
            case Jump("return", value):
                if value is not None:
                    result = self.value(value)
                    if self._result is not None:
                        self.fn.store(to_memory(result), self._result, align=1)
                self.leave(0)
            case Jump(kind):
                self.fn.branch(self._loops[-1].out if kind == "break" else self._loops[-1].onward)
            case _:
                raise TypeError(f"{type(stmt).__name__} should have been lowered")

    # Declarations

    def _let(self, var: Var, value: Expr) -> None:
        self.values[var, False] = self.value(value)
        self._varies[var] = self._loops_changing(value)
        if var.exact:
            self.values[var, True] = self.value(value, wide=True)
            self.facts = self.facts.let(var, value)
        elif var.dtype.kind == "handle":
            self.pointers[var] = value

    def _allocated_size(self, buffer: Buffer) -> Value | int:
        size = size_of(self, buffer)
        if buffer.offset is None:
            return size
        skipped = clamp(self.index(buffer.offset), 0, 1 << 50) * buffer.dtype.bytes
        return self.fn.intrinsic("uadd.sat", I64, skipped, skipped.like(size))

    def _view(self, buffer: Buffer, data: Expr) -> Memory:
        pointer = self.value(data)
        source = self.storage(data) or Memory(pointer, pointer, (pointer.like(0), pointer.like(0)))
        memory = self._past_offset(replace(source, data=pointer, first=pointer), buffer)
        # A temporary of its own, to the licence and to extern kernels.
        if buffer in self.storages.seats or self.storages.launches:
            self._born[buffer] = len(self._loops)
            memory = replace(memory, limits=(pointer, self.fn.gep(I8, pointer, self._allocated_size(buffer))))
        scopes = self.storages.scopes(buffer, self.fn.module)
        return replace(memory, size=self.storages.existing_bytes(buffer), scopes=scopes)

    def _past_offset(self, memory: Memory, buffer: Buffer) -> Memory:
        if buffer.offset is None or int_value(buffer.offset) == 0:
            return memory
        return replace(
            memory, first=self.advance(memory.data, buffer.dtype, self.index(buffer.offset)), size=0
        )

    # Stores

    def _store(self, store: Store) -> None:
        mask = None if store.mask is None else self.value(store.mask)

        def write(lanes_on: Value | None) -> None:
            update = self._licensed_update(store)
            value = self.value(store.value, lanes_on) if update is None else self._update(update, lanes_on)
            self.write(store.buffer, store.indices[0], value, lanes_on)

        if mask is not None and mask.type.lanes == 1:
            with self.fn.if_(mask):
                write(None)
        else:
            write(mask)

    def _loops_changing(self, expr: Expr) -> frozenset[int]:
        nodes = [] if not self._loops else list(subexprs(expr))
        if any(isinstance(node, BufferUse) for node in nodes):
            return frozenset(range(len(self._loops)))
        return frozenset().union(*(self._varies.get(node, ()) for node in nodes if isinstance(node, Var)))

    def _licensed_update(self, store: Store) -> Update | None:
        if self.unit.options.strict_float or not needs_licence(store.value.dtype):
            return None
        born = self._born.get(store.buffer, self._born.get(self.memories[store.buffer].tag, 0))
        reducing = {at for at, loop in enumerate(self._loops) if loop.reduces and at >= born}
        return plain_update(store) if reducing and reducing - self._loops_changing(store.indices[0]) else None

    def _update(self, update: Update, mask: Value | None) -> Value:
        """In the forms that LLVM knows as reductions, and may vectorize."""
        fn, (op, operand, old) = self.fn, update
        total = self.value(old, mask)
        if op == "+" and isinstance(operand, Binary) and operand.op == "*":
            a, b = self.value(operand.a, mask), self.value(operand.b, mask)
            return fn.intrinsic("fmuladd", total.type, a, b, total, flags="reassoc")
        term = self.value(operand, mask)
        if op in ("+", "*"):
            return fn.op("fadd reassoc" if op == "+" else "fmul reassoc", total, term)
        if total.type.lanes > 1:
            return self.unit.operators.binary(op, old.dtype, total, term)
        return fn.intrinsic("minimum" if op == "min" else "maximum", total.type, total, term)

    # Loops

    @contextmanager
    def _looping(self, reduces: bool = False) -> Iterator[_Loop]:
        """The caller goes on in `out`, once it has closed the loop."""
        loop = _Loop(reduces, self.fn.new_block("next"), self.fn.new_block("out"))
        self._loops.append(loop)
        with self.scope():
            yield loop
        self._loops.pop()
        self._go_to(loop.onward)

    def _go_to(self, block: Block) -> None:
        self.fn.branch(block)
        self.fn.block = block

    def _while(self, stmt: While) -> None:
        with self.fn.while_(lambda: self.value(stmt.condition)), self._looping() as loop:
            self.fn.intrinsic("sideeffect", NOTHING, overloads=())  # or LLVM may drop an endless loop
            self.body(stmt.body)
        self._go_to(loop.out)

    def _range(self, loop: For) -> tuple[Value, Value]:
        """The first value of the variable, and the number of iterations."""
        start, stop = self.index(loop.start), self.index(loop.stop)
        low, high = (start, stop) if loop.step > 0 else (stop, start)
        trips = divide("ceildiv", high - low, low.like(abs(loop.step)), signed=False)
        return start, self.fn.select(low < high, trips, 0)

    def _enter(self, loop: For, index: Value) -> None:
        self.bind(loop.var, index)
        self._varies[loop.var] = frozenset((len(self._loops) - 1,))
        if loop.var.exact:
            self.facts = self.facts.loop(loop.var, loop.start, loop.stop, loop.step)

    def _serial(self, stmt: For) -> None:
        start = self.index(stmt.start) if stmt.step == 1 else None
        begin, end = (start, self.index(stmt.stop)) if start else self._range(stmt)
        hints = ""
        is_rolled = ROLLED in dict(stmt.attrs)
        if (stmt.kind is LoopKind.UNROLLED or is_rolled) and self.unit.options.opt:
            unroll = self.fn.module.metadata(f'!"llvm.loop.unroll.{"disable" if is_rolled else "enable"}"')
            hints = "!llvm.loop " + self.fn.module.metadata(unroll, distinct=True)
        with self.fn.loop(start or 0, end, metadata=hints) as at, self._looping(stmt.reduces) as loop:
            self._enter(stmt, at if start else begin + at * stmt.step)
            self.body(stmt.body)
        self._go_to(loop.out)

    def _shares_out(self, loop: For) -> bool:
        if self._in_task or self.unit.options.threads == 1 or not is_parallel(loop):
            return False
        return constant_trips(loop) not in (0, 1) and not ends_early(loop)

    def _collapse(self, loop: For) -> list[For]:
        nest, total = [loop], constant_trips(loop)
        while total is None or total < _ITERATIONS_EACH * self.unit.options.threads:
            match nest[-1].body:
                case (For() as inner,) if (
                    self._shares_out(inner)
                    and (total is not None or any(isinstance(it, For) for it in statements(inner.body)))
                    and all(self.is_harmless(bound) for bound in inner.exprs)
                    and variables(*inner.exprs).keys().isdisjoint(outer.var for outer in nest)
                ):
                    nest.append(inner)
                    trips = constant_trips(inner)
                    total = None if trips is None or total is None else total * trips
                case _:
                    break
        return nest

    def _parallel(self, loop: For) -> None:
        fn, nest = self.fn, self._collapse(loop)
        first, total = self._range(loop)
        for inner in nest[1:]:
            total *= self._range(inner)[1]
        regions = [fn.alloca(REGION)] if self.arena else []
        closure = Closure(self, buffers_used(loop.body), first, *regions)
        task, captured = self._task(nest, closure), closure.address
        threads = self.unit.options.threads
        if self.arena:
            self.arena.lend(regions[0], self.unit.needs[task], threads, loop.span)
        (status,) = fn.if_else(
            exceeds(self, (loop,), _WORTH_THREADS),
            lambda: [fn.call(self.unit.parallel_for(), task, captured, total, threads)],
            lambda: [fn.call(task, captured, 0, total, self.worker)],
        )
        self.leave_if(status.ne(0), status)

    def _task(self, nest: list[For], closure: Closure) -> Symbol:
        fn = self.fn.module.define(
            self.unit.unique("task"), I64, [PTR, I64, I64, I32], "internal", "noinline"
        )
        captured, begin, end, worker = fn.params
        task = Statements(self.unit, fn, worker, self.storages, in_task=True)
        first, *regions = closure.open(task, captured)
        task.arena = self.arena and Arena(task, regions[0], worker, self.arena.entry)
        inner_ranges = [task._range(loop) for loop in nest[1:]]
        with fn.loop(clamp(begin, 0, 2**63 - 1), end) as flat, task._looping() as loop:
            indices = []
            for inner, (start, trips) in zip(nest[:0:-1], inner_ranges[::-1], strict=True):
                indices.append(start + fn.op("urem", flat, trips) * inner.step)
                flat = fn.op("udiv", flat, trips)
            start = first if int_value(nest[0].start) is None else task.index(nest[0].start)
            for member, index in zip(nest, [start + flat * nest[0].step, *indices[::-1]], strict=True):
                task._enter(member, index)
            task.body(nest[-1].body)
        task._go_to(loop.out)
        task.finish()
        return fn.symbol


def define_function(unit: Unit, func: PrimFunc, overlaps: Overlaps, *, is_called: bool = False) -> Symbol:
    """`i64 (i32 worker, arguments...)`, with the arguments that `signature` lists.

    Standalone code takes the address of its region of the arena, in place of the worker.
    """
    has_loops = any(isinstance(stmt, For | While) for stmt in statements(func.body))
    # Tags hold for one call, so code with tags must not be inlined next to another call's.
    overlaps = overlaps if has_loops else (None,) * len(overlaps)
    if (func, overlaps) not in unit.functions:
        progress.subject(func.name)
        name, attributes = unit.unique(func.name), "noinline" if has_loops else ""
        context = PTR if unit.options.standalone else I32
        fn = unit.module.define(name, I64, [context, *signature(func)], "internal", attributes)
        first, *arguments = fn.params
        worker, region = (fn.const(I32, 0), first) if context is PTR else (first, None)
        unit.functions[func, overlaps] = fn.symbol
        prepared = prepare(func, overlaps, unit.options)
        kept = Timeline(prepared, unit.timeline).kept
        storages = Storages(prepared, overlaps, {it for it, at in kept.items() if is_called or at.path})
        Statements(unit, fn, worker, storages).run(prepared, overlaps, arguments, region)
    return unit.functions[func, overlaps]
