"""The four wmma calls, which work on 16x16 tiles. Each is a statement of its own.

    tvm_load_matrix_sync(F.data, 16, 16, 16, k, pointer, stride, layout)     F[k] = the tile at pointer
    tvm_store_matrix_sync(F.data, 16, 16, 16, k, pointer, stride, layout)    the tile at pointer = F[k]
    tvm_fill_fragment(F.data, 16, 16, 16, k, value)                          F[k] = value
    tvm_mma_sync(D.data, d, A.data, a, B.data, b, C.data, c)                 D[d] = C[c] + A[a] @ B[b]

`F[k]`, fragment k, is tile k of the buffer, counted along its rows; in a flat buffer it is elements
256k to 256k + 255. "col_major" transposes an accumulator's tile. An operand's tile is copied as it
lies, and `tvm_mma_sync` reads it transposed. So in the tree that call ends with the layouts of A and
B, which text leaves out if they are those with which the two buffers are loaded.
"""

from __future__ import annotations

from typing import Final

from tirc.ir.expr import Buffer, Call, Callee, Data, Expr, Str
from tirc.ir.stmt import Body, Evaluate, Match, Stmt, View
from tirc.ir.walk import statements

LOAD: Final = "tvm_load_matrix_sync"
STORE: Final = "tvm_store_matrix_sync"
FILL: Final = "tvm_fill_fragment"
MMA: Final = "tvm_mma_sync"
CALLS: Final = frozenset({LOAD, STORE, FILL, MMA})

SIDE: Final = 16
ROW_MAJOR: Final = "row_major"
COL_MAJOR: Final = "col_major"
ACCUMULATOR: Final = "wmma.accumulator"
#: The operands of `tvm_mma_sync` before its layouts.
MMA_OPERANDS: Final = 8


def is_fragment(buffer: Buffer) -> bool:
    return buffer.scope.startswith("wmma.")


def wmma_call(stmt: Stmt) -> Call | None:
    call = stmt.value if isinstance(stmt, Evaluate) else None
    return call if isinstance(call, Call) and call.callee is Callee.INTRINSIC and call.name in CALLS else None


def fragments(call: Call) -> list[tuple[Data, Expr]]:
    """The pointer and the number of each fragment that `call` names, in its order."""
    args = call.args
    pairs = zip(args[:MMA_OPERANDS:2], args[1::2], strict=False) if call.name == MMA else [(args[0], args[4])]
    return [(pointer, number) for pointer, number in pairs if isinstance(pointer, Data)]


def stated_layouts(call: Call) -> tuple[str, ...]:
    return tuple(arg.value for arg in call.args if isinstance(arg, Str))


class Layouts:
    """The layouts with which `body` loads each buffer, under any of its names."""

    def __init__(self, body: Body) -> None:
        self._sources: dict[Buffer, Buffer] = {}
        self._loaded: dict[Buffer, set[str]] = {}
        for stmt in statements(body):
            if isinstance(stmt, Match):
                self._sources[stmt.buffer] = self._source(stmt.source.buffer)
            elif isinstance(stmt, View) and isinstance(stmt.data, Data):
                self._sources[stmt.buffer] = self._source(stmt.data.buffer)
            elif (call := wmma_call(stmt)) is not None and call.name == LOAD:
                buffer = self._source(fragments(call)[0][0].buffer)
                self._loaded.setdefault(buffer, set()).update(stated_layouts(call))

    def _source(self, buffer: Buffer) -> Buffer:
        return self._sources.get(buffer, buffer)

    def implied(self, mma: Call) -> tuple[str, ...] | None:
        """The layouts of A and B, unless one of the two is loaded in both ways."""
        operands = fragments(mma)[1:3]
        found = [self._loaded.get(self._source(it.buffer), {ROW_MAJOR}) for it, _ in operands]
        return None if any(len(it) > 1 for it in found) else tuple(min(it) for it in found)
