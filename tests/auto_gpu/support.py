"""Scheduling for a GPU in tests. With few processors, tiny programs get the kernels of large ones."""

import random

import numpy as np

import tirc
from tests.auto.products import convolution, einsum
from tests.support import arguments, assert_equal_arrays
from tirc.backend.interpreter.gpu import GpuInterpreter
from tirc.ir.walk import statements
from tirc.passes.auto_gpu import AutoScheduleGpu
from tirc.passes.base import Context
from tirc.passes.gpu.form import kernel_of

TYPES = [
    ("float32",) * 3,
    ("float16", "float16", "float32"),
    ("bfloat16", "bfloat16", "float32"),
    ("int8", "int8", "int32"),
    ("uint8", "int8", "int32"),
    ("float64",) * 3,
]
FORMULAS = ["ik,kj->ij", "ik,jk->ij", "ki,kj->ij", "ki,jk->ji", "hik,hkj->hij", "hik,jk->hij", "ikh,khj->ij"]


def random_product(seed):
    """The text, and values for its sizes."""
    rng = random.Random(seed)
    types = rng.choice(TYPES[:2] * 2 + TYPES)
    if rng.random() < 0.3:
        groups, image = rng.choice([1, 1, 2]), [rng.choice([4, 5, 8]) for _ in range(rng.randint(1, 2))]
        options = {"stride": rng.choice([1, 1, 2]), "last": rng.random() < 0.5, "groups": groups}
        channels, filters = groups * rng.choice([1, 3, 8]), groups * rng.choice([8, 9, 16])
        return convolution(channels, filters, image, rng.choice([1, 3]), dtypes=types, **options), {}
    formula = rng.choice(FORMULAS)
    values = {axis: rng.choice([8, 9, 16, 20, 32, 33]) for axis in "ijk"} | {"h": rng.randint(1, 3)}
    sizes = {axis: f"n{axis}" if rng.random() < 0.15 else size for axis, size in values.items()}
    given = {size: values[axis] for axis, size in sizes.items() if isinstance(size, str) and axis in formula}
    return einsum(formula, sizes, types, epilogue=rng.random() < 0.5), given


def lowered(text, processors=1, **options):
    scheduled = AutoScheduleGpu(processors)(tirc.parse(text), Context(**options))
    return tirc.lower(scheduled, target="cuda", **options)


def kernels(module):
    return [it for stmt in statements(module.entry().body) if (it := kernel_of(stmt))]


def check(text, module, sizes=None, tolerance=0):
    """On small whole numbers every order of a sum is exact."""
    rng = np.random.default_rng(0)
    actual = [rng.integers(0, 4, it.shape).astype(it.dtype) for it in arguments(text, sizes=sizes)]
    expected = [it.copy() for it in actual]
    tirc.compile(text, interpret=True)(*expected)
    GpuInterpreter(module)(*actual)
    assert_equal_arrays(expected, actual, tolerance=tolerance, message=text)
