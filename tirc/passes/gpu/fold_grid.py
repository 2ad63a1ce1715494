"""Count a kernel's blocks along x alone, where y or z might have more than a GPU allows.

for row in blocks(n, "y"):                for block in blocks(n * m, "x"):
    for column in blocks(m, "x"):    ->       ... block // m ... block % m ...
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce

from tirc.analysis.access import accesses_of
from tirc.ir import INT64, Expr, PrimFunc, Stmt, Var
from tirc.ir.build import binary, cast, int_value, integer, widen
from tirc.ir.rewrite import Rewriter, map_statements, update
from tirc.passes.base import Context, Pass
from tirc.passes.gpu.device import EXTENTS
from tirc.passes.gpu.form import GRID_AXES, Kernel, kernel_of


@dataclass(frozen=True)
class FoldGrid(Pass):
    """Fuse a grid into blockIdx.x if blockIdx.y or z may be too long for a GPU."""

    name = "fold-grid"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        def fold(stmt: Stmt) -> Iterable[Stmt]:
            kernel = kernel_of(stmt)
            return (stmt if kernel is None or _fits(func, kernel) else _folded(kernel),)

        return update(func, body=map_statements(func.body, fold))


def _fits(func: PrimFunc, kernel: Kernel) -> bool:
    for loop in kernel.grid:
        if loop.thread != GRID_AXES[-1]:
            facts = accesses_of(func).loop_sites[loop.var].facts
            if facts.upper(facts.index(loop.stop)) > EXTENTS[loop.thread or ""]:
                return False
    return True


def _at_least(extent: Expr, least: int) -> Expr:
    value = int_value(extent)
    return binary("max", widen(extent), least) if value is None else integer(max(value, least), INT64)


def _folded(kernel: Kernel) -> Stmt:
    block, values = Var("block", INT64), dict[Var, Expr]()
    loops = sorted(kernel.grid, key=lambda loop: loop.thread or "")
    rest: Expr = block
    for loop in loops[:-1]:
        extent = _at_least(loop.stop, 1)
        values[loop.var], rest = cast(binary("%", rest, extent), loop.var.dtype), binary("//", rest, extent)
    values[loops[-1].var] = cast(rest, loops[-1].var.dtype)
    count = reduce(partial(binary, "*"), [_at_least(loop.stop, 0) for loop in loops])
    whole = replace(kernel.grid[0], var=block, start=integer(0, INT64), stop=count, thread=GRID_AXES[-1])
    return Rewriter(values).body((kernel._replace(grid=(whole,)).stmt(),))[0]
