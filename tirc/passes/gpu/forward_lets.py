"""Put the value of a let into the one store that takes it, so that updates can be seen as such.

    a = S[i] + x
    b = Q[i] + x * x      ->      S[i] = S[i] + x
    S[i] = a                      Q[i] = Q[i] + x * x
    Q[i] = b

That is how TVM writes a reduction with several results, such as the two sums of a normalisation.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.access import accesses_of
from tirc.ir import Body, Buffer, Expr, Let, Load, PrimFunc, Stmt, Store, Var
from tirc.ir.rewrite import keep, map_statements, update, with_bodies
from tirc.ir.walk import expressions, has_effects, subexprs
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class ForwardLets(Pass):
    """Move each let into the store of which it is the whole value, if that updates what the let reads."""

    name = "forward-lets"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        uses = Counter(it for it in expressions(func.body) if isinstance(it, Var))

        def storages(value: Expr) -> set[Buffer]:
            places = accesses_of(func).places
            return {places[it.buffer].storage for it in subexprs(value) if isinstance(it, Load)}

        def forwarded(body: Body) -> Body:
            result: list[Stmt] = []
            waiting: dict[Expr, Let] = {}
            for stmt in body:
                if not isinstance(stmt, Let | Store) or has_effects(*stmt.exprs):
                    waiting = {}
                elif isinstance(stmt, Let):
                    waiting |= {stmt.var: stmt} if uses[stmt.var] == 1 else {}
                elif waiting:
                    written, let = accesses_of(func).places[stmt.buffer].storage, waiting.get(stmt.value)
                    if let is not None and stmt.mask is None and written in storages(let.value):
                        result.remove(let)
                        stmt = replace(stmt, value=let.value)
                    waiting = {var: it for var, it in waiting.items() if written not in storages(it.value)}
                result.append(stmt)
            return keep(body, result)

        def inside(stmt: Stmt) -> Iterable[Stmt]:
            return (with_bodies(stmt, map(forwarded, stmt.bodies)),)

        return update(func, body=map_statements(func.body, inside))
