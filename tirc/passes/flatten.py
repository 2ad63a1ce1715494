"""Address every buffer with one index, in elements of a scalar type.

def f(A: T.Buffer((4, 8))):              def f(A: T.Buffer((4, 8))):
    ... A[i, j] ...              ->          A_1 = A.view(32)
                                             ... A_1[i * 8 + j] ...

A temporary in a wmma scope is laid out tile by tile, so that fragment k is elements 256k to 256k + 255.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.layout import element_count, strides_of
from tirc.analysis.scope import ScopedRewriter, entry_facts
from tirc.arith import Facts, Linear, to_expr
from tirc.arith.simplify import simplify_index
from tirc.arith.unparse import natural_dtype
from tirc.ir import (
    INT32,
    INT64,
    AccessPtr,
    AddressOf,
    Alloc,
    Block,
    Buffer,
    BufferUse,
    Data,
    Expr,
    Load,
    PrimFunc,
    Ramp,
    Stmt,
    Store,
    View,
)
from tirc.ir.build import binary, cast, int_value, integer, widen
from tirc.ir.rewrite import update
from tirc.ir.walk import expressions, statements
from tirc.ir.wmma import SIDE, fragments, is_fragment, wmma_call
from tirc.passes.base import Context, Pass
from tirc.passes.fixed_layouts import with_fixed_layouts


@dataclass(frozen=True)
class Flatten(Pass):
    """Give every access one index into a one-dimensional buffer."""

    name = "flatten"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        self.require_no(func, Block, "blocks", "remove-blocks")
        func = with_fixed_layouts(func)
        whole = {node.buffer for node in expressions(func.body) if isinstance(node, Data) and node.whole}
        numbered, tiled = _fragment_buffers(func)
        flattener = _Flattener(entry_facts(func), whole | set(func.buffers) | (numbered - tiled), tiled)
        views = [flattener.view(buffer) for buffer in func.buffers if not _is_flat(buffer)]
        body = flattener.body(func.body)
        used = tuple(view for view in views if view.buffer in flattener.used)
        return update(func, body=used + body if used else body)


def _is_flat(buffer: Buffer) -> bool:
    return len(buffer.shape) == 1 and not buffer.strides and buffer.dtype.lanes == 1


def _fragment_buffers(func: PrimFunc) -> tuple[set[Buffer], set[Buffer]]:
    """Those whose fragments calls name, and those to lay out tile by tile: only indices reach them."""
    calls = filter(None, map(wmma_call, statements(func.body)))
    named = [pointer for call in calls for pointer, _ in fragments(call)]
    tiled = {it.buffer for it in statements(func.body) if isinstance(it, Alloc) and _is_tiles(it.buffer)}
    if tiled:
        own = set(map(id, named))
        stores = [it for it in statements(func.body) if isinstance(it, Store)]
        uses = [it for it in expressions(func.body) if isinstance(it, BufferUse) and id(it) not in own]
        tiled -= {it.buffer for it in uses if not isinstance(it, Load) or it.dtype.lanes > 1}
        tiled -= {it.buffer for it in stores if it.value.dtype.lanes > 1}
    return {pointer.buffer for pointer in named}, tiled


def _is_tiles(buffer: Buffer) -> bool:
    if not is_fragment(buffer) or len(buffer.shape) < 2 or buffer.strides or buffer.offset is not None:
        return False
    return all((int_value(extent) or 1) % SIDE == 0 for extent in buffer.shape[-2:])


def _tile_by_tile(buffer: Buffer, indices: tuple[Expr, ...]) -> list[tuple[Expr, Expr]]:
    """The digits of an element's position among the fragments, each with its stride."""
    *leading, row, column = zip(indices, strides_of(buffer), strict=True)
    return [
        *leading,
        (binary("//", row[0], SIDE), binary("*", row[1], SIDE)),
        (binary("//", column[0], SIDE), integer(SIDE * SIDE)),
        (binary("%", row[0], SIDE), integer(SIDE)),
        (binary("%", column[0], SIDE), integer(1)),
    ]


