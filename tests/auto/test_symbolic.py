"""One kernel with symbolic sizes is exact at every size, whichever of its versions runs."""

import numpy as np
import pytest

import tirc
from tests.auto.pipelines import padded, program, stage
from tests.backend.test_llvm_nests import TARGETS
from tests.support import arguments, assert_equal_arrays, interpret

SHAPE = "m", "n"
#: Around one, one and a half, two and three vectors of 4, 8 and 16 lanes.
COLUMNS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 15, 16, 17, 18, 19, 24, 25, 31, 32, 33, 34, 40, 41, 49]


def window(reach):
    side = 2 * reach + 1
    return program(SHAPE, padded("pad", "x", SHAPE, reach), stage("y", SHAPE, "pad[i + p, j + q]", (side, 3)))


def neighbours(before, after):
    left = f"T.if_then_else({before} <= j, x[i, j - {before}], T.float32(1))"
    right = f"T.if_then_else(j + {after} < n, x[i, j + {after}], T.float32(2))"
    return program(SHAPE, stage("y", SHAPE, f"{left} - {right} * x[i, j]"))


def check(text, target, shapes):
    compiled = tirc.compile(text, target=target.name, strict_float=True)
    for shape in shapes:
        sizes = dict(zip(SHAPE, shape, strict=True))
        actual = arguments(text, sizes=sizes)
        compiled(*actual)
        assert_equal_arrays(interpret(text, sizes=sizes), actual, message=str(sizes))


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize(
    "text",
    [window(1), window(2), neighbours(1, 1), neighbours(4, 2), neighbours(1, 9)],
    ids=["window", "tall", "near", "uneven", "far"],
)
def test_edges_are_exact_at_any_size(text, target):
    heights = [1, 9, 2, 0, 3, 1, 11]
    shapes = [(heights[at % len(heights)], columns) for at, columns in enumerate(COLUMNS)]
    check(text, target, [*shapes, (9, 1), (9, 17), (9, 26), (0, 0), (99, 2)])


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_transpose_is_exact_whether_or_not_its_rows_conflict(target):
    text = program(SHAPE, stage("y", SHAPE[::-1], "x[j, i] + T.Cast('float32', i)"))
    compiled = tirc.compile(text, target=target.name)
    for rows, columns in (0, 5), (1, 1), (3, 17), (131, 45), (512, 1), (512, 301), (1024, 301), (2048, 135):
        x, y = arguments(text, sizes={"m": rows, "n": columns})
        compiled(x, y)
        np.testing.assert_array_equal(y, x.T + np.arange(columns, dtype="float32")[:, None])
