"""What each operation computes, against values worked out by hand."""

import math

import ml_dtypes
import numpy as np
import pytest

from tirc.backend.interpreter import Interpreter
from tirc.backend.numbers import numpy_dtype
from tirc.errors import TircError
from tirc.ir import INT32, Binary, Buffer, Call, Callee, Cast, Const, Load, Module, PrimFunc, Store
from tirc.ir.dtype import dtype
from tirc.ir.intrinsics import FLOAT_MATH

INF, NAN = math.inf, math.nan
FLOATS = ["float16", "bfloat16", "float32", "float64"]


def compute(make, type_name, *operands):
    """`make` applied to loads of `operands`, so that nothing is known before the run."""
    source = Buffer("X", dtype(type_name), (Const(len(operands), INT32),))
    value = make(*[Load(source, (Const(at, INT32),)) for at in range(len(operands))])
    result = Buffer("Y", value.dtype, ())
    out = np.zeros((), numpy_dtype(value.dtype))
    func = PrimFunc("main", (source, result), (Store(result, (), value),))
    Interpreter(Module((func,)))(np.array(operands, numpy_dtype(source.dtype)), out)
    return out.item()


def operate(op, type_name, a, b):
    return compute(lambda x, y: Binary(op, x, y), type_name, a, b)


def call(name, type_name, *operands, result=None):
    return compute(
        lambda *args: Call(Callee.INTRINSIC, name, args, dtype(result or type_name)), type_name, *operands
    )


def same(got, want):
    return repr(float(got)) == repr(float(want))


@pytest.mark.parametrize(
    ("op", "type_name", "a", "b", "want"),
    [
        ("+", "int8", 100, 100, -56),
        ("-", "uint8", 3, 5, 254),
        ("*", "int32", 65536, 65537, 65536),
        ("*", "uint64", 2**63 + 1, 2, 2),
        ("+", "int64", 2**63 - 1, 1, -(2**63)),
        ("//", "int32", -7, 2, -4),
        ("%", "int32", -7, 2, 1),
        ("%", "int32", 7, -2, -1),
        ("/", "int32", -7, 2, -3),
        ("/", "int32", 7, -2, -3),
        ("truncmod", "int32", -7, 2, -1),
        ("ceildiv", "int32", 7, 2, 4),
        ("ceildiv", "int32", -7, 2, -3),
        ("ceildiv", "int32", 7, -2, -3),
        ("ceildiv", "uint8", 255, 2, 128),
        ("//", "int32", -(2**31), -1, -(2**31)),
        ("/", "int8", -128, -1, -128),
        ("<<", "int8", 1, 7, -128),
        ("<<", "int8", 1, 8, 0),
        ("<<", "int32", 1, -1, 0),
        ("<<", "int64", 1, 2**62, 0),
        (">>", "int32", -8, 1, -4),
        (">>", "int32", -8, 32, -1),
        (">>", "int32", -8, -1, -1),
        (">>", "uint64", 2**64 - 1, 64, 0),
        (">>", "uint8", 128, 7, 1),
        ("^", "int8", -1, 5, -6),
        ("min", "uint32", 2**32 - 1, 1, 1),
        ("<", "uint32", 2**32 - 1, 1, False),
        ("or", "bool", False, True, True),
        ("and", "bool", True, False, False),
    ],
)
def test_integer_operators(op, type_name, a, b, want):
    assert operate(op, type_name, a, b) == want


@pytest.mark.parametrize("op", ["/", "//", "%", "truncmod", "ceildiv"])
def test_a_zero_divisor_is_an_error(op):
    with pytest.raises(TircError, match="division by zero"):
        operate(op, "int32", 1, 0)


@pytest.mark.parametrize("type_name", FLOATS)
@pytest.mark.parametrize(
    ("op", "a", "b", "want"),
    [
        ("/", 1, -0.0, -INF),
        ("/", 0, 0, NAN),
        ("*", INF, 0, NAN),
        ("max", NAN, 1, NAN),
        ("max", 1, NAN, NAN),
        ("min", NAN, 1, NAN),
        ("min", 1, NAN, NAN),
        ("min", 0.0, -0.0, -0.0),
        ("max", -0.0, 0.0, 0.0),
        ("//", -7, 2, -4),
        ("%", -7, 2, 1),
        ("truncmod", -7, 2, -1),
        ("!=", NAN, NAN, 1),
        (">=", NAN, 0, 0),
    ],
)
def test_float_operators(type_name, op, a, b, want):
    assert same(operate(op, type_name, a, b), want)


@pytest.mark.parametrize(("type_name", "large"), [("bfloat16", 2**8), ("float16", 2**11), ("float32", 2**24)])
def test_every_operation_rounds(type_name, large):
    assert compute(lambda x, y: Binary("-", Binary("+", x, y), x), type_name, large, 1) == 0


