"""Optimisation across the calls of a graph function, from their kernels' loops alone.

A kernel that only defines tensors, element by element, is *lifted* to `formulas`. Those of a run of calls
make one `network`, in which no call is left. A formula has no state and cannot fail, so computing an element
earlier, later or twice changes nothing.

    runs, lifting               from calls to a network, and back
    inlining, in_place          fewer tensors are stored; `cutting` prepares formulas for that
    layouts, phases, weights    the order of dimensions, and the packing of constants
    planning, chains, prices    which formulas run together, tile by tile
    kernels                     those steps in order, and then kernels of `tasks`, `nests` and `blocks`

These modules load when the pass runs.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.ir import Module
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class FuseCalls(Pass):
    """Fuse the kernels that a graph calls, choose its layouts, and pack its constants.

    tile: also choose layouts and tiles for a CPU.
    """

    name = "fuse-calls"
    tile: bool = True

    def run_module(self, module: Module, context: Context) -> Module:
        from tirc.passes.fusion.runs import Fuser

        return Fuser(self.tile)(module, context)
