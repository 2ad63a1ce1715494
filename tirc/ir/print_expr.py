"""Expressions and attribute values as canonical text, with the fewest brackets that keep the tree."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Final

from tirc.ir.dtype import FLOAT32, INT32
from tirc.ir.expr import (
    COMPARISONS,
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
    Expr,
    Load,
    Not,
    Ramp,
    Select,
    Shuffle,
    Str,
    Var,
)
from tirc.ir.floats import greatest, in_range
from tirc.ir.intrinsics import DOT4
from tirc.ir.print_names import Names, identifier
from tirc.ir.stmt import AttrValue, Body
from tirc.ir.wmma import MMA, MMA_OPERANDS, Layouts, stated_layouts

_NOT, _COMPARISON, _SUM, _INVERT = 3, 4, 9, 11
_PRECEDENCE: Final = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(COMPARISONS, _COMPARISON),
    "|": 5,
    "^": 6,
    "&": 7,
    "<<": 8,
    ">>": 8,
    "+": _SUM,
    "-": _SUM,
    "*": 10,
    "/": 10,
    "//": 10,
    "%": 10,
}
#: Between two integer constants an operator is a call, which Python does not work out first.
_AS_CALL: Final = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "//": "FloorDiv",
    "%": "FloorMod",
    "==": "EQ",
    "!=": "NE",
    "<": "LT",
    "<=": "LE",
    ">": "GT",
    ">=": "GE",
    "&": "BitwiseAnd",
    "|": "BitwiseOr",
    "^": "BitwiseXor",
    "<<": "LShift",
    ">>": "RShift",
}
#: TVM gives these a scalar type unless it is told the type.
_TYPED_INTRINSICS: Final = {"clz": "prim.clz", "q_multiply_shift": "tirx.q_multiply_shift"}


def quote(text: str) -> str:
    escaped = [
        f"\\{char}" if char in '"\\' else char if char.isprintable() else repr(char)[1:-1] for char in text
    ]
    return f'"{"".join(escaped)}"'


def constant(const: Const) -> str:
    """TVM's `T.<dtype>(...)` takes no number past int64 or float32, so those have other spellings."""
    dtype = const.dtype
    if not dtype.is_float:
        whole = int(const.value)
        if whole >= 2**63:
            return f"~T.{dtype}({dtype.wrap(~whole)})"
        return str(whole) if dtype is INT32 else f"T.{dtype}({bool(whole) if dtype.is_bool else whole})"
    value = in_range(float(const.value), dtype)
    if not math.isfinite(value):
        return f'T.{dtype}("{value}")'
    if abs(value) > greatest(FLOAT32):
        return f'T.FloatImm("{dtype}", {value!r})'
    return f"T.{dtype}({value:.1f})" if value.is_integer() else f"T.{dtype}({value:.17g})"


