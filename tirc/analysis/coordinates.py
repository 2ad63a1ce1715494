"""A temporary's elements by axes, along each of which they can be moved.

An axis is a dimension, or a digit of one: the flat index `i * n + j` has the axes `i` and `j`. A
buffer that has views or access pointers is addressed as one flat dimension.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from tirc.analysis.access import Access, Accesses, Site
from tirc.analysis.layout import element_count, flat_index
from tirc.analysis.pairs import Touch, symbolic_radices
from tirc.analysis.regions import Index
from tirc.arith import ONE, ZERO, Facts, Linear
from tirc.arith.linear import Division
from tirc.arith.ranges import long_division
from tirc.errors import Diagnostic, note
from tirc.ir import (
    INT64,
    AccessPtr,
    Alloc,
    Attr,
    Buffer,
    BufferUse,
    Data,
    Expr,
    Match,
    Range,
    Region,
    Var,
    View,
)
from tirc.ir.build import binary
from tirc.ir.walk import has_effects, is_pointer, subexprs
from tirc.ir.wmma import wmma_call

_MAX_RADICES: Final = 8
_MAX_DEGREE: Final = 4  # of a size within an extent


class Axis(NamedTuple):
    """The digit of `dimension` that counts `stride`s, with its value in each use of the temporary."""

    dimension: int
    stride: Linear
    extent: Linear
    values: tuple[Index, ...]


class Stretch(NamedTuple):
    """Elements that must stay side by side: `touch`, as the variables `along` run."""

    touch: Touch
    along: tuple[Var | None, ...]  # for each dimension; None where it has one index
    window: Buffer | None = None  # if they are one, which may need to stay aligned


class Temporary(NamedTuple):
    """An allocation whose elements may be moved. Its uses are its accesses, and then its windows."""

    storage: Buffer
    site: Site
    accesses: list[Access]
    is_flat: bool
    shape: tuple[Linear, ...]
    touches: list[Touch]  # one for each use
    stretches: list[Stretch]

    def axes(self, *, rows: bool = False) -> list[Axis]:
        """Major ones first. Symbolic strides always make an axis, and with `rows` constant ones do too."""
        is_exact = all(it.exact for access in self.accesses for it in access.subscripts)
        axes: list[Axis] = []
        for number, extent in enumerate(self.shape):
            whole = Axis(number, ONE, extent, tuple((facts, at[number]) for facts, at in self.touches))
            axes += _digits(whole, rows) if is_exact else [whole]
        return axes

    def flattened(self) -> Temporary | None:
        """As one dimension, if it has several, of constant extents, and no windows."""
        if len(self.shape) < 2 or self.stretches or any(extent.terms for extent in self.shape):
            return None
        return _flat(self.storage, self.site, self.accesses)

    def readings(self) -> list[list[Axis]]:
        """The ways to take it as axes: with one dimension, both as rows and as it stands."""
        plain = self.axes()
        rows = self.axes(rows=True) if len(self.shape) == 1 else plain
        return [rows, plain] if len(rows) > len(plain) else [plain]


def temporaries(accesses: Accesses) -> Iterator[tuple[Buffer, Temporary | Diagnostic]]:
    """Each allocation that is used, with a note in its place if its elements must stay where they are."""
    for storage, site in accesses.declarations.items():
        if isinstance(site.stmt, Alloc) and storage in accesses.of:
            yield storage, _fixed_by(accesses, storage) or _temporary(accesses, storage)


def region_stretch(region: Region, facts: Facts) -> Stretch:
    indices, along = [], []
    for start, stop in region.ranges:
        first = facts.index(start)
        extent = ONE if stop is None else facts.index(stop) - first
        var = None if extent == ONE else Var("element", INT64)
        facts = facts if var is None else facts.declare(var, ZERO, extent - 1)
        indices.append(first if var is None else first + Linear.of(var))
        along.append(var)
    return Stretch(Touch(facts, tuple(indices)), tuple(along))


def pointer_stretch(pointer: AccessPtr, facts: Facts) -> Stretch:
    bounds = Range(pointer.offset, binary("+", pointer.offset, pointer.extent))
    return region_stretch(Region(pointer.buffer, (bounds,)), facts)


def _temporary(accesses: Accesses, storage: Buffer) -> Temporary:
    site, group = accesses.declarations[storage], accesses.of[storage]
    if all(access.place.frame is storage for access in group) and not _views(accesses, storage):
        windows = [
            region_stretch(it.stmt.source, it.facts)._replace(window=it.stmt.buffer)
            for it in accesses.mentions.get(storage, ())
            if isinstance(it.stmt, Match) and it.stmt.source.buffer is storage
        ]
        touches = [Touch(it.facts, it.indices) for it in group] + [it.touch for it in windows]
        return Temporary(
            storage, site, group, False, tuple(map(site.facts.index, storage.shape)), touches, windows
        )
    return _flat(storage, site, group)


def _flat(storage: Buffer, site: Site, group: list[Access]) -> Temporary:
    touches, pointers = [], []
    for access in group:
        if isinstance(access.node, AccessPtr):
            pointers.append(pointer_stretch(access.node, access.site.facts))
            touches.append(pointers[-1].touch)
        else:
            index = flat_index(access.buffer, access.indices, access.facts)
            touches.append(Touch(access.facts, (access.facts.recombine(index),)))
    return Temporary(
        storage, site, group, True, (site.facts.index(element_count(storage)),), touches, pointers
    )


def _views(accesses: Accesses, storage: Buffer) -> list[View]:
    return [site.stmt for site in accesses.mentions.get(storage, ()) if isinstance(site.stmt, View)]


# What fixes a layout


def _fixed_by(accesses: Accesses, storage: Buffer) -> Diagnostic | None:
    """What, besides indices, depends on where the elements of `storage` lie."""
    if storage in accesses.escapes:
        return note("a call is given its address, and may touch any of it", accesses.escapes[storage].span)
    if storage.strides or storage.offset is not None:
        return note("it declares its own layout", storage.span)
    if not all(extent.exact for extent in storage.shape):
        return note("its size comes from memory", storage.span)
    if accesses.owners(storage) != accesses.declarations[storage].loops:
        return note("it is declared inside the threads that share it", storage.span)
    for access in accesses.of[storage]:
        if has_effects(*(index for index in access.subscripts if not index.exact)):
            return note("a call decides which element is used", access.node.span)
        if wmma_call(access.site.stmt) and access.place.frame not in accesses.places:
            return note("a wmma call counts on where its elements lie", access.node.span)
    sites = {site.order: site for site in accesses.mentions.get(storage, ())}.values()
    windows = any(isinstance(site.stmt, Match) for site in sites)
    ranged = {id(it.node) for it in accesses.of[storage] if it.place.frame not in accesses.places}
    for site in sites:
        reason = (
            _window_use(accesses, storage, site) if windows else _flat_use(accesses, storage, site, ranged)
        )
        if reason:
            return note(reason, site.stmt.span)
    return None


def _pointers(accesses: Accesses, storage: Buffer, site: Site) -> list[BufferUse]:
    uses = (it for it in subexprs(*site.stmt.exprs) if is_pointer(it))
    return [use for use in uses if accesses.places[use.buffer].storage is storage]


def _window_use(accesses: Accesses, storage: Buffer, site: Site) -> str | None:
    match site.stmt:
        case Attr():
            return None
        case Match(window, source, binds):
            stated = [*_movable_strides(site.stmt, site.facts), *filter(None, [window.offset])]
            if source.buffer is storage and not all(bound.exact for bound in source.exprs):
                return "memory decides where a window on it lies"
            return (
                None if all(it in binds for it in stated) else "a window on it states a stride or an offset"
            )
        case View():
            return "it has both views and windows"
        case stmt if wmma_call(stmt):
            return None
    for pointer in _pointers(accesses, storage, site):
        window = pointer.buffer
        if (
            not isinstance(pointer, AccessPtr)
            or window is storage
            or (len(window.shape) > 1 and not window.strides)
        ):
            return "a call gets a pointer into it, and is not told its strides"
    return None


def _movable_strides(match: Match, facts: Facts) -> Iterator[Expr]:
    """A stride cannot change if the window spans all the dimensions after it."""
    spans_the_rest = True
    sides = zip(
        match.buffer.strides[::-1], match.buffer.shape[::-1], match.source.buffer.shape[::-1], strict=False
    )
    for stride, own, whole in sides:
        if not spans_the_rest:
            yield stride
        spans_the_rest &= facts.index(own) == facts.index(whole)


def _flat_use(accesses: Accesses, storage: Buffer, site: Site, ranged: set[int]) -> str | None:
    """`ranged` has the ids of the pointers that a call gets, with no promise but their own range."""
    match site.stmt:
        case Attr():
            return None
        case View(view, data):
            if view.dtype is not storage.dtype:
                return "a view reads it as another type"
            is_alias = isinstance(data, Data) and accesses.places[view].start == ZERO and not view.strides
            return None if is_alias and all(it.exact for it in view.layout) else "a view has its own layout"
    for pointer in _pointers(accesses, storage, site):
        if not isinstance(pointer, AccessPtr) or id(pointer) not in ranged:
            return "a call gets a pointer into it, and is not told its strides"
        if pointer.element is not storage.dtype:
            return "a pointer reads it as another type"
        if not all(arg.exact and not site.facts.may_divide_by_zero(arg) for arg in pointer.args):
            return "it is not known where a pointer into it points"
    return None


# Digits of an index


def _digits(axis: Axis, rows: bool) -> list[Axis]:
    """`axis` cut at each radix across which no use carries."""
    radices = symbolic_radices([Touch(facts, (value,)) for facts, value in axis.values], 0)
    radices.sort(key=lambda radix: (radix.size, max(map(abs, radix.terms.values()))))
    if rows:
        weights = {abs(weight) for _, value in axis.values for weight in value.terms.values()}
        radices += [Linear(weight) for weight in sorted(weights - {1}, reverse=True)]
    for radix in radices[:_MAX_RADICES]:
        count = _rows(axis, radix)
        if count is not None and count != ONE and (cut := _cut(axis.values, radix)) is not None:
            high = Axis(axis.dimension, axis.stride * radix, count, cut[0])
            return _digits(high, rows) + _digits(axis._replace(extent=radix, values=cut[1]), rows)
    return [axis]


def _rows(axis: Axis, radix: Linear) -> Linear | None:
    """How many rows of length `radix` the axis has. A symbolic length must divide its extent."""
    if not radix.terms:
        return axis.values[0][0].divide(axis.extent + radix - 1, radix)
    count, rest = ZERO, axis.extent
    for _ in range(_MAX_DEGREE):
        more, rest = long_division(rest, radix)
        count += more
    return count if rest == ZERO else None


def _cut(values: Sequence[Index], radix: Linear) -> tuple[tuple[Index, ...], tuple[Index, ...]] | None:
    high, low = [], []
    for facts, value in values:
        above, below = facts.divmod(value, radix)
        if any(isinstance(atom, Division) and atom not in value.terms for atom in below.terms):
            return None
        high.append((facts, above))
        low.append((facts, below))
    return tuple(high), tuple(low)
