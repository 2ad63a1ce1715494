"""Putting one expression into another without changing where integers wrap.

Exact expressions do not wrap in an index position, and all others do (see `tirc.ir.expr`). A load in
place of an axis makes an exact expression inexact, and arithmetic in place of a load does the reverse.
Where that could change a value, the first is widened to int64 and the second is kept a value by a cast
through the unsigned type.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from tirc.analysis.scope import ScopedRewriter, entry_facts
from tirc.analysis.signature import refreshed
from tirc.arith import Facts
from tirc.arith.unparse import unwrapped
from tirc.ir import Binary, Block, Buffer, BufferUse, Cast, Expr, PrimFunc, Stmt, Store, Var
from tirc.ir.build import cast, widen
from tirc.ir.dtype import dtype
from tirc.ir.expr import COMPARISONS
from tirc.ir.rewrite import Rewriter, keep, update
from tirc.ir.walk import variables


def _may_wrap(expr: Expr, facts: Facts) -> bool:
    """Whether the exact `expr` may be one thing as an index and another as a value."""
    return expr.dtype.is_int and not facts.in_lanes(expr.dtype.lanes).never_wraps(expr)


def _compares(expr: Expr) -> bool:
    return isinstance(expr, Binary) and expr.op in COMPARISONS


class Instantiation(Rewriter):
    """Puts `indices` for a block's axes. `here` holds inside the block, and `there` at the indices."""

    def __init__(self, indices: Mapping[Var, Expr], here: Facts, there: Facts) -> None:
        super().__init__()
        for axis, index in indices.items():
            wraps = index.exact and not there.never_wraps_inside(index)
            self.values[axis] = cast(widen(unwrapped(index, there)) if wraps else index, axis.dtype)
        self._facts = here
        self._loaded = {axis for axis, index in indices.items() if not index.exact}

    def expr(self, expr: Expr) -> Expr:
        is_indexed = isinstance(expr, BufferUse) or (expr.exact and _compares(expr))
        if self._loaded and is_indexed and any(map(self._would_wrap, expr.args)):
            expr = expr.with_args(
                tuple(widen(it) if it.exact and it.dtype.is_int else it for it in expr.args)
            )
        return self.operands(expr)

    def _would_wrap(self, index: Expr) -> bool:
        return index.exact and not self._loaded.isdisjoint(variables(index)) and _may_wrap(index, self._facts)


class Splicer(ScopedRewriter):
    """Rewrites the nests that use some buffers, and keeps the declared regions of their blocks true.

    Override `use` for what becomes of each load or pointer.
    """

    expand = False

    def __init__(self, func: PrimFunc, buffers: Collection[Buffer]) -> None:
        super().__init__(entry_facts(func))
        self._concerned = set(buffers)
        self._is_value = False

    def use(self, old: BufferUse, new: BufferUse) -> Expr:
        """What takes the place of `old`, which is `new` once its operands are rewritten."""
        return new

    def is_stale(self, block: Block) -> bool:
        """Whether the regions of `block` need to be inferred again, though its body is the same."""
        return any(it.buffer in self._concerned for it in block.regions)

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        if stmt.bodies and not self.values and not self.path and not self._is_concerned(stmt):
            return (stmt,)
        new = self.parts(stmt)
        declares = isinstance(new, Block) and (new.reads is not None or new.writes is not None)
        if declares and isinstance(new, Block) and (new is not stmt or self.is_stale(new)):
            return (refreshed(new, self.facts),)
        return (new,)

    def _is_concerned(self, nest: Stmt) -> bool:
        summary = nest.summary
        return not (self._concerned.isdisjoint(summary.used) and self._concerned.isdisjoint(summary.listed))

    def header(self, stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Store):
            return super().header(stmt)
        self._is_value = True
        value = self.expr(stmt.value)
        self._is_value = False
        buffer = self.buffers.get(stmt.buffer, stmt.buffer)
        return update(
            stmt, buffer=buffer, value=value, indices=self.exprs(stmt.indices), mask=self.optional(stmt.mask)
        )

    def expr(self, expr: Expr) -> Expr:
        is_value = self._is_value
        self._is_value = is_value and not (isinstance(expr, BufferUse) or _compares(expr))
        new = self.operands(expr)
        self._is_value = is_value
        if isinstance(expr, BufferUse) and isinstance(new, BufferUse):
            new = self.use(expr, new)
        if expr.exact or not new.exact:
            return new
        if _compares(new) and _compares(expr):
            return new.with_args(keep(new.args, map(self._as_value, new.args)))
        return new if is_value else self._as_value(new)

    def _as_value(self, expr: Expr) -> Expr:
        if not _may_wrap(expr, self.facts):
            return expr
        return Cast(expr.dtype, Cast(dtype(f"uint{expr.dtype.bits}"), expr, expr.span), expr.span)
