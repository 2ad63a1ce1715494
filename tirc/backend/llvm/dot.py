"""Sums of products of narrow integers, in instructions that add several products into each 32-bit lane.

All are exact. `dot` is what the back end makes of a contraction, and `dot4` is the intrinsic `tirc.dot4`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from tirc.backend.llvm.emit import I8, I16, Value, padded_lanes
from tirc.backend.llvm.operators import resize
from tirc.backend.llvm.target import Target
from tirc.ir.dtype import DType

#: `DOT(total, a, b)` adds `a[i] * b[i]` to lane `i // n` of `total`, which fills one register, where n is
#: `products_per_lane`. The factors may also come in words, one for each lane of any `total`: unsigned bytes
#: in a uint32 and signed ones in an int32. On x86, two int32 hold two int16 each.
#: Only the back end makes this intrinsic.
DOT: Final = "tirc.dot"

_SIGN_BITS: Final = -0x7F7F7F80  # 0x80 in each byte
_LEAST_LANES: Final = 4


def dot(target: Target, total: Value, a: Value, b: Value, a_type: DType, b_type: DType) -> Value:
    fn, lanes = total.fn, total.type.lanes
    signed = a_type.kind == "int", b_type.kind == "int"
    if a.type.lanes == 2 * lanes:
        return _pairs(total, resize(a, I16, signed[0]), resize(b, I16, signed[1]))
    width = max(_LEAST_LANES, padded_lanes(lanes))

    def filled(value: Value) -> Value:
        words = fn.bitcast(value, total.type)
        if lanes == 1:
            return fn.splat(words, width)
        return fn.shuffle(words, [lane if lane < lanes else -1 for lane in range(width)])

    sums, x, y = map(filled, (total, a, b))
    if target.is_x86 and all(signed):
        return fn.shuffle(_pairs(sums, _halves(x), _halves(y)), range(lanes))
    return fn.shuffle(dot4(target, sums, x, y, signed), range(lanes))


def dot4(target: Target, total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    """`signed` says, for `a` and for `b`, how to read its bytes."""
    fn, lanes = total.fn, total.type.lanes
    if lanes < _LEAST_LANES or lanes & (lanes - 1):
        return _plain(total, a, b, signed)
    if lanes * 32 > (target.vector_bits if "avx2" in target.features else 128):
        halves = range(lanes // 2), range(lanes // 2, lanes)
        parts = [[fn.shuffle(value, half) for value in (total, a, b)] for half in halves]
        low, high = (dot4(target, sums, x, y, signed) for sums, x, y in parts)
        return fn.shuffle(low, range(lanes), high)
    if signed[0] and not signed[1]:
        a, b, signed = b, a, signed[::-1]
    if target.is_x86:
        has_vnni = "avx512vnni" in target.features or (lanes < 16 and "avxvnni" in target.features)
        return (_vnni if has_vnni else _by_words)(total, a, b, signed)
    return _arm(target, total, a, b, signed) if "dotprod" in target.features else _plain(total, a, b, signed)


def _bytes(value: Value) -> Value:
    return value.fn.bitcast(value, I8.with_lanes(4 * value.type.lanes))


def _halves(value: Value) -> Value:
    return value.fn.bitcast(value, I16.with_lanes(2 * value.type.lanes))


def _flipped(add: Callable[[Value, Value, Value], Value], total: Value, a: Value, b: Value) -> Value:
    """For an instruction that reads `a` with the other sign. Flipping a byte's sign bit moves it by 128."""
    flip = total.like(_SIGN_BITS)
    return add(total, a ^ flip, b) - add(total.like(0), flip, b)


def _vnni(total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    """The instruction takes unsigned times signed."""

    def add(sums: Value, unsigned: Value, other: Value) -> Value:
        name = f"x86.avx512.vpdpbusd.{sums.type.lanes * 32}"
        return total.fn.intrinsic(name, sums.type, sums, _bytes(unsigned), _bytes(other), overloads=[])

    if signed[0] != signed[1]:
        return add(total, a, b)
    return _flipped(add if signed[0] else lambda sums, x, y: add(sums, y, x), total, b, a)


def _arm(target: Target, total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    """If the signs differ, `a` is unsigned."""
    is_mixed = signed[0] != signed[1]
    kind = "us" if is_mixed and "i8mm" in target.features else "s" if signed[1] else "u"

    def add(sums: Value, x: Value, y: Value) -> Value:
        types = [sums.type, I8.with_lanes(4 * sums.type.lanes)]
        return total.fn.intrinsic(
            f"aarch64.neon.{kind}dot", sums.type, sums, _bytes(x), _bytes(y), overloads=types
        )

    return _flipped(add, total, a, b) if is_mixed and kind == "s" else add(total, a, b)


def _pairs(total: Value, a: Value, b: Value) -> Value:
    """x86's sums of two products of int16."""
    name = {4: "x86.sse2.pmadd.wd", 8: "x86.avx2.pmadd.wd", 16: "x86.avx512.pmaddw.d.512"}[total.type.lanes]
    return total + total.fn.intrinsic(name, total.type, a, b, overloads=[])


def _by_words(total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    """The even bytes and then the odd ones, as 16-bit words. `pmaddubsw` would saturate."""
    for shift in (8, 0):
        total = _pairs(
            total, _top_byte(_halves(a), shift, signed[0]), _top_byte(_halves(b), shift, signed[1])
        )
    return total


def _plain(total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    for shift in (24, 16, 8, 0):
        total += _top_byte(a, shift, signed[0]) * _top_byte(b, shift, signed[1])
    return total


def _top_byte(value: Value, shift: int, is_signed: bool) -> Value:
    """The byte that is highest once `value` is shifted left."""
    fn = value.fn
    return fn.op("ashr" if is_signed else "lshr", fn.op("shl", value, shift), value.type.bits - 8)
