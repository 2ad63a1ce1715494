"""A program and its lowered text get the same random indices."""

import pytest

import tirc
from tests.support import assert_equal_arrays
from tirc.backend.inputs import random_arguments

PROGRAM = """
n = TypeVar("n")

@T.prim_func
def main(A: T.Buffer({}, "float32"), I: T.Buffer((40,), "{}"), B: T.Buffer((40, 3), "float32")):
    for i, j in T.grid(40, 3):
        B[i, j] = A[{}]
"""


@pytest.mark.parametrize("opt", [0, 1, 2])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize(
    ("shape", "indices"),
    [
        ("(3, 5, 4)", "j, I[i], 1"),
        ("(3, 5)", "j, I[i]"),
        ("(6, 3)", "I[i], j"),
        ("(n, 3)", "I[i], j"),
        ("(3, n)", "j, I[i]"),
    ],
)
def test_lowering_keeps_the_inputs(shape, indices, dtype, opt):
    source = tirc.parse(PROGRAM.format(shape, dtype, indices))
    lowered = tirc.parse(str(tirc.lower(source, opt=opt)))
    sizes = {"n": 6} if "n" in shape else {}
    assert_equal_arrays(*(random_arguments(it, it.entry(), {}, sizes) for it in (source, lowered)))
