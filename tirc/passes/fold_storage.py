"""Fold a temporary that slides along a loop into a ring.

    for r in range(16):                         for r in range(16):
        rows[r + 2] = ...                 ->        rows[(r + 2) % 3] = ...
        out[r] = rows[r] + rows[r + 2]              out[r] = rows[r % 3] + rows[(r + 2) % 3]

Ranges pick out the axes that may slide, so a kernel with none never loads isl. `Conflicts` then says
how few slots each needs.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, permutations
from math import prod
from typing import Final

from tirc.analysis.access import Access, accesses_of
from tirc.analysis.arrangement import Arrangement, Ring
from tirc.analysis.conflicts import Conflicts, is_unordered
from tirc.analysis.coordinates import Axis, Temporary, temporaries
from tirc.analysis.regions import typical
from tirc.arith import lane
from tirc.arith.linear import Remainder, vars_of
from tirc.errors import Diagnostic, note
from tirc.ir import Alloc, For, Load, LoopKind, PrimFunc, Store, Var
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass
from tirc.passes.rearrange import rearrange

#: An access that runs this often is worth keeping contiguous along its innermost loop...
_HOT: Final = 1 << 16
#: ...unless more bytes than this are at stake, or the memory is on the chip.
_TRIVIAL_BYTES: Final = 16 << 10
_MAX_ORDERS: Final = 6


@dataclass(frozen=True)
class FoldStorage(Pass):
    """Fold each temporary that slides along a loop into the least ring that holds what is still needed."""

    name = "fold-storage"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        if not any(isinstance(stmt, Alloc) for stmt in statements(func.body)):
            return func
        accesses = accesses_of(func)
        rings = []
        for storage, temporary in temporaries(accesses):
            match _Folding(temporary).best() if isinstance(temporary, Temporary) else None:
                case Arrangement() as ring:
                    rings.append(ring)
                case Diagnostic(_, reason, span):
                    context.remark(span or storage.span, f"{storage.name} does not become a ring: {reason}")
        return rearrange(func, accesses, rings)


class _Folding:
    def __init__(self, temporary: Temporary) -> None:
        self.temporary = temporary
        self.facts = temporary.site.facts
        self.obstacle: Diagnostic | None = None
        written, read = (
            {loop.var: loop for it in temporary.accesses if it.writes is writes for loop in self._loops(it)}
            for writes in (True, False)
        )
        #: The loops that both write and read it, one iteration after another.
        self.loops = [loop for var, loop in written.items() if var in read and not is_unordered(loop)]

    def best(self) -> Arrangement | Diagnostic | None:
        """The least ring, or what is in the way of one; None if nothing slides."""
        if not self.loops:
            return None
        rings = [ring for axes in self.temporary.readings() for ring in self._rings(axes)]
        return min(rings, key=self._elements, default=self.obstacle)

    def _loops(self, access: Access) -> tuple[For, ...]:
        return access.loops[len(self.temporary.site.loops) :]

    def _elements(self, arrangement: Arrangement) -> int:
        return prod(typical(extent, self.facts) for extent in arrangement.shape)

    def _rings(self, axes: list[Axis]) -> Iterator[Arrangement]:
        sliding = [number for number, axis in enumerate(axes) if self._may_slide(axis)]
        if not sliding:
            return
        if (conflicts := Conflicts.of(self.temporary, axes)) is None:
            self.obstacle = note("its accesses are too many or too intricate to compare")
            return
        for order in islice(permutations(sliding), _MAX_ORDERS):
            ring = Arrangement(self.temporary, axes, [None] * len(axes))
            level = [number for number in range(len(axes)) if number not in sliding]
            for number in order:
                ring = self._wrapped(ring, number, conflicts.spread(number, level))
                level.append(number)
            if any(ring.moves):
                yield ring
        self.obstacle = self.obstacle or note("all of it may be needed at once")

    def _may_slide(self, axis: Axis) -> bool:
        """Whether some loop moves the writes along `axis`, and what is outside it leaves room for a ring."""
        uses = list(zip(self.temporary.accesses, axis.values, strict=False))
        terms = {atom for access, (_, value) in uses if access.writes for atom in value.terms}
        turning = {var for atom in terms if isinstance(atom, Remainder) for var in atom.vars}
        moving = {var for atom in terms if not isinstance(atom, Remainder) for var in vars_of(atom)}
        loop = next((it for it in self.loops if it.var in moving - turning), None)
        if loop is None:
            return False
        # All that is written before the loop is there at one time, and so is all that is read after it.
        outside = [(access, value) for access, value in uses if loop not in access.loops]
        start = next(access.site.order for access, _ in uses if loop in access.loops)
        outer = self.facts.scope | {it.var for it in self.loops if loop in statements(it.body)}
        for access, (facts, value) in outside:
            if access.writes == (access.site.order < start):
                running = facts.domains.keys() - outer
                reach = facts.greatest(value, running) - facts.least(value, running) + 1
                if 4 * typical(reach, facts) > 3 * typical(axis.extent, facts):
                    return False
        return True

    def _wrapped(self, ring: Arrangement, number: int, least: int | None) -> Arrangement:
        """`ring` with the axis `number` wrapped too, at `least` slots or a rounder number, if that pays."""
        axis = ring.axes[number]
        steps = {abs(weight) for _, value in axis.values for weight in value.terms.values()}
        for slots in sorted({-(-least // step) * step for step in {1, *steps}}) if least else ():
            if slots >= typical(axis.extent, self.facts):
                break
            new = ring._replace(moves=[*ring.moves[:number], Ring(slots), *ring.moves[number + 1 :]])
            if not new.keeps_stretches:
                self.obstacle = note("a window or a pointer's range would wrap around its end")
            elif (scattered := self._scattered(axis, slots)) and self._saves_little(ring, new):
                reason = "that would save little, and this access would no longer be contiguous in its loop"
                self.obstacle = note(reason, scattered.node.span)
            else:
                return new
        return ring

    def _saves_little(self, old: Arrangement, new: Arrangement) -> bool:
        storage = self.temporary.storage
        saved = (self._elements(old) - self._elements(new)) * storage.dtype.bytes
        return saved <= _TRIVIAL_BYTES and storage.scope in ("global", "local")

    def _scattered(self, axis: Axis, slots: int) -> Access | None:
        """An access that would wrap within a vector, or within the innermost loop of a hot nest."""
        for access, (facts, value) in zip(self.temporary.accesses, axis.values, strict=False):
            wrapping = {
                var for it in facts.modulo(value, slots).terms if it not in value.terms for var in vars_of(it)
            }
            if not wrapping.isdisjoint(_vector_variables(access)):
                return access
            trips = [_trips(loop, access) for loop in access.loops]
            inner = [loop.var for loop, count in zip(access.loops, trips, strict=True) if count > 1]
            if prod(trips) >= _HOT and inner[-1] in wrapping:
                return access
        return None


def _vector_variables(access: Access) -> Sequence[Var]:
    found = [loop.var for loop in access.loops if loop.kind is LoopKind.VECTORIZED]
    if isinstance(access.node, Load | Store) and access.node.indices:
        found.append(lane(access.node.indices[-1].dtype.lanes))
    return found


def _trips(loop: For, access: Access) -> int:
    low, high, step, _, _ = access.facts.domains[loop.var]
    return typical(high - low + abs(step), access.facts) // abs(step)
