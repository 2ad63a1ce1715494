"""Loads and stores of scalars and vectors, in the cheapest form that the target has.

Only elements that the program names are written. Elements between two named ones may be read, and so
may the slack after a temporary. Nothing is assumed of an address but that its element is aligned.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final

from tirc.backend.llvm.emit import I1, I32, VOID, Function, Type, Value, const_vector, padded_lanes
from tirc.backend.llvm.operators import any_lane, every_lane
from tirc.backend.llvm.target import Target
from tirc.passes.hardware import DENSE_STRIDE

#: Bytes that can be read past the end of a temporary.
SLACK: Final = 64


@dataclass(frozen=True)
class Memory:
    """Where a buffer lies."""

    data: Value  # what `Data` gives
    first: Value  # element 0, which lies `offset` past that
    #: The first byte of the whole storage and its end, or two nulls.
    limits: tuple[Value, Value]
    #: Accesses with different tags never overlap. Without one, an access may overlap any other.
    tag: str = ""
    #: The bytes from `first` on that are known to exist.
    size: int = 0
    #: Whether SLACK follows.
    padded: bool = False
    on_stack: bool = False
    #: More metadata, which tells views of one storage apart.
    scopes: str = ""


class Access:
    """Elements of type `element` in `memory`. Values have their type in memory, and offsets are i64."""

    def __init__(self, fn: Function, target: Target, memory: Memory, element: Type) -> None:
        self._fn = fn
        self._target = target
        self._memory = memory
        self._element = element
        self._metadata = ", ".join(filter(None, (memory.tag, memory.scopes)))
        self._align = element.bits // 8

    def _at(self, offset: Value, exists: bool) -> Value:
        return self._fn.gep(self._element, self._memory.first, offset, flags="inbounds" if exists else "")

    def _in_register(self, offset: Value) -> bool:
        """Whether LLVM can keep this place in a register, which a mask would prevent."""
        return self._memory.on_stack and not offset.text.startswith("%")

    def _masked(
        self, name: str, type: Type, address: Value, mask: Value, stored: Value | None = None
    ) -> Value:
        result = type if stored is None else VOID
        pointer = f"{address.type} align {self._align} {address.text}"
        before, after = ([], [mask, self._fn.const(type, 0)]) if stored is None else ([stored], [mask])
        callee = self._fn.module.declare(
            f"llvm.masked.{name}.{type.mangled}.{address.type.mangled}",
            result,
            [value.type for value in (*before, address, *after)],
        )
        arguments = ", ".join((*map(str, before), pointer, *map(str, after)))
        tag = f", {self._metadata}" if self._metadata else ""
        return self._fn.emit(result, f"call {result} {callee.text}({arguments}){tag}")

    def _whole_registers(self, lanes: int) -> int:
        """The least lane count from `lanes` up that the target moves without breaking it into scraps."""
        register = self._target.vector_bits // self._element.bits
        return padded_lanes(lanes) if lanes < register else -(-lanes // register) * register

    def _pad(self, value: Value, lanes: int) -> Value:
        have = value.type.lanes
        return self._fn.shuffle(value, [min(lane, have) for lane in range(lanes)], value.like(0))

    def _first_lanes(self, lanes: int, total: int) -> Value:
        return const_vector(I1, [int(lane < lanes) for lane in range(total)], self._fn)

    def prefetch(self, offset: Value) -> None:
        """Into the second cache. The element need not exist."""
        address = self._at(offset, False)
        read, second_cache, data = (self._fn.const(I32, flag) for flag in (0, 2, 1))
        self._fn.intrinsic("prefetch", VOID, address, read, second_cache, data, overloads=[address.type])

    def load(self, offset: Value, lanes: int = 1, mask: Value | None = None) -> Value:
        """Adjacent elements. Lanes that `mask` turns off are 0."""
        fn, memory = self._fn, self._memory
        if mask is not None:  # even a lane that is off is very slow on a page that is not mapped
            offset = fn.select(any_lane(mask), offset, 0)
        type, address = self._element.with_lanes(lanes), self._at(offset, mask is None)
        if mask is not None:
            return self._masked("load", type, address, mask)
        wide = type.with_lanes(self._whole_registers(lanes))
        can_mask = self._target.mask_registers or ("avx" in self._target.features and type.bits >= 32)
        if wide is type or self._in_register(offset) or not (memory.padded or can_mask):
            return fn.load(type, address, self._align, self._metadata)
        if memory.padded:
            whole = fn.load(wide, address, self._align, self._metadata)
        else:
            whole = self._masked("load", wide, address, self._first_lanes(lanes, wide.lanes))
        return fn.shuffle(whole, range(lanes))

    def store(self, offset: Value, value: Value, mask: Value | None = None) -> None:
        fn, lanes = self._fn, value.type.lanes
        address = self._at(offset, mask is None)
        total = self._whole_registers(lanes)

        def plain() -> None:
            fn.store(value, address, self._align, self._metadata)

        def masked(stored: Value, lanes_on: Value) -> None:
            self._masked("store", stored.type, address, lanes_on, stored)

        if mask is None and total > lanes and self._target.mask_registers and not self._in_register(offset):
            masked(self._pad(value, total), self._first_lanes(lanes, total))
        elif mask is None:
            plain()
        elif self._target.mask_registers:
            masked(value, mask)
        else:  # a masked store is slow here, and most masks are there for the last iteration alone
            fn.if_else(every_lane(mask), plain, lambda: masked(value, mask), likely=True)

    def load_strided(self, offset: Value, stride: int, lanes: int, mask: Value | None = None) -> Value:
        fn, step = self._fn, abs(stride)
        if stride == 1:
            return self.load(offset, lanes, mask)
        if stride == 0 and mask is None:
            return fn.splat(self.load(offset), lanes)
        if not 1 <= step <= DENSE_STRIDE:
            return self.gather(fn.splat(offset, lanes) + self._steps(offset, stride, lanes), mask)
        span = (lanes - 1) * step + 1
        picks = range(0, span, step)[:: 1 if stride > 0 else -1]
        if mask is not None:
            spread = [picks.index(at) if at in picks else lanes for at in range(span)]
            mask = fn.shuffle(mask, spread, mask.like(0))
        return fn.shuffle(self.load(offset if stride > 0 else offset - (span - 1), span, mask), picks)

    def store_strided(self, offset: Value, stride: int, value: Value, mask: Value | None = None) -> None:
        fn, lanes = self._fn, value.type.lanes
        if stride == 1:
            self.store(offset, value, mask)
        elif stride == -1:
            backwards = range(lanes)[::-1]
            mask = None if mask is None else fn.shuffle(mask, backwards)
            self.store(offset - (lanes - 1), fn.shuffle(value, backwards), mask)
        elif mask is None:
            for lane in range(lanes):
                self.store(offset + lane * stride, fn.extract(value, lane))
        else:
            self.scatter(fn.splat(offset, lanes) + self._steps(offset, stride, lanes), value, mask)

    def _steps(self, offset: Value, stride: int, lanes: int) -> Value:
        return const_vector(offset.type, [lane * stride for lane in range(lanes)])

    def load_apart(self, offset: Value, stride: Value, lanes: int) -> Value:
        """Evenly spaced elements, one by one: that is faster than any processor's gather."""
        vector = self._fn.poison(self._element.with_lanes(lanes))
        for lane in range(lanes):
            vector = self._fn.insert(vector, self.load(offset + stride * lane), lane)
        return vector

    def gather(self, offsets: Value, mask: Value | None = None) -> Value:
        lanes = offsets.type.lanes
        mask = mask or self._fn.const(I1.with_lanes(lanes), 1)
        return self._masked("gather", self._element.with_lanes(lanes), self._at(offsets, False), mask)

    def scatter(self, offsets: Value, value: Value, mask: Value | None = None) -> None:
        """Where offsets repeat, the last lane stays."""
        mask = mask or self._fn.const(I1.with_lanes(value.type.lanes), 1)
        self._masked("scatter", value.type, self._at(offsets, False), mask, value)
