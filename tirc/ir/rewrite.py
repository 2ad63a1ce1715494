"""Rewriting a tree. Whatever does not change comes back as the same object."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import ContextDecorator
from dataclasses import replace
from itertools import count
from operator import is_, itemgetter
from typing import Final, TypeVar

from tirc.ir.expr import DIVISIONS, Binary, Buffer, BufferUse, Const, Expr, Select, Var
from tirc.ir.stmt import (
    Alloc,
    Assert,
    Attr,
    Attrs,
    AttrValue,
    Axis,
    Block,
    Body,
    Evaluate,
    For,
    If,
    Jump,
    Let,
    Match,
    Module,
    PrimFunc,
    Range,
    Region,
    Stmt,
    Store,
    View,
    While,
)

_T = TypeVar("_T")
_Node = TypeVar("_Node", bound=Stmt | PrimFunc | Module | Buffer)


class _Deep(ContextDecorator):
    """Lifts Python's recursion limit for as long as some thread is inside tirc.

    A sum of thousands of terms is a tree of that depth. Calls from Python to Python use no C stack,
    so code that recurses over expressions calls itself directly or from a list comprehension, and
    never through `map`, a generator or a cache.
    """

    _LIMIT: Final = 400_000

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._outside = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._outside = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._outside, self._LIMIT))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                sys.setrecursionlimit(self._outside)


deep: Final = _Deep()


def keep(old: tuple[_T, ...], new: Iterable[_T]) -> tuple[_T, ...]:
    """`new` as a tuple, or `old` itself if it holds the same objects."""
    items = tuple(new)
    return old if len(old) == len(items) and all(map(is_, old, items)) else items


def update(node: _Node, **fields: object) -> _Node:
    """`node` with other fields, or `node` itself if it has them already."""
    for name, value in fields.items():
        if getattr(node, name) is not value:
            return replace(node, **fields)  # type: ignore[type-var]
    return node


def with_bodies(stmt: Stmt, bodies: Iterable[Body]) -> Stmt:
    """`stmt` around other bodies."""
    new = [keep(old, body) for old, body in zip(stmt.bodies, bodies, strict=True)]
    if isinstance(stmt, If):
        return update(stmt, then=new[0], otherwise=new[1])
    return update(stmt, body=new[0]) if new else stmt


def with_functions(module: Module, functions: Iterable[PrimFunc]) -> Module:
    """`module` with other kernels."""
    return update(module, functions=keep(module.functions, functions))


def with_attr(attrs: Attrs, key: str, value: AttrValue) -> Attrs:
    """`attrs` with `key` set, or without it for None."""
    others = [item for item in attrs if item[0] != key]
    return tuple(sorted(others if value is None else [*others, (key, value)], key=itemgetter(0)))


def without_regions(block: Block, buffers: Container[Buffer]) -> Block:
    """`block` without the regions that it declares of `buffers`."""
    reads, writes = (
        regions and keep(regions, [it for it in regions if it.buffer not in buffers])
        for regions in (block.reads, block.writes)
    )
    return update(block, reads=reads, writes=writes)


def map_statements(body: Body, change: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replaces each statement with what `change` makes of it, innermost first."""
    result: list[Stmt] = []
    for stmt in body:
        if bodies := stmt.bodies:
            stmt = with_bodies(stmt, [map_statements(inner, change) for inner in bodies])
        result += change(stmt)
    return keep(body, result)


def map_numbered(body: Body, change: Callable[[int, Stmt], Iterable[Stmt]]) -> Body:
    """As `map_statements`, where `change` is also told each statement's number in the text, from 1."""
    numbers = count(1)

    def visit(body: Body) -> Body:
        result: list[Stmt] = []
        for stmt in body:
            number = next(numbers)
            result += change(number, with_bodies(stmt, [visit(inner) for inner in stmt.bodies]))
        return keep(body, result)

    return visit(body)


