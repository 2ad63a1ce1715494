"""A memory plan as data: where each temporary lies in its scope, and whether the scope fits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple

from tirc.errors import Diagnostic, Span, TircError, note
from tirc.ir import Alloc, Buffer

_MAX_NOTES: Final = 20


class Placed(NamedTuple):
    """A temporary. Its size and offset are None if they depend on a size that nothing bounds."""

    alloc: Alloc
    name: str
    function: str
    bytes: int | None
    offset: int | None
    start: int  # a half-open lifetime, in statements of the outermost function
    stop: int
    copies: int = 1  # one for each thread
    pitch: int = 0  # the bytes from one copy to the next
    over: Buffer | None = None  # what it is computed in place of
    at_peak: bool = True

    @property
    def buffer(self) -> Buffer:
        return self.alloc.buffer

    @property
    def elements(self) -> int | None:
        return None if self.bytes is None else self.bytes // self.buffer.dtype.bytes


class ScopePlan(NamedTuple):
    """The figures leave out buffers of unknown size."""

    bytes: int  # the highest end offset
    lower_bound: int  # the most that is alive at once
    floor: int  # no placement of these lifetimes is lower
    align: int
    buffers: tuple[Placed, ...]
    busiest: Span | None = None  # the statement at which the most is alive

    @property
    def unknown(self) -> list[Placed]:
        return [it for it in self.buffers if it.bytes is None]

    @property
    def peak(self) -> list[Placed]:
        """What is alive when `lower_bound` bytes are, largest first."""
        alive = [it for it in self.buffers if it.at_peak and it.bytes is not None]
        return sorted(alive, key=lambda it: -(it.bytes or 0) * it.copies)


#: By the name of the scope.
Plan = Mapping[str, ScopePlan]


def require_fit(plan: Plan, capacity: Mapping[str, int]) -> None:
    """Refuses a plan in which a scope is not shown to stay within its capacity."""
    for scope, limit in capacity.items():
        if (own := plan.get(scope)) is None:
            continue
        if own.bytes > limit:
            raise _overflow(scope, own, limit)
        for placed in own.unknown:
            raise TircError(
                f"{scope} may not fit in {limit:,} bytes, because nothing bounds the size of {placed.name}",
                placed.alloc.span,
                hint="declare a bound with tir_var_upper_bound, or plan for one size with --size",
            )


def _overflow(scope: str, plan: ScopePlan, limit: int) -> TircError:
    hint = "make a buffer smaller by tiling, shorten a lifetime, or move a buffer to another scope"
    if plan.lower_bound > limit:
        message = f"{scope} cannot fit in {limit:,} bytes: {plan.lower_bound:,} are alive at once"
    elif plan.floor > limit:
        message = (
            f"{scope} cannot fit in {limit:,} bytes: only {plan.lower_bound:,} are alive at once, "
            f"but it is proved that every placement takes at least {plan.floor:,}"
        )
    else:
        message = (
            f"no way was found to fit {scope} in {limit:,} bytes, though there may be one: "
            f"{plan.lower_bound:,} are alive at once, and the best placement takes {plan.bytes:,}"
        )
    peak = plan.peak
    return TircError(message, plan.busiest or peak[0].alloc.span, notes=_alive(peak), hint=hint)


def _alive(peak: list[Placed]) -> Iterator[Diagnostic]:
    buffers = {placed.buffer: placed.name for placed in peak}
    for placed in peak[:_MAX_NOTES]:
        message = f"{placed.name} is alive at the peak, with {placed.bytes:,} bytes"
        if placed.copies > 1:
            message += f" for each of {placed.copies} threads"
        if placed.over in buffers:
            message += f", in place of {buffers[placed.over]}"
        yield note(message, placed.alloc.span)
    if rest := peak[_MAX_NOTES:]:
        total = sum((placed.bytes or 0) * placed.copies for placed in rest)
        yield note(f"and {len(rest):,} more, with {total:,} bytes in all")
