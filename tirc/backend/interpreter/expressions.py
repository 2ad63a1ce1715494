"""Translating expressions.

A vector is translated as one of its lanes, inside a comprehension. That makes a select, a mask,
`and` and `or` evaluate in each lane only what it needs. A part that does not vary with the lane is
evaluated by the first lane that needs it, and remembered.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Final, NamedTuple

from tirc.backend.interpreter import operators
from tirc.backend.interpreter.arithmetic import dot4, from_python, intrinsic, reinterpret
from tirc.backend.interpreter.buffers import Binding
from tirc.backend.interpreter.calls import call_extern
from tirc.backend.interpreter.memory import Address, Exposed, Storage
from tirc.backend.interpreter.operators import choose, exactly, wrap
from tirc.backend.interpreter.source import Code, Source, compose, literal
from tirc.backend.shim import Externs
from tirc.backend.shim.pointers import WRITE
from tirc.errors import Span, TircError
from tirc.ir import (
    HANDLE,
    INT64,
    AccessPtr,
    AddressOf,
    Binary,
    Broadcast,
    Buffer,
    Call,
    Callee,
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
from tirc.ir.dtype import dtype as dtype_named
from tirc.ir.expr import COMPARISONS
from tirc.ir.intrinsics import BARRIER, DOT4, HINTS, LANEWISE

_ADDRESS: Final = dtype_named("uint64")
_COMPREHENSION_DEPTH: Final = 8  # Python nests only a few of them


class Lane(NamedTuple):
    number: Code
    memo: str  # a dict of what has been evaluated for all lanes


def typed(code: Code, dtype: DType) -> Code:
    """`code`, which is known to give a value of `dtype`."""
    return code.within(*dtype.limits) if dtype.is_int or dtype.is_bool else code


class Expressions:
    """The names in scope in one function, and the translation of what uses them."""

    def __init__(self, source: Source, externs: Externs) -> None:
        self.source = source
        self.externs = externs
        self.exposed = Code(source.name())  # the run's `Exposed`
        self.variables: dict[Var, Code] = {}  # as an index position reads them
        self.abbreviations: dict[Var, Callable[[], Code]] = {}  # exact lets, as values
        self.pointers: dict[Var, Expr] = {}  # the values of lets of handles
        self.buffers: dict[Buffer, Binding] = {}
        self.suspends = False  # whether other threads run while this one waits at a barrier

    def call_function(self, call: Call) -> Code:
        raise NotImplementedError

    def value(self, expr: Expr, exact: bool = False) -> Code:
        """The whole value: a list, if it is a vector."""
        if expr.dtype.lanes == 1:
            return self.scalar(expr, None, exact)
        mark = self.source.mark
        with self.lanes(expr.dtype.lanes) as lane:
            code = self.scalar(expr, lane, exact)
        return self.source.shallow(self.each(lane, code).within(code.low, code.high), mark)

    def index(self, expr: Expr, lane: Lane | None = None) -> Code:
        """`expr` in an index position."""
        code = self.source.known(self.scalar(expr, lane, expr.exact), "an index", expr.span)
        return operators.cast(self.source, code, expr.dtype.scalar, INT64) if expr.dtype.is_bool else code

    def condition(self, expr: Expr, span: Span | None, lane: Lane | None = None) -> Code:
        return self.source.known(self.scalar(expr, lane), "a branch", expr.span or span)

    @contextmanager
    def lanes(self, count: int) -> Iterator[Lane]:
        suspends, self.suspends = self.suspends, False  # a comprehension cannot yield
        yield Lane(Code(self.source.name(), 0, count - 1), self.source.name())
        self.suspends = suspends

    @staticmethod
    def each(lane: Lane, code: Code, mask: Code | None = None) -> Code:
        """The list of `code` for the lanes that `mask` leaves on."""
        clause = "" if mask is None else f" if {mask}"
        items = f"[{code} for {lane.number} in range({lane.number.high + 1}){clause}]"
        parts = (code,) if mask is None else (code, mask)
        return compose(f"(({lane.memo} := {{}}) or {items})", *parts, depth=_COMPREHENSION_DEPTH)

    def locate(self, buffer: Buffer, indices: Sequence[Expr], lane: Lane | None, span: Span | None) -> Code:
        mark = self.source.mark
        codes = [self.index(index, lane) for index in indices]
        within = lane.number if lane is not None and buffer.dtype.lanes > 1 else literal(0)
        return self.buffers[buffer].locate(codes, within, span, mark)

    def _number(self, pointer: Code) -> Code:
        return typed(self.source.apply(Exposed.escape, self.exposed, pointer), _ADDRESS)

    def _address(self, number: Code) -> Code:
        return self.source.apply(Exposed.address, self.exposed, number)

    def scalar(self, expr: Expr, lane: Lane | None, exact: bool = False) -> Code:
        """A scalar, or one lane of a vector. With `exact`, it is computed as if every type were int64."""
        mark = self.source.mark
        if lane is not None and expr.dtype.lanes == 1:
            code = self._once(self.scalar(expr, None, exact), lane)
        else:
            code = self._node(expr, lane, exact)
        return self.source.shallow(code, mark)

    def _once(self, code: Code, lane: Lane) -> Code:
        if not code.depth:
            return code
        memo, key = lane.memo, self.source.name("")
        text = f"({memo}[{key}] if {key} in {memo} else {memo}.setdefault({key}, {code}))"
        return compose(text, code).within(code.low, code.high)

    def _pick(self, vector: Code, lane: Lane | None, dtype: DType) -> Code:
        """One lane of a list that is made as a whole."""
        if lane is None:
            return typed(compose(f"{vector}[0]", vector), dtype)
        vector = self._once(vector, lane)
        return typed(compose(f"{vector}[{lane.number}]", vector), dtype)

    def _as_list(self, expr: Expr) -> Code:
        code = self.value(expr)
        return code if expr.dtype.lanes > 1 else compose(f"[{code}]", code)

    def _node(self, expr: Expr, lane: Lane | None, exact: bool) -> Code:
        source, dtype = self.source, expr.dtype.scalar
        if exact and dtype.is_index:
            dtype = INT64
        match expr:
            case Var():
                abbreviated = not exact and expr in self.abbreviations
                code = self.abbreviations[expr]() if abbreviated else self.variables[expr]
                if lane is not None:
                    code = compose(f"{code}[{lane.number}]", code).within(code.low, code.high)
                return wrap(code, dtype) if dtype.is_int else code
            case Const(value):
                return self._constant(value, dtype)
            case Binary():
                return self._binary(expr, lane, exact)
            case Load(buffer, indices, mask):
                active = None if mask is None else self.scalar(mask, lane)
                code = self.buffers[buffer].load(self.locate(buffer, indices, lane, expr.span), expr.span)
                code = typed(compose(f"({code} != 0)", code) if dtype.is_bool else code, dtype)
                return (
                    code
                    if active is None
                    else choose(source, active, code, self._constant(0, dtype), expr.span)
                )
            case Cast(value):
                old = INT64 if exact and value.dtype.is_index else value.dtype.scalar
                return self._cast(self.scalar(value, lane, exact), old, dtype)
            case Select(condition, then, otherwise):
                parts = [self.scalar(part, lane, exact) for part in (condition, then, otherwise)]
                return choose(source, parts[0], parts[1], parts[2], expr.span)
            case Not(value):
                code = self.scalar(value, lane, exact)
                return compose(f"({code} == 0)", code).within(0, 1)
            case Broadcast(value):
                return self.scalar(value, lane, exact)
            case Ramp(base, stride):
                first, step = self.scalar(base, lane, exact), self.scalar(stride, lane, exact)
                return wrap(
                    exactly("+", first, exactly("*", step, lane.number if lane else literal(0))), dtype
                )
            case Shuffle():
                parts = [self._as_list(arg) for arg in expr.args]
                joined = compose(f"[{', '.join([f'*{part}' for part in parts])}]", *parts)
                return self._pick(source.call(_shuffle, joined, source.constant(expr.picks)), lane, dtype)
            case Call():
                return self._call(expr, lane)
        return self._pointer(expr)

    def _constant(self, value: float, dtype: DType) -> Code:
        if dtype.is_float:
            return self.source.constant(from_python(value, dtype))
        if dtype is HANDLE:
            return self.source.constant(Address(None, int(value)))
        return wrap(literal(int(value)), dtype)

    def _cast(self, code: Code, old: DType, new: DType) -> Code:
        if old is HANDLE and new is not HANDLE:
            return self._cast(self._number(code), _ADDRESS, new)
        if new is HANDLE and old is not HANDLE:
            return self._address(self._cast(code, old, _ADDRESS))
        return operators.cast(self.source, code, old, new)

    def _binary(self, expr: Binary, lane: Lane | None, exact: bool) -> Code:
        exact = expr.exact if expr.op in COMPARISONS else exact
        a, b = self.scalar(expr.a, lane, exact), self.scalar(expr.b, lane, exact)
        if expr.op == "and":
            return choose(self.source, a, b, literal(0), expr.span)
        if expr.op == "or":
            return choose(self.source, a, literal(1), b, expr.span)
        dtype = INT64 if exact and expr.a.dtype.is_index else expr.a.dtype.scalar
        if dtype is HANDLE:
            a, b = (self.source.apply(Exposed.number, self.exposed, side) for side in (a, b))
        return operators.binary(self.source, expr.op, a, b, dtype, expr.span)

    def _pointer(self, expr: Expr) -> Code:
        source, mark = self.source, self.source.mark
        match expr:
            case Str(text):
                return source.constant(Address(Storage.of_string(text), 0))
            case Data():
                return self.buffers[expr.buffer].pointer
            case AddressOf():
                return self.buffers[expr.buffer].address(
                    [self.index(arg) for arg in expr.args], expr.span, mark
                )
            case AccessPtr():
                offset, extent = [
                    exactly("*", self.index(arg), literal(expr.element.bytes)) for arg in expr.args
                ]
                return self.buffers[expr.buffer].moved(
                    offset, extent, source.constant(bool(expr.mode & WRITE))
                )
        raise NotImplementedError(type(expr).__name__)

    def _call(self, call: Call, lane: Lane | None) -> Code:
        source, dtype = self.source, call.dtype.scalar
        if call.callee is Callee.FUNCTION:
            code = self.call_function(call)._replace(unsure=True, effects=True)
            return typed(code, dtype) if lane is None else self._pick(code, lane, dtype)
        if call.callee is not Callee.INTRINSIC:
            site = source.constant(self.externs.bind(call, self.pointers))
            code = source.call(call_extern, site, self.exposed, *[self.value(arg) for arg in call.args])
            return typed(code._replace(unsure=False, effects=True), dtype)
        if call.name in LANEWISE:
            types = [arg.dtype.scalar for arg in call.args]
            function = dot4(*types) if call.name == DOT4 else intrinsic(call.name, types[0])
            return typed(source.apply(function, *[self.scalar(arg, lane) for arg in call.args]), dtype)
        if call.name == "reinterpret":
            return self._reinterpret(call.args[0], dtype, lane)
        if call.name == BARRIER and self.suspends:
            return Code("((yield) or 0)", 0, 0, effects=True, depth=1)
        if call.name == BARRIER or call.name in HINTS:
            return literal(0)
        raise TircError(f"T.{call.name} cannot be interpreted", call.span)

    def _reinterpret(self, value: Expr, dtype: DType, lane: Lane | None) -> Code:
        source = self.source
        if value.dtype is HANDLE:
            address = self._number(self.value(value))
            lanes = compose(f"[{address}]", address)
        else:
            lanes = self._as_list(value)
        result = source.call(reinterpret, lanes, source.constant(value.dtype.scalar), source.constant(dtype))
        code = self._pick(result, lane, dtype)
        return self._address(code) if dtype is HANDLE else code


def _shuffle(lanes: Sequence[object], picks: Sequence[int]) -> list[object]:
    return [lanes[pick] for pick in picks]
