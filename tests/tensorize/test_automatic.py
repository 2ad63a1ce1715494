"""The pass `tensorize`, which needs no schedule."""

import random
import re

import pytest

import tirc
from tests.schedule.support import scheduled
from tests.support import assert_equal_arrays, interpret, run_native
from tests.tensorize.support import ANY, DMA, KERNELS, NPU, PACKED, automatic, einsum, gemm_body, intrinsic
from tirc.errors import TircError
from tirc.ir import Alloc
from tirc.ir.walk import statements

HALVES = ("float16", "float16", "float32")


def matmul(m, n, k, **options):
    return einsum({"i": m, "j": n, "k": k}, "i, j", "i, k", "k, j", **options)


def test_extents_that_do_not_divide_are_padded():
    program = matmul(37, 50, 19)
    after, remarks = automatic(program, NPU)
    assert "npu_gemm" in str(after) and not remarks
    assert_equal_arrays(interpret(program), run_native(after, libs=KERNELS, opt=2))


def test_operands_that_fit_are_not_copied():
    assert "alloc_buffer" not in str(automatic(matmul(16, 8, 16), NPU)[0])


def test_a_convolution_becomes_a_matrix_product():
    sizes = {"h": 5, "w": 5, "f": 6, "r": 3, "s": 3, "c": 2}
    after, _ = automatic(einsum(sizes, "h, w, f", "h + r, w + s, c", "r, s, c, f"), NPU)
    calls = []
    interpret(after, libs={"npu_gemm": lambda *args: calls.append(1) or 0})
    assert len(calls) == 4 * 3  # 25 pixels and 18 terms


def test_symbolic_sizes():
    after, _ = automatic(matmul("N", 8, 12), NPU, sizes={"N": 11})
    assert "npu_gemm" in str(after)


def test_what_padding_could_change_is_peeled():
    floats = intrinsic("mma", [f"{name}: 4x4 float32" for name in "ABC"], "for i, j, k in T.grid(4, 4, 4):\n    C[i, j] += A[i, k] * B[k, j]")  # fmt: skip
    after, remarks = automatic(matmul(5, 4, 9, dtypes=("float32",) * 3, init=None), floats, strict_float=True)
    assert "match_buffer" in str(after) and "_pad" not in str(after), remarks


def test_elementwise_and_reduction_tiles():
    add = intrinsic(
        "add", [f"{name}: 8 int32" for name in "ABC"], "for i in range(8):\n    C[i] = A[i] + B[i]"
    )
    top = intrinsic("top", ["A: 2x4 int32", "C: 2 int32"], "for i, k in T.grid(2, 4):\n    C[i] = T.max(C[i], A[i, k])")  # fmt: skip
    for program in (
        einsum({"i": 3, "j": 10}, "i, j", "i, j", "j", dtypes=("int32",) * 3, value="{b} + {a}"),
        einsum({"i": 5, "k": 7}, "i", "i, k", dtypes=("int32",), value="T.max({a}, {c})", init="-9"),
    ):
        after, remarks = automatic(program, add + top)
        assert "match_buffer" in str(after), remarks


def test_an_intrinsic_with_an_init_takes_a_whole_reduction():
    zeroing = intrinsic("op", ["A: 4x8 int8", "B: 8x4 int8", "C: 4x4 int32"], f"for i, j in T.grid(4, 4):\n    C[i, j] = 0\n{gemm_body(4, 4, 8)}")  # fmt: skip
    assert "match_buffer" in str(automatic(matmul(8, 6, 7), zeroing)[0])
    assert "only some of the tiles" in automatic(matmul(8, 8, 16), zeroing)[1]


def test_each_block_gets_the_best_that_fits():
    assert "npu_gemm" in str(automatic(matmul(16, 16, 16), ANY + NPU)[0])
    assert "any_gemm" in str(automatic(matmul(4, 3, 2), NPU + ANY)[0])


@pytest.mark.parametrize("room", [192, 600, 4096])
def test_copies_stay_within_the_capacity(room):
    after, remarks = automatic(matmul(16, 16, 24), PACKED + DMA, capacity={"npu": room})
    assert '"packed_gemm"' in str(after) and str(after).count('"dma"') == 2, remarks
    lowered = tirc.lower(after, opt=0)
    held = [
        it.buffer
        for it in statements(lowered.entry().body)
        if isinstance(it, Alloc) and it.buffer.scope == "npu"
    ]
    assert sum(it.shape[0].value * it.dtype.bytes for it in held) <= room
    assert_equal_arrays(interpret(matmul(16, 16, 24)), run_native(after, libs=KERNELS))


