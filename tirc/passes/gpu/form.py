"""The lowered GPU form: host code that launches kernels, in which every thread runs the same body.

    for bx in T.thread_binding(n, thread="blockIdx.x", annotations={"tirc.kernel": 1}):
        S = T.alloc_shared((64,))
        for ty in T.thread_binding(2, thread="threadIdx.y"):
            for tx in T.thread_binding(32, thread="threadIdx.x"):
                ...

A kernel is up to three `blockIdx` loops, its shared memory, and `threadIdx` loops of constant extents
in the order z, y, x. All count from 0. The body has no thread loop, and what it allocates is the
thread's own. No two blocks conflict, and a barrier stands between any two threads that do. Every thread
gets to every barrier and shuffle, and the 32 threads of a warp make each wmma call together.

Host code declares, checks, branches, loops and calls other host functions. It stores nothing, and
allocates only global memory. A function that kernels call is marked "tirc.device".

The form is ordinary TensorIR, and computes the same when its loops run in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.ir import Body, For, PrimFunc, Stmt
from tirc.ir.build import int_value
from tirc.ir.collective import THREAD_AXES, Digit

KERNEL: Final = "tirc.kernel"
DEVICE: Final = "tirc.device"
GRID_AXES: Final = ("blockIdx.z", "blockIdx.y", "blockIdx.x")


class Kernel(NamedTuple):
    """The loops of `grid` and `block` stand for their headers, outermost first."""

    grid: tuple[For, ...]
    shared: Body
    block: tuple[For, ...]
    body: Body

    @property
    def threads(self) -> list[Digit]:
        return [Digit(loop.thread or "", loop.var, int_value(loop.stop) or 1) for loop in self.block]

    def stmt(self) -> Stmt:
        return _nested(self.grid, (*self.shared, *_nested(self.block, self.body)))[0]


def is_kernel(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.thread in GRID_AXES and any(key == KERNEL for key, _ in stmt.attrs)


def is_grid_loop(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.thread in GRID_AXES


def is_device_function(func: PrimFunc) -> bool:
    return any(key == DEVICE for key, _ in func.attrs)


def kernel_of(stmt: Stmt) -> Kernel | None:
    """The parts of a kernel. One whose threads have nothing left to do has no `block`."""
    if not is_kernel(stmt):
        return None
    grid, inside = _peeled((stmt,), GRID_AXES)
    block, body = _peeled(inside[-1:], THREAD_AXES)
    return Kernel(grid, inside[:-1], block, body) if block else Kernel(grid, inside, (), ())


def _peeled(body: Body, axes: Sequence[str]) -> tuple[tuple[For, ...], Body]:
    loops: list[For] = []
    while len(body) == 1 and isinstance(loop := body[0], For) and loop.thread in axes:
        loops.append(loop)
        body = loop.body
    return tuple(loops), body


def _nested(loops: Sequence[For], body: Body) -> Body:
    for loop in loops[::-1]:
        body = (replace(loop, body=body),)
    return body
