"""Building new loop nests and buffers, and tidying the indices of blocks that were rewritten."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tirc.analysis.scope import ScopedRewriter, entry_facts, facts_after, facts_inside
from tirc.analysis.signature import refreshed
from tirc.arith import Facts
from tirc.arith.simplify import simplify_index
from tirc.errors import Span
from tirc.ir import Alloc, Axis, Block, Body, Buffer, Expr, For, Load, Match, PrimFunc, Stmt, Store, Var, View
from tirc.ir.build import TRUE, all_of, integer
from tirc.ir.rewrite import keep, substitute, update
from tirc.ir.walk import subexprs, variables
from tirc.schedule.iteration import nest
from tirc.schedule.tree import Cursor


def guard(conditions: Iterable[Expr], facts: Facts) -> Expr | None:
    """A block's `where`: those of `conditions` that `facts` leave open."""
    kept = []
    for condition in conditions:
        if facts.decide(condition) is not True:
            kept.append(condition)
            facts = facts.assume(condition)
    return None if (where := all_of(kept)) == TRUE else where


class Grid:
    """Loops over a box from 0, around a block with one spatial axis for each."""

    def __init__(self, loops: Iterable[str], axes: Iterable[str], shape: Sequence[Expr], span: Span | None):
        self.span = span
        self.axes = [
            Axis(
                Var(axis, extent.dtype), "spatial", integer(0, extent.dtype), extent, Var(loop, extent.dtype)
            )
            for loop, axis, extent in zip(loops, axes, shape, strict=True)
        ]
        self.point = tuple(axis.var for axis in self.axes)

    def block(self, name: str, body: Body, conditions: Iterable[Expr], facts: Facts) -> Stmt:
        return self.around(Block(name, (), body, span=self.span), conditions, facts)

    def around(self, block: Block, conditions: Iterable[Expr], facts: Facts) -> Stmt:
        """The nest, at a place with `facts`. `conditions` are about `point`, and guard the block."""
        loops = []
        for axis in self.axes:
            assert isinstance(axis.value, Var)
            loops.append(For(axis.value, axis.start, axis.stop, (), span=self.span))
            facts = facts_inside(facts, loops[-1])
        values = {axis.var: axis.value for axis in self.axes}
        where = guard((substitute(condition, values) for condition in conditions), facts)
        return nest(loops, (tidied(replace(block, axes=tuple(self.axes), where=where), facts),))


def tidied(block: Block, facts: Facts) -> Block:
    """`block` with simple indices and true regions. `facts` are those outside it."""
    return refreshed(replace(block, body=_Tidier(facts).inside(block, 0)), facts)


def simple_indices(indices: tuple[Expr, ...], facts: Facts) -> tuple[Expr, ...]:
    """A lone axis stays, even one with a single value, since later steps know dimensions by their axes."""
    return keep(indices, [it if isinstance(it, Var) else simplify_index(it, facts) for it in indices])


class _Tidier(ScopedRewriter):
    expand = False

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if isinstance(expr, Load) and (new := simple_indices(expr.indices, self.facts)) is not expr.indices:
            return Load(expr.buffer, new, expr.mask, expr.span)
        return expr

    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        if isinstance(stmt, Store):
            return update(stmt, indices=simple_indices(stmt.indices, self.facts))
        return stmt


def local_facts(cursor: Cursor[Stmt]) -> Facts:
    """As `cursor.facts`, but lets and axes stand for themselves, so forms use only the nearest names."""
    facts, block = entry_facts(cursor.func), None
    for outer in cursor.path:
        if (parent := outer.parent) is not None:
            facts = facts_inside(facts, parent.stmt, outer.branch, block, expand=False)
            block = parent.stmt if isinstance(parent.stmt, Block) else None
        for earlier in outer.siblings[: outer.position]:
            facts = facts_after(facts, earlier, expand=False)
    return facts.forget_memory()


def allocate(first: Cursor[Stmt], buffers: Sequence[Buffer]) -> PrimFunc:
    """Declares `buffers` at the head of the block around `first`, or if their shapes vary just before it."""
    allocations = [Alloc(buffer, span=first.stmt.span) for buffer in buffers]
    position = first.position
    entry, extents = entry_facts(first.func), [it for buffer in buffers for it in buffer.shape]
    may_fail = any(map(entry.may_divide_by_zero, extents)) or any(
        isinstance(it, Load) for it in subexprs(*extents)
    )
    if variables(*extents).keys() <= entry.sizes and not may_fail:
        first = first.path[len(scope.path) if (scope := first.scope) else 0]
        position = next(n for n, it in enumerate(first.siblings) if not isinstance(it, Alloc | Match | View))
    return first.with_siblings((*first.siblings[:position], *allocations, *first.siblings[position:]))
