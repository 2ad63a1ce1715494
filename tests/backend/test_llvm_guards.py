"""Guards and symbolic bounds become the limits of a tiled nest, and exactly the guarded points run."""

import random

import pytest

from tests.support import assert_equal_arrays, interpret, kernel, run_native

GUARDS = [
    "j < 1 and j + t < n",
    "j + t < 1",
    "t * 16 + j < n",
    "t * 16 + j < 37",
    "i + 2 < n and k < n",
    "i + j < n",
    "k + t * 5 < 12",
    "3 <= j and j < n",
    "5 < n",
    "j < n and j < 2 * n - 2",
]


@pytest.mark.parametrize("guard", GUARDS)
def test_only_guarded_points_run(guard):
    loops = random.Random(guard).sample(["i in range(9)", "j in range(16)", "k in range(5)"], 3)
    text = kernel(
        "A: 9x5, B: 5x16, C: 3x9x16, D: n",
        f"""
        for t in range(3):
            for {loops[0]}:
                for {loops[1]}:
                    for {loops[2]}:
                        if {guard}:
                            C[t, i, j] += A[i, k] * B[k, j]
        """,
    )
    for n in (1, 21):
        assert_equal_arrays(interpret(text, sizes={"n": n}), run_native(text, sizes={"n": n}), message=text)


def masked(extent, body):
    """The hint keeps `split-edges` from turning the guard into a bound."""
    loop = f'for i in T.serial({extent}, annotations={{"pragma_masked_edges": 1}}):'
    return kernel("A: 32x32, C: 32x32, D: n", f"{loop}\n    for j in range(32):\n        {body}")


@pytest.mark.parametrize(
    ("extent", "guard"), [("n", "i < 1"), ("4 * n", "i < 4"), ("T.min(n, 9) * 8", "i < 8")]
)
@pytest.mark.parametrize("n", [0, 2])
def test_a_loop_that_a_guard_bounds_may_still_be_empty(extent, guard, n):
    text = masked(extent, f"if {guard}: C[i, j] = A[i, j] + 1")
    assert_equal_arrays(interpret(text, sizes={"n": n}), run_native(text, sizes={"n": n}))


def test_lanes_past_the_end_of_a_loop_do_not_divide_by_zero():
    text = masked(20, "if i < n: C[0, i] += A[j, i] // (20 - i)")
    assert_equal_arrays(interpret(text, sizes={"n": 19}), run_native(text, sizes={"n": 19}))
