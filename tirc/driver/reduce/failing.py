"""The user's command, as a test of whether a case still fails in the same way.

The same way is the same exit status and the same first error, whatever its place and its numbers are.
"""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Final, NamedTuple

from tirc.driver.files import explaining
from tirc.driver.options import OptionError
from tirc.driver.reduce.edits import Case
from tirc.errors import TircError, note

#: A run may take this many times as long as the first, and these seconds more.
_PATIENCE: Final = 10
#: The statuses with which a shell says that it could not start a command.
_NOT_STARTED: Final = (126, 127)
_TIRC_BUG: Final = 70


class Failure(NamedTuple):
    status: int | None  # None if it ran out of time
    message: str

    def __str__(self) -> str:
        ending = "runs out of time" if self.status is None else f"exits with {self.status}"
        return ending + (self.message and f": {self.message}")


class FailingCommand:
    """`names` are those of the program's and the schedule's files, by which the command may mention them."""

    def __init__(
        self,
        command: str,
        names: tuple[str, str | None],
        folder: Path,
        matching: re.Pattern[str] | None,
        timeout: float | None,
    ) -> None:
        self.runs = 0
        self._matching, self._timeout = matching, timeout
        self._folder = folder
        self._program = folder / (os.path.basename(names[0]) if names[0] != "-" else "input.tir")
        self._schedule = folder / "schedule" / os.path.basename(names[1] or "input.sched")
        self._command = self._filled(command, names)
        self._failure = Failure(0, "")

    @classmethod
    @contextmanager
    def of(
        cls,
        command: str,
        names: tuple[str, str | None],
        matching: re.Pattern[str] | None = None,
        timeout: float | None = None,
    ) -> Iterator[FailingCommand]:
        with explaining("make", "a temporary folder"):
            folder = TemporaryDirectory(prefix="tirc-reduce-", ignore_cleanup_errors=True)
        with folder:
            yield cls(command, names, Path(folder.name), matching, timeout)

    def _filled(self, command: str, names: tuple[str, str | None]) -> str:
        program, schedule = shlex.quote(str(self._program)), shlex.quote(str(self._schedule))
        words = {"%%": "%", "%sched": schedule, "%s": program}
        patterns = list(words)
        for name, path in zip(names, (program, schedule), strict=True):
            for spelling in (shlex.quote(name), f'"{name}"', name) if name and name != "-" else ():
                words[spelling] = path
                patterns.append(rf"(?<![\w./-]){re.escape(spelling)}(?![\w./-])")
        filled = re.sub("|".join(patterns), lambda match: words[match[0]], command)
        if (schedule in filled) != (names[1] is not None):
            if names[1] is None:
                raise OptionError("the command has %sched, but there is no schedule", hint="give one with -s")
            raise OptionError("the command does not use the schedule", hint="write -s %sched in it")
        return filled if program in filled or "-" in filled.split() else f"{filled} {program}"

    def start(self, case: Case) -> Failure:
        """Runs the command on the original, which says how it must go on failing."""
        began = perf_counter()
        self._failure, output = self._run(case)
        self._timeout = self._timeout or _PATIENCE * (perf_counter() - began + 1)
        said = [note(f"it says: {line}") for line in output.strip().splitlines()[-3:]]
        if self._failure.status == 0:
            hint = "if it succeeds on what is of interest, as grep does, begin it with `!`"
            raise TircError("the command does not fail on this program", hint=hint)
        if self._failure.status in _NOT_STARTED:
            raise TircError("the command cannot be run", notes=said)
        if self._matching and not self._failure.message:
            raise TircError(f"the command prints nothing that matches {self._matching.pattern}", notes=said)
        return self._failure

    def still_fails(self, case: Case) -> bool:
        return self._run(case)[0] == self._failure

    def _run(self, case: Case) -> tuple[Failure, str]:
        self.runs += 1
        with (
            explaining("write", "the files for the command"),
            TemporaryDirectory(dir=self._folder) as scratch,
        ):
            self._schedule.parent.mkdir(exist_ok=True)
            self._schedule.write_text(case.schedule or "", "utf-8")
            self._program.write_text(case.program, "utf-8")
            with self._program.open("rb") as stdin:
                status, output = _finish(self._command, stdin.fileno(), scratch, self._timeout)
        if self._matching:
            return Failure(status, self._matching.pattern if self._matching.search(output) else ""), output
        return Failure(status, "" if status is None else _gist(status, output)), output


def _finish(command: str, stdin: int, scratch: str, timeout: float | None) -> tuple[int | None, str]:
    """Its status and all that it printed. Its temporary files, reproducers among them, go to `scratch`."""
    with subprocess.Popen(
        command,
        shell=True,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={**os.environ, "TMPDIR": scratch},
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as late:
            return None, (late.output or b"").decode(errors="replace")
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        return process.returncode, output.decode(errors="replace")


def _gist(status: int, output: str) -> str:
    """The first error, or a traceback's exception; for a bug in tirc, also what was raised."""
    errors = re.findall(r"^(?:\S*: )?(?:error: (.*)|([\w.]*(?:Error|Exception)\b.*))", output, re.MULTILINE)
    gist = "".join(errors[0]) if errors else ""
    if status == _TIRC_BUG and (raised := re.search(r"^note: (\w+):", output, re.MULTILINE)):
        gist += f" ({raised[1]})"
    return re.sub(r"\S*/\S+|-?\b(?:0x[0-9a-f]+|[0-9][\w.+-]*)", "#", gist.strip())
