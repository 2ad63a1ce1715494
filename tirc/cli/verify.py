"""`tirc verify`: tests that two programs, or one and its compiled code, give the same results."""

from __future__ import annotations

from collections.abc import Sequence

import click

from tirc.cli.common import command
from tirc.cli.compiling import Job, compiles, lowering_options, passes_option, plugin_option
from tirc.cli.launching import argument_options, given_arguments, interruptible
from tirc.cli.streams import stderr, stdout
from tirc.cli.verifying import SAVED_INPUTS, saved


@command(
    "tirc verify softmax.tir",
    "tirc lower blur.tir | tirc verify blur.tir -",
    "tirc verify blur.tir -p simplify --verify-each",
)
@click.argument("file")
@click.argument("other", required=False)
@passes_option(required=False)
@plugin_option
@argument_options
@click.option("--trials", type=click.IntRange(1), metavar="N", help="Sets of inputs. Default: by size.")
@click.option("--save", metavar="FILE.npz", default=SAVED_INPUTS, help="For inputs that show a difference.")
@click.option("--interpret", is_flag=True, help="For a GPU target, run the lowered form with no GPU.")
@lowering_options(2)
@compiles
def verify(
    job: Job,
    file: str,
    other: str | None,
    specs: Sequence[str],
    plugins: Sequence[str],
    inputs: str | None,
    named: Sequence[tuple[str, str | float]],
    sizes: Sequence[tuple[str, int]],
    seed: int,
    threads: int | None,
    trials: int | None,
    save: str,
    interpret: bool,
) -> bool:
    """Test that a program keeps its results.

    With one file, it compares the program as written with what `tirc run` makes of it, after any passes
    that you name. With two, it compares them as written. Both run on random and edge inputs, and only
    what the float rules allow may differ. This is testing, not proof.
    """
    from tirc import syntax
    from tirc.cli.common import read
    from tirc.driver.arrays import load_constants
    from tirc.driver.options import Machine
    from tirc.driver.plugins import read_passes
    from tirc.driver.verify import verified

    if job.emits_schedule:
        click.get_current_context().fail(
            "--emit-schedule prints in place of a result; give it to `tirc lower`"
        )
    if interpret and job.compilation.context.device is None:
        click.get_current_context().fail("--interpret runs a GPU's code, so it needs --target cuda")
    passes, given = read_passes(specs, plugins), given_arguments(inputs, named)
    given |= load_constants(job.compilation.options.constants, given)
    job.verifying.choose(given, dict(sizes), seed, trials, save)
    second = None if other is None else syntax.parse(read(other))
    first, machine = job.parse(file), Machine(threads, interpret)
    with interruptible():
        verdict = verified(job.compilation, first, second, passes, job.verifying.settings, machine)
    job.finish()
    if verdict.difference:
        stderr.report(saved(*verdict.difference, save))
    elif verdict:
        stdout.line(str(verdict))
    else:
        stderr.report(*verdict.obstacles)
    return not verdict
