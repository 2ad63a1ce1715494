"""When each temporary holds something that may still be needed.

Time counts statements as they are written, from 1, as `Site.order` does, so the branches of an `if`
follow each other. A lifetime is a half-open interval. Two temporaries of one `region` whose lifetimes
do not meet can have the same memory. A lifetime runs from the first use to the last, and further:

- over a loop around a use, unless the temporary is declared in it or no value passes between iterations;
- in a loop over threads, from the barrier before a use to the barrier after it;
- once a pointer that promises nothing has left, through the last extern call that can follow.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from tirc.analysis.access import accesses_of
from tirc.analysis.layout import element_count
from tirc.analysis.privacy import plainly_covered
from tirc.analysis.timeline import Escape, Level, Moment, Timeline, Use, timelines_of
from tirc.arith import Facts, Linear
from tirc.ir import Alloc, Buffer, Call, Expr, For, Module
from tirc.ir.build import binary, int_value


class Pin(NamedTuple):
    """The first `pointer` that gave a buffer away, and the last `reader` that may go through it."""

    pointer: Expr
    reader: Expr | None


class Lifetime(NamedTuple):
    alloc: Alloc
    declared: Moment
    start: int
    stop: int
    last_use: int
    last_store: int  # 0 if only calls write it
    pin: Pin | None
    lent: bool  # whether a call gets a pointer to it

    @property
    def buffer(self) -> Buffer:
        return self.alloc.buffer

    @property
    def region(self) -> Level | None:
        return self.declared.region

    @property
    def outlives_declaration(self) -> bool:
        """Whether a kept pointer may be used after the body that declares it has ended."""
        levels = self.declared.path[self.declared.region_depth :]
        if self.pin is None or self.pin.reader is None or not levels:
            return False
        return self.stop > levels[-1].stop or any(level.repeats for level in levels)


class Invocation(NamedTuple):
    """A call of a function of the module, whose own temporaries are alive from `start` until `stop`."""

    call: Call
    moment: Moment
    start: int
    stop: int


class Liveness:
    """The lifetimes in one function. A temporary that is never used has none."""

    def __init__(self, timeline: Timeline, *, is_called: bool) -> None:
        self.func = timeline.func
        self.end = timeline.end
        self.timeline = timeline
        self._is_called = is_called
        self._outside_times = [moment.time for moment, _ in timeline.outside]
        self.lifetimes = {
            buffer: self._lifetime(alloc, declared, timeline.uses[buffer])
            for buffer, (alloc, declared) in timeline.allocs.items()
            if buffer in timeline.uses
        }
        self.invocations = [self._invocation(*found) for found in timeline.calls]

    def size(self, buffer: Buffer) -> tuple[Linear, Facts]:
        """The bytes that a temporary takes, and what is known where it is declared."""
        is_constant = all(int_value(expr) is not None for expr in buffer.layout)
        facts = Facts() if is_constant else accesses_of(self.func).declarations[buffer].facts
        count = element_count(buffer)
        count = count if buffer.offset is None else binary("+", count, buffer.offset)
        return facts.index(count) * buffer.dtype.bytes, facts

    def _lifetime(self, alloc: Alloc, declared: Moment, uses: Sequence[Use]) -> Lifetime:
        buffer, depth = alloc.buffer, len(declared.path)
        start = self._stretched(buffer, uses, uses[0].moment, depth)[0]
        stop = self._stretched(buffer, uses, uses[-1].moment, depth)[1]
        pin = None
        for escape in self.timeline.escapes.get(buffer, ()):
            since, until, reader = self._pinned(escape)
            if pin is None or (reader is not None and (pin.reader is None or until >= stop)):
                pin = Pin(escape.pointer if pin is None else pin.pointer, reader)
            start, stop = min(start, since), max(stop, until)
        last_store = max((use.moment.time for use in uses if use.stores), default=0)
        lent = buffer in self.timeline.lent
        return Lifetime(alloc, declared, start, stop, uses[-1].moment.time, last_store, pin, lent)

    def _invocation(self, moment: Moment, call: Call, leaks: bool) -> Invocation:
        start, stop = self._pinned(Escape(moment, call))[:2] if leaks else (moment.time, moment.time + 1)
        return Invocation(call, moment, start, stop)

    def _stretched(self, buffer: Buffer, uses: Sequence[Use], at: Moment, depth: int) -> tuple[int, int]:
        """The time that the first or the last use, `at`, stands for. Levels from `depth` on count."""
        for level in at.path[depth:]:
            if level.is_concurrent:
                return level.between_barriers(at.time)
            if level.repeats and not self._passes_nothing(buffer, uses, level):
                return level.start, level.stop
        return at.time, at.time + 1

    def _passes_nothing(self, buffer: Buffer, uses: Sequence[Use], level: Level) -> bool:
        """Whether each iteration writes what it reads, and nothing reads it after the loop."""
        loop = level.stmt
        if not isinstance(loop, For) or uses[-1].moment.time >= level.stop:
            return False
        if not uses[bisect_left(uses, level.start, key=lambda use: use.moment.time)].stores:
            return False
        accesses = accesses_of(self.func)
        group = [it for it in accesses.of[buffer] if level.start < it.site.order < level.stop]
        return buffer not in accesses.escapes and plainly_covered(accesses, loop, group)

    def _pinned(self, escape: Escape) -> tuple[int, int, Expr | None]:
        """From when until when the pointer may be used, and by what last."""
        start, stop = escape.moment.outermost_loop
        if self._is_called:  # its caller goes on, and may call it again
            return 0, self.end, escape.pointer
        times = self._outside_times
        count = len(times)
        for level in escape.moment.path:
            if level.repeats:
                break
            if count and level.stop <= times[count - 1] < level.end:  # in the branch that is not taken
                count = bisect_left(times, level.stop)
        if not count or times[count - 1] < start:
            return escape.moment.time, escape.moment.time + 1, None
        moment, reader = self.timeline.outside[count - 1]
        return start, max(stop, moment.outermost_loop[1]), reader


def liveness_of(module: Module) -> dict[str, Liveness]:
    """The lifetimes in each function, by its name."""
    timeline = timelines_of(module)
    timelines = {func.name: timeline(func.name) for func in module.functions}
    called = {call.name for own in timelines.values() for _, call, _ in own.calls}
    return {name: Liveness(own, is_called=name in called) for name, own in timelines.items()}
