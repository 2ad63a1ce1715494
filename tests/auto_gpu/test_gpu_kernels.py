"""Each kind of stage gets its kind of kernel, which gives the right values and has no race."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import tirc
from tests.auto.pipelines import padded, program, random_pipeline, stage
from tests.auto.products import convolution, einsum
from tests.auto_gpu.support import check, kernels, lowered, random_product
from tests.support import kernel
from tirc.analysis.access import is_barrier
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.errors import TircError
from tirc.ir.rewrite import map_statements
from tirc.ir.walk import statements

ROOT = Path(__file__).parents[2]
HALVES = "float16", "float16", "float32"


def softmax(rows, columns):
    return program(
        (rows, columns),
        stage("top", (rows,), "x[i, p]", (columns,), "T.float32(-99)", "T.max({}, {})"),
        stage("e", (rows, columns), "T.exp(x[i, j] - top[i])"),
        stage("total", (rows,), "e[i, p]", (columns,)),
        stage("y", (rows, columns), "e[i, j] / total[i]"),
    )


def matmul(i, j, k, dtypes=("float32",) * 3, formula="ik,kj->ij", **options):
    return einsum(formula, {"i": i, "j": j, "k": k}, dtypes, **options)


MOMENTS = kernel(
    "x: 2x256 float32, y: 2x256 float32",
    """
    s = T.sblock_alloc_buffer((2,))
    q = T.sblock_alloc_buffer((2,))
    for i0, k0 in T.grid(2, 256):
        with T.sblock("moments"):
            i, k = T.axis.remap("SR", [i0, k0])
            with T.init():
                s[i] = T.float32(0)
                q[i] = T.float32(0)
            a: T.let[T.float32] = s[i] + x[i, k]
            b: T.let[T.float32] = q[i] + x[i, k] * x[i, k]
            s[i] = a
            q[i] = b
    for i0, j0 in T.grid(2, 256):
        with T.sblock("y"):
            i, j = T.axis.remap("SS", [i0, j0])
            y[i, j] = x[i, j] * s[i] - q[i]
    """,
)
WINDOW = stage("y", (20, 30), "pad[i + p, j + q]", (3, 3))
#: The program, its number of kernels, and words of its lowered text.
KINDS = {
    "elementwise": (program((32, 64), stage("a", (32, 64), "x[i, j] + 1"), stage("y", (32, 64), "a[i, j] * x[i, j]")), 1, ", 1, 4)"),
    "window": (program((20, 30), padded("pad", "x", (20, 30), 1), WINDOW), 1, "pad_local"),
    "transpose": (program((40, 70), stage("y", (70, 40), "x[j, i]")), 1, "alloc_shared"),
    "warp to a row": (softmax(9, 40), 1, "shuffle"),
    "block to a row": (softmax(2, 700), 1, "shuffle"),
    "two sums": (MOMENTS, 1, "shuffle"),
    "long sum": (program((128, 128), stage("y", (), "x[p, q]", (128, 128))), 2, "y_rf"),
    "columns": (program((256, 32), stage("y", (32,), "x[p, i]", (256,))), 2, "y_rf"),
    "matmul": (matmul(16, 24, 40, epilogue=True), 1, "async_scope"),
    "convolution": (convolution(4, 8, (4, 5), 3), 1, "alloc_shared"),
    "tensor cores": (matmul(17, 16, 130, HALVES, epilogue=True), 1, "tvm_mma_sync"),
    "a deep product": (matmul(8, 8, 1024, HALVES).replace("] = 0\n", "] = 1\n"), 2, "tvm_mma_sync"),
    "adding to the result": (re.sub(r" +with T.init.*\n.*\n", "", matmul(16, 16, 32, HALVES)), 1, "tvm_mma_sync"),
    "transposed operands": (matmul(16, 32, 32, HALVES, "ki,jk->ij"), 1, "col_major"),
}  # fmt: skip


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_of_kernel(name):
    text, count, words = KINDS[name]
    module = lowered(text)
    assert len(kernels(module)) == count
    assert words in str(module)
    check(text, module, tolerance=1e-6)


@pytest.mark.parametrize("name", ["transpose", "block to a row", "matmul", "tensor cores"])
def test_a_deleted_barrier_is_found_or_was_not_needed(name):
    text = KINDS[name][0]
    module, found = lowered(text), 0
    func = module.entry()
    for barrier in filter(is_barrier, statements(func.body)):
        body = map_statements(func.body, lambda it, gone=barrier: () if it is gone else (it,))
        try:
            check(text, replace(module, functions=(replace(func, body=body),)), tolerance=1e-6)
        except TircError as error:
            assert error.diagnostic.message.startswith("a race")
            found += 1
    assert found


@pytest.mark.parametrize("seed", range(12))
def test_random_pipelines(seed):
    text, sizes = random_pipeline(seed)
    check(text, lowered(text, [1, 132][seed % 2]), sizes)


@pytest.mark.parametrize("seed", range(6))
def test_random_contractions(seed):
    text, sizes = random_product(seed)
    check(text, lowered(text, [1, 132][seed % 2]), sizes)


def test_a_float16_sum_keeps_its_order_and_says_so():
    compilation = Compilation(Options(opt=2, target="cuda"))
    text = matmul(16, 16, 32, ("float16",) * 3)
    module = compilation.lower(tirc.parse(text))
    assert "tvm_mma_sync" not in str(module)
    assert any("does not use tensor cores" in it.message for it in compilation.context.remarks)
    check(text, module)


@pytest.mark.parametrize(
    "text", [matmul(16, 16, 32, HALVES), program((2, 99), stage("y", (2,), "x[i, p]", (99,)))]
)
def test_strict_float_keeps_the_order_of_sums(text):
    assert not re.search("shuffle|mma_sync", str(lowered(text, strict_float=True)))


def test_bfloat16_takes_tensor_cores_only_where_they_have_it():
    text = matmul(16, 16, 16, ("bfloat16", "bfloat16", "float32"))
    found = ["tvm_mma_sync" in str(tirc.lower(text, opt=2, target=f"cuda:sm_{it}")) for it in (75, 80)]
    assert found == [False, True]


def test_a_scan_gets_a_thread_for_each_row():
    body = """
    for j0, i0 in T.grid(7, 64):
        with T.sblock("scan"):
            j, i = T.axis.remap("SS", [j0, i0])
            x[i, j + 1] = x[i, j] + x[i, j + 1]
    """
    text = kernel("x: 64x8", body)
    module = lowered(text)
    assert [it.extent for it in kernels(module)[0].threads] == [64]
    check(text, module)


def test_symbolic_rows_are_not_limited_by_the_grid():
    text = program(("m", "n"), stage("y", ("m", "n"), "x[i, j] + 1"))
    module = lowered(text)
    assert [loop.thread for loop in kernels(module)[0].grid] == ["blockIdx.x"]
    for m, n in (3, 300), (0, 5), (5, 0):
        check(text, module, {"m": m, "n": n})


@pytest.mark.parametrize("name", ["window", "two sums", "convolution", "tensor cores"])
def test_the_emitted_schedule_replays(name):
    compilation = Compilation(Options(opt=2, target="cuda"))
    text = KINDS[name][0]
    module = compilation.lower(tirc.parse(text))
    assert str(tirc.lower(text, schedule=compilation.schedule_text(), target="cuda")) == str(module)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
def test_the_large_matmul_fits_the_registers(tmp_path):
    ptx = tmp_path / "matmul.ptx"
    tirc.build(ROOT / "examples/matmul_f16.tir", ptx, target="cuda:sm_90")
    assert "wmma.mma" in ptx.read_text() and "cp.async.cg" in ptx.read_text()
    command = ["ptxas", "-v", "-arch=sm_90", ptx, "-o", tmp_path / "matmul.cubin"]
    assert (
        " 0 bytes spill stores" in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )


@pytest.mark.parametrize(
    ("body", "is_spread"),
    [
        ("for i, j in T.grid(n, 40):\n    B[i, j] = A[i, j] + 1", True),
        ("for j, i in T.grid(40, n):\n    if i > 0:\n        B[i, j] = B[i - 1, j] + A[i, j]", True),
        ("for j in range(1, 40):\n    for i in range(n):\n        B[i, j] = A[i, j - 1]", True),
        ("for j in range(39):\n    B[0, j + 1] = B[0, j] + A[0, j]", False),
        ("for j in range(40):\n    if A[0, j] == 3:\n        break\n    B[0, j] = 7", False),
    ],
)
def test_loops_without_blocks_get_threads_where_they_are_independent(body, is_spread):
    text = kernel("A: nx40, B: nx40", body)
    module = lowered(text)
    assert any(it.extent > 1 for it in kernels(module)[0].threads) == is_spread
    check(text, module, {"n": 5})
