"""Which `blockIdx` loops of a kernel become its grid.

Blocks cannot wait for each other. So such a loop must hold all the kernel's work, and its iterations must
be independent whatever the loops around it do. It then moves to the outside. Any other runs in order.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tirc.analysis.access import Accesses
from tirc.analysis.dependence import carried_by, shared_between_iterations
from tirc.ir import Attr, Body, For, If, LoopKind, Stmt, Var
from tirc.ir.build import int_value
from tirc.ir.rewrite import map_statements
from tirc.ir.walk import statements, variables
from tirc.passes.base import Context
from tirc.passes.gpu.form import GRID_AXES
from tirc.passes.gpu.independence import Carried, InOrder
from tirc.passes.gpu.outline import is_declaration, reads_memory


def split_grid(accesses: Accesses, region: Stmt, context: Context) -> tuple[list[For], Body]:
    """The loops of the grid, and what each block does."""
    launch = next(it for it in accesses.sites if it.stmt is region).facts
    grid: dict[Var, For] = {}
    spine = set(_spine(region))
    for loop in statements((region,)):
        if isinstance(loop, For) and loop.thread in GRID_AXES:
            try:
                if loop not in spine:
                    raise InOrder([loop], "it is only a part of its kernel")
                if loop is not region and launch.may_divide_by_zero(loop.stop):
                    raise InOrder([loop], "its extent may divide by zero at the launch")
                _require_independent(accesses, loop, list(grid.values()), launch.scope)
                grid[loop.var] = loop
            except InOrder as refusal:
                if int_value(loop.stop) != 1:
                    message = f"loop {loop.var.name} runs in order in one block, because {refusal.reason}"
                    context.remark(loop.span, message, *refusal.notes)

    def strip(stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For) or stmt.thread not in GRID_AXES:
            return (stmt,)
        return stmt.body if stmt.var in grid else (replace(stmt, kind=LoopKind.SERIAL, thread=None),)

    return list(grid.values()), map_statements((region,), strip)


def _spine(stmt: Stmt) -> Iterable[Stmt]:
    """The statements, from `stmt` inwards, that hold all of its work."""
    while isinstance(stmt, For | Attr | If) and not reads_memory(*stmt.exprs):
        yield stmt
        inside = [it for body in stmt.bodies for it in body]
        work = [it for it in inside if not is_declaration(it) or reads_memory(*it.exprs)]
        if len(work) != 1:
            return
        (stmt,) = work


def _require_independent(accesses: Accesses, loop: For, grid: list[For], known: frozenset[Var]) -> None:
    if taken := next((it for it in grid if it.thread == loop.thread), None):
        raise InOrder([loop], f"{loop.thread} is taken by loop {taken.var.name}")
    if not variables(loop.stop).keys() <= known:
        raise InOrder([loop], "its extent is not known at the launch")
    same = known | {it.var for it in grid}
    for group in shared_between_iterations(accesses, loop).values():
        if dependence := carried_by(accesses, loop, group, outside=same):
            raise Carried(group, dependence).refusal(loop)
