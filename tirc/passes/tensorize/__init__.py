"""Have intrinsics compute every block that they can, with no schedule from the user.

`plans` finds the ways in which a block's loops can be an intrinsic's, and prices them. `tiling` takes
the steps of one plan, with `copies` for the operands that need them, and `policy` tries the cheapest
first. Every change is a checked schedule step, so the result can be printed as a schedule.
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.ir import Module
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class Tensorize(Pass):
    """Tile, pad and stage each block for the intrinsic that suits it best, and call that.

    `use` is an intrinsic's name, or a family such as wmma; by default, all from --intrin are used.
    `block` limits it to the blocks of that name, which must then find one.
    """

    name = "tensorize"

    use: tuple[str, ...] = ()
    block: tuple[str, ...] = ()

    def run_module(self, module: Module, context: Context) -> Module:
        from tirc.passes.tensorize.policy import tensorize_module

        return tensorize_module(module, context, self.use, self.block)
