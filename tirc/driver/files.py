"""Finding programs in folders, and writing files so that a failure leaves what was there before."""

from __future__ import annotations

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from tirc.errors import cannot


@contextmanager
def explaining(action: str, path: str) -> Iterator[None]:
    """Turns an OSError into the diagnostic "cannot `action` `path`"."""
    try:
        yield
    except OSError as error:
        raise cannot(action, path, error) from None


def programs_in(folder: str) -> list[str]:
    """The .tir files at any depth, in a fixed order, without hidden ones such as those under .venv."""

    def fail(error: OSError) -> None:
        raise cannot("read", error.filename, error)

    found = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [os.path.join(parent, name) for name in names if re.fullmatch(r"(?s)[^.].*\.tir", name)]
    return sorted(found, key=lambda path: path.split(os.sep))


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block ends without an error.

    It keeps the old file's permissions, and a symbolic link keeps pointing to it. A device or a pipe
    cannot be replaced, so it is written directly, and its reader is free to leave early.
    """
    with explaining("write", path), suppress(BrokenPipeError):
        try:
            old = os.stat(path)
        except FileNotFoundError:
            old = None
        if (descriptor := _descriptor(path)) is not None:
            with open(descriptor, "wb", closefd=False) as file:
                yield file
        elif (old and not stat.S_ISREG(old.st_mode)) or not os.path.basename(path):
            with open(path, "wb") as file:
                yield file
        else:
            yield from _through_temporary(os.path.realpath(path), old)


def write_text(path: str, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def _descriptor(path: str) -> int | None:
    """The open file that `path` names. Opening it again would lose what the shell's `>>` asked for."""
    if match := re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", path):
        return int(match[1])
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(path)


def _through_temporary(target: str, old: os.stat_result | None) -> Iterator[BinaryIO]:
    if old and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    temporary = os.path.join(os.path.dirname(target), f".tirc-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if old:
                with suppress(PermissionError):  # only root may give a file away
                    os.chown(temporary, old.st_uid, old.st_gid)
                os.chmod(temporary, stat.S_IMODE(old.st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with suppress(OSError):
            os.unlink(temporary)
        raise
