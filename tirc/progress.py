"""What a compilation is doing, for whoever shows it. With nobody watching, a report costs one look-up."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Protocol


class Watcher(Protocol):
    """`stage` is the step under way, and `subject` the function that it has come to, if it says."""

    stage: str
    subject: str

    def busy(self) -> AbstractContextManager[object]: ...


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def busy() -> AbstractContextManager[object]:
    """Around work that prints nothing. Only within it may progress be shown."""
    return nullcontext() if (watcher := _watcher.get()) is None else watcher.busy()


def stage(name: str) -> None:
    if watcher := _watcher.get():
        watcher.stage, watcher.subject = name, ""


def subject(name: str) -> None:
    if watcher := _watcher.get():
        watcher.subject = name
