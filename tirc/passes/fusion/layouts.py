"""The order of each tensor's dimensions, and of each constant's elements.

A fold of constant weights takes its lanes from the loop that moves only the weights, such as a
convolution's output channels. That dimension goes last in its result, and stays last in what is computed
from it. So a network converts only at its edges, where a pinned tensor or an input keeps its layout.
Weights are copied into *panels*: for a few registers of lanes, one row for each step of the fold.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from math import prod
from typing import Final, NamedTuple

from tirc.arith import Linear, to_condition
from tirc.arith.linear import Test
from tirc.ir import INT64, Buffer, Load, Select
from tirc.ir.build import cast, integer
from tirc.ir.rewrite import substitute
from tirc.ir.walk import subexprs
from tirc.passes.auto.stages import Loop, Use
from tirc.passes.fusion.formulas import Network, Piece, index_of
from tirc.passes.hardware import Hardware, even_tiles

#: Two units that take four cycles for each operation need this many accumulators.
_IN_FLIGHT: Final = 8
_MOST_ROWS: Final = 16
#: What a last panel that is narrower costs, in its code and in the balance of the tasks.
_RAGGED: Final = 1.06
#: A copy of a constant has at most this many times its elements.
_MAX_GROWTH: Final = 2
#: A panel of more than the first part of the second cache is cut into blocks of at most the second.
_DEEP: Final = 4
_BLOCK: Final = 8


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
    rows = [loop for loop in piece.spatial if loop not in (lanes.loop, *lanes.groups)]
    run = 1
    for inner, loop in zip([None, *rows[::-1]], rows[::-1], strict=False):
        if inner is not None and (
            (sizes and sizes[inner] != inner.size)
            or any(
                it.stride(loop) != (it.stride(inner) or 0) * inner.size for it in (piece.write, *piece.reads)
            )
        ):
            break
        run *= sizes[loop] if sizes else loop.size
    return run


class Layouts:
    def __init__(self, net: Network, hardware: Hardware) -> None:
        self._net, self.hardware = net, hardware
        #: The tensors whose last dimension was chosen for the lanes.
        self._turned: set[Buffer] = set()
        self._copies: dict[object, Buffer] = {}

    def lanes(self, piece: Piece) -> Lanes | None:
        """Those of a fold that is tiled here. Any other is left to the automatic scheduler."""
        if (
            not piece.fold
            or piece.tensor in self._net.constants
            or not all(map(piece.is_affine, piece.operands))
        ):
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
        vectors, rows = -(-along.loop.size // lanes), row_run(piece, along)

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
        loop, readers = (
            self._inherited(piece),
            [self._net.whole(it) for it in self._net.readers(piece.tensor)],
        )
        match readers:
            case [Piece() as reader] if loop and not piece.fold and reader.is_contraction:
                pairs = zip(piece.place, reader.reads_of(piece.tensor)[0].indices, strict=True)
                channel = next(index for own, index in pairs if loop.var in own.vars)
                return not self._weighted(reader) and any(it.var in channel.vars for it in reader.reducing)
        return False

    def _for_product(self, piece: Piece) -> list[Linear]:
        """With the dimensions last that a product with weights folds, if the very last is one of those."""
        match [self._net.whole(it) for it in self._net.readers(piece.tensor)]:
            case [Piece() as reader] if self._weighted(reader) and piece.place:
                indices, depth = reader.reads_of(piece.tensor)[0].indices, {it.var for it in reader.reducing}
                folded = {own: index.vars <= depth for own, index in zip(piece.place, indices, strict=True)}
                if folded[piece.place[-1]]:
                    return sorted(piece.place, key=folded.__getitem__)
        return list(piece.place)

    def packed(self, piece: Piece, lanes: Lanes) -> tuple[Piece, Lanes]:
        """With its fold in the order of memory, and reading copies of constants in that order."""
        assert piece.fold
        constants = self._net.constants
        if piece.fold.may_reorder:
            main = max((it for it in piece.operands if it.buffer not in constants), key=lambda it: it.bytes)
            order = sorted(piece.reducing, key=lambda loop: -abs(main.stride(loop) or 0))
            piece = replace(
                piece, fold=piece.fold._replace(extents={it.var: piece.fold.extents[it.var] for it in order})
            )
        guarded = {
            it
            for node in subexprs(*piece.exprs)
            if isinstance(node, Select)
            for it in subexprs(*node.args[1:])
        }
        copies = {
            load: copy
            for load, use in piece.loads.items()
            if use.buffer in constants and load not in guarded and piece.is_affine(use)
            if (copy := self._copy(piece, load, use, lanes))
        }
        return self._blocked(piece.with_loads(lambda load: copies.get(load, load)), lanes)

    def _blocked(self, piece: Piece, lanes: Lanes) -> tuple[Piece, Lanes]:
        """A panel that would crowd the second cache, beside the next one, is used a block at a time."""
        weights = (it.buffer.dtype.bytes for it in piece.operands if it.buffer in self._net.constants)
        row = (lanes.panel or 0) * max(weights, default=0)
        if row * piece.depth <= self.hardware.l2 // _DEEP or piece.points < lanes.loop.size * _IN_FLIGHT * 2:
            return piece, lanes
        room = self.hardware.l2 // _BLOCK // row
        for at, loop in reversed(list(enumerate(piece.reducing))):
            if loop.size > room:
                size = next(it for it in range(max(room, 1), 0, -1) if loop.size % it == 0)
                if at == len(piece.reducing) - 1 and size * 4 < room:
                    break
                return piece.split(loop, size) if size > 1 else piece, lanes._replace(blocks=at + 1)
            room //= loop.size
        return piece, lanes

    def _copy(self, piece: Piece, load: Load, use: Use, lanes: Lanes) -> Load | None:
        net, along, is_operand = self._net, lanes.loop, use in piece.operands
        loops = [loop for loop in (*piece.spatial, *piece.reducing) if use.moves_with(loop)]
        if (
            along not in loops
            or any(loop.extent is None for loop in loops)
            or not (is_operand or use.stride(along) != 1)
        ):
            return None
        elements = use.bytes // use.buffer.dtype.bytes
        if prod(loop.size for loop in loops) > _MAX_GROWTH * elements or any(
            it.vars & net.sizes.sizes for it in use.indices
        ):
            return None
        width = lanes.panel if is_operand and lanes.panel else along.size
        outer, inner = ([it for it in loops if it != along and it.reduces == kind] for kind in (False, True))
        extents = [*(it.size for it in outer), -(-along.size // width), *(it.size for it in inner), width]
        names = [*(it.var for it in outer), along.var, *(it.var for it in inner), along.var]
        key = (
            use.buffer,
            (*extents, along.size),
            tuple(map(use.stride, (*outer, *inner, along))),
            *(it.constant for it in use.indices),
        )
        if key not in self._copies:
            shape = tuple(integer(it, INT64) for it in extents)
            tensor = self._copies[key] = replace(use.buffer, name=f"{use.buffer.name}_packed", shape=shape)
            own = [var.fresh() for var in names]
            position = Linear.of(own[len(outer)]) * width + Linear.of(own[-1])
            value = substitute(
                load, {**dict(zip(names, own, strict=True)), along.var: index_of(position, net.sizes)}
            )
            value = Select(
                to_condition(Test(-position + along.size - 1), net.sizes), value, cast(integer(0), load.dtype)
            )
            counts = dict(zip(own, map(Linear, extents), strict=True))
            copy = Piece(
                tensor, counts, tuple(map(Linear.of, own)), value, None, net.sizes, (), "pack", piece.span
            )
            net.define(tensor, (copy.moved({}, counts),))
            net.constants.add(tensor)
        panel, lane = piece.facts.divmod(Linear.of(along.var), width)
        forms = (*(Linear.of(it.var) for it in outer), panel, *(Linear.of(it.var) for it in inner), lane)
        return Load(self._copies[key], tuple(index_of(it, piece.facts) for it in forms), None, load.span)
