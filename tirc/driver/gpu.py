"""From the lowered GPU form to something that runs, or to a file of PTX."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tirc.analysis.graph.folding import as_called
from tirc.driver.compilation import Compilation, Kernel, reachable
from tirc.driver.options import Machine
from tirc.ir import Module, PrimFunc

if TYPE_CHECKING:
    from tirc.backend.shim import Externs


def load_for_device(
    compilation: Compilation,
    prepared: Module,
    machine: Machine,
    externs: Externs,
    constants: Mapping[str, object] | None,
) -> Kernel:
    from tirc.backend.interpreter.gpu import GpuGraphInterpreter, GpuInterpreter

    entry = prepared.main(compilation.options.func)
    module = reachable(prepared, entry.name)
    if isinstance(entry, PrimFunc):
        return GpuInterpreter(module, entry.name, externs)
    return GpuGraphInterpreter(module, as_called(module, entry), externs, constants)
