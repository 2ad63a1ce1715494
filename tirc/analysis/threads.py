"""Whose `local` memory is, where threads meet at barriers.

TVM declares a thread's registers above its `threadIdx` loops. While threads run one after another
that makes no difference, but across a barrier each must have its own. So a `local` buffer that only
one thread loop with a barrier uses means the same as if it were declared inside that loop. So does
a wmma fragment, and so does shared memory above such a loop over thread blocks.
"""

from __future__ import annotations

from tirc.analysis.access import first_barrier, is_shared, is_thread
from tirc.ir import Alloc, Attr, Body, Buffer, Data, For, PrimFunc, Stmt, View
from tirc.ir.rewrite import keep, update, with_bodies
from tirc.ir.walk import buffers_used
from tirc.ir.wmma import is_fragment


def with_own_locals(func: PrimFunc) -> PrimFunc:
    """`func` with each such buffer declared where it belongs."""
    return update(func, body=_settle(func.body))


def _settle(body: Body) -> Body:
    if not first_barrier(body):
        return body
    stmts = list(body)
    for alloc in body:
        if isinstance(alloc, Alloc) and _is_on_chip(alloc.buffer) and _is_fixed(alloc.buffer):
            _sink(stmts, alloc)
    return keep(body, [with_bodies(stmt, map(_settle, stmt.bodies)) for stmt in stmts])


def _sink(stmts: list[Stmt], alloc: Alloc) -> None:
    """Moves `alloc` and its views one level in, if one statement that leads to threads uses them."""
    declarations: list[Stmt] = [alloc]
    names, users = {alloc.buffer}, []
    for stmt in stmts:
        match stmt:
            case View(view, Data() as data) if data.buffer in names and _is_fixed(view):
                declarations.append(stmt)
                names.add(view)
            case _ if not names.isdisjoint(buffers_used((stmt,))):
                users.append(stmt)
    match users:
        case [For() as user] if is_shared(alloc.buffer) and is_thread(user):
            pass
        case [For(thread=str()) | Attr() as user] if first_barrier(user.body):
            if names.isdisjoint(buffers_used((with_bodies(user, [()]),))):
                stmts[stmts.index(user)] = with_bodies(user, [(*declarations, *user.body)])
                stmts[:] = [stmt for stmt in stmts if stmt not in declarations]


def _is_on_chip(buffer: Buffer) -> bool:
    return buffer.scope == "local" or is_fragment(buffer) or is_shared(buffer)


def _is_fixed(buffer: Buffer) -> bool:
    return all(expr.exact for expr in buffer.layout)
