"""A program as highlighted HTML, for notebooks.

The text and the background keep the page's own colours. In JupyterLab the highlights are the theme's
too; elsewhere they are mid-tones that read on both white and black. All styles are inline, since
notebooks drop style sheets.
"""

from __future__ import annotations

from html import escape
from typing import Final

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Name, Number, Operator, String

#: Highlighting takes seconds for a megabyte, and makes it several times larger. The rest is plain.
_MOST_HIGHLIGHTED: Final = 200_000
_COLOURS: Final = {
    Keyword: ("keyword", "#b055d6"),
    Operator.Word: ("keyword", "#b055d6"),
    Name.Decorator: ("meta", "#c4651a"),
    Name.Function: ("def", "#2f7de1"),
    Name.Class: ("def", "#2f7de1"),
    Name.Builtin: ("builtin", "#2f7de1"),
    String: ("string", "#2b8f46"),
    Number: ("number", "#168a9b"),
    Comment: ("comment", "#7d7d7d"),
}
_FRAME: Final = "max-height:40em;overflow:auto;white-space:pre;line-height:1.3"


def to_html(text: str) -> str:
    cut = text.rfind("\n", 0, _MOST_HIGHLIGHTED) + 1
    parts = []
    for _, kind, word in PythonLexer().get_tokens_unprocessed(text[:cut]):
        if colour := next((colour for family, colour in _COLOURS.items() if kind in family), None):
            style = f"color:var(--jp-mirror-editor-{colour[0]}-color,{colour[1]})"
            parts.append(f'<span style="{style}">{escape(word)}</span>')
        else:
            parts.append(escape(word))
    return f'<pre style="{_FRAME}">{"".join(parts)}{escape(text[cut:])}</pre>'
