"""Vector loads and stores on a GPU: one wide access where the lanes are adjacent, and else one for each.

Each access states the alignment that is proved of it, and LLVM splits one that is wider than that.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from tirc.backend.cuda.alignment import Alignments
from tirc.backend.cuda.indices import Indices
from tirc.backend.llvm.emit import Value
from tirc.backend.llvm.expressions import progression
from tirc.backend.llvm.operators import every_lane, memory_type, to_memory
from tirc.ir import Buffer, Expr, Load
from tirc.ir.build import lane_of
from tirc.passes.gpu.device import VECTOR_BYTES


class WideAccesses(Indices):
    alignments: Alignments

    def adjacent(self, buffer: Buffer, index: Expr) -> tuple[Expr, int] | None:
        """If the lanes of `index` follow each other: the first, and what its address is a multiple of."""
        if index.dtype.lanes > 1:
            even = progression(index, self.facts)
            if even is None or even.stride != 1:
                return None
            index = even.base
        return index, min(
            self.alignments.of_element(buffer, self.facts, self.facts.index(index)), VECTOR_BYTES
        )

    def address(self, buffer: Buffer, index: Expr) -> Value:
        return self.fn.gep(
            memory_type(buffer.dtype), self.memories[buffer].first, self.index(index), flags="inbounds"
        )

    def _metadata(self, buffer: Buffer) -> str:
        memory = self.memories[buffer]
        return ", ".join(filter(None, (memory.tag, memory.scopes)))

    def _offsets_by_lane(self, index: Expr, mask: Value | None) -> list[Value]:
        lanes = range(index.dtype.lanes)
        if index.exact and self.is_harmless(index):
            return [self.index(lane_of(index, lane)) for lane in lanes]
        offsets = self.index(index, mask)
        return [self.fn.extract(offsets, lane) for lane in lanes]

    def _whole_or_by_lane(
        self, mask: Value | None, whole: Callable[[], Value], by_lane: Callable[[], Value]
    ) -> Value:
        if mask is None:
            return whole()
        lanes = mask.type.lanes  # no instruction moves an odd number of them
        return by_lane() if lanes & (lanes - 1) else self.either(every_lane(mask), whole, by_lane)

    def _read(self, load: Load, mask: Value | None) -> Value:
        fn, buffer, (index,), type = self.fn, load.buffer, load.indices, memory_type(load.dtype)
        access = self._access(buffer)

        def by_lane() -> Value:
            vector, zero = fn.const(type, 0), partial(fn.const, type.scalar, 0)
            for lane, offset in enumerate(self._offsets_by_lane(index, mask)):
                read = partial(access.load, offset)
                element = read() if mask is None else self.either(fn.extract(mask, lane), read, zero)
                vector = fn.insert(vector, element, lane)
            return vector

        if (found := self.adjacent(buffer, index)) is None:
            return by_lane()
        first, align = found
        return self._whole_or_by_lane(
            mask, lambda: fn.load(type, self.address(buffer, first), align, self._metadata(buffer)), by_lane
        )

    def write(self, buffer: Buffer, index: Expr, value: Value, mask: Value | None) -> None:
        fn, access, stored = self.fn, self._access(buffer), to_memory(value)

        def by_lane() -> Value:
            for lane, offset in enumerate(self._offsets_by_lane(index, mask)):
                with nullcontext() if mask is None else fn.if_(fn.extract(mask, lane)):
                    access.store(offset, fn.extract(stored, lane))
            return stored

        def whole(first: Expr, align: int) -> Value:
            fn.store(stored, self.address(buffer, first), align, self._metadata(buffer))
            return stored

        if (found := self.adjacent(buffer, index)) is None:
            by_lane()
        else:
            self._whole_or_by_lane(mask, partial(whole, *found), by_lane)
