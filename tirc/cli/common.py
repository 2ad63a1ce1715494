"""What every command shares: its help, `--diagnostics`, its input and its output.

A command returns true if it found a difference or has already reported an error, and tirc exits with 1.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

from tirc.cli.streams import stderr, stdout
from tirc.driver.files import explaining, programs_in, write_text
from tirc.errors import Diagnostic, Source, TircError, note

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
#: The inputs read so far, by the argument that named them. It is click's `obj`.
Inputs = dict[str, Source]


def printing_flag(*names: str, text: Callable[[click.Context], str], help: str) -> click.Option:
    """A flag that prints something and ends the command."""

    def show(context: click.Context, _: click.Parameter, given: bool) -> None:
        if given and not context.resilient_parsing:
            stdout.write(f"{text(context)}\n")
            context.exit()

    return click.Option(names, is_flag=True, expose_value=False, is_eager=True, callback=show, help=help)


_HELP = printing_flag("-h", "--help", text=click.Context.get_help, help="Show this help.")
_DIAGNOSTICS = click.Option(
    ["--diagnostics"],
    type=click.Choice(["text", "json", "github"]),
    metavar="FORM",
    expose_value=False,
    help="Of errors and remarks: text, json or github.",
)


def diagnostics_form(arguments: Sequence[str]) -> str:
    """What `--diagnostics` asks for. It is found ahead of click, whose own errors take that form."""
    form = "text"
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if word == "--":
            break
        name, equals, value = word.partition("=")
        if name in _DIAGNOSTICS.opts:
            form = value if equals else following
    return form


class Command(click.Command):
    """Takes `--diagnostics`. Prints its help through `streams`, and its epilog as examples, line for line."""

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*self.params, _DIAGNOSTICS, _HELP]

    def get_help_option(self, ctx: click.Context) -> click.Option:
        return _HELP

    def get_short_help_str(self, limit: int = 0) -> str:
        """The whole first sentence, which help then wraps. click would cut it short."""
        return super().get_short_help_str(sys.maxsize)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")
        formatter.write("\nRun them in the folder that `tirc examples` writes.\n")


def command(*examples: str, cls: type[Command] = Command) -> Callable[[Callable[..., bool | None]], Command]:
    """A test runs the `examples`, in order, in a copy of the examples folder."""
    return click.command(cls=cls, epilog="\n".join(examples))


def combine(*decorators: Decorator) -> Decorator:
    """One decorator for several options, which help then lists in this order."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def read(file: str) -> Source:
    """The text of `file`, or of standard input for `-`."""
    from tirc.syntax.source import MAX_SOURCE_BYTES, decode_source, read_source

    context = click.get_current_context()
    if context.resilient_parsing:  # a shell is completing the line
        return Source(file, "")
    inputs: Inputs = context.obj
    if file != "-":
        inputs[file] = read_source(file)
    elif sys.stdin is None:
        raise TircError("cannot read standard input: it is closed")
    elif file not in inputs:
        with explaining("read", "standard input"):
            inputs[file] = decode_source("<stdin>", sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1))
    return inputs[file]


def write(text: str, output: str) -> None:
    if output in ("-", "/dev/stdout"):
        stdout.write(text)
    else:
        write_text(output, text)


def is_folder(path: str) -> bool:
    return path != "-" and os.path.isdir(path)


def for_each(paths: Sequence[str], action: Callable[[str], bool | None]) -> bool:
    """Acts on every file, and every program in a folder, even after one is wrong.

    True if any was wrong or gave true.
    """
    failed, files = False, dict[str, str]()  # by real path, so each is taken once
    for path in paths:
        try:
            for file in _files_at(path):
                files.setdefault(os.path.realpath(file), file)
        except TircError as error:
            stderr.report(error.diagnostic)
            failed = True
    for file in files.values():
        try:
            failed |= bool(action(file))
        except TircError as error:
            stderr.report(_naming(file, error.diagnostic) if len(files) > 1 else error.diagnostic)
            failed = True
    return failed


def _files_at(path: str) -> list[str]:
    files = programs_in(path) if is_folder(path) else [path]
    if not files:
        raise TircError(f"there are no .tir files in {path}")
    return files


def _naming(file: str, error: Diagnostic) -> Diagnostic:
    """An error in a schedule, or with no place at all, must still say which of many files it is about."""
    name = "<stdin>" if file == "-" else file
    return error if name in str(error) else error._replace(notes=(*error.notes, note(f"in {name}")))
