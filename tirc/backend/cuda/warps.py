"""What the 32 threads of a warp do together: shuffles, and the instructions of the tensor cores."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from tirc.backend.cuda.nvptx import GLOBAL, SHARED
from tirc.backend.llvm.emit import F16, F32, I32, I64, VOID, Type, Value, int_type, struct_type
from tirc.backend.llvm.operators import resize
from tirc.ir import Buffer, shuffles, wmma
from tirc.passes.gpu.fragments import MATRIX_A, MATRIX_B

_MODES: Final = {shuffles.PICK: "idx", shuffles.UP: "up", shuffles.DOWN: "down", shuffles.XOR: "bfly"}
_WMMA: Final = "nvvm.wmma.m16n16k16"
_PTX_TYPES: Final = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "f32",
    "int8": "s8",
    "uint8": "u8",
    "int32": "s32",
}
_SPACES: Final = {GLOBAL: "p1", SHARED: "p3"}
_HALVES: Final = F16.with_lanes(2)


def warp_members(thread: Value, threads: int) -> Value:
    """A bit for each lane that exists in the warp of `thread`. The last of a block may be short."""
    short = threads % shuffles.WARP
    return thread.fn.select(thread < threads - short, thread.like(-1), (1 << short) - 1 if short else -1)


def shuffled(name: str, members: Value, value: Value, operand: Value, width: int) -> Value:
    """`operand` is an i32. A value of 64 bits goes in two halves."""
    fn, bits = value.fn, value.type.bits
    # As CUDA's own header has it: the lanes' bits that pick the group, and the last lane within one.
    limits = (shuffles.WARP - width) << 8 | (0 if name == shuffles.UP else shuffles.WARP - 1)

    def word(part: Value) -> Value:
        operands = members, resize(part, I32, False), operand, fn.const(I32, limits)
        return fn.intrinsic(f"nvvm.shfl.sync.{_MODES[name]}.i32", I32, *operands, overloads=())

    number = value.cast("bitcast", int_type(bits))
    received = resize(word(number), int_type(bits), False)
    if bits > 32:
        received |= word(number.lshr(32)).cast("zext", I64) << 32
    return received.cast("bitcast", value.type)


class Fragment(NamedTuple):
    """How one thread holds its part of a fragment: in `length` registers of type `register`."""

    role: str
    element: str
    register: Type
    length: int

    @staticmethod
    def of(buffer: Buffer) -> Fragment:
        role = {MATRIX_A: "a", MATRIX_B: "b", wmma.ACCUMULATOR: "c"}[buffer.scope]
        element = _PTX_TYPES[buffer.dtype.name]
        register = {"f16": _HALVES, "f32": F32}.get(element, I32)
        count = wmma.SIDE**2 * buffer.dtype.bits // (32 * shuffles.WARP)
        is_held_twice = element == "f16" and role != "c"
        return Fragment(role, element, register, count * (2 if is_held_twice else 1))

    def filled(self, element: Value) -> list[Value]:
        """The registers of a fragment that has `element` everywhere."""
        fn = element.fn
        return [fn.bitcast(fn.splat(element, 32 // element.type.bits), self.register)] * self.length

    def loaded(self, address: Value, stride: Value, layout: str) -> list[Value]:
        name = f"{_WMMA}.load.{self.role}.{_short(layout)}.stride.{self.element}.{_SPACES[address.type]}"
        return self._results(name, (address, stride))

    def store(self, registers: Sequence[Value], address: Value, stride: Value, layout: str) -> None:
        name = f"{_WMMA}.store.d.{_short(layout)}.stride.{self.element}.{_SPACES[address.type]}"
        _together(name, VOID, [address, *registers, stride])

    def product(self, operand: Fragment, layouts: Sequence[str], registers: Sequence[Value]) -> list[Value]:
        """As an accumulator, from the `registers` of A, B and C. A float16 product is named by its sums."""
        types = f"{self.element}.{self.element}" if operand.element == "f16" else operand.element
        return self._results(f"{_WMMA}.mma.{'.'.join(map(_short, layouts))}.{types}", registers)

    def _results(self, name: str, args: Sequence[Value]) -> list[Value]:
        whole = _together(name, struct_type(*[self.register] * self.length), args)
        return [whole.fn.emit(self.register, f"extractvalue {whole}, {at}") for at in range(self.length)]


def _together(name: str, result: Type, args: Sequence[Value]) -> Value:
    """A call of a wmma intrinsic, which a whole warp must make at one place in the code.

    LLVM does not declare them convergent, so unless the call says it, they are copied or moved into
    branches that only some lanes take.
    """
    fn = args[0].fn
    callee = fn.module.declare(f"llvm.{name}", result, [it.type for it in args])
    return fn.call(callee, *args, attributes="convergent")


def _short(layout: str) -> str:
    return layout.removesuffix("_major")
