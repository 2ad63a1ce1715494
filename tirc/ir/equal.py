"""Whether two trees are the same program, whatever their variables and buffers are called.

Spans are ignored, and so is what is only spelling: the name of a module's class, whether an
allocation is written as a scalar, an offset of 0 against none, `T.evaluate(0)`, and the bits of a NaN.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from itertools import zip_longest
from typing import Final

from tirc.ir.build import int_value
from tirc.ir.dtype import BOOL, INT32
from tirc.ir.expr import Buffer, BufferUse, Const, Expr, Var
from tirc.ir.floats import in_range
from tirc.ir.graph import Graph, Value
from tirc.ir.stmt import Alloc, Block, Body, Evaluate, Match, Module, PrimFunc, Region, Stmt

_NOTHING: Final = Const(0, INT32)
_IGNORED: Final[dict[type, tuple[str, ...]]] = {
    Module: ("name",),
    Alloc: ("scalar",),
    Match: ("binds",),
    Block: ("identity",),
    Graph: ("end",),
}


def equal(a: Module | PrimFunc | Stmt | Body | Expr, b: Module | PrimFunc | Stmt | Body | Expr) -> bool:
    return a is b or all(x == y for x, y in zip_longest(_outline(a), _outline(b), fillvalue=...))


def fingerprint(func: PrimFunc) -> tuple[object, ...]:
    """A key that two functions share if they are `equal`."""
    return tuple(_outline(func))


def _outline(root: object) -> Iterator[object]:
    """The tree in prefix order, with each variable and buffer numbered by its first appearance."""
    numbers: dict[Var | Buffer | Value, int] = {}
    stack = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, Var | Buffer | Value):
            if item not in numbers:
                numbers[item] = len(numbers)
                stack += _declaration(item)
            yield type(item), numbers[item]
        elif isinstance(item, Const):
            yield (
                Const,
                item.dtype,
                repr(in_range(float(item.value), item.dtype)) if item.dtype.is_float else item.value,
            )
        elif isinstance(item, Expr):
            stack += item.args
            if isinstance(item, BufferUse) and isinstance(item.key, tuple):
                stack.append(item.buffer)
                yield type(item), item.key[1], len(item.args)
            else:
                yield type(item), item.dtype, item.key, len(item.args)
        elif isinstance(item, bool):
            stack.append(Const(int(item), BOOL))
        elif isinstance(item, Region):
            stack += item.buffer, item.ranges
        elif isinstance(item, tuple | Mapping):
            parts = (
                sorted(item.items()) if isinstance(item, Mapping) else [x for x in item if not _is_idle(x)]
            )
            stack += parts
            yield isinstance(item, Mapping), len(parts)
        elif is_dataclass(item):
            if isinstance(item, PrimFunc | Graph):
                numbers.clear()  # functions share nothing, even if a pass gave two of them one variable
            ignored = ("span", *_IGNORED.get(type(item), ()))
            stack += [getattr(item, field.name) for field in fields(item) if field.name not in ignored]
            yield type(item)
        else:
            yield type(item), repr(item)


def _declaration(item: Var | Buffer | Value) -> tuple[object, ...]:
    if isinstance(item, Value):
        return (item.type,)
    if isinstance(item, Var):
        return item.dtype, item.exact
    offset = None if int_value(item.offset) == 0 else item.offset
    return item.dtype, item.shape, item.scope, item.strides, offset, item.align, item.offset_factor


def _is_idle(item: object) -> bool:
    return isinstance(item, Evaluate) and item.value == _NOTHING
