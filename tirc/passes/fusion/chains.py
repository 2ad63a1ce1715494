"""Formulas that run together, tile by tile.

A *chain* is a root piece and the formulas before it, each read only by the next. A task computes a tile of
the root, and first the region of each member that the tile needs, in memory of its own. So the members stay
in the cache and out of the arena, at the price of the halos, which are computed twice.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tirc.arith import Linear
from tirc.ir import Buffer, Var
from tirc.passes.fusion.formulas import Formula, Piece
from tirc.passes.fusion.network import Network

#: The iterations that a task takes of each loop that is cut.
Tile: TypeAlias = Mapping[Var, int]


class Window(NamedTuple):
    """The indices that a point of the reader's spatial loops needs: `size` of them from `first` on."""

    first: Linear
    size: int

    def span(self, tile: Tile, extents: Mapping[Var, Linear]) -> int | None:
        """How many a tile needs. None stands for the whole dimension."""
        steps = [(var, weight) for var, weight in self.first.terms.items() if isinstance(var, Var)]
        sizes = [tile.get(var) or extents[var].value for var, _ in steps]
        if not any(var in tile for var, _ in steps) or None in sizes:
            return None
        return self.size + sum(weight * ((it or 1) - 1) for (_, weight), it in zip(steps, sizes, strict=True))


class Member(NamedTuple):
    tensor: Buffer
    formula: Formula
    #: The piece that reads it, and what that reads of each dimension.
    reader: Piece
    windows: tuple[Window | None, ...]

    def spans(self, tile: Tile) -> list[int | None]:
        """For a tile of the reader."""
        return [it and it.span(tile, self.reader.extents) for it in self.windows]


def tile_within(piece: Piece, spans: Sequence[int | None]) -> Tile:
    """The most iterations that `piece` has in a region of its tensor."""
    return {
        var: span
        for place, span in zip(piece.place, spans, strict=True)
        for var in place.vars & piece.extents.keys()
        if span is not None
    }


class Chain(NamedTuple):
    root: Piece
    #: Each is read by the one before, and the first by the root.
    members: tuple[Member, ...]
    #: Other pieces of the root's tensor, such as its padding, which the same tasks run.
    riders: tuple[Piece, ...]
    #: Its loops are in the order of the tasks.
    tile: Tile

    @property
    def pieces(self) -> list[Piece]:
        return [
            *(piece for member in self.members[::-1] for piece in member.formula),
            self.root,
            *self.riders,
        ]


def twin_loop(root: Piece, var: Var, other: Piece) -> Var | None:
    """The loop of `other` that writes the same indices as `var` does."""
    for own, place in zip(root.place, other.place, strict=True):
        twin = (place - own + Linear.of(var)).atom
        if var in own.vars and isinstance(twin, Var) and other.extents.get(twin) == root.extents[var]:
            return twin
    return None


def riders(root: Piece, formula: Formula, tile: Tile) -> Iterator[Piece]:
    """The pieces that the root's tasks can run: those that share its cut loops, and those that only fill.

    One of the latter runs in a single task, so there must be a task whatever the sizes are.
    """
    for piece in formula:
        apart = [var for var in tile if not twin_loop(root, var, piece)]
        may_ride = not apart or (not piece.loads and all(root.extents[var].value for var in apart))
        if piece is not root and not piece.fold and may_ride:
            yield piece


def member_of(net: Network, reader: Piece, tensor: Buffer) -> Member | None:
    """`tensor` as a member before `reader`. A dimension without a window is held whole."""
    uses, formula = reader.reads_of(tensor), net.formulas[tensor]
    depths = {loop.var: loop.extent for loop in reader.reducing}
    if not reader.is_affine(*uses):
        return None

    def window(at: int) -> Window | None:
        terms, constants = uses[0].indices[at].terms, [use.indices[at].constant for use in uses]
        if any(use.indices[at].terms != terms for use in uses) or min(terms.values(), default=0) < 0:
            return None
        if not all(var in reader.extents or (isinstance(var, Var) and depths.get(var)) for var in terms):
            return None
        if any(
            list(it.place[at].split_vars(it.extents)[0].terms.values()) not in ([], [1]) for it in formula
        ):
            return None
        moving, deep = Linear(min(constants), terms).split_vars(reader.extents)
        return Window(
            moving + deep.constant,
            reader.facts.upper(deep) - deep.constant + max(constants) - min(constants) + 1,
        )

    return Member(tensor, formula, reader, tuple(map(window, range(len(tensor.shape)))))
