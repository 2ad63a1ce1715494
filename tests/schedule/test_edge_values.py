"""Steps keep a result where an index would wrap as a value, a loop is empty, or a shape is from memory."""

import numpy as np
import pytest

import tirc
from tests.schedule.support import refusal
from tests.support import assert_round_trips, kernel
from tirc.backend.interpreter import Interpreter
from tirc.backend.shim import Externs
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule
from tirc.syntax import parse

#: With k = 65536 it is 65536 as an index, and 0 as a value.
START = "k * k // 65536"
NAMES = 'b = sch.get_block("b")\nL = sch.get_loops(b)\n'
AUTOMATIC = "-O2"


def results(params, body, step, *args):
    """What B holds after the program, which must be the same with `step`."""
    module = parse(kernel(f"{params}, B: 4", body))
    if step == AUTOMATIC:
        after = tirc.compile(module, opt=2, threads=1)
    else:
        assert_round_trips(new := replay(Schedule(module), NAMES + step))
        after = Interpreter(new, None, Externs(()))
    expected, actual = np.full((2, 4), 7, "int32")
    Interpreter(module, None, Externs(()))(*args, expected)
    after(*args, actual)
    assert actual.tolist() == expected.tolist()
    return actual.tolist()


def reduction(outer, inner, axis="100, r", init="0", term="vr", before=""):
    return f"""
        {before}
        for {outer}:
            for {inner}:
                with T.sblock("b"):
                    vi = T.axis.spatial(4, i)
                    vr = T.axis.reduce({axis})
                    with T.init():
                        B[vi] = {init}
                    B[vi] = B[vi] + {term}
    """


@pytest.mark.parametrize("start", [START, "s"])
@pytest.mark.parametrize(
    "step",
    [
        "sch.split(L[1], [None, 3])",
        "sch.fuse(L[0], L[1])",
        "sch.decompose_reduction(b, L[0])",
        "sch.rfactor(L[1], 0)",
        "sch.blockize(L[1])",
    ],
)
def test_a_loop_starts_at_an_index(start, step):
    ends = f"({start}, {start} + 4)"
    body = reduction("i in range(4)", f"r in range{ends}", f"{ends}, r", "vr + r", "vr + r", f"s = {START}")
    assert results("k: T.int32", body, step, 65536) == [10 * 65536 + 12] * 4


def test_a_factored_axis_has_the_value_of_an_index():
    body = reduction("i in range(4)", "r in range(4)", f"({START}, {START} + 4), {START} + r")
    assert results("k: T.int32", body, "sch.rfactor(L[1], 0)", 65536) == [4 * 65536 + 6] * 4


@pytest.mark.parametrize("step", ["sch.blockize(L[1])", "sch.transform_block_layout(b, lambda x, y: (y, x))"])
def test_a_loop_is_found_from_its_axis_as_an_index(step):
    body = f"""
        for i, j in T.grid(2, 2):
            with T.sblock("b"):
                vi = T.axis.spatial(4, i + {START} % 3)
                vj = T.axis.spatial(2, j)
                B[vi] = B[vi] + i * 10 + vj
    """
    assert results("k: T.int32", body, step, 65536) == [7, 8, 28, 7]


def stages(shape, before, index):
    return f"""
        X = T.alloc_buffer(({shape},), "int32")
        {before}
        for j in range(8):
            with T.sblock("p"):
                vj = T.axis.spatial(8, j)
                X[vj] = vj * 3
        for i in range(4):
            with T.sblock("b"):
                vi = T.axis.spatial(4, i)
                B[vi] = X[{index}]
    """


@pytest.mark.parametrize("step", ['sch.compute_inline("p")', AUTOMATIC])
def test_an_inlined_axis_takes_a_let_as_an_index(step):
    assert results("k: T.int32", stages(8, f"s = {START}", "s - 65536 + vi"), step, 65536) == [0, 3, 6, 9]


def test_a_wide_loop_does_not_merge_into_a_narrow_one():
    body = """
        for j in range(T.int32(k), 0, 1073741824):
            with T.sblock("p"):
                B[0] = 1
        for i in range(k, 0, 1073741824):
            with T.sblock("b"):
                B[1] = B[1] + T.int32(i // 1073741824)
    """
    step = NAMES + 'sch.merge(sch.get_loops("p")[0], L[0])'
    assert "it counts in int64" in refusal(kernel("k: T.int64, B: 4", body), step)


@pytest.mark.parametrize("step", ["sch.rfactor(L[1], 0)", AUTOMATIC])
def test_room_for_partial_results_does_not_divide_by_zero(step):
    body = reduction("i in range(T.min(k, 4))", "r in range(8 // k)")
    assert [results("k: T.int32", body, step, k) for k in (0, 2)] == [[7] * 4, [6, 6, 7, 7]]


@pytest.mark.parametrize(
    ("params", "outer", "inner", "empty", "full"),
    [
        ("N: n", "n", "N[r]", np.int32([]), np.int32([2] * 4)),
        ("k: T.int32", "k * k", "4 // k", 0, 2),
    ],
)
def test_an_init_skips_the_bounds_inside_an_empty_loop(params, outer, inner, empty, full):
    body, step = (
        reduction(f"r in range({outer})", f"i in range({inner})"),
        "sch.decompose_reduction(b, L[0])",
    )
    assert [results(params, body, step, it) for it in (empty, full)] == [[7] * 4, [6, 6, 7, 7]]


@pytest.mark.parametrize("step", ['sch.cache_read(b, "X", "local")', 'sch.cache_write("p", 0, "local")'])
def test_a_cache_needs_a_shape_that_stays(step):
    assert results("N: 1", stages("N[0]", "", "vi"), step, np.int32([8])) == [0, 3, 6, 9]
    changed = kernel("N: 1, B: 4", stages("N[0]", "N[0] = 1", "vi"))
    assert "comes from memory that may change" in refusal(changed, NAMES + step)


def test_a_padded_copy_needs_a_shape_that_stays():
    body = """
        X = T.alloc_buffer((4, N[0]), "int32")
        N[0] = 1
        for i in range(4):
            with T.sblock("b"):
                vi = T.axis.spatial(4, i)
                X[vi, 3] = vi
    """
    step = NAMES + "sch.pad_einsum(b, [3])"
    assert "comes from memory that may change" in refusal(kernel("N: 1", body), step)


@pytest.mark.parametrize(("k", "count"), [(2**63 - 1, 4), (-(2**63), 0), (9, 3), (8, 2), (-1, 0)])
def test_rounding_up_a_parameter_does_not_overflow(k, count):
    body = "for i in range(T.min(T.ceildiv(k, 4), 4)):\n    B[i] = 1"
    result = np.zeros(4, "int32")
    tirc.compile(parse(kernel("k: T.int64, B: 4", body)), threads=1)(k, result)
    assert result.sum() == count
