"""-O2 keeps the results of matrix products, convolutions and attention, and schedules them as wholes."""

import random
from itertools import cycle

import pytest

import tirc
from tests.auto.pipelines import auto
from tests.auto.products import TARGETS, attention, block, check, convolution, einsum, function, random_case
from tirc.ir import Alloc, For, LoopKind
from tirc.ir.walk import statements
from tirc.passes.hardware import Hardware

BYTES = "uint8", "int8", "int32"


def matmul(i, j, k, formula="ik,kj->ij", **options):
    return einsum(formula, {"i": i, "j": j, "k": k}, **options)


AWKWARD = {
    "prime": matmul(67, 131, 53),
    "transposed operands": matmul(70, 90, 33, "ki,jk->ij", epilogue=True),
    "transposed result": matmul(41, 100, 19, "ik,kj->ji"),
    "deeper than the cache": matmul(24, 40, 9001),
    "matrix times vector": matmul(1, 301, 1001, "ik,jk->ij"),
    "vector times matrix": matmul(1, 2001, 203),
    "halves": matmul(33, 47, 29, dtypes=("float16", "float16", "float32")),
    "strided": convolution(3, 20, [23, 29], 5, stride=2),
    "grouped and dilated": convolution(12, 24, [11, 13], 3, groups=3, dilation=2),
    "channels last": convolution(7, 19, [5, 6, 7], 3, last=True),
}


@pytest.mark.parametrize(("name", "target"), list(zip(AWKWARD, cycle(TARGETS[:2]))))
def test_awkward_shapes(name, target):
    check(AWKWARD[name], target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtypes", [BYTES, ("int8", "int8", "int32")])
def test_bytes_are_exact_over_their_whole_range(dtypes, target):
    check(matmul(19, 37, 64, "ik,jk->ij", dtypes=dtypes), target)


def test_a_convolution_of_bytes():
    check(convolution(7, 18, [9, 9], 3, dtypes=BYTES))


def test_strict_float_keeps_every_bit():
    check(matmul(30, 50, 5003), strict_float=True)
    check(convolution(5, 17, [9, 21], 3), strict_float=True)


@pytest.mark.parametrize("sizes", [(150, 141, 1100), (3, 70, 21)])
def test_symbolic_sizes(sizes):
    check(matmul("m", "n", "depth", "ik,jk->ij"), **dict(zip(("m", "n", "depth"), sizes, strict=True)))


def test_attention():
    check(attention(2, 101, "keys", 24), tolerance=1e-4, keys=77)


@pytest.mark.parametrize(
    "text",
    [
        matmul(256, 512, 128, epilogue=True),
        convolution(32, 32, [56, 56], 3),
        convolution(32, 32, ["height", "width"], 3),
        attention(8, 256, 256, 64),
    ],
    ids=["epilogue", "convolution", "symbolic convolution", "attention"],
)
def test_all_stages_run_inside_one_parallel_loop(text):
    body = tirc.lower(text, opt=2).entry().body
    assert [stmt.kind for stmt in body if isinstance(stmt, For)] == [LoopKind.PARALLEL]
    assert not any(isinstance(stmt, Alloc) for stmt in body)
    assert any(isinstance(stmt, Alloc) for stmt in statements(body))


@pytest.mark.parametrize("seed", range(6))
def test_random_layouts_and_shapes(seed):
    rng = random.Random(seed)
    text, sizes = random_case(rng)
    check(text, rng.choice(TARGETS), strict_float=rng.random() < 0.2, **sizes)


def test_the_loop_of_a_third_factor_stays_inside_the_tasks():
    term = "c[i, j, p] + a[p, r, s] * b[r, i] * b[s, j]"
    buffers = {"a": ([2000, 6, 6], "float32"), "b": ([6, 6], "float32"), "c": ([6, 6, 2000], "float32")}
    text = function(
        buffers, {}, block("sum", {"i": 6, "j": 6, "p": 2000}, {"r": 6, "s": 6}, "c[i, j, p]", term)
    )
    (tasks,) = auto(text, Hardware())[0].entry().body
    assert [loop.stop.value for loop in statements(tasks.body) if isinstance(loop, For)][:2] == [6, 6]
    check(text)
