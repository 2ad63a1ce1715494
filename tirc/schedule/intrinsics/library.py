"""The intrinsics that a compilation can name: those of the user's files, and those that ship with tirc.

In a file, `NAME_desc` says what the intrinsic NAME computes and `NAME_impl` how it is called. Their
parameters correspond by position. A shipped file is parsed when one of its names is first used.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from typing import Final, NamedTuple

from tirc import syntax
from tirc.analysis.access import Accesses
from tirc.errors import Source, TircError, note, suggest
from tirc.ir import VOID, Buffer, Call, Callee, Evaluate, Jump, PrimFunc, Stmt, Str, Var, wmma
from tirc.ir.build import int_value
from tirc.ir.rewrite import deep, map_statements
from tirc.ir.walk import expressions, is_effect, statements

_SHIPPED: Final = os.path.join(os.path.dirname(os.path.dirname(os.path.dirname(__file__))), "intrinsics")
_LISTED: Final = "`tirc intrinsics` lists those that ship with tirc; give your own with --intrin"


class Intrinsic(NamedTuple):
    name: str
    desc: PrimFunc
    impl: PrimFunc

    def implemented(self, param: Buffer) -> Buffer:
        """The implementation's parameter for one of the description's."""
        return self.impl.buffers[self.desc.buffers.index(param)]


class Library:
    """A user's intrinsic hides a shipped one of the same name."""

    def __init__(self, sources: Sequence[Source] = ()) -> None:
        self.own: dict[str, Intrinsic] = {}
        for source in {(it.name, it.text): it for it in sources}.values():
            for name, intrinsic in _read(source).items():
                if name in self.own:
                    notes = [note("the first is here", self.own[name].desc.span)]
                    raise TircError(f"two intrinsics are called {name}", intrinsic.desc.span, notes=notes)
                self.own[name] = intrinsic

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.own, *_shipped()]))

    def find(self, name: str) -> Intrinsic:
        if name in self.own:
            return self.own[name]
        if name not in _shipped():
            raise TircError(f"no intrinsic is called {name}", hint=suggest(name, self.names) or _LISTED)
        return _read(_shipped()[name])[name]

    def select(self, patterns: Iterable[str]) -> list[Intrinsic]:
        """A pattern is a name, the first words of names such as `wmma`, or has wildcards."""
        chosen: list[str] = []
        for pattern in patterns:
            family = [it for it in self.names if fnmatchcase(it, pattern) or it.startswith(f"{pattern}_")]
            chosen += [pattern] if pattern in self.names or not family else family
        return [self.find(name) for name in dict.fromkeys(chosen)]


@cache
def _shipped() -> dict[str, Source]:
    """The file of each shipped intrinsic."""
    files = sorted(name for name in os.listdir(_SHIPPED) if name.endswith(".tir"))
    sources = [syntax.read_source(os.path.join(_SHIPPED, name)) for name in files]
    return {name: it for it in sources for name in re.findall(r"^def (\w+)_desc\(", it.text, re.MULTILINE)}


@lru_cache(maxsize=32)
@deep
def _read(source: Source) -> dict[str, Intrinsic]:
    module = syntax.parse(source)
    functions, found = {func.name: func for func in module.functions}, {}
    for func in module.functions:
        name, _, role = func.name.rpartition("_")
        if name and role in ("desc", "impl"):
            other, what = ("impl", "implementation") if role == "desc" else ("desc", "description")
            if f"{name}_{other}" not in functions:
                hint = f"add a function {name}_{other} with the same parameters"
                raise TircError(f"the intrinsic {name} has no {what}", func.span, hint=hint)
            if role == "desc":
                found[name] = _checked(name, func, functions[f"{name}_impl"])
    if not found:
        hint = "call a description NAME_desc, and its implementation NAME_impl"
        raise TircError("this file defines no intrinsic", module.span, hint=hint)
    return found


def _checked(name: str, desc: PrimFunc, impl: PrimFunc) -> Intrinsic:
    if len(desc.params) != len(impl.params):
        message = f"{impl.name} has {len(impl.params)} parameters, but {desc.name} has {len(desc.params)}"
        raise TircError(message, impl.span, notes=[note("the description is here", desc.span)])
    for wanted, given in zip(desc.params, impl.params, strict=True):
        _require_plain(wanted)
        _require_plain(given)
        if signature_of(wanted) != signature_of(given):
            raise TircError(
                f"{impl.name} takes {given.name} as {signature_of(given)}, unlike its description",
                given.span or impl.span,
                notes=[note(f"{desc.name} takes {signature_of(wanted)}", wanted.span or desc.span)],
            )
    for func in (desc, impl):
        jump = next(
            (it for it in statements(func.body) if isinstance(it, Jump) and it.kind == "return"), None
        )
        if jump is not None or func.returns is not VOID:
            message = f"{func.name} cannot return: an intrinsic writes its results to buffers"
            raise TircError(message, (jump or func).span)
    for call in expressions(impl.body):
        if isinstance(call, Call) and call.callee is Callee.FUNCTION:
            hint = "write its statements here, or call a kernel with T.call_extern"
            raise TircError(f"{impl.name} cannot call the function {call.name}", call.span, hint=hint)
    if effect := next(filter(is_effect, expressions(desc.body)), None):
        message = f"{desc.name} must say what it computes with loops and stores, and no calls"
        raise TircError(message, effect.span, hint=f"put the call in {impl.name}")
    return Intrinsic(name, desc, _with_layouts(desc, impl))


def _require_plain(param: Buffer | Var) -> None:
    if isinstance(param, Var):
        if param.dtype.kind == "handle":
            raise TircError(f"{param.name} has no shape", param.span, hint="declare it with T.match_buffer")
    elif not all(int_value(extent) for extent in param.shape):
        raise TircError(f"the shape of {param.name} must be positive constants", param.span)
    elif param.offset is not None and not isinstance(param.offset, Var):
        raise TircError(f"{param.name} cannot state its offset", param.span, hint="give it an offset_factor")


def signature_of(param: Buffer | Var) -> str:
    """Such as `int8[8, 8] in shared`."""
    if isinstance(param, Var):
        return str(param.dtype)
    shape = ", ".join(str(int_value(extent)) for extent in param.shape)
    return f"{param.dtype}[{shape}]{'' if param.scope == 'global' else f' in {param.scope}'}"


def _with_layouts(desc: PrimFunc, impl: PrimFunc) -> PrimFunc:
    """`tvm_mma_sync` does not say that an operand is transposed. Its description does."""

    def stated(stmt: Stmt) -> Iterable[Stmt]:
        call = wmma.wmma_call(stmt)
        if call is None or call.name != wmma.MMA:
            return (stmt,)
        total, a, b, _ = (pointer.buffer for pointer, _ in wmma.fragments(call))
        if not all(it in impl.buffers and len(it.shape) == 2 for it in (total, a, b)):
            return (stmt,)
        indices = {access.buffer: access.indices for access in Accesses(desc).all}
        out, left, right = (indices.get(desc.buffers[impl.buffers.index(it)]) for it in (total, a, b))
        if not (out and left and right):
            return (stmt,)
        flipped = left[1] == out[0], right[0] == out[1]
        layouts = [Str(wmma.COL_MAJOR if it else wmma.ROW_MAJOR) for it in flipped]
        return (Evaluate(call.with_args((*call.args[: wmma.MMA_OPERANDS], *layouts)), stmt.span),)

    return replace(impl, body=map_statements(impl.body, stated))
