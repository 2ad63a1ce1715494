"""The functions that a library exports, in LLVM IR. Everything else in it is internal.

    int NAME_run(parameters..., void *arena, size_t arena_bytes)
    size_t NAME_arena_bytes(integer parameters...)
    const char *NAME_message(int status)

A call is checked before anything is written: its sizes, the room in its arena, and that nothing overlaps
what it writes. The arena may lie at any address, so its size includes what aligning it can cost.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import accumulate
from typing import Final, NamedTuple

from tirc.analysis.arenas import BYTE
from tirc.analysis.scope import entry_facts
from tirc.backend.library.interface import Interface
from tirc.backend.library.names import printable
from tirc.backend.library.weights import literal
from tirc.backend.llvm import arena
from tirc.backend.llvm.emit import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    Function,
    Symbol,
    Type,
    Value,
    array_type,
    const,
    const_array,
)
from tirc.backend.llvm.expressions import Expressions
from tirc.backend.llvm.layouts import size_of
from tirc.backend.llvm.memory import SLACK
from tirc.backend.llvm.operators import clamp, from_memory, memory_type, to_memory
from tirc.backend.llvm.statements import define_function
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.unit import Options, Unit
from tirc.backend.shim.externs import require_scalars
from tirc.errors import Diagnostic, TircError
from tirc.ir import VOID, Buffer, Call, Callee, Expr, Var
from tirc.ir.build import binary, int_value
from tirc.ir.rewrite import deep
from tirc.ir.walk import expressions

#: The failures that every library has, from status 1 up, by their names in the header.
COMMON: Final = {
    "ARENA_TOO_SMALL": arena.TOO_SMALL,
    "BAD_SIZE": Diagnostic("error", "a size is negative, too large, or outside its declared bounds"),
    "OVERLAP": Diagnostic("error", "an array that is written, or the arena, overlaps another"),
    "NO_MEMORY": Diagnostic("error", "there is not enough memory for the arena"),
}
EXPORTS: Final = ("run", "arena_bytes", "message")

_MARGIN: Final = arena.ALIGN + SLACK
_MOST_BYTES: Final = 1 << 61
#: The header states no size that needs sizes this large: they come from the range of a type.
_MOST_RESERVED: Final = 1 << 31


class Library(NamedTuple):
    name: str
    interface: Interface
    unit: Unit
    #: The size of the arena that suits every call, if there is one.
    arena_bytes: int | None
    #: Whether data decides the size, so that `NAME_arena_bytes` only gives the least.
    is_open: bool
    #: What each status means, from 1 up.
    messages: list[str]

    @property
    def exports(self) -> list[str]:
        return [f"{self.name}_{suffix}" for suffix in EXPORTS]


@deep
def generate(name: str, interface: Interface, options: Options) -> Library:
    _check_externs(name, interface)
    unit, func = Unit(interface.module, options), interface.func
    for failure in COMMON.values():
        unit.status(failure)
    kernel = define_function(unit, func, tuple(range(len(func.buffers))))
    need = unit.needs[kernel]
    is_empty = int_value(need.bytes) == 0 and not need.is_open
    total = need.bytes if is_empty else binary("+", interface.outside(need.bytes), _MARGIN)

    _define_run(f"{name}_run", _Entry.checked_call(unit, interface, kernel, total))
    _define_arena_bytes(f"{name}_arena_bytes", _Entry.sizing(unit, interface, total))
    messages = [_message(it) for it in unit.failures if isinstance(it, Diagnostic)]
    _define_message(unit.module.define(f"{name}_message", PTR, [I32]), messages)

    facts = entry_facts(func)
    form = facts.index(total)
    is_bounded = not need.is_open and (not form.terms or facts.upper(form) < _MOST_RESERVED)
    return Library(name, interface, unit, facts.upper(form) if is_bounded else None, need.is_open, messages)


def _check_externs(name: str, interface: Interface) -> None:
    for call in (it for func in interface.module.functions for it in expressions(func.body)):
        if not isinstance(call, Call) or call.callee is not Callee.EXTERN:
            continue
        require_scalars(call)
        if call.name in (f"{name}_{suffix}" for suffix in EXPORTS):
            hint = "give the library another name, with --name"
            raise TircError(
                f"{call.name} is both an extern kernel and the library's own", call.span, hint=hint
            )
        if not call.name or not call.name.isprintable() or call.name.startswith(("llvm.", "tirc.", ".")):
            raise TircError(
                f"a linker cannot be left to find {call.name!r}", call.span, hint="rename the kernel"
            )


def _message(failure: Diagnostic) -> str:
    """It names no folder, so the library is the same wherever it is built."""
    if (span := failure.span) is None:
        return failure.message
    return printable(f"{os.path.basename(span.source.name)}:{span.line}:{span.column}: {failure.message}")


def _types(nodes: Sequence[Buffer | Var]) -> list[Type]:
    return [PTR if isinstance(node, Buffer) else memory_type(node.dtype) for node in nodes]


class _Entry(Expressions):
    """An internal function that takes `nodes` and then `more`, and gives a status as an i64."""

    def __init__(self, unit: Unit, interface: Interface, nodes: Sequence[Buffer | Var], *more: Type) -> None:
        fn = unit.module.define(
            unit.unique("entry"), I64, [*_types(nodes), *more], "internal", "alwaysinline"
        )
        func = interface.func
        super().__init__(unit, fn, const(I32, 0), Storages(func, (None,) * len(func.buffers)))
        self._interface = interface
        self._given = dict(zip(nodes, fn.params, strict=False))
        for node, value in self._given.items():
            if isinstance(node, Var):
                self.bind(node, from_memory(value, node.dtype))
        self._check_sizes()

    @classmethod
    def sizing(cls, unit: Unit, interface: Interface, total: Expr) -> Function:
        """It stores the size of the arena through its last parameter."""
        entry = cls(unit, interface, interface.integers, PTR)
        entry.fn.store(entry._bytes(Buffer("arena", BYTE, (total,))), entry.fn.params[-1])
        entry.finish()
        return entry.fn

    @classmethod
    def checked_call(cls, unit: Unit, interface: Interface, kernel: Symbol, total: Expr) -> Function:
        result = [] if interface.func.returns is VOID else [PTR]
        entry = cls(unit, interface, [it.node for it in interface.parameters], *result, PTR, I64)
        entry._call(kernel, total)
        entry.finish()
        return entry.fn

    def _check_sizes(self) -> None:
        func, bad = self._interface.func, COMMON["BAD_SIZE"]
        promised = entry_facts(func)
        for var in self._interface.integers:
            (low, high), (least, most) = promised.interval(var), var.dtype.limits
            size, sign = self.value(var), "s" if least else "u"
            for predicate, bound in (("lt", max(low, least)), ("gt", min(high, most))):
                self.fail_if(self.fn.compare(sign + predicate, size, bound), bad)
        for var, expr in self._interface.derived.items():
            self.bind(var, self.index(expr) if var.exact and var.dtype.is_int else self.value(expr))
        for expr in dict.fromkeys(it for buffer in func.buffers for it in buffer.layout if it.args):
            self.fail_if(self.index(expr) < 0, bad)

    def _bytes(self, buffer: Buffer) -> Value:
        size = size_of(self, buffer)
        size = self.fn.const(I64, min(size, _MOST_BYTES)) if isinstance(size, int) else size
        self.fail_if(self.fn.compare("uge", size, _MOST_BYTES), COMMON["BAD_SIZE"])
        return size

    def _call(self, kernel: Symbol, total: Expr) -> None:
        fn, interface = self.fn, self._interface
        *result, start, given = fn.params[len(self._given) :]
        size = fn.select(start.eq(0), 0, fn.select(fn.compare("ult", given, _MOST_BYTES), given, _MOST_BYTES))
        arrays = {it: (at, self._bytes(it)) for it, at in self._given.items() if isinstance(it, Buffer)}
        self.fail_if(size < self._bytes(Buffer("arena", BYTE, (total,))), arena.TOO_SMALL)
        dense = {it: extent for it, extent in arrays.items() if not it.strides}  # others may interleave
        written = [extent for it, extent in dense.items() if it in interface.written]
        read = [extent for it, extent in dense.items() if it not in interface.written]
        self._check_overlaps([*written, (start, size)], read)

        region = fn.alloca(arena.REGION)
        aligned = fn.gep(I8, start, -start.cast("ptrtoint", I64) & arena.ALIGN - 1)
        arena.describe(region, aligned, clamp(size - _MARGIN, 0, _MOST_BYTES) & -arena.ALIGN)
        nodes = (*interface.func.params, *interface.func.sizes)
        self.leave(fn.call(kernel, region, *map(self._argument, nodes), *result))

    def _argument(self, node: Buffer | Var) -> Value:
        if isinstance(node, Var):
            return to_memory(self.value(node))
        if node in self._given:
            return self._given[node]
        if node not in self._interface.constants or node not in self._interface.written:
            return self._interface.weights.address(node)
        data = literal(self._interface.constants[node].tobytes())
        return self.unit.module.variable(self.unit.unique("state"), data, align=arena.alignment(node))

    def _check_overlaps(self, written: list[tuple[Value, Value]], read: list[tuple[Value, Value]]) -> None:
        """Each is an address and a size. With a table of them, the code grows only linearly."""
        fn, extents, row = self.fn, [*written, *read], array_type(I64, 2)
        table = fn.alloca(row, len(extents))
        for at, (start, size) in enumerate(extents):
            for column, value in enumerate((start.cast("ptrtoint", I64), size)):
                fn.store(value, fn.gep(row, table, at, column))
        outer, inner = (fn.module.loop_hint("unroll.disable") for _ in range(2))
        with fn.loop(0, len(written), metadata=outer) as i, fn.loop(i + 1, len(extents), metadata=inner) as j:
            a, a_size, b, b_size = (
                fn.load(I64, fn.gep(row, table, at, it)) for at in (i, j) for it in (0, 1)
            )
            meet = fn.const(I1, 0)
            for distance, size, other in ((b - a, a_size, b_size), (a - b, b_size, a_size)):
                meet |= fn.compare("ult", distance, size) & other.ne(0)
            self.fail_if(meet, COMMON["OVERLAP"])


def _define_run(name: str, checked: Function) -> None:
    fn = checked.module.define(name, I32, checked.symbol.param_types, "signext")  # as RISC-V returns an int
    fn.ret(fn.call(checked.symbol, *fn.params).cast("trunc", I32))


def _define_arena_bytes(name: str, sizing: Function) -> None:
    """Sizes that a call would refuse give the greatest size_t."""
    fn = sizing.module.define(name, I64, sizing.symbol.param_types[:-1])
    size = fn.alloca(I64)
    fn.store(const(I64, -1), size)
    fn.call(sizing.symbol, *fn.params, size)
    fn.ret(fn.load(I64, size))


def _define_message(fn: Function, messages: Sequence[str]) -> None:
    """The texts lie end to end, behind a table of offsets, so nothing has to be relocated."""
    texts = [text.encode() + b"\0" for text in ("success", *messages, "no such status")]
    offsets = const_array(I32, [0, *accumulate(map(len, texts[:-1]))])
    (status,), last = fn.params, len(texts) - 1
    index = fn.select(fn.compare("ult", status, last), status, last)
    offset = fn.load(I32, fn.gep(I32, fn.module.constant(offsets), index))
    fn.ret(fn.gep(I8, fn.module.string(b"".join(texts)), offset))
