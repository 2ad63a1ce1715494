"""Move a buffer's elements to where an index map sends them, and rewrite everything that names it.

    B = T.sblock_alloc_buffer((14,))                         B = T.sblock_alloc_buffer((4, 4))
    ... B[i] ...                      (i // 4, i % 4)  ->    ... B[i // 4, i % 4] ...

The program never touches the padding, so whatever is put there changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirc.analysis.access import Accesses
from tirc.analysis.effects import called_by
from tirc.analysis.layout import strides_of
from tirc.analysis.scope import ScopedRewriter, entry_facts, facts_inside
from tirc.arith import Facts, Linear, to_expr
from tirc.errors import Span, TircError, note
from tirc.ir import (
    INT64,
    Alloc,
    Block,
    Buffer,
    Call,
    Callee,
    Expr,
    Load,
    Match,
    PrimFunc,
    Range,
    Region,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import binary, int_value, integer, widen
from tirc.ir.rewrite import update
from tirc.ir.walk import expressions, has_effects, is_pointer, statements, subexprs, variables
from tirc.schedule.buffers import Mode, find_buffer
from tirc.schedule.grids import local_facts, simple_indices
from tirc.schedule.index_map import IndexMap
from tirc.schedule.inverse import Layout
from tirc.schedule.layout.fill import Padding, PadValue
from tirc.schedule.state import BlockRef, Schedule, step
from tirc.schedule.tree import declaration_of


@step
def transform_layout(
    sch: Schedule,
    block: BlockRef | str,
    buffer: tuple[Mode, int] | str,
    index_map: IndexMap,
    pad_value: PadValue | None = None,
    *,
    assume_injective_transform: bool = False,
) -> None:
    """The buffer keeps its name. If it is a parameter, callers must pass it in the new layout."""
    _, old = find_buffer(sch.block(block), buffer)
    accesses = sch.accesses()
    _require_unpinned(sch, accesses, old)
    declaration = declaration_of(sch.func, old)
    facts = entry_facts(sch.func) if declaration is None else local_facts(declaration)
    if not all(extent.exact for extent in old.shape):
        raise _pinned(old, "its shape depends on what memory holds", old.span)
    names = index_map.parameters(len(old.shape))
    point = [Var(name.name, extent.dtype) for name, extent in zip(names, old.shape, strict=True)]
    layout = Layout(point, old.shape, index_map(point), facts)
    if not layout.require_injective(f"elements of {old.name}", assumed=assume_injective_transform):
        sch.remark(
            old.span, f"the index map is assumed, not proved, to keep the elements of {old.name} apart"
        )
    shape = tuple(
        to_expr(n, facts, image.dtype) for n, image in zip(layout.shape, layout.images, strict=True)
    )
    new = replace(old, shape=shape, strides=())
    padding = Padding(layout, new, pad_value) if pad_value is not None and layout.is_padded else None
    if padding is not None:
        padding.widen_producer(sch, old, index_map, accesses)
    func = _Mover(sch.func, old, new, index_map).func(sch.func)
    sch.func = replace(func, params=tuple(new if param is old else param for param in func.params))
    if declaration is None:
        _require_sizes(sch.func, facts, old)
        message = f"parameter {old.name} now has the shape {shape}, so callers must pass it in the new layout"
        sch.remark(old.span, message)
    if padding is not None:
        padding.fill(sch)


def _pinned(buffer: Buffer, reason: str, span: Span | None, hint: str | None = None) -> TircError:
    return TircError(f"the layout of {buffer.name} cannot change", notes=[note(reason, span)], hint=hint)


def _require_unpinned(sch: Schedule, accesses: Accesses, buffer: Buffer) -> None:
    """Nothing may depend on the buffer's addresses, apart from windows, which are judged as they move."""
    hint = "stage it with cache_read or cache_write, and transform the copy"
    if (storage := accesses.places[buffer].storage) is not buffer:
        span = accesses.declarations[buffer].stmt.span
        raise _pinned(buffer, f"it is another name for memory of {storage.name}", span, hint)
    if buffer in accesses.escapes:
        raise _pinned(buffer, "this gives its address away", accesses.escapes[buffer].span, hint)
    for node in expressions(sch.func.body):
        if is_pointer(node) and node.buffer is buffer:
            raise _pinned(buffer, "this takes a pointer into it", node.span, hint)
    if buffer in sch.func.params:
        for node in expressions(stmt for func in sch.module.functions for stmt in func.body):
            if isinstance(node, Call) and node.callee is Callee.FUNCTION and node.name == sch.func.name:
                raise _pinned(buffer, "this call passes it in its present layout", node.span, hint)
        for graph in sch.module.graphs:
            if sch.func.name in called_by([graph]):
                raise _pinned(buffer, f"{graph.name} passes it in its present layout", graph.span, hint)


def _require_sizes(func: PrimFunc, before: Facts, old: Buffer) -> None:
    """Each size that is still used must be one that some argument gives."""
    layouts = [expr for buffer in func.buffers for expr in buffer.layout]
    used = variables(*layouts, *(expr for stmt in statements(func.body) for expr in stmt.exprs))
    for var in variables(*old.layout):
        if var in before.sizes and var in used and var not in layouts and var not in func.params:
            raise _pinned(old, f"no other argument tells the size {var.name}", old.span)


