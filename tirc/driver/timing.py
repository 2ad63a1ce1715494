"""Timing a kernel as a caller in Python sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

from tirc.driver.compilation import Kernel

_LEAST_SAMPLE = 1e-4  # seconds; quicker calls are timed in batches, so that the clock's cost is lost
_LEAST_SAMPLES = 3
_MAX_BATCH = 1 << 16  # a call that gives a GPU nothing to do takes none of its time


class Timing(NamedTuple):
    """Seconds for one call."""

    best: float
    median: float
    worst: float
    calls: int


def measure(kernel: Kernel, arguments: Sequence[object], seconds: float) -> Timing:
    """Warms `kernel` up, then calls it for about `seconds`."""

    def sample(batch: int) -> float:
        start = perf_counter()
        for _ in range(batch):
            kernel(*arguments)
        return (perf_counter() - start) / batch

    return sampled(sample, seconds)


def sampled(sample: Callable[[int], float], seconds: float, least: float = _LEAST_SAMPLE) -> Timing:
    """`sample` makes a number of calls, and gives the seconds of each. A batch takes at `least` so long."""
    sample(1)
    batch = 1
    while sample(batch) * batch < least and batch < _MAX_BATCH:
        batch *= 2
    samples: list[float] = []
    deadline = perf_counter() + seconds
    while len(samples) < _LEAST_SAMPLES or perf_counter() < deadline:
        samples.append(sample(batch))
    samples.sort()
    return Timing(samples[0], samples[len(samples) // 2], samples[-1], len(samples) * batch)
