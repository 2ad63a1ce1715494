"""Passing a running program's values to an extern kernel, or to another function of the module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tirc.backend.interpreter.arithmetic import from_python
from tirc.backend.interpreter.memory import Address, Exposed
from tirc.backend.interpreter.undefined import Undefined, known
from tirc.backend.numbers import address_of
from tirc.backend.shim import Pointer, Site
from tirc.backend.sizes import Equation, Sizes, evaluate, layout_equations, row_major
from tirc.errors import TircError, note
from tirc.ir import HANDLE, Buffer, Call, PrimFunc, Var


def call_extern(site: Site, exposed: Exposed, *operands: Address | float | Undefined) -> object:
    """Whatever the kernel is allowed to write counts as initialised afterwards."""
    call = site.call
    args: list[Pointer | float] = []
    for expr, operand in zip(call.args, operands, strict=True):
        value = known(operand, f"a call of {call.name}", expr.span or call.span)
        if isinstance(value, Address):
            args.append(_lend(value, exposed))
        else:
            args.append(float(value) if expr.dtype.is_float else int(value))
    result = site.invoke(args)
    for storage in exposed.escaped:
        storage.filled = True
        storage.undefined.clear()
    if result is None:
        return None
    return exposed.address(int(result)) if call.dtype is HANDLE else from_python(result, call.dtype)


def _lend(address: Address, exposed: Exposed) -> Pointer:
    storage, offset, extent, writes = address
    if storage is None:
        return Pointer(address.number, 0, 0, 0)
    if extent is not None and writes:
        storage.marks[max(offset, 0) : max(offset + extent, 0)] = 0xFF
    number = exposed.escape(address) if extent is None else exposed.number(address)
    begin = address_of(storage.data)
    return Pointer(number, extent or 0, begin, begin + storage.data.size, storage)


class Whole(NamedTuple):
    """A buffer passed by name, with its layout in elements."""

    data: Address
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


def bind_call(call: Call, callee: PrimFunc, *operands: object) -> list[object]:
    """The operands that the translation of `callee` takes: one for each parameter, and then its sizes."""
    pairs = list(zip(callee.params, operands, strict=True))
    sizes = Sizes(
        {param: value for param, value in pairs if isinstance(param, Var) and isinstance(value, int)}
    )
    try:
        sizes.solve([equation for param, value in pairs for equation in _equations(param, value)])
        values = sizes.finish(callee)
    except TircError as error:
        _, message, span, notes, hint = error.diagnostic
        notes = (note("the parameter is declared here", span), *notes)
        raise TircError(
            f"in this call of {call.name}, {message}", call.span, notes=notes, hint=hint
        ) from None
    passed: list[object] = []
    for param, value in pairs:
        if isinstance(param, Buffer) and isinstance(value, Whole):
            declared = 0 if param.offset is None else evaluate(param.offset, values)
            value = value.data.moved((value.offset - declared) * param.dtype.bytes)
        passed.append(known(value, "a pointer", call.span) if isinstance(param, Buffer) else value)
    return [*passed, *[values[size] for size in callee.sizes]]


def _equations(param: Buffer | Var, value: object) -> list[Equation]:
    if isinstance(param, Var):
        return []
    if not isinstance(value, Whole):
        return [] if param.offset is None else [Equation(param, "the offset", param.offset, 0, loose=True)]
    if len(value.shape) != len(param.shape):
        raise TircError(f"{param.name} has {len(param.shape)} dimensions, not {len(value.shape)}", param.span)
    if not param.strides and 0 not in value.shape:
        for extent, stride, dense in zip(value.shape, value.strides, row_major(value.shape), strict=True):
            if extent > 1 and stride != dense:
                message = (
                    f"{param.name} is contiguous, but its argument has the strides {list(value.strides)}"
                )
                raise TircError(message, param.span, hint=f"declare strides for {param.name}")
    return list(layout_equations(param, value.shape, value.strides, value.offset))
