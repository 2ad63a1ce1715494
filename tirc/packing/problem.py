"""The packing problem and its answer."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple


class Block(NamedTuple):
    """`size` bytes, alive from `start` until just before `stop`, at an offset that `align` divides."""

    start: int
    stop: int
    size: int
    align: int = 1


class Packing(NamedTuple):
    offsets: tuple[int, ...]
    height: int  # the highest end offset
    #: No packing is lower than this. If it exceeds a capacity, the failure to fit is proved.
    floor: int


def peak_of(blocks: Sequence[Block]) -> tuple[int, int]:
    """The greatest sum of the sizes alive at once, and when it is first reached."""
    live = [block for block in blocks if block.start < block.stop]
    changes = sorted([(it.start, it.size) for it in live] + [(it.stop, -it.size) for it in live])
    totals = zip(accumulate(change for _, change in changes), (time for time, _ in changes), strict=True)
    return max(totals, key=lambda total: total[0], default=(0, 0))


def lower_bound(blocks: Sequence[Block]) -> int:
    return peak_of(blocks)[0]


def height_of(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size for block, offset in zip(blocks, offsets, strict=True)), default=0)
