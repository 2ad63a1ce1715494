"""Give each part of a tuple reduction a nest of its own, if none looks at another.

for k in range(n):                         for k in range(n):
    a = S[0] + x[k]                            S[0] = S[0] + x[k]
    b = Q[0] + x[k] * x[k]        ->       for k in range(n):
    S[0], Q[0] = a, b                          Q[0] = Q[0] + x[k] * x[k]
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tirc.analysis.reduction import update_of
from tirc.ir import Body, Buffer, For, Let, Load, Stmt, Store
from tirc.ir.rewrite import clone
from tirc.ir.walk import subexprs


def separated(loop: For, overlap: Callable[[Buffer, Buffer], bool]) -> Body | None:
    """The nests, if `loop` is a reduce loop around such a tuple."""
    loops = [loop]
    while len(loops[-1].body) == 1 and isinstance(inner := loops[-1].body[0], For):
        loops.append(inner)
    if not loop.reduces or not all(bound.exact for it in loops for bound in it.exprs):
        return None
    stores = _updates(loops[-1].body, overlap)
    return tuple(stmt for store in stores for stmt in clone((_inside(loops, store),))) or None


def _inside(loops: list[For], stmt: Stmt) -> Stmt:
    for loop in loops[::-1]:
        stmt = replace(loop, body=(stmt,))
    return stmt


def _updates(body: Body, overlap: Callable[[Buffer, Buffer], bool]) -> list[Store]:
    half = len(body) // 2
    stores = []
    for let, store in zip(body[:half], body[half:], strict=False):
        if not (isinstance(let, Let) and isinstance(store, Store) and store.value is let.var):
            return []
        stores.append(replace(store, value=let.value))
    names = {let.var for let in body if isinstance(let, Let)}
    for store in stores:
        nodes = list(subexprs(*store.exprs))
        touched = [store.buffer, *(node.buffer for node in nodes if isinstance(node, Load))]
        if update_of(store) is None or not names.isdisjoint(nodes):
            return []
        if any(overlap(other.buffer, it) for other in stores if other is not store for it in touched):
            return []
    return stores if len(body) == 2 * half else []
