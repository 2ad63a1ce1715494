"""Making one kernel of a statement: its grid, its threads, its shared memory and its barriers."""

from __future__ import annotations

from dataclasses import replace

from tirc.analysis.access import Accesses, first_barrier
from tirc.analysis.wmma import expanded
from tirc.arith import Facts
from tirc.errors import TircError, note
from tirc.ir import INT32, Alloc, Body, For, PrimFunc, Stmt, Var
from tirc.ir.build import integer
from tirc.ir.collective import THREAD_AXES, count, threads_of
from tirc.ir.shuffles import shuffle_call
from tirc.ir.stmt import REDUCE
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.passes.gpu import fragments
from tirc.passes.gpu.barriers import Barriers, thread_loops
from tirc.passes.gpu.binding import Bindings
from tirc.passes.gpu.converge import Diverges, converged
from tirc.passes.gpu.form import KERNEL, Kernel, is_grid_loop
from tirc.passes.gpu.grid import split_grid
from tirc.passes.gpu.homes import Homes
from tirc.passes.gpu.independence import InOrder
from tirc.passes.gpu.nests import counting
from tirc.passes.gpu.outline import Host
from tirc.passes.gpu.threads import Mapper
from tirc.passes.gpu.variation import Variation
from tirc.passes.gpu.virtual_threads import distinct


class KernelMaker:
    """`facts` hold at the launch."""

    def __init__(self, host: Host, facts: Facts, context: Context) -> None:
        self._host, self._facts, self._context = host, facts, context
        self._in_order: set[Var] = set()

    def make(self, body: Body) -> Stmt:
        span = next((it.span for it in statements(body) if it.span), None)
        grid: list[For] = []
        if len(body := distinct(body)) == 1 and any(map(is_grid_loop, statements(body))):
            grid, body = split_grid(self._accesses(body[0]), body[0], self._context)
        grid = grid or [counting(Var("bx", INT32), integer(1), (), "blockIdx.x")]
        hints = {key: value for loop in grid for key, value in loop.attrs if key != REDUCE}
        first = replace(grid[0], attrs=tuple(sorted({**hints, KERNEL: 1}.items())), span=grid[0].span or span)
        plain = Kernel((first, *(replace(it, attrs=()) for it in grid[1:])), (), (), body)
        while True:
            try:
                return self._with_threads(plain).stmt()
            except InOrder as refusal:
                self._give_up(refusal)
            except _NoTensorCores:
                plain = plain._replace(body=self._without_wmma(plain.body))

    def _accesses(self, stmt: Stmt) -> Accesses:
        return Accesses(self._host.outlined(stmt), self._facts)

    def _give_up(self, refusal: InOrder) -> None:
        for loop in refusal.loops:
            if first_barrier(loop.body):
                message = (
                    f"loop {loop.var.name} has a barrier, but cannot be given to threads: {refusal.reason}"
                )
                raise TircError(message, loop.span, notes=refusal.notes)
            message = f"loop {loop.var.name} runs in order on one thread, because {refusal.reason}"
            self._context.remark(loop.span, message, *refusal.notes)
            self._in_order.add(loop.var)

    def _without_wmma(self, body: Body) -> Body:
        return distinct(expanded(PrimFunc("", (), body)).body)

    def _with_threads(self, plain: Kernel) -> Kernel:
        accesses = self._accesses(plain.stmt())
        bindings = Bindings(accesses, self._in_order, strict_float=self._context.strict_float)
        homes = Homes(bindings, self._facts.scope)
        if objection := fragments.objection(bindings, homes.private, self._context):
            message = f"this kernel does not use tensor cores, because {objection.message}"
            self._context.remark(objection.span, message)
            raise _NoTensorCores
        threads = bindings.threads
        _require_same_warps(bindings)
        block = tuple(
            counting(it.at, integer(it.extent), (), it.axis) for it in threads if isinstance(it.at, Var)
        )
        try:
            body = distinct(Mapper(bindings, homes).mapped(plain.body))
            kernel = Kernel(plain.grid, tuple(homes.shared), block, body)
            return self._with_barriers(kernel) if count(threads) > 1 else kernel
        except Diverges as parting:
            if not bindings.loops:
                self._context.remark(
                    parting.span, "this kernel does not use tensor cores, because its threads part here"
                )
                raise _NoTensorCores from None
            reason = "its threads would have to wait for each other where they do not keep in step"
            raise InOrder(bindings.loops, reason, [note("they part here", parting.span)]) from None

    def _with_barriers(self, kernel: Kernel) -> Kernel:
        accesses = self._accesses(kernel.stmt())
        loops = thread_loops(accesses)
        body = Barriers(accesses, loops).placed()
        if not first_barrier(body):
            return kernel
        own = {it.buffer for it in statements(body) if isinstance(it, Alloc)}
        variation = Variation(accesses, body, [it.var for it in loops], own.__contains__)
        return kernel._replace(body=converged(body, variation))


class _NoTensorCores(Exception):
    """The kernel's wmma calls are to be written out as loops."""


def _require_same_warps(bindings: Bindings) -> None:
    """Refuses a shuffle whose threads are not the whole block, since their numbers would change."""
    block = [(it.axis, it.extent) for it in bindings.threads if it.extent > 1]
    for stmt, site in bindings.sites.items():
        if shuffle_call(stmt):
            own = threads_of([it for it in site.loops if it.thread in THREAD_AXES], "this shuffle", stmt.span)
            if [(it.axis, it.extent) for it in own if it.extent > 1] != block:
                hint = "give every loop along one axis of threadIdx the same extent"
                raise TircError(
                    "only some threads of the block take part in this shuffle", stmt.span, hint=hint
                )
