"""Make thread loops into loops that a CPU can run: thread blocks in parallel, and threads in order.

Threads that meet at barriers take turns. In each round every thread finds its way back to the barrier
where it stopped, and runs to the next one. That is the order that defines the program, so even
threads that race or diverge give the interpreter's results.

    for t in threads:              while waiting:
        A                              for t in range(...):
        barrier            ->              if state == RUNNING: A; stop at barrier 1
        B                                  elif state == 1: state = RUNNING
                                           if state == RUNNING: B
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Final

from tirc.analysis.access import accesses_of, first_barrier, is_barrier, is_thread
from tirc.analysis.claims import ends_early
from tirc.analysis.dependence import obstacle
from tirc.analysis.layout import element_count
from tirc.errors import TircError
from tirc.ir import (
    INT32,
    AddressOf,
    Alloc,
    Attr,
    Block,
    Body,
    Buffer,
    Call,
    Callee,
    DType,
    Expr,
    For,
    If,
    Jump,
    Let,
    Load,
    LoopKind,
    Module,
    PrimFunc,
    Stmt,
    Store,
    View,
    While,
)
from tirc.ir.build import FALSE, all_of, any_of, binary, cast, integer, widen
from tirc.ir.rewrite import clone, map_statements, update, with_total_divisions
from tirc.ir.shuffles import shuffle_call
from tirc.ir.walk import declared, expressions, statements, variables
from tirc.passes.base import Context, Pass

#: A thread's state is one of these, or the number of the barrier that it is looking for.
_RUNNING: Final = 0
_STOPPED: Final = -1


@dataclass(frozen=True)
class LowerThreads(Pass):
    """Run thread blocks as a parallel loop, and their threads in turn from barrier to barrier."""

    name = "lower-threads"

    def run_module(self, module: Module, context: Context) -> Module:
        waiting = {func.name for func in module.functions if first_barrier(func.body)}
        for func in module.functions if waiting else ():
            for call in expressions(func.body):
                if isinstance(call, Call) and call.callee is Callee.FUNCTION and call.name in waiting:
                    message = f"{call.name} has a barrier, so a call of it cannot be compiled for a CPU"
                    raise TircError(message, call.span, hint="write its body in place of the call")
        return super().run_module(module, context)

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        self.require_no(func, Block, "blocks", "remove-blocks")
        for call in filter(None, map(shuffle_call, statements(func.body))):
            raise TircError(f"{self.name} cannot take shuffles", call.span, hint="run expand-shuffles first")

        def lower(stmt: Stmt) -> Iterable[Stmt]:
            if not isinstance(stmt, For) or stmt.thread is None:
                return (stmt,)
            is_free = not is_thread(stmt) and not ends_early(stmt) and not obstacle(accesses_of(func), stmt)
            loop = replace(stmt, kind=LoopKind.PARALLEL if is_free else LoopKind.SERIAL, thread=None)
            takes_turns = stmt.thread.startswith("threadIdx") and first_barrier(stmt.body)
            return _Turns(loop).rounds() if takes_turns else (loop,)

        body = map_statements(func.body, lower)
        return update(func, body=map_statements(body, lambda stmt: () if is_barrier(stmt) else (stmt,)))


class _Cell:
    """A mutable scalar."""

    def __init__(self, name: str, dtype: DType = INT32) -> None:
        self.alloc = Alloc(Buffer(name, dtype, (integer(1),), "local"), scalar=dtype.lanes == 1)
        self.value = Load(self.alloc.buffer, (integer(0),))

    def set(self, value: Expr | int) -> Store:
        value = integer(value) if isinstance(value, int) else value
        return Store(self.alloc.buffer, self.value.indices, cast(value, self.value.dtype))

    def equals(self, value: int) -> Expr:
        return binary("==", self.value, value)


class _Turns:
    """Rewrites one thread loop so that a thread can stop at a barrier and later go on from it."""

    def __init__(self, loop: For) -> None:
        self.loop = loop
        self.barrier = next(filter(is_barrier, statements(loop.body)))
        if ends_early(loop) or not (loop.start.exact and loop.stop.exact):
            message = f"loop {loop.var.name} has a barrier, so it must run a fixed number of threads"
            raise TircError(message, loop.span, hint="guard the threads' work with if instead")
        self.inner = {name for stmt in statements((loop,)) for name in declared(stmt)}
        self.state, self.place, self.waiting = _Cell("state"), _Cell("barrier"), _Cell("waiting")
        self.running = self.state.equals(_RUNNING)
        self.outside: list[Stmt] = [self.waiting.alloc]
        self.barriers = 0

    def rounds(self) -> Body:
        loop, state, place, waiting = self.loop, self.state, self.place, self.waiting
        own_place = self._per_thread(place.alloc)
        turn = (own_place, state.alloc, state.set(place.value), place.set(_STOPPED), *self._body(loop.body))
        # Between rounds stands a barrier, at which the loops over other thread axes wait in their turn.
        is_waiting = waiting.equals(1)
        one_round = (waiting.set(0), replace(loop, body=turn), If(is_waiting, (self.barrier,)))
        start = clone((replace(loop, body=(own_place, place.set(_RUNNING))),))
        return (*self.outside, *start, waiting.set(1), While(is_waiting, one_round, loop.span))

    def _per_thread(self, alloc: Alloc) -> View:
        """The buffer as this thread's share of memory that outlives its turns."""
        loop, buffer = self.loop, alloc.buffer
        if not all(extent.exact for extent in buffer.layout) or self.inner & variables(*buffer.layout).keys():
            message = (
                f"{buffer.name} lives across a barrier, so its size must not vary inside the thread loop"
            )
            raise TircError(message, alloc.span, hint="give it its greatest size")
        threads, thread = (
            binary("ceildiv", binary("-", end, loop.start), loop.step) for end in (loop.stop, loop.var)
        )
        count = with_total_divisions(widen(element_count(buffer)))
        storage = Buffer(buffer.name, buffer.dtype.scalar, (_scalars(threads, count, buffer),))
        self.outside.append(Alloc(storage, span=alloc.span))
        return View(buffer, AddressOf(storage, (_scalars(thread, count, buffer),)), alloc.span)

    def _body(self, body: Body) -> Body:
        """Statements that do nothing but look for the thread's barrier until it is running."""
        result: list[Stmt] = []
        for is_plain, run in groupby(
            body, lambda it: not isinstance(it, Let | Alloc | View) and not first_barrier((it,))
        ):
            if is_plain:
                result.append(If(self.running, tuple(run)))
            else:
                result += (new for stmt in run for new in self._resumable(stmt))
        return tuple(result)

    def _entered(self, body: Body, condition: Expr | None = None) -> tuple[Expr, Body]:
        """`body`, and when to enter it: running under `condition`, or looking for a barrier inside."""
        first = self.barriers + 1
        body, state = self._body(body), self.state.value
        seeks = all_of([binary("<=", first, state), binary("<=", state, self.barriers)])
        runs = all_of([self.running] if condition is None else [self.running, condition])
        return any_of([runs, seeks if first <= self.barriers else FALSE]), body

    def _resumable(self, stmt: Stmt) -> Iterable[Stmt]:
        state = self.state
        match stmt:
            case Alloc():
                return (self._per_thread(stmt),)
            case Let(var, value) if var.dtype.kind != "handle" and not value.exact:
                cell = _Cell(var.name, var.dtype)
                return (
                    self._per_thread(cell.alloc),
                    If(self.running, (cell.set(value),)),
                    Let(var, cell.value),
                )
            case Let() | View():
                if any(isinstance(node, Load | Call) for node in expressions((stmt,))):
                    message = "an address that comes from memory cannot be kept across a barrier"
                    raise TircError(message, stmt.span, hint="work it out again after the barrier")
                return (stmt,)
            case If(condition, then, otherwise):
                return (If(*self._entered(then, condition), (If(*self._entered(otherwise)),)),)
            case While(condition, body):
                return (While(*self._entered(body, condition), stmt.span),)
            case For():
                return self._loop(stmt)
            case Attr():
                return self._body(stmt.body)
        self.barriers += 1
        stop = (self.place.set(self.barriers), self.waiting.set(1), state.set(_STOPPED))
        return (If(self.running, stop, (If(state.equals(self.barriers), (state.set(_RUNNING),)),)),)

    def _loop(self, loop: For) -> Iterable[Stmt]:
        """A loop that goes on from the iteration in which the thread stopped."""
        at, end = _Cell(loop.var.name, loop.var.dtype), _Cell("stop", loop.var.dtype)
        enter, body = self._entered(loop.body)
        leave = If(self.state.equals(_STOPPED), (Jump("break"),))
        rest = replace(
            loop, start=at.value, stop=end.value, kind=LoopKind.SERIAL, body=(at.set(loop.var), *body, leave)
        )
        begin = If(self.running, (at.set(loop.start), end.set(loop.stop)))
        return self._per_thread(at.alloc), self._per_thread(end.alloc), begin, If(enter, (rest,))


def _scalars(threads: Expr, count: Expr, buffer: Buffer) -> Expr:
    return binary("*", binary("*", widen(threads), count), buffer.dtype.lanes)
