"""The sizes of a graph function: what gives each its value, how large it can be, and what must hold of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final, NamedTuple

from tirc.analysis.arenas import BYTE
from tirc.analysis.scope import declared_bound, entry_facts
from tirc.arith import Facts, Linear, to_expr
from tirc.arith.algebra import evaluate
from tirc.ir import INT64, Buffer, Expr, PrimFunc, Var
from tirc.ir.build import binary, int_value, widen
from tirc.ir.graph import (
    AllocStorage,
    AllocTensor,
    Binding,
    Branch,
    CallOut,
    Graph,
    MatchCast,
    Part,
    Reshape,
    Shape,
    Storage,
    Tensor,
    Type,
    Value,
    bindings,
)
from tirc.ir.graph_types import (
    bytes_of,
    describe,
    describe_size,
    outputs_of,
    product,
    size,
    size_pairs,
    sizes_of,
    tensor_of,
    type_of,
)
from tirc.ir.rewrite import with_total_divisions

#: Memory is reserved for a bounded size only if that takes no more than this.
MAX_RESERVED: Final = 1 << 32
_TYPICAL: Final = 128


def leaf_types(param: Value) -> dict[str, Type]:
    """By name. Item 0 of a tuple `t` is `t_0`."""

    def named(name: str, type_: Type) -> Iterator[tuple[str, Type]]:
        if isinstance(type_, tuple):
            for index, item in enumerate(type_):
                yield from named(f"{name}_{index}", item)
        else:
            yield name, type_

    return dict(named(param.name, param.type))


def signature(graph: Graph) -> PrimFunc:
    """An empty kernel with a parameter for each leaf of the graph's.

    A shape is a buffer of those sizes and then 0, which holds nothing.
    """

    def params(name: str, type_: Type, owner: Value) -> Iterator[Buffer | Var]:
        if isinstance(type_, Tensor):
            yield Buffer(name, type_.dtype, type_.shape, span=owner.span)
        elif isinstance(type_, Shape):
            yield Buffer(name, BYTE, (*type_.sizes, size(0)), span=owner.span)
        elif isinstance(type_, Var):
            yield type_

    flat = tuple(
        leaf for it in graph.params for named in leaf_types(it).items() for leaf in params(*named, it)
    )
    return PrimFunc(graph.name, flat, (), graph.attrs, span=graph.span)


class Demand(NamedTuple):
    """A condition on sizes, and what is wrong if it does not hold."""

    condition: Expr
    message: str


def demands(binding: Binding, graph: Graph) -> Iterator[Demand]:
    """What must hold once `binding` has bound its sizes, apart from what a kernel asks of its arguments."""
    type_ = binding.value.type
    if isinstance(binding, CallOut | AllocTensor | AllocStorage | Reshape | Part):
        for expr in sizes_of(type_):
            if int_value(expr) is None:
                yield Demand(binary(">=", expr, 0), f"the size {describe_size(expr)} is negative")
    match binding, type_:
        case MatchCast(args=(operand,)), _:
            for var, value in size_pairs(type_, type_of(operand)):
                yield from bounds_on(graph, var, value) if isinstance(var, Var) else ()
            yield from _agreement(type_, type_of(operand))
        case CallOut(inplace=indices), _:
            for index, output in zip(indices, outputs_of(binding), strict=False):
                yield from _agreement(output, type_of(binding.args[index])) if index >= 0 else ()
        case Reshape(args=(operand, _)), Tensor():
            old = tensor_of(operand)
            message = f"{describe(old)} cannot become {describe(type_)}: the numbers of elements differ"
            yield Demand(binary("==", product(old.shape), product(type_.shape)), message)
        case Part(args=(operand, Expr() as offset)) | AllocTensor(args=(operand, Expr() as offset)), Tensor():
            whole = type_of(operand)
            room = whole.size if isinstance(whole, Storage) else bytes_of(tensor_of(operand))
            place, width = f"{describe(type_)} at byte {describe_size(offset)}", type_.dtype.bytes
            fits = binary("<=", binary("+", offset, bytes_of(type_)), room)
            for condition in (binary(">=", offset, 0), fits):
                yield Demand(condition, f"{place} does not lie within {describe_size(room)} bytes")
            yield Demand(
                binary("==", binary("%", offset, width), 0), f"{place} is not aligned to its elements"
            )


def _agreement(declared: Type, actual: Type) -> Iterator[Demand]:
    for a, b in size_pairs(declared, actual):
        if a != b and a.exact and b.exact:
            yield Demand(binary("==", a, b), f"the value is {describe(actual)}, not {describe(declared)}")


def bounds_on(func: Graph | PrimFunc, var: Var, value: Expr) -> Iterator[Demand]:
    """What the bounds that `func` declares for `var` ask of its `value`."""
    for side in ("lower", "upper"):
        if (bound := declared_bound(func.attrs, var, side)) is not None and value.dtype.is_int:
            message = f"{var.name} is {describe_size(value)}, past its declared {side} bound of {bound}"
            yield Demand(binary(">=" if side == "lower" else "<=", widen(value), size(bound)), message)


class GraphSizes:
    """Facts that hold throughout a graph that calls no other. They take no demand for granted."""

    def __init__(self, graph: Graph) -> None:
        self.signature = signature(graph)
        self.entry = entry_facts(self.signature)
        self.facts: Facts = self.entry
        #: The sizes that each binding binds, with their values: one for each arm, if it is a branch.
        self.bound: dict[Binding, dict[Var, list[Expr]]] = {}
        self._local: set[Var] = set()
        known = {*self.signature.sizes, *self.signature.params}
        for binding in bindings(graph.body):
            if isinstance(binding, MatchCast | Branch):
                sources = (
                    [arm.result for arm in binding.arms] if isinstance(binding, Branch) else binding.args
                )
                self.bound[binding] = own = {}
                for var, *values in zip(
                    *map(sizes_of, (binding.value.type, *map(type_of, sources))), strict=True
                ):
                    if isinstance(var, Var) and var not in known:
                        known.add(var)
                        own[var] = values
                        self._bind(var, values, declared_bound(graph.attrs, var, "upper"))

    def _bind(self, var: Var, values: list[Expr], bound: int | None) -> None:
        facts = self.facts
        if len(values) == 1 and bound is None:
            self.facts = facts.let(var, values[0], exact=True)
        else:
            forms = [facts.index(value) for value in values]
            high = facts.extreme("max", forms[0], forms[-1])
            high = high if bound is None else facts.extreme("min", high, Linear(bound))
            self.facts = facts.declare(var, Linear(min(map(facts.lower, (*forms, high)))), high, full=False)
        self._local.add(var)

    def most(self, expr: Expr) -> Linear:
        """No less than `expr` or 0, in terms of the sizes of the parameters."""
        if (value := int_value(expr)) is not None:
            return Linear(max(value, 0))
        form = self.facts.index(expr)
        form = self.facts.greatest(form, self._local) if self._local else form
        return self.entry.extreme("max", form, Linear(0))

    def reserved(self, expr: Expr) -> Linear:
        """`most` of a number of bytes, as a constant if the declared bounds make that small enough."""
        form = self.most(expr)
        bound = (
            min(self.entry.upper(form), max(self.facts.upper(self.facts.index(expr)), 0))
            if form.terms
            else None
        )
        return form if bound is None or bound > MAX_RESERVED else Linear(bound)

    def typical(self, form: Linear) -> int:
        """A form in the sizes of the parameters at some ordinary sizes, to choose between plans by."""
        if form.value is not None:
            return form.value
        ranges = {var: self.entry.interval(var) for var in self.entry.sizes}
        value = evaluate(form, {var: min(max(_TYPICAL, low), high) for var, (low, high) in ranges.items()})
        return _TYPICAL if value is None else max(value, 0)

    def expr(self, form: Linear) -> Expr:
        """A size or an offset, to be worked out at the start, whichever arms then run."""
        return widen(with_total_divisions(to_expr(form, self.entry, INT64)))

    def decide(self, condition: Expr) -> bool | None:
        return self.facts.decide(condition)
