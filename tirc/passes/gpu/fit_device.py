"""Fit kernels to a device: move what is too large for the chip to global memory, and check the limits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tirc.analysis.access import accesses_of, is_shared, is_thread, storage_bytes
from tirc.analysis.arrangement import Arrangement
from tirc.analysis.coordinates import Temporary, temporaries
from tirc.arith import Facts
from tirc.errors import TircError, note
from tirc.ir import Alloc, Buffer, Expr, PrimFunc, Stmt, View
from tirc.ir.build import binary, int_value, integer
from tirc.ir.collective import count
from tirc.ir.rewrite import Rewriter, map_statements, update
from tirc.ir.walk import statements
from tirc.ir.wmma import is_fragment
from tirc.passes.base import Context, Pass
from tirc.passes.gpu.device import MAX_THREADS, Device, check_extent
from tirc.passes.gpu.form import Kernel, kernel_of
from tirc.passes.gpu.fragments import with_own_fragments
from tirc.passes.gpu.homes import ON_CHIP, room_for, slice_of
from tirc.passes.planning.seating import ALIGN
from tirc.passes.rearrange import rearrange
from tirc.passes.shrink_buffers import smallest


def fixed_bytes(buffer: Buffer) -> int | None:
    offset = 0 if buffer.offset is None else int_value(buffer.offset)
    size = storage_bytes(buffer, Facts()).value
    return None if size is None or offset is None else max(size, 0) + offset * buffer.dtype.bytes


def shared_layout(kernel: Kernel) -> tuple[dict[Buffer, int], int]:
    """The offset of each of the block's allocations, and the bytes that they take together."""
    offsets, end = {}, 0
    for buffer in (it.buffer for it in kernel.shared if isinstance(it, Alloc)):
        offsets[buffer] = -(-end // ALIGN) * ALIGN
        end = offsets[buffer] + (fixed_bytes(buffer) or 0)
    return offsets, end


@dataclass(frozen=True)
class SpillTemporaries(Pass):
    """Give a kernel's temporaries that are large, or of a size found at run time, slices of global memory."""

    name = "spill-temporaries"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        func = with_own_fragments(_with_own_shares(func))

        def spill(stmt: Stmt) -> Iterable[Stmt]:
            kernel = kernel_of(stmt)
            spilled = [] if kernel is None else _too_large(kernel)
            return _spilled(func, kernel, spilled, context) if kernel and spilled else (stmt,)

        return update(func, body=map_statements(func.body, spill))


def _with_own_shares(func: PrimFunc) -> PrimFunc:
    """A temporary that was declared for all threads may have become each one's own, who uses only a part."""
    accesses = accesses_of(func)
    own = (
        smallest(temporary)
        for storage, temporary in temporaries(accesses)
        if isinstance(temporary, Temporary) and any(map(is_thread, accesses.owners(storage)))
    )
    return rearrange(func, accesses, [it for it in own if isinstance(it, Arrangement)])


def _too_large(kernel: Kernel) -> list[Alloc]:
    def stays(alloc: Alloc) -> bool:
        size = fixed_bytes(alloc.buffer)
        if alloc in kernel.shared:
            return size is not None and is_shared(alloc.buffer)
        return size is not None and (size <= ON_CHIP or is_fragment(alloc.buffer))

    return [
        it for it in statements((*kernel.shared, *kernel.body)) if isinstance(it, Alloc) and not stays(it)
    ]


def _spilled(func: PrimFunc, kernel: Kernel, allocs: list[Alloc], context: Context) -> list[Stmt]:
    accesses = accesses_of(func)
    known = accesses.loop_sites[kernel.grid[0].var].facts.scope
    storages: list[Stmt] = []
    views: dict[Stmt, Stmt] = {}
    renamed: dict[Buffer, Buffer] = {}
    for alloc in allocs:
        buffer = alloc.buffer
        owners = kernel.grid if alloc in kernel.shared else (*kernel.grid, *kernel.block)
        copies: Expr = integer(1)
        which: Expr = integer(0)
        for loop in owners:
            extent = loop.stop if int_value(loop.stop) else binary("max", loop.stop, 0)
            copies, which = binary("*", copies, extent), binary("+", binary("*", which, loop.stop), loop.var)
        room = room_for(buffer, accesses.declarations[buffer].facts, known)
        storage, view = slice_of(alloc, room, copies, which, "global")
        storages.append(storage)
        views[alloc], renamed[buffer] = view, view.buffer
        if buffer.scope != "global":
            reason = "it is too large" if fixed_bytes(buffer) else "its size is not a constant"
            context.remark(buffer.span, f"{buffer.name} lies in global memory, because {reason}")
    return [
        *storages,
        *Rewriter(buffers=renamed).body(map_statements((kernel.stmt(),), lambda it: (views.get(it, it),))),
    ]


@dataclass(frozen=True)
class CheckDevice(Pass):
    """Refuse a kernel whose block, grid or shared memory is more than the GPU has."""

    name = "check-device"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        for kernel in filter(None, map(kernel_of, statements(func.body))):
            _check(kernel, context.device or Device.named("cuda"))
        return func


def _check(kernel: Kernel, device: Device) -> None:
    span = kernel.grid[0].span
    for loop in (*kernel.grid, *kernel.block):
        check_extent(loop.thread or "", int_value(loop.stop) or 0, loop.span or span)
    if (threads := count(kernel.threads)) > MAX_THREADS:
        extents = " x ".join(f"{it.extent} ({it.axis})" for it in kernel.threads)
        message = f"this kernel has {threads:,} threads in a block, but a GPU has at most {MAX_THREADS:,}"
        raise TircError(
            message, span, notes=[note(f"the block is {extents}")], hint="bind shorter loops to threadIdx"
        )
    size = shared_layout(kernel)[1]
    if size > device.shared_bytes:
        named = [it.buffer for it in kernel.shared if isinstance(it, Alloc | View) and it.buffer.span]
        notes = [note(f"{it.name} takes {fixed_bytes(it):,} bytes", it.span) for it in named]
        message = (
            f"this kernel needs {size:,} bytes of shared memory, "
            f"but {device.name} has {device.shared_bytes:,} for a block"
        )
        raise TircError(
            message, span, notes=notes, hint="make the tiles smaller, or compute them at an inner loop"
        )
