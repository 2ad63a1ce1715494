"""Bringing loops into the shape that hardware counts in: from 0, by 1, and threads in a fixed number."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Final

from tirc.analysis.access import first_barrier
from tirc.analysis.claims import ends_early
from tirc.analysis.scope import ScopedRewriter, may_jump
from tirc.arith import Facts
from tirc.arith.simplify import simplify_index
from tirc.errors import TircError
from tirc.ir import INT32, Body, Expr, For, If, LoopKind, Stmt, Var
from tirc.ir.build import binary, cast, int_value, integer
from tirc.ir.collective import THREAD_AXES, X
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import statements
from tirc.passes.base import Context

#: The threads in a block that a parallel loop gets.
_PARALLEL_THREADS: Final = 256
#: How many threads take turns at a loop whose extent is found at run time. Together they are one block.
_TURNS: Final = dict(zip(THREAD_AXES, (2, 4, 128), strict=True))


def trips(loop: For) -> Expr:
    """It is negative if the loop runs away from its end."""
    room = binary("-", loop.stop, loop.start)
    return simplify_index(room if loop.step == 1 else binary("ceildiv", room, loop.step), Facts())


def fixed_trips(loop: For) -> int:
    """0 if that is not a positive constant."""
    return max(int_value(trips(loop)) or 0, 0) if loop.start.exact and loop.stop.exact else 0


def fused(nest: Sequence[For], index: Expr, body: Body) -> tuple[Expr, Body]:
    """The iterations of `nest`, and `body` for number `index` if there is one. Inner extents are fixed."""
    values: dict[Var, Expr] = {}
    inner = 1
    for loop in nest[::-1]:
        digit = binary("//", index, inner) if inner > 1 else index
        digit = digit if loop is nest[0] else binary("%", digit, fixed_trips(loop))
        values[loop.var] = _at(loop, digit)
        inner *= fixed_trips(loop)
    total = binary("*", trips(nest[0]), prod(map(fixed_trips, nest[1:])))
    return total, (If(binary("<", index, total), Rewriter(values).body(body)),)


def _at(loop: For, iteration: Expr) -> Expr:
    offset = cast(iteration, loop.var.dtype)
    offset = offset if loop.step == 1 else binary("*", offset, loop.step)
    return offset if int_value(loop.start) == 0 else binary("+", loop.start, offset)


def counting(var: Var, stop: Expr, body: Body, thread: str, like: Stmt | None = None) -> For:
    span = like.span if like else None
    return For(
        var, integer(0, var.dtype), cast(stop, var.dtype), body, LoopKind.THREAD, thread=thread, span=span
    )


class Shaper(ScopedRewriter):
    """Shapes every thread loop, and makes a grid of each parallel nest that has none in or around it."""

    def __init__(self, facts: Facts, context: Context) -> None:
        super().__init__(facts)
        self._context = context

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL:
            return (self.parts(self._grid(stmt) or replace(stmt, kind=LoopKind.SERIAL)),)
        loop = self.parts(stmt)
        return (self._shaped(loop) if isinstance(loop, For) and loop.thread else loop,)

    def _grid(self, loop: For) -> For | None:
        near = (*self.path, *statements(loop.body))
        if (
            any(isinstance(it, For) and it.thread for it in near)
            or _is_irregular(loop)
            or may_jump(loop.body)
        ):
            return None
        nest = [loop]
        while len(body := nest[-1].body) == 1 and isinstance(inner := body[0], For):
            if inner.kind is not LoopKind.PARALLEL or not fixed_trips(inner) or may_jump(inner.body):
                break
            nest.append(inner)
        block, thread = Var(f"{loop.var.name}_block", loop.var.dtype), Var(f"{loop.var.name}_thread", INT32)
        total, body = fused(nest, binary("+", binary("*", block, _PARALLEL_THREADS), thread), nest[-1].body)
        threads = counting(thread, integer(_PARALLEL_THREADS), body, X, loop)
        return counting(block, binary("ceildiv", total, _PARALLEL_THREADS), (threads,), "blockIdx.x", loop)

    def _shaped(self, loop: For) -> For:
        waits = loop.thread in THREAD_AXES and first_barrier(loop.body)
        if waits and (_is_irregular(loop) or not fixed_trips(loop)):
            message = f"loop {loop.var.name} has a barrier, so it must run a fixed number of threads"
            raise TircError(message, loop.span, hint="guard the threads' work with if instead")
        if _is_irregular(loop):
            reason = "an iteration may end it" if ends_early(loop) else "its bounds come from memory"
            self._context.remark(loop.span, f"loop {loop.var.name} runs in order, because {reason}")
            return replace(loop, kind=LoopKind.SERIAL, thread=None)
        if may_jump(loop.body):  # `continue` needs a loop that stays
            loop = replace(loop, body=(For(Var("once", INT32), integer(0), integer(1), loop.body),))
        extent, var = simplify_index(trips(loop), self.facts), loop.var.fresh()
        if loop.thread in THREAD_AXES and int_value(extent) is None:
            return self._in_turns(loop, extent)
        if int_value(loop.start) == 0 and loop.step == 1:
            return replace(loop, stop=cast(extent, var.dtype))
        body = Rewriter({loop.var: _at(loop, var)}).body(loop.body)
        return replace(counting(var, extent, body, loop.thread or "", loop), attrs=loop.attrs)

    def _in_turns(self, loop: For, extent: Expr) -> For:
        assert loop.thread is not None
        threads = max(min(_TURNS[loop.thread], self.facts.upper(self.facts.index(extent))), 1)
        turn, thread = Var(f"{loop.var.name}_turn", loop.var.dtype), Var(loop.var.name, INT32)
        _, body = fused([loop], binary("+", binary("*", turn, threads), thread), loop.body)
        inner = replace(counting(thread, integer(threads), body, loop.thread, loop), attrs=loop.attrs)
        turns = cast(binary("ceildiv", extent, threads), turn.dtype)
        return For(turn, integer(0, turn.dtype), turns, (inner,), attrs=loop.attrs, span=loop.span)


def _is_irregular(loop: For) -> bool:
    return ends_early(loop) or not (loop.start.exact and loop.stop.exact)
