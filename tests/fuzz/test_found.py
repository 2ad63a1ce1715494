"""Faults that the fuzzer has found, each with the values that the program must give in every back end."""

import numpy as np
import pytest

import tirc
from tests.schedule.support import refusal, scheduled
from tests.support import interpret, kernel, run_native


def assert_gives(expected, text, **given):
    """The last parameter, after the interpreter and after each level."""
    given = {name: np.array(value) if isinstance(value, list) else value for name, value in given.items()}
    np.testing.assert_array_equal(interpret(text, given=given)[-1], expected)
    for opt in range(3):
        np.testing.assert_array_equal(run_native(text, opt=opt, given=given)[-1], expected, f"-O{opt}")


def integers(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("index", ["i", "i * i % 5"])
def test_a_temporary_keeps_its_values_between_the_rounds_of_a_while(index):
    body = f"""
    S = T.alloc_buffer((5,), "int32")
    w: T.int32 = 0
    while w < 2:
        for i in range(3):
            if w == 1:
                B[i] = S[{index}]
            S[{index}] = A[i] + w
        w += 1
    """
    assert_gives([7, 8, 9], kernel("A: 3, B: 3", body), A=integers(7, 8, 9))


def test_a_temporary_that_the_next_round_of_a_while_reads_keeps_the_order_of_its_writes():
    body = """
    S = T.alloc_buffer((3,), "int32")
    w: T.int32 = 0
    while w < 2:
        for i, j in T.grid(2, 2):
            with T.sblock("b"):
                vi, vj = T.axis.remap("SS", [i, j])
                if vi + vj == 0 and w == 1:
                    B[0] = S[1]
                S[vi + vj] = A[vi]
        w += 1
    """
    assert "may reverse" in refusal(
        kernel("A: 2, B: 1", body), 'i, j = sch.get_loops("b")\nsch.reorder(j, i)'
    )


def test_a_window_in_code_that_never_runs_is_not_refused():
    body = """
    B[0] = 5
    if T.ceildiv(1, 5) != 4 % 3 and T.Div(8, -3) >= 2:
        for i in range(2):
            with T.sblock("b"):
                vi = T.axis.spatial(2, i)
                W = T.match_buffer(A[vi, 0:2], (2,), "int32")
                B[0] = W[1]
    """
    assert_gives([5], kernel("A: 2x2, B: 1", body))


def test_a_block_does_not_leave_the_loop_that_declares_its_buffer():
    body = """
    for i in range(4):
        S = T.alloc_buffer((1,), "int32")
        S[0] = i
        with T.sblock("producer"):
            vi = T.axis.spatial(4, i)
            A[vi] = S[0]
    for j in range(4):
        with T.sblock("consumer"):
            vj = T.axis.spatial(4, j)
            B[vj] = A[vj]
    """
    steps = 'sch.compute_at("producer", sch.get_loops("consumer")[0])'
    assert "S is declared here" in refusal(kernel("A: 4, B: 4", body), steps)


@pytest.mark.parametrize(
    "value",
    [
        'T.Cast("float16", A[i] << 24)',
        'T.Cast("float16", T.Cast("float32", A[i] << 24))',
        'T.Cast("float16", T.Cast("int8", A[i])) * T.float16(32768)',
    ],
)
def test_a_round_integer_overflows_float16(value):
    text = kernel("A: 3, B: 3 float32", f"for i in range(3):\n    B[i] = {value}")
    assert_gives([0, np.inf, -np.inf], text, A=integers(0, 2, -3))


def test_two_lanes_round_to_float16():
    text = kernel("A: 2 float32, B: 2 float16", 'B[0:2] = T.Cast("float16x2", A[0:2])')
    assert_gives([65504, -np.inf], text, A=np.array([65519, -65520], np.float32))


def test_a_block_in_an_empty_loop_can_be_moved():
    body = """
    for i, j in T.grid(4, 0):
        with T.sblock("never"):
            v = T.axis.spatial(8, i * 2 + j)
            A[v // 2] = A[v] + 1
    for k in range(8):
        with T.sblock("copy"):
            vk = T.axis.spatial(8, k)
            B[vk] = A[vk]
    """
    scheduled(kernel("A: 8, B: 8", body), 'sch.compute_at("never", sch.get_loops("copy")[0], True)')


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(3):\n    B[i] = (1 if i <= n * -3 - i else 2) + A[T.Cast('int8', i * 4) % n] * 0",
        "for t, i in T.grid((n + 15) // 16, 16):\n    if t * 16 + i < n:\n        B[t * 16 + i] = 2",
    ],
)
def test_lowered_text_is_not_refused_for_sizes_that_its_source_only_checks(body):
    lowered = tirc.lower(kernel("A: n, B: 3", body), unchecked=True)
    np.testing.assert_array_equal(run_native(str(lowered), sizes={"n": 3})[-1], [2, 2, 2])
    with pytest.raises(tirc.TircError, match=r"out of bounds|division by zero"):
        run_native(str(lowered), sizes={"n": 0 if "%" in body else 16})


