"""Making any string safe for a terminal, and giving styled text its colours."""

from __future__ import annotations

from io import StringIO
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.text import Text

_TAB = "    "


def visible(text: str) -> str:
    """`text` on one line, with whatever could move the cursor or reorder the line as an escape."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    return _TAB if char == "\t" else ascii(char)[1:-1]


def render(text: Text, colour: bool) -> str:
    """`text` as a string, never wrapped, with the terminal's own 16 colours if `colour` is set."""
    if not colour:
        return text.plain
    from rich.console import Console

    file = StringIO()
    console = Console(file=file, force_terminal=True, color_system="standard", no_color=False)
    for line in text.split(include_separator=True):
        console.print(line, end="", soft_wrap=True)
    return file.getvalue()
