"""Translating the declarations of buffers, and the loads and stores that go through them.

Each index is checked against its own dimension. An access through a window is then checked as one
to its source, and an access through a view against the storage.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple, NoReturn

from tirc.backend.interpreter.memory import DEFINED, Address, Elements, attach
from tirc.backend.interpreter.operators import exactly, weighted_sum
from tirc.backend.interpreter.source import Code, Source, compose, literal, tuple_of
from tirc.backend.interpreter.undefined import Layout, Undefined
from tirc.backend.sizes import reach
from tirc.errors import Span, TircError
from tirc.ir import Buffer

_MAX_LISTED: Final = 1 << 16


class Geometry(NamedTuple):
    """A buffer's layout in elements. Each part is a name or a literal."""

    shape: Sequence[Code]
    strides: Sequence[Code]
    offset: Code

    @classmethod
    def of(cls, source: Source, shape: Sequence[Code], strides: Sequence[Code], offset: Code) -> Geometry:
        """Evaluates a declaration. No strides means row-major."""
        shape = [source.hold(extent) for extent in shape]
        if shape and not strides:
            strides = [literal(1)]
            for extent in reversed(shape[1:]):
                strides = [source.hold(exactly("*", extent, strides[0])), *strides]
        return cls(shape, [source.hold(stride) for stride in strides], source.hold(offset))

    @property
    def operands(self) -> tuple[Code, Code, Code]:
        return tuple_of(self.shape), tuple_of(self.strides), self.offset

    def lanes(self, buffer: Buffer) -> int | None:
        """How many lanes lie from `Data` to the end of the last element, if that is a constant."""
        if any(part.value is None or part.low < 0 for part in (*self.shape, *self.strides, self.offset)):
            return None
        shape, strides = [extent.low for extent in self.shape], [stride.low for stride in self.strides]
        return (self.offset.low + reach(shape, strides)) * buffer.dtype.lanes


class Facts(NamedTuple):
    """What is known of a pointer before the program runs."""

    at_start: bool = False  # of its storage
    size: int | None = None  # of its storage, in bytes
    argument: bool = False  # its storage is the caller's, so every byte holds a value


@dataclass(frozen=True)
class Binding:
    """A buffer in scope."""

    source: Source
    buffer: Buffer
    geometry: Geometry
    pointer: Code  # its Data
    facts: Facts  # of that pointer

    def locate(self, indices: Sequence[Code], lane: Code, span: Span | None, mark: int) -> Code:
        """Where a lane of an element lies, for `load` and `store`. The indices were begun at `mark`."""
        return self._place(self._checked(indices, span), lane, span, mark)

    def load(self, place: Code, span: Span | None) -> Code:
        raise NotImplementedError

    def store(self, value: Code, place: Code, span: Span | None) -> None:
        raise NotImplementedError

    def address(self, indices: Sequence[Code], span: Span | None, mark: int) -> Code:
        """A pointer to an element. As in C, it may lie just past the end."""
        checked = self._checked(indices, span, slack=1)
        distance = exactly(
            "+", weighted_sum(self.source, checked, self.geometry.strides, mark), self.geometry.offset
        )
        return self.moved(exactly("*", distance, literal(self.buffer.dtype.bytes)))

    def moved(self, distance: Code, *promise: Code) -> Code:
        return self.source.call(Address.moved, self.pointer, distance, *promise)

    def _place(self, indices: Sequence[Code], lane: Code, span: Span | None, mark: int) -> Code:
        """The lane's distance from the buffer's first."""
        element = weighted_sum(self.source, indices, self.geometry.strides, mark)
        return exactly("+", exactly("*", element, literal(self.buffer.dtype.lanes)), lane)

    def _checked(self, indices: Sequence[Code], span: Span | None, slack: int = 0) -> list[Code]:
        source, checked = self.source, []
        for axis, (index, extent) in enumerate(zip(indices, self.geometry.shape, strict=True)):
            limit = exactly("+", extent, literal(slack))
            if index.low < 0 or index.high >= limit.low:
                first, again = source.twice(index)
                failure = source.call(
                    _out_of_bounds, source.constant((self.buffer, axis, span)), Code(again), extent
                )
                low = max(index.low, 0)
                index = compose(f"({again} if 0 <= {first} < {limit} else {failure})", index).within(
                    low, max(low, min(index.high, limit.high - 1))
                )
            checked.append(index)
        return checked


def _out_of_bounds(access: tuple[Buffer, int, Span | None], index: int, extent: int) -> NoReturn:
    buffer, axis, span = access
    dimension = buffer.name if len(buffer.shape) == 1 else f"dimension {axis} of {buffer.name}"
    raise TircError(f"index {index} is out of bounds: {dimension} has extent {extent}", span)


