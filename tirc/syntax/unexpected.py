"""The words for a syntax error: what was expected, or which Python form is outside the language."""

from __future__ import annotations

from typing import Final

from tirc.errors import TircError, note
from tirc.syntax.lexer import Lexer, Node
from tirc.syntax.spellings import METAPROGRAMMING
from tirc.syntax.tables import END, Action, tables

_WORDS: Final = {
    "NAME": "a name",
    "_NEWLINE": "the end of the line",
    "_INDENT": "an indented body",
    "_DEDENT": "the end of the body",
    END: "the end of the file",
}
_PYTHON_STATEMENTS: Final = frozenset(
    {"try", "except", "finally", "raise", "del", "global", "nonlocal", "yield", "async", "await", "match"}
)
#: Worth naming in a message, likeliest first. Operators are not: one can follow any value.
_LANDMARKS: Final = ("_INDENT", "NAME", "in", "else", ":", "import", "def", "class", ",", ")", "]", "}")


def unexpected(lexer: Lexer, token: Node, states: list[dict[str, Action]], nodes: list[Node]) -> TircError:
    """The error for `token`, which the last of `states` refused after reading `nodes`."""
    span, brackets = lexer.span(token), [each for each in lexer.brackets if each is not token]
    line = lexer.source.text[span.start - span.column + 1 : token.end].split()
    first_word = line[0].rstrip(":") if line else ""
    if not brackets and first_word in _PYTHON_STATEMENTS:
        return TircError(f"Python's `{first_word}` is not part of TensorIR", span, hint=METAPROGRAMMING)
    if brackets and token.kind == "for" and len(line) > 1:
        return TircError("a comprehension is Python metaprogramming", span, hint=METAPROGRAMMING)
    if first_word == "def" and brackets and token.kind in ("=", "*", "**"):
        return TircError("a parameter cannot have a default value or a `*`", span, hint="list each one")
    if token.kind == "_INDENT":
        return TircError("this line is indented, but the line above opens no body", span)

    def accepts(kind: str) -> bool:
        return _accepts(states, kind)

    if accepts("for") and accepts("NUMBER"):
        expected = ["a statement"]
    elif accepts("NUMBER") and not accepts("_INDENT"):
        expected = ["a value"]
    elif accepts("_NEWLINE") and not accepts("_INDENT"):
        expected = [_WORDS["_NEWLINE"]]
    else:
        kinds = [kind for kind in _LANDMARKS if accepts(kind)] or [kind for kind in "(=" if accepts(kind)]
        expected = [_WORDS.get(kind, f"`{kind}`") for kind in kinds[:3]] or ["something else"]
    found = f"`{token.text[:40]}`" if token.text else _WORDS[token.kind]
    notes = []
    if brackets and lexer.span(brackets[-1]).line < span.line:
        notes.append(note(f"this `{brackets[-1].text}` is still open", lexer.span(brackets[-1])))
    hint = _hint(token, nodes[-1] if nodes else None, expected)
    return TircError(f"expected {' or '.join(expected)}, found {found}", span, notes=notes, hint=hint)


def _hint(token: Node, previous: Node | None, expected: list[str]) -> str | None:
    if previous is not None and previous.kind == token.kind and token.kind in ("&", "|"):
        return "write `and` or `or`"
    if token.kind == "=" and "`:`" in expected:
        return "compare with `==`"
    if token.kind == "in" or token.text == "is":
        return "compare with `==`, and join comparisons with `or`"
    if token.text.isidentifier() and token.kind != "NAME" and "a name" in expected:
        return f"`{token.text}` is a keyword: choose another name"
    if token.kind == "NUMBER" and "a name" in expected:
        return "a name cannot start with a digit; for a model from TVM, rename such weights before the import"
    return None


def _accepts(states: list[dict[str, Action]], kind: str) -> bool:
    """Whether a token of `kind` could come next. LALR reduces on more tokens than it goes on to shift."""
    stack = list(states)
    while (action := stack[-1].get(kind)) is not None:
        if isinstance(action, int):
            return True
        symbol, size = (action, 1) if isinstance(action, str) else (action[0], action[2])
        del stack[-size:]
        target = stack[-1][symbol]
        assert isinstance(target, int)
        stack.append(tables().states[target])
    return False
