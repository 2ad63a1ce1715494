"""Each seeded fault is caught, and its pass is named."""

import numpy as np
import pytest

import tirc
from tests.support import interpret, kernel
from tests.verify import faults
from tests.verify.programs import COLLATZ, NETWORK, elementwise, row_sums, with_init
from tirc.driver.options import Options
from tirc.driver.verify import Compiled, Reference, Settings, Written

SYMBOLIC = kernel("X: n float32, Y: n float32", "for i in range(n):\n    Y[i] = X[i] * 2.0")
COUNTING = kernel("X: n float32, Y: 1", "Y[0] = 0\nfor i in range(n):\n    Y[0] = Y[0] + 1")
PADDED = kernel(
    "X: 30 float32, Y: 31 float32", "for i in range(31):\n    Y[i] = T.if_then_else(1 <= i, X[i - 1], 0.0)"
)
GATHER = kernel("X: 5000 float32, I: 8, Y: 8 float32", "for i in range(8):\n    Y[i] = X[I[i]]")
TWO_TEMPORARIES = kernel(
    "X: 8 float32, Y: 8 float32",
    """
    A = T.alloc_buffer((8,))
    B = T.alloc_buffer((8,))
    for i in range(8):
        A[i] = X[i] * 2.0
    for i in range(8):
        B[i] = A[7 - i]
    for i in range(8):
        Y[i] = B[i]
    """,
)
STRIDED = """
@T.prim_func
def main(x: T.handle, Y: T.Buffer((3,), "float32")):
    stride = T.int32()
    X = T.match_buffer(x, (3, 4), strides=(stride, 1))
    flat = T.decl_buffer((2 * stride + 4,), data=X.data)
    for i in range(3):
        Y[i] = flat[i * stride]
"""
SOFTMAX_TAIL = row_sums(512, term="T.exp(X[i, vk])", then="T.exp(X[i, 0]) / S[i]")
SCAN = kernel("X: 8, Y: 9", "for i in range(8):\n    Y[i + 1] = Y[i] + X[i]")
ASSERTING = kernel("X: 8, Y: 8", 'for i in range(8):\n    assert X[i] >= 0, "negative"\n    Y[i] = X[i]')

CASES = [
    (faults.TimesZero(), elementwise("X[i] * 0.0 + Y[i]"), "on special values"),
    (faults.PlusZero(), elementwise("X[i] + 0.0"), "is 0.0 in its input, but -0.0"),
    (faults.PlusZero(), row_sums(8, then="(X[i, 0] + 0.0) * S[i]"), "must be exact"),
    (faults.NotLess(), elementwise("T.Select(not (X[i] < Y[i]), 1.0, 2.0)"), "is 1.0 in its input, but 2.0"),
    (faults.Reassociate(), elementwise("X[i] + Y[i] + 0.1"), "must be exact"),
    (faults.Reassociate(), row_sums(8, 32, then="S[i] + 0.1 + X[i, 0]"), "small integers"),
    (faults.MaxAsSelect(), elementwise("T.max(X[i], Y[i])"), "on special values"),
    (faults.MaxAsSelect(), NETWORK, "this happens in relu"),
    (faults.Truncate(), elementwise("X[i] // 4", "int32"), "must be exact"),
    (
        faults.NeverWraps(),
        elementwise("T.Select(X[i] + 1 > X[i], 1, 2)", "int32"),
        "is 2 in its input, but 1",
    ),
    (faults.SkipRounding(), elementwise('T.Cast("float32", T.Cast("bfloat16", X[i]))'), "must be exact"),
    (faults.RoughExp(), elementwise("T.exp(X[i])"), "may differ by"),
    (faults.TightGuard(), PADDED, "differ: 1 of 31"),
    (faults.ClampIndex(), GATHER, "must be exact"),
    (faults.IgnoreStrides(), STRIDED, "Y[1] is"),
    (faults.DropLastTerm(), with_init(1_000_000, 1), "Y[0] is"),
    (faults.DropLastTerm(), row_sums(1024, 1, dtype="float16"), "Y[0] is"),
    (faults.DropLastTerm(), SOFTMAX_TAIL, "may differ by"),
    (faults.DropLastTerm(), NETWORK, "this happens in dense"),
    (faults.DropTail(), SYMBOLIC, "in its output, no store writes it"),
    (faults.AtLeastOnce(), COUNTING, "with n=0"),
    (faults.DropInit(), with_init(8), "an uninitialised value reaches"),
    (faults.DropInit(), with_init(300_000), "but nan in its output"),
    (faults.ShareTemporaries(), TWO_TEMPORARIES, "Y[4] is"),
    (faults.ParallelEverywhere(), SCAN, "cannot run in parallel"),
    (faults.DropAsserts(), ASSERTING, "its input fails, and its output does not: assertion failed: negative"),
    (faults.Spin(), COLLATZ, "this loop does not seem to end"),
    (faults.ScribbleOnInput(), elementwise("X[i]"), "X[15] is"),
    (faults.DropDeclarations(), TWO_TEMPORARIES, "is not well formed"),
]


