"""A function's calls of other functions of the module, restated as what their bodies are known to do.

    Module.scale(T.address_of(X[i, 0]))    ->    Module.scale(X.access_ptr("rw", offset=i * 64, extent=64))

A function stays within its buffer parameters, so a pointer that it does not let out is as good as an
access pointer. The result is only for analysis.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tirc.analysis.effects import called_by, written_params
from tirc.analysis.layout import element_count, position
from tirc.analysis.timeline import timelines_of
from tirc.ir import (
    AccessPtr,
    AddressOf,
    Block,
    Buffer,
    Call,
    Callee,
    Data,
    Expr,
    Match,
    Module,
    PrimFunc,
    Stmt,
    Var,
)
from tirc.ir.build import binary, integer
from tirc.ir.rewrite import Rewriter, substitute
from tirc.ir.walk import statements, variables


def with_known_calls(module: Module, func: PrimFunc) -> PrimFunc:
    return _Restater(module, func).func(func) if called_by((func,)) else func


class _Restater(Rewriter):
    def __init__(self, module: Module, func: PrimFunc) -> None:
        super().__init__()
        self._module, self._timeline = module, timelines_of(module)
        self._windows = {stmt.buffer for stmt in statements(func.body) if isinstance(stmt, Match)}
        self._written = {name: written_params(module, module.entry(name)) for name in called_by((func,))}

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        """A block's regions say nothing about the calls in it that were restated."""
        new = self.parts(stmt)
        return (replace(new, reads=None, writes=None) if isinstance(new, Block) and new is not stmt else new,)

    def expr(self, expr: Expr) -> Expr:
        call = self.operands(expr)
        if not isinstance(call, Call) or call.callee is not Callee.FUNCTION:
            return call
        callee = self._timeline(call.name)
        given = dict(zip(callee.func.params, call.args, strict=True))
        sizes = {
            param: arg
            for param, arg in given.items()
            if isinstance(param, Var) and arg.exact and arg.dtype is param.dtype
        }
        for param in callee.func.buffers:
            if param not in callee.escapes and param.offset is None:
                mode = 3 if param in self._written[call.name] else 1
                given[param] = self._promise(given[param], param, sizes, mode)
        return call.with_args(tuple(given.values()))

    def _promise(self, pointer: Expr, param: Buffer, sizes: Mapping[Var, Expr], mode: int) -> Expr:
        if not isinstance(pointer, AddressOf | Data) or pointer.buffer in self._windows:
            return pointer
        buffer, count = pointer.buffer, element_count(param)
        if buffer.dtype is not param.dtype or not count.exact:
            return pointer
        if isinstance(pointer, Data) and pointer.whole:
            offset, extent = buffer.offset or integer(0), element_count(buffer)
        elif not variables(count).keys() <= sizes.keys() or param.strides:
            return pointer
        elif isinstance(pointer, Data):
            offset, extent = integer(0), substitute(count, sizes)
        else:
            offset = binary("+", buffer.offset or integer(0), position(buffer, pointer.args))
            extent = substitute(count, sizes)
        return AccessPtr(buffer, buffer.dtype, offset, extent, mode, pointer.span)
