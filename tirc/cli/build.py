"""The command that makes a library: `build`."""

from __future__ import annotations

import click

from tirc.cli.common import command
from tirc.cli.compiling import Job, compiles, lowering_options
from tirc.cli.launching import interruptible
from tirc.driver.building import DEFAULT_THREADS, Request, build_files, write_files
from tirc.driver.options import Machine
from tirc.ir import PrimFunc


@command(
    "tirc build matmul.tir -o libmatmul.a",
    "tirc build softmax.tir --target cortex-a76 --threads 1 -o softmax.o",
    "tirc build matmul.tir --target riscv64-v -o matmul.s",
)
@click.argument("file")
@click.option("-o", "--output", metavar="FILE", required=True, help="A .o, .a, .so, .s, .ll or .ptx file.")
@click.option("--header", metavar="FILE", help="Where the C header goes. Default: beside the output.")
@click.option("--name", metavar="NAME", help="What the C names start with. Default: the output's name.")
@click.option(
    "--threads",
    type=click.IntRange(1),
    metavar="N",
    help=f"At most this many. Default: the host's cores; with --target, {DEFAULT_THREADS}.",
)
@compiles
@lowering_options(2)
def build(
    job: Job, file: str, output: str, header: str | None, name: str | None, threads: int | None
) -> None:
    """Compile a program into a library, with a C header.

    The library needs neither Python nor tirc, and its temporaries lie in an arena that the caller gives.
    With --threads 1 it needs no C library either.
    """
    from tirc.backend.models import by_parameter
    from tirc.driver.arrays import load_constants

    module = job.parse(file)
    if job.emits_schedule:
        job.emit(job.compilation.prepare(module, Machine(threads)), "-")
        return
    options = job.compilation.options
    fixed, main = load_constants(options.constants, {}), module.main(options.func)
    request = Request(
        output, name, header, threads, None if isinstance(main, PrimFunc) else by_parameter(main, fixed)
    )
    with interruptible():
        files = build_files(job.compilation, module, request, lambda: job.timed("(generate code)"))
    job.finish()
    write_files(files)
