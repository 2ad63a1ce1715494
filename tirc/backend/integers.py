"""What the IR's operators compute on integers, before the result wraps to its type."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Final


def truncdiv(a: int, b: int) -> int:
    return a // b if (a < 0) == (b < 0) else -(-a // b)


def truncmod(a: int, b: int) -> int:
    return a - truncdiv(a, b) * b


def ceildiv(a: int, b: int) -> int:
    return -(-a // b)


def shift_left(value: int, count: int) -> int:
    """A count outside the widest type shifts every bit out. Wrapping does that for narrower types."""
    return value << count if 0 <= count < 64 else 0


def shift_right(value: int, count: int) -> int:
    return value >> (count if 0 <= count < 64 else 64)


OPERATORS: Final[dict[str, Callable[[int, int], int]]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": truncdiv,
    "//": operator.floordiv,
    "%": operator.mod,
    "truncmod": truncmod,
    "ceildiv": ceildiv,
    "min": min,
    "max": max,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": shift_left,
    ">>": shift_right,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "and": operator.and_,
    "or": operator.or_,
}
