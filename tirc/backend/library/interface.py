"""What the C function of a library takes: the entry's parameters, a graph's results, and then the sizes.

Whatever need not be passed is left out: constants, the sizes that those decide, the sizes of results, the
offset of a buffer (its pointer is to its first element), and a graph's shapes, which only hold sizes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final, Literal, NamedTuple

import numpy as np

from tirc.analysis.effects import written_params
from tirc.backend.arguments import scalar_value
from tirc.backend.library.weights import Weights
from tirc.backend.llvm.launcher import Launching
from tirc.backend.numbers import Array
from tirc.backend.sizes import Sizes, shape_equations
from tirc.errors import TircError
from tirc.ir import Buffer, Const, Expr, Module, PrimFunc, Var
from tirc.ir.build import binary
from tirc.ir.graph import Graph, Leaf, Shape, leaves
from tirc.ir.graph_types import leaves_of, parameter_types, type_of
from tirc.ir.rewrite import substitute
from tirc.ir.walk import buffers_used, variables

Role = Literal["read", "written", "result", "found", "scalar", "size"]


class Parameter(NamedTuple):
    """The array that is `found` receives the sizes that only the run decides."""

    node: Buffer | Var
    role: Role
    shape: tuple[Expr, ...] = ()


class Interface:
    """`constants` are the values of the entry's last parameters, one for each leaf."""

    def __init__(self, module: Module, entry: PrimFunc | Graph, constants: Sequence[object] = ()) -> None:
        self.entry: Final = entry
        #: The variables that are not passed, in terms of those that are.
        self.derived: Final[dict[Var, Expr]] = {}
        self.constants: Final[dict[Buffer, Array]] = {}
        #: Of a graph: the type of each part of its result, and the sizes that the run finds.
        self.results: list[Leaf] = []
        self.found: list[Var] = []
        self._results: dict[Buffer, Parameter] = {}
        self._shapes: set[Buffer | Var] = set()
        self.func: Final = entry if isinstance(entry, PrimFunc) else self._launcher(module, entry)
        self.module: Final = (
            module
            if entry is self.func
            else replace(module, functions=(*module.functions, self.func), graphs=())
        )
        self.written: Final = written_params(self.module, self.func)
        self._bind(constants)
        used = buffers_used(self.func.body)  # the others only give sizes
        self.weights: Final = Weights(
            {it: array for it, array in self.constants.items() if it in used and it not in self.written}
        )
        self._zero_offsets()
        for buffer, result in self._results.items():
            for declared, extent in zip(buffer.shape, result.shape, strict=True):
                if isinstance(declared, Var):
                    self.derived[declared] = binary("max", self.outside(extent), 0)
        omitted = {*self.derived, *self.constants, *self._shapes}
        self.parameters: Final = [
            self._parameter(node) for node in (*self.func.params, *self.func.sizes) if node not in omitted
        ]

    @property
    def integers(self) -> list[Var]:
        """The parameters on which the size of the arena may depend."""
        return [it.node for it in self.parameters if isinstance(it.node, Var) and it.node.dtype.is_int]

    def outside(self, expr: Expr) -> Expr:
        """An expression of the function's sizes, in those that the caller passes."""
        return substitute(expr, self.derived)

    def _launcher(self, module: Module, graph: Graph) -> PrimFunc:
        launching, types = Launching(module, graph), leaves(parameter_types(graph))
        inputs, outputs = launching.func.params[: len(types)], launching.func.buffers
        self._shapes = {it for it, type_ in zip(inputs, types, strict=True) if isinstance(type_, Shape)}
        self.results, self.found = leaves_of(type_of(graph.result)), launching.late
        if self.found:
            *_, found = outputs
            self._results[found] = Parameter(found, "found", found.shape)
        fresh = [it for it in outputs if it not in inputs]
        for buffer, shape in zip(fresh, launching.shapes.values(), strict=False):
            self._results[buffer] = Parameter(buffer, "result", shape)
        return launching.func

    def _bind(self, constants: Sequence[object]) -> None:
        inputs = [it for it in self.func.params if it not in self._results]
        scalars: dict[Var, int | float] = {}
        for param, value in zip(inputs[len(inputs) - len(constants) :], constants, strict=True):
            if isinstance(param, Var):
                scalars[param] = scalar_value(param, value)
            else:
                self.constants[param] = np.asarray(value)
        sizes = Sizes(scalars)
        sizes.solve(
            [it for buffer, array in self.constants.items() for it in shape_equations(buffer, array.shape)]
        )
        values = sizes.finish(replace(self.func, params=()))
        self.derived.update((var, Const(value, var.dtype)) for var, value in values.items())

    def _zero_offsets(self) -> None:
        buffers = self.func.buffers
        elsewhere = variables(*(expr for it in buffers for expr in (*it.shape, *it.strides)))
        for var in variables(*(it.offset for it in buffers if it.offset is not None)):
            if var not in elsewhere and var not in self.func.params:
                self.derived[var] = Const(0, var.dtype)

    def _parameter(self, node: Buffer | Var) -> Parameter:
        if isinstance(node, Var):
            if node.dtype.lanes > 1:
                message = f"{node.name} is a vector, which a C function cannot take"
                raise TircError(message, node.span, hint="take a buffer instead")
            return Parameter(node, "scalar" if node in self.func.params else "size")
        own = self._results.get(
            node, Parameter(node, "written" if node in self.written else "read", node.shape)
        )
        return own._replace(shape=tuple(map(self.outside, own.shape)))
