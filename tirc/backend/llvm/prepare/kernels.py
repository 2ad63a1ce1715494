"""A nest back into statements: vector loops, transposes in registers, and reductions on packed operands."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Final

from tirc.arith import Facts, Test, to_condition
from tirc.arith.linear import Extreme, junction
from tirc.backend.llvm.prepare.loops import plain, scoped, whole_tiles
from tirc.backend.llvm.prepare.maps import in_vectors
from tirc.backend.llvm.prepare.nest import Axis, Nest
from tirc.backend.llvm.prepare.packing import Packer, in_panels
from tirc.backend.llvm.prepare.registers import in_registers
from tirc.backend.llvm.prepare.tiles import Tile, choose_tile, narrow_factors
from tirc.backend.llvm.prepare.transposes import in_squares, staged, transposed_reads
from tirc.backend.llvm.prepare.windows import is_window, written_out
from tirc.backend.llvm.unit import Options
from tirc.ir import Alloc, Body, If, Var

_THIN: Final = 4


def rewrite(nest: Nest, options: Options) -> Body | None:
    """Faster statements for `nest`, if there are any."""
    needed = [*sorted(nest.guards, key=repr), *(axis.limit - 1 for axis in nest.axes if axis.limit)]
    nest = nest.joined()
    if is_window(nest):
        nest = written_out(nest, options).joined()
    if nest.reducing:
        body = _reduction(nest, options)
    else:
        body = _elementwise(nest, options) if nest.initial is None else None
        if body is not None and (other := staged(nest, options)):
            steps = Alloc(other.turn.place.buffer), *_copy(other.turn, options), *_copy(other.copy, options)
            body = (If(other.condition, scoped(steps), body),)
    if body is None or not needed:
        return body
    return (If(to_condition(junction("and", map(Test, needed)), Facts()), body),)


def _elementwise(nest: Nest, options: Options) -> Body | None:
    turned = transposed_reads(nest)
    return in_squares(nest, turned, options) if turned else in_vectors(nest, options)


def _reduction(nest: Nest, options: Options) -> Body | None:
    """If the lanes would best lie along an axis with just two possible extents, each has its own tiles."""
    short = {axis.var: spare for axis in nest.spatial if (spare := _short_extent(axis))}
    full = {axis.var: axis.extent for axis in nest.spatial if axis.var in short}
    tile = choose_tile(_fixed(nest, full), options) if short else None
    if tile is None or tile.vector.var not in short:
        return _packing(nest, options)
    axis = next(it for it in nest.axes if it.var is tile.vector.var)
    versions = (_fixed(nest, {axis.var: extent}) for extent in (axis.extent, short[axis.var]))
    whole, last = (_packing(it, options) or plain(it) for it in versions)
    return (If(to_condition(Test(axis.trips - axis.extent), Facts()), whole, last),)


def _short_extent(axis: Axis) -> int | None:
    """The 8 of a limit such as `min(32, 104 - 32 * t)`, which is otherwise the extent, or not positive."""
    match [] if axis.limit is None or axis.limit.constant else list(axis.limit.terms.items()):
        case [(Extreme("min", a, b), weight)] if a.value is not None or b.value is not None:
            most, left = (a * weight, b * weight) if b.terms else (b * weight, a * weight)
            if most.value == axis.extent and all(it % axis.extent == 0 for it in left.terms.values()):
                return left.constant % axis.extent
    return None


def _fixed(nest: Nest, extents: Mapping[Var, int]) -> Nest:
    axes = (it._replace(extent=extents[it.var], limit=None) if it.var in extents else it for it in nest.axes)
    return replace(nest, axes=tuple(axes))


def _packing(nest: Nest, options: Options) -> Body | None:
    packer = Packer(options, partial(_copy, options=options))
    converted = packer.converted(nest)
    if (tile := choose_tile(converted, options)) is None:
        return None
    converted, tile = in_panels(converted, tile)
    converted, last = converted.parted() if tile.staged else (converted, None)
    body = _tiled(packer.packed(converted, tile), tile, options)
    body = scoped((*packer.before, *body, *packer.after, *(_copy(last, options) if last else ())))
    return _unless_thin(nest, body, options) if packer.before else body


def _unless_thin(nest: Nest, packing: Body, options: Options) -> Body:
    """A product whose number of rows is a symbolic size does not pack for just a few."""
    ragged = [it for it in nest.spatial if it.limit and not it.limit.vars.isdisjoint(nest.facts.sizes)]
    if len(nest.spatial) != 2 or not ragged or ragged[0].extent <= _THIN:
        return packing
    rows = ragged[0]
    if nest.size_of(it for it in nest.places if not it.stride(rows)) <= options.target.caches.l2 // 4:
        return packing
    thin = replace(nest, axes=tuple(it._replace(extent=_THIN) if it == rows else it for it in nest.axes))
    if (tile := choose_tile(thin, options, pack=False)) is None:
        return packing
    return (
        If(to_condition(Test(-rows.trips + _THIN), Facts()), scoped(_tiled(thin, tile, options)), packing),
    )


def _copy(nest: Nest, options: Options) -> Body:
    nest = nest.joined()
    return (_elementwise(nest, options) if nest.axes else None) or plain(nest)


def _tiled(nest: Nest, tile: Tile, options: Options) -> Body:
    """What whole tiles leave of a reducing axis is a nest of its own, unless it is masked."""
    is_whole = all(axis in nest.spatial for axis in (tile.vector, *tile.factors))
    if not is_whole or (nest.last and any(it.stride(tile.vector) not in (0, 1) for it in nest.last.places)):
        nest, last = nest.parted()
        if last is not None:
            return _tiled(nest, tile, options) + _copy(last, options)
    is_dot = len(nest.reads) > 1 and all(
        it.buffer.dtype.bits >= 32 and it.stride(tile.vector) in (0, 1) for it in nest.reads.values()
    )
    masks = (tile.vector.limit is not None or is_dot) and narrow_factors(nest, options) is None
    masks &= not nest.facts.may_divide_by_zero(nest.value)
    cut = tuple(axis for axis in nest.reducing if axis != tile.vector or not masks)
    nest, rests = whole_tiles(nest, cut, tile.shape)
    body = in_registers(nest, tile, options)
    for rest in rests:
        is_ragged = any(axis.limit for axis in rest.reducing)
        smaller = None if is_ragged else choose_tile(rest, options, pack=False)
        body += plain(rest) if smaller is None else _tiled(rest, smaller, options)
    return body
