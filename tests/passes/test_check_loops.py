from itertools import count

import numpy as np
import pytest

import tirc
from tests.schedule.support import refusal, scheduled
from tests.support import assert_equal_arrays, interpret, kernel, run_native, transform
from tirc.driver.pipelines import checking
from tirc.errors import TircError
from tirc.passes.base import Context
from tirc.syntax import parse


def checked(params, body):
    module, context = parse(kernel(params, body)), Context()
    for step in checking():
        module = step(module, context)
    return str(module), [remark.message for remark in context.remarks]


@pytest.mark.parametrize(
    ("params", "body"),
    [
        (
            "A: 64",
            "for f in T.parallel(16):\n    for j in range(4):\n        A[f % 4 * 16 + j * 4 + f // 4] += 1",
        ),
        ("A: 64", "for i in T.parallel(32):\n    A[i * 2] = A[i * 2 + 1]"),
        ("A: 64", "for i in T.parallel(32):\n    A[i] = A[63 - i]"),
        ("A: 64", "for i in T.parallel(8):\n    A[i * 3 % 8] += 1"),
        ("A: 64", "for i in T.parallel(8):\n    if i == 3:\n        A[0] = 1"),
        ("A: 64", "for i in T.parallel(8):\n    A[i * 8:i * 8 + 8] = T.Broadcast(i, 8)"),
        ("A: 8x8", "for t in range(1, 8):\n    for i in T.parallel(7):\n        A[t, i] = A[t - 1, i + 1]"),
        ("A: 8x8, I: 8", "for j in T.parallel(8):\n    for k in range(8):\n        A[I[k], j] += 1"),
        (
            "A: nxm",
            "F = A.view(n * m)\nfor i in T.parallel(n):\n    for j in range(m):\n        F[i * m + j] += 1",
        ),
        (
            "A: nxm",
            "F = A.view(n * m)\nfor j in T.parallel(m):\n    for i in range(n):\n        F[i * m + j] += 1",
        ),
        ("A: nxm", "for f in T.parallel(n * m):\n    A[f // m, f % m] += 1"),
        (
            "A: 8",
            'V = T.decl_buffer((32,), "int8", data=A.data)\nfor i in T.parallel(8):\n    A[i] = V[i * 4 + 3]',
        ),
        (
            "A: 64",
            'for i in T.parallel(8):\n    T.call_extern("int32", "f", A.access_ptr("w", offset=i * 8, extent=8))',
        ),
        (
            "A: 10, B: 8",
            'H = T.alloc_buffer((10,), "int32")\nfor i in T.parallel(8):\n    for k in range(3):\n        H[i + k] = A[i + k]\n    B[i] = H[i] + H[i + 2]',
        ),
    ],
)
def test_a_true_claim_stands(params, body):
    text, remarks = checked(params, body)
    assert "T.parallel" in text and not remarks


@pytest.mark.parametrize(
    ("params", "body", "words"),
    [
        (
            "A: 8",
            "for t in T.parallel(7):\n    A[t + 1] = A[t]",
            "iteration t=1 reads A[1], which iteration t=0 writes",
        ),
        (
            "A: 8",
            "for t in T.vectorized(7):\n    A[t] = A[t + 1]",
            "iteration t=1 writes A[1], which iteration t=0 reads",
        ),
        ("A: 8", "for t in T.parallel(8):\n    A[t // 2] = t", "iteration t=1 writes A[0]"),
        ("A: 8", "V = A.view(8)\nfor t in T.parallel(8):\n    A[t] = V[7 - t]", "cannot run in parallel"),
        ("A: 16", "for t in T.parallel(3):\n    A[t * 4:t * 4 + 5] = T.Broadcast(t, 5)", "writes A[4]"),
        ("A: n", "for t in T.parallel(n):\n    A[0] += 1", "(with n=2)"),
        (
            "A: 8",
            'S = T.alloc_buffer((1,), "int32")\nS[0] = 0\nfor t in T.parallel(8):\n    S[0] += A[t]\nA[0] = S[0]',
            "reads S[0]",
        ),
    ],
)
def test_a_false_claim_is_refused_with_a_witness(params, body, words):
    with pytest.raises(TircError) as error:
        checked(params, body)
    assert words in str(error.value)


