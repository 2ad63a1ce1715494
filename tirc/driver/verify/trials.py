"""The inputs that a function is tried on: sizes, and values of each kind.

A plan names a kind of values and a choice of sizes. Nothing says which inputs a program accepts, so a
plan has several attempts, each tamer than the last, and the first on which the program runs is kept.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum
from itertools import cycle, islice
from math import prod, sqrt
from types import MappingProxyType
from typing import Final, NamedTuple

import numpy as np

from tirc.analysis.graph.folding import as_called
from tirc.analysis.indices import Indices
from tirc.analysis.scope import declared_bound
from tirc.backend.arguments import bind_arguments, check_elements
from tirc.backend.inputs import random_arguments
from tirc.backend.models import as_leaves, signature
from tirc.backend.numbers import Array, numpy_dtype
from tirc.backend.shim import Externs
from tirc.backend.sizes import Sizes, evaluate, shape_equations
from tirc.driver.options import Options
from tirc.driver.verify import values
from tirc.driver.verify.values import Kind
from tirc.driver.verify.work import work
from tirc.errors import TircError
from tirc.ir import Buffer, Module, PrimFunc, Var
from tirc.ir.build import int_value
from tirc.ir.walk import variables

Argument = Array | int | float | None

#: Sizes that are tirc's own choice shrink until a run makes no more stores than this.
_MOST_WORK: Final = 20_000_000
_MOST_BYTES: Final = 1 << 31
_PADDING: Final = 2


class Settings(NamedTuple):
    """What the user can choose about a comparison."""

    #: The function to compare. By default, every public one.
    func: str | None = None
    seed: int = 0
    #: How many sets of inputs to try. By default, fewer for a program that runs longer.
    trials: int | None = None
    #: Arguments and sizes that every trial takes as they are, by name.
    given: Mapping[str, Array | int | float] = MappingProxyType({})
    sizes: Mapping[str, int] = MappingProxyType({})
    externs: Externs | None = None
    strict_float: bool = False
    #: Whether a user's schedule may have split an argmin or argmax, so that NaNs give another index.
    scheduled: bool = True

    def under(self, options: Options) -> Settings:
        """For what is compiled with `options`."""
        is_scheduled = options.schedule is not None
        return self._replace(func=options.func, strict_float=options.strict_float, scheduled=is_scheduled)


class Scale(Enum):
    """The first sizes that the symbolic ones take in turn. Unequal sizes show a mistaken dimension."""

    ODD = (7, 5, 3, 11, 9, 13)
    PAST_A_VECTOR = (17, 19, 9, 21, 23)
    PAST_A_TILE = (67, 37, 35, 41)
    ROUND = (16,)
    ROUNDER = (128,)
    ONE = (1,)
    LEAST = (0,)
    GREATEST = (131, 33)  # where no upper bound is declared


class Plan(NamedTuple):
    kind: Kind
    scale: Scale


class _Taming(IntEnum):
    """What an attempt does to its integers."""

    NONE = 0  # only indices are kept within their limits, and among edge values not even those
    VALID = 1  # every index is within its limit, and nothing is 0 that might be a divisor
    SMALL = 2  # all are from 1 to 7, and counts ascend, as the row pointers of a sparse matrix do
    BINARY = 3
    ZERO = 4


_SCALES: Final = (
    *(Scale.ODD, Scale.PAST_A_TILE, Scale.PAST_A_VECTOR, Scale.ODD),
    *(Scale.ROUND, Scale.ODD, Scale.ODD, Scale.PAST_A_VECTOR),
)
_AT_BOUNDS: Final = (Scale.LEAST, Scale.ONE, Scale.GREATEST)


@dataclass(frozen=True, eq=False)
class Trial:
    """`values` has one for each parameter, and is never written."""

    description: str
    signature: PrimFunc
    values: tuple[Argument, ...]
    sizes: Mapping[str, int]
    padding: int
    #: Whether sums of its floats may be exact.
    is_whole: bool

    @property
    def by_name(self) -> dict[str, Array]:
        """As `--inputs` takes them."""
        pairs = zip(self.signature.params, self.values, strict=True)
        return {param.name: np.asarray(value) for param, value in pairs if value is not None}

    @property
    def longest(self) -> int:
        """The greatest dimension or size."""
        return max(
            [*self.sizes.values(), *(n for it in self.values for n in np.asarray(it).shape)], default=1
        )

    def arguments(self, module: Module, func: PrimFunc) -> list[Argument]:
        """Fresh copies for `func`, which may have other names for its parameters, or take them flat."""
        given = {
            param.name: value if isinstance(param, Var) else _fitted(np.asarray(value), param)
            for param, value in zip(func.params, self.values, strict=True)
            if value is not None
        }
        lone = {it for buffer in func.buffers for it in buffer.shape}
        sizes = {
            var.name: self.sizes[var.name] for var in func.sizes if var.name in self.sizes and var not in lone
        }
        return random_arguments(module, func, given, sizes, padding=self.padding)


def _fitted(array: Array, param: Buffer) -> Array:
    if array.ndim == len(param.shape) + (param.dtype.lanes > 1):
        return array
    return array.reshape([int_value(extent) or -1 for extent in param.shape])


def signature_of(module: Module, entry: str) -> PrimFunc:
    func = module.by_name[entry]
    return func if isinstance(func, PrimFunc) else signature(as_called(module, func))


class Trials:
    def __init__(self, module: Module, entry: str, settings: Settings) -> None:
        self._module, self._entry, self._settings = module, entry, settings
        self._signature = func = signature_of(module, entry)
        main = module.by_name[entry]
        self.is_graph = not isinstance(main, PrimFunc)
        self._given = (
            settings.given
            if isinstance(main, PrimFunc)
            else as_leaves(as_called(module, main), settings.given)
        )
        self._fixed = self._given_sizes()
        in_shapes = variables(*[extent for buffer in func.buffers for extent in buffer.shape])
        self._open = [var for var in in_shapes if var.name not in self._fixed]
        drawn = [it for it in func.params if it.name not in self._given and it not in in_shapes]
        self._draws = any(it.dtype.kind != "handle" for it in drawn)
        self._draws_integers = any(it.dtype.is_int or it.dtype.is_bool for it in drawn)
        self._indices: dict[int, Indices] = {}

    def _given_sizes(self) -> dict[str, int]:
        func, given = self._signature, self._given
        scalars = {it.name: given[it.name] for it in func.params if isinstance(it, Var) and it.name in given}
        named = {**{name: it for name, it in scalars.items() if np.size(it) == 1}, **self._settings.sizes}
        names = [var for var in (*func.params, *func.sizes) if isinstance(var, Var) and var.dtype.is_int]
        sizes = Sizes({var: int(named[var.name]) for var in names if var.name in named})
        shapes = {
            it: check_elements(it, np.asarray(given[it.name])) for it in func.buffers if it.name in given
        }
        sizes.solve([each for buffer, shape in shapes.items() for each in shape_equations(buffer, shape)])
        return {**self._settings.sizes, **{var.name: int(value) for var, value in sizes.values.items()}}

    def check(self) -> None:
        """Refuses arguments and sizes of the user's that do not fit the function."""
        if self._given or self._settings.sizes:
            self._draw(0, Kind.WHOLE, self._sizes(Scale.ROUND), _Taming.SMALL)

    @property
    def typical_work(self) -> int:
        return work(self._module, self._entry, self._sizes(Scale.ODD))

    def plans(self, count: int | None) -> list[Plan]:
        """`count` of them, or else one for each kind of values and each bound of the sizes."""
        plans = [Plan(kind, scale) for kind, scale in zip(Kind, _SCALES, strict=True)] if self._draws else []
        if self._open:
            plans[3:3] = [Plan(Kind.RANDOM, scale) for scale in _AT_BOUNDS]
        if not plans:
            return [Plan(Kind.RANDOM, Scale.ODD)]
        return plans if count is None else list(islice(cycle(plans), count))

    def attempts(self, number: int, plan: Plan) -> Iterator[Trial]:
        """Sizes for which there are no arguments at all are passed over."""
        tamings = list(_Taming) if self._draws_integers else [_Taming.NONE]
        attempts = [(plan.scale, taming) for taming in tamings]
        if self._open and plan.scale not in _AT_BOUNDS:
            attempts[3:3] = [(scale, tamings[:3][-1]) for scale in (Scale.ROUND, Scale.ROUNDER)]
        for scale, taming in attempts:
            sizes = self._sizes(scale)
            if self._bytes(sizes) <= _MOST_BYTES:
                try:
                    yield self._draw(number, plan.kind, sizes, taming)
                except TircError:
                    continue

    def _sizes(self, scale: Scale) -> dict[str, int]:
        attrs = self._signature.attrs
        bounds = {
            var.name: (max(declared_bound(attrs, var, "lower") or 0, 0), declared_bound(attrs, var, "upper"))
            for var in self._open
        }
        sizes = {}
        for (name, (low, high)), size in zip(bounds.items(), cycle(scale.value), strict=False):
            size = size if size >= low else low + size
            sizes[name] = size if high is None else high if scale is Scale.GREATEST else min(size, high)
        while larger := [name for name, size in sizes.items() if size > max(bounds[name][0], 3)]:
            every = self._fixed | sizes
            if max(work(self._module, self._entry, every), self._bytes(every) // 8) <= _MOST_WORK:
                break
            name = max(larger, key=sizes.__getitem__)
            sizes[name] = max(sizes[name] // 2, bounds[name][0])
        return self._fixed | sizes

    def _bytes(self, sizes: Mapping[str, int]) -> int:
        total = 0
        for buffer in self._signature.buffers:
            known: dict[Var, int | float] = {
                var: sizes.get(var.name) or 1 for var in variables(*buffer.shape)
            }
            try:
                total += prod(evaluate(extent, known) for extent in buffer.shape) * buffer.dtype.bytes
            except TircError:
                continue
        return total

    def _draw(self, number: int, kind: Kind, sizes: Mapping[str, int], taming: _Taming) -> Trial:
        func, padding = self._signature, _PADDING * (number % 2)
        symbolic = max(min(sizes.values(), default=1), 1)
        if symbolic not in self._indices:
            self._indices[symbolic] = Indices(self._module, symbolic)

        def draw(param: Buffer | Var, shape: tuple[int, ...]) -> Array:
            generator = np.random.default_rng([self._settings.seed % 2**64, number, func.params.index(param)])
            array = self._values(param, shape, kind, taming, self._indices[symbolic], generator)
            if isinstance(param, Var) and param.dtype.is_int:
                low, high = [declared_bound(func.attrs, param, side) for side in ("lower", "upper")]
                array = array if low is None and high is None else np.clip(array, low, high)
            return np.asarray(array).astype(numpy_dtype(param.dtype), copy=False)

        args = random_arguments(self._module, func, self._given, sizes, draw=draw, padding=padding)
        bound = bind_arguments(self._module, func, args)
        shown = ", ".join(f"{var.name}={bound[var]}" for var in self._open)
        description = (kind.value if self._draws else "the given inputs") + (shown and f", with {shown}")
        is_whole = kind in (Kind.WHOLE, Kind.SPECIAL, Kind.ZEROS) or bool(self._given)
        return Trial(description, func, tuple(args), sizes, padding, is_whole)

    def _values(
        self,
        param: Buffer | Var,
        shape: tuple[int, ...],
        kind: Kind,
        taming: _Taming,
        indices: Indices,
        generator: values.Generator,
    ) -> Array:
        dtype, name = param.dtype, indices.name_of(self._entry, param)
        limit, counts = indices.limits.get(name), name in indices.counts
        if dtype.is_float:
            array = values.floats(Kind.WHOLE if counts else kind, dtype, shape, generator)
            is_weight = self.is_graph and kind is Kind.RANDOM and len(shape) > 1 and array.size > 0
            return array * _weight_scale(shape) if is_weight else array
        if taming >= _Taming.SMALL:
            last = min(
                {_Taming.SMALL: 7, _Taming.BINARY: 1}.get(taming, 0), (limit or 8) - 1, dtype.limits[1]
            )
            array = values.between(int(taming is _Taming.SMALL and last > 0), last, dtype, shape, generator)
            return np.sort(array) if counts and shape else array
        if limit is not None and (counts or taming or kind not in (Kind.EDGE, Kind.NEGATIVE, Kind.WHOLE)):
            return values.indices(limit, dtype, shape, generator)
        array = values.integers(kind, dtype, shape, generator)
        return np.where(array == 0, 1, array) if taming and dtype.is_int else array


def _weight_scale(shape: tuple[int, ...]) -> float:
    """Keeps the values in a deep network from growing or dying out, if this is one of its weights."""
    fan_in = max(shape) if len(shape) == 2 else prod(shape[1:])
    return min(sqrt(6 / fan_in), 1)
