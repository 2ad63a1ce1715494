"""Translating kernels. Host code is translated as the plain interpreter does.

    launch = Launch(...)
    for bx in range(...):
        the block's shared memory
        launch.run([bx], [thread(tx, ty, ...) for ty in range(...) for tx in range(...)])

Inside a thread, every access to memory that others can reach goes through a `Watch`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import reduce
from threading import Lock
from typing import Final

from tirc.backend.interpreter.buffers import Stored
from tirc.backend.interpreter.expressions import Lane, typed
from tirc.backend.interpreter.gpu.fragments import Fragments, collective
from tirc.backend.interpreter.gpu.launches import Launch, Wait, owned, shuffle
from tirc.backend.interpreter.gpu.races import WIDEST, Monitor, Site, Watch
from tirc.backend.interpreter.operators import exactly
from tirc.backend.interpreter.source import Code, Counter, compose, literal, tuple_of
from tirc.backend.interpreter.statements import Caller, Function, Program
from tirc.backend.shim import Externs
from tirc.errors import Span, TircError
from tirc.ir import (
    Alloc,
    Attr,
    Body,
    Buffer,
    Call,
    Callee,
    Data,
    Expr,
    For,
    Load,
    Module,
    PrimFunc,
    Ramp,
    Stmt,
    Store,
    View,
    shuffles,
    wmma,
)
from tirc.ir.build import cast, int_value
from tirc.ir.intrinsics import BARRIER
from tirc.ir.walk import buffers_used, expressions, statements
from tirc.passes.gpu.form import Kernel, kernel_of
from tirc.passes.gpu.overlap import ASYNC

_WAITS: Final = frozenset({BARRIER, *shuffles.CALLS, *wmma.CALLS})


class GpuProgram(Program):
    """Its launches share one `Monitor`, so one call runs at a time."""

    def __init__(
        self, module: Module, entry: PrimFunc, externs: Externs, *, from_python: bool = True
    ) -> None:
        self.monitor = Monitor(_grain(stmt for func in module.functions for stmt in func.body))
        super().__init__(module, entry, externs, from_python=from_python)
        translated, lock = self.run, Lock()

        def run(*operands: object) -> object:
            with lock:
                return translated(*operands)

        self.run = run

    def translator(self, func: PrimFunc) -> Function:
        return _GpuFunction(self, func)

    def waits(self, name: str) -> bool:
        return name in _WAITS


def _grain(body: Iterable[Stmt]) -> int:
    """The bytes of the smallest scalar that is stored."""
    stmts = list(statements(body))
    written = [stmt.buffer for stmt in stmts if isinstance(stmt, Store)]
    calls = (call for stmt in stmts if (call := wmma.wmma_call(stmt)) and call.name == wmma.STORE)
    written += [wmma.fragments(call)[0][0].buffer for call in calls]
    return min((buffer.dtype.scalar.bytes for buffer in written), default=WIDEST)


def _vectors(body: Body) -> dict[tuple[Buffer, tuple[Expr, ...]], int]:
    """The vectors of asynchronous copies, with the multiple of bytes at which each must start.

    The back end cuts any other vector into pieces that it proves aligned.
    """
    found, copies = {}, [it for it in statements(body) if isinstance(it, Attr) and it.key == ASYNC]
    for node in (*statements(copies), *expressions(copies)):
        if isinstance(node, Load | Store) and node.mask is None and node.indices:
            index, size = node.indices[-1], node.buffer.dtype.bytes * node.indices[-1].dtype.lanes
            if isinstance(index, Ramp) and int_value(index.stride) == 1 and size.bit_count() == 1:
                found[node.buffer, node.indices] = min(size, WIDEST)
    return found


@dataclass(frozen=True)
class _Watched(Stored):
    watch: Code

    def load(self, place: Code, span: Span | None) -> Code:
        site = self.source.constant(Site(self.buffer.name, False, span))
        return super().load(compose(f"{self.watch}.read({place}, {site})", place), span)

    def store(self, value: Code, place: Code, span: Span | None) -> None:
        site, value = self.source.constant(Site(self.buffer.name, True, span)), self.source.hold(value)
        super().store(value, compose(f"{self.watch}.write({place}, {value}, {site})", place), span)


class _GpuFunction(Function):
    def __init__(self, program: GpuProgram, func: PrimFunc) -> None:
        super().__init__(program, func)
        self._monitor = program.monitor
        self._in_thread = False
        self._fragments: dict[Buffer, Code] = {}
        self._vectors = _vectors(func.body)
        calls = filter(None, map(wmma.wmma_call, statements(func.body)))
        self._tiled = {pointer.buffer for call in calls for pointer, _ in wmma.fragments(call)}

    def parameters(self, checked: bool) -> list[str]:
        names = super().parameters(checked)
        if self.shared is not None:  # a thread calls it
            self._in_thread, self.shared = True, None
            self._watch(self.func.buffers)
        return names

    def caller(self, suspends: bool) -> tuple[Caller, list[Code]]:
        return Caller(False, self._in_thread, suspends), [self.exposed, *[literal(0)] * self._in_thread]

    def _statement(self, stmt: Stmt) -> None:
        if not self._in_thread and (kernel := kernel_of(stmt)) is not None:
            self._launch(kernel)
        elif isinstance(stmt, For) and stmt.thread is not None:
            hint = "lower the program for a GPU first"
            raise TircError(
                f"loop {stmt.var.name} is bound to threads, but is no kernel's", stmt.span, hint=hint
            )
        elif isinstance(stmt, Alloc | View) and stmt.buffer in self._tiled:
            self._declare_fragments(stmt)
        else:
            super()._statement(stmt)
            if self._in_thread and isinstance(stmt, Alloc):
                self._own(stmt.buffer)
            elif self._in_thread and isinstance(stmt, View):
                self._watch([stmt.buffer])

    def _launch(self, kernel: Kernel) -> None:
        if not kernel.block:
            return
        source, outside = self.source, dict(self.buffers)
        shape = [digit.extent for digit in kernel.threads[::-1]]
        launch = source.hold(source.call(Launch, source.constant(self._monitor), source.constant(shape)))
        self._watch([buffer for buffer in buffers_used(kernel.body) if buffer in outside])
        self._over_grid(kernel, kernel.grid, lambda: self._block_of(kernel, launch))
        self.buffers = outside

    def _over_grid(self, kernel: Kernel, loops: Sequence[For], block: Callable[[], None]) -> None:
        if not loops:
            return block()
        header, counter = self._counting(loops[0])
        with self.source.loop(header, counter):
            return self._over_grid(kernel, loops[1:], block)

    def _counting(self, loop: For) -> tuple[str, Counter]:
        stop = self.source.hold(self.index(loop.stop))
        self.variables[loop.var] = variable = Code(self.source.name(), 0, max(0, stop.high - 1))
        return f"for {variable} in range({stop})", Counter(loop.var.name, variable.text)

    def _block_of(self, kernel: Kernel, launch: Code) -> None:
        source = self.source
        source.line(f"{launch}.enter()")
        shared = [stmt.buffer for stmt in kernel.shared if isinstance(stmt, Alloc | View)]
        self._pointed_to.update(shared)
        for stmt in kernel.shared:
            self._statement(stmt)
            if isinstance(stmt, Alloc):
                self._own(stmt.buffer)
        self._watch(shared)
        headers, counters = zip(*map(self._counting, kernel.block), strict=True)
        mark, self._in_thread, self.suspends = source.mark, True, True
        with source.aside(*counters) as frame:
            self._body(kernel.body)
            source.line("yield from ()")
        self._in_thread = self.suspends = False
        grid = sorted(kernel.grid, key=lambda loop: loop.thread or "")
        block = ", ".join(self.variables[loop.var].text for loop in grid)
        source.line(
            f"{launch}.run([{block}], [{source.outline(frame, mark, wait=False)} {' '.join(headers)}])"
        )

    def _own(self, buffer: Buffer) -> None:
        if isinstance(binding := self.buffers[buffer], Stored):
            source = self.source
            source.line(source.call(owned, binding.pointer, source.constant(self._in_thread)).text)

    def _watch(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if isinstance(binding := self.buffers[buffer], Stored):
                watch = self.source.call(Watch, self.source.constant(self._monitor), binding.elements)
                parts = [getattr(binding, field.name) for field in fields(Stored)]
                self.buffers[buffer] = _Watched(*parts, watch=self.source.hold(watch))  # type: ignore[misc]

    def locate(self, buffer: Buffer, indices: Sequence[Expr], lane: Lane | None, span: Span | None) -> Code:
        if buffer in self._fragments:
            raise TircError(f"only wmma calls can use {buffer.name}, which holds fragments", span)
        place, binding = super().locate(buffer, indices, lane, span), self.buffers[buffer]
        size = self._vectors.get((buffer, tuple(indices)))
        if size is None or lane is None or not isinstance(binding, _Watched):
            return place
        first, demand = exactly("-", place, lane.number), self.source.constant((size, "a vector", span))
        return exactly("+", compose(f"{binding.watch}.aligned({first}, *{demand})", first), lane.number)

    def _declare_fragments(self, stmt: Alloc | View) -> None:
        source, buffer = self.source, stmt.buffer
        if isinstance(stmt, View) and isinstance(stmt.data, Data) and stmt.data.buffer in self._fragments:
            self._fragments[buffer] = self._fragments[stmt.data.buffer]
        else:
            count = reduce(lambda a, b: exactly("*", a, b), map(self.index, buffer.shape), literal(1))
            self._fragments[buffer] = source.hold(source.call(Fragments, source.constant(buffer), count))

    def _call(self, call: Call, lane: Lane | None) -> Code:
        if call.callee is not Callee.INTRINSIC or call.name not in _WAITS:
            return super()._call(call, lane)
        if not self.suspends:
            raise TircError(f"T.{call.name} must stand alone, in a kernel", call.span)
        if call.name == BARRIER:
            wait, operands = Wait(call, "barrier"), []
        elif call.name in shuffles.CALLS:
            wait = Wait(call, "shuffle", shuffle)
            operands = [self.value(call.args[1]), self.index(call.args[2]), self.index(call.args[3])]
        else:
            wait, operands = Wait(call, "wmma call", collective(self._monitor)), self._wmma_operands(call)
        stop = tuple_of([self.source.constant(wait), tuple_of(operands)])
        return typed(compose(f"(yield {stop})", stop), call.dtype)._replace(unsure=True, effects=True)

    def _wmma_operands(self, call: Call) -> list[Code]:
        operands: list[Code] = []
        for pointer, number in wmma.fragments(call):
            if pointer.buffer not in self._fragments:
                raise TircError(f"{pointer.buffer.name} must be declared by each thread", call.span)
            operands += self._fragments[pointer.buffer], self.index(number)
        if call.name == wmma.FILL:
            operands.append(self.value(cast(call.args[5], wmma.fragments(call)[0][0].buffer.dtype)))
        elif call.name != wmma.MMA:
            operands += self.value(call.args[5]), self.index(call.args[6])
        return operands
