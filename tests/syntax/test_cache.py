"""The cache gives back what was stored, or nothing."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tirc import cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "tirc"


def test_an_entry_is_found_by_its_key(folder):
    assert cache.load("name", b"key") is None
    cache.store("name", b"key", b"data")
    assert cache.load("name", b"key") == b"data"
    assert cache.load("name", b"other") is None
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage", [lambda entry: entry[:-1], lambda entry: b"", lambda entry: entry[:-1] + b"x"]
)
def test_a_damaged_entry_is_a_miss(folder, damage):
    cache.store("name", b"key", b"data")
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.load("name", b"key") is None


def test_an_entry_that_others_could_have_written_is_a_miss(folder, monkeypatch):
    cache.store("name", b"key", b"data")
    (entry,) = folder.iterdir()
    entry.chmod(0o666)
    assert cache.load("name", b"key") is None
    entry.chmod(0o600)
    monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert cache.load("name", b"key") is None


def test_a_folder_that_cannot_be_made_is_no_error(folder):
    folder.write_text("a file is in the way")
    cache.store("name", b"key", b"data")
    assert cache.load("name", b"key") is None


def test_writers_at_the_same_time_leave_whole_entries(folder):
    def write_and_read(byte):
        cache.store("name", b"key", bytes([byte]) * 100_000)
        return cache.load("name", b"key")

    with ThreadPoolExecutor(4) as pool:
        assert all(data == data[:1] * 100_000 for data in pool.map(write_and_read, range(32)))
    assert len(list(folder.iterdir())) == 1
