"""The limits of docs/limits.md: that the page states them, what lies past them, and what lies within."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import tirc
from benchmarks import growing
from tests.support import assert_equal_arrays, interpret, kernel, run_native
from tirc.backend import inputs
from tirc.cli.golden import capture
from tirc.ir import For
from tirc.ir.walk import statements

#: In the order of the page.
CONSTANTS = """
syntax.source.MAX_SOURCE_BYTES syntax.tree.MAX_DEPTH syntax.body.MAX_NESTING syntax.loops.MAX_LOOPS
syntax.modules.MAX_CALL_DEPTH syntax.buffers.MAX_RANK syntax.literals.MAX_LANES syntax.attributes.MAX_ATTRIBUTE_DEPTH
passes.graph.inline_calls.MAX_BINDINGS syntax.graphs.MAX_BRANCH_DEPTH syntax.graph_values.MAX_ITEMS syntax.graph_values.MAX_TUPLE_DEPTH
schedule.script.values.MAX_ITEMS schedule.script.values.MAX_DEPTH schedule.iteration.MAX_FACTORS
schedule.intrinsics.tile.MAX_STORES schedule.intrinsics.tile.MAX_NODES backend.interpreter.threads.MAX_WAITING_THREADS
passes.unroll.MAX_STATEMENTS passes.unroll.MAX_NODES passes.vectorize.MAX_LANES
backend.llvm.pool.MAX_THREADS cache.MAX_BYTES cache.MAX_ENTRIES
"""


def test_the_page_states_the_constants():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| (.*) \| ([0-9,]+) \|$", page, re.M)
    stated = [int(number.replace(",", "")) << 20 * what.startswith("MiB") for what, number in rows]
    names = [name.rpartition(".") for name in CONSTANTS.split()]
    assert stated == [getattr(import_module(f"tirc.{module}"), name) for module, _, name in names]


def call_chain(depth):
    """Each function is defined before its caller."""
    functions = ['@T.prim_func\ndef f1(Y: T.Buffer((1,), "int32")): Y[0] = 7']
    functions += [f'@T.prim_func\ndef f{n + 1}(Y: T.Buffer((1,), "int32")): f{n}(Y)' for n in range(1, depth)]
    return "\n".join(functions).replace(f"def f{depth}(", "def main(")


def doubling_graphs(depth):
    head = f"@R.function\ndef g{{}}(x: {growing.TENSOR}) -> {growing.TENSOR}:"
    graphs = [growing.nested(head.format(0), "cls = Module", f"y = {growing.call(0, 'x')}", "return y")]
    graphs += [
        growing.nested(head.format(n + 1), "cls = Module", f"y = cls.g{n}(x)", f"z = cls.g{n}(y)", "return z")
        for n in range(depth)
    ]
    return growing.module([growing.layer(0), *graphs], [f"y = cls.g{depth}(x0)", "return y"]).text


PAST = {
    "more than 30,000 deep": lambda: kernel("Y: 1", "Y[0] = " + "(" * 200_000 + " ! never read"),
    "loops are nested more than 128": lambda: growing.depth(129).text,
    "calls are nested more than 1,000": lambda: call_chain(1001),
    "more than 200,000 bindings": lambda: doubling_graphs(40),
    "not enough memory for Y": lambda: kernel(f"Y: {2**55}", "Y[0] = 0"),
}


@pytest.mark.parametrize("words", PAST)
def test_what_is_past_a_limit_is_refused(words):
    done = capture(["run", "-"], PAST[words]())
    assert done.status == 1 and words in done.stderr


@pytest.mark.parametrize(
    "body",
    [
        "for i in T.unroll(2000000000):\n    pass",
        "for i in T.unroll(4000):\n    Y[i] = " + " + ".join(f"Y[(i + {n}) % 4000]" for n in range(40)),
    ],
    ids=["empty", "large"],
)
def test_a_loop_too_large_to_unroll_stays_a_loop(body):
    lowered = tirc.lower(kernel("Y: 4000", body), opt=0)
    assert sum(isinstance(it, For) for it in statements(lowered.entry().body)) == 1


def test_a_sum_of_three_thousand_terms():
    text = kernel("X: 64, Y: 1", "Y[0] = " + " + ".join(f"X[{n % 64}]" for n in range(3000)))
    lowered = capture(["lower", "-"], capture(["fmt", "-"], text).stdout).stdout
    expected = interpret(text)
    assert expected[1][0] == expected[0][np.arange(3000) % 64].sum()
    assert_equal_arrays(expected, run_native(lowered, opt=2))


@pytest.mark.parametrize("mode", ["-O2", "--interpret"])
def test_a_thousand_functions(mode):
    done = capture(["run", "-", mode], call_chain(1000))
    assert done.status == 0 and re.search(r"Y +int32\[1\] +7 ", done.stdout)


@pytest.mark.parametrize("options", [{"opt": 0}, {"opt": 1}, {"opt": 2}, {"interpret": True}], ids=str)
def test_a_buffer_of_more_than_two_to_the_31_elements(options):
    text = kernel("Y: 65537x32768 int8", "for i, j in T.grid(2, 4):\n    Y[i * 65536, j + 9] = T.int8(5)")
    array = np.zeros((65537, 32768), np.int8)  # only the pages that are touched take memory
    tirc.compile(str(tirc.lower(text)), **options)(array)
    assert array[-1, 8:14].tolist() == array[0, 8:14].tolist() == [0, 5, 5, 5, 5, 0]


def test_random_values_are_the_same_when_drawn_in_pieces(monkeypatch):
    module = tirc.parse(kernel("A: 50x3 int8, B: 150 float32, C: 150 int64", "A[0, 0] = A[0, 1]"))
    whole = inputs.random_arguments(module, module.entry(), {}, {})
    monkeypatch.setattr(inputs, "_PIECE", 64)
    assert_equal_arrays(whole, inputs.random_arguments(module, module.entry(), {}, {}))


@pytest.mark.parametrize("kind", growing.KINDS, ids=lambda kind: kind.__name__)
def test_the_benchmark_s_programs_are_right(kind):
    text, schedule, _ = kind(8)
    assert tirc.lower(text, schedule=schedule).functions
