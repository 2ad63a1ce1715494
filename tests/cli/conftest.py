import shlex
import shutil
from pathlib import Path

import pytest

from tirc.cli.golden import capture

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The working directory: a copy of the examples."""
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    return tmp_path


@pytest.fixture
def tirc():
    """Runs a command line in this process, and checks its exit status."""

    def run(line, stdin="", status=0):
        done = capture(shlex.split(line), stdin)
        assert done.status == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
