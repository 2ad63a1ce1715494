"""The step `tensorize`: what it accepts, and what it says about the rest."""

import random
from contextlib import suppress
from unittest.mock import patch

import numpy as np
import pytest

import tirc
from tests.support import assert_equal_arrays, interpret, kernel, run_native
from tests.tensorize.support import ANY, KERNELS, NPU, einsum, gemm_body, intrinsic, mismatch, tensorized
from tirc.errors import Source, TircError
from tirc.schedule.intrinsics.library import Library

SIZES = {"i": 16, "j": 8, "k": 16}
MATMUL = einsum(SIZES, "i, j", "i, k", "k, j")


def tiling(name="npu_gemm", factors=(8, 8, 8), order="ii, ji, ki", init=True):
    return f"""
i, j, k = sch.get_loops("C")
io, ii = sch.split(i, [None, {factors[0]}])
jo, ji = sch.split(j, [None, {factors[1]}])
ko, ki = sch.split(k, [None, {factors[2]}])
sch.reorder(io, jo, ko, {order})
{'sch.decompose_reduction("C", ko)' * init}
sch.tensorize({order[:2]}, "{name}")
"""


def block(params, loops, *stores):
    """A function whose block C holds a whole nest."""
    return kernel(
        params, f'with T.sblock("C"):\n    for {loops}:\n' + "".join(f"        {it}\n" for it in stores)
    )


WHOLE = 'sch.tensorize("C", "op")'
PRODUCT = 'T.Cast("int32", {}) * T.Cast("int32", {})'


@pytest.mark.parametrize("value", ["{c} + {a} * {b}", "{b} * {a} + {c}", "{c} + {b} * {a}"])
@pytest.mark.parametrize("order", ["ii, ji, ki", "ki, ji, ii"])
def test_operands_and_loops_commute(value, order):
    after = tensorized(einsum(SIZES, "i, j", "i, k", "k, j", value=value), tiling(order=order), NPU)
    assert "npu_gemm" in str(after)


def test_native_code_calls_the_kernel():
    after = tensorized(MATMUL, tiling(), NPU)
    assert_equal_arrays(interpret(MATMUL), run_native(after, libs=KERNELS))


def test_index_width_and_symbolic_strides():
    program = einsum({"i": "N", "j": "T.int64(8)", "k": "T.int64(8)"}, "i, j", "i, k", "k, j")
    steps = 'sch.pad_einsum("C", [8, 1, 1])' + tiling()
    assert "npu_gemm" in str(tensorized(program, steps, NPU, sizes={"N": 11}))


@pytest.mark.parametrize(
    ("params", "loops", "a", "b", "c"),
    [
        ("A: 8x1x8 int8, B: 8x8x1 int8, C: 1x8x8", "u, i, j, k in T.grid(1, 8, 8, 8)", "A[i, u, k]", "B[k, j, 0]", "C[u, i, j]"),
        ("A: 8x8 int8, B: 8x8 int8, C: 8x8", "f, k in T.grid(64, 8)", "A[f // 8, k]", "B[k, f % 8]", "C[f // 8, f % 8]"),
        ("A: 8x8 int8, B: 8x8 int8, C: 8x8", "a, j, k, b in T.grid(2, 8, 8, 4)", "A[a * 4 + b, k]", "B[k, j]", "C[b + 4 * a, j]"),
        ("A: 96 int8, B: 80 int8, C: 70", "i, j, k in T.grid(8, 8, 8)", "A[i * 12 + k]", "B[k * 10 + j + 1]", "C[i * 8 + j + 3]"),
        ("A: 16x9 int8, B: 8x8 int8, C: 8x8", "i, j, k in T.grid(8, 8, 8)", "A[i * 2, k + 1]", "B[(k + 8) - 8, j]", "C[i, j]"),
        ("A: 8x8 int8, B: 8x8 int8, C: 8x8", "i, j, k in T.grid(8, 8, 8)", "A[7 - i, k]", "B[k, j]", "C[7 - i, j]"),
        ("A: 8x8 int8, C: 8x8", "i, j, k in T.grid(8, 8, 8)", "A[i, k]", "A[k, j]", "C[i, j]"),
    ],
    ids=["units", "fused", "split", "flat", "strided", "backwards", "one-input"],
)  # fmt: skip
def test_indices_match_by_meaning(params, loops, a, b, c):
    program = block(params, loops, f"{c} += {PRODUCT.format(a, b)}")
    after = tensorized(program, 'sch.tensorize("C", "npu_gemm")', NPU)
    assert_equal_arrays(interpret(program), interpret(tirc.lower(after), libs=KERNELS))


