"""Which outermost statement of a function holds each loop and block.

A step changes one or two nests and leaves the others as the same objects. So only those are read again,
and a step in a function of hundreds of stages costs about what it does in a function of one.
"""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from itertools import chain

from tirc.ir import Alloc, Block, Body, Buffer, For, PrimFunc, Stmt
from tirc.ir.walk import statements
from tirc.schedule.tree import Cursor


def key_of(stmt: For | Block) -> object:
    """What names a loop or a block from one version of the function to the next."""
    return stmt.var if isinstance(stmt, For) else stmt.identity


def loops_and_blocks(body: Iterable[Stmt]) -> list[For | Block]:
    return [stmt for stmt in statements(body) if isinstance(stmt, (For, Block))]


class Outline:
    def __init__(self, func: PrimFunc) -> None:
        self._func = func
        self._tops: set[Stmt] = set()
        #: The outermost statement around each loop and block, by its key.
        self.homes: dict[object, Stmt] = {}
        #: The blocks of each name, in no order.
        self.blocks: dict[str, set[Block]] = {}
        self._allocs: dict[Buffer, Stmt] = {}
        #: Whatever else is not a nest, and the nests with effects. The `_unread` have yet to be judged.
        self._affecting: set[Stmt] = set()
        self._unread: set[Stmt] = set()
        self._cursors: dict[object, Cursor[Stmt]] = {}
        self._update()

    def of(self, func: PrimFunc) -> Outline:
        """Turns to another version of the function."""
        if func is not self._func:
            self._func, self._cursors = func, {}
            self._update()
        return self

    def copy(self) -> Outline:
        twin = copy(self)
        twin.homes, twin._allocs, twin._cursors = dict(self.homes), dict(self._allocs), {}
        twin.blocks = {name: set(blocks) for name, blocks in self.blocks.items()}
        twin._affecting, twin._unread = set(self._affecting), set(self._unread)
        return twin

    def cursor(self, key: object) -> Cursor[Stmt] | None:
        if key not in self._cursors and (stmt := self.homes.get(key)) is not None:
            top = Cursor(self._func, stmt, None, 0, self._func.body.index(stmt))
            for cursor in chain((top,), top.descendants()):
                if isinstance(cursor.stmt, (For, Block)):
                    self._cursors[key_of(cursor.stmt)] = cursor
        return self._cursors.get(key)

    def excerpt(self, positions: Iterable[int]) -> Body:
        """The outermost statements at `positions`, with all that can affect them but through a buffer."""
        body = self._func.body
        self._affecting.update(it for it in self._unread if not it.bodies or it.summary.has_effects)
        self._unread.clear()
        kept = self._affecting | {body[position] for position in positions}
        named = {buffer for it in kept for buffer in it.summary.used | it.summary.listed}
        kept.update(self._allocs[buffer] for buffer in named if buffer in self._allocs)
        return tuple(filter(kept.__contains__, body))

    def _update(self) -> None:
        tops = set(self._func.body)
        gone, new = self._tops - tops, tops - self._tops
        self._tops = tops
        self._affecting -= gone
        self._unread -= gone
        for stmt in gone:
            if isinstance(stmt, Alloc):
                self._allocs.pop(stmt.buffer, None)
        for stmt in loops_and_blocks(gone):
            self.homes.pop(key_of(stmt), None)
            if isinstance(stmt, Block):
                self.blocks[stmt.name].discard(stmt)
        for top in new:
            if isinstance(top, Alloc) and all(extent.exact for extent in top.exprs):
                self._allocs[top.buffer] = top
            else:
                self._unread.add(top)
            for stmt in loops_and_blocks((top,)):
                self.homes[key_of(stmt)] = top
                if isinstance(stmt, Block):
                    self.blocks.setdefault(stmt.name, set()).add(stmt)
