"""Which stages are computed where they are read, rather than stored.

A stage goes if computing it once for each read costs no more than storing and loading it would.
Consumers are settled first, so that reads which inlining makes equal count once.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Final

from tirc.arith import Linear
from tirc.ir.walk import size
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage, Use
from tirc.schedule.placement.inline import compute_inline

#: What storing a value and loading it again costs, in simple operations.
_ROUND_TRIP: Final = 6
#: No statement grows past this many nodes.
_MAX_NODES: Final = 4000
#: The back end computes about this many rows of a stencil together, and what they share once.
_ROWS: Final = 5
#: A row shorter than this leaves most lanes idle.
_SHORT_ROW: Final = 8
#: LLVM moves the guards of a window this small out of its loops.
_FEW_BRANCHES: Final = 9


def inline_stages(graph: Graph, spared: Callable[[Stage], bool]) -> None:
    """Nothing is inlined into a stage that is `spared`."""
    # What is free goes first, so that a cheap stage joins its producer before it is copied.
    for allowance in (0, _ROUND_TRIP):
        for ref in [stage.ref for stage in graph.stages][::-1]:
            stage = graph.stage(ref)
            if stage is None or not graph.may_fuse or not _is_formula(graph, stage):
                continue
            consumers = graph.consumers(stage)
            if not consumers or any(spared(it) or _narrows_math(stage, it) for it in consumers):
                continue
            if _pays(stage, consumers, allowance):
                with graph.attempt():
                    compute_inline(graph.sch, ref)


def _is_formula(graph: Graph, stage: Stage) -> bool:
    """An index from memory is checked at run time, and must fail even where nobody reads the result."""
    return (
        not stage.reducing
        and len(stage.stores) == 1
        and graph.is_temporary(stage.write.buffer)
        and not any(use.is_indirect for use in stage.reads)
    )


def fits_into(stage: Stage, consumer: Stage) -> bool:
    """Whether the consumer stays small enough, and gets no guard on an index from memory."""
    buffer = stage.write.buffer
    present = size(*[expr for stmt in consumer.block.body for expr in stmt.exprs])
    is_small = present + size(stage.stores[0].value) * consumer.loads_of(buffer) <= _MAX_NODES
    return is_small and not (stage.is_guarded and any(use.is_indirect for use in consumer.reads_of(buffer)))


def _narrows_math(stage: Stage, consumer: Stage) -> bool:
    """Whether the math functions of one would lose their vectors to the short rows of the other."""
    fewer, more = sorted((stage.points, consumer.points))
    if fewer * _SHORT_ROW < more:
        return False  # one only samples the other, or spreads it
    pairs = (stage, consumer), (consumer, stage)
    return any(one.calls_math and other.row_length < _SHORT_ROW <= one.row_length for one, other in pairs)


def _pays(stage: Stage, consumers: list[Stage], allowance: int) -> bool:
    buffer, times = stage.write.buffer, 0.0
    for consumer in consumers:
        reads = consumer.reads_of(buffer)
        if not fits_into(stage, consumer):
            return False
        times += _evaluations(consumer, reads) / stage.points
    if times <= 1:
        return True
    if not stage.is_streaming or (stage.is_guarded and not all(map(_masks_edges, consumers))):
        return False
    return (stage.operations + max(len(stage.reads) - 1, 0) / 2) * (times - 1) <= allowance


def _masks_edges(consumer: Stage) -> bool:
    """Whether guards that move into `consumer` cost nothing in its interior."""
    if not consumer.is_streaming or not consumer.is_window or (read := consumer.main_read) is None:
        return consumer.is_streaming and not consumer.reducing
    # Only the edges of a plane are masked. Along an outer loop, each point of the window has a branch.
    outer = {loop.var for loop in consumer.by_layout()[: len(consumer.spatial)][:-2]}
    slides = any(len(index.vars) > 1 and not outer.isdisjoint(index.vars) for index in read.indices)
    return not slides or prod(loop.size for loop in consumer.reducing) <= _FEW_BRANCHES


def _evaluations(consumer: Stage, reads: list[Use]) -> float:
    """How often `consumer` would compute what it gets from `reads`, which are of one buffer."""
    if not reads:
        return 0
    # What does not move with the innermost loops is computed outside them.
    loops = consumer.by_layout()
    while loops and not any(use.moves_with(loops[-1]) for use in reads) and not consumer.reducing:
        loops.pop()
    points = prod(loop.size for loop in loops)
    if len(loops) < 2 or consumer.reducing:
        return points * len(reads)
    shared = {_shifted(use, loops[-2], row) for use in reads for row in range(_ROWS)}
    return points * len(shared) / _ROWS


def _shifted(use: Use, loop: Loop, by: int) -> tuple[object, ...]:
    slopes = (index.slope(loop.var) for index in use.indices)
    return tuple(
        (index, by) if slope is None else index + slope * Linear(by)
        for index, slope in zip(use.indices, slopes, strict=True)
    )
