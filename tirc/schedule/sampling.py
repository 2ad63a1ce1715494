"""The steps with which TVM's search makes its choices. Each gives its recorded decision.

Without a decision the choice is a fixed valid one, so that a schedule always does the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tirc.analysis.scope import trip_count
from tirc.errors import TircError, note
from tirc.schedule.iteration import MAX_FACTORS
from tirc.schedule.lookup import get_consumers, get_loops
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step


@step
def sample_categorical(
    sch: Schedule, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
) -> int:
    if not candidates or len(probs) != len(candidates):
        raise TircError("sample_categorical takes one or more candidates, and a probability for each")
    position = probs.index(max(probs)) if decision is None else decision
    if not 0 <= position < len(candidates):
        hint = f"it is an index into the candidates, from 0 to {len(candidates) - 1}"
        raise TircError(f"the decision {decision} picks no candidate", hint=hint)
    return candidates[position]


@step
def sample_perfect_tile(
    sch: Schedule,
    loop: LoopRef,
    n: int,
    max_innermost_factor: int = 16,
    decision: Sequence[int] | None = None,
) -> list[int | None]:
    extent = _extent(sch, loop, n)
    if decision is None:
        limit = min(extent or 1, max_innermost_factor if max_innermost_factor > 0 else 1 << 16, 1 << 16)
        innermost = max(factor for factor in range(1, limit + 1) if (extent or 1) % factor == 0)
        return _fitted(extent, [*[1] * (n - 1), innermost])
    return _decided(sch, loop, extent, n, decision)


@step
def sample_partitioned_tile(
    sch: Schedule,
    loop: LoopRef,
    n: int,
    partition_pos: int = 0,
    innerpart_factor: int = 1,
    decision: Sequence[int] | None = None,
) -> list[int | None]:
    extent = _extent(sch, loop, n)
    if decision is None:
        return _fitted(extent, [*[1] * (n - 1), max(innerpart_factor, 1)])
    return _decided(sch, loop, extent, n, decision)


def _extent(sch: Schedule, loop: LoopRef, tiles: int) -> int | None:
    if not 1 <= tiles <= MAX_FACTORS:
        raise TircError(f"n cannot be {tiles}", hint=f"a loop is tiled into 1 to {MAX_FACTORS} factors")
    cursor = sch.loop(loop)
    return trip_count(cursor.stmt, cursor.facts).value


def _decided(
    sch: Schedule, loop: LoopRef, extent: int | None, n: int, decision: Sequence[int]
) -> list[int | None]:
    if len(decision) != n or min(decision[1:], default=1) < 1:
        hint = f"give {n} positive factors"
        raise TircError(f"the decision {list(decision)} does not tile a loop {n} ways", hint=hint)
    factors = _fitted(extent, decision)
    if extent is not None and prod(decision) != extent:
        message = (
            f"loop {loop.var.name} has {extent} iterations, so the decision {list(decision)} became {factors}"
        )
        sch.remark(None, message)
    return factors


def _fitted(extent: int | None, factors: Sequence[int]) -> list[int | None]:
    """As in TVM, the first factor from the inside that does not divide what is left takes all of it."""
    if not extent:
        return [None, *factors[1:]]
    inner = []
    for factor in factors[:0:-1]:
        inner.append(extent if extent % factor else factor)
        extent //= inner[-1]
    return [extent, *inner[::-1]]


@step
def sample_compute_location(
    sch: Schedule, block: BlockRef | str, decision: int | None = None
) -> LoopRef | int:
    """A loop, or the decision itself if that is -1 or -2, which `compute_at` takes."""
    cursor = sch.block(block)
    if decision is None or decision in (-1, -2):
        return decision or -1
    consumers = get_consumers(sch, block)
    loops = get_loops(sch, consumers[0]) if consumers else []
    if 0 <= decision < len(loops):
        return loops[decision]
    choices = [*(f"{number} for {it.var.name}" for number, it in enumerate(loops)), "-1 to leave it"]
    raise TircError(
        f"the decision {decision} picks no place for block {cursor.stmt.name}",
        notes=[note("this is its first consumer", sch.block(it).stmt.span) for it in consumers[:1]],
        hint=f"give {', '.join(choices)}, or -2 to inline it",
    )
