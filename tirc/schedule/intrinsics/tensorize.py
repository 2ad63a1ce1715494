"""Replace a tile by an intrinsic that computes the same.

    for i, j, k in T.grid(8, 8, 8):                  A_1 = T.match_buffer(A[...], strides=("sa", 1))
        C[...] += A[...] * B[...]           ->       ...
                                                     T.call_extern("int32", "npu_gemm", ..., sa, ...)

The tile is a block's body, or a loop, which is blockized first. `tirc.schedule.intrinsics` decides.
"""

from __future__ import annotations

from dataclasses import replace

from tirc.analysis.scope import entry_facts, facts_inside
from tirc.errors import TircError
from tirc.ir import Block, Buffer
from tirc.ir.rewrite import Rewriter
from tirc.schedule.grids import local_facts
from tirc.schedule.intrinsics.blockize import blockize
from tirc.schedule.intrinsics.calling import calling
from tirc.schedule.intrinsics.demands import DEFAULT_ALIGN, Demands
from tirc.schedule.intrinsics.library import Intrinsic, Library
from tirc.schedule.intrinsics.matching import matches
from tirc.schedule.intrinsics.tile import Mismatch, Tile, read_tile
from tirc.schedule.lookup import outermost_blocks
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor


@step
def tensorize(
    sch: Schedule, block_or_loop: BlockRef | LoopRef, tensor_intrin: str, preserve_unit_iters: bool = True
) -> None:
    intrinsic = Library(sch.intrin).find(tensor_intrin)
    if isinstance(block_or_loop, LoopRef):
        loop = sch.loop(block_or_loop).stmt
        inner = next(outermost_blocks(loop.body), None)
        title = f"loop {loop.var.name}" if inner is None else f"block {inner.name}"
        cursor = sch.block(blockize(sch, block_or_loop, preserve_unit_iters))
    else:
        cursor = sch.block(block_or_loop)
        title = f"block {cursor.stmt.name}"
    try:
        _replace(sch, cursor, intrinsic)
    except Mismatch as miss:
        message = f"{title} does not match {intrinsic.name}: {miss.diagnostic.message}"
        miss.diagnostic = miss.diagnostic._replace(message=message)
        raise


def description(intrinsic: Intrinsic) -> Tile:
    """The description in normal form. It is proved to stay inside its parameters."""
    tile = read_tile(intrinsic.desc.body, entry_facts(intrinsic.desc))
    for piece in tile.pieces:
        for load in (piece.target, *piece.loads):
            sides = zip(load.indices, load.buffer.shape, strict=True)
            if not all(tile.facts.within(*map(tile.facts.index, side)) for side in sides):
                raise TircError(
                    f"the description of {intrinsic.name} reaches outside {load.buffer.name}", load.span
                )
    return tile


def _replace(sch: Schedule, cursor: Cursor[Block], intrinsic: Intrinsic) -> None:
    block, facts = cursor.stmt, facts_inside(cursor.facts, cursor.stmt)
    wanted, given = description(intrinsic), read_tile(block.body, facts, block)
    written = frozenset(piece.store.buffer for piece in wanted.pieces)
    accesses = sch.accesses(cursor)
    nearest: list[Mismatch] = []
    found = matches(intrinsic.desc, wanted, given, strict_float=sch.strict_float)
    for match in sorted(found, key=lambda it: sum(not operand.is_window for operand in it.operands)):
        demands = Demands(intrinsic, match, accesses, facts)
        if unmet := list(demands.unmet(written)):
            nearest = min(nearest or unmet, unmet, key=len)
            continue
        local = facts_inside(local_facts(cursor), block, expand=False)
        sch.func = cursor.replaced([calling(block, wanted, demands, local, simulate=sch.simulate)])
        if aligned := _more_aligned(demands):
            sch.func = Rewriter(buffers=aligned).func(sch.func)
        return
    raise nearest[0]


def _more_aligned(demands: Demands) -> dict[Buffer, Buffer]:
    """A temporary gets the alignment that the intrinsic asks of it."""
    aligned: dict[Buffer, Buffer] = {}
    for operand in demands.found.operands:
        storage = demands.places[operand.buffer].storage
        wanted = max(it.align or 1 for it in (operand.param, demands.intrinsic.implemented(operand.param)))
        if wanted > (aligned.get(storage, storage).align or DEFAULT_ALIGN):
            aligned[storage] = replace(storage, align=wanted)
    return aligned
