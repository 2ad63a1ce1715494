"""Calling a graph function from Python: its arguments and constants in, and new arrays out.

A tensor is a NumPy array, a shape is a tuple of integers, a scalar is a number, and a tuple is a tuple.
The back ends see the leaves of the arguments, as `signature` lists them, and give those of the result.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import index

import numpy as np

from tirc.analysis.graph.sizes import leaf_types, signature
from tirc.backend.arguments import check_elements, scalar_value
from tirc.backend.constants import arrays_in_one_block
from tirc.backend.numbers import Array, numpy_dtype
from tirc.backend.sizes import Sizes, evaluate, shape_equations
from tirc.errors import TircError, suggest
from tirc.ir import Buffer, Const, Expr, Var
from tirc.ir.graph import Graph, Shape, Tensor, Type, Value, leaves
from tirc.ir.graph_types import describe, parameter_types, shaped_like, type_of

__all__ = ["Model", "as_leaves", "by_parameter", "constant_leaves", "scalar_of", "signature"]


class Model:
    """It may be called from several threads at once. `constants` are left out of the call.

    They are copied, unless the back end says that it does that itself.
    """

    def __init__(
        self, graph: Graph, constants: Mapping[str, object] | None = None, *, copy: bool = True
    ) -> None:
        self.graph = graph
        self.signature = signature(graph)
        self._type = type_of(graph.result)
        fixed = constant_leaves(graph, constants or {})
        self._open = [param for param in graph.params if param not in fixed]
        #: The leaves of all the arguments, and the positions of those that each call gives.
        self._leaves: list[object] = []
        self.open_leaves: list[int] = []
        for param in graph.params:
            start, count = len(self._leaves), len(leaves(param.type))
            self._leaves += map(_copied, fixed[param]) if copy and param in fixed else [None] * count
            self.open_leaves += () if param in fixed else range(start, start + count)

    def __repr__(self) -> str:
        return f"<compiled graph function {self._call_text}>"

    @property
    def _call_text(self) -> str:
        return f"{self.graph.name}({', '.join(param.name for param in self._open)})"

    def __call__(self, *args: object) -> object:
        if len(args) != len(self._open):
            count = f"{len(self._open)} argument{'s' * (len(self._open) != 1)}"
            raise TircError(f"{self._call_text} takes {count}, not {len(args)}", self.graph.span)
        flat: list[object] = []
        for param, arg in zip(self._open, args, strict=True):
            if type(arg) is np.ndarray and type(param.type) is Tensor:
                flat.append(arg)
            else:
                flat += _flatten(param, param.type, arg)
        return shaped_like(self._type, self._run_open(flat))

    def _run_open(self, args: list[object]) -> list[object]:
        flat = self._leaves.copy()
        for at, arg in zip(self.open_leaves, args, strict=True):
            flat[at] = arg
        return self.run(flat)

    def run(self, args: Sequence[object]) -> list[object]:
        """From the leaves of all the arguments, the constants' own among them, to those of the result."""
        raise NotImplementedError


def constant_leaves(graph: Graph, constants: Mapping[str, object]) -> dict[Value, list[object]]:
    """The leaves of each parameter that `constants` names. They are checked, but not copied."""
    names = dict.fromkeys(param.name for param in graph.params)
    for name in constants:
        if name not in names:
            hint = suggest(str(name), names) or f"its parameters are {', '.join(names) or 'none'}"
            raise TircError(f"{graph.name} has no parameter {name}", graph.span, hint=hint)
    params = tuple(param for param in graph.params if param.name in constants)
    found = {param: list(_flatten(param, param.type, constants[param.name])) for param in params}
    sizes, flat = Sizes({}), [leaf for own in found.values() for leaf in own]
    for param, leaf in zip(signature(replace(graph, params=params)).params, flat, strict=True):
        if isinstance(param, Buffer):
            if not isinstance(leaf, np.ndarray):
                message = f"the constant {param.name} must be a NumPy array, not a {type(leaf).__name__}"
                raise TircError(message, param.span)
            sizes.solve(list(shape_equations(param, check_elements(param, leaf))))
    return found


def by_parameter(graph: Graph, given: Mapping[str, Array]) -> dict[str, object]:
    """Constants from a file, with the items of each tuple put together."""
    names = {param: list(leaf_types(param)) for param in graph.params}
    return {
        param.name: shaped_like(param.type, [given[name] for name in own])
        for param, own in names.items()
        if own and own[0] in given
    }


def _copied(leaf: object) -> object:
    if not isinstance(leaf, np.ndarray):
        return leaf
    (copy,) = arrays_in_one_block([(leaf.shape, leaf.dtype)])
    copy[...] = leaf
    return copy


def _flatten(param: Value, type_: Type, arg: object) -> Iterator[object]:
    if isinstance(type_, tuple):
        if not isinstance(arg, tuple | list) or len(arg) != len(type_):
            raise TircError(f"{param.name} takes the tuple {describe(param.type)}", param.span)
        for item, part in zip(type_, arg, strict=True):
            yield from _flatten(param, item, part)
    elif isinstance(type_, Shape):
        try:
            if not isinstance(arg, tuple | list | np.ndarray) or len(arg) != len(type_.sizes):
                raise ValueError
            yield np.empty((*map(index, arg), 0), np.uint8)
        except (TypeError, ValueError):
            raise TircError(f"{param.name} takes {len(type_.sizes)} sizes, as a tuple", param.span) from None
    else:
        yield np.asarray(arg) if isinstance(type_, Tensor) and isinstance(arg, np.generic) else arg


def as_leaves(graph: Graph, given: Mapping[str, Array | float]) -> dict[str, Array | float]:
    """Arguments from the command line, by the names of `signature`: a number for a tensor of no
    dimensions takes its type, and a shape is an array of its sizes.
    """
    flat = dict(given)
    for type_, param in zip(leaves(parameter_types(graph)), signature(graph).params, strict=True):
        value = given.get(param.name)
        if isinstance(type_, Shape) and value is not None:
            (flat[param.name],) = _flatten(Value(param.name, type_, param.span), type_, value)  # type: ignore[assignment]
        elif isinstance(type_, Tensor) and isinstance(value, int | float):
            number = scalar_value(Var(param.name, param.dtype, param.span), value)
            flat[param.name] = np.array(number, numpy_dtype(param.dtype))
    return flat


def scalar_of(expr: Expr, values: Mapping[Var, int | float]) -> int | float:
    """The value of one of a graph's scalars."""
    value = (
        expr.value
        if isinstance(expr, Const)
        else values[expr]
        if isinstance(expr, Var)
        else evaluate(expr, values)
    )
    return bool(value) if expr.dtype.is_bool else value
