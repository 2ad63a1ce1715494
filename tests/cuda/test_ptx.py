"""What the PTX holds, and that ptxas takes it."""

import re
from pathlib import Path

import pytest

from tests.cuda.cases import CASES, product
from tests.cuda.support import assembled, gpu_kernel, ptx_of
from tirc.cli.app import invoke
from tirc.errors import TircError
from tirc.ir.intrinsics import FLOAT_MATH
from tirc.passes.gpu.device import NAMES, Device

PROGRAMS = Path(__file__).with_name("programs")
EXAMPLES = Path(__file__).parents[2] / "examples"
#: Instructions that approximate or flush, and those that ptxas may fuse since they name no rounding.
LOOSE = re.compile(r"^\t(\S*(?:approx|ftz|div\.full)\S*|(?:add|sub|mul)\.b?f\d+\S*)", re.M)


def built(tmp_path, *args, target="cuda:sm_90"):
    assert invoke(["build", *map(str, args), "--target", target, "-o", str(tmp_path / "out.ptx")]) == 0
    return (tmp_path / "out.ptx").read_text("ascii")


@pytest.mark.parametrize("name", ["matmul", "softmax", "padded_tile_strided", "tensorize_wmma_conv"])
def test_tiles_and_fragments_stay_in_registers(name, tmp_path):
    schedule = PROGRAMS / f"{name}.sched"
    ptx = built(tmp_path, PROGRAMS / f"{name}.tir", *(["-s", schedule] if schedule.exists() else []))
    assert ("wmma.mma" in ptx) == ("wmma" in name) and ("shfl.sync" in ptx) == (name == "softmax")
    assert not LOOSE.search(ptx) and "ld.global.nc" in ptx and ".reqntid" in ptx
    assert "0 bytes stack frame" in assembled(ptx, tmp_path)


@pytest.mark.parametrize("target", NAMES[1:])
def test_each_device_gets_ptx_of_its_own(target, tmp_path):
    ptx, architecture = ptx_of(product("float16", "float32"), target), target.partition(":")[2]
    assert f".target {architecture}\n" in ptx and "wmma.mma" in ptx
    if Device.named(target).capability <= 90:  # every toolkit since 11.8 knows these
        assembled(ptx, tmp_path, architecture)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_math_calls_no_library_and_stays_ieee(dtype, tmp_path):
    calls = [
        f"T.{name}({', '.join(['A[t]', 'A[t + 1]', 'A[t + 2]'][:count])})"
        for name, count in FLOAT_MATH.items()
    ]
    calls = calls if dtype == "float32" else calls[::5]
    calls += ["A[t] * A[t + 1] + A[t + 2]", "A[t] / A[t + 1]", "T.max(A[t], A[t + 1])"]
    body = "for t in along_x(32):" + "".join(f"\n    B[{at}, t] = {call}" for at, call in enumerate(calls))
    ptx = ptx_of(gpu_kernel(f"A: 34 {dtype}, B: {len(calls)}x32 {dtype}", body))
    assert LOOSE.findall(ptx) == [] and ".extern" not in ptx
    assembled(ptx, tmp_path)


def test_only_a_licensed_sum_is_fused():
    body = "for t in along_x(32):\n    for k in {}(8):\n        B[t] = B[t] + A[k, t] * A[k, t]"
    plain, licensed = (
        gpu_kernel("A: 8x32 float32, B: 32 float32", body.format(it)) for it in ("range", "sum_range")
    )
    assert "fma" in ptx_of(licensed)
    assert "fma" not in ptx_of(plain) + ptx_of(licensed, strict_float=True)


def test_an_access_is_as_wide_as_its_alignment_is_proved():
    body = "for t in along_x(32):\n    for v in T.vectorized(4):\n        B[t * 4 + v] = A[t * 4 + v + {}]"
    aligned, shifted = (ptx_of(gpu_kernel("A: 132, B: 128", body.format(it))) for it in (4, 1))
    assert re.search(r"ld\.global\.nc\.v(4\.b32|2\.b64)", aligned) and "mul.lo.s64" not in aligned
    assert not re.search(r"ld\.global\.nc\.v(4\.b32|2\.b64)", shifted)


