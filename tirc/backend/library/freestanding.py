"""Private copies of memset, memcpy and memmove, which LLVM calls even where no C library is to be had."""

from __future__ import annotations

from collections.abc import Collection
from typing import Final

from tirc.backend.llvm import machine
from tirc.backend.llvm.emit import I8, I32, I64, PTR, Function, Value, const_array
from tirc.backend.llvm.target import Target

ROUTINES: Final = ("memset", "memcpy", "memmove")


def source(target: Target, names: Collection[str]) -> str:
    """A module with those of `ROUTINES`. Only machine code calls them, so they are marked as used."""
    module, symbols = machine.new_module(target), []
    for name in names:
        types = [PTR, I32 if name == "memset" else PTR, I64]
        fn = module.define(name, PTR, types, "internal", '"no-builtins"')  # or each loop would call itself
        _body(fn, name)
        symbols.append(fn.symbol)
    module.add(f'@llvm.compiler.used = appending global {const_array(PTR, symbols)}, section "llvm.metadata"')
    return str(module)


def _body(fn: Function, name: str) -> None:
    target, source, count = fn.params

    def move(at: Value) -> None:
        byte = source.cast("trunc", I8) if name == "memset" else fn.load(I8, fn.gep(I8, source, at))
        fn.store(byte, fn.gep(I8, target, at))

    if name == "memmove":
        with fn.if_(fn.compare("ugt", target, source)):
            with fn.loop(count - 1, -1, -1) as at:
                move(at)
            fn.ret(target)
    with fn.loop(0, count) as at:
        move(at)
    fn.ret(target)
