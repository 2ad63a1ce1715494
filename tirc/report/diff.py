"""Unified diffs that mark the changed words within a line.

    @@ -3,2 +3,2 @@
         for i in range(8):
    -        B[i] = A[i + 0] * 2
    ?                   ^^^
    +        B[i] = A[i] * 2

In colour the words are highlighted, and the `?` lines are left out. Words are compared only between
lines that resemble each other, whatever their indentation, since passes often change just that.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from tirc.report.matching import Matcher
from tirc.report.text import visible

_CONTEXT = 3  # unchanged lines around a change
_ALIKE = 0.5  # the share of their words that two lines need in common
_MOST_PAIRS = 2_500  # of lines to weigh against each other; longer changes are cut in halves
_PIECE = 1_024  # characters that are compared at once, to skip what is equal
_WORD = re.compile(r"\w+(?:\.\d\w*)?|\S")


class _Line:
    """A removed or added line, and the ranges of its characters that changed."""

    def __init__(self, text: str) -> None:
        self.text = visible(text)
        self.spans = [match.span() for match in _WORD.finditer(self.text)]
        self.words = [self.text[start:end] for start, end in self.spans]
        self.counts = Counter(self.words)
        self.marks: list[tuple[int, int]] = []

    def mark(self, first: int, stop: int) -> None:
        """Marks `words[first:stop]`."""
        if first < stop:
            self.marks.append((self.spans[first][0], self.spans[stop - 1][1]))

    def guide(self) -> str:
        """Carets under the marks."""
        parts, position = [], 0
        for start, end in self.marks:
            parts += [" " * cell_len(self.text[position:start]), "^" * cell_len(self.text[start:end])]
            position = end
        return "".join(parts)


def show_diff(old: str, new: str, old_name: str, new_name: str, *, guides: bool) -> Text:
    """What turns `old` into `new`; empty if they are equal. `guides` adds the `?` lines."""
    text = Text()
    if old == new:
        return text
    text.append(f"--- {visible(old_name)}\n+++ {visible(new_name)}\n", "bold")
    skipped, old, new = _trimmed(old, new)
    before, after = _lines(old), _lines(new)
    for hunk in Matcher(before, after).get_grouped_opcodes(_CONTEXT):
        old_range = _range(skipped + hunk[0][1], skipped + hunk[-1][2])
        new_range = _range(skipped + hunk[0][3], skipped + hunk[-1][4])
        text.append(f"@@ -{old_range} +{new_range} @@\n", "cyan")
        for tag, old_start, old_stop, new_start, new_stop in hunk:
            if tag == "equal":
                text.append("".join(f" {visible(line)}\n" for line in before[old_start:old_stop]))
                continue
            removed = [_Line(line) for line in before[old_start:old_stop]]
            added = [_Line(line) for line in after[new_start:new_stop]]
            for pair in _pairs(removed, added):
                _mark_words(*pair)
            _append(text, "-", removed, "red", guides)
            _append(text, "+", added, "green", guides)
    return text


def _trimmed(old: str, new: str) -> tuple[int, str, str]:
    """The number of lines left out in front, and the texts without most of what both begin and end with."""
    head = tail = 0
    while len(piece := old[head : head + _PIECE]) == _PIECE and new.startswith(piece, head):
        head += _PIECE
    room = min(len(old), len(new)) - head - _PIECE  # what may yet belong to the beginning is left alone
    while tail + _PIECE <= room and new.endswith(old[-tail - _PIECE : len(old) - tail], 0, len(new) - tail):
        tail += _PIECE
    stop = len(old) - tail
    for _ in range(_CONTEXT + 2):
        head = old.rfind("\n", 0, max(head - 1, 0)) + 1
        stop = old.find("\n", stop) + 1 or len(old)
    return old.count("\n", 0, head), old[head:stop], new[head : stop + len(new) - len(old)]


def _lines(text: str) -> list[str]:
    *lines, unfinished = text.split("\n")
    return [*lines, unfinished, "\\ No newline at end of file"] if unfinished else lines


def _range(start: int, stop: int) -> str:
    return f"{start + 1 if stop > start else start},{stop - start}"


def _append(text: Text, sign: str, lines: Sequence[_Line], colour: str, guides: bool) -> None:
    for line in lines:
        offset = len(text) + len(sign)
        text.append(f"{sign}{line.text}", colour).append("\n")
        for start, end in line.marks:
            text.stylize("bold reverse", offset + start, offset + end)
        if guides and line.marks:
            text.append(f"?{line.guide()}\n")


def _likeness(old: _Line, new: _Line) -> float:
    """The share of their words that the lines have in common, or 0 if that is too little."""
    share = 2 * (old.counts & new.counts).total() / max(len(old.words) + len(new.words), 1)
    return share if share >= _ALIKE else 0.0


def _pairs(old: Sequence[_Line], new: Sequence[_Line]) -> Iterator[tuple[_Line, _Line]]:
    """Pairs lines in order, for the greatest sum of likenesses."""
    if len(old) * len(new) > _MOST_PAIRS:
        yield from _pairs(old[: len(old) // 2], new[: len(new) // 2])
        yield from _pairs(old[len(old) // 2 :], new[len(new) // 2 :])
        return
    best = [[0.0] * (len(new) + 1) for _ in range(len(old) + 1)]  # for old[i:] and new[j:]
    for i in reversed(range(len(old))):
        for j in reversed(range(len(new))):
            best[i][j] = max(best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + _likeness(old[i], new[j]))
    i = j = 0
    while best[i][j]:
        if best[i][j] == best[i + 1][j]:
            i += 1
        elif best[i][j] == best[i][j + 1]:
            j += 1
        else:
            yield old[i], new[j]
            i, j = i + 1, j + 1


def _mark_words(old: _Line, new: _Line) -> None:
    for tag, old_start, old_stop, new_start, new_stop in Matcher(old.words, new.words).get_opcodes():
        if tag != "equal":
            old.mark(old_start, old_stop)
            new.mark(new_start, new_stop)
