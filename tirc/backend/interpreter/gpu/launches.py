"""Running the threads of a block from one barrier to the next.

The order changes at each barrier and with each block: upwards, downwards, and shuffled from a fixed seed.
The lanes of a warp wait for each other at a shuffle or a wmma call, which the warp then makes as one.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from itertools import count, product
from random import Random
from typing import Any, NamedTuple, TypeAlias

from tirc.backend.interpreter.gpu.races import Actor, Monitor, Race, Shadow, coordinates
from tirc.backend.interpreter.memory import Address
from tirc.backend.interpreter.undefined import Layout, Undefined
from tirc.errors import Span, TircError, note
from tirc.ir import Buffer, Call
from tirc.ir.shuffles import WARP, source_lane


class Wait(NamedTuple):
    """A call at which threads wait for each other."""

    call: Call
    what: str
    #: Takes each lane's operands and gives each lane's result. None is a barrier, for the whole block.
    collective: Callable[[Call, Sequence[tuple[Any, ...]]], Sequence[object]] | None = None


#: Where a thread stands: at a `Wait`, with its operands. None is its end.
Stop: TypeAlias = tuple[Wait, tuple[Any, ...]] | None
Thread: TypeAlias = Generator[Stop, object, object]


def shuffle(call: Call, lanes: Sequence[tuple[Any, ...]]) -> list[object]:
    """A lane's operands are its value, the operand that chooses a lane, and the width."""
    absent = Undefined(Layout(Buffer("lanes", call.dtype, ()), 0, [1]), len(lanes), call.span)
    sources = (source_lane(call.name, lane, *operands[1:]) for lane, operands in enumerate(lanes))
    return [lanes[source][0] if source < len(lanes) else absent for source in sources]


def owned(address: Address, by_thread: bool) -> Address:
    assert address.storage is not None
    address.storage.owner = "thread" if by_thread else "block"
    return address


class Launch:
    """One run of a kernel. `shape` has the threads of a block along each axis, from x onwards."""

    def __init__(self, monitor: Monitor, shape: Sequence[int]) -> None:
        self._monitor = monitor
        self._indices = [indices[::-1] for indices in product(*map(range, shape[::-1]))]
        self._blocks, self._random = 0, Random(0)
        monitor.shadows["grid"] = Shadow()

    def enter(self) -> None:
        """Begins a block, before its shared memory is declared."""
        self._monitor.shadows["block"] = Shadow()

    def run(self, block: list[int], threads: Sequence[Thread]) -> None:
        """`block` is a new list of its indices, and `threads` are in the order of their numbers."""
        warps = [range(first, min(first + WARP, len(threads))) for first in range(0, len(threads), WARP)]
        self._blocks += 1
        for stretch in count():
            actors = [Actor("thread", indices, block, stretch) for indices in self._indices]
            stops: list[Stop] = [None] * len(threads)
            failures: list[TircError] = []
            turn = self._blocks + stretch
            for warp in self._ordered(warps, turn):
                self._run_warp(warp, self._ordered(warp, turn), threads, actors, stops, failures)
            if failures:
                raise failures[0]
            if _meeting(stops, actors, "block") is None:
                return

    def _ordered(self, items: Sequence[Any], turn: int) -> Sequence[Any]:
        if turn % 3 == 0:
            return self._random.sample(items, len(items))
        return items if turn % 3 == 1 else items[::-1]

    def _run_warp(
        self,
        warp: range,
        order: Sequence[int],
        threads: Sequence[Thread],
        actors: Sequence[Actor],
        stops: list[Stop],
        failures: list[TircError],
    ) -> None:
        """To the next barrier. After an error the others still run, since they may show a race behind it."""
        monitor, lanes, first = self._monitor, slice(warp.start, warp.stop), actors[warp.start]
        whole = Actor("warp", (warp.start // WARP,), first.block, first.stretch)
        results: Sequence[object] = [None] * len(warp)
        while True:
            known = len(failures)
            for number in order:
                monitor.actor = actors[number]
                try:
                    stops[number] = threads[number].send(results[number - warp.start])
                except StopIteration:
                    stops[number] = None
                except Race:
                    raise
                except TircError as failure:
                    failures.append(failure)
            if len(failures) > known:
                return
            wait = _meeting(stops[lanes], actors[lanes], "warp")
            if wait is None or wait.collective is None:
                return
            monitor.actor = whole
            results = wait.collective(wait.call, [stop[1] for stop in stops[lanes] if stop is not None])


def _meeting(stops: Sequence[Stop], actors: Sequence[Actor], team: str) -> Wait | None:
    """Where all the threads wait. None if they have all ended."""
    waits = [stop and stop[0] for stop in stops]
    wait = next(filter(None, waits), None)
    if wait is None or all(it is wait for it in waits):
        return wait
    present, absent = waits.index(wait), next(at for at, it in enumerate(waits) if it is not wait)
    other = waits[absent]
    span: Span | None = None if other is None else other.call.span
    instead = "ends without reaching it" if other is None else f"waits at this {other.what} instead"
    raise TircError(
        f"{actors[present]} waits at a {wait.what} that not all threads of its "
        f"{'block' if wait.collective is None else team} reach",
        wait.call.span,
        notes=[note(f"thread {coordinates(actors[absent].indices)} {instead}", span)],
        hint="move it out of what depends on the thread",
    )
