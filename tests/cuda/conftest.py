"""A test that takes `gpu` runs twice: on the emulator, and on hardware if there is any.

pytest tests/cuda -k hardware
"""

import shutil

import pytest

from tests.cuda.emulator import Driver
from tirc.backend.cuda.driver import current_gpu
from tirc.errors import TircError


@pytest.fixture
def driver(monkeypatch):
    if shutil.which("cc") is None:
        pytest.skip("the emulator needs a C compiler")
    return Driver(monkeypatch)


@pytest.fixture
def hardware():
    try:
        return current_gpu()
    except TircError as error:
        pytest.skip(f"needs a GPU: {error.diagnostic.message}")


@pytest.fixture(params=["driver", "hardware"], ids=["emulated", "hardware"])
def gpu(request):
    request.getfixturevalue(request.param)
    return current_gpu()
