"""When each root of a graph is alive: from its allocation, on every path that leads to a use of it.

So a lifetime has a hole in an arm that neither makes the tensor nor leads to a use. A root whose
pointer has escaped is used by every extern call that can follow.
"""

from __future__ import annotations

from typing import NamedTuple

from tirc.analysis.graph.memory import Memory, Root
from tirc.errors import Span
from tirc.ir.graph import Binding, Branch, Steps, in_order

#: Half-open intervals of time, in order and apart.
Pieces = list[tuple[int, int]]


class _Need(NamedTuple):
    stop: int  # of the piece that is open
    span: Span | None  # of a use that is still to come


class Lifetimes:
    """Without `pins`, only the uses that the graph itself shows count."""

    def __init__(self, memory: Memory, *, pins: bool = True) -> None:
        self._memory = memory
        self.pieces: dict[Root, Pieces] = {}
        #: For each step, the roots that it touches and that are needed after it, with a place that does.
        self.survivors: dict[Binding, dict[Root, Span | None]] = {}
        #: For each branch, inner ones first, the roots that leave each arm. No run has some of both.
        self.rivals: list[tuple[list[Root], list[Root]]] = []
        self._open: dict[Root, _Need] = {}
        self._is_pinned = not pins
        for ref in memory.results:
            self._use(ref.roots, memory.end, memory.graph.end)
        self._steps(memory.graph.body)
        for pieces in self.pieces.values():
            pieces.reverse()

    def _use(self, roots: tuple[Root, ...], time: int, span: Span | None) -> None:
        for root in roots:
            if root.origin is not None:
                self._open.setdefault(root, _Need(time + 1, span))

    def _close(self, root: Root, start: int) -> None:
        pieces = self.pieces.setdefault(root, [])
        if (need := self._open.pop(root, None)) is not None and start < need.stop:
            pieces.append((start, pieces.pop()[1] if pieces and pieces[-1][0] <= need.stop else need.stop))

    def _steps(self, body: Steps) -> None:
        memory = self._memory
        for binding in reversed(list(in_order(body))):
            time = memory.time[binding]
            if isinstance(binding, Branch):
                self._branch(binding)
            if not self._is_pinned and binding in memory.calls_out:
                self._is_pinned = True
                self._use(tuple(root for root in memory.escaped if root.born <= time), time, binding.span)
            if binding in memory.touches:
                roots = tuple(root for touch in memory.touches[binding] for root in touch.ref.roots)
                self.survivors[binding] = {
                    root: self._open[root].span for root in roots if root in self._open
                }
                self._use(roots, time, binding.span)
            for root in memory.born.get(binding, ()):
                self._close(root, time)

    def _branch(self, branch: Branch) -> None:
        start, (middle, end) = self._memory.time[branch] + 1, self._memory.arms[branch]
        after, was_pinned = dict(self._open), self._is_pinned
        first = [root for root in after if start <= root.born < middle]
        second = [root for root in after if root.born >= middle]
        for root in first:
            self._close(root, end)
        self._steps(branch.arms[1].body)
        entering, is_pinned = dict(self._open), self._is_pinned
        for root in entering:
            self._close(root, middle)
        self._open = {root: need._replace(stop=middle) for root, need in after.items() if root.born < middle}
        self._is_pinned = was_pinned
        self._steps(branch.arms[0].body)
        self._is_pinned |= is_pinned
        for root, need in entering.items():
            if root.born < start:
                self._open.setdefault(root, need._replace(stop=start))
        self.rivals.append((first, second))
