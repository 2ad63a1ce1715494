"""Merging formulas, so that fewer tensors are stored.

- A formula that only moves elements, as a reshape, a transpose or a broadcast does, goes into its readers.
- An elementwise formula goes into its reader if no element is then computed twice.
- A fold goes into an elementwise reader, which becomes its *epilogue*.
- Padding and concatenation are cut into pieces. A fold then goes into its piece, and so writes in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from math import prod
from typing import Final

from tirc.arith import ONE, ZERO, Linear
from tirc.arith.linear import Division, tests_in
from tirc.arith.ranges import long_division
from tirc.ir import Buffer, Const, Expr, Load, Select, Var
from tirc.ir.rewrite import substitute
from tirc.ir.walk import size, subexprs
from tirc.passes.auto.digits import divided
from tirc.passes.auto.stages import Loop
from tirc.passes.fusion.formulas import Formula, Network, Piece, index_of

#: No formula grows past this many nodes, nor is cut into more pieces.
_MAX_NODES: Final = 300
_MAX_PIECES: Final = 64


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
            piece = by_digits(piece) if piece.fold else _absorbing(net, piece) or _unflattened(piece)
            _replace(net, tensor, (piece,))
            if tensor not in net.pinned and tensor not in net.constants:
                _reshape(net, piece)


def _unflattened(piece: Piece) -> Piece:
    """By digits, if that only undoes a reshape: each read needs all the digits of a loop, or none."""

    def reached(own: Piece) -> int:
        return sum(prod(it.size for it in own.spatial if use.moves_with(it)) for use in own.reads)

    split = by_digits(piece)
    return split if all(map(split.is_affine, split.reads)) and reached(split) == reached(piece) else piece


def _reshape(net: Network, piece: Piece) -> None:
    """Drops the dimensions of one element. Digits get dimensions of their own, but not in a product."""
    loads = [it for reader in net.readers(piece.tensor) for own in net.formulas[reader] for it in own.loads]
    place = [index for index in piece.place if index.terms]
    if not piece.is_contraction and all(index.exact for load in loads for index in load.indices):
        place = [Linear.of(loop.var) for loop in piece.spatial]
    if tuple(place) != piece.place:
        net.relay(piece, place)


def _replace(net: Network, tensor: Buffer, formula: Formula) -> None:
    sources = net.sources(tensor)
    net.define(tensor, formula)
    for source in sources:
        net.release(source)


def by_digits(piece: Piece) -> Piece:
    """With each loop split by what an index divides it by, so that accesses move in even steps."""
    while found := next(_digits(piece), None):
        piece = piece.split(*found)
    return piece


def _digits(piece: Piece) -> Iterator[tuple[Loop, Linear | int]]:
    loops = (*piece.spatial, *piece.reducing)
    yield from divided(piece.reads, loops)
    symbolic = {Linear.of(loop.var): loop for loop in loops if loop.extent is None}
    for atom in (atom for use in piece.reads for index in use.indices for atom in index.terms):
        if isinstance(atom, Division) and (loop := symbolic.get(atom.dividend)):
            size, sizes = atom.divisor, piece.sizes
            count, spare = long_division(piece.facts.domains[loop.var].high + 1, size)
            if spare == ZERO and size.vars <= sizes.sizes and all(map(sizes.nonnegative, (count, size))):
                yield loop, size


def _is_move(piece: Piece) -> bool:
    return not piece.fold and isinstance(piece.value, Load | Const) and size(piece.value) <= _MAX_NODES


def _with_inlined(reader: Piece, producer: Piece) -> Piece | None:
    """An exact value or an index that is not would wrap in other places than before, so those stay."""
    loads = [it for it in subexprs(*reader.exprs) if isinstance(it, Load) and it.buffer is producer.tensor]
    if producer.value.exact or not all(index.exact for load in loads for index in load.indices):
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
        is_regular = all(map(split.is_affine, split.reads)) or not all(map(reader.is_affine, reader.reads))
        if reader.fold:
            pays = is_regular and (is_once or move.reads_rows or reader.is_contraction)
        else:
            pays = is_once or _is_move(reader) or (move.reads_rows and is_regular)
        if pays:
            _replace(net, reader.tensor, (merged,))


def _inline_arithmetic(net: Network, piece: Piece) -> None:
    match [net.whole(it) for it in net.readers(piece.tensor)]:
        case [Piece() as reader] if net.is_private(piece.tensor, reader.tensor):
            is_once = _evaluations(reader, piece.tensor) <= piece.points or _is_guarded(reader, piece)
            is_regular = not reader.fold or all(map(piece.is_affine, piece.reads))
            if is_once and is_regular and (merged := _with_inlined(reader, piece)):
                _replace(net, reader.tensor, (merged,))


def _is_guarded(reader: Piece, producer: Piece) -> bool:
    """Whether `reader` has more points only because it pads the producer, or joins others to it."""
    reads = reader.reads_of(producer.tensor)
    if reader.fold or len(reads) != 1 or not all(map(reads[0].stride, reader.spatial)):
        return False
    return sum(_evaluations(it, producer.tensor) for it in cut(reader)) <= producer.points


def _absorbing(net: Network, piece: Piece) -> Piece | None:
    """`piece` as the epilogue of the last fold that it alone reads."""
    for use in piece.reads[::-1] if not piece.fold else ():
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
    stays_regular = all(map(merged.is_affine, merged.operands)) or not all(
        map(producer.is_affine, producer.operands)
    )
    return merged if stays_regular else None


# Pieces


def cut(piece: Piece) -> Formula:
    """In pieces that no guard on a single loop divides, or whole if there would be too many."""
    done: list[Piece] = []
    pending = [piece]
    while pending and len(done) + len(pending) <= _MAX_PIECES:
        part = pending.pop()
        if (border := _border(part)) is None:
            done.append(part)
        else:
            var, at = border
            after = part.moved({var: Linear.of(var) + at}, {**part.extents, var: part.extents[var] - at})
            pending += after, part.moved({}, {**part.extents, var: at})
    return (piece,) if pending else tuple(done)


def _border(piece: Piece) -> tuple[Var, Linear] | None:
    """A loop, and its first iteration on the other side of some guard."""
    facts, sizes = piece.facts, piece.sizes
    guards = (it.condition for it in subexprs(piece.value) if isinstance(it, Select) and not piece.fold)
    for guard in (it for it in guards if it.exact and facts.decide(it) is None):
        forms = [form for form, op in tests_in(facts.formula(guard)) if op == ">=" and not form.volatile]
        for var, form in product((loop.var for loop in piece.spatial), forms):
            if form.vars - sizes.sizes == {var} and form.slope(var) in (ONE, -ONE):
                before = facts.threshold(form, var)
                parts = before, piece.extents[var] - before
                if ZERO not in parts and all(map(sizes.nonnegative, parts)):
                    return var, before
    return None


def write_in_place(net: Network, is_tiled: Callable[[Piece], bool]) -> None:
    """Cuts each concatenation that folds can write into, and the padding around pieces that are tiled."""
    for tensor in net.in_order():
        piece = net.whole(tensor)
        if piece is None or tensor in net.constants or len(parts := cut(piece)) == 1:
            continue
        near = (*net.sources(tensor), *net.readers(tensor))
        filled = [part for part in parts if part.loads]
        is_near_tiles = any(is_tiled(it) for other in near for it in net.formulas.get(other, ()))
        if len(filled) == 1 and not is_near_tiles:
            continue
        net.define(tensor, parts)
        if len(filled) == 1 and tensor not in net.pinned:
            _read_from_padded(net, filled[0])
        for at, part in enumerate(parts):
            if absorbed := _absorbing(net, part):
                formula = net.formulas[tensor]
                _replace(net, tensor, (*formula[:at], absorbed, *formula[at + 1 :]))
        if net.formulas[tensor] is parts and not is_near_tiles:
            net.define(tensor, (piece,))


def _read_from_padded(net: Network, copy: Piece) -> None:
    """If the piece is a shifted copy of a whole fold, the fold's other readers read the copy."""
    source = net.whole(copy.value.buffer) if isinstance(copy.value, Load) else None
    if source is None or not source.fold or source.tensor in net.pinned or source.tensor in net.constants:
        return
    indices, shape = copy.reads[0].indices, map(net.sizes.index, source.tensor.shape)
    if len(indices) != len(copy.place) or not all(
        copy.extents.get(index.atom) == extent if isinstance(index.atom, Var) else extent == ONE
        for index, extent in zip(indices, shape, strict=True)
    ):
        return
    shifts = [place - index for place, index in zip(copy.place, indices, strict=True)]
    if any(not shift.vars <= net.sizes.sizes for shift in shifts):
        return

    def redirected(reader: Piece) -> Piece:
        def shifted(load: Load) -> Expr:
            if load.buffer is not source.tensor:
                return load
            forms = (reader.facts.index(it) + shift for it, shift in zip(load.indices, shifts, strict=True))
            return load.on(copy.tensor, tuple(index_of(it, reader.facts) for it in forms))

        return reader.with_loads(shifted).joining(copy)

    readers = [it for it in net.readers(source.tensor) if it is not copy.tensor]
    pieces = [piece for reader in readers for piece in net.formulas[reader]]
    if all(it.exact for piece in pieces for load in piece.loads for it in load.indices):
        for reader in readers:
            net.define(reader, tuple(map(redirected, net.formulas[reader])))