def test_a_block_that_gets_none_is_explained():
    assert (
        "need 192 bytes of npu, which holds 100"
        in automatic(matmul(8, 8, 8), PACKED, capacity={"npu": 100})[1]
    )
    different = matmul(8, 8, 8, value="{c} - {a} * {b}")
    assert "no intrinsic computes block C" in (remarks := automatic(different, NPU)[1]) and "`-`" in remarks
    with pytest.raises(TircError, match="no intrinsic computes block C"):
        automatic(different, NPU, block=("C",))
    with pytest.raises(TircError, match="no block is called D"):
        automatic(different, NPU, block=("D",))


@pytest.mark.parametrize(("b", "layout"), [("k, j", "row_major"), ("j, k", "col_major")])
def test_wmma_loads_agree_with_the_product(b, layout):
    program = einsum({"i": 16, "j": 20, "k": 32}, "i, j", "i, k", b, dtypes=HALVES)
    after, _ = automatic(program, use=("wmma",))
    text = str(tirc.lower(after))
    assert set(re.findall(r"T\.(tvm_\w+_(?:sync|fragment)|call_intrin)", text)) == {"tvm_load_matrix_sync", "tvm_fill_fragment", "tvm_mma_sync", "tvm_store_matrix_sync"}  # fmt: skip
    assert set(re.findall(r'matrix_b\w*\.data, 16.*"(\w+_major)"', text)) == {layout}
    assert_equal_arrays(interpret(program), run_native(text))


def random_case(seed):
    """A contraction, and what to tensorize it with."""
    draw = random.Random(seed)
    intrin, use, dtypes = draw.choice([
        (NPU, (), ("int8", "int8", "int32")), (ANY, (), ("int8", "int8", "int32")), (PACKED + DMA, (), ("int8", "int8", "int32")),
        ("", ("dot_8x4_avx2",), ("uint8", "int8", "int32")), ("", ("dot_4x4_i8i8s32_sdot",), ("int8", "int8", "int32")),
    ] * 2 + [("", ("wmma",), ("int8", "int8", "int32"))])  # fmt: skip
    sizes = {name: draw.choice([1, 2, 3, 4, 5, 8, 9, 12, 16]) for name in "ijk"}
    a, b, c = ["i", "k"], ["k", "j"], ["i", "j"]
    match draw.choice(["plain", "batched", "window", "rows"]):
        case "batched":
            sizes["n"] = 2
            a, b, c = ([*it, "n"] for it in (a, b, c))
        case "window":
            sizes["r"] = draw.choice([2, 3])
            a[0], b = f"i * {draw.choice([1, 2])} + r", [*b, "r"]
        case "rows":
            sizes["h"] = draw.choice([2, 3])
            a, c = [*a, "h"], [*c, "h"]
    a, b, c, order = (draw.sample(list(it), len(it)) for it in (a, b, c, sizes))
    value = draw.choice(["{c} + {a} * {b}", "{b} * {a} + {c}", "{a} * {b} + {c}"])
    operands = map(", ".join, (c, a, b))
    program = einsum(
        sizes, *operands, dtypes=dtypes, value=value, order=order, init=draw.choice(["0", "0", "3", None])
    )
    return (
        program,
        intrin,
        use,
        {"npu": draw.choice([192, 1024, 65536])} if "npu" in intrin and intrin != NPU else {},
    )


@pytest.mark.parametrize("seed", range(20, 40))
def test_random_contractions(seed):
    program, intrin, use, capacity = random_case(seed)
    after, remarks = automatic(program, intrin, use=use, capacity=capacity)
    assert "match_buffer" in str(after), f"{program}\n{remarks}"
    assert_equal_arrays(interpret(program), interpret(str(tirc.lower(after)), libs=KERNELS), message=program)


@pytest.mark.parametrize(("first", "second"), [("vi, vk", "vj, vk"), ("vk, vi", "vk, vj")])
@pytest.mark.parametrize("intrin", [NPU, PACKED + DMA], ids=["strided", "packed"])
@pytest.mark.parametrize("size", [8, 11])
def test_one_input_may_be_both_operands(size, intrin, first, second):
    value = f'{{c}} + T.Cast("int32", A[{first}]) * T.Cast("int32", A[{second}])'
    after, remarks = automatic(matmul(size, size, size, value=value), intrin)
    assert "_gemm" in str(after), remarks


def test_a_vector_for_a_matrix_unit_gets_a_hint():
    assert "a dimension of 1" in automatic(einsum({"i": 8, "k": 8}, "i", "i, k", "k"), NPU)[1]
    assert "npu_gemm" in str(automatic(matmul(8, 1, 8), NPU)[0])


@pytest.mark.parametrize("step", ["split(j, [None, 4])", "split(k, [None, 5])", "fuse(i, j)"])
def test_loops_that_were_split_or_fused_are_tiled_afresh(step):
    program = scheduled(matmul(9, 16, 12), f'i, j, k = sch.get_loops("C")\nsch.{step}')
    after, remarks = automatic(program, NPU)
    assert "npu_gemm" in str(after), remarks
