"""Split each function into host code and kernels. `tirc.passes.gpu.form` states the result.

An outermost thread loop is a kernel, with any serial loops around it if it has no `blockIdx` loop.
Statements outside thread loops become kernels of one thread. What leads to several launches stays on
the host, and a kernel works out for it any value that the host cannot.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import count, takewhile

from tirc.analysis.access import first_barrier
from tirc.analysis.scope import entry_facts, facts_after, facts_inside, may_jump
from tirc.analysis.wmma import expanded
from tirc.arith import Facts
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
    Evaluate,
    Expr,
    For,
    If,
    Jump,
    Let,
    Load,
    LoopKind,
    Module,
    PrimFunc,
    Ramp,
    Stmt,
    Store,
    View,
    While,
)
from tirc.ir.build import TRUE, integer, negate
from tirc.ir.collective import FIRST
from tirc.ir.rewrite import Rewriter, map_statements, with_bodies
from tirc.ir.walk import expressions, is_pointer, statements
from tirc.passes.base import Context, Pass
from tirc.passes.gpu.form import DEVICE, is_device_function, is_grid_loop
from tirc.passes.gpu.kernels import KernelMaker
from tirc.passes.gpu.nests import Shaper
from tirc.passes.gpu.outline import Host, is_declaration, reads_memory


@dataclass(frozen=True)
class LowerGpu(Pass):
    """Make kernels of thread loops, in which every thread runs one body, and place their barriers."""

    name = "lower-gpu"

    def run_module(self, module: Module, context: Context) -> Module:
        for func in module.functions:
            self.require_no(func, Block, "blocks", "remove-blocks")
        functions = Functions(module, context)
        lowered = [functions.lowered(func) for func in module.functions]
        return replace(module, functions=(*functions.copies.values(), *lowered))


def _refuse_externs(func: PrimFunc) -> None:
    for call in expressions(func.body):
        if isinstance(call, Call) and call.callee in (Callee.EXTERN, Callee.PURE_EXTERN):
            hint = "write it in TensorIR, or run its intrinsic's description with --simulate"
            raise TircError(f"{call.name} is a C function, which a GPU cannot call", call.span, hint=hint)


class Functions:
    """The functions of a module, each for the host, and as a copy if a kernel calls it."""

    def __init__(self, module: Module, context: Context) -> None:
        self._module, self._context = module, context
        self.copies: dict[str, PrimFunc] = {}
        self._launching: dict[str, bool] = {}

    def lowered(self, func: PrimFunc) -> PrimFunc:
        _refuse_externs(func)
        if self._is_for_kernels(func):
            return self._for_kernels(func, func.name)
        func = Shaper(entry_facts(func), self._context).func(func)
        return replace(func, body=_Splitter(func, self, self._context).body(func.body, entry_facts(func)))

    def launches(self, stmt: Stmt) -> bool:
        """Whether `stmt` is a call that is worth making from the host."""
        call = stmt.value if isinstance(stmt, Evaluate) else None
        if not isinstance(call, Call) or call.callee is not Callee.FUNCTION:
            return False
        if call.name not in self._launching:
            func = self._module.entry(call.name)
            self._launching[call.name] = not self._is_for_kernels(func) and any(
                (isinstance(it, For) and (it.thread or it.kind is LoopKind.PARALLEL)) or self.launches(it)
                for it in statements(func.body)
            )
        return self._launching[call.name]

    def in_kernel(self, body: Body) -> Body:
        """`body` with its calls led to functions that a kernel can call."""
        return _Redirector(self).body(body)

    def name_for_kernels(self, name: str) -> str:
        if self._is_for_kernels(func := self._module.entry(name)):
            return name
        if name not in self.copies:
            taken = {*self._module.by_name, *(it.name for it in self.copies.values())}
            free = next(it for n in count() if (it := f"{name}_device{n or ''}") not in taken)
            self.copies[name] = replace(self._for_kernels(func, free), private=True)
        return self.copies[name].name

    @staticmethod
    def _is_for_kernels(func: PrimFunc) -> bool:
        return is_device_function(func) or func.returns is not VOID

    def _for_kernels(self, func: PrimFunc, name: str) -> PrimFunc:
        if waiting := first_barrier(func.body):
            message = f"{func.name} has a barrier, so a kernel cannot call it"
            raise TircError(message, waiting.span, hint="write its body in place of the call")

        def serial(stmt: Stmt) -> Iterable[Stmt]:
            if isinstance(stmt, For) and stmt.kind in (LoopKind.THREAD, LoopKind.PARALLEL):
                return (replace(stmt, kind=LoopKind.SERIAL, thread=None),)
            return (stmt,)

        attrs = {key: value for key, value in func.attrs if key != "global_symbol" or name == func.name}
        body = self.in_kernel(map_statements(expanded(func).body, serial))
        return replace(func, name=name, body=body, attrs=tuple(sorted({**attrs, DEVICE: 1}.items())))


class _Redirector(Rewriter):
    def __init__(self, functions: Functions) -> None:
        super().__init__()
        self._functions = functions

    def expr(self, expr: Expr) -> Expr:
        call = self.operands(expr)
        if not isinstance(call, Call) or call.callee is not Callee.FUNCTION:
            return call
        name = self._functions.name_for_kernels(call.name)
        return Call(call.callee, name, call.args, call.dtype, call.span, is_confined=call.is_confined)


def _is_thread_loop(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.thread is not None


def _is_on_chip(buffer: Buffer) -> bool:
    return buffer.scope.partition(".")[0] != "global"


class _Splitter:
    def __init__(self, func: PrimFunc, functions: Functions, context: Context) -> None:
        self._host, self._functions, self._context = Host(func), functions, context

    def body(self, body: Body, facts: Facts) -> Body:
        result: list[Stmt] = []
        pending = list(body[::-1])
        while pending:
            if run := self._next_kernel(pending):
                result.append(self._kernel(run, facts))
                continue
            if isinstance(stmt := pending.pop(), Alloc | View) and _is_on_chip(stmt.buffer):
                rewriter = Rewriter(buffers={stmt.buffer: replace(stmt.buffer, scope="global")})
                stmt, *rest = rewriter.body(
                    (replace(stmt, scalar=False) if isinstance(stmt, Alloc) else stmt, *pending[::-1])
                )
                pending = rest[::-1]
            for new in self._on_host(stmt, facts):
                result.append(new)
                facts = facts_after(facts, new).forget_memory()
        return tuple(result)

    def _needs_host(self, stmt: Stmt) -> bool:
        """Whether it is more than one block can do."""
        return may_jump((stmt,)) or any(
            is_grid_loop(it) or self._functions.launches(it) for it in statements((stmt,))
        )

    def _next_kernel(self, pending: list[Stmt]) -> Body:
        """Takes the statements of a kernel from the end of `pending`, if the next ones are that."""
        first = pending[-1]
        if _is_thread_loop(first):
            return (pending.pop(),)
        is_on_chip = isinstance(first, Alloc) and _is_on_chip(first.buffer)
        is_work = not is_declaration(first) and not isinstance(first, Assert) and not self._needs_host(first)
        if not (is_work or is_on_chip):
            return ()
        size = 0
        for stmt in reversed(pending):
            has_threads = any(map(_is_thread_loop, statements((stmt,))))
            if self._needs_host(stmt) or (has_threads and not is_on_chip):
                break
            size += 1
        if size < len(pending):  # what follows may need the declarations
            run = takewhile(
                lambda it: not is_declaration(it) and not isinstance(it, Assert), pending[: -size - 1 : -1]
            )
            size = max(len(list(run)), is_work)
        return tuple(pending.pop() for _ in range(size))

    def _kernel(self, body: Body, facts: Facts) -> Stmt:
        return KernelMaker(self._host, facts, self._context).make(self._functions.in_kernel(body))

    def _on_host(self, stmt: Stmt, facts: Facts) -> Body:
        if isinstance(stmt, While) and not self._host.computes(stmt.condition):
            leave = If(negate(stmt.condition), (Jump("break"),))
            stmt = replace(stmt, condition=TRUE, body=(leave, *stmt.body))
        if isinstance(stmt, Attr):
            return self.body(stmt.body, facts)
        before: list[Stmt] = []
        if not isinstance(stmt, Let) or reads_memory(stmt.value):
            stmt = _Fetcher(lambda it: self._fetched(it, facts, before)).header(stmt)
        self._host.declare(stmt)
        if isinstance(stmt, For) and stmt.is_concurrent:
            stmt = replace(stmt, kind=LoopKind.SERIAL)
        inside = [
            self.body(it, facts_inside(facts, stmt, at).forget_memory()) for at, it in enumerate(stmt.bodies)
        ]
        return (*before, with_bodies(stmt, inside))

    def _fetched(self, expr: Expr, facts: Facts, before: list[Stmt]) -> Expr:
        """`expr` in a form that the host computes, once the kernels added to `before` have run."""
        if self._host.computes(expr):
            return expr
        if is_pointer(expr) or (isinstance(expr, Call) and self._functions.launches(Evaluate(expr))):
            return expr.with_args(tuple(self._fetched(it, facts, before) for it in expr.args))
        if expr.dtype.kind == "handle":
            hint = "work it out inside the thread loop that needs it"
            raise TircError("this value cannot be passed from one kernel to the next", expr.span, hint=hint)
        lanes = expr.dtype.lanes
        cell = Buffer("value", expr.dtype.scalar, (integer(lanes),))
        whole = FIRST if lanes == 1 else (Ramp(integer(0), integer(1), lanes),)
        self._host.declare(alloc := Alloc(cell, span=expr.span))
        before += alloc, self._kernel((Store(cell, whole, expr, span=expr.span),), facts)
        return Load(cell, whole, span=expr.span)


class _Fetcher(Rewriter):
    def __init__(self, fetched: Callable[[Expr], Expr]) -> None:
        super().__init__()
        self._fetched = fetched

    def expr(self, expr: Expr) -> Expr:
        return self._fetched(expr)

    def declare(self, buffer: Buffer) -> Buffer:
        if any(self._fetched(it) is not it for it in buffer.layout):
            message = f"the host cannot work out the size of {buffer.name}"
            raise TircError(message, buffer.span, hint="make it integer arithmetic")
        return buffer
