"""The commands that run a program: `run` and `bench`. NumPy loads when one starts, so help stays quick."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import click

from tirc.analysis.effects import written_params
from tirc.cli.common import combine, command
from tirc.cli.compiling import Job, compiles, lowering_options
from tirc.cli.streams import stderr, stdout
from tirc.cli.values import INPUT, NON_NEGATIVE, SIZE
from tirc.driver.compilation import Kernel
from tirc.driver.options import Machine, available_cores
from tirc.driver.timing import measure
from tirc.ir import Buffer, Module, PrimFunc

if TYPE_CHECKING:
    from tirc.backend.models import Model
    from tirc.backend.numbers import Array
    from tirc.backend.shim import Externs
    from tirc.driver.profile import Profiler


class Launch(NamedTuple):
    """What a program runs on, and with."""

    inputs: str | None
    named: Sequence[tuple[str, str | float]]
    sizes: Sequence[tuple[str, int]]
    seed: int
    threads: int | None
    interpret: bool
    no_cache: bool


class Ready(NamedTuple):
    """A program that has only to be called. A graph has its signature as `entry`, and gives a list."""

    module: Module
    entry: PrimFunc
    kernel: Kernel
    arguments: Sequence[Any]
    was_cached: bool

    @property
    def is_graph(self) -> bool:
        return not isinstance(self.module.by_name[self.entry.name], PrimFunc)


argument_options = combine(
    click.option("--inputs", metavar="FILE.npz", help="Arguments, by parameter name."),
    click.option("--input", "named", type=INPUT, multiple=True, help="One argument: an array or a number."),
    click.option("--size", "sizes", type=SIZE, multiple=True, help="A symbolic size, such as n=8."),
    click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For arguments not given."),
    click.option("--threads", type=click.IntRange(1), metavar="N", help="Default: one for each core."),
)


def given_arguments(inputs: str | None, named: Sequence[tuple[str, str | float]]) -> dict[str, Array | float]:
    """What --inputs and --input give."""
    from tirc.driver.arrays import load_array, load_arrays

    given: dict[str, Array | float] = {} if inputs is None else dict(load_arrays(inputs))
    return given | {name: load_array(value) if isinstance(value, str) else value for name, value in named}


def _launches(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command the options of `Launch`, and passes it one in their place."""

    @wraps(function)
    def with_launch(job: Job, **values: Any) -> Any:
        launch = Launch(**{name: values.pop(name) for name in Launch._fields})
        return function(job, launch, **values)

    return combine(
        argument_options,
        click.option("--interpret", is_flag=True, help="Run the program as written, in the interpreter."),
        click.option("--no-cache", is_flag=True, help="Neither look in the cache nor keep the code there."),
        lowering_options(2),
    )(with_launch)


def _prepare(
    job: Job, launch: Launch, file: str, externs: Externs, profiler: Profiler | None = None
) -> Ready:
    from tirc.backend.inputs import random_arguments
    from tirc.driver.arrays import load_constants

    module = job.parse(file)
    main = module.main(job.compilation.options.func)
    given = given_arguments(launch.inputs, launch.named)
    constants = load_constants(job.compilation.options.constants, given)
    job.verifying.choose({**given, **constants}, dict(launch.sizes), launch.seed)
    if isinstance(main, PrimFunc):
        entry = main
    else:
        from tirc.analysis.graph.folding import as_called
        from tirc.backend.models import as_leaves, signature

        main, given = as_called(module, main), {**given, **constants}
        entry, given = signature(main), as_leaves(main, given)
    machine = Machine(launch.threads, launch.interpret)
    cached = None
    if job.source and not (launch.interpret or launch.no_cache or profiler):
        from tirc.driver.images import Cached, loaded

        cached = Cached(job.source, job.compilation.options, machine)
    image = cached.load() if cached and not job.is_watched else None
    prepared = module if image else job.compilation.prepare(module, machine)
    if job.emits_schedule:
        job.emit(prepared, "-")
        click.get_current_context().exit()
    arguments = random_arguments(module, entry, given, dict(launch.sizes), launch.seed)
    if profiler is not None and not isinstance(main, PrimFunc):
        prepared, arguments = profiler.instrument(prepared, entry, arguments)
    with job.timed("(load)" if launch.interpret else "(generate code)"), _interruptible():
        if image:
            kernel = loaded(image, constants)
        else:
            kernel = job.compilation.load(prepared, machine, externs, constants, cached)
    job.finish()
    if isinstance(main, PrimFunc):
        return Ready(module, entry, kernel, arguments, bool(image))
    return Ready(module, entry, cast("Model", kernel).run, [arguments], bool(image))


