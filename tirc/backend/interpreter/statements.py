"""Translating statements and functions.

Loops run in order. Only a threadIdx loop with a barrier in it differs: each iteration becomes a
generator, and `lockstep` takes them all from one barrier to the next.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from tirc.analysis.threads import with_own_locals
from tirc.analysis.wmma import expanded
from tirc.backend.interpreter.calls import Whole, bind_call
from tirc.backend.interpreter.declarations import Declarations
from tirc.backend.interpreter.source import Code, Counter, Frame, Source, compose, tuple_of
from tirc.backend.interpreter.threads import Signal, finish, lockstep
from tirc.backend.shim import Externs
from tirc.errors import TircError
from tirc.ir import (
    VOID,
    Alloc,
    Assert,
    Attr,
    Block,
    Body,
    Buffer,
    Call,
    Callee,
    Data,
    Evaluate,
    For,
    If,
    Init,
    Jump,
    Let,
    Match,
    Module,
    PrimFunc,
    Stmt,
    Store,
    View,
    While,
)
from tirc.ir.intrinsics import BARRIER
from tirc.ir.walk import expressions
from tirc.passes.gpu import expand_shuffles


class Caller(NamedTuple):
    """What a function's translation depends on, of the place that it is called from."""

    python: bool = False
    in_thread_block: bool = False
    suspends: bool = False


class Program:
    """The translation of `entry` and all that it calls.

    `run` takes an `Exposed`, the parameters and the sizes, and ends with a `Signal`.
    """

    def __init__(
        self, module: Module, entry: PrimFunc, externs: Externs, *, from_python: bool = True
    ) -> None:
        self.source = Source()
        self.externs = externs
        self.functions = {func.name: func for func in module.functions}
        self._names: dict[tuple[PrimFunc, Caller], str] = {}
        self._barriers: dict[str, bool] = {}
        self.run: Callable[..., object] = self.source.load(self.translation(entry, Caller(from_python)))

    def translation(self, func: PrimFunc, caller: Caller) -> str:
        if (func, caller) not in self._names:
            self._names[func, caller] = name = self.source.name("f")
            self.translator(func).define(name, caller)
        return self._names[func, caller]

    def translator(self, func: PrimFunc) -> Function:
        return Function(self, expanded(with_own_locals(expand_shuffles.expanded(func))))

    def waits(self, name: str) -> bool:
        """Whether other threads run while one stands at this intrinsic."""
        return name == BARRIER

    def has_barrier(self, body: Body) -> bool:
        for call in expressions(body):
            if isinstance(call, Call) and call.callee is Callee.FUNCTION:
                if self.calls_barrier(call.name):
                    return True
            elif isinstance(call, Call) and call.callee is Callee.INTRINSIC and self.waits(call.name):
                return True
        return False

    def calls_barrier(self, name: str) -> bool:
        if name not in self._barriers:
            self._barriers[name] = self.has_barrier(self.functions[name].body)
        return self._barriers[name]


