"""Replace each `T.match_buffer` window by its source.

W = T.match_buffer(A[vi, 8:16], (8,))
... W[j] ...                               ->      ... A[vi, 8 + j] ...
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.layout import (
    first_element,
    strides_of,
    through_window,
    window_bindings,
    window_layout,
    window_origin,
)
from tirc.analysis.scope import ScopedRewriter, entry_facts
from tirc.arith import Facts
from tirc.arith.simplify import simplify_index, simplify_value, truth
from tirc.errors import TircError
from tirc.ir import (
    AccessPtr,
    AddressOf,
    Assert,
    Buffer,
    BufferUse,
    Data,
    Expr,
    Let,
    Load,
    Match,
    PrimFunc,
    Range,
    Region,
    Stmt,
    Store,
    Var,
    View,
)
from tirc.ir.build import binary, cast
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class LowerMatchBuffer(Pass):
    """Replace each match_buffer window by the buffer that it is a window on."""

    name = "lower-match-buffer"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        if not any(isinstance(stmt, Match) for stmt in statements(func.body)):
            return func
        return _Unwindow(entry_facts(func)).func(func)


class _Unwindow(ScopedRewriter):
    expand = False

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.windows: dict[Buffer, Match] = {}  # each on a source that is not a window
        self.pending: list[Stmt] = []  # declarations that the current statement needs

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, Match):
            return self._open(stmt)
        outer, self.pending = self.pending, []
        stmt = self.parts(stmt)
        if isinstance(stmt, Store) and (match := self.windows.get(stmt.buffer)):
            stmt = replace(stmt, buffer=match.source.buffer, indices=through_window(match, stmt.indices))
        needed, self.pending = self.pending, outer
        return (*needed, stmt)

    def _open(self, match: Match) -> list[Stmt]:
        result: list[Stmt] = []
        opened = replace(match, source=self.region(match.source))
        ranges = [Range(self._fixed(start, result), stop) for start, stop in opened.source.ranges]
        match = replace(match, source=opened.source._replace(ranges=tuple(ranges)))
        for var, value in window_bindings(opened).items():
            self.values[var] = cast(self._fixed(simplify_index(value, self.facts), result), var.dtype)
        for declared, actual in window_layout(opened):
            same = simplify_value(binary("==", self.expr(declared), actual), self.facts)
            actual = simplify_index(actual, self.facts)
            message = f"{match.buffer.name} declares {declared} where its source has {actual}"
            # The facts of code that never runs refute anything, so a refusal does not rest on them.
            if truth(simplify_value(binary("==", self.expr(declared), actual), Facts())) is False:
                raise TircError(
                    message, match.span, hint="a window takes its shape and strides from its source"
                )
            if not truth(same) and declared not in match.binds:
                result.append(Assert(same, message, span=match.span))
        self.windows[match.buffer] = match
        return result

    def _fixed(self, start: Expr, declarations: list[Stmt]) -> Expr:
        """A window stays where it was opened, even if the memory that placed it changes."""
        if start.exact:
            return start
        declarations.append(Let(var := Var("start", start.dtype, exact=False), start))
        return var

    def region(self, region: Region) -> Region:
        region = super().region(region)
        if (match := self.windows.get(region.buffer)) is None:
            return region
        starts = through_window(match, tuple(start for start, _ in region.ranges))
        stops = through_window(match, tuple(stop or start for start, stop in region.ranges))
        points = [True] * (len(starts) - len(region.ranges)) + [stop is None for _, stop in region.ranges]
        ranges = (Range(a, None if point else b) for a, b, point in zip(starts, stops, points, strict=True))
        return Region(match.source.buffer, tuple(ranges), region.span)

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if not isinstance(expr, BufferUse) or (match := self.windows.get(expr.buffer)) is None:
            return expr
        source = match.source.buffer
        # A window that declares an offset counts it from its source's data.
        has_offset = expr.buffer.offset is not None
        match expr:
            case Load(_, indices, mask):
                return Load(source, through_window(match, indices), mask, expr.span)
            case AddressOf():
                return AddressOf(source, through_window(match, expr.args), expr.span)
            case AccessPtr() if has_offset:
                return expr.on(source, expr.args)
            case AccessPtr():
                start = binary(
                    "//", binary("*", first_element(match), source.dtype.bytes), expr.element.bytes
                )
                return expr.on(
                    source, (simplify_index(binary("+", start, expr.offset), self.facts), expr.extent)
                )
            case Data() if expr.whole:
                return Data(self._as_view(match), True, expr.span)
        return (
            Data(source, span=expr.span) if has_offset else AddressOf(source, window_origin(match), expr.span)
        )

    def _as_view(self, match: Match) -> Buffer:
        """The window as a buffer that can be passed whole."""
        window, source = match.buffer, match.source.buffer
        strides = strides_of(source)[len(source.shape) - len(window.shape) :]
        layout = tuple(simplify_index(stride, self.facts) for stride in strides)
        view = replace(window, shape=self.exprs(window.shape), strides=layout, offset=None, offset_factor=0)
        self.pending.append(View(view, AddressOf(source, window_origin(match)), match.span))
        return view
