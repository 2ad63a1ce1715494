import pytest

from tests.support import assert_equal_arrays, interpret, kernel, run_native, transform
from tirc.passes.base import Context
from tirc.passes.vectorize import Vectorize


def vectorized(body, header="for i in T.vectorized(7):", params="A: 16, B: 16", lanes=None, **inputs):
    text, context = kernel(params, header + "\n    " + body.replace("\n", "\n    ")), Context()
    module = transform(text, Vectorize(lanes), context=context, **inputs)
    assert_equal_arrays(interpret(text, **inputs), run_native(module, **inputs))
    return str(module), [remark.message for remark in context.remarks]


@pytest.mark.parametrize(
    "body",
    [
        "B[i] = A[15 - i] * i + A[0]",
        "B[i * 2] = A[A[i] % 16] // 3",
        "x = A[i] + 1\nB[i] = x\nB[i + 8] = x * B[i]",
        "if B[i] > 0:\n    B[i] = 0\n    A[i] = 1\nelse:\n    B[i] = 5",
        "B[i] = T.if_then_else(i > 0 and A[i - 1] > 0, A[i - 1], A[i])",
        "for k in range(3):\n    if k != 1:\n        B[i] += A[i + k]",
        "s: T.int32 = 0\nfor k in range(3):\n    s = s + A[i + k]\nB[i] = s",
        'S = T.alloc_buffer((2,), "int32")\nS[i % 2] = A[i]\nS[1 - i % 2] = 3\nB[i] = S[0]',
        "if i == 2:\n    B[15] = A[i]",
        'B[T.Cast("int64", i)] = T.Cast("int32", T.floor(T.Cast("float32", A[i]) / 3.0))',
    ],
)
def test_a_loop_becomes_vectors(body):
    text, remarks = vectorized(body)
    assert "for i" not in text and not remarks


def test_a_load_that_no_lane_needs_is_not_made():
    text, _ = vectorized("if i + n < 3:\n    B[i] = A[0]", params="A: n, B: 16", sizes={"n": 4})
    assert "for i" not in text


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("if A[i] != 0:\n    B[i] = 8 // A[i]", "divide by zero"),
        ("for k in range(i):\n    B[i] += 1", "differs between lanes"),
        ("B[i] = 3\nwhile B[i] > 0:\n    B[i] -= 1", "has no vector form"),
        ("B[A[i] % 16] += 1", "not proved independent"),
    ],
)
def test_a_loop_with_no_vector_form_runs_in_order(body, reason):
    text, remarks = vectorized(body)
    assert "for i in range(7)" in text and reason in remarks[0]


@pytest.mark.parametrize("n", [0, 1, 2, 5, 6, 11])
def test_a_symbolic_loop_is_cut_to_a_width(n):
    header = "for i in T.vectorized(1, n):"
    text, _ = vectorized("B[i] = A[i - 1] + A[0]", header, "A: n, B: n", lanes=4, sizes={"n": n})
    assert "masked_store" in text and "T.vectorized" not in text


@pytest.mark.parametrize(
    "body",
    ["T.masked_store(A, B[i], i, i < 3)", 'A[i] = T.masked_load("int32", B, i + 12, i < 3)'],
)
def test_the_mask_of_a_single_element_is_kept(body):
    program = kernel("A: 16, B: 16", f"for i in T.vectorized(7):\n    {body}")
    assert "for " not in str(transform(program, Vectorize()))
