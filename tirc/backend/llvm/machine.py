"""LLVM itself: from the text of a module to optimized machine code for a target."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any, Final

import llvmlite.binding as llvm

from tirc.backend.llvm.emit import Module
from tirc.backend.llvm.target import Target

_LOCK: Final = threading.Lock()  # a target machine serves one compilation at a time


@cache
def _machine(target: Target, optimize: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu="x86-64" if target.is_x86 else "generic",  # so that only the listed features are used
        features=feature_string(target),
        opt=2 if optimize else 1,
        reloc="pic",
        codemodel="small",
    )


def feature_string(target: Target) -> str:
    return ",".join(f"+{feature}" for feature in sorted(target.features))


def new_module(target: Target) -> Module:
    bits = target.vector_bits
    attributes = (
        f'nounwind "tune-cpu"="{target.cpu}" "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    )
    header = f'target triple = "{target.triple}"\ntarget datalayout = "{_machine(target, True).target_data}"'
    return Module(attributes, header)


def optimized(text: str, target: Target, opt: int) -> Any:
    """The parsed module. At `opt` 0 no loop is vectorized or unrolled."""
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2 if opt else 1)
    tuning.loop_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = opt > 0
    tuning.slp_vectorization = opt > 0
    with _LOCK:
        builder = llvm.create_pass_builder(_machine(target, opt > 0), tuning)
        builder.getModulePassManager().run(module, builder)
    return module


def object_code(text: str, target: Target, opt: int) -> bytes:
    module = optimized(text, target, opt)
    with _LOCK:
        return bytes(_machine(target, opt > 0).emit_object(module))


def assembly(text: str, target: Target, opt: int) -> str:
    module = optimized(text, target, opt)
    with _LOCK:
        return str(_machine(target, opt > 0).emit_assembly(module))
