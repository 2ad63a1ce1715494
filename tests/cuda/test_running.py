"""Running on a GPU: the emitted code, the launches, the arrays and the errors. See conftest.py."""

from pathlib import Path
from textwrap import indent
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import tirc
from tests.cuda.cases import CASES, product, small_integers
from tests.cuda.support import assert_runs, gpu_kernel
from tests.support import arguments, assert_equal_arrays
from tirc.backend.cuda.arrays import DeviceArray
from tirc.backend.cuda.driver import current_gpu
from tirc.backend.cuda.host import Launch
from tirc.backend.inputs import random_arguments
from tirc.backend.models import signature
from tirc.cli.app import invoke
from tirc.errors import TircError
from tirc.ir.intrinsics import FLOAT_MATH

PROGRAMS = Path(__file__).with_name("programs")
EXAMPLES = Path(__file__).parents[2] / "examples"
DOUBLING = gpu_kernel(
    "A: n float32, B: n float32",
    """
    for b in along_bx(n // 4):
        for v in T.vectorized(4):
            B[b * 4 + v] = A[b * 4 + v] * 2
    """,
)


def assert_as_on_a_cpu(program, *, schedule=None, tolerance=0, given=None):
    expected, actual = (arguments(program, given=given) for _ in range(2))
    tirc.compile(program, schedule=schedule, opt=0, threads=1)(*expected)
    tirc.compile(program, schedule=schedule, target="cuda")(*actual)
    assert_equal_arrays(expected, actual, tolerance=tolerance)


def assert_sample_runs(name):
    program, schedule = (PROGRAMS / f"{name}.tir").read_text(), PROGRAMS / f"{name}.sched"
    given = small_integers(program) if schedule.exists() else None
    assert_as_on_a_cpu(
        program, schedule=schedule if given else None, tolerance=0 if given else 1e-4, given=given
    )


@pytest.mark.parametrize("name", sorted(it.stem for it in PROGRAMS.glob("*.tir")))
def test_scheduled_programs_on_hardware(hardware, name):
    assert_sample_runs(name)


@pytest.mark.parametrize("name", ["depthwise", "softmax", "tensorize_wmma_conv"])
def test_scheduled_programs_emulated(driver, name):
    assert_sample_runs(name)


@pytest.mark.parametrize("name", CASES)
def test_each_way_through_the_lowering(gpu, name):
    assert_runs(CASES[name].program, sizes=CASES[name].sizes)


@pytest.mark.parametrize(
    ("operand", "total", "layouts"),
    [
        ("float16", "float16", ("row_major", "col_major")),
        ("float16", "float32", ("col_major", "row_major")),
        ("bfloat16", "float32", ("row_major", "row_major")),
        ("int8", "int32", ("col_major", "col_major")),
        ("uint8", "int32", ("row_major", "col_major")),
    ],
)
def test_tensor_cores(gpu, operand, total, layouts):
    program = product(operand, total, layouts)
    assert "wmma.mma" in tirc.compile(program, target="cuda").program.ptx
    assert_runs(program, given=small_integers(program))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_floats_on_hardware_are_those_of_a_cpu(hardware, dtype):
    """Exactly where IEEE 754 says, and else within the 4 ulp of each."""
    operands = ["A[i]", "A[(i + i // 16) % 256]", "A[i // 2]"]
    exact = [
        "{0} * {1} + {2}",
        "{0} / {1}",
        "T.sqrt({0})",
        "T.max({0}, {1})",
        "T.min({0}, {1})",
        "T.fma({0}, {1}, {2})",
    ]
    exact = [it.format(*operands) for it in (*exact, 'T.Cast("int8", {0})', 'T.Cast("uint32", {0})')]
    close = [f"T.{name}({', '.join(operands[:count])})" for name, count in FLOAT_MATH.items()]
    for calls, ulps in (exact, 0), (close, 8):
        body = "for i in along_x(256):" + "".join(f"\n    B[{at}, i] = {it}" for at, it in enumerate(calls))
        program = gpu_kernel(f"A: 256 {dtype}, B: {len(calls)}x256 {dtype}", body)
        values, expected = arguments(program)
        limits = ml_dtypes.finfo(values.dtype)
        values[:9] = [np.nan, np.inf, -np.inf, 0.0, -0.0, limits.smallest_subnormal, limits.max, 1.0, -300.0]
        actual = expected.copy()
        tirc.compile(program, opt=1)(values, expected)
        tirc.compile(program, target="cuda")(values, actual)
        tolerances = {"rtol": ulps * float(limits.eps), "atol": ulps * float(limits.smallest_subnormal)}
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), **tolerances)


