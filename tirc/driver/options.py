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


class Machine(NamedTuple):
    """What runs the program. None stands for the host's own CPU and cores."""

    target: str | None = None
    threads: int | None = None
    interpret: bool = False