@pytest.mark.parametrize(("fault", "program", "said"), CASES, ids=[case[0].name for case in CASES])
def test_the_first_wrong_pass_is_named(fault, program, said):
    with pytest.raises(tirc.TircError) as caught:
        tirc.opt(program, fault, "simplify", verify_each=True)
    assert f"error: the pass {fault.name} " in str(caught.value) and said in str(caught.value)


@pytest.mark.parametrize("fault", [faults.DropLastTerm(), faults.DropInit(), faults.RoughExp()])
def test_a_fault_shows_in_the_compiled_code_of_a_whole_graph(fault):
    program = NETWORK.replace("* 0.125", "* 0.5") if fault.name == "rough-exp" else NETWORK
    program = program.replace("return d", "return (c, d)").replace("R.output(d)", "R.output(c, d)")
    assert "error: compiling changes the results" in str(tirc.verify(program, passes=[fault], opt=1))


def test_a_race_shows_on_threads():
    program = kernel(
        "X: 512x4096 float32, Y: 512x4096 float32",
        """
        for i in T.parallel(512):
            row = T.alloc_buffer((4096,))
            for j in range(4096):
                row[j] = T.sqrt(X[i, j])
            for j in range(4096):
                Y[i, j] = row[4095 - j]
        """,
    )
    module = tirc.parse(program)
    reference = Reference(module, Settings(trials=12))
    racy = Compiled(module, Options(opt=0), threads=4)
    racy.module = faults.HoistTemporary()(racy.module)
    assert reference.compare(racy).difference


def test_a_missing_barrier_shows_in_the_gpu_form():
    program = kernel(
        "X: 32 float32, Y: 32 float32",
        """
        for b in T.thread_binding(1, thread="blockIdx.x"):
            S = T.alloc_buffer((32,), scope="shared")
            for t in T.thread_binding(32, thread="threadIdx.x"):
                S[t] = X[t]
            for t in T.thread_binding(32, thread="threadIdx.x"):
                Y[t] = S[t // 2]
        """,
    )
    lowered = tirc.lower(program, target="cuda:sm_90")
    assert tirc.verify(program, lowered)
    wrong = faults.DropBarriers()(lowered)
    assert Reference(tirc.parse(program)).compare(Written(wrong)).difference


def test_the_saved_inputs_show_the_difference():
    program = elementwise("X[i] * 0.0 + Y[i]")
    wrong = tirc.opt(program, faults.TimesZero())
    inputs = tirc.verify(program, wrong).difference.inputs
    assert (
        np.isnan(interpret(program, given=inputs)[2]).sum()
        > np.isnan(interpret(wrong, given=inputs)[2]).sum()
    )


def test_the_last_of_several_stores_is_shown():
    first = kernel("X: 8, Y: 8", "for i in range(8):\n    Y[i] = X[i]\nY[3] = 5\nY[4] = 6")
    notes = tirc.verify(first, first.replace("Y[3] = 5", "Y[2] = X[2]")).difference.diagnostic.notes
    assert [it.span.text for it in notes if it.span] == ["Y[3] = 5", "Y[i] = X[i]"]
