"""Running a program in every way that leads through the lowered GPU form."""

import re
import shutil
import subprocess
from textwrap import dedent

import pytest

import tirc
from tests.support import arguments, as_module, assert_equal_arrays, assert_round_trips, interpret, kernel
from tirc.backend.cuda.program import generate
from tirc.backend.interpreter.gpu import GpuInterpreter
from tirc.backend.shim import Externs
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.passes.gpu.device import Device

_LOOPS = {"x": "threadIdx.x", "y": "threadIdx.y", "v": "vthread.x", "bx": "blockIdx.x", "by": "blockIdx.y"}


def written(text):
    """`along_x(32)` stands for a thread loop's range, and `sum_x(32)` for one over a reduce axis."""
    reduces = ', annotations={"tirc.reduce": 1}'
    for short, axis in _LOOPS.items():
        text = re.sub(rf"along_{short}\((.*)\):", rf'T.thread_binding(\1, thread="{axis}"):', text)
        text = re.sub(rf"sum_{short}\((.*)\):", rf'T.thread_binding(\1, thread="{axis}"{reduces}):', text)
    text = re.sub(r"sum_range\((.*)\):", rf"T.serial(\1{reduces}):", text)
    return dedent(text).replace("barrier()", 'T.tvm_storage_sync("shared")')


def gpu_kernel(params, body):
    return written(kernel(params, body))


def lower(program, **options):
    """The lowered GPU form, and the remarks as one text."""
    compilation = Compilation(Options(**{"target": "cuda:sm_90", **options}))
    module = compilation.lower(as_module(program))
    assert_round_trips(module)
    return module, "\n".join(it.message for it in compilation.context.remarks)


def checked(program, *, tolerance=0, remark=None, options=None, **inputs):
    """The text of the lowered form, once the threaded interpreter finds the right values and no race."""
    module, remarks = lower(program, **options or {})
    assert remark in remarks if remark else "in order" not in remarks and "tensor cores" not in remarks
    args = arguments(program, **inputs)
    GpuInterpreter(module, None, Externs(()))(*args)
    assert_equal_arrays(interpret(program, **inputs), args, tolerance=tolerance, message=str(module))
    return str(module)


def assert_runs(program, *, tolerance=0, **inputs):
    """On the GPU of the fixture."""
    args = arguments(program, **inputs)
    tirc.compile(program, target="cuda", opt=1)(*args)
    assert_equal_arrays(interpret(program, **inputs), args, tolerance=tolerance)


def ptx_of(program, target="cuda:sm_90", **options):
    module = lower(program, target=target, **options)[0]
    return generate(
        module, module.entry(), Device.named(target), strict_float=options.get("strict_float", False)
    ).ptx


def assembled(ptx, folder, architecture="sm_90"):
    """What ptxas says of the registers and the memory that it takes."""
    ptxas = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")
    if ptxas is None:
        pytest.skip("needs ptxas, from the CUDA toolkit")
    (folder / "k.ptx").write_text(ptx)
    done = subprocess.run(
        [ptxas, f"-arch={architecture}", "-v", "k.ptx"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stderr
