"""Folding long lines for a terminal, which would otherwise break them in the middle of a word.

    +        T.call_extern("int32", "npu_filter_rows", Rows.access_ptr("r",
                 offset=r % 3 * 64, extent=64))
    Y       float32[4, 10]  0.21759 0.14192 0.11035 0.068097 0.07348
                            0.043091 ...

The rest of a line hangs under its last column if that leaves room, or else just past its indentation.
Files and pipes get no folds.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from rich.cells import cell_len, chop_cells
from rich.text import Text

_STEP = 4
#: A diff's line of carets. It is folded with the line that it points at.
_GUIDE = re.compile(r"\?[ ^]*\^")


def fold(text: Text, width: int) -> Text:
    lines = list(text.split(allow_blank=True))
    folded: list[Text] = []
    for line, following in zip(lines, [*lines[1:], Text()], strict=True):
        if not _GUIDE.fullmatch(line.plain):
            guide = following.plain if _GUIDE.fullmatch(following.plain) else ""
            folded += _pieces(line, guide.replace("?", " "), width)
    return Text("\n").join(folded)


def _pieces(line: Text, carets: str, width: int) -> Iterator[Text]:
    hang = _hang(line.plain, width)
    column = 0
    for number, piece in enumerate(line.divide(_cuts(line.plain, width, hang))):
        indent = " " * hang if number else ""
        under, column = carets[column : column + piece.cell_len], column + piece.cell_len
        piece.rstrip()
        yield Text.assemble(indent, piece)
        if under.strip():
            yield Text("?" + (indent + under[: width - len(indent)]).rstrip()[1:])


def _hang(line: str, width: int) -> int:
    most = width * 2 // 3
    indent = len(line) - len(line.lstrip("+- "))
    start, gap, _ = line[indent:].rstrip().rpartition("  ")
    last_column = indent + cell_len(start + gap)
    return last_column if gap and last_column <= most else min(indent + _STEP, most)


def _cuts(line: str, width: int, hang: int) -> Iterator[int]:
    """Where each later piece starts: after a space, unless that would leave most of a row empty."""
    start, room = 0, width
    while True:
        fitting = len(next(iter(chop_cells(line[start : start + room], room)), ""))
        if start + fitting >= len(line):
            return
        space = line.rfind(" ", start + fitting // 3, start + fitting + 1)
        start, room = space + 1 if space >= 0 else start + fitting, width - hang
        yield start
