"""Which `threadIdx` loops of a kernel are given to threads, with the proof that each may be."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import cache
from typing import Final, NamedTuple

from tirc.analysis.access import Accesses, Site, first_barrier, is_barrier
from tirc.errors import TircError, note
from tirc.ir import INT32, Buffer, Call, Callee, For, Stmt, Var
from tirc.ir.build import int_value
from tirc.ir.collective import THREAD_AXES, Digit, X
from tirc.ir.shuffles import WARP, shuffle_call
from tirc.ir.walk import expressions, handles_of, statements
from tirc.ir.wmma import wmma_call
from tirc.passes.gpu.barriers import Races
from tirc.passes.gpu.independence import InOrder, side_by_side
from tirc.passes.gpu.updates import updates_in
from tirc.passes.gpu.variation import Variation


class Binding(NamedTuple):
    """Iteration i of `loop` is thread i along `axis`. The stores `reduced` add up all of its threads."""

    loop: For
    axis: str
    extent: int
    variation: Variation
    reduced: frozenset[Stmt] = frozenset()


def _opaque_call(stmt: Stmt) -> Call | None:
    """The first call within `stmt` of a function that is given memory."""
    calls = (it for it in expressions((stmt,)) if isinstance(it, Call))
    return next((it for it in calls if it.callee is Callee.FUNCTION and handles_of(it)), None)


class Bindings:
    """Of the loops in `accesses`, which count from 0 to a constant. Those `in_order` are left out."""

    def __init__(self, accesses: Accesses, in_order: Container[Var], *, strict_float: bool) -> None:
        self.accesses: Final = accesses
        self.sites: Final = {site.stmt: site for site in accesses.sites}
        self.of: Final[dict[Var, Binding]] = {}
        self._strict_float = strict_float
        self._opaque_call = cache(_opaque_call)
        for site in accesses.loop_sites.values():
            if isinstance(loop := site.stmt, For) and loop.thread in THREAD_AXES and loop.var not in in_order:
                self.of[loop.var] = self._bind(site, loop)
        self.threads: Final = self._block()

    def _block(self) -> list[Digit]:
        """Threads enough for each loop, and whole warps along x for wmma calls."""
        extents = {X: 1}
        for binding in self.of.values():
            extents[binding.axis] = max(extents.get(binding.axis, 1), binding.extent)
        if any(map(wmma_call, self.sites)):
            extents[X] = -(-extents[X] // WARP) * WARP
        return [Digit(it, Var(f"t{it[-1]}", INT32), extents[it]) for it in THREAD_AXES if it in extents]

    @property
    def loops(self) -> list[For]:
        return [it.loop for it in self.of.values()]

    def around(self, stmt: Stmt) -> Iterator[Binding]:
        return (self.of[it.var] for it in self.sites[stmt].loops if it.var in self.of)

    def deciding(self, stmt: Stmt) -> dict[str, Binding]:
        """By axis, the loop whose iterations make a difference to the statement itself."""
        return {it.axis: it for it in self.around(stmt) if it.variation.touches(stmt)}

    def _bind(self, site: Site, loop: For) -> Binding:
        axis, extent = loop.thread or "", int_value(loop.stop) or 1
        for outer in self.around(loop):
            if outer.axis == axis and any(map(outer.variation.touches, statements(loop.body))):
                raise InOrder([loop], f"{axis} is taken by loop {outer.loop.var.name}, on which it depends")
        if call := self._opaque_call(site.way[0]):
            reason = f"it is not known which elements {call.name} touches"
            raise InOrder([loop], reason, [note("it is called here", call.span)])
        if extent == 1:
            return Binding(loop, axis, 1, Variation(self.accesses, (), (), lambda _: False))
        if first_barrier(loop.body):
            return Binding(loop, axis, extent, self._with_barriers(loop))
        variation, obstacles = side_by_side(self.accesses, loop)
        reduced: set[Stmt] = set()
        for carried in obstacles:
            if not (
                updates := updates_in(self.accesses, loop, carried.group, strict_float=self._strict_float)
            ):
                raise carried.refusal(loop)
            reduced |= updates
        return Binding(loop, axis, extent, variation, frozenset(reduced))

    def _with_barriers(self, loop: For) -> Variation:
        """Threads take turns between barriers. Hardware does the same if no turn depends on another."""

        def is_own(storage: Buffer) -> bool:
            return any(it.var is loop.var for it in self.accesses.owners(storage))

        variation = Variation(self.accesses, loop.body, [loop.var], is_own)
        for stmt in statements(loop.body):
            if is_barrier(stmt) or shuffle_call(stmt):
                way = self.sites[stmt].path
                if fork := next(filter(variation.touches, way[way.index(loop) + 1 :]), None):
                    raise TircError(
                        f"not every thread of loop {loop.var.name} gets here, so a GPU would hang",
                        stmt.span,
                        notes=[note("the threads part here", fork.span)],
                        hint="guard the work before and after it instead",
                    )
        Races(self.accesses, loop, lambda it: it not in variation.writes).placed()
        return variation
