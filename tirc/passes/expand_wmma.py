"""Write each wmma call out as loops, for a machine that has no tensor cores.

T.tvm_fill_fragment(C.data, 16, 16, 16, k, 0.0)    ->    for row, column in T.grid(16, 16):
                                                             C[k * 256 + row * 16 + column] = 0.0
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.analysis.wmma import expanded
from tirc.ir import Block, PrimFunc
from tirc.ir.walk import statements
from tirc.ir.wmma import wmma_call
from tirc.passes.base import Context, Pass
from tirc.passes.flatten import Flatten


@dataclass(frozen=True)
class ExpandWmma(Pass):
    """Replace each wmma call by flat loops that compute the same."""

    name = "expand-wmma"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        if not any(map(wmma_call, statements(func.body))):
            return func
        self.require_no(func, Block, "blocks", "remove-blocks")
        return Flatten().run(expanded(func), context)