def test_outer_indices_may_overlap_or_come_from_memory():
    program = kernel(
        "A: 8x10x8 int8, B: 3x8x8 int8, At: 2, C: 8x8",
        f"""
        for h, r, i, j, k in T.grid(2, 3, 8, 8, 8):
            with T.sblock("C"):
                C[i, j] += {PRODUCT.format("A[At[h], h + r // 2 + i, k]", "B[r, k, j]")}
        """,
    )
    after = tensorized(program, 'sch.tensorize(sch.get_loops("C")[2], "npu_gemm")', NPU)
    with pytest.raises(TircError, match="A is out of bounds"):
        run_native(after, libs=KERNELS, given={"At": np.array([1, 8], "int32")})


def test_free_strides_take_any_layout():
    program = einsum({"i": 8, "j": 6, "k": 4}, "j, i", "k, i", "j, k")
    after = tensorized(program, tiling("any_gemm", (4, 3, 2)), ANY)
    assert_equal_arrays(interpret(program), run_native(after, libs=KERNELS))


def test_a_stride_that_the_kernel_is_not_told_must_be_dense():
    untold = NPU.replace("strides=(sb, 1)", 'strides=(sb, "inner")')
    assert "B has the wrong strides" in mismatch(einsum(SIZES, "i, j", "i, k", "j, k"), tiling(), untold)


def test_an_init_matches_only_an_init():
    text = mismatch(einsum({"i": 8, "j": 8, "k": 8}, "i, j", "i, k", "k, j"), tiling(init=False), NPU)
    assert "the intrinsic has no init" in text and "decompose_reduction" in text
    zeroing = intrinsic("op", ["A: 8x8 int8", "B: 8x8 int8", "C: 8x8 int32"], f"for i, j in T.grid(8, 8):\n    C[i, j] = 0\n{gemm_body(8, 8, 8)}")  # fmt: skip
    tensorized(einsum(SIZES | {"k": 8}, "i, j", "i, k", "k, j"), tiling("op", init=False), zeroing)
    assert "only some of the tiles" in mismatch(MATMUL, tiling("op", init=False), zeroing)
    assert "the intrinsic has 2 stores" in mismatch(MATMUL, tiling("op"), zeroing)
    from_one = einsum(SIZES | {"k": 8}, "i, j", "i, k", "k, j", init="1")
    assert "different things" in mismatch(from_one, tiling("op", init=False), zeroing)


@pytest.mark.parametrize(("dtype", "matches"), [("int32", True), ("float32", False)])
def test_only_exact_sums_are_bracketed_anew(dtype, matches):
    sums = intrinsic("op", [f"{name}: 4 {dtype}" for name in "ABC"], "for i in range(4):\n    C[i] = (C[i] + A[i]) + B[i]")  # fmt: skip
    params = ", ".join(f"{name}: 4 {dtype}" for name in "XYZ")
    tensorized(block(params, "i in range(4)", "Z[i] = Y[i] + (X[i] + Z[i])"), WHOLE, sums)
    regrouped = block(params, "i in range(4)", "Z[i] = Z[i] + (X[i] + Y[i])")
    if matches:
        tensorized(regrouped, WHOLE, sums)
    else:
        assert "does not match op" in mismatch(regrouped, WHOLE, sums)


