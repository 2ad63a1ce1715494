"""The `tirc` command: finds a subcommand, runs it, and turns whatever happens into an exit status."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

import click

from tirc import __version__
from tirc.cli.common import Command, Inputs, diagnostics_form, printing_flag
from tirc.cli.streams import stderr, stdout
from tirc.driver.options import OptionError
from tirc.errors import Diagnostic, TircError, suggest

DONE, WRONG_INPUT, WRONG_USAGE, BUG = 0, 1, 2, 70

#: The module of tirc.cli that defines each command, in the order of the help.
COMMANDS = {
    "lower": "transform",
    "cache-read": "staging",
    "cache-write": "staging",
    "tensorize": "intrinsics",
    "storage-rewrite": "memory",
    "plan-memory": "memory",
    "opt": "transform",
    "passes": "passes",
    "intrinsics": "intrinsics",
    "check": "transform",
    "fmt": "text",
    "diff": "text",
    "run": "run",
    "bench": "bench",
    "build": "build",
    "verify": "verify",
    "reduce": "reduce",
    "test": "golden",
    "cache": "cache",
    "examples": "examples",
    "completion": "completion",
}


class _Tirc(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            hint = suggest(cmd_name, COMMANDS) or f"the commands are {', '.join(COMMANDS)}"
            hint = f"try `tirc --{cmd_name}`" if cmd_name in ("help", "version") else hint
            raise OptionError(f"no command is called {cmd_name}", hint=hint)
        module = import_module(f"tirc.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command


root = _Tirc(
    "tirc",
    params=[printing_flag("--version", text=lambda _: f"tirc {__version__}", help="Show the version.")],
    help="Check, transform and run TensorIR text. FILE may be - for standard input.",
    epilog="tirc lower matmul.tir --diff\ntirc lower matmul.tir | tirc run -\ntirc run --help",
)


def invoke(arguments: Sequence[str]) -> int:
    """Runs one command and gives its exit status. Only an interrupt leaves as an exception."""
    with stderr.in_form(diagnostics_form(arguments)):
        return _status(arguments)


def _run(arguments: Sequence[str], inputs: Inputs) -> int:
    width = None if stdout.is_terminal else 100
    with root.make_context("tirc", list(arguments), obj=inputs, terminal_width=width) as context:
        return WRONG_INPUT if root.invoke(context) else DONE


def _status(arguments: Sequence[str]) -> int:
    inputs: Inputs = {}
    try:
        return _run(arguments, inputs)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        stderr.write(f"{error.format_message()}\n")
        return WRONG_USAGE
    except click.UsageError as error:
        message = error.format_message().removesuffix(".")
        hint = f"see `{error.ctx.command_path if error.ctx else 'tirc'} --help`"
        stderr.report(Diagnostic("error", message[:1].lower() + message[1:], hint=hint))
        return WRONG_USAGE
    except TircError as error:
        stderr.report(error.diagnostic)
        return WRONG_USAGE if isinstance(error, OptionError) else WRONG_INPUT
    except MemoryError:
        stderr.report(Diagnostic("error", "out of memory"))
        return WRONG_INPUT
    except Exception as bug:
        from tirc.driver.reproducer import record_bug

        stderr.report(record_bug(bug, arguments, inputs, lambda again: _run(again, {})))
        return BUG
