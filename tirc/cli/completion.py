"""Shell completion: `tirc completion` prints click's script for a shell, and `answer` replies to it.

What a value completes to follows from the name that help gives it, so a new option needs no code here.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

import click
from click.shell_completion import BashComplete, CompletionItem, FishComplete, ShellComplete, ZshComplete

from tirc.cli import COMPLETION_VARIABLE
from tirc.cli.app import COMMANDS, root
from tirc.cli.common import Command, command
from tirc.cli.streams import stdout


class _Fish(FishComplete):
    """click's script would split a list of passes at its commas, and drop the `--lib=` before a path."""

    source_template = re.sub(
        r"__fish_complete_\w+ \$metadata\[2\]",
        r"""\g<0> | string replace -r -- "^" (commandline -ct | string match -r -- '^--[^=]*=|^')""",
        FishComplete.source_template.replace('string split ","', 'string split -m 1 ","'),
    )


class _Zsh(ZshComplete):
    """click's script would take the `--lib=` before a path for a part of it."""

    source_template = ZshComplete.source_template.replace("_path_files", "compset -P 1 '--*='; _path_files")


_SHELLS: dict[str, type[ShellComplete]] = {"bash": BashComplete, "zsh": _Zsh, "fish": _Fish}
#: Gives what may take the place of a word that is being typed.
Completer = Callable[[str], list[CompletionItem]]


@command("tirc completion bash", "tirc completion fish")
@click.argument("shell", type=click.Choice(list(_SHELLS)), metavar="SHELL")
def completion(shell: str) -> None:
    """Print the completion script for bash, zsh or fish.

    \b
    bash, in ~/.bashrc:  eval "$(tirc completion bash)"
    zsh, in ~/.zshrc:    eval "$(tirc completion zsh)"
    fish:  tirc completion fish > ~/.config/fish/completions/tirc.fish
    """
    stdout.write(_SHELLS[shell](root, {}, "tirc", COMPLETION_VARIABLE).source())


def answer(request: str) -> int:
    """Prints the completions that the script asks for through the environment, and gives an exit status."""
    name = request.removesuffix("_complete")
    if name not in _SHELLS:
        return 2
    shell = _SHELLS[name](_Completing("tirc", params=root.params), {}, "tirc", COMPLETION_VARIABLE)
    before, typed = shell.get_completion_args()
    kept = 0  # characters of `typed` that the shell does not replace
    if name == "bash":  # it makes a word of each = and :, as in --target=cuda:sm_90
        *before, typed = re.sub(r"\0([=:])\0?", r"\1", "\0".join([*before, typed])).split("\0")
        kept = max(typed.rfind("="), typed.rfind(":")) + 1
    option = typed[: typed.find("=") + 1] if typed.startswith("-") else ""  # click leaves it out
    for item in shell.get_completions(before, typed):
        if item.type == "plain":
            item.value = (option + item.value)[kept:]
        stdout.write(f"{shell.format_completion(item)}\n")
    return 0


class _Completing(Command, click.Group):
    """tirc's commands, with values that complete."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        found = root.get_command(ctx, cmd_name)
        for param in found.params:
            if param.type is click.STRING and (completer := _completer(cmd_name, param)):
                param.type = _Word(completer)
        return found


class _Word(click.types.StringParamType):
    def __init__(self, completer: Completer) -> None:
        self._completer = completer

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        return self._completer(incomplete)


def _completer(name: str, param: click.Parameter) -> Completer | None:
    kind = (param.metavar or "").strip("[].").partition(".")[0]
    match name, kind:
        case ("passes", "") | (_, "PASS" | "SPEC"):
            return _passes
        case ("intrinsics", "NAME") | ("tensorize", "NAME") if param.name in ("names", "use"):
            return _intrinsics
        case _, "CPU" | "TARGET":
            return _targets
        case _, "DIR":
            return lambda typed: [CompletionItem(typed, "dir")]
    if kind in ("FILE", "PATH", "CSV", "OUT") or isinstance(param, click.Argument):
        return lambda typed: [CompletionItem(typed, "file")]
    return None


def _starting(typed: str, words: Iterable[str]) -> list[CompletionItem]:
    return [CompletionItem(word) for word in words if word.startswith(typed)]


def _passes(typed: str) -> list[CompletionItem]:
    """In a list, it is the last name that completes."""
    from tirc.driver.graph_pipelines import PIPELINES
    from tirc.driver.plugins import KnownPasses

    earlier = typed[: typed.rfind(",") + 1]
    return _starting(typed, (earlier + name for name in (*KnownPasses(), *PIPELINES)))


def _targets(typed: str) -> list[CompletionItem]:
    from tirc.backend.llvm import target
    from tirc.passes.gpu import device

    return _starting(typed, (*target.NAMES, *device.NAMES))


def _intrinsics(typed: str) -> list[CompletionItem]:
    from tirc.schedule.intrinsics.library import Library

    return _starting(typed, Library([]).names)