class _Mover(ScopedRewriter):
    """Rewrites each load, store, region and window of `old`."""

    expand = False

    def __init__(self, func: PrimFunc, old: Buffer, new: Buffer, index_map: IndexMap) -> None:
        super().__init__(entry_facts(func))
        self.buffers[old] = new
        self.old, self.new, self.index_map = old, new, index_map

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.buffer is self.old:
            indices = self._mapped(self.exprs(expr.indices), expr.span)
            return Load(self.new, indices, self.optional(expr.mask), expr.span)
        return self.operands(expr)

    def header(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, Match) and stmt.source.buffer is self.old:
            return replace(stmt, source=self._window(stmt))
        new = super().header(stmt)
        if isinstance(new, Store) and new.buffer is self.new:
            return replace(new, indices=self._mapped(new.indices, new.span))
        if isinstance(new, Alloc) and new.buffer is self.new:
            return replace(new, scalar=False)
        if isinstance(new, Block):
            facts = facts_inside(self.facts, new, expand=False)
            return update(new, reads=self._boxes(new.reads, facts), writes=self._boxes(new.writes, facts))
        return new

    def _mapped(
        self, indices: Sequence[Expr], span: Span | None, facts: Facts | None = None
    ) -> tuple[Expr, ...]:
        if has_effects(*indices):
            raise _pinned(self.old, "the call in this index would run more than once", span)
        images = self.index_map([index if index.exact else widen(index) for index in indices])
        lanes = [1] * (len(images) - 1) + [indices[-1].dtype.lanes if indices else 1]
        if [image.dtype.lanes for image in images] != lanes[: len(images)] or (not images and lanes != [1]):
            raise _pinned(self.old, "the lanes of this access would not lie along the last dimension", span)
        return simple_indices(images, facts or self.facts)

    def _spread(self, region: Region, facts: Facts) -> tuple[Facts, list[Var], list[Linear]]:
        """A variable for the offset in each range of `region`, and where that element goes."""
        offsets = [Var("offset", INT64) for _ in region.ranges]
        for offset, (start, stop) in zip(offsets, region.ranges, strict=True):
            facts = facts.loop(offset, integer(0), integer(1) if stop is None else binary("-", stop, start))
        element = [
            binary("+", start, offset) for offset, (start, _) in zip(offsets, region.ranges, strict=True)
        ]
        return facts, offsets, [facts.index(image) for image in self.index_map(element)]

    def _boxes(self, regions: tuple[Region, ...] | None, facts: Facts) -> tuple[Region, ...] | None:
        if regions is None or not any(region.buffer is self.new for region in regions):
            return regions
        return tuple(self._box(region, facts) if region.buffer is self.new else region for region in regions)

    def _box(self, region: Region, facts: Facts) -> Region:
        if all(stop is None for _, stop in region.ranges):
            point = self._mapped([start for start, _ in region.ranges], region.span, facts)
            return region._replace(ranges=tuple(map(Range, point)))
        inner, offsets, forms = self._spread(region, facts)
        ranges = []
        for form, extent in zip(forms, self.new.shape, strict=True):
            low, high = inner.least(form, offsets), inner.greatest(form, offsets)
            start, stop = (to_expr(it, facts, extent.dtype) for it in (low, high + 1))
            whole = Range(integer(0, extent.dtype), extent)
            ranges.append(whole if form.volatile else Range(start, None if low == high else stop))
        return region._replace(ranges=tuple(ranges))

    def _window(self, match: Match) -> Region:
        """The window must stay a box in the last dimensions, with strides that its users can follow."""
        window, source = match.buffer, match.source
        facts, offsets, forms = self._spread(source, self.facts)
        rank, skipped = len(window.shape), len(forms) - len(window.shape)
        steps = [Linear(0)] * skipped + [facts.index(offset) for offset in offsets[len(offsets) - rank :]]
        origin = [form - step for form, step in zip(forms, steps, strict=False)]
        if skipped < 0 or any(it.volatile or not it.vars.isdisjoint(offsets) for it in origin):
            raise _pinned(self.old, f"window {window.name} would no longer be a box of it", match.span)
        self._require_strides(match)
        extents = [None] * skipped + [
            None if stop is None else facts.index(stop) - facts.index(start)
            for start, stop in source.ranges[len(offsets) - rank :]
        ]
        ranges = (
            Range(
                to_expr(start, facts, size.dtype),
                None if n is None else to_expr(start + n, facts, size.dtype),
            )
            for start, n, size in zip(origin, extents, self.new.shape, strict=True)
        )
        return Region(self.new, tuple(ranges), source.span)

    def _require_strides(self, match: Match) -> None:
        window, body = match.buffer, self.path[-1].bodies[0]
        nodes = list(subexprs(*(it for stmt in statements(body) for it in stmt.exprs)))
        is_addressed = any(is_pointer(it) and it.buffer is window for it in nodes)
        is_addressed |= any(isinstance(it, Match) and it.source.buffer is window for it in statements(body))
        for back in range(-len(window.shape), 0):
            declared = window.strides[back] if window.strides else None
            before, after = (self.facts.index(strides_of(it)[back]) for it in (self.old, self.new))
            follows = declared in match.binds and (declared in nodes or not is_addressed)
            matters = declared is not None or (is_addressed and int_value(window.shape[back]) != 1)
            if before != after and matters and not follows:
                reason = f"window {window.name} counts on a stride of {before}, which would become {after}"
                raise _pinned(
                    self.old, reason, match.span, "declare its strides as variables, and pass them on"
                )
