"""Every value of the small types, against references that share no code with tirc."""

import math
import operator
from functools import cache

import numpy as np
import pytest

import tirc
from tests.auto.products import TARGETS
from tests.fuzz.expressions import FLOATS, INTEGERS
from tests.fuzz.floats import FUNCTIONS, allowed, worst
from tests.support import kernel

BYTES = ("int8", "uint8")
#: Each runs a scalar loop or a vectorized one.
BACK_ENDS = [
    ("range", {"interpret": True}),
    ("range", {"opt": 0}),
    *(("T.vectorized", {"target": target}) for target in TARGETS),
]


def truncated(a, b):
    return math.trunc(a / b)


OPERATIONS = {
    "{} // {}": operator.floordiv,
    "{} % {}": operator.mod,
    "T.Div({}, {})": truncated,
    "T.truncmod({}, {})": lambda a, b: a - b * truncated(a, b),
    "T.ceildiv({}, {})": lambda a, b: math.ceil(a / b),
    "{} << {}": lambda a, b: a << b if 0 <= b < 8 else 0,
    "{} >> {}": lambda a, b: a >> b if 0 <= b < 8 else -(a < 0),
}


def every(dtype):
    return np.arange(256 ** np.dtype(dtype).itemsize).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


@cache
def table(dtype):
    """By operation, right operand and left operand. A quotient by zero is left as 0."""
    values = every(dtype).tolist()
    rows = [
        [[operation(a, b) if b or form[3] in "<>" else 0 for a in values] for b in values]
        for form, operation in OPERATIONS.items()
    ]
    return np.array(rows).astype(dtype)


@pytest.mark.parametrize(("loop", "options"), BACK_ENDS, ids=str)
@pytest.mark.parametrize("dtype", BYTES)
def test_division_and_shifts_of_every_pair_of_bytes(dtype, loop, options):
    forms = [it if it[3] in "<>" else f"T.Select(B[i] != 0, {it}, T.{dtype}(0))" for it in OPERATIONS]
    stores = [f"    Y[{row}, i] = {form.format('A[i]', 'B[i]')}" for row, form in enumerate(forms)]
    text = kernel(f"A: n {dtype}, B: n {dtype}, Y: 7xn {dtype}", "\n".join([f"for i in {loop}(n):", *stores]))
    result = np.empty((7, 256 * 256), dtype)
    tirc.compile(text, **options)(np.tile(every(dtype), 256), np.repeat(every(dtype), 256), result)
    np.testing.assert_array_equal(result, table(dtype).reshape(7, -1))


@pytest.mark.parametrize("dtype", BYTES)
def test_division_and_shifts_of_every_byte_by_constants(dtype):
    """Passes and the back end treat powers of two, the extremes and the width apart from other constants."""
    chosen = [1, 2, 3, 7, 8, 9, 64, 127, 128, 129, 248, 253, 254, 255]
    forms = [form.format("A[i]", f"T.{dtype}({every(dtype)[at]})") for form in OPERATIONS for at in chosen]
    stores = [f"    Y[{row}, i] = {form}" for row, form in enumerate(forms)]
    text = kernel(f"A: n {dtype}, Y: {len(forms)}xn {dtype}", "\n".join(["for i in range(n):", *stores]))
    result = np.empty((len(forms), 256), dtype)
    tirc.compile(text)(every(dtype), result)
    np.testing.assert_array_equal(result, table(dtype)[:, chosen].reshape(-1, 256))


def cast(source, values, results, loop, options):
    params = ", ".join([f"A: n {source}", *(f"Y{at}: n {it}" for at, it in enumerate(results))])
    stores = [f'    Y{at}[i] = T.Cast("{it}", A[i])' for at, it in enumerate(results)]
    arrays = [np.empty(len(values), it) for it in results]
    tirc.compile(kernel(params, "\n".join([f"for i in {loop}(n):", *stores])), **options)(values, *arrays)
    return arrays


@pytest.mark.parametrize(("loop", "options"), BACK_ENDS, ids=str)
@pytest.mark.parametrize("source", BYTES)
def test_casts_of_every_byte(source, loop, options):
    for result in cast(source, every(source), (*INTEGERS, *FLOATS, "bool"), loop, options):
        np.testing.assert_array_equal(result, every(source).astype(result.dtype))


@pytest.mark.parametrize(("loop", "options"), BACK_ENDS, ids=str)
@pytest.mark.parametrize("source", ["int16", "uint16", "float16", "bfloat16"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_casts_of_every_16_bit_value_to_a_byte(source, loop, options):
    values = every(source)
    for result in cast(source, values, BYTES, loop, options):
        limits = np.iinfo(result.dtype)
        saturated = np.nan_to_num(values.astype(float)).clip(limits.min, limits.max)
        np.testing.assert_array_equal(
            result, (saturated if source in FLOATS else values).astype(result.dtype)
        )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_float_functions_at_every_16_bit_value(name):
    for dtype in ("float16", "bfloat16"):
        error, at = worst(name, dtype, 2**16)
        assert error <= allowed(name, dtype), (dtype, at)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_interpreter_has_the_same_functions(name):
    for dtype in FLOATS:
        error, at = worst(name, dtype, 2**10, interpret=True)
        assert error <= allowed(name, dtype), (dtype, at)
