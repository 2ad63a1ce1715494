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
from tirc.ir import Alloc, Block, Body, Buffer, Evaluate, If, PrimFunc, Region, Stmt, Store
from tirc.ir.build import negate
from tirc.ir.rewrite import keep, update, with_bodies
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
            new = update(func, body=_Sweeper(usefulness).body(func.body))
            if new is func and (new := narrowed(func, usefulness)) is func:
                break
            func = new
        return func


class _Sweeper:
    def __init__(self, usefulness: Usefulness) -> None:
        self.usefulness = usefulness
        self.needed, self.unread = usefulness.needed()
        self.order = 0
        declarations = usefulness.accesses.declarations
        self.gone: set[Buffer] = {it for it, site in declarations.items() if site.order not in self.needed}

    def body(self, body: Body) -> Body:
        return keep(body, [new for stmt in body for new in self._stmt(stmt)])

    def _stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        self.order += 1
        order = self.order
        new = with_bodies(stmt, [self.body(inner) for inner in stmt.bodies])
        if order not in self.needed:
            return ()
        match new:
            case Store(_, indices, value, None) if order in self.unread:
                # It is here for a call or a division in its value, which needs no place to go.
                site = self.usefulness.accesses.sites[order - 1]
                if all(can_drop(it, site.facts) for it in indices) and self.usefulness.stays_in_bounds(site):
                    return (Evaluate(value, new.span),)
            case If(condition, (), otherwise) if otherwise and new is not stmt:
                return (replace(new, condition=negate(condition), then=otherwise, otherwise=()),)
            case Block(reads=reads, writes=writes):
                return (update(new, reads=self._remaining(reads), writes=self._remaining(writes)),)
        return (new,)

    def _remaining(self, regions: tuple[Region, ...] | None) -> tuple[Region, ...] | None:
        return (
            None if regions is None else keep(regions, [it for it in regions if it.buffer not in self.gone])
        )