def test_a_copy_is_asynchronous_only_if_nothing_meets_it_before_a_barrier():
    body = """
        S = T.alloc_shared((32,), "int32")
        for t in along_x(32):
            with T.attr(0, "async_scope", 1):
                S[t] = A[t]
            {}
            barrier()
            B[t] = B[t] + S[31 - t]
    """
    late, early = (gpu_kernel("A: 32, B: 32", body.format(it)) for it in ("B[t] = 1", "B[t] = S[t]"))
    assert "cp.async.ca" in ptx_of(late) and "cp.async.wait_all" in ptx_of(late)
    assert "cp.async" not in ptx_of(early) + ptx_of(late, "cuda:sm_75")


def test_a_wmma_call_is_not_copied_into_the_branches_around_it():
    """Lanes that made it at different places would not make it together."""
    body = """
        for w in along_y(1):
            c = T.alloc_buffer((256,), "float32", scope="wmma.accumulator")
            T.tvm_fill_fragment(c.data, 16, 16, 16, 0, 1)
            for t in along_x(5):
                D[t] = 1
            T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, C.access_ptr("w"), 16, "row_major")
            for t in along_x(5):
                E[t] = 2
    """
    assert ptx_of(gpu_kernel("C: 16x16 float32, D: 5, E: 5", body)).count("wmma.store") == 1


def test_more_parameters_than_a_launch_takes_are_refused():
    params = ", ".join(f"x{at}: T.int64" for at in range(511))
    body = "for t in along_x(2):" + "".join(f"\n    A[{at}, t] = x{at}" for at in range(511))
    with pytest.raises(TircError, match="needs 512 arguments, but a launch takes 511"):
        ptx_of(gpu_kernel(f"A: 511x2 int64, {params}", body))


def test_the_file_says_how_to_launch_it_in_plain_text(tmp_path):
    body = 'for b in along_bx(n):\n    for t in along_x(8):\n        assert größe[b, t] > 0, "é\\n}"\n        größe[b, t] = k'
    (source := tmp_path / "k.tir").write_text(gpu_kernel("größe: nx8, k: T.int16", body), "utf-8")
    ptx = built(tmp_path, source)
    assert r"// main_kernel(int32* gr\xf6\xdfe, int16 k, int64 n, int32* status)" in ptx
    assert "//     block (8, 1, 1), dynamic shared memory 0 bytes" in ptx
    assert '"main_kernel", n, 1, 1, ' in ptx and "//     1: line 6: assertion failed" in ptx
    assert ptx == built(tmp_path, source)
    assembled(ptx, tmp_path)


def test_a_graph_and_a_large_tile_build(tmp_path):
    assert assembled(built(tmp_path, EXAMPLES / "residual.tir"), tmp_path).count("entry function") > 1
    large = ptx_of(CASES["more shared memory than a kernel can declare"].program)
    assert ".extern .shared" in large and "smem" not in assembled(large, tmp_path)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--target", "cuda:sm_91", "-o", "k.ptx"], 1, "cuda:sm_90"),
        (["--target", "cuda", "-o", "k.so"], 2, "end its name with .ptx"),
        (["--target", "cuda", "-o", "k.ptx", "--header", "k.h"], 2, "--header is for a CPU"),
    ],
)
def test_a_wrong_request_is_explained(flags, status, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert invoke(["build", str(PROGRAMS / "norm.tir"), *flags]) == status
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_loops_over_an_array_too_large_for_registers_stay_loops():
    body = """
    for t in along_x(8):
        L = T.alloc_local((40, 50))
        for i, j in T.grid(40, 50):
            L[i, j] = A[t, i * 50 + j] + 1
        for i, j in T.grid(40, 50):
            B[t, i * 50 + j] = L[39 - i, 49 - j] * L[i, j]
    """
    assert ptx_of(gpu_kernel("A: 8x2000 float32, B: 8x2000 float32", body)).count("ld.global") < 500
