"""Steps that say how a temporary is stored: `set_scope` and `storage_align`."""

from __future__ import annotations

from dataclasses import replace

from tirc.analysis.access import is_shared, is_thread
from tirc.analysis.alignment import DIM_ALIGN, Alignment, alignments
from tirc.errors import TircError, note
from tirc.ir import Block, Buffer
from tirc.ir.rewrite import with_attr
from tirc.schedule.buffers import Rescoper, buffer_of, scoped_name
from tirc.schedule.state import BlockRef, Schedule, step
from tirc.schedule.tree import Cursor


@step
def set_scope(sch: Schedule, block: BlockRef | str, buffer_index: int | str, storage_scope: str) -> None:
    """Moves the temporary that the block writes to another memory, with its windows and views."""
    writer = sch.block(block)
    old = _temporary(sch, writer, buffer_index, "choose its scope")
    if old.scope == storage_scope:
        return
    new = replace(old, name=scoped_name(old, storage_scope), scope=storage_scope)
    if is_shared(old) != is_shared(new):
        # Threads have one buffer each if it is declared among them, unless it is shared. A barrier tells.
        accesses = sch.accesses()
        loops = accesses.declarations[old].loops
        if loop := next((it for it in loops if is_thread(it) and it.var in accesses.synchronized), None):
            change = "stop" if is_shared(old) else "start"
            raise TircError(
                f"the threads of loop {loop.var.name} would {change} sharing {old.name}",
                notes=[note("it is declared inside that loop, which has a barrier", old.span)],
                hint="declare it outside the thread loops",
            )
    sch.func = Rescoper(old, new).func(sch.func)


@step
def storage_align(
    sch: Schedule, block: BlockRef | str, buffer_index: int, axis: int, factor: int, offset: int
) -> None:
    """Has lowering pad the temporary so that the stride of `axis` is `offset` past a multiple of `factor`."""
    writer = sch.block(block)
    buffer = _temporary(sch, writer, buffer_index, "pad it")
    rank = len(buffer.shape)
    if not -rank <= axis < rank:
        raise TircError(f"{buffer.name} has no axis {axis}", hint=f"it has {rank} dimensions")
    if not 0 < factor < 2**31:
        raise TircError(f"the factor must be a positive int32, not {factor}")
    new = Alignment(buffer_index, axis % rank, factor, offset % factor)
    entries = {it[:2]: it for it in (*alignments(writer.stmt), new)}
    attrs = with_attr(writer.stmt.attrs, DIM_ALIGN, tuple(map(tuple, entries.values())))
    sch.func = writer.replaced((replace(writer.stmt, attrs=attrs),))


def _temporary(sch: Schedule, writer: Cursor[Block], which: int | str, purpose: str) -> Buffer:
    """The allocation behind a buffer that the block writes."""
    buffer = buffer_of(writer, "write", which)
    accesses = sch.accesses(writer)
    storage = accesses.places[buffer].storage
    if storage not in accesses.declarations:
        raise TircError(
            f"{buffer.name} is the caller's memory, so tirc cannot {purpose}",
            notes=[note("it is declared here", buffer.span)],
            hint="stage it with cache_write",
        )
    return storage
