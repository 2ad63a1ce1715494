"""Splitting a loop by what its indices divide it by, so that its accesses move in even steps.

for j in range(28): y[j] = x[j % 2, j // 2]    ->    for j_0, j_1 in T.grid(14, 2): y[...] = x[j_1, j_0]
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tirc.arith import Linear
from tirc.arith.linear import Division
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage, Use
from tirc.schedule.loops.counting import split


def split_digits(graph: Graph, stage: Stage) -> None:
    while (found := next(divided(stage.reads, stage.spatial), None)) is not None:
        with graph.attempt() as done:
            split(graph.sch, found[0].ref, [None, found[1]])
        if not done or (finer := graph.stage(stage.ref)) is None:
            break
        stage = finer


def divided(reads: Iterable[Use], loops: Sequence[Loop]) -> Iterator[tuple[Loop, int]]:
    """Loops that an index divides by a factor of their extent, each with that factor."""
    for use in reads:
        for loop in loops:
            if loop.extent is not None and use.stride(loop) is None:
                for divisor in (it for index in use.indices for it in _divisors(index, loop)):
                    if 1 < divisor < loop.extent and loop.extent % divisor == 0:
                        yield loop, divisor


def _divisors(form: Linear, loop: Loop) -> Iterator[int]:
    for atom in form.terms:
        if isinstance(atom, Division) and (divisor := atom.divisor.value):
            yield from _divisors(atom.dividend, loop)
            if (weight := atom.dividend.terms.get(loop.var)) and divisor % weight == 0:
                yield divisor // abs(weight)