class Rewriter:
    """Rebuilds a tree. Override `expr` or `stmt`, and call `operands` or `parts` to go on inside.

    Each use of a key of `values` or `buffers` becomes its value. A declaration whose layout changes
    makes a new buffer, which its uses follow.
    """

    def __init__(
        self, values: Mapping[Var, Expr] | None = None, buffers: Mapping[Buffer, Buffer] | None = None
    ) -> None:
        self.values = dict(values or {})
        self.buffers = dict(buffers or {})

    def func(self, func: PrimFunc) -> PrimFunc:
        return update(func, body=self.body(func.body))

    def body(self, body: Body) -> Body:
        return keep(body, [new for stmt in body for new in self.stmt(stmt)])

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        return (self.parts(stmt),)

    def expr(self, expr: Expr) -> Expr:
        return self.operands(expr)

    def bind(self, var: Var) -> Var:
        """Called at the declaration of each variable."""
        return var

    def declare(self, buffer: Buffer) -> Buffer:
        """Called at the declaration of each buffer."""
        if buffer not in self.buffers:
            shape, strides = self.exprs(buffer.shape), self.exprs(buffer.strides)
            new = update(buffer, shape=shape, strides=strides, offset=self.optional(buffer.offset))
            if new is buffer:
                return buffer
            self.buffers[buffer] = new
        return self.buffers[buffer]

    def exprs(self, exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return keep(exprs, [self.expr(expr) for expr in exprs])

    def optional(self, expr: Expr | None) -> Expr | None:
        return None if expr is None else self.expr(expr)

    def operands(self, expr: Expr) -> Expr:
        if isinstance(expr, Var):
            return self.values.get(expr, expr)
        args = self.exprs(expr.args) if expr.args else expr.args
        if isinstance(expr, BufferUse) and expr.buffer in self.buffers:
            return expr.on(self.buffers[expr.buffer], args)
        return expr if args is expr.args else expr.with_args(args)

    def region(self, region: Region) -> Region:
        ranges = tuple(Range(self.expr(start), self.optional(stop)) for start, stop in region.ranges)
        new = Region(self.buffers.get(region.buffer, region.buffer), ranges, region.span)
        return region if new == region else new

    def regions(self, regions: tuple[Region, ...] | None) -> tuple[Region, ...] | None:
        return None if regions is None else keep(regions, map(self.region, regions))

    def axis(self, axis: Axis) -> Axis:
        start, stop, value = self.expr(axis.start), self.expr(axis.stop), self.expr(axis.value)
        new = Axis(self.bind(axis.var), axis.kind, start, stop, value)
        return axis if new == axis else new

    def parts(self, stmt: Stmt) -> Stmt:
        stmt = self.header(stmt)
        if bodies := stmt.bodies:
            return with_bodies(stmt, [self.inside(stmt, branch) for branch in range(len(bodies))])
        return stmt

    def inside(self, stmt: Stmt, branch: int) -> Body:
        """Rewrites one body of `stmt`, whose header is rewritten already."""
        return self.body(stmt.bodies[branch])

    def header(self, stmt: Stmt) -> Stmt:
        """Rewrites all of `stmt` but its bodies."""
        match stmt:
            case Store(buffer, indices, value, mask):
                buffer, mask, value = self.buffers.get(buffer, buffer), self.optional(mask), self.expr(value)
                return update(stmt, buffer=buffer, mask=mask, value=value, indices=self.exprs(indices))
            case For(var, start, stop):
                return update(stmt, start=self.expr(start), stop=self.expr(stop), var=self.bind(var))
            case Block():
                return update(
                    stmt,
                    where=self.optional(stmt.where),
                    axes=keep(stmt.axes, map(self.axis, stmt.axes)),
                    reads=self.regions(stmt.reads),
                    writes=self.regions(stmt.writes),
                )
            case If() | While() | Assert():
                return update(stmt, condition=self.expr(stmt.condition))
            case Let(_, value):
                return self.let(stmt, self.expr(value))
            case Alloc(buffer):
                return update(stmt, buffer=self.declare(buffer))
            case View(buffer, data):
                return update(stmt, data=self.expr(data), buffer=self.declare(buffer))
            case Match(buffer, source, binds):
                source, binds = self.region(source), keep(binds, map(self.bind, binds))
                return update(stmt, source=source, binds=binds, buffer=self.declare(buffer))
            case Evaluate() | Jump():
                return update(stmt, value=self.optional(stmt.value))
            case Attr(target, _, value):
                return update(stmt, target=self.expr(target), value=self.expr(value))
        return stmt

    def let(self, stmt: Let, value: Expr) -> Let:
        """`stmt` with another value, and a variable that suits it."""
        var = self.bind(stmt.var)
        if var.dtype is not value.dtype or var.exact != value.exact:
            self.values[stmt.var] = var = Var(var.name, value.dtype, var.span, exact=value.exact)
        return update(stmt, var=var, value=value)


class Replacer(Rewriter):
    """Puts each value of `replacements` in the place of the expressions that equal its key."""

    def __init__(self, replacements: Mapping[Expr, Expr]) -> None:
        super().__init__()
        self._replacements = replacements

    def expr(self, expr: Expr) -> Expr:
        new = self._replacements.get(expr)
        return self.operands(expr) if new is None else new


class _Cloner(Rewriter):
    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        return replace(stmt, identity=object()) if isinstance(stmt, Block) else stmt

    def bind(self, var: Var) -> Var:
        self.values[var] = new = var.fresh()
        return new

    def declare(self, buffer: Buffer) -> Buffer:
        self.buffers[buffer] = new = replace(super().declare(buffer))
        return new


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    return Rewriter(values).expr(expr)


class _TotalDivisions(Rewriter):
    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if isinstance(expr, Binary) and expr.op in DIVISIONS and not isinstance(expr.b, Const):
            zero = Const(0, expr.dtype)
            return Select(Binary("==", expr.b, zero), zero, expr)
        return expr


def with_total_divisions(size: Expr) -> Expr:
    """`size` with 0 for each division by zero, to make room ahead of code that may never run."""
    return _TotalDivisions().expr(size)


def clone(body: Body, values: Mapping[Var, Expr] | None = None) -> Body:
    """A copy of `body` with `values` put in, which declares variables and buffers of its own."""
    return _Cloner(values).body(body)
