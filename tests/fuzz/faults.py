"""Deliberate faults in the dependence and liveness checks: `python -m tests.fuzz.faults --help`.

Each makes one function more trusting than it may be. It is seeded in a process, and never in a file.
"""

import contextlib
import inspect
import io
import multiprocessing
import pkgutil
import sys
from concurrent.futures import ProcessPoolExecutor
from textwrap import dedent
from typing import NamedTuple

import click
import pytest


class Fault(NamedTuple):
    function: str
    right: str
    wrong: str
    #: The tests that should notice.
    tests: str

    @contextlib.contextmanager
    def seeded(self):
        """Within it, the function has the fault, whatever name it is called by."""
        function = pkgutil.resolve_name(f"tirc.analysis.{self.function}")
        source = dedent(inspect.getsource(function))
        assert self.right in source, f"{self.function} no longer has `{self.right}`"
        names = dict(function.__globals__)
        exec(f"from __future__ import annotations\n{source.replace(self.right, self.wrong, 1)}", names)
        original, function.__code__ = function.__code__, names[function.__name__].__code__
        try:
            yield function
        finally:
            function.__code__ = original


FAULTS = {
    "two writes never clash": Fault("dependence:clashes", "a.writes or b.writes", "a.writes != b.writes", "tests/schedule"),
    "a loop carries nothing backwards": Fault("dependence:carried_by", "((a, b), (b, a))", "((a, b),)", "tests/passes"),
    "two iterations are always independent": Fault("dependence:suspects", "<= 1:", "<= 2:", "tests/passes"),
    "every loop counts up": Fault("pairs:precedes", "1 if step > 0 else -1", "1", "tests/schedule"),
    "ranges that touch are apart": Fault("pairs:_split_equation", "a.lower(left) > b", "a.lower(left) >= b", "tests/passes"),
    "a later write covers a read": Fault("privacy:_covers", "not runs_first(write, read)", "False", "tests/passes"),
    "what may be written is written": Fault("image:plainly_reaches", "reduce(formula) is True", "reduce(formula) is not False", "tests/passes"),
    "a while runs once": Fault("privacy:has_rounds", "isinstance(stmt, While)", "False", "tests/fuzz/test_found.py"),
    "a lifetime ends before its last use": Fault("liveness:Liveness._stretched", "at.time, at.time + 1", "at.time, at.time", "tests/memory"),
    "no value lives across iterations": Fault("liveness:Liveness._stretched", "level.repeats and", "False and", "tests/memory"),
    "nobody keeps a pointer": Fault("liveness:Liveness._pinned", "not count or", "True or", "tests/memory"),
    "a read may follow its overwrite": Fault("overwrite:_comes_first", "runs_first(use, write)", "True", "tests/memory"),
    "a ring forgets its later readers": Fault("conflicts:_Finder.distances", "if later else []", "if False else []", "tests/passes"),
    "a tensor dies before its last call": Fault("graph.lifetimes:Lifetimes._use", "time + 1", "time", "tests/graphs"),
}  # fmt: skip


class _Failures(list):
    def pytest_runtest_logreport(self, report):
        self += [report.nodeid] * report.failed


def _failures(*arguments):
    failures = _Failures()
    with contextlib.redirect_stdout(io.StringIO()):
        pytest.main(["-x", "-p", "no:cacheprovider", *arguments], [failures])
    return failures


def _first_failure(fault):
    """A test that fails without the fault too does not count."""
    skipped = []
    while True:
        with fault.seeded():
            failures = _failures(fault.tests, *skipped)
        name = failures[0].partition("[")[0] if failures else None
        if name is None or not _failures(name):
            return name
        skipped += ["--deselect", name]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(FAULTS), metavar="[FAULT]...")
def main(names):
    """Seed each fault in turn, and print the first test that fails. Exits with 1 if none does."""
    missed, context = 0, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in names or FAULTS:
            failure = pool.submit(_first_failure, FAULTS[name]).result()
            click.echo(f"{name:40}{failure or 'NOT CAUGHT'}")
            missed += failure is None
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
