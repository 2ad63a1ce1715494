"""One line on a terminal that says what a long compilation is doing. It leaves nothing behind.

It does not hide the cursor, as rich's displays do, because Ctrl-C may end the process at any moment.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import Final

#: In seconds. Anything quicker than `DELAY` shows no line.
DELAY: Final = 0.7
_INTERVAL: Final = 0.1
_UNKNOWN_WIDTH: Final = 40
_ERASE: Final = "\r\x1b[K"


def on_terminal() -> ProgressLine | None:
    """A line for standard error, if that is a terminal which can erase one."""
    with suppress(AttributeError, ValueError):  # a program may have replaced or closed the stream
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return ProgressLine()
    return None


def _write(text: str) -> None:
    with suppress(OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _columns() -> int:
    with suppress(OSError, ValueError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or _UNKNOWN_WIDTH
    return _UNKNOWN_WIDTH


class ProgressLine:
    def __init__(self) -> None:
        self.stage = self.subject = ""
        self._spent = 0.0
        self._is_busy = False

    @contextmanager
    def busy(self) -> Iterator[None]:
        if self._is_busy:
            yield
            return
        done, start = threading.Event(), perf_counter() - self._spent
        drawing = threading.Thread(target=self._draw, args=(done, start), daemon=True)
        self._is_busy = True
        drawing.start()
        try:
            yield
        finally:
            done.set()
            drawing.join()
            self._is_busy, self._spent = False, perf_counter() - start

    def _draw(self, done: threading.Event, start: float) -> None:
        is_shown = False
        while not done.wait(_INTERVAL):
            if (seconds := perf_counter() - start) >= DELAY:
                _write(f"{_ERASE}{self._text(seconds)}")
                is_shown = True
        if is_shown:
            _write(_ERASE)

    def _text(self, seconds: float) -> str:
        """In ASCII and within the width, since a line that wraps could not be erased."""
        words = f"compiling, {seconds:.1f} s: {self.stage} {self.subject}".rstrip()
        return words.encode("unicode_escape").decode()[: _columns() - 1]
