"""The intrinsics that ship with tirc, the calls that they are written with, and `tirc intrinsics`."""

import numpy as np
import pytest

import tirc
from tests.support import arguments, assert_equal_arrays, assert_round_trips, interpret, kernel, run_native
from tests.tensorize.support import EXAMPLES, KERNELS, NPU, automatic, einsum, mismatch, tensorized, tile
from tirc.backend.llvm import Target
from tirc.backend.llvm.program import generate
from tirc.backend.llvm.target import Caches
from tirc.backend.llvm.unit import Options
from tirc.backend.shim import Externs
from tirc.driver.conformance import first_fault
from tirc.errors import Source, TircError
from tirc.schedule.intrinsics.library import Library

HALF = ("float16",) * 3


@pytest.mark.parametrize("name", Library().names)
def test_each_implementation_does_what_it_describes(name):
    assert first_fault(Library().find(name), Externs(), trials=3, seed=1) is None


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (lambda a, sa, b, sb, c, sc: KERNELS["npu_gemm"](a, 8, b, sb, c, sc), "with sa="),
        (lambda a, sa, b, sb, c, sc: KERNELS["npu_gemm"](np.maximum(a, -127), sa, b, sb, c, sc), "differs from its description"),
        (lambda a, sa, b, sb, c, sc: KERNELS["npu_gemm"](a, sa, b, sb, c, sc) or (sc > 8 and tile(c, (9,), (1,))[8:].fill(0)) or 0, "writes outside C"),
    ],
    ids=["stride", "extreme", "stray"],
)  # fmt: skip
def test_a_wrong_kernel_is_caught(fault, expected):
    gemm = Library([Source("npu.tir", NPU)]).find("npu_gemm")
    assert first_fault(gemm, Externs(KERNELS), 10, 0) is None
    assert expected in str(first_fault(gemm, Externs({"npu_gemm": fault}), 10, 0))


# Dot products


def dots(a, b, lanes):
    call = f'T.call_pure_extern("int32x{lanes}", "tirc.dot4", C[0:{lanes}], A[0:{lanes}], B[0:{lanes}])'
    return kernel(f"A: {lanes} {a}, B: {lanes} {b}, C: {lanes}", f"C[0:{lanes}] = {call}")


@pytest.mark.parametrize("target", ["host", "avx2", "x86-64"])
@pytest.mark.parametrize(("a", "b", "lanes"), [("uint32", "int32", 16), ("int32", "uint32", 3), ("int32", "int32", 8), ("uint32", "uint32", 4)])  # fmt: skip
def test_dot_products_are_exact_on_every_target(target, a, b, lanes):
    try:
        Target.named(target).require_runnable()
    except TircError:
        pytest.skip(f"this machine cannot run {target}")
    parts = [np.random.default_rng(seed).choice(np.array([0, 1, 127, 128, 255], "uint8"), 4 * lanes) for seed in (1, 2)]  # fmt: skip
    args = arguments(dots(a, b, lanes), given={"A": parts[0].view(a), "B": parts[1].view(b)})
    x, y = (
        part.view(dtype.replace("32", "8")).astype("int32") for part, dtype in zip(parts, (a, b), strict=True)
    )
    expected = args[2] + (x * y).reshape(lanes, 4).sum(axis=1)
    assert (interpret(dots(a, b, lanes), given={"A": args[0], "B": args[1]})[2] == expected).all()
    tirc.compile(dots(a, b, lanes), target=target)(*args)
    assert (args[2] == expected).all()


ARM = Target("arm", "aarch64-unknown-linux-gnu", "generic", frozenset({"neon", "dotprod"}), Caches())


@pytest.mark.parametrize(
    ("name", "dtypes", "target", "instruction"),
    [
        ("dot_16x4_vnni", ("uint8", "int8", "int32"), Target.named("cascadelake"), "vpdpbusd.512"),
        ("dot_8x4_avx2", ("uint8", "int8", "int32"), Target.named("avx2"), "avx2.pmadd.wd"),
        ("dot_4x4_i8i8s32_sdot", ("int8", "int8", "int32"), ARM, "neon.sdot.v4i32.v16i8"),
        ("dot_4x4_u8u8u32_udot", ("uint8", "uint8", "uint32"), ARM, "neon.udot.v4i32.v16i8"),
    ],
)
def test_a_dot_product_becomes_the_instruction(name, dtypes, target, instruction):
    program = einsum({"i": 3, "j": 16, "k": 8}, "i, j", "i, k", "k, j", dtypes=dtypes)
    lowered = tirc.parse(str(tirc.lower(automatic(program, use=(name,))[0])))
    assert instruction in str(generate(lowered, None, Options(target, 1, False, 1, None)).unit.module)
    assert_equal_arrays(interpret(program), run_native(lowered))


