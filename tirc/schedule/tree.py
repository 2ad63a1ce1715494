"""Finding loops and blocks in a function, and putting other statements in their place."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from typing import Final, Generic, TypeVar

from tirc.analysis.scope import entry_facts, facts_after, facts_inside
from tirc.arith import Facts
from tirc.ir import Assert, Block, Body, Buffer, For, Init, Let, Match, PrimFunc, Stmt
from tirc.ir.rewrite import with_bodies
from tirc.ir.walk import declared

_S_co = TypeVar("_S_co", bound=Stmt, covariant=True)
#: The statements that tell those after them something.
_TELLING: Final = frozenset((Let, Assert, Match))


class Cursor(Generic[_S_co]):
    """A statement where it stands: at `position` in body number `branch` of `parent`, or of `func`.

    It belongs to one version of the function. After an edit, look the statement up again.
    """

    __slots__ = ("_facts", "branch", "depth", "func", "parent", "position", "stmt")

    def __init__(self, func: PrimFunc, stmt: _S_co, parent: Cursor[Stmt] | None, branch: int, position: int):
        self.func = func
        self.stmt = stmt
        self.parent = parent
        self.branch = branch
        self.position = position
        #: How many statements are around it.
        self.depth: int = 0 if parent is None else parent.depth + 1
        self._facts: Facts | None = None

    @property
    def siblings(self) -> Body:
        """The body that holds the statement."""
        return self.func.body if self.parent is None else self.parent.stmt.bodies[self.branch]

    def sibling(self, position: int) -> Cursor[Stmt]:
        return Cursor(self.func, self.siblings[position], self.parent, self.branch, position)

    @property
    def path(self) -> list[Cursor[Stmt]]:
        """The statements around this one, outermost first, and then this one."""
        return [self] if self.parent is None else [*self.parent.path, self]

    @property
    def scope(self) -> Cursor[Block] | None:
        """The innermost block around the statement. None is the function's implicit root block."""
        blocks = only(Block, self.path[:-1])
        return blocks[-1] if blocks else None

    @property
    def loops(self) -> list[Cursor[For]]:
        """The loops around the statement and inside its scope, outermost first."""
        scope = self.scope
        return only(For, self.path[len(scope.path) if scope else 0 : -1])

    @property
    def facts(self) -> Facts:
        """What is known just before the statement, apart from anything about memory."""
        if self._facts is None:
            self._facts = self._gather_facts()
        return self._facts

    def _gather_facts(self) -> Facts:
        if (parent := self.parent) is None:
            facts = entry_facts(self.func)
        else:
            block = parent.scope if isinstance(parent.stmt, Init) else None
            facts = facts_inside(parent.facts, parent.stmt, self.branch, block.stmt if block else None)
        for earlier in self.siblings[: self.position]:
            if type(earlier) in _TELLING:
                facts = facts_after(facts, earlier)
        return facts.forget_memory()

    def descendants(self) -> Iterator[Cursor[Stmt]]:
        for branch, body in enumerate(self.stmt.bodies):
            yield from _walk(self.func, body, self, branch)

    def replaced(self, stmts: Iterable[Stmt]) -> PrimFunc:
        """The function with `stmts` in place of this statement."""
        siblings = self.siblings
        return self.with_siblings((*siblings[: self.position], *stmts, *siblings[self.position + 1 :]))

    def with_siblings(self, body: Body) -> PrimFunc:
        """The function with `body` in place of the one that holds this statement."""
        if self.parent is None:
            return replace(self.func, body=body)
        bodies = list(self.parent.stmt.bodies)
        bodies[self.branch] = body
        return self.parent.replaced((with_bodies(self.parent.stmt, bodies),))


_S = TypeVar("_S", bound=Stmt)


def only(kind: type[_S], cursors: Iterable[Cursor[Stmt]]) -> list[Cursor[_S]]:
    return [cursor for cursor in cursors if isinstance(cursor.stmt, kind)]  # type: ignore[misc]


def guarded_facts(block: Cursor[Block]) -> Facts:
    """What is known where the block's axes get their values."""
    where = block.stmt.where
    return block.facts if where is None else block.facts.assume(where)


def cursors(func: PrimFunc) -> Iterator[Cursor[Stmt]]:
    """Every statement of `func`, each followed by those inside it."""
    return _walk(func, func.body, None, 0)


def cursors_using(func: PrimFunc, buffers: Set[Buffer]) -> Iterator[Cursor[Stmt]]:
    """The `cursors` of only those outermost statements that use one of `buffers`."""
    for position, stmt in enumerate(func.body):
        if not buffers.isdisjoint(stmt.summary.used):
            yield (top := Cursor(func, stmt, None, 0, position))
            yield from top.descendants()


def declaration_of(func: PrimFunc, buffer: Buffer) -> Cursor[Stmt] | None:
    """None for a parameter."""
    return next((it for it in cursors(func) if buffer in declared(it.stmt)), None)


def _walk(func: PrimFunc, body: Body, parent: Cursor[Stmt] | None, branch: int) -> Iterator[Cursor[Stmt]]:
    stack = [Cursor(func, stmt, parent, branch, position) for position, stmt in enumerate(body)][::-1]
    while stack:
        cursor = stack.pop()
        yield cursor
        stack += [
            Cursor(func, stmt, cursor, number, position)
            for number, inner in enumerate(cursor.stmt.bodies)
            for position, stmt in enumerate(inner)
        ][::-1]
