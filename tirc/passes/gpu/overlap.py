"""Copy the next tiles into shared memory while the present ones are computed on.

    for k in range(n):                 barrier
        barrier                        S[half 0] = A[0]
        S[...] = A[k]        ->        for k in range(n):
        barrier                            barrier
        use S                              if k + 1 < n: start S[half (k + 1) % 2] = A[k + 1]
                                           use S[half k % 2]

A plain copy becomes an asynchronous one, which the next barrier waits for. Any other is loaded into
registers before the arithmetic, and stored after it. Both are ordinary stores as far as meaning goes.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from tirc.analysis.access import Accesses, accesses_of, first_barrier, is_barrier, is_shared
from tirc.analysis.scope import may_jump
from tirc.arith import ZERO, Facts
from tirc.ir import (
    AccessPtr,
    Alloc,
    Attr,
    Body,
    Broadcast,
    Buffer,
    BufferUse,
    Const,
    Expr,
    For,
    If,
    Load,
    LoopKind,
    PrimFunc,
    Ramp,
    Select,
    Stmt,
    Store,
)
from tirc.ir.build import binary, broadcast, cast, int_value, integer
from tirc.ir.collective import barrier
from tirc.ir.rewrite import Rewriter, clone, map_statements, update
from tirc.ir.walk import buffers_used, declared, expressions, has_effects, statements, subexprs, variables
from tirc.passes.base import Context, Pass
from tirc.passes.gpu.device import ASYNC_BYTES, Device
from tirc.passes.gpu.fit_device import shared_layout
from tirc.passes.gpu.form import Kernel, kernel_of
from tirc.passes.simplify import Simplify

#: The hint on a loop that asks for this pass, and the attribute of a store that may be asynchronous.
DOUBLE_BUFFER: Final = "double_buffer_scope"
ASYNC: Final = "async_scope"

#: The most registers of a thread that hold the next tiles.
_REGISTERS: Final = 32
#: Each half of a tile starts at a multiple of so many bytes.
_ALIGN: Final = 128


@dataclass(frozen=True)
class OverlapCopies(Pass):
    """Give the shared tiles of a loop marked double_buffer_scope two halves, and fill one ahead of time."""

    name = "overlap-copies"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        def change(stmt: Stmt) -> Iterable[Stmt]:
            kernel = kernel_of(stmt)
            loop = next(filter(_asks, statements(kernel.body)), None) if kernel else None
            if kernel is None or not isinstance(loop, For):
                return (stmt,)
            overlap = _Overlap(accesses_of(func), kernel, loop)
            if reason := overlap.obstacle(context.device or Device.named("cuda")):
                context.remark(loop.span, f"loop {loop.var.name} waits for its copies: {reason}")
                return (stmt,)
            return (overlap.kernel().stmt(),)

        changed = update(func, body=map_statements(func.body, change))
        return func if changed is func else Simplify().run(changed, context)


def _asks(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and bool(dict(stmt.attrs).get(DOUBLE_BUFFER))


class _Overlap:
    def __init__(self, accesses: Accesses, kernel: Kernel, loop: For) -> None:
        self.accesses, self.old, self.loop = accesses, kernel, loop
        waits = [at for at, stmt in enumerate(loop.body) if is_barrier(stmt)]
        first, second = waits if len(waits) == 2 else (0, 0)
        between = loop.body[first + 1 : second]
        self.copies = tuple(it for it in between if not isinstance(it, Alloc))
        self.before = (*loop.body[:first], *(it for it in between if isinstance(it, Alloc)))
        self.rest = loop.body[second + 1 :]
        self.stores = [it for it in statements(self.copies) if isinstance(it, Store)]
        self.tiles = {store.buffer: _half(store.buffer) for store in self.stores}
        self.registers: list[Alloc] = []

    def obstacle(self, device: Device) -> str | None:
        loop, kernel = self.loop, self.old
        is_counted = loop.kind is LoopKind.SERIAL and loop.step == 1 and loop.start.exact and loop.stop.exact
        is_plain = all(isinstance(it, Store | If) for it in statements(self.copies))
        if not (is_counted and is_plain and self.stores) or first_barrier(self.rest) or may_jump(self.rest):
            return "it is not unrolled copies and then arithmetic, with one barrier before each"
        if not all(isinstance(it, Alloc) for it in self.before) or not self._has_own_tiles():
            return "it does not keep its tiles to itself"
        if not self._refills():
            return "an iteration may use what an earlier one left"
        # What is first used after the loop can take the place of the tiles.
        order = list(statements(kernel.body))
        alive = buffers_used(tuple(it for it in order[: order.index(loop)] if not it.bodies))
        alive |= buffers_used((loop,))
        shared = tuple(it for it in kernel.shared if {*declared(it)} & (alive.keys() - self.tiles.keys()))
        doubled = sum(2 * half * tile.dtype.bytes for tile, half in self.tiles.items())
        if doubled + shared_layout(kernel._replace(shared=shared))[1] > device.shared_bytes:
            return "two of each tile do not fit shared memory"
        return None

    def _has_own_tiles(self) -> bool:
        """Whether the copies alone write them, and the rest of the loop alone reads them, by their names."""
        allocated = {it.buffer for it in self.old.shared if isinstance(it, Alloc) and is_shared(it.buffer)}
        if not self.tiles.keys() <= allocated or not all(self.tiles.values()):
            return False
        inside = set(statements(self.rest))
        for tile in self.tiles:
            for access in self.accesses.of[tile]:
                if access.site.stmt not in (self.stores if access.writes else inside):
                    return False
        uses = (it for it in expressions((self.old.stmt(),)) if isinstance(it, BufferUse))
        return all(
            isinstance(use, Load) or (isinstance(use, AccessPtr) and use.element is use.buffer.dtype)
            for use in uses
            if use.buffer in self.tiles
        )

    def _refills(self) -> bool:
        """Whether each iteration writes the same places, with values from memory that nothing changes."""
        accesses, site = self.accesses, self.accesses.loop_sites[self.old.block[-1].var]
        fixed = site.facts.scope | {self.old.block[-1].var}
        places = [it.condition for it in statements(self.copies) if isinstance(it, If)]
        places += [expr for store in self.stores for expr in (*store.indices, store.mask) if expr is not None]
        inside = accesses.inside(self.old.grid[0])
        written, own = {it.storage for it in inside if it.writes}, set(statements(self.copies))
        return (
            all(expr.exact for expr in places)
            and variables(*places).keys() <= fixed
            and not has_effects(*[store.value for store in self.stores])
            and not any(it.storage in written for it in inside if it.site.stmt in own and not it.writes)
        )

    def kernel(self) -> Kernel:
        halves = {
            tile: replace(tile, shape=(integer(2 * half),), align=max(tile.align or 0, _ALIGN))
            for tile, half in self.tiles.items()
        }
        shared = tuple(
            replace(it, buffer=halves[it.buffer]) if isinstance(it, Alloc) and it.buffer in halves else it
            for it in self.old.shared
        )
        new = self._loop(halves)
        body = map_statements(self.old.body, lambda it: new if it is self.loop else (it,))
        return self.old._replace(shared=shared, body=body)

    def _loop(self, halves: dict[Buffer, Buffer]) -> Body:
        loop = self.loop

        def at(iteration: Expr, body: Body) -> Body:
            which = binary("%", binary("-", iteration, loop.start), 2)
            return _Mover(halves, which).body(clone(body, {loop.var: iteration}))

        def if_it_runs(iteration: Expr, body: Body) -> Body:
            return (If(binary("<", iteration, loop.stop), at(iteration, body)),) if body else ()

        following = binary("+", loop.var, 1)
        early, late = self._parted(self.copies)
        rest = _Mover(halves, binary("%", binary("-", loop.var, loop.start), 2)).body(self.rest)
        body = (*self.before, barrier(), *self.registers, *if_it_runs(following, early), *rest)
        attrs = tuple(pair for pair in loop.attrs if pair[0] != DOUBLE_BUFFER)
        new = replace(loop, body=(*body, *if_it_runs(following, late)), attrs=attrs)
        first = map_statements(self.copies, lambda it: (self._asynchronous(it) or it,))
        return barrier(), *if_it_runs(loop.start, first), new, barrier()

    def _parted(self, copies: Body) -> tuple[Body, Body]:
        """What stands before the arithmetic, and what after it."""
        early: list[Stmt] = []
        late: list[Stmt] = []
        for stmt in copies:
            if isinstance(stmt, If):
                (then, after), (otherwise, afterwards) = map(self._parted, stmt.bodies)
                early.append(replace(stmt, then=then, otherwise=otherwise))
                late += [replace(stmt, then=after, otherwise=afterwards)] * bool(after or afterwards)
            elif (started := self._asynchronous(stmt)) is not None:
                early.append(started)
            elif isinstance(stmt, Store) and stmt.mask is None and (held := self._register(stmt.value)):
                early.append(Store(held.buffer, held.indices, stmt.value, span=stmt.span))
                late.append(replace(stmt, value=held))
            else:
                early.append(stmt)
        return tuple(early), tuple(late)

    def _register(self, value: Expr) -> Load | None:
        lanes = value.dtype.lanes
        buffer = Buffer("next", value.dtype.scalar, (integer(lanes),), "local")
        sizes = [int_value(it.shape[0]) or 0 for it in (buffer, *(it.buffer for it in self.registers))]
        is_loaded = any(isinstance(it, Load) for it in subexprs(value))
        if not is_loaded or sum(-(-size * buffer.dtype.bytes // 4) for size in sizes) > _REGISTERS:
            return None
        self.registers.append(Alloc(buffer))
        return Load(buffer, (Ramp(integer(0), integer(1), lanes) if lanes > 1 else integer(0),))

    def _asynchronous(self, store: Stmt) -> Stmt | None:
        """The store as a copy that the hardware makes on its own."""
        if not isinstance(store, Store) or store.mask is not None:
            return None
        facts = next(it.facts for it in self.accesses.of[store.buffer] if it.site.stmt is store)

        source, _ = source_of(store) or (None, None)
        if source is None or source.buffer.scope != "global" or source.dtype.bytes not in ASYNC_BYTES:
            return None
        is_whole = _is_whole(source, facts) and _is_whole(store, facts)
        return Attr(integer(0), ASYNC, integer(1), (store,), store.span) if is_whole else None


def source_of(store: Store) -> tuple[Load, Expr | None] | None:
    """What a copy reads, and the condition without which it writes zeros."""
    value, condition = store.value, None
    if isinstance(value, Select) and value.condition.dtype.lanes == 1 and _is_zero(value.otherwise):
        condition, value = value.condition, value.then
    return (value, condition) if isinstance(value, Load) and value.mask is store.mask is None else None


def _is_zero(expr: Expr) -> bool:
    value = expr.value if isinstance(expr, Broadcast) else expr
    return value == Const(0.0 if value.dtype.is_float else 0, value.dtype)


def _half(tile: Buffer) -> int:
    """The elements from one half to the other. It is 0 if the tile is not flat."""
    elements = int_value(tile.shape[0]) if len(tile.layout) == 1 and tile.dtype.lanes == 1 else None
    unit = _ALIGN // tile.dtype.bytes or 1
    return -(-(elements or 0) // unit) * unit


def _is_whole(access: Load | Store, facts: Facts) -> bool:
    """Whether its lanes lie together, at a multiple of their size."""
    index = access.indices[-1] if access.indices else None
    if not isinstance(index, Ramp):
        return index is None or index.dtype.lanes == 1
    is_dense = len(access.buffer.layout) == 1 and int_value(index.stride) == 1
    return is_dense and facts.modulo(facts.index(index.base), index.dtype.lanes) == ZERO


class _Mover(Rewriter):
    """Leads each use of a tile to the half `which`."""

    def __init__(self, halves: dict[Buffer, Buffer], which: Expr) -> None:
        super().__init__()
        self._halves, self._which = halves, which

    def _moved(self, tile: Buffer, index: Expr) -> Expr:
        shift = binary("*", self._which, _half(tile))
        if isinstance(index, Ramp):
            base = binary("+", index.base, shift)
            return Ramp(base, cast(index.stride, base.dtype), index.dtype.lanes, index.span)
        return binary("+", index, broadcast(shift, index.dtype.lanes))

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        if not isinstance(expr, BufferUse) or expr.buffer not in self._halves:
            return expr
        args, at = list(expr.args), 0 if isinstance(expr, AccessPtr) else -1
        args[at] = self._moved(expr.buffer, args[at])
        return expr.on(self._halves[expr.buffer], tuple(args))

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        stmt = self.parts(stmt)
        if isinstance(stmt, Store) and stmt.buffer in self._halves:
            index = self._moved(stmt.buffer, stmt.indices[0])
            stmt = replace(stmt, buffer=self._halves[stmt.buffer], indices=(index,))
        return (stmt,)
