"""transform_layout, transform_block_layout, decompose_padding and pad_einsum."""

import random

import numpy as np
import pytest

from tests.schedule.reductions import accepts, random_reduction
from tests.schedule.support import refusal, scheduled
from tests.support import assert_round_trips, interpret
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule
from tirc.syntax import parse

PADS = """
@T.prim_func
def main(A: T.Buffer((14, 8), "int32"), C: T.Buffer((16, 10), "int32")):
    B = T.sblock_alloc_buffer((14, 8), "int32")
    for i, j in T.grid(14, 8):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2
    for i, j in T.grid(16, 10):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = T.if_then_else(1 <= vi and vi < 15 and 1 <= vj and vj < 9, B[vi - 1, vj - 1], 7)
"""
MAPS = [
    "j, i",
    "i // 4, j, i % 4",
    "i // 8, i // 2 % 4, j + 2, i % 2",
    "(i * 8 + j) // 5, (i * 8 + j) % 5",
    "i + j, j",
    "i, (i + j) % 8",
    "i, i % 8 ^ j",
    "13 - i, j * 2",
    "i * 16 - j + 7,",
]


def einsum(update, *, init="0", dtype="int32", terms=5):
    init = f"with T.init():\n                C[vi, vj] = {init}" if init else ""
    return f"""
n = TypeVar("n")
@T.prim_func
def main(A: T.Buffer((3, {terms}), "{dtype}"), B: T.Buffer(({terms}, 6), "{dtype}"), C: T.Buffer((3, 6), "{dtype}")):
    for i, j, k in T.grid(3, 6, {terms}):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            {init}
            C[vi, vj] = {update}
"""


MATMUL = "C[vi, vj] + A[vi, vk] * B[vk, vj]"


@pytest.mark.parametrize("images", MAPS)
@pytest.mark.parametrize("tiled", ["", 'sch.split(sch.get_loops("B")[0], [None, 3])\n'])
def test_elements_and_padding_land_where_the_map_says(images, tiled):
    scheduled(PADS, f'sch.transform_layout("B", "B", lambda i, j: ({images}))')
    program = PADS.replace('    B = T.sblock_alloc_buffer((14, 8), "int32")\n', "")
    program = program.replace("C: T", 'B: T.Buffer((14, 8), "int32"), C: T')
    step = f'sch.transform_layout("B", "B", lambda i, j: ({images}), pad_value=lambda *x: x[0] - 99)'
    after = replay(Schedule(parse(program)), tiled + step)
    assert_round_trips(after)
    a, b, _ = interpret(after)
    expected = np.indices(b.shape)[0] - 99
    expected[eval(f"({images})", dict(zip("ij", np.indices(a.shape), strict=True)))] = a * 2
    np.testing.assert_array_equal(b, expected)


def test_a_parameter_changes_the_signature():
    sch = Schedule(parse(PADS))
    after = replay(sch, 'sch.transform_layout("B", ("read", 0), lambda i, j: (j, i // 4, i % 4), 0)')
    assert "callers must pass it in the new layout" in sch.remarks[0].message
    assert 'A: T.Buffer((8, 4, 4), "int32")' in str(after) and "buffer_A_assumptions" in str(after)
    a, c = interpret(PADS)
    packed = np.ascontiguousarray(np.pad(a, ((0, 2), (0, 0))).T.reshape(8, 4, 4))
    np.testing.assert_array_equal(interpret(after, given={"A": packed})[1], c)


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ('"B", lambda i, j: (i + j,)', "[0, 1] and [1, 0] both go to [1]"),
        ('"B", lambda i, j: (i // 2, j), assume_injective_transform=True', "sends two elements of B"),
        ('"B", lambda i, j: (i - 1, j)', "may be negative"),
        ('"B", lambda i, j: (i + 1, j), 0.5', "not a value of B"),
        ('"Q", lambda i, j: (j, i)', "it uses A, B"),
    ],
)
def test_transform_layout_refuses(step, reason):
    assert reason in refusal(PADS, f'sch.transform_layout("B", {step})')


def test_a_parameter_must_still_tell_its_size():
    program = einsum("C[vi, vj] + A[vi, vk]", terms="n").replace("(n, 6)", "(1, 6)")
    step = 'sch.transform_layout("C", "A", lambda i, k: (k // 4, i, k % 4))'
    assert "tells the size n" in refusal(program, step)


