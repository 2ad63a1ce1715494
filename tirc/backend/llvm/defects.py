"""Edits of optimized LLVM IR that keep LLVM 22's x86 code generator from its faulty rewrites.

No option turns them off. The edits come after the optimizer, which would undo them, and which
can itself make the code that sets a rewrite off. They compute nothing.
"""

from __future__ import annotations

import re
from typing import Final

from tirc.backend.llvm.emit import padded_lanes
from tirc.backend.llvm.target import Target

#: The head of a function, the label of its first block, and the allocations, which must stay in that block.
_FUNCTION_START: Final = re.compile(r"^(define .*\{\n)(\S+):\n((?:  \S+ = alloca .*\n)*)", re.MULTILINE)
_MASKS: Final = [f"{{k{number}}}" for number in range(8)]
_START_THAT_READS_MASKS: Final = rf"""\1masks.start:
\3  callbr void asm sideeffect "", "!i"() to label %\2 [label %masks.read]
masks.read:
  call void asm sideeffect "", "{",".join(_MASKS)}"({", ".join(["<16 x i1> poison"] * len(_MASKS))})
  unreachable
\2:
"""

_INTEGER_SHUFFLE: Final = re.compile(
    r"^(?P<head>  \S+ = shufflevector (?P<type><(?P<lanes>\d+) x i(?P<bits>8|16|32|64)>) )(?P<source>%\S+)"
    r"(?=, (?P=type) poison, <\d+ x i32> <i32 (?P<first>\d+), i32 (?P<second>\d+))",
    re.MULTILINE,
)
_LONG_SHIFT: Final = re.compile(
    r"^(?P<head>  \S+ = [al]shr (exact )?<(?P<lanes>\d+) x i64> )(?P<source>%\S+)(?=, .*i64 16\b)",
    re.MULTILINE,
)
_MASK_AS_INTEGERS: Final = re.compile(
    r"^  (?P<result>%\S+) = "
    r"(?P<value>[sz]ext (nneg )?<(?P<lanes>\d+) x i1> \S+ to <\d+ x i(?P<bits>8|16|32|64)>)\n",
    re.MULTILINE,
)
_MASKED_LOAD: Final = re.compile(
    r"^(?P<head>  .* @llvm\.masked\.load\.v(?P<lanes>\d+)[if](?P<bits>32|64)\.p0\("
    r".*, <\d+ x i1> )(?P<mask>%\S+)(?=,)",
    re.MULTILINE,
)


def avoided(text: str, target: Target) -> str:
    """The module `text` for an x86 target, as LLVM prints it, with the edits that it needs."""
    fences = _Fences()
    text = _with_long_products_hidden(_with_halves_apart(text, fences), fences)
    if " x i1>" in text:
        if target.mask_registers:
            text = _with_masks_read(_with_odd_masks_hidden(text, fences))
        elif "avx" in target.features:
            text = _with_load_masks_hidden(text, fences)
    return text + "".join(fences.declarations.values())


class _Fences:
    """Copies of integer vectors, of which LLVM knows nothing."""

    def __init__(self) -> None:
        self.declarations: dict[str, str] = {}
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"%fenced.{self._count}"

    def before(self, use: re.Match[str], bits: int) -> str:
        """The start of an instruction, up to its first operand, which now comes through a fence."""
        name = self.fresh()
        return self.copy(name, use["source"], int(use["lanes"]), bits) + use["head"] + name

    def copy(self, result: str, source: str, lanes: int, bits: int) -> str:
        """The lines that define `result`. A fence takes floats alone, so it gets whole words."""
        name, whole = self.fresh(), padded_lanes(lanes)
        words = whole * bits // 32
        own, wide, floats = f"<{lanes} x i{bits}>", f"<{whole} x i{bits}>", f"<{words} x float>"
        fence = f"@llvm.arithmetic.fence.v{words}f32"
        self.declarations[fence] = f"declare {floats} {fence}({floats})\n"

        def first(count: int) -> str:
            return f"<{count} x i32> <{', '.join(f'i32 {min(lane, lanes)}' for lane in range(count))}>"

        return (
            f"  {name}.0 = shufflevector {own} {source}, {own} zeroinitializer, {first(whole)}\n"
            f"  {name}.1 = bitcast {wide} {name}.0 to {floats}\n"
            f"  {name}.2 = call {floats} {fence}({floats} {name}.1)\n"
            f"  {name}.3 = bitcast {floats} {name}.2 to {wide}\n"
            f"  {result} = shufflevector {wide} {name}.3, {wide} poison, {first(lanes)}\n"
        )


