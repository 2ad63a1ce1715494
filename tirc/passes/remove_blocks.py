"""Replace each block by its body, with its axes put in and its `T.where` as a condition.

    for k in range(64):                      for k in T.serial(64, annotations={"tirc.reduce": 1}):
        with T.sblock("sum"):          ->        S[()] = S[()] + A[k]
            vk = T.axis.reduce(64, k)
            S[()] = S[()] + A[vk]

A loop that ran over a reduce axis is marked, since that licenses the reordering of its sums.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.scope import ScopedRewriter, entry_facts
from tirc.arith import Facts
from tirc.arith.unparse import unwrapped
from tirc.ir import (
    REDUCE,
    Alloc,
    Attr,
    Block,
    Buffer,
    Expr,
    For,
    If,
    Init,
    Let,
    Load,
    Match,
    PrimFunc,
    Stmt,
    Store,
    Str,
    Var,
)
from tirc.ir.build import cast, integer
from tirc.ir.rewrite import with_attr
from tirc.ir.walk import subexprs, variables
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class RemoveBlocks(Pass):
    """Replace each block by its body, and mark the loops that ran over its reduce axes."""

    name = "remove-blocks"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        self.require_no(func, Init, "a T.init()", "lower-init")
        self.require_no(func, Match, "a T.match_buffer window", "lower-match-buffer")
        return _Remover(entry_facts(func)).func(func)


class _Remover(ScopedRewriter):
    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.reducing: frozenset[Var] = frozenset()  # in the reduce axes of the blocks around here
        self.marked: set[Var] = set()
        self.vetoed: set[Var] = set()  # a mark would license an update that had no licence
        self.depths: dict[Buffer, int] = {}

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Block):
            return self._block(stmt)
        stmt = self.parts(stmt)
        match stmt:
            case For(var) if var in self.marked and var not in self.vetoed and not stmt.reduces:
                stmt = replace(stmt, attrs=with_attr(stmt.attrs, REDUCE, 1))
            case Alloc(buffer):
                self.depths[buffer] = len(self.path)
            case Store(buffer, indices, value) if value.dtype.is_float:
                if any(isinstance(node, Load) and node.buffer is buffer for node in subexprs(value)):
                    loops = {it.var for it in self.path[self.depths.get(buffer, 0) :] if isinstance(it, For)}
                    self.vetoed |= loops - self.reducing - self._depends_on(indices)
        return (stmt,)

    def _depends_on(self, exprs: Iterable[Expr]) -> set[Var]:
        return {root for var in variables(*exprs) for root in (var, *self.facts.index(var).vars)}

    def _block(self, block: Block) -> Iterable[Stmt]:
        facts, reducing = self.facts, self.reducing
        where = self.optional(block.where)
        self.facts = facts if where is None else facts.assume(where)
        lets = []
        for axis in block.axes:
            value = self.expr(axis.value)
            if axis.kind == "reduce":
                self.reducing |= self._depends_on([value])
            if not value.exact or self.facts.may_divide_by_zero(value):
                lets.append(self.let(Let(axis.var, value, block.span), cast(value, axis.var.dtype)))
            else:
                # An axis is exact wherever it is used, so its value must not wrap on the way.
                self.values[axis.var] = cast(unwrapped(value, self.facts), axis.var.dtype)
        self.marked |= self.reducing
        body = (*lets, *self.body(block.body))
        self.facts, self.reducing = facts, reducing
        for key, hint in block.attrs:
            if key.startswith("pragma_") and isinstance(hint, int | str | Expr):
                value = (
                    Str(hint) if isinstance(hint, str) else integer(hint) if isinstance(hint, int) else hint
                )
                body = (Attr(integer(0), key, value, body, block.span),)
        return body if where is None else (If(where, body, (), block.span),)