WINDOWS = """
@T.prim_func
def main(A: T.Buffer((8, 8), "int32"), C: T.Buffer((8, 8), "int32")):
    B = T.sblock_alloc_buffer((8, 8), "int32")
    for i, j in T.grid(2, 2):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            W = T.match_buffer(B[vi * 4 : vi * 4 + 4, vj * 4 : vj * 4 + 4], (4, 4), "int32")
            for x, y in T.grid(4, 4):
                W[x, y] = A[vi * 4 + x, vj * 4 + y]
    for i, j in T.grid(8, 8):
        C[i, j] = B[j, i]
"""
TILES = 'sch.transform_layout("B", "B", lambda i, j: (i // 4, j // 4, i % 4, j % 4))'


def test_windows_move_with_their_tiles():
    assert "T.match_buffer(B[vi, vj, 0:4, 0:4]" in str(scheduled(WINDOWS, TILES))
    assert "no longer be a box" in refusal(WINDOWS, 'sch.transform_layout("B", "B", lambda i, j: (j, i))')
    assert "stride of 8" in refusal(
        WINDOWS.replace('(4, 4), "int32"', '(4, 4), "int32", strides=(8, 1)'), TILES
    )


@pytest.mark.parametrize("pointer", ["B.data", 'B.access_ptr("r")', "T.address_of(B[0, 0])"])
def test_a_pointer_pins_the_layout(pointer):
    program = f'{WINDOWS}    T.call_extern("int32", "kernel", {pointer})\n'
    assert "the layout of B cannot change" in refusal(program, TILES)


@pytest.mark.parametrize("images", MAPS)
def test_a_block_runs_once_at_each_image(images):
    program = PADS.replace("B[vi, vj] = A[vi, vj] * 2", "A[vi, vj] += 1\n            B[vi, vj] = A[vi, vj]")
    assert "ax0" in str(scheduled(program, f'sch.transform_block_layout("B", lambda i, j: ({images}))'))


def test_a_block_layout_respects_dependences_and_the_float_licence():
    skewed = PADS.replace("B[vi, vj] = A[vi, vj] * 2", "A[vi, vj] = A[T.max(vi - 1, 0), T.min(vj + 1, 7)]")
    assert "which iteration" in refusal(skewed, 'sch.transform_block_layout("B", lambda i, j: (j, i))')
    program = einsum(MATMUL, dtype="float32")
    shuffle = 'sch.transform_block_layout("C", lambda i, j, k: (k % 2, i * 6 + j, k // 2))'
    scheduled(program, shuffle, tolerance=1e-5)
    assert "cannot run in the order" in refusal(program, shuffle, strict_float=True)
    scheduled(program, 'sch.transform_block_layout("C", lambda i, j, k: (k, j, i))', strict_float=True)


@pytest.mark.parametrize("loop", ["a", "b", "j"])
@pytest.mark.parametrize("factor", [4, 5])
def test_decompose_padding(loop, factor):
    tile = f'i, j = sch.get_loops("C")\na, b = sch.split(i, [None, {factor}])\n'
    text = str(scheduled(PADS, tile + f'sch.decompose_padding("C", {loop})'))
    assert "if_then_else" not in text and "C[vi + 1, vj + 1] = B[vi, vj]" in text and "C_pad_const" in text


def test_decompose_padding_refuses():
    step = 'sch.decompose_padding("{0}", sch.get_loops("{0}")[0])'
    assert "does not pad" in refusal(PADS, step.format("B"))
    assert "which iteration" in refusal(PADS.replace("B[vi - 1, vj - 1]", "C[vi, vj]"), step.format("C"))


@pytest.mark.parametrize("init", ["0", "3", "C[vi, vj] * 2", None])
@pytest.mark.parametrize(
    "update",
    [
        MATMUL,
        "C[vi, vj] + A[vi, vk] + 1",
        "C[vi, vj] + A[vi, vk] // (B[vk, vj] * B[vk, vj] + B[vk, vj] * 3)",
        "T.max(C[vi, vj], A[vi, vk] - B[vk, vj])",
        "T.min(C[vi, vj], A[vi, vk])",
        "C[vi, vj] * A[vi, vk]",
        "C[vi, vj] * 2 + A[vi, vk] * A[vj % 3, vk]",
    ],
)
def test_pad_einsum_keeps_the_values(update, init):
    given = {"B": np.arange(1, 31, dtype="int32").reshape(5, 6)}
    for padding in ([4, 1, 4], [2, 1, 1], [1, 1, 8]):
        after = scheduled(einsum(update, init=init), f'sch.pad_einsum("C", {padding})', given=given)
        assert "A_pad" in str(after)


