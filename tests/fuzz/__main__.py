"""The fuzzer's command: `python -m tests.fuzz --help`. docs/testing.md describes it."""

import sys
from collections import Counter
from functools import partial
from textwrap import indent
from typing import get_args

import click

from tests.fuzz.campaign import campaign
from tests.fuzz.kinds import KINDS
from tests.fuzz.trial import Outcome, kind_of, trial

#: A run ends after this many, since the rest are likely to be the same.
_MAX_FAULTS = 20


def _row(name, cells):
    return f"{name:12}" + "".join(f"{cell:>10}" for cell in cells)


def _counts(name, reports):
    outcomes = Counter(it.outcome for it in reports)
    milliseconds = round(1000 * sum(it.seconds for it in reports) / len(reports))
    return _row(name, [len(reports), *(outcomes[it] for it in get_args(Outcome)), milliseconds])


def summary(reports):
    lines = [_row("", ["cases", *get_args(Outcome), "ms each"])]
    for column in "kind", "route":
        for name in sorted({getattr(it, column) for it in reports}):
            lines.append(_counts(name, [it for it in reports if getattr(it, column) == name]))
        lines.append("")
    builds = Counter(f"-O{build.opt} on {build.threads}" for it in reports for build in it.builds)
    listed = ", ".join(f"{name}: {count}" for name, count in sorted(builds.items()))
    return "\n".join([*lines, _counts("all", reports), "", f"Native builds, by level and threads: {listed}"])


@click.command()
@click.option("--first", type=click.IntRange(0), default=0, help="The first seed.")
@click.option("--count", "-n", type=click.IntRange(1), default=1000, help="How many seeds to run.")
@click.option("--jobs", "-j", type=click.IntRange(1), default=1, help="How many to run at once.")
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, help="Only programs of this kind.")
@click.option(
    "--builds", type=click.IntRange(0, 6), default=3, help="How many native builds to make of each."
)
@click.option("--target", "targets", multiple=True, help="Build only for this target; another runs emulated.")
@click.option("--show", is_flag=True, help="Print each program, and each step before it is taken.")
def main(first, count, jobs, kinds, builds, targets, show):
    """Compare the interpreter with native code on generated programs. Exits with 1 if any case shows a fault."""
    run = partial(trial, builds=builds, targets=targets, **({"log": click.echo} if show else {}))
    cases = [(seed, kind_of(seed, kinds or list(KINDS))) for seed in range(first, first + count)]
    reports, faults = [], 0
    try:
        for report in campaign(run, cases, jobs):
            reports.append(report)
            if report.outcome == "fault":
                faults += 1
                again = f"--first {report.seed} -n 1 --kind {report.kind} --builds {builds} --show"
                again += "".join(f" --target {it}" for it in targets)
                click.echo(f"fault: {again}\n{indent(report.problem.rstrip(), '    ')}")
            if faults == _MAX_FAULTS:
                break
            if len(reports) % 1000 == 0:
                click.echo(f"{len(reports)} of {count} cases are done", err=True)
    finally:
        click.echo(summary(reports) if reports else "No case has finished.")
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
