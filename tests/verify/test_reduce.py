"""Reducing programs and schedules."""

import shlex
from pathlib import Path

import pytest

import tirc
from tests.verify import faults
from tests.verify.programs import NETWORK, with_init
from tirc.cli.golden import capture
from tirc.driver.reduce import Case, reduced
from tirc.driver.reduce.failing import _gist

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_a_wrong_result_in_a_graph_comes_down_to_one_store():
    def fails(case):
        return bool(
            tirc.verify(case.program, tirc.opt(case.program, faults.MaxAsSelect()), trials=4).difference
        )

    small = reduced(Case(NETWORK), fails)
    assert small.lines <= 4 and "T.max(" in small.program and "R." not in small.program


def test_a_graph_stays_if_the_failure_needs_it():
    def fails(case):
        return "R.call_tir(cls.relu" in case.program and "R.call_tir(cls.grow" in case.program

    small = reduced(Case(NETWORK), fails)
    tirc.lower(small.program)
    assert (
        small.program.count("R.call_tir") == 2 and "dense" not in small.program and "12" not in small.program
    )


def test_a_schedule_is_reduced_with_its_program():
    schedule = """
block = sch.get_sblock("sum")
i, k = sch.get_loops(block)
sch.annotate(block, "note", 1)
outer, inner = sch.split(
    k, [None, 16]
)
sch.unroll(inner)
sch.parallel(i)
"""

    def fails(case):
        return "T.parallel" in str(tirc.lower(case.program, schedule=case.schedule, opt=0))

    small = reduced(Case(with_init(64, 50), schedule), fails)
    assert [line.split("(")[0].split(".")[-1] for line in small.schedule.splitlines()] == [
        "get_sblock",
        "get_loops",
        "parallel",
    ]
    assert "64" not in small.program and "50" not in small.program


def test_text_that_does_not_parse_is_reduced_by_lines():
    assert reduced(Case(NETWORK + "?\n" + NETWORK), lambda case: "?" in case.program).program == "?\n"


def test_the_same_failure_ignores_places_and_numbers():
    first, second, other = (
        "a.tir:3:1: error: index 12 is out of bounds\n  3 | x",
        "/t/b.tir:9:7: remark: x\n/t/b.tir:9:7: error: index -1 is out of bounds",
        "a.tir:3:1: error: division by zero",
    )
    assert _gist(1, first) == _gist(1, second) != _gist(1, other)
    bug = "tirc: error: this is a bug in tirc\nnote: {}: oops"
    assert _gist(70, bug.format("KeyError")) != _gist(70, bug.format("TypeError"))


@pytest.mark.parametrize("command", ["! grep -q T.exp %s", "! grep -q T.exp", "! grep -q T.exp 'a b.tir'"])
def test_the_command_gets_each_candidate(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a b.tir").write_text(text := (EXAMPLES / "softmax.tir").read_text())
    done = capture(["reduce", "a b.tir", "--while", command, "-o", "small.tir"], "")
    assert done.status == 0 and "runs of the command" in done.stderr
    small = Path("small.tir").read_text()
    assert "T.exp" in small and len(small.splitlines()) <= 4 and Path("a b.tir").read_text() == text


@pytest.mark.parametrize(
    ("options", "status", "said"),
    [
        ("--while true", 1, "does not fail"),
        ("--while no-such-command-here", 1, "cannot be run"),
        ("--while false --matching x", 1, "prints nothing that matches"),
        ("--while false --matching '('", 2, "regular expression"),
        ("--while 'false %sched'", 2, "there is no schedule"),
    ],
)
def test_a_useless_command_is_refused(options, status, said):
    done = capture(["reduce", "-", *shlex.split(options)], NETWORK)
    assert done.status == status and said in done.stderr
