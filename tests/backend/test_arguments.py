"""Checking the arguments of a call, and making some up."""

from textwrap import indent

import numpy as np
import pytest

from tirc.backend.arguments import bind_arguments, numpy_dtype
from tirc.backend.inputs import random_arguments
from tirc.errors import TircError
from tirc.ir.dtype import dtype
from tirc.syntax import parse


def program(a, b='(4,), "float32"', scalars="", extra=""):
    """A function that reads A and writes B, which are declared with the given arguments."""
    body = f"n, m = T.int32(), T.int32()\n{extra}\nA = T.match_buffer(a, {a})\nB = T.match_buffer(b, {b})\nB[0] = 1.0"
    module = parse(f"@T.prim_func\ndef main(a: T.handle, b: T.handle{scalars}):\n{indent(body, '    ')}")
    return module, module.entry()


def bind(target, *args):
    return {var.name: value for var, value in bind_arguments(*target, args).items()}


def refusal(target, *args):
    with pytest.raises(TircError) as caught:
        bind(target, *args)
    return caught.value.diagnostic


def floats(*shape):
    return np.zeros(shape, np.float32)


def test_sizes_come_from_compound_dimensions_in_any_order():
    target = program('(n * m, 2 * n + 1), "float32"', '(m - 1,), "float32"')
    assert bind(target, floats(12, 7), floats(3)) == {"n": 3, "m": 4}
    assert "not 2 * n + 1 for any size n" in refusal(target, floats(12, 6), floats(3)).message
    assert "is 11, not n * m" in refusal(target, floats(11, 7), floats(3)).message


def test_a_mismatch_says_where_the_size_came_from():
    error = refusal(program('(n,), "float32"', '(n,), "float32"'), floats(3), floats(4))
    assert error.message == "dimension 0 of B is 4, not n = 3"
    assert error.notes[0].message == "dimension 0 of A makes n 3"


def test_sizes_that_cannot_be():
    assert "for any size n" in refusal(program('(n + 1,), "float32"'), floats(0), floats(4)).message
    assert "do not determine n" in refusal(program('(n // 2,), "float32"'), floats(2), floats(4)).message
    assert "int32 cannot hold" in refusal(program('(0, n), "float32"'), floats(0, 2**31), floats(4)).message


def test_declared_bounds():
    bounds = 'T.func_attr({"tir_var_upper_bound": {"n": 4}, "tir_var_lower_bound": {"n": 2}})'
    target = program('(n,), "float32"', extra=bounds)
    assert bind(target, floats(4), floats(4)) == {"n": 4}
    assert "upper bound of 4" in refusal(target, floats(5), floats(4)).message
    assert "lower bound of 2" in refusal(target, floats(1), floats(4)).message


@pytest.mark.parametrize(
    ("array", "message"),
    [
        ([[0.0]], "takes a NumPy array, not a value of type list"),
        (np.zeros((2, 3)), "takes an array of float32, not of float64"),
        (floats(2, 3).astype(np.dtype("f4").newbyteorder()), "other byte order"),
        (floats(6), "shape [2, 3], not [6]"),
        (floats(2, 4), "dimension 1 of A is 4, not 3"),
        (floats(3, 2).T, "contiguous"),
        (np.zeros(25, np.uint8)[1:].view(np.float32).reshape(2, 3), "not aligned"),
    ],
)
def test_an_array_that_does_not_fit(array, message):
    error = refusal(program('(2, 3), "float32"'), array, floats(4))
    assert message in error.message
    assert error.span is not None


def test_the_count():
    assert refusal(program('(2,), "float32"'), floats(2)).message == "main(A, B) takes 2 arguments, not 1"


def test_strides_bind_or_must_agree():
    target = program('(2, 3), "float32", strides=[n, 1], elem_offset=m')
    assert bind(target, floats(2, 8)[:, 2:5], floats(4)) == {"n": 8, "m": 0}
    assert "stride 1 of A is 2, not 1" in refusal(target, floats(2, 6)[:, ::2], floats(4)).message
    assert "forwards" in refusal(target, floats(2, 3)[::-1], floats(4)).message
    assert bind(program('(1, 3), "float32", strides=[64, 1]'), floats(1, 3), floats(4)) == {}


