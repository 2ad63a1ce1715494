"""Arenas: how the text says that temporaries share memory.

    arena = T.alloc_buffer((256,), "uint8", annotations={"tirc.arena": 1})
    a = T.decl_buffer((32,), data=T.address_of(arena[0]))
    b = T.decl_buffer((32,), data=T.address_of(arena[128]))

A buffer declared at a constant place in an arena is a temporary that has its *seat* there. Like any
temporary it starts uninitialised, whatever its bytes held before, and a pointer to it reaches only its
own bytes. So no value passes from one to the next, and a plan can be undone and made again.
"""

from __future__ import annotations

from typing import Final, NamedTuple

from tirc.ir import AddressOf, Alloc, Attrs, Buffer, PrimFunc, View
from tirc.ir.build import int_value
from tirc.ir.dtype import dtype
from tirc.ir.walk import statements

BYTE: Final = dtype("uint8")
ARENA: Final[Attrs] = (("tirc.arena", 1),)
#: A function's attribute: "arena" or "buffer" for each of its last parameters that was an allocation.
SCRATCH: Final = "tirc.scratch"


class Seat(NamedTuple):
    arena: Buffer
    offset: int  # in bytes


def scratch_of(func: PrimFunc) -> dict[Buffer, bool]:
    """The last parameters, if they are temporaries that a graph provides, and whether each is an arena."""
    kinds = dict(func.attrs).get(SCRATCH)
    if not isinstance(kinds, tuple):
        return {}
    pairs = zip(func.params[::-1], kinds[::-1], strict=False)
    return {
        it: kind == "arena" and it.dtype is BYTE for it, kind in list(pairs)[::-1] if isinstance(it, Buffer)
    }


def seats(func: PrimFunc, *, scratch: bool = False) -> dict[Buffer, Seat]:
    """The temporaries that lie in arenas, in the order of their declarations.

    With `scratch`, an arena that a graph provides counts too.
    """
    arenas = {it for it, is_arena in scratch_of(func).items() if is_arena and scratch and len(it.layout) == 1}
    found = {}
    for stmt in statements(func.body):
        match stmt:
            case Alloc(buffer, attrs) if attrs == ARENA and buffer.dtype is BYTE and len(buffer.layout) == 1:
                arenas.add(buffer)
            case View(buffer, AddressOf() as place) if place.buffer in arenas:
                offset = int_value(place.args[0])
                if offset is not None and offset >= 0:
                    found[buffer] = Seat(place.buffer, offset)
    return found
