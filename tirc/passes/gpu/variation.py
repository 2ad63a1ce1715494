"""What may differ from one thread to the next. It follows names, and never looks at an index."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Final

from tirc.analysis.access import Accesses
from tirc.ir import (
    Alloc,
    Body,
    Buffer,
    BufferUse,
    Call,
    Callee,
    Expr,
    For,
    Jump,
    Let,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from tirc.ir.shuffles import is_shuffle
from tirc.ir.walk import subexprs


class Variation:
    """Whatever in `body` depends on the `seeds`, by its values or by the way to it.

    A storage that `is_copied` counts as one for each thread: if one write to it varies, then so do all
    its reads and writes. Any other storage gives the same value to all who read the same element.
    """

    def __init__(
        self,
        accesses: Accesses,
        body: Body,
        seeds: Iterable[Var | Buffer],
        is_copied: Callable[[Buffer], bool],
    ) -> None:
        self.names: Final = set(seeds)
        #: The statements that write, and that vary.
        self.writes: Final[set[Stmt]] = set()
        self._places, self._targets, self._is_copied = accesses.places, accesses.targets, is_copied
        self._left_apart: set[Stmt] = set()  # loops that threads leave at different times
        known = -1
        while known < (known := len(self.names) + len(self._left_apart)):
            self._visit(body, False, None)

    def touches(self, stmt: Stmt) -> bool:
        """Whether the statement itself varies: what it writes, or the way that it takes."""
        return stmt in self.writes or stmt in self._left_apart or self.varies(*stmt.exprs)

    def varies(self, *exprs: Expr) -> bool:
        return any(map(self._is_source, subexprs(*exprs)))

    def _is_source(self, node: Expr) -> bool:
        if isinstance(node, BufferUse):
            return self._buffer_varies(node.buffer)
        if isinstance(node, Call):
            return node.callee is not Callee.INTRINSIC or is_shuffle(node)
        return isinstance(node, Var) and node in self.names

    def _buffer_varies(self, buffer: Buffer) -> bool:
        return buffer in self.names or self._places[buffer].storage in self.names

    def _visit(self, body: Body, is_apart: bool, loop: Stmt | None) -> None:
        for stmt in body:
            varies = (
                is_apart
                or self.touches(stmt)
                or (isinstance(stmt, Store) and self._buffer_varies(stmt.buffer))
            )
            if varies:
                if isinstance(stmt, Let | For):
                    self.names.add(stmt.var)
                elif isinstance(stmt, Alloc | View):
                    self.names.add(stmt.buffer)
                elif isinstance(stmt, Jump) and loop is not None:
                    self._left_apart.add(loop)
                if stmt in self._targets:
                    self.writes.add(stmt)
                    self.names.update(it for it in self._targets[stmt] if self._is_copied(it))
            for inner in stmt.bodies:
                self._visit(inner, varies, stmt if isinstance(stmt, For | While) else loop)
