"""A graph's call of a kernel: which argument each parameter gets, whether it fits, and what is done to it.

Tensors go to the buffers and handles in order, and scalars to the other parameters in order, so it makes
no difference whether a kernel's sizes come before its outputs or after them.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tirc.analysis.effects import written_params
from tirc.analysis.graph.sizes import Demand, GraphSizes, bounds_on
from tirc.analysis.timeline import Timeline, timelines_of
from tirc.errors import TircError, note
from tirc.ir import HANDLE, Buffer, Expr, Module, PrimFunc, Var
from tirc.ir.build import binary, widen
from tirc.ir.graph import CallOut, Invoke, Operand, Tensor, Value
from tirc.ir.graph_types import describe, describe_size, outputs_of, sizes_of, type_of, with_sizes
from tirc.ir.walk import variables

Parameter = Buffer | Var


class Effects(NamedTuple):
    """What a kernel does through its parameters."""

    stored: frozenset[Parameter]  # by a statement of its own
    written: frozenset[Parameter]  # those, and whatever a call may write
    escaped: frozenset[Parameter]  # any later extern call may read and write them
    calls_out: bool


_EFFECTS: WeakKeyDictionary[PrimFunc, Effects] = WeakKeyDictionary()


def effects_of(module: Module, kernel: PrimFunc) -> Effects:
    if kernel not in _EFFECTS:
        own, params = Timeline(kernel, timelines_of(module)), kernel.params
        stored = frozenset(it for it in params if any(use.stores for use in own.uses.get(it, ())))
        written = stored | written_params(module, kernel) | {it for it in params if it.dtype is HANDLE}
        _EFFECTS[kernel] = Effects(stored, written, frozenset(own.escapes.keys() & params), bool(own.outside))
    return _EFFECTS[kernel]


def fresh_outputs(call: CallOut) -> list[Value]:
    """A value for each output that is not computed in place. Output 0 of several, `t`, is `t_0`."""
    if isinstance(call.value.type, Tensor):
        return [] if call.inplace and call.inplace[0] >= 0 else [call.value]
    return [
        Value(f"{call.value.name}_{index}", output, call.value.span)
        for index, output in enumerate(outputs_of(call))
        if not call.inplace or call.inplace[index] < 0
    ]


def pair_up(kernel: PrimFunc, call: CallOut | Invoke, args: Sequence[Operand]) -> dict[Parameter, Operand]:
    """The argument of each parameter, in the order of the parameters."""
    given: dict[Parameter, Operand] = {}
    for kind, is_tensor in (("tensor", True), ("scalar", False)):
        params = [it for it in kernel.params if (isinstance(it, Buffer) or it.dtype is HANDLE) == is_tensor]
        own = [it for it in args if isinstance(type_of(it), Tensor) == is_tensor]
        if len(params) != len(own):
            counted = ", outputs included" if is_tensor and isinstance(call, CallOut) else ""
            count = f"{len(params)} {kind}{'s' * (len(params) != 1)}"
            raise TircError(
                f"{kernel.name} takes {count}, not {len(own)}{counted}",
                call.span,
                notes=[note(f"{kernel.name} is defined here", kernel.span)],
            )
        given.update(zip(params, own, strict=True))
    return {param: given[param] for param in kernel.params}


class Passing:
    """The sizes of a kernel in one call, in terms of the caller's."""

    def __init__(self, kernel: PrimFunc, given: dict[Parameter, Operand]) -> None:
        self._kernel = kernel
        self._types = {param: type_of(arg) for param, arg in given.items()}
        self.values: dict[Var, Expr] = {}
        for param, type_ in self._types.items():
            if isinstance(param, Var) and isinstance(type_, Expr) and type_.exact:
                self.values[param] = type_
        for _, declared, actual in self._dimensions():
            if isinstance(declared, Var):
                self.values.setdefault(declared, actual)

    def _dimensions(self) -> Iterator[tuple[Buffer, Expr, Expr]]:
        for param, type_ in self._types.items():
            if isinstance(param, Buffer) and isinstance(type_, Tensor):
                yield from ((param, *pair) for pair in zip(param.shape, type_.shape, strict=False))

    def outside(self, expr: Expr) -> Expr | None:
        """A size of the kernel as the caller would write it, if the arguments say it that directly."""
        if not (expr.exact and variables(expr).keys() <= self.values.keys()):
            return None
        return widen(with_sizes(expr, self.values))

    def misfit(self, param: Parameter) -> str:
        wanted = Tensor(param.shape, param.dtype) if isinstance(param, Buffer) else param
        given = describe(self._types[param])
        sizes = [var for var in variables(*sizes_of(wanted)) if var in self.values]
        values = "".join(f"; here {var.name} is {describe_size(self.values[var])}" for var in sizes)
        return f"{self._kernel.name} takes {describe(wanted)} as {param.name}, not {given}{values}"

    def wrong_kind(self) -> Parameter | None:
        """A parameter whose argument has another rank or type."""
        for param, type_ in self._types.items():
            if isinstance(param, Buffer) and isinstance(type_, Tensor):
                if param.dtype is not type_.dtype or len(param.shape) != len(type_.shape):
                    return param
            elif isinstance(type_, Expr) and (
                type_.dtype is HANDLE or param.dtype.lanes > 1 or type_.dtype.is_float > param.dtype.is_float
            ):
                return param
        return None

    def demands(self) -> Iterator[tuple[Parameter, Demand | None]]:
        """What the kernel asks of the sizes. None is something that only the running call can check."""
        for param, declared, actual in self._dimensions():
            if declared != actual and (value := self.outside(declared)) != actual:
                yield (
                    param,
                    None if value is None else Demand(binary("==", value, actual), self.misfit(param)),
                )
        for var, value in self.values.items():
            yield from ((var, demand) for demand in bounds_on(self._kernel, var, value))

    def surely_fits(self, sizes: GraphSizes) -> bool:
        is_plain = all(buffer.layout == buffer.shape for buffer in self._kernel.buffers)
        return is_plain and all(demand and sizes.decide(demand.condition) for _, demand in self.demands())
