"""Shrink each temporary to the elements that are used while it lives, and pack them densely.

for i in range(8):                            for i in range(8):
    Row = T.alloc_buffer((8, 512))    ->          Row = T.alloc_buffer((1, 24))
    ... Row[i, i + t * 65 + k] ...                ... Row[0, t * 3 + k] ...

Distinct elements stay distinct, so the order of accesses does not matter, and no claim of a loop changes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from tirc.analysis.access import accesses_of
from tirc.analysis.arrangement import Arrangement, Ring
from tirc.analysis.coordinates import Axis, Temporary, temporaries
from tirc.analysis.footprint import Comb, is_plain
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
        while True:
            accesses = accesses_of(func)
            arrangements = []
            for storage, temporary in temporaries(accesses):
                match smallest(temporary) if isinstance(temporary, Temporary) else temporary:
                    case Arrangement() as arrangement:
                        arrangements.append(arrangement)
                    case Diagnostic(_, reason, span):
                        context.remark(span or storage.span, f"{storage.name} keeps its size: {reason}")
            func = rearrange(func, accesses, arrangements)
            # Once gaps are closed, the first and the last tooth may turn out to be partly unused.
            if not any(isinstance(move, Comb) and move.has_gaps for it in arrangements for move in it.moves):
                return func


def smallest(temporary: Temporary) -> Arrangement | Diagnostic | None:
    """A smaller arrangement, or what is in the way of one; None if every element is used."""
    facts, axes = temporary.site.facts, temporary.axes()
    combs = [packed(axis.values, facts) for axis in axes]
    boxes = [spanning(comb.base, facts.extreme("max", comb.last - comb.base + 1, ZERO)) for comb in combs]
    for candidates in (combs, boxes):
        pairs = zip(axes, candidates, strict=True)
        moves: list[Comb | Ring | None] = [
            comb if _is_smaller(comb, axis, facts) else None for axis, comb in pairs
        ]
        if any(moves) and (arrangement := Arrangement(temporary, axes, moves)).keeps_stretches:
            return arrangement
    for access, touch in zip(temporary.accesses, temporary.touches, strict=False):
        if not all(is_plain(it) and all(var.exact for var in it.vars) for it in touch.indices):
            return note("this index may be any of its elements", access.node.span)
    return None


def _is_smaller(comb: Comb, axis: Axis, facts: Facts) -> bool:
    if not comb.count.terms:
        return comb.count.constant < typical(axis.extent, facts)
    # A constant size stays one, so that it can be planned.
    return (
        bool(axis.extent.terms) and typical(comb.count, facts) < typical(axis.extent, facts) * _SYMBOLIC_SHARE
    )