# wmma

STAGED = """
i, j, k = sch.get_loops("C")
io, ii = sch.split(i, [None, 16])
jo, ji = sch.split(j, [None, 16])
ko, ki = sch.split(k, [None, 16])
sch.reorder(io, jo, ko, ii, ji, ki)
sch.cache_read("C", 1, "shared")
a = sch.cache_read("C", 0, "wmma.matrix_a")
b = sch.cache_read("C", 1, "wmma.matrix_b")
sch.cache_write("C", 0, "wmma.accumulator")
sch.compute_at(b, ko)
sch.decompose_reduction("C", ko)
"""


@pytest.mark.parametrize("load", ["", "b", "b_trans"])
@pytest.mark.parametrize("product", ["", "_trans"])
def test_any_part_may_stay_as_loops(load, product):
    program = einsum({"i": 32, "j": 16, "k": 32}, "i, j", "i, k", "j, k" if product else "k, j", dtypes=HALF)
    steps = f'{STAGED}sch.tensorize(ii, "wmma_sync_16x16x16_f16f16f16{product}")\n'
    steps += f'sch.tensorize(sch.get_loops(b)[-2], "wmma_load_16x16x16_f16_{load}_shared")' * bool(load)
    lowered = tirc.lower(tensorized(program, steps))
    assert_round_trips(lowered)
    assert ("call_intrin" in str(lowered)) == (bool(product) != (load == "b_trans"))
    assert_equal_arrays(interpret(program), run_native(str(lowered)))


def test_a_tile_must_be_a_fragment():
    program = einsum({"i": 16, "j": 16, "k": 16}, "i, j", "i + 1, k", "k, j", dtypes=HALF)
    assert "holds no fragment there" in mismatch(
        program, f'{STAGED}sch.tensorize(ii, "wmma_sync_16x16x16_f16f16f16")'
    )


def fragments(shape, body):
    return kernel("X: 16x32 float32, Y: 16x16 float32", f'F = T.alloc_buffer({shape}, "float32", scope="wmma.accumulator")\n{body}')  # fmt: skip


LOAD = 'T.tvm_load_matrix_sync(F.data, 16, 16, 16, {}, T.address_of(X[0, {}]), 32, "{}_major")\n'


@pytest.mark.parametrize(
    ("shape", "element"), [("(768,)", "F[512 + i * 16 + j]"), ("(32, 32)", "F[16 + i, j]")]
)
def test_fragments_are_numbered_tile_by_tile(shape, element):
    program = fragments(
        shape, f"{LOAD.format(2, 5, 'col')}for i, j in T.grid(16, 16):\n    Y[i, j] = {element}"
    )
    lowered = str(tirc.lower(program))
    assert "F[i * 16 + j + 512]" in lowered
    for x, y in (interpret(program), run_native(program), run_native(lowered)):
        assert (y == x[:, 5:21].T).all()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (LOAD.format(1, 0, "row"), "F is written out of bounds"),
        (LOAD.format(0, 17, "row"), "X is read out of bounds"),
        (LOAD.format(0, 0, "diagonal"), "a layout is"),
        (LOAD.format(0, 0, "row").replace("16, 16, 16", "32, 8, 16"), "only the 16x16x16"),
        (LOAD.format(0, 0, "row") + LOAD.format(0, 0, "col") + "T.tvm_mma_sync(F.data, 0, F.data, 0, F.data, 0, F.data, 0)", "both as row_major and as col_major"),
        ('for t in T.parallel(2):\n    T.tvm_fill_fragment(F.data, 16, 16, 16, 0, t)\n    T.tvm_store_matrix_sync(F.data, 16, 16, 16, 0, Y.data, 16, "row_major")', "cannot run in parallel"),
    ],
)  # fmt: skip
def test_wrong_calls_are_refused(body, expected):
    with pytest.raises(TircError, match=expected):
        tirc.lower(fragments("(256,)", body))


def test_the_convolution_example_at_a_small_size():
    program = (EXAMPLES / "wmma_conv.tir").read_text()
    for old, new in {
        "16, 14, 14, 32, 16, 3": "8, 1, 1, 8, 2, 3", "16, 14, 14, 32": "8, 1, 1, 8", "16, 14, 14, 16": "8, 1, 1, 2",
        "3, 3, 16, 32": "3, 3, 2, 8", "16, 16, 16, 16, 16, 16": "8, 3, 3, 2, 16, 16", "< 15": "< 2",
    }.items():  # fmt: skip
        program = program.replace(old, new)
    lowered = str(tirc.lower(program, schedule=EXAMPLES / "wmma_conv.sched"))
    assert_equal_arrays(run_native(program), run_native(lowered))
