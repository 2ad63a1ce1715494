"""Bytes kept between runs, in a folder that only the user can write.

The cache only ever saves time. An entry that is missing, damaged, made from another key or open to
other users is a miss, and a folder that cannot be written is left alone.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from zlib import crc32


def folder() -> str:
    """tirc's folder under the platform's place for caches. It need not exist."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return os.path.join(base, "tirc")


def load(name: str, key: bytes) -> bytes | None:
    """What `store` last kept under this name and key."""
    try:
        with open(_path(name, key), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                return None
            entry = file.read()
    except OSError:
        return None
    data = entry[4 + len(key) :]
    return data if entry == _entry(key, data) else None


def store(name: str, key: bytes, data: bytes) -> None:
    """Keeps `data` if it can. `key` is everything that the data was computed from.

    The entry appears in one step, so processes may load and store it at the same time.
    """
    from tempfile import mkstemp

    if not os.path.isabs(folder()):  # the user has no home
        return
    with suppress(OSError):
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        descriptor, draft = mkstemp(dir=folder())
        try:
            with open(descriptor, "wb") as file:
                file.write(_entry(key, data))
            os.replace(draft, _path(name, key))
        except OSError:
            os.unlink(draft)


def _path(name: str, key: bytes) -> str:
    return os.path.join(folder(), f"{name}-{crc32(key):08x}")


def _entry(key: bytes, data: bytes) -> bytes:
    return crc32(data).to_bytes(4) + key + data
