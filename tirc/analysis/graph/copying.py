"""Whether a kernel only copies one parameter to another, each element to the same place in memory."""

from __future__ import annotations

from tirc.analysis.access import Access, accesses_of, storage_bytes
from tirc.analysis.scope import entry_facts
from tirc.arith import ZERO, Facts, Linear
from tirc.ir import Block, Buffer, For, Load, PrimFunc, Store, View
from tirc.ir.walk import statements


def plain_copy(kernel: PrimFunc) -> tuple[Buffer, Buffer] | None:
    """The source and the target, if it is proved that the target gets all the bytes of the source."""
    rest = [stmt for stmt in statements(kernel.body) if not isinstance(stmt, For | Block | View)]
    if len(kernel.buffers) != 2 or len(rest) != 1 or not isinstance(store := rest[0], Store):
        return None
    if not isinstance(store.value, Load) or len(accesses_of(kernel).all) != 2:
        return None
    read, write = accesses_of(kernel).all
    source, target, facts = read.storage, write.storage, write.facts
    if {source, target} != set(kernel.buffers) or source.dtype is not target.dtype:
        return None
    if read.guards or write.guards or facts.guards or facts.doubts:
        return None
    total, place = storage_bytes(target, facts), facts.recombine(write.byte_offset())
    is_copy = storage_bytes(source, facts) == total and facts.recombine(read.byte_offset()) == place
    is_inside = all(
        facts.within(index, facts.index(extent))
        for access in (read, write)
        for index, extent in zip(access.indices, access.place.frame.shape, strict=True)
    )
    if is_copy and is_inside and _covered(write, place, entry_facts(kernel)) == total:
        return source, target
    return None


def _covered(write: Access, place: Linear, entry: Facts) -> Linear | None:
    """How many bytes are written from the first on, if the loops are just the digits of `place`."""
    facts, covered = write.facts, Linear(write.buffer.dtype.bytes)
    domains = {var: it for var, it in facts.domains.items() if var not in facts.sizes and it.low != it.high}
    while domains:
        var = next((var for var in domains if place.slope(var) == covered), None)
        if var is None:
            return None
        low, high, step, is_full, _ = domains.pop(var)
        if low != ZERO or abs(step) != 1 or not is_full or not high.vars <= facts.sizes:
            return None
        if not entry.nonnegative(high + 1):  # two negative extents would have a positive product
            return None
        place, covered = place - covered * Linear.of(var), covered * (high + 1)
    return covered if place == ZERO else None
