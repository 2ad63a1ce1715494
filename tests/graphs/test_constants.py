"""Constants: what is computed once, what the text says of it, and that no result changes."""

import gc
import json
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import tirc
from tests.graphs.random_graphs import LIBS, random_graph, random_inputs
from tests.graphs.support import X, assert_same, module
from tests.support import assert_round_trips
from tirc.analysis.graph.folding import folding_of, runs_once
from tirc.backend.constants import arrays_in_one_block
from tirc.backend.numbers import address_of
from tirc.cli.golden import capture
from tirc.ir.graph import callees

PARAMS = 'w: R.Tensor((16,), "int32"), x: R.Tensor((16,), "int32"), c: R.Tensor((), "bool")'
W, YES, NO = X[::-1] * 3, np.array(True), np.array(False)
PACKED = module(
    """
    a = R.call_tir(cls.flip, (w,), V)
    b = R.call_tir(cls.smooth, (a,), V)
    y = R.call_tir(cls.add, (b, x), V)
    return R.call_tir(cls.bump, (y,), V)
    """,
    PARAMS,
)


def at_load(program, constants=("w",)):
    """The kernels that run once, without the suffixes of their variants."""
    lowered = tirc.lower(program, constants=constants)
    assert_round_trips(lowered)
    folding = folding_of(lowered, lowered.main())
    return {name.partition("_")[0] for name in callees(folding.graph)} if folding else set()


def assert_keeps_results(program):
    reference = tirc.compile(program, interpret=True, libs=LIBS)
    model = tirc.compile(program, constants={"w": W}, libs=LIBS, opt=1)
    for flag in (YES, NO, YES):
        assert_same(reference(W, X, flag), model(X, flag))


def test_folded_text_runs_with_its_constants_with_others_and_with_none():
    want = tirc.compile(PACKED, interpret=True)(W, X, YES)
    lowered = tirc.lower(PACKED, constants={"w": W})
    assert [it.name[:6] for it in lowered.functions if runs_once(it)] == ["smooth"]  # `inner` calls flip too
    text = str(lowered)
    assert str(tirc.lower(text, constants=["w"])).count("tirc.folded") == 1
    for interpret in (False, True):
        assert_same(want, tirc.compile(text, interpret=interpret)(W, X, YES))
        assert_same(want, tirc.compile(text, interpret=interpret, constants={"w": W})(X, YES))
        assert_same(want, tirc.compile(text, interpret=interpret, constants={"x": X})(W, YES))


def test_nothing_is_folded_without_constants():
    program = module('return R.call_tir(cls.resize, (R.reshape(R.const(3, "int32"), (1,)),), V)', PARAMS)
    assert at_load(program, ()) == set()
    assert at_load(program) == {"resize"}
    assert_keeps_results(program)


def test_the_callers_array_is_neither_kept_nor_read_again():
    weights = W.copy()
    want, watch = tirc.compile(PACKED, interpret=True)(W, X, YES), weakref.ref(weights)
    model = tirc.compile(PACKED, constants={"w": weights})
    weights[:] = 0
    del weights
    gc.collect()
    assert watch() is None
    assert_same(want, model(X, YES))


@pytest.mark.parametrize(
    ("body", "folded"),
    [
        ("a = R.call_tir(cls.flip, (w,), V)\nreturn R.call_tir_inplace(cls.negate, (a,), 0, V)", set()),
        ('a = R.call_dps_packed("device", (w,), V)\nreturn R.call_tir(cls.flip, (a,), V)', set()),
        (
            "t = R.call_tir(cls.pair, (w,), [(V), (V)])\nreturn (t[0], R.call_tir(cls.add, (t[1], x), V))",
            {"pair"},
        ),
        ("if c:\n    r = R.call_tir(cls.flip, (w,), V)\nelse:\n    r = x\nreturn (r, w)", {"flip"}),
    ],
)
def test_only_what_never_changes_is_folded(body, folded):
    program = module(body.replace("(V)", 'R.Tensor((16,), "int32")'), PARAMS)
    assert at_load(program) == folded
    assert_keeps_results(program)


def test_a_call_that_may_fail_stays_in_its_branch():
    gather = """
    @T.prim_func(private=True)
    def gather(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
        for i in range(16):
            B[i] = A[A[i]]
    """
    body = "if c:\n    r = R.call_tir(cls.gather, (w,), V)\nelse:\n    r = x\nreturn r"
    model = tirc.compile(module(body, PARAMS, extra=gather), constants={"w": W})
    assert_same(X, model(X, NO))
    with pytest.raises(tirc.TircError, match="out of bounds"):
        model(X, YES)


