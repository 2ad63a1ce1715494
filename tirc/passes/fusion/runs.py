"""A graph's bindings into networks, and the new kernels' calls back into bindings.

A *run* ends at a binding across which no call may move: one that writes a tensor that exists already,
reaches outside the program, branches, or binds a size. Within a run, a call that cannot be lifted keeps its
place, and each new call is made just before the first binding that needs it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Final

from tirc import progress
from tirc.analysis.graph.calls import Passing, fresh_outputs, pair_up
from tirc.analysis.graph.sizes import GraphSizes
from tirc.analysis.scope import declared_bound
from tirc.arith import Facts
from tirc.ir import INT64, Buffer, Const, Var
from tirc.ir.graph import (
    Alias,
    Atom,
    Binding,
    Branch,
    CallOut,
    Constant,
    Graph,
    Operand,
    Reshape,
    ShapeOf,
    Steps,
    Tensor,
    Tree,
    Value,
    atoms,
    bindings,
    in_order,
    leaves,
    resolve,
    values_in,
)
from tirc.ir.graph_types import is_named, leaves_of, named_sizes, shaped_like, sizes_of, type_of
from tirc.ir.walk import expressions, is_effect, variables
from tirc.passes.auto.policy import scheduled_blocks
from tirc.passes.base import Context
from tirc.passes.fusion.kernels import Fused, Writer
from tirc.passes.fusion.lifting import definitions, pieces
from tirc.passes.fusion.network import Network
from tirc.passes.graph.base import GraphPass, Kernels, is_planned, with_body

#: A kernel is named after at most this many of those that it comes from.
_NAMED: Final = 4


@dataclass(frozen=True)
class Fuser(GraphPass):
    name = "fuse-calls"
    needs = ("remove-dataflow", "inline-calls")
    tile: bool

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        if is_planned(graph):
            return graph
        return with_body(graph, _Graph(graph, kernels, context, self.tile).fused(graph.body))


class _Graph:
    """What the runs of one graph share."""

    def __init__(self, graph: Graph, kernels: Kernels, context: Context, tile: bool) -> None:
        self.graph, self.kernels, self.context = graph, kernels, context
        self.hardware = context.hardware if tile else None
        self.demands, self.sizes = GraphSizes(graph), Facts()
        for var in named_sizes(graph):
            if var.dtype is INT64 and self.demands.facts.nonnegative(self.demands.facts.index(var)):
                upper = declared_bound(graph.attrs, var, "upper")
                self.sizes = self.sizes.size(var, 0, INT64.limits[1] if upper is None else upper)
        scheduled = scheduled_blocks(context)
        self.definitions = cache(lambda kernel: definitions(kernel, scheduled))
        self.is_pure = cache(lambda kernel: not any(map(is_effect, expressions(kernel.body))))
        is_entry = bool(context.constants) and kernels.module.main(context.entry) is graph
        self.constants = {it for it in graph.params if is_entry and it.name in context.constants}
        #: The bindings that mention each value. None is a result.
        self.users: dict[Value, list[Binding | None]] = {}
        for value in values_in(graph.result):
            self.users.setdefault(value, []).append(None)
        for binding in bindings(graph.body):
            arms = binding.arms if isinstance(binding, Branch) else ()
            for value in values_in((*binding.args, *(arm.result for arm in arms))):
                self.users.setdefault(value, []).append(binding)

    def fused(self, body: Steps) -> tuple[Binding, ...]:
        result: list[Binding] = []
        run: list[Binding] = []
        for binding in in_order(body):
            if self._may_cross(binding):
                run.append(binding)
                continue
            if isinstance(binding, Branch):
                then, otherwise = (replace(arm, body=self.fused(arm.body)) for arm in binding.arms)
                binding = replace(binding, arms=(then, otherwise))
            result += *_Run(self, run).bindings(), binding
            run = []
        return *result, *_Run(self, run).bindings()

    def is_constant(self, operand: Operand) -> bool:
        """Not if a size is symbolic, since a packed copy would read it even where it is empty."""
        is_known = bool(self.constants) and self.constants.issuperset(values_in(operand))
        return is_known and _has_fixed_sizes(operand)

    def note_if_constant(self, binding: Binding) -> None:
        if self.is_constant(binding.args) and _has_fixed_sizes(binding.value):
            self.constants.add(binding.value)

    def _may_cross(self, binding: Binding) -> bool:
        if isinstance(binding, CallOut) and not binding.extern and not binding.inplace:
            return self.is_pure(self.kernels.module.entry(binding.callee))
        return isinstance(binding, Alias | Reshape | ShapeOf)


class _Run:
    def __init__(self, whole: _Graph, run: Sequence[Binding]) -> None:
        self._whole, self._run, self._net = whole, run, Network(whole.sizes)
        #: The tensors of the values that lifted bindings give.
        self._lifted: dict[Value, Tree[Buffer]] = {}
        self._inputs: dict[Operand, Buffer] = {}
        #: What stands for a tensor in the graph, once it is bound.
        self._operands: dict[Buffer, Operand] = {}
        self._names: dict[Buffer, Value] = {}
        self._steps: list[Binding] = []
        self._position = {binding: at for at, binding in enumerate(run)}

    def bindings(self) -> Sequence[Binding]:
        whole, net = self._whole, self._net
        kept = []
        for binding in self._run:
            if not self._lift(binding):
                kept.append(binding)
            whole.note_if_constant(binding)
        if not self._lifted:
            return self._run
        gone = set(self._run).difference(kept)
        wanted = [it for it in self._lifted if not gone.issuperset(whole.users.get(it, ()))]
        net.pinned = {tensor for value in wanted for tensor in leaves(self._lifted[value])}
        for tensor in list(net.formulas):
            net.release(tensor)
        if whole.constants:
            net.spread_constants()
        self._writer = Writer(net, whole.hardware, whole.graph.attrs)
        for binding in kept:
            self._bind(values_in(binding.args))
            self._steps.append(binding)
        self._bind(wanted)
        return self._steps

    def _lift(self, binding: Binding) -> bool:
        if isinstance(binding, Alias):
            named = atoms(binding.args)
            is_own = any(it in self._lifted for it in named) and all(
                it in self._lifted or isinstance(type_of(it), Tensor) for it in named
            )
            if is_own:
                self._lifted[binding.value] = self._tensors(binding.args[0])
            return is_own
        return isinstance(binding, CallOut) and self._lift_call(binding)

    def _tensors(self, operand: Operand) -> Tree[Buffer]:
        def meaning(atom: Atom) -> Tree[Buffer]:
            return (
                self._lifted[atom] if isinstance(atom, Value) and atom in self._lifted else self._input(atom)
            )

        return resolve(operand, meaning)

    def _lift_call(self, call: CallOut) -> bool:
        whole, kernel = self._whole, self._whole.kernels.module.entry(call.callee)
        found, fresh = whole.definitions(kernel), fresh_outputs(call)
        sizes = sizes_of(type_of((*call.args, call.value)))
        if found is None or not is_named(*sizes) or not variables(*sizes).keys() <= whole.sizes.sizes:
            return False
        given = pair_up(kernel, call, (*call.args, *fresh))
        passing = Passing(kernel, given)
        scalars = (*kernel.sizes, *(it for it in kernel.params if isinstance(it, Var)))
        are_known = all(_fits(it, passing, whole.sizes) for it in scalars)
        if not are_known or not passing.surely_fits(whole.demands):
            return False
        outputs = {value: _buffer(value.name, value) for value in fresh}
        tensors = {
            param: outputs[it] if isinstance(it, Value) and it in outputs else self._source(it)
            for param, it in given.items()
            if isinstance(param, Buffer)
        }
        new = pieces(
            found,
            passing,
            tensors,
            call,
            outputs.values(),
            whole.sizes,
            strict_float=whole.context.strict_float,
        )
        for piece in new or ():
            self._net.define(piece.tensor, (piece,))
        if new is not None:
            self._lifted[call.value] = shaped_like(call.value.type, outputs.values())
            self._names |= {tensor: value for value, tensor in outputs.items()}
        return new is not None

    def _source(self, operand: Operand) -> Buffer | Const:
        if isinstance(operand, Constant) and not operand.value.exact:
            return operand.value
        if any(it in self._lifted for it in values_in(operand)):
            (tensor,) = leaves(self._tensors(operand))
            return tensor
        return self._input(operand)

    def _input(self, operand: Operand) -> Buffer:
        if operand not in self._inputs:
            values = values_in(operand)
            tensor = self._inputs[operand] = _buffer(values[0].name if values else "constant", operand)
            self._operands[tensor] = operand
            if self._whole.is_constant(operand):
                self._net.constants.add(tensor)
        return self._inputs[operand]

    def _bind(self, values: Iterable[Value]) -> None:
        """Makes the calls that `values` need."""
        for value in values:
            if (tensors := self._lifted.pop(value, None)) is not None:
                operand = shaped_like(value.type, [self._operand(it) for it in leaves(tensors)])
                if operand is not value:
                    self._steps.append(Alias(value, (operand,), value.span))

    def _operand(self, tensor: Buffer) -> Operand:
        if tensor not in self._operands:
            progress.subject(tensor.name)
            fused = self._writer.kernel(tensor)
            args = [self._operand(it) for it in fused.inputs]
            type_ = Tensor(tensor.shape, tensor.dtype)
            value = self._names.get(tensor) or Value(tensor.name, type_, tensor.span)
            self._steps.append(self._call(value, fused, args))
            self._operands[tensor] = value
        return self._operands[tensor]

    def _call(self, value: Value, fused: Fused, args: list[Operand]) -> Binding:
        calls = sorted((it for it in fused.calls if isinstance(it, CallOut)), key=self._position.__getitem__)
        if not fused.is_tiled and [(it.value, set(it.args)) for it in calls] == [(value, set(args))]:
            return calls[0]  # nothing was fused into it
        names = list(dict.fromkeys(call.callee for call in calls))
        kernel = replace(fused.kernel, name="_".join(("fused", *names[:_NAMED])) if calls else "pack")
        span = calls[-1].span if calls else value.span
        return CallOut(value, (*args, *fused.sizes), span, self._whole.kernels.introduce(kernel).name)


def _has_fixed_sizes(operand: Operand) -> bool:
    return not variables(*sizes_of(type_of(operand)))


def _buffer(name: str, operand: Operand) -> Buffer:
    (type_,) = leaves_of(type_of(operand))
    assert isinstance(type_, Tensor)
    return Buffer(name, type_.dtype, type_.shape, span=operand.span if isinstance(operand, Value) else None)


def _fits(var: Var, passing: Passing, sizes: Facts) -> bool:
    """Whether a kernel's size or scalar is one of the graph's, and its type holds that."""
    return var in passing.values and var.dtype.is_index and sizes.fits(sizes.index(passing.values[var]), var)
