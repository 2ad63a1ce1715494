"""The system's C compiler, which only users' .c kernels and shared libraries need."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Sequence
from typing import Final

from tirc.errors import TircError, note

NATIVE: Final = ("cc", "gcc", "clang")


def find_compiler(names: Sequence[str] = NATIVE) -> str | None:
    found = next(filter(None, map(shutil.which, names)), None)
    return found and os.path.abspath(found)


def run_compiler(command: Sequence[str], folder: str, failure: str) -> None:
    """If it fails, `failure` is the error, and what it printed is a note."""
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise TircError(failure, notes=[note(done.stderr.strip())])
