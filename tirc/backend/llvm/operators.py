"""The language's operators, casts and intrinsics on LLVM values, for every type and lane count.

No input makes any of them trap or give poison, but for a zero divisor, which the caller rules out.
In a register a bool is an i1, and a 16-bit float is its bits.
"""

from __future__ import annotations

from typing import Final

from tirc.backend.llvm.emit import F32, F64, I1, I8, I32, I64, PTR, VOID, Type, Value, int_type
from tirc.backend.llvm.mathlib import Math
from tirc.ir import INT64, DType, Op
from tirc.ir.expr import COMPARISONS
from tirc.ir.intrinsics import FLOAT_MATH

_ORDER: Final = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_FLOAT: Final = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_WRAPPING: Final = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}


def value_type(dtype: DType) -> Type:
    """The type of a value in a register."""
    if dtype.is_bool:
        return I1.with_lanes(dtype.lanes)
    if dtype.is_float and dtype.bits > 16:
        return (F32 if dtype.bits == 32 else F64).with_lanes(dtype.lanes)
    if dtype.kind == "handle":
        return PTR.with_lanes(dtype.lanes)
    return VOID if dtype.kind == "void" else int_type(dtype.bits, dtype.lanes)


def memory_type(dtype: DType) -> Type:
    """The type of a value in memory, or on its way to C."""
    return I8.with_lanes(dtype.lanes) if dtype.is_bool else value_type(dtype)


def to_memory(value: Value) -> Value:
    return value.cast("zext", I8) if value.type.scalar is I1 else value


def from_memory(value: Value, dtype: DType) -> Value:
    return value.ne(0) if dtype.is_bool else value


def resize(value: Value, to: Type, signed: bool) -> Value:
    """An integer at another width."""
    return value.cast("trunc" if to.bits < value.type.bits else "sext" if signed else "zext", to)


def clamp(value: Value, low: int, high: int) -> Value:
    at_least = value.fn.intrinsic("smax", value.type, value, value.like(low))
    return value.fn.intrinsic("smin", value.type, at_least, value.like(high))


def any_lane(mask: Value) -> Value:
    return mask.fn.bitcast(mask, int_type(mask.type.lanes)).ne(0)


def every_lane(mask: Value) -> Value:
    return mask.fn.bitcast(mask, int_type(mask.type.lanes)).eq(-1)


def divide(op: Op, a: Value, b: Value, signed: bool, positive: bool = False) -> Value:
    """An integer division. `positive` promises that the divisor is."""
    fn = a.fn
    remainder = op in ("%", "truncmod")
    if not signed:
        result = fn.op("urem" if remainder else "udiv", a, b)
        return result + (result * b).ne(a).cast("zext", a.type) if op == "ceildiv" else result
    if positive and op in ("//", "%"):
        sign = a >> a.type.bits - 1  # floor(a / b) is ~(~a / b) for a negative a
        quotient = fn.op("udiv", a ^ sign, b) ^ sign
        return a - quotient * b if remainder else quotient
    if not positive:  # the least integer over -1 would trap, so divide its wrapped negation by 1
        flip = b.eq(-1)
        a, b = fn.select(flip, -a, a), fn.select(flip, 1, b)
    quotient = fn.op("sdiv", a, b)
    rest = a - quotient * b
    if op in ("/", "truncmod"):
        return rest if remainder else quotient
    negative = (rest ^ b) < 0
    if op == "ceildiv":
        return quotient + (rest.ne(0) & ~negative).cast("zext", a.type)
    below = rest.ne(0) & negative
    return fn.select(below, rest + b, rest) if remainder else quotient + below.cast("sext", a.type)


def shift(op: Op, a: Value, count: Value, signed: bool) -> Value:
    fn, last = a.fn, a.type.bits - 1
    if op == ">>" and signed:
        return a >> fn.intrinsic("umin", a.type, count, count.like(last))
    return fn.select(fn.compare("ule", count, last), a << count if op == "<<" else a.lshr(count), 0)


