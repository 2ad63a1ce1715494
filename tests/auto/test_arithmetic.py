"""Counting a function's arithmetic, for the rates of `tirc bench`."""

from tests.support import as_module, kernel
from tirc.analysis.arithmetic import operations_of
from tirc.ir import FLOAT32


def test_a_multiply_add_counts_twice_and_indices_not_at_all():
    body = "for i, k in T.grid(n, 8):\n    B[i] += A[i, 7 - k] * A[i, k]"
    func = as_module(kernel("A: nx8 float32, B: n float32", body)).entry()
    assert operations_of([func, func], dict.fromkeys(func.sizes, 5)) == {FLOAT32: 2 * 2 * 5 * 8}


def test_a_count_that_depends_on_data_is_unknown():
    func = as_module(kernel("A: 4", "for i in range(A[0]):\n    A[1] += 1")).entry()
    assert operations_of([func], {}) is None
