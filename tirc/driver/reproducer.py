"""What tirc leaves behind when it meets a bug of its own: a folder from which to meet it again."""

from __future__ import annotations

import platform
import shlex
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path

from tirc import __version__
from tirc.errors import Diagnostic, Source, note


def record_bug(bug: Exception, arguments: Sequence[str], inputs: Mapping[str, Source]) -> Diagnostic:
    """Writes the reproducer, and says where. `inputs` has the programs that `arguments` named."""
    try:
        hint = f"please report it, with the reproducer in {_write(bug, arguments, inputs)}"
    except OSError as error:
        hint = f"please report it, with the command and its input; no reproducer was written: {error}"
    notes = [f"{type(bug).__name__}: {bug}", *getattr(bug, "__notes__", ())]
    return Diagnostic("error", "this is a bug in tirc", notes=tuple(map(note, notes)), hint=hint)


def _write(bug: Exception, arguments: Sequence[str], inputs: Mapping[str, Source]) -> Path:
    copies = {argument: f"input{number}.tir" for number, argument in enumerate(inputs, 1)}
    command = shlex.join(["tirc", *(copies.get(argument, argument) for argument in arguments)])
    files = {copies[argument]: source.text for argument, source in inputs.items()}
    files["command.sh"] = (
        f"# Run this in its own folder, with any arrays and libraries that it names.\n{command}\n"
    )
    files["report.txt"] = (
        f"tirc {__version__}, Python {platform.python_version()}, {platform.platform()}\n"
        f"$ {shlex.join(['tirc', *arguments])}\n\n{''.join(traceback.format_exception(bug))}"
    )
    folder = Path(tempfile.mkdtemp(prefix="tirc-bug-"))
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8", "backslashreplace")
    return folder
