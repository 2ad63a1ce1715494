"""How many neighbouring rows of a stencil to compute together.

In `B[i, j] = f(A[i, j]) + f(A[i + 1, j])`, row i + 1 needs an `f` that row i has just computed. Side by
side in one iteration the two are one expression, which LLVM computes once, and no result changes.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Final

from tirc.backend.llvm.prepare.nest import Axis, Nest, Place
from tirc.ir import Expr
from tirc.passes.hardware import STENCIL_ROWS

#: Rows are computed together if each then takes at most this part of its operations.
_WORTH_IT: Final = 0.8
#: Rows that are left over cost more than their operations, since they need code of their own.
_LEFT_OVER: Final = 1.5
#: No iteration grows past this many operations.
_MAX_OPERATIONS: Final = 800


def rows_together(nest: Nest, axis: Axis, count: int | None = None) -> int:
    """`count` is the number of rows, where that is known."""
    if (
        nest.reducing
        or (axis.limit is not None and axis.extent < 2 * STENCIL_ROWS)
        or len({place.buffer for place in nest.reads.values()}) == len(nest.reads)
    ):
        return 1
    numbers: dict[Hashable, int] = {}  # equal for equal values

    def count_with(row: int) -> int:
        keys: dict[Expr, Hashable] = {axis.var: (axis.var, row)}
        for name, place in ((nest.own, nest.place), *nest.reads.items()):
            keys[name] = Place(place.buffer, place.offset + place.step(axis) * row)
        known: dict[Expr, int] = {}

        def number(node: Expr) -> int:
            if node.exact and node.dtype.is_bool:
                return -1  # guards go from the interior
            if node not in known:
                key = keys.get(node) or (type(node), node.dtype, node.key, *[number(a) for a in node.args])
                known[node] = numbers.setdefault(key, len(numbers))
            return known[node]

        number(nest.value)
        return len(numbers)

    costs = [0, count_with(0)]  # of so many rows
    for row in range(1, min(STENCIL_ROWS, axis.extent)):
        if (more := count_with(row)) > _MAX_OPERATIONS:
            break
        costs.append(more)
    total = count or axis.extent

    def cost(rows: int) -> float:
        return total // rows * costs[rows] + total % rows * costs[1] * _LEFT_OVER

    rows = min(range(1, len(costs)), key=cost)
    return rows if costs[rows] <= _WORTH_IT * costs[1] * rows else 1
