"""A compiled graph function. Python allocates the arrays of its result, and then makes one native call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np

from tirc.backend.arguments import bind_arguments
from tirc.backend.llvm.launcher import Launching
from tirc.backend.models import Model, scalar_of
from tirc.backend.numbers import Array, numpy_dtype
from tirc.backend.sizes import evaluate
from tirc.errors import TircError
from tirc.ir import Expr, Module, Var
from tirc.ir.graph import Graph, Leaf, Tensor
from tirc.ir.graph_types import leaves_of, sizes_of, type_of
from tirc.ir.rewrite import deep
from tirc.ir.walk import variables

#: For how many sets of sizes the shapes of the result are remembered.
_REMEMBERED: Final = 256


class _Sized(NamedTuple):
    values: Mapping[Var, int | float]
    shapes: list[tuple[int, ...]]


class NativeModel(Model):
    """`load` compiles a module's kernel of some name."""

    def __init__(
        self,
        module: Module,
        graph: Graph,
        load: Callable[[Module, str], Callable[..., object]],
        constants: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(graph, constants)
        with deep:
            launching = Launching(module, graph)
        self._module = replace(module, functions=(*module.functions, launching.func), graphs=())
        self._launch = load(self._module, graph.name)
        self._late, self._shapes = launching.late, list(launching.shapes.values())
        self._types = leaves_of(type_of(graph.result))
        self._dtypes = [numpy_dtype(it.dtype) for it in self._types if isinstance(it, Tensor)]
        self._is_direct = not self._late and len(self._dtypes) == len(self._types)
        #: The arguments on which the sizes of the result can depend.
        self._deciding: list[int] = []
        if variables(*sizes_of(tuple(self._types))):
            params = enumerate(self.signature.params)
            self._deciding = [at for at, it in params if isinstance(it, Var) or variables(*it.shape)]
        self._known: dict[object, _Sized] = {}

    def run(self, args: Sequence[object]) -> list[object]:
        key = tuple(
            [
                it.shape if isinstance(it := args[at], np.ndarray) and it.ndim else repr(it)
                for at in self._deciding
            ]
        )
        values, shapes = self._known.get(key) or self._find_sizes(key, args)
        try:
            arrays = list(map(np.empty, shapes, self._dtypes))
        except (MemoryError, ValueError):  # NumPy's answer to a size past the address space
            raise TircError("there is not enough memory for the result", self.graph.end) from None
        if self._is_direct:
            self._launch(*args, *arrays)
            return [*arrays]
        late = np.zeros(len(self._late), np.int64)
        self._launch(*args, *arrays, *([late] if self._late else []))
        values = {**values, **dict(zip(self._late, late.tolist(), strict=True))}
        return [_result(leaf, values, arrays) for leaf in self._types]

    def _find_sizes(self, key: object, args: Sequence[object]) -> _Sized:
        """A negative size gives an empty array, and the launcher then says where it arose."""
        values = bind_arguments(self._module, self.signature, args)
        with deep:
            shapes = [tuple(max(evaluate(expr, values), 0) for expr in shape) for shape in self._shapes]
        if len(self._known) >= _REMEMBERED:
            self._known.clear()
        self._known[key] = sized = _Sized(values, shapes)
        return sized


def _result(leaf: Leaf, values: Mapping[Var, int | float], arrays: list[Array]) -> object:
    """A tensor takes the first of `arrays`."""
    numbers = tuple(scalar_of(expr, values) for expr in sizes_of(leaf))
    if not isinstance(leaf, Tensor):
        return numbers[0] if isinstance(leaf, Expr) else numbers
    array, shape = arrays.pop(0), tuple(map(int, numbers))
    return array if array.shape == shape else np.ndarray(shape, array.dtype, array)