class _Flattener(ScopedRewriter):
    expand = False

    def __init__(self, facts: Facts, shaped: set[Buffer], tiled: set[Buffer]) -> None:
        super().__init__(facts)
        self.tiled = tiled
        self.shaped = shaped  # these keep their declarations, and get a flat view each
        self.flat: dict[Buffer, Buffer] = {}
        self.positions: dict[tuple[Facts, Buffer, tuple[Expr, ...]], Expr] = {}
        self.used: set[Buffer] = set()

    def _flat_twin(self, buffer: Buffer) -> Buffer:
        lanes = buffer.dtype.lanes
        count = self.facts.index(element_count(buffer)) * lanes
        if buffer.strides:  # an empty one would end before it starts
            count = self.facts.extreme("max", count, Linear(0))
        dtype = natural_dtype(count, *map(self.facts.index, buffer.shape))
        dtype = INT64 if any(it.dtype is INT64 or not it.exact for it in buffer.shape) else dtype
        offset = buffer.offset if buffer.offset is None or lanes == 1 else binary("*", buffer.offset, lanes)
        shape = (to_expr(count, self.facts, INT64 if count.constant > dtype.limits[1] else dtype),)
        self.flat[buffer] = replace(
            buffer, dtype=buffer.dtype.scalar, shape=shape, strides=(), offset=offset, offset_factor=0
        )
        return self.flat[buffer]

    def view(self, buffer: Buffer) -> View:
        return View(self._flat_twin(buffer), Data(buffer), buffer.span)

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        stmt = self.parts(stmt)
        match stmt:
            case Alloc(buffer) | View(buffer) if not _is_flat(buffer):
                if buffer in self.shaped:
                    return stmt, self.view(buffer)
                return (replace(stmt, buffer=self._flat_twin(buffer)),)
            case Store(buffer, indices) if buffer in self.flat:
                return (replace(stmt, buffer=self._use(buffer), indices=(self._index(buffer, indices),)),)
        return (stmt,)

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if not isinstance(expr, BufferUse) or (buffer := expr.buffer) not in self.flat:
            return expr
        match expr:
            case Load(_, indices, mask):
                return Load(self._use(buffer), (self._index(buffer, indices),), mask, expr.span)
            case AddressOf():
                return AddressOf(self._use(buffer), (self._position(buffer, expr.args),), expr.span)
            case Data() | AccessPtr() if buffer in self.shaped:
                return expr
        return expr.on(self._use(buffer), expr.args)

    def _use(self, buffer: Buffer) -> Buffer:
        self.used.add(self.flat[buffer])
        return self.flat[buffer]

    def _index(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
        """The scalars that `buffer[indices]` covers."""
        if buffer.dtype.lanes > 1:
            first = self._position(buffer, indices)
            return Ramp(first, integer(1, first.dtype), buffer.dtype.lanes)
        if indices and isinstance(last := indices[-1], Ramp) and last.dtype.is_index:
            first = self._position(buffer, (*indices[:-1], last.base))
            stride = simplify_index(binary("*", last.stride, strides_of(buffer)[-1]), self.facts)
            if first.exact == stride.exact or int_value(stride) is not None:
                dtype = INT64 if INT64 in (first.dtype, stride.dtype) else first.dtype
                return Ramp(cast(first, dtype), cast(stride, dtype), last.dtype.lanes)
        return self._position(buffer, indices)

    def _position(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
        if not all(index.exact for index in indices):
            return self._work_out(buffer, indices)
        if (self.facts, buffer, indices) not in self.positions:
            self.positions[self.facts, buffer, indices] = self._work_out(buffer, indices)
        return self.positions[self.facts, buffer, indices]

    def _work_out(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
        facts, (extent,) = self.facts, self.flat[buffer].shape
        dtype = INT64 if any(expr.dtype.scalar is INT64 for expr in (extent, *indices)) else INT32
        known, others = [], []
        digits = zip(indices, strides_of(buffer), strict=True)
        for index, stride in _tile_by_tile(buffer, indices) if buffer in self.tiled else digits:
            step = facts.index(stride) * buffer.dtype.lanes
            if (
                index.exact
                and index.dtype.lanes == 1
                and stride.exact
                and not facts.may_divide_by_zero(index)
            ):
                known.append(facts.index(index) * step)
            else:
                others.append((index, step))
        form = facts.recombine(Linear.sum(known))
        total = to_expr(form, facts, dtype)
        if not others:
            return total
        # With a value in it the sum wraps, so it is int32 only if every position is sure to fit.
        if facts.upper(facts.index(extent)) > INT32.limits[1] or not facts.never_wraps_inside(total):
            dtype, total = INT64, widen(total)
        terms = []
        for index, step in others:
            term = widen(index) if dtype is INT64 else cast(index, dtype)
            terms.append(term if step.value == 1 else binary("*", term, to_expr(step, facts, dtype)))
        for term in terms[::-1]:
            total = term if int_value(total) == 0 else binary("+", term, total)
        return total
