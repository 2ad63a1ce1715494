"""Users' own passes: those of installed packages, and those of files named with `--plugin`.

A package lists its passes in the entry-point group "tirc.passes", under their names. The list is read
only when a name is not one of tirc's own, and a pass is imported only when it is asked for.
"""

from __future__ import annotations

import importlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import ModuleType
from typing import TYPE_CHECKING, Final, TypeVar

from tirc.driver.files import explaining
from tirc.driver.gpu_pipelines import gpu_passes
from tirc.driver.graph_pipelines import PASSES, PIPELINES
from tirc.driver.specs import options_of, parse_spec
from tirc.errors import Source, TircError
from tirc.passes.base import Pass

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

GROUP: Final = "tirc.passes"

_T = TypeVar("_T")


class KnownPasses(Mapping[str, type[Pass]]):
    """By name: tirc's own, then those that `files` define, then those of installed packages."""

    def __init__(self, files: Iterable[str] = ()) -> None:
        self._loaded = {**PASSES, **gpu_passes()}
        for file in {os.path.realpath(it): it for it in files}.values():
            for cls in _defined_in(file):
                if cls.name in self._loaded or cls.name in PIPELINES:
                    raise TircError(f"{file} defines {cls.name}, which is taken", hint="give it another name")
                self._loaded[cls.name] = cls

    @cached_property
    def _installed(self) -> dict[str, EntryPoint]:
        from importlib.metadata import entry_points

        return {it.name: it for it in sorted(entry_points(group=GROUP)) if it.name not in PIPELINES}

    def __contains__(self, name: object) -> bool:
        return name in self._loaded or (name not in PIPELINES and name in self._installed)

    def __getitem__(self, name: str) -> type[Pass]:
        if name not in self._loaded:
            point = self._installed[name]
            cls = _checked(_loading(point.value, point.load), point.value)
            if cls.name != name:
                hint = f"give the entry point in {GROUP} the name of its pass"
                raise TircError(f"{point.value} is called {cls.name}, but listed as {name}", hint=hint)
            self._loaded[name] = cls
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter({**self._loaded, **self._installed})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def read_passes(specs: Iterable[str | Pass], files: Iterable[str] = ()) -> list[Pass]:
    """What the specs of `-p` name. A pass stands for itself."""
    known, passes = KnownPasses(files), list[Pass]()
    for spec in specs:
        if isinstance(spec, str):
            passes += parse_spec(Source("-p", spec), known, PIPELINES)
        elif isinstance(spec, Pass):
            _checked(type(spec), type(spec).__name__)
            passes.append(spec)
        else:
            raise TircError(f"{spec!r} is not a pass", hint="give an instance of a Pass, or a spec as text")
    return passes


def _defined_in(file: str) -> Sequence[type[Pass]]:
    with explaining("read", file), open(file, "rb") as stream:
        text = stream.read()
    module = ModuleType(f"tirc_plugin_{abs(hash(os.path.abspath(file))):x}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # where dataclasses and `tirc passes` look for it
    _loading(file, lambda: exec(compile(text, file, "exec", dont_inherit=True), vars(module)))
    classes = [
        _checked(it, file)
        for it in dict.fromkeys(it for it in vars(module).values() if isinstance(it, type))
        if issubclass(it, Pass) and it.__module__ == module.__name__ and "name" in vars(it)
    ]
    if not classes:
        raise TircError(f"{file} defines no pass", hint="derive a class from tirc.Pass, and give it a name")
    return classes


def _loading(what: str, load: Callable[[], _T]) -> _T:
    try:
        return load()
    except (Exception, SystemExit) as error:
        from tirc.backend.shim.libraries import describe, raised_at

        if error.__traceback__ and error.__traceback__.tb_next:
            error.__traceback__ = error.__traceback__.tb_next  # past `load`, to the user's own code
        notes = [it for it in raised_at(error) if it.span and it.span.source.name != importlib.__file__]
        raise TircError(f"cannot load {what}: {describe(error)}", notes=notes) from None


def _checked(cls: object, origin: str) -> type[Pass]:
    if not (isinstance(cls, type) and issubclass(cls, Pass)):
        raise TircError(f"{origin} is not a pass", hint="name a class that derives from tirc.Pass")
    if not re.fullmatch(r"[\w.-]+", str(getattr(cls, "name", ""))):
        hint = 'give it one of letters, digits and hyphens, as in name = "my-pass"'
        raise TircError(f"the pass {cls.__name__} has no name that a pipeline can use", hint=hint)
    if cls.run is Pass.run and cls.run_module is Pass.run_module:
        hint = "define run(self, func, context), or run_module(self, module, context)"
        raise TircError(f"the pass {cls.name} has nothing to run", hint=hint)
    for option in _loading(origin, lambda: options_of(cls)):
        if option.kind not in (bool, int, float, str):
            hint = "use bool, int, float, str or a Literal of strings, alone, optional or in a tuple"
            raise TircError(
                f"the option {option.key} of {cls.name} has a type that cannot be typed in", hint=hint
            )
    return cls
