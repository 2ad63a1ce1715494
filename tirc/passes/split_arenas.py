"""Undo a memory plan, so that lowered text is analysed and compiled as well as its source was.

    arena = T.alloc_buffer((128,), "uint8", annotations={"tirc.arena": 1})
    a = T.decl_buffer((32,), data=T.address_of(arena[0]))       ->      a = T.alloc_buffer((32,))
    b = T.decl_buffer((32,), data=T.address_of(arena[0]))               b = T.alloc_buffer((32,))

That could change a result if members overlap while both are needed, other than by working in place, or if
the arena is used in any other way. Such an arena becomes an ordinary allocation with views.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.arenas import seats
from tirc.ir import Alloc, Block, Module, PrimFunc, Stmt
from tirc.ir.rewrite import map_statements, update
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass
from tirc.passes.planning.seating import unseat


@dataclass(frozen=True)
class SplitArenas(Pass):
    """Give each temporary in an arena an allocation of its own again."""

    name = "split-arenas"

    def run_module(self, module: Module, context: Context) -> Module:
        if not any(map(seats, module.functions)):
            return module
        # Plans are made without blocks, whose regions could name an arena.
        if not any(isinstance(stmt, Block) for func in module.functions for stmt in statements(func.body)):
            module = unseat(module).module
        return super().run_module(module, context)

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        left = {seat.arena for seat in seats(func).values()}

        def ordinary(stmt: Stmt) -> Iterable[Stmt]:
            if not isinstance(stmt, Alloc) or stmt.buffer not in left:
                return (stmt,)
            message = f"{stmt.buffer.name} stays one allocation, because its buffers may affect each other"
            context.remark(stmt.span, message)
            return (replace(stmt, attrs=()),)

        return update(func, body=map_statements(func.body, ordinary)) if left else func
