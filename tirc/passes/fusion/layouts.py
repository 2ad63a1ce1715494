"""The order of each tensor's dimensions, and the loop that gives each fold its lanes.

A fold of constant weights takes its lanes from the loop that moves only the weights, such as a
convolution's output channels. That dimension goes last in its result, and stays last in what is computed
from it. So a network converts only at its edges, where a pinned tensor or an input keeps its layout.
"""

from __future__ import annotations

from functools import cache
from itertools import pairwise
from typing import Final, NamedTuple

from tirc.arith import Linear
from tirc.ir import Buffer
from tirc.passes.auto.costs import ceil_div
from tirc.passes.auto.stages import Loop
from tirc.passes.fusion.formulas import Piece
from tirc.passes.fusion.network import Network
from tirc.passes.hardware import Hardware, even_tiles

#: Two units that take four cycles for each operation need this many accumulators.
_IN_FLIGHT: Final = 8
_MOST_ROWS: Final = 16
#: What a last panel that is narrower costs, in its code and in the balance of the tasks.
_RAGGED: Final = 1.06


class Lanes(NamedTuple):
    loop: Loop
    #: How many iterations a panel of weights serves. None if the fold has no such weights.
    panel: int | None = None
    #: The other spatial loops that move the weights, as the groups of a convolution do.
    groups: tuple[Loop, ...] = ()
    #: How many of the fold's loops lie outside the rows, as those do that count the blocks of a panel.
    blocks: int = 0


def tallest_tile(vectors: int, registers: int) -> int:
    return min((registers - 1) // vectors - 1, _MOST_ROWS)


@cache
def tile_rate(rows: int, vectors: int, registers: int) -> float:
    """The cycles for each two multiply-adds of vectors, in the best register tiles of that width."""

    def step(tall: int) -> float:
        loads = tall + vectors
        return max(tall * vectors, loads, _IN_FLIGHT) + loads / 8 + vectors / 4 + 0.5

    tallest = min(rows, tallest_tile(vectors, registers))
    return sum(count * step(tall) for count, tall in even_tiles(rows, tallest)) / (rows * vectors)


def row_run(piece: Piece, lanes: Lanes, sizes: dict[Loop, int] | None = None) -> int:
    """How many rows of a register tile lie in even steps, if the loops have `sizes`."""
    rows = [loop for loop in piece.spatial[::-1] if loop not in (lanes.loop, *lanes.groups)]
    sizes = sizes or {loop: loop.size for loop in rows}
    uses, run = (piece.write, *piece.reads), sizes[rows[0]] if rows else 1
    for inner, outer in pairwise(rows):
        if sizes[inner] != inner.size or not all(use.continues(outer, inner) for use in uses):
            break
        run *= sizes[outer]
    return run


class Layouts:
    def __init__(self, net: Network, hardware: Hardware) -> None:
        self._net, self.hardware = net, hardware
        #: The tensors whose last dimension was chosen for the lanes.
        self._turned: set[Buffer] = set()

    def lanes(self, piece: Piece) -> Lanes | None:
        """Those of a fold that is tiled here. Any other is left to the automatic scheduler."""
        if not piece.fold or piece.tensor in self._net.constants or not piece.is_affine(*piece.operands):
            return None
        if loop := self._weighted(piece):
            weights = [use for use in piece.operands if use.buffer in self._net.constants]
            groups = (it for it in piece.spatial if it != loop and any(use.moves_with(it) for use in weights))
            lanes = Lanes(loop, groups=tuple(groups))
            return lanes._replace(panel=self._panel(piece, lanes))
        varying = {use.buffer for use in piece.operands if use.buffer not in self._net.constants}
        loop = self._inherited(piece) if len(varying) == 1 else None
        is_fixed = all(it.extent is not None for it in piece.reducing)  # or else it may not run at all
        return loop and Lanes(loop, blocks=0 if is_fixed else len(piece.reducing))

    def _weighted(self, piece: Piece) -> Loop | None:
        """The longest loop that moves constant operands alone, if it fills half a register."""
        weights = [use for use in piece.operands if use.buffer in self._net.constants]
        others = [use for use in piece.operands if use not in weights]
        if not piece.fold or not others or any(loop.extent is None for loop in piece.reducing):
            return None
        own = [
            loop
            for loop in piece.spatial[::-1]
            if any(use.moves_with(loop) for use in weights)
            and not any(use.moves_with(loop) for use in others)
        ]
        best = max(own, key=lambda loop: loop.extent or 0, default=None)
        return (
            best if best and 2 * (best.extent or 0) >= self.hardware.lanes(piece.fold.total.dtype) else None
        )

    def _inherited(self, piece: Piece) -> Loop | None:
        """The loop along the last dimension of the largest source that is turned."""
        turned = [use for use in piece.operands or piece.reads if use.buffer in self._turned]
        main = max(turned, key=lambda use: use.bytes, default=None)
        return next((it for it in piece.spatial if main and main.indices[-1].terms.get(it.var) == 1), None)

    def _panel(self, piece: Piece, along: Lanes) -> int:
        assert piece.fold
        lanes, registers = self.hardware.lanes(piece.fold.total.dtype), self.hardware.registers
        vectors, rows = ceil_div(along.loop.size, lanes), row_run(piece, along)

        def cycles(wide: int) -> float:
            count, spare = divmod(vectors, wide)
            total = sum(it * tile_rate(rows, it, registers) for it in (*[wide] * count, spare) if it)
            return total * (_RAGGED if spare else 1)

        return lanes * min(range(1, min(vectors, registers // 8 + 1) + 1), key=cycles)

    def choose(self) -> None:
        """Turns the tensors. Each has one piece yet."""
        net = self._net
        for tensor in net.in_order():
            piece = net.whole(tensor)
            if piece is None or tensor in net.constants:
                continue
            loop = self._weighted(piece) or (None if self._is_for_rows(piece) else self._inherited(piece))
            place = sorted(
                self._for_product(piece), key=lambda it: bool(loop and it.terms.get(loop.var) == 1)
            )
            if tuple(place) != piece.place and tensor not in net.pinned:
                piece = net.relay(piece, place)
            if loop and piece.write.stride(loop) == 1:
                self._turned.add(piece.tensor)

    def _is_for_rows(self, piece: Piece) -> bool:
        """Whether it pads the input of a convolution whose channels are too few to give the lanes."""
        reader = self._net.only_reader(piece.tensor)
        if piece.fold or reader is None or not reader.is_contraction or self._weighted(reader):
            return False
        if (loop := self._inherited(piece)) is None:
            return False
        pairs = zip(piece.place, reader.reads_of(piece.tensor)[0].indices, strict=True)
        channel = next(index for own, index in pairs if loop.var in own.vars)
        return not channel.vars.isdisjoint(reader.depths)

    def _for_product(self, piece: Piece) -> list[Linear]:
        """With the dimensions last that a product with weights folds, if the very last is one of those."""
        reader = self._net.only_reader(piece.tensor)
        if reader and self._weighted(reader) and piece.place:
            pairs = zip(piece.place, reader.reads_of(piece.tensor)[0].indices, strict=True)
            is_folded = {own: index.vars <= reader.depths.keys() for own, index in pairs}
            if is_folded[piece.place[-1]]:
                return sorted(piece.place, key=is_folded.__getitem__)
        return list(piece.place)
