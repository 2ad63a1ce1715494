"""The loops in which one task runs its part of a piece. The back end tiles them in registers.

for panel in ...:
    for rows, lanes in ...:
        out[...] = start
        for depth in ...:
            out[...] = step
        out[...] = epilogue

A deep fold goes through all rows once for each block of its depth, between loops for its start and epilogue.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, NamedTuple, TypeAlias

from tirc.arith import ZERO, Facts, Linear
from tirc.arith.simplify import simplify_value
from tirc.ir import INT64, REDUCE, Alloc, Attrs, Body, Buffer, Expr, For, Load, Store, Var
from tirc.ir.rewrite import substitute
from tirc.ir.stmt import BLOCKED, STREAMED
from tirc.passes.auto.stages import operations
from tirc.passes.fusion.formulas import Extents, Fold, Loads, Piece, index_of
from tirc.passes.fusion.layouts import Lanes

#: An epilogue of more operations than this is a loop of its own, rather than a copy for each register.
_LIGHT: Final = 8


class Region(NamedTuple):
    """The part of a tensor that a task holds, and the indices of its first element."""

    buffer: Buffer
    origin: tuple[Linear, ...]


class Range(NamedTuple):
    """`size` iterations of a loop from `origin` on, as far as the loop has them."""

    origin: Linear
    size: Linear


Box: TypeAlias = Mapping[Var, Range]


def whole_box(extents: Extents) -> dict[Var, Range]:
    return {var: Range(ZERO, extent) for var, extent in extents.items()}


class _Site(NamedTuple):
    """A place in the loops: what is known there, and which of their variables counts each of the piece's."""

    facts: Facts
    box: Box
    counters: Mapping[Var, Var]


_Inner: TypeAlias = Callable[[_Site], Body]


