"""How much arithmetic a function does, and on how many bytes, as it is written.

An operation on values counts once for each lane, a fused multiply-add twice, and index arithmetic,
conversions and choices not at all. Both sides of a branch count. A loop whose bounds move with an outer one
counts as at that loop's middle, but for its first and last iterations, where tiles are cut short.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Final

from tirc.arith import Facts
from tirc.arith.algebra import evaluate
from tirc.ir import (
    Binary,
    Body,
    Buffer,
    Call,
    Callee,
    DType,
    Expr,
    For,
    Load,
    PrimFunc,
    Stmt,
    Store,
    Var,
    While,
)
from tirc.ir.walk import statements, subexprs, variables

#: Each loop whose ends count apart triples the work, so only those this far out do.
_MAX_DEPTH: Final = 6


class _Unknown(Exception):
    """The count depends on data, or on code that is not there."""


def operations_of(funcs: Iterable[PrimFunc], sizes: Mapping[Var, int]) -> Counter[DType] | None:
    """The operations, by the widest type that their statement loads, other than what it updates."""
    counts: Counter[DType] = Counter()
    try:
        for stmt, times in (it for func in funcs for it in _executions(func.body, dict(sizes), 1)):
            nodes = dict.fromkeys(subexprs(*stmt.exprs))
            if total := sum(map(_operations, nodes)):
                own = stmt.buffer if isinstance(stmt, Store) else None
                loaded = [it.dtype for it in nodes if isinstance(it, Load) and it.buffer is not own]
                types = loaded or [it.dtype for it in nodes if _operations(it)]
                counts[max(types, key=lambda it: (it.is_float, it.bits)).scalar] += total * times
    except _Unknown:
        return None
    return +counts


def bytes_touched(func: PrimFunc, sizes: Mapping[Var, int]) -> int | None:
    """The bytes of the parameters. One that is only looked up in, as a table is, counts by its accesses."""
    accessed: Counter[Buffer] = Counter()
    try:
        for stmt, times in _executions(func.body, dict(sizes), 1):
            if isinstance(stmt, Store):
                accessed[stmt.buffer] += stmt.value.dtype.bytes * times
            for load in {it for it in subexprs(*stmt.exprs) if isinstance(it, Load)}:
                accessed[load.buffer] += load.dtype.bytes * times
        whole = {
            it: prod(_value(extent, sizes) for extent in it.shape) * it.dtype.bytes for it in func.buffers
        }
    except _Unknown:
        return None
    return sum(min(size, accessed.get(buffer, size)) for buffer, size in whole.items())


def _value(expr: Expr, values: Mapping[Var, int]) -> int:
    if (value := evaluate(Facts().index(expr), values)) is None:
        raise _Unknown
    return value


def _executions(body: Body, values: dict[Var, int], times: int) -> Iterator[tuple[Stmt, int]]:
    """Each statement other than a loop, with how often it runs."""
    for stmt in body:
        if isinstance(stmt, While):
            raise _Unknown
        if isinstance(stmt, For):
            start, stop = _value(stmt.start, values), _value(stmt.stop, values)
            trips = max(0, -((start - stop) // stmt.step))
            bounds = (expr for it in statements(stmt.body) if isinstance(it, For) for expr in it.exprs)
            parts = [(trips // 2, trips)]
            if trips > 1 and len(values) < _MAX_DEPTH and stmt.var in variables(*bounds):
                parts = [(0, 1), ((trips - 1) // 2, trips - 2), (trips - 1, 1)]
            for at, count in parts:
                yield from _executions(stmt.body, values | {stmt.var: start + at * stmt.step}, times * count)
            continue
        yield stmt, times
        for inner in stmt.bodies:
            yield from _executions(inner, values, times)


def _operations(node: Expr) -> int:
    if isinstance(node, Call) and node.callee is not Callee.INTRINSIC:
        raise _Unknown
    if node.exact or node.dtype.is_bool or not isinstance(node, Binary | Call):
        return 0
    return node.dtype.lanes * (2 if isinstance(node, Call) and node.name == "fma" else 1)
