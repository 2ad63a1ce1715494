"""What the search works on: a case, and a kind of edit that can be made at many places of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

_Site = TypeVar("_Site")
_Result = TypeVar("_Result")


class Case(NamedTuple):
    program: str
    schedule: str | None = None

    @property
    def lines(self) -> int:
        return len(self.program.splitlines()) + len((self.schedule or "").splitlines())


class Edits(NamedTuple, Generic[_Site, _Result]):
    """`apply` makes the edit at some of `sites`. What it gives need not be a right program."""

    sites: Sequence[_Site]
    apply: Callable[[Sequence[_Site]], _Result]
    #: Whether many sites at once are worth a try.
    in_bulk: bool = True
