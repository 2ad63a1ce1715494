"""Bytes kept between runs, in a folder that only the user can write.

The cache only ever saves time. An entry that is missing, damaged, made from another key or open to
other users is a miss, and a folder that cannot be written is left alone. Past its limits, the entries
that were used longest ago go.
"""

from __future__ import annotations

import os
import re
import stat
import sys
import time
from contextlib import suppress
from typing import Final, NamedTuple
from zlib import crc32

MAX_BYTES: Final = 256 << 20
MAX_ENTRIES: Final = 2000

_DRAFT: Final = "draft-"
_STARTED: Final = time.time()


class Entry(NamedTuple):
    used: int  # in nanoseconds since the epoch
    size: int
    path: str


def folder() -> str:
    """tirc's folder under the platform's place for caches. It need not exist."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return os.path.join(base, "tirc")


def load(name: str, key: bytes) -> bytes | None:
    """What `store` last kept under this name and key."""
    try:
        # Without blocking, since a pipe in the entry's place would wait for a writer.
        with open(os.open(_path(name, key), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & 0o022 or not stat.S_ISREG(status.st_mode):
                return None
            entry = file.read(min(status.st_size, MAX_BYTES))
            with suppress(OSError):
                os.utime(file.fileno())
    except OSError:
        return None
    data = entry[4 + len(key) :]
    return data if entry == _entry(key, data) else None


def store(name: str, key: bytes, data: bytes) -> None:
    """Keeps `data` if it can. `key` is everything that the data was computed from.

    The entry appears in one step, so processes may load and store it at the same time.
    """
    from tempfile import mkstemp

    entry = _entry(key, data)
    if not os.path.isabs(folder()) or len(entry) > MAX_BYTES:  # a user without a home has no folder
        return
    with suppress(OSError):
        os.makedirs(folder(), mode=0o700, exist_ok=True)
        _make_room(len(entry))
        descriptor, draft = mkstemp(prefix=_DRAFT, dir=folder())
        try:
            with open(descriptor, "wb") as file:
                file.write(entry)
            os.replace(draft, _path(name, key))
        except BaseException:
            os.unlink(draft)
            raise


def changed_in_this_run(path: str) -> bool:
    """If so, what the process computed from the file may not be what the file would give now."""
    try:
        return _STARTED < os.lstat(path).st_ctime <= time.time()
    except OSError:
        return True


def entries() -> list[Entry]:
    """The files that tirc made, the least recently used first. A killed writer's draft is one of them."""
    found = []
    with suppress(OSError), os.scandir(folder()) as files:
        for file in files:
            if re.fullmatch(rf"{_DRAFT}\w{{8}}|[\w.-]+-[0-9a-f]{{8}}", file.name):
                with suppress(OSError):  # another process may have removed it
                    status = file.stat(follow_symlinks=False)
                    found.append(Entry(status.st_mtime_ns, status.st_size, file.path))
    return sorted(found)


def remove(entry: Entry) -> None:
    with suppress(FileNotFoundError):
        os.unlink(entry.path)


def _make_room(size: int) -> None:
    kept = entries()
    count, total = len(kept) + 1, sum(entry.size for entry in kept) + size
    for entry in kept:
        if count <= MAX_ENTRIES and total <= MAX_BYTES:
            break
        with suppress(OSError):
            remove(entry)
        count, total = count - 1, total - entry.size


def _path(name: str, key: bytes) -> str:
    return os.path.join(folder(), f"{name}-{crc32(key):08x}")


def _entry(key: bytes, data: bytes) -> bytes:
    return crc32(data).to_bytes(4) + key + data
