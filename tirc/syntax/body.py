"""A function's body while it is being read.

`with T.attr(...):` and a bare `T.attr(...)` differ only in where they end. Each opens a frame that
takes the statements after it, until the enclosing `with`, loop or branch closes it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Final, TypeAlias

from tirc.errors import Span, TircError
from tirc.ir.expr import Buffer, Expr, Var
from tirc.ir.stmt import AttrValue, Axis, Body, Region, Stmt

#: How deep loops, blocks and branches may nest. Each `elif` counts as one more.
MAX_NESTING: Final = 1_000

Close: TypeAlias = Callable[[Body], Iterable[Stmt]]


def too_many_statements(span: Span) -> TircError:
    message = f"statements are nested more than {MAX_NESTING:,} deep, the most that tirc reads"
    return TircError(message, span, hint="move the inner part to a function of its own")


class Frames:
    """The statements read so far, in each body that is still open."""

    def __init__(self) -> None:
        self.current: list[Stmt] = []
        self._outer: list[tuple[list[Stmt], Close]] = []

    @property
    def depth(self) -> int:
        return len(self._outer)

    def open(self, span: Span, close: Close) -> None:
        """Begins a body. `close` later gives the statements that stand for it in the enclosing one."""
        if self.depth >= MAX_NESTING:
            raise too_many_statements(span)
        self._outer.append((self.current, close))
        self.current = []

    def close_to(self, depth: int) -> None:
        while self.depth > depth:
            body = tuple(self.current)
            self.current, close = self._outer.pop()
            self.current += close(body)


class Header:
    """What a block, or the function as the implicit root block, has declared so far."""

    def __init__(self, body: list[Stmt], depth: int) -> None:
        self.body = body
        #: The depth of the scope directly inside the block.
        self.depth = depth
        self.axes: list[Axis] = []
        self.where: Expr | None = None
        self.regions: dict[str, tuple[Region, ...]] = {}
        self.attrs: dict[str, AttrValue] = {}
        #: Allocations written deeper down, which belong at the head of the block.
        self.hoisted: list[Stmt] = []
        #: The statement of the block that declares each of these.
        self.declared: dict[Var | Buffer, Stmt] = {}