def test_a_huge_broadcast_is_not_kept_but_what_is_made_from_it_is():
    body = """
        a = R.call_tir(cls.flip, (w,), V)
        big = R.call_tir(cls.resize, (a,), R.Tensor((1000000,), "int32"))
        return (big, R.call_tir(cls.resize, (big,), V))
    """
    program = module(body, PARAMS)
    lowered = tirc.lower(program, constants=["w"])
    assert [it.type.shape[0].value for it in folding_of(lowered, lowered.main()).results] == [16, 16]
    assert_same(tirc.compile(program, opt=0)(W, X, NO), tirc.compile(program, constants={"w": W})(X, NO))


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_their_results(seed):
    source = random_graph(seed)
    text = str(tirc.lower(source, constants=["x", "f0"]))
    before = tirc.compile(source, interpret=True, libs=LIBS)
    x, first, *_ = random_inputs(seed, 0)
    after = tirc.compile(text, constants={"x": x, "f0": first}, interpret=seed > 2, libs=LIBS, opt=0)
    for run in range(3):
        flags = random_inputs(seed, run)[2:]
        assert_same(before(x, first, *flags), after(*flags))


@pytest.mark.parametrize("count", [5, 1 << 20])
def test_constants_lie_in_order_at_cache_lines(count):
    arrays = arrays_in_one_block(
        [((count, 3), np.dtype("int8")), ((), np.dtype("f4")), ((0,), np.dtype("f8"))]
    )
    starts = [address_of(it) for it in arrays[:2]]
    assert starts[0] % 64 == 0 and starts[1] - starts[0] == -(-count * 3 // 64) * 64


def test_a_wrong_attribute_is_refused():
    text = str(tirc.lower(PACKED, constants=["w"]))
    for wrong in (
        text.replace('folded": "main_constants', 'folded": "flip'),
        text.replace("main(w:", "main(v:"),
    ):
        with pytest.raises(tirc.TircError, match=r"must (name|take)"):
            tirc.lower(wrong)


def test_a_weight_named_as_tvm_prints_it_gets_a_hint():
    with pytest.raises(tirc.TircError, match="cannot start with a digit"):
        tirc.parse(PACKED.replace("main(w:", "main(0_bias:"))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.tir").write_text(PACKED)
    np.savez_compressed("w.npz", w=W)
    np.savez("x.npz", x=X)
    np.savez("want.npz", out0=tirc.compile(PACKED, interpret=True)(W, X, YES))


def test_the_command_line_pipes_folded_text_and_plans_without_it(files):
    text = capture(["lower", "model.tir", "--constants", "w.npz"], "").stdout
    done = capture(["run", "-", "--constants", "w.npz", "--inputs", "x.npz", "--expect", "want.npz"], text)
    assert (done.status, done.stderr) == (0, "")
    report = capture(["plan-memory", "model.tir", "--constants", "w.npz", "--report", "json"], "").stdout
    assert json.loads(report)["buffers"] == []
    Path("long.tir").write_text(PACKED.replace("cls.smooth", "cls.resize"))
    assert capture(["plan-memory", "long.tir", "--constants", "w.npz", "--capacity", "1"], "").status == 0


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ww": W}, "did you mean w"),
        ({"w": W[:3]}, r"w is int32\[16\], but bad.npz has int32\[3\]"),
        ({"w": W.astype("float32")}, r"has float32\[16\]"),
        ({"x": X + 1}, "one value in bad.npz, and another"),
    ],
)
def test_wrong_constants_are_refused(files, arrays, words):
    np.savez("bad.npz", **arrays)
    done = capture(["run", "model.tir", "--constants", "bad.npz", "--inputs", "x.npz"], "")
    assert done.status == 1 and re.search(words, done.stderr)
    assert "not a valid .npz" in capture(["lower", "model.tir", "--constants", "model.tir"], "").stderr


def test_printing_needs_no_numpy(files):
    script = "import sys; from tirc.cli.app import invoke; sys.exit(invoke(sys.argv[1:]) or 'numpy' in sys.modules)"
    paths = [str(Path(name).resolve()) for name in ("model.tir", "w.npz")]
    command = [sys.executable, "-c", script, "lower", paths[0], "--constants", paths[1]]
    subprocess.run(command, cwd=Path(tirc.__file__).parents[1], check=True, capture_output=True)
