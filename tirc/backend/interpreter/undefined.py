"""The value of uninitialised memory. It may be copied and computed with, and is an error only where it
would decide something: an output, an index or a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from tirc.errors import Span, TircError, note
from tirc.ir import Buffer

_T = TypeVar("_T")


class Layout(NamedTuple):
    """Where a buffer's elements lie in a flat array of lanes. It is kept to name them in messages."""

    buffer: Buffer
    first: int
    strides: Sequence[int]

    def name(self, index: int) -> str:
        rest = (index - self.first) // self.buffer.dtype.lanes
        indices = [0] * len(self.strides)
        for axis in sorted(range(len(indices)), key=lambda axis: -self.strides[axis]):
            if self.strides[axis] > 0:
                indices[axis], rest = divmod(rest, self.strides[axis])
        return f"{self.buffer.name}[{', '.join(map(str, indices)) or '()'}]"


class Undefined:
    """It remembers the load that first met the memory. Every operator gives it back."""

    __slots__ = ("_index", "_layout", "_span")
    __array_ufunc__ = None  # so a NumPy scalar on the left defers to this

    def __init__(self, layout: Layout, index: int, span: Span | None) -> None:
        self._layout = layout
        self._index = index
        self._span = span

    def reaching(self, what: str, span: Span | None) -> TircError:
        element = self._layout.name(self._index)
        return TircError(
            f"an uninitialised value reaches {what}",
            span,
            notes=[note(f"{element} is read here before anything writes it", self._span)],
        )

    def _spread(self, other: object) -> Undefined:
        return self

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = _spread
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = _spread
    __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = _spread
    __lt__ = __le__ = __gt__ = __ge__ = _spread
    __eq__ = __ne__ = _spread  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise AssertionError("the translation let an undefined value decide a branch")


def known(value: _T | Undefined, what: str, span: Span | None) -> _T:
    if isinstance(value, Undefined):
        raise value.reaching(what, span)
    return value


def spreading(function: Callable[..., _T]) -> Callable[..., _T | Undefined]:
    """`function`, with an undefined result for an undefined operand."""

    def apply(*operands: object) -> _T | Undefined:
        for operand in operands:
            if type(operand) is Undefined:
                return operand
        return function(*operands)

    return apply
