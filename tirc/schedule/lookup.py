"""Steps that find blocks and loops. They change nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tirc.ir import AccessPtr, Alloc, Block, Buffer, BufferUse, Load, Match, Region, Stmt, Store, View
from tirc.ir.walk import statements, subexprs
from tirc.schedule.state import ROOT, BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor


@step
def work_on(sch: Schedule, func_name: str) -> None:
    if not _means_entry(sch, func_name):
        sch.focus(func_name)


@step
def enter_postproc(sch: Schedule) -> None:
    """Marks where TVM's search ends and its clean-up begins."""


@step
def get_sblock(sch: Schedule, name: str, func_name: str | None = None) -> BlockRef:
    if func_name is not None and not _means_entry(sch, func_name):
        sch.visit(func_name)
    return sch.named(name)


def _means_entry(sch: Schedule, name: str) -> bool:
    """TVM calls a lone function "main" as it starts a schedule, so traces do too."""
    return name == "main" and all(it.name != name for it in sch.module.functions)


@step
def get_loops(sch: Schedule, block: BlockRef | str) -> list[LoopRef]:
    if is_root(sch, block):
        return []
    return [LoopRef(loop.stmt.var) for loop in sch.block(block).loops]


@step
def get_child_blocks(sch: Schedule, block_or_loop: BlockRef | LoopRef) -> list[BlockRef]:
    body = (
        sch.loop(block_or_loop).stmt.body if isinstance(block_or_loop, LoopRef) else _body(sch, block_or_loop)
    )
    return [BlockRef.of(block) for block in outermost_blocks(body)]


@step
def get_producers(sch: Schedule, block: BlockRef | str) -> list[BlockRef]:
    """The earlier blocks of its scope that write what it reads or writes, buffer by buffer."""
    if is_root(sch, block):
        return []
    earlier, own, _ = _neighbours(sch, sch.block(block))
    found = (other.ref for buffer in (*own.reads, *own.writes) for other in earlier if buffer in other.writes)
    return list(dict.fromkeys(found))


@step
def get_consumers(sch: Schedule, block: BlockRef | str) -> list[BlockRef]:
    """The later blocks of its scope that read or write what it writes."""
    if is_root(sch, block):
        return []
    _, own, later = _neighbours(sch, sch.block(block))
    return [other.ref for other in later if any(it in other.reads or it in other.writes for it in own.writes)]


@step
def get_output_blocks(sch: Schedule, scope_block: BlockRef | str) -> list[BlockRef]:
    """The child blocks that write a buffer from outside `scope_block`."""
    body, storages = _body(sch, scope_block), _storages(sch)
    own = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Alloc)}
    children = (_uses(block, storages) for block in outermost_blocks(body))
    return [child.ref for child in children if not own.issuperset(child.writes)]


def is_root(sch: Schedule, block: BlockRef | str) -> bool:
    return (sch.named(block) if isinstance(block, str) else block) == ROOT


def written_root(sch: Schedule) -> Cursor[Block] | None:
    """The root block, if it declares windows or regions and so stands in `sch.func`."""
    match sch.func.body:
        case [*_, Block("root") as root]:
            return Cursor(sch.func, root, None, 0, len(sch.func.body) - 1)
    return None


def _body(sch: Schedule, block: BlockRef | str) -> tuple[Stmt, ...]:
    cursor = written_root(sch) if is_root(sch, block) else sch.block(block)
    return sch.func.body if cursor is None else cursor.stmt.body


def outermost_blocks(body: Iterable[Stmt]) -> Iterator[Block]:
    for stmt in body:
        if isinstance(stmt, Block):
            yield stmt
        else:
            for inner in stmt.bodies:
                yield from outermost_blocks(inner)


class _Uses(NamedTuple):
    """The storages that a block names, in order of first use."""

    ref: BlockRef
    reads: dict[Buffer, None]
    writes: dict[Buffer, None]


def _storages(sch: Schedule) -> dict[Buffer, Buffer]:
    """The buffer that each window or view is on."""
    storages: dict[Buffer, Buffer] = {}
    for stmt in statements(sch.func.body):
        match stmt:
            case Match(buffer, Region(source)) | View(buffer, BufferUse(buffer=source)):
                storages[buffer] = storages.get(source, source)
    return storages


def _uses(block: Block, storages: dict[Buffer, Buffer]) -> _Uses:
    reads, writes = ([region.buffer for region in regions or ()] for regions in (block.reads, block.writes))
    for stmt in statements(block.body):
        for expr in () if isinstance(stmt, View) else subexprs(*stmt.exprs):
            if isinstance(expr, BufferUse):
                mode = 1 if isinstance(expr, Load) else expr.mode if isinstance(expr, AccessPtr) else 3
                is_declared = not isinstance(expr, Load) and block.writes is not None
                reads += [expr.buffer] * (mode & 1 and not is_declared)
                writes += [expr.buffer] * (mode > 1 and not is_declared)
        if isinstance(stmt, Store):
            writes.append(stmt.buffer)
    read, written = (dict.fromkeys(storages.get(it, it) for it in buffers) for buffers in (reads, writes))
    return _Uses(BlockRef.of(block), read, written)


def _neighbours(sch: Schedule, cursor: Cursor[Block]) -> tuple[list[_Uses], _Uses, list[_Uses]]:
    """The blocks of a block's scope that come before it, the block itself, and those after it."""
    scope, storages = cursor.scope, _storages(sch)
    blocks = list(outermost_blocks(sch.func.body if scope is None else scope.stmt.body))
    uses, position = [_uses(block, storages) for block in blocks], blocks.index(cursor.stmt)
    return uses[:position], uses[position], uses[position + 1 :]
