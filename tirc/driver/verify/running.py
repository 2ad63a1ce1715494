"""Running one side of a comparison on a trial. Native code that may crash runs in a child process."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Final, NamedTuple, cast

import numpy as np

from tirc.backend.numbers import Array
from tirc.backend.shim import Externs
from tirc.backend.shim.isolation import Counters, run_isolated
from tirc.driver.compilation import Compilation, Kernel, reachable
from tirc.driver.manager import Observer
from tirc.driver.options import Machine, Options, available_cores
from tirc.driver.verify.instrument import ENDLESS, in_order, poisoned, with_fuel
from tirc.driver.verify.interleave import interleaved
from tirc.driver.verify.trials import Trial, signature_of
from tirc.driver.verify.work import work
from tirc.errors import Diagnostic, TircError
from tirc.ir import Buffer, Module, PrimFunc, While
from tirc.ir.walk import statements
from tirc.passes.base import Pass
from tirc.passes.gpu.form import is_kernel

if TYPE_CHECKING:
    from tirc.backend.models import Model

#: What a kernel's own result is called among its arrays.
RETURNED: Final = "the result"
#: The second program may take this many times the rounds that the first may, in one `while` loop.
_LEEWAY: Final = 16
_BRIEF: Final = 100_000_000  # stores
#: In stores. A longer run is worth speeding up.
_PLAIN: Final = 10_000_000


class Engine(Enum):
    """A value is the number of rounds that a `while` loop gets."""

    INTERPRETER = 1 << 13
    NATIVE = 1 << 22


class CannotRun(TircError):
    """No input would help: an extern kernel is missing, say."""


class Outcome(NamedTuple):
    """Every array argument after a run, by its position, and then the results; or the error."""

    arrays: dict[int | str, Array]
    error: Diagnostic | None = None

    @property
    def is_endless(self) -> bool:
        return self.error is not None and self.error.message.endswith(ENDLESS)


class Written:
    """A program as it is written: in the interpreter, or at -O0 in order and with strict floats."""

    #: Whether a child process can run it. A child cannot use its parent's GPU.
    may_fork = True

    def __init__(self, module: Module) -> None:
        self.module = module
        self._kernels: dict[tuple[str, Engine, bool, bool], Kernel] = {}
        self._work: dict[object, int] = {}

    def run(self, entry: str, trial: Trial, engine: Engine, externs: Externs, *, lenient: bool) -> Outcome:
        """`lenient` gives its `while` loops more rounds."""
        is_long = engine is Engine.NATIVE and self.work(entry, trial) > _PLAIN
        key = entry, engine, lenient and self._has_while, is_long
        if key not in self._kernels:
            try:
                rounds = engine.value * _LEEWAY**lenient
                self._kernels[key] = self._load(entry, engine, externs, rounds, is_long)
            except TircError as error:
                _, message, span, notes, hint = error.diagnostic
                raise CannotRun(message, span, notes=notes, hint=hint) from None
        kernel, func = self._kernels[key], signature_of(self.module, entry)
        is_graph = not isinstance(self.module.by_name[entry], PrimFunc)
        originals: dict[int | str, Array] = {
            at: np.asarray(it) for at, it in enumerate(trial.values) if isinstance(func.params[at], Buffer)
        }

        def changes() -> dict[int | str, Array]:
            args = trial.arguments(self.module, func)
            results: dict[int | str, Array] = {}
            if is_graph:
                results |= {
                    f"out{at}": np.asarray(it) for at, it in enumerate(cast("Model", kernel).run(args))
                }
            elif (returned := kernel(*args)) is not None and func.returns.kind != "handle":
                results[RETURNED] = np.asarray(returned)
            for at, arg in enumerate(args):
                if at in originals and np.asarray(arg).tobytes() != originals[at].tobytes():
                    results[at] = np.asarray(arg).reshape(originals[at].shape)
            return results

        try:
            is_apart = engine is Engine.NATIVE and self._needs_child(entry, trial)
            changed = run_isolated(changes, Counters()) if is_apart else externs.isolated(changes)
            return Outcome(originals | changed)
        except TircError as error:
            return Outcome({}, error.diagnostic)

    @cached_property
    def _has_while(self) -> bool:
        return any(isinstance(it, While) for func in self.module.functions for it in statements(func.body))

    @cached_property
    def _is_confined(self) -> bool:
        return all(func.is_confined for func in self.module.functions)

    def work(self, entry: str, trial: Trial) -> int:
        key = entry, tuple(trial.sizes.items())
        if key not in self._work:
            self._work[key] = work(self.module, entry, trial.sizes)
        return self._work[key]

    def _needs_child(self, entry: str, trial: Trial) -> bool:
        """Whether its native code may crash, or run for so long that Ctrl-C would be missed."""
        return self.work(entry, trial) > _BRIEF or not self._is_confined

    def _load(self, entry: str, engine: Engine, externs: Externs, rounds: int, is_long: bool) -> Kernel:
        options, module = Options(entry, opt=0, strict_float=True), reachable(self.module, entry)
        machine = Machine(1, engine is Engine.INTERPRETER, vectorize=is_long)
        if engine is Engine.NATIVE:
            module = interleaved(in_order(module)) if is_long else in_order(module)
            module = poisoned(Compilation(options).prepare(module, machine))
        elif not self._has_while and any(
            is_kernel(it) for func in module.functions for it in statements(func.body)
        ):
            options = options._replace(target="cuda")  # whose interpreter finds races between threads
        return Compilation(options).load(with_fuel(module, rounds), machine, externs)


class Compiled(Written):
    """A program as `tirc run` compiles it. A refusal is raised here."""

    def __init__(
        self,
        module: Module,
        options: Options,
        threads: int | None = None,
        *,
        interpret: bool = False,
        observers: Sequence[Observer] = (),
    ) -> None:
        self._machine = Machine(threads or max(available_cores(), 2), interpret)  # or no race could show
        self.compilation = Compilation(options, observers)
        self.may_fork = self.compilation.context.device is None
        super().__init__(self.compilation.prepare(self.compilation.select(module), self._machine))

    @classmethod
    def by(
        cls, compilation: Compilation, module: Module, machine: Machine, passes: Sequence[Pass]
    ) -> Compiled:
        """With the options and the observers of `compilation`, which applies `passes` first."""
        options = compilation.options
        if passes:
            module = compilation.transform(module, passes)
            options = options._replace(schedule=None, stop_after=None)
        compiled = cls(
            module, options, machine.threads, interpret=machine.interpret, observers=compilation.observers
        )
        compilation.context.remarks += compiled.compilation.context.remarks
        return compiled

    def run(self, entry: str, trial: Trial, engine: Engine, externs: Externs, *, lenient: bool) -> Outcome:
        return super().run(entry, trial, Engine.NATIVE, externs, lenient=lenient)

    def _needs_child(self, entry: str, trial: Trial) -> bool:
        return self.may_fork

    def _load(self, entry: str, engine: Engine, externs: Externs, rounds: int, is_long: bool) -> Kernel:
        module = reachable(self.module, entry)
        if self.compilation.context.device is None:  # a GPU's host code may store nothing
            module = with_fuel(module if self._machine.interpret else poisoned(module), rounds)
        return Compilation(self.compilation.options._replace(func=entry)).load(module, self._machine, externs)
