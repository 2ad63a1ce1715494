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
