"""Interleave the virtual threads of each real one, statement by statement.

    for v in vthreads:                     acc = T.alloc_local((2, 4))
        acc = T.alloc_local((4,))          for k in range(8):
        for k in range(8):           ->        fetch a shared tile
            fetch a shared tile                for v in range(2):
            acc[i] += ...                          acc[v, i] += ...

What they all do alike is done once. Where that is not proved right, they run one after another.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.access import Accesses, accesses_of, first_barrier, is_thread
from tirc.ir import (
    Alloc,
    Block,
    Body,
    Buffer,
    Expr,
    For,
    Jump,
    Let,
    Load,
    LoopKind,
    PrimFunc,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import int_value
from tirc.ir.collective import THREAD_AXES
from tirc.ir.rewrite import Rewriter, clone, map_statements, update, with_bodies
from tirc.ir.walk import declared, statements
from tirc.passes.base import Context, Pass
from tirc.passes.gpu.independence import InOrder, side_by_side
from tirc.passes.gpu.outline import is_declaration


@dataclass(frozen=True)
class ExpandVirtualThreads(Pass):
    """Interleave virtual threads statement by statement, and do once what they all do alike."""

    name = "expand-virtual-threads"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        self.require_no(func, Block, "blocks", "remove-blocks")
        while any(map(_is_virtual, statements(func.body))):
            func = update(func, body=distinct(func.body))
            accesses, loops = accesses_of(func), _innermost(func.body)
            bodies = {it.var: _expanded(accesses, it, context) for it in loops}
            func = update(func, body=_replaced(func.body, bodies))
        return func


def distinct(body: Body) -> Body:
    """`body` with no statement standing in two places, so that each can be a key."""
    seen: set[Stmt] = set()

    def single(stmt: Stmt) -> Iterable[Stmt]:
        seen.add(own := replace(stmt) if stmt in seen else stmt)  # type: ignore[type-var]
        return (own,)

    return map_statements(body, single)


def _is_virtual(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and is_thread(stmt) and stmt.thread not in THREAD_AXES


def _innermost(body: Body) -> list[For]:
    loops = (it for it in statements(body) if isinstance(it, For) and _is_virtual(it))
    return [loop for loop in loops if not any(map(_is_virtual, statements(loop.body)))]


def _replaced(body: Body, bodies: dict[Var, Body]) -> Body:
    return map_statements(body, lambda it: bodies.get(it.var, (it,)) if isinstance(it, For) else (it,))


def _expanded(accesses: Accesses, loop: For, context: Context) -> Body:
    try:
        return _Interleaver(accesses, loop).body(loop.body)
    except InOrder as refusal:
        message = (
            f"the virtual threads of loop {loop.var.name} run one after another, because {refusal.reason}"
        )
        context.remark(loop.span, message, *refusal.notes)
        return (replace(loop, kind=LoopKind.SERIAL, thread=None),)


class _Interleaver:
    def __init__(self, accesses: Accesses, loop: For) -> None:
        extent = int_value(loop.stop)
        if int_value(loop.start) != 0 or loop.step != 1 or extent is None or extent < 1:
            raise InOrder([loop], "they are not a fixed number that is counted from 0")
        if first_barrier(loop.body) or any(isinstance(it, Jump) for it in statements(loop.body)):
            raise InOrder([loop], "they may wait at a barrier, or end early")
        self._variation, obstacles = side_by_side(accesses, loop)
        if obstacles:
            raise obstacles[0].refusal(loop)
        self._accesses, self._loop, self._targets = accesses, loop, accesses.targets
        self._own = _OwnElements(loop.var)

    def body(self, body: Body) -> Body:
        result: list[Stmt] = []
        for at, stmt in enumerate(body):
            if (
                isinstance(stmt, Alloc)
                and stmt.buffer in self._variation.names
                and self._can_widen(stmt.buffer)
            ):
                result.append(self._own.widened(stmt, self._loop.stop))
            elif isinstance(stmt, Let) and stmt.value.exact and stmt.var in self._variation.names:
                self._own.values[stmt.var] = self._own.expr(stmt.value)
            elif is_declaration(stmt) and not self._variation.names.isdisjoint(declared(stmt)):
                return (*result, self._each(body[at:]))
            elif self._variation.touches(stmt):
                result.append(self._each((stmt,)))
            else:
                result.append(with_bodies(stmt, map(self.body, stmt.bodies)))
        return tuple(result)

    def _can_widen(self, buffer: Buffer) -> bool:
        is_own = any(it.var is self._loop.var for it in self._accesses.owners(buffer))
        is_plain = buffer.layout == buffer.shape and not self._variation.varies(*buffer.shape)
        return is_own and is_plain and buffer not in self._accesses.mentions

    def _each(self, body: Body) -> Stmt:
        """`body` for one virtual thread after another."""
        if any(it in self._targets and it not in self._variation.writes for it in statements(body)):
            raise InOrder([self._loop], "what they do alike cannot be set apart from the rest")
        loop = replace(self._loop, kind=LoopKind.SERIAL, thread=None, attrs=(), body=self._own.body(body))
        return clone((loop,))[0]


class _OwnElements(Rewriter):
    """Gives the accesses to widened buffers the virtual thread as their first index."""

    def __init__(self, thread: Var) -> None:
        super().__init__()
        self._thread = thread
        self._wide: dict[Buffer, Buffer] = {}

    def widened(self, alloc: Alloc, count: Expr) -> Alloc:
        self._wide[alloc.buffer] = wide = replace(alloc.buffer, shape=(count, *alloc.buffer.shape))
        return replace(alloc, buffer=wide, scalar=False)

    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        if isinstance(stmt, Store) and stmt.buffer in self._wide:
            return replace(stmt, buffer=self._wide[stmt.buffer], indices=(self._thread, *stmt.indices))
        return stmt

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if isinstance(expr, Load) and expr.buffer in self._wide:
            return Load(self._wide[expr.buffer], (self._thread, *expr.indices), expr.mask, expr.span)
        return expr
