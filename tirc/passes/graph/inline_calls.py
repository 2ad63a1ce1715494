"""Put the body of a graph function in the place of each call, so that one plan covers them all.

Where the arguments are not plainly of the parameters' types, or the callee bounds a size, an
`R.match_cast` makes the check that the call made. A private function that was called is dropped.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Final

from tirc.analysis.effects import called_by
from tirc.analysis.scope import declared_bound
from tirc.errors import TircError
from tirc.ir import AttrValue, Expr, Module, Var
from tirc.ir.build import widen
from tirc.ir.graph import (
    Alias,
    Arm,
    Binding,
    Branch,
    CallGraph,
    Graph,
    Item,
    MatchCast,
    Operand,
    Reshape,
    Shape,
    ShapeOf,
    Steps,
    Tensor,
    Type,
    Value,
    bindings,
    in_order,
)
from tirc.ir.graph_types import (
    branch_type,
    first_values,
    is_named,
    map_sizes,
    named_sizes,
    parameter_types,
    sizes_of,
    tensor_of,
    type_of,
    with_sizes,
)
from tirc.ir.rewrite import with_attr
from tirc.ir.walk import variables
from tirc.passes.base import Context
from tirc.passes.graph.base import GraphPass, left_in

MAX_BINDINGS: Final = 200_000
_SIDES: Final = ("lower", "upper")


@dataclass(frozen=True)
class InlineCalls(GraphPass):
    """Replace each call of a graph function with its body."""

    name = "inline-calls"
    needs = ("remove-dataflow",)

    def run_module(self, module: Module, context: Context) -> Module:
        return inlined(module)


def inlined(module: Module) -> Module:
    if not any("inline-calls" in left_in(graph) for graph in module.graphs):
        return module
    called, counts = called_by(module.graphs), dict[str, int]()
    by_name = {graph.name: graph for graph in module.graphs}

    def count(graph: Graph) -> int:
        if graph.name not in counts:
            steps = bindings(graph.body)
            counts[graph.name] = sum(
                [count(by_name[it.callee]) + 1 if isinstance(it, CallGraph) else 1 for it in steps]
            )
        if counts[graph.name] > MAX_BINDINGS:
            message = f"with its calls written out, {graph.name} has more than {MAX_BINDINGS:,} bindings"
            raise TircError(f"{message}, the most that tirc compiles", graph.span)
        return counts[graph.name]

    kept = [graph for graph in module.graphs if not (graph.private and graph.name in called)]
    if sum([count(graph) for graph in kept]) > MAX_BINDINGS:
        message = f"with their calls written out, the graphs have more than {MAX_BINDINGS:,} bindings"
        raise TircError(f"{message}, the most that tirc compiles", module.span, hint="choose one with --func")
    return replace(module, graphs=tuple(_Inliner(by_name, it).graph() if count(it) else it for it in kept))


class _Inliner:
    def __init__(self, graphs: Mapping[str, Graph], caller: Graph) -> None:
        self.graphs = graphs
        self._caller = caller
        self._attrs = caller.attrs
        self._names = {it.name for it in caller.params} | {var.name for var in named_sizes(caller)}
        for side in _SIDES:  # bounds go by name, so one that names no size must not come to name one
            bounds = dict(caller.attrs).get(f"tir_var_{side}_bound")
            self._names.update(bounds if isinstance(bounds, Mapping) else ())
        self._count = 0
        #: The sizes that have a value at the current place, as an ordered set.
        self.bound = variables(*sizes_of(parameter_types(caller)))

    def graph(self) -> Graph:
        caller, body = self._caller, list[Binding]()
        copy = _Copy(
            self, {param: param for param in caller.params}, {var: var for var in named_sizes(caller)}
        )
        copy.steps(caller.body, body)
        return replace(caller, body=tuple(body), result=copy.operand(caller.result), attrs=self._attrs)

    def own_size(self, var: Var, callee: Graph) -> Var:
        """A size of the caller's that stands for one of `callee`, with its bounds."""
        name = var.name
        while name in self._names:
            self._count += 1
            name = f"{var.name}_{self._count}"
        self._names.add(name)
        for side in _SIDES:
            if (bound := declared_bound(callee.attrs, var, side)) is not None:
                key = f"tir_var_{side}_bound"
                old = dict(self._attrs).get(key)
                bounds: dict[str, AttrValue] = {**(old if isinstance(old, Mapping) else {}), name: bound}
                self._attrs = with_attr(self._attrs, key, bounds)
        return Var(name, var.dtype, var.span)