def test_terms_of_a_float_sum_change_order_only_under_the_licence():
    total = intrinsic(
        "op", ["A: 2x3 float32", "C: 1 float32"], "for a, b in T.grid(2, 3):\n    C[0] += A[a, b]"
    )
    program = einsum({"b": 3, "a": 2}, "", "a, b", dtypes=("float32",), value="{c} + {a}", init=None)
    steps = 'sch.tensorize(sch.get_loops("C")[0], "op")'
    tensorized(program, steps, total, given={"A": np.ones((2, 3), "float32"), "C": np.zeros((), "float32")})
    assert "different orders" in mismatch(program, steps, total, strict_float=True)
    assert "different orders" in mismatch(program.replace('"RR"', '"SS"'), steps, total)


def test_dependent_iterations_keep_their_order():
    scan = intrinsic("op", ["C: 4x5 int32"], "for i, j in T.grid(3, 4):\n    C[i + 1, j] = C[i, j + 1]")
    tensorized(block("Z: 5x6", "a, b in T.grid(3, 4)", "Z[a + 2, b] = Z[a + 1, b + 1]"), WHOLE, scan)
    assert "depends on another" in mismatch(block("Z: 4x5", "b, a in T.grid(4, 3)", "Z[a + 1, b] = Z[a, b + 1]"), WHOLE, scan)  # fmt: skip
    assert "not indexed as" in mismatch(block("Z: 4x5", "a, b in T.grid(3, 4)", "Z[a + 1, b] = Z[a, b]"), WHOLE, scan)  # fmt: skip


def test_scalars_lets_and_loop_values():
    scaled = intrinsic("op", ["A: 4 int32", "s: scalar int32", "C: 4 int32"], "for i in range(4):\n    C[i] = A[i] * s + i")  # fmt: skip
    program = block("X: 6, S: 1, Z: 4", "t in range(2, 6)", "x = X[t]", "Z[t - 2] = (t - 2) + S[0] * x")
    tensorized(program, WHOLE, scaled)
    assert "different things" in mismatch(program.replace("(t - 2) +", "t +"), WHOLE, scaled)
    assert "takes once" in mismatch(program.replace("S[0]", "Z[0]"), WHOLE, scaled)


def test_operands_do_not_alias_the_output():
    add = intrinsic(
        "op", [f"{name}: 4 int32" for name in "ABC"], "for i in range(4):\n    C[i] = A[i] + B[i]"
    )
    tensorized(block("X: 4, Z: 8", "i in range(4)", "Z[i] = X[i] + Z[i + 4]"), WHOLE, add)
    for shift in (0, 3):
        assert "may overlap the output" in mismatch(block("X: 4, Z: 8", "i in range(4)", f"Z[i] = X[i] + Z[i + {shift}]"), WHOLE, add)  # fmt: skip


@pytest.mark.parametrize(
    ("program", "steps", "intrin", "expected"),
    [
        (MATMUL.replace("] + T", "] - T"), tiling(), NPU, ["<text>:8:25: note: the block has `-`", "intrin.tir:7:25: note: where the intrinsic has `+`"]),
        (MATMUL, tiling(factors=(16, 8, 8)), NPU, ["has 16 iterations along i_1", "intrin.tir:4:", "split loop i_1 with the factors [None, 8]"]),
        (einsum(SIZES | {"i": 12}, "i, j", "i, k", "k, j"), tiling(), NPU, ["only a part of the tile runs", "pad_einsum"]),
        (einsum(SIZES, "i, j", "i, k", "j, k"), tiling(), NPU, ["B has the stride 16", "intrin.tir:14:5: note: dimension 1", "transform_layout"]),
        (einsum(SIZES, "i, j", "i, k", "k, j", dtypes=("uint8", "int8", "int32")), tiling(), NPU, ["A holds uint8", "holds int8"]),
        (einsum(SIZES, "i, j", "i + k", "k, j"), tiling(), NPU, ["does not map one to one"]),
        (MATMUL, tiling(), NPU.replace('(8, 8), "int32"', '(8, 8), "int32", scope="acc"'), ["C is in global", "is in acc", "cache_write"]),
        (einsum(SIZES, "i, j", "i, k + 1", "k, j"), tiling(), NPU.replace("offset_factor=1", "offset_factor=8"), ["A has the wrong offset", "a multiple of 8"]),
        (MATMUL, tiling(), NPU.replace("offset_factor=1", "offset_factor=1, align=128"), ["aligned to 64 bytes", "needs 128"]),
        (MATMUL, tiling().replace("tensorize(ii", "tensorize(ji"), NPU, ["lacks a loop", "further out"]),
        (MATMUL, tiling("npu_gem"), NPU, ["did you mean npu_gemm?"]),
    ],
    ids=["operator", "extent", "guard", "stride", "type", "overlap", "scope", "offset", "align", "loop", "name"],
)  # fmt: skip
def test_a_mismatch_says_where_and_what_to_do(program, steps, intrin, expected):
    text = mismatch(program, steps, intrin)
    assert [it for it in expected if it not in text] == [], text


