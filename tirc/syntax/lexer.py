"""Text to tokens, with Python's rules for line breaks and indentation.

The whole file may be indented, as a paste from a test is. Tabs and spaces both indent, but a body
must begin with the very characters that indent its header, so that no tab width is guessed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from tirc.errors import Source, Span, TircError, note
from tirc.syntax.tables import END, tables

_CLOSERS: Final = {"(": ")", "[": "]", "{": "}"}


class Node:
    """A token, or a rule of the grammar with the children that it keeps.

    `kind` is the name of the rule or terminal, or the text of a keyword or sign. Only a token has `text`.
    """

    __slots__ = ("args", "depth", "end", "kind", "start", "text")
    __match_args__ = ("kind", "args")

    def __init__(self, kind: str, args: Sequence[Node], text: str, start: int, end: int, depth: int) -> None:
        self.kind = kind
        self.args = args
        self.text = text
        self.start = start
        self.end = end
        self.depth = depth


class Comment(NamedTuple):
    start: int
    text: str
    bracketed: bool  # it stands in the middle of a statement


class Lexer:
    def __init__(self, source: Source, part: Span | None = None) -> None:
        self.source = source
        self._range = (0, len(source.text)) if part is None else (part.start, part.end)
        self.comments: list[Comment] = []
        #: The brackets that are open after the last token.
        self.brackets: list[Node] = []
        self._indents: list[str] = []

    def span(self, token: Node) -> Span:
        return Span(self.source, token.start, token.end)

    def tokens(self) -> Iterator[Node]:
        fixed, brackets, text = tables().fixed, self.brackets, self.source.text
        fresh_line, last = True, 0
        for match in re.compile(tables().pattern).finditer(text, *self._range):
            kind = match.lastgroup or ""
            word = match[kind]
            end = match.end()
            start = end - len(word)
            if kind == "_NEWLINE":
                if "#" in word:
                    self._keep_comments(word, start)
                if not brackets and not fresh_line:
                    fresh_line = True
                    yield Node(kind, (), "", last, last, 0)
                continue
            if kind == "END":
                break
            token = Node(word if word in fixed else kind, (), word, start, end, 0)
            if fresh_line:
                fresh_line = False
                yield from self._indent(token)
            if kind == "FIXED":
                if word in "([{":
                    brackets.append(token)
                elif word in ")]}":
                    self._close(token)
            elif kind == "STRAY" or (kind == "NAME" and not word.isidentifier()):
                raise self._stray(token)
            last = end
            yield token
        if brackets:
            raise TircError(f"this `{brackets[-1].text}` is never closed", self.span(brackets[-1]))
        ending = [] if fresh_line and last else ["_NEWLINE"]
        for kind in (*ending, *["_DEDENT"] * (len(self._indents) - 1), END):
            yield Node(kind, (), "", last, last, 0)

    def _keep_comments(self, gap: str, start: int) -> None:
        for match in re.finditer("#.*", gap):
            self.comments.append(Comment(start + match.start(), match[0].rstrip(), bool(self.brackets)))

    def _indent(self, first: Node) -> Iterator[Node]:
        """The tokens for a line that begins with `first`."""
        text, indents = self.source.text, self._indents
        indent = text[text.rfind("\n", 0, first.start) + 1 : first.start]
        indent = indent.replace("\xa0", " ").rpartition("\f")[2]
        if not indents:
            indents.append(indent)
        elif indent in indents:
            while indents[-1] != indent:
                indents.pop()
                yield Node("_DEDENT", (), "", first.start, first.end, 0)
        elif indent.startswith(indents[-1]):
            indents.append(indent)
            yield Node("_INDENT", (), "", first.start, first.end, 0)
        else:
            mixed = {" ", "\t"} <= set(indent + indents[-1])
            raise TircError(
                "this line's indentation matches no line above it",
                self.span(first),
                hint="indent with tabs or with spaces, not with both" if mixed else None,
            )

    def _close(self, closer: Node) -> None:
        if not self.brackets:
            raise TircError(f"this `{closer.text}` closes nothing", self.span(closer))
        opener = self.brackets.pop()
        if _CLOSERS[opener.text] != closer.text:
            raise TircError(
                f"expected `{_CLOSERS[opener.text]}`, found `{closer.text}`",
                self.span(closer),
                notes=[note(f"to close this `{opener.text}`", self.span(opener))],
            )

    def _stray(self, token: Node) -> TircError:
        from unicodedata import name

        word = token.text
        if word in "\"'":
            return TircError("this string is never closed", self.span(token))
        place = next((i for i, char in enumerate(word) if not f"{'_' * bool(i)}{char}".isidentifier()), 0)
        char, start = word[place], token.start + place
        shown = f"`{char}`" if " " < char <= "~" else f"U+{ord(char):04X} {name(char, '')}".rstrip()
        hints = {"!": "write `not x` or `a != b`", "\\": "a `\\` that continues a line must end it"}
        hints["\x1b"] = "this is a terminal's colour code: save the text without colours"
        return TircError(
            f"unexpected character {shown}",
            Span(self.source, start, start + 1),
            hint=hints.get(char) if char.isascii() else "retype it in ASCII",
        )
