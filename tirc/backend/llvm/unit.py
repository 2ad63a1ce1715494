"""What the functions of one LLVM module share while they are generated."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import count
from typing import Final

from tirc.analysis.timeline import timelines_of
from tirc.backend.llvm import emit, machine, pool
from tirc.backend.llvm.arena import Need
from tirc.backend.llvm.emit import Symbol
from tirc.backend.llvm.mathlib import Abilities, Math
from tirc.backend.llvm.operators import Operators
from tirc.backend.llvm.target import Target
from tirc.backend.llvm.workspace import Shelves
from tirc.backend.shim import Externs, Site
from tirc.errors import Diagnostic
from tirc.ir import Call, Expr, For, LoopKind, Module, PrimFunc

#: For each buffer parameter, a number that it shares with those it may overlap; None if that is unknown.
Overlaps = tuple[int | None, ...]


def is_parallel(loop: For) -> bool:
    """Whether the iterations of a lowered loop may be shared among threads."""
    return loop.kind is LoopKind.PARALLEL or (loop.thread or "").startswith("blockIdx")


@dataclass(frozen=True)
class Options:
    target: Target
    threads: int = 1
    strict_float: bool = False
    opt: int = 2
    #: Without it, extern kernels stay undefined symbols for a linker.
    externs: Externs | None = None
    #: Whether temporaries lie in the caller's arena, and the module holds a thread pool of its own.
    standalone: bool = False
    #: Whether LLVM may vectorize loops even where `opt` is 0.
    vectorize: bool = False


class Unit:
    def __init__(self, source: Module, options: Options, module: emit.Module | None = None) -> None:
        """`module` is for a target that `machine` does not know."""
        target = options.target
        self.source: Final = source
        self.timeline: Final = timelines_of(source)
        self.options: Final = options
        self.module: Final = module or machine.new_module(target)
        self.math: Final = Math(Abilities.of(target.triple, machine.feature_string(target)))
        self.operators: Final = Operators(self.math)
        self.shelves: Final = Shelves(self.module, options.threads)
        #: Each function, compiled once for each way in which its arguments overlap.
        self.functions: Final[dict[tuple[PrimFunc, Overlaps], Symbol]] = {}
        #: How much of the arena each finished function takes, if the code is standalone.
        self.needs: Final[dict[Symbol, Need]] = {}
        #: The extern calls, whose addresses are in the code.
        self.sites: Final[list[Site]] = []
        #: The extern calls that are left to a linker, with what each pointer argument stands for.
        self.undefined: Final[list[tuple[Call, list[Expr]]]] = []
        self._statuses: dict[Diagnostic | Site, int] = {}
        self._numbers = count()

    def unique(self, stem: str) -> str:
        return f"tirc.{stem}.{next(self._numbers)}"

    def parallel_for(self) -> Symbol:
        if self.options.standalone:
            return pool.include(self.module, self.options.target.triple)
        return pool.declare(self.module)

    def new_tag(self) -> str:
        """Marks the accesses to a storage that no other tagged storage overlaps."""
        metadata = self.module.metadata
        root = metadata('!"tirc"')
        storage = metadata(f'!"{self.unique("storage")}", {root}, i64 0')
        return "!tbaa " + metadata(f"{storage}, {storage}, i64 0")

    def status(self, failure: Diagnostic | Site) -> int:
        """The number, from 1 up, that the code returns to report `failure`."""
        return self._statuses.setdefault(failure, len(self._statuses) + 1)

    @property
    def failures(self) -> tuple[Diagnostic | Site, ...]:
        """What each status means, from 1 up."""
        return tuple(self._statuses)
