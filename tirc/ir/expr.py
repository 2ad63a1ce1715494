"""Expressions, and the buffers that they read.

Nodes are immutable. Variables and buffers are equal only to themselves; every other expression is
compared by structure, without its span. Operands already have the types that their node needs:
`tirc.ir.build` inserts the casts and broadcasts.

Integers wrap at their width, but indices do not. An expression is `exact` if it is made only of
loop variables, axes, sizes and constants, in int32 and int64. In an *index position* an exact
expression is computed as if every type in it were int64. The index positions are a buffer index, a
loop bound, a shape, stride or offset, an axis's value, and both sides of an exact comparison.
Anywhere else, and as an operand of anything that is not exact, it is a value, and each operation
wraps. A loop variable or an axis that is read as a value wraps to its type. A let of an exact
expression abbreviates it, so each use has the meaning of its own position.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import Enum
from operator import attrgetter
from typing import Any, Final, Literal, Self, get_args

from tirc.errors import Span
from tirc.ir.dtype import BOOL, HANDLE, DType

#: On integers "/" and "truncmod" truncate, and "//" and "%" floor. ">>" follows the type's sign.
Arithmetic = Literal["+", "-", "*", "/", "//", "%", "truncmod", "ceildiv", "min", "max"]
Bitwise = Literal["&", "|", "^", "<<", ">>"]
Comparison = Literal["==", "!=", "<", "<=", ">", ">="]
Op = Literal[Arithmetic, Bitwise, Comparison, "and", "or"]

COMPARISONS: Final = frozenset(get_args(Comparison))
DIVISIONS: Final = frozenset({"/", "//", "%", "truncmod", "ceildiv"})

_hash_of: Final = attrgetter("_hash")


class Expr:
    """`args` holds every operand, in the order of evaluation, and `key` what else tells nodes apart."""

    __slots__ = ("_hash", "args", "dtype", "exact", "key", "span")

    def __init__(
        self, dtype: DType, key: object, args: tuple[Expr, ...], exact: bool, span: Span | None
    ) -> None:
        self.dtype: Final = dtype
        self.key: Final = key
        self.args: Final = args
        self.exact: Final = exact
        self.span: Final = span
        self._hash: Final[int] = hash((dtype, key, *map(_hash_of, args)) if args else (dtype, key))

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        """The same operation on other operands."""
        return self

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Expr) or self._hash != other._hash:
            return False
        if not self.args and not other.args:
            return self.key == other.key and self.dtype is other.dtype and type(self) is type(other)
        pairs = [(self, other)]
        while pairs:
            a, b = pairs.pop()
            if a is not b:
                if a.key != b.key or a.dtype is not b.dtype or type(a) is not type(b):
                    return False
                if a.args or b.args:
                    if len(a.args) != len(b.args):
                        return False
                    pairs += zip(a.args, b.args, strict=True)
        return True

    def __repr__(self) -> str:
        from tirc.ir.printer import to_text

        return to_text(self)

    def __reduce__(self) -> tuple[object, ...]:
        """The hash holds addresses, so a copy or an unpickled node works it out anew."""
        kinds = type(self).__mro__[: type(self).__mro__.index(Expr)]
        fields = {name: getattr(self, name) for kind in kinds for name in vars(kind).get("__slots__", ())}
        return _rebuilt, (type(self), fields, self.dtype, self.key, self.args, self.exact, self.span)


def _rebuilt(kind: type[Expr], fields: dict[str, object], dtype: DType, key: object, *rest: Any) -> Expr:
    expr = kind.__new__(kind)
    Expr.__init__(expr, dtype, id(expr) if isinstance(expr, Var) else key, *rest)
    for name, value in fields.items():
        setattr(expr, name, value)
    return expr


class Var(Expr):
    """A loop variable, an axis, a size, a parameter or a let. Names need not be unique.

    Only the variable of a let whose value is not exact is made with `exact=False`.
    """

    __slots__ = __match_args__ = ("name",)
    # Variables are the commonest keys, and these two cost no call of Python.
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def __init__(self, name: str, dtype: DType, span: Span | None = None, *, exact: bool = True) -> None:
        super().__init__(dtype, id(self), (), exact and (dtype.is_index or dtype.is_bool), span)
        self.name: Final = name

    def fresh(self) -> Var:
        return Var(self.name, self.dtype, self.span, exact=self.exact)


class Const(Expr):
    """A scalar. A float holds the double that was written, and means it rounded to `dtype`."""

    __slots__ = __match_args__ = ("value",)

    def __init__(self, value: int | float, dtype: DType, span: Span | None = None) -> None:
        key = struct.pack("d", value) if dtype.is_float else value  # so -0.0 is not 0.0, and NaN is NaN
        super().__init__(dtype, key, (), dtype.is_index or dtype is BOOL, span)
        self.value: Final = value


class Str(Expr):
    __slots__ = __match_args__ = ("value",)

    def __init__(self, value: str, span: Span | None = None) -> None:
        super().__init__(HANDLE, value, (), False, span)
        self.value: Final = value


class Binary(Expr):
    """`a op b`, on operands of one type. "and" and "or" evaluate `b` only in the lanes that need it."""

    __slots__ = ("a", "b", "op")
    __match_args__ = ("op", "a", "b")

    def __init__(self, op: Op, a: Expr, b: Expr, span: Span | None = None) -> None:
        dtype = BOOL.with_lanes(a.dtype.lanes) if op in COMPARISONS else a.dtype
        super().__init__(dtype, op, (a, b), a.exact and b.exact, span)
        self.op: Final = op
        self.a: Final = a
        self.b: Final = b

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Binary(self.op, args[0], args[1], self.span)


class Not(Expr):
    __slots__ = __match_args__ = ("value",)

    def __init__(self, value: Expr, span: Span | None = None) -> None:
        super().__init__(value.dtype, "not", (value,), value.exact, span)
        self.value: Final = value

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Not(args[0], self.span)


class Cast(Expr):
    """`value` converted, lane by lane, to the scalar type of `dtype`."""

    __slots__ = __match_args__ = ("value",)

    def __init__(self, dtype: DType, value: Expr, span: Span | None = None) -> None:
        exact = value.exact and dtype.is_index
        super().__init__(dtype.with_lanes(value.dtype.lanes), "cast", (value,), exact, span)
        self.value: Final = value

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Cast(self.dtype, args[0], self.span)


class Select(Expr):
    """`then` or `otherwise`; each lane evaluates only the one it takes. The spellings mean the same.

    The condition is a scalar, or has as many lanes as the branches.
    """

    __slots__ = ("condition", "otherwise", "spelling", "then")
    __match_args__ = ("condition", "then", "otherwise")

    def __init__(
        self,
        condition: Expr,
        then: Expr,
        otherwise: Expr,
        spelling: Literal["Select", "if_then_else"] = "if_then_else",
        span: Span | None = None,
    ) -> None:
        exact = condition.exact and then.exact and otherwise.exact
        super().__init__(then.dtype, spelling, (condition, then, otherwise), exact, span)
        self.condition: Final = condition
        self.then: Final = then
        self.otherwise: Final = otherwise
        self.spelling: Final = spelling

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Select(args[0], args[1], args[2], self.spelling, self.span)


class Ramp(Expr):
    """The vector `base, base + stride, ...`, from two scalars of one integer type."""

    __slots__ = __match_args__ = ("base", "stride")

    def __init__(self, base: Expr, stride: Expr, lanes: int, span: Span | None = None) -> None:
        exact = base.exact and stride.exact
        super().__init__(base.dtype.with_lanes(lanes), "ramp", (base, stride), exact, span)
        self.base: Final = base
        self.stride: Final = stride

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Ramp(args[0], args[1], self.dtype.lanes, self.span)


class Broadcast(Expr):
    """A scalar in every lane."""

    __slots__ = __match_args__ = ("value",)

    def __init__(self, value: Expr, lanes: int, span: Span | None = None) -> None:
        super().__init__(value.dtype.with_lanes(lanes), "broadcast", (value,), value.exact, span)
        self.value: Final = value

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Broadcast(args[0], self.dtype.lanes, self.span)


class Shuffle(Expr):
    """The lanes `picks` of `args` laid end to end."""

    __slots__ = ("picks",)

    def __init__(self, vectors: tuple[Expr, ...], picks: tuple[int, ...], span: Span | None = None) -> None:
        super().__init__(vectors[0].dtype.with_lanes(len(picks)), picks, vectors, False, span)
        self.picks: Final = picks

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Shuffle(args, self.picks, self.span)


class Callee(Enum):
    INTRINSIC = "intrinsic"  # listed in tirc.ir.intrinsics
    EXTERN = "call_extern"
    PURE_EXTERN = "call_pure_extern"
    FUNCTION = "function"  # of the same module


class Call(Expr):
    """A function of the module `is_confined` if its body shows that it touches only its arguments."""

    __match_args__ = ("callee", "name")
    __slots__ = (*__match_args__, "is_confined")

    def __init__(
        self,
        callee: Callee,
        name: str,
        args: tuple[Expr, ...],
        dtype: DType,
        span: Span | None = None,
        *,
        is_confined: bool = False,
    ) -> None:
        super().__init__(dtype, (callee, name), args, False, span)
        self.callee: Final = callee
        self.name: Final = name
        self.is_confined: Final = is_confined

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Call(self.callee, self.name, args, self.dtype, self.span, is_confined=self.is_confined)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Buffer:
    """A typed, shaped way to address memory. The statement that declares it says which memory.

    Element `[i, j]` lies `offset + i * strides[0] + j * strides[1]` elements past `Data(buffer)`.
    No strides means row-major, and no offset means 0.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    scope: str = "global"
    strides: tuple[Expr, ...] = ()
    offset: Expr | None = None
    align: int | None = None  # bytes, if the program states it
    offset_factor: int = 0
    span: Span | None = None

    @property
    def layout(self) -> tuple[Expr, ...]:
        """Every expression in the declaration."""
        return (*self.shape, *self.strides, *(() if self.offset is None else (self.offset,)))

    def __repr__(self) -> str:
        return self.name


