"""Diagnostics for other programs to read: JSON lines, and the workflow commands of GitHub Actions.

    {"severity": "error", "message": "unknown name `B`", "file": "a.tir", "line": 4, "column": 12, ...}
    ::error file=a.tir,line=4,endLine=4,col=12,endColumn=13::unknown name `B`

Each diagnostic is one line, whatever its text holds. Users' scripts rely on the shapes, which
docs/ci.md defines: they may grow but must not change.
"""

from __future__ import annotations

import json
import os
import re
from hashlib import sha256
from typing import NamedTuple, TypeAlias

from tirc.errors import Diagnostic, Span
from tirc.report.text import visible

_Json: TypeAlias = "dict[str, str | int | list[_Json] | None]"

_COMMANDS = {"error": "error", "remark": "notice", "note": "notice"}
_IN_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_DATA | str.maketrans({":": "%3A", ",": "%2C"})
#: What GitHub's runner obeys in a log: a command that starts a line, or its older form anywhere.
_OBEYED = re.compile(r"^[^\S\n]*::|##\[", re.MULTILINE)


class _Place(NamedTuple):
    """Lines and columns count characters from 1. The end is just past the last character."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int

    @staticmethod
    def of(span: Span) -> _Place:
        end = span._replace(start=span.start + len(span.text.rstrip()))
        return _Place(span.source.name, span.line, span.column, end.line, end.column)


class JsonLines:
    """Every line is an object with the same keys."""

    def diagnostic(self, diagnostic: Diagnostic) -> str:
        return json.dumps(_object(diagnostic)) + "\n"

    def other(self, text: str) -> str:
        """What is not a diagnostic, such as a diff or a table of timings."""
        return json.dumps(_object(Diagnostic("note", text.removesuffix("\n"))) | {"severity": "info"}) + "\n"


def _object(diagnostic: Diagnostic) -> _Json:
    place = _Place.of(diagnostic.span)._asdict() if diagnostic.span else dict.fromkeys(_Place._fields)
    return {
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        **place,
        "hint": diagnostic.hint,
        "notes": [_object(note) for note in diagnostic.notes],
    }


class Github:
    """A diagnostic becomes an annotation on its line. Its notes and its hint follow in the message."""

    def diagnostic(self, diagnostic: Diagnostic) -> str:
        span, text = diagnostic.span, diagnostic.message
        properties: dict[str, str | int] = {"title": "tirc"}
        if span and os.path.isfile(span.source.name):  # standard input has no line to annotate
            place = _Place.of(span)
            properties |= {
                "file": os.path.normpath(place.file),
                "line": place.line,
                "endLine": place.end_line,
            }
            if place.line == place.end_line:  # GitHub takes columns only within one line
                properties |= {"col": place.column, "endColumn": place.end_column}
        elif span:
            text = f"{span}: {text}"
        listed = ",".join(f"{key}={str(value).translate(_IN_PROPERTY)}" for key, value in properties.items())
        notes = [str(note).removeprefix("tirc: ") for note in diagnostic.notes]
        hints = [f"help: {diagnostic.hint}"] if diagnostic.hint else []
        message = "\n".join(map(visible, "\n".join([text, *notes, *hints]).split("\n")))
        return f"::{_COMMANDS[diagnostic.severity]} {listed}::{message.translate(_IN_DATA)}\n"

    def other(self, text: str) -> str:
        """It goes to the log as it is. Commands are switched off around text that could pass for one."""
        if not _OBEYED.search(text):
            return text
        token = sha256(text.encode(errors="backslashreplace")).hexdigest()  # the text cannot hold it
        return f"::stop-commands::{token}\n{text.rstrip()}\n::{token}::\n"


FORMS: dict[str, JsonLines | Github] = {"json": JsonLines(), "github": Github()}
