"""Diagnostics as a terminal shows them.

    scan.tir:5:5: error: loop t cannot run in parallel
      5 |     for t in T.parallel(8):
        |     ^^^^^^^^^^^^^^^^^^^^^^^
    scan.tir:6:20: note: iteration t=1 reads S[1], which iteration t=0 writes
      6 |         S[t + 1] = S[t] + X[t]
        |                    ^^^^
    help: use range

The layout does not depend on the terminal's size, so it can be kept in a golden test.
"""

from __future__ import annotations

from rich.cells import cell_len
from rich.text import Text

from tirc.errors import Diagnostic, Span
from tirc.report.text import visible

_COLOURS = {"error": "bold red", "remark": "bold magenta", "note": "bold cyan"}
_WINDOW = 120  # the most characters shown of a source line
_LEAD = 30  # the least of them before the span
_CUT = "..."


def show_diagnostic(diagnostic: Diagnostic) -> Text:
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
        text += _excerpt(diagnostic.span, colour)
    for note in diagnostic.notes:
        text += show_diagnostic(note)
    if diagnostic.hint:
        text += Text.assemble(("help: ", "bold green"), visible(diagnostic.hint), "\n")
    return text


def _excerpt(span: Span, colour: str) -> Text:
    """The first line of `span`, underlined."""
    before, marked, after = map(visible, _window(*_split_line(span)))
    number = f"  {span.line}"
    return Text.assemble(
        (f"{number} |", "blue"),
        f" {before}{marked}{after}".rstrip(),
        (f"\n{' ' * len(number)} | ", "blue"),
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


def _window(before: str, marked: str, after: str) -> tuple[str, str, str]:
    """Cuts a long line down to the start of the span and what is around it."""
    lead = max(_LEAD, _WINDOW - len(marked) - min(len(after), _LEAD))
    if len(before) > lead + len(_CUT) and len(before) + len(marked) + len(after) > _WINDOW:
        before = _CUT + before[-lead:]
    room = _WINDOW + len(_CUT) - len(before)
    if len(marked) + len(after) <= room + len(_CUT):
        return before, marked, after
    return before, marked[:room], after[: max(room - len(marked), 0)] + _CUT
