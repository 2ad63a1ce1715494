"""LLVM itself: from the text of a module to optimized machine code for a target."""

from __future__ import annotations

import threading
from functools import cache
from typing import Any, Final

import llvmlite.binding as llvm

from tirc.backend.llvm import defects
from tirc.backend.llvm.emit import Module
from tirc.backend.llvm.target import Target

_LOCK: Final = threading.Lock()  # a target machine serves one compilation at a time
_RISCV_ABI: Final = "lp64d"


@cache
def initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if llvm.llvm_version_info[0] == 22:  # an option that LLVM does not know ends the process
        # Its search for CRC loops follows every path through a loop's body, which takes exponential time.
        llvm.set_option("tirc", "-disable-loop-idiom-hashrecognize")


@cache
def _machine(target: Target, optimize: bool) -> Any:
    initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=_baseline(target),
        features=feature_string(target),
        opt=2 if optimize else 1,
        reloc="pic",
        codemodel="small",
        abiname=_RISCV_ABI if target.is_riscv else "",
    )


def _baseline(target: Target) -> str:
    """A processor that adds nothing to the listed features."""
    return {"x86_64": "x86-64", "riscv64": "generic-rv64"}.get(target.architecture, "generic")


def feature_string(target: Target) -> str:
    return ",".join(f"+{feature}" for feature in sorted(target.features))


def new_module(target: Target) -> Module:
    """It names its target in full, so that LLVM's own tools compile its text to the same code."""
    attributes = {
        "target-cpu": _baseline(target),
        "target-features": feature_string(target),
        "tune-cpu": target.cpu,
        "prefer-vector-width": target.vector_bits,
        "min-legal-vector-width": target.vector_bits,
    }
    listed = " ".join(f'"{key}"="{value}"' for key, value in attributes.items())
    header = (
        'source_filename = "tirc"',
        f'target triple = "{target.triple}"',
        f'target datalayout = "{_machine(target, True).target_data}"',
        f"attributes #0 = {{ nounwind {listed} }}",
    )
    module = Module("#0", "\n".join(header))
    if target.is_riscv:
        abi = module.metadata(f'i32 1, !"target-abi", !"{_RISCV_ABI}"')
        module.add(f"!llvm.module.flags = !{{{abi}}}")
    return module


def optimized(text: str, target: Target, opt: int, context: Any = None) -> Any:
    """The parsed module. At `opt` 0 no loop is vectorized or unrolled. Modules to link share a `context`."""
    context = context or llvm.create_context()
    try:
        module = _optimized(text, target, opt, context, slp=opt > 0)
    except RuntimeError:
        # LLVM 22's SLP vectorizer can put a shuffle before its operand, on which code generation aborts.
        module = _optimized(text, target, opt, context, slp=False)
    return _without_defects(module, target, context) if target.is_x86 else module


def _without_defects(module: Any, target: Target, context: Any) -> Any:
    for entry in (next(it.blocks) for it in module.functions if not it.is_declaration):
        entry.name = entry.name or "entry"  # or it is printed with no label
    printed = str(module)
    edited = defects.avoided(printed, target)
    return module if edited == printed else llvm.parse_assembly(edited, context)


def _optimized(text: str, target: Target, opt: int, context: Any, *, slp: bool) -> Any:
    module = llvm.parse_assembly(text, context)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2 if opt else 1)
    tuning.loop_vectorization = tuning.loop_interleaving = tuning.loop_unrolling = opt > 0
    tuning.slp_vectorization = slp
    with _LOCK:
        builder = llvm.create_pass_builder(_machine(target, opt > 0), tuning)
        builder.getModulePassManager().run(module, builder)
    module.verify()
    return module


def emit_object(module: Any, target: Target, opt: int) -> bytes:
    with _LOCK:
        return bytes(_machine(target, opt > 0).emit_object(module))


def emit_assembly(module: Any, target: Target, opt: int) -> str:
    with _LOCK:
        return str(_machine(target, opt > 0).emit_assembly(module))


def object_code(text: str, target: Target, opt: int) -> bytes:
    return emit_object(optimized(text, target, opt), target, opt)


def assembly(text: str, target: Target, opt: int) -> str:
    return emit_assembly(optimized(text, target, opt), target, opt)
