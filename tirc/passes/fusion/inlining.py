"""Merging formulas, so that fewer tensors are stored.

- A formula that only moves elements, as a reshape, a transpose or a broadcast does, goes into its readers.
- An elementwise formula goes into its reader if no element is then computed twice.
- A fold goes into an elementwise reader, which becomes its *epilogue*.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Final

from tirc.arith import Linear
from tirc.ir import Buffer, Const, Expr, Load
from tirc.ir.rewrite import substitute
from tirc.ir.walk import size, subexprs
from tirc.passes.fusion.cutting import by_digits, cut
from tirc.passes.fusion.formulas import Piece, index_of
from tirc.passes.fusion.network import Network, Relayout

#: No formula grows past this many nodes. One that is still to be simplified may have four times as many.
_MAX_NODES: Final = 300


def merge_formulas(net: Network) -> None:
    for tensor in net.in_order():
        if (piece := net.whole(tensor)) and _is_move(piece):
            _inline_move(net, piece)
    # Readers come first, so that reads which inlining makes equal count once.
    for tensor in net.in_order()[::-1]:
        if (piece := net.whole(tensor)) and not piece.fold:
            _inline_arithmetic(net, piece)
    for tensor in net.in_order():
        if piece := net.whole(tensor):
            piece = by_digits(piece) if piece.fold else with_fold_inside(net, piece) or _unflattened(piece)
            net.redefine(tensor, (piece,))
            if tensor not in net.pinned and tensor not in net.constants:
                _reshape(net, piece)


def _unflattened(piece: Piece) -> Piece:
    """By digits, if that only undoes a reshape: each read needs all the digits of a loop, or none."""

    def reached(own: Piece) -> int:
        return sum(prod(it.size for it in own.spatial if use.moves_with(it)) for use in own.reads)

    split = by_digits(piece)
    return split if split.is_affine(*split.reads) and reached(split) == reached(piece) else piece


def _reshape(net: Network, piece: Piece) -> None:
    """Drops the dimensions of one element. Digits get dimensions of their own, but not in a product."""
    place = [index for index in piece.place if index.terms]
    digits = [Linear.of(loop.var) for loop in piece.spatial]
    if digits != place and not piece.is_contraction and _suits_readers(net, piece, digits):
        place = digits
    if tuple(place) != piece.place:
        net.relay(piece, place)


def _suits_readers(net: Network, piece: Piece, place: list[Linear]) -> bool:
    """Whether each reader that can move through the tensor in even steps still can, with those dimensions."""

    def is_even(reader: Piece, tensor: Buffer) -> bool:
        split = by_digits(reader)
        return split.is_affine(*split.reads_of(tensor))

    layout = Relayout(piece, place)
    return all(
        not it.gathers and (is_even(layout.applied(it), layout.tensor) or not is_even(it, piece.tensor))
        for it in net.reading(piece.tensor)
    )


def _is_move(piece: Piece) -> bool:
    return not piece.fold and isinstance(piece.value, Load | Const) and size(piece.value) <= _MAX_NODES


def _with_inlined(reader: Piece, producer: Piece) -> Piece | None:
    """An exact value or an index that is not would wrap in other places than before, so those stay."""
    loads = [it for it in subexprs(*reader.exprs) if isinstance(it, Load) and it.buffer is producer.tensor]
    if producer.value.exact or reader.gathers_from(producer.tensor):
        return None
    if size(*reader.exprs) + len(loads) * size(producer.value) > 4 * _MAX_NODES:
        return None

    def inlined(load: Load) -> Expr:
        if load.buffer is not producer.tensor:
            return load
        point = producer.solve(map(reader.facts.index, load.indices), reader.facts)
        return substitute(producer.value, {var: index_of(it, reader.facts) for var, it in point.items()})

    merged = reader.with_loads(inlined).simplified().joining(producer)
    return merged if size(*merged.exprs) <= _MAX_NODES else None


def _evaluations(reader: Piece, tensor: Buffer) -> int:
    return len(reader.reads_of(tensor)) * reader.points * reader.depth


def _inline_move(net: Network, move: Piece) -> None:
    readers = [piece for it in net.readers(move.tensor) if (piece := net.whole(it))]
    is_once = sum(_evaluations(it, move.tensor) for it in readers) <= move.points
    for reader in readers:
        if (merged := _with_inlined(reader, move)) is None:
            continue
        split = by_digits(merged)
        is_regular = split.is_affine(*split.reads) or not reader.is_affine(*reader.reads)
        if reader.fold:
            pays = is_regular and (is_once or move.reads_rows or reader.is_contraction)
        else:
            pays = is_once or _is_move(reader) or (move.reads_rows and is_regular)
        if pays:
            net.redefine(reader.tensor, (merged,))


def _inline_arithmetic(net: Network, piece: Piece) -> None:
    reader = net.only_reader(piece.tensor)
    if reader is None or not net.is_private(piece.tensor, reader.tensor):
        return
    is_once = _evaluations(reader, piece.tensor) <= piece.points or _is_guarded(reader, piece)
    is_regular = not reader.fold or (piece.is_affine(*piece.reads) and not _is_concatenation(piece))
    if is_once and is_regular and (merged := _with_inlined(reader, piece)):
        net.redefine(reader.tensor, (merged,))


def _is_concatenation(piece: Piece) -> bool:
    """A fold that took it in would choose among the parts at every step."""
    return sum(bool(part.loads) for part in cut(piece)) > 1


def _is_guarded(reader: Piece, producer: Piece) -> bool:
    """Whether `reader` has more points only because it pads the producer, or joins others to it."""
    reads = reader.reads_of(producer.tensor)
    if reader.fold or len(reads) != 1 or not all(map(reads[0].stride, reader.spatial)):
        return False
    return sum(_evaluations(it, producer.tensor) for it in cut(reader)) <= producer.points


def with_fold_inside(net: Network, piece: Piece) -> Piece | None:
    """`piece` as the epilogue of the last fold that it alone reads."""
    if piece.fold:
        return None
    for use in piece.reads[::-1]:
        producer = net.whole(use.buffer)
        if producer is None or not producer.fold or not net.is_private(use.buffer, piece.tensor):
            continue
        readers = [it for it in net.formulas[piece.tensor] if it.reads_of(use.buffer)]
        is_once = readers == [piece] and _evaluations(piece, use.buffer) <= producer.points
        if is_once and (absorbed := _with_fold(by_digits(piece), producer)):
            return absorbed
    return None


def _with_fold(reader: Piece, producer: Piece) -> Piece | None:
    facts, fold = reader.facts, producer.fold
    if fold is None or len(reads := reader.reads_of(producer.tensor)) != 1:
        return None
    (use,) = reads
    if not reader.is_affine(use) or not all(map(use.moves_with, reader.spatial)):
        return None
    if producer.value.exact or size(reader.value) + size(producer.value) > _MAX_NODES:
        return None
    # A piece's facts take all its loops to run, so they would undo a guard such as `n > 0` in the epilogue.
    if not all(facts.nonnegative(extent - 1) for extent in fold.extents.values()):
        return None
    # The fold runs at every point, also where a guard would have skipped the load.
    if not all(
        facts.within(it, facts.index(end)) for it, end in zip(use.indices, use.buffer.shape, strict=True)
    ):
        return None
    point = {var: index_of(it, facts) for var, it in producer.solve(use.indices, facts).items()}
    result = substitute(producer.value, point)
    merged = reader.with_loads(lambda load: result if load.buffer is use.buffer else load)
    merged = replace(merged, fold=fold._replace(step=substitute(fold.step, point)), span=producer.span)
    merged = by_digits(merged.simplified()).joining(producer)
    stays_regular = merged.is_affine(*merged.operands) or not producer.is_affine(*producer.operands)
    return merged if stays_regular else None
