"""What CI relies on: many files, diagnostics for programs, parallel tests and their report."""

import json
import re
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from tirc.cli.app import COMMANDS
from tirc.cli.golden import capture
from tirc.driver.compilation import Compilation

RIGHT = '@T.prim_func(s_tir=True)\ndef main(A: T.Buffer((2,), "int32")):\n    A[0] = 1\n'
WRONG = RIGHT.replace("= 1", "= B")
KEYS = ["severity", "message", "file", "line", "column", "end_line", "end_column", "hint", "notes"]


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, "utf-8")


def objects(done):
    found = [json.loads(line) for line in done.stderr.splitlines()]
    assert all(list(it) == KEYS for it in found)
    return found


@pytest.mark.parametrize("command", ["check", "fmt --check"])
def test_folders_are_searched_in_order_and_past_faults(tirc, command):
    for name in ("k/z.tir", "k/b/deep.tir", "k/a.tir", "k/.venv/skipped.tir", "k/.#lock.tir", "k/notes.txt"):
        write(name, WRONG)
    write("k/right.tir", RIGHT)
    write("empty/notes.txt", "")
    found = objects(tirc(f"{command} empty k ./k/a.tir --diagnostics json", status=1))
    assert [it["file"] for it in found] == [None, "k/a.tir", "k/b/deep.tir", "k/z.tir"]
    assert found[0]["message"] == "there are no .tir files in empty"


def test_an_error_in_a_shared_schedule_names_its_program(tirc):
    assert "note: in blur.tir" in tirc("check dense.tir blur.tir -s dense.sched", status=1).stderr


def test_json_locates_an_error_and_its_notes(tirc):
    [error] = objects(tirc("lower errors/scan.tir --diagnostics=json", status=1))
    line = Path(error["file"]).read_text().splitlines()[error["line"] - 1]
    assert line[error["column"] - 1 : error["end_column"] - 1] == "for t in T.parallel(8)"
    assert error["hint"] and [(it["severity"], it["line"]) for it in error["notes"]] == [("note", 5)] * 2


def test_json_wraps_whatever_else_is_shown(tirc):
    line = "cache-read staging.tir --block C --buffer A --scope l1 --capacity l1=512 --remarks --diff"
    done, plain = tirc(f"{line} --diagnostics json"), tirc(line)
    assert done.stdout == plain.stdout
    assert {it["severity"] for it in objects(done)} == {"info", "remark"}
    assert all(it["message"] in plain.stderr for it in objects(done))


@pytest.mark.parametrize("name", [*COMMANDS, "lowr"])
def test_wrong_usage_takes_the_form_too(tirc, name):
    [error] = objects(tirc(f"{name} --no-such-option --diagnostics json", status=2))
    assert error["severity"] == "error" and error["file"] is None
    assert tirc(f"--diagnostics github {name} --no-such-option", status=2).stderr.startswith("::error ")


def test_an_unknown_form_is_wrong_usage(tirc):
    assert "json" in tirc("check blur.tir --diagnostics xml", status=2).stderr


def test_a_bug_takes_the_form_too(tirc, monkeypatch, folder):
    monkeypatch.setattr(Compilation, "check", lambda *_: 1 / 0)
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    [error] = objects(tirc("check blur.tir --diagnostics json", status=70))
    assert "ZeroDivisionError" in error["notes"][0]["message"] and "tirc-bug-" in error["hint"]


def test_github_escapes_properties_and_messages():
    name = "a,b::100%0A\n.tir"
    write(name, WRONG)
    [line] = capture(["check", f"./{name}", "--diagnostics", "github"]).stderr.splitlines()
    _, head, message = line.split("::")
    properties = dict(it.split("=") for it in head.removeprefix("error ").split(","))
    assert unquote(properties.pop("file")) == name and message.startswith("unknown name `B`")
    assert properties == {"title": "tirc", "line": "3", "endLine": "3", "col": "12", "endColumn": "13"}
    piped = capture(["check", "-", "--diagnostics", "github"], WRONG).stderr
    assert piped.startswith("::error title=tirc::<stdin>:3:12: ")


