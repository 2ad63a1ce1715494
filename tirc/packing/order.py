"""An order of tasks in which few bytes are alive at once.

The problem is NP-hard. A depth-first order that starts with the hungriest operand is best for trees, and
a beam search over the sets of finished tasks then looks for a lower peak. Its width falls as the number
of tasks grows, so time stays close to linear and the answer does not depend on the clock.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Final, NamedTuple

from tirc.packing.bits import members

#: How many tasks, times the width of the beam, one search may look at; and the least and greatest width.
_BUDGET: Final = 6_000
_WIDTHS: Final = (3, 64)
#: How many of the tasks that are ready are tried next.
_CHOICES: Final = 8
_ROUNDS: Final = 3


class Datum(NamedTuple):
    """It is alive from its first user to its last, or from the `start` or until the `end` of all tasks."""

    size: int
    start: bool = False
    end: bool = False


class Task(NamedTuple):
    after: Sequence[int]  # tasks with lower numbers
    uses: Sequence[int]  # data, each once
    hosts: Sequence[int] = ()  # data in whose bytes it could put an output, if it is their last user


class _State(NamedTuple):
    """Sets of tasks are the bits of an integer."""

    live: int
    peak: int
    done: int
    ready: int
    last: tuple[int, _State] | None


def _peak(tasks: Sequence[Task], data: Sequence[Datum], order: Sequence[int]) -> int:
    search = _Search(tasks, data, order)
    state = search.start
    for task in range(len(tasks)):
        state = search.step(state, task)
    return state.peak


def low_order(tasks: Sequence[Task], data: Sequence[Datum]) -> list[int]:
    """The tasks as they are given, unless an order with a lower peak is found."""
    candidates = [list(range(len(tasks))), _depth_first(tasks, data)]
    peak, _, order = min((_peak(tasks, data, it), rank, it) for rank, it in enumerate(candidates))
    floor = max((sum(data[n].size for n in task.uses if n not in task.hosts) for task in tasks), default=0)
    for _ in range(_ROUNDS):
        if peak <= floor or (better := _Search(tasks, data, order).below(peak)) is None:
            break
        peak, order = better
    return order


def _depth_first(tasks: Sequence[Task], data: Sequence[Datum]) -> list[int]:
    """Of the tasks that one waits for, first that which needs most beyond what it leaves behind."""
    seen: set[int] = {n for n, datum in enumerate(data) if datum.start}
    needs: list[int] = []
    leaves: list[int] = []
    operands: list[list[int]] = []
    for task in tasks:
        operands.append(sorted(task.after, key=lambda n: (leaves[n] - needs[n], n)))
        need = held = 0
        for operand in operands[-1]:
            need, held = max(need, held + needs[operand]), held + leaves[operand]
        needs.append(max(need, sum(data[n].size for n in task.uses)))
        leaves.append(sum(data[n].size for n in task.uses if n not in seen))
        seen.update(task.uses)
    order: dict[int, None] = {}
    waited = {n for task in tasks for n in task.after}
    stack = [(n, False) for n in reversed(range(len(tasks))) if n not in waited]
    while stack:
        number, is_ready = stack.pop()
        if is_ready:
            order[number] = None
        elif number not in order:
            stack += [(number, True), *((n, False) for n in reversed(operands[number]))]
    return list(order)


class _Search:
    """Here the tasks are numbered by their places in `order`."""

    def __init__(self, tasks: Sequence[Task], data: Sequence[Datum], order: Sequence[int]) -> None:
        place = {task: at for at, task in enumerate(order)}
        self._order, self._tasks, self._data = order, [tasks[n] for n in order], data
        self._users = [0] * len(data)
        self._waits = [sum(1 << place[n] for n in set(task.after)) for task in self._tasks]
        self._next: list[list[int]] = [[] for _ in tasks]
        for at, task in enumerate(self._tasks):
            for number in task.uses:
                self._users[number] |= 1 << at
            for number in task.after:
                self._next[place[number]].append(at)
        ready = sum(1 << at for at, task in enumerate(self._tasks) if not task.after)
        live = sum(datum.size for datum in data if datum.start)
        self.start = _State(live, live, 0, ready, None)

    def step(self, state: _State, at: int) -> _State:
        task, done = self._tasks[at], state.done | 1 << at
        live, freed, shared = state.live, 0, 0
        for number in task.uses:
            (size, start, end), users = self._data[number], self._users[number]
            if not (start or users & state.done):
                live += size
            if not end and users & done == users:
                freed += size
                shared = max(shared, size) if number in task.hosts else shared
        ready = state.ready ^ 1 << at
        for later in self._next[at]:
            if self._waits[later] & done == self._waits[later]:
                ready |= 1 << later
        return _State(live - freed, max(state.peak, live - shared), done, ready, (at, state))

    def below(self, limit: int) -> tuple[int, list[int]] | None:
        """An order whose peak is under `limit`, with that peak."""
        width = min(max(_BUDGET // max(len(self._tasks), 1), _WIDTHS[0]), _WIDTHS[1])
        beam = [self.start] if self.start.peak < limit else []
        for _ in self._tasks:
            reached: dict[int, _State] = {}
            for state in beam:
                for at in islice(members(state.ready), _CHOICES):
                    new = self.step(state, at)
                    if new.peak < (reached[new.done].peak if new.done in reached else limit):
                        reached[new.done] = new
            beam = sorted(reached.values(), key=lambda it: (it.live, it.peak))[:width]
        if not beam:
            return None
        order, last = [], beam[0].last
        while last is not None:
            order.append(self._order[last[0]])
            last = last[1].last
        return beam[0].peak, order[::-1]