@dataclass(frozen=True)
class Listed(Binding):
    """A small temporary that no pointer reaches. In place of a pointer it has a list of its lanes, with
    None where nothing was stored.
    """

    @staticmethod
    def empty(buffer: Buffer, geometry: Geometry) -> Code | None:
        """The new list, if the buffer is small enough for one."""
        count = geometry.lanes(buffer)
        if count is None or count > _MAX_LISTED or buffer.offset is not None:
            return None
        return compose(f"([None] * {count})")

    def load(self, place: Code, span: Span | None) -> Code:
        source = self.source
        layout = Layout(self.buffer, 0, [stride.low for stride in self.geometry.strides])
        first, again = source.twice(place)
        value = source.name()
        missing = source.call(Undefined, source.constant(layout), Code(again), source.constant(span))
        text = f"({missing} if ({value} := {self.pointer}[{first}]) is None else {value})"
        return compose(text, place, depth=2)._replace(unsure=True)

    def store(self, value: Code, place: Code, span: Span | None) -> None:
        self.source.line(f"{self.pointer}[{place}] = {value}")


@dataclass(frozen=True)
class Stored(Binding):
    """A buffer over a `Storage`. The last four fields stand for an `Elements` and its parts."""

    fits: bool  # its storage was made for it, or checked against it
    elements: Code
    data: Code
    marks: Code
    first: Code

    @classmethod
    def over(
        cls, source: Source, buffer: Buffer, geometry: Geometry, pointer: Code, facts: Facts, fits: bool
    ) -> Stored:
        declared = source.constant(buffer)
        pointer = source.hold(pointer if fits else source.call(attach, pointer, declared, *geometry.operands))
        elements = source.hold(source.call(Elements, pointer, declared, *geometry.operands[1:]))
        data, marks = (source.hold(compose(f"{elements}.{part}")) for part in ("data", "marks"))
        first = exactly("*", geometry.offset, literal(buffer.dtype.lanes))
        first = source.hold(first if facts.at_start else compose(f"{elements}.first"))
        return cls(source, buffer, geometry, pointer, facts, fits, elements, data, marks, first)

    def _place(self, indices: Sequence[Code], lane: Code, span: Span | None, mark: int) -> Code:
        place = exactly("+", super()._place(indices, lane, span, mark), self.first)
        room = (self.facts.size or 0) // self.buffer.dtype.scalar.bytes
        if self.fits or (place.low >= 0 and place.high < room):
            return place
        first, again = self.source.twice(place)
        failure = f"{self.elements}.overrun({again}, {self.source.constant(span)})"
        return compose(f"({again} if 0 <= {first} < len({self.data}) else {failure})", place)

    def load(self, place: Code, span: Span | None) -> Code:
        if self.facts.argument:
            return compose(f"{self.data}[{place}]", place)
        first, again = self.source.twice(place)
        unmarked = f"{self.elements}.unmarked({again}, {self.source.constant(span)})"
        text = f"({self.data}[{again}] if {self.marks}[{first}] == {DEFINED} else {unmarked})"
        return compose(text, place, depth=2)._replace(unsure=True)

    def store(self, value: Code, place: Code, span: Span | None) -> None:
        source = self.source
        value, place = source.hold(value), source.hold(place)
        assignment = f"{self.data}[{place}] = {value}"
        if not self.facts.argument:
            assignment += f"; {self.marks}[{place}] = {DEFINED}"
        if value.unsure:
            spoil = f"{self.elements}.spoil({place}, {value}, {source.constant(span)})"
            source.line(f"if {source.is_undefined(value.text)}: {spoil}")
        source.line(f"else: {assignment}" if value.unsure else assignment)


@dataclass(frozen=True)
class Window(Binding):
    """The last dimensions of `whole`, from `starts` on."""

    whole: Binding
    starts: Sequence[Code]

    def _place(self, indices: Sequence[Code], lane: Code, span: Span | None, mark: int) -> Code:
        padded = [literal(0)] * (len(self.starts) - len(indices)) + list(indices)
        shifted = [exactly("+", index, start) for index, start in zip(padded, self.starts, strict=True)]
        return self.whole.locate([self.source.shallow(index, mark) for index in shifted], lane, span, mark)

    def load(self, place: Code, span: Span | None) -> Code:
        return self.whole.load(place, span)

    def store(self, value: Code, place: Code, span: Span | None) -> None:
        self.whole.store(value, place, span)
