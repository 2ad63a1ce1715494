"""What a comparison finds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tirc.backend.numbers import Array
from tirc.errors import Diagnostic


class Sides(NamedTuple):
    """What messages call the two programs, and what they say if those differ."""

    first: str = "the first program"
    second: str = "the second"
    headline: str = "the two programs give different results"


class Difference(NamedTuple):
    diagnostic: Diagnostic
    #: The arguments that show it, by name.
    inputs: Mapping[str, Array]
    #: The function that takes them.
    func: str


@dataclass(frozen=True)
class Verdict:
    """True if everything could be tried, and no trial showed a difference."""

    #: How many trials both programs ran to the end of.
    compared: int = 0
    difference: Difference | None = None
    #: Why a function could not be tried at all.
    obstacles: tuple[Diagnostic, ...] = ()
    #: In how many trials floats differed, as the licence allows.
    licensed: int = 0

    def __bool__(self) -> bool:
        return self.compared > 0 and self.difference is None and not self.obstacles

    def __str__(self) -> str:
        if not self:
            return "\n".join(map(str, [self.difference.diagnostic] if self.difference else self.obstacles))
        trials = f"{self.compared} trial{'s' * (self.compared > 1)}"
        how = f"floats differ in {self.licensed}, as allowed" if self.licensed else "every bit is the same"
        return f"no difference in {trials} ({how}). This is testing, not proof."


def joined(verdicts: Iterable[Verdict]) -> Verdict:
    """It stops at the first difference."""
    total = Verdict()
    for each in verdicts:
        total = Verdict(
            total.compared + each.compared,
            each.difference,
            (*total.obstacles, *each.obstacles),
            total.licensed + each.licensed,
        )
        if each.difference:
            break
    return total
