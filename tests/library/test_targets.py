"""Code for other processors, run under qemu-user and compared with the interpreter."""

import re

import numpy as np
import pytest

import tirc
from tests.library.support import built, call, check, undefined
from tests.support import kernel
from tests.tensorize.support import automatic, einsum
from tirc.ir.intrinsics import FLOAT_MATH

FOREIGN = ["aarch64", "riscv64", "riscv64-v"]

CONVOLUTION = """
@T.prim_func
def main(X: T.Buffer((3, 9, 9), "float32"), W: T.Buffer((6, 3, 3, 3), "float32"), Y: T.Buffer((6, 9, 9), "float32")):
    Padded = T.sblock_alloc_buffer((3, 11, 11))
    for c, y, x in T.grid(3, 11, 11):
        with T.sblock("pad"):
            vc, vy, vx = T.axis.remap("SSS", [c, y, x])
            Padded[vc, vy, vx] = T.if_then_else(1 <= vy and vy < 10 and 1 <= vx and vx < 10, X[vc, vy - 1, vx - 1], T.float32(0))
    for f, y, x, c, r, s in T.grid(6, 9, 9, 3, 3, 3):
        with T.sblock("conv"):
            vf, vy, vx, vc, vr, vs = T.axis.remap("SSSRRR", [f, y, x, c, r, s])
            with T.init():
                Y[vf, vy, vx] = T.float32(0)
            Y[vf, vy, vx] += Padded[vc, vy + vr, vx + vs] * W[vf, vc, vr, vs]
"""


def assembly(folder, text, target):
    return tirc.build(text, folder / "text.s", target=target, threads=1)[0].read_text()


@pytest.mark.parametrize("target", FOREIGN)
def test_a_convolution(tmp_path, target):
    check(tmp_path, CONVOLUTION, target=target, tolerance=1e-5)


def test_a_product_on_neon_multiplies_by_element_and_keeps_its_sums_in_registers(tmp_path):
    text = einsum({"i": 96, "j": 128, "k": 64}, "i, j", "i, k", "k, j", dtypes=("float32",) * 3)
    blocks = re.split(r"^\.LBB\w+:", assembly(tmp_path, text, "aarch64"), flags=re.M)
    loop = max(blocks, key=lambda it: it.count("fmla")).partition("b.ne")[0]
    assert len(re.findall(r"fmla.*\.s\[\d\]", loop)) >= 16 and "\tst" not in loop


@pytest.mark.parametrize(
    ("a", "b", "target", "instruction"),
    [
        ("int8", "int8", "cortex-a55", "sdot"),
        ("uint8", "uint8", "cortex-a76", "udot"),
        ("int8", "uint8", "aarch64-dotprod", "sdot"),
        ("uint8", "int8", "neoverse-v1", "usdot"),
    ],
)
@pytest.mark.parametrize("rows", [1, 12])
def test_a_product_of_bytes_uses_dot_products(tmp_path, a, b, target, instruction, rows):
    text = einsum({"i": rows, "j": 19, "k": 38}, "i, j", "i, k", "j, k", dtypes=(a, b, "int32"))
    assert f"\t{instruction}\t" in assembly(tmp_path, text, target)
    check(tmp_path, text, target=target)


@pytest.mark.parametrize(
    ("name", "dtypes", "target"),
    [
        ("dot_4x4_i8i8s32_sdot", ("int8", "int8", "int32"), "aarch64-dotprod"),
        ("dot_4x4_i8i8s32_neon", ("int8", "int8", "int32"), "aarch64"),
        ("dot_4x4_u8u8u32_udot", ("uint8", "uint8", "uint32"), "aarch64-dotprod"),
        ("dot_4x4_u8u8i32_hdot", ("uint8", "uint8", "int32"), "aarch64-dotprod"),
    ],
)
def test_the_shipped_arm_intrinsics(tmp_path, name, dtypes, target):
    program = einsum({"i": 3, "j": 16, "k": 8}, "i, j", "i, k", "k, j", dtypes=dtypes)
    tensorized = str(automatic(program, use=(name,))[0])
    assert "tirc.dot4" in tensorized
    check(tmp_path, tensorized, target=target)


@pytest.mark.parametrize(("target", "dtype"), [("aarch64", "float32"), ("aarch64", "float16"), ("riscv64", "float64"), ("riscv64-v", "float32")])  # fmt: skip
def test_every_math_function(tmp_path, target, dtype):
    values = np.array([0, -0.0, 0.3, -0.9, 1, 2.5, -3.5, 7, 20.25, 1000, 1e-7, np.inf, -np.inf, np.nan, 0.5, 88], dtype)  # fmt: skip
    operands = ("X[i]", "X[15 - i]", "X[0]")
    calls = [
        f"T.{name}({', '.join(operands[:count])})" for name, count in FLOAT_MATH.items() if name != "ldexp"
    ]
    body = "".join(f"for i in T.serial(16):\n    Y[{row}, i] = {it}\n" for row, it in enumerate(calls))
    text = kernel(f"X: 16 {dtype}, Y: {len(calls)}x16 {dtype}", body)
    check(
        tmp_path, text, "--threads", 1, target=target, tolerance=5 * np.finfo(dtype).eps, given={"X": values}
    )
    assert undefined(tmp_path, "it.o", target) == set()


@pytest.mark.parametrize("target", FOREIGN[:2])
def test_threads_share_a_loop_and_report_its_first_failure(tmp_path, target):
    body = """
        for repeat in range(50):
            for i in T.parallel(100000):
                assert A[i] != -1, "marked"
                A[i] += 1
    """
    assert "up to 4 threads" in built(tmp_path, kernel("A: 100000", body), "--threads", 4, target=target)
    start = np.arange(100000, dtype="int32")
    message, after = call(tmp_path, {"A": start}, target=target)
    assert message == "success" and (after["A"] == start + 50).all()
    assert call(tmp_path, {"A": start[::-1] - 20}, target=target)[0].endswith("assertion failed: marked")


@pytest.mark.parametrize("target", ["host", *FOREIGN[:2]])
def test_extern_kernels_get_their_arguments_by_the_c_convention(tmp_path, target):
    narrow = ", ".join(
        f'T.Cast("{dtype}", A[0])' for dtype in ("int8", "uint16", "int32", "uint32", "float32")
    )
    text = kernel("A: 2 int64", f'A[1] = T.call_extern("int8", "same", {narrow})')
    built(tmp_path, text, target=target)
    (tmp_path / "k.c").write_text("""
    #include "it.h"
    int8_t same(int8_t a, uint16_t b, int32_t c, uint32_t d, float e) {
        return a == -2 && b == 65534 && c == -2 && d == 4294967294u && e > 8e9f ? -5 : 0;
    }""")
    after = call(tmp_path, {"A": np.array([2**33 - 2, 0])}, "-O2", "k.c", target=target)[1]
    assert after["A"][1] == -5
