"""Compiling a lowered kernel into an image, which `loader` links into a process."""

from __future__ import annotations

from dataclasses import replace

from tirc import progress
from tirc.analysis.effects import written_params
from tirc.backend.llvm import machine, pool, stub, workspace
from tirc.backend.llvm.loader import Image
from tirc.backend.llvm.program import generate
from tirc.backend.llvm.unit import Options
from tirc.ir import Module, PrimFunc


def kernel_image(module: Module, entry: str | None, options: Options) -> Image:
    options.target.require_runnable()
    progress.stage("writing LLVM IR")
    program = generate(
        module, entry, replace(options, threads=min(max(options.threads, 1), pool.MAX_THREADS))
    )
    unit, func = program.unit, program.func
    imports = [*stub.define_stub(program), *[pool.PARALLEL_FOR] * (pool.PARALLEL_FOR in unit.module)]
    progress.stage("LLVM")
    return Image(
        (machine.object_code(str(unit.module), options.target, options.opt or options.vectorize),),
        tuple(imports),
        workspace.RELEASE,
        PrimFunc(func.name, func.params, (), func.attrs, func.returns, span=func.span),
        tuple(written_params(module, func)),
        unit.failures,
        tuple(unit.sites),
    )
