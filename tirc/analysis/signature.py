"""The regions that a block reads and writes, in terms of its axes: `T.reads` and `T.writes`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirc.analysis.access import WORLD, Access, Accesses
from tirc.analysis.dependence import by_storage
from tirc.arith import Facts, Linear, to_expr
from tirc.ir import Block, Buffer, Evaluate, Load, PrimFunc, Range, Region, Store, Var
from tirc.ir.build import integer
from tirc.ir.walk import buffers_used, declared, names_of, statements

Signature = tuple[tuple[Region, ...], tuple[Region, ...]]


def signature(block: Block, facts: Facts) -> Signature:
    """The block's reads and writes as declared, or else as inferred. `facts` are those outside it."""
    if block.reads is not None and block.writes is not None:
        return block.reads, block.writes
    reads, writes = infer(block, facts)
    return reads if block.reads is None else block.reads, writes if block.writes is None else block.writes


def refreshed(block: Block, facts: Facts) -> Block:
    """`block` with regions that agree with its body. Buffers that it listed keep their order."""

    def ordered(regions: tuple[Region, ...], old: tuple[Region, ...] | None) -> tuple[Region, ...]:
        listed = [region.buffer for region in old or ()]
        if not all(region.buffer in listed for region in regions):
            return regions
        return tuple(sorted(regions, key=lambda region: listed.index(region.buffer)))

    reads, writes = infer(block, facts)
    return replace(block, reads=ordered(reads, block.reads), writes=ordered(writes, block.writes))


def infer(block: Block, facts: Facts) -> Signature:
    """One box for each buffer from outside, in order of first use. Reads leave out what the init writes."""
    for axis in block.axes:
        facts = facts.loop(axis.var, axis.start, axis.stop)
    own = {name for stmt in statements(block.body) for name in declared(stmt)}
    listed = [region.buffer for region in block.regions]
    outer = [buffer for buffer in dict.fromkeys([*buffers_used(block.body), *listed]) if buffer not in own]
    # Without its axes the block still says what its pointers touch, and the axes stay variables.
    alone = PrimFunc(block.name, tuple(outer), (replace(block, axes=(), where=None),))
    accesses = [it for it in Accesses(alone, facts).all if it.storage is not WORLD and it.storage not in own]
    initialised = {it.storage for it in accesses if it.writes and it.site.path[1:2] == (block.init,)}

    def regions(chosen: list[Access]) -> tuple[Region, ...]:
        return tuple(_box(buffer, group, facts, own) for buffer, group in by_storage(chosen).items())

    reads = [it for it in accesses if not it.writes and it.storage not in initialised]
    return regions(reads), regions([it for it in accesses if it.writes])


def _box(buffer: Buffer, group: Sequence[Access], facts: Facts, own: set[Var | Buffer]) -> Region:
    whole = [Range(integer(0, extent.dtype), extent) for extent in buffer.shape]
    if any(access.place.frame is not buffer for access in group):
        return Region(buffer, tuple(whole))
    return Region(buffer, tuple(_side(group, n, facts, own) or whole[n] for n in range(len(whole))))


def _side(group: Sequence[Access], dimension: int, facts: Facts, own: set[Var | Buffer]) -> Range | None:
    direct = [it.node for it in group if isinstance(it.node, Load | Store) and it.buffer is it.storage]
    if len(direct) == len(group) and len(written := {node.indices[dimension] for node in direct}) == 1:
        (point,) = written
        if point.dtype.lanes == 1 and own.isdisjoint(names_of(Evaluate(point))):
            return Range(point)
    low: Linear | None = None
    high: Linear | None = None
    for access in group:
        index = access.indices[dimension]
        if index.volatile:
            return None
        running = (access.facts.domains.keys() - facts.scope) | (index.vars & own)
        least, greatest = access.facts.least(index, running), access.facts.greatest(index, running)
        low = least if low is None else facts.extreme("min", low, least)
        high = greatest if high is None else facts.extreme("max", high, greatest)
    assert low is not None and high is not None
    extent = group[0].storage.shape[dimension]
    if facts.nonnegative(high - low + 1 - facts.index(extent)) and low != high:
        return None
    start = to_expr(low, facts, extent.dtype)
    return Range(start) if low == high else Range(start, to_expr(high + 1, facts, extent.dtype))