def test_shrinking_keeps_a_tile_aligned():
    copy = intrinsic(
        "op", ["A: 4 int32 offset_factor=4", "C: 4 int32"], "for i in range(4):\n    C[i] = A[i]"
    )
    program = kernel(
        "X: 16, Z: 5",
        """
        Held = T.alloc_buffer((16,), "int32")
        for i in range(3, 8):
            Held[i] = X[i]
        Z[4] = Held[3]
        with T.sblock("C"):
            for i in range(4):
                Z[i] = Held[i + 4]
        """,
    )
    assert "Z[i] = Held[i + 4]" in str(tirc.lower(tensorized(program, WHOLE, copy)))
    unaligned = copy.replace("offset_factor=4", "offset_factor=1")
    assert "Z[i] = Held[i + 1]" in str(tirc.lower(tensorized(program, WHOLE, unaligned)))


def test_simulation_needs_no_kernel():
    assert "npu_gemm" not in str(tensorized(MATMUL, tiling(), NPU, simulate=True))
    called = tensorized(MATMUL, tiling(), NPU)
    for program in (called, tirc.lower(called)):
        simulated = tirc.lower(program, intrin=NPU, simulate=True)
        assert_equal_arrays(interpret(MATMUL), run_native(simulated))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (NPU.replace("npu_gemm_impl", "other"), "intrin.tir:3:5: error: the intrinsic npu_gemm has no implementation"),
        (NPU.replace("npu_gemm_desc", "other"), "has no description"),
        (NPU.replace('(b, (8, 8), "int8"', '(b, (8, 4), "int8"'), "intrin.tir:14:5: error: npu_gemm_impl takes B as int8[8, 4]"),
        (NPU.replace("c: T.handle", "c: T.handle, n: T.int32"), "has 4 parameters"),
        (NPU.replace("T.call_extern", "T.call_llvm_pure_intrin"), "an intrinsic of one target"),
        (MATMUL, "defines no intrinsic"),
    ],
    ids=["no-impl", "no-desc", "shape", "count", "llvm", "none"],
)  # fmt: skip
def test_a_wrong_file_is_an_error_in_it(text, expected):
    with pytest.raises(TircError) as caught:
        Library([Source("intrin.tir", text)])
    assert expected in str(caught.value) and caught.value.diagnostic.span.source.name == "intrin.tir"


def random_tile(seed):
    """A description and a program that are alike but for a few random changes."""
    draw = random.Random(seed)
    indices = ["i", "j", "k", "i + 1", "j + k", "i * 2 + k", "2 - j", "0", "1", "i + j"]
    uses = [[draw.choice("ACC" if n else "C"), *draw.choices(indices, [5, 5, 3, 1, 1, 1, 1, 1, 1, 1], k=2)] for n in range(3)]  # fmt: skip
    uses[1] = uses[0][:] if draw.random() < 0.6 else uses[1]
    uses[2][0] = "A" if uses[1][0] == "C" else uses[2][0]
    loops, op = [("i", 2), ("j", 3), ("k", 2)], draw.choice(["+", "+", "-", "* 3 +"])

    def nest():
        c, x, y = (f"{name}[{row}, {column}]" for name, row, column in uses)
        return f"{', '.join(it[0] for it in loops)} in T.grid({', '.join(str(it[1]) for it in loops)})", f"{c} = {x} {op} {y}"  # fmt: skip

    described = intrinsic("op", ["A: 4x4 int32", "C: 4x4 int32"], "for {}:\n    {}".format(*nest()))
    for _ in range(draw.randrange(3)):
        match draw.randrange(5):
            case 0 | 1:
                draw.shuffle(loops)
            case 2:
                uses[1:] = uses[:0:-1]
            case 3:
                draw.choice(uses)[draw.choice([1, 2])] = draw.choice(indices)
            case 4:
                name, change = draw.choice("AC"), draw.choice(["{1}|{0}", "({0}) * 2|{1}", "{0}|({1}) + 3"])
                uses = [[it[0], *change.format(*it[1:]).split("|")] if it[0] == name else it for it in uses]
    return block("A: 16x16, C: 16x16", *nest()), described


