"""Drop the stores to temporaries that nothing reads.

    for i in range(64):                       for i in range(8):
        Unused[i] = X[i]                          S[i * 8] = X[i * 8]
        S[i] = X[i]                   ->      for i in range(8):
    for i in range(8):                            Y[i] = S[i * 8]
        Y[i] = S[i * 8]

Whole statements go first, and then single iterations (see `tirc.passes.narrowing`). Either can leave
more for the other, so they take turns until nothing changes. Calls, and whatever may fail, stay.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from tirc.analysis.access import accesses_of
from tirc.analysis.usefulness import Usefulness
from tirc.arith.simplify import can_drop
from tirc.ir import Alloc, Block, Evaluate, If, PrimFunc, Stmt, Store
from tirc.ir.build import negate
from tirc.ir.rewrite import map_numbered, update, without_regions
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass
from tirc.passes.narrowing import narrowed

#: Each round follows whole chains of producers, so a second one seldom finds anything.
_MAX_ROUNDS: Final = 8


@dataclass(frozen=True)
class DropDeadStores(Pass):
    """Drop the stores and the iterations whose results nothing reads, and the temporaries that they fill."""

    name = "drop-dead-stores"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        if not any(isinstance(stmt, Alloc) for stmt in statements(func.body)):
            return func
        for _ in range(_MAX_ROUNDS):
            usefulness = Usefulness(accesses_of(func))
            new = _swept(func, usefulness)
            if new is func and (new := narrowed(func, usefulness)) is func:
                break
            func = new
        return func


def _swept(func: PrimFunc, usefulness: Usefulness) -> PrimFunc:
    """`func` without the statements that are not needed."""
    accesses, (needed, unread) = usefulness.accesses, usefulness.needed()
    gone = {buffer for buffer, site in accesses.declarations.items() if site.order not in needed}

    def sweep(order: int, stmt: Stmt) -> Iterable[Stmt]:
        if order not in needed:
            return ()
        site = accesses.sites[order - 1]
        match stmt:
            case Store(_, indices, value, None) if order in unread:
                # It is here for a call or a division in its value, which needs no place to go.
                if all(can_drop(it, site.facts) for it in indices) and usefulness.stays_in_bounds(site):
                    stmt = Evaluate(value, stmt.span)
            case If(condition, (), otherwise) if otherwise and stmt is not site.stmt:
                stmt = replace(stmt, condition=negate(condition), then=otherwise, otherwise=())
            case Block():
                stmt = without_regions(stmt, gone)
        return (stmt,)

    return update(func, body=map_numbered(func.body, sweep))
