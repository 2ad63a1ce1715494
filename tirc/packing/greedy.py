"""The quick way: blocks in some order, each at the lowest offset that is free throughout its life."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from typing import Final

from tirc.packing.problem import Block, height_of

#: With more blocks than this, the quickest placement is taken if it is low enough.
_MANY: Final = 200
_ORDERS: Final[tuple[Callable[[Block], tuple[int, int]], ...]] = (
    lambda block: (-block.size, block.start),
    lambda block: (block.start - block.stop, -block.size),
    lambda block: (block.start, -block.size),
)


def first_fit(blocks: Sequence[Block], goal: int) -> list[int]:
    """The best offsets from a few orders. It stops at the first that is no higher than `goal`."""
    swept = _sweep(blocks, goal)
    if len(blocks) > _MANY and height_of(blocks, swept) <= goal:
        return swept
    neighbours = _neighbours(blocks)
    tried: list[list[int]] = []
    for order in _ORDERS:
        ranges: dict[int, tuple[int, int]] = {}
        for number in sorted(range(len(blocks)), key=lambda n: order(blocks[n])):
            taken = [ranges[other] for other in neighbours[number] if other in ranges]
            at = lowest_free(blocks[number], taken)
            ranges[number] = at, at + blocks[number].size
        tried.append([ranges[number][0] for number in range(len(blocks))])
        if height_of(blocks, tried[-1]) <= goal:
            break
    return min([*tried, swept], key=lambda offsets: height_of(blocks, offsets))


def lowest_free(block: Block, taken: Iterable[tuple[int, int]]) -> int:
    """The least offset at which `block` meets none of the half-open ranges `taken`."""
    at, (_, _, size, align) = 0, block
    for low, high in sorted(taken):
        if at + size <= low:
            break
        if high > at:
            at = high + -high % align
    return at


def _sweep(blocks: Sequence[Block], goal: int) -> list[int]:
    """In order of time, each against the wall that stays longest: a block, the floor, or a ceiling at `goal`.

    So a chain of layers goes to the two ends by turns, which no bottom-up order finds.
    """
    forever = max((block.stop for block in blocks), default=0) + 1
    offsets = [0] * len(blocks)
    alive: list[tuple[int, int, int]] = []  # from the bottom up: offset, end and stop
    for number in sorted(range(len(blocks)), key=lambda n: (blocks[n].start, -blocks[n].stop)):
        start, stop, size, align = blocks[number]
        alive = [it for it in alive if it[2] > start]
        choices: list[tuple[int, int, int]] = []
        low, below = 0, forever
        for high, end, above in (*alive, (goal, 0, forever)):
            if high - low >= size and (first := low + -low % align) + size <= high:
                choices += (-below, high - low, first), (-above, high - low, (high - size) // align * align)
            top, low, below = low, end, above
        offsets[number] = at = min(choices)[2] if choices else top + -top % align
        if size:
            insort(alive, (at, at + size, stop))
    return offsets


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
