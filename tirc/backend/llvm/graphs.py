"""A compiled graph function. Python allocates the arrays of its result, and then makes one native call.

Its constants are bound when it is made: those that a call still needs are copied, and the values that
depend only on them are computed, into one block of memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Final, NamedTuple

import numpy as np

from tirc.backend.arguments import bind_arguments
from tirc.backend.constants import arrays_in_one_block
from tirc.backend.llvm.loader import Image, load
from tirc.backend.models import Model, constant_leaves, scalar_of
from tirc.backend.numbers import Array, numpy_dtype
from tirc.backend.sizes import evaluate
from tirc.errors import TircError
from tirc.ir import Expr, Module, PrimFunc, Var
from tirc.ir.graph import Graph, Leaf, Tensor, Value, leaves
from tirc.ir.graph_types import leaves_of, sizes_of, type_of
from tirc.ir.rewrite import deep
from tirc.ir.walk import variables

#: For how many sets of sizes the shapes of the result are remembered.
_REMEMBERED: Final = 256


class GraphImage(NamedTuple):
    """A graph without its body, and its compiled launcher. `shapes` and `late` are those of `Launching`."""

    graph: Graph
    signature: PrimFunc
    launcher: Image
    shapes: tuple[tuple[Expr, ...], ...]
    late: tuple[Var, ...]


class ConstantsImage(NamedTuple):
    """The part of a model's `Stages` that binds its constants."""

    called: Graph
    fixed: tuple[Value, ...]
    folded: tuple[Value, ...]
    at_load: GraphImage | None


class ModelImage(NamedTuple):
    constants: ConstantsImage
    each_call: GraphImage

    @property
    def calls_externs(self) -> bool:
        return any(it and it.launcher.calls_externs for it in (self.constants.at_load, self.each_call))


class _Sized(NamedTuple):
    values: Mapping[Var, int | float]
    shapes: list[tuple[int, ...]]


class NativeModel(Model):
    """`constants` have the names for which `image` was compiled."""

    def __init__(self, image: ModelImage, constants: Mapping[str, object] | None = None) -> None:
        super().__init__(image.constants.called, constants, copy=False)
        fixed = fixed_values(image.constants, constants or {})
        self._fixed = [leaf for own in fixed.values() for leaf in own]
        self._launch = _Launch(image.each_call)

    def run(self, args: Sequence[object]) -> list[object]:
        return self._run_open([args[at] for at in self.open_leaves])

    def _run_open(self, args: list[object]) -> list[object]:
        return self._launch.run(args + self._fixed)


def fixed_values(image: ConstantsImage, constants: Mapping[str, object]) -> dict[Value, list[object]]:
    """The leaves of each of `image.fixed`, in memory of their own."""
    sources = constant_leaves(image.called, constants)
    try:
        if image.at_load is None:
            return _placed({it: sources[it] for it in image.fixed}, ())
        launch, by_name = _Launch(image.at_load), {param.name: own for param, own in sources.items()}
        args = [_read_only(leaf) for param in image.at_load.graph.params for leaf in by_name[param.name]]
        types = zip(launch.find_sizes(args).shapes, launch.dtypes, strict=True)
        for value in image.folded:  # stand-ins that take no memory
            own = islice(types, len(leaves(value.type)))
            sources[value] = [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in own]
        placed = _placed({it: sources[it] for it in (*image.fixed, *image.folded)}, image.folded)
    except MemoryError:
        raise TircError("there is not enough memory for the constants", image.called.span) from None
    launch.call(*args, *(leaf for value in image.folded for leaf in placed[value]))
    return {it: placed[it] for it in image.fixed}


def _read_only(leaf: object) -> object:
    """The caller's array as a kernel can read it, and none can write it."""
    if not isinstance(leaf, np.ndarray):
        return leaf
    view = np.require(np.asarray(leaf), requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view


def _placed(values: Mapping[Value, list[object]], unset: Sequence[Value]) -> dict[Value, list[object]]:
    """Copies of the arrays among `values`; for those of `unset`, only room."""
    arrays = [leaf for own in values.values() for leaf in own if isinstance(leaf, np.ndarray)]
    room, skipped = iter(arrays_in_one_block([(it.shape, it.dtype) for it in arrays])), set(unset)

    def moved(value: Value, leaf: object) -> object:
        if not isinstance(leaf, np.ndarray):
            return leaf
        array = next(room)
        if value not in skipped:
            array[...] = leaf
        return array

    return {value: [moved(value, leaf) for leaf in own] for value, own in values.items()}


class _Launch:
    """A loaded launcher."""

    def __init__(self, image: GraphImage) -> None:
        self.call = load(image.launcher)
        self._signature, self._end = image.signature, image.graph.end
        self._late, self._shapes = image.late, image.shapes
        self._types = leaves_of(type_of(image.graph.result))
        self.dtypes = [numpy_dtype(it.dtype) for it in self._types if isinstance(it, Tensor)]
        self._is_direct = not self._late and len(self.dtypes) == len(self._types)
        #: The arguments on which the sizes of the result can depend.
        self._deciding: list[int] = []
        if variables(*sizes_of(tuple(self._types))):
            params = enumerate(self._signature.params)
            self._deciding = [at for at, it in params if isinstance(it, Var) or variables(*it.shape)]
        self._known: dict[object, _Sized] = {}

    def run(self, args: Sequence[object]) -> list[object]:
        key = tuple(
            [
                it.shape if isinstance(it := args[at], np.ndarray) and it.ndim else repr(it)
                for at in self._deciding
            ]
        )
        values, shapes = self._known.get(key) or self._remember(key, args)
        try:
            arrays = list(map(np.empty, shapes, self.dtypes))
        except (MemoryError, ValueError):  # NumPy's answer to a size past the address space
            raise TircError("there is not enough memory for the result", self._end) from None
        if self._is_direct:
            self.call(*args, *arrays)
            return [*arrays]
        late = np.zeros(len(self._late), np.int64)
        self.call(*args, *arrays, *([late] if self._late else []))
        values = {**values, **dict(zip(self._late, late.tolist(), strict=True))}
        return [_result(leaf, values, arrays) for leaf in self._types]

    def find_sizes(self, args: Sequence[object]) -> _Sized:
        """A negative size gives an empty array, and the launcher then says where it arose."""
        values = bind_arguments(Module(()), self._signature, args)
        with deep:
            shapes = [tuple(max(evaluate(expr, values), 0) for expr in shape) for shape in self._shapes]
        return _Sized(values, shapes)

    def _remember(self, key: object, args: Sequence[object]) -> _Sized:
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[key] = sized = self.find_sizes(args)
        return sized


def _result(leaf: Leaf, values: Mapping[Var, int | float], arrays: list[Array]) -> object:
    """A tensor takes the first of `arrays`."""
    numbers = tuple(scalar_of(expr, values) for expr in sizes_of(leaf))
    if not isinstance(leaf, Tensor):
        return numbers[0] if isinstance(leaf, Expr) else numbers
    array, shape = arrays.pop(0), tuple(map(int, numbers))
    return array if array.shape == shape else np.ndarray(shape, array.dtype, array)