@pytest.mark.parametrize(
    ("source", "value", "target", "want"),
    [
        ("float32", -2.9, "int32", -2),
        ("float32", 1e20, "int32", 2**31 - 1),
        ("float32", -INF, "int8", -128),
        ("float32", -5, "uint8", 0),
        ("float32", NAN, "int64", 0),
        ("float64", 2.0**64, "uint64", 2**64 - 1),
        ("bfloat16", 300, "uint8", 255),
        ("float32", NAN, "bool", True),
        ("float32", -0.0, "bool", False),
        ("int32", 256, "bool", True),
        ("int32", 200, "int8", -56),
        ("int8", -1, "uint32", 2**32 - 1),
        ("bool", True, "bfloat16", 1),
        ("float32", 65520, "float16", INF),
        ("float64", 1e300, "bfloat16", INF),
        ("bfloat16", 2**16, "float16", INF),
        ("float16", 257, "bfloat16", 256),
        # Just above a tie, which a first rounding would make a tie.
        ("float64", 1 + 2**-8 + 2**-40, "bfloat16", 1 + 2**-7),
        ("float64", 2**-134 + 2**-170, "bfloat16", 2**-133),
        ("float64", 1 + 2**-11 + 2**-40, "float16", 1 + 2**-10),
        ("int64", 2**60 + 2**36 + 1, "float32", 2**60 + 2**37),
        ("int32", 2**30 + 2**22 + 1, "bfloat16", 2**30 + 2**23),
    ],
)
def test_casts(source, value, target, want):
    assert compute(lambda x: Cast(dtype(target), x), source, value) == want


@pytest.mark.parametrize(
    ("type_name", "a", "b", "c", "want"),
    [
        ("float32", 1 + 2**-12, 1 + 2**-12, 2**-80, 1 + 2**-11 + 2**-23),
        ("float32", 1 + 2**-12, 1 + 2**-12, -(2**-80), 1 + 2**-11),
        ("float16", 1 + 2**-6, 1 - 2**-6, -1, -(2**-12)),
        ("float64", 1 + 2**-30, 1 - 2**-30, -1, -(2**-60)),
        ("float64", 2.0**1023, 2, -(2.0**1023), 2.0**1023),
        ("float64", 1e300, 1e300, -INF, -INF),
        ("float64", 1e300, -1e300, 1, -INF),
        ("float64", -0.0, 1, -0.0, -0.0),
        ("bfloat16", INF, 0, 1, NAN),
    ],
)
def test_fma_rounds_once(type_name, a, b, c, want):
    assert same(call("fma", type_name, a, b, c), want)


@pytest.mark.parametrize("type_name", FLOATS)
@pytest.mark.parametrize(
    ("name", "operands", "want"),
    [
        ("round", [2.5], 2),
        ("round", [-0.5], -0.0),
        ("ceil", [-0.5], -0.0),
        ("log", [0], -INF),
        ("log", [-1], NAN),
        ("exp", [1000], INF),
        ("exp10", [2], 100),
        ("sinh", [-1000], -INF),
        ("sigmoid", [-1000], 0),
        ("sigmoid", [INF], 1),
        ("rsqrt", [-0.0], -INF),
        ("rsqrt", [4], 0.5),
        ("atanh", [1], INF),
        ("pow", [-8, 0.5], NAN),
        ("pow", [-0.0, -1], -INF),
        ("pow", [NAN, 0], 1),
        ("fmod", [-7, 2], -1),
        ("ldexp", [3, 2], 12),
        ("nextafter", [0.0, -0.0], -0.0),
    ],
)
def test_math_at_the_edges(type_name, name, operands, want):
    assert same(call(name, type_name, *operands), want)


@pytest.mark.parametrize("type_name", FLOATS)
def test_every_math_function_passes_nan_on(type_name):
    for name, count in FLOAT_MATH.items():
        assert math.isnan(call(name, type_name, *[NAN] * count)), name
    assert call("isnan", type_name, NAN, result="bool")


@pytest.mark.parametrize("type_name", FLOATS)
def test_nextafter_steps_in_its_own_type(type_name):
    assert call("nextafter", type_name, 1, 2) == 1 + float(ml_dtypes.finfo(type_name).eps)


def test_bit_intrinsics():
    assert call("popcount", "int8", -1) == 8
    assert [call("clz", "int16", x, result="int32") for x in (0, 1, -1)] == [16, 15, 0]
    assert call("bitwise_not", "uint8", 5) == 250
    assert call("bitwise_not", "bool", True) is False
    assert call("q_multiply_shift", "int32", 100, 2**30, 31, -2) == 13
    assert call("q_multiply_shift", "int32", -100, 2**30, 31, 1) == -100
    assert call("reinterpret", "float32", 1, result="uint32") == 0x3F800000


@pytest.mark.parametrize(
    ("bits", "through", "pattern"),
    [("uint32", "float32", 0x7F800001), ("uint16", "float16", 0x7C01), ("uint16", "bfloat16", 0x7F81)],
)
def test_reinterpret_keeps_a_signalling_nan(bits, through, pattern):
    def there_and_back(x):
        there = Call(Callee.INTRINSIC, "reinterpret", (x,), dtype(through))
        return Call(Callee.INTRINSIC, "reinterpret", (there,), dtype(bits))

    assert compute(there_and_back, bits, pattern) == pattern
