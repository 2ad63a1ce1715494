"""The arguments for a run from the command line: what the user gave, and random values for the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Final

import numpy as np

from tirc.backend.arguments import bind_arguments, check_elements, scalar_value
from tirc.backend.numbers import Array, address_of, numpy_dtype
from tirc.backend.sizes import Sizes, evaluate, reach, row_major, shape_equations
from tirc.errors import TircError, suggest
from tirc.ir import HANDLE, Buffer, DType, Module, PrimFunc, Var
from tirc.ir.rewrite import deep
from tirc.ir.walk import variables

if TYPE_CHECKING:
    from tirc.analysis.indices import Indices

_ALIGNMENT: Final = 64
_PIECE: Final = 1 << 20
#: Wide integers are most often indices, counts and divisors, which these values suit.
_SMALL_INTEGERS: Final = (1, 7)


@deep
def random_arguments(
    module: Module,
    func: PrimFunc,
    given: Mapping[str, Array | int | float],
    sizes: Mapping[str, int],
    seed: int = 0,
    *,
    draw: Callable[[Buffer | Var, tuple[int, ...]], Array] | None = None,
    padding: int = 0,
) -> list[Array | int | float | None]:
    """A valid argument list for `func`. Arrays are fresh, aligned, and strided as declared.

    A parameter's random values depend only on `seed`, its position and its shape; or `draw` gives
    them, for an array's shape. Each stride that is left open skips `padding` elements.
    """

    @cache
    def indices() -> Indices:
        from tirc.analysis.indices import Indices

        extents = [evaluate(it, values) for buffer in func.buffers for it in buffer.shape if variables(it)]
        return Indices(module, max(min(extents, default=_SMALL_INTEGERS[1] + 1), 1))

    @cache
    def generator(position: int) -> np.random.Generator:
        return np.random.default_rng([seed % 2**64, position])

    def drawn(param: Buffer | Var, shape: tuple[int, ...], position: int) -> Array:
        if draw is not None:
            return draw(param, shape)
        limit = indices().limits.get(indices().name_of(func.name, param)) if param.dtype.is_int else None
        return _random(param.dtype, shape, generator(position), limit)

    integers = [param for param in func.params if isinstance(param, Var) and param.dtype.is_int]
    _check_names(func, given, "parameter", [var.name for var in (*func.params, *func.sizes)])
    _check_names(func, sizes, "size", [var.name for var in (*func.sizes, *integers)])
    arrays = {buffer: np.asarray(given[buffer.name]) for buffer in func.buffers if buffer.name in given}
    values = _find_sizes(func, arrays, given, sizes, padding)
    args: list[Array | int | float | None] = []
    for position, param in enumerate(func.params):
        if isinstance(param, Buffer):
            try:
                array = _allocate(param, values)
                for piece in [array] if param in arrays or draw else _pieces(array):
                    piece[...] = arrays[param] if param in arrays else drawn(param, piece.shape, position)
            except (MemoryError, ValueError):  # NumPy's answer to a size past the address space
                raise TircError(f"there is not enough memory for {param.name}", param.span) from None
            args.append(array)
        elif param.dtype is HANDLE:
            args.append(np.array(given[param.name], order="C") if param.name in given else None)
        elif param in values:
            args.append(values[param])
        else:
            args.append(scalar_value(param, drawn(param, (), position)))
    bind_arguments(module, func, args)
    return args


def _check_names(func: PrimFunc, named: Mapping[str, object], what: str, known: list[str]) -> None:
    for name in named:
        if name not in known:
            choices = f"its {what}s are {', '.join(known)}" if known else f"it has no {what}s"
            raise TircError(
                f"{func.name} has no {what} {name}", func.span, hint=suggest(name, known) or choices
            )


def _find_sizes(
    func: PrimFunc,
    arrays: Mapping[Buffer, Array],
    given: Mapping[str, Array | int | float],
    chosen: Mapping[str, int],
    padding: int,
) -> dict[Var, int | float]:
    known: dict[Var, int | float] = {}
    for var in (*func.params, *func.sizes):
        if isinstance(var, Var) and var.dtype is not HANDLE:
            stated = {scalar_value(var, source[var.name]) for source in (given, chosen) if var.name in source}
            if len(stated) > 1:
                raise TircError(f"the inputs and --size give {var.name} different values", var.span)
            known.update((var, value) for value in stated)
    sizes = Sizes(known)
    shapes = {buffer: check_elements(buffer, array) for buffer, array in arrays.items()}
    sizes.solve([equation for buffer in shapes for equation in shape_equations(buffer, shapes[buffer])])
    for buffer in func.buffers:
        if unknown := sizes.unknowns(*buffer.shape):
            raise TircError(
                f"the size {unknown[0].name} of {buffer.name} is not known",
                buffer.span,
                hint="pass " + " ".join(f"--size {var.name}=..." for var in unknown),
            )
    for buffer in func.buffers:
        _choose_layout(buffer, sizes, padding)
    return sizes.finish(func)


def _choose_layout(buffer: Buffer, sizes: Sizes, padding: int) -> None:
    """Gives each open stride the least value that keeps the elements apart, and an open offset 0."""
    shape = _shape(buffer, sizes.values)
    open_axes = [axis for axis, stride in enumerate(buffer.strides) if sizes.unknowns(stride)]
    for axis in reversed(open_axes):
        strides = [
            0 if sizes.unknowns(stride) else evaluate(stride, sizes.values) for stride in buffer.strides
        ]
        least = reach(shape, strides) + padding
        sizes.values.update((var, least) for var in sizes.unknowns(buffer.strides[axis]))
    sizes.values.update((var, 0) for var in sizes.unknowns(*buffer.layout))


def _shape(buffer: Buffer, values: Mapping[Var, int | float]) -> list[int]:
    shape = [evaluate(extent, values) for extent in buffer.shape]
    if min(shape, default=0) < 0:
        names = ", ".join(f"{var.name} = {values[var]}" for var in variables(*buffer.shape))
        raise TircError(f"{buffer.name} would have the shape {shape} with {names}", buffer.span)
    return shape


def _allocate(buffer: Buffer, values: Mapping[Var, int | float]) -> Array:
    shape = _shape(buffer, values)
    strides = [abs(evaluate(stride, values)) for stride in buffer.strides] or row_major(shape)
    lane, size = numpy_dtype(buffer.dtype), buffer.dtype.bytes
    alignment = math.lcm(_ALIGNMENT, buffer.align or 1)
    memory = np.zeros(reach(shape, strides) * size + alignment, np.uint8)
    steps = [stride * size for stride in strides]
    if buffer.dtype.lanes > 1:
        shape, steps = [*shape, buffer.dtype.lanes], [*steps, lane.itemsize]
    return np.ndarray(shape, lane, memory, -address_of(memory) % alignment, steps)


def _pieces(array: Array) -> list[Array]:
    """Views that cover `array` in order, so that filling it takes little memory besides."""
    if array.size <= _PIECE or not array.flags.c_contiguous:
        return [array]
    return np.split(array.reshape(-1), range(_PIECE, array.size, _PIECE))


def _random(dtype: DType, shape: tuple[int, ...], generator: np.random.Generator, limit: int | None) -> Array:
    """`limit` is the end of the range in which an index must lie."""
    if dtype.is_float:
        unit = generator.random(shape, np.float64 if dtype.bits == 64 else np.float32)
        return np.asarray(unit * 2 - 1)
    low, high = dtype.limits if dtype.bits <= 16 else _SMALL_INTEGERS
    if limit is not None and (low < 0 or high >= limit):
        low, high = 0, min(high, limit - 1)
    return generator.integers(low, high, shape, numpy_dtype(dtype), endpoint=True)
