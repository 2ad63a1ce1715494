"""Turn each `T.init()` into the condition under which it runs.

with T.init():                    if vk == 0:
    C[vi] = 0.0           ->          C[vi] = 0.0
C[vi] += A[vi, vk]                C[vi] += A[vi, vk]
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.scope import init_condition
from tirc.ir import Block, If, PrimFunc, Stmt
from tirc.ir.rewrite import map_statements, update
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class LowerInit(Pass):
    """Turn each reduction's T.init() into a condition on its reduce axes."""

    name = "lower-init"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        return update(func, body=map_statements(func.body, _lower))


def _lower(stmt: Stmt) -> Iterable[Stmt]:
    if not isinstance(stmt, Block) or (init := stmt.init) is None:
        return (stmt,)
    guarded = If(init_condition(stmt), init.body, (), init.span)
    # The block now reads what it initialises, so the regions that it declared no longer say all.
    reads = None if stmt.reads is None or stmt.writes is None else stmt.writes + stmt.reads
    return (replace(stmt, reads=reads, body=tuple(guarded if it is init else it for it in stmt.body)),)
