"""Shrink each temporary to the elements that are used while it lives, and pack them densely.

for i in range(8):                            for i in range(8):
    Row = T.alloc_buffer((8, 512))    ->          Row = T.alloc_buffer((1, 24))
    ... Row[i, i + t * 65 + k] ...                ... Row[0, t * 3 + k] ...

Distinct elements stay distinct, so the order of accesses does not matter, and no claim of a loop changes.
The exception is a shared tile that a loop refills: see `tirc.analysis.refills`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from tirc.analysis.access import Accesses, accesses_of
from tirc.analysis.arrangement import Arrangement, Ring
from tirc.analysis.coordinates import Axis, Temporary, temporaries
from tirc.analysis.footprint import Comb, is_plain
from tirc.analysis.refills import is_refilled, refills
from tirc.analysis.regions import packed, spanning, typical
from tirc.arith import ZERO, Facts
from tirc.errors import Diagnostic, note
from tirc.ir import PrimFunc
from tirc.passes.base import Context, Pass
from tirc.passes.rearrange import rearrange

#: A symbolic extent gives way to another only if that is below this share of it: `n - 2` is not worth it.
_SYMBOLIC_SHARE: Final = 0.95


@dataclass(frozen=True)
class ShrinkBuffers(Pass):
    """Shrink each temporary to the elements that one instance of it uses, with no gaps between them."""

    name = "shrink-buffers"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        accesses = accesses_of(func)
        arrangements = []
        for storage, temporary in temporaries(accesses):
            match _best(accesses, temporary) if isinstance(temporary, Temporary) else temporary:
                case Arrangement() as arrangement:
                    arrangements.append(arrangement)
                case Diagnostic(_, reason, span):
                    context.remark(span or storage.span, f"{storage.name} keeps its size: {reason}")
        func = rearrange(func, accesses, arrangements)
        # Once gaps are closed, the first and the last tooth may turn out to be partly unused.
        had_gaps = any(isinstance(move, Comb) and move.has_gaps for it in arrangements for move in it.moves)
        return self.run(func, Context()) if had_gaps else func


def smallest(temporary: Temporary) -> Arrangement | Diagnostic | None:
    """A smaller arrangement, or what is in the way of one; None if every element is used."""
    return _arrangement(temporary, temporary.site.facts) or _unknown_index(temporary)


def _best(accesses: Accesses, temporary: Temporary) -> Arrangement | Diagnostic | None:
    best = smallest(temporary)
    for loop, outer in refills(accesses, temporary):
        tile = _arrangement(temporary, outer)
        is_better = tile and (not isinstance(best, Arrangement) or tile.elements < best.elements)
        if tile and is_better and is_refilled(accesses, tile, loop):
            return tile
    return best


def _arrangement(temporary: Temporary, outer: Facts) -> Arrangement | None:
    """Without gaps, or else as a box if a window or a pointer's range lies across them."""
    axes = temporary.axes()
    combs = [packed(axis.values, outer) for axis in axes]
    boxes = (spanning(it.base, outer.extreme("max", it.last - it.base + 1, ZERO)) for it in combs)
    for candidates in (combs, boxes):
        moves: list[Comb | Ring | None] = [
            comb if _is_smaller(comb, axis, outer) else None
            for axis, comb in zip(axes, candidates, strict=True)
        ]
        if not any(moves):
            break
        if (arrangement := Arrangement(temporary, axes, moves)).keeps_stretches:
            return arrangement
    return None


def _unknown_index(temporary: Temporary) -> Diagnostic | None:
    for access, touch in zip(temporary.accesses, temporary.touches, strict=False):
        if not all(is_plain(index) and all(var.exact for var in index.vars) for index in touch.indices):
            return note("it is not known which elements this uses", access.node.span)
    return None


def _is_smaller(comb: Comb, axis: Axis, facts: Facts) -> bool:
    if not comb.count.terms:
        return comb.count.constant < typical(axis.extent, facts)
    # A constant size stays one, so that it can be planned.
    return (
        bool(axis.extent.terms) and typical(comb.count, facts) < typical(axis.extent, facts) * _SYMBOLIC_SHARE
    )
