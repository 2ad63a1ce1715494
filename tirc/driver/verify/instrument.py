"""Rewrites that make a program fit to be tested. Neither changes the results of a right one that ends."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Final

from tirc.analysis.arenas import BYTE
from tirc.backend.llvm.storages import constant_size
from tirc.ir import (
    INT32,
    INT64,
    Alloc,
    Assert,
    Block,
    Buffer,
    Const,
    For,
    Load,
    LoopKind,
    Module,
    PrimFunc,
    Stmt,
    Store,
    Var,
    While,
)
from tirc.ir import graph as nodes
from tirc.ir.build import binary, broadcast, integer, widen
from tirc.ir.graph_types import bytes_of, size
from tirc.ir.rewrite import map_statements, update
from tirc.ir.stmt import is_hint

#: The message of the assertion that ends a `while` loop which has used up its rounds.
ENDLESS: Final = "this loop does not seem to end"

#: A larger temporary is mostly left untouched by its program, and poison would make it real.
_MOST_POISONED: Final = 1 << 28
_POISON_KERNEL: Final = "tirc.poison"


def map_kernels(module: Module, change: Callable[[Stmt], Iterator[Stmt]]) -> Module:
    functions = [update(func, body=map_statements(func.body, change)) for func in module.functions]
    return replace(module, functions=tuple(functions))


def with_fuel(module: Module, rounds: int) -> Module:
    """Each `while` loop fails after so many rounds."""

    def limited(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, While):
            counter, first = Buffer("rounds", INT32, (integer(1),), "local"), (integer(0),)
            count = Load(counter, first)
            check = Assert(binary("<", count, rounds), ENDLESS, span=stmt.span)
            yield from (Alloc(counter), Store(counter, first, integer(0)))
            stmt = replace(stmt, body=(check, Store(counter, first, binary("+", count, 1)), *stmt.body))
        yield stmt

    return map_kernels(module, limited)


def in_order(module: Module) -> Module:
    """Parallel and vectorized loops become serial, which is what they mean."""

    def serial(stmt: Stmt) -> Iterator[Stmt]:
        is_marked = isinstance(stmt, For) and stmt.kind not in (LoopKind.SERIAL, LoopKind.THREAD)
        yield update(stmt, kind=LoopKind.SERIAL) if is_marked else stmt

    return map_kernels(module, serial)


def bare(module: Module) -> Module:
    """Without the hints and the claims that make no difference to a run as written."""

    def stripped(stmt: Stmt) -> Iterator[Stmt]:
        if isinstance(stmt, For | Block):
            stmt = replace(stmt, attrs=tuple(it for it in stmt.attrs if not is_hint(it[0])))
        yield stmt

    return map_kernels(in_order(module), stripped)


def poisoned(module: Module) -> Module:
    """A lowered module in which each new temporary is filled with NaN, or with an odd integer."""

    def filled(stmt: Stmt) -> Iterator[Stmt]:
        yield stmt
        if isinstance(stmt, Alloc) and stmt.buffer.dtype.kind != "handle":
            buffer = stmt.buffer
            if len(buffer.layout) == 1 and (constant_size(buffer) or 0) <= _MOST_POISONED:
                yield _fill(buffer)

    module = map_kernels(module, filled)
    if not module.graphs:
        return module
    memory = Buffer("memory", BYTE, (Var("size", INT64),))
    kernel = PrimFunc(_POISON_KERNEL, (memory,), (_fill(memory),), private=True)
    graphs = tuple(replace(it, body=nodes.map_bindings(it.body, _poison_tensor)) for it in module.graphs)
    return replace(module, functions=(*module.functions, kernel), graphs=graphs)


def _fill(buffer: Buffer) -> For:
    """Bytes get all ones, which is NaN in any float that is placed on them."""
    scalar, index = buffer.dtype.scalar, Var("i", INT64)
    value = math.nan if scalar.is_float else scalar.wrap(0xFF if scalar is BYTE else 0x5A5A5A5A5A5A5A5B)
    store = Store(buffer, (index,), broadcast(Const(value, scalar), buffer.dtype.lanes))
    return For(index, size(0), widen(buffer.shape[0]), (store,))


def _poison_tensor(binding: nodes.Binding) -> list[nodes.Binding]:
    value, span = binding.value, binding.span
    view: nodes.Binding
    match binding, value.type:
        case nodes.AllocStorage(), nodes.Storage(count):
            view = nodes.AllocTensor(
                nodes.Value("bytes", nodes.Tensor((count,), BYTE)), (value, size(0)), span
            )
        case nodes.AllocTensor(args=()), nodes.Tensor() as tensor:
            whole = nodes.Value("bytes", nodes.Tensor((bytes_of(tensor),), BYTE))
            view = nodes.Part(whole, (value, size(0)), span)
        case _:
            return [binding]
    return [binding, view, nodes.Invoke(nodes.Value("_", ()), (view.value,), span, _POISON_KERNEL)]
