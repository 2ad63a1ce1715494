"""Cutting a network into chains. In each line of formulas that could be fused, the cheapest cuts win."""

from __future__ import annotations

from functools import cache
from typing import Final

from tirc.ir import Buffer
from tirc.passes.fusion.chains import Chain, Member, member_of, riders
from tirc.passes.fusion.formulas import Piece
from tirc.passes.fusion.layouts import Layouts
from tirc.passes.fusion.network import Network
from tirc.passes.fusion.prices import Prices, Work

_MAX_MEMBERS: Final = 3


class Planner:
    def __init__(self, net: Network, layouts: Layouts) -> None:
        self._net, self._hardware = net, layouts.hardware
        self._work = cache(lambda piece: Work(piece, layouts.lanes(piece), layouts.hardware))
        #: The cheapest chain that ends in each tensor, and the cycles of the whole line up to there.
        self._best: dict[Buffer, tuple[Chain, float]] = {}
        #: The formula that could be a member just before each.
        self._before: dict[Buffer, Member] = {}

    def chains(self) -> dict[Piece, Chain]:
        """By their roots. Every fold that has lanes is in one."""
        net, chains, taken = self._net, dict[Piece, Chain](), set[Buffer]()
        for tensor in net.in_order():
            if root := self._main(tensor):
                self._plan(root)
        for tensor, (chain, _) in reversed(self._best.items()):
            if tensor not in taken:
                taken.update(member.tensor for member in chain.members)
                for piece in net.formulas[tensor]:
                    if piece is chain.root and (self._work(piece).lanes or _is_cut_copy(net, piece)):
                        chains[piece] = chain
                    elif self._work(piece).lanes:
                        chains[piece] = self._cheapest(piece, ())[0]
        return chains

    def _main(self, tensor: Buffer) -> Piece | None:
        """The piece with most work, unless only the automatic scheduler can take its folds."""
        formula = self._net.formulas[tensor]
        tiled = [it for it in formula if self._work(it).lanes]
        if tensor in self._net.constants or (not tiled and any(it.fold for it in formula)):
            return None
        return max(tiled or formula, key=lambda it: it.points * it.depth)

    def _may_precede(self, tensor: Buffer, root: Piece) -> bool:
        """The last stage of a softmax or a norm stays with the others, which are not tiled here."""
        formulas = self._net.formulas
        return (
            tensor in self._best
            and self._net.is_private(tensor, root.tensor)
            and [it for it in formulas[root.tensor] if it.reads_of(tensor)] == [root]
            and all(self._work(it).lanes or not it.fold for it in formulas[tensor])
            and (
                any(it.fold for it in formulas[tensor])
                or not any(map(self._is_untiled, self._net.sources(tensor)))
            )
        )

    def _is_untiled(self, tensor: Buffer) -> bool:
        piece = None if tensor in self._net.constants else self._net.whole(tensor)
        return bool(piece and piece.fold and not piece.is_contraction and not self._work(piece).lanes)

    def _plan(self, root: Piece) -> None:
        sources = [use for use in root.reads if self._may_precede(use.buffer, root)]
        if sources and (member := member_of(self._net, root, max(sources, key=lambda it: it.bytes).buffer)):
            self._before[root.tensor] = member
        members, options = list[Member](), list[tuple[Chain, float]]()
        while True:
            chain, cycles = self._cheapest(root, tuple(members))
            earlier = self._before.get(members[-1].tensor if members else root.tensor)
            options.append((chain, cycles + (self._best[earlier.tensor][1] if earlier else 0)))
            if earlier is None or len(members) == _MAX_MEMBERS or not self._work(root).lanes:
                break
            members.append(earlier)
        self._best[root.tensor] = min(options, key=lambda option: option[1])

    def _cheapest(self, root: Piece, members: tuple[Member, ...]) -> tuple[Chain, float]:
        """The cycles include those of the tensor's other pieces, as they would if it were a member."""
        cycles, tile = Prices(root, members, self._work, self._net, self._hardware).cheapest()
        formula = self._net.formulas[root.tensor] if root is self._main(root.tensor) else ()
        others = (
            Prices(it, (), self._work, self._net, self._hardware)
            for it in formula
            if it.loads and it is not root
        )
        chain = Chain(root, members, tuple(riders(root, formula, tile)), tile)
        return chain, cycles + sum(it.cheapest()[0] for it in others)


def _is_cut_copy(net: Network, piece: Piece) -> bool:
    """Whether it is one piece of several, and reads along its rows. A transpose needs other tiles."""
    return piece.reads_rows and len(net.formulas[piece.tensor]) > 1
