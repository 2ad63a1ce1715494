"""What the prices of tasks share, within one kernel and across calls. Prices are in cycles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final, TypeAlias

from tirc.passes.auto.stages import Loop, Use, guess

#: How many iterations of each loop one task, or one pass of it, has.
Block: TypeAlias = Mapping[Loop, int]

#: Numbers of threads, and how much each counts.
_THREADS: Final = {2: 0.75, 4: 0.15, 8: 0.07, 16: 0.03}
#: The cycles that starting a task takes.
TASK: Final = 600
#: In cycles for each byte from beyond the second cache, if the core waits for it.
FETCH: Final = 1 / 20


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def reach(use: Use, block: Block) -> int:
    """How many elements of `use` the iterations of `block` touch."""
    total = 1
    for index in use.indices:
        span, points, moving = 1, 1, index.vars
        for loop, size in block.items():
            if loop.var in moving:
                slope = index.slope(loop.var)
                span += (size - 1) * (1 if slope is None else abs(guess(slope)))
                points *= size
        total *= min(span, points)
    return total


def turns_for(tasks: int) -> float:
    """`tasks`, and the turns in which a thread waits for the last of them."""
    return sum(share * count * (ceil_div(tasks, count) + 0.02) for count, share in _THREADS.items())
