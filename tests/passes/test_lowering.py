"""The passes that remove blocks, flatten and tidy, and the pipeline as a whole."""

import numpy as np
import pytest

from tests.programs import random_program
from tests.support import assert_equal_arrays, interpret, kernel, run_native, transform
from tirc.driver.pipelines import lowering
from tirc.errors import TircError
from tirc.passes.flatten import Flatten
from tirc.passes.lower_match_buffer import LowerMatchBuffer
from tirc.passes.remove_blocks import RemoveBlocks
from tirc.passes.unroll import Unroll
from tirc.syntax import parse


def lowered(params, body, **inputs):
    """The lowered body, once it has given the same results in the interpreter and as native code."""
    text = kernel(params, body)
    module = transform(text, *lowering(), **inputs)
    assert_equal_arrays(interpret(text, **inputs), run_native(text, **inputs))
    lines = str(module).partition("):\n")[2].splitlines()
    return [line[4:] for line in lines if ".view(" not in line and "T.func_attr(" not in line]


SUM = """\
for i, o, k in T.grid(4, 3, 4):
    with T.sblock("sum"):
        vi = T.axis.spatial(4, i)
        vk = T.axis.reduce((2, 12), o * 4 + k + 2)
        T.where(o * 4 + k < 10)
        with T.init():
            B[vi] = 7
        B[vi] += A[vi, vk]
"""


def test_an_init_stands_before_its_reduce_loops():
    lines = lowered("A: 4x12, B: 4", SUM)
    assert lines[:2] == ["for i in range(4):", "    B[i] = 7"]
    assert not any("if " in line for line in lines)


@pytest.mark.parametrize(("column", "stays"), [("vj", False), ("vj // 2", True)])
def test_an_init_leaves_a_loop_in_between_only_if_that_is_independent(column, stays):
    body = f"""\
for o, j, k in T.grid(3, 4, 4):
    with T.sblock("sum"):
        vj = T.axis.spatial(4, j)
        vk = T.axis.reduce(12, o * 4 + k)
        with T.init():
            B[{column}] = 7
        B[{column}] += A[vj, vk]
"""
    lines = lowered("A: 4x12, B: 4", body)
    assert any("if o == 0" in line for line in lines) == stays


def test_an_empty_reduction_runs_no_init():
    body = 'for k in range(n):\n    with T.sblock("s"):\n        vk = T.axis.reduce(n, k)\n        with T.init():\n            B[0] = 0\n        B[0] += A[vk]'
    lowered("A: n, B: 1", body, sizes={"n": 0}, given={"B": np.int32([5])})


def test_an_update_with_no_licence_does_not_gain_one():
    body = """\
for k in range(8):
    with T.sblock("sum"):
        vk = T.axis.reduce(8, k)
        B[0] += A[vk] * A[vk]
    B[1] += A[k] * A[k]
"""
    assert "tirc.reduce" not in "".join(lowered("A: 8 float32, B: 2 float32", body))
    assert "tirc.reduce" in "".join(lowered("A: 8 float32, B: 2 float32", body.rpartition("    B[1]")[0]))


def test_an_unrolled_reduction_keeps_its_licence():
    body = 'for k in T.unroll(3):\n    with T.sblock("s"):\n        vk = T.axis.reduce(3, k)\n        B[0] += A[vk] * A[vk]'
    lines = lowered("A: 3 float32, B: 1 float32", body)
    assert "tirc.reduce" in lines[0] and lines[3] == "    B[0] = B[0] + A[2] * A[2]"


def test_unrolling_keeps_only_the_entry_of_a_table_that_a_copy_takes():
    table = "T.Select(i == 0 and j == 0, 1.0, T.Select(i == 1 and j == 0, 2.0, 3.0))"
    body = f"for j in range(2):\n    for i in T.unroll(3):\n        A[i, j] = {table}"
    text = str(transform(kernel("A: 3x2 float32", body), Unroll()))
    assert text.count("T.Select") == 2 and "A[2, j] = T.float32(3.0)" in text


def test_windows_on_windows_reach_their_source():
    body = """\
for i in range(2):
    with T.sblock("outer"):
        vi = T.axis.spatial(2, i)
        s, e = T.int32(), T.int32()
        W = T.match_buffer(A[vi, 2:6, 4:8], (4, 4), "int32", strides=(s, 1), elem_offset=e)
        with T.sblock("inner"):
            V = T.match_buffer(W[3, 1:3], (2,), "int32")
            B[vi] = V[1] + s + e + T.call_extern("int32", "second", V.access_ptr("r"))
"""
    (_, line) = lowered("A: 2x8x8, B: 2", body, libs={"second": lambda values: values[1]})
    assert "A_1[i * 64 + 46] + 8 + (i * 64 + 20)" in line


