"""`tirc.dot4` in the target's dot-product instructions, or else in plain arithmetic. All are exact."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from tirc.backend.llvm.dot import dot
from tirc.backend.llvm.emit import I8, I16, Value
from tirc.backend.llvm.target import Target
from tirc.ir.dtype import dtype

_SIGN_BITS: Final = -0x7F7F7F80  # 0x80 in each byte


def dot4(target: Target, total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    """`signed` says, for `a` and for `b`, how to read its bytes."""
    fn, lanes = total.fn, total.type.lanes
    if lanes < 4 or lanes & (lanes - 1):
        return _plain(total, a, b, signed)
    if lanes * 32 > (target.vector_bits if "avx2" in target.features else 128):
        halves = range(lanes // 2), range(lanes // 2, lanes)
        parts = [[fn.shuffle(value, half) for value in (total, a, b)] for half in halves]
        low, high = (dot4(target, sums, x, y, signed) for sums, x, y in parts)
        return fn.shuffle(low, range(lanes), high)
    if target.is_x86:
        has_vnni = "avx512vnni" in target.features or (lanes < 16 and "avxvnni" in target.features)
        return (_vnni if has_vnni else _by_words)(total, a, b, signed)
    if "dotprod" in target.features and signed[0] == signed[1]:
        name, x, y = f"aarch64.neon.{'s' if signed[0] else 'u'}dot", _bytes(a), _bytes(b)
        return fn.intrinsic(name, total.type, total, x, y, overloads=[total.type, x.type])
    return _plain(total, a, b, signed)


def _bytes(value: Value) -> Value:
    return value.fn.bitcast(value, I8.with_lanes(4 * value.type.lanes))


def _vnni(total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    """The instruction takes unsigned times signed. Flipping the sign bits moves each byte by 128."""

    def add(sums: Value, unsigned: Value, other: Value) -> Value:
        return dot(sums, _bytes(unsigned), _bytes(other), dtype("uint8"), dtype("int8"))

    if signed[0] != signed[1]:
        return add(total, b, a) if signed[0] else add(total, a, b)
    flip, zero = total.like(_SIGN_BITS), total.like(0)
    if signed[0]:
        return add(total, b ^ flip, a) - add(zero, flip, a)
    return add(total, a, b ^ flip) - add(zero, a, flip)


def _by_words(total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    """The even bytes and then the odd ones, as 16-bit words. `pmaddubsw` would saturate."""
    fn, lanes = total.fn, total.type.lanes
    words = [fn.bitcast(value, I16.with_lanes(2 * lanes)) for value in (a, b)]
    for shift in (8, 0):
        x, y = (_top_byte(word, shift, is_signed) for word, is_signed in zip(words, signed, strict=True))
        total = dot(total, x, y, dtype("int16"), dtype("int16"))
    return total


def _plain(total: Value, a: Value, b: Value, signed: Sequence[bool]) -> Value:
    for shift in (24, 16, 8, 0):
        total += _top_byte(a, shift, signed[0]) * _top_byte(b, shift, signed[1])
    return total


def _top_byte(value: Value, shift: int, is_signed: bool) -> Value:
    """The byte that is highest once `value` is shifted left."""
    fn = value.fn
    return fn.op("ashr" if is_signed else "lshr", fn.op("shl", value, shift), value.type.bits - 8)
