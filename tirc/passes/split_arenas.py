"""Undo a memory plan, so that lowered text is analysed and compiled as well as its source was.

    arena = T.alloc_buffer((128,), "uint8", annotations={"tirc.arena": 1})
    a = T.decl_buffer((32,), data=T.address_of(arena[0]))       ->      a = T.alloc_buffer((32,))
    b = T.decl_buffer((32,), data=T.address_of(arena[0]))               b = T.alloc_buffer((32,))

An arena stays if that could change a result: if its members overlap while both are needed, other than by
working in place, or if it is used in any other way.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.analysis.arenas import seats
from tirc.ir import Block, Module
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
        if any(isinstance(stmt, Block) for func in module.functions for stmt in statements(func.body)):
            return module  # plans are made without blocks, whose regions could name an arena
        module = unseat(module).module
        for func in module.functions:
            for arena in dict.fromkeys(seat.arena for seat in seats(func).values()):
                message = f"{arena.name} stays one allocation, because its buffers may affect each other"
                context.remark(arena.span, message)
        return module
