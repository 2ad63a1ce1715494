"""The box of a buffer that some accesses stay within."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tirc.analysis.access import Access
from tirc.arith import ZERO, Facts, Linear
from tirc.arith.linear import Opaque, vars_of
from tirc.ir import Var


class Side(NamedTuple):
    """`range(start, start + extent)` in one dimension of a box."""

    start: Linear
    extent: Linear


def tile(accesses: Sequence[Access], dimension: int, facts: Facts) -> Side:
    """The shortest side of constant length that holds `dimension` of each access.

    Its start moves with the variables in scope at `facts`, and may lie before the buffer's own.
    """
    outside = facts.scope
    indices = {(id(access.facts), access.indices[dimension]): access.facts for access in accesses}
    anchors = {ZERO: None} | dict.fromkeys(
        _anchor(index, inner, outside) for (_, index), inner in indices.items()
    )
    best: Side | None = None
    for anchor in list(anchors)[:4]:
        ranges = [inner.bounds(index - anchor) for (_, index), inner in indices.items()]
        low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        if best is None or high - low + 1 < best.extent.constant:
            best = Side(anchor + low, Linear(max(high - low + 1, 1)))
    assert best is not None
    return best


def _anchor(index: Linear, facts: Facts, outside: frozenset[Var]) -> Linear:
    """The part of `index` that the `outside` variables decide."""
    least = facts.least(index, (facts.domains.keys() | index.vars) - outside)
    return least.split(
        lambda atom, _: (
            vars_of(atom) <= outside and not Linear.of(atom).volatile and not isinstance(atom, Opaque)
        )
    )[0]
