"""The `buffer_dim_align` annotation, by which a block asks for padded strides in what it writes."""

from __future__ import annotations

from typing import Final, NamedTuple

from tirc.errors import TircError
from tirc.ir import Block, Expr
from tirc.ir.build import int_value

DIM_ALIGN: Final = "buffer_dim_align"


class Alignment(NamedTuple):
    """In the block's write number `buffer`, `axis` has a stride `offset` past a multiple of `factor`."""

    buffer: int
    axis: int
    factor: int
    offset: int


def alignments(block: Block) -> list[Alignment]:
    entries = dict(block.attrs).get(DIM_ALIGN, ())
    found = []
    for entry in entries if isinstance(entries, tuple) else (None,):
        items = (
            [int_value(it) if isinstance(it, Expr) else it for it in entry]
            if isinstance(entry, tuple)
            else []
        )
        numbers = [item for item in items if isinstance(item, int)]
        if not len(items) == len(numbers) == 4 or numbers[2] <= 0:
            hint = "write [[buffer, axis, factor, offset], ...], with a positive factor"
            raise TircError(f"block {block.name} has a malformed {DIM_ALIGN}", block.span, hint=hint)
        found.append(Alignment(*numbers))
    return found
