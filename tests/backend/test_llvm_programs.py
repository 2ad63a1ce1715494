"""Whole programs in native code: control flow, indices, memory, threads, calls and failures."""

import gc
import threading

import numpy as np
import pytest

import tirc
from tirc.errors import TircError


def native(text, **options):
    return tirc.compile(text, **{"threads": 2, **options})


def agree(text, *args, **options):
    """Runs both back ends on copies of `args`, and gives the native results."""
    outcomes = []
    for kernel in (tirc.compile(text, interpret=True), native(text, **options)):
        copies = [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]
        outcomes.append([kernel(*copies), *copies])
    for expected, actual in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(actual, expected)
    return outcomes[1]


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


@pytest.mark.parametrize("opt", [0, 2])
def test_loops_jumps_and_results(opt):
    text = """
@T.prim_func
def main(A: T.Buffer((20,), "int32"), n: T.int32) -> T.int32:
    total = T.alloc_buffer((1,), "int32")
    total[0] = 0
    for i in range(17, n, -3):
        if A[i] == 0:
            continue
        total[0] = total[0] + A[i]
        while A[i] > 2:
            A[i] = A[i] - 2
            if A[i] == 5:
                break
        if total[0] > 1000:
            return -1
    return total[0]
"""
    for n in (-1, 5, 17, 30):
        agree(text, numbers(20, dtype="int32"), n, opt=opt)
    assert agree(text, np.full(20, 900, "int32"), 0, opt=opt)[0] == -1


def test_indices_are_exact_and_values_wrap():
    text = """
@T.prim_func
def main(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32"), n: T.int32):
    for i in range(4):
        big = i * n
        if big >= 0:
            B[i] = big // 3 + A[big % 4]
"""
    agree(text, numbers(4, dtype="int32"), np.zeros(4, "int32"), 2**30 + 1)


SYMBOLIC = """
@T.prim_func
def main(a: T.handle, b: T.handle, scale: T.float32):
    n, m = T.int32(), T.int64()
    A = T.match_buffer(a, (2 * n + 1, m), "float32")
    B = T.match_buffer(b, (n, m), "float32")
    for i in T.parallel(n):
        row = T.alloc_buffer((m,), "float32")
        for j in T.vectorized(m):
            row[j] = A[2 * i + 1, j] * scale
        for j in range(m):
            B[i, j] = row[m - 1 - j]
"""


@pytest.fixture(scope="module")
def symbolic():
    return native(SYMBOLIC)


@pytest.mark.parametrize(("n", "m"), [(0, 3), (3, 0), (1, 1), (5, 37), (300, 1001)])
def test_symbolic_sizes_tails_and_temporaries(symbolic, n, m):
    a, b = numbers(2 * n + 1, m), np.zeros((n, m), "float32")
    symbolic(a, b, 2.0)
    np.testing.assert_array_equal(b, a[1::2, ::-1] * 2)


def test_uncommon_arguments_are_accepted(symbolic):
    class Subclass(np.ndarray):
        pass

    a, b = numbers(5, 9), np.zeros((2, 9), "float32")
    a.flags.writeable = False
    symbolic(a.view(Subclass), b, np.float32(3))
    np.testing.assert_array_equal(b, a[1::2, ::-1] * 3)


def test_wrong_arguments_are_refused(symbolic):
    a, b = numbers(5, 9), np.zeros((2, 9), "float32")
    frozen = b.copy()
    frozen.flags.writeable = False
    unaligned = np.zeros(73, "uint8")[1:].view("float32").reshape(2, 9)
    for args, message in [
        ((a, b), "takes 3 arguments"),
        ((a[:4], b, 1.0), "dimension 0"),
        ((a, b[:, :8].copy(), 1.0), "dimension 1"),
        ((a, b.ravel(), 1.0), "shape"),
        ((a, b.astype("int32"), 1.0), "float32"),
        ((a, b.tolist(), 1.0), "NumPy array"),
        ((a, b, "1"), "scale takes"),
        ((a, frozen, 1.0), "read-only"),
        ((a, a[3:], 1.0), "overlaps"),
        ((a, unaligned, 1.0), "aligned"),
        ((np.asfortranarray(a), b, 1.0), "contiguous"),
    ]:
        with pytest.raises(TircError, match=message):
            symbolic(*args)


