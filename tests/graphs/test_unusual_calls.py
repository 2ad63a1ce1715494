"""Sizes that do not fit or that wrap, and functions that are alike in all but one detail."""

import numpy as np
import pytest

import tirc
from tests.graphs.support import X, failure, module, result

SIZED = 'x: R.Tensor((n,), "int32")'
BUMPED = 'y = R.call_tir(cls.bump, (x,), R.Tensor((n,), "int32"))'
LARGE = np.zeros(1 << 15, np.int32)
SQUARES = """
@T.prim_func(private=True)
def fill(A: T.Buffer((m, k), "int32")):
    for i, j in T.grid(m, k):
        A[i, j] = 1

@T.prim_func(private=True)
def last(A: T.Buffer((m, k), "int32"), B: T.Buffer((1,), "int32")):
    B[0] = A[m - 1, k - 1]
"""
LAST = 'return R.call_tir(cls.last, (y,), R.Tensor((1,), "int32"))'


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ('R.match_cast(y, R.Tensor((16,), "int32"))', "not int32[16]"),
        ('R.match_cast(y, R.Tensor((k,), "int32"))', "upper bound of 16"),
        ("R.reshape(y, (4, 4))", "numbers of elements differ"),
    ],
)
def test_a_result_is_not_written_into_an_array_that_is_too_small(returned, message):
    bound = 'R.func_attr({"tir_var_upper_bound": {"k": 16}})'
    program = module(f"{bound}\n{BUMPED}\nreturn {returned}", SIZED)
    assert result(program, X).ravel().tolist() == (X * 3 + 1).tolist()
    assert all(message in it for it in failure(program, LARGE))


@pytest.mark.parametrize(
    ("body", "size"),
    [
        (f'y = R.call_tir(cls.fill, (), R.Tensor((n - 1, n - 1), "int32"))\n{LAST}', 2**32 + 1),
        ('y = R.call_tir(cls.fill, (), R.Tensor((n, n), "int32"))\nreturn R.reshape(y, (4,))', 2**32),
        (f"y = R.reshape(x, (n, n))\n{LAST}", 2**32),
        (f'y = R.memory.view(x, R.shape([n, 1]), "int32", 0)\n{LAST}', 2**62),
    ],
)
def test_a_size_that_wraps_to_zero_is_refused(body, size):
    program = module(body, 'x: R.Tensor((m,), "int32"), s: R.Shape([n])', extra=SQUARES)
    for opt in 0, 1:
        with pytest.raises(tirc.TircError, match=r"too large|not enough memory"):
            tirc.compile(program, opt=opt)(X[:0], (size,))


def test_a_dimension_does_not_agree_by_wrapping():
    program = '@T.prim_func\ndef main(n: T.int64, A: T.Buffer((n * n,), "int32")):\n    A[n] = 1\n'
    with pytest.raises(tirc.TircError, match=f"is 0, not n \\* n = {2**64}"):
        tirc.compile(program)(2**32, X[:0].copy())


def test_a_bound_of_the_caller_does_not_reach_a_size_of_the_callee():
    callee = """
    @R.function(private=True)
    def checked(x: R.Tensor((n,), "int32")):
        y = R.match_cast(x, R.Tensor((k,), "int32"))
        return x
    """
    body = 'R.func_attr({"tir_var_upper_bound": {"k": 2}})\nreturn cls.checked(x)'
    assert result(module(body, SIZED, extra=callee), X).tolist() == X.tolist()


def test_kernels_that_differ_in_the_sign_of_a_nan_are_not_merged():
    kernels = "".join(
        f'@T.prim_func\ndef {name}(A: T.Buffer((), "float32")):\n'
        f'    A[()] = T.copysign(T.float32(1), T.float32("{nan}"))\n'
        for name, nan in (("plus", "nan"), ("minus", "-nan"))
    )
    calls = (f'R.call_tir(cls.{name}, (), R.Tensor((), "float32"))' for name in ("plus", "minus"))
    assert tirc.compile(module(f"return ({', '.join(calls)})", "", extra=kernels), opt=1)() == (1, -1)
