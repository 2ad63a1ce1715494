"""`tirc test`: runs golden tests, in this process or in several, and shows how each transcript differs."""

from __future__ import annotations

import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from io import BytesIO, TextIOWrapper
from pathlib import Path
from stat import S_ISREG
from tempfile import TemporaryFile, gettempdir
from typing import IO

import click

from tirc.cli.app import invoke
from tirc.cli.common import Command, command, write
from tirc.cli.streams import stderr, stdout
from tirc.driver.files import explaining
from tirc.driver.golden import Captured, GoldenTest, Outcome, discover
from tirc.driver.options import available_cores
from tirc.errors import TircError


class _Test(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As for make, a number after -j is optional, so `-j tests` names a folder."""
        words = [
            "--jobs=0" if word in ("-j", "--jobs") and not following.isdecimal() else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, words)


@command("tirc test golden", "tirc test -j --junit report.xml golden", "tirc test --update golden", cls=_Test)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--update", is_flag=True, help="Rewrite each transcript that differs or is missing.")
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(0),
    default=1,
    metavar="[N]",
    help="Run N tests at once; without N, one on each core.",
)
@click.option("--junit", metavar="FILE", help="Also write a JUnit XML report here.")
def test(paths: tuple[str, ...], update: bool, jobs: int, junit: str | None) -> bool:
    """Run golden tests, given as files or folders.

    A test is a .tir file with comments such as `# RUN: tirc lower %s`, where %s is the file itself.
    What those commands print must equal the transcript beside it, NAME.tir.expected.
    """
    outcomes = []
    for outcome in _judge(discover(map(Path, paths)), update, jobs):
        outcomes.append(outcome)
        if outcome.error is not None:
            stderr.report(outcome.error)
        if outcome.mismatch is not None:
            stderr.show_diff(*outcome.mismatch)
        if outcome.verdict == "updated":
            stdout.line(f"updated {outcome.test.expected_path}")
    verdicts = Counter(outcome.verdict for outcome in outcomes)
    updated = f", {verdicts['updated']} updated" if update else ""
    summary = stderr if junit in ("-", "/dev/stdout") else stdout
    summary.line(f"{verdicts['passed']} passed{updated}, {verdicts['failed']} failed")
    if junit is not None:
        from tirc.report.junit import as_junit

        write(as_junit(outcomes), junit)
    return verdicts["failed"] > 0


def _judge(tests: Sequence[GoldenTest], update: bool, jobs: int) -> Iterator[Outcome]:
    """The outcomes in the order of `tests`, however many processes run them."""
    judge = partial(GoldenTest.judge, invoke=capture, update=update)
    if (jobs := min(jobs or available_cores(), len(tests))) == 1:
        yield from map(judge, tests)
        return
    import multiprocessing
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

    # Forked workers start with the compiler imported, and die of Ctrl-C without a word.
    pool = ProcessPoolExecutor(
        jobs, multiprocessing.get_context("fork"), partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    )
    others = set(multiprocessing.active_children())
    try:
        with explaining("start", f"{jobs} processes"):
            yield from pool.map(judge, tests)
        pool.shutdown()
    except BrokenProcessPool:
        hint = "a kernel crashed, or memory ran out; run the tests one at a time to find which"
        raise TircError("a process that ran tests was killed", hint=hint) from None
    finally:  # after an interrupt, a worker may be in an endless loop
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()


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
        # After a failed write, a stream's file is the null device. What is left must not become a transcript.
        if not all(S_ISREG(os.fstat(file.fileno()).st_mode) for file in (output, messages)):
            raise TircError(f"cannot keep a command's output: there is no room in {gettempdir()}")
        output.seek(0)
        messages.seek(0)
        return Captured(status, output.read(), messages.read())


def _scratch() -> IO[str]:
    return TemporaryFile("w+", encoding="utf-8", errors="backslashreplace")
