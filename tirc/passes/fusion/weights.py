"""Copies of constants, in the order in which a fold's register tiles read them.

    W[f, c, y, x]    ->    W_packed[f // 32, y, x, c, f % 32]

A *panel* has, for a few registers of lanes, one row for each step of the fold. Zeros fill the last one.
Narrow integers lie in the words that the target's dot-product instructions take.
The copies are formulas of constants, so `fold-constants` has them computed once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Final

from tirc.arith import Linear, Test, to_condition
from tirc.ir import INT32, INT64, Binary, Buffer, Cast, DType, Load, Select, Var
from tirc.ir.build import cast, integer
from tirc.ir.dtype import dtype
from tirc.ir.rewrite import substitute
from tirc.ir.walk import subexprs
from tirc.passes.auto.costs import ceil_div
from tirc.passes.auto.stages import Loop, Use
from tirc.passes.fusion.formulas import Piece, index_of
from tirc.passes.fusion.layouts import Lanes
from tirc.passes.fusion.network import Network
from tirc.passes.hardware import Hardware, products_per_lane

#: A copy of a constant has at most this many times its elements.
_MAX_GROWTH: Final = 2
#: A panel of more than the first part of the second cache is cut into blocks of at most the second,
#: unless so few rows read it that they make one or two register tiles.
_DEEP: Final = 4
_BLOCK: Final = 8
_FEW_ROWS: Final = 16


class Weights:
    def __init__(self, net: Network, hardware: Hardware) -> None:
        self._net, self._hardware = net, hardware
        self._copies: dict[object, Buffer] = {}

    def packed(self, piece: Piece, lanes: Lanes) -> tuple[Piece, Lanes]:
        """With its fold in the order of memory, and reading copies of constants in that order."""
        piece = self._in_order(piece)
        count = self._word_size(piece) if lanes.panel else 1
        if 1 < count < piece.reducing[-1].size:
            piece = piece.split(piece.reducing[-1], count)
        branches = (node.args[1:] for node in subexprs(*piece.exprs) if _is_lazy(node))
        guarded = set(subexprs(*[it for args in branches for it in args]))
        copies = {
            load: copy
            for load, use in piece.loads.items()
            if load not in guarded
            and (copy := self._packed(piece, load, lanes, count if use in piece.operands else 1))
        }
        return self._blocked(piece.with_loads(lambda load: copies.get(load, load)), lanes)

    def _in_order(self, piece: Piece) -> Piece:
        if piece.fold is None or not piece.fold.may_reorder:
            return piece
        main = max(
            (it for it in piece.operands if it.buffer not in self._net.constants), key=lambda it: it.bytes
        )
        order = sorted(piece.reducing, key=lambda loop: -abs(main.stride(loop) or 0))
        return replace(
            piece, fold=piece.fold._replace(extents={it.var: piece.fold.extents[it.var] for it in order})
        )

    def _word_size(self, piece: Piece) -> int:
        """How many steps of the fold one instruction takes."""
        match piece.fold and piece.fold.step:
            case Binary("+", Var(dtype=total), Binary("*", Cast(Load() as a), Cast(Load() as b))):
                hardware = self._hardware
                count = products_per_lane(hardware.features, hardware.vector_bytes, a.dtype, b.dtype)
                if total is INT32 and count and piece.reducing[-1].size % count == 0:
                    return count
        return 1

    def _packed(self, piece: Piece, load: Load, lanes: Lanes, count: int) -> Load | None:
        """The same element of a packed copy, whose words hold `count` steps. Equal copies are shared."""
        use, along = piece.loads[load], lanes.loop
        loops = [loop for loop in piece.loops if use.moves_with(loop)]
        if not self._is_worth_packing(piece, use, loops, along):
            return None
        width = lanes.panel if lanes.panel and use in piece.operands else along.size
        outer = [it for it in loops if it != along and not it.reduces]
        inner = [it for it in loops if it.reduces]
        word = [inner.pop()] if count > 1 and piece.reducing[-1] in inner else []
        panels = along._replace(var=along.var.fresh(), size=ceil_div(along.size, width))
        row = along._replace(size=width)
        order = [*outer, panels, *inner, row, *word]
        element = dtype("int16") if word and count == 2 else load.dtype
        steps = tuple((it.size, it is row, use.stride(it)) for it in order)
        key = use.buffer, element, along.size, steps, tuple(it.constant for it in use.indices)
        if key not in self._copies:
            self._copies[key] = self._copy(piece, load, order, (panels, row), element)
        digits = dict(zip((panels, row), piece.facts.divmod(Linear.of(along.var), width), strict=True))
        indices = tuple(index_of(digits.get(it, Linear.of(it.var)), piece.facts) for it in order)
        return Load(self._copies[key], indices, None, load.span)

    def _is_worth_packing(self, piece: Piece, use: Use, loops: Sequence[Loop], along: Loop) -> bool:
        is_fixed = all(it.extent for it in loops) and all(
            it.vars.isdisjoint(piece.sizes.sizes) for it in use.indices
        )
        return (
            use.buffer in self._net.constants
            and is_fixed
            and piece.is_affine(use)
            and along in loops
            and (use in piece.operands or use.stride(along) != 1)
            and prod(loop.size for loop in loops) * use.buffer.dtype.bytes <= _MAX_GROWTH * use.bytes
        )

    def _copy(
        self, piece: Piece, load: Load, order: Sequence[Loop], digits: tuple[Loop, Loop], element: DType
    ) -> Buffer:
        """Defines a tensor of `load` over the loops `order`, two of which are the lanes' `digits`."""
        net, (panels, row) = self._net, digits
        shape = tuple(integer(it.size, INT64) for it in order)
        tensor = replace(load.buffer, name=f"{load.buffer.name}_packed", dtype=element, shape=shape)
        lane = Linear.of(panels.var) * row.size + Linear.of(row.var)
        is_inside = to_condition(Test(piece.extents[row.var] - lane - 1), net.sizes)
        value = cast(substitute(load, {row.var: index_of(lane, net.sizes)}), element)
        value = Select(is_inside, value, cast(integer(0), element))
        extents, place = {it.var: Linear(it.size) for it in order}, tuple(Linear.of(it.var) for it in order)
        copy = Piece(tensor, extents, place, value, None, net.sizes, (), "pack", piece.span)
        net.define(tensor, (copy.moved({}, extents),))
        net.constants.add(tensor)
        return tensor

    def _blocked(self, piece: Piece, lanes: Lanes) -> tuple[Piece, Lanes]:
        """A panel that would crowd the second cache, beside the next one, is used a block at a time."""
        weights = (it.buffer.dtype.bytes for it in piece.operands if it.buffer in self._net.constants)
        row, l2 = (lanes.panel or 0) * max(weights, default=0), self._hardware.l2
        if row * piece.depth <= l2 // _DEEP or piece.points < lanes.loop.size * _FEW_ROWS:
            return piece, lanes
        room = max(1, l2 // _BLOCK // row)
        for at, loop in reversed(list(enumerate(piece.reducing))):
            if loop.size > room:
                size = next(it for it in range(room, 0, -1) if loop.size % it == 0)
                if loop is piece.reducing[-1] and size * 4 < room:
                    break  # the blocks would be too shallow
                return piece.split(loop, size) if size > 1 else piece, lanes._replace(blocks=at + 1)
            room //= loop.size
        return piece, lanes


def _is_lazy(node: object) -> bool:
    return isinstance(node, Select) or (isinstance(node, Binary) and node.op in ("and", "or"))