def test_scalars_of_each_type_arrive(gpu):
    types = ["bool", "int8", "uint16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    params = ", ".join(f"x{at}: T.{it}" for at, it in enumerate(types))
    body = "\n".join(f'A[{at}] = T.Cast("float64", x{at})' for at in range(len(types)))
    values, seen = [True, -5, 65535, -(2**31), -(2**40), 0.5, -3.0, 1.25, 1e300], np.zeros(len(types))
    tirc.compile(gpu_kernel(f"A: 9 float64, {params}", body), target="cuda")(seen, *values)
    assert seen.tolist() == values


def test_a_failed_check_gives_its_line_and_leaves_the_kernel_usable(gpu):
    body = """
        S = T.alloc_shared((64,), "int32")
        for t in along_x(64):
            S[t] = A[at[t]]
        for t in along_x(64):
            B[t] = 100 // S[63 - t]
    """
    run = tirc.compile(gpu_kernel("A: 8, at: 64, B: 64", body), target="cuda")
    values, places, result = np.arange(8, dtype=np.int32), np.full(64, 4, np.int32), np.zeros(64, np.int32)
    for place, line, message in (8, 5, "A is out of bounds"), (0, 7, "division by zero"):
        with pytest.raises(TircError, match=message) as raised:
            run(values, np.full_like(places, place), result)
        assert raised.value.diagnostic.span.line == line
    run(values, places, result)
    assert (result == 25).all()


def test_device_arrays_are_used_where_they_lie(gpu):
    run, values = tirc.compile(DOUBLING, target="cuda"), np.arange(12, dtype=np.float32)
    source, target = DeviceArray.of(gpu, values), DeviceArray.of(gpu, np.zeros_like(values))
    run(source, target)
    np.testing.assert_array_equal(target.numpy(), values * 2)
    with pytest.raises(TircError, match="B is written, and its array overlaps that of A"):
        run(source, source)

    def from_second(array):
        own = array.__cuda_array_interface__
        return SimpleNamespace(
            __cuda_array_interface__={**own, "shape": (8,), "data": (own["data"][0] + 4, False)}
        )

    run(from_second(target), from_second(source))  # neither is aligned for the vectors
    np.testing.assert_array_equal(source.numpy(), [0, *values[1:9] * 4, *values[9:]])


def test_pytorch_tensors_on_hardware(hardware):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    source, target = torch.arange(4096.0, device="cuda"), torch.zeros(4096, device="cuda")
    tirc.compile(DOUBLING, target="cuda")(source, target)
    assert torch.equal(target, source * 2)


def test_only_the_elements_of_a_strided_array_come_back(gpu):
    params = ", ".join(f'{it}: T.Buffer((8,), "int32", strides=(2,))' for it in "AB")
    program = f"@T.prim_func\ndef main({params}):\n    for i in T.parallel(8):\n        A[i] = 1\n        B[i] = 2\n"
    both = np.zeros(16, np.int32)
    tirc.compile(program, target="cuda")(both[::2], both[1::2])
    assert both.tolist() == [1, 2] * 8


def test_a_second_call_only_launches(driver):
    run = tirc.compile(DOUBLING, target="cuda")
    args = [DeviceArray.of(current_gpu(), np.ones(8, np.float32)) for _ in range(2)]
    run(*args)
    driver.calls.clear()
    run(*args)
    assert (
        not any("Mem" in it or "Pointer" in it for it in driver.calls)
        and driver.calls.count("cuLaunchKernel") == 1
    )
    del run, args
    assert driver.blocks == {}


def test_a_graph_keeps_its_constants_and_results_on_the_device(gpu):
    module = tirc.parse(EXAMPLES / "residual.tir")
    x, *weights = random_arguments(module, entry := signature(module.main()), {}, {"batch": 3}, 0)
    constants = {param.name: it for param, it in zip(entry.params[1:], weights, strict=True)}
    model, expected = (
        tirc.compile(module, target="cuda", constants=constants),
        tirc.compile(module, opt=0)(x, *weights),
    )
    np.testing.assert_allclose(model(x), expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(model(DeviceArray.of(gpu, x[:2])).numpy(), expected[:2], rtol=1e-4, atol=1e-4)


def test_a_graph_with_an_extern_call_is_refused(driver):
    call = 'y = R.call_dps_packed("npu", (x,), out_ty=R.Tensor((4,), "int32"))'
    graph = f'@R.function\ndef main(x: R.Tensor((4,), "int32")):\n    {call}\n    return y\n'
    with pytest.raises(TircError, match="npu is a C function, which a GPU cannot call"):
        tirc.compile(f"@I.ir_module\nclass Module:\n{indent(graph, '    ')}", target="cuda")


def test_the_commands_run_and_time(gpu, capsys):
    assert invoke(["run", str(PROGRAMS / "norm.tir"), "--target", "cuda"]) == 0
    assert "compute" in capsys.readouterr().out
    assert (
        invoke(
            [
                "bench",
                str(EXAMPLES / "residual.tir"),
                "--size",
                "batch=2",
                "--target",
                "cuda",
                "--seconds",
                "0",
            ]
        )
        == 0
    )
    assert "GB/s" in capsys.readouterr().out


def test_what_is_missing_is_named(driver, monkeypatch):
    def refused(message, target="cuda"):
        with pytest.raises(TircError, match=message):
            tirc.compile(DOUBLING, target=target)

    def failing(error):
        def fail(_):
            raise error

        return fail

    driver.attributes = (8, 6, 99 << 10)
    assert ".target sm_86" in tirc.compile(DOUBLING, target="cuda").program.ptx
    refused("cuda:sm_90 cannot run on Emulated GPU, which is sm_86", "cuda:sm_90")
    driver.memory = 16
    with pytest.raises(TircError, match="not enough memory on the GPU"):
        tirc.compile(DOUBLING, target="cuda")(np.zeros(8, np.float32), np.zeros(8, np.float32))
    driver.cuModuleLoadData = failing(RuntimeError('Function "cuModuleLoadData" not found'))
    refused("too old for cuda-bindings' cuModuleLoadData")
    driver.has_device = False
    refused("the NVIDIA driver finds no GPU")
    driver.cuInit = failing(RuntimeError("Failed to dlopen libcuda.so.1"))
    refused("no NVIDIA driver")
    monkeypatch.setattr("tirc.backend.cuda.driver.import_module", failing(ImportError()))
    refused("needs the package cuda-bindings")


def test_a_kernel_that_calls_a_function_with_no_checks_gets_all_its_parameters(driver, monkeypatch):
    text = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def double(X: T.Buffer((4,), "int32")):
        X[0] = X[1] * 2

    @T.prim_func
    def main(A: T.Buffer((4,), "int32")):
        A[1] = A[2] + 1
        Module.double(A)
"""
    counts, start = [], Launch.start

    def counting(launch, gpu):
        counts.append((len(launch.params) // 2, len(launch.entry.params) + launch.entry.may_fail))
        assert counts[-1][0] == counts[-1][1]
        start(launch, gpu)

    monkeypatch.setattr(Launch, "start", counting)
    assert_runs(text)
    assert counts == [(2, 2)]
