"""Write each warp shuffle out as an exchange through shared memory, for a machine that has no warps.

other = T.tvm_warp_shuffle_xor(mask, x, 1, 32, 32)    ->    lanes[thread] = x
                                                            T.tvm_storage_sync("shared")
                                                            other = lanes[thread ^ 1]
                                                            T.tvm_storage_sync("shared")
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tirc.ir import INT32, Alloc, Buffer, Call, Expr, For, Let, Load, PrimFunc, Select, Stmt, Store
from tirc.ir import shuffles as warp
from tirc.ir.build import binary, cast, int_value, integer
from tirc.ir.collective import barrier, count, in_blocks, number, threads_of
from tirc.ir.rewrite import update
from tirc.ir.walk import statements
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class ExpandShuffles(Pass):
    """Replace each warp shuffle by an exchange through shared memory."""

    name = "expand-shuffles"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        return expanded(func)


def expanded(func: PrimFunc) -> PrimFunc:
    if not any(map(warp.shuffle_call, statements(func.body))):
        return func
    return update(func, body=in_blocks(func.body, _exchange))


def _exchange(stmt: Stmt, loops: Sequence[For], shared: list[Alloc]) -> Iterable[Stmt]:
    if (call := warp.shuffle_call(stmt)) is None:
        return (stmt,)
    assert isinstance(stmt, Let | Store)
    threads = threads_of(loops, "this shuffle", call.span)
    lanes, thread = (
        Buffer("lanes", call.dtype, (integer(count(threads)),), "shared"),
        cast(number(threads), INT32),
    )
    shared.append(Alloc(lanes))
    received = Load(lanes, (binary("min", _source(call, thread), count(threads) - 1),), span=call.span)
    return Store(lanes, (thread,), call.args[1]), barrier(), replace(stmt, value=received), barrier()


def _source(call: Call, thread: Expr) -> Expr:
    width = int_value(call.args[3]) or 1
    first, operand = binary("*", binary("//", thread, width), width), cast(call.args[2], INT32)
    if call.name == warp.PICK:
        return binary("+", first, binary("%", operand, width))
    operand = binary("%", operand, warp.WARP)
    if call.name == warp.UP:
        return Select(binary(">=", source := binary("-", thread, operand), first), source, thread)
    source = binary("+" if call.name == warp.DOWN else "^", thread, operand)
    return Select(binary("<", source, binary("+", first, width)), source, thread)
