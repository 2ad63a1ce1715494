"""The automatic scheduler of -O2 for a GPU: a policy over the checked steps of `tirc.schedule`.

It shares the description of stages with `tirc.passes.auto`, and like that it only chooses steps.

    policy                         the order of the decisions
    inlining, partials             which stages there are to be
    maps, turning, rows, products  one kind of kernel each; `matrices`, `shapes` and `cores` serve the last
    kernels, copies                the steps that they share
"""

from __future__ import annotations

from dataclasses import dataclass

from tirc.ir import Module
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class AutoScheduleGpu(Pass):
    """Fuse each loop nest that has no schedule yet, and spread it over the blocks and threads of a GPU.

    processors: the multiprocessors to keep busy.
    """

    name = "auto-schedule-gpu"
    processors: int = 132

    def run_module(self, module: Module, context: Context) -> Module:
        from tirc.passes.auto_gpu.kernels import Gpu
        from tirc.passes.auto_gpu.policy import schedule_module
        from tirc.passes.gpu.device import Device

        gpu = Gpu(max(1, self.processors), context.device or Device.named("cuda"))
        return schedule_module(module, context, gpu)
