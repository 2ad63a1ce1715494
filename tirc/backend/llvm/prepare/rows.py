"""Run a vector that was cut from a fused loop row by row, so that its accesses are contiguous.

    B[f * 8:f * 8 + 8] = A[T.Ramp(f * 8, 1, 8) // 30 * 32 + T.Ramp(f * 8, 1, 8) % 30]

would gather. Its lanes lie in one row of 30, or in two, so it becomes

    for row in range(f * 8 // 30, (f * 8 + 7) // 30 + 1):
        column = T.Ramp(f * 8 - row * 30, 1, 8)
        B[f * 8:f * 8 + 8] = A[row * 32 + column]       in the lanes where 0 <= column < 30
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Final

from tirc.arith import ZERO, Facts, Linear, to_expr
from tirc.backend.llvm.expressions import Progression, progression
from tirc.ir import INT64, Binary, Broadcast, Buffer, Const, Expr, For, Load, Ramp, Shuffle, Store, Var
from tirc.ir.build import all_of, binary, cast, int_value
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import is_effect, subexprs

#: With more rows to a vector than this, gathering is faster.
_MAX_ROWS: Final = 4


def _row_length(expr: Expr) -> int | None:
    match expr:
        case Binary("//" | "%", _, Broadcast(divisor)) if expr.exact and (int_value(divisor) or 0) > 0:
            return int_value(divisor)
    return None


def _mixes_lanes(expr: Expr, lanes: int) -> bool:
    return is_effect(expr) or isinstance(expr, Shuffle) or expr.dtype.lanes not in (1, lanes)


class _Scalars(Rewriter):
    """An exact vector as a scalar, for the lane that `position` gives."""

    def __init__(self, position: Expr) -> None:
        super().__init__()
        self._position = position

    def expr(self, expr: Expr) -> Expr:
        match expr:
            case Broadcast(value):
                return value
            case Ramp(base, stride):
                return binary("+", base, binary("*", cast(self._position, base.dtype), stride))
        return self.operands(expr)


class _InRow(Rewriter):
    """Replaces each division that is linear within a row, and is right in the lanes of that row."""

    def __init__(self, facts: Facts, first: Expr, length: int, row: Var) -> None:
        super().__init__()
        self._outside, self._column = facts, Var("column", INT64)
        self._facts = facts.declare(self._column, ZERO, Linear(length - 1))
        self.first_column = binary("-", cast(first, INT64), binary("*", row, length))
        self._scalars = _Scalars(binary("-", self._column, self.first_column))

    def expr(self, expr: Expr) -> Expr:
        lanes = expr.dtype.lanes
        if _row_length(expr) and self._outside.in_lanes(lanes).never_wraps_inside(expr):
            form = self._facts.index(self._scalars.expr(expr))
            slope = form.slope(self._column)
            if slope is not None and not slope.terms and not form.volatile:
                shift = self._facts.index(self.first_column) - Linear.of(self._column)
                base = to_expr(form + shift * slope.constant, self._facts, expr.dtype.scalar)
                return Ramp(base, Const(slope.constant, base.dtype), lanes)
        return self.operands(expr)


def by_rows(store: Store, facts: Facts, overlap: Callable[[Buffer, Buffer], bool]) -> For | None:
    lanes = store.value.dtype.lanes
    nodes = list(subexprs(*store.exprs)) if lanes > 1 else []
    fused: list[tuple[int, Progression]] = []
    for node in dict.fromkeys(node for node in nodes if _row_length(node)):
        dividend = progression(node.args[0], facts)
        if dividend and dividend.stride == 1 and not progression(node, facts):
            fused.append((_row_length(node) or 0, dividend))
    if not fused or any(_mixes_lanes(node, lanes) for node in nodes):
        return None
    length, (first, _) = min(fused, key=lambda entry: entry[0])
    own = progression(store.indices[0], facts)
    harmless = Load(store.buffer, store.indices) if own and own.stride else None
    if length * _MAX_ROWS < lanes or (store.mask is not None and store.mask.dtype.lanes == 1):
        return None
    if any(
        isinstance(node, Load) and overlap(node.buffer, store.buffer) and node != harmless for node in nodes
    ):
        return None

    row, first = Var("row", INT64), cast(first, INT64)
    start = binary("//", first, length)
    stop = binary("+", binary("//", binary("+", first, lanes - 1), length), 1)
    rewriter = _InRow(facts.size(row, *INT64.limits), first, length, row)
    new = rewriter.parts(store)
    assert isinstance(new, Store)
    columns = Ramp(rewriter.first_column, Const(1, INT64), lanes)
    inside = [binary("<=", 0, columns), binary("<", columns, length)]
    mask = all_of(inside if new.mask is None else [*inside, new.mask])
    return For(row, start, stop, (replace(new, mask=mask),), span=store.span)
