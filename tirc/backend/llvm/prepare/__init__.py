"""Rewrites that depend on the target, between lowering and code generation. None changes a result.

The program's loops decide what is in cache when. Inside a nest whose data fits the cache, the use of
the registers is the back end's business: `nest` describes such nests, and `reading` starts one from a store.
`tiles` chooses their register tiles, `sharing` those of stencils, `packing` copies operands,
and `kernels` and `registers` write them out. `maps` and `transposes` do so for nests without a reduction,
which small `windows` become. `rows` keeps the vectors of fused loops contiguous.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Final, NamedTuple

from tirc.analysis.scope import entry_facts, facts_after, facts_inside
from tirc.arith import Facts, Test
from tirc.arith.linear import conjuncts
from tirc.backend.llvm.prepare.kernels import rewrite
from tirc.backend.llvm.prepare.nest import Axis, Nest
from tirc.backend.llvm.prepare.prefetch import with_prefetches
from tirc.backend.llvm.prepare.reading import nest_of
from tirc.backend.llvm.prepare.rows import by_rows
from tirc.backend.llvm.prepare.sharing import rows_together
from tirc.backend.llvm.prepare.transposes import transposed_reads
from tirc.backend.llvm.prepare.tuples import separated
from tirc.backend.llvm.prepare.windows import is_window, streamed
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.unit import Options, Overlaps, is_parallel
from tirc.ir import (
    FLOAT32,
    AccessPtr,
    AddressOf,
    Alloc,
    Body,
    Buffer,
    Data,
    For,
    If,
    LoopKind,
    PrimFunc,
    Stmt,
    Store,
    Var,
    View,
)
from tirc.ir.rewrite import with_bodies
from tirc.ir.stmt import BLOCKED, STREAMED
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.passes.vectorize import Vectorize

#: A reduce loop goes inside the tiles of a nest this small, however much data it brings.
_SMALL_NEST: Final = 4096
#: A parallel loop is tiled only if this many iterations leave enough tiles to share out.
_MANY_ITERATIONS: Final = 128
#: What the extent of a loop is taken to be, if no smaller bound is known.
_TYPICAL_EXTENT: Final = 512
_LARGEST_BOUND: Final = 1 << 16


def prepare(func: PrimFunc, overlaps: Overlaps, options: Options) -> PrimFunc:
    if not options.opt:
        return func
    if any(isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED for stmt in statements(func.body)):
        func = Vectorize(lanes=options.target.lanes(FLOAT32)).run(func, Context(options.strict_float))
    finder = _Finder(Storages(func, overlaps), options)
    return replace(func, body=finder.finish(finder.parts(func.body, entry_facts(func))))


class _Found(NamedTuple):
    """Statements, with the nest that they are if it may yet grow outwards."""

    body: Body
    nest: Nest | None = None


class _Finder:
    def __init__(self, storages: Storages, options: Options) -> None:
        self._overlap = storages.overlap
        self._options = options
        self._tile: Var | None = None  # of the innermost parallel loop around
        self._is_blocked = False  # inside a loop with that hint

    def finish(self, parts: list[_Found]) -> Body:
        found = [(at, nest) for at, (_, nest) in enumerate(parts) if nest and nest.axes]
        if self._tile is not None and not self._is_blocked:
            for number, busy in with_prefetches([nest for _, nest in found], self._tile).items():
                at = found[number][0]
                parts = [*parts[:at], parts[at]._replace(nest=busy), *parts[at + 1 :]]
        return tuple(
            stmt
            for body, nest in parts
            for stmt in (nest and nest.axes and rewrite(nest, self._options)) or body
        )

    def parts(self, body: Body, facts: Facts) -> list[_Found]:
        parts: list[_Found] = []
        for stmt in (part for whole in body for part in self._separated(whole)):
            found = self._statement(stmt, facts)
            first = parts[-1].nest if parts else None
            if first and found.nest and (both := found.nest.after(first) or first.before(found.nest)):
                found = _Found((*parts.pop().body, *found.body), both)
            parts.append(found)
            facts = facts_after(facts, stmt)
        return parts

    def _separated(self, stmt: Stmt) -> Body:
        return (isinstance(stmt, For) and separated(stmt, self._overlap)) or (stmt,)

    def _statement(self, stmt: Stmt, facts: Facts) -> _Found:
        if isinstance(stmt, For) and not self._is_blocked and BLOCKED in dict(stmt.attrs):
            self._is_blocked = True
            found = self._statement(stmt, facts)
            self._is_blocked = False
            if found.nest and STREAMED in dict(stmt.attrs):
                found = found._replace(nest=replace(found.nest, is_streamed=True))
            return _Found(self.finish([found])) if found.nest and found.nest.reducing else found
        if isinstance(stmt, For) and is_parallel(stmt) and self._tile is not stmt.var:
            outer, self._tile = self._tile, stmt.var
            found = self._statement(stmt, facts)
            self._tile = outer
            return found
        if isinstance(stmt, Store):
            rows = by_rows(stmt, facts, self._overlap)
            return _Found((rows,)) if rows else _Found((stmt,), nest_of(stmt, facts, self._overlap))
        inner = [
            self.parts(body, facts_inside(facts, stmt, branch)) for branch, body in enumerate(stmt.bodies)
        ]
        if isinstance(stmt, For) and len(inner[0]) == 1:
            ((body, nest),) = inner[0]
            if nest and (grown := self._grow(nest, stmt, facts)):
                return _Found((with_bodies(stmt, [body]),), grown)
        if isinstance(stmt, If) and len(inner[0]) == 1 and not stmt.otherwise:
            ((body, nest),) = inner[0]
            if nest and (guarded := _guarded(nest, stmt, facts)):
                return _Found((with_bodies(stmt, [body, ()]),), guarded)
        return _Found((with_bodies(stmt, [self.finish(parts) for parts in inner]),))

    def _grow(self, nest: Nest, loop: For, facts: Facts) -> Nest | None:
        if loop.step != 1 or not all(expr.exact for expr in (loop.var, *loop.exprs)):
            return None
        start = facts.index(loop.start)
        count = facts.index(loop.stop) - start
        if count.volatile or any(axis.parallel for axis in nest.axes):
            return None
        axis = Axis(loop.var, count.constant, loop.reduces, is_parallel(loop))
        if count.terms:
            bounded = (most := facts.upper(count)) <= _LARGEST_BOUND
            axis = axis._replace(extent=most if bounded else _TYPICAL_EXTENT, limit=count, bounded=bounded)
            if not _may_mask(nest, facts, loop):
                return None
        if (grown := nest.inside(axis, start)) is None or len(grown.axes) == len(nest.axes):
            return grown
        axis = grown.axes[0]
        if is_window(grown) and not axis.parallel:
            return grown
        # Results that share their whole windows, as a convolution's channels do, make a contraction.
        is_contraction = self._is_blocked or (axis in grown.spatial and not streamed(grown))
        is_stencil = is_window(nest) and (nest.lazy or (len(nest.spatial) > 1 and not is_contraction))
        if nest.reducing and (not axis.bounded or is_stencil):
            return None
        if axis.parallel:
            gains = axis in transposed_reads(grown).values() or (
                len(nest.axes) == 1 and rows_together(grown, axis) > 1
            )
            return grown if gains and axis.extent >= _MANY_ITERATIONS else None
        if self._is_blocked or not grown.reducing or (not nest.reducing and nest.footprint <= _SMALL_NEST):
            return grown
        room = self._options.target.caches.l2 * 3 // 4
        reused = nest.size_of(place for place in nest.places if not place.stride(axis))
        streams = axis in grown.spatial and nest.footprint <= min(2 * reused, room)
        return grown if streams or grown.footprint <= room else None


def _may_mask(nest: Nest, facts: Facts, stmt: For | If) -> bool:
    """Whether `stmt`'s bounds can be evaluated early, and idle lanes computed, without failing."""
    values = [it.value for it in (nest, nest.last) if it is not None]
    return not any(facts.may_divide_by_zero(expr) for expr in (*values, *stmt.exprs))


def _guarded(nest: Nest, branch: If, facts: Facts) -> Nest | None:
    if not branch.condition.exact or not _may_mask(nest, facts, branch):
        return None
    tests = conjuncts(facts.formula(branch.condition))
    forms = [it.form for it in tests if isinstance(it, Test) and it.op == ">=" and not it.form.volatile]
    return replace(nest, guards=nest.guards.union(forms)) if len(forms) == len(tests) else None
