"""What the commands that run a program share: its arguments, and making it ready to call.

NumPy loads only when one of them starts, so help stays quick.
"""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import click

from tirc.cli.common import combine
from tirc.cli.compiling import Job, lowering_options
from tirc.cli.values import INPUT, SIZE
from tirc.driver.compilation import Kernel
from tirc.driver.options import Machine
from tirc.ir import Module, PrimFunc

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
    #: What the compilation gave: `kernel` itself, or the model that it runs.
    loaded: Kernel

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


def launches(function: Callable[..., Any]) -> Callable[..., Any]:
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


def prepare(job: Job, launch: Launch, file: str, externs: Externs, profiler: Profiler | None = None) -> Ready:
    from tirc.backend.inputs import random_arguments
    from tirc.driver.arrays import load_constants

    module = job.parse(file)
    main = module.main(job.compilation.options.func)
    given = given_arguments(launch.inputs, launch.named)
    fixed = load_constants(job.compilation.options.constants, given)
    constants: dict[str, object] = {}
    job.verifying.choose({**given, **fixed}, dict(launch.sizes), launch.seed)
    if isinstance(main, PrimFunc):
        entry = main
    else:
        from tirc.analysis.graph.folding import as_called
        from tirc.backend.models import as_leaves, by_parameter, signature

        main, given = as_called(module, main), {**given, **fixed}
        entry, given, constants = signature(main), as_leaves(main, given), by_parameter(main, fixed)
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
    with job.timed("(load)" if launch.interpret else "(generate code)"), interruptible():
        if image:
            kernel = loaded(image, constants)
        else:
            kernel = job.compilation.load(prepared, machine, externs, constants, cached)
    job.finish()
    if isinstance(main, PrimFunc):
        return Ready(module, entry, kernel, arguments, bool(image), kernel)
    return Ready(module, entry, cast("Model", kernel).run, [arguments], bool(image), kernel)


@contextmanager
def interruptible() -> Iterator[None]:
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
