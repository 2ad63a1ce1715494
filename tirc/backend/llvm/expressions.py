"""Expressions into LLVM values.

An expression is computed either as a value, in its own type, or `wide`: as an exact index, in i64.
A `mask` says which lanes count. The others read no memory and raise no error, and their results are
of no interest, but never poison.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

import numpy as np

from tirc.arith import Facts, Linear, lane, to_expr
from tirc.backend.llvm.dot import dot4
from tirc.backend.llvm.emit import I32, I64, PTR, Function, Type, Value, const_vector
from tirc.backend.llvm.frame import Frame
from tirc.backend.llvm.memory import Access, Memory
from tirc.backend.llvm.operators import (
    any_lane,
    clamp,
    divide,
    from_memory,
    memory_type,
    resize,
    to_memory,
    value_type,
)
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.unit import Unit
from tirc.backend.numbers import nearest
from tirc.backend.shim.pointers import origin
from tirc.ir import (
    INT32,
    INT64,
    AccessPtr,
    AddressOf,
    Binary,
    Broadcast,
    Buffer,
    Call,
    Cast,
    Const,
    Data,
    DType,
    Expr,
    Load,
    Not,
    Ramp,
    Select,
    Shuffle,
    Str,
    Var,
)
from tirc.ir.build import int_value
from tirc.ir.expr import COMPARISONS, DIVISIONS
from tirc.ir.intrinsics import DOT4
from tirc.ir.walk import is_effect
from tirc.passes.hardware import DENSE_STRIDE

_INT32_MAX: Final = INT32.limits[1]


class Progression(NamedTuple):
    """Lanes that are the indices `base`, `base + stride`, and so on."""

    base: Expr
    stride: int


def progression(index: Expr, facts: Facts) -> Progression | None:
    if isinstance(index, Broadcast):
        return Progression(index.value, 0)
    if isinstance(index, Ramp) and index.dtype.is_index and (stride := int_value(index.stride)) is not None:
        return Progression(index.base, stride)
    if not index.exact or not index.dtype.is_index:
        return None
    which = lane(index.dtype.lanes)
    form = facts.in_lanes(index.dtype.lanes).index(index)
    stride = form.terms.get(which, 0)
    base = form - Linear.of(which) * stride
    return None if base.volatile or which in base.vars else Progression(to_expr(base, facts, INT64), stride)


def _type(dtype: DType, wide: bool) -> Type:
    return I64.with_lanes(dtype.lanes) if wide and dtype.is_index else value_type(dtype)


class Expressions(Frame):
    def __init__(self, unit: Unit, fn: Function, worker: Value, storages: Storages) -> None:
        super().__init__(unit, fn, worker, storages)
        self._known: dict[tuple[Expr, bool, Value | None], Value] = {}
        self._harmless: dict[int, tuple[Expr, bool]] = {}

    def call(self, call: Call, mask: Value | None) -> Value:
        """A call that may have effects."""
        raise NotImplementedError

    def forget(self) -> None:
        """To be called when memory changes or control moves: until then, equal expressions are shared."""
        self._known.clear()

    def value(self, expr: Expr, mask: Value | None = None, wide: bool = False) -> Value:
        wide = wide and expr.dtype.is_index
        if mask is not None and mask.type.lanes != expr.dtype.lanes:
            return self._if_any(mask, expr, wide)
        if isinstance(expr, Var):
            return self.values[expr, wide]
        if isinstance(expr, Const):
            return self._constant(expr, wide)
        if mask is not None and (self.is_harmless(expr) or (expr, wide, None) in self._known):
            mask = None
        key = expr, wide, mask
        if (found := self._known.get(key)) is None:
            epoch = self._known
            found = self._compute(expr, mask, wide)
            self.break_long_block()
            if epoch is self._known:
                epoch[key] = found
        return found

    def index(self, expr: Expr, mask: Value | None = None) -> Value:
        """`expr` in an index position, as an i64."""
        return resize(self.value(expr, mask, expr.exact), I64, expr.dtype.kind == "int")

    def after_effect(self) -> None:
        """Neither what was computed so far nor what is being computed may be used again."""
        self._known = {}

    def is_harmless(self, expr: Expr) -> bool:
        """Whether `expr` may be computed where the program does not ask for it."""
        if not expr.args and not isinstance(expr, Call | Load):
            return True
        if id(expr) not in self._harmless:
            divides = isinstance(expr, Binary) and expr.op in DIVISIONS and not expr.dtype.is_float
            harmless = not (isinstance(expr, Load) or is_effect(expr))
            harmless = harmless and not (divides and not _uniform_int(expr.args[1]))
            for arg in expr.args:
                harmless = harmless and self.is_harmless(arg)
            self._harmless[id(expr)] = expr, harmless
        return self._harmless[id(expr)][1]

    @contextmanager
    def _branch(self) -> Iterator[None]:
        known, size = self._known, len(self._known)
        yield
        if self._known is not known:
            self.after_effect()
        while len(known) > size:
            known.popitem()

    def either(self, condition: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        def arm(compute: Callable[[], Value]) -> list[Value]:
            with self._branch():
                result = compute()
            return [] if result.type.kind == "void" else [result]

        merged = self.fn.if_else(condition, lambda: arm(then), lambda: arm(otherwise))
        return merged[0] if merged else condition

    def _if_any(self, mask: Value, expr: Expr, wide: bool) -> Value:
        """An operand that has not the lanes of `mask`, so that all of it counts if any lane does."""
        if self.is_harmless(expr):
            return self.value(expr, None, wide)
        zero = self.fn.const(_type(expr.dtype, wide), 0)
        return self.either(any_lane(mask), lambda: self.value(expr, None, wide), lambda: zero)

    def _constant(self, expr: Const, wide: bool) -> Value:
        value, dtype = expr.value, expr.dtype
        if dtype.is_float:
            with np.errstate(all="ignore"):
                rounded = nearest(value, dtype)
            value = int(np.array(rounded).view(np.uint16)) if dtype.bits == 16 else float(rounded)
        elif dtype.kind == "handle":
            return self.fn.const(I64, int(value)).cast("inttoptr", PTR)
        return self.fn.const(_type(dtype, wide), value if dtype.is_float else int(value))

    def _compute(self, expr: Expr, mask: Value | None, wide: bool) -> Value:
        fn, operators, lanes = self.fn, self.unit.operators, expr.dtype.lanes
        match expr:
            case Binary("and" | "or" as op, a, b):
                return self._logical(op == "and", a, b, mask)
            case Binary(op) if op in COMPARISONS and expr.exact and expr.a.dtype.is_index:
                return self._compare_indices(expr, mask)
            case Binary(op) if op in DIVISIONS and not expr.dtype.is_float:
                return self._divide(expr, mask, wide)
            case Binary("min" | "max" as op, a, b) if isinstance(
                _uniform(a), Const
            ):  # cheaper that way round
                return operators.binary(op, a.dtype, self.value(b, mask, wide), self.value(a, mask, wide))
            case Binary(op, a, b):
                return operators.binary(op, a.dtype, self.value(a, mask, wide), self.value(b, mask, wide))
            case Load():
                return self._load(expr, mask)
            case Not(value):
                return ~self.value(value, mask)
            case Cast(value):
                if wide:
                    return self.index(value, mask)
                return operators.cast(self.value(value, mask), value.dtype, expr.dtype)
            case Select():
                return self._select(expr, mask, wide)
            case Broadcast(value):
                return fn.splat(self.value(value, mask, wide), lanes)
            case Ramp(base, stride):
                first, step = self.value(base, mask, wide), self.value(stride, mask, wide)
                return fn.splat(first, lanes) + fn.splat(step, lanes) * const_vector(step.type, range(lanes))
            case Shuffle():
                if mask is not None:  # the lanes of the operands are not those of the mask
                    return self._if_any(mask, expr, wide)
                return self._shuffle([self.value(arg) for arg in expr.args], expr.picks)
            case Call() if is_effect(expr):
                return self.call(expr, mask)
            case Call(_, "pow") if isinstance(exponent := _uniform(expr.args[1]), Const):
                return self.unit.math.power(expr.dtype.scalar, self.value(expr.args[0], mask), exponent.value)
            case Call(_, name) if name == DOT4:
                total, left, right = (self.value(arg, mask) for arg in expr.args)
                signed = [arg.dtype.kind == "int" for arg in expr.args[1:]]
                return dot4(self.unit.options.target, total, left, right, signed)
            case Call(_, name):
                args = [self.value(arg, mask) for arg in expr.args]
                return operators.intrinsic(name, expr.dtype, [arg.dtype for arg in expr.args], args)
            case Str(text):
                return Value(PTR, fn.module.string(text).text, fn)
            case Data():
                return self.memories[expr.buffer].data
            case AccessPtr():
                return self.advance(self.memories[expr.buffer].data, expr.element, self.index(expr.offset))
            case AddressOf():
                return self._address_of(expr)
        raise TypeError(expr)

    def advance(self, pointer: Value, dtype: DType, count: Value) -> Value:
        return self.fn.gep(memory_type(dtype.scalar), pointer, count * dtype.lanes)

    def strides(self, buffer: Buffer) -> list[Value]:
        """In elements."""
        if buffer.strides:
            return [self.index(stride) for stride in buffer.strides]
        return row_major([self.index(extent) for extent in buffer.shape])

    def _address_of(self, expr: AddressOf) -> Value:
        address = self.memories[expr.buffer].first
        for index, stride in zip(expr.args, self.strides(expr.buffer), strict=True):
            address = self.advance(address, expr.buffer.dtype, self.fn.extract(self.index(index), 0) * stride)
        return address

    def storage(self, pointer: Expr) -> Memory | None:
        """A buffer in the storage that `pointer` points into, if that is known."""
        made = origin(pointer, self.pointers)
        return self.memories.get(made.buffer) if isinstance(made, Data | AddressOf | AccessPtr) else None

    # Choices

    def _logical(self, both: bool, a: Expr, b: Expr, mask: Value | None) -> Value:
        first = self.value(a, mask)
        needed = first if both else ~first
        if a.dtype.lanes == 1 and not self.is_harmless(b):
            return self.either(needed, lambda: self.value(b), lambda: first)
        second = self.value(b, None if a.dtype.lanes == 1 else within(mask, needed))
        return first & second if both else first | second

    def _select(self, expr: Select, mask: Value | None, wide: bool) -> Value:
        condition, then, otherwise = expr.args
        taken = self.value(_uniform(condition), mask)
        if taken.type.lanes > 1:
            yes = self.value(then, within(mask, taken), wide)
            return self.fn.select(taken, yes, self.value(otherwise, within(mask, ~taken), wide))
        if self.is_harmless(then) and self.is_harmless(otherwise):
            return self.fn.select(taken, self.value(then, None, wide), self.value(otherwise, None, wide))
        return self.either(
            taken, lambda: self.value(then, mask, wide), lambda: self.value(otherwise, mask, wide)
        )

    def _shuffle(self, vectors: list[Value], picks: tuple[int, ...]) -> Value:
        fn, first = self.fn, vectors[0]
        if len(vectors) <= 2 and first.type is vectors[-1].type and first.type.lanes > 1:
            return fn.shuffle(first, picks, vectors[-1])
        places = [(vector, at) for vector in vectors for at in range(vector.type.lanes)]
        result = fn.poison(first.type.with_lanes(len(picks)))
        for at, pick in enumerate(picks):
            result = fn.insert(result, fn.extract(*places[pick]), at)
        return result

    # Integers

    def _bounds(self, expr: Expr, wide: bool) -> tuple[int, int]:
        if not expr.exact:
            return (known, known) if (known := _uniform_int(expr)) else expr.dtype.limits
        facts = self.facts.in_lanes(expr.dtype.lanes)
        low, high = facts.bounds(facts.index(expr) if wide else facts.value(expr))
        return (low, high) if INT64.limits[0] <= low and high <= INT64.limits[1] else INT64.limits

    def _is_small(self, *indices: Expr) -> bool:
        """Whether exact indices fit 32 bits, in which a vector holds twice as many."""
        return all(abs(bound) <= _INT32_MAX for index in indices for bound in self._bounds(index, True))

    def _divide(self, expr: Binary, mask: Value | None, wide: bool) -> Value:
        a, b = self.value(expr.a, mask, wide), self.value(expr.b, mask, wide)
        (low, high), (least, most) = self._bounds(expr.a, wide), self._bounds(expr.b, wide)
        if least <= 0 <= most:
            zero = within(mask, b.eq(0))
            self.refuse_if(any_lane(zero), "division by zero", expr.span)
        if mask is not None:
            b = self.fn.select(mask, b, 1)
        signed = expr.dtype.kind == "int" and (low < 0 or least < 0)
        if a.type.bits == 64 and not signed and max(high, most) <= _INT32_MAX:
            return divide(expr.op, a.cast("trunc", I32), b.cast("trunc", I32), False).cast("zext", I64)
        return divide(expr.op, a, b, signed, positive=least >= 0)

    def _compare_indices(self, expr: Binary, mask: Value | None) -> Value:
        fn, lanes, compare = self.fn, expr.dtype.lanes, self.unit.operators.binary
        if (
            lanes > 1
            and (left := progression(expr.a, self.facts))
            and (right := progression(expr.b, self.facts))
        ):
            stride = right.stride - left.stride
            if (reach := abs(stride) * lanes + 1) <= _INT32_MAX:
                # Only how far apart the first lanes are matters, and only up to `reach`.
                gap = self._gap(left.base, right.base, mask)
                near = fn.splat(clamp(gap, -reach, reach).cast("trunc", I32), lanes)
                return compare(expr.op, INT32, near, const_vector(I32, [stride * at for at in range(lanes)]))
        a, b = self.index(expr.a, mask), self.index(expr.b, mask)
        if lanes > 1 and self._is_small(expr.a, expr.b):
            a, b = a.cast("trunc", I32), b.cast("trunc", I32)
        return compare(expr.op, INT64, a, b)

    def _gap(self, a: Expr, b: Expr, mask: Value | None) -> Value:
        """`a - b`, saturated."""
        known = (self.facts.index(a) - self.facts.index(b)).value if a.exact and b.exact else None
        if known is not None and abs(known) <= _INT32_MAX:
            return self.fn.const(I64, known)
        return self.fn.intrinsic("ssub.sat", I64, self.index(a, mask), self.index(b, mask))

    # Memory

    def _access(self, buffer: Buffer) -> Access:
        return Access(self.fn, self.target, self.memories[buffer], memory_type(buffer.dtype))

    def _offsets(self, index: Expr, mask: Value | None) -> Value:
        offsets = self.index(index, mask)
        return offsets.cast("trunc", I32).cast("sext", I64) if self._is_small(index) else offsets

    def _always_exists(self, buffer: Buffer, index: Expr) -> bool:
        if not self.memories[buffer].size or not index.exact or not self.is_harmless(index):
            return False
        low, high = self._bounds(index, True)
        return low >= 0 and (high + 1) * buffer.dtype.bytes <= self.memories[buffer].size

    def _load(self, load: Load, mask: Value | None) -> Value:
        if load.mask is None:
            return from_memory(self._read(load, mask), load.dtype)
        own = self.value(load.mask, mask)
        zero = self.fn.const(memory_type(load.dtype), 0)
        if own.type.lanes == 1:
            loaded = self.either(own, lambda: self._read(load, mask), lambda: zero)
        else:
            loaded = self.fn.select(own, self._read(load, within(mask, own)), zero)
        return from_memory(loaded, load.dtype)

    def _read(self, load: Load, mask: Value | None) -> Value:
        (index,), lanes, access = load.indices, load.dtype.lanes, self._access(load.buffer)
        if lanes == 1:
            return access.load(self.index(index))
        if mask is not None and self._always_exists(load.buffer, index):
            mask = None
        even = progression(index, self.facts)
        if even and (mask is not None or abs(even.stride) <= DENSE_STRIDE):
            return access.load_strided(self.index(even.base, mask), even.stride, lanes, mask)
        if even:
            return access.load_apart(self.index(even.base), self.fn.const(I64, even.stride), lanes)
        if mask is None and isinstance(index, Ramp) and index.exact:
            return access.load_apart(self.index(index.base), self.index(index.stride), lanes)
        return access.gather(self._offsets(index, mask), mask)

    def write(self, buffer: Buffer, index: Expr, value: Value, mask: Value | None) -> None:
        access, value = self._access(buffer), to_memory(value)
        if index.dtype.lanes == 1:
            access.store(self.index(index), value)
        elif even := progression(index, self.facts):
            access.store_strided(self.index(even.base, mask), even.stride, value, mask)
        else:
            access.scatter(self._offsets(index, mask), value, mask)


def row_major(shape: list[Value]) -> list[Value]:
    strides = [extent.like(1) for extent in shape]
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def within(mask: Value | None, condition: Value) -> Value:
    """The lanes of `mask` in which `condition` holds."""
    return condition if mask is None else mask & condition


def _uniform(expr: Expr) -> Expr:
    return expr.value if isinstance(expr, Broadcast) else expr


def _uniform_int(expr: Expr) -> int | None:
    return int_value(_uniform(expr))
