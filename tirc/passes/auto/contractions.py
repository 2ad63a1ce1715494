"""Contractions: sums of products in which an operand's element serves many results.

Matrix products in any layout, einsums and convolutions differ only in how their accesses move. This file
tells them from other stages. `blocking` cuts one into tasks, and `products` takes the steps.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from tirc.analysis.reduction import update_of
from tirc.ir import Binary
from tirc.ir.walk import subexprs
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage, Use


class Side(NamedTuple):
    """An operand, and the spatial loops that move it alone, outermost first in the result."""

    operand: Use
    loops: tuple[Loop, ...]

    @property
    def size(self) -> int:
        return prod(loop.size for loop in self.loops)


class Contraction(NamedTuple):
    stage: Stage
    #: The spatial loops that move both operands, or neither.
    batch: tuple[Loop, ...]
    sides: tuple[Side, Side]


def contraction_of(stage: Stage) -> Contraction | None:
    if not stage.reducing or len(stage.stores) != 1 or any(use.is_indirect for use in stage.reads):
        return None
    update = update_of(stage.stores[0])
    if update is None or not any(isinstance(node, Binary) for node in subexprs(update.operand)):
        return None
    deep = [use for use in stage.reads if any(map(use.moves_with, stage.reducing))]
    if len(deep) < 2:
        return None
    a, b = sorted(deep, key=lambda use: -prod(it.size for it in stage.loops if use.moves_with(it)))[:2]
    loops = sorted(stage.spatial, key=lambda loop: -abs(stage.write.stride(loop) or 0))

    def side(own: Use, other: Use) -> Side:
        # The channels of one group, as in `x[c // 8]`, share the other operand too.
        alone = (it for it in loops if own.moves_with(it) and not other.stride(it))
        return Side(own, tuple(it for it in alone if not other.moves_with(it) or own.stride(it)))

    sides = side(a, b), side(b, a)
    batch = tuple(loop for loop in loops if all(loop not in it.loops for it in sides))
    return Contraction(stage, batch, sides)


def with_further_factors(found: Contraction) -> Contraction:
    """A loop that moves just a third factor uses the larger operand again, so it joins the smaller's side."""
    stage, batch, (larger, smaller) = found
    further = [it for it in batch if not any(side.operand.moves_with(it) for side in found.sides)]
    loops = tuple(sorted((*smaller.loops, *further), key=lambda loop: -abs(stage.write.stride(loop) or 0)))
    shared = tuple(it for it in batch if it not in further)
    return Contraction(stage, shared, (larger, smaller._replace(loops=loops)))


def is_contraction(stage: Stage) -> bool:
    """Whether `stage` is for `schedule_contraction`, so that no producer is inlined into it before."""
    if (found := contraction_of(stage)) is None:
        return False
    used = [side for side in found.sides if side.loops]
    if len(used) == 1:  # a matrix times a vector, unless it is a sliding window
        return all(len(index.vars) <= 1 for index in used[0].operand.indices) or not stage.is_window
    return bool(used)


def schedule_contraction(graph: Graph, stage: Stage) -> None:
    """Schedules `stage`, with whatever producers and consumers belong in its loops."""
    from tirc.passes.auto.products import schedule_product

    schedule_product(graph, stage)
