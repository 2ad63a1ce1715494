"""The commands that run passes and no code: `lower`, `opt` and `check`."""

from __future__ import annotations

import click

from tirc.cli.common import command, for_each
from tirc.cli.compiling import (
    Job,
    Shown,
    compiles,
    func_option,
    intrin_option,
    lowering_options,
    output_option,
    passes_option,
    plugin_option,
    remarks_option,
    schedule_option,
)
from tirc.driver.options import Options
from tirc.errors import Source


@command("tirc lower matmul.tir", "tirc lower matmul.tir --diff -o lowered.tir")
@click.argument("file")
@output_option
@lowering_options(1)
@compiles
def lower(job: Job, file: str, output: str) -> None:
    """Lower a program to flat, simplified loops.

    The result is TensorIR text again, and is the same on every machine.
    """
    job.emit(job.compilation.lower(job.parse(file)), output)


@command("tirc opt matmul.tir -p simplify --diff", "tirc opt matmul.tir -p 'lower,simplify'")
@click.argument("file")
@passes_option(required=True)
@plugin_option
@output_option
@compiles
def opt(job: Job, file: str, specs: tuple[str, ...], plugins: tuple[str, ...], output: str) -> None:
    """Check a program, then apply the passes that you name.

    `tirc passes` lists them, with their options.
    """
    from tirc.driver.plugins import read_passes

    passes = read_passes(specs, plugins)
    job.emit(job.compilation.transform(job.parse(file), passes), output)


@command("tirc check *.tir tensorize", "tirc check errors --diagnostics json  # exits with 1")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@schedule_option
@intrin_option
@func_option
@remarks_option
def check(
    files: tuple[str, ...],
    schedule: Source | None,
    intrin: tuple[Source, ...],
    func: str | None,
    remarks: bool,
) -> bool:
    """Check names, types, bounds and loop kinds.

    It prints nothing for a correct program. A folder stands for the .tir files in it, at any depth.
    """

    def check_one(file: str) -> None:
        job = Job(Options(func=func, schedule=schedule, intrin=intrin), Shown(remarks=remarks))
        job.compilation.check(job.parse(file))
        job.finish()

    return for_each(files, check_one)
