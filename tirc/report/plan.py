"""A memory plan in the terminal: a table of what is alive at each scope's peak, and a map.

    global.npu: 256 bytes, lower bound 256
    256 +------------------------+
    128 |      [b=======][d=====]|
      0 |[a=======][c========]   |
        +--------- time ---------+

The map fills a terminal's width. Elsewhere its size is fixed, so that a golden test can keep it.
"""

from __future__ import annotations

from math import gcd
from typing import Final

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from tirc.passes.planning.plan import Placed, Plan, ScopePlan
from tirc.report.plan_boxes import Box, boxes_of, headline, labeller, shortened
from tirc.report.tables import show_table
from tirc.report.text import visible

_WIDTH: Final = 80
_HEIGHT: Final = 24
#: Blue is lost on a dark terminal, and yellow on a light one.
_COLOURS: Final = ("cyan", "green", "magenta", "red")
_EMPTY: Final = "no temporaries\n"


def show_summary(plan: Plan) -> Text:
    if not plan:
        return Text(_EMPTY)
    rows = [_scope_row(scope, own) for scope, own in plan.items()]
    text = show_table(("scope", "bytes", "lower bound", "excess", "unshared", "buffers"), rows, "<>>>>>")
    for scope, own in plan.items():
        label = labeller(own)
        if peak := own.peak:
            text.append(f"\nAlive at the peak of {visible(scope)}:\n")
            heading = ("buffer", "type", "elements", "bytes", "offset", "declared at", "")
            text += show_table(heading, [_buffer_row(it, label(it)) for it in peak], "<<>>><<")
        for it in own.unknown:
            shape = ", ".join(map(repr, it.buffer.shape))
            text.append(visible(f"{label(it)}[{shape}] in {scope} is not counted: give --size") + "\n")
    return text


def _scope_row(scope: str, plan: ScopePlan) -> tuple[str, ...]:
    unshared = sum(((it.bytes or 0) + -(it.bytes or 0) % plan.align) * it.copies for it in plan.buffers)
    excess = f"{plan.bytes / plan.lower_bound - 1:.1%}" if plan.lower_bound else ""
    more = "+" * bool(plan.unknown)
    return (
        scope,
        *(f"{n:,}{more}" for n in (plan.bytes, plan.lower_bound)),
        excess,
        f"{unshared:,}{more}",
        str(len(plan.buffers)),
    )


def _buffer_row(placed: Placed, label: str) -> tuple[str, ...]:
    span = placed.alloc.span
    remarks = [f"for each of {placed.copies} threads"] * (placed.copies > 1)
    remarks += [f"in place of {placed.over.name}"] if placed.over else []
    figures = (f"{n:,}" for n in (placed.elements, placed.bytes, placed.offset))
    place = f"{span.source.name}:{span.line}" if span else ""
    return label, placed.buffer.dtype.name, *figures, place, ", ".join(remarks)


def show_map(plan: Plan, width: int | None = None) -> Text:
    maps = [
        Text.assemble((visible(headline(scope, own)), "bold"), "\n", _picture(own, width))
        for scope, own in plan.items()
    ]
    return Text("\n").join(maps) if maps else Text(_EMPTY)


def _picture(plan: ScopePlan, width: int | None) -> Text:
    boxes = boxes_of(plan)
    if not boxes:
        return Text()
    margin = len(f"{plan.bytes:,}")
    across = _WIDTH if width is None else width - margin - len(" ||")
    unit = max(gcd(plan.bytes, *(box.low for box in boxes)), -(-plan.bytes // _HEIGHT))
    height, steps = -(-plan.bytes // unit), max(box.stop for box in boxes)
    cells: list[list[Box | None]] = [[None] * across for _ in range(height)]
    offsets: dict[int, int] = {}  # a row is labelled with the lowest offset that starts in it
    # Small buffers are drawn last, so that one which is thinner than a cell still shows.
    for box in sorted(boxes, key=lambda box: box.low - box.high):
        left, bottom = box.start * across // steps, min(round(box.low / unit), height - 1)
        offsets[bottom] = min(box.low, offsets.get(bottom, box.low))
        right = max(box.stop * across // steps, left + 1)
        for row in cells[bottom : max(round(box.high / unit), bottom + 1)]:
            row[left:right] = [box] * (right - left)
    text, named = Text(), set[Box]()
    text.append(f"{plan.bytes:,} +{'-' * across}+\n", "dim")
    for number in reversed(range(height)):
        offset = f"{offsets[number]:,}" if number in offsets else ""
        text.append(f"{offset:>{margin}} |", "dim")
        text += _row(cells[number], named)
        text.append("|\n", "dim")
    text.append(f"{'':{margin}} +{' time '.center(across, '-')}+\n", "dim")
    if unnamed := {box.number for box in boxes} - {box.number for box in named}:
        text.append(
            f"{len(unnamed):,} of {len(plan.buffers):,} are too small to name here; try --report svg\n"
        )
    return text


def _row(cells: list[Box | None], named: set[Box]) -> Text:
    """A box has its name on its top row, and dots below it."""
    text, left = Text(), 0
    while left < len(cells):
        box = cells[left]
        right = next((n for n in range(left, len(cells)) if cells[n] is not box), len(cells))
        width, left = right - left, right
        if box is None:
            text.append(" " * width)
            continue
        name, inside = visible(box.label), max(width - 2, 0)
        if box in named:
            body = "." * inside
        elif inside >= min(len(name), 3):
            named.add(box)
            body = shortened(name, inside)
            body = set_cell_size(body, min(cell_len(body), inside))
            body += "=" * (inside - cell_len(body))
        else:
            body = "=" * inside
        text.append(f"[{body}]" if width > 1 else "#", _COLOURS[box.number % len(_COLOURS)])
    return text