def test_github_never_obeys_the_text_of_a_diff(tirc):
    write("t/a.tir", f"# RUN: tirc check %s --diagnostics github\n# RUN: tirc fmt %s\n{WRONG}")
    tirc("test t --update")
    write("t/a.tir.expected", Path("t/a.tir.expected").read_text().replace("[stderr]", "[other]", 1))
    log = tirc("test t --diagnostics github", status=1).stderr
    assert "\n ::error" in log
    obeyed = re.sub(r"(?s)::stop-commands::(\w+)\n.*\n::\1::\n", "", log)
    assert obeyed.count("\n") == 1 and obeyed.startswith("::error title=tirc,file=t/a.tir,line=1,")


def test_fmt_points_at_the_first_difference(tirc):
    write("a.tir", RIGHT.replace("= 1", "=  1"))
    error, diff = objects(tirc("fmt --check a.tir --diagnostics json", status=1))
    assert (error["line"], error["column"]) == (3, 12) and "+    A[0] = 1" in diff["message"]


@pytest.fixture
def suite(tirc):
    """Tests that pass, differ in their second command, lack a transcript, and cannot be run."""
    for number in range(6):
        write(f"suite/{number}.tir", f"# RUN: tirc check %s\n# RUN: tirc opt %s -p simplify\n{RIGHT}")
    tirc("test suite --update -j 2")
    write("suite/2.tir.expected", Path("suite/2.tir.expected").read_text() + "]]> <&\x00\x1b\ufffe\n")
    write('suite/<"\x01>.tir', f"# RUN: tirc check %s\n{RIGHT}")
    write("suite/usage.tir", f"# RUN: tirc lowr %s\n{RIGHT}")


def test_several_processes_print_what_one_does(tirc, suite):
    alone = tirc("test suite", status=1)
    assert alone.stdout == "5 passed, 3 failed\n" and alone.stderr.startswith("suite/2.tir:2:8: error")
    for line in ("test -j suite", "test suite -j", "test -j3 suite", "test --jobs 50 suite"):
        assert tirc(line, status=1) == alone


def test_a_killed_worker_is_an_error(tirc):
    write("t/dies.py", "import os\nos._exit(3)\n")
    for name in "ab":
        write(f"t/{name}.tir", f"# RUN: tirc run %s --lib dies.py\n{RIGHT}")
    assert "was killed" in tirc("test -j2 t", status=1).stderr


def test_junit_is_valid_whatever_the_text_holds(tirc, suite):
    tirc("test suite -j2 --junit out.xml", status=1)
    [report] = ElementTree.parse("out.xml").getroot()
    assert [report.get(key) for key in ("tests", "failures", "errors")] == ["8", "2", "1"]
    faults = {case.get("name"): fault for case in report for fault in case}
    assert {name: it.tag for name, it in faults.items()} == {
        "2.tir": "failure",
        '<"\\x01>.tir': "failure",
        "usage.tir": "error",
    }
    assert "-]]> <&\\x00\\x1b\\ufffe" in faults["2.tir"].text
    assert ElementTree.fromstring(tirc("test suite --junit -", status=1).stdout).get("tests") == "8"


def test_examples_never_overwrite(tirc):
    write("out/blur.tir", "mine")
    assert "kept out/blur.tir" in tirc("examples out").stderr
    assert Path("out/blur.tir").read_text() == "mine"
    assert Path("out/tensorize/npu.py").read_text() == Path("tensorize/npu.py").read_text()
    assert "cannot write" in tirc("examples blur.tir", status=1).stderr


def test_the_hooks_are_commands(tirc):
    hooks = (Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text()
    for entry, args in re.findall(r"entry: tirc (.*)\n(?:  args: \[(.*)\])?", hooks):
        tirc(f"{entry} {args} softmax.tir blur.tir")
    assert "T.sblock" in Path("softmax.tir").read_text()