def _q_multiply_shift(x: Value, y: Value, q: Value, s: Value) -> Value:
    fn, zero = x.fn, x.like(0)
    left, right = fn.intrinsic("smax", s.type, s, zero), q + fn.intrinsic("smax", s.type, -s, zero)
    rounded = shift("<<", x * y, left, True) + shift("<<", x.like(1), right - 1, True)
    return shift(">>", rounded, right, True).cast("trunc", I32)


class Operators:
    """A `dtype` here is that of the operands."""

    def __init__(self, math: Math) -> None:
        self._math = math

    def binary(self, op: Op, dtype: DType, a: Value, b: Value) -> Value:
        """Any operator but "and", "or" and the divisions of integers."""
        if op in COMPARISONS:
            return self._compare(op, dtype.scalar, a, b)
        if dtype.is_float:
            return self._float(op, dtype.scalar, a, b)
        signed = dtype.kind == "int"
        if op in ("min", "max"):
            return a.fn.intrinsic(("s" if signed else "u") + op, a.type, a, b)
        if op in ("<<", ">>"):
            return shift(op, a, b, signed)
        return a.fn.op(_WRAPPING[op], a, b)

    def _compare(self, op: Op, dtype: DType, a: Value, b: Value) -> Value:
        if dtype.is_float:
            a, b = self._math.widen(a, dtype), self._math.widen(b, dtype)
        if op in ("==", "!="):
            return a.eq(b) if op == "==" else a.ne(b)
        return a.fn.compare(
            ("o" if dtype.is_float else "s" if dtype.kind == "int" else "u") + _ORDER[op], a, b
        )

    def _float(self, op: Op, dtype: DType, a: Value, b: Value) -> Value:
        math = self._math
        if op in _FLOAT:
            return math.narrow(a.fn.op(_FLOAT[op], math.widen(a, dtype), math.widen(b, dtype)), dtype)
        if op in ("min", "max"):
            return math.minimum(dtype, a, b) if op == "min" else math.maximum(dtype, a, b)
        if op == "truncmod":
            return math.call("fmod", dtype, a, b)
        whole = math.call("ceil" if op == "ceildiv" else "floor", dtype, self._float("/", dtype, a, b))
        return self._float("-", dtype, a, self._float("*", dtype, whole, b)) if op == "%" else whole

    def cast(self, value: Value, source: DType, target: DType) -> Value:
        source, target = source.scalar, target.scalar
        if source is target:
            return value
        if source.kind == "handle":
            return self.cast(value.cast("ptrtoint", I64), INT64, target)
        if target.kind == "handle":
            return self.cast(value, source, INT64).cast("inttoptr", PTR)
        if source.is_float or target.is_float:
            return self._math.cast(value, source, target)
        return value.ne(0) if target.is_bool else resize(value, value_type(target), source.kind == "int")

    def intrinsic(self, name: str, result: DType, dtypes: list[DType], args: list[Value]) -> Value:
        """One of `tirc.ir.intrinsics.PURE`."""
        dtype, x = dtypes[0].scalar, args[0]
        if name in FLOAT_MATH:
            return self._math.call(name, dtype, *args)
        match name:
            case "isnan":
                return self._math.isnan(dtype, x) if dtype.is_float else x.fn.const(value_type(result), 0)
            case "bitwise_not":
                return ~x
            case "popcount":
                return x.fn.intrinsic("ctpop", x.type, x)
            case "clz":
                return resize(x.fn.intrinsic("ctlz", x.type, x, x.fn.const(I1, 0)), I32, False)
            case "q_multiply_shift":
                return _q_multiply_shift(*(self.cast(v, d, INT64) for v, d in zip(args, dtypes, strict=True)))
        assert name == "reinterpret", name
        bits = x.cast("ptrtoint", I64) if dtype.kind == "handle" else to_memory(x)
        if result.kind == "handle":
            return x.fn.bitcast(bits, I64.with_lanes(result.lanes)).cast("inttoptr", PTR)
        return from_memory(x.fn.bitcast(bits, memory_type(result)), result)
