"""The exact way: a search that fills the skyline from its valleys.

Every packing can be shaken down until each block rests on another. So take a section of time that
lies in a valley of what is packed so far: either some block that fits within the valley lies on its
floor, or the section stays empty up to the least height at which a block could start there. Those are
the only branches. A section that has wasted more than it can spare fails.

Four things keep the tree small. Sections that no waiting block joins are searched apart. Each failure
names the sections that caused it, so decisions elsewhere are not tried again. Failed skylines are
remembered. And the search restarts, turning first to the sections and blocks that failed most.

Sets of blocks and of sections are integers, a bit for each member.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence
from math import lcm
from random import Random
from typing import Final, NamedTuple

from tirc.packing.bits import members
from tirc.packing.parts import in_sections
from tirc.packing.problem import Block

_WALL: Final = 1 << 200
_REMEMBERED: Final = 50_000
#: Steps that one node costs, besides one for each section that it looks at.
_NODE_STEPS: Final = 24

#: Sections `start` to `stop`, and the blocks that wait to be placed in them.
_Task = tuple[int, int, int]
#: Yields the tasks that it needs done. It gives 0 on success, or else the sections to blame.
_Attempt = Generator[_Task, int, int]


class _Valley(NamedTuple):
    """A section to branch on, in the level stretch from `start` to `stop` with higher ground beside it."""

    section: int
    start: int
    stop: int
    left: int  # the heights beside it
    right: int
    inside: int  # the waiting blocks that do not reach out of it


def _span(start: int, stop: int) -> int:
    return (1 << stop) - (1 << start)


def _luby(run: int) -> int:
    """1, 1, 2, 1, 1, 2, 4, ...: run lengths that are near the best for any search."""
    half = 1 << run.bit_length() - 1
    return half if run == 2 * half - 1 else _luby(run - half + 1)


class Search:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks = blocks = in_sections(blocks)
        self.sections = sections = max(block.stop for block in blocks)
        self.unit = lcm(*(block.align for block in blocks))
        #: By section: its blocks, those that reach into it from the one before, and their sizes' sum.
        self.cover, self.crossing, self.load = [0] * (sections + 1), [0] * (sections + 1), [0] * sections
        for number, block in enumerate(blocks):
            for section in range(block.start, block.stop):
                self.cover[section] |= 1 << number
                self.crossing[section] |= (section > block.start) << number
                self.load[section] += block.size
        self.steps = 0
        self.offsets = [0] * len(blocks)
        self.floor: list[int] = []
        self.spare: list[int] = []
        self.failed: dict[tuple[int, ...], int] = {}
        self.trouble = [1.0] * sections
        self.blame = [0] * len(blocks)
        self.rank = [0.0] * len(blocks)
        self.lowest_first = False

    def fit(self, capacity: int, steps: int) -> bool | None:
        """Whether the blocks fit, and then `offsets` say how; None if `steps` do not settle it."""
        if max(self.load) > capacity:
            return False
        self.failed.clear()
        random, urgency = Random(0).random, [1.0] * len(self.blocks)
        last_step, run = self.steps + steps, 0
        while self.steps < last_step:
            run += 1
            most, worst = max(self.blame) or 1, max(self.trouble)
            urgency = [
                0.1 + old * 0.9 * (1 + blame / most) for old, blame in zip(urgency, self.blame, strict=True)
            ]
            urgency = [min(it, 1e6) for it in urgency]
            self.rank = [
                (block.start - block.stop) * weight * (1 + 0.3 * random())
                for block, weight in zip(self.blocks, urgency, strict=True)
            ]
            self.blame, self.trouble = [0] * len(self.blocks), [1 + 20 * it / worst for it in self.trouble]
            self.floor, self.spare = [0] * self.sections, [capacity - load for load in self.load]
            self.lowest_first = run % 3 == 2
            if (fits := self._run(2 * len(self.blocks) * _luby(run), last_step)) is not None:
                return fits
        return None

    def _run(self, nodes: int, last_step: int) -> bool | None:
        stack = [self._solve(0, self.sections, _span(0, len(self.blocks)))]
        blamed: int | None = None
        while stack:
            try:
                task = next(stack[-1]) if blamed is None else stack[-1].send(blamed)
            except StopIteration as end:
                stack.pop()
                blamed = end.value
            else:
                if (nodes := nodes - 1) < 0 or self.steps >= last_step:
                    return None
                stack.append(self._solve(*task))
                blamed = None
        return not blamed

    def _solve(self, start: int, stop: int, waiting: int) -> _Attempt:
        if not waiting:
            return 0
        self.steps += _NODE_STEPS + stop - start
        cover, crossing = self.cover, self.crossing
        while not cover[start] & waiting:
            start += 1
        for cut in range(start + 1, stop):
            if not crossing[cut] & waiting:
                before = self._alive(start, cut) & waiting
                if before == waiting:
                    stop = cut
                    break
                tasks = (start, cut, before), (cut, stop, waiting ^ before)
                harder, easier = sorted(tasks, key=lambda task: -max(self.trouble[task[0] : task[1]]))
                return (yield harder) or (yield easier)
        skyline = (waiting, *self.floor[start:stop])
        if skyline in self.failed:
            return self.failed[skyline]
        if not (blamed := (yield from self._branch(start, stop, waiting))):
            return 0
        if len(self.failed) >= _REMEMBERED:
            self.failed.clear()
        self.failed[skyline] = blamed
        return blamed

    def _alive(self, start: int, stop: int) -> int:
        alive = 0
        for blocks in self.cover[start:stop]:
            alive |= blocks
        return alive

    def _valley(self, start: int, stop: int, waiting: int) -> _Valley:
        """The valley section with the fewest choices for the trouble that it has given."""
        floor, cover, spare, trouble = self.floor, self.cover, self.spare, self.trouble
        best, least, low = None, (_WALL, 0.0), start
        while low < stop:
            height, high = floor[low], low + 1
            while high < stop and floor[high] == height:
                high += 1
            left, right = floor[low - 1] if low > start else _WALL, floor[high] if high < stop else _WALL
            if left > height < right:
                inside = waiting & ~(self.crossing[low] | self.crossing[high])
                for section in range(low, high):
                    fitting = (cover[section] & inside).bit_count()
                    if not fitting:
                        return _Valley(section, low, high, left, right, inside)
                    choices = fitting + (spare[section] > 0)
                    score = (
                        (-1, 0.0)
                        if choices == 1
                        else (height * self.lowest_first, choices / trouble[section])
                    )
                    if score < least:
                        best, least = (section, low, high, left, right, inside), score
            low = high
        assert best is not None
        return _Valley(*best)

    def _branch(self, start: int, stop: int, waiting: int) -> _Attempt:
        floor, spare, blocks = self.floor, self.spare, self.blocks
        valley = self._valley(start, stop, waiting)
        section, height = valley.section, floor[valley.section]
        floors, spares = floor[start:stop], spare[start:stop]
        blamed = _span(max(valley.start - 1, start), min(valley.stop + 1, stop))
        fitting = sorted(members(self.cover[section] & valley.inside), key=self.rank.__getitem__)
        choices = {blocks[number]: number for number in fitting if height % blocks[number].align == 0}
        # A block that spans the whole task is as good at the bottom as anywhere.
        whole = [it for it in choices if (it.start, it.stop) == (start, stop) and it.size % self.unit == 0]
        for block in whole[:1] or choices:
            self.offsets[choices[block]] = height
            floor[block.start : block.stop] = [height + block.size] * (block.stop - block.start)
            if not (cause := (yield start, stop, waiting ^ 1 << choices[block])):
                return 0
            floor[start:stop], spare[start:stop] = floors, spares
            if not cause & _span(block.start, block.stop):
                return cause
            blamed |= cause
        if whole:
            return blamed
        if spare[section] and (gap := self._next_start(valley, waiting, fitting) - height) <= spare[section]:
            floor[section], spare[section] = height + gap, spare[section] - gap
            if not (cause := (yield start, stop, waiting)):
                return 0
            floor[start:stop], spare[start:stop] = floors, spares
            return blamed | cause if cause >> section & 1 else cause
        if not choices:
            self.trouble[section] += 1
            for number in members(self.cover[section] & waiting):
                self.blame[number] += 1
        return blamed

    def _next_start(self, valley: _Valley, waiting: int, fitting: list[int]) -> int:
        """The least height above its floor at which a block could be the lowest in the valley's section."""
        blocks, height = self.blocks, self.floor[valley.section]
        here = self.cover[valley.section] & waiting
        starts = [height + -height % blocks[number].align for number in fitting]
        starts = [_WALL, *(at for at in starts if at > height)]
        starts += [valley.left] if here & self.crossing[valley.start] else []
        starts += [valley.right] if here & self.crossing[valley.stop] else []
        if fitting:  # one of them may rest on a block beside the section
            reach = min(blocks[n].start for n in fitting), max(blocks[n].stop for n in fitting)
            rim = min(valley.left, valley.right)
            for number in members(self._alive(*reach) & waiting & ~here):
                starts.append((height if valley.inside >> number & 1 else rim) + blocks[number].size)
        return min(starts)
