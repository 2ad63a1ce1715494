"""Splitting a loop by what its indices divide it by, so that its accesses move in even steps.

for j in range(28): y[j] = x[j % 2, j // 2]    ->    for j_0, j_1 in T.grid(14, 2): y[...] = x[j_1, j_0]
"""

from __future__ import annotations

from collections.abc import Iterator

from tirc.arith import Linear
from tirc.arith.linear import Division
from tirc.passes.auto.graph import Graph
from tirc.passes.auto.stages import Loop, Stage
from tirc.schedule.loops.counting import split


def split_digits(graph: Graph, stage: Stage) -> None:
    while (found := next(_divided(stage), None)) is not None:
        with graph.attempt() as done:
            split(graph.sch, found[0].ref, [None, found[1]])
        if not done or (finer := graph.stage(stage.ref)) is None:
            break
        stage = finer


def _divided(stage: Stage) -> Iterator[tuple[Loop, int]]:
    for use in stage.reads:
        for loop in stage.spatial:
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
