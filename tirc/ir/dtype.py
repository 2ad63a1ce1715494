"""The types of values. They are interned, so `is` and `==` agree."""

from __future__ import annotations

from functools import cache
from typing import Final, Literal

Kind = Literal["int", "uint", "float", "bfloat", "bool", "handle", "void"]


class DType:
    """A scalar or a vector of `lanes` scalars. Get one from `dtype` or `with_lanes`."""

    __slots__ = ("bits", "is_bool", "is_float", "is_index", "is_int", "kind", "lanes", "limits", "name")

    def __init__(self, kind: Kind, bits: int, lanes: int) -> None:
        self.kind: Final = kind
        self.bits: Final = bits
        self.lanes: Final = lanes
        self.is_int: Final = kind in ("int", "uint")
        self.is_float: Final = kind in ("float", "bfloat")
        self.is_bool: Final = kind == "bool"
        least = -(1 << bits - 1) if kind == "int" else 0
        #: The least and the greatest value of an integer or a bool.
        self.limits: Final = least, 1 if self.is_bool else least + (1 << bits) - 1
        #: int32 and int64, the types in which index arithmetic is exact.
        self.is_index: Final = kind == "int" and bits >= 32
        scalar = f"{kind}{bits}" if self.is_int or self.is_float else kind
        self.name: Final = scalar if lanes == 1 else f"{scalar}x{lanes}"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        """Types are compared by identity, so a copy or an unpickled one must be the same object."""
        return dtype, (self.name,)

    def with_lanes(self, lanes: int) -> DType:
        return _intern(self.kind, self.bits, lanes)

    @property
    def scalar(self) -> DType:
        return _intern(self.kind, self.bits, 1)

    @property
    def is_half(self) -> bool:
        """float16 and bfloat16."""
        return self.is_float and self.bits == 16

    @property
    def bytes(self) -> int:
        """The size in memory, all lanes included."""
        return self.bits // 8 * self.lanes

    def wrap(self, value: int) -> int:
        """What an integer type keeps of `value`."""
        low, high = self.limits
        return (value - low) % (high - low + 1) + low


_intern = cache(DType)

BOOL = _intern("bool", 8, 1)
INT32 = _intern("int", 32, 1)
INT64 = _intern("int", 64, 1)
FLOAT32 = _intern("float", 32, 1)
FLOAT64 = _intern("float", 64, 1)
HANDLE = _intern("handle", 64, 1)
VOID = _intern("void", 0, 1)

SCALARS: Final = {
    scalar.name: scalar
    for scalar in (
        *(_intern("int", bits, 1) for bits in (8, 16, 32, 64)),
        *(_intern("uint", bits, 1) for bits in (8, 16, 32, 64)),
        *(_intern("float", bits, 1) for bits in (16, 32, 64)),
        _intern("bfloat", 16, 1),
        BOOL,
        HANDLE,
        VOID,
    )
}


def dtype(name: str) -> DType:
    """The type called `name`, such as "float32" or "int8x4". Raises KeyError if there is none."""
    scalar, separator, lanes = name.partition("x")
    if not separator:
        return SCALARS[scalar]
    if not lanes.isdecimal() or int(lanes) < 1:
        raise KeyError(name)
    return SCALARS[scalar].with_lanes(int(lanes))
