"""Keeping LLVM's time linear in a function with hundreds of stages.

That time grows with the square of one function's loops, and of its heap blocks. So a long body is emitted
in parts, each a function of its own, and many temporaries of constant size lie side by side in one block.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Final, NamedTuple

from tirc.analysis.scope import may_jump
from tirc.backend.llvm.memory import SLACK
from tirc.backend.llvm.storages import constant_size
from tirc.ir import Alloc, Body, Buffer, Call, Let, Load, Stmt, View
from tirc.ir.walk import statements, subexprs

_NESTS_IN_A_PART: Final = 24
#: A body with up to this many nests stays whole, and up to this many temporaries stay apart.
_FEW: Final = 64
_ALIGN: Final = 64
#: A temporary that is smaller may live in a register. One that is larger may be refused by name.
_SHARED_BYTES: Final = range(65, 1 << 24)


class Part(NamedTuple):
    """Statements that declare nothing for those after them, and do not jump out."""

    body: Body


def in_parts(body: Body, lasting: Container[Buffer]) -> Iterator[Stmt | Part]:
    """`body`, with declarations that read no memory moved ahead of the part that they stood in."""
    if sum(bool(stmt.bodies) for stmt in body) <= _FEW:
        yield from body
        return
    pending: list[Stmt] = []
    nests = 0
    for stmt in body:
        if isinstance(stmt, Alloc | View) and not any(
            isinstance(it, Load | Call) for it in subexprs(*stmt.exprs)
        ):
            yield stmt
        elif isinstance(stmt, Alloc | View | Let) or may_jump((stmt,)) or _allocates(stmt, lasting):
            yield from [Part(tuple(pending))] if nests > 1 else pending
            yield stmt
            pending, nests = [], 0
        else:
            pending.append(stmt)
            nests += bool(stmt.bodies)
            if nests == _NESTS_IN_A_PART:
                yield Part(tuple(pending))
                pending, nests = [], 0
    yield from pending


def _allocates(stmt: Stmt, buffers: Container[Buffer]) -> bool:
    return any(isinstance(it, Alloc) and it.buffer in buffers for it in statements((stmt,)))


def side_by_side(body: Body, lasting: Container[Buffer]) -> tuple[dict[Buffer, range], int]:
    """The bytes of each temporary of `body` that lies in the common block, and the size of that block."""
    places, top = {}, 0
    for buffer in (stmt.buffer for stmt in body if isinstance(stmt, Alloc)):
        size = constant_size(buffer) or 0
        if (
            size in _SHARED_BYTES
            and buffer not in lasting
            and buffer.offset is None
            and _ALIGN % (buffer.align or 1) == 0
        ):
            places[buffer] = range(top, top + size)
            top += size + SLACK + -size % _ALIGN
    return (places, top) if len(places) > _FEW else ({}, 0)
