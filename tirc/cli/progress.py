"""One line on a terminal that says what a long compilation is doing. It leaves nothing behind.

It does not hide the cursor, as rich's displays do, because Ctrl-C may end the process at any moment.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Final

from tirc.cli.streams import stderr

#: In seconds. Anything quicker than `DELAY` shows no line.
DELAY: Final = 0.7
_INTERVAL: Final = 0.1
_ERASE: Final = "\r\x1b[K"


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
                stderr.write(f"{_ERASE}{self._text(seconds)}")
                is_shown = True
        if is_shown:
            stderr.write(_ERASE)

    def _text(self, seconds: float) -> str:
        """In ASCII and within the width, since a line that wraps could not be erased."""
        words = f"compiling, {seconds:.1f} s: {self.stage} {self.subject}".rstrip()
        return words.encode("unicode_escape").decode()[: (stderr.width or 40) - 1]
