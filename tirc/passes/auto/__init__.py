"""The automatic scheduler of -O2: a policy over the checked steps of `tirc.schedule`.

It only chooses steps, so it cannot change a result, and a refused step just means a plainer schedule.
`stages` describes a function, `graph` keeps that description current, and `policy` decides.
They load when the pass runs.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from tirc.ir import Module
from tirc.passes.base import Context, Pass

#: Marks a kernel that `fuse-calls` made. No schedule of the user's can name it, so its steps are not printed.
FUSED: Final = "tirc.fused"


@dataclass(frozen=True)
class AutoSchedule(Pass):
    """Fuse, tile and parallelize each loop nest that has no schedule yet."""

    name = "auto-schedule"

    def run_module(self, module: Module, context: Context) -> Module:
        from tirc.passes.auto.policy import schedule_module

        return schedule_module(module, context)