class Function(Declarations):
    def __init__(self, program: Program, func: PrimFunc) -> None:
        super().__init__(program.source, program.externs, func)
        self._program = program
        self._first_iteration: list[Code] = []  # for each open block, whether its init runs

    def define(self, name: str, caller: Caller) -> None:
        source = self.source
        context = [self.exposed]
        if caller.in_thread_block:
            self.shared = Code(source.name())
            context.append(self.shared)
        self.suspends = caller.suspends
        with source.aside() as frame:
            parameters = self.parameters(caller.python)
            self._body(self.func.body)
            if caller.suspends:
                source.line("yield from ()")
            if self.func.returns is not VOID:
                source.line(source.call(_no_result, source.constant(self.func)).text)
        source.define(name, [*map(str, context), *parameters], frame)

    def call_function(self, call: Call) -> Code:
        source, callee = self.source, self._program.functions[call.name]
        operands: list[Code] = []
        for param, arg in zip(callee.params, call.args, strict=True):
            operand = self.value(arg)
            if isinstance(param, Buffer) and isinstance(arg, Data) and arg.whole:
                operand = source.call(Whole, operand, *self.buffers[arg.buffer].geometry.operands)
            operands.append(operand)
        if callee.buffers:
            bound = source.call(bind_call, source.constant(call), source.constant(callee), *operands)
            operands = [compose(f"*{bound}", bound)]
        suspends = self.suspends and self._program.calls_barrier(call.name)
        caller, context = self.caller(suspends)
        name = self._program.translation(callee, caller)
        text = f"{name}({', '.join(map(str, (*context, *operands)))})"
        signal = compose(f"(yield from {text})" if suspends else text, *operands)
        return source.call(_result, signal)

    def caller(self, suspends: bool) -> tuple[Caller, list[Code]]:
        """What a call from here is, and the operands that it passes before the callee's own."""
        context = [self.exposed] if self.shared is None else [self.exposed, self.shared]
        return Caller(False, self.shared is not None, suspends), context

    def _body(self, body: Body) -> None:
        source = self.source
        for stmt in body:
            if stmt.bodies and source.crowded:
                mark = source.mark
                with source.aside() as frame:
                    self._statement(stmt)
                self._resume(source.outline(frame, mark), list(frame.signals))
            else:
                self._statement(stmt)

    def _statement(self, stmt: Stmt) -> None:
        source = self.source
        match stmt:
            case Store():
                self._store(stmt)
            case For():
                self._loop(stmt)
            case Block(where=None):
                self._block(stmt)
            case Block(where=where) if where is not None:
                with source.block(f"if {self.condition(where, stmt.span)}"):
                    self._block(stmt)
            case Init():
                with source.block(f"if {self._first_iteration[-1]}"):
                    self._body(stmt.body)
            case If():
                with source.block(f"if {self.condition(stmt.condition, stmt.span)}"):
                    self._body(stmt.then)
                if stmt.otherwise:
                    with source.block("else"):
                        self._body(stmt.otherwise)
            case While():
                with source.loop(f"while {self.condition(stmt.condition, stmt.span)}"):
                    self._body(stmt.body)
            case Let():
                self.let(stmt)
            case Alloc():
                self.alloc(stmt.buffer)
            case View():
                self.view(stmt)
            case Match():
                self.window(stmt)
            case Attr():
                self._body(stmt.body)
            case Evaluate():
                source.line(self.value(stmt.value).text)
            case Assert():
                failure = source.call(_failed, source.constant(stmt))
                source.line(f"if not {self.condition(stmt.condition, stmt.span)}: {failure}")
            case Jump():
                result = None if stmt.value is None else self.value(stmt.value)
                source.line(self._jump(stmt.kind, f"({result},)"))
            case _:
                raise NotImplementedError(type(stmt).__name__)

    def _jump(self, kind: str, result: str) -> str:
        """The Python for a jump. One that leaves the Python function is passed on as a `Signal`."""
        frame = self.source.frame
        if kind != "return" and frame.loops:
            return kind
        frame.signals[kind] = None
        return f"return {result if kind == 'return' else repr(kind)}"

    def _resume(self, call: str, signals: list[str]) -> None:
        """Runs code that was moved aside, and takes the jump with which it ended."""
        signal = self.source.hold(compose(call))
        for kind in signals:
            taken = f"type({signal}) is tuple" if kind == "return" else f"{signal} == {kind!r}"
            self.source.line(f"if {taken}: {self._jump(kind, signal.text)}")

    def _store(self, stmt: Store) -> None:
        source, binding, span = self.source, self.buffers[stmt.buffer], stmt.span
        if stmt.value.dtype.lanes > 1:
            with self.lanes(stmt.value.dtype.lanes) as lane:
                mask = None if stmt.mask is None else self.condition(stmt.mask, span, lane)
                value = self.scalar(stmt.value, lane)
                pair = tuple_of([value, self.locate(stmt.buffer, stmt.indices, lane, span)])
            value, place = Code(source.name(), unsure=value.unsure), Code(source.name())
            with source.block(f"for {value}, {place} in {self.each(lane, pair, mask)}"):
                binding.store(value, place, span)
        elif stmt.mask is not None:
            self._statement(
                If(stmt.mask, (Store(stmt.buffer, stmt.indices, stmt.value, None, span),), (), span)
            )
        else:
            value = self.value(stmt.value)
            binding.store(value, self.locate(stmt.buffer, stmt.indices, None, span), span)

    def _block(self, block: Block) -> None:
        source, has_init = self.source, block.init is not None
        firsts: list[str] = []
        for axis in block.axes:
            self.variables[axis.var] = value = source.hold(self.index(axis.value))
            if has_init and axis.kind == "reduce":
                firsts.append(f"{value} == {self.index(axis.start)}")
        self._first_iteration.append(compose(" and ".join(firsts) or "True"))
        self._body(block.body)
        self._first_iteration.pop()

    def _loop(self, loop: For) -> None:
        source, tag = self.source, (loop.thread or "").partition(".")[0]
        start, stop = source.hold(self.index(loop.start)), source.hold(self.index(loop.stop))
        low, high = (start.low, stop.high - 1) if loop.step > 0 else (stop.low + 1, start.high)
        self.variables[loop.var] = variable = Code(source.name(), low, max(low, high))
        counter = Counter(loop.var.name, variable.text)
        header = f"for {variable} in range({start}, {stop}, {loop.step})"
        outside = self.shared, self.block_indices, self.suspends
        if tag in ("threadIdx", "vthread") and self.shared is None:
            self.shared = source.hold(compose("{}"))
        elif tag == "blockIdx" and self.shared is not None:
            self.block_indices += (variable,)
        if tag == "threadIdx" and self._program.has_barrier(loop.body):
            mark, nested, self.suspends = source.mark, self.suspends, True
            with source.aside(counter) as frame:
                self._body(loop.body)
                source.line("yield from ()")
            self._run_threads(frame, f"({source.outline(frame, mark, wait=False)} {header})", nested, loop)
        else:
            with source.loop(header, counter):
                self._body(loop.body)
        self.shared, self.block_indices, self.suspends = outside

    def _run_threads(self, frame: Frame, threads: str, nested: bool, loop: For) -> None:
        together = self.source.call(lockstep, compose(threads), self.source.constant(loop.span))
        call = f"(yield from {together})" if nested else self.source.call(finish, together).text
        self._resume(call, ["return"] if "return" in frame.signals else [])


def _result(signal: Signal) -> object:
    return signal[0] if isinstance(signal, tuple) else None


def _failed(stmt: Assert) -> NoReturn:
    raise TircError(f"assertion failed: {stmt.message}" if stmt.message else "assertion failed", stmt.span)


def _no_result(func: PrimFunc) -> NoReturn:
    raise TircError(f"{func.name} ends without returning a value of {func.returns}", func.span)
