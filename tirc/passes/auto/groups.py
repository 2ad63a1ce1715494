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
from tirc.ir import FLOAT32, Buffer
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage, Use
from tirc.passes.hardware import STENCIL_ROWS, Hardware

#: A group keeps at least this many independent slices.
FEWEST_TASKS: Final = 4
#: Tiles shrink until there are this many, so that threads finish together.
_ENOUGH_TASKS: Final = 16
#: A producer this many times smaller than the root does not get to narrow its tiling.
_SLIGHT: Final = 16
#: A tile is this many times as long as its halo, which is computed twice.
_PER_HALO: Final = 8
#: Memory streams at full speed in runs of this many cache lines, and tolerably in an eighth of that.
_RUN_LINES: Final = 64
_SHORT_RUN: Final = 8
#: Rows of a reduction in one tile, so that the waits at their ends overlap.
_ROWS: Final = 4
#: Vectors of rows in one tile, if each row must be summed in order.
_IN_ORDER: Final = 2
#: A strip has this many times the rows that run together, so that the image's edge is a small part of it.
_PER_STRIP: Final = 4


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
    #: The bytes from one iteration of each to the next, in the largest member.
    runs: dict[Loop, int]

    @property
    def members(self) -> list[Stage]:
        return [self.root, *self.producers]

    @property
    def work(self) -> int:
        return sum(stage.work for stage in self.members)


def alone(root: Stage) -> Group:
    loops = [loop for loop in root.by_layout() if not loop.reduces]
    return Group(root, [], dict.fromkeys(loops, 0), {loop: root.run_bytes(loop) for loop in loops})


def group_of(graph: Graph, root: Stage) -> Group:
    _, _, halos, runs = alone(root)
    largest, short_run = root.points, _RUN_LINES * graph.hardware.line // _SHORT_RUN
    members = {root: {loop: Following(loop, 0) for loop in halos}}
    weights = _weights(graph)
    for stage in graph.stages[::-1]:
        if stage is root or not all(graph.is_temporary(use.buffer) for use in stage.writes):
            continue
        consumers = graph.consumers(stage)
        if not consumers or not all(it in members for it in consumers):
            continue
        follows = {loop: it for loop in halos if (it := _following(stage, consumers, members, loop))}
        own = {loop: stage.run_bytes(it.loop) for loop, it in follows.items()}
        slices = prod(_slices(loop, run, short_run) for loop, run in own.items())
        narrows = len(follows) < len(halos)
        if narrows and weights[stage] * _SLIGHT <= root.points:
            continue
        if (narrows or stage.points > largest) and stage.points * _SLIGHT > largest and slices < FEWEST_TASKS:
            continue
        if stage.points > largest:
            largest, runs = stage.points, own
        members[stage] = follows
        halos = {loop: max(halos[loop], follows[loop].halo) for loop in follows}
    return Group(root, list(members)[1:], halos, runs)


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


def _slices(loop: Loop, run: int, shortest: int) -> int:
    """Into how many pieces `loop` can be cut, if each must span `shortest` bytes."""
    return max(1, min(loop.size, loop.size * run // shortest))


def tile_of(group: Group, hardware: Hardware) -> dict[Loop, int]:
    """The iterations that a tile takes of each loop that is cut, outermost first."""
    uses = [use for stage in group.members for use in (*stage.writes, *stage.reads)]
    total = sum({use.buffer: use.bytes for use in uses}.values())
    long_run, snug, roomy = _RUN_LINES * hardware.line, hardware.l1 // 2, hardware.l2 // 2
    loops, tasks = list(group.halos), 1
    tile: dict[Loop, int] = {}
    for at, loop in enumerate(loops):
        halo, run, held = group.halos[loop], group.runs[loop], max(total // tasks, 1)
        slides = at == len(loops) - 2 and any(stage.is_stencil for stage in group.members)
        is_costly = bool(halo) or slides or run < long_run
        is_sure = all(it.extent is not None for it in tile)  # a symbolic loop may turn out short
        if tasks >= _ENOUGH_TASKS and (held <= roomy if is_costly else held <= snug and is_sure):
            break
        least = max(1, _PER_HALO * halo, long_run // run, STENCIL_ROWS * _PER_STRIP * slides)
        if slides and loop.extent is None and not halo:
            least *= _PER_STRIP  # small planes stay whole
        if group.producers and at == len(loops) - 1 and held * _ROWS // loop.size <= roomy:
            least = max(least, _ROWS)
        if run > hardware.line and any(stage.keeps_order for stage in group.members):
            least = max(least, _IN_ORDER * hardware.lanes(FLOAT32))
        others = tasks * prod(_slices(it, group.runs[it], long_run) for it in loops[at + 1 :])
        if loop.size * others < least * FEWEST_TASKS:
            least = max(1, 2 * halo, long_run // _SHORT_RUN // run, -(-loop.size * others // FEWEST_TASKS))
        size = max(least, min(loop.size * snug // held, loop.size * tasks // _ENOUGH_TASKS))
        size = _fitting(loop, size, STENCIL_ROWS if slides and size >= STENCIL_ROWS else hardware.line // run)
        if size < loop.size or loop.extent is None:
            tile[loop] = size
            tasks *= -(-loop.size // size)
    return tile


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
