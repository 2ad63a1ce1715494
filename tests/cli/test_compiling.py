import re
import shlex
import tempfile
from pathlib import Path

import pytest

from tirc import __version__, parse
from tirc.cli.app import COMMANDS
from tirc.driver.pipelines import PIPELINES, lowering, passes

NAMES = [each.name for each in lowering(1)]


def test_views_go_to_standard_error_and_leave_the_program_alone(tirc):
    plain, shown = tirc("lower blur.tir"), tirc("lower blur.tir --diff --time-passes --remarks")
    assert plain.stderr == "" and shown.stdout == plain.stdout
    assert "sblock" not in plain.stdout and "\x1b" not in shown.stderr
    assert set() < set(re.findall(r"^\+\+\+ after (\S+)", shown.stderr, re.M)) < set(NAMES)
    assert re.findall(r"^(\S+) +[\d.]+ +\d+%$", shown.stderr, re.M) == ["(parse)", *NAMES, "(print)", "total"]


def test_standard_input_and_output(tirc):
    assert tirc("lower - -o -", Path("blur.tir").read_text()).stdout == tirc("lower blur.tir").stdout
    assert tirc("lower -", "def", status=1).stderr.startswith("<stdin>:1:")


def test_dumps_are_what_stopping_gives(tirc):
    Path("dumps").mkdir()
    Path("dumps/099-stale.dump.tir").touch()
    Path("dumps/001-mine.tir").touch()
    tirc("lower blur.tir --dump-dir dumps")
    first, *dumps = sorted(Path("dumps").glob("*.dump.tir"))
    assert Path("dumps/001-mine.tir").exists()
    assert first.read_text().strip() == str(parse(Path("blur.tir"))).strip()
    for index, (name, dump) in enumerate(zip(NAMES, dumps, strict=True), 1):
        stop = f"{name}:{NAMES[:index].count(name)}"
        assert tirc(f"lower blur.tir --stop-after {stop}").stdout == dump.read_text()


def test_the_listed_pipeline_is_what_lower_runs(tirc):
    spec = shlex.quote(tirc("passes lower").stdout)
    lowered = tirc("lower blur.tir").stdout
    assert tirc(f"opt blur.tir -p {spec}").stdout == tirc("opt blur.tir -p lower").stdout == lowered


def test_every_pass_and_pipeline_is_listed(tirc):
    listing = tirc("passes").stdout
    assert all(f"\n  {name} " in listing for name in [*passes(), *PIPELINES])
    for name, cls in passes().items():
        assert tirc(f"passes {name}").stdout.startswith(f"{name}: {cls.__doc__.splitlines()[0]}")


def test_remarks_appear_only_on_request(tirc):
    scatter = """
@T.prim_func
def main(A: T.Buffer((8,), "int32"), I: T.Buffer((8,), "int32")):
    for i in T.parallel(8):
        A[I[i]] = i
"""
    assert tirc("lower -", scatter).stderr == ""
    assert re.search(r"<stdin>:4:\d+: remark: ", tirc("lower - --remarks", scatter).stderr)


def test_output_is_written_only_on_success(tirc):
    assert tirc("lower blur.tir -o out.tir").stdout == ""
    tirc("lower errors/scan.tir -o out.tir", status=1)
    assert Path("out.tir").read_text() == tirc("lower blur.tir").stdout


def test_check_reports_every_file(tirc):
    assert tirc("check blur.tir matmul.tir") == (0, "", "")
    said = tirc("check errors/scan.tir absent.tir errors blur.tir", status=1).stderr
    assert said.count("error: ") == 2 and "absent.tir" in said


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "Commands:"),
        ("lowr blur.tir", "did you mean lower?"),
        ("lower", "missing argument"),
        ("lower blur.tir --dif", "--diff"),
        ("lower blur.tir -O3", "-O"),
        ("lower blur.tir --stop-after simplfy", "did you mean simplify?"),
        ("opt blur.tir -p simplfy", "did you mean simplify?"),
        ("passes simplfy", "did you mean simplify?"),
        ("fmt -i --check blur.tir", "only one of"),
        ("fmt blur.tir matmul.tir -o out.tir", "one FILE"),
        ("run blur.tir --size n", "n=8"),
        ("run blur.tir --size n=-1", "n=8"),
        ("run blur.tir --input X", "A=a.npy"),
        ("run blur.tir --threads 0", "--threads"),
        ("run blur.tir --rtol 0", "need --expect"),
        ("bench blur.tir --seconds nan", "0 or more"),
    ],
)
def test_wrong_usage_exits_with_2(tirc, line, said):
    done = tirc(line, status=2)
    assert said in done.stderr and done.stdout == ""


def test_help_has_examples(tirc):
    assert tirc("--version").stdout == f"tirc {__version__}\n"
    for name in COMMANDS:
        assert f"\n  {name} " in tirc("--help").stdout
        assert f"Examples:\n  tirc {name}" in tirc(f"{name} -h").stdout


def test_a_bug_leaves_a_reproducer(tirc, folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(passes()["simplify"], "run_module", lambda *_: {}["oops"])
    text = Path("blur.tir").read_text()
    said = tirc("opt - -p simplify", text, status=70).stderr
    (reproducer,) = folder.glob("tirc-bug-*")
    assert str(reproducer) in said and "while running simplify" in said
    assert (reproducer / "input1.tir").read_text() == text
    assert "KeyError: 'oops'" in (reproducer / "report.txt").read_text()
    monkeypatch.chdir(reproducer)
    tirc((reproducer / "command.sh").read_text().splitlines()[-1].removeprefix("tirc "), status=70)
