"""Simplify indices and conditions, and drop what cannot run or is not used.

for i, j in T.grid(1, 4):                     for j in range(4):
    if i * 4 + j < 8:                 ->          B[j] = A[j]
        B[(i * 4 + j) % 4] = A[j]
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.scope import ScopedRewriter, entry_facts, may_jump, trip_count
from tirc.arith import ONE, Facts
from tirc.arith.simplify import can_drop, simplify_index, simplify_value, truth
from tirc.ir import (
    Alloc,
    Assert,
    Attr,
    Block,
    Body,
    Buffer,
    Const,
    Evaluate,
    Expr,
    For,
    If,
    Let,
    LoopKind,
    PrimFunc,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from tirc.ir.build import negate
from tirc.ir.rewrite import Rewriter, keep, update, with_bodies
from tirc.ir.stmt import is_hint
from tirc.ir.walk import names_of
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class Simplify(Pass):
    """Simplify indices and conditions; drop dead branches, loops of one iteration and unused names."""

    name = "simplify"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        simplifier = _Simplifier(entry_facts(func))
        body = simplifier.body(func.body)
        return update(func, body=_without_unused(body, simplifier.needed))


class _Simplifier(ScopedRewriter):
    expand = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.renamer = Rewriter()
        self.renamer.values, self.renamer.buffers = self.values, self.buffers
        #: Lets whose values do more than give a value, to begin with.
        self.needed: set[Var | Buffer] = set()

    def expr(self, expr: Expr) -> Expr:
        return simplify_value(self._renamed(expr), self.facts)

    def _index(self, expr: Expr) -> Expr:
        return simplify_index(self._renamed(expr), self.facts)

    def _renamed(self, expr: Expr) -> Expr:
        return self.renamer.expr(expr) if self.values or self.buffers else expr

    def header(self, stmt: Stmt) -> Stmt:
        match stmt:
            case Store(buffer, indices, value, mask):
                mask = self.optional(mask)
                return update(
                    stmt,
                    buffer=self.buffers.get(buffer, buffer),
                    indices=keep(indices, map(self._index, indices)),
                    value=self.expr(value),
                    mask=None if mask is None or truth(mask) else mask,
                )
            case For(_, start, stop):
                return update(stmt, start=self._index(start), stop=self._index(stop))
            case Let(var, value) if not var.exact:
                new = self.expr(value)  # if it were exact, what uses the name would stop wrapping
                return self.let(stmt, self._renamed(value) if new.exact else new)
        return super().header(stmt)

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        head = self.header(stmt)
        match head:
            case For():
                return self._loop(head)
            case If(condition, then, otherwise):
                if (taken := truth(condition)) is not None:
                    return self.body(then if taken else otherwise)
                return self._branch(head, self.inside(head, 0), self.inside(head, 1))
            case Let(var, Const() | Var() as value):
                self.values[stmt.var if isinstance(stmt, Let) else var] = value
                return ()
            case Let(var, value) if not can_drop(value, self.facts):
                self.needed.add(var)
            case While(condition) | Store(mask=Expr() as condition) if truth(condition) is False:
                return ()
            case Assert(condition) if truth(condition):
                return ()
            case Evaluate(value) if can_drop(value, self.facts):
                return ()
        head = with_bodies(head, [self.inside(head, branch) for branch in range(len(head.bodies))])
        return () if isinstance(head, Attr) and not head.body else (head,)

    def _branch(self, head: If, then: Body, otherwise: Body) -> Iterable[Stmt]:
        if not then and otherwise:
            return (replace(head, condition=negate(head.condition), then=otherwise, otherwise=()),)
        if not then and can_drop(head.condition, self.facts):
            return ()
        return (with_bodies(head, (then, otherwise)),)

    def _loop(self, loop: For) -> Iterable[Stmt]:
        facts = self.facts
        count = trip_count(loop, facts)
        is_plain = all(can_drop(bound, facts) for bound in loop.exprs)
        if is_plain and facts.nonnegative(-count):
            return ()
        if is_plain and facts.within(count - 1, ONE) and self._can_dissolve(loop):
            self.values[loop.var] = loop.start
            return self.body(loop.body)
        body = self.inside(loop, 0)
        return (with_bodies(loop, [body]),) if body or not is_plain else ()

    def _can_dissolve(self, loop: For) -> bool:
        """Whether a loop of one iteration says nothing that its body alone would not."""
        if loop.kind is LoopKind.THREAD or may_jump(loop.body):
            return False
        if not loop.start.exact or not self.facts.never_wraps_inside(loop.start):
            return False
        if loop.reduces and not any(isinstance(outer, For) and outer.reduces for outer in self.path):
            updates = [it for it in loop.body if isinstance(it, Store) and it.value.dtype.is_float]
            if len(updates) > 1:
                return False  # it holds the licence of an unrolled reduction
        return all(is_hint(key) for key, _ in loop.attrs)


def _without_unused(body: Body, needed: set[Var | Buffer]) -> Body:
    """`body` without the declarations that nothing needs. What it does need is added to `needed`."""
    result: list[Stmt] = []
    for stmt in body[::-1]:
        if (
            isinstance(stmt, Let | Alloc | View)
            and (stmt.var if isinstance(stmt, Let) else stmt.buffer) not in needed
        ):
            continue
        stmt = with_bodies(stmt, [_without_unused(inner, needed) for inner in stmt.bodies])
        needed.update(names_of(stmt))
        if isinstance(stmt, Block):
            needed.update(region.buffer for region in stmt.regions)
        result.append(stmt)
    return keep(body, result[::-1])
