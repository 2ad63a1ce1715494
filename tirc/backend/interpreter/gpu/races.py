"""Finding two accesses to one element, one of them a write, that nothing puts in order.

Accesses are in order if one thread makes both, if a barrier of their block stands between them, or if they
belong to different launches. That does not depend on the order in which threads happen to run here, so one
run finds a race however rarely it would show on a device. Threads may write the same value without one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple, NoReturn, TypeAlias

from tirc.backend.interpreter.memory import DEFINED, Elements
from tirc.backend.interpreter.undefined import Undefined
from tirc.backend.numbers import address_of
from tirc.errors import Span, TircError, note

#: No load or store of one thread is wider, in bytes.
WIDEST: Final = 16


def coordinates(indices: Sequence[int]) -> str:
    """Such as 3, or (3, 1), from x onwards."""
    return str(indices[0]) if len(indices) == 1 else f"({', '.join(map(str, indices))})"


class Actor:
    """A thread, or a whole warp, from one barrier to the next."""

    __slots__ = ("block", "indices", "kind", "stretch")

    def __init__(self, kind: str, indices: Sequence[int], block: Sequence[int], stretch: int) -> None:
        self.kind, self.indices, self.block, self.stretch = kind, indices, block, stretch

    def races(self, other: Actor) -> bool:
        return self is not other and (self.block is not other.block or self.stretch == other.stretch)

    def __str__(self) -> str:
        return f"{self.kind} {coordinates(self.indices)} of block {coordinates(self.block)}"


class Race(TircError):
    """Other errors may follow from it, so it is reported in their place."""


class Site(NamedTuple):
    """A load or a store in the text."""

    name: str
    writes: bool
    span: Span | None


_Touch: TypeAlias = tuple[Actor, Site]


class Shadow:
    """The accesses that a later one could race with, by address."""

    def __init__(self) -> None:
        self.writer: dict[int, _Touch] = {}
        #: An earlier writer of the same value.
        self.cowriter: dict[int, _Touch] = {}
        #: Blocks run one after another, so if any reader races with a write, one of these two does.
        self.reader: dict[int, _Touch] = {}
        self.coreader: dict[int, _Touch] = {}


class Monitor:
    """What is known of the launch in progress. Memory is watched in cells of `grain` bytes."""

    def __init__(self, grain: int) -> None:
        self.grain = grain
        self.actor = Actor("thread", (0,), (0,), 0)
        self.shadows = {"grid": Shadow(), "block": Shadow()}


class Watch:
    """Checks the accesses to one buffer. Each method gives back the place that it is given."""

    __slots__ = ("_base", "_cells", "_monitor", "_shadow", "_size", "elements")

    def __init__(self, monitor: Monitor, elements: Elements) -> None:
        self.elements, self._monitor = elements, monitor
        self._shadow = monitor.shadows.get(elements.storage.owner)
        self._size = elements.marks.itemsize
        self._base = 0 if self._shadow is None else address_of(elements.storage.data) + elements.byte(0)
        self._cells = range(0, self._size, monitor.grain)

    def read(self, place: int, site: Site) -> int:
        if (shadow := self._shadow) is None:
            return place
        actor, address = self._monitor.actor, self._base + place * self._size & -self._cells.step
        for cell in self._cells:
            cell += address
            if (writer := shadow.writer.get(cell)) is not None:
                if writer[0] is actor:
                    continue  # whoever changes the element races with that write
                if writer[0].races(actor):
                    self._report(place, writer, site)
            reader = shadow.reader.get(cell)
            if reader is not None and reader[0].races(actor):
                shadow.coreader[cell] = actor, site
            else:
                shadow.reader[cell] = actor, site
        return place

    def write(self, place: int, value: object, site: Site) -> int:
        """Call it before the store."""
        if (shadow := self._shadow) is None:
            return place
        actor, address = self._monitor.actor, self._base + place * self._size
        for cell in self._cells:
            cell += address
            if (reader := shadow.reader.get(cell)) is not None:
                for other in reader, shadow.coreader.get(cell):
                    if other is not None and other[0].races(actor):
                        self._report(place, other, site)
            if (writer := shadow.writer.get(cell)) is not None:
                self._overwrite(shadow, cell, place, writer, self._holds(place, value), site)
            shadow.writer[cell] = actor, site
        return place

    def _overwrite(
        self, shadow: Shadow, cell: int, place: int, writer: _Touch, same: bool, site: Site
    ) -> None:
        actor = self._monitor.actor
        if same:
            if writer[0].races(actor):
                shadow.cowriter[cell] = writer
            return
        for other in writer, shadow.cowriter.get(cell):
            if other is not None and other[0].races(actor):
                self._report(place, other, site)
        if writer[0] is actor:  # it wrote two values, so no other thread can agree with it
            shadow.reader[cell] = writer

    def _holds(self, place: int, value: object) -> bool:
        elements = self.elements
        is_defined = elements.storage.filled or elements.marks[place] == DEFINED
        if isinstance(value, Undefined) or not is_defined:
            return isinstance(value, Undefined) and not is_defined
        held = elements.data[place]
        return bool(held == value or (held != held and value != value))

    def aligned(self, place: int, multiple: int, what: str, span: Span | None) -> int:
        """Checks the address of `place`. An argument is taken to start at a multiple of anything."""
        storage = self.elements.storage
        start = 0 if storage.temporary is None else address_of(storage.data)
        if self._shadow is not None and (over := (start + self.elements.byte(place)) % multiple):
            element = self.elements.layout.name(place)
            message = (
                f"{what} must start at a multiple of {multiple} bytes, and {element} lies {over} past one"
            )
            raise TircError(message, span)
        return place

    def _report(self, place: int, earlier: _Touch, site: Site) -> NoReturn:
        (other, first), actor = earlier, self._monitor.actor
        element = self.elements.layout.name(place)
        verb, other_verb = ("writes" if it.writes else "reads" for it in (site, first))
        it = "it" if first.name == site.name else f"the same memory, as {first.name},"
        if other.block is actor.block:
            reason, hint = "with no barrier between them", 'a T.tvm_storage_sync("shared") is missing'
        else:
            reason, hint = "in the same launch", "no barrier orders blocks: use a kernel for each access"
        notes = [note(f"{other} {other_verb} {it} here, {reason}", first.span)]
        raise Race(f"a race: {actor} {verb} {element}", site.span, notes=notes, hint=hint)
