"""What a user can ask of a compilation, whether from the command line or from Python."""

from __future__ import annotations

from typing import NamedTuple

from tirc.errors import Source, TircError


class OptionError(TircError):
    """The request is wrong, whatever the program. The command line exits with 2."""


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


class Machine(NamedTuple):
    """What runs the program. None stands for one thread on each core."""

    threads: int | None = None
    interpret: bool = False
