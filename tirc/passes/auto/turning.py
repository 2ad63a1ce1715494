"""Tiles for a stage that reads along one loop and writes along another, as a transpose does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from tirc.passes.auto.graph import Graph
from tirc.passes.auto.groups import Group
from tirc.passes.auto.stages import Loop
from tirc.passes.hardware import CONFLICT_LINES, Hardware
from tirc.schedule.loops.reorder import reorder
from tirc.schedule.state import LoopRef

#: The cache lines of a tile's rows, as they are read and as they are written.
_READ_LINES: Final = 8
_WRITTEN_LINES: Final = 16
#: A small stage gets smaller tiles, down to this many lines each way, until it has so many.
_FEWEST_LINES: Final = 2
_ENOUGH_TILES: Final = 16


def _turned(group: Group) -> tuple[Loop, Loop] | None:
    """The loops along which the root reads and writes, if they differ."""
    root, read = group.root, group.root.main_read
    if root.reducing or read is None or group.producers or not group.halos:
        return None
    *others, along = group.halos
    across = next((loop for loop in others if read.stride(loop) in (1, -1)), None)
    return None if across is None or abs(read.stride(along) or 0) < 2 else (across, along)


def squares(group: Group, hardware: Hardware) -> dict[Loop, int] | None:
    if (turned := _turned(group)) is None:
        return None
    across, along = turned
    line = max(1, hardware.line // group.root.write.buffer.dtype.bytes)
    rows, length = line * _READ_LINES, line * _WRITTEN_LINES
    while rows > line * _FEWEST_LINES and rows * length * _ENOUGH_TILES > group.root.points:
        rows, length = (rows, length // 2) if length > rows else (rows // 2, length)
    area = rows * length
    if across.size * along.size <= area:
        return None
    length = min(along.size, max(length, area // across.size // line * line))
    sizes = {across: max(area // length // line, 1) * line, along: length}
    tile = {loop: sizes.get(loop, 1) for loop in group.halos}
    return {loop: size for loop, size in tile.items() if loop.extent is None or size < loop.extent}


def stage_stores(graph: Graph, group: Group, tile: LoopRef, inner: Sequence[LoopRef]) -> None:
    """Where written rows would evict each other, a tile is turned into a padded buffer and then copied out.

    That pays only while the data stay in the last cache.
    """
    hardware, root = graph.hardware, group.root
    if (turned := _turned(group)) is None or len(inner) != 2 or len(root.write.indices) < 2:
        return
    across, along = turned
    line = max(1, hardware.line // root.write.buffer.dtype.bytes)
    conflicts = (root.write.stride(across) or 1) % (line * CONFLICT_LINES) == 0
    is_whole = min(across.size, along.size) >= line * _READ_LINES
    if not (conflicts and is_whole and hardware.l2 < root.write.bytes <= hardware.l3 // 4):
        return
    from tirc.schedule.placement.compute_at import reverse_compute_at
    from tirc.schedule.staging.cache import cache_write
    from tirc.schedule.staging.storage import storage_align

    sch = graph.sch
    with graph.attempt():
        reverse_compute_at(sch, cache_write(sch, root.ref, 0, "global"), tile)
        storage_align(sch, root.ref, 0, len(root.write.indices) - 2, 2 * line, line)
        reorder(sch, *inner[::-1])
