"""Where a statement stands, as a value that can be compared, and that holds in a copy of its function."""

from __future__ import annotations

from collections.abc import Sequence

from tirc.ir import Body, PrimFunc, Stmt
from tirc.ir.rewrite import with_bodies
from tirc.schedule.tree import Cursor

#: The branch and the position of each statement on the way to one. Addresses sort in program order.
Address = tuple[tuple[int, int], ...]


def address_of(cursor: Cursor[Stmt]) -> Address:
    return tuple((it.branch, it.position) for it in cursor.path)


def encloses(outer: Address, inner: Address) -> bool:
    return inner[: len(outer)] == outer


def position_beside(sibling: Address, address: Address) -> int | None:
    """Which statement of the body that holds `sibling` holds `address`, if one does."""
    depth = len(sibling) - 1
    if len(address) > depth and address[:depth] == sibling[:depth] and address[depth][0] == sibling[depth][0]:
        return address[depth][1]
    return None


def edited(body: Body, edits: dict[Address, Sequence[Stmt]], at: Address = (), branch: int = 0) -> Body:
    """`body` with other statements in the place of some, none of which holds another."""
    touched = {address[len(at)] for address in edits if len(address) > len(at) and encloses(at, address)}
    result: list[Stmt] = []
    for position, stmt in enumerate(body):
        address = (*at, (branch, position))
        if address in edits:
            result += edits[address]
        elif address[-1] in touched:
            result.append(
                with_bodies(stmt, [edited(it, edits, address, n) for n, it in enumerate(stmt.bodies)])
            )
        else:
            result.append(stmt)
    return tuple(result)


def inserted(func: PrimFunc, sibling: Address, new: Sequence[tuple[int, Stmt]]) -> PrimFunc:
    """`func` with statements before some positions of the body that holds `sibling`."""
    cursor: Cursor[Stmt] | None = None
    for branch, position in sibling:
        body = func.body if cursor is None else cursor.stmt.bodies[branch]
        cursor = Cursor(func, body[position], cursor, branch, position)
    assert cursor is not None
    stmts = list(cursor.siblings)
    for position, stmt in new[::-1]:
        stmts.insert(position, stmt)
    return cursor.with_siblings(tuple(stmts))
