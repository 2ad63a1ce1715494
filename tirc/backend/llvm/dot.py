"""Sums of products of narrow integers, for which x86 adds several products into each 32-bit lane."""

from __future__ import annotations

from typing import Final

from tirc.backend.llvm.emit import I8, I16, Value
from tirc.backend.llvm.operators import resize
from tirc.backend.llvm.target import Target
from tirc.ir.dtype import DType, dtype

#: `DOT(total, a, b)` adds `a[i] * b[i]` to lane `i // n` of `total`, which fills one register, where n is
#: `products_per_lane`. The factors may also come in words, one for each lane of any `total`: unsigned bytes
#: in a uint32 with signed ones in an int32, or two int16 in each int32.
#: Only the back end makes this intrinsic.
DOT: Final = "tirc.dot"


def products_per_lane(target: Target, a: DType, b: DType) -> int:
    """0 if the target has no such instruction for these types."""
    names = {a.scalar.name, b.scalar.name}
    if not target.is_x86 or not names <= {"int8", "uint8", "int16"}:
        return 0
    if target.vector_bits == 256 and "avx2" not in target.features:
        return 0
    vnni = "avx512vnni" if target.vector_bits == 512 else "avxvnni"
    return 4 if names == {"int8", "uint8"} and vnni in target.features else 2


def dot(total: Value, a: Value, b: Value, a_type: DType, b_type: DType) -> Value:
    if a_type.bits == 32:
        return _of_words(total, a, b, a_type, b_type)
    fn, bits = total.fn, total.type.lanes * 32
    if a.type.lanes == 4 * total.type.lanes:
        unsigned, signed = (a, b) if a_type.kind == "uint" else (b, a)
        return fn.intrinsic(f"x86.avx512.vpdpbusd.{bits}", total.type, total, unsigned, signed, overloads=[])
    name = {128: "x86.sse2.pmadd.wd", 256: "x86.avx2.pmadd.wd", 512: "x86.avx512.pmaddw.d.512"}[bits]
    words = resize(a, I16, a_type.kind == "int"), resize(b, I16, b_type.kind == "int")
    return total + fn.intrinsic(name, total.type, *words, overloads=[])


def _of_words(total: Value, a: Value, b: Value, a_type: DType, b_type: DType) -> Value:
    fn, lanes = total.fn, total.type.lanes
    width = max(4, 1 << (lanes - 1).bit_length())
    part = I16 if a_type.kind == b_type.kind else I8

    def filled(value: Value) -> Value:
        if lanes == 1:
            return fn.splat(value, width)
        return fn.shuffle(value, [lane if lane < lanes else -1 for lane in range(width)])

    x, y = (fn.bitcast(filled(value), part.with_lanes(width * 32 // part.bits)) for value in (a, b))
    x_type, y_type = (dtype(f"{it.kind}{part.bits}") for it in (a_type, b_type))
    return fn.shuffle(dot(filled(total), x, y, x_type, y_type), range(lanes))
