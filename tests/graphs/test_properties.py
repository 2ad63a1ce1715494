"""Random graphs: their plans are sound and stable, and every form of them gives the same results."""

import random
import re

import pytest

import tirc
from tests.graphs.random_graphs import LIBS, PlanChecker, random_graph, random_inputs
from tests.graphs.support import assert_same, planned
from tests.support import assert_round_trips


@pytest.mark.parametrize("seed", range(21))
def test_a_plan_is_sound_and_keeps_the_results(seed):
    source = tirc.parse(random_graph(seed))
    assert_round_trips(source)
    module, plan = planned(source)
    text = str(module)
    assert str(planned(text)[0]) == text
    before, after = (tirc.compile(it, interpret=True, libs=LIBS) for it in (source, text))
    for run in range(4):
        args = random_inputs(seed, run)
        assert_same(before(*args), after(*args))
        peak = PlanChecker(tirc.parse(text).main(), len(args[0]), random.Random(run)).check()
        if plan and not plan["global"].unknown:
            assert peak <= plan["global"].lower_bound <= plan["global"].bytes


@pytest.mark.parametrize("seed", range(100, 104))
def test_native_code_agrees_with_the_interpreter(seed):
    source = random_graph(seed)
    expected, actual = (tirc.compile(source, libs=LIBS, opt=seed % 2, interpret=it) for it in (True, False))
    for run in range(6):
        args = random_inputs(seed, run)
        assert_same(expected(*args), actual(*args))


def test_the_checker_notices_a_wrong_plan():
    text = str(planned(random_graph(0, steps=30))[0])
    flat = re.sub(r"alloc_tensor\(storage, \d+,", "alloc_tensor(storage, 0,", text)
    with pytest.raises(AssertionError, match="meets"):
        PlanChecker(tirc.parse(flat).main(), 20, random.Random(0)).check()
