"""Native code through LLVM.

`program.generate` turns a lowered module into LLVM IR with one plain C function, `machine` turns that
into machine code for a `Target`, and `compile_native` loads it behind a stub that Python can call.
Importing this package, to name a target, loads neither LLVM nor NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tirc.backend.llvm.target import Target
from tirc.ir import Module

if TYPE_CHECKING:
    from tirc.backend.shim import Externs

__all__ = ["Target", "compile_native"]


def compile_native(
    module: Module,
    entry: str | None = None,
    *,
    target: Target | None = None,
    threads: int = 1,
    externs: Externs | None = None,
    strict_float: bool = False,
    opt: int = 2,
) -> Callable[..., object]:
    """A function of arrays and scalars in parameter order. It writes in place, and gives the result."""
    from tirc.backend.llvm import jit, loader
    from tirc.backend.llvm.unit import Options
    from tirc.backend.shim import Externs

    options = Options(target or Target.host(), threads, strict_float, opt, externs or Externs())
    return loader.load(jit.kernel_image(module, entry, options))
