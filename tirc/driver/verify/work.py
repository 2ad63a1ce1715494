"""Roughly how many stores a run makes. That decides how many trials there are, and what runs them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from tirc.analysis.effects import called_by
from tirc.backend.sizes import evaluate
from tirc.errors import TircError
from tirc.ir import Block, Body, Call, Callee, Expr, For, Let, Module, PrimFunc, Stmt, Var, While
from tirc.ir import graph as nodes
from tirc.ir.walk import subexprs
from tirc.ir.wmma import SIDE, wmma_call

#: What is taken for the trips of a loop that depends on data.
_TRIPS: Final = 16
#: An expression of this many nodes costs as much as one more store.
_NODES: Final = 32


def work(module: Module, entry: str, sizes: Mapping[str, int]) -> int:
    """`sizes` are the entry's. The greatest of them stands for those of every other function."""
    return _Estimate(module, sizes).function(entry)


class _Values(defaultdict[Var, int | float]):
    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__()
        self._sizes = sizes

    def __missing__(self, var: Var) -> int:
        return self._sizes.get(var.name, max(self._sizes.values(), default=_TRIPS))


class _Estimate:
    def __init__(self, module: Module, sizes: Mapping[str, int]) -> None:
        self._module = module
        self._values = _Values(sizes)
        self._known: dict[str, int] = {}

    def function(self, name: str) -> int:
        if name not in self._known:
            func = self._module.by_name[name]
            if isinstance(func, PrimFunc):
                self._known[name] = self._body(func.body)
            else:
                callees = called_by([func])
                kinds = nodes.CallOut | nodes.Invoke | nodes.CallGraph
                calls = [it.callee for it in nodes.bindings(func.body) if isinstance(it, kinds)]
                self._known[name] = sum(self.function(it) for it in calls if it in callees)
        return self._known[name]

    def _value(self, expr: Expr, default: int) -> int:
        with suppress(TircError):
            return evaluate(expr, self._values)
        return default

    def _body(self, body: Body) -> int:
        return sum([self._statement(stmt) for stmt in body])

    def _statement(self, stmt: Stmt) -> int:
        match stmt:
            case For(var, start, stop, body):
                first = self._value(start, 0)
                last = self._value(stop, first + _TRIPS * stmt.step)
                self._values[var] = (first + last) // 2
                return max((last - first) // stmt.step, 1) * max(self._body(body), 1)
            case While():
                return _TRIPS * self._body(stmt.body)
            case Block():
                self._values.update((axis.var, self._value(axis.value, 0)) for axis in stmt.axes)
                return self._body(tuple(it for it in stmt.body if it is not stmt.init))
            case Let(var, value):
                self._values[var] = self._value(value, _TRIPS)
        if stmt.bodies:
            return max([self._body(body) for body in stmt.bodies])
        if wmma_call(stmt):
            return SIDE**3
        exprs = list(subexprs(*stmt.exprs))
        calls = [it.name for it in exprs if isinstance(it, Call) and it.callee is Callee.FUNCTION]
        lanes = max((it.dtype.lanes for it in exprs), default=1)
        return (1 + len(exprs) // _NODES) * lanes + sum(map(self.function, calls))
