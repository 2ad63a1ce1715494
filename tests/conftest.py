"""Keeps the tests out of the user's cache, and each independent of what another has compiled."""

import pytest


@pytest.fixture(autouse=True, scope="session")
def own_cache_folder(tmp_path_factory):
    """Child processes use it too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_cached_code(monkeypatch):
    """The cache's own tests override this fixture."""
    monkeypatch.setattr("tirc.driver.images.Cached.load", lambda self: None)
    monkeypatch.setattr("tirc.driver.images.Cached.store", lambda self, image: None)