class BufferUse(Expr):
    """An expression that names a buffer."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, dtype: DType, key: object, args: tuple[Expr, ...], span: Span | None):
        super().__init__(dtype, (buffer, key), args, False, span)
        self.buffer: Final = buffer

    def on(self, buffer: Buffer, args: tuple[Expr, ...]) -> Self:
        """The same kind of use, of another buffer."""
        raise NotImplementedError

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return self.on(self.buffer, args)


class Load(BufferUse):
    """An element, or several if the last index is a vector. A lane that `mask` turns off reads as 0."""

    __slots__ = ("indices", "mask")
    __match_args__ = ("buffer", "indices", "mask")

    def __init__(
        self, buffer: Buffer, indices: tuple[Expr, ...], mask: Expr | None = None, span: Span | None = None
    ) -> None:
        lanes = indices[-1].dtype.lanes if indices else 1
        dtype = buffer.dtype if lanes == 1 else buffer.dtype.with_lanes(lanes)
        super().__init__(buffer, dtype, "load", indices if mask is None else (mask, *indices), span)
        self.indices: Final = indices
        self.mask: Final = mask

    def on(self, buffer: Buffer, args: tuple[Expr, ...]) -> Self:
        if self.mask is None:
            return type(self)(buffer, args, None, self.span)
        return type(self)(buffer, args[1:], args[0], self.span)


class AddressOf(BufferUse):
    """`T.address_of(buffer[args])`. It promises nothing about what is done through it."""

    __slots__ = ()

    def __init__(self, buffer: Buffer, indices: tuple[Expr, ...], span: Span | None = None) -> None:
        super().__init__(buffer, HANDLE, "address_of", indices, span)

    def on(self, buffer: Buffer, args: tuple[Expr, ...]) -> Self:
        return type(self)(buffer, args, self.span)


class Data(BufferUse):
    """`buffer.data`: the pointer from which the buffer's offset counts.

    With `whole`, the buffer itself as an argument to a function of the module, which binds the
    callee's sizes, strides and offset as well.
    """

    __slots__ = ("whole",)

    def __init__(self, buffer: Buffer, whole: bool = False, span: Span | None = None) -> None:
        super().__init__(buffer, HANDLE, whole, (), span)
        self.whole: Final = whole

    def on(self, buffer: Buffer, args: tuple[Expr, ...]) -> Self:
        return type(self)(buffer, self.whole, self.span)


class AccessPtr(BufferUse):
    """A pointer `offset` elements past `Data(buffer)`, through which a call touches at most `extent`.

    Both count in `element`s. `mode` is 1 to read, 2 to write, or 3 for both.
    """

    __slots__ = ("element", "extent", "mode", "offset")

    def __init__(
        self, buffer: Buffer, element: DType, offset: Expr, extent: Expr, mode: int, span: Span | None = None
    ) -> None:
        super().__init__(buffer, HANDLE, (element, mode), (offset, extent), span)
        self.element: Final = element
        self.offset: Final = offset
        self.extent: Final = extent
        self.mode: Final = mode

    def on(self, buffer: Buffer, args: tuple[Expr, ...]) -> Self:
        return type(self)(buffer, self.element, args[0], args[1], self.mode, self.span)
