"""What a user can ask of a compilation, whether from the command line or from Python."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from tirc.errors import Source, TircError


class OptionError(TircError):
    """The request is wrong, whatever the program. The command line exits with 2."""


class ArrayType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


class Constants(NamedTuple):
    """The parameters of a graph function that are the same in every call."""

    #: By name. A type is known if the array is in a file.
    types: Mapping[str, ArrayType | None]
    path: str | None = None
    #: The bytes of a file that cannot be read twice.
    piped: bytes | None = None


class Options(NamedTuple):
    func: str | None = None
    opt: int = 1
    strict_float: bool = False
    unchecked: bool = False
    stop_after: str | None = None
    schedule: Source | None = None
    #: The CPU to schedule and generate code for. By default the host; for text, the same one everywhere.
    target: str | None = None
    #: Files of intrinsics, and whether their descriptions run in place of their implementations.
    intrin: tuple[Source, ...] = ()
    simulate: bool = False
    constants: Constants | None = None


class Machine(NamedTuple):
    """What runs the program. None stands for one thread on each core."""

    threads: int | None = None
    interpret: bool = False
    #: Whether LLVM may vectorize loops even at -O0.
    vectorize: bool = False


def available_cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
