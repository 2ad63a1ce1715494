"""A lowered module into an LLVM module that exports one plain C function.

The function takes what `calls.signature` lists and returns an int32: 0, or a status that
`Unit.failures` explains. It trusts its arguments, and it may be called from several threads at once.
`workspace.RELEASE` frees the memory that it keeps between calls.
"""

from __future__ import annotations

from typing import NamedTuple

from tirc.backend.llvm.calls import signature
from tirc.backend.llvm.emit import I32, Symbol
from tirc.backend.llvm.statements import define_function
from tirc.backend.llvm.unit import Options, Unit
from tirc.ir import Module, PrimFunc
from tirc.ir.rewrite import deep


class Program(NamedTuple):
    """`str(unit.module)` is its text. More functions can be added to that module."""

    unit: Unit
    func: PrimFunc
    symbol: Symbol


@deep
def generate(module: Module, entry: str | None, options: Options) -> Program:
    unit = Unit(module, options)
    func = unit.source.entry(entry)
    internal = define_function(unit, func, tuple(range(len(func.buffers))))
    fn = unit.module.define("tirc.entry", I32, signature(func))
    fn.ret(fn.call(internal, 0, *fn.params).cast("trunc", I32))
    unit.shelves.define_release()
    return Program(unit, func, fn.symbol)
