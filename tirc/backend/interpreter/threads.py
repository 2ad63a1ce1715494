"""Threads that meet at barriers. Each is a generator that yields when it reaches one.

One that stands for a whole loop of threads yields their number.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Final, TypeAlias

from tirc.errors import Span, TircError

#: Each holds its variables while it waits.
MAX_WAITING_THREADS: Final = 65_536

#: How a piece of translated code ends: by running to its end, with "break" or "continue", or with the
#: function's result in a tuple.
Signal: TypeAlias = str | tuple[object] | None
Thread: TypeAlias = Generator[int | None, None, Signal]


def lockstep(threads: Iterable[Thread], span: Span | None) -> Thread:
    """Runs the iterations of a thread loop in order up to each barrier, and waits there for outer threads."""
    while True:
        waiting: list[Thread] = []
        count = 0
        for thread in threads:
            try:
                count += next(thread) or 1
            except StopIteration as end:
                signal: Signal = end.value
                if isinstance(signal, tuple):
                    return signal
                if signal == "break":
                    break
            else:
                waiting.append(thread)
            if count > MAX_WAITING_THREADS:
                message = f"more than {MAX_WAITING_THREADS:,} threads of this loop wait at one barrier"
                raise TircError(message, span, hint="bind the outer part of the loop to blockIdx")
        if not waiting:
            return None
        threads = waiting
        yield count


def finish(thread: Thread) -> Signal:
    """Runs a thread that has no others to wait for."""
    try:
        while True:
            next(thread)
    except StopIteration as end:
        signal: Signal = end.value
        return signal
