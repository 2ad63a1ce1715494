"""-O2, and the schedule that it prints, give the interpreter's results."""

import numpy as np
import pytest

import tirc
from tests.auto.pipelines import auto, random_pipeline
from tests.backend.test_llvm_nests import TARGETS
from tests.support import arguments, assert_equal_arrays, assert_round_trips, interpret
from tirc.ir.equal import equal
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule


def check(seed):
    text, sizes = random_pipeline(seed)
    strict = seed % 3 == 0
    x = arguments(text, sizes=sizes, seed=seed)[0]
    inputs = {"given": {"x": x if strict else np.round(x * 2)}, "sizes": sizes}
    expected = interpret(text, **inputs)

    module, steps = auto(text, strict_float=strict)
    assert_round_trips(module)
    assert equal(replay(Schedule(tirc.parse(text), strict_float=strict), steps), module), steps
    target = TARGETS[seed // 3 % len(TARGETS)].name
    for schedule in steps, None:
        actual = arguments(text, **inputs)
        tirc.compile(text, schedule=schedule, threads=3, target=target, strict_float=strict)(*actual)
        assert_equal_arrays(expected, actual, message=f"{text}\n{schedule}")


@pytest.mark.parametrize("seed", range(18))
def test_random_pipelines_keep_their_results(seed):
    check(seed)
