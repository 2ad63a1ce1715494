import pytest

import tirc
from tests.support import assert_same_meaning, kernel

PADDED = """
for i, j in T.grid(13, 11):
    Y[i, j] = T.if_then_else(3 <= i and i < 10 and 3 <= j and j < 8, X[i - 3, j - 3], 0)
"""
MIRRORED = """
for i, j in T.grid(13, 11):
    Y[i, j] = X[T.min(T.max(i - 3, 0), 6), T.Select(j < 3, 3 - j, T.min(j - 3, 4))]
"""
TAIL = """
for i in range(40):
    for j in T.vectorized(4):
        if i * 4 + j < 140:
            Y[0, j] = X[0, j]
        else:
            Y[1, j] = 0
"""


@pytest.mark.parametrize("body", [PADDED, MIRRORED, TAIL])
def test_lowered_text_is_lowered_as_it_is(body):
    text = kernel("X: 7x5, Y: 13x11", body)
    once = str(tirc.lower(text))
    assert str(tirc.lower(once)) == once
    assert_same_meaning(text, once)
