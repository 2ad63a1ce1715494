"""Shrink each temporary to the box that is used while it lives.

for i in range(8):                            for i in range(8):
    Row = T.alloc_buffer((8, 64))     ->          Row = T.alloc_buffer((1, 16))
    ... Row[i, i * 2 + j] ...                     ... Row[0, j] ...
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.access import Accesses, accesses_of
from tirc.analysis.regions import tile
from tirc.analysis.scope import ScopedRewriter, entry_facts
from tirc.arith import ZERO, Facts, Linear, to_expr
from tirc.arith.simplify import simplify_index
from tirc.ir import (
    INT64,
    AccessPtr,
    Alloc,
    Attr,
    Buffer,
    Expr,
    Load,
    Match,
    PrimFunc,
    Range,
    Region,
    Stmt,
    Store,
)
from tirc.ir.build import binary, cast, int_value, integer, widen
from tirc.ir.walk import subexprs
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class ShrinkBuffers(Pass):
    """Shrink each temporary to the box of elements that one instance of it uses."""

    name = "shrink-buffers"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        accesses = accesses_of(func)
        shifter = _Shifter(entry_facts(func))
        for storage, site in accesses.declarations.items():
            if not isinstance(site.stmt, Alloc) or storage not in accesses.of:
                continue
            if not _has_free_layout(accesses, storage) or accesses.owners(storage) != site.loops:
                continue
            shape, origin = list(storage.shape), [ZERO] * len(storage.shape)
            for dimension, extent in enumerate(storage.shape):
                start, length = tile(accesses.of[storage], dimension, site.facts)
                declared = int_value(extent)
                if length.constant < (_SMALL if declared is None else declared):
                    shape[dimension], origin[dimension] = integer(length.constant, extent.dtype), start
            if tuple(shape) != storage.shape:
                shifter.buffers[storage] = replace(storage, shape=tuple(shape))
                shifter.origins[shifter.buffers[storage]] = origin
        return shifter.func(func) if shifter.origins else func


#: A side of symbolic length is replaced by a constant one only if that is shorter than this.
_SMALL = 4096


def _has_free_layout(accesses: Accesses, storage: Buffer) -> bool:
    """Whether nothing but indices depends on where the elements of `storage` lie."""
    if storage.strides or storage.offset is not None or storage in accesses.escapes:
        return False
    for site in accesses.mentions.get(storage, ()):
        match site.stmt:
            case Attr():
                pass
            case Match(window):
                if any(stride not in site.stmt.binds for stride in window.strides[:-1]):
                    return False
            case stmt:
                pointers = [node for node in subexprs(*stmt.exprs) if isinstance(node, AccessPtr)]
                mine = [it.buffer for it in pointers if accesses.places[it.buffer].storage is storage]
                if not mine or not all(_is_relocatable(accesses, buffer) for buffer in mine):
                    return False
    return all(access.place.frame is storage for access in accesses.of[storage])


def _is_relocatable(accesses: Accesses, window: Buffer) -> bool:
    """Whether a call that gets a pointer to `window` is told its strides, or needs none."""
    is_window = isinstance(accesses.declarations[window].stmt, Match)
    return is_window and (len(window.shape) <= 1 or bool(window.strides))


class _Shifter(ScopedRewriter):
    """Makes indices count from each shrunk buffer's new origin."""

    expand = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.origins: dict[Buffer, list[Linear]] = {}

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        stmt = self.parts(stmt)
        if isinstance(stmt, Store) and stmt.buffer in self.origins:
            stmt = replace(stmt, indices=self._shift(stmt.buffer, stmt.indices))
        return (stmt,)

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if isinstance(expr, Load) and expr.buffer in self.origins:
            return Load(expr.buffer, self._shift(expr.buffer, expr.indices), expr.mask, expr.span)
        return expr

    def region(self, region: Region) -> Region:
        region = super().region(region)
        if region.buffer not in self.origins:
            return region
        ranges = (
            Range(self._minus(start, origin), None if stop is None else self._minus(stop, origin))
            for (start, stop), origin in zip(region.ranges, self.origins[region.buffer], strict=True)
        )
        return region._replace(ranges=tuple(ranges))

    def _shift(self, buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(map(self._minus, indices, self.origins[buffer]))

    def _minus(self, index: Expr, origin: Linear) -> Expr:
        if origin == ZERO:
            return index
        start = to_expr(origin, self.facts)
        if not index.exact:  # the difference is a value, so it must not wrap
            index, start = cast(index, INT64), widen(start)
        return simplify_index(binary("-", index, start), self.facts)
