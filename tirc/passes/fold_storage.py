"""Fold a temporary that slides along a loop into a ring.

    for r in range(16):                         for r in range(16):
        rows[r + 2] = ...                 ->        rows[(r + 2) % 3] = ...
        out[r] = rows[r] + rows[r + 2]              out[r] = rows[r % 3] + rows[(r + 2) % 3]

Ranges pick out the axes that may slide, so a kernel with none never loads isl. `Conflicts` then says
how few slots each needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, permutations
from math import prod
from typing import Final

from tirc.analysis.access import Access, accesses_of
from tirc.analysis.alignment import alignments
from tirc.analysis.arrangement import Arrangement, Ring
from tirc.analysis.conflicts import Conflicts
from tirc.analysis.coordinates import Axis, Temporary, temporaries
from tirc.analysis.regions import typical
from tirc.arith import lane
from tirc.arith.linear import Remainder, vars_of
from tirc.errors import Diagnostic, note
from tirc.ir import Alloc, Block, For, LoopKind, PrimFunc, Var
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass
from tirc.passes.rearrange import rearrange

#: An access that runs this often is worth keeping contiguous along its innermost loop...
_HOT: Final = 1 << 16
#: ...unless more bytes than this are at stake, or the memory is on the chip.
_TRIVIAL_BYTES: Final = 16 << 10
#: More than this share of a temporary is most of it.
_MOST: Final = 0.75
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
        self.ring: Arrangement | None = None  # the least so far
        self.obstacle: Diagnostic | None = None
        depth = len(temporary.site.loops)
        writes = [access for access in temporary.accesses if access.writes]
        updated = {(access.site.order, access.indices) for access in writes}
        reads = (
            it for it in temporary.accesses if not it.writes and (it.site.order, it.indices) not in updated
        )
        read = {loop for access in reads for loop in access.loops[depth:]}
        written = dict.fromkeys(loop for access in writes for loop in access.loops[depth:])
        #: The loops that write it and use what they wrote, one iteration after another.
        self.loops = [loop for loop in written if loop in read and not loop.is_concurrent]

    def best(self) -> Arrangement | Diagnostic | None:
        """The least ring, or what is in the way of one; None if nothing slides."""
        for axes in self.temporary.readings() if self.loops else ():
            # What slides along two dimensions may need only part of its oldest row.
            is_folded = self._try(self.temporary, axes) > 1 and self.ring
            if is_folded and not self._has_aligned_rows() and (flat := self.temporary.flattened()):
                self._try(flat, flat.axes())
        return self.ring or self.obstacle

    def _has_aligned_rows(self) -> bool:
        around = (stmt for access in self.temporary.accesses for stmt in access.site.path)
        return any(isinstance(stmt, Block) and alignments(stmt) for stmt in around)

    def _try(self, temporary: Temporary, axes: list[Axis]) -> int:
        """Keeps the least ring along `axes`, if it is the least so far. Says how many of them slide."""
        sliding = [number for number, axis in enumerate(axes) if self._may_slide(axis)]
        if not sliding:
            return 0
        if (conflicts := Conflicts.of(temporary, axes)) is None:
            self.obstacle = note("its accesses are too many or too intricate to compare")
            return 0
        for order in islice(permutations(sliding), _MAX_ORDERS):
            ring = Arrangement(temporary, axes, [None] * len(axes))
            level = [number for number in range(len(axes)) if number not in sliding]
            for number in order:
                ring = self._wrapped(ring, number, conflicts.spread(number, level))
                level.append(number)
            if any(ring.moves) and (self.ring is None or ring.elements < self.ring.elements):
                self.ring = ring
        self.obstacle = self.obstacle or note("all of it may be needed at once")
        return len(sliding)

    def _may_slide(self, axis: Axis) -> bool:
        """Whether some loop moves the writes along `axis`, and what is outside it leaves room for a ring."""
        uses = list(zip(self.temporary.accesses, axis.values, strict=False))
        terms = {atom for access, (_, value) in uses if access.writes for atom in value.terms}
        turning = {var for atom in terms if isinstance(atom, Remainder) for var in atom.vars}
        moving = {var for atom in terms for var in vars_of(atom)}
        loop = next((it for it in self.loops if it.var in moving), None)
        if loop is None or loop.var in turning:  # then it is a ring already
            return False
        # All that is written before the loop is there at one time, and so is all that is read after it.
        first = next(access for access, _ in uses if loop in access.loops)
        around = self.facts.scope | {it.var for it in first.loops[: first.loops.index(loop)]}
        for access, (facts, value) in uses:
            if loop not in access.loops and access.writes == (access.site.order < first.site.order):
                running = facts.domains.keys() - around
                reach = facts.greatest(value, running) - facts.least(value, running) + 1
                if typical(reach, facts) > typical(axis.extent, facts) * _MOST:
                    when = "written before" if access.writes else "read after"
                    reason = f"most of it is {when} the loop over {loop.var.name}"
                    self.obstacle = self.obstacle or note(reason, access.node.span)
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
        storage, before = self.temporary.storage, min(old.elements, (self.ring or old).elements)
        if new.elements > before * _MOST:
            return True
        is_plentiful = storage.scope in ("global", "local")
        return is_plentiful and (before - new.elements) * storage.dtype.bytes <= _TRIVIAL_BYTES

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
    if access.subscripts:
        found.append(lane(access.subscripts[-1].dtype.lanes))
    return found


def _trips(loop: For, access: Access) -> int:
    low, high, step, _, _ = access.facts.domains[loop.var]
    return typical(high - low + abs(step), access.facts) // abs(step)
