"""Packing blocks as low as possible: greedily first, and by search where that falls short.

Searches are bounded by counts of steps, so the same blocks get the same offsets on every machine.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd
from typing import Final

from tirc.packing.greedy import first_fit
from tirc.packing.parts import Part, split
from tirc.packing.problem import Block, Packing, height_of, lower_bound

#: Steps for reaching the lower bound, which is worth a fraction of a second; more for more blocks.
_STEPS: Final = 1_500_000
_STEPS_PER_BLOCK: Final = 1_000
#: Steps for fitting a capacity, without which there is no plan at all.
_STEPS_TO_FIT: Final = 60_000_000
#: Where the lower bound is not reached, each height above it gets one of this many shares of the steps.
_SHARES: Final = 6


def pack(blocks: Sequence[Block], capacity: int | None = None, effort: int = 1) -> Packing:
    """The lowest packing found. It may exceed `capacity`. `effort` multiplies the steps spent on height."""
    # Sizes are padded to the alignment that all blocks share, since nothing can start in the padding.
    unit = gcd(*(block.align for block in blocks)) or 1
    packing = _pack(blocks, unit, capacity, effort)
    is_close = capacity is not None and packing.floor <= capacity < packing.height
    if is_close and any(block.size % unit for block in blocks):  # the topmost blocks need no padding
        return min(packing, _pack(blocks, 1, capacity, effort), key=lambda it: (it.height, -it.floor))
    return packing


def _pack(blocks: Sequence[Block], unit: int, capacity: int | None, effort: int) -> Packing:
    padded = [block._replace(size=block.size + -block.size % unit) for block in blocks]
    offsets = [0] * len(blocks)
    goal, floor = lower_bound(padded), lower_bound(blocks)
    parts = [_Solver(padded, part, goal) for part in split(padded, offsets)]
    floor = max(floor, goal - unit + 1)
    steps = (_STEPS + _STEPS_PER_BLOCK * len(blocks)) * effort
    for part in sorted(parts, key=lambda it: -it.height):
        if capacity is not None and goal <= capacity < part.height:
            part.fit(capacity - capacity % unit, _STEPS_TO_FIT)
        steps -= part.lower(goal, unit, steps)
        goal = max(goal, part.height)  # the other parts need be no lower than this one
        floor = max(floor, part.floor - unit + 1)
        for number, offset in zip(part.numbers, part.offsets, strict=True):
            offsets[number] = part.base + offset
    return Packing(tuple(offsets), height_of(blocks, offsets), floor)


class _Solver:
    """The best offsets so far for one part, and the height below which there are proved to be none."""

    def __init__(self, blocks: Sequence[Block], part: Part, goal: int) -> None:
        self.numbers, self.base = part
        self.blocks = [blocks[number] for number in part.numbers]
        self.offsets = first_fit(self.blocks, goal - part.base)
        self.floor = self.base + lower_bound(self.blocks)

    @property
    def height(self) -> int:
        return self.base + height_of(self.blocks, self.offsets)

    def fit(self, height: int, steps: int) -> int:
        """Searches for a packing within `height`, and gives the steps that it took."""
        from tirc.packing.search import Search

        search = Search(self.blocks)
        fits = search.fit(height - self.base, steps)
        if fits:
            self.offsets = search.offsets
        elif fits is not None:
            self.floor = max(self.floor, height + 1)
        return search.steps

    def lower(self, goal: int, unit: int, steps: int) -> int:
        """Tries for `goal`, and then for heights in between. Gives the steps that it took."""
        spent, low, target = 0, goal, goal
        while low < self.height and spent < steps:
            spent += self.fit(target, steps // 3 if target == goal else steps // _SHARES)
            if self.height > target:
                low = target + unit
            # A search that succeeds is much cheaper than one that gives up, so the steps down are short.
            target = low + (self.height - low) * 2 // 3 // unit * unit
        return spent
