"""The options of every command that compiles, and the diffs, dumps and timings that they ask for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import wraps
from time import perf_counter
from typing import Any, NamedTuple

import click

from tirc import progress, syntax
from tirc.cli.common import Decorator, combine, read, write
from tirc.cli.streams import stderr
from tirc.cli.values import CAPACITY
from tirc.cli.verifying import Verifying
from tirc.driver.compilation import Compilation
from tirc.driver.files import explaining, write_text
from tirc.driver.manager import Observer, Step
from tirc.driver.options import Constants, Options
from tirc.errors import Source
from tirc.ir import Module


class Shown(NamedTuple):
    """What the user wants to see of a compilation, besides its result."""

    diff: bool = False
    dump_dir: str | None = None
    time_passes: bool = False
    remarks: bool = False
    emit_schedule: bool = False
    verify_each: bool = False


class Job:
    """The compilation of one file, as the command line shows it."""

    def __init__(self, options: Options, shown: Shown, libs: Sequence[str] = ()) -> None:
        self.libs = libs
        self.verifying = Verifying(options, libs)
        #: A command may add its own, before it compiles.
        self.observers: list[Observer] = [self._observe, *[self.verifying] * shown.verify_each]
        self.compilation = Compilation(options, self.observers)
        self.source: Source | None = None
        self._shown = shown
        self._timings: list[tuple[str, float]] = []
        self._text = ""  # of the module after the last step; kept only for diffs and dumps
        self._print: Callable[[Module], str] = str
        self._dumps = 0

    def parse(self, file: str) -> Module:
        source = self.source = read(file)
        with self.timed("(parse)"):
            module = self.compilation.select(syntax.parse(source))
        if self._shown.dump_dir is not None:
            _clear_dumps(self._shown.dump_dir)
        if self._shown.diff or self._shown.dump_dir is not None:
            from tirc.ir.reprint import Reprinter

            self._print = Reprinter().text
            self._text = self._print(module)
            self._dump("input")
        return module

    def emit(self, module: Module, output: str) -> None:
        with self.timed("(print)"):
            text = self.compilation.schedule_text() if self.emits_schedule else str(module)
        self.finish()
        write(text, output)

    def finish(self) -> None:
        """Shows what was gathered along the way."""
        if self._shown.remarks:
            stderr.report(*self.compilation.context.remarks)
        if self._shown.time_passes:
            from tirc.report.tables import show_timings

            stderr.show(show_timings(self._timings))

    @property
    def emits_schedule(self) -> bool:
        return self._shown.emit_schedule

    @property
    def is_watched(self) -> bool:
        """Whether the passes must run, even if their result is known."""
        return any(self._shown) or len(self.observers) > 1

    @property
    def seconds(self) -> float:
        return sum(seconds for _, seconds in self._timings)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        start = perf_counter()
        with progress.busy():
            progress.stage(name.strip("()"))
            yield
        self._timings.append((name, perf_counter() - start))

    def _observe(self, step: Step) -> None:
        self._timings.append((step.name, step.seconds))
        if self._text and step.after is not step.before:
            old, self._text = self._text, self._print(step.after)
            if self._shown.diff:
                stderr.show_diff(old, self._text, f"before {step.name}", f"after {step.title or step.name}")
        self._dump(step.name)

    def _dump(self, name: str) -> None:
        if self._shown.dump_dir is not None:
            write_text(os.path.join(self._shown.dump_dir, f"{self._dumps:03}-{name}.dump.tir"), self._text)
            self._dumps += 1


def _progress_line() -> progress.Watcher | None:
    if not stderr.is_terminal:
        return None
    from tirc.driver.progress_line import on_terminal

    return on_terminal()


def _clear_dumps(folder: str) -> None:
    """Makes `folder`, without the dumps of an earlier run: they would pass for steps of this one."""
    with explaining("write dumps to", folder):
        if not os.path.exists(folder):
            os.makedirs(folder, exist_ok=True)
        for name in os.listdir(folder):
            if re.fullmatch(r"[0-9]{3,}-.*\.dump\.tir", name):
                with suppress(FileNotFoundError):  # another process may be clearing it too
                    os.unlink(os.path.join(folder, name))


def _read_constants(context: click.Context, option: click.Parameter, file: str | None) -> Constants | None:
    if file is None:
        return None
    from tirc.driver.constants import read_constants

    return read_constants(file)


constants_option = click.option(
    "--constants",
    metavar="FILE.npz",
    callback=_read_constants,
    help="A graph's weights, by parameter name. What depends only on them is computed once.",
)
func_option = click.option("--func", metavar="NAME", help="Take only this function and those that it calls.")
schedule_option = click.option(
    "-s",
    "--schedule",
    metavar="FILE",
    callback=lambda context, option, file: None if file is None else read(file),
    help="Apply the steps of this .sched file first.",
)
intrin_option = click.option(
    "--intrin",
    metavar="FILE",
    multiple=True,
    callback=lambda context, option, files: tuple(map(read, files)),
    help="Intrinsics for tensorize. May be repeated.",
)
remarks_option = click.option("--remarks", is_flag=True, help="Say what was not done, and why.")
capacity_option = click.option(
    "--capacity", type=CAPACITY, multiple=True, help="What a scope can hold. May be repeated."
)
unchecked_option = click.option(
    "--unchecked", is_flag=True, help="Drop the run-time checks of unproved accesses."
)
output_option = click.option(
    "-o", "--output", metavar="FILE", default="-", help="Write here, and only on success."
)
plugin_option = click.option(
    "--plugin", "plugins", metavar="FILE.py", multiple=True, help="Passes of your own. May be repeated."
)


def passes_option(*, required: bool) -> Decorator:
    return click.option(
        "-p",
        "--passes",
        "specs",
        metavar="SPEC",
        multiple=True,
        required=required,
        help="Passes and pipelines, as in 'a,b{option=1}'. May be repeated.",
    )


def lowering_options(level: int) -> Decorator:
    return combine(
        click.option(
            "-O",
            "opt",
            type=click.IntRange(0, 2),
            default=level,
            metavar="LEVEL",
            help=f"0 only lowers; 1 optimises; 2 also schedules loops. Default: {level}.",
        ),
        unchecked_option,
    )


def compiles(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command the shared options, and passes it a `Job` in their place."""

    @wraps(function)
    def with_job(**values: Any) -> Any:
        options = Options(**{name: values.pop(name) for name in Options._fields if name in values})
        shown = Shown(**{name: values.pop(name) for name in Shown._fields})
        with progress.watched_by(None if shown.diff else _progress_line()):
            return function(Job(options, shown, values.pop("libs")), **values)

    return combine(
        schedule_option,
        intrin_option,
        click.option("--lib", "libs", metavar="FILE", multiple=True, help="Extern kernels: .so, .c or .py."),
        click.option("--simulate", is_flag=True, help="Run intrinsics' descriptions, not their kernels."),
        func_option,
        constants_option,
        click.option(
            "--strict-float", is_flag=True, help="Never reorder a reduction or fuse its multiply-adds."
        ),
        click.option("--target", metavar="TARGET", help="A CPU, or cuda. Default: host; for text, avx2."),
        click.option("--emit-schedule", is_flag=True, help="Only print the steps taken, as a .sched file."),
        click.option("--diff", is_flag=True, help="Show what each pass changed."),
        click.option("--dump-dir", metavar="DIR", help="Write the program here after each pass."),
        click.option("--stop-after", metavar="PASS", help="Stop after this pass; PASS:2 is its second run."),
        click.option("--verify-each", is_flag=True, help="Test every pass and step against its input."),
        click.option("--time-passes", is_flag=True, help="Show how long each pass took."),
        remarks_option,
    )(with_job)
