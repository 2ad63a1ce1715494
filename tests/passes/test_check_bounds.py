import numpy as np
import pytest

from tests.support import interpret, kernel, run_native, transform
from tirc.driver.pipelines import lowering
from tirc.errors import TircError
from tirc.passes.check_bounds import CheckBounds
from tirc.syntax import parse


def checks(module):
    return str(module).count("assert ")


@pytest.mark.parametrize(
    ("params", "body"),
    [
        ("A: 8, B: 8", "for i in range(10):\n    if i < 8:\n        B[i] = A[7 - i]"),
        ("A: 8, B: 8", "for i in range(8):\n    B[i] = T.if_then_else(i > 0 and A[i - 1] > 0, A[i - 1], 0)"),
        (
            "A: 8, B: 8",
            "for i in range(8):\n    B[i] = A[A[i] % 8] + A[T.max(T.min(A[i], 7), 0)] + A[A[i] & 7]",
        ),
        ("A: 8, B: 8", "for i in range(8):\n    if 0 <= A[i] and A[i] < 8:\n        B[i] = A[A[i]]"),
        ("A: 256, B: 8 uint8", "for i in range(8):\n    A[B[i]] = 1"),
        ("A: 4, B: 8", "for i in range(0, 9, 3):\n    B[i + 1] = A[i - i // 4 * 4]"),
        ("A: nxm, B: nxm", "F = A.view(n * m)\nfor f in range(n * m):\n    B[f // m, f % m] = F[f]"),
        (
            "A: n, B: n",
            "for o, i in T.grid((n + 3) // 4, 4):\n    if o * 4 + i < n:\n        B[o * 4 + i] = A[o * 4 + i]",
        ),
        ("A: n, B: m", "for i in range(n):\n    A[i] = B[i % m]"),
        ("A: nxn", "for i in range(n):\n    for j in range(i):\n        A[j + 1, i - j] = 0"),
    ],
)
def test_proved_accesses_need_no_check(params, body):
    assert not checks(CheckBounds()(parse(kernel(params, body))))


@pytest.mark.parametrize(
    ("params", "body", "words"),
    [
        ("A: 8", "for i in range(8):\n    A[i + 1] = 0", "the index is 8, outside range(8) when i=7"),
        ("A: 4x4", "for i in range(5):\n    A[0, i] = 0", "dimension 1 is 4"),
        ("A: n", "for i in range(n):\n    A[i] = A[i - 1]", "is -1, outside range(1) when i=0 (with n=1)"),
        ("A: 8", "A[6:10] = T.Broadcast(0, 4)", "is 8"),
        (
            "A: 8",
            'V = T.decl_buffer((8,), "int64", data=A.data)\nfor i in range(8):\n    V[i] = 0',
            "outside A when i=4",
        ),
        ("A: 8", "for i in range(8):\n    A[i] = 8 // (i - 3)", "division by zero when i=3"),
    ],
)
def test_a_sure_failure_is_refused_with_a_witness(params, body, words):
    with pytest.raises(TircError) as error:
        CheckBounds()(parse(kernel(params, body)))
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("for i in range(4):\n    B[i] = A[0, I[i]]", [0, 1, 2, 3], [0, 4, 0, 0]),
        (
            "for i in range(4):\n    B[i] = T.if_then_else(I[i] != 9, A[I[i], 0], 0)",
            [9, 9, 3, 0],
            [9, -1, 0, 0],
        ),
        ("B[0:4] = A[1, I[0:4]]", [3, 2, 1, 0], [0, 0, 4, 0]),
        ("B[0:4] = A[1, T.Ramp(I[0], 1, 4)]", [0, 0, 0, 0], [1, 0, 0, 0]),
        ("B[0] = 0\nwhile I[B[0]] != 0:\n    B[0] += 1", [1, 1, 1, 0], [1, 1, 1, 1]),
        ("if I[0] < 4 and I[0] >= 0:\n    I[0] = I[1]\n    B[I[0]] = 0", [0, 1, 0, 0], [0, 7, 0, 0]),
        (
            'with T.sblock("b"):\n    W = T.match_buffer(A[1, I[0]:I[0] + 2], (2,), "int32")\n    B[0] = W[1]',
            [2, 0, 0, 0],
            [3, 0, 0, 0],
        ),
    ],
)
def test_an_index_from_memory_is_checked_against_its_own_dimension(body, good, bad):
    text = kernel("A: 4x4, I: 4, B: 4", body)
    lowered = transform(text, *lowering(), given={"I": np.int32(good)})
    for run in (interpret, run_native):
        with pytest.raises(TircError, match="out of bounds"):
            run(lowered, given={"I": np.int32(bad)})
    assert not checks(transform(text, *lowering(checked=False), given={"I": np.int32(good)}))


def test_a_check_on_sizes_is_made_once_before_the_loop():
    text = kernel("A: n, B: m", "for i in range(n):\n    B[i] = A[i]")
    checked = transform(text, CheckBounds(), sizes={"n": 3, "m": 5})
    assert str(checked).index("assert") < str(checked).index("for i")
    interpret(checked, sizes={"n": 0, "m": 0})
    with pytest.raises(TircError, match="B is out of bounds"):
        run_native(text, sizes={"n": 6, "m": 5})


def test_lowered_text_gets_no_second_check():
    text = kernel("A: 4x4, I: 4, B: 4", "for i in range(4):\n    B[i] = A[I[i], 1]")
    lowered = transform(text, *lowering(), given={"I": np.int32([0, 1, 2, 3])})
    assert checks(CheckBounds()(parse(str(lowered)))) == checks(lowered) == 1
