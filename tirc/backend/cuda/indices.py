"""Indices and loop counters in 32 bits, where their ranges allow. A GPU does 64-bit arithmetic in halves."""

from __future__ import annotations

from typing import Final, NamedTuple

from tirc.backend.llvm.emit import I32, I64, Value
from tirc.backend.llvm.statements import Statements
from tirc.ir import INT32, Binary, Cast, Expr, For

_OPCODES: Final = {"+": "add nsw", "-": "sub nsw", "*": "mul nsw"}


class _Narrow(NamedTuple):
    value: Value
    low: int
    high: int


def _fits(low: int, high: int) -> bool:
    return INT32.limits[0] <= low and high <= INT32.limits[1]


class Indices(Statements):
    def _compute(self, expr: Expr, mask: Value | None, wide: bool) -> Value:
        if wide and expr.dtype.lanes == 1 and isinstance(expr, Binary) and expr.op in _OPCODES:
            return self._sum(expr, mask).value.cast("sext", I64)
        return super()._compute(expr, mask, wide)

    def _sum(self, expr: Expr, mask: Value | None) -> _Narrow:
        """An exact index, as an i32 if it and all its parts are sure to fit, and else as an i64."""
        if isinstance(expr, Cast) and expr.value.dtype.is_index:
            return self._sum(expr.value, mask)
        if not isinstance(expr, Binary) or expr.op not in _OPCODES:
            value, (low, high) = self.index(expr, mask), self._bounds(expr, True)
            return _Narrow(value.cast("trunc", I32) if _fits(low, high) else value, low, high)
        a, b = self._sum(expr.a, mask), self._sum(expr.b, mask)
        if expr.op == "*":
            ends = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        else:
            ends = [a.low + b.low, a.high + b.high] if expr.op == "+" else [a.low - b.high, a.high - b.low]
        if _fits(min(ends), max(ends)) and a.value.type is b.value.type is I32:
            return _Narrow(self.fn.op(_OPCODES[expr.op], a.value, b.value), min(ends), max(ends))
        left, right = a.value.cast("sext", I64), b.value.cast("sext", I64)
        return _Narrow(self.unit.operators.binary(expr.op, expr.dtype, left, right), -(2**63), 2**63)

    def counted(self, loop: For, hints: str) -> None:
        """Emits a serial loop. `hints` is its metadata."""
        start, stop = self.index(loop.start), self.index(loop.stop)
        reach = [
            end + beyond for it in loop.exprs for end in self._bounds(it, True) for beyond in (0, loop.step)
        ]
        if _fits(min(reach), max(reach)):
            start, stop = start.cast("trunc", I32), stop.cast("trunc", I32)
        elif loop.step != 1:
            return super()._serial(loop)
        with self.fn.loop(start, stop, loop.step, hints) as at, self._looping(loop.reduces) as way:
            self._enter(loop, at.cast("sext", I64))
            self.body(loop.body)
        return self._go_to(way.out)