def _with_masks_read(text: str) -> str:
    """Each function gets a block that never runs, and reads every mask register.

    After it has assigned registers, LLVM merges `vpmovd2m` and `kmov` into `vmovmskps`, and their kin
    likewise. It does so even where the source is one of the upper 16 vector registers, which the new
    instruction cannot name, and where the mask is read again. It leaves alone a register that another
    block reads.
    """
    return _FUNCTION_START.sub(_START_THAT_READS_MASKS, text)


def _with_halves_apart(text: str, fences: _Fences) -> str:
    """The upper half of an integer vector is taken through a fence.

    LLVM turns the sum of a vector's lanes into `psadbw` or `vpdpbusd` if they are differences or products of
    bytes. Where the sum first adds the vector's halves, it counts the lanes of the half, and loses the rest.
    """

    def fenced(shuffle: re.Match[str]) -> str:
        lanes, bits, first, second = map(int, shuffle.group("lanes", "bits", "first", "second"))
        if lanes < 4 or lanes.bit_count() > 1 or (2 * first, second) != (lanes, first + 1):
            return shuffle[0]
        return fences.before(shuffle, bits)

    return _INTEGER_SHUFFLE.sub(fenced, text)


def _with_long_products_hidden(text: str, fences: _Fences) -> str:
    """A vector of 64-bit integers passes a fence before it is shifted right by 16.

    For a product of 16-bit integers LLVM takes `pmulhw`, and extends that as if the product had 32 bits.
    """
    return _LONG_SHIFT.sub(lambda shift: fences.before(shift, 64), text)


def _with_odd_masks_hidden(text: str, fences: _Fences) -> str:
    """A mask that becomes integers passes a fence, if padding it to a power of two adds a register.

    LLVM may know that the mask of that register is all zeros, without making it a constant. It then turns
    adding the mask into subtracting it, and back, for ever.
    """

    def fenced(cast: re.Match[str]) -> str:
        lanes, bits = int(cast["lanes"]), int(cast["bits"])
        if (padded_lanes(lanes) - lanes) * bits < 512:
            return cast[0]
        name = fences.fresh()
        return f"  {name} = {cast['value']}\n{fences.copy(cast['result'], name, lanes, bits)}"

    return _MASK_AS_INTEGERS.sub(fenced, text)


def _with_load_masks_hidden(text: str, fences: _Fences) -> str:
    """Without mask registers, the mask of a load passes a fence.

    `vmaskmov` looks at each lane's top bit. Where LLVM knows that all of them are clear, it may set other
    bits, take those lanes to be on, and load them.
    """

    def fenced(load: re.Match[str]) -> str:
        lanes, bits = int(load["lanes"]), int(load["bits"])
        words, (wide, hidden, mask) = f"<{lanes} x i{bits}>", (fences.fresh() for _ in range(3))
        return (
            f"  {wide} = sext <{lanes} x i1> {load['mask']} to {words}\n"
            f"{fences.copy(hidden, wide, lanes, bits)}"
            f"  {mask} = icmp slt {words} {hidden}, zeroinitializer\n"
            f"{load['head']}{mask}"
        )

    return _MASKED_LOAD.sub(fenced, text)
