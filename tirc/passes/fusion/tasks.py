"""A chain as parallel tasks: which part of each piece a task runs, and where it keeps the members.

for task in T.parallel(...):
    region = T.alloc_buffer(...)
    the members' pieces, into their regions
    the root, and the pieces that ride with it, into their tensor
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tirc.analysis.scope import facts_inside
from tirc.arith import ZERO, Facts, Linear, Test, to_condition
from tirc.arith.linear import junction
from tirc.ir import INT64, Alloc, Body, Buffer, For, If, LoopKind, Var
from tirc.ir.build import integer
from tirc.passes.fusion.chains import Chain, Member, Tile, tile_within, twin_loop
from tirc.passes.fusion.formulas import Piece, index_of
from tirc.passes.fusion.layouts import Lanes
from tirc.passes.fusion.nests import Box, Nest, Range, Region, whole_box
from tirc.schedule.inverse import put


def tasks(chain: Chain, final: Mapping[Piece, tuple[Piece, Lanes | None]]) -> Body:
    """`final` gives each piece of the chain as it reads its packed constants, and its lanes."""
    task = _Task(chain)
    for member in chain.members:
        task.add_member(member)
    for rider in chain.riders:
        task.add_rider(rider)
    body: Body = tuple(Alloc(region.buffer) for region in task.regions.values())
    for piece in chain.pieces:
        nest = Nest(*final[piece], task.boxes[piece], task.regions).body(task.facts)
        condition = task.facts.reduce(junction("and", task.guards.get(piece, ())))
        body += (
            nest if condition is True else (If(to_condition(condition, task.facts), nest, span=piece.span),)
        )
    for head in reversed(task.heads.values()):
        body = (replace(head, body=body),)
    return body


class _Task:
    def __init__(self, chain: Chain) -> None:
        self._root = root = chain.root
        self.facts: Facts = root.sizes
        #: The loop over the tasks, for each of the root's that is cut.
        self.heads: dict[Var, For] = {}
        self.regions: dict[Buffer, Region] = {}
        self.guards: dict[Piece, list[Test]] = {}
        self._tiles: dict[Piece, Tile] = {root: chain.tile}
        box = whole_box(root.extents)
        for var, size in chain.tile.items():
            count = index_of(self.facts.divide(root.extents[var] + (size - 1), size), self.facts)
            head = For(Var(f"{var.name}_task", INT64), integer(0, INT64), count, (), LoopKind.PARALLEL)
            self.heads[var], self.facts = replace(head, span=root.span), facts_inside(self.facts, head)
            box[var] = Range(Linear.of(head.var) * size, Linear(size))
        self.boxes: dict[Piece, Box] = {root: box}

    def add_member(self, member: Member) -> None:
        spans = member.spans(self._tiles[member.reader])
        firsts = {var: it.origin for var, it in self.boxes[member.reader].items()}
        cuts = {
            at: (window, span)
            for at, (window, span) in enumerate(zip(member.windows, spans, strict=True))
            if window and span
        }
        origin, shape = [ZERO] * len(spans), list(member.tensor.shape)
        for at, (window, span) in cuts.items():
            origin[at], shape[at] = put(window.first, firsts, self.facts), integer(span, INT64)
        self.regions[member.tensor] = Region(replace(member.tensor, shape=tuple(shape)), tuple(origin))
        for piece in member.formula:
            self._tiles[piece] = tile_within(piece, spans)
            box, guards = whole_box(piece.extents), list[Test]()
            for at, (_, span) in cuts.items():
                digit, offset = piece.place[at].split_vars(piece.extents)
                if isinstance(digit.atom, Var):
                    box[digit.atom] = Range(origin[at] - offset, Linear(span))
                else:  # the piece has one row, which only some regions hold
                    guards += Test(offset - origin[at]), Test(origin[at] + span - offset - 1)
            self.boxes[piece], self.guards[piece] = box, guards

    def add_rider(self, rider: Piece) -> None:
        """Along a loop that it does not share with the root, it runs in the task at the nearer end."""
        root, box, guards = self._root, whole_box(rider.extents), list[Test]()
        for var, head in self.heads.items():
            if twin := twin_loop(root, var, rider):
                box[twin] = self.boxes[root][var]
                continue
            own, other = next(
                pair for pair in zip(root.place, rider.place, strict=True) if var in pair[0].vars
            )
            end = self.facts.index(head.stop) - 1 if other.constant > own.constant else ZERO
            guards.append(Test(Linear.of(head.var) - end, "=="))
        self.boxes[rider], self.guards[rider] = box, guards
