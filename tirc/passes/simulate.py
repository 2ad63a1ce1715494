"""Run an intrinsic's description in place of a call of its kernel, so that no library is needed.

    T.call_extern("int32", "npu_gemm", a, 32, ...)    ->    A = T.decl_buffer((8, 8), data=a, strides=(32, 1))
                                                            for i, j, k in T.grid(8, 8, 8): ...

The step `tensorize` does this itself, for any implementation. This is for text that has the calls
already, and takes the implementations that are one extern call.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tirc.ir import (
    AccessPtr,
    AddressOf,
    Body,
    Buffer,
    BufferUse,
    Call,
    Callee,
    Data,
    Evaluate,
    Expr,
    Module,
    Stmt,
    Var,
    View,
)
from tirc.ir.build import int_value
from tirc.ir.rewrite import Rewriter, clone, deep, map_statements, update, with_functions
from tirc.ir.walk import has_effects, variables
from tirc.schedule.intrinsics.calling import contents
from tirc.schedule.intrinsics.library import Intrinsic, Library


@deep
def simulated(module: Module, library: Library) -> Module:
    def simulate(stmt: Stmt) -> Iterable[Stmt]:
        if (call := _extern_call((stmt,))) is not None:
            for intrinsic in library.own.values():
                if (body := _described(call, intrinsic)) is not None:
                    return body
        return (stmt,)

    return with_functions(
        module, [update(it, body=map_statements(it.body, simulate)) for it in module.functions]
    )


def _extern_call(body: Body) -> Call | None:
    match body:
        case [Evaluate(Call(Callee.EXTERN) as call)]:
            return call
    return None


def _described(call: Call, intrinsic: Intrinsic) -> Body | None:
    """The description, on views of what `call` points to, if it is a call that the implementation makes."""
    own = _extern_call(contents(intrinsic.impl)[0])
    if own is None or (own.name, len(own.args)) != (call.name, len(call.args)) or has_effects(*call.args):
        return None
    pointers: dict[Buffer, Expr] = {}
    values: dict[Var, Expr] = {}
    for formal, actual in zip(own.args, call.args, strict=True):
        if isinstance(formal, BufferUse) and _points_to_start(formal) and actual.dtype is formal.dtype:
            pointers[formal.buffer] = actual
        elif isinstance(formal, Var) and actual.dtype.is_int == formal.dtype.is_int:
            values[formal] = actual
        elif formal != actual:
            return None
    views, mover = [], Rewriter()
    for described, param in zip(intrinsic.desc.params, intrinsic.impl.params, strict=True):
        if isinstance(param, Buffer) and isinstance(described, Buffer) and param in pointers:
            if not variables(*param.strides).keys() <= values.keys():
                return None
            views.append(_view(param, Rewriter(values).exprs(param.strides), pointers[param]))
            mover.buffers[described] = views[-1].buffer
        elif isinstance(param, Var) and isinstance(described, Var) and param in values:
            mover.values[described] = values[param]
        else:
            return None
    return (*views, *mover.body(clone(contents(intrinsic.desc)[0])))


def _points_to_start(pointer: BufferUse) -> bool:
    if isinstance(pointer, AccessPtr):
        return pointer.offset == pointer.buffer.offset or int_value(pointer.offset) == 0
    if isinstance(pointer, AddressOf):
        return all(int_value(index) == 0 for index in pointer.args)
    return isinstance(pointer, Data) and pointer.buffer.offset is None


def _view(param: Buffer, strides: tuple[Expr, ...], pointer: Expr) -> View:
    scope = pointer.buffer.scope if isinstance(pointer, BufferUse) else param.scope
    view = Buffer(param.name, param.dtype, param.shape, scope, strides, span=pointer.span)
    if isinstance(pointer, AccessPtr) and pointer.element is param.dtype:
        return View(
            replace(view, offset=pointer.offset), Data(pointer.buffer, False, pointer.span), pointer.span
        )
    return View(view, pointer, pointer.span)
