"""A memory plan as an SVG picture: for each scope, offset against time. A buffer's tooltip says the rest."""

from __future__ import annotations

from typing import Final
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from tirc.passes.planning.plan import Plan, ScopePlan
from tirc.report.plan_boxes import Box, boxes_of, headline, shortened
from tirc.report.text import visible

_LEFT: Final = 110
_WIDTH: Final = 860
_HEIGHT: Final = 280
_ABOVE: Final = 44
_BELOW: Final = 36
_CHARACTER: Final = 7.3  # the width of one, in the font's size
_LINE: Final = 14
_TICKS: Final = 4
_FILLS: Final = ("#9ecae8", "#fdd08a", "#a9dba3", "#d4b9e3", "#f5aca6", "#a5dfd8")


def as_svg(plan: Plan) -> str:
    width, panel = _LEFT + _WIDTH + 30, _ABOVE + _HEIGHT + _BELOW
    height = panel * len(plan) or _ABOVE
    root = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    _set(root, width=width, height=height, font_family="monospace", font_size=12)
    _add(root, "rect", width=width, height=height, fill="white")
    if not plan:
        _add(root, "text", "no temporaries", x=_LEFT, y=_ABOVE - 16)
    for number, (scope, own) in enumerate(plan.items()):
        _panel(_add(root, "g", transform=f"translate({_LEFT} {number * panel + _ABOVE})"), scope, own)
    indent(root)
    return tostring(root, "unicode") + "\n"


def _set(element: Element, **attributes: str | float) -> None:
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), value if isinstance(value, str) else f"{round(value, 2):g}")


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    element.text = None if text is None else visible(text)
    _set(element, **attributes)
    return element


def _panel(group: Element, scope: str, plan: ScopePlan) -> None:
    _add(group, "text", headline(scope, plan), y=-16, font_size=14, font_weight="bold")
    _add(group, "rect", width=_WIDTH, height=_HEIGHT, fill="#f7f7f7", stroke="#999")
    _add(group, "text", "time →", x=_WIDTH / 2, y=_HEIGHT + 20, text_anchor="middle", fill="#555")
    if not (boxes := boxes_of(plan)):
        return
    across, up = _WIDTH / max(box.stop for box in boxes), _HEIGHT / plan.bytes
    for offset in dict.fromkeys(plan.bytes * tick // _TICKS for tick in range(_TICKS + 1)):
        _add(group, "text", f"{offset:,}", x=-8, y=_HEIGHT - offset * up + 4, text_anchor="end", fill="#555")
    for box in boxes:
        _box(_add(group, "g"), box, across, up)
    if plan.lower_bound < plan.bytes:
        level = _HEIGHT - plan.lower_bound * up
        _add(group, "line", x2=_WIDTH, y1=level, y2=level, stroke="#c22", stroke_dasharray="6 4")


def _box(group: Element, box: Box, across: float, up: float) -> None:
    placed, name = box.placed, box.label
    x, y = box.start * across, _HEIGHT - box.high * up
    width, height = (box.stop - box.start) * across, (box.high - box.low) * up
    facts = f"{name}: {placed.elements:,} {placed.buffer.dtype}, {placed.bytes:,} bytes at {box.low:,}"
    _add(group, "title", f"{facts} ({placed.alloc.span})" if placed.alloc.span else facts)
    rectangle = _add(group, "rect", x=x, y=y, width=width, height=max(height, 0.5))
    _set(rectangle, fill=_FILLS[box.number % len(_FILLS)], fill_opacity=0.8, stroke="#444")
    _set(rectangle, stroke_width=1.5 if placed.at_peak else 0.4)
    room = int((width - 6) / _CHARACTER)
    if height >= _LINE and room >= min(len(name), 3):
        _add(group, "text", shortened(name, room), x=x + 4, y=y + min(height / 2 + 4, _LINE + 2))
