"""Splitting a problem into parts that can be packed on their own."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import lcm
from typing import Final, NamedTuple

from tirc.packing.problem import Block

#: How many times a part is split again after its bottom blocks are taken out.
_ROUNDS: Final = 16


class Part(NamedTuple):
    """Blocks that meet no others above `base`, by their numbers in the whole problem."""

    numbers: list[int]
    base: int


def in_sections(blocks: Sequence[Block]) -> list[Block]:
    """The blocks with time counted in sections: the largest groups of blocks that are alive together."""
    events = [(block.stop, False, n) for n, block in enumerate(blocks)]
    events += [(block.start, True, n) for n, block in enumerate(blocks)]
    starts, stops = [0] * len(blocks), [0] * len(blocks)
    section, growing = 0, False
    for _, begins, number in sorted(events):
        section += growing and not begins
        (starts if begins else stops)[number] = section
        growing = begins
    return [
        Block(start, stop, it.size, it.align) for start, stop, it in zip(starts, stops, blocks, strict=True)
    ]


def split(blocks: Sequence[Block], offsets: list[int]) -> Iterator[Part]:
    """The independent parts. A block that meets all others of its part can go beneath them at no loss,
    so it gets its offset here, and the rest may then fall apart further.
    """
    used = [n for n, block in enumerate(blocks) if block.size and block.start < block.stop]
    pending = [(Part(numbers, 0), _ROUNDS) for numbers in _connected(blocks, used)]
    while pending:
        (numbers, base), rounds = pending.pop()
        own = [blocks[n] for n in numbers]
        last_start, first_stop = max(it.start for it in own), min(it.stop for it in own)
        unit, rest = lcm(*(it.align for it in own)), []
        for number, block in zip(numbers, own, strict=True):
            if block.start < first_stop and last_start < block.stop and block.size % unit == 0:
                offsets[number], base = base, base + block.size
            else:
                rest.append(number)
        if rounds and len(rest) < len(numbers):
            pending += [(Part(group, base), rounds - 1) for group in _connected(blocks, rest)]
        elif rest:
            yield Part(rest, base)


def _connected(blocks: Sequence[Block], numbers: Iterable[int]) -> list[list[int]]:
    groups: list[list[int]] = []
    reach = 0
    for number in sorted(numbers, key=lambda n: blocks[n].start):
        block = blocks[number]
        if not groups or block.start >= reach:
            groups.append([])
            reach = block.stop
        groups[-1].append(number)
        reach = max(reach, block.stop)
    return groups