def test_a_recurrence_that_llvm_vectorizes_wrongly_still_compiles():
    body = """
    t = T.alloc_buffer((32,), "int32")
    for y, x in T.grid(4, 8):
        t[y * 8 + x] = X[(y * 13 + x * 5 + 4) % 97] + (t[(y - 2) * 8 + x - 1] if y >= 2 and x >= 1 else 2)
        Y[(y * 9 + x) % 61] = (
            Y[(y * 9 + x) % 61] * 3
            + (t[y * 8 + x - 16] if y >= 2 else 2)
            + (t[y * 8 + x - 2] if x >= 2 else 2)
        )
    """
    text = kernel("X: 97, Y: 61", body)
    assert_gives(interpret(text)[-1], text)


def test_a_masked_strided_load_where_vector_registers_are_scarce():
    """With AVX-512, the load's mask is computed in an upper register."""
    there, here = 'T.Ramp(T.Cast("int64", j % 3), T.int64(2), 4)', "T.Ramp(i, T.int64(1), 4)"
    body = f"""
    w: T.int32 = 0
    while w < 4 and T.Cast("bool", T.Cast("int32", n)):
        w += 1
        for i in range(n - 1, -1, -1):
            for j in range(1, 35, 2):
                T.masked_store(
                    Y,
                    T.clz(
                        T.Cast("int16x4", T.Broadcast(S[0], 4))
                        - T.Cast("int16x4", T.masked_load("int32x4", Y, i, {there}, 0 <= {there} and {there} < n))
                    ),
                    i, {here}, 0 <= {here} and {here} < n,
                )
            for k in range(n):
                S[0] += T.fmod(T.Cast("float32", w) * T.Cast("float32", i * i % 8), T.Cast("float32", P[0]))
    """
    text = kernel("S: 1 float32, P: 1, Y: nxn", body)
    given = {"S": np.float32([-7.5]), "P": integers(6), "Y": np.full((17, 17), 20000, np.int32)}
    assert_gives(interpret(text, given=given)[-1], text, **given)


@pytest.mark.parametrize("value", ["A[v]", "A[0] // T.min(v - 8, 0)"])
def test_a_partition_is_not_refused_for_a_part_that_only_wrong_sizes_reach(value):
    body = f"""
    for i in range(n):
        with T.sblock("B"):
            v = T.axis.spatial(n, i)
            B[v] = {value}
    """
    text, schedule = kernel("A: 8, B: n", body), 'sch.loop_partition(sch.get_loops("B")[0], [8, None])'
    lowered = str(tirc.lower(text, opt=0, schedule=schedule, unchecked=True))
    np.testing.assert_array_equal(run_native(lowered, sizes={"n": 5})[1], interpret(text, sizes={"n": 5})[1])
    with pytest.raises(tirc.TircError, match=r"out of bounds|division by zero"):
        run_native(lowered, sizes={"n": 9})


@pytest.mark.parametrize("n", [0, 2, 4])
@pytest.mark.parametrize(("size", "guard"), [("64 // n", "t >= 0"), ("64 // (n - 2)", "n > 2")])
def test_a_size_across_a_barrier_fails_only_if_a_thread_declares_it(size, guard, n):
    body = f"""
    for t in T.thread_binding(n, thread="threadIdx.x"):
        if {guard}:
            L = T.alloc_local(({size},), "int32")
            L[{size} - 1] = A[t]
            T.tvm_storage_sync("shared")
            B[t] = L[{size} - 1]
    """
    text, given = kernel("A: n, B: n", body), {"A": np.arange(n, dtype=np.int32)}
    assert_gives(interpret(text, given=given)[-1], text, **given)


@pytest.mark.parametrize(
    "own", ['R = T.match_buffer(A[v, 0:4], (4,), "int32")', 'R = T.sblock_alloc_buffer((4,), "int32")']
)
def test_the_regions_of_a_block_do_not_name_its_own_buffers(own):
    body = f"""
    for i in range(4):
        with T.sblock("b"):
            v = T.axis.spatial(4, i)
            {own}
            R[v] = A[0, 1] + v
            C[v] = B[R[v] % 5]
    """
    scheduled(kernel("A: 4x4, B: 5, C: 4", body), 'sch.blockize(sch.get_loops("b")[0])')


@pytest.mark.parametrize(
    "layout",
    [
        f"(T.int64({2**32}), T.int64({2**32}))",
        f"(n * T.int64({2**60}), 16)",
        f"(n + T.int64({2**62}), 4)",
        f"(4, 4), strides=(T.int64({2**62}), 1)",
    ],
)
def test_a_buffer_whose_size_would_wrap_is_refused(layout):
    with pytest.raises(tirc.TircError, match=r"t spans more than 2\^63 - 1 elements"):
        tirc.parse(kernel("A: n", f"t = T.alloc_buffer({layout})"))


@pytest.mark.parametrize("extent", [0, 4])
@pytest.mark.parametrize("use", ["C[u] = B[A[u] % 4, u]", "row = A[u] % 4; C[u] = B[row, u]"])
def test_a_consumer_that_picks_its_element_from_memory_is_not_inlined(use, extent):
    body = f"""
    for i, j in T.grid(4, 4):
        with T.sblock("make"):
            v, w = T.axis.remap("SS", [i, j])
            B[v, w] = v * 4 + w
    for k in range({extent}):
        with T.sblock("use"):
            u = T.axis.spatial(4, k)
            {use}
    """
    message = refusal(kernel("A: 4, B: 4x4, C: 4", body), 'sch.reverse_compute_inline("use")')
    assert "it does not say which element of B it reads" in str(message)