class _Copy:
    """One copy of a function's body. Its types are worked out afresh, as they would be from the text."""

    def __init__(self, inliner: _Inliner, values: dict[Value, Operand], sizes: dict[Var, Expr]) -> None:
        self._inliner = inliner
        self._values = values
        self._sizes = sizes

    def _size(self, expr: Expr) -> Expr:
        return with_sizes(expr, self._sizes)

    def _type(self, type_: Type) -> Type:
        return map_sizes(type_, self._size)

    def operand(self, operand: Operand) -> Operand:
        match operand:
            case Value():
                return self._values[operand]
            case Item(whole, index):
                whole = self.operand(whole)
                return whole[index] if isinstance(whole, tuple) else Item(whole, index)
            case Shape(sizes):
                return Shape(tuple(map(self._size, sizes)))
            case Expr():
                return self._size(operand)
        return tuple([self.operand(item) for item in operand]) if isinstance(operand, tuple) else operand

    def steps(self, body: Steps, out: list[Binding]) -> None:
        for old in in_order(body):
            new = replace(old, args=tuple([self.operand(arg) for arg in old.args]))
            if isinstance(new, CallGraph):
                new = Alias(new.value, (self._call(new, out),), new.span)
            elif isinstance(new, Branch):
                new = replace(new, arms=(self._arm(new.arms[0]), self._arm(new.arms[1])))
            self._values[old.value] = self._emit(new, self._type_of(new), out)

    def _emit(self, binding: Binding, type_: Type, out: list[Binding]) -> Operand:
        """As in the text, a scalar or `()` that is only named again stands for itself."""
        is_literal = type_ == () or (isinstance(type_, Expr) and is_named(type_))
        if not (is_literal and isinstance(binding, Alias)):
            out.append(replace(binding, value=replace(binding.value, type=type_)))
            self._inliner.bound.update(variables(*sizes_of(type_)))
        return type_ if isinstance(type_, Expr) and is_literal else () if is_literal else out[-1].value

    def _type_of(self, binding: Binding) -> Type:
        match binding:
            case Alias(args=(operand,)):
                return type_of(operand)
            case ShapeOf(args=(operand,)):
                return Shape(tensor_of(operand).shape)
            case Reshape(args=(operand, shape)):
                return Tensor(tuple(sizes_of(type_of(shape))), tensor_of(operand).dtype)
            case Branch(arms=arms):
                return branch_type(arms, self._inliner.bound)
        return self._type(binding.value.type)

    def _arm(self, arm: Arm) -> Arm:
        bound, body = self._inliner.bound, list[Binding]()
        count = len(bound)
        self.steps(arm.body, body)
        while len(bound) > count:
            bound.popitem()
        return Arm(tuple(body), self.operand(arm.result), arm.span)

    def _call(self, call: CallGraph, out: list[Binding]) -> Operand:
        inliner = self._inliner
        callee = inliner.graphs[call.callee]
        sizes: dict[Var, Expr] = {}
        for var, value in first_values(parameter_types(callee), type_of(call.args)).items():
            is_bounded = any(declared_bound(callee.attrs, var, side) is not None for side in _SIDES)
            if not var.dtype.is_index or (is_named(value) and not is_bounded):
                sizes[var] = value
        sizes |= {var: inliner.own_size(var, callee) for var in named_sizes(callee) if var not in sizes}
        copy = _Copy(inliner, {}, sizes)
        for param, arg in zip(callee.params, call.args, strict=True):
            if (type_ := copy._type(param.type)) != type_of(arg):
                if isinstance(type_, Expr):  # only a shape can be cast to give a size its value
                    arg, type_ = Shape((widen(sizes_of(type_of(arg))[0]),)), Shape((type_,))
                arg = self._emit(MatchCast(param, (arg,), call.span), type_, out)
            copy._values[param] = arg
        copy.steps(callee.body, out)
        return copy.operand(callee.result)
