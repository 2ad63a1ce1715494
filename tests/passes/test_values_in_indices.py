"""Values wrap and indices do not. Lowering keeps the two apart where a size, a bound or a place is a value."""

import numpy as np
import pytest

import tirc
from tests.support import assert_round_trips, kernel
from tirc.backend.interpreter import Interpreter
from tirc.backend.shim import Externs
from tirc.errors import TircError
from tirc.passes.base import Context
from tirc.passes.check_bounds import CheckBounds
from tirc.syntax import parse

#: With k = 65536 it is 65536 as an index, and 0 as a value.
START = "k * k // 65536"
COUNTED = [65536, 65537, 65538, 65539]
VIEW = "\nN[0] = 0\nfor i in range(4):\n    B[i] = W[i]"
VIEWS = [
    'W = T.decl_buffer((4,), "int32", data=A.data, elem_offset=N[0])' + VIEW,
    'W = T.decl_buffer((4,), "int32", data=T.address_of(A[N[0]]))' + VIEW,
    'p = T.address_of(A[N[0]])\nW = T.decl_buffer((4,), "int32", data=p)' + VIEW,
    'with T.sblock("b"):\n    W = T.match_buffer(A[N[0]:N[0] + 4], (4,), "int32")'
    + VIEW.replace("\n", "\n    "),
]


def runs(params, body):
    """The program as it is written, as lowered text, and as native code."""
    module = parse(kernel(f"{params}, B: 4", body))
    yield Interpreter(module, None, Externs(()))
    yield Interpreter(parse(str(tirc.lower(module))), None, Externs(()))
    yield tirc.compile(module, threads=1)


def call(run, args):
    result = np.zeros(4, "int32")
    run(*(it.copy() if isinstance(it, np.ndarray) else it for it in args), result)
    return result.tolist()


def assert_gives(expected, params, body, *args):
    assert [call(run, args) for run in runs(params, body)] == [expected] * 3


def assert_fails(params, body, *args):
    for run in runs(params, body):
        with pytest.raises(TircError, match=r"out of bounds|lies at byte"):
            call(run, args)


@pytest.mark.parametrize("kind", ["T.unroll", "T.vectorized"])
@pytest.mark.parametrize("start", [START, "s"])
def test_a_loop_starts_at_an_index(kind, start):
    body = f"s = {START}\nfor i in {kind}({start}, {start} + 4):\n    B[i - s] = i"
    assert_gives(COUNTED, "k: T.int32", body, 65536)


def test_a_hoisted_first_iteration_starts_at_an_index():
    body = f"for i in range({START}, {START} + 4):\n    if i == {START}:\n        B[0] = i\n    B[1] = i"
    assert_gives([65536, 65539, 0, 0], "k: T.int32", body, 65536)


def test_an_axis_takes_a_let_as_an_index():
    body = f"""
        s = {START}
        for i in range(4):
            with T.sblock("b"):
                v = T.axis.spatial(100000, s + i)
                B[i] = v
    """
    assert_gives(COUNTED, "k: T.int32", body, 65536)


def test_an_unrolled_variable_wraps_as_a_value():
    body = "for i in T.unroll(2147483646, 2147483646 + 4):\n    B[i - 2147483646] = i // 2"
    assert_gives([2**30 - 1, 2**30 - 1, -(2**30), -(2**30)], "k: T.int32", body, 0)


def test_a_value_still_wraps_once_its_load_is_simplified_away():
    body = """
        for i in range(4):
            x = T.if_then_else(i < 9, i, A[0])
            if x * 1073741824 > 0:
                B[i] = 1
    """
    assert_gives([0, 1, 0, 0], "A: 1", body, np.int32([1]))


@pytest.mark.parametrize("bits", [32, 64])
def test_an_unsigned_parameter_does_not_become_a_negative_bound(bits):
    body = f"for i in range(16):\n    B[i // 4] += T.if_then_else(T.uint{bits}(i) >= u, 1, 2)"
    assert_gives([8] * 4, f"u: T.uint{bits}", body, 2**bits - 3)


def test_an_unsigned_parameter_is_checked_as_an_index():
    assert_fails("u: T.uint32, A: 8", "for i in range(4):\n    B[i] = A[u]", 2**32 - 3, np.zeros(8, "int32"))


def test_an_unsigned_index_is_outside_a_negative_extent():
    body = 'X = T.alloc_buffer((k - 2,), "int32")\nX[N[0]] = 3\nB[0] = X[N[0]]'
    assert_fails("k: T.int32, N: 1 uint32", body, 0, np.uint32([5]))


@pytest.mark.parametrize(("dtype", "side"), [("uint8", 16), ("int8", 12), ("int16", 200)])
def test_narrow_extents_do_not_wrap_in_their_product(dtype, side):
    body = """
        k = N[0]
        X = T.alloc_buffer((2, k, k), "int32")
        for a, i, j in T.grid(2, T.int32(k), T.int32(k)):
            X[a, i, j] = a * 1000 + i + j
        for i in range(4):
            B[i] = X[i % 2, i, 3]
    """
    assert_gives([3, 1004, 5, 1006], f"N: 1 {dtype}", body, np.array([side], dtype))


def test_a_buffer_keeps_the_shape_that_it_read():
    body = """
        X = T.alloc_buffer((N[0], N[1]), "int32")
        for i, j in T.grid(4, 4):
            X[i, j] = i * 10 + j
        N[1] = 3
        for i in range(4):
            B[i] = X[i, 2]
    """
    assert_gives([2, 12, 22, 32], "N: 2", body, np.int32([4, 4]))


@pytest.mark.parametrize("body", VIEWS)
def test_a_view_is_checked_at_the_place_that_it_read(body):
    params, source = "N: 1, A: 8", np.arange(8, dtype="int32")
    assert_gives([3, 4, 5, 6], params, body, np.int32([3]), source)
    assert_fails(params, body, np.int32([6]), source)
    assert_round_trips(CheckBounds()(parse(kernel(f"{params}, B: 4", body)), Context()))


def test_a_narrow_ramp_wraps_in_a_flat_index():
    body, source = "B[0:4] = A[1, T.Ramp(N[0], T.uint8(1), 4)]", np.arange(600, dtype="int32").reshape(2, 300)
    assert_gives([554, 555, 300, 301], "N: 1 uint8, A: 2x300", body, np.uint8([254]), source)


def test_a_narrow_index_reaches_every_row_of_a_private_vector():
    body = """
        x = N[0] % T.uint8(100)
        for i in T.vectorized(4):
            X = T.alloc_buffer((100,), "int32")
            for j in range(100):
                X[j] = i + j
            B[i] = X[x]
    """
    assert_gives([90, 91, 92, 93], "N: 1 uint8", body, np.uint8([90]))


@pytest.mark.parametrize(("test", "count"), [("i <= k", 8), ("i > k", 0), ("i >= k", 0)])
def test_a_guard_against_the_greatest_int64_is_a_bound_that_does_not_overflow(test, count):
    body = f"for i in range(n):\n    if {test}:\n        A[i] = 1\nfor i in range(n):\n    B[0] += A[i]"
    assert_gives([count, 0, 0, 0], "k: T.int64, A: n", body, 2**63 - 1, np.zeros(8, "int32"))


def test_a_check_before_a_loop_does_not_overflow():
    body, source = "for i in range(n):\n    B[0] += A[k + i]", np.zeros(8, "int32")
    assert_fails("k: T.int64, A: m, C: n", body, 2**63 - 3, source, source)
