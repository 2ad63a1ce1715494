"""Packing blocks as low as possible."""

from __future__ import annotations

from collections.abc import Sequence

from tirc.packing.problem import Block, Packing, lower_bound


def pack(blocks: Sequence[Block], capacity: int | None = None) -> Packing:
    """Places each block, largest first, at the lowest offset that is free throughout its life."""
    neighbours: list[list[int]] = [[] for _ in blocks]
    alive: list[int] = []
    for new in sorted(range(len(blocks)), key=lambda n: blocks[n].start):
        alive = [old for old in alive if blocks[old].stop > blocks[new].start]
        for old in alive:
            neighbours[old].append(new)
            neighbours[new].append(old)
        alive.append(new)
    offsets: dict[int, int] = {}
    for n in sorted(range(len(blocks)), key=lambda n: -blocks[n].size):
        at = 0
        for low, high in sorted(
            (offsets[m], offsets[m] + blocks[m].size) for m in neighbours[n] if m in offsets
        ):
            if at + blocks[n].size <= low:
                break
            at = max(at, high + -high % blocks[n].align)
        offsets[n] = at
    height = max((offsets[n] + block.size for n, block in enumerate(blocks)), default=0)
    return Packing(tuple(offsets[n] for n in range(len(blocks))), height, lower_bound(blocks))
