"""Checking a call from Python, and finding the sizes that it implies.

A buffer takes a NumPy array, which is never copied: it holds the buffer's elements, so `Data` lies
the declared offset before it. A scalar takes a number. A raw handle takes an array, an address or
None; nothing says what is done through it, so its array counts as written.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations
from typing import Final

import numpy as np

from tirc.analysis.effects import written_params
from tirc.backend.numbers import Array, address_of, fitting, numpy_dtype
from tirc.backend.sizes import Equation, Sizes, layout_equations, row_major
from tirc.errors import TircError, note
from tirc.ir import HANDLE, Buffer, Module, PrimFunc, Var

__all__ = ["bind_arguments", "check_elements", "numpy_dtype", "scalar_value"]

#: Candidates that NumPy may try before two interleaved arrays are taken to overlap.
_OVERLAP_WORK: Final = 100_000
_COPY_HINT: Final = "pass a copy, made with array.copy()"


def bind_arguments(
    module: Module, func: PrimFunc, args: Sequence[object], written: Collection[Buffer] = ()
) -> dict[Var, int | float]:
    """The values of the sizes and scalar parameters of `func`. That of a raw handle is its address.

    `written` are buffers to check as outputs, if the body does not show them.
    """
    if len(args) != len(func.params):
        names = ", ".join(param.name for param in func.params)
        count = f"{len(func.params)} argument{'' if len(func.params) == 1 else 's'}"
        raise TircError(f"{func.name}({names}) takes {count}, not {len(args)}", func.span)
    scalars: dict[Var, int | float] = {}
    arrays: dict[Buffer | Var, Array] = {}
    equations: list[Equation] = []
    for param, arg in zip(func.params, args, strict=True):
        if isinstance(param, Buffer):
            if not isinstance(arg, np.ndarray):
                raise TircError(f"{param.name} takes a NumPy array, not {_describe(arg)}", param.span)
            arrays[param] = arg
            equations += layout_equations(param, check_elements(param, arg), _strides(param, arg))
        elif param.dtype is HANDLE and isinstance(arg, np.ndarray):
            if arg.dtype.hasobject:
                raise TircError(f"{param.name} takes an array of numbers, not of objects", param.span)
            _check_contiguous(param, arg)
            arrays[param], scalars[param] = arg, address_of(arg)
        else:
            scalars[param] = scalar_value(param, arg)
    sizes = Sizes(scalars)
    sizes.solve(equations)
    values = sizes.finish(func)
    written = written or written_params(module, func)
    _check_writes(arrays, [param for param in arrays if isinstance(param, Var) or param in written])
    return values


def scalar_value(param: Var, arg: object) -> int | float:
    if param.dtype.lanes > 1:
        raise TircError(
            f"{param.name} is a vector, which only another function of the module can pass",
            param.span,
            hint="take a buffer instead",
        )
    value = 0 if arg is None and param.dtype is HANDLE else fitting(arg, param.dtype)
    if value is None:
        wanted = "an array, an address or None" if param.dtype is HANDLE else f"a value of {param.dtype}"
        raise TircError(f"{param.name} takes {wanted}, not {_describe(arg)}", param.span)
    return value


def check_elements(buffer: Buffer, array: Array) -> tuple[int, ...]:
    """Checks the type and the rank of `array`, and gives its shape in the buffer's elements."""
    wanted, lanes, rank = numpy_dtype(buffer.dtype), buffer.dtype.lanes, len(buffer.shape)
    if array.dtype != wanted:
        order = "" if array.dtype.isnative else " in the other byte order"
        raise TircError(
            f"{buffer.name} takes an array of {wanted}, not of {array.dtype.name}{order}",
            buffer.span,
            hint=f'convert it with array.astype("{wanted}")',
        )
    if array.ndim < rank or array.shape[rank:] != (() if lanes == 1 else (lanes,)):
        shape = [*map(repr, buffer.shape), *([] if lanes == 1 else [str(lanes)])]
        raise TircError(
            f"{buffer.name} takes an array of shape [{', '.join(shape)}], not {list(array.shape)}",
            buffer.span,
            hint=None if lanes == 1 else f"the last axis holds the lanes of {buffer.dtype}",
        )
    return array.shape[:rank]


def _describe(arg: object) -> str:
    if (
        arg is None
        or isinstance(arg, float | np.number)
        or (isinstance(arg, int) and arg.bit_length() <= 128)
    ):
        return str(arg)
    if isinstance(arg, np.ndarray):
        return f"an array of {arg.dtype.name}{list(arg.shape)}"
    return f"a value of type {type(arg).__name__}"


def _check_contiguous(param: Buffer | Var, array: Array) -> None:
    if not array.flags.c_contiguous:
        raise TircError(
            f"{param.name} takes a contiguous array in row-major order",
            param.span,
            hint="pass np.ascontiguousarray(array), or declare the buffer's strides",
        )


def _strides(buffer: Buffer, array: Array) -> tuple[int, ...]:
    """The strides of `array` in the buffer's elements."""
    if array.size and address_of(array) % array.itemsize:
        message = f"the array for {buffer.name} is not aligned to its {array.itemsize}-byte elements"
        raise TircError(message, buffer.span, hint=_COPY_HINT)
    rank, size = len(buffer.shape), buffer.dtype.bytes
    if not buffer.strides or not array.size:
        _check_contiguous(buffer, array)
        return row_major(array.shape[:rank])
    for axis, (extent, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
        regular = stride >= 0 and stride % size == 0 if axis < rank else stride == array.itemsize
        if extent > 1 and not regular:
            message = f"axis {axis} of {buffer.name} has a stride of {stride} bytes"
            raise TircError(f"{message}, not of whole elements forwards", buffer.span, hint=_COPY_HINT)
    return tuple(stride // size for stride in array.strides[:rank])


def _check_writes(arrays: Mapping[Buffer | Var, Array], written: Sequence[Buffer | Var]) -> None:
    for param in written:
        if not arrays[param].flags.writeable:
            raise TircError(
                f"{param.name} is written, but its array is read-only", param.span, hint=_COPY_HINT
            )
        if _repeats_elements(arrays[param]):
            message = f"{param.name} is written, but its strides let elements share memory"
            raise TircError(message, param.span, hint=_COPY_HINT)
    outputs = set(written)
    for first, second in combinations(arrays, 2) if written else ():
        output, other = (second, first) if second in outputs else (first, second)
        if output in outputs and _overlap(arrays[output], arrays[other]):
            raise TircError(
                f"{output.name} is written, and its array overlaps that of {other.name}",
                output.span,
                notes=[note(f"{other.name} is declared here", other.span)],
                hint=_COPY_HINT,
            )


def _overlap(a: Array, b: Array) -> bool:
    return np.may_share_memory(a, b, _OVERLAP_WORK)  # type: ignore[arg-type]  # the stubs allow only -1 and 0


def _repeats_elements(array: Array) -> bool:
    """False if each stride steps over all that the smaller ones cover."""
    covered = array.itemsize
    for stride, extent in sorted(zip(array.strides, array.shape, strict=True)):
        if extent > 1:
            if stride < covered:
                return array.size > 0
            covered += stride * (extent - 1)
    return False
