"""Which stages share a tile, and how large that is.

A group is a root with producers whose results only the group reads. A producer *follows* a loop of the
root if a slice of that loop needs just a slice of the producer, with perhaps a halo. The root is tiled
along loops that every member follows: rows for a softmax, strips for a stencil, planes for a pooling.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Final, NamedTuple

from tirc.arith.linear import Atom
from tirc.ir import Buffer
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage, Use
from tirc.passes.hardware import Hardware

#: A group keeps at least this many independent slices.
FEWEST_TASKS: Final = 4
#: Tiles shrink until there are this many, so that threads finish together.
_ENOUGH_TASKS: Final = 16
#: A producer this many times smaller than the root does not get to narrow its tiling.
_SLIGHT: Final = 16
#: A tile is this many times as long as its halo, which is computed twice.
_PER_HALO: Final = 12
#: Memory streams at full speed in runs of this many bytes, and tolerably in an eighth of that.
_RUN: Final = 4096
#: Rows of a reduction in one tile, so that the waits at their ends overlap.
_ROWS: Final = 4


class Following(NamedTuple):
    """A member's own loop for one of the root's, and how many more iterations of it a tile needs."""

    loop: Loop
    halo: int


class Group(NamedTuple):
    root: Stage
    #: Consumers come before their producers.
    producers: list[Stage]
    #: The root's loops that all of them follow, outermost first, each with its widest halo.
    halos: dict[Loop, int]

    @property
    def members(self) -> list[Stage]:
        return [self.root, *self.producers]

    @property
    def work(self) -> int:
        return sum(stage.work for stage in self.members)


def alone(root: Stage) -> Group:
    return Group(root, [], {loop: 0 for loop in root.by_layout() if not loop.reduces})


def group_of(graph: Graph, root: Stage) -> Group:
    halos = alone(root).halos
    members = {root: {loop: Following(loop, 0) for loop in halos}}
    weights = _weights(graph)
    for stage in graph.stages[::-1]:
        if stage is root or not all(graph.is_temporary(use.buffer) for use in stage.writes):
            continue
        consumers = graph.consumers(stage)
        if not consumers or not all(it in members for it in consumers):
            continue
        follows = {loop: it for loop in halos if (it := _following(stage, consumers, members, loop))}
        if len(follows) < len(halos) and (
            weights[stage] * _SLIGHT <= root.points or prod(loop.size for loop in follows) < FEWEST_TASKS
        ):
            continue
        members[stage] = follows
        halos = {loop: max(halos[loop], follows[loop].halo) for loop in follows}
    return Group(root, list(members)[1:], halos)


def _weights(graph: Graph) -> dict[Stage, int]:
    """The points of the largest among each stage and those that it depends on."""
    weights: dict[Stage, int] = {}
    written: dict[Buffer, int] = {}
    for stage in graph.stages:
        weights[stage] = max([stage.points, *(written.get(use.buffer, 0) for use in stage.reads)])
        written |= {use.buffer: weights[stage] for use in stage.writes}
    return weights


def _following(
    stage: Stage, consumers: list[Stage], members: Mapping[Stage, Mapping[Loop, Following]], loop: Loop
) -> Following | None:
    found: list[Following] = []
    for consumer in consumers:
        own, halo = members[consumer][loop]
        for write in stage.writes:
            if reads := consumer.reads_of(write.buffer):
                if (next_one := _through(consumer, own, reads, stage, write)) is None:
                    return None
                found.append(next_one._replace(halo=next_one.halo + halo))
    return max(found, key=lambda it: it.halo) if len({it.loop for it in found}) == 1 else None


def _through(consumer: Stage, loop: Loop, reads: list[Use], stage: Stage, write: Use) -> Following | None:
    """The loop of `stage` that writes along the one dimension in which `reads` move with `loop`."""
    moving = {at for use in reads for at, index in enumerate(use.indices) if loop.var in index.vars}
    if len(moving) != 1:
        return None
    (at,) = moving
    own = [it for it in stage.spatial if it.var in write.indices[at].vars]
    indices = [use.indices[at] for use in reads]
    if len(own) != 1 or any(index.terms != indices[0].terms for index in indices):
        return None
    sizes = {it.var: it.size for it in consumer.loops}
    terms = indices[0].terms
    if loop.var not in terms or not terms.keys() <= sizes.keys():
        return None
    step, constants = abs(terms[loop.var]), [index.constant for index in indices]
    window = sum(abs(terms.get(var, 0)) * (size - 1) for var, size in sizes.items() if var is not loop.var)
    # A coarser digit of the same index is cut first, and so is not part of the window.
    coarser = sum(
        abs(terms.get(it.var, 0)) * (it.size - 1) for it in consumer.spatial if _above(it, loop, terms)
    )
    return Following(own[0], (max(constants) - min(constants) + window - coarser) // step)


def _above(other: Loop, loop: Loop, terms: Mapping[Atom, int]) -> bool:
    return abs(terms.get(other.var, 0)) > abs(terms[loop.var])


def tile_of(group: Group, hardware: Hardware) -> dict[Loop, int]:
    """The iterations that a tile takes of each loop that is cut, outermost first."""
    uses = [use for stage in group.members for use in (*stage.writes, *stage.reads)]
    total = sum({use.buffer: use.bytes for use in uses}.values())
    tile: dict[Loop, int] = {}

    def tasks() -> int:
        return prod(-(-loop.size // size) for loop, size in tile.items())

    for loop, halo in group.halos.items():
        held = total // tasks()
        run = _run_bytes(group, loop)
        roomy = hardware.l2 // 2
        if tasks() >= _ENOUGH_TASKS and held <= (roomy if halo or run < _RUN else hardware.l1 // 2):
            if all(it.extent is not None for it in tile):
                break
            if halo or run < _RUN:
                continue
        wanted = min(loop.size * (hardware.l1 // 2) // max(held, 1), loop.size * tasks() // _ENOUGH_TASKS)
        least = max(1, _PER_HALO * halo, _RUN // run)
        if group.producers and loop is list(group.halos)[-1]:
            least = max(least, _ROWS if held * _ROWS // loop.size <= roomy else 1)
        if loop.size * tasks() < least * FEWEST_TASKS:
            least = max(1, 2 * halo, _RUN // 8 // run, -(-loop.size * tasks() // FEWEST_TASKS))
        size = _fitting(loop, max(wanted, least), hardware.line // run)
        if size < loop.size or loop.extent is None:
            tile[loop] = size
    return tile


def _run_bytes(group: Group, loop: Loop) -> int:
    """The adjacent bytes that one iteration of `loop` touches, in the main stream where they are fewest."""
    largest = max(group.members, key=lambda stage: stage.points)
    streams = [use for use in (group.root.write, *group.root.reads) if use.bytes * 2 >= largest.write.bytes]
    if group.root.reducing:
        streams = [group.root.main_read or group.root.write]
    strides = (abs(use.stride(loop) or 0) * use.buffer.dtype.bytes for use in streams or [group.root.write])
    return min(filter(None, strides), default=_RUN)


def _fitting(loop: Loop, size: int, unit: int) -> int:
    """About `size`, in whole `unit`s, and so that the tiles are equal if that can be."""
    unit = max(unit, 1)
    size = -(-size // unit) * unit
    if loop.extent is None:
        return size
    if size * 3 > loop.extent * 2:
        return loop.extent
    near = sorted(range(unit, 2 * size + 1, unit), key=lambda it: abs(it - size))[:4096]
    even = -(-loop.extent // (-(-loop.extent // size) * unit)) * unit
    return next((it for it in near if loop.extent % it == 0 and it * 4 >= size * 3), even)
