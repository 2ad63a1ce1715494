"""Compiled programs as data: keeping them in the user's cache, and loading them into a process.

An image is found by all that decides its code: the program, the options, tirc's own source, LLVM and the
CPU. A hit needs no parser, no pass and no code generator, so this module imports none of them.
"""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache as remembered
from hashlib import sha256
from io import BytesIO
from itertools import chain
from typing import TYPE_CHECKING, Any, Final, TypeAlias

from tirc import cache
from tirc.backend.llvm.loader import LLVM_VERSIONS, Image, load
from tirc.backend.llvm.target import Target
from tirc.driver.options import Constants, Machine, Options, available_cores
from tirc.errors import Source
from tirc.ir import Module

if TYPE_CHECKING:
    from tirc.backend.llvm.graphs import ModelImage

AnyImage: TypeAlias = "Image | ModelImage"

_SOURCE_FILES: Final = (".py", ".lark", ".tir")


def loaded(image: AnyImage, constants: Mapping[str, object] | None) -> Callable[..., Any]:
    if isinstance(image, Image):
        return load(image)
    from tirc.backend.llvm.graphs import NativeModel

    return NativeModel(image, constants)


class Cached:
    """The place in the cache for the native code of one compilation."""

    def __init__(self, program: Source | Module, options: Options, machine: Machine) -> None:
        own = [program] if isinstance(program, Source) else _sources_of(program)
        #: The texts that errors at run time point into. They are in the key, and their names are not.
        self._sources = [it for it in (*own, options.schedule, *options.intrin) if it is not None]
        host = Target.host()
        facts = (
            (sys.version_info[:2], LLVM_VERSIONS),
            (host.triple, host.cpu, sorted(host.features), host.caches),
            (_plain(options), machine._replace(threads=machine.threads or available_cores())),
            (_plain(tuple(own)), str(program) if isinstance(program, Module) else None),
        )
        self._key = sha256(_own_code() + ascii(facts).encode()).digest()

    def load(self) -> AnyImage | None:
        if (data := cache.load("code", self._key)) is None:
            return None
        try:
            image: AnyImage = _Reader(data, self._sources).load()
        except Exception:  # damage that the checksum let through can raise anything
            return None
        return image

    def store(self, image: AnyImage) -> None:
        """Code that calls an extern kernel holds addresses of this process, so it is not kept.

        Nor is any code, once tirc has been changed under this process: it may be the work of either version.
        """
        if image.calls_externs or any(map(cache.changed_in_this_run, _own_files())):
            return
        data = BytesIO()
        with suppress(RecursionError):
            _Writer(data, self._sources).dump(image)
            cache.store("code", self._key, data.getvalue())


def _sources_of(module: Module) -> list[Source]:
    """Its functions may come from several texts."""
    spans = (it.span for it in (module, *module.by_name.values()))
    return list(dict.fromkeys(span.source for span in spans if span is not None))


def _plain(option: object) -> object:
    """An option as nested built-in values, whose text is the same in every process."""
    if isinstance(option, Source):
        return option.text
    if isinstance(option, Constants):
        return sorted(map(str, option.types)) or None
    return tuple(map(_plain, option)) if isinstance(option, tuple) else option


@remembered
def _own_files() -> list[str]:
    """tirc's source, with its intrinsics. In a checkout, the grammar lies beside the package."""
    package = os.path.dirname(cache.__file__)
    folders = chain(os.walk(package), os.walk(os.path.join(package, os.pardir, "grammar")))
    return sorted(
        f"{folder}/{it}" for folder, _, names in folders for it in names if it.endswith(_SOURCE_FILES)
    )


@remembered
def _own_code() -> bytes:
    digest = sha256()
    for path in _own_files():
        with suppress(OSError), open(path, "rb", buffering=0) as file:  # an editor's lock is a broken link
            digest.update(file.read() + b"\0")
    return digest.digest()


class _Writer(pickle.Pickler):
    """A source is written as its number, so that an entry serves the same text under any name."""

    def __init__(self, file: BytesIO, sources: list[Source]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._numbers = {source: at for at, source in enumerate(sources)}

    def persistent_id(self, obj: object) -> int | None:
        return self._numbers.get(obj) if isinstance(obj, Source) else None


class _Reader(pickle.Unpickler):
    """It reads only what `cache` finds to be the user's own, which is trusted as the code in it is."""

    def __init__(self, data: bytes, sources: list[Source]) -> None:
        super().__init__(BytesIO(data))
        self._sources = sources

    def persistent_load(self, pid: int) -> Source:
        return self._sources[pid]
