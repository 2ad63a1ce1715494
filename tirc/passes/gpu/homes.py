"""Where the temporaries of a kernel live: with each thread, or with the block.

A temporary is the thread's own if no thread reads what another wrote to it. What all threads would write
alike, each then writes for itself. Any other goes to the block, once for each iteration that declares it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from tirc.analysis.access import Access, Site, is_shared
from tirc.analysis.dependence import find_dependence
from tirc.analysis.layout import element_count
from tirc.analysis.pairs import align, separates
from tirc.arith import ZERO, Facts, Linear, to_expr
from tirc.arith.sets import Instance
from tirc.errors import TircError
from tirc.ir import AddressOf, Alloc, Buffer, Expr, Stmt, Var, View
from tirc.ir.build import binary, int_value, integer, widen
from tirc.ir.collective import Digit, count, number
from tirc.ir.rewrite import with_total_divisions
from tirc.passes.gpu.binding import Binding, Bindings

#: A temporary of more bytes than this goes to global memory, unless the program says "shared".
ON_CHIP: Final = 16 << 10


def is_private(bindings: Bindings, storage: Buffer) -> bool:
    accesses = bindings.accesses
    declaration = accesses.declarations[storage]
    if is_shared(storage):
        return False
    group, outer = accesses.of.get(storage, []), {it.var for it in declaration.loops}
    for write in (it for it in group if it.writes):
        for binding in bindings.deciding(write.site.stmt).values():
            if binding.loop.var in outer:
                continue
            reads = (it for it in group if not it.writes)
            if write.site.stmt in binding.reduced or any(
                _may_cross(bindings, binding, write, read, declaration) for read in reads
            ):
                return False
    return True


def _may_cross(bindings: Bindings, writer: Binding, write: Access, read: Access, declaration: Site) -> bool:
    """Whether another thread along the writer's axis may read what it wrote."""
    reader, same = bindings.deciding(read.site.stmt).get(writer.axis), declaration.facts.scope
    if reader is None:
        return True
    one, other = writer.loop.var, reader.loop.var
    written, wanted = align((write, read))
    if one is other and separates(written, wanted, one, same):
        return False

    def apart(first: Instance, second: Instance) -> str:
        return " or ".join(f"{first.name(one)} {sign} {second.name(other)}" for sign in "<>")

    return find_dependence(write, read, same, apart) is not None


def room_for(buffer: Buffer, facts: Facts, known: frozenset[Var]) -> Expr:
    """The most elements that `buffer` takes where `facts` hold, in terms of the variables `known`."""
    elements = facts.index(element_count(buffer)) + (
        ZERO if buffer.offset is None else facts.index(buffer.offset)
    )
    most = facts.greatest(elements, facts.scope - known)
    if most.volatile or not all(it.exact for it in buffer.layout):
        message = f"the size of {buffer.name} is found inside a kernel, which cannot allocate"
        raise TircError(message, buffer.span, hint="give it its greatest size")
    return with_total_divisions(to_expr(facts.extreme("max", most, Linear(1)), facts))


def slice_of(alloc: Alloc, room: Expr, copies: Expr, which: Expr, scope: str) -> tuple[Alloc, View]:
    """An allocation of `copies` times `room` elements, and the buffer of `alloc` as one of those."""
    buffer = alloc.buffer
    if (elements := int_value(room)) is None or elements * (int_value(copies) or 2**31) >= 2**31:
        room, copies, which = widen(room), widen(copies), widen(which)
    size = to_expr(Facts().index(binary("*", copies, room)), Facts(), room.dtype)
    storage = Buffer(buffer.name, buffer.dtype, (size,), scope, align=buffer.align, span=buffer.span)
    place = AddressOf(storage, (binary("*", which, room),))
    return Alloc(storage, span=alloc.span), View(replace(buffer, scope=scope), place, alloc.span)


class Homes:
    def __init__(self, bindings: Bindings, known: frozenset[Var]) -> None:
        """`known` are the variables that have their values before the threads start."""
        self._bindings, self._known = bindings, known
        allocs = (it for it, site in bindings.accesses.declarations.items() if isinstance(site.stmt, Alloc))
        self.private: Final = {it for it in allocs if is_private(bindings, it)}
        #: What the block declares, and the buffers that stand for those that have moved there.
        self.shared: Final[list[Alloc]] = []
        self.renamed: Final[dict[Buffer, Buffer]] = {}

    def settle(self, alloc: Alloc) -> Sequence[Stmt]:
        """What is left of `alloc` in its place."""
        buffer, bindings = alloc.buffer, self._bindings
        if buffer in self.private:
            return (alloc,)
        writes = [it.site.stmt for it in bindings.accesses.of.get(buffer, ()) if it.writes]
        extents = {it.axis: it.extent for it in bindings.threads}
        owners = [
            Digit(it.axis, it.loop.var, extents[it.axis])
            for it in bindings.around(alloc)
            if not is_shared(buffer) and not it.variation.writes.isdisjoint(writes)
        ]
        room = room_for(buffer, bindings.sites[alloc].facts, self._known)
        size = (int_value(room) or ON_CHIP + 1) * count(owners) * buffer.dtype.bytes
        scope = buffer.scope if is_shared(buffer) else "shared" if size <= ON_CHIP else "global"
        if not owners and all(int_value(it) is not None for it in buffer.layout):
            self.renamed[buffer] = replace(buffer, scope=scope)
            self.shared.append(replace(alloc, buffer=self.renamed[buffer], scalar=False))
            return ()
        storage, view = slice_of(alloc, room, integer(count(owners)), number(owners), scope)
        self.renamed[buffer] = view.buffer
        self.shared.append(storage)
        return (view,)
