"""Runs tests/golden. After a deliberate change, `tirc test --update tests/golden` rewrites the transcripts."""

from pathlib import Path

import pytest

from tirc.cli.golden import capture
from tirc.driver.golden import discover

FOLDER = Path(__file__).parent / "golden"


@pytest.mark.parametrize(
    "golden", discover([FOLDER]), ids=lambda golden: str(golden.path.relative_to(FOLDER))
)
def test_golden(golden):
    transcript = golden.transcript(capture)
    assert transcript == golden.expected()
    if golden.path.parent.name == "errors":
        assert transcript.count("\n[exit 1]\n") == len(golden.commands())