class ExprPrinter:
    """`owner` is what stands before a function's name in a call, such as "Module."."""

    def __init__(self, names: Names, owner: str = "", whole: Body = ()) -> None:
        self._around = whole
        self.names = names
        self.owner = owner
        #: The buffers that are written as a bare name.
        self.scalars: set[Buffer] = set()
        self._out: list[str] = []

    def expr(self, expr: Expr, precedence: int = 0) -> str:
        """In brackets if it binds more loosely than `precedence`."""
        self._out = []
        self._write(expr, precedence)
        return "".join(self._out)

    def exprs(self, exprs: Iterable[Expr]) -> str:
        return ", ".join([self.expr(expr) for expr in exprs])

    def addend(self, expr: Expr) -> str:
        return self.expr(expr, _SUM)

    def value(self, value: AttrValue) -> str:
        if isinstance(value, str):
            return quote(value)
        if isinstance(value, tuple):
            return f"[{', '.join([self.value(item) for item in value])}]"
        if isinstance(value, Mapping):
            return self.attrs(sorted(value.items()))
        if isinstance(value, Const) and value.dtype is INT32:
            return f"T.int32({value.value})"
        if isinstance(value, Expr):
            return self.expr(value)
        return f'float("{value}")' if isinstance(value, float) and not math.isfinite(value) else repr(value)

    def attrs(self, attrs: Iterable[tuple[str, AttrValue]]) -> str:
        return f"{{{', '.join([f'{quote(key)}: {self.value(value)}' for key, value in attrs])}}}"

    @cached_property
    def _layouts(self) -> Layouts:
        return Layouts(self._around)

    def _call(self, opening: str, args: Sequence[Expr], closing: str = ")") -> None:
        self._out.append(opening)
        for place, arg in enumerate(args):
            if place:
                self._out.append(", ")
            self._write(arg, 0)
        self._out.append(closing)

    def _element(self, buffer: Buffer, indices: Sequence[Expr]) -> None:
        if buffer in self.scalars:
            self._out.append(self.names[buffer])
        else:
            self._call(f"{self.names[buffer]}[", indices, "]" if indices else "()]")

    def _operator(self, left: Expr | None, sign: str, right: Expr, own: int, outer: int) -> None:
        if own < outer:
            self._out.append("(")
        if left is not None:
            self._write(left, own + (own == _COMPARISON))
        self._out.append(sign)
        self._write(right, own + (left is not None))
        if own < outer:
            self._out.append(")")

    def _write(self, expr: Expr, outer: int) -> None:
        match expr:
            case Var():
                self._out.append(self.names[expr])
            case Const():
                self._out.append(constant(expr))
            case Binary(op, a, b):
                is_folded = a.dtype.is_int and (op == "/" or (isinstance(a, Const) and isinstance(b, Const)))
                if op in _PRECEDENCE and not is_folded:
                    self._operator(a, f" {op} ", b, _PRECEDENCE[op], outer)
                else:
                    self._call(f"T.{_AS_CALL.get(op, op)}(", expr.args)
            case Load(buffer, indices, None):
                self._element(buffer, indices)
            case Load(buffer, indices, Expr() as mask):
                self._call(f'T.masked_load("{expr.dtype}", {self.names[buffer]}, ', (*indices, mask))
            case Cast():
                self._call(f'T.Cast("{expr.dtype}", ', expr.args)
            case Select():
                self._call(f"T.{expr.spelling}(", expr.args)
            case Ramp() | Broadcast():
                self._call(f"T.{type(expr).__name__}(", expr.args, f", {expr.dtype.lanes})")
            case Not(value):
                self._operator(None, "not ", value, _NOT, outer)
            case Call(Callee.INTRINSIC, "bitwise_not") if not isinstance(expr.args[0], Const):
                self._operator(None, "~", expr.args[0], _INVERT, outer)
            case Call(Callee.INTRINSIC, name) if name == MMA:
                if self._layouts.implied(expr) == stated_layouts(expr):
                    self._call(f"T.{MMA}(", expr.args[:MMA_OPERANDS])
                else:
                    self._call(f'T.call_intrin("void", "tirx.{MMA}", ', expr.args)
            case Call():
                opening = self._callee(expr)
                self._call(opening if expr.args else opening.removesuffix(", "), expr.args)
            case Shuffle():
                self._call("T.Shuffle([", expr.args, f"], {list(expr.picks)})")
            case Str(text):
                self._out.append(quote(text))
            case Data():
                self._out.append(self.names[expr.buffer] + ("" if expr.whole else ".data"))
            case AddressOf():
                self._out.append("T.address_of(")
                self._element(expr.buffer, expr.args)
                self._out.append(")")
            case AccessPtr():
                opening = (
                    f'T.tvm_access_ptr(T.type_annotation("{expr.element}"), {self.names[expr.buffer]}.data, '
                )
                self._call(opening, expr.args, f", {expr.mode})")
            case _:
                raise TypeError(type(expr))

    def _callee(self, call: Call) -> str:
        """A call's text up to its first operand."""
        name, dtype = call.name, call.dtype
        if call.callee is Callee.FUNCTION:
            return f"{self.owner}{identifier(name)}("
        if call.callee is not Callee.INTRINSIC:
            return f'T.{call.callee.value}("{dtype}", {quote(name)}, '
        if name == DOT4:
            return f'T.call_pure_extern("{dtype}", "{DOT4}", '
        if name in _TYPED_INTRINSICS and dtype.lanes > 1:
            return f'T.call_intrin("{dtype}", "{_TYPED_INTRINSICS[name]}", '
        return f'T.reinterpret("{dtype}", ' if name == "reinterpret" else f"T.{name}("
