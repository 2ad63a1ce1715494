"""What every command shares: its help, its input and its output.

A command returns true if it found a difference or has already reported an error, and tirc exits with 1.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import click

from tirc.cli.streams import stderr, stdout
from tirc.driver.files import explaining, write_text
from tirc.errors import Source, TircError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
#: The inputs read so far, by the argument that named them. It is click's `obj`.
Inputs = dict[str, Source]


def printing_flag(*names: str, text: Callable[[click.Context], str], help: str) -> click.Option:
    """A flag that prints something and ends the command."""

    def show(context: click.Context, _: click.Parameter, given: bool) -> None:
        if given:
            stdout.write(f"{text(context)}\n")
            context.exit()

    return click.Option(names, is_flag=True, expose_value=False, is_eager=True, callback=show, help=help)


_HELP = printing_flag("-h", "--help", text=click.Context.get_help, help="Show this help.")


class Command(click.Command):
    """Prints its help through `streams`, and its epilog as examples, line for line."""

    def get_help_option(self, ctx: click.Context) -> click.Option:
        return _HELP

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")


def command(*examples: str) -> Callable[[Callable[..., bool | None]], Command]:
    return click.command(cls=Command, epilog="\n".join(examples))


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

    inputs: Inputs = click.get_current_context().obj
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


def for_each(files: Iterable[str], action: Callable[[str], bool | None]) -> bool:
    """Acts on every file, even after one is wrong. True if any was wrong or gave true."""
    failed = False
    for file in files:
        try:
            failed |= bool(action(file))
        except TircError as error:
            stderr.report(error.diagnostic)
            failed = True
    return failed
