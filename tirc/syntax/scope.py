"""Names, and what they stand for at one point of a function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from tirc.errors import Span, TircError
from tirc.ir.expr import Buffer, Expr

if TYPE_CHECKING:
    from tirc.ir.graph import Operand


class Scalar(NamedTuple):
    """A name that can be assigned again. It stands for the one element of `buffer`."""

    buffer: Buffer


class Counters(NamedTuple):
    """The variables of several loops under one name, as in `for *i, k in T.grid(...)`."""

    vars: tuple[Expr, ...]


class Thread(NamedTuple):
    """`T.env_thread(tag)`, which has no value until it is launched."""

    tag: str


class ModuleName(NamedTuple):
    """The module's class, or another name for it such as `cls`."""

    name: str


class GraphName(NamedTuple):
    """A tensor, a shape or a tuple of a graph function."""

    operand: Operand


Meaning: TypeAlias = Expr | Buffer | Scalar | Counters | Thread | ModuleName | GraphName


class Scope:
    def __init__(self) -> None:
        self.visible: dict[str, Meaning] = {}
        #: Where each name that has gone out of scope was last bound.
        self.ended: dict[str, Span] = {}
        self._hidden: list[list[tuple[str, Meaning | None, Span]]] = [[]]

    @property
    def depth(self) -> int:
        """0 directly in the function."""
        return len(self._hidden) - 1

    def bind(self, name: str, meaning: Meaning, span: Span) -> None:
        if name in ("True", "False", "None"):
            raise TircError(f"`{name}` cannot be given another meaning", span)
        self._hidden[-1].append((name, self.visible.get(name), span))
        self.visible[name] = meaning

    @contextmanager
    def nested(self) -> Iterator[None]:
        """What is bound inside ends with the `with`."""
        self._hidden.append([])
        yield
        for name, hidden, span in reversed(self._hidden.pop()):
            if hidden is None:
                del self.visible[name]
                self.ended[name] = span
            else:
                self.visible[name] = hidden
