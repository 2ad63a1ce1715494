"""The quick way: blocks in some order, each at the lowest offset that is free throughout its life."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from tirc.packing.problem import Block, height_of

_ORDERS: Final[tuple[Callable[[Block], tuple[int, int]], ...]] = (
    lambda block: (-block.size, block.start),
    lambda block: (block.start - block.stop, -block.size),
    lambda block: (block.start, -block.size),
)


def first_fit(blocks: Sequence[Block], goal: int) -> list[int]:
    """The best offsets from a few orders. It stops at the first that is no higher than `goal`."""
    neighbours = _neighbours(blocks)
    tried: list[list[int]] = []
    for order in _ORDERS:
        ranges: dict[int, tuple[int, int]] = {}
        for number in sorted(range(len(blocks)), key=lambda n: order(blocks[n])):
            at, size, align = 0, blocks[number].size, blocks[number].align
            for low, high in sorted([ranges[other] for other in neighbours[number] if other in ranges]):
                if at + size <= low:
                    break
                if high > at:
                    at = high + -high % align
            ranges[number] = at, at + size
        tried.append([ranges[number][0] for number in range(len(blocks))])
        if height_of(blocks, tried[-1]) <= goal:
            break
    return min(tried, key=lambda offsets: height_of(blocks, offsets))


def _neighbours(blocks: Sequence[Block]) -> list[list[int]]:
    neighbours: list[list[int]] = [[] for _ in blocks]
    alive: list[int] = []
    for new in sorted(range(len(blocks)), key=lambda n: blocks[n].start):
        alive = [old for old in alive if blocks[old].stop > blocks[new].start]
        for old in alive:
            neighbours[old].append(new)
        neighbours[new] += alive
        alive.append(new)
    return neighbours
