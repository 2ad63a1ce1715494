"""Writing, planning and running graph functions in tests."""

from textwrap import dedent, indent

import numpy as np
import pytest

import tirc
from tests.graphs.random_graphs import KERNELS, LIBS
from tests.support import as_module, assert_round_trips
from tirc.driver import pipelines
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.ir.graph import leaves
from tirc.passes.graph.pack_tensors import PackTensors

X = np.arange(16, dtype=np.int32) * 7 - 30


def module(body, params='x: R.Tensor((16,), "int32")', *, extra="", pure=True):
    """The text of a module with the kernels of `random_graphs`. In `body`, `V` is a tensor of 16 int32s."""
    body = indent(dedent(body).strip(), " " * 8).replace("V)", 'R.Tensor((16,), "int32"))')
    sizes = "".join(f'{name} = TypeVar("{name}")\n' for name in "nmk")
    head = f"    @R.function(pure={pure})\n    def main({params}):\n        cls = Module\n"
    return f"{sizes}@I.ir_module\nclass Module:{KERNELS}\n{indent(dedent(extra), '    ')}\n{head}{body}\n"


def planned(program, **context):
    """The module after plan-memory, and its plan."""
    compilation = Compilation(Options())
    vars(compilation.context).update(context)
    result = compilation.run(compilation.select(as_module(program)), pipelines.plan_memory())
    assert_round_trips(result)
    return result, PackTensors().describe(result, result.main(), compilation.context)


def assert_same(expected, actual):
    assert isinstance(expected, tuple) == isinstance(actual, tuple)
    for want, got in zip(leaves(expected), leaves(actual), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def forms(program, libs=LIBS):
    """A program in the interpreter, as written and planned; and compiled, as written and from planned text."""
    text = str(planned(program)[0])
    yield tirc.compile(program, interpret=True, libs=libs)
    yield tirc.compile(text, interpret=True, libs=libs)
    yield tirc.compile(program, opt=0, libs=libs)
    yield tirc.compile(text, opt=1, libs=libs)


def result(program, *args, libs=LIBS):
    """What every form of the program gives."""
    first, *others = [model(*args) for model in forms(program, libs)]
    for other in others:
        assert_same(first, other)
    return first


def failure(program, *args):
    """The message with which every form of the program fails when it runs."""
    messages = []
    for model in forms(program):
        with pytest.raises(tirc.TircError) as caught:
            model(*args)
        assert caught.value.diagnostic.span is not None
        messages.append(caught.value.diagnostic.message)
    return messages


def refusal(program):
    """The diagnostic with which `tirc check` refuses the program."""
    with pytest.raises(tirc.TircError) as caught:
        Compilation(Options()).check(tirc.parse(program))
    assert caught.value.diagnostic.span is not None
    return caught.value.diagnostic
