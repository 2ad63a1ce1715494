"""Source spans and diagnostics, as data. `tirc.report` renders them for a terminal."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import Literal, NamedTuple

Severity = Literal["error", "remark", "note"]


class Source:
    """The text of one input, with line ends as "\\n", and the name that diagnostics give it."""

    __slots__ = ("_breaks", "name", "text")

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._breaks: list[int] | None = None

    def line_at(self, position: int) -> int:
        if self._breaks is None:
            self._breaks = [match.start() for match in re.finditer("\n", self.text)]
        return bisect_left(self._breaks, position) + 1


class Span(NamedTuple):
    """The characters `source.text[start:end]`."""

    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return self.source.line_at(self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"


class Diagnostic(NamedTuple):
    """One message. Its notes point at other places, and its hint says what to do."""

    severity: Severity
    message: str
    span: Span | None = None
    notes: tuple[Diagnostic, ...] = ()
    hint: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.span or 'tirc'}: {self.severity}: {self.message}", *map(str, self.notes)]
        return "\n".join([*lines, f"help: {self.hint}"] if self.hint else lines)


def note(message: str, span: Span | None = None) -> Diagnostic:
    return Diagnostic("note", message, span)


class TircError(Exception):
    """The input is wrong. Any other exception that leaves tirc is a bug in tirc."""

    def __init__(
        self,
        message: str,
        span: Span | None = None,
        *,
        notes: Iterable[Diagnostic] = (),
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic("error", message, span, tuple(notes), hint)

    @staticmethod
    def of(error: Diagnostic) -> TircError:
        return TircError(error.message, error.span, notes=error.notes, hint=error.hint)

    def __str__(self) -> str:
        return str(self.diagnostic)


def cannot(action: str, path: str, error: Exception) -> TircError:
    """The error "cannot `action` `path`", with the system's reason."""
    reason = getattr(error, "strerror", None) or str(error)
    return TircError(f"cannot {action} {path}: {reason[:1].lower()}{reason[1:]}")


def suggest(name: str, known: Iterable[str]) -> str | None:
    """A hint that names the nearest of `known`, if one is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, list(known), n=1)
    return f"did you mean {nearest[0]}?" if nearest else None
