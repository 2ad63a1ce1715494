"""Copies of a reduction's operands, in the types and the order in which its tiles want them.

- A read that is used many times and converted each time is converted once.
- Narrow integer factors are gathered into 32-bit words along a reducing axis, so that one dot-product
  instruction does the work of several points. Zeros fill the last word.
- A read whose lanes lie apart is copied so that they are adjacent, and the results go through such a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Final

from tirc.arith import ZERO, Linear, to_expr
from tirc.backend.llvm.dot import DOT
from tirc.backend.llvm.prepare.loops import int64
from tirc.backend.llvm.prepare.nest import Axis, Nest, Place
from tirc.backend.llvm.prepare.tiles import Tile, narrow_factors
from tirc.backend.llvm.unit import Options
from tirc.ir import (
    INT32,
    INT64,
    AddressOf,
    Alloc,
    Body,
    Buffer,
    Call,
    Callee,
    Cast,
    Const,
    DType,
    Stmt,
    Var,
    View,
)
from tirc.ir.build import cast
from tirc.ir.dtype import dtype
from tirc.ir.rewrite import Replacer
from tirc.ir.walk import subexprs

#: An operand is converted ahead if each of its elements is used this often.
_WORTH_CONVERTING: Final = 8
#: No converted operand is more than this many times as large as the second cache.
_MOST_CACHES: Final = 4


class Packer:
    """Collects the copies that go `before` and `after` a nest. `emit` writes out a nest that copies."""

    def __init__(self, options: Options, emit: Callable[[Nest], Body]) -> None:
        self._options, self._emit = options, emit
        self.before: list[Stmt] = []
        self.after: list[Stmt] = []

    def converted(self, nest: Nest) -> Nest:
        """The nest with operands of the types that its instructions take."""
        if any(axis.parallel for axis in nest.axes):
            return nest
        match narrow_factors(nest, self._options):
            case (Var() as a, Var() as b, count) if all(
                self._is_reused(nest, it, 4 // count) for it in (a, b)
            ):
                return self._in_words(nest, a, b, count)
        for node in dict.fromkeys(subexprs(nest.value)):
            match node:
                case Cast(Var() as name) if node.dtype.is_float and self._is_reused(
                    nest, name, node.dtype.bytes
                ):
                    wide = Var(name.name, node.dtype, exact=False)
                    reads = {**nest.reads, wide: self._gather(nest, name, node.dtype)}
                    nest = replace(nest, value=Replacer({node: wide}).expr(nest.value), reads=reads)
        return replace(nest, reads={name: it for name, it in nest.reads.items() if name in nest.mentions})

    def packed(self, nest: Nest, tile: Tile) -> Nest:
        """The nest on the temporaries that `tile` asks for."""
        for name in tile.packed:
            source = nest.reads[name]
            axes, packed = self._in_rows(nest, source, tile)
            if source.stride(tile.vector) == 1:  # it is then read in order
                axes.sort(key=lambda axis: -abs(source.stride(axis)))
            self.before += self._copy(nest, axes, source, packed)
            nest = replace(nest, reads={**nest.reads, name: packed})
        if tile.staged:
            axes, staged = self._in_rows(nest, nest.place, tile)
            if nest.initial is None:
                self.before += self._copy(nest, axes, nest.place, staged)
            in_order = sorted(axes, key=lambda axis: -abs(nest.place.stride(axis)))
            self.after += self._copy(nest, in_order, staged, nest.place)
            nest = replace(nest, place=staged)
        return nest

    def _in_rows(self, nest: Nest, like: Place, tile: Tile) -> tuple[list[Axis], Place]:
        """A temporary for what `like` covers, with aligned rows along the lanes."""
        axes = [axis for axis in (*nest.spatial, *nest.reducing) if axis != tile.vector and like.stride(axis)]
        if not like.stride(tile.vector):  # it keeps its order, in rows that fall into different cache sets
            axes.sort(key=lambda axis: -abs(like.stride(axis)))
            line = self._options.target.caches.line // like.buffer.dtype.bytes
            return axes, self._temporary(
                like.buffer, like.buffer.dtype, axes, (-(-axes[-1].extent // line) | 1) * line
            )
        axes.append(tile.vector)
        return axes, self._temporary(like.buffer, like.buffer.dtype, axes, tile.lanes)

    def _temporary(self, source: Buffer, element: DType, axes: Sequence[Axis], multiple: int) -> Place:
        extents = [*(axis.extent for axis in axes[:-1]), -(-axes[-1].extent // multiple) * multiple]
        index = Linear.sum(Linear.of(axis.var) * prod(extents[at + 1 :]) for at, axis in enumerate(axes))
        buffer = Buffer(f"{source.name}_packed", element, (int64(prod(extents)),), span=source.span)
        self.before.append(Alloc(buffer))
        return Place(buffer, index)

    def _copy(self, nest: Nest, axes: Sequence[Axis], source: Place | Const, target: Place) -> Body:
        element = target.buffer.dtype
        name = Var("copied", source.buffer.dtype if isinstance(source, Place) else element, exact=False)
        value, reads = (cast(name, element), {name: source}) if isinstance(source, Place) else (source, {})
        serial = tuple(axis._replace(licensed=False, parallel=False) for axis in axes)
        own = Var("own", element, exact=False)
        return self._emit(Nest(serial, target, value, own, reads, frozenset(), nest.facts))

    def _is_reused(self, nest: Nest, name: Var, width: int) -> bool:
        """Whether a copy of the read, at `width` bytes an element, pays and is not too large."""
        place = nest.reads.get(name)
        if place is None or name in nest.lazy:
            return False
        moving = [axis for axis in nest.axes if place.stride(axis)]
        uses = prod(axis.extent for axis in nest.spatial if axis not in moving)
        fits = width * nest.elements(place) <= _MOST_CACHES * self._options.target.caches.l2
        return bool(moving) and all(axis.bounded for axis in moving) and fits and uses >= _WORTH_CONVERTING

    def _gather(
        self, nest: Nest, name: Var, element: DType, last: Axis | None = None, count: int = 1
    ) -> Place:
        """A dense copy of a read. `last` is innermost, with zeros up to a multiple of `count`."""
        source = nest.reads[name]
        moving = [axis for axis in nest.axes if source.stride(axis) and axis != last]
        runs = _runs(source, moving) + ([] if last is None else [(last, Linear.of(last.var))])
        axes = [axis for axis, _ in runs]
        copy = self._temporary(source.buffer, element, axes, count)
        if last is not None and nest.facts.modulo(last.trips, count) != ZERO:
            final = nest.facts.divide(last.trips - 1, count) * count
            word = copy.at({last.var: Linear.of(last.var) + final})
            self.before += self._copy(nest, [*axes[:-1], Axis(last.var, count)], Const(0, element), word)
        merged = {axis.var: ZERO for axis in moving if all(axis.var is not it.var for it in axes)}
        self.before += self._copy(nest, axes, source.at(merged), copy)
        return copy.at({axis.var: position for axis, position in runs})

    def _in_words(self, nest: Nest, a: Var, b: Var, count: int) -> Nest:
        places = nest.reads[a], nest.reads[b]
        shared = [axis for axis in nest.reducing if all(place.stride(axis) for place in places)]
        if not shared or len(nest.reads) != len({a, b}):
            return nest
        depth = max(
            shared,
            key=lambda axis: (
                axis.extent / -(-axis.extent // count),
                -abs(places[0].stride(axis)),
                axis.extent,
            ),
        )
        reads = {}
        for name in a, b:
            place, element = nest.reads[name], name.dtype if count == 4 else dtype("int16")
            if name.dtype is not element or not _holds_words(nest, place, depth, count):
                place = self._gather(nest, name, element, depth, count)
            word = dtype("uint32") if element.kind == "uint" else INT32
            reads[Var(name.name, word, exact=False)] = self._words_at(nest, place, depth, word)
        limit = depth.limit and nest.facts.divide(depth.limit + (count - 1), count)
        words = depth._replace(extent=-(-depth.extent // count), limit=limit)
        value = Call(Callee.INTRINSIC, DOT, (nest.own, *reads), nest.value.dtype)
        axes = tuple(words if axis == depth else axis for axis in nest.axes)
        return replace(nest, axes=axes, value=value, reads=reads).joined()

    def _words_at(self, nest: Nest, place: Place, depth: Axis, word: DType) -> Place:
        count = word.bytes // place.buffer.dtype.bytes
        start = place.at({axis.var: ZERO for axis in nest.axes}).offset
        steps = (Linear.of(it.var) * (1 if it == depth else place.stride(it) // count) for it in nest.axes)
        room = nest.facts.divide(nest.facts.index(place.buffer.shape[0]) - start, count)
        view = Buffer(f"{place.buffer.name}_words", word, (to_expr(room, nest.facts, INT64),))
        self.before.append(View(view, AddressOf(place.buffer, (to_expr(start, nest.facts, INT64),))))
        return Place(view, Linear.sum(steps))


def in_panels(nest: Nest, tile: Tile) -> tuple[Nest, Tile]:
    """With an axis for the tiles along the lanes, so that each finds its packed operand in one piece."""
    whole, size = tile.vector, tile.size(tile.vector)
    if (
        not tile.packed
        or whole in nest.reducing
        or whole.limit
        or whole.extent % size
        or whole.extent == size
    ):
        return nest, tile
    panels, lanes = whole._replace(var=whole.var.fresh(), extent=whole.extent // size), Axis(whole.var, size)
    nest = nest.moved({whole.var: Linear.of(panels.var) * size + Linear.of(lanes.var)})
    axes = tuple(new for axis in nest.axes for new in ((panels, lanes) if axis == whole else (axis,)))
    factors = {lanes if axis == whole else axis: factor for axis, factor in tile.factors.items()}
    return replace(nest, axes=axes), tile._replace(vector=lanes, factors=factors)


def _holds_words(nest: Nest, place: Place, depth: Axis, count: int) -> bool:
    """Whether each `count` points along `depth` are a word as they lie."""
    strides = [place.stride(axis) for axis in nest.axes if axis != depth]
    is_whole = nest.facts.modulo(depth.trips, count) == ZERO
    return is_whole and place.stride(depth) == 1 and all(it >= 0 and it % count == 0 for it in strides)


def _runs(place: Place, axes: Sequence[Axis]) -> list[tuple[Axis, Linear]]:
    """Axes that reach the same elements, outermost first, each with its value at a point of `axes`.

    The two axes of a sliding window, as in `x + r`, become one, so that no element is copied twice.
    """
    runs: list[tuple[Axis, Linear]] = []
    for axis in sorted(axes, key=lambda it: abs(place.stride(it))):
        if runs and place.step(axis).value is not None:
            inner, position = runs[-1]
            ratio, spare = divmod(place.stride(axis), place.stride(inner))
            if not spare and (ratio == 1 or (0 < ratio < inner.extent and inner.limit is None)):
                limit = (axis.trips - 1) * ratio + inner.trips
                both = Axis(
                    inner.var, (axis.extent - 1) * ratio + inner.extent, limit=limit if limit.terms else None
                )
                runs[-1] = both, position + Linear.of(axis.var) * ratio
                continue
        runs.append((axis, Linear.of(axis.var)))
    return runs[::-1]
