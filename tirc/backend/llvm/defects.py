"""Edits of optimized LLVM IR that keep LLVM 22's x86 code generator from two wrong rewrites.

No option turns either rewrite off. The edits come after the optimizer, which would undo them, and which
can itself make the code that sets a rewrite off. They add no instruction that runs.
"""

from __future__ import annotations

import re
from itertools import count
from typing import Final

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
    r"^(?P<head>  \S+ = shufflevector (?P<type><(?P<lanes>\d+) x i(?P<bits>16|32|64)>) )(?P<source>%\S+)"
    r"(?=, (?P=type) poison, <\d+ x i32> <i32 (?P<first>\d+), i32 (?P<second>\d+))",
    re.MULTILINE,
)


def avoided(text: str, target: Target) -> str:
    """The module `text`, as LLVM prints it, with the edits that it needs."""
    if target.is_x86:
        text = _with_halves_apart(text)
    if target.mask_registers and " x i1>" in text:
        text = _with_masks_read(text)
    return text


def _with_masks_read(text: str) -> str:
    """Each function gets a block that never runs, and reads every mask register.

    After it has assigned registers, LLVM merges `vpmovd2m` and `kmov` into `vmovmskps`, and their kin
    likewise. It does so even where the source is one of the upper 16 vector registers, which the new
    instruction cannot name, and where the mask is read again. It leaves alone a register that another
    block reads.
    """
    return _FUNCTION_START.sub(_START_THAT_READS_MASKS, text)


def _with_halves_apart(text: str) -> str:
    """The upper half of an integer vector is taken through a fence, which hides where it came from.

    LLVM turns the sum of a vector's lanes into `psadbw` or `vpdpbusd` if they are differences or products of
    bytes. Where the sum first adds the vector's halves, it counts the lanes of the half, and loses the rest.
    """
    numbers, fences = count(), {}

    def fenced(shuffle: re.Match[str]) -> str:
        lanes, bits, first, second = map(int, shuffle.group("lanes", "bits", "first", "second"))
        if lanes & (lanes - 1) or (2 * first, second) != (lanes, first + 1):
            return shuffle[0]
        words, name = lanes * bits // 32, f"%halves.{next(numbers)}"
        floats, fence = f"<{words} x float>", f"@llvm.arithmetic.fence.v{words}f32"
        fences[fence] = f"declare {floats} {fence}({floats})\n"
        return (
            f"  {name}.in = bitcast {shuffle['type']} {shuffle['source']} to {floats}\n"
            f"  {name}.out = call {floats} {fence}({floats} {name}.in)\n"
            f"  {name} = bitcast {floats} {name}.out to {shuffle['type']}\n"
            f"{shuffle['head']}{name}"
        )

    return _INTEGER_SHUFFLE.sub(fenced, text) + "".join(fences.values())
