"""The commands about intrinsics: `tensorize` uses them, and `intrinsics` lists and tests them."""

from __future__ import annotations

from collections.abc import Sequence

import click

from tirc.cli.common import command, read
from tirc.cli.compiling import Job, capacity_option, compiles, intrin_option, output_option
from tirc.cli.streams import stderr, stdout
from tirc.cli.values import listed
from tirc.driver.options import OptionError
from tirc.errors import Source
from tirc.passes.tensorize import Tensorize


@command(
    "tirc tensorize tensorize/matmul_int8.tir --intrin tensorize/npu.tir",
    "tirc tensorize tensorize/wmma_conv.tir --use wmma --emit-schedule",
)
@click.argument("file")
@click.option(
    "--use", metavar="NAME", multiple=True, help="An intrinsic, or a family such as wmma. May be repeated."
)
@click.option("--block", metavar="NAME", multiple=True, help="Only this block. May be repeated.")
@capacity_option
@output_option
@compiles
def tensorize(
    job: Job,
    file: str,
    use: Sequence[str],
    block: tuple[str, ...],
    capacity: Sequence[tuple[str, int]],
    output: str,
) -> None:
    """Have intrinsics compute the blocks that they can.

    Loops are tiled and padded, and operands are staged, as each intrinsic needs. Without --use, the
    intrinsics are those of --intrin.
    """
    names = listed(use)
    if not names and not job.compilation.options.intrin:
        hint = "give your own with --intrin, or name with --use some that `tirc intrinsics` lists"
        raise OptionError("tensorize needs an intrinsic", hint=hint)
    job.compilation.context.capacity = dict(capacity)
    job.emit(job.compilation.transform(job.parse(file), [Tensorize(names, block)]), output)


@command(
    "tirc intrinsics",
    "tirc intrinsics dot_16x4_vnni",
    "tirc intrinsics --test tensorize/npu.tir --lib tensorize/npu.py",
)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@intrin_option
@click.option("--test", metavar="FILE", help="Run each implementation in this file against its description.")
@click.option("--lib", "libs", metavar="FILE", multiple=True, help="The kernels to test: .so, .c or .py.")
@click.option("--trials", type=click.IntRange(1), default=25, metavar="N", help="Of --test. Default: 25.")
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="Of --test.")
def intrinsics(
    names: Sequence[str],
    intrin: Sequence[Source],
    test: str | None,
    libs: Sequence[str],
    trials: int,
    seed: int,
) -> bool:
    """List the intrinsics, or test their kernels.

    With NAME, print that intrinsic or family in full; with --test, take only those.
    """
    from tirc.schedule.intrinsics.library import Library, signature_of

    if test is None and libs:
        click.get_current_context().fail("--lib needs --test")
    library = Library([*intrin, *([] if test is None else [read(test)])])
    if test is not None:
        from tirc.backend.shim import Externs
        from tirc.driver.conformance import first_fault

        externs, failed = Externs(libs), False
        for intrinsic in library.select(names or library.own):
            if (fault := first_fault(intrinsic, externs, trials, seed)) is not None:
                stderr.report(fault)
            stdout.write(f"{intrinsic.name}: {'failed' if fault else f'passed {trials} trials'}\n")
            failed |= fault is not None
        return failed
    if names:
        stdout.write("\n".join(f"{func!r}\n" for it in library.select(names) for func in (it.desc, it.impl)))
        return False
    from tirc.report.tables import show_table

    rows = [
        (name, ", ".join(f"{it.name}: {signature_of(it)}" for it in library.find(name).desc.params))
        for name in library.names
    ]
    stdout.show(show_table(("intrinsic", "operands"), rows, "<<"))
    return False
