"""Pieces as loops: plain blocks for the automatic scheduler, or the tasks of a chain.

for task in T.parallel(...):
    region = T.alloc_buffer(...)                each member, last first
    for panel, rows, lanes in ...:              the back end tiles these in registers
        region[...] = start
        for depth in ...: region[...] = step
        region[...] = epilogue
    the same for the root, into its tensor
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.analysis.scope import facts_inside
from tirc.arith import ZERO, Facts, Linear, Test, to_condition, to_expr
from tirc.arith.linear import junction
from tirc.arith.simplify import simplify_value
from tirc.ir import (
    INT64,
    REDUCE,
    Alloc,
    Attrs,
    Axis,
    Block,
    Body,
    Buffer,
    Expr,
    For,
    If,
    Init,
    Load,
    LoopKind,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import integer
from tirc.ir.rewrite import substitute
from tirc.ir.stmt import BLOCKED, STREAMED
from tirc.passes.auto.stages import operations
from tirc.passes.fusion.chains import Chain, tile_within
from tirc.passes.fusion.formulas import Extents, Loads, Piece
from tirc.passes.fusion.layouts import Lanes
from tirc.schedule.inverse import put

#: An epilogue of more operations than this is a loop of its own, rather than a copy for each register.
_LIGHT: Final = 8


def _index(form: Linear, facts: Facts) -> Expr:
    return to_expr(form, facts, INT64)


def blocks(piece: Piece) -> Body:
    """An unscheduled nest, or two if a fold has an epilogue."""
    spatial = {loop.var: piece.extents[loop.var] for loop in piece.spatial}
    target = Load(piece.tensor, tuple(_index(it, piece.facts) for it in piece.place))
    if (fold := piece.fold) is None:
        return (_block(piece, spatial, {}, target, piece.value),)
    is_direct = piece.value is fold.total and all(not it.terms or it.atom for it in piece.place)
    shape = tuple(_index(it, piece.sizes) for it in spatial.values())
    totals = Buffer(f"{piece.tensor.name}_total", fold.total.dtype, shape, span=piece.span)
    held = target if is_direct else Load(totals, tuple(spatial))
    folding = _block(
        piece, spatial, fold.extents, held, substitute(fold.step, {fold.total: held}), fold.start
    )
    if is_direct:
        return (folding,)
    return (
        Alloc(totals),
        folding,
        _block(piece, spatial, {}, target, substitute(piece.value, {fold.total: held})),
    )


def _block(
    piece: Piece, spatial: Extents, reducing: Extents, target: Load, value: Expr, start: Expr | None = None
) -> Stmt:
    stops = {var: _index(it, piece.sizes) for var, it in {**spatial, **reducing}.items()}
    loops, zero = {var: var.fresh() for var in stops}, integer(0, INT64)
    names = {var: Var(f"v_{var.name}", INT64) for var in stops}
    axes = tuple(
        Axis(name, "reduce" if var in reducing else "spatial", zero, stops[var], loops[var])
        for var, name in names.items()
    )
    indices = tuple(substitute(it, names) for it in target.indices)
    body: Body = (Store(target.buffer, indices, substitute(value, names), span=piece.span),)
    if start is not None:
        body = (Init((Store(target.buffer, indices, start, span=piece.span),), piece.span), *body)
    nest: Stmt = Block(target.buffer.name, axes, body, span=piece.span)
    for var in reversed(stops):
        nest = For(loops[var], zero, stops[var], (nest,), span=piece.span)
    return nest


class _Region(NamedTuple):
    """The part of a tensor that a task holds, and the indices of its first element."""

    buffer: Buffer
    origin: tuple[Linear, ...]


class _Range(NamedTuple):
    """`size` iterations of a loop from `origin` on, as far as the loop has them."""

    origin: Linear
    size: Linear


class _Level(NamedTuple):
    var: Var
    start: Linear
    stop: Linear
    attrs: Attrs = ()


def tasks(chain: Chain, final: Mapping[Piece, tuple[Piece, Lanes | None]]) -> Body:
    """`final` gives each piece of the chain as it reads its packed constants, and its lanes."""
    root, facts, heads = chain.root, chain.root.sizes, list[For]()
    box = {var: _Range(ZERO, extent) for var, extent in root.extents.items()}
    for var, size in chain.tile.items():
        count = facts.divide(root.extents[var] + (size - 1), size)
        task = Var(f"{var.name}_task", INT64)
        heads.append(
            For(task, integer(0, INT64), _index(count, facts), (), LoopKind.PARALLEL, span=root.span)
        )
        facts, box[var] = facts_inside(facts, heads[-1]), _Range(Linear.of(task) * size, Linear(size))
    boxes, tiles, regions = {root: box}, {root: chain.tile}, dict[Buffer, _Region]()
    for member in chain.members:
        spans, origins = (
            member.spans(tiles[member.reader]),
            {v: it.origin for v, it in boxes[member.reader].items()},
        )
        origin = tuple(
            put(window.first, origins, facts) if window and span else ZERO
            for window, span in zip(member.windows, spans, strict=True)
        )
        shape = tuple(
            integer(span, INT64) if span else it for span, it in zip(spans, member.tensor.shape, strict=True)
        )
        regions[member.tensor] = _Region(replace(member.tensor, shape=shape), origin)
        for piece in member.formula:
            tiles[piece] = tile_within(piece, spans)
            boxes[piece] = {var: _Range(ZERO, extent) for var, extent in piece.extents.items()}
            for place, first in zip(piece.place, origin, strict=True):
                for var in place.vars & tiles[piece].keys():
                    boxes[piece][var] = _Range(first - place + Linear.of(var), Linear(tiles[piece][var]))
    body: Body = tuple(Alloc(region.buffer) for region in regions.values())
    for piece in (*(it for member in chain.members[::-1] for it in member.formula), root):
        body += _Nest(*final[piece], boxes[piece], regions, facts).body()
    for head in heads[::-1]:
        body = (replace(head, body=body),)
    return body


class _Nest:
    """What one task runs of a piece."""

    def __init__(
        self,
        piece: Piece,
        lanes: Lanes | None,
        box: Mapping[Var, _Range],
        regions: Mapping[Buffer, _Region],
        facts: Facts,
    ) -> None:
        self._piece, self._lanes, self._box, self._regions, self._facts = piece, lanes, box, regions, facts

    def body(self) -> Body:
        piece, lanes, facts = self._piece, self._lanes, self._facts
        if lanes is None or lanes.panel is None or self._box[lanes.loop.var].size.value == lanes.panel:
            return self._guarded(self._strip(self._box, facts))
        origin, size = self._box[lanes.loop.var]
        first, stop = self._limits(lanes.loop.var, self._box, facts)
        level = _Level(
            Var("panel", INT64),
            facts.divide(first, lanes.panel),
            facts.divide(stop + (lanes.panel - 1), lanes.panel),
        )
        start = Linear.of(level.var) * lanes.panel
        width = Linear(lanes.panel)
        inside = _inside(facts, [level])
        if size.constant % lanes.panel and size != piece.extents[lanes.loop.var]:
            width = inside.extreme("min", width, size - start)
        strip = self._strip({**self._box, lanes.loop.var: _Range(origin + start, width)}, inside)
        return self._guarded(self._loops([level], facts, strip))

    def _guarded(self, body: Body) -> Body:
        """A piece of one row runs only in the tasks whose regions have that row."""
        piece, tests = self._piece, list[Test]()
        if region := self._regions.get(piece.tensor):
            for place, first, size in zip(piece.place, region.origin, region.buffer.shape, strict=True):
                if place.vars.isdisjoint(piece.extents):
                    tests += Test(place - first), Test(first + self._facts.index(size) - place - 1)
        condition = self._facts.reduce(junction("and", tests))
        return (
            body if condition is True else (If(to_condition(condition, self._facts), body, span=piece.span),)
        )

    def _limits(self, var: Var, box: Mapping[Var, _Range], facts: Facts) -> tuple[Linear, Linear]:
        origin, size = box[var]
        return facts.extreme("max", ZERO, -origin), facts.extreme(
            "min", size, self._piece.extents[var] - origin
        )

    def _levels(self, order: Sequence[Var], box: Mapping[Var, _Range], facts: Facts) -> dict[Var, _Level]:
        return {var: _Level(var.fresh(), *self._limits(var, box, facts)) for var in order}

    def _strip(self, box: Mapping[Var, _Range], facts: Facts) -> Body:
        piece, lanes, fold = self._piece, self._lanes, self._piece.fold
        order = [loop.var for loop in piece.spatial]
        if fold is None or lanes is None:
            return self._map(order, box, facts, None)
        rows = [var for var in order if var is not lanes.loop.var]
        levels = self._levels([*rows, lanes.loop.var], box, facts)
        if lanes.panel:
            first = next(iter(levels))
            levels[first] = levels[first]._replace(attrs=((BLOCKED, 1), (STREAMED, 1)))
        inside, point = _inside(facts, list(levels.values())), _point(levels, box)
        held, totals = self._target(point, inside), None
        if fold.total.dtype is not piece.tensor.dtype or piece.write.stride(lanes.loop) != 1:
            shape = tuple(self._bound(box[var].size, facts) for var in levels)
            totals = Buffer(f"{piece.tensor.name}_total", fold.total.dtype, shape, span=piece.span)
            held = Load(totals, tuple(level.var for level in levels.values()))
        depth = {var: _Level(var.fresh(), ZERO, it, ((REDUCE, 1),)) for var, it in fold.extents.items()}
        deep = {**point, **{var: Linear.of(level.var) for var, level in depth.items()}}
        step = self._at(fold.step, deep, _inside(inside, list(depth.values())), held)
        body = (
            self._store(held, fold.start),
            *self._loops(list(depth.values()), inside, (self._store(held, step),)),
        )
        is_light = totals is None and operations(piece.value) <= _LIGHT
        if is_light and piece.value is not fold.total:
            body += (self._store(held, self._at(piece.value, point, inside, held)),)
        nest = self._loops(list(levels.values()), facts, body)
        if is_light:
            return nest
        epilogue = self._map(order, box, facts, None if totals is None else (totals, list(levels)))
        return *(() if totals is None else (Alloc(totals),)), *nest, *epilogue

    def _bound(self, size: Linear, facts: Facts) -> Expr:
        return _index(size if size.vars <= facts.sizes else Linear(facts.upper(size)), facts)

    def _map(
        self,
        order: Sequence[Var],
        box: Mapping[Var, _Range],
        facts: Facts,
        totals: tuple[Buffer, list[Var]] | None,
    ) -> Body:
        """The value at each point. A fold has left its total in `totals`, or else in place."""
        levels = self._levels(order, box, facts)
        inside, point = _inside(facts, list(levels.values())), _point(levels, box)
        target = self._target(point, inside)
        held = target if totals is None else Load(totals[0], tuple(levels[var].var for var in totals[1]))
        store = self._store(target, self._at(self._piece.value, point, inside, held))
        return self._loops(list(levels.values()), facts, (store,))

    def _target(self, point: Mapping[Var, Linear], facts: Facts) -> Load:
        piece = self._piece
        target = self._at(
            Load(piece.tensor, tuple(_index(it, piece.facts) for it in piece.place)), point, facts
        )
        assert isinstance(target, Load)
        return target

    def _at(self, expr: Expr, point: Mapping[Var, Linear], facts: Facts, held: Load | None = None) -> Expr:
        def local(load: Load) -> Expr:
            region = self._regions.get(load.buffer) or _Region(load.buffer, (ZERO,) * len(load.indices))
            pairs = zip(load.indices, region.origin, strict=True)
            return load.on(
                region.buffer,
                tuple(_index(facts.index(it) - at, facts) if it.exact else it for it, at in pairs),
            )

        values = {var: _index(form, facts) for var, form in point.items()}
        expr = simplify_value(Loads(local).expr(substitute(expr, values)), facts)
        return substitute(expr, {self._piece.fold.total: held}) if self._piece.fold and held else expr

    def _store(self, target: Load, value: Expr) -> Store:
        return Store(target.buffer, target.indices, value, span=self._piece.span)

    def _loops(self, levels: Sequence[_Level], facts: Facts, body: Body) -> Body:
        for var, start, stop, attrs in levels[::-1]:
            body = (
                For(var, _index(start, facts), _index(stop, facts), body, attrs=attrs, span=self._piece.span),
            )
        return body


def _point(levels: Mapping[Var, _Level], box: Mapping[Var, _Range]) -> dict[Var, Linear]:
    return {var: box[var].origin + Linear.of(level.var) for var, level in levels.items()}


def _inside(facts: Facts, levels: Sequence[_Level]) -> Facts:
    for level in levels:
        facts = facts.declare(level.var, level.start, level.stop - 1)
    return facts
