"""What a newcomer tries: weights in tuples, a pass with a slip in it, and the wrong kind of argument."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tirc as api

EXAMPLES = Path(__file__).parents[2] / "examples"
PAIRED = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def add(A: T.Buffer((4,), "int32"), B: T.Buffer((4,), "int32"), C: T.Buffer((4,), "int32")):
        for i in range(4):
            C[i] = A[i] + B[i]

    @R.function
    def main(x: R.Tensor((4,), "int32"), w: R.Tuple(R.Tensor((4,), "int32"), R.Tensor((4,), "int32"))):
        cls = Module
        a, b = w
        both = R.call_tir(cls.add, (a, b), out_ty=R.Tensor((4,), "int32"))
        y = R.call_tir(cls.add, (x, both), out_ty=R.Tensor((4,), "int32"))
        return y
"""
PLUGIN = """
import tirc
from tirc.ir.rewrite import map_statements

class Slip(tirc.Pass):
    name = "slip"
    def run(self, func, context):
        return map_statements(func.body, lambda stmt: stmt)
"""


def test_a_file_gives_a_constant_tuple_by_its_items(tirc, folder):
    ones = np.ones(4, np.int32)
    (folder / "paired.tir").write_text(PAIRED)
    np.savez("w.npz", w_0=ones, w_1=2 * ones), np.savez("half.npz", w_0=ones)
    np.savez("x.npz", x=ones), np.savez("y.npz", out0=4 * ones)
    tirc("run paired.tir --constants w.npz --inputs x.npz --expect y.npz")
    tirc("build paired.tir --constants w.npz -o paired.o")
    assert "w_0" not in (folder / "paired.h").read_text()
    assert "half.npz has w_0, but not w_1" in tirc("lower paired.tir --constants half.npz", status=1).stderr


def test_a_slip_in_a_pass_is_shown_in_its_own_file(tirc, folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    (folder / "slip.py").write_text(PLUGIN)
    done = tirc("opt matmul.tir --plugin slip.py --plugin ./slip.py -p slip", status=70)
    assert "slip.py:8" in done.stderr
    (folder / "slip.py").write_text(PLUGIN.replace("def run", "def apply"))
    assert "has nothing to run" in tirc("opt matmul.tir --plugin slip.py -p slip", status=1).stderr


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
@pytest.mark.parametrize("name", ["softmax.tir", "residual.tir", "rolling.tir"])
def test_a_copy_of_a_module_is_the_same_program(duplicate, name):
    module = api.parse(EXAMPLES / name)
    assert str(api.lower(duplicate(module))) == str(api.lower(module))


@pytest.mark.parametrize("keyword", ["target", "func", "inputs", "sizes", "constants"])
def test_the_wrong_kind_of_option_is_named(keyword):
    with pytest.raises(api.TircError, match=f"{keyword} cannot be a float"):
        api.verify(EXAMPLES / "matmul.tir", **{keyword: 1.5})


def test_verify_takes_constants():
    weights = {"w": np.eye(32, dtype=np.float32)}
    assert api.verify(EXAMPLES / "residual.tir", constants=weights, trials=1)


def test_a_broken_installed_pass_does_not_hide_the_others(tirc, folder, monkeypatch):
    (info := folder / "site/broken-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tirc.passes]\ngone = no_such_module:Gone\n")
    monkeypatch.syspath_prepend(info.parent)
    done = tirc("passes", status=1)
    assert "simplify" in done.stdout and "no_such_module" in done.stderr and "importlib" not in done.stderr


def test_saved_inputs_name_the_function_that_takes_them(tirc, folder):
    (folder / "a.tir").write_text(PAIRED)
    (folder / "b.tir").write_text(PAIRED.replace("A[i] + B[i]", "A[i] - B[i]"))
    assert "for --func add --inputs" in tirc("verify a.tir b.tir --func add", status=1).stderr


def test_verify_does_not_compare_the_interpreter_with_itself(tirc):
    assert "needs --target cuda" in tirc("verify matmul.tir --interpret", status=2).stderr
