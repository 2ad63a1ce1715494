"""Edits of kernels: statements, nests, buffers, extents and expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Final

from tirc.analysis.scope import init_condition
from tirc.driver.reduce.edits import Edits
from tirc.driver.reduce.graphs import uncalled
from tirc.ir import (
    Alloc,
    Block,
    Body,
    Buffer,
    Const,
    Expr,
    For,
    If,
    Init,
    Let,
    LoopKind,
    Module,
    PrimFunc,
    Stmt,
    Var,
)
from tirc.ir import graph as nodes
from tirc.ir.build import broadcast, cast, int_value
from tirc.ir.graph_types import map_sizes
from tirc.ir.rewrite import Rewriter, with_bodies
from tirc.ir.walk import buffers_used, declared, expressions, statements, subexprs

#: A smaller value for an extent.
Shrink = Callable[[int], int]

#: How far a constant may lie above an extent and still move with it, as that of a padded buffer does.
_HALO: Final = 6


def _all_statements(module: Module) -> list[Stmt]:
    return [stmt for func in module.functions for stmt in statements(func.body)]


def _changing(module: Module, sites: Iterable[Stmt], change: Callable[[Stmt], Body]) -> Edits[Stmt, Module]:
    """Each chosen statement becomes what `change` makes of it. A nest that is emptied goes too."""

    def rebuilt(body: Body, chosen: set[Stmt]) -> Body:
        result: list[Stmt] = []
        for stmt in body:
            new = with_bodies(stmt, [rebuilt(inner, chosen) for inner in stmt.bodies])
            if any(new.bodies) or not any(stmt.bodies):
                result += change(new) if stmt in chosen else (new,)
        return tuple(result)

    def apply(chosen: Sequence[Stmt]) -> Module:
        kernels = [replace(func, body=rebuilt(func.body, set(chosen))) for func in module.functions]
        return replace(module, functions=tuple(kernels))

    return Edits(list(sites), apply)


def _rewritten(module: Module, rewriter: Rewriter) -> Module:
    def rewrite(func: PrimFunc) -> PrimFunc:
        params = [rewriter.declare(it) if isinstance(it, Buffer) else it for it in func.params]
        return replace(rewriter.func(func), params=tuple(params))

    return replace(module, functions=tuple(map(rewrite, module.functions)))


def _mentioned(func: PrimFunc) -> set[Expr | Buffer]:
    layouts = [expr for buffer in func.buffers for expr in buffer.layout]
    return {*buffers_used(func.body), *expressions(func.body), *subexprs(*layouts)}


def effects(module: Module) -> Edits[Stmt, Module]:
    """Statements that do something go."""
    sites = [it for it in _all_statements(module) if not any(it.bodies) and (it.bodies or not declared(it))]
    return _changing(module, sites, lambda _: ())


def declarations(module: Module) -> Edits[Stmt, Module]:
    """Those that nothing uses go."""
    used = {it for func in module.functions for it in _mentioned(func)}
    sites = [
        it
        for it in _all_statements(module)
        if not it.bodies and declared(it) and used.isdisjoint(declared(it))
    ]
    return _changing(module, sites, lambda _: ())


def _entries(module: Module) -> list[PrimFunc]:
    """The kernels whose parameters may change, since nothing calls them."""
    names = set(uncalled(module))
    return [func for func in module.functions if func.name in names]


def parameters(module: Module) -> Edits[Buffer | Var, Module]:
    """Those that nothing uses go."""

    def apply(chosen: Sequence[Buffer | Var]) -> Module:
        kernels = [
            replace(it, params=tuple(p for p in it.params if p not in chosen)) for it in module.functions
        ]
        return replace(module, functions=tuple(kernels))

    used = {it for func in module.functions for it in _mentioned(func)}
    return Edits([param for func in _entries(module) for param in func.params if param not in used], apply)


def temporaries(module: Module) -> Edits[Alloc, Module]:
    """A temporary becomes a parameter. Then its consumer needs no producer, nor its producer a consumer."""

    def apply(chosen: Sequence[Alloc]) -> Module:
        def opened(func: PrimFunc) -> PrimFunc:
            params = (*func.params, *(it.buffer for it in chosen if it in func.body))
            return replace(func, params=params, body=tuple(it for it in func.body if it not in chosen))

        return replace(module, functions=tuple(map(opened, module.functions)))

    return Edits([it for func in _entries(module) for it in func.body if isinstance(it, Alloc)], apply)


def nests(module: Module) -> Edits[Stmt, Module]:
    """A loop becomes its first iteration, and any other nest its body."""

    def opened(stmt: Stmt) -> Body:
        match stmt:
            case For(var, start, _, body):
                return Rewriter({var: start}).body(body)
            case Block(_, axes, body):
                body = tuple(If(init_condition(stmt), it.body) if isinstance(it, Init) else it for it in body)
                body = Rewriter({it.var: cast(it.value, it.var.dtype) for it in axes}).body(body)
                return body if stmt.where is None else (If(stmt.where, body),)
        return next((body for body in stmt.bodies if body), ())

    return _changing(module, (it for it in _all_statements(module) if it.bodies), opened)


def axes(module: Module) -> Edits[Var, Module]:
    """Lets, and the axes that a block has no use for or whose values are constant, are written out."""
    values: dict[Var, Expr] = {}
    for stmt in _all_statements(module):
        if isinstance(stmt, Let):
            values[stmt.var] = stmt.value
        elif isinstance(stmt, Block):
            used = set(expressions(stmt.body))
            idle = [it for it in stmt.axes if it.var not in used or isinstance(it.value, Const)]
            values |= {it.var: cast(it.value, it.var.dtype) for it in idle}

    class Inliner(Rewriter):
        def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
            if isinstance(stmt, Let) and stmt.var in self.values:
                self.values[stmt.var] = self.expr(stmt.value)
                return ()
            if isinstance(stmt, Block):
                stmt = replace(stmt, axes=tuple(it for it in stmt.axes if it.var not in self.values))
            return super().stmt(stmt)

    return Edits(list(values), lambda chosen: _rewritten(module, Inliner({it: values[it] for it in chosen})))


def markings(module: Module) -> Edits[Stmt, Module]:
    """Loops become serial, and annotations, guards and declared regions go."""

    def plain(stmt: Stmt) -> Body:
        if isinstance(stmt, For):
            return (replace(stmt, kind=LoopKind.SERIAL, thread=None, attrs=()),)
        return (replace(stmt, reads=None, writes=None, attrs=()) if isinstance(stmt, Block) else stmt,)

    sites = [
        it
        for it in _all_statements(module)
        if (isinstance(it, For) and (it.attrs or it.kind is not LoopKind.SERIAL))
        or (isinstance(it, Block) and (it.attrs or it.reads is not None or it.writes is not None))
    ]
    return _changing(module, sites, plain)


def attributes(module: Module) -> Edits[PrimFunc, Module]:
    def apply(chosen: Sequence[PrimFunc]) -> Module:
        return replace(
            module, functions=tuple(replace(it, attrs=()) if it in chosen else it for it in module.functions)
        )

    return Edits([func for func in module.functions if func.attrs], apply)


def _smaller(extent: Expr, shrink: Shrink) -> Expr:
    value = int_value(extent)
    return Const(shrink(value), extent.dtype) if value is not None and 0 < shrink(value) < value else extent


def loops(module: Module, shrink: Shrink) -> Edits[Stmt, Module]:
    def shortened(loop: Stmt) -> Body:
        return (replace(loop, stop=_smaller(loop.stop, shrink)) if isinstance(loop, For) else loop,)

    sites = [
        it
        for it in _all_statements(module)
        if isinstance(it, For) and _smaller(it.stop, shrink) is not it.stop
    ]
    return _changing(module, sites, shortened)


def _own_buffers(module: Module) -> Iterator[Buffer]:
    yield from (buffer for func in _entries(module) for buffer in func.buffers)
    yield from (it for stmt in _all_statements(module) for it in declared(stmt) if isinstance(it, Buffer))


def shapes(module: Module, shrink: Shrink) -> Edits[tuple[Buffer, int], Module]:
    def apply(chosen: Sequence[tuple[Buffer, int]]) -> Module:
        def shrunk(buffer: Buffer) -> Buffer:
            shape = [
                _smaller(it, shrink) if (buffer, at) in chosen else it for at, it in enumerate(buffer.shape)
            ]
            return replace(buffer, shape=tuple(shape))

        return _rewritten(module, Rewriter(None, {buffer: shrunk(buffer) for buffer, _ in chosen}))

    dimensions = [(buffer, at, it) for buffer in _own_buffers(module) for at, it in enumerate(buffer.shape)]
    return Edits([(buffer, at) for buffer, at, it in dimensions if _smaller(it, shrink) is not it], apply)


class _Renumberer(Rewriter):
    def __init__(self, numbers: dict[int | None, int]) -> None:
        super().__init__()
        self._numbers = numbers

    def expr(self, expr: Expr) -> Expr:
        is_chosen = expr.dtype.is_index and int_value(expr) in self._numbers
        return Const(self._numbers[int_value(expr)], expr.dtype) if is_chosen else self.operands(expr)

    def graph(self, graph: nodes.Graph) -> nodes.Graph:
        values: dict[object, nodes.Value] = {}

        def value(old: nodes.Value) -> nodes.Value:
            return values.setdefault(old, replace(old, type=map_sizes(old.type, self.expr)))

        def operand(old: nodes.Operand) -> nodes.Operand:
            if isinstance(old, nodes.Item):
                return nodes.Item(operand(old.whole), old.index)
            if isinstance(old, nodes.Shape):
                return nodes.Shape(self.exprs(old.sizes))
            if isinstance(old, tuple):
                return tuple(map(operand, old))
            return value(old) if isinstance(old, nodes.Value) else old

        def step(old: nodes.Binding) -> nodes.Binding:
            if isinstance(old, nodes.Branch):
                first, second = [nodes.Arm(steps(it.body), operand(it.result)) for it in old.arms]
                old = replace(old, arms=(first, second))
            return replace(old, value=value(old.value), args=tuple(map(operand, old.args)))

        def steps(body: nodes.Steps) -> nodes.Steps:
            return tuple(
                nodes.Dataflow(tuple(map(step, it.body)), tuple(map(value, it.outputs)))
                if isinstance(it, nodes.Dataflow)
                else step(it)
                for it in body
            )

        return replace(
            graph,
            params=tuple(map(value, graph.params)),
            body=steps(graph.body),
            result=operand(graph.result),
        )


def extents(module: Module, shrink: Shrink) -> Edits[int, Module]:
    """An extent shrinks wherever it stands, so the loops, shapes and calls that share it still agree."""
    stops = {int_value(it.stop) or 0 for it in _all_statements(module) if isinstance(it, For)}
    blocks = [it for it in _all_statements(module) if isinstance(it, Block)]
    stops |= {int_value(axis.stop) or 0 for block in blocks for axis in block.axes}
    sites = sorted((it for it in stops if 0 < shrink(it) < it), reverse=True)

    def apply(chosen: Sequence[int]) -> Module:
        numbers: dict[int | None, int] = {}
        for extent in chosen:
            near = range(_HALO + 1 if extent > _HALO else 1)
            numbers |= {extent + more: shrink(extent) + more for more in near}
        renumberer = _Renumberer(numbers)
        return replace(_rewritten(module, renumberer), graphs=tuple(map(renumberer.graph, module.graphs)))

    return Edits(sites, apply)


def operations(module: Module) -> Edits[tuple[Expr, Expr], Module]:
    """An expression becomes one of its operands, or a constant."""

    def simpler(expr: Expr) -> Iterator[Expr]:
        yield from (arg for arg in expr.args if arg.dtype is expr.dtype and not isinstance(arg, Const))
        if expr.dtype.kind not in ("handle", "void"):
            value = 1.0 if expr.dtype.is_float else int(not expr.exact or expr.dtype.is_bool)
            yield broadcast(Const(value, expr.dtype.scalar), expr.dtype.lanes)

    def apply(chosen: Sequence[tuple[Expr, Expr]]) -> Module:
        ((old, new),) = chosen

        class Replacer(Rewriter):
            def expr(self, expr: Expr) -> Expr:
                return new if expr is old else self.operands(expr)

        return _rewritten(module, Replacer())

    exprs = [it for func in module.functions for it in expressions(func.body) if it.args]
    return Edits([(it, new) for it in exprs for new in simpler(it) if new != it], apply, in_bulk=False)
