"""`tirc bench --profile`: which kernels it lists, and the work that it finds in them."""

import numpy as np
import pytest

import tirc
from tests.graphs.random_graphs import LIBS
from tests.graphs.support import X, assert_same, module
from tirc.analysis.arithmetic import bytes_touched
from tirc.analysis.graph.sizes import signature
from tirc.backend.shim import Externs
from tirc.cli.golden import capture
from tirc.driver.compilation import Compilation
from tirc.driver.options import Machine, Options
from tirc.driver.profile import Profiler

PROGRAM = module(
    """
    a = R.call_tir(cls.flip, (x,), R.Tensor((n,), "int32"))
    if c:
        r = R.call_tir(cls.smooth, (a,), R.Tensor((n,), "int32"))
    else:
        r = R.call_dps_packed("device", (a,), R.Tensor((n,), "int32"))
    return R.call_tir(cls.flip, (r,), R.Tensor((n,), "int32"))
    """,
    'x: R.Tensor((n,), "int32"), c: R.Tensor((), "bool")',
)


@pytest.mark.parametrize(("flag", "taken"), [(True, "smooth"), (False, "device")])
def test_the_calls_that_run_are_timed_and_the_result_is_the_same(flag, taken):
    source, profiler, args = tirc.parse(PROGRAM), Profiler(), [X, np.array(flag)]
    compilation = Compilation(Options(), [profiler.observe])
    prepared = compilation.prepare(source, Machine())
    clocked, arguments = profiler.instrument(prepared, signature(source.main()), args)
    model = compilation.load(clocked, Machine(), Externs(LIBS))
    assert_same(tirc.compile(source, interpret=True, libs=LIBS)(*args), *model.run(arguments))
    rows = {row.name.partition("_")[0]: row for row in profiler.measure(model.run, 0)}
    assert {name: row.calls for name, row in rows.items()} == {"flip": 2, taken: 1}
    assert (rows["flip"].operations.total(), rows["flip"].bytes) == (2 * 16, 2 * 2 * 64)
    assert (rows[taken].bytes is None) == (taken == "device")


def test_a_table_counts_by_what_is_looked_up():
    kernel = tirc.parse("""
@T.prim_func
def main(table: T.Buffer((1000, 8), "float32"), at: T.Buffer((3,), "int32"), out: T.Buffer((3, 8), "float32")):
    for i, j in T.grid(3, 8):
        out[i, j] = table[at[i], j]
""").entry()
    assert bytes_touched(kernel, {}) == 96 + 12 + 96


def test_the_command_prints_a_row_for_each_kernel():
    text = module("a = R.call_tir(cls.copy, (x,), V)\nreturn R.call_tir(cls.flip, (a,), V)")
    done = capture(["bench", "-", "--profile", "--seconds", "0", "-O0"], text)
    names = [line.split()[0] for line in done.stdout.partition("kernel ")[2].splitlines()[1:]]
    assert (sorted(names[:-1]), names[-1]) == (["copy", "flip"], "total")
    assert capture(["bench", "-", "--profile", "--interpret"], text).status == 2
