"""Recognising the updates `B[i] = B[i] op x`, which a reduce loop licenses to be reordered."""

from __future__ import annotations

from typing import Final, NamedTuple

from tirc.ir import Binary, DType, Expr, Load, Op, Store

ASSOCIATIVE: Final = ("+", "*", "min", "max")


class Update(NamedTuple):
    op: Op
    old: Load
    operand: Expr


def update_of(store: Store) -> Update | None:
    value = store.value
    if isinstance(value, Binary) and value.op in ASSOCIATIVE:
        for old, operand in (value.a, value.b), (value.b, value.a):
            if (
                isinstance(old, Load)
                and (old.buffer, old.indices) == (store.buffer, store.indices)
                and old.mask in (None, store.mask)
            ):
                return Update(value.op, old, operand)
    return None


def uses_licence(dtype: DType) -> bool:
    """Integers need none. 16-bit floats do without, since any other order gives visibly other sums."""
    return dtype.is_float and dtype.bits > 16
