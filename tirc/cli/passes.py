"""`tirc passes`: the reference to passes and pipelines, made from their own definitions."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from inspect import cleandoc
from textwrap import fill, indent

import click

from tirc.cli.common import command
from tirc.cli.compiling import plugin_option
from tirc.cli.streams import stderr, stdout
from tirc.driver.graph_pipelines import PIPELINES
from tirc.driver.options import OptionError
from tirc.driver.plugins import KnownPasses
from tirc.driver.specs import options_of, spec_of
from tirc.errors import TircError, suggest
from tirc.passes.base import Pass

_WIDTH = 100


@command("tirc passes", "tirc passes simplify")
@click.argument("name", required=False)
@plugin_option
def passes(name: str | None, plugins: tuple[str, ...]) -> bool:
    """List the passes, their options and the named pipelines.

    With NAME, describe that one in full.
    """
    known = KnownPasses(plugins)
    if name is None:
        return _list(known)
    if name in known:
        stdout.write(_description(known[name]))
    elif name in PIPELINES:
        stdout.write(",".join(map(spec_of, PIPELINES[name]())) + "\n")
    else:
        hint = suggest(name, [*known, *PIPELINES]) or "`tirc passes` lists them"
        raise OptionError(f"no pass is called {name}", hint=hint)
    return False


def _list(known: KnownPasses) -> bool:
    """An installed pass that does not load is reported after the others. True if there is one."""
    loaded, errors = {}, []
    for name in known:
        try:
            loaded[name] = known[name]
        except TircError as error:
            errors.append(error.diagnostic)
    stdout.write(_overview(loaded))
    stderr.report(*errors)
    return bool(errors)


def _width() -> int:
    return min(stdout.width or _WIDTH, _WIDTH)


def _overview(known: Mapping[str, type[Pass]]) -> str:
    column = max(map(len, [*known, *PIPELINES])) + 4

    def entry(name: str, text: str) -> str:
        first = f"  {name}".ljust(column)
        return fill(
            text, _width(), initial_indent=first, subsequent_indent=" " * column, break_on_hyphens=False
        )

    lines = ["Passes:"]
    for name, cls in known.items():
        lines.append(entry(name, cleandoc(cls.__doc__ or name).partition("\n")[0]))
        lines += [entry("", option) for option in _options(cls)]
    lines += ["", "Pipelines:"]
    lines += [entry(name, ", ".join(map(spec_of, make()))) for name, make in PIPELINES.items()]
    return "\n".join([*lines, "", "`tirc passes NAME` describes one in full.", ""])


def _description(cls: type[Pass]) -> str:
    """The pass's own docstring, its options, and the explanation that opens its file."""
    options = indent("\n".join(_options(cls)), "  ")
    parts = [
        f"{cls.name}: {cleandoc(cls.__doc__ or '')}",
        options and f"Options:\n{options}",
        (sys.modules[cls.__module__].__doc__ or "").partition("\n\n")[2].rstrip(),
    ]
    return "\n\n".join(map(_refilled, "\n\n".join(filter(None, parts)).split("\n\n"))) + "\n"


def _refilled(paragraph: str) -> str:
    """Prose takes a terminal's width. Code and lists keep their lines."""
    is_prose = not any(line.startswith((" ", "- ", "1. ")) for line in paragraph.splitlines())
    return fill(paragraph, _width(), break_on_hyphens=False) if is_prose and stdout.width else paragraph


def _options(cls: type[Pass]) -> list[str]:
    lines = []
    for option in options_of(cls):
        default = ",".join(option.spell(option.default)).removeprefix(f"{option.key}=")
        traits = {
            "required": option.required,
            "may be repeated": option.repeats,
            f"default: {default}": default,
        }
        stated = "; ".join(trait for trait, holds in traits.items() if holds)
        lines.append(f"{{{option.key}={option.expects}}}" + (f" ({stated})" if stated else ""))
    return lines
