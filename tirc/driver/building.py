"""From a parsed module to the files of a library. `tirc build` and `tirc.build` both go through here."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, Final, NamedTuple

from tirc.backend.library import names
from tirc.backend.llvm.target import Target
from tirc.driver.compilation import Compilation, reachable
from tirc.driver.files import explaining, replacing
from tirc.driver.options import Machine, OptionError, Options, available_cores
from tirc.errors import TircError
from tirc.ir import Module, PrimFunc
from tirc.ir.rewrite import deep

if TYPE_CHECKING:
    from tirc.backend.library.interface import Interface

SUFFIXES: Final = (".o", ".a", ".so", ".s", ".ll")
#: For a machine whose cores cannot be counted now. The library starts no more threads than it finds cores.
DEFAULT_THREADS: Final = 8


class Request(NamedTuple):
    """What to build. None stands for what follows from `output`, or from the target."""

    output: str
    name: str | None = None
    header: str | None = None
    threads: int | None = None
    constants: Mapping[str, object] | None = None


def build_files(
    compilation: Compilation,
    module: Module,
    request: Request,
    generating: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> dict[str, bytes]:
    """The contents of each file, by its path. What follows the passes is done inside `generating`."""
    from tirc.backend.library import entry, formats, header
    from tirc.backend.llvm import pool, unit

    if compilation.context.device is not None:
        from tirc.driver.gpu import build_ptx

        return build_ptx(compilation, module, request, generating)
    options = compilation.options
    stem, suffix = os.path.splitext(request.output)
    if suffix == ".ptx":
        raise OptionError(f"{request.output} would hold code for a GPU", hint="add --target cuda:sm_90")
    if suffix not in SUFFIXES:
        hint = f"end its name with {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}; for a GPU, with .ptx"
        raise OptionError(f"the name {request.output} does not say what kind of file to build", hint=hint)
    target, name = Target.named(options.target or "host"), _name(request, stem, suffix)
    header_path = request.header or _beside(stem, header.MARK)
    if os.path.realpath(header_path) == os.path.realpath(request.output):
        raise OptionError(f"{request.output} cannot be both the library and its header")
    if suffix == ".so":
        formats.find_linker(target)
    threads = request.threads or (available_cores() if target.name == "host" else DEFAULT_THREADS)

    prepared = compilation.prepare(module, Machine(threads))
    settings = unit.Options(
        target, min(threads, pool.MAX_THREADS), options.strict_float, options.opt, standalone=True
    )
    with generating(), deep:
        library = entry.generate(name, _interface(prepared, options, request.constants or {}), settings)
        return {
            request.output: formats.contents(library, suffix),
            header_path: header.header(library).encode(),
        }


def write_files(files: Mapping[str, bytes]) -> None:
    """None takes the place of an old one until all are written."""
    with ExitStack() as stack:
        for path, data in files.items():
            file = stack.enter_context(replacing(path))
            file.write(data)
            file.flush()


def _interface(prepared: Module, options: Options, constants: Mapping[str, object]) -> Interface:
    """What depends only on constants is computed now, on this machine."""
    from tirc.backend.library.interface import Interface
    from tirc.backend.llvm.model_images import with_constants

    main = prepared.main(options.func)
    module = reachable(prepared, main.name)
    if isinstance(main, PrimFunc):
        return Interface(module, main)
    graph, values = with_constants(module, main, constants, strict_float=options.strict_float)
    return Interface(module, graph, [leaf for own in values.values() for leaf in own])


def _name(request: Request, stem: str, suffix: str) -> str:
    """What the library's symbols start with."""
    if request.name is None:
        base = os.path.basename(stem)
        return names.plain((base.removeprefix("lib") if suffix in (".a", ".so") else base) or base)
    if request.name != (plain := names.plain(request.name)):
        raise OptionError(f"{request.name!r} cannot start the names of C functions", hint=f"try {plain}")
    return request.name


def _beside(stem: str, mark: str) -> str:
    """The path of the header, unless somebody's own is there."""
    if os.path.isfile(path := f"{stem}.h"):
        with explaining("read", path), open(path, errors="replace") as file:
            first_line = file.readline(200)
        if first_line and mark not in first_line:
            hint = "name the header with --header, which replaces any file"
            raise TircError(f"the header would replace {path}, which tirc did not write", hint=hint)
    return path
