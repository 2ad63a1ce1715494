"""A reduction with the accumulators of each tile in registers.

for i, j in T.grid(8, 16):              for i in range(2):
    for k in range(64):            ->       acc0[0:16] = C[i * 64:i * 64 + 16]     (and 3 more)
        C[i, j] += A[i, k] * B[k, j]        for k in range(64):
                                                acc0[0:16] += A[i * 256 + k] * B[k * 16:k * 16 + 16]
                                            C[i * 64:i * 64 + 16] = acc0[0:16]
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from math import prod

from tirc.analysis.reduction import identity
from tirc.backend.llvm.dot import DOT
from tirc.backend.llvm.prepare.loops import Shape, int64, named, shifted, tile_loops
from tirc.backend.llvm.prepare.nest import Axis, Lanes, Nest, Point
from tirc.backend.llvm.prepare.prefetch import next_panel, prefetch
from tirc.backend.llvm.prepare.tiles import Tile, narrow_factors
from tirc.backend.llvm.unit import Options
from tirc.ir import (
    Alloc,
    Binary,
    Body,
    Buffer,
    Call,
    Callee,
    Expr,
    For,
    Load,
    Ramp,
    Select,
    Shuffle,
    Stmt,
    Store,
)
from tirc.ir.build import broadcast
from tirc.ir.rewrite import map_statements
from tirc.ir.stmt import ROLLED


def in_registers(nest: Nest, tile: Tile, options: Options) -> Body:
    """Whole tiles must fill the reducing axes, but for a vector axis with a limit."""
    return tile_loops(nest, nest.spatial, tile.shape, {}, _Registers(nest, tile, options).compute)


def _rolled(stmt: Stmt) -> Body:
    return (replace(stmt, attrs=((ROLLED, 1), *stmt.attrs)) if isinstance(stmt, For) else stmt,)


class _Registers:
    """One tile. Accumulators that differ only along reducing axes hold parts of the same results."""

    def __init__(self, nest: Nest, tile: Tile, options: Options) -> None:
        self._nest, self._tile, self._registers = nest, tile, options.target.registers
        self._last = nest.parted()[1]
        self._line = options.target.caches.line
        self._ahead = next_panel(nest, tile, self._line)
        # Unrolled, the steps of a sliding window share loads, which LLVM keeps at the accumulators' cost.
        self._is_sliding = any(
            nest.elements(place) < prod(axis.extent for axis in nest.axes if place.stride(axis))
            for place in nest.reads.values()
        )
        self._across = not nest.place.stride(tile.vector)  # the lanes too hold parts of one result
        fills_register = tile.lanes > options.target.lanes(nest.value.dtype)
        self._dot = narrow_factors(nest, options) if self._across and fills_register else None

    def _offsets(self, shape: Shape) -> Iterator[dict[Axis, int]]:
        """The axis with most registers is outermost, so that few loaded values wait to be used again."""
        tile = self._tile
        axes = sorted(
            dict.fromkeys((*tile.factors, tile.vector)), key=lambda axis: -tile.factors.get(axis, 1)
        )
        steps = (range(0, shape.size(a), tile.lanes if a == tile.vector else 1) for a in axes)
        return (dict(zip(axes, offsets, strict=True)) for offsets in product(*steps))

    def compute(self, origin: Point, shape: Shape) -> Body:
        nest, vector = self._nest, self._tile.vector
        before: list[Stmt] = []
        parts: list[tuple[dict[Axis, int], Lanes, Load]] = []
        results: dict[tuple[int, ...], tuple[Point, Lanes, list[Expr]]] = {}
        for offsets in self._offsets(shape):
            lanes = shape.lanes(vector, offsets[vector])
            width = lanes.width // (self._dot[2] if self._dot else 1)
            buffer = Buffer("acc", nest.value.dtype, (int64(width),), "local")
            held = Load(buffer, (Ramp(int64(0), int64(1), width) if width > 1 else int64(0),))
            spatial = {axis: offset for axis, offset in offsets.items() if nest.place.stride(axis)}
            at = shifted(origin, spatial)
            siblings = results.setdefault(tuple(spatial.values()), (at, lanes, []))[2]
            if nest.update and (siblings or self._across):
                start: Expr = identity(nest.update[0], buffer.dtype)
            else:
                start = nest.initial or nest.load(nest.place, at, lanes)
            before += Alloc(buffer), Store(buffer, held.indices, broadcast(start, width))
            parts.append((offsets, lanes, held))
            siblings.append(held)

        def step(point: Point, here: Shape) -> Body:
            if self._across and here.masked:  # what is left of the axis goes to the first registers
                first = [(offsets, held) for offsets, _, held in parts if not offsets[vector]]
                return tuple(self._step(shifted(point, it), here.lanes(vector), held) for it, held in first)
            steps = (self._step(shifted(point, offsets), lanes, held) for offsets, lanes, held in parts)
            return *(prefetch(nest, it, point) for it in self._ahead), *steps

        loops = tile_loops(nest, nest.reducing, shape, origin, step)
        if self._is_sliding and 3 * len(parts) > 2 * self._registers:
            loops = map_statements(loops, _rolled)
        body = [*self._ends_ahead(results.values()), *before, *loops]
        for at, lanes, siblings in results.values():
            total = self._total(siblings, at, body)
            if last := self._last:
                total = last.evaluate(last.value, at, lanes, {last.own: total})
            body.append(nest.store(total, at, lanes))
        return tuple(body)

    def _ends_ahead(self, results: Iterable[tuple[Point, Lanes, list[Expr]]]) -> Iterator[Stmt]:
        """Asks for what a streamed tile stores and reads last, so that it does not then wait for it."""
        nest, vector = self._nest, self._tile.vector.var
        if not nest.is_streamed or nest.initial is None or self._across:
            return
        ends = nest.last.places if nest.last else (nest.place,)
        own = [place for place in ends if all(map(place.stride, nest.spatial))]
        for at, _, _ in results:
            for place in own:
                if at[vector].constant * place.buffer.dtype.bytes % self._line == 0:
                    yield prefetch(nest, place, at)

    def _step(self, point: Point, lanes: Lanes, held: Load) -> Store:
        nest = self._nest
        if self._dot:
            a, b = (broadcast(nest.evaluate(x, point, lanes, {}), lanes.width) for x in self._dot[:2])
            return Store(held.buffer, held.indices, Call(Callee.INTRINSIC, DOT, (held, a, b), held.dtype))
        value = nest.evaluate(nest.value, point, lanes, {nest.own: held})
        if (self._across or nest.idle_lanes_may_fail) and (mask := nest.mask(point, lanes)) is not None:
            value = Select(mask, broadcast(value, lanes.width), held)
        return Store(held.buffer, held.indices, broadcast(value, lanes.width))

    def _total(self, parts: list[Expr], point: Point, body: list[Stmt]) -> Expr:
        nest = self._nest
        if nest.update is None:
            return parts[0]
        op = nest.update[0]
        while len(parts) > 1:
            parts = [*parts[2:], Binary(op, parts[0], parts[1])]
        (total,) = parts
        if not self._across:
            return total
        while half := total.dtype.lanes // 2:
            whole = (named(total, body),)
            total = Binary(
                op, Shuffle(whole, tuple(range(half))), Shuffle(whole, tuple(range(half, 2 * half)))
            )
        return Binary(op, nest.initial or nest.load(nest.place, point), total)
