"""Replaying schedules in tests."""

import pytest

from tests.support import as_module, assert_round_trips, assert_same_meaning
from tirc.errors import TircError
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule


def scheduled(program, schedule, *, strict_float=False, **inputs):
    """The module after `schedule`, which must keep the program's results and survive printing."""
    before = as_module(program)
    after = replay(Schedule(before, strict_float=strict_float), schedule)
    assert_round_trips(after)
    assert_same_meaning(before, after, **inputs)
    return after


def refusal(program, schedule, *, strict_float=False):
    """The text of the error, which must point into `schedule`."""
    sch = Schedule(as_module(program), strict_float=strict_float)
    with pytest.raises(TircError) as caught:
        replay(sch, schedule)
    assert caught.value.diagnostic.span.source.name == "<schedule>"
    return str(caught.value)