def test_calls_from_several_threads_keep_their_temporaries_apart(symbolic):
    wrong = []

    def work(scale):
        a, b = numbers(81, 2000), np.zeros((40, 2000), "float32")
        for _ in range(20):
            symbolic(a, b, scale)
            wrong.append(not np.array_equal(b, a[1::2, ::-1] * scale))

    workers = [threading.Thread(target=work, args=(float(scale),)) for scale in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert wrong == [False] * 80


def test_strided_arguments():
    text = """
@T.prim_func
def main(a: T.handle, B: T.Buffer((3, 4), "float32")):
    s, t = T.int32(), T.int32()
    A = T.match_buffer(a, (3, 4), "float32", strides=(s, t))
    for i in range(3):
        for j in T.vectorized(4):
            B[i, j] = A[i, j]
"""
    kernel, whole = native(text), numbers(8, 12)
    for view in (whole[:3, :4].copy(), whole[1:7:2, ::3], whole[2:5, 1:5], whole.T[:3, :4]):
        b = np.zeros((3, 4), "float32")
        kernel(view, b)
        np.testing.assert_array_equal(b, view)


def test_failures_are_located_even_in_parallel_loops():
    kernel = native("""
@T.prim_func
def main(A: T.Buffer((100000,), "int32"), B: T.Buffer((100000,), "int32")):
    for i in T.parallel(100000):
        assert A[i] != 7, 'no "sevens" \\\\ please'
        B[i] = 100 // A[i]
""")
    a, b = np.ones(100000, "int32"), np.zeros(100000, "int32")
    for value, message in [(0, r":6:\d+: error: division by zero"), (7, r':5:\d+: .*no "sevens" \\ please')]:
        a[77777] = value
        with pytest.raises(TircError, match=message):
            kernel(a, b)
    a[77777] = 1
    kernel(a, b)
    assert (b == 100).all()


def test_huge_temporaries_are_sparse_or_refused():
    kernel = native(
        """
@T.prim_func
def main(A: T.Buffer((2,), "int64"), n: T.int64):
    big = T.alloc_buffer((n, n), "int8")
    big[A[0], A[0]] = T.int8(5)
    A[1] = big[A[1], A[1]]
""",
        opt=0,
    )
    a = np.full(2, 49999, "int64")
    for n in (2**28, 2**40):
        with pytest.raises(TircError, match="not enough memory for big"):
            kernel(a, n)
    kernel(a, 50000)
    assert a[1] == 5


def test_a_function_may_be_called_with_one_buffer_twice():
    text = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def shift(a: T.handle, b: T.handle) -> T.int32:
        n = T.int32()
        A = T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (n,), "float32")
        for i in range(n - 1):
            B[i + 1] = A[i] + B[i + 1]
        return n

    @T.prim_func
    def main(X: T.Buffer((64,), "float32"), Y: T.Buffer((64,), "float32")) -> T.int32:
        return Module.shift(X, Y) + Module.shift(Y, Y) + Module.shift(Y, X)
"""
    assert agree(text, numbers(64), numbers(64) + 1)[0] == 192


def test_extern_calls(tmp_path):
    library = tmp_path / "kernels.py"
    library.write_text("def fill(out, value):\n    assert value < 9\n    out[:] = value\n")
    text = """
@T.prim_func
def main(A: T.Buffer((8,), "float32"), n: T.int32):
    A[7] = T.call_pure_extern("float32", "fabsf", A[2])
    T.call_extern("int32", "fill", A.access_ptr("w", offset=2, extent=3), n)
    A[6] = A[2]
"""
    kernel, a = native(text, libs=[library]), np.full(8, -1, "float32")
    kernel(a, 4)
    assert a.tolist() == [-1, -1, 4, 4, 4, -1, 4, 1]
    with pytest.raises(TircError, match="fill raised AssertionError"):
        kernel(a, 9)


def test_a_kernel_outlives_the_others():
    text = '@T.prim_func\ndef main(A: T.Buffer((2,), "int32")):\n    A[0] = {}\n'
    kept = [native(text.format(value)) for value in range(3)][1]
    gc.collect()
    a = np.zeros(2, "int32")
    kept(a)
    assert a[0] == 1


def test_only_the_licence_fuses_or_reorders():
    text = """
@T.prim_func
def main(A: T.Buffer((100,), "float32"), B: T.Buffer((100,), "float32"), C: T.Buffer((1,), "float32")):
    for k in T.serial(100{}):
        C[0] = C[0] + A[k] * B[k]
"""
    a, b = np.random.default_rng(1).normal(size=(2, 100)).astype("float32")
    licensed = text.format(', annotations={"tirc.reduce": 1}')
    expected = agree(text.format(""), a, b, np.ones(1, "float32"))[3]
    agree(licensed, a, b, np.ones(1, "float32"), strict_float=True)
    native(licensed)(a, b, c := np.ones(1, "float32"))
    np.testing.assert_allclose(c, expected, rtol=1e-5)


def test_a_sum_of_thousands_of_terms():
    terms = " + ".join(f"A[{at}]" for at in range(3000))
    text = f'@T.prim_func\ndef main(A: T.Buffer((3000,), "float32"), on: T.bool):\n    if on:\n        A[0] = {terms}\n'
    kernel, a = native(text), numbers(3000)
    first, total = a[0], a.sum()
    kernel(a, False)
    assert a[0] == first
    kernel(a, True)
    assert a[0] == total
