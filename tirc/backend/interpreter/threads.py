"""Threads that meet at barriers. Each is a generator that yields when it reaches one."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import TypeAlias

#: How a piece of translated code ends: by running to its end, with "break" or "continue", or with the
#: function's result in a tuple.
Signal: TypeAlias = str | tuple[object] | None
Thread: TypeAlias = Generator[None, None, Signal]


def lockstep(threads: Sequence[Thread]) -> Thread:
    """Runs the iterations of a thread loop in order up to each barrier, and waits there for outer threads."""
    while True:
        waiting: list[Thread] = []
        for thread in threads:
            try:
                next(thread)
            except StopIteration as end:
                signal: Signal = end.value
                if isinstance(signal, tuple):
                    return signal
                if signal == "break":
                    break
            else:
                waiting.append(thread)
        if not waiting:
            return None
        threads = waiting
        yield


def finish(thread: Thread) -> Signal:
    """Runs a thread that has no others to wait for."""
    try:
        while True:
            next(thread)
    except StopIteration as end:
        signal: Signal = end.value
        return signal
