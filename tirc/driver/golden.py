"""Golden tests: a program whose comments name tirc commands, beside a transcript of what they print.

    scale.tir                              scale.tir.expected
    # RUN: tirc check %s                   $ tirc check %s
    @T.prim_func                           [stderr]
    def main(...):                         scale.tir:5:9: error: ...
                                           [exit 1]

Commands run in the test's folder and in this process, so a transcript depends neither on where the
folder is nor on a shell. A transcript is compared as a whole and never parsed. Users keep these
files, so the format, which docs/commands.md defines, may grow but must not change.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from contextlib import chdir
from pathlib import Path
from time import perf_counter
from typing import Literal, NamedTuple

from tirc.driver.files import explaining, programs_in, write_text
from tirc.errors import Diagnostic, Source, Span, TircError, note

_RUN = re.compile(r"^[ \t]*#[ \t]*RUN:[ \t]*(.*?)[ \t]*$", re.MULTILINE)
_SHELL_SYNTAX = re.compile(r"[0-9&]?[<>].*|[&;]+|\|[|&]")


class Captured(NamedTuple):
    """What one command did."""

    status: int
    stdout: str
    stderr: str


#: Runs tirc with some arguments and some standard input.
Invoke = Callable[[Sequence[str], str], Captured]


class Mismatch(NamedTuple):
    """The two sides of a diff, and their names."""

    expected: str
    actual: str
    expected_name: str
    actual_name: str = "actual"


class Outcome(NamedTuple):
    """A test that failed has an error; if it could be run, it has a mismatch too."""

    test: GoldenTest
    verdict: Literal["passed", "updated", "failed"]
    seconds: float
    error: Diagnostic | None = None
    mismatch: Mismatch | None = None


class GoldenTest(NamedTuple):
    path: Path

    @property
    def expected_path(self) -> Path:
        return self.path.with_name(f"{self.path.name}.expected")

    def commands(self) -> list[Span]:
        source = Source(str(self.path), _read(self.path))
        return [Span(source, *match.span(1)) for match in _RUN.finditer(source.text)]

    def expected(self) -> str | None:
        return _read(self.expected_path) if os.path.exists(self.expected_path) else None

    def judge(self, invoke: Invoke, update: bool) -> Outcome:
        """Runs the test. With `update`, a transcript that differs or is missing is written."""
        start = perf_counter()
        try:
            actual, expected = self.transcript(invoke), self.expected()
            if expected is not None and expected.rstrip() == actual.rstrip():
                expected = actual  # editors add and remove line breaks at the end
            if actual != expected and update:
                write_text(str(self.expected_path), actual)
            if actual == expected or update:
                return Outcome(self, "passed" if actual == expected else "updated", perf_counter() - start)
            problem = "has no transcript" if expected is None else "differs from its transcript"
            mismatch = Mismatch(expected or "", actual, str(self.expected_path))
            hint = "if the new output is right, run with --update"
            error = Diagnostic("error", f"{self.path} {problem}", self._blame(mismatch), hint=hint)
            return Outcome(self, "failed", perf_counter() - start, error, mismatch)
        except TircError as fault:
            return Outcome(self, "failed", perf_counter() - start, fault.diagnostic)

    def _blame(self, mismatch: Mismatch) -> Span:
        """The command whose part of the transcript is the first to differ."""
        commands = self.commands()
        blamed, position = commands[0], 0
        for command in commands[1:]:
            position = mismatch.actual.find(f"\n\n$ {command.text}\n", position) + 1
            if not position or not mismatch.expected.startswith(mismatch.actual[:position]):
                break
            blamed = command
        return blamed

    def transcript(self, invoke: Invoke) -> str:
        """Runs the commands. Wrong usage or a bug in tirc is an error, never a result to keep."""
        commands = self.commands()
        if not commands:
            hint = "start it with a line such as `# RUN: tirc lower %s`"
            raise TircError(f"{self.path} names no command", hint=hint)
        with chdir(self.path.parent):
            return _plain("\n".join([self._record(command, invoke) for command in commands]))

    def _record(self, command: Span, invoke: Invoke) -> str:
        name = f"./{self.path.name}" if self.path.name.startswith("-") else self.path.name
        status, stdout, stderr = 0, "", ""
        for stage in _stages(command):
            status, stdout, messages = invoke([word.replace("%s", name) for word in stage], stdout)
            if status > 1:
                problem = "this is not a valid command" if status == 2 else "this command met a bug in tirc"
                notes = [note(f"it printed: {line}") for line in messages.splitlines()]
                raise TircError(problem, command, notes=notes)
            stderr += messages
            if status:
                break
        sections = [stdout, f"[stderr]\n{stderr}" if stderr else "", f"[exit {status}]\n" if status else ""]
        return f"$ {command.text}\n{''.join(sections)}"


def discover(paths: Iterable[Path]) -> list[GoldenTest]:
    """Each file in `paths`, and the tests in each folder, at any depth and in a fixed order.

    In a folder, a program with neither a command nor a transcript is only an input to other tests.
    """
    tests: list[GoldenTest] = []
    for path in paths:
        if not os.path.isdir(path):
            tests.append(GoldenTest(path))
            continue
        programs = [GoldenTest(Path(file)) for file in programs_in(str(path))]
        found = [test for test in programs if test.expected_path.exists() or test.commands()]
        if not found:
            hint = "a test is a .tir file with a line such as `# RUN: tirc lower %s`"
            raise TircError(f"there are no tests in {path}", hint=hint)
        tests += found
    return list(dict.fromkeys(tests))


def _stages(command: Span) -> list[list[str]]:
    """The arguments of each tirc command in `tirc ... | tirc ...`."""
    try:
        words = shlex.split(command.text)
    except ValueError as error:
        raise TircError(f"cannot split this command: {str(error).lower()}", command) from None
    stages: list[list[str]] = [[]]
    for word in words:
        if _SHELL_SYNTAX.fullmatch(word):
            hint = "both outputs and the exit status are recorded; give each command its own RUN line"
            raise TircError(f"no shell runs this command, so it cannot use {word}", command, hint=hint)
        if word == "|":
            stages.append([])
        else:
            stages[-1].append(word)
    for stage in stages:
        if stage[:1] != ["tirc"]:
            raise TircError("a test runs only tirc", command, hint="start each command with `tirc`")
        if stage[1:2] == ["test"]:
            raise TircError("a test cannot run `tirc test`", command)
    return [stage[1:] for stage in stages]


def _read(path: Path) -> str:
    with explaining("read", str(path)):
        return _plain(path.read_bytes().decode("utf-8-sig", errors="replace"))


def _plain(text: str) -> str:
    """`text` with the line ends that it had before any checkout changed them."""
    return re.sub(r"\r\n?", "\n", text)
