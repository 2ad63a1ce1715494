"""Diagnostics as a terminal shows them.

    scan.tir:5:5: error: loop t cannot run in parallel
      5 |     for t in T.parallel(8):
        |     ^^^^^^^^^^^^^^^^^^^^^^^
    scan.tir:6:20: note: iteration t=1 reads S[1], which iteration t=0 writes
      6 |         S[t + 1] = S[t] + X[t]
        |                    ^^^^
    help: use range

A long source line is cut down: to fit a terminal, or else always alike, so that a golden test can keep it.
"""

from __future__ import annotations

from rich.cells import cell_len
from rich.text import Text

from tirc.errors import Diagnostic, Span
from tirc.report.text import visible

_COLOURS = {"error": "bold red", "remark": "bold magenta", "note": "bold cyan"}
_WINDOW = 120  # the most characters shown of a source line, away from a terminal
_CUT = "..."


def show_diagnostic(diagnostic: Diagnostic, width: int | None = None) -> Text:
    colour = _COLOURS[diagnostic.severity]
    is_note = diagnostic.severity == "note"
    place = f"{diagnostic.span}: " if diagnostic.span else "" if is_note else "tirc: "
    text = Text.assemble(
        (visible(place), "bold"),
        (f"{diagnostic.severity}: ", colour),
        (visible(diagnostic.message), "" if is_note else "bold"),
        "\n",
    )
    if diagnostic.span and diagnostic.span.source.text.strip():
        text += _excerpt(diagnostic.span, colour, width)
    for note in diagnostic.notes:
        text += show_diagnostic(note, width)
    if diagnostic.hint:
        text += Text.assemble(("help: ", "bold green"), visible(diagnostic.hint), "\n")
    return text


def _excerpt(span: Span, colour: str, width: int | None) -> Text:
    """The first line of `span`, underlined."""
    number = f"  {span.line}"
    if width is None:
        before, marked, after = map(visible, _window(*_split_line(span), _WINDOW))
    else:
        before, marked, after = _fitted(*_split_line(span), width - len(f"{number} | "))
    return Text.assemble(
        (f"{number} |", "dim"),
        f" {before}{marked}{after}".rstrip(),
        (f"\n{' ' * len(number)} | ", "dim"),
        " " * cell_len(before),
        ("^" * max(cell_len(marked.rstrip()), 1), colour),
        "\n",
    )


def _split_line(span: Span) -> tuple[str, str, str]:
    """The line on which `span` starts: what is before the span, in it, and after it."""
    text = span.source.text
    before = text[text.rfind("\n", 0, span.start) + 1 : span.start]
    end = text.find("\n", span.start)
    rest = text[span.start : end if end >= 0 else None]
    length = span.end - span.start
    return before, rest[:length], rest[length:]


def _fitted(before: str, marked: str, after: str, cells: int) -> tuple[str, str, str]:
    """The widest window that takes at most `cells`. Escapes and wide characters take several each."""
    size = cells
    while True:
        first, second, third = map(visible, _window(before, marked, after, size))
        if cell_len(first + second + third) <= cells or size <= len(_CUT):
            return first, second, third
        size -= len(_CUT)


def _window(before: str, marked: str, after: str, size: int) -> tuple[str, str, str]:
    """Cuts a long line down to the start of the span and what is around it."""
    least = size // 4  # characters before the span
    lead = max(least, size - len(marked) - min(len(after), least))
    if len(before) > lead + len(_CUT) and len(before) + len(marked) + len(after) > size:
        before = _CUT + before[len(before) - lead :]
    room = size + len(_CUT) - len(before)
    if len(marked) + len(after) <= room + len(_CUT):
        return before, marked, after
    return before, marked[:room], after[: max(room - len(marked), 0)] + _CUT
