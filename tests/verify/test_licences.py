"""What the float rules allow raises no alarm, whatever later stages make of it; and nothing else passes."""

import pytest

import tirc
from tests.support import kernel
from tests.verify.programs import COLLATZ, NETWORK, elementwise, row_sums

STAGES = {
    "plain": {},
    "products": {"term": "X[i, vk] * W[vk]"},
    "cancelling": {"term": "(X[i, vk] + T.Select(vk % 2 == 0, 1000.5, -1000.5))"},
    "whole and tiny": {"term": "T.Select(vk == 30, X[i, vk] * 1e-9, T.Select(vk < 2, 1.0 - 2.0 * vk, 0.0))"},
    "overflowing": {"term": "X[i, vk] * 1e38"},
    "constant terms": {"term": "T.float32(0.1)"},
    "amplified": {"then": "T.exp(S[i] * 8.0)"},
    "chaotic": {"then": "T.sin(S[i] * 1e7)"},
    "rounded": {"then": 'T.Cast("int32", S[i] * 1e6)', "out": "int32"},
    "narrowed": {"then": 'T.Cast("float16", S[i])', "out": "float16"},
    "branching": {"term": "T.float32(0.1) * (vk - 15)", "then": "T.Select(S[i] > 0.0, X[i, 0], 100.0)"},
    "at a pole": {"term": "X[i, 0] * 0.1 * (vk - 15)", "then": "1.0 / S[i]"},
    "at a logarithm's pole": {"term": "X[i, 0] * 0.1 * (vk - 15)", "then": "T.log(T.fabs(S[i]))"},
    "at a tie": {"term": "W[(vk + i) % 31]", "then": "T.Select(S[i] == S[0], 1.0, 2.0)"},
    "at zero": {"term": "X[i, 0] * 0.1 * (vk - 15)", "then": "T.Select(S[i] != 0.0, 1.0, 2.0)"},
    "at a root": {"term": "X[i, 0] * 0.1 * (vk - 15)", "then": "T.sqrt(S[i])"},
    "indexing": {"term": "X[i, 0] * 0.1 * (vk - 15)", "then": "W[T.Select(S[i] < 0.0, 0, 1)]"},
    "float16": {"dtype": "float16"},
    "bfloat16": {"dtype": "bfloat16"},
    "float64": {"dtype": "float64", "term": "X[i, vk] * W[vk]"},
    "a product": {"op": "*"},
}


@pytest.mark.parametrize("stage", STAGES)
def test_a_declared_reduction_may_be_reordered(stage):
    first, second = (row_sums(31, 8, order=order, **STAGES[stage]) for order in ("k", "(k * 7 + 2) % 31"))
    verdict = tirc.verify(first, second)
    assert verdict, str(verdict)
    assert verdict.licensed or stage in ("constant terms", "narrowed")


def test_a_multiply_add_may_be_fused():
    first = row_sums(16, term="X[i, vk] * W[vk]")
    second = first.replace("S[i] + X[i, vk] * W[vk]", "T.fma(X[i, vk], W[vk], S[i])")
    assert tirc.verify(first, second).licensed and tirc.verify(first, second)
    assert not tirc.verify(first, second, strict_float=True)


def test_an_undeclared_sum_keeps_its_order():
    first, second = (
        kernel("X: 31 float32, Y: 1 float32", f"for k in range(31):\n    Y[0] = Y[0] + X[{index}]")
        for index in ("k", "30 - k")
    )
    assert "this one must be exact" in str(tirc.verify(first, second))


def test_a_math_function_may_be_a_few_ulp_off():
    off = "T.nextafter(T.nextafter(T.tanh(X[i]), 9.0), 9.0)"
    assert tirc.verify(elementwise("T.tanh(X[i]) - Y[i]"), elementwise(f"{off} - Y[i]"))
    assert not tirc.verify(elementwise("T.sqrt(X[i])"), elementwise("T.nextafter(T.sqrt(X[i]), 9.0)"))


def test_one_nan_is_as_good_as_another():
    assert tirc.verify(elementwise("X[i] - Y[i]"), elementwise("Y[i] * -1.0 + X[i]"))


def test_a_schedule_may_split_an_argmax():
    program = kernel(
        "X: 4x32 float32, I: 4",
        """
        M = T.alloc_buffer((4,))
        for i, k in T.grid(4, 32):
            with T.sblock("best"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    I[vi] = -1
                    M[vi] = T.min_value("float32")
                index: T.int32 = T.Select(M[vi] >= X[vi, vk], I[vi], vk)
                value: T.float32 = T.Select(M[vi] >= X[vi, vk], M[vi], X[vi, vk])
                I[vi] = index
                M[vi] = value
        """,
    )
    schedule = 'i, k = sch.get_loops("best")\nko, ki = sch.split(k, [4, 8])\nsch.rfactor(ko, 0)'
    verdict = tirc.verify(program, schedule=schedule, opt=1)
    assert verdict, str(verdict)


@pytest.mark.parametrize("opt", [0, 2])
def test_a_graph_keeps_its_results(opt):
    assert tirc.verify(NETWORK, opt=opt, trials=4)


def test_a_loop_that_never_ends_on_some_inputs_is_tried_on_others():
    assert tirc.verify(COLLATZ, trials=2).compared == 2


SPARSE = kernel(
    "P: 9, C: 40, V: 40 float32, X: 100 float32, Y: 8 float32",
    """
    for i in range(8):
        for k in range(P[i], P[i + 1]):
            Y[i] = Y[i] + V[k] * X[C[k]]
    """,
)


@pytest.mark.parametrize(
    "program",
    [
        SPARSE,
        elementwise("X[i] // Y[i]", "int32"),
        kernel("X: 6x4 float32, I: 5, Y: 5 float32", "for i in range(5):\n    Y[i] = X[I[i] + 2, I[i]]"),
        kernel("X: n, Y: n", 'assert n % 8 == 0, "ragged"\nfor i in range(n):\n    Y[i] = X[i]'),
    ],
    ids=["sparse", "divisor", "shifted index", "constrained size"],
)
def test_valid_inputs_are_found(program):
    verdict = tirc.verify(program, opt=1)
    assert verdict and verdict.compared >= 8


def test_a_program_that_always_fails_is_not_verified():
    program = kernel("X: 4, Y: 4", 'assert X[0] == 123456, "magic"\nY[0] = X[1]')
    verdict = tirc.verify(program, program)
    assert not verdict and "fails on every input that was tried" in str(verdict)


def test_flat_parameters_stand_for_shaped_ones():
    shaped = kernel("X: 3x4, Y: 4x3", "for i, j in T.grid(3, 4):\n    Y[j, i] = X[i, j]")
    flat = kernel("A: 12, B: 12", "for i, j in T.grid(3, 4):\n    B[j * 3 + i] = A[i * 4 + j]")
    assert tirc.verify(shaped, flat) and tirc.verify(flat, shaped)
    with pytest.raises(tirc.TircError, match="take different arguments"):
        tirc.verify(shaped, shaped.replace("(4, 3, )", "(4, 4, )"))
