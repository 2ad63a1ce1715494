"""`tirc test`: runs golden tests in this process, and shows how each transcript differs."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from io import BytesIO, TextIOWrapper
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal

import click

from tirc.cli.app import invoke
from tirc.cli.common import command
from tirc.cli.streams import stderr, stdout
from tirc.driver.files import explaining
from tirc.driver.golden import Captured, GoldenTest, discover
from tirc.errors import TircError

Verdict = Literal["passed", "updated", "failed"]


@command("tirc test tests/golden", "tirc test --update tests/golden/new.tir")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--update", is_flag=True, help="Rewrite each transcript that differs or is missing.")
def test(paths: tuple[str, ...], update: bool) -> bool:
    """Run golden tests, given as files or folders.

    A test is a .tir file with comments such as `# RUN: tirc lower %s`, where %s is the file itself.
    What those commands print must equal the transcript beside it, NAME.tir.expected.
    """
    verdicts = Counter(_judge(each, update) for each in discover(map(Path, paths)))
    updated = f", {verdicts['updated']} updated" if update else ""
    stdout.write(f"{verdicts['passed']} passed{updated}, {verdicts['failed']} failed\n")
    return verdicts["failed"] > 0


def _judge(golden: GoldenTest, update: bool) -> Verdict:
    try:
        actual, expected = golden.transcript(capture), golden.expected()
        if actual == expected:
            return "passed"
        if update:
            golden.update(actual)
            stdout.line(f"updated {golden.expected_path}")
            return "updated"
        stderr.show_diff(expected or "", actual, str(golden.expected_path), "actual")
        problem = "has no transcript" if expected is None else "differs from its transcript"
        raise TircError(f"{golden.path} {problem}", hint="if the new output is right, run with --update")
    except TircError as error:
        stderr.report(error.diagnostic)
        return "failed"


def capture(arguments: Sequence[str], stdin: str = "") -> Captured:
    """Runs a command in this process, with streams of its own that are not terminals.

    Its outputs are real files, since the process that isolates native kernels writes to them too.
    """
    with explaining("make", "a temporary file"), _scratch() as output, _scratch() as messages:
        outside = sys.stdin, sys.stdout, sys.stderr
        sys.stdin, sys.stdout, sys.stderr = TextIOWrapper(BytesIO(stdin.encode()), "utf-8"), output, messages
        try:
            status = invoke(arguments)
        finally:
            sys.stdin, sys.stdout, sys.stderr = outside
        output.seek(0)
        messages.seek(0)
        return Captured(status, output.read(), messages.read())


def _scratch() -> IO[str]:
    return TemporaryFile("w+", encoding="utf-8", errors="backslashreplace")
