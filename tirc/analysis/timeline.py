"""A function as a list of events: which storage each statement uses, and where its pointers go.

This follows names and never looks at an index, so it is quick. `tirc.analysis.liveness` draws the
conclusions. A pointer *escapes* when an extern call gets it without the promise of an access pointer,
when it becomes a number or a result, or when a function of the module lets it escape.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from tirc.analysis.access import WORLD, is_barrier
from tirc.ir import (
    HANDLE,
    AccessPtr,
    Alloc,
    Attr,
    Body,
    Buffer,
    BufferUse,
    Call,
    Callee,
    Cast,
    Expr,
    For,
    Jump,
    Let,
    Match,
    Module,
    PrimFunc,
    Stmt,
    Store,
    Str,
    Var,
    View,
    While,
)
from tirc.ir.build import int_value
from tirc.ir.walk import subexprs

#: A parameter, an allocation, or WORLD for whatever a pointer from outside may reach.
Root = Buffer | Var


class Level:
    """One body of `stmt`. The statement starts at `start` and is over at `end`; the body, at `stop`."""

    def __init__(self, stmt: Stmt, start: int) -> None:
        self.stmt = stmt
        self.start = self.stop = self.end = start
        self.repeats = isinstance(stmt, For | While)
        self.is_concurrent = is_concurrent(stmt)
        #: When all its threads wait for each other. None if they may not keep in step.
        self.barriers: list[int] | None = []

    def between_barriers(self, time: int) -> tuple[int, int]:
        """The stretch in which another iteration may be while one is at `time`."""
        marks = [self.start, *(self.barriers or ()), self.stop]
        after = bisect_right(marks, time)
        return marks[after - 1], marks[after]


class Moment(NamedTuple):
    time: int
    path: tuple[Level, ...]  # outermost first

    @property
    def region_depth(self) -> int:
        return max((depth for depth, level in enumerate(self.path, 1) if level.is_concurrent), default=0)

    @property
    def region(self) -> Level | None:
        """The innermost loop around it whose iterations may run at the same time."""
        depth = self.region_depth
        return self.path[depth - 1] if depth else None

    @property
    def outermost_loop(self) -> tuple[int, int]:
        """When that starts and stops, or the statement itself if it is in no loop."""
        loops = ((level.start, level.stop) for level in self.path if level.repeats)
        return next(loops, (self.time, self.time + 1))


class Use(NamedTuple):
    moment: Moment
    stores: bool


class Escape(NamedTuple):
    moment: Moment
    pointer: Expr


def is_concurrent(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.is_concurrent


class Timeline:
    """`callee` gives the timeline of another function of the module."""

    def __init__(self, func: PrimFunc, callee: Callable[[str], Timeline]) -> None:
        self.func = func
        self.allocs: dict[Buffer, tuple[Alloc, Moment]] = {}
        self.uses: dict[Root, list[Use]] = {}
        self.escapes: dict[Root, list[Escape]] = {}
        self.lent: set[Root] = set()
        #: Whatever may go through an escaped pointer: extern calls, and uses of pointers from outside.
        self.outside: list[tuple[Moment, Expr]] = []
        #: Calls of the module's functions, and whether a temporary of theirs escapes.
        self.calls: list[tuple[Moment, Call, bool]] = []
        self.statements: list[Stmt] = []  # the first has time 1
        self._callee = callee
        self._roots: dict[Buffer, tuple[Root, ...]] = {buffer: (buffer,) for buffer in func.buffers}
        self._handles: dict[Var, dict[tuple[Root, Expr], None]] = {}
        self._body(func.body, ())
        #: The temporaries that escape, each with where it is declared.
        self.kept = {it: declared for it, (_, declared) in self.allocs.items() if it in self.escapes}
        self.leaks: bool = bool(self.kept) or any(it[2] for it in self.calls)

    @property
    def end(self) -> int:
        return len(self.statements) + 1

    def _body(self, body: Body, path: tuple[Level, ...]) -> None:
        for stmt in body:
            time = self.end
            self.statements.append(stmt)
            levels = [Level(stmt, time) for _ in stmt.bodies]
            self._header(stmt, Moment(time, (*path, *levels) if isinstance(stmt, While) else path))
            for level, inner in zip(levels, stmt.bodies, strict=True):
                self._body(inner, (*path, level))
                level.stop = self.end
            for level in levels:
                level.end = self.end

    def _header(self, stmt: Stmt, moment: Moment) -> None:
        match stmt:
            case View(buffer, data):
                self._roots[buffer] = tuple(dict.fromkeys(root for root, _ in self._targets(data)))
            case Match(buffer, source):
                self._roots[buffer] = self._roots[source.buffer]
            case Alloc(buffer):
                self._roots[buffer], self.allocs[buffer] = (buffer,), (stmt, moment)
            case Let(var, value) if var.dtype is HANDLE:
                self._handles[var] = self._targets(value)
            case Jump(_, value):
                self._lose_step(moment)
                self._escape(moment, self._targets(value) if value is not None else ())
            case _ if is_barrier(stmt):
                self._barrier(moment)
        for node in subexprs(*stmt.exprs):
            if isinstance(node, BufferUse) and node.dtype is not HANDLE:
                self._use(moment, node.buffer, node)
            elif isinstance(node, Call):
                self._call(moment, node)
            elif isinstance(node, Cast) and node.dtype is not HANDLE:
                self._escape(moment, self._targets(node.value))
        if isinstance(stmt, Store):
            self._use(moment, stmt.buffer, stmt.value, stores=True)

    def _use(self, moment: Moment, buffer: Buffer, node: Expr, *, stores: bool = False) -> None:
        for root in self._roots[buffer]:
            self._touch(moment, root, node, stores=stores)

    def _touch(self, moment: Moment, root: Root, node: Expr, *, stores: bool = False) -> None:
        if root is WORLD:
            self.outside.append((moment, node))
        else:
            self.uses.setdefault(root, []).append(Use(moment, stores))

    # Pointers

    def _targets(self, pointer: Expr) -> dict[tuple[Root, Expr], None]:
        """Each root that an expression may point into, with the pointer that was taken to it."""
        if pointer.dtype is not HANDLE or isinstance(pointer, Str):
            return {}
        if isinstance(pointer, Var):
            return self._handles.get(pointer, {(pointer, pointer): None})
        if isinstance(pointer, BufferUse):
            return {(root, pointer): None for root in self._roots[pointer.buffer]}
        found = {target: None for arg in pointer.args for target in self._targets(arg)}
        return found | {(WORLD, pointer): None} if isinstance(pointer, Call | Cast) else found

    def _escape(self, moment: Moment, targets: Iterable[tuple[Root, Expr]]) -> None:
        for root, pointer in targets:
            if root is not WORLD:
                self._touch(moment, root, pointer)
                self.lent.add(root)
                self.escapes.setdefault(root, []).append(Escape(moment, pointer))

    def _call(self, moment: Moment, call: Call) -> None:
        arguments = [self._targets(arg) for arg in call.args]
        for targets in arguments:
            for root, _ in targets:
                self._touch(moment, root, call)
                self.lent.add(root)
        if call.callee is Callee.FUNCTION:
            callee = self._callee(call.name)
            for param, targets in zip(callee.func.params, arguments, strict=True):
                self._escape(moment, targets if param in callee.escapes else ())
            if callee.outside:
                self.outside.append((moment, call))
            self.calls.append((moment, call, callee.leaks))
            self._lose_step(moment)
        elif call.callee is Callee.INTRINSIC:
            self._escape(moment, arguments[0] if call.name == "reinterpret" else ())
        elif call.callee is Callee.EXTERN or any(arguments):
            for targets in arguments:
                self._escape(moment, [it for it in targets if not isinstance(it[1], AccessPtr)])
            self.outside.append((moment, call))

    # Barriers

    def _barrier(self, moment: Moment) -> None:
        """It divides a loop over threads if each thread gets there once, and at the same round."""
        once = True
        for depth in reversed(range(len(moment.path))):
            level = moment.path[depth]
            stmt = level.stmt
            if isinstance(stmt, Attr):
                continue
            if not isinstance(stmt, For) or not _always_runs(stmt):
                self._lose_step(Moment(moment.time, moment.path[: depth + 1]))
                return
            once &= (stmt.thread or "").startswith("threadIdx")
            if once and level.barriers is not None:
                level.barriers.append(moment.time)

    @staticmethod
    def _lose_step(moment: Moment) -> None:
        for level in moment.path:
            level.barriers = None


def timelines_of(module: Module) -> Callable[[str], Timeline]:
    """Gives the timeline of a function by its name, and makes each only once."""

    @cache
    def timeline(name: str) -> Timeline:
        return Timeline(module.entry(name), timeline)

    return timeline


def _always_runs(loop: For) -> bool:
    start, stop = int_value(loop.start), int_value(loop.stop)
    return start is not None and stop is not None and bool(range(start, stop, loop.step))
