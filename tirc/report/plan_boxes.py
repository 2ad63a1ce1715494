"""A scope's plan as rectangles of offset against time, for the map and the SVG to draw."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Final, NamedTuple

from tirc.passes.planning.plan import Placed, ScopePlan

#: Of a buffer that each thread has, this many copies are drawn apart, and the rest as one.
_COPIES_DRAWN: Final = 8


class Box(NamedTuple):
    """Time counts only the moments at which some lifetime starts or stops."""

    placed: Placed
    label: str
    number: int  # of the buffer in its scope
    start: int
    stop: int
    low: int
    high: int


def boxes_of(plan: ScopePlan) -> list[Box]:
    times = sorted({time for it in plan.buffers for time in (it.start, it.stop)})
    step = {time: number for number, time in enumerate(times)}
    takeovers = {(it.over, it.offset): it.start for it in plan.buffers if it.over is not None}
    boxes, label = [], labeller(plan)
    for number, it in enumerate(plan.buffers):
        if it.offset is None or not it.bytes:
            continue
        stop = takeovers.get((it.buffer, it.offset), it.stop)  # it is drawn until it is written over
        start, stop = step[it.start], step[stop if it.start < stop < it.stop else it.stop]
        drawn = min(it.copies, _COPIES_DRAWN)
        for copy in range(drawn):
            last = copy if copy < drawn - 1 else it.copies - 1
            low, high = it.offset + copy * it.pitch, it.offset + last * it.pitch + it.bytes
            boxes.append(Box(it, label(it), number, start, stop, low, high))
    return boxes


def labeller(plan: ScopePlan) -> Callable[[Placed], str]:
    """Gives a buffer's name, with its function's unless that is the function that has the most buffers."""
    usual = dict(Counter(it.function for it in plan.buffers).most_common(1))
    return lambda placed: placed.name if placed.function in usual else f"{placed.function}.{placed.name}"


def shortened(name: str, room: int) -> str:
    """Generated names differ at their ends, so it is the middle that goes."""
    tail = room // 2
    return name if len(name) <= room else f"{name[: room - tail - 1]}~{name[len(name) - tail :]}"


def headline(scope: str, plan: ScopePlan) -> str:
    text = f"{scope}: {plan.bytes:,} bytes, lower bound {plan.lower_bound:,}"
    if unknown := plan.unknown:
        text += f", without {', '.join(it.name for it in unknown)} (give --size)"
    return text
