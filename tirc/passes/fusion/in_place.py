"""Producers that write straight into a padded or a concatenated tensor.

Such a tensor is cut into pieces at its guards. A piece that copies a fold then takes that fold in, so the
fold's own tensor is never stored.
"""

from __future__ import annotations

from collections.abc import Callable

from tirc.arith import ONE
from tirc.ir import Expr, Load, Var
from tirc.passes.fusion.cutting import cut
from tirc.passes.fusion.formulas import Piece, index_of
from tirc.passes.fusion.inlining import with_fold_inside
from tirc.passes.fusion.network import Network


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
            if absorbed := with_fold_inside(net, part):
                formula = net.formulas[tensor]
                net.redefine(tensor, (*formula[:at], absorbed, *formula[at + 1 :]))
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

    if any(piece.gathers_from(source.tensor) for piece in net.reading(source.tensor)):
        return
    for reader in net.readers(source.tensor):
        if reader is not copy.tensor:
            net.define(reader, tuple(map(redirected, net.formulas[reader])))
