"""Which differences between two outcomes the float licence explains.

The elements that differ are *suspects*. Shaken runs of the first program clear them: one is cleared if
it lies within a few times the distance that shaking moved it, or if shaking changed it past measuring:
an integer to another, or a number to NaN. Runs go on until none is left, or until they stop helping.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Final, NamedTuple

import numpy as np

from tirc.backend.numbers import Array
from tirc.driver.verify.running import Outcome
from tirc.driver.verify.shake import WILD, Shake

#: How many times the distance that shaking moved an element it may differ by.
_MARGIN: Final = 4
#: A shake this much louder moves a well-conditioned element this much further.
_LOUD: Final = 256

Key = int | str


class Element(NamedTuple):
    """The first element that differs by more than it may."""

    key: Key
    place: tuple[int, ...]
    #: How many of its array do.
    differing: int
    allowed: float


def unequal(a: Array, b: Array) -> Array:
    """Bit for bit, but that one NaN is as good as another."""
    if a.dtype.kind in "iub":
        return np.asarray(a != b)
    with np.errstate(all="ignore"):
        return np.asarray(((a != b) | (np.signbit(a) != np.signbit(b))) & ~(np.isnan(a) & np.isnan(b)))


def _distances(a: Array, b: Array) -> Array:
    """Infinite where there is no measure of it."""
    if a.dtype.kind in "iub":
        return np.where(unequal(a, b), np.inf, 0)
    distance = abs(a.astype(np.float64) - b.astype(np.float64))
    return np.where(unequal(a, b), np.where(np.isnan(distance), np.inf, distance), 0)


class _Suspects:
    """Those of one array."""

    def __init__(self, expected: Array, actual: Array, *, pooled: bool) -> None:
        self.places = np.flatnonzero(unequal(expected, actual))
        self._shape, self._pooled = expected.shape, pooled
        self._expected = self._pick(expected)
        self._distance = _distances(self._expected, self._pick(actual))
        self._moved = np.zeros(self.places.size, bool)
        self._probed = np.ones(self.places.size, bool)
        self._spread = np.zeros(self.places.size)
        self._loud: Array | None = None
        #: What shaken values are measured from. Shakes for ties run another program, so they bring their own.
        self._origin = self._expected

    def _pick(self, array: Array) -> Array:
        return np.asarray(array.reshape(-1)[self.places])

    def observe(self, shake: Shake, array: Array) -> None:
        values = self._pick(array)
        if shake.probes:
            self._probed = unequal(self._expected, values) | (self._probed & (shake.number > 0))
        elif shake.gain > 1:
            self._loud = np.maximum(
                0 if self._loud is None else self._loud, _distances(self._expected, values)
            )
        else:
            self._origin = values if shake.ties and not shake.number else self._origin
            self._moved |= unequal(self._origin, values)
            self._spread = np.maximum(self._spread, _distances(self._origin, values))

    @property
    def allowed(self) -> Array:
        """A run may leave an element nearly in place by chance, so each gets at least the usual distance."""
        measured = self._spread[np.isfinite(self._spread) & (self._spread > 0)]
        usual = np.median(measured) if measured.size else 0
        return np.where(
            self._probed, _MARGIN * np.maximum(self._spread, usual * (self._moved | self._pooled)), 0
        )

    @property
    def is_noise(self) -> Array:
        """Where shaking leaves hardly a digit of the value standing."""
        return np.asarray(self._moved & (64 * self._spread >= abs(self._expected.astype(np.float64))))

    @property
    def left(self) -> Array:
        allowed = self.allowed
        is_near = (self._distance <= allowed) & self._probed & (self._moved | (self._pooled & (allowed > 0)))
        if self._loud is None:
            return np.asarray(~is_near)
        # At a pole or a step, louder shakes move it no further, and no distance says what is too far.
        return np.asarray(~(is_near | (self.is_noise & (self._loud * 16 <= self._spread * _LOUD))))

    def first(self, key: Key) -> Element:
        left = np.flatnonzero(self.left)
        index = tuple(map(int, np.unravel_index(self.places[left[0]], self._shape)))
        return Element(key, index, left.size, float(self.allowed[left[0]]))


class Unsettled(Exception):
    """The licence decides whether the program even runs to its end on this input, or what shapes it gives."""


@np.errstate(all="ignore")
def unexplained(
    expected: Mapping[Key, Array],
    actual: Mapping[Key, Array],
    shaken: Callable[[Shake], Outcome | None],
    *,
    is_whole: bool,
    is_heavy: bool,
) -> Element | None:
    """`shaken` runs the first program, or gives None if it has no licence at all.

    With `is_heavy`, runs are dear, and are saved at the cost of a little precision.
    """
    arrays = {
        key: _Suspects(array, actual[key], pooled=is_heavy)
        for key, array in expected.items()
        if array is not actual[key] and unequal(array, actual[key]).any()
    }

    if not arrays:
        return None

    def count() -> int:
        return sum(int(np.count_nonzero(it.left)) for it in arrays.values())

    def observe(shake: Shake) -> bool:
        if (outcome := shaken(shake)) is None:
            return False
        if outcome.error or any(outcome.arrays[key].shape != expected[key].shape for key in arrays):
            if shake != Shake(shake.number):  # no right compilation goes that far
                return False
            raise Unsettled
        for key, suspects in arrays.items():
            suspects.observe(shake, outcome.arrays[key])
        return True

    patience = 2 if is_heavy else 20
    number, idle, left = 0, 0, count()
    while left and idle < patience and observe(Shake(number)):
        number, before, left = number + 1, left, count()
        idle = 0 if left * 2 <= before else idle + 1
    for number in range(2 if is_heavy else 10):
        if not count() or not observe(Shake(number, ties=True)):
            break
    if count() and all(it.is_noise[it.left].all() for it in arrays.values()):
        for number in range(4):
            observe(Shake(number, _LOUD))
    if is_whole and not count():
        for number in range(len(WILD)):
            if not observe(Shake(number, probes=True)):
                return None
            if not count():
                break
    return next((it.first(key) for key, it in arrays.items() if it.left.any()), None)
