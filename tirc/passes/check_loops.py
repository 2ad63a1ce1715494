"""Check what `parallel`, `vectorized` and `thread_binding` claim: that iterations are independent.

A false claim is an error with a witness. A loop whose claim is neither proved nor refuted becomes
serial, so every parallel or vectorized loop that is left may run in any order.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.access import accesses_of
from tirc.analysis.callees import with_known_calls
from tirc.analysis.claims import Objection, judge, spread_tile
from tirc.analysis.timeline import is_concurrent
from tirc.errors import TircError
from tirc.ir import For, LoopKind, Module, PrimFunc, Stmt, Var
from tirc.ir.rewrite import map_statements, update, with_functions
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class CheckLoops(Pass):
    """Refuse a false parallel, vectorized or thread loop, and make an unproved one serial."""

    name = "check-loops"

    def run_module(self, module: Module, context: Context) -> Module:
        return with_functions(module, [self._checked(module, it, context) for it in module.functions])

    def _checked(self, module: Module, func: PrimFunc, context: Context) -> PrimFunc:
        if not any(map(is_concurrent, statements(func.body))):
            return func
        demoted: set[Var] = set()
        known = with_known_calls(module, func)
        for loop in statements(known.body):
            if not isinstance(loop, For) or not loop.is_concurrent:
                continue
            accesses = accesses_of(known)
            match spread_tile(accesses, loop) or judge(accesses, loop):
                case Objection(message, notes, refuted=True):
                    raise TircError(message, loop.span, notes=notes, hint="make it a serial loop, with range")
                case Objection(message, notes):
                    context.remark(loop.span, message, *notes)
                    if loop.kind is not LoopKind.THREAD:  # those keep their meaning at barriers
                        demoted.add(loop.var)

        def demote(stmt: Stmt) -> Iterable[Stmt]:
            if isinstance(stmt, For) and stmt.var in demoted:
                stmt = replace(stmt, kind=LoopKind.SERIAL)
            return (stmt,)

        return update(func, body=map_statements(func.body, demote)) if demoted else func
