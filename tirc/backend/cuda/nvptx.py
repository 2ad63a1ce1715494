"""LLVM's NVPTX target: from the text of a module to PTX.

LLVM is given no licence to fuse or approximate. It then writes `add.rn` and `mul.rn`, which `ptxas` in
its turn may not fuse, and the divisions and roots that IEEE 754 defines.
"""

from __future__ import annotations

import threading
from functools import cache
from typing import Any, Final

import llvmlite.binding as llvm

from tirc.backend.llvm.emit import Module, Type, Value
from tirc.backend.llvm.machine import initialize
from tirc.backend.llvm.target import Caches, Target
from tirc.passes.gpu.device import Device

TRIPLE: Final = "nvptx64-nvidia-cuda"
#: Pointers into one kind of memory. A plain pointer reaches every kind.
GLOBAL: Final = Type("ptr", "ptr addrspace(1)", 64, 1)
SHARED: Final = Type("ptr", "ptr addrspace(3)", 64, 1)

_LOCK: Final = threading.Lock()  # a target machine serves one compilation at a time


@cache
def _machine(device: Device) -> Any:
    initialize()
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=device.architecture, features=f"+ptx{device.ptx_version}", opt=3, codemodel="small"
    )


def cast_to(space: Type, pointer: Value) -> Value:
    return pointer.fn.emit(space, f"addrspacecast {pointer} to {space}")


def target_of(device: Device) -> Target:
    return Target(device.name, TRIPLE, device.architecture, frozenset(), Caches())


def new_module(device: Device) -> Module:
    header = f'target triple = "{TRIPLE}"\ntarget datalayout = "{_machine(device).target_data}"'
    return Module("nounwind convergent", header)


def optimized(text: str, device: Device) -> Any:
    """The parsed module. Threads are the lanes here, so nothing is vectorized but loads and stores."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.loop_interleaving = tuning.slp_vectorization = False
    with _LOCK:
        builder = llvm.create_pass_builder(_machine(device), tuning)
        builder.getModulePassManager().run(module, builder)
    return module


def ptx(text: str, device: Device) -> str:
    module = optimized(text, device)
    with _LOCK:
        return str(_machine(device).emit_assembly(module))
