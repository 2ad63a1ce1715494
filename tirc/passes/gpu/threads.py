"""From loops over threads to one body that every thread runs.

    for i in threads(64):                 if tx < 64:
        S[i] = A[i]                           S[tx] = A[tx]
    B[0] = S[5]                  ->       if tx == 0:
    for j in threads(128):                    B[0] = S[5]
        C[j] = S[j // 2]                  C[tx] = S[tx // 2]

A store that no loop along some axis decides is made by the first thread along it. A nest of such stores
is spread over the idle threads, if its iterations are independent. Barriers come later.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.analysis.access import first_barrier, is_barrier, is_shared
from tirc.analysis.dependence import obstacle
from tirc.ir import INT32, Alloc, Body, Buffer, Expr, For, Jump, LoopKind, Stmt, Var, wmma
from tirc.ir.build import all_of, binary, cast, integer
from tirc.ir.collective import THREAD_AXES, Digit, X, count, is_first, number
from tirc.ir.rewrite import Rewriter, with_bodies
from tirc.ir.shuffles import WARP, shuffle_call
from tirc.ir.walk import statements
from tirc.passes.gpu.binding import Binding, Bindings
from tirc.passes.gpu.converge import declared_for_all, when
from tirc.passes.gpu.homes import Homes
from tirc.passes.gpu.nests import fixed_trips, fused
from tirc.passes.gpu.outline import is_declaration
from tirc.passes.gpu.reductions import Reduction, reductions_of


class _Needs(NamedTuple):
    """Of a statement: along which `axes` every thread must run it, and whose memory it writes."""

    axes: frozenset[str]
    own: frozenset[Buffer]  # of each thread, and declared outside the statement
    writes: bool


class Mapper:
    def __init__(self, bindings: Bindings, homes: Homes) -> None:
        self._bindings, self._homes = bindings, homes
        self._threads: Final = {it.axis: it for it in bindings.threads}
        self._targets = bindings.accesses.targets
        self._reductions = reductions_of(bindings)
        self._regions: dict[Stmt, list[Reduction]] = {}
        for reduction in self._reductions.values():
            self._regions.setdefault(reduction.region, []).append(reduction)
        self._needs: dict[Stmt, _Needs] = {}

    def mapped(self, body: Body) -> Body:
        body = self._body(body, frozenset(), ())
        indices = {
            var: cast(self._threads[it.axis].at, var.dtype) if it.extent > 1 else it.loop.start
            for var, it in self._bindings.of.items()
        }
        return _Renamer(indices, self._homes.renamed).body(body)

    def _body(self, body: Body, led: frozenset[str], idle: Sequence[Binding]) -> Body:
        """Threads are picked along the axes `led`. Those past the `idle` loops are yet to be kept out."""
        if kept := [it for it in idle if self._is_all_for(it, body)]:
            return when(self._within(kept), self._body(body, led, [it for it in idle if it not in kept]))
        result: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, Alloc):
                result += self._homes.settle(stmt)
            elif is_declaration(stmt):
                result.append(
                    declared_for_all(stmt, self._within([it for it in idle if it.variation.touches(stmt)]))
                )
            else:
                mapped = self._without_idle(stmt, led, idle)
                for reduction in self._regions.get(stmt, ()):
                    mapped = reduction.around(mapped, self._bindings.threads, self._homes.shared)
                result += mapped
        return tuple(result)

    def _within(self, bindings: Sequence[Binding]) -> Expr:
        return all_of(binary("<", self._threads[it.axis].at, it.extent) for it in bindings)

    def _is_all_for(self, binding: Binding, body: Body) -> bool:
        """Whether the threads past the end of the loop have no part in `body`."""
        return not any(
            (stmt in self._targets and stmt not in binding.variation.writes)
            or any(binding in it.over for it in self._regions.get(stmt, ()))
            or (isinstance(stmt, For) and stmt.thread == binding.axis)
            or is_barrier(stmt)
            for stmt in statements(body)
        )

    def _without_idle(self, stmt: Stmt, led: frozenset[str], idle: Sequence[Binding]) -> Body:
        kept = [it for it in idle if it.variation.touches(stmt)]
        return when(self._within(kept), self._by_leaders(stmt, led, [it for it in idle if it not in kept]))

    def _by_leaders(self, stmt: Stmt, led: frozenset[str], idle: Sequence[Binding]) -> Body:
        needs = self._needs_of(stmt)
        free = [it for axis, it in self._threads.items() if it.extent > 1 and axis not in needs.axes | led]
        if not free or needs.own or not needs.writes:
            return self._inside(stmt, led, idle)
        taken = led | {it.axis for it in free}
        if nest := self._independent(stmt):
            return self._spread(nest, free, self._body(nest[-1].body, taken, idle))
        if any(map(self._independent, statements(body for inner in stmt.bodies for body in inner))):
            return self._inside(stmt, led, idle)
        return when(is_first(free), self._inside(stmt, taken, idle))

    def _inside(self, stmt: Stmt, led: frozenset[str], idle: Sequence[Binding]) -> Body:
        if stmt in self._reductions:
            return self._reductions[stmt].own_update()
        if (call := wmma.wmma_call(stmt)) and call.name == wmma.STORE and self._threads[X].extent > WARP:
            return when(binary("<", self._threads[X].at, WARP), (stmt,))
        if isinstance(stmt, For) and (binding := self._bindings.of.get(stmt.var)):
            has_idle = 1 < binding.extent < self._threads[binding.axis].extent
            return self._body(stmt.body, led, [*idle, binding] if has_idle else idle)
        stmt = with_bodies(stmt, [self._body(inner, led, idle) for inner in stmt.bodies])
        return (
            replace(stmt, kind=LoopKind.SERIAL, thread=None)
            if isinstance(stmt, For) and stmt.thread
            else stmt,
        )

    def _needs_of(self, stmt: Stmt) -> _Needs:
        if stmt not in self._needs:
            parts = [self._needs_of(it) for body in stmt.bodies for it in body]
            axes = set(self._bindings.deciding(stmt)).union(*(it.axes for it in parts))
            if is_barrier(stmt) or shuffle_call(stmt) or stmt in self._reductions:
                axes.update(THREAD_AXES)
            elif wmma.wmma_call(stmt):
                axes.add(X)
            targets = self._targets.get(stmt, set())
            own = (targets & self._homes.private).union(*(it.own for it in parts))
            own -= {it.buffer for body in stmt.bodies for it in body if isinstance(it, Alloc)}
            self._needs[stmt] = _Needs(
                frozenset(axes), frozenset(own), bool(targets) or any(it.writes for it in parts)
            )
        return self._needs[stmt]

    def _independent(self, stmt: Stmt) -> list[For]:
        """The perfect nest from `stmt` inwards whose iterations may be given to threads."""
        nest: list[For] = []
        while isinstance(stmt, For) and not stmt.is_concurrent and fixed_trips(stmt):
            if (not nest and not _is_plain(stmt)) or obstacle(self._bindings.accesses, stmt):
                break
            nest.append(stmt)
            if len(stmt.body) != 1:
                break
            (stmt,) = stmt.body
        return nest

    def _spread(self, nest: Sequence[For], free: Sequence[Digit], body: Body) -> Body:
        rounds = Var(f"{nest[0].var.name}_round", INT32)
        total, body = fused(nest, binary("+", binary("*", rounds, count(free)), number(free)), body)
        return (For(rounds, integer(0), binary("ceildiv", total, count(free)), body, span=nest[0].span),)


def _is_plain(loop: For) -> bool:
    return not first_barrier(loop.body) and not any(
        isinstance(it, Jump)
        or wmma.wmma_call(it)
        or (isinstance(it, For) and it.thread)
        or (isinstance(it, Alloc) and is_shared(it.buffer))
        for it in statements(loop.body)
    )


class _Renamer(Rewriter):
    def declare(self, buffer: Buffer) -> Buffer:
        """A moved buffer is declared under its new name, whose layout may change once more."""
        new = super().declare(buffer)
        self.buffers.update({old: new for old, it in self.buffers.items() if it is buffer})
        return new
