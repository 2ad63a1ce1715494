"""`tirc reduce`: shrinks a program and its schedule while a command goes on failing."""

from __future__ import annotations

import os
import re
from textwrap import indent

import click

from tirc.cli.common import command, read, write
from tirc.cli.streams import stderr
from tirc.cli.values import NON_NEGATIVE
from tirc.driver.options import OptionError


@command("tirc reduce errors/scan.tir --while 'tirc check %s'")
@click.argument("file")
@click.option("--while", "test", metavar="COMMAND", required=True, help="A shell command that fails on FILE.")
@click.option("-s", "--schedule", metavar="FILE", help="Reduce this schedule too.")
@click.option("--matching", metavar="REGEX", help="What it must print. Default: the same first error.")
@click.option("--timeout", type=NON_NEGATIVE, help="Seconds for one run. Default: by the first run.")
@click.option("-o", "--output", metavar="FILE", default="-", help="Keep the smallest program so far here.")
def reduce(
    file: str, test: str, schedule: str | None, matching: str | None, timeout: float | None, output: str
) -> None:
    """Shrink a program while a command still fails on it in the same way.

    In COMMAND, %s stands for the program and %sched for the schedule; so do their own names. The same way
    is the same exit status and the same first error, but for its numbers. The reduced schedule goes beside
    the output as a .sched file, or after the program as comments.
    """
    from tirc.driver.reduce import Case, FailingCommand, reduced

    try:
        pattern = None if matching is None else re.compile(matching)
    except re.error as error:
        raise OptionError(f"--matching takes a regular expression: {error}") from None
    original = Case(read(file).text, None if schedule is None else read(schedule).text)
    is_file = output != "-" and (os.path.isfile(output) or not os.path.exists(output))
    shown = original.lines

    def save(case: Case) -> None:
        if is_file and case.schedule is not None:
            write(case.schedule, f"{output.removesuffix('.tir')}.sched")
        write(case.program + ("" if is_file else indent(case.schedule or "", "# ")), output)

    with FailingCommand.of(test, (file, schedule), pattern, timeout) as failing:
        stderr.line(f"the command {failing.start(original)}")

        def found(what: str, case: Case) -> None:
            nonlocal shown
            if case.lines < shown:
                shown = case.lines
                stderr.line(f"run {failing.runs}: {shown} lines, by reducing {what}")
            if is_file:
                save(case)

        smallest = reduced(original, failing.still_fails, found)
    save(smallest)
    stderr.line(f"from {original.lines} lines to {smallest.lines}, in {failing.runs} runs of the command")