def test_lanes_are_the_last_axis():
    target = program('(n,), "float32x4"')
    assert bind(target, floats(3, 4), floats(4)) == {"n": 3}
    assert "shape [n, 4]" in refusal(target, floats(12), floats(4)).message


def test_only_a_written_array_must_be_writable_and_apart():
    target = program('(4,), "float32", strides=[n]', '(4,), "float32", strides=[m]')
    frozen, whole = np.broadcast_to(np.float32(1), 4), floats(8)
    assert bind(target, frozen, floats(4)) == {"n": 0, "m": 1}
    assert bind(target, whole[::2], whole[1::2]) == {"n": 2, "m": 2}
    assert "read-only" in refusal(target, floats(4), frozen).message
    assert "overlaps that of A" in refusal(target, whole[:4], whole[3:7]).message
    assert (
        "share memory"
        in refusal(target, floats(4), np.lib.stride_tricks.as_strided(whole, (4,), (0,))).message
    )


def test_scalars_and_handles():
    target = program('(4,), "float32"', scalars=", k: T.int8, x: T.float16, h: T.handle")
    arrays, raw = (floats(4), floats(4)), floats(1)
    assert bind(target, *arrays, np.int64(-128), 2049, None) == {"k": -128, "x": 2048.0, "h": 0}
    assert bind(target, *arrays, 0, 0, raw)["h"] == raw.ctypes.data
    assert "takes a value of int8, not 128" in refusal(target, *arrays, 128, 0, 0).message
    assert "takes a value of int8, not 1.0" in refusal(target, *arrays, 1.0, 0, 0).message
    assert "float16" in refusal(target, *arrays, 1, "1", 0).message
    assert "an address or None" in refusal(target, *arrays, 1, 1, -1).message


class TestRandomArguments:
    def test_given_arrays_are_copied_into_the_declared_layout(self):
        given = np.arange(6, dtype=np.float32).reshape(2, 3)
        a, b = random_arguments(
            *program('(n, 3), "float32", strides=[8, 1]', '(n * 2,), "float32"'), {"A": given}, {}
        )
        assert (a == given).all()
        assert (a.strides, a.ctypes.data % 64, b.shape) == ((32, 4), 0, (4,))

    def test_open_strides_are_dense(self):
        a, _ = random_arguments(*program('(2, 3), "float32", strides=[n, m]'), {}, {})
        assert a.flags.c_contiguous

    @pytest.mark.parametrize("name", ["bool", "int8", "uint64", "float16", "bfloat16", "float64", "int16x4"])
    def test_values_depend_only_on_the_seed(self, name):
        target = program(f'(n,), "{name}"', scalars=", x: T.float32")
        first, again, other = (
            random_arguments(*target, given, {"n": 64}, seed)
            for given, seed in [({}, 0), ({"B": floats(4)}, 0), ({}, 1)]
        )
        assert first[0].dtype == numpy_dtype(dtype(name))
        assert first[0].tobytes() == again[0].tobytes() != other[0].tobytes()
        assert first[2] == again[2] != other[2]

    @pytest.mark.parametrize(
        ("given", "sizes", "text"),
        [
            ({}, {}, "pass --size n=..."),
            ({"AA": floats(2)}, {}, "did you mean A?"),
            ({}, {"nn": 2}, "did you mean n?"),
            ({"A": np.zeros((2, 2))}, {}, "not of float64"),
            ({"A": floats(2, 2)}, {"n": 3}, "is 2, not n = 3"),
            ({}, {"n": -1}, "shape [-1, -1]"),
            ({}, {"n": 2**31 - 1}, "not enough memory"),
        ],
    )
    def test_refusals(self, given, sizes, text):
        with pytest.raises(TircError) as caught:
            random_arguments(*program('(n, n), "float32"'), given, sizes)
        assert text in str(caught.value)
