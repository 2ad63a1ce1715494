"""`tirc bench`: times calls of a program, and sets them against the machine's peaks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import click

from tirc.cli.common import command
from tirc.cli.compiling import Job, compiles
from tirc.cli.launching import Launch, Ready, interruptible, launches, prepare
from tirc.cli.streams import stdout
from tirc.cli.values import NON_NEGATIVE
from tirc.driver.options import available_cores
from tirc.driver.timing import measure
from tirc.ir import DType, PrimFunc


@command(
    "tirc bench softmax.tir --size rows=4096 --threads 1 --seconds 0.2",
    "tirc bench residual.tir --size batch=8 --profile --seconds 0.1",
)
@click.argument("file")
@click.option("--seconds", type=NON_NEGATIVE, default=1.0, help="How long to keep calling. Default: 1.")
@click.option("--profile", is_flag=True, help="Give each kernel of a model its time and share of peak.")
@compiles
@launches
def bench(job: Job, launch: Launch, file: str, seconds: float, profile: bool) -> None:
    """Compile a program and time calls of it.

    Every call gets the same arrays, so they are as warm in the caches as they can be. The best call's
    arithmetic and bytes are set against what this machine is then measured to do at most. A GPU is
    timed by its own clock, with the arrays already on it.
    """
    from tirc.backend.shim import Externs
    from tirc.driver.profile import Profiler
    from tirc.report.tables import duration, show_table

    if profile and launch.interpret:
        click.get_current_context().fail("--profile times native code, so it cannot go with --interpret")
    on_gpu = job.compilation.context.device is not None and not launch.interpret
    if profile and on_gpu:
        click.get_current_context().fail("--profile times code for a CPU; for a GPU, use Nsight Systems")
    externs, profiler = Externs(job.libs), Profiler() if profile else None
    job.observers += [profiler.observe] if profiler else []
    ready = prepare(job, launch, file, externs, profiler)
    if on_gpu:
        from tirc.driver.gpu import measure_on_device

        timing = interruptible()(measure_on_device)(ready.loaded, _leaves(ready), seconds)
    else:
        timing = externs.isolated(interruptible()(lambda: measure(ready.kernel, ready.arguments, seconds)))
    times = map(duration, (timing.best, timing.median, timing.worst))
    row = (
        ready.entry.name,
        *times,
        str(timing.calls),
        duration(job.seconds) + " (cached)" * ready.was_cached,
    )
    stdout.show(show_table(("function", "best", "median", "worst", "calls", "compile"), [row], "<>>>>>"))
    threads, target = launch.threads or available_cores(), job.compilation.options.target
    if on_gpu:
        _show_achieved(ready, timing.best)
    elif not launch.interpret:
        _show_rates(ready, timing.best, threads, target)
    if profiler is not None and ready.is_graph:
        from tirc.report.profile import show_profile

        rows = externs.isolated(interruptible()(lambda: profiler.measure(ready.kernel, seconds)))
        stdout.line("")
        stdout.show(show_profile(rows, threads, target))


def _leaves(ready: Ready) -> Sequence[object]:
    arguments: Sequence[object] = ready.arguments[0] if ready.is_graph else ready.arguments
    return arguments


def _work(ready: Ready) -> tuple[Counter[DType] | None, int]:
    """The arithmetic of one call, if that is known, and the bytes of its arguments."""
    from tirc.analysis.arithmetic import operations_of
    from tirc.backend.arguments import bind_arguments
    from tirc.ir.graph import Branch, CallGraph, CallOut, Invoke, bindings

    module, main = ready.module, ready.module.by_name[ready.entry.name]
    arguments = _leaves(ready)
    if isinstance(main, PrimFunc):
        values = bind_arguments(module, main, arguments)
        operations = operations_of([main], {var: it for var, it in values.items() if isinstance(it, int)})
    else:
        steps = bindings(main.body)
        calls = [it for it in steps if isinstance(it, CallOut | Invoke)]
        is_known = not any(isinstance(it, Branch | CallGraph) for it in steps) and not any(
            it.extern for it in calls
        )
        operations = operations_of([module.entry(it.callee) for it in calls], {}) if is_known else None
    return operations, sum(getattr(argument, "nbytes", 0) for argument in arguments)


def _show_achieved(ready: Ready, seconds: float) -> None:
    from tirc.report.tables import show_table

    operations, size = _work(ready)
    amounts = {"GOP/s": operations.total() if operations else 0, "GB/s": size}
    rows = [(unit, f"{amount / seconds / 1e9:.1f}") for unit, amount in amounts.items() if amount and seconds]
    stdout.line("")
    stdout.show(show_table(("rate", "achieved"), rows, "<>"))


def _show_rates(ready: Ready, seconds: float, threads: int, target: str | None) -> None:
    from tirc.driver.peaks import rates
    from tirc.report.tables import show_table

    operations, size = _work(ready)
    rows = [
        (f"G{it.unit}/s", f"{it.achieved / 1e9:.1f}", f"{it.peak / 1e9:.1f}", f"{it.achieved / it.peak:.0%}")
        for it in rates(operations, size, seconds, threads, target)
    ]
    stdout.line("")
    stdout.show(show_table(("rate", "achieved", "peak", "share"), rows, "<>>>"))