@pytest.mark.parametrize(
    "body",
    [
        "for i in T.parallel(8):\n    A[I[i]] += 1",
        "for i in T.parallel(8):\n    if I[i] > 0:\n        A[0] = i",
        "for i in T.parallel(8):\n    A[i * i % 8] = i",
        'for i in T.parallel(8):\n    T.call_extern("int32", "f", T.address_of(A[i]))',
        'for i in T.parallel(4):\n    T.call_extern("int32", "f", A.access_ptr("w", offset=i, extent=2))',
        'for i in T.parallel(8):\n    A[i] = T.call_extern("int32", "next")',
        "for i in T.parallel(8):\n    if I[i] == 0:\n        break\n    A[i] = 1",
    ],
)
def test_an_unproved_claim_runs_in_order(body):
    text, remarks = checked("A: 8, I: 8", body)
    assert "T.parallel" not in text and "runs in order" in remarks[0]


def test_a_witness_leaves_out_parameters_that_play_no_part():
    with pytest.raises(TircError) as error:
        checked("A: 8, k: T.int32", "for t in T.parallel(8):\n    A[0] += k")
    assert "k=" not in str(error.value)


def test_a_claim_about_a_thousand_unrolled_stores_is_proved():
    stores = "".join(f"\n    A[{k * 8} + i] += 1" for k in range(1000))
    assert "T.parallel" in checked("A: 8008", f"for i in T.parallel(8):{stores}")[0]
    with pytest.raises(TircError, match="cannot run in parallel"):
        checked("A: 8008", f"for i in T.parallel(9):{stores}")


def test_scratch_whose_last_value_is_used_runs_in_order():
    body = 'S = T.alloc_buffer((1,), "int32")\nfor i in T.parallel(8):\n    S[0] = A[i]\n    B[i] = S[0]\nA[0] = S[0]'
    module = transform(kernel("A: 8, B: 8", body), *checking(), given={"A": np.arange(8, dtype="int32")})
    assert "T.parallel" not in str(module)


def test_unrolled_code_with_lets_between_its_stores_stays_parallel():
    rounds = [
        f"    c{n} = i % 2 * 2 + i // 2 * 8 + {n % 2}\n    A[c{n}] += A[c{n} + 4]\n" for n in range(150)
    ]
    text, remarks = checked("A: 16", "for i in T.parallel(4):\n" + "".join(rounds))
    assert "T.parallel" in text and not remarks


CALLING = """
@I.ir_module
class M:
    @T.prim_func(private=True)
    def row(n: T.int32, a: T.Buffer((n,), "int32"), b: T.Buffer((8,), "int32")):
        for j in range(8):
            b[j] = a[n - 1 - j] * 2

    @T.prim_func(private=True)
    def ticket() -> T.int32:
        return T.call_extern("int32", "next_ticket")

    @T.prim_func
    def main(X: T.Buffer((9, 8), "int32"), Y: T.Buffer((9, 8), "int32")):
        for i in T.parallel(8):
            with T.sblock("b"):
                T.reads(X[i, 0])
                T.writes(Y[i, 0])
                {}
"""


@pytest.mark.parametrize(
    ("call", "is_parallel"),
    [
        ("M.row(16, T.address_of(X[i, 0]), T.address_of(Y[i, 0]))", True),
        ("M.row(8, X.data, T.address_of(Y[i, 0]))", True),
        ("M.row(8, T.address_of(X[i, 0]), T.address_of(X[i, 0]))", True),
        ("M.row(16, T.address_of(X[i, 0]), T.address_of(X[i, 0]))", False),
        ("M.row(8, T.address_of(X[i, 0]), T.address_of(Y[0, i]))", False),
        ("Y[i, 0] = M.ticket()", False),
    ],
)
def test_a_call_is_judged_by_what_its_function_does(call, is_parallel):
    text = CALLING.format(call)
    assert ("T.parallel" in str(tirc.lower(text))) == is_parallel
    expected, actual = (run(text, libs={"next_ticket": count().__next__}) for run in (interpret, run_native))
    assert_equal_arrays(expected, actual)


def test_calls_keep_their_order_only_if_the_function_reaches_outside():
    text = """
@I.ir_module
class M:
    @T.prim_func(private=True)
    def inner(x: T.int32) -> T.int32:
        return {}

    @T.prim_func(private=True)
    def outer(x: T.int32) -> T.int32:
        return M.inner(x)

    @T.prim_func
    def main(Y: T.Buffer((4, 4), "int32")):
        for i, j in T.grid(4, 4):
            with T.sblock("b"):
                Y[i, j] = M.outer(i - j)
"""
    swap = 'i, j = sch.get_loops("b")\nsch.reorder(j, i)'
    assert "for j, i in" in str(scheduled(text.format("x * x"), swap))
    assert "cannot see" in refusal(text.format('T.call_extern("int32", "next_ticket")'), swap)


def test_two_iterations_are_enough_for_a_false_claim():
    with pytest.raises(TircError, match=r"iteration t=1 reads A\[1\], which iteration t=0 writes"):
        checked("A: 3", "for t in T.parallel(2):\n    A[t + 1] = A[t]")
