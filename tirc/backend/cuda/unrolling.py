"""Which loops of a kernel LLVM is told to write out.

Registers cannot be indexed, so a thread's tiles and fragments stay in them only if every loop that
indexes them is gone. Short copies are written out too, so that their loads are under way together.
"""

from __future__ import annotations

from typing import Final

from tirc.analysis.access import Access, Accesses, is_shared, storage_bytes
from tirc.backend.llvm.statements import constant_trips
from tirc.ir import Body, For, LoopKind, Stmt, Var
from tirc.ir.stmt import ROLLED
from tirc.ir.walk import statements
from tirc.ir.wmma import is_fragment

#: The most statements that a loop may become for the sake of registers, and for that of its loads.
_FOR_REGISTERS: Final = 4096
_FOR_LOADS: Final = 32
#: The bytes of a thread's 255 registers, and as many again, since not all of a tile need be alive at once.
_REGISTER_BYTES: Final = 2048
#: TVM's hint on a loop: the most that one inside it may become.
_HINT: Final = "pragma_auto_unroll_max_step"


def _fits_registers(access: Access) -> bool:
    size = storage_bytes(access.storage, access.facts).value
    is_small = size is not None and size <= _REGISTER_BYTES
    return not is_shared(access.storage) and (is_small or is_fragment(access.storage))


def unrolled(accesses: Accesses, body: Body) -> set[Var]:
    """By their variables."""
    own = (it for it in accesses.all if it.storage in accesses.declarations and _fits_registers(it))
    indexing = {var for access in own for var in access.byte_offset().vars}
    hints = (dict(it.attrs).get(_HINT) for it in statements(body) if isinstance(it, For))
    budget = max([_FOR_LOADS, *(min(it, _FOR_REGISTERS) for it in hints if isinstance(it, int))])
    chosen: set[Var] = set()

    def steps(stmt: Stmt) -> int:
        """How many statements it becomes. A loop that stays is more than any budget but the greatest."""
        inside = sum(steps(it) for inner in stmt.bodies for it in inner) if stmt.bodies else 1
        if not isinstance(stmt, For) or stmt.thread:
            return inside
        trips, is_wanted = constant_trips(stmt), stmt.var in indexing or stmt.kind is LoopKind.UNROLLED
        if (
            trips is None
            or ROLLED in dict(stmt.attrs)
            or trips * inside > (_FOR_REGISTERS if is_wanted else budget)
        ):
            return inside + budget
        chosen.add(stmt.var)
        return trips * inside

    for stmt in body:
        steps(stmt)
    return chosen
