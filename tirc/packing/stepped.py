"""Placing things whose size changes while their offset stays, as a chain of temporaries in place does.

The packer sees each as its bounding block. Where that leaves room unused, others are let down into it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from tirc.packing.problem import Block

#: Blocks at one offset, in order of time.
Steps = Sequence[Block]


def outline(blocks: Sequence[Block]) -> list[Block]:
    """The largest of `blocks` at each time. They come in the order of their starts, and leave no gap."""
    steps: list[Block] = []
    alive: list[Block] = []
    waiting = list(blocks[::-1])
    for start, stop in pairwise(sorted({time for it in blocks for time in (it.start, it.stop)})):
        alive = [it for it in alive if it.stop > start]
        while waiting and waiting[-1].start <= start:
            alive.append(waiting.pop())
        size = max((it.size for it in alive), default=0)
        if steps and steps[-1].size == size:
            start = steps.pop().start
        steps.append(Block(start, stop, size, blocks[0].align))
    return steps


def lowered(shapes: Sequence[Steps], offsets: Sequence[int]) -> Sequence[int]:
    """Offsets that are no higher than `offsets`, which keep the bounding blocks apart."""
    sizes = [max(step.size for step in steps) for steps in shapes]
    meetings = _meetings(shapes)

    def first_fit(order: Iterable[int]) -> list[int]:
        placed: dict[int, int] = {}
        for n in order:
            at = 0
            clashes = [(placed[m] - own, placed[m] + other) for m, own, other in meetings[n] if m in placed]
            for low, high in sorted(clashes):  # an offset strictly between them is taken
                if low < at < high:
                    at = high + -high % shapes[n][0].align
            placed[n] = at
        return [placed[n] for n in range(len(shapes))]

    numbers = range(len(shapes))
    orders = sorted(numbers, key=offsets.__getitem__), sorted(numbers, key=lambda n: -sizes[n])
    return min(offsets, *map(first_fit, orders), key=lambda it: max(it[n] + sizes[n] for n in numbers))


def _meetings(shapes: Sequence[Steps]) -> list[list[tuple[int, int, int]]]:
    """For each shape, those alive with it: the other's number, and the two sizes at that time."""
    meetings: list[list[tuple[int, int, int]]] = [[] for _ in shapes]
    alive: list[tuple[Block, int]] = []
    for step, n in sorted((step, n) for n, steps in enumerate(shapes) for step in steps if step.size):
        alive = [pair for pair in alive if pair[0].stop > step.start]
        for other, m in alive:
            meetings[n].append((m, step.size, other.size))
            meetings[m].append((n, other.size, step.size))
        alive.append((step, n))
    return meetings
