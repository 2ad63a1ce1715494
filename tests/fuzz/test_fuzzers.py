"""Short seeded runs of the fuzzers, and proof that they notice what goes wrong."""

import os
import random
import signal
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner

from tests.fuzz import arrays
from tests.fuzz.__main__ import main
from tests.fuzz.campaign import campaign
from tests.fuzz.case import Case
from tests.fuzz.faults import FAULTS
from tests.fuzz.kinds import KINDS
from tests.fuzz.parsers import READERS, mutated
from tests.fuzz.trial import Report, trial


def test_the_command_finds_no_fault():
    result = CliRunner().invoke(main, ["--count", "20"])
    assert result.exit_code == 0, result.output
    cases, same = next(it for it in result.output.splitlines() if it.startswith("all")).split()[1:3]
    assert int(cases) == 20 and int(same) >= 16


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_compared(kind):
    reports = [trial(seed, kind, builds=1) for seed in (100, 101)]
    assert [it.problem for it in reports if it.outcome == "fault"] == []
    assert Counter(it.outcome for it in reports)["same"]


def misbehave(seed, kind):
    if seed == 1:
        array = arrays.fenced(np.zeros(3, np.int32), at_end=True)
        np.lib.stride_tricks.as_strided(array, (4,)).sum()
    if seed == 3:
        os.kill(os.getpid(), signal.SIGPROF)
    return Report(seed, kind, outcome="same")


def test_a_crash_or_a_hang_is_reported_with_its_seed_and_the_run_goes_on():
    reports = campaign(misbehave, [(seed, "kernels") for seed in range(4)], 2)
    problems = {it.seed: it.problem.replace("SIGBUS", "SIGSEGV") for it in reports}
    assert problems == {0: "", 1: "it crashes with SIGSEGV", 2: "", 3: "it hangs"}


def test_the_sign_of_a_zero_counts_and_that_of_a_nan_does_not():
    def difference(want, got, **options):
        return arrays.difference(Case("", **options), {"A": np.array(want)}, {"A": np.array(got)})

    assert difference([np.nan, 0.0], [-np.nan, -0.0]) == "A[1] is -0.0, not 0.0 (1 of 2 differ)"
    assert difference([np.inf, 1.0], [np.inf, 1.001], tolerance=0.01) is None
    assert difference([np.inf, 1.0], [np.inf, 1.1], tolerance=0.01) is not None


@pytest.mark.parametrize("name", FAULTS)
def test_each_deliberate_fault_still_fits_the_code(name):
    with FAULTS[name].seeded() as function:
        wrong = function.__code__
    assert function.__code__ is not wrong


def test_a_deliberate_fault_is_found():
    with FAULTS["a lifetime ends before its last use"].seeded():
        assert any(trial(seed, "memory", builds=1).outcome == "fault" for seed in range(40))


@pytest.mark.parametrize("kind", READERS)
def test_a_reader_takes_mutated_text(kind):
    reader, rng = READERS[kind], random.Random(0)
    samples = reader.samples()
    for _ in range(200):
        reader.check(mutated(rng.choice(samples), samples, rng).encode())
