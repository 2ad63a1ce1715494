"""Which inputs a program uses as indices or as counts, and how large those can be.

Demands flow backwards, by name alone: from an index to what it loads, from a buffer to what is stored
in it, and from a parameter to its arguments. A limit is a good guess, not a proof. It serves to
draw inputs that the program accepts. A lowered program's accesses are flat, but its bounds checks still
tell the extents, so that it gets the limits of its source.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from tirc.analysis.bounds import OUT_OF_BOUNDS
from tirc.analysis.graph.calls import fresh_outputs, pair_up
from tirc.ir import (
    Alloc,
    Assert,
    Binary,
    Block,
    Buffer,
    BufferUse,
    Call,
    Callee,
    Data,
    Expr,
    For,
    Let,
    Load,
    Match,
    Module,
    PrimFunc,
    Select,
    Store,
    Var,
    View,
)
from tirc.ir import graph as nodes
from tirc.ir.build import int_value
from tirc.ir.walk import statements, subexprs

#: What a count is kept below, if nothing else limits it.
_COUNT: Final = 17

Name = Buffer | Var | nodes.Value


class Indices:
    """`symbolic` stands for every extent that is not a constant."""

    def __init__(self, module: Module, symbolic: int) -> None:
        self._module, self._symbolic = module, symbolic
        #: What each name takes its values from, with the factor that they are multiplied by.
        self._sources: dict[Name, list[tuple[Name, int]]] = defaultdict(list)
        self._indices: list[tuple[Name, int]] = []
        #: Those of extents that are not constants. A flat one may be a product, so a check knows better.
        self._guesses: list[tuple[Name, int]] = []
        self._checked: set[Name] = set()
        self._counts: list[tuple[Name, int]] = []
        for func in module.functions:
            self._kernel(func)
        for graph in module.graphs:
            self._graph(graph)
        #: The names that decide how long a loop runs, or how large a temporary is.
        self.counts = self._spread(self._counts).keys()
        guesses = [(name, limit) for name, limit in self._guesses if name not in self._checked]
        #: The end of the range in which each index or count should lie.
        self.limits = self._spread([*self._indices, *guesses, *self._counts])

    def name_of(self, entry: str, param: Buffer | Var) -> Name:
        """What a parameter of an entry is called here: in a graph, the value that it is a leaf of."""
        main = self._module.by_name.get(entry)
        if not isinstance(main, nodes.Graph) or isinstance(param, Var):
            return param
        owners = [it for it in main.params if f"{param.name}_".startswith(f"{it.name}_")]
        return max(owners, key=lambda it: len(it.name)) if owners else param

    def _spread(self, demands: list[tuple[Name, int]]) -> dict[Name, int]:
        limits: dict[Name, int] = {}
        while demands:
            name, limit = demands.pop()
            if name not in limits or limit < limits[name]:
                limits[name] = limit
                demands += [(source, _divided(limit, factor)) for source, factor in self._sources[name]]
        return limits

    def _access(self, buffer: Buffer, indices: Iterable[Expr]) -> None:
        for index, extent in zip(indices, buffer.shape, strict=False):
            demands = self._indices if int_value(extent) else self._guesses
            demands += self._below(index, extent)

    def _check(self, condition: Expr) -> None:
        for test in subexprs(condition):
            if isinstance(test, Binary) and test.op == "<":
                demands = self._below(test.a, test.b)
                self._indices += demands
                self._checked.update(name for name, _ in demands)

    def _below(self, index: Expr, extent: Expr) -> list[tuple[Name, int]]:
        limit = int_value(extent) or self._symbolic
        return [(name, _divided(limit, factor)) for name, factor in _operands(index)]

    def _count(self, *exprs: Expr) -> None:
        self._counts += [(name, _COUNT) for expr in exprs for name, _ in _operands(expr)]

    def _same(self, a: Name, others: Iterable[object]) -> None:
        for b in others:
            if isinstance(b, Name):
                self._sources[a].append((b, 1))
                self._sources[b].append((a, 1))

    def _kernel(self, func: PrimFunc) -> None:
        for stmt in statements(func.body):
            match stmt:
                case Store(buffer, indices, value):
                    self._access(buffer, indices)
                    self._sources[buffer] += _operands(value)
                case Let(var, value):
                    self._sources[var] += _operands(value)
                case For(var, start, stop):
                    self._count(start, stop)
                    self._sources[var] += [*_operands(start), *_operands(stop)]
                case Block():
                    for axis in stmt.axes:
                        self._sources[axis.var] += _operands(axis.value)
                case Assert(condition, message) if OUT_OF_BOUNDS in message:
                    self._check(condition)
                case Alloc(buffer):
                    self._count(*buffer.shape)
                case View(buffer, Data() as data):
                    self._same(buffer, [data.buffer])
                case Match(buffer, source):
                    self._same(buffer, [source.buffer])
                    self._access(source.buffer, [it.start for it in source.ranges])
            for expr in subexprs(*stmt.exprs):
                if isinstance(expr, Load):
                    self._access(expr.buffer, expr.indices)
                elif isinstance(expr, Call) and expr.callee is Callee.FUNCTION:
                    for param, arg in zip(self._module.entry(expr.name).params, expr.args, strict=True):
                        self._sources[param] += _operands(arg)
                elif isinstance(expr, BufferUse):
                    self._access(expr.buffer, expr.args)

    def _graph(self, graph: nodes.Graph) -> None:
        for binding in nodes.bindings(graph.body):
            if isinstance(binding, nodes.CallGraph):
                callee = self._module.by_name[binding.callee]
                for param, arg in zip(callee.params, binding.args, strict=True):
                    self._same(param, nodes.atoms(arg))
            elif not isinstance(binding, nodes.CallOut | nodes.Invoke):
                self._same(binding.value, nodes.atoms(binding.args[:1]))
            elif not binding.extern:
                outputs = fresh_outputs(binding) if isinstance(binding, nodes.CallOut) else []
                self._same(binding.value, outputs)
                given = pair_up(self._module.entry(binding.callee), binding, (*binding.args, *outputs))
                for formal, arg in given.items():
                    self._same(formal, nodes.atoms(arg))


def _divided(limit: int, factor: int) -> int:
    return max(limit // factor, 1)


def _operands(expr: Expr) -> Iterator[tuple[Name, int]]:
    """The names whose values go into `expr`, each with the constant that multiplies it."""
    stack = [(expr, 1)]
    while stack:
        expr, factor = stack.pop()
        match expr:
            case Var():
                yield expr, factor
            case BufferUse():
                yield expr.buffer, factor
            case Select(_, then, otherwise):
                stack += (then, factor), (otherwise, factor)
            case Binary("*", a, b):
                stack += (a, factor * abs(int_value(b) or 1)), (b, factor * abs(int_value(a) or 1))
            case _ if not expr.dtype.is_bool:
                stack += [(arg, factor) for arg in expr.args]
