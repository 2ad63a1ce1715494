"""Bounds that passes and steps take from inner code, and then evaluate or count on further out."""

from textwrap import indent

import pytest

import tirc
from tests.schedule.support import refusal, scheduled
from tests.support import assert_same_meaning, kernel

PARAMS = "N: n, M: m, A: 64, B: 64"
X = 'X = T.alloc_buffer((64,), "int32")\n'
FILLED = X + "for i in range(64):\n X[i] = A[i]\n"
SIZES = [{"n": 0, "m": 5}, {"n": 1, "m": 2}, {"n": 3, "m": 7}]

#: Only a guard, or a loop that is empty, keeps each divisor from being zero.
DIVIDING = [
    "for i in range(n):\n if i < m // n:\n  N[i] = 1",
    "for i in range(16):\n if 0 < n and i < T.min(m // n, 4):\n  A[i] = 1",
    "for i in range(16):\n for j in range(n):\n  N[j] += T.if_then_else(i < 12 + m // n, 1, 2)",
    "for i in T.vectorized(4):\n if n != 1:\n  A[i] = B[(i + m // (n - 1)) % 16]",
    FILLED + "if n > 0:\n for i in range(4):\n  B[i] = X[i + m // n % 32]",
    FILLED + "for i in range(n):\n N[i] = X[m % n % 32]",
    'assert n < 60, "small"\n' + FILLED + "for i in range(n):\n N[i] = X[n - 1 - m % n]",
    'X = T.alloc_buffer((n + 1,), "int32")\nfor i in range(n + 1):\n X[i] = i\nB[0] = X[A[0] % (n + 1)]\n'
    'for i in range(n):\n Y = T.alloc_buffer((2 * n - m % n,), "int32")\n'
    " for j in range(2 * n - m % n):\n  Y[j] = j\n N[i] = Y[A[1] % (2 * n - m % n)]",
    'X = T.alloc_buffer((m,), "int32")\nif n > 0:\n for i in range(m // n):\n  X[i] = M[i]\n'
    " for i in range(m // n):\n  M[i] = X[m // n - 1 - i]",
]


def block(loops, axes, *body):
    """A block "b" inside `loops`, which are the headers of statements."""
    text = "\n".join([*(f"{name} = T.axis.{axis}" for name, axis in axes.items()), *body])
    for header in [*loops, 'with T.sblock("b")'][::-1]:
        text = f"{header}:\n{indent(text, ' ')}"
    return text + "\n"


def reduction(extent, *loops):
    axes = {"v": "spatial(4, i)", "r": f"reduce({extent}, k)"}
    return block([*loops, f"for k in range({extent})"], axes, "with T.init():", " A[v] = 0", "A[v] += B[r]")


def assert_keeps_results(body, schedule=""):
    program = kernel(PARAMS, body)
    for sizes in SIZES:
        assert_same_meaning(program, tirc.lower(scheduled(program, schedule, sizes=sizes)), sizes=sizes)


@pytest.mark.parametrize("body", DIVIDING)
def test_lowering_adds_no_division_by_zero(body):
    assert_keeps_results(body)


ROWS = "for i in range(4)"
SUM = 'k = sch.get_loops("b")[-1]\n'


@pytest.mark.parametrize(
    ("body", "schedule"),
    [
        (
            block(["for i in range(n)"], {"v": "spatial(n, i)"}, "N[v] = A[m // n % 64]"),
            'sch.cache_read("b", 0, "local")',
        ),
        (reduction("m // n", "if n > 0", ROWS), SUM + "sch.rfactor(k, 0)"),
        (reduction("m // (n - 1) % 8", "if n != 1", ROWS), SUM + "sch.rfactor(k, 0)"),
        (reduction("m // (n - 1) % 8", "if n != 1", ROWS), 'sch.cache_write("b", 0, "local")'),
        (
            block(
                [ROWS, "for j in range(n)", "for k in range(m // n)"],
                {"v": "spatial(4, i)", "q": "reduce(n, j)", "r": "reduce(m, k)"},
                "A[v] += N[q] * M[r]",
            ),
            SUM + "sch.rfactor(k, 0)",
        ),
    ],
)
def test_steps_add_no_division_by_zero(body, schedule):
    assert_keeps_results(body, schedule)


@pytest.mark.parametrize("step", ['sch.decompose_reduction("b", i)', 'sch.reindex("b", "B")'])
def test_a_step_that_would_leave_the_guard_of_a_divisor_behind_is_refused(step):
    program = kernel(PARAMS, reduction("m // n", ROWS, "if n > 0"))
    assert "cannot" in refusal(program, f'i, k = sch.get_loops("b")\n{step}')


def test_a_loop_does_not_cover_all_that_its_bound_could_reach():
    def partly(buffer):
        return block(["for j in range((n & 6) + 1)"], {"v": "spatial(7, j)"}, f"{buffer}[v] = 1")

    overwritten = f"{X}for j in range(7):\n X[j] = A[j]\n{partly('X')}for j in range(7):\n B[j] = X[j]"
    assert_keeps_results(overwritten)
    assert_keeps_results(partly("B"), 'sch.cache_write("b", 0, "local")')
    assert "cannot be inlined" in refusal(kernel(PARAMS, overwritten), 'sch.compute_inline("b")')
