"""Edits of text: a schedule's steps and numbers, and the lines of a file that cannot be read as a program."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tirc.driver.reduce.edits import Edits
from tirc.errors import Source, TircError
from tirc.schedule.script.replay import Script

_Span = tuple[int, int]


def _replacing(text: str, spans: Sequence[_Span], new: str = "") -> Edits[_Span, str]:
    def apply(chosen: Sequence[_Span]) -> str:
        parts, done = list[str](), 0
        for start, end in sorted(chosen):
            parts += text[done:start], new
            done = end
        return "".join(parts) + text[done:]

    return Edits(spans, apply)


def lines(text: str) -> Edits[_Span, str]:
    return _replacing(text, [match.span() for match in re.finditer(r".*\n|.+", text)])


def steps(text: str) -> Edits[_Span, str]:
    """Whole steps, however many lines each takes. The last comes first, since nothing uses its names."""
    try:
        script = Script(Source("<schedule>", text))
    except TircError:
        return lines(text)
    spans = [script.span(line) for line in script.lines]
    ends = {text.rfind("\n", 0, it.start) + 1: text.find("\n", it.end) + 1 or len(text) for it in spans}
    return _replacing(text, list(ends.items())[::-1])


def factors(text: str) -> Edits[_Span, str]:
    """The numbers in a schedule's lists become 2."""
    numbers = re.finditer(r"(?<=[\[ ])(?:[3-9]|[1-9][0-9]+)(?=[,\]])", text)
    return _replacing(text, [match.span() for match in numbers], "2")


def wide_literals(text: str) -> Edits[None, str]:
    """`T.int64(3)` becomes `3`."""
    return Edits([None], lambda _: re.sub(r"T\.int64\((-?[0-9]{1,9})\)", r"\1", text))
