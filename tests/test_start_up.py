"""Most of the time of `tirc lower` on a kernel goes to imports, so these hold them to a budget."""

import pytest

from tests.test_architecture import loaded_by

#: Each module costs about 0.3 ms. Before you raise this, import the new one where it is used.
MOST_MODULES = 138
NOT_FOR_A_KERNEL = (
    "backend",
    "report",
    "schedule",
    "passes.auto",
    "passes.fusion",
    "passes.graph",
    "ir.graph",
)


@pytest.fixture(scope="module")
def loaded():
    lower = "from tirc.cli.app import invoke\nassert invoke(['lower', 'examples/blur.tir']) == 0"
    loaded_by(lower)  # the first run makes the grammar's tables
    return loaded_by(lower)


def test_lowering_loads_only_the_parts_that_it_runs(loaded):
    own = {name.removeprefix("tirc.") for name in loaded if name.startswith("tirc.")}
    assert [name for name in own if name.startswith(NOT_FOR_A_KERNEL)] == []
    assert len(own) <= MOST_MODULES


def test_lowering_loads_no_slow_part_of_the_standard_library(loaded):
    slow = {
        "ctypes",
        "difflib",
        "hashlib",
        "importlib.metadata",
        "json",
        "logging",
        "pathlib",
        "pickle",
        "random",
    }
    slow |= {"shutil", "subprocess", "tempfile", "traceback", "zipfile"}
    assert slow & loaded - loaded_by("import click") == set()
