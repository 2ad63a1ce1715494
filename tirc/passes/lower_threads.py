"""Make thread loops into loops that a CPU can run: thread blocks in parallel, and threads in order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.access import accesses_of, is_barrier, is_thread
from tirc.analysis.claims import ends_early
from tirc.analysis.dependence import obstacle
from tirc.errors import TircError
from tirc.ir import For, LoopKind, PrimFunc, Stmt
from tirc.ir.rewrite import map_statements, update
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class LowerThreads(Pass):
    """Run thread blocks as a parallel loop, and their threads in order."""

    name = "lower-threads"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        def lower(stmt: Stmt) -> Iterable[Stmt]:
            if is_barrier(stmt):
                raise TircError("a barrier cannot be compiled for a CPU", stmt.span, hint="use --interpret")
            if not isinstance(stmt, For) or stmt.thread is None:
                return (stmt,)
            is_free = not is_thread(stmt) and not ends_early(stmt) and not obstacle(accesses_of(func), stmt)
            return (replace(stmt, kind=LoopKind.PARALLEL if is_free else LoopKind.SERIAL, thread=None),)

        return update(func, body=map_statements(func.body, lower))
