"""Reductions across threads: each thread adds up its own terms in a register, and they meet once.

    for k in range(8):                     total = -0.0
        for t in threads:                  for k in range(8):
            R[i] += A[i, k * 32 + t]  ->       total += A[i, k * 32 + t]
                                           shuffles leave the sum of all in the first thread
                                           if t == 0: R[i] += total

The *region* of a reduction is the outermost statement throughout which its element stays the same, and
nothing else reads it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Final

from tirc.analysis.access import Access, first_barrier
from tirc.analysis.pairs import align, separates
from tirc.analysis.reduction import identity, update_at
from tirc.analysis.scope import runs
from tirc.arith import to_expr
from tirc.ir import BOOL, Alloc, Attr, Body, Expr, For, If, Jump, Load, Op, Stmt, Store, Var
from tirc.ir.build import FALSE, TRUE, all_of, binary, chain, negate
from tirc.ir.collective import FIRST, Collective, Digit, cell, is_first
from tirc.ir.rewrite import Replacer, substitute
from tirc.ir.walk import statements, variables
from tirc.passes.gpu.binding import Bindings
from tirc.passes.gpu.converge import when
from tirc.passes.gpu.form import GRID_AXES
from tirc.passes.gpu.independence import InOrder
from tirc.passes.gpu.updates import is_started_first, may_reorder


class Reduction:
    """Of the store that `write` makes."""

    def __init__(self, bindings: Bindings, write: Access) -> None:
        store, update = write.site.stmt, update_at(write)
        assert isinstance(store, Store) and update is not None
        self._bindings, self._write, self._store, self._update = bindings, write, store, update
        deciding = bindings.deciding(store).values()
        self.over: Final = [it for it in deciding if store in it.reduced]
        self._spatial = [it for it in deciding if store not in it.reduced]
        self._way = self._way_from_region()
        self.region: Final = self._way[0]
        self._total = cell(f"{store.buffer.name}_total", store.buffer.dtype)
        self._guards, is_known = self._conditions()
        #: Whether a thread had any term, if the guards do not tell. With none, the element may not exist.
        self._flags = [] if is_known else [cell("has_terms", BOOL)]

    def own_update(self) -> Body:
        """What stands in place of the store."""
        total = Replacer({self._update.held: Load(self._total, FIRST)}).expr(self._store.value)
        flags = (Store(it, FIRST, TRUE) for it in self._flags)
        return (replace(self._store, buffer=self._total, indices=FIRST, value=total), *flags)

    def around(self, region: Body, threads: Sequence[Digit], shared: list[Alloc]) -> Body:
        """What stands in place of the region. The shared memory that it needs is added to `shared`."""
        op, store, cells = self._update.op, self._store, [self._total, *self._flags]
        ops: list[Op] = [op, "or"]
        starts = (
            Store(it, FIRST, value)
            for it, value in zip(cells, [identity(op, store.value.dtype), FALSE], strict=False)
        )
        team = Collective(threads, [it.axis for it in self.over])
        meeting = team.fold(cells, lambda a, b: [binary(*it) for it in zip(ops, a, b, strict=False)])
        shared += team.shared
        spatial = {it.axis: it for it in self._spatial}
        writes = [
            is_first(it for it in threads if it.axis not in spatial),
            *(binary("<", it.at, spatial[it.axis].extent) for it in threads if it.axis in spatial),
            *self._guards,
            *(Load(it, FIRST) for it in self._flags),
        ]
        indices = tuple(to_expr(index, self._write.facts) for index in self._write.indices)
        result = binary(op, Load(store.buffer, indices, span=store.span), Load(self._total, FIRST))
        finish = when(all_of(writes), (replace(store, indices=indices, value=result),))
        return (*map(Alloc, cells), *starts, *region, *meeting, *finish)

    def _way_from_region(self) -> tuple[Stmt, ...]:
        way = self._write.site.way
        start = top = len(way) - 1
        while start and self._may_span(way[start - 1]):
            start -= 1
            top = start if isinstance(way[start], For) or self._parts(way[start]) else top
        for binding in self.over:
            if any(map(binding.variation.touches, way[way.index(binding.loop) + 1 : top])):
                raise InOrder([binding.loop], "its threads do not keep in step up to their reduction")
        return way[top:]

    def _parts(self, stmt: Stmt) -> bool:
        return any(it.variation.touches(stmt) for it in self.over)

    def _may_span(self, stmt: Stmt) -> bool:
        bindings, write = self._bindings, self._write
        if not isinstance(stmt, For | If | Attr) or (isinstance(stmt, For) and stmt.thread in GRID_AXES):
            return False
        site, declaration = bindings.sites[stmt], bindings.accesses.declarations.get(write.buffer)
        scope, inside = site.facts.scope, set(statements((stmt,)))
        if declaration is not None and declaration.stmt in inside:
            return False
        if any(index.vars - scope - bindings.of.keys() for index in write.indices):
            return False
        if first_barrier((stmt,)) or any(isinstance(it, Jump) for it in inside):
            return False
        spatial = [it.loop.var for it in self._spatial if it.loop in inside]
        if isinstance(stmt, For) and stmt.var not in bindings.of:
            (touch,) = align([write])
            if not may_reorder(write, [stmt]) or not all(
                separates(touch, touch, it, scope) for it in spatial
            ):
                return False
        group = [it for it in bindings.accesses.of[write.storage] if it.site.stmt in inside]
        threads = [it.loop.var for it in self.over]
        return is_started_first(group, threads, scope - set(threads))

    def _conditions(self) -> tuple[list[Expr], bool]:
        """Conditions without which there is no term, and whether with them there surely is one."""
        facts = self._bindings.sites[self.region].facts
        firsts: dict[Var, Expr] = {it.loop.var: it.loop.start for it in self.over}
        known = (facts.scope | {it.loop.var for it in self._spatial}) - firsts.keys()
        guards, is_sure = [], True
        for condition in self._on_the_way(firsts):
            if (
                condition.exact
                and variables(condition).keys() <= known
                and not facts.may_divide_by_zero(condition)
            ):
                guards.append(condition)
            else:
                is_sure &= condition.exact and facts.decide(substitute(condition, firsts)) is True
        return guards, is_sure

    def _on_the_way(self, firsts: dict[Var, Expr]) -> Iterator[Expr]:
        """What holds from the region to the store. The first value of each serial loop goes to `firsts`."""
        for outer, inner in pairwise(self._way):
            if isinstance(outer, If):
                yield from chain(outer.condition if inner in outer.then else negate(outer.condition), "and")
            elif isinstance(outer, For) and outer.var not in self._bindings.of:
                yield runs(outer)
                firsts[outer.var] = substitute(outer.start, firsts)


def reductions_of(bindings: Bindings) -> dict[Stmt, Reduction]:
    """By their stores."""
    stores = frozenset().union(*(it.reduced for it in bindings.of.values()))
    writes = (it for it in bindings.accesses.all if it.writes and it.site.stmt in stores)
    return {it.site.stmt: Reduction(bindings, it) for it in writes}