def test_pad_einsum_never_multiplies_padding_by_infinity():
    step = 'sch.pad_einsum("C", [4, 4, 4])'
    assert "if_then_else(vk" not in str(scheduled(einsum(MATMUL, dtype="float32"), step))
    given = {"A": np.ones((3, 5), "float32"), "B": np.full((5, 6), np.inf, "float32")}
    scheduled(einsum("C[vi, vj] + A[vi, vk] * B[0, vj]", dtype="float32"), step, given=given)


@pytest.mark.parametrize("terms", [0, 5])
def test_pad_einsum_with_a_symbolic_extent(terms):
    scheduled(einsum(MATMUL, terms="n"), 'sch.pad_einsum("C", [4, 4, 4])', sizes={"n": terms})


def test_pad_einsum_refuses():
    assert "whole index" in refusal(einsum("C[vi, vj] + A[vi, 4 - vk]"), 'sch.pad_einsum("C", [1, 1, 4])')
    assert "vi, vj, vk" in refusal(einsum(MATMUL), 'sch.pad_einsum("C", [4, 4])')


def test_random_blocks_keep_their_values():
    maps = ["k, j, i", "k % 2, i * 3 + j, k // 2", "j // 2, k, i, j % 2", "i + j, j, k", "3 - i, j, k * 2"]
    accepted = 0
    for seed in range(60):
        text, sizes, _ = random_reduction(seed)
        images = random.Random(seed).choice(maps)
        accepted += accepts(text, f'sch.transform_block_layout("C", lambda i, j, k: ({images}))', sizes)
    assert accepted >= 30


def test_random_paddings_keep_their_values():
    conditions = ["1 <= vi and vk < 3", "vj < 1 or vk == 2", "1 <= vk and vk <= vi + vj", "vi > 5"]
    updates = [
        f"C[vi * 2 + vj % 2, vk] = T.if_then_else({condition}, {branches})"
        for condition in conditions
        for branches in ("{x}, 9", "vj, {x}")
    ]
    accepted = 0
    for seed in range(60):
        text, sizes, loops = random_reduction(seed, updates, ())
        loop = f'sch.get_loops("C")[{random.Random(seed).randrange(loops)}]'
        accepted += accepts(text, f'sch.decompose_padding("C", {loop})', sizes)
    assert accepted >= 25


def test_a_graph_pins_the_layout_of_its_kernels_parameters():
    text = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def copy(X: T.Buffer((4, 4), "float32"), Y: T.Buffer((4, 4), "float32")):
        for i, j in T.grid(4, 4):
            with T.sblock("Y"):
                vi, vj = T.axis.remap("SS", [i, j])
                Y[vi, vj] = X[vi, vj]

    @R.function
    def main(x: R.Tensor((4, 4), dtype="float32")):
        cls = Module
        y = R.call_tir(cls.copy, (x,), out_ty=R.Tensor((4, 4), dtype="float32"))
        return y
"""
    step = 'sch.work_on("copy")\nsch.transform_layout("Y", "X", lambda i, j: (j, i))'
    assert "main passes it in its present layout" in refusal(text, step)


def test_a_masked_load_is_not_padded():
    program = """
@T.prim_func
def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    for i in range(8):
        with T.sblock("B"):
            v = T.axis.spatial(8, i)
            B[v] = T.masked_load("int32", A, v, v != 2)
"""
    assert "not a plain store" in refusal(program, 'sch.pad_einsum("B", [3])')


def test_a_transposed_block_keeps_its_axis_of_one_value():
    program = """
@T.prim_func
def main(A: T.Buffer((1, 6), "int32"), B: T.Buffer((1, 6), "int32")):
    for i, j in T.grid(1, 6):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] + 1
"""
    steps = 'sch.transform_block_layout("B", lambda i, j: (j, i))\nsch.pad_einsum("B", [4, 4])'
    assert "B_pad[v1, v0] = A_pad[v1, v0] + 1" in str(scheduled(program, steps))
