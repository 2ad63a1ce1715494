"""The commands that rewrite storage and plan memory: `storage-rewrite` and `plan-memory`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import click

from tirc.cli.common import combine, command, read, write
from tirc.cli.compiling import Job, capacity_option, compiles, lowering_options, output_option
from tirc.cli.streams import stdout
from tirc.cli.values import POWER_OF_TWO, SIZE
from tirc.driver import pipelines
from tirc.ir import Module, PrimFunc
from tirc.passes.base import Pass
from tirc.passes.planning.plan import Plan
from tirc.passes.planning.seating import ALIGN
from tirc.passes.share_storage import ShareStorage

_options = combine(
    output_option,
    click.option(
        "--report",
        type=click.Choice(["json", "table", "map", "svg"]),
        help="Print the plan in place of the program.",
    ),
    capacity_option,
    click.option("--align", type=POWER_OF_TWO, default=ALIGN, help=f"Of every offset. Default: {ALIGN}."),
    click.option(
        "--threads",
        type=click.IntRange(1),
        default=1,
        metavar="N",
        help="Count a parallel loop's temporaries this many times. Default: 1.",
    ),
    click.option("--size", "sizes", type=SIZE, multiple=True, help="A size that has no declared bound."),
    lowering_options(1),
    compiles,
)


@command(
    "tirc storage-rewrite rolling.tir --diff --remarks",
    "tirc storage-rewrite padded_tile.tir -s padded_tile.sched",
)
@click.argument("file")
@_options
def storage_rewrite(job: Job, /, **options: Any) -> None:
    """Make temporaries small, and let them share memory.

    Blocks are removed, but loops stay as they are written.
    """
    _plan(job, pipelines.storage_rewrite, **options)


@command(
    "tirc plan-memory residual.tir --report table",
    "tirc plan-memory rolling.tir --capacity global.npu=1K -o planned.tir",
    "tirc plan-memory --lifetimes lifetimes.csv --capacity 8192",
)
@click.argument("file", required=False)
@click.option("--lifetimes", metavar="CSV", help="Pack this id,lower,upper,size table in place of a program.")
@_options
def plan_memory(job: Job, /, lifetimes: str | None, **options: Any) -> None:
    """Give every temporary an offset in its scope, and report the plan."""
    if lifetimes is not None:
        _pack_lifetimes(lifetimes, options["output"], dict(options["capacity"]))
    elif options["file"] is None:
        click.get_current_context().fail("give a FILE, or a table with --lifetimes")
    else:
        _plan(job, pipelines.plan_memory, **options)


def _pack_lifetimes(file: str, output: str, capacity: dict[str, int]) -> None:
    from tirc.packing.table import pack_table

    context = click.get_current_context()
    for param in context.command.params:
        is_given = context.get_parameter_source(param.name or "") is click.core.ParameterSource.COMMANDLINE
        if is_given and param.name not in ("lifetimes", "capacity", "output"):
            context.fail(f"{param.get_error_hint(context)} is for programs, so it cannot go with --lifetimes")
    if capacity.keys() - {"global"}:
        context.fail("a table has no scopes, so its capacity is a plain number")
    write(pack_table(read(file), capacity.get("global")), output)


def _plan(
    job: Job,
    pipeline: Callable[..., list[Pass]],
    file: str,
    output: str,
    report: str | None,
    capacity: Sequence[tuple[str, int]],
    align: int,
    threads: int,
    sizes: Sequence[tuple[str, int]],
) -> None:
    compilation, share = job.compilation, ShareStorage(align, threads)
    if report is not None and compilation.options.stop_after is not None:
        click.get_current_context().fail(
            "--report needs the whole pipeline, so it cannot go with --stop-after"
        )
    compilation.context.capacity, compilation.context.sizes = dict(capacity), dict(sizes)
    passes = pipeline(share, level=compilation.options.opt, checked=not compilation.options.unchecked)
    planned = compilation.run(job.parse(file), passes)
    if report is None:
        job.emit(planned, output)
        return
    with job.timed("(report)"):
        text = _render(_describe(planned, share, job), report, output == "-")
    job.finish()
    write(text, output)


def _describe(planned: Module, share: ShareStorage, job: Job) -> Plan:
    context = job.compilation.context
    if not planned.graphs or isinstance(main := planned.main(job.compilation.options.func), PrimFunc):
        return share.describe(planned, context)
    from tirc.passes.graph.pack_tensors import PackTensors

    return PackTensors(share.align, share.threads).describe(planned, main, context)


def _render(plan: Plan, report: str, on_stdout: bool) -> str:
    if report == "json":
        from tirc.report.plan_json import as_json

        return as_json(plan)
    if report == "svg":
        from tirc.report.plan_svg import as_svg

        return as_svg(plan)
    from tirc.report.plan import show_map, show_summary

    text = show_summary(plan) if report == "table" else show_map(plan, stdout.width if on_stdout else None)
    return stdout.render(text) if on_stdout else text.plain
