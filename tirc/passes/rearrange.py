"""Give temporaries new arrangements: the edit that `shrink-buffers` and `fold-storage` share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tirc.analysis.access import Accesses, Site
from tirc.analysis.arrangement import Arrangement
from tirc.analysis.coordinates import pointer_stretch, region_stretch
from tirc.analysis.layout import position
from tirc.analysis.scope import facts_inside
from tirc.arith import Facts, Linear, to_expr
from tirc.arith.simplify import can_drop, simplify_index
from tirc.arith.unparse import natural_dtype, to_lanes
from tirc.ir import (
    INT32,
    INT64,
    AccessPtr,
    Binary,
    Block,
    Buffer,
    DType,
    Expr,
    Load,
    PrimFunc,
    Range,
    Region,
    Stmt,
    Store,
    Var,
    View,
)
from tirc.ir.build import binary, integer, widen
from tirc.ir.rewrite import Rewriter


def rearrange(func: PrimFunc, accesses: Accesses, arrangements: Sequence[Arrangement]) -> PrimFunc:
    """`func`, which `accesses` describes, with each temporary in its new arrangement."""
    return _Rearranger(accesses, arrangements).func(func) if arrangements else func


class _Rearranger(Rewriter):
    def __init__(self, accesses: Accesses, arrangements: Sequence[Arrangement]) -> None:
        super().__init__()
        self.sites = iter(accesses.sites)
        self.site: Site = accesses.sites[0]
        #: By each name of a temporary: itself, and its views.
        self.arrangements: dict[Buffer, Arrangement] = {}
        #: By a statement's order and a node's id, the facts under the guards around the node.
        self.guarded: dict[tuple[int, int], Facts] = {}
        for arrangement in arrangements:
            storage = arrangement.temporary.storage
            views = [it.stmt.buffer for it in accesses.mentions.get(storage, ()) if isinstance(it.stmt, View)]
            self.buffers |= dict.fromkeys([storage, *views], _declaration(arrangement))
            self.arrangements |= dict.fromkeys([storage, *views], arrangement)
            for access in arrangement.temporary.accesses:
                key = access.site.order, id(access.node)
                # A node that stands twice in a statement may do so under different guards.
                self.guarded[key] = access.site.facts if key in self.guarded else access.facts

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        self.site = next(self.sites)
        if isinstance(stmt, View) and stmt.buffer in self.arrangements:
            return ()
        new = self.parts(stmt)
        if isinstance(stmt, Store) and isinstance(new, Store) and stmt.buffer in self.arrangements:
            new = replace(new, indices=self._indices(stmt, new.indices))
        return (new,)

    def expr(self, expr: Expr) -> Expr:
        new = self.operands(expr)
        if isinstance(expr, Load) and isinstance(new, Load) and expr.buffer in self.arrangements:
            return Load(new.buffer, self._indices(expr, new.indices), new.mask, new.span)
        if isinstance(expr, AccessPtr) and expr.buffer in self.arrangements:
            (start,) = self.arrangements[expr.buffer].starts(pointer_stretch(expr, self.site.facts))
            assert start is not None
            return new.with_args((to_expr(start, self.site.facts, expr.offset.dtype), expr.extent))
        return new

    def region(self, region: Region) -> Region:
        """A range that is no longer side by side becomes the whole dimension."""
        new = super().region(region)
        if (arrangement := self.arrangements.get(region.buffer)) is None:
            return new
        whole = [Range(integer(0, extent.dtype), extent) for extent in new.buffer.shape]
        stmt, facts = self.site.stmt, self.site.facts
        facts = facts_inside(facts, stmt) if isinstance(stmt, Block) else facts
        if arrangement.temporary.is_flat:
            # A call that had its range from its pointer has no region, so this one is not relied on.
            return new._replace(ranges=tuple(whole))
        ranges = list(new.ranges)
        for number, start in enumerate(arrangement.starts(region_stretch(region, facts))):
            if not arrangement.changes(number):
                continue
            old, stop = region.ranges[number]
            if start is None or not (old.exact and (stop or old).exact and start.vars <= facts.scope):
                ranges[number] = whole[number]
            else:
                end = stop and to_expr(start + facts.index(stop) - facts.index(old), facts, _type(stop))
                ranges[number] = Range(to_expr(start, facts, _type(old)), end)
        return new._replace(ranges=tuple(ranges))

    def _indices(self, node: Load | Store, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """`indices` are those of `node`, with the loads inside them rewritten."""
        arrangement = self.arrangements[node.buffer]
        facts = self.guarded.get((self.site.order, id(node)), self.site.facts)
        if not arrangement.temporary.is_flat:
            return tuple(
                _moved(arrangement, number, index, facts) if arrangement.changes(number) else index
                for number, index in enumerate(indices)
            )
        if not all(index.exact for index in indices):
            indices = tuple(map(widen, indices))
        return (_moved(arrangement, 0, position(node.buffer, indices), facts),)


def _declaration(arrangement: Arrangement) -> Buffer:
    storage, facts = arrangement.temporary.storage, arrangement.temporary.site.facts
    if arrangement.temporary.is_flat:
        return replace(storage, shape=(to_expr(arrangement.shape[0], facts),))
    shape = [
        to_expr(new, facts, _type(old, new)) if arrangement.changes(number) else old
        for number, (old, new) in enumerate(zip(storage.shape, arrangement.shape, strict=True))
    ]
    return replace(storage, shape=tuple(shape))


def _type(old: Expr, *forms: Linear) -> DType:
    return INT64 if INT64 in (old.dtype.scalar, natural_dtype(*forms)) else INT32


def _moved(arrangement: Arrangement, dimension: int, index: Expr, facts: Facts) -> Expr:
    lanes = index.dtype.lanes
    facts = facts.in_lanes(lanes)
    if index.exact and can_drop(index, facts):
        form = arrangement.moved(dimension, facts.index(index), facts)
        new = to_lanes(form, facts, _type(index, form).with_lanes(lanes))
        if new is not None and new.exact:
            return new
    # The index itself stands in the new one, so that it reads what it read and fails where it failed.
    stand_in = Var("index", INT64)
    form = arrangement.moved(dimension, Linear.of(stand_in), facts)
    if stand_in not in form.vars:
        return binary("*", index, 0)
    return simplify_index(_Spread({stand_in: widen(index)}).expr(to_expr(form, facts, INT64)), facts)


class _Spread(Rewriter):
    """Puts values in for variables, and broadcasts what meets a vector among them."""

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Binary):
            return binary(expr.op, self.expr(expr.a), self.expr(expr.b))
        return self.operands(expr)