@contextmanager
def _interruptible() -> Iterator[None]:
    """Lets Ctrl-C end the process. Python's own handler would wait for native code to return."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@command(
    "tirc run softmax.tir --size rows=4",
    "tirc run blur.tir --interpret --save want.npz",
    "tirc run blur.tir --inputs want.npz --expect want.npz",
    "tirc run offload.tir --lib npu.py --trace-calls",
)
@click.argument("file")
@click.option("--save", metavar="FILE.npz", help="Write every buffer by name, or a graph's out0, out1...")
@click.option("--expect", metavar="FILE.npz", help="Exit with 1 unless the results match these arrays.")
@click.option("--rtol", type=NON_NEGATIVE, help="Relative tolerance of --expect. Default: by type.")
@click.option("--atol", type=NON_NEGATIVE, help="Absolute tolerance of --expect. Default: by type.")
@click.option("--trace-calls", is_flag=True, help="Log each extern call.")
@click.option("--check-calls", is_flag=True, help="Catch an extern that writes outside its access pointers.")
@compiles
@_launches
def run(
    job: Job,
    launch: Launch,
    file: str,
    save: str | None,
    expect: str | None,
    rtol: float | None,
    atol: float | None,
    trace_calls: bool,
    check_calls: bool,
) -> bool:
    """Compile a program and run it once.

    Arguments that are not given get seeded random values. Without --save or --expect, it prints a
    summary of the buffers that the program writes, or of a graph function's results.
    """
    import numpy as np

    from tirc.backend.shim import Externs
    from tirc.driver.arrays import differences, load_arrays, save_arrays

    if expect is None and (rtol, atol) != (None, None):
        click.get_current_context().fail("--rtol and --atol need --expect")
    expected = {} if expect is None else load_arrays(expect)
    externs = Externs(job.libs, trace=stderr.line if trace_calls else None, check=check_calls)
    ready = _prepare(job, launch, file, externs)

    @_interruptible()
    def call() -> tuple[dict[str, Array], object]:
        returned = ready.kernel(*ready.arguments)
        if ready.is_graph:
            return {f"out{at}": np.asarray(result) for at, result in enumerate(returned)}, None
        pairs = zip(ready.entry.params, ready.arguments, strict=True)
        return {param.name: value for param, value in pairs if isinstance(param, Buffer)}, returned

    arrays, returned = externs.isolated(call)
    if save is not None:
        save_arrays(save, arrays)
    if save is None and expect is None:
        _summarise(ready, arrays, returned)
    spans = {buffer.name: buffer.span for buffer in ready.entry.buffers}
    errors = differences(arrays, expected, spans, rtol, atol)
    stderr.report(*errors)
    return bool(errors)


def _summarise(ready: Ready, arrays: dict[str, Array], returned: object) -> None:
    from tirc.report.arrays import show_arrays

    written = (
        arrays.keys() if ready.is_graph else {it.name for it in written_params(ready.module, ready.entry)}
    )
    if written:
        stdout.show(show_arrays({name: array for name, array in arrays.items() if name in written}))
    if returned is not None:
        stdout.line(f"{ready.entry.name} returns {returned}")


@command(
    "tirc bench softmax.tir --size rows=4096 --threads 1 --seconds 0.2",
    "tirc bench residual.tir --size batch=8 --profile --seconds 0.1",
)
@click.argument("file")
@click.option("--seconds", type=NON_NEGATIVE, default=1.0, help="How long to keep calling. Default: 1.")
@click.option("--profile", is_flag=True, help="Give each kernel of a model its time and share of peak.")
@compiles
@_launches
def bench(job: Job, launch: Launch, file: str, seconds: float, profile: bool) -> None:
    """Compile a program and time calls of it.

    Every call gets the same arrays, so they are as warm in the caches as they can be. The best call's
    arithmetic and bytes are set against what this machine is then measured to do at most.
    """
    from tirc.backend.shim import Externs
    from tirc.driver.profile import Profiler
    from tirc.report.tables import duration, show_table

    if profile and launch.interpret:
        click.get_current_context().fail("--profile times native code, so it cannot go with --interpret")
    externs, profiler = Externs(job.libs), Profiler() if profile else None
    job.observers += [profiler.observe] if profiler else []
    ready = _prepare(job, launch, file, externs, profiler)
    timing = externs.isolated(_interruptible()(lambda: measure(ready.kernel, ready.arguments, seconds)))
    times = map(duration, (timing.best, timing.median, timing.worst))
    row = (
        ready.entry.name,
        *times,
        str(timing.calls),
        duration(job.seconds) + " (cached)" * ready.was_cached,
    )
    stdout.show(show_table(("function", "best", "median", "worst", "calls", "compile"), [row], "<>>>>>"))
    threads, target = launch.threads or available_cores(), job.compilation.options.target
    if not launch.interpret:
        _show_rates(ready, timing.best, threads, target)
    if profiler is not None and ready.is_graph:
        from tirc.cli.profile import show_profile

        rows = externs.isolated(_interruptible()(lambda: profiler.measure(ready.kernel, seconds)))
        stdout.line("")
        stdout.show(show_profile(rows, threads, target))


def _show_rates(ready: Ready, seconds: float, threads: int, target: str | None) -> None:
    from tirc.analysis.arithmetic import operations_of
    from tirc.backend.arguments import bind_arguments
    from tirc.driver.peaks import rates
    from tirc.ir.graph import Branch, CallGraph, CallOut, Invoke, bindings
    from tirc.report.tables import show_table

    module, main = ready.module, ready.module.by_name[ready.entry.name]
    arguments = ready.arguments[0] if ready.is_graph else ready.arguments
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
    size = sum(getattr(argument, "nbytes", 0) for argument in arguments)
    rows = [
        (f"G{it.unit}/s", f"{it.achieved / 1e9:.1f}", f"{it.peak / 1e9:.1f}", f"{it.achieved / it.peak:.0%}")
        for it in rates(operations, size, seconds, threads, target)
    ]
    stdout.line("")
    stdout.show(show_table(("rate", "achieved", "peak", "share"), rows, "<>>>"))
