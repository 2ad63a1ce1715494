"""How much arithmetic a function does, as it is written.

An operation on values counts once for each lane, a fused multiply-add twice, and index arithmetic,
conversions and choices not at all. Both sides of a branch count. A loop whose bounds move with an outer one
counts as at that loop's middle.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping

from tirc.arith import Facts
from tirc.arith.algebra import evaluate
from tirc.ir import Binary, Body, Call, Callee, DType, Expr, For, Load, PrimFunc, Store, Var, While
from tirc.ir.walk import subexprs


class _Unknown(Exception):
    """The count depends on data, or on code that is not there."""


def operations_of(funcs: Iterable[PrimFunc], sizes: Mapping[Var, int]) -> Counter[DType] | None:
    """The operations, by the widest type that their statement loads, other than what it updates."""
    counts: Counter[DType] = Counter()
    try:
        for func in funcs:
            _count(func.body, dict(sizes), 1, counts)
    except _Unknown:
        return None
    return +counts


def _count(body: Body, values: dict[Var, int], times: int, counts: Counter[DType]) -> None:
    for stmt in body:
        if isinstance(stmt, While):
            raise _Unknown
        if isinstance(stmt, For):
            start, stop = (evaluate(Facts().index(bound), values) for bound in (stmt.start, stmt.stop))
            if start is None or stop is None:
                raise _Unknown
            trips = max(0, -((start - stop) // stmt.step))
            _count(stmt.body, values | {stmt.var: (start + stop) // 2}, times * trips, counts)
            continue
        nodes = dict.fromkeys(subexprs(*stmt.exprs))
        if total := sum(map(_operations, nodes)):
            own = stmt.buffer if isinstance(stmt, Store) else None
            loaded = [it.dtype for it in nodes if isinstance(it, Load) and it.buffer is not own]
            types = loaded or [it.dtype for it in nodes if _operations(it)]
            counts[max(types, key=lambda it: (it.is_float, it.bits)).scalar] += total * times
        for inner in stmt.bodies:
            _count(inner, values, times, counts)


def _operations(node: Expr) -> int:
    if isinstance(node, Call) and node.callee is not Callee.INTRINSIC:
        raise _Unknown
    if node.exact or node.dtype.is_bool or not isinstance(node, Binary | Call):
        return 0
    return node.dtype.lanes * (2 if isinstance(node, Call) and node.name == "fma" else 1)
