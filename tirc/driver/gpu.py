"""From the lowered GPU form to something that runs, or to a file of PTX."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Final

from tirc import progress
from tirc.analysis.graph.folding import as_called
from tirc.driver.compilation import Compilation, Kernel, reachable
from tirc.driver.options import Machine, OptionError
from tirc.driver.timing import Timing, sampled
from tirc.ir import Module, PrimFunc
from tirc.ir.rewrite import deep
from tirc.passes.gpu.device import Device

if TYPE_CHECKING:
    from tirc.backend.cuda.program import Program
    from tirc.backend.shim import Externs
    from tirc.driver.building import Request


#: In seconds. The first launch of a batch finds the device idle, so a batch is long enough to hide that.
_LEAST_SAMPLE: Final = 5e-3


def present_device(target: str | None) -> Device:
    """What to compile for, so that it runs on this machine's GPU. Plain "cuda" stands for that one."""
    from tirc.backend.cuda.driver import current_gpu

    return current_gpu().target(None if target in (None, "cuda") else Device.named(target))


def _generator(compilation: Compilation) -> Callable[[Module, PrimFunc], Program]:
    from tirc.backend.cuda.program import generate

    assert compilation.context.device is not None
    return partial(generate, device=compilation.context.device, strict_float=compilation.options.strict_float)


def load_for_device(
    compilation: Compilation,
    prepared: Module,
    machine: Machine,
    externs: Externs,
    constants: Mapping[str, object] | None,
) -> Kernel:
    entry = prepared.main(compilation.options.func)
    module = reachable(prepared, entry.name)
    if machine.interpret:
        from tirc.backend.interpreter.gpu import GpuGraphInterpreter, GpuInterpreter

        if isinstance(entry, PrimFunc):
            return GpuInterpreter(module, entry.name, externs)
        return GpuGraphInterpreter(module, as_called(module, entry), externs, constants)
    from tirc.backend.cuda.driver import current_gpu
    from tirc.backend.cuda.graphs import CudaModel
    from tirc.backend.cuda.kernels import CudaKernel

    with progress.busy():
        if isinstance(entry, PrimFunc):
            return CudaKernel(_generator(compilation)(module, entry), current_gpu())
        return CudaModel(module, entry, constants or {}, _generator(compilation), current_gpu())


def measure_on_device(loaded: Kernel, arguments: Sequence[object], seconds: float) -> Timing:
    """By the device's own clock, without the copies. A graph's `arguments` are all its leaves."""
    from tirc.backend.cuda.graphs import CudaModel
    from tirc.backend.cuda.kernels import CudaKernel

    assert isinstance(loaded, CudaKernel | CudaModel)
    given = [arguments[at] for at in loaded.open_leaves] if isinstance(loaded, CudaModel) else arguments
    with loaded.timing(*given) as timer:
        return sampled(timer, seconds, least=_LEAST_SAMPLE)


def build_ptx(
    compilation: Compilation,
    module: Module,
    request: Request,
    generating: Callable[[], AbstractContextManager[object]],
) -> dict[str, bytes]:
    from tirc.backend.cuda.graphs import with_launcher
    from tirc.backend.cuda.listing import with_listing
    from tirc.backend.llvm.launcher import Launching

    if not request.output.endswith(".ptx"):
        raise OptionError(
            f"code for a GPU is PTX, so {request.output} cannot hold it", hint="end its name with .ptx"
        )
    if request.constants:
        hint = "leave out --constants, and pass the weights to its kernels"
        raise OptionError("a .ptx file holds code, and no weights", hint=hint)
    for option in ("name", "header", "threads"):
        if getattr(request, option):
            raise OptionError(
                f"--{option} is for a CPU's library, and PTX has no use for it", hint="leave it out"
            )
    lowered = compilation.lower_for_device(module)
    entry = lowered.main(compilation.options.func)
    module = reachable(lowered, entry.name)
    with generating(), deep:
        host = (
            (module, entry)
            if isinstance(entry, PrimFunc)
            else with_launcher(module, Launching(module, entry))
        )
        return {request.output: with_listing(_generator(compilation)(*host)).encode()}
