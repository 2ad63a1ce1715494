import re
from pathlib import Path

import numpy as np
import pytest

SCALE = """
@T.prim_func
def main(file: T.Buffer((3,), "float32"), out: T.Buffer((3,), "float32"), by: T.float32):
    for i in range(3):
        out[i] = file[i] * by
"""


def load(path):
    with np.load(path) as arrays:
        return {name: array.tolist() for name, array in arrays.items()}


@pytest.mark.parametrize("mode", ["", "-O0", "--interpret"])
def test_inputs_reach_the_kernel_and_results_are_saved(tirc, mode):
    np.save("a.npy", np.float32([1, 2, 3]))
    np.savez("in.npz", by=np.float32(2))
    assert tirc(f"run - --inputs in.npz --input file=a.npy --save out {mode}", SCALE).stdout == ""
    assert load("out") == {"file": [1, 2, 3], "out": [2, 4, 6]}
    tirc(f"run - --inputs in.npz --input file=a.npy --input by=-0.5 --save out {mode}", SCALE)
    assert load("out")["out"] == [-0.5, -1, -1.5]


def test_random_inputs_follow_the_seed_and_sizes(tirc):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        tirc(f"run softmax.tir --size rows=3 --seed {seed} --save {name} --interpret")
    assert load("a") == load("b") != load("c")
    np.testing.assert_allclose(np.sum(load("a")["Y"], 1), [1, 1, 1], rtol=1e-5)


def test_expect_locates_the_first_difference(tirc):
    np.save("a.npy", np.float32([1, 2, 3]))
    np.savez("want.npz", out=np.float32([2, 4.25, 6]))
    line = "run - --input file=a.npy --input by=2 --expect want.npz"
    assert re.match(r"<stdin>:3:\d+: error: out\[1\] is 4.0, but 4.25", tirc(line, SCALE, status=1).stderr)
    assert tirc(f"{line} --atol 0.3", SCALE) == (0, "", "")


@pytest.mark.parametrize("mode", ["", "--interpret"])
def test_a_program_runs_as_a_pass_left_it(tirc, mode):
    tirc("run softmax.tir --size rows=2 --interpret --save want.npz")
    timings = tirc(
        f"run softmax.tir --size rows=2 --stop-after remove-blocks --time-passes --expect want.npz {mode}"
    ).stderr
    assert timings.count("remove-blocks") == (1 if mode else 2)


def test_a_wrong_array_is_refused_and_nothing_is_saved(tirc):
    np.save("a.npy", np.zeros(4, np.float32))
    assert "file" in tirc("run - --input file=a.npy --save out", SCALE, status=1).stderr
    assert not Path("out").exists()


def test_a_returned_value_is_shown(tirc):
    text = "@T.prim_func\ndef main(x: T.int32) -> T.int32:\n    return x + 1\n"
    assert tirc("run - --input x=41", text).stdout == "main returns 42\n"


def test_extern_calls_are_traced_and_checked(tirc):
    done = tirc("run offload.tir --lib npu.py --trace-calls --check-calls --save out")
    assert done.stderr.count("npu_prefix_sum") == 4
    assert load("out")["Y"] == np.cumsum(load("out")["X"], 1).tolist()


def test_bench_times_calls(tirc):
    heading, row, _, *rates = tirc("bench softmax.tir --size rows=2 --seconds 0").stdout.splitlines()
    assert [line.split()[0] for line in rates] == ["rate", "GFLOP/s", "GB/s"]
    assert all(line.endswith("%") for line in rates[1:])
    assert heading.split() == ["function", "best", "median", "worst", "calls", "compile"]
    assert re.fullmatch(r"softmax( +[\d.]+ [num]?s){3} +\d+ +[\d.]+ m?s", row)