class Nest:
    def __init__(self, piece: Piece, lanes: Lanes | None, box: Box, regions: Mapping[Buffer, Region]) -> None:
        self._piece, self._lanes, self._regions = piece, lanes, regions
        self._extents = {**piece.extents, **piece.depths}
        self._box = {**box, **whole_box(piece.depths)}
        self._order = [loop.var for loop in piece.spatial]
        #: Where a fold is kept if not in its own place, and the loops of that buffer's dimensions.
        self._totals: tuple[Buffer, list[Var]] | None = None

    def body(self, facts: Facts) -> Body:
        site, lanes, fold = _Site(facts, self._box, {}), self._lanes, self._piece.fold
        if fold is None or lanes is None:
            return self._loops(self._order, site, self._finish)
        groups = [loop.var for loop in lanes.groups]
        self._order = [var for var in self._order if var not in groups]
        return self._loops(groups, site, lambda it: self._panels(fold, lanes, it))

    def _panels(self, fold: Fold, lanes: Lanes, site: _Site) -> Body:
        along, width, facts = lanes.loop.var, lanes.panel, site.facts
        origin, size = site.box[along]
        if width is None or size.value == width:
            return self._folding(fold, lanes, site)
        first, stop = self._limits(along, site)
        panel, ends = Var("panel", INT64), (facts.divide(first, width), facts.divide(stop + width - 1, width))
        inside, start = facts.declare(panel, ends[0], ends[1] - 1), Linear.of(panel) * width
        is_even = size.constant % width == 0 or (origin, size) == (ZERO, self._extents[along])
        own = Range(
            origin + start, Linear(width) if is_even else inside.extreme("min", Linear(width), size - start)
        )
        body = self._folding(fold, lanes, _Site(inside, {**site.box, along: own}, site.counters))
        return (For(panel, index_of(ends[0], facts), index_of(ends[1], facts), body, span=self._piece.span),)

    def _folding(self, fold: Fold, lanes: Lanes, site: _Site) -> Body:
        piece, depth = self._piece, list(fold.extents)
        spatial = [*(var for var in self._order if var is not lanes.loop.var), lanes.loop.var]
        if fold.total.dtype is not piece.tensor.dtype or piece.write.stride(lanes.loop) != 1:
            shape = tuple(_bound(site.box[var].size, site.facts) for var in spatial)
            self._totals = (
                Buffer(f"{piece.tensor.name}_total", fold.total.dtype, shape, span=piece.span),
                spatial,
            )
        hints: Attrs = ((BLOCKED, 1), (STREAMED, 1)) if lanes.panel else ()
        has_epilogue = piece.value is not fold.total or self._totals is not None
        is_light = not lanes.blocks and self._totals is None and operations(piece.value) <= _LIGHT
        is_light = is_light and piece.is_affine(*piece.reads)

        def start(at: _Site) -> Body:
            return (self._store(self._held(at), fold.start),)

        def steps(at: _Site) -> Body:
            return self._loops(
                depth[lanes.blocks :], at, lambda it: (self._store(self._held(it), self._at(fold.step, it)),)
            )

        def at_once(at: _Site) -> Body:
            return *start(at), *steps(at), *(self._finish(at) if has_epilogue and is_light else ())

        if lanes.blocks:
            blocks = self._loops(
                depth[: lanes.blocks], site, lambda it: self._loops(spatial, it, steps, hints)
            )
            body = *self._loops(spatial, site, start), *blocks
        else:
            body = self._loops(spatial, site, at_once, hints)
        if has_epilogue and not is_light:
            body += self._loops(self._order, site, self._finish)
        return body if self._totals is None else (Alloc(self._totals[0]), *body)

    def _finish(self, site: _Site) -> Body:
        return (self._store(self._target(site), self._at(self._piece.value, site)),)

    def _limits(self, var: Var, site: _Site) -> tuple[Linear, Linear]:
        (origin, size), facts = site.box[var], site.facts
        return facts.extreme("max", ZERO, -origin), facts.extreme("min", size, self._extents[var] - origin)

    def _loops(self, order: Sequence[Var], site: _Site, inner: _Inner, hints: Attrs = ()) -> Body:
        if not order:
            return inner(site)
        var, counter, facts = order[0], order[0].fresh(), site.facts
        start, stop = self._limits(var, site)
        inside = _Site(facts.declare(counter, start, stop - 1), site.box, {**site.counters, var: counter})
        attrs = hints if var in self._piece.extents else ((REDUCE, 1),)
        is_unit = (stop - start).value == 1  # it will be dissolved, and its hints with it
        body = self._loops(order[1:], inside, inner, hints if is_unit else ())
        return (
            For(
                counter,
                index_of(start, facts),
                index_of(stop, facts),
                body,
                attrs=attrs,
                span=self._piece.span,
            ),
        )

    def _target(self, site: _Site) -> Load:
        target = self._placed(self._piece.target, site)
        assert isinstance(target, Load)
        return target

    def _held(self, site: _Site) -> Load:
        if self._totals is None:
            return self._target(site)
        return Load(self._totals[0], tuple(site.counters[var] for var in self._totals[1]))

    def _at(self, expr: Expr, site: _Site) -> Expr:
        fold = self._piece.fold
        return substitute(self._placed(expr, site), {fold.total: self._held(site)} if fold else {})

    def _placed(self, expr: Expr, site: _Site) -> Expr:
        """`expr` in terms of the counters, and of the regions that the task holds."""
        facts = site.facts

        def local(load: Load) -> Expr:
            buffer, origin = self._regions.get(load.buffer) or (load.buffer, (ZERO,) * len(load.indices))
            return load.on(buffer, _shifted(load.indices, origin, facts))

        values = {
            var: index_of(site.box[var].origin + Linear.of(it), facts) for var, it in site.counters.items()
        }
        return simplify_value(Loads(local).expr(substitute(expr, values)), facts)

    def _store(self, target: Load, value: Expr) -> Store:
        return Store(target.buffer, target.indices, value, span=self._piece.span)


def _shifted(indices: Iterable[Expr], origin: Iterable[Linear], facts: Facts) -> tuple[Expr, ...]:
    """An index that is not exact reads no member of a chain, so its origin is 0."""
    pairs = zip(indices, origin, strict=True)
    return tuple(
        index_of(facts.index(index) - first, facts) if index.exact else index for index, first in pairs
    )


def _bound(size: Linear, facts: Facts) -> Expr:
    return index_of(size if size.vars <= facts.sizes else Linear(facts.upper(size)), facts)
