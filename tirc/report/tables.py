"""Columns of plain figures, laid out the same on every terminal."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len
from rich.text import Text

from tirc.report.text import visible


def show_table(heading: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> Text:
    """`align` has a "<" or a ">" for each column."""
    cells = [[visible(cell) for cell in row] for row in (heading, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    text = Text()
    for row in cells:
        line = "  ".join(_pad(*column) for column in zip(row, widths, align, strict=True))
        text.append(f"{line.rstrip()}\n", "bold" if row is cells[0] else "")
    return text


def _pad(cell: str, width: int, side: str) -> str:
    padding = " " * (width - cell_len(cell))
    return cell + padding if side == "<" else padding + cell


def show_timings(timings: Sequence[tuple[str, float]]) -> Text:
    """The seconds that each named step took, in order."""
    total = sum(seconds for _, seconds in timings)
    rows = [
        (name, f"{seconds * 1e3:.2f}", f"{seconds / total:.0%}" if total else "")
        for name, seconds in (*timings, ("total", total))
    ]
    return show_table(("step", "ms", "share"), rows, "<>>")


def duration(seconds: float) -> str:
    """`seconds` to three digits, in the unit that suits it."""
    for unit, scale in (("ns", 1e9), ("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"
