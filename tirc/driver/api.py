"""The Python interface. `tirc` exports these names, and docs/python.md describes them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from tirc import progress, syntax
from tirc.driver.options import Machine, OptionError, Options
from tirc.errors import Source, TircError
from tirc.ir import Module

if TYPE_CHECKING:
    from contextlib import AbstractContextManager
    from pathlib import Path

    from tirc.backend.shim import Libs
    from tirc.driver.compilation import Compilation, Kernel
    from tirc.driver.verify import Verdict
    from tirc.passes.base import Pass

#: A file's path, or its text.
Text: TypeAlias = os.PathLike[str] | str
#: A file's path, a program's text, or a parsed module.
Program: TypeAlias = Text | Module


def parse(source: Program) -> Module:
    """Reads TensorIR text, or the file at a `Path`. `str(module)` is its canonical text."""
    return _parsed(_read_program(source))


def _parsed(program: Source | Module) -> Module:
    return program if isinstance(program, Module) else syntax.parse(program)


def _read_program(source: Program) -> Source | Module:
    if isinstance(source, Module):
        return source
    hint = "give text, a Path or a tirc.Module; for a TVM object, give its .script()"
    return _read(source, "a program", "<text>", hint)


def lower(
    source: Program,
    *,
    schedule: Text | None = None,
    intrin: Text | Sequence[Text] = (),
    simulate: bool = False,
    func: str | None = None,
    opt: int = 1,
    constants: Iterable[str] | None = None,
    target: str | None = None,
    strict_float: bool = False,
    unchecked: bool = False,
) -> Module:
    """Checks a program and lowers it to flat loops, as `tirc lower` does.

    Of `constants`, only the names matter.
    """
    options = Options(func, opt, strict_float, unchecked, target=target, simulate=simulate)
    compilation = _start(options, schedule, intrin, constants)
    return compilation.lower(compilation.select(parse(source)))


def compile(
    source: Program,
    *,
    schedule: Text | None = None,
    intrin: Text | Sequence[Text] = (),
    simulate: bool = False,
    func: str | None = None,
    opt: int = 2,
    threads: int | None = None,
    libs: Libs | None = None,
    constants: Mapping[str, object] | None = None,
    target: str | None = None,
    strict_float: bool = False,
    unchecked: bool = False,
    interpret: bool = False,
    cache: bool = True,
) -> Kernel:
    """Compiles a program's entry function. Call the result with its arguments, in parameter order.

    A kernel writes its arrays in place. A graph function returns a new array, or a tuple.

    schedule      steps to apply first: the Path of a .sched file, or its text
    intrin        intrinsics that the schedule names: the Path of a .tir file, its text, or a list of those
    simulate      run the intrinsics' descriptions in place of their implementations
    func          the entry; by default `main`, or the only public function
    opt           0 only lowers; 1 optimises loops as they are written; 2 also schedules them
    threads       for parallel loops; by default, one for each core
    libs          extern kernels: paths of .so, .c or .py files, or a dict of callables
    constants     arrays for parameters of a graph function, by name: copied, and left out of the call
    target        a CPU to generate code for, or "cuda" for the GPU; by default, the host's CPU
    strict_float  never reorder a reduction or fuse its multiply-adds
    unchecked     drop the run-time checks of accesses that were not proved in bounds
    interpret     run the program as written in the interpreter, and generate no code
    cache         look for the compiled code in the user's cache folder, and keep it there
    """
    _check(threads, constants=constants)
    options = Options(func, opt, strict_float, unchecked, target=target, simulate=simulate)
    options = _completed(options, schedule, intrin, constants)
    program, machine, cached = _read_program(source), Machine(threads, interpret), None
    if cache and not interpret:
        from tirc.driver.images import Cached, loaded

        cached = Cached(program, options, machine)
        if not libs and (image := cached.load()):
            return loaded(image, constants)
    from tirc.backend.shim import Externs
    from tirc.driver.compilation import Compilation

    compilation = Compilation(options)
    with _showing_progress():
        prepared = compilation.prepare(compilation.select(_parsed(program)), machine)
        return compilation.load(prepared, machine, Externs(libs), constants, cached)


def build(
    source: Program,
    output: os.PathLike[str] | str,
    *,
    name: str | None = None,
    header: os.PathLike[str] | str | None = None,
    schedule: Text | None = None,
    intrin: Text | Sequence[Text] = (),
    simulate: bool = False,
    func: str | None = None,
    opt: int = 2,
    threads: int | None = None,
    constants: Mapping[str, object] | None = None,
    target: str | None = None,
    strict_float: bool = False,
    unchecked: bool = False,
) -> list[Path]:
    """Writes a library and its C header, as `tirc build` does, and gives their paths.

    output     its suffix says what to write: .o, .a, .so, .s or .ll
    name       what the C names start with; by default, the output's name
    header     by default, beside the output
    threads    at most this many; with 1, the library needs no C library
    constants  arrays for parameters of a graph function, by name: the library holds them

    The others are those of `compile`.
    """
    from pathlib import Path

    from tirc.driver.building import Request, build_files, write_files

    _check(threads, constants=constants)
    options = Options(func, opt, strict_float, unchecked, target=target, simulate=simulate)
    compilation = _start(options, schedule, intrin, constants)
    request = Request(
        os.fspath(output), name, None if header is None else os.fspath(header), threads, constants
    )
    with _showing_progress():
        files = build_files(compilation, compilation.select(parse(source)), request, progress.busy)
    write_files(files)
    return list(map(Path, files))


def opt(
    source: Program,
    *passes: Pass | str,
    func: str | None = None,
    strict_float: bool = False,
    verify_each: bool = False,
    libs: Libs | None = None,
) -> Module:
    """Checks a program and applies passes, as `tirc opt` does. Each is a `Pass`, or a spec as `-p` takes it.

    With `verify_each`, the first pass that changes the results raises TircError, and a program that cannot
    run gives a warning. `libs` are its extern kernels.
    """
    from tirc.driver.compilation import Compilation
    from tirc.driver.plugins import read_passes

    options, observers = Options(func, strict_float=strict_float), []
    if verify_each:
        from warnings import warn

        from tirc.backend.shim import Externs
        from tirc.driver.verify import EachStep, Settings

        settings = Settings(externs=Externs(libs)).under(options)
        observers.append(EachStep(settings, lambda remark: warn(str(remark), stacklevel=1)))
    compilation = Compilation(options, observers)
    return compilation.transform(compilation.select(parse(source)), read_passes(passes))


def verify(
    source: Program,
    other: Program | None = None,
    *,
    passes: Sequence[Pass | str] | str = (),
    inputs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
    trials: int | None = None,
    schedule: Text | None = None,
    intrin: Text | Sequence[Text] = (),
    simulate: bool = False,
    func: str | None = None,
    opt: int = 2,
    threads: int | None = None,
    libs: Libs | None = None,
    constants: Mapping[str, Any] | None = None,
    target: str | None = None,
    strict_float: bool = False,
) -> Verdict:
    """Tests that `other`, or else its own compiled code, gives the results of `source`.

    The verdict is true if no trial showed a difference, and its text says what was found.

    passes         to apply to the second program first
    inputs, sizes  arguments and symbolic sizes that every trial takes, by name
    seed, trials   for the other arguments: which values, and how many sets of them

    The others are those of `compile`.
    """
    from tirc.backend.shim import Externs
    from tirc.driver.plugins import read_passes
    from tirc.driver.verify import Settings, verified

    _check(threads, constants=constants, inputs=inputs, sizes=sizes)
    if trials is not None and not (isinstance(trials, int) and trials >= 1):
        raise OptionError(f"trials cannot be {trials!r}", hint="give 1 or more, or None")
    options = Options(func, opt, strict_float, target=target, simulate=simulate)
    compilation = _start(options, schedule, intrin, constants)
    given = {**(inputs or {}), **(constants or {})}
    settings = Settings(None, seed, trials, given, sizes or {}, Externs(libs)).under(compilation.options)
    first, second = compilation.select(parse(source)), None if other is None else parse(other)
    steps = read_passes([passes] if isinstance(passes, str) else passes)
    return verified(compilation, first, second, steps, settings, Machine(threads))


def _showing_progress() -> AbstractContextManager[None]:
    from tirc.driver.progress_line import on_terminal

    return progress.watched_by(on_terminal())


def _check(threads: object, **by_name: object) -> None:
    if threads is not None and not (isinstance(threads, int) and threads >= 1):
        raise OptionError(f"threads cannot be {threads!r}", hint="give 1 or more, or None for every core")
    for keyword, given in by_name.items():
        if not isinstance(given, Mapping | None):
            example = '{"n": 8}' if keyword == "sizes" else "numpy.load(path)"
            hint = f"give a mapping from names to values, such as {example}"
            raise TircError(f"{keyword} cannot be a {type(given).__name__}", hint=hint)


def _start(
    options: Options,
    schedule: Text | None,
    intrin: Text | Sequence[Text] | None,
    constants: Iterable[str] | None = None,
) -> Compilation:
    from tirc.driver.compilation import Compilation

    return Compilation(_completed(options, schedule, intrin, constants))


def _completed(
    options: Options,
    schedule: Text | None,
    intrin: Text | Sequence[Text] | None,
    constants: Iterable[str] | None,
) -> Options:
    if options.opt not in (0, 1, 2):
        raise OptionError(f"opt cannot be {options.opt!r}", hint="give 0, 1 or 2")
    for keyword, name, example in (("func", options.func, "main"), ("target", options.target, "avx2")):
        if not isinstance(name, str | None):
            hint = f'give a name, such as "{example}"'
            raise OptionError(f"{keyword} cannot be a {type(name).__name__}", hint=hint)
    if constants is not None:
        from tirc.driver.constants import named

        options = options._replace(constants=named(constants))
    files = intrin if isinstance(intrin, list | tuple) else [] if intrin is None else [intrin]
    options = options._replace(intrin=tuple(map(_read_intrinsics, files)))
    return options._replace(schedule=None if schedule is None else _read_schedule(schedule))


def _read_intrinsics(file: object) -> Source:
    return _read(file, "intrinsics", "<intrin>", "give text or a Path")


def _read_schedule(schedule: Text) -> Source:
    hint = "give text or a Path; for a TVM schedule, give str(sch.trace)"
    return _read(schedule, "a schedule", "<schedule>", hint)


def _read(given: object, what: str, name: str, hint: str) -> Source:
    """The file at a path, or a string as the text itself, which diagnostics then call `name`."""
    if isinstance(given, os.PathLike):
        return syntax.read_source(os.fspath(given))
    if not isinstance(given, str):
        raise TircError(f"cannot read {what} from a {type(given).__name__}", hint=hint)
    if re.fullmatch(r"[^#\n]*\.(tir|sched|py)", given):
        raise TircError(f"a string is the text of {what}, not a file's name", hint=f"pass Path({given!r})")
    return syntax.as_source(given, name)
