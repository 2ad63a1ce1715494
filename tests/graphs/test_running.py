"""Calling graph functions, in the interpreter and as native code, as written and as planned."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tirc
from tests.graphs.support import X, assert_same, failure, forms, module, result
from tirc.cli.golden import capture

FLAGGED = 'x: R.Tensor((16,), "int32"), c: R.Tensor((), "bool")'
TWO_SIZES = 'x: R.Tensor((n,), "int32"), y: R.Tensor(dtype="int32", ndim=1)'
CHAIN = module("""
    a = R.call_tir(cls.smooth, (x,), V)
    b = R.call_tir(cls.flip, (a,), V)
    return R.call_tir(cls.add, (a, b), V)
""")


def test_results_are_arrays_of_their_own():
    program = module("""
        a = R.call_tir(cls.bump, (x,), V)
        return (a, a, x, R.reshape(a, (2, -1)), R.const(2.5, "float16"))
    """)
    for model in forms(program):
        first = model(X)
        model(X + 1)
        assert_same((X * 3 + 1, X * 3 + 1, X, (X * 3 + 1).reshape(2, 8), np.float16(2.5)), first)
        arrays = [X, *first]
        assert not any(np.shares_memory(a, b) for at, a in enumerate(arrays) for b in arrays[:at])


def test_tuples_shapes_and_scalars_go_in_and_out():
    scale = """
    @T.prim_func(private=True)
    def scale(A: T.Buffer((m,), "int32"), by: T.float32, S: T.Buffer((), "int32"), B: T.Buffer((m,), "float32")):
        for i in range(m):
            B[i] = A[i] * by + S[()]
    """
    body = """
        y = R.call_tir(cls.scale, (t[1][0], f, R.const(3, "int32")), R.Tensor((n * 2,), "float32"))
        return (R.reshape(y, s), (R.shape_of(t[0]), p * n), ())
    """
    params = 't: R.Tuple(R.Tensor((3,), "int32"), R.Tuple(R.Tensor(("n * 2",), "int32"))), '
    program = module(body, f"{params}s: R.Shape([n, 2]), f: T.float32, p: T.int32", extra=scale)
    got = result(program, (X[:3], (X,)), (8, 2), 0.5, 7)
    assert_same((X * 0.5 + 3).astype(np.float32).reshape(8, 2), got[0])
    assert got[1:] == (((3,), 56), ())


@pytest.mark.parametrize("flag", [False, True])
def test_the_arms_of_a_branch_may_differ_in_size(flag):
    body = """
        if c:
            r = R.call_tir(cls.resize, (x,), R.Tensor((40,), "int32"))
        elif 2 > 1:
            r = x
        else:
            r = R.call_tir(cls.bump, (x,), V)
        named = R.match_cast(r, R.Tensor((k,), "int32"))
        a = R.call_tir(cls.flip, (named,), R.Tensor((k,), "int32"))
        return (r, cls.inner(r)[1], R.call_tir(cls.smooth, (a,), R.Tensor((k,), "int32")), R.shape_of(r))
    """
    r, inner, smooth, shape = result(module(body, FLAGGED), X, np.array(flag))
    assert_same(np.resize(X, 40) + X[-1] if flag else X, r)
    assert inner.shape == smooth.shape == shape == r.shape


def test_a_tensor_given_twice_to_a_call_in_place_is_one_buffer():
    kernel = """
    @T.prim_func(private=True)
    def rotate(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
        for i in range(15):
            A[i + 1] = B[i]
    """
    body = "a = R.call_tir(cls.bump, (x,), V)\nreturn R.call_tir_inplace(cls.rotate, (a, a), 0, V)"
    assert_same(np.full(16, X[0] * 3 + 1, np.int32), result(module(body, extra=kernel), X))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('return R.match_cast(y, R.Tensor((n,), "int32"))', "not int32[n]"),
        ("return R.reshape(y, (n, 2))", "numbers of elements differ"),
        ('return R.call_tir(cls.bump, (y,), R.Tensor((n,), "int32"))', "bump"),
        ('return R.call_tir(cls.resize, (y,), R.Tensor((n - 20,), "int32"))', "n - 20 is negative"),
        (
            'R.func_attr({"tir_var_upper_bound": {"k": 4}})\n'
            'z = R.match_cast(y, R.Tensor((k,), "int32"))\nreturn cls.inner(z)',
            "past its declared upper bound of 4",
        ),
        (
            'R.func_attr({"tir_var_upper_bound": {"n": 4}})\nreturn x',
            "n is 16, past its declared upper bound",
        ),
    ],
)
def test_sizes_are_checked_when_it_runs(body, words):
    assert all(words in message for message in failure(module(body, TWO_SIZES), X, X[:5]))


def test_a_size_may_be_zero():
    body = """
        a = R.call_tir(cls.smooth, (x,), R.Tensor((n,), "int32"))
        return R.call_tir(cls.flip, (a,), R.Tensor((n,), "int32"))
    """
    assert result(module(body, TWO_SIZES), X[:0], X).shape == (0,)


def test_an_extern_kernel_gets_exactly_its_tensors():
    seen = []

    def both(a, count, b, c):
        seen.append((len(a), a.flags.writeable, count, len(b), len(c)))
        b[:], c[:] = a + 1, a[:4]

    body = """
        if c:
            a = R.call_tir(cls.bump, (x,), V)
        else:
            a = x
        t = R.call_dps_packed("both", (a, 3), [R.Tensor((16,), "int32"), R.Tensor((4,), "int32")])
        return (R.call_tir(cls.flip, (t[0],), V), t[1])
    """
    frozen = X.copy()
    frozen.flags.writeable = False
    assert_same(X[:4], result(module(body, FLAGGED), frozen, np.False_, libs={"both": both})[1])
    assert seen == [(16, False, 3, 16, 4)] * 4


def test_a_missing_extern_kernel_is_an_error_before_anything_runs():
    for interpret in (False, True):
        with pytest.raises(tirc.TircError, match="no library defines absent"):
            tirc.compile(module('return R.call_dps_packed("absent", (x,), V)'), interpret=interpret)


def test_an_explicit_call_may_write_an_argument():
    for model in forms(module("cls.negate(x)\nreturn ()", pure=False)):
        own = X.copy()
        assert model(own) == ()
        assert_same(1 - X, own)
        own.flags.writeable = False
        with pytest.raises(tirc.TircError, match="read-only"):
            model(own)


def test_the_interpreter_reports_a_result_that_was_not_written():
    kernel = """
    @T.prim_func(private=True)
    def most(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
        for i in range(15):
            B[i] = A[i]
    """
    for body in ("return a", "return R.call_tir(cls.flip, (a,), V)"):
        program = module(f"a = R.call_tir(cls.most, (x,), V)\n{body}", extra=kernel)
        with pytest.raises(tirc.TircError, match="uninitialised value reaches the result out0"):
            tirc.compile(program, interpret=True)(X)


@pytest.mark.parametrize("interpret", [False, True])
def test_constants_are_copied_and_left_out_of_the_call(interpret):
    program = module(
        "return R.call_tir(cls.add, (w, x), V)", 'w: R.Tensor((16,), "int32"), x: R.Tensor((16,), "int32")'
    )
    weights = np.arange(32, dtype=np.int32)[::2]
    model = tirc.compile(program, constants={"w": weights}, interpret=interpret)
    expected = weights - 2 * X
    weights[:] = 0
    assert_same(expected, model(X))
    with pytest.raises(tirc.TircError, match=r"main\(x\) takes 1 argument, not 2"):
        model(X, X)
    with pytest.raises(tirc.TircError, match="x takes an array of int32"):
        model(X.astype(np.float32))
    for constants, words in [
        ({"ww": X}, "did you mean w"),
        ({"w": X[:3]}, "is 3, not 16"),
        ({"w": 1}, "NumPy array"),
    ]:
        with pytest.raises(tirc.TircError, match=words):
            tirc.compile(program, constants=constants, interpret=interpret)


def test_calls_from_several_threads_do_not_disturb_each_other():
    size = 'R.Tensor((n,), "int32"))'
    program = CHAIN.replace('R.Tensor((16,), "int32"))', size)
    model, reference = tirc.compile(program, threads=2), tirc.compile(program, opt=0, threads=1)
    inputs = [np.arange(40_000 + 64 * at, dtype=np.int32) * at for at in range(8)]
    expected = [reference(x) for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        assert_same(tuple(expected * 10), tuple(pool.map(model, inputs * 10)))


def test_the_command_line_saves_the_results_in_order(tmp_path):
    body = "a = R.call_tir(cls.flip, (t[0],), V)\nreturn ((a, t[0]), s)"
    text = module(body, 't: R.Tuple(R.Tensor((16,), "int32")), s: R.Shape([n, 2])')
    np.savez(tmp_path / "in.npz", t_0=X, s=np.array([5, 2]))
    run = ["run", "-", "--inputs", str(tmp_path / "in.npz"), "--save", str(tmp_path / "out.npz")]
    assert capture(run, capture(["lower", "-"], text).stdout).status == 0
    with np.load(tmp_path / "out.npz") as saved:
        assert {name: array.tolist() for name, array in saved.items()} == {
            "out0": (X[::-1] + np.arange(16)).tolist(),
            "out1": X.tolist(),
            "out2": [5, 2],
        }
    assert "main" in capture(["bench", "-", "--size", "n=1", "--seconds", "0"], text).stdout


def test_a_schedule_works_on_a_kernel_of_the_graph():
    steps = 'sch.work_on("dense")\nsch.parallel(sch.get_loops("Y")[0])'
    assert "T.parallel(batch" in str(
        tirc.lower(Path(__file__).parents[2] / "examples/residual.tir", schedule=steps)
    )


def test_a_pointer_to_a_temporary_outlasts_its_kernel():
    kernels = """
        @T.prim_func(private=True)
        def submit(a: T.Buffer((16,), "int32"), b: T.Buffer((16,), "int32")):
            job = T.alloc_buffer((16,), "int32")
            for i in range(16):
                job[i] = a[i] * 7
                b[i] = a[i]
            T.call_extern("int32", "keep", job.data)

        @T.prim_func(private=True)
        def wait(a: T.Buffer((16,), "int32"), b: T.Buffer((16,), "int32")):
            T.call_extern("int32", "fetch", b.access_ptr("w"))
    """
    body = "y = R.call_tir(cls.submit, (x,), out_ty=V)\nz = R.call_tir(cls.wait, (y,), out_ty=V)\nreturn z"
    kept = []
    libs = {"keep": kept.append, "fetch": lambda target: np.copyto(target, kept[-1])}
    assert result(module(body, extra=kernels), X, libs=libs).tolist() == (X * 7).tolist()


def test_a_size_that_divides_by_zero_fails_only_in_an_arm_that_runs():
    body = """
    if c:
        a = R.call_tir(cls.resize, (x,), out_ty=R.Tensor((n // m,), "int32"))
        b = R.call_tir(cls.flip, (a,), out_ty=R.Tensor((n // m,), "int32"))
        r = R.call_tir(cls.resize, (b,), V)
    else:
        r = R.call_tir(cls.resize, (x,), V)
    return r
    """
    program = module(body, 'x: R.Tensor((n,), "int32"), y: R.Tensor((m,), "int32"), c: R.Tensor((), "bool")')
    result(program, X, X[:2], np.array(True))
    result(program, X, X[:0], np.array(False))
    assert all("division by zero" in it for it in failure(program, X, X[:0], np.array(True)))
