"""Printing only what a step changed gives the text of the whole module."""

from pathlib import Path

import pytest

import tirc
from benchmarks import growing
from tirc.cli.golden import capture
from tirc.ir.print_stmt import StmtPrinter
from tirc.ir.reprint import Reprinter

STEPS = growing.schedule_steps(24)
PLACEMENTS = growing.placements(8)
PROGRAMS = {
    "nests": STEPS,
    "allocations": PLACEMENTS,
    "a new buffer takes a loop's name": PLACEMENTS._replace(
        text=PLACEMENTS.text.replace("for i in", "for t0_local in").replace(", i)", ", t0_local)")
    ),
    "functions": growing.scheduled_functions(4),
    "a new loop takes a buffer's name": growing.Program(*(text.replace("t5", "i_0") for text in STEPS[:2])),
    "names clash from the start": STEPS._replace(text=STEPS.text.replace("Y: T", "i: T.int32, Y: T")),
}


def lower(program, *options):
    Path("it.sched").write_text(program.schedule)
    done = capture(["lower", "-", "-s", "it.sched", "--diff", *options], program.text)
    assert done.status == 0, done.stderr
    return done.stderr


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_diffs_are_those_of_the_whole_text(name, monkeypatch):
    diffs = lower(PROGRAMS[name])
    monkeypatch.setattr(Reprinter, "text", lambda self, module: str(module))
    assert "+++ after it.sched" in diffs and diffs == lower(PROGRAMS[name])


def test_a_new_size_is_declared_above_the_module():
    reprinter = Reprinter()
    for size in "nm":
        text = growing.kernel(["Y[0] = 0"], params=f'Y: T.Buffer(({size},), "int32")')
        module = tirc.parse(f'{size} = TypeVar("{size}")\n{text}')
        assert reprinter.text(module) == str(module)


@pytest.mark.parametrize("kind", [growing.schedule_steps, growing.placements, growing.scheduled_functions])
def test_the_lines_printed_grow_with_the_input(kind, monkeypatch):
    printed, line = [], StmtPrinter.line
    monkeypatch.setattr(StmtPrinter, "line", lambda *args: printed.append(line(*args)))
    lower(kind(24), "--stop-after", "schedule")
    few = len(printed)
    lower(kind(96), "--stop-after", "schedule")
    assert len(printed) - few <= 4.2 * few
