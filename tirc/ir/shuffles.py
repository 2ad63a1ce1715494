"""The warp shuffles, by which a thread reads a value of another thread of its warp.

    other = T.tvm_warp_shuffle_down(mask, value, operand, width, 32)

A block's threads are numbered `x + X * (y + Y * z)`, and each 32 of them are a warp, which `width` cuts
into groups. A shuffle is the whole value of a let or a store. Every thread of the block gets to it, so
the mask says nothing. It orders no memory, and a thread that does not exist gives an undefined value.
"""

from __future__ import annotations

from typing import Final

from tirc.errors import Span
from tirc.ir.build import integer
from tirc.ir.dtype import dtype
from tirc.ir.expr import Call, Callee, Const, Expr
from tirc.ir.stmt import Let, Stmt, Store

WARP: Final = 32
FULL_MASK: Final = Const(2**WARP - 1, dtype("uint32"))

PICK: Final = "tvm_warp_shuffle"
UP: Final = "tvm_warp_shuffle_up"
DOWN: Final = "tvm_warp_shuffle_down"
XOR: Final = "tvm_warp_shuffle_xor"
CALLS: Final = (PICK, UP, DOWN, XOR)


def is_shuffle(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.callee is Callee.INTRINSIC and expr.name in CALLS


def shuffle_call(stmt: Stmt) -> Call | None:
    value = stmt.value if isinstance(stmt, Let | Store) else None
    return value if isinstance(value, Call) and is_shuffle(value) else None


def shuffle(name: str, value: Expr, operand: Expr, width: int, span: Span | None = None) -> Call:
    args = (FULL_MASK, value, operand, integer(width), integer(WARP))
    return Call(Callee.INTRINSIC, name, args, value.dtype, span)


def source_lane(name: str, lane: int, operand: int, width: int) -> int:
    """The lane whose value `lane` receives. It is its own if the other would lie past its group."""
    first, operand = lane - lane % width, operand % WARP
    source = {PICK: first + operand % width, UP: lane - operand, DOWN: lane + operand, XOR: lane ^ operand}
    is_within = source[name] >= first if name == UP else source[name] < first + width
    return source[name] if is_within else lane
