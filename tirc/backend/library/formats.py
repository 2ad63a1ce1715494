"""A library as the bytes of a file. Only a shared library needs a tool: a linker for its target.

No format holds a time, an owner or a path.
"""

from __future__ import annotations

import re
import struct
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from tirc.backend.library import freestanding
from tirc.backend.library.entry import Library
from tirc.backend.llvm import machine, pool
from tirc.backend.llvm.target import Target
from tirc.backend.toolchain import NATIVE, find_compiler, run_compiler
from tirc.errors import TircError


def contents(library: Library, suffix: str) -> bytes:
    module, options = _optimized(library, is_text=suffix in (".ll", ".s")), library.unit.options
    if suffix == ".ll":
        return str(module).encode()
    if suffix == ".s":
        return _portable(machine.emit_assembly(module, options.target, options.opt), options.target).encode()
    filled = bytearray(machine.emit_object(module, options.target, options.opt))
    library.interface.weights.fill(filled)
    code = bytes(filled)
    if suffix == ".a":
        return archive(f"{library.name}.o", code, library.exports)
    return shared(code, options.target) if suffix == ".so" else code


def _optimized(library: Library, *, is_text: bool) -> Any:
    unit, context = library.unit, llvm.create_context()
    target = unit.options.target
    text = str(unit.module) + library.interface.weights.definition(blank=not is_text)
    module = machine.optimized(text, target, unit.options.opt, context)
    if pool.PARALLEL_FOR not in unit.module:  # threads come with a C library, whose routines are faster
        declared = {it.name.removeprefix("llvm.").partition(".")[0] for it in module.functions}
        if needed := [name for name in freestanding.ROUTINES if name in declared and name not in unit.module]:
            module.link_in(machine.optimized(freestanding.source(target, needed), target, 2, context))
    return module


def _portable(assembly: str, target: Target) -> str:
    """With the instruction set stated as GNU's assembler knows it, so that it takes no option."""
    if target.is_riscv:  # LLVM lists every part of every extension
        name = "rv64gcv" if "v" in target.features else "rv64gc"
        return re.sub(r'(?m)^\t\.attribute\t5, ".*"$', f'\t.attribute\t5, "{name}"', assembly, count=1)
    extensions = "".join(f"+{it}" for it in ("dotprod", "i8mm") if it in target.features)
    return f"\t.arch\tarmv8.2-a{extensions}\n{assembly}" if extensions else assembly


def archive(name: str, code: bytes, symbols: Sequence[str]) -> bytes:
    """In the format of GNU ar: an index of `symbols`, a table of long names, and the one object."""
    magic, names = b"!<arch>\n", _member("//", f"{name}/\n".encode())

    def index(offset: int) -> bytes:
        offsets = struct.pack(f">{1 + len(symbols)}I", len(symbols), *[offset] * len(symbols))
        return _member("/", offsets + "".join(f"{symbol}\0" for symbol in symbols).encode())

    return magic + index(len(magic + index(0) + names)) + names + _member("/0", code)


def _member(name: str, data: bytes) -> bytes:
    time, owner, group, mode = 0, 0, 0, 644
    header = f"{name:<16}{time:<12}{owner:<6}{group:<6}{mode:<8}{len(data):<10}`\n"
    return header.encode() + data + b"\n" * (len(data) % 2)


def find_linker(target: Target) -> str:
    """A C compiler, which knows where the target's C library is."""
    is_native = target.architecture == Target.host().architecture
    names = NATIVE if is_native else (f"{target.architecture}-linux-gnu-gcc",)
    if linker := find_compiler(names):
        return linker
    raise TircError(
        f"a shared library needs a linker for {target.architecture}, and {names[0]} is not on the PATH",
        hint=f"install {names[0]}, or build a .a or .o, which need no tool",
    )


def shared(code: bytes, target: Target) -> bytes:
    """It is never unloaded, since the pool's threads run its code until the process ends."""
    flags = ("-shared", "-pthread", "-Wl,-z,nodelete,--as-needed")
    command = [find_linker(target), *flags, "tirc.o", "-o", "tirc.so", "-lm"]
    with tempfile.TemporaryDirectory(prefix="tirc-") as folder:
        Path(folder, "tirc.o").write_bytes(code)
        run_compiler(command, folder, f"{command[0]} cannot link the library")
        return Path(folder, "tirc.so").read_bytes()