def test_a_window_with_the_wrong_stride_is_refused():
    body = 'with T.sblock("b"):\n    W = T.match_buffer(A[0:2, 0:2], (2, 2), "int32", strides=(2, 1))\n    W[1, 1] = 0'
    with pytest.raises(TircError, match="declares 2 where its source has 8"):
        LowerMatchBuffer()(parse(kernel("A: 8x8", body)))


@pytest.mark.parametrize(
    ("params", "body", "expected"),
    [
        ("A: 2x3x4", "for f in range(24):\n    A[f // 12, f % 12 // 4, f % 4] = f", "    A_1[f] = f"),
        ("A: nxm", "for f in range(n * m):\n    A[f // m, f % m] = 1", "    A_1[f] = 1"),
        ("A: ", "A[()] = 1", "A_1[0] = 1"),
        ("A: 4 int32x4", "A[1] = T.Broadcast(1, 4)", "A_1[4:8] = T.Broadcast(1, 4)"),
        (
            'A: T.Buffer([2,3],"int32",strides=[8,2])',
            "for i, j in T.grid(2, 3):\n    A[i, j] = j",
            "    A_1[i * 8 + j * 2] = j",
        ),
    ],
)
def test_flat_indices_read_as_a_person_writes_them(params, body, expected):
    assert lowered(params, body, sizes={"n": 2, "m": 3} if "nxm" in params else {})[-1] == expected


def test_a_flat_index_past_int32_does_not_wrap():
    body = 'W = T.alloc_buffer((3, 1073741824), "int8")\nfor i in range(3):\n    W[i, I[i]] = A[i]\nfor i in range(3):\n    A[i] = W[2 - i, I[2 - i]]'
    lowered("A: 3 int8, I: 3", body, given={"I": np.int32([5, 2**30 - 1, 2**30 - 1])})


def test_values_wrap_and_indices_do_not():
    body = "for i in range(8):\n    h = i * 1073741824 // 1073741824\n    A[h] = h"
    assert interpret(kernel("A: 8", body))[0].tolist() == [0, 1, -2, -1, 0, 1, -2, -1]
    lowered("A: 8", body)


def test_padding_is_split_from_the_steady_state():
    body = "for i, j in T.grid(10, 10):\n    B[i, j] = T.if_then_else(1 <= i and i < 9 and 1 <= j and j < 9, A[i - 1, j - 1], 0)"
    lines = lowered("A: 8x8, B: 10x10", body)
    assert "for i in range(1, 9):" in lines and "    for j in range(1, 9):" in lines
    assert not any("if" in line for line in lines)


@pytest.mark.parametrize("n", [0, 1, 3, 8, 13])
def test_whole_tiles_of_a_symbolic_loop_lose_their_guard(n):
    body = "for o in range((n + 3) // 4):\n    for i in T.vectorized(4):\n        if o * 4 + i < n:\n            A[o * 4 + i] += 1"
    lines = lowered("A: n", body, sizes={"n": n})
    assert "mask" not in lines[1] and "masked_store" in lines[3]


@pytest.mark.parametrize(("step", "first"), [(Flatten(), "remove-blocks"), (RemoveBlocks(), "lower-init")])
def test_a_pass_names_what_must_run_before_it(step, first):
    with pytest.raises(TircError, match=f"run {first} first"):
        step(parse(kernel("A: 4x12, B: 4", SUM)))


def test_a_sum_of_thousands_of_terms_is_lowered():
    total = " + ".join(f"A[{term % 7}, i]" for term in range(4000))
    module = parse(kernel("A: 7x4, B: 4", f"for i in T.vectorized(4):\n    B[i] = {total}"))
    before = interpret(module)
    for step in lowering():
        module = step(module)
    assert_equal_arrays(before, interpret(module))


@pytest.mark.parametrize("batch", range(4))
def test_random_programs_keep_their_results(batch):
    accepted = 0
    for seed in range(batch * 12, batch * 12 + 12):
        text, sizes = random_program(seed)
        try:
            module = transform(text, *lowering(level=min(seed % 4, 1)), sizes=sizes)
        except TircError as error:
            assert "cannot run in parallel" in str(error) or "cannot be vectorized" in str(error), text
            continue
        assert_equal_arrays(interpret(text, sizes=sizes), run_native(str(module), sizes=sizes), message=text)
        accepted += 1
    assert accepted >= 8
