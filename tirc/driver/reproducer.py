"""What tirc leaves behind when it meets a bug: a folder from which to meet it again.

command.sh    the shortest command that is known to fail: the one pass on input.tir, or else whole.sh's
input.tir     what the failing pass was given
whole.sh      the user's command, on copies of its files, and writing only into this folder
report.txt    the versions and the traceback
"""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, suppress
from itertools import pairwise
from pathlib import Path
from typing import Final

from tirc import __version__
from tirc.driver.manager import Failure, failure_of
from tirc.driver.specs import spec_of
from tirc.errors import Diagnostic, Source, note
from tirc.passes.base import Pass

_OUTPUTS: Final = frozenset({"-o", "--output", "--save", "--dump-dir", "--header"})
#: The options that a pass can see through its context, and whether each takes a value.
_CONTEXT: Final = {
    **dict.fromkeys(("--strict-float", "--simulate"), False),
    **dict.fromkeys(("--intrin", "--func", "--constants", "--target", "--plugin"), True),
}
_LARGEST_COPY: Final = 1 << 26

#: Runs a command in this process, and raises what it raises.
Rerun = Callable[[Sequence[str]], object]


def record_bug(
    bug: Exception, arguments: Sequence[str], inputs: Mapping[str, Source], rerun: Rerun
) -> Diagnostic:
    """Writes the reproducer, and says where. `inputs` has the texts that `arguments` named."""
    notes = [note(it) for it in (f"{type(bug).__name__}: {bug}", *getattr(bug, "__notes__", ()))]
    step = failure.transform if (failure := failure_of(bug)) else None
    culprit, advice = "tirc", "please report it"
    if isinstance(step, Pass) and not type(step).__module__.startswith("tirc."):
        culprit, advice = f"the pass {step.name}, which is not one of tirc's", "mend or report that pass"
        file = getattr(sys.modules.get(type(step).__module__), "__file__", None)
        own = [it for it in traceback.extract_tb(bug.__traceback__) if it.filename == file]
        notes += [note(f"in {it.name}, at {it.filename}:{it.lineno}") for it in own[-1:]]
    try:
        hint = f"{advice}, with the reproducer in {_write(bug, arguments, inputs, rerun)}"
    except OSError as error:
        hint = f"{advice}, with the command and its input; no reproducer was written: {error}"
    return Diagnostic("error", f"this is a bug in {culprit}", notes=tuple(notes), hint=hint)


def _write(bug: Exception, arguments: Sequence[str], inputs: Mapping[str, Source], rerun: Rerun) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="tirc-bug-"))
    report = (
        f"tirc {__version__}, Python {platform.python_version()}, {platform.platform()}\n"
        f"$ {shlex.join(['tirc', *arguments])}\n\n{''.join(traceback.format_exception(bug))}"
    )
    _put(folder / "report.txt", report)
    whole = _Copier(folder, inputs).command(arguments)
    _script(folder / "whole.sh", whole)
    _script(folder / "command.sh", whole)
    if (failure := failure_of(bug)) is not None:
        with suppress(Exception), chdir(folder):  # a tree that a bug has broken may not even print
            _put(folder / "input.tir", str(failure.module))
            if short := next((it for it in _one_pass(failure, whole) if _meets(bug, rerun, it)), None):
                _script(folder / "command.sh", short)
    return folder


def _one_pass(failure: Failure, whole: Sequence[str]) -> Iterator[list[str]]:
    """Commands that run only the failing pass. `run` compiles for the host unless it is told otherwise."""
    if isinstance(failure.transform, Pass):
        command = ["opt", "input.tir", "-p", spec_of(failure.transform), "-o", os.devnull]
        for at, word in enumerate(whole):
            if (option := word.partition("=")[0]) in _CONTEXT:
                command += whole[at : at + 1 + (_CONTEXT[option] and option == word)]
        yield from (command, [*command, "--target", "host"])


def _meets(bug: Exception, rerun: Rerun, command: Sequence[str]) -> bool:
    def origin(error: Exception) -> object:
        return type(error), [(it.name, it.lineno) for it in traceback.extract_tb(error.__traceback__)[-1:]]

    try:
        rerun(command)
    except Exception as again:
        return origin(again) == origin(bug)
    return False


def _put(path: Path, text: str) -> None:
    path.write_text(text, "utf-8", "backslashreplace")


def _script(path: Path, arguments: Sequence[str]) -> None:
    _put(path, f'#!/bin/sh\ncd "$(dirname "$0")" || exit\n{shlex.join(["tirc", *arguments])}\n')
    path.chmod(0o755)


class _Copier:
    """Makes a command that runs in `folder`."""

    def __init__(self, folder: Path, inputs: Mapping[str, Source]) -> None:
        self._folder, self._inputs = folder, inputs
        self._copies: dict[str, str] = {}

    def command(self, arguments: Sequence[str]) -> list[str]:
        words = list(arguments[:1])
        for option, word in pairwise(arguments):
            prefix = ""
            if word not in self._inputs and (attached := re.match(r"--[\w-]+=|-[so](?=.)|\w+=", word)):
                prefix, word = attached[0], word[attached.end() :]
                option = prefix.removesuffix("=") if prefix.startswith("-") else option
            words.append(prefix + self._place(option, word))
        return words

    def _place(self, option: str, word: str) -> str:
        if option in _OUTPUTS:
            return word if word == "-" else os.path.basename(os.path.normpath(word))
        if word not in self._inputs and (option in ("-p", "--passes", "--func") or not os.path.exists(word)):
            return word
        if word not in self._copies:
            copy = f"input{len(self._copies) + 1}{Path(word).suffix or '.tir'}"
            if word in self._inputs:
                _put(self._folder / copy, self._inputs[word].text)
            elif option != "--lib" and os.path.isfile(word) and os.path.getsize(word) <= _LARGEST_COPY:
                shutil.copyfile(word, self._folder / copy)
            else:  # a library may need the files beside it
                return os.path.abspath(word)
            self._copies[word] = copy
        return self._copies[word]
