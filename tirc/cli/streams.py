"""Standard output and standard error. Everything that tirc prints goes through here.

A reader that leaves early, as `head` does, only loses the rest: the command ends quietly, with the
status that it would have had anyway. `--diagnostics` changes the form of all that goes to standard error.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Literal, TextIO

from tirc.driver.files import explaining
from tirc.errors import Diagnostic, TircError

if TYPE_CHECKING:
    from rich.text import Text

    from tirc.report.machine import Github, JsonLines

_NARROWEST = 40  # columns; a terminal with fewer wraps lines itself


class Stream:
    def __init__(self, name: Literal["stdout", "stderr"]) -> None:
        self._name = name

    @property
    def _file(self) -> TextIO | None:
        file: TextIO | None = getattr(sys, self._name)  # golden tests replace it
        return file

    @property
    def is_terminal(self) -> bool:
        return self._file is not None and self._file.isatty()

    @property
    def colour(self) -> bool:
        return self.is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    @property
    def width(self) -> int | None:
        """The columns of a terminal. What goes to a file or a pipe never depends on a size."""
        if self._file is None or not self.is_terminal:
            return None
        try:
            columns = os.get_terminal_size(self._file.fileno()).columns
        except OSError:
            return None
        return columns if columns >= _NARROWEST else None

    def write(self, text: str) -> None:
        """Files and pipes get UTF-8, which is what tirc reads. A terminal gets escapes for what it lacks."""
        if (file := self._file) is None:
            raise TircError("cannot write standard output: it is closed")
        data = memoryview(text.encode(file.encoding if file.isatty() else "utf-8", "backslashreplace"))
        with explaining("write", "standard output"), suppress(BrokenPipeError):
            try:
                file.flush()
                while data:  # under `python -u`, a write may be partial
                    data = data[file.buffer.write(data) :]
                file.buffer.flush()
            except OSError:
                # Python flushes again as it exits, and would complain.
                os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
                raise

    def line(self, text: str) -> None:
        """Writes one line that may hold users' text."""
        from tirc.report.text import visible

        if len(line := visible(text)) > (self.width or len(line)):
            from rich.text import Text

            self.show(Text(f"{line}\n"))
        else:
            self.write(f"{line}\n")

    def show(self, text: Text) -> None:
        self.write(self.render(text))

    def render(self, text: Text) -> str:
        from tirc.report.folding import fold
        from tirc.report.text import render

        return render(fold(text, width) if (width := self.width) else text, self.colour)

    def show_diff(self, old: str, new: str, old_name: str, new_name: str) -> None:
        from tirc.report.diff import show_diff

        self.show(show_diff(old, new, old_name, new_name, guides=not self.colour))


class _Messages(Stream):
    _form: JsonLines | Github | None = None  # None for text

    @contextmanager
    def in_form(self, name: str) -> Iterator[None]:
        """Writes in this form of `--diagnostics` for the length of one command."""
        outside, self._form = self._form, None
        if name != "text":
            from tirc.report.machine import FORMS

            self._form = FORMS.get(name)  # click refuses any other name
        try:
            yield
        finally:
            self._form = outside

    @property
    def is_terminal(self) -> bool:
        return self._form is None and super().is_terminal

    def write(self, text: str) -> None:
        if text:
            self._write(self._form.other(text) if self._form else text)

    def report(self, *diagnostics: Diagnostic) -> None:
        for diagnostic in diagnostics:
            if self._form:
                self._write(self._form.diagnostic(diagnostic))
            else:
                from tirc.report.diagnostics import show_diagnostic

                self.show(show_diagnostic(diagnostic, self.width))

    def _write(self, text: str) -> None:
        with suppress(TircError):  # there is nowhere left to say so
            super().write(text)


stdout = Stream("stdout")
stderr = _Messages("stderr")