def test_whatever_matches_computes_the_same():
    matched = 0
    for seed in range(300):
        program, described = random_tile(seed)
        with suppress(TircError):
            tensorized(program, WHOLE, described)
            matched += 1
    assert matched > 30


ROWS = ["A: 4 int32", "C: 4 int32"]


def over_four(*stores):
    return "for i in range(4):\n" + "".join(f"    {it}\n" for it in stores)


def test_a_loop_that_is_turned_for_one_store_is_not_turned_for_a_fold_beside_it():
    def stores(at, fold):
        return f"C[{at}] = A[{at}]", f"R[0] = R[0]{fold} + A[{at}]"

    def pair(ours, theirs, fold):
        program = block("A: 4, C: 4, R: 1", "i in range(4)", *stores(ours, fold))
        return program, WHOLE, intrinsic("op", [*ROWS, "R: 1 int32"], over_four(*stores(theirs, fold)))

    assert "different orders" in mismatch(*pair("3 - i", "i", " * 2"))
    assert "different orders" in mismatch(*pair("i", "3 - i", " * 2"))
    tensorized(*pair("3 - i", "3 - i", " * 2"))
    tensorized(*pair("3 - i", "i", ""))


def test_a_scalar_is_passed_in_the_type_of_its_parameter():
    store = 'C[i] = T.Cast("float32", s)'

    def pair(ours, theirs):
        impl = 'T.call_extern("int32", "fill", C.access_ptr("w"), s)'
        described = intrinsic("op", ["C: 4 float32", f"s: scalar {theirs}"], over_four(store), impl)
        return block(f"C: 4 float32, s: T.{ours}", "i in range(4)", store), WHOLE, described

    with patch.dict(KERNELS, fill=lambda c, s: c[:4].fill(s) or 0):
        assert '2), T.Cast("int64", s))' in str(tensorized(*pair("int32", "int64")))
    assert "different things" in mismatch(*pair("int64", "int32"))


@pytest.mark.parametrize("store", ['C[i] = T.Cast("int32", {} and {})', "if {} and {}: C[i] = 1"])
def test_a_condition_stays_before_the_division_that_it_shields(store):
    shield, division = "A[i] % 2 != 0", "7 // (A[i] % 2) > 1"
    program = block("A: 4, C: 4", "i in range(4)", store.format(shield, division))
    tensorized(program, WHOLE, intrinsic("op", ROWS, over_four(store.format(shield, division))))
    turned = intrinsic("op", ROWS, over_four(store.format(division, shield)))
    assert "different things" in mismatch(program, WHOLE, turned)


@pytest.mark.parametrize("value", ["A[i] + {}", "A[{} % 8 + i] + 1"])
def test_what_a_tile_may_skip_is_taken_beforehand_only_if_it_cannot_fail(value):
    store = "C[i] = T.if_then_else(C[i] > 3, {}, 0)"
    described = intrinsic("op", [*ROWS, "s: scalar int32"], over_four(store.format("A[i] + s")))

    def program(part):
        return block("A: 16, C: 4, X: 1, Y: n", "i in range(4)", store.format(value.format(part)))

    tensorized(program("X[0]"), WHOLE, described, sizes={"n": 0})
    for part in ("Y[0]", "7 // X[0]"):
        assert "may skip" in mismatch(program(part), WHOLE, described)
