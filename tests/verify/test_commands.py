"""`verify`, `--verify-each`, users' passes and reproducers, from the command line."""

import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import kernel
from tests.verify.faults import DropLastTerm
from tests.verify.programs import NETWORK, elementwise, with_init
from tirc import verify
from tirc.cli.golden import capture
from tirc.schedule.state import Schedule

ROOT = Path(__file__).parents[2]
PLUGIN = '''
from dataclasses import dataclass
import tirc

@dataclass(frozen=True)
class Mine(tirc.Pass):
    """Say a number."""
    name = "mine"
    number: float = 0.5
    def run(self, func, context):
        context.remark(func.span, f"the number is {self.number}")
        return func
'''


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/verify/faults.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def tirc(line, stdin="", status=0):
    done = capture(shlex.split(line), stdin)
    assert done.status == status, done.stderr
    return done.stdout + done.stderr


def test_a_difference_is_saved_and_shows_again():
    Path("a.tir").write_text(elementwise("X[i] * 0.0"))
    Path("b.tir").write_text(elementwise("T.float32(0.0)"))
    assert "This is testing, not proof" in tirc("verify a.tir a.tir")
    said = tirc("verify a.tir b.tir", status=1)
    assert "a.tir:4:9: note" in said and "b.tir:4:9: note" in said and "tirc-difference.npz" in said
    again = tirc("verify a.tir b.tir --inputs tirc-difference.npz --save other.npz", status=1)
    assert again.splitlines()[:5] == said.splitlines()[:5] and Path("other.npz").exists()


def test_run_draws_indices_within_a_small_table():
    body = """
    J = T.alloc_buffer((64,), "int32")
    for i in range(64):
        J[i] = T.Select(I[i] < 0, I[i] + 2, I[i])
    for i in range(64):
        Y[i] = X[J[i]]
    """
    assert "float32[64]" in tirc("run - --interpret", kernel("X: 2 float32, I: 64, Y: 64 float32", body))


def test_wrong_inputs_are_refused():
    assert "has no size m" in tirc("verify softmax.tir --size m=3", status=1)
    assert "take different arguments" in tirc("verify softmax.tir matmul.tir", status=1)


def test_a_program_that_cannot_run_is_said_to():
    assert "no library defines" in tirc("verify offload.tir", status=1)
    assert tirc("lower offload.tir --verify-each").count("only the form of the program and its text") == 1
    assert "remark" not in tirc("lower offload.tir --verify-each --lib npu.py")


def test_a_wrong_schedule_step_is_named(monkeypatch):
    Path("s.sched").write_text('i, k = sch.get_loops("sum")\nsch.split(i, [2, 1])\nsch.split(k, [2, 4])\n')
    program = with_init(8)
    tirc("lower - -s s.sched --verify-each", program)
    real = Schedule.module.fget
    wrong = property(lambda sch: DropLastTerm()(it) if "k_1" in str(it := real(sch)) else it)
    monkeypatch.setattr(Schedule, "module", wrong)
    said = tirc("lower - -s s.sched --verify-each", program, status=1)
    assert said.startswith("s.sched:3:1: error: this step changes the results")


def test_a_whole_pipeline_is_verified_on_a_graph():
    assert "remark" not in tirc("lower - -O2 --verify-each", NETWORK)


def test_a_pass_from_a_file_has_options_and_help():
    Path("mine.py").write_text(PLUGIN)
    assert "the number is 0.25" in tirc("opt blur.tir --plugin mine.py -p 'mine{number=.25}' --remarks")
    assert "{number=NUMBER} (default: 0.5)" in tirc("passes --plugin mine.py")
    assert "did you mean mine?" in tirc("opt blur.tir --plugin mine.py -p mnie", status=2)
    assert "0 failed" in tirc("test plugins")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("x = 1", "defines no pass"),
        ("x = 1\ny = x / 0", "mine.py:2:1: note: raised here"),
        ("def", "cannot load mine.py: SyntaxError"),
        (PLUGIN.replace('"mine"', '"simplify"'), "which is taken"),
        (PLUGIN.replace('"mine"', '"a b"'), "has no name that a pipeline can use"),
        (PLUGIN.replace(": float", ": complex"), "has a type that cannot be typed in"),
    ],
)
def test_a_wrong_plugin_is_explained(text, said):
    Path("mine.py").write_text(text)
    assert said in tirc("passes --plugin mine.py", status=1)


def test_an_installed_pass_loads_only_when_it_is_named(monkeypatch, tmp_path):
    site = tmp_path / "site"
    (info := site / "mine-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[tirc.passes]\nmine = installed_pass:Mine\n")
    (site / "installed_pass.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(site)
    with monkeypatch.context() as without:
        without.setattr("importlib.metadata.entry_points", None)
        tirc("opt blur.tir -p simplify,lower")
    assert "installed_pass" not in sys.modules
    assert "the number is 0.5" in tirc("opt blur.tir -p mine --remarks")
    assert "Say a number." in tirc("passes")
    del sys.modules["installed_pass"]


def last_line(script):
    return script.read_text().splitlines()[-1].removeprefix("tirc ")


def test_a_reproducer_holds_the_input_of_the_failing_pass(monkeypatch, tmp_path):
    Path("out").mkdir()
    said = tirc("opt softmax.tir --plugin=faults.py -p lower,crash -o out/x.tir --strict-float", status=70)
    assert "this is a bug in the pass crash" in said
    (folder,) = tmp_path.glob("tirc-bug-*")
    assert (folder / "input.tir").read_text() == tirc("opt softmax.tir -p lower")
    Path("faults.py").unlink()
    monkeypatch.chdir(folder)
    assert last_line(folder / "command.sh").startswith("opt input.tir -p crash")
    assert "out/" not in last_line(folder / "whole.sh")
    for script in ("command.sh", "whole.sh"):
        assert "KeyError: 'exp'" in tirc(last_line(folder / script), status=70)


def test_a_pass_that_gives_nothing_is_blamed():
    Path("mine.py").write_text(PLUGIN.replace("return func", "pass"))
    assert "must give a function" in tirc("opt blur.tir --plugin mine.py -p mine", status=70)


def test_a_difference_is_found_in_the_last_of_many_functions():
    def module(last):
        kernel = '    @T.prim_func\n    def f{0}(A: T.Buffer((2,), "int32")):\n        A[0] = A[1] + {1}\n'
        kernels = [kernel.format(n, n) for n in range(17)]
        return "@I.ir_module\nclass Module:\n" + "".join(kernels) + kernel.format("inal", last)

    assert verify(module(1), module(1))
    assert verify(module(1), module(2)).difference.func == "final"
