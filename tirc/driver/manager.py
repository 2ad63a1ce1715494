"""The pass manager: applies passes in order, and tells its observers what each one did.

Diffs, dumps and timings are all observers, so they cost nothing unless someone asks for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import NamedTuple

from tirc.errors import TircError
from tirc.ir import Module
from tirc.passes.base import Context, Pass


class Step(NamedTuple):
    """One pass that has run. `after` is `before` if it changed nothing."""

    name: str
    before: Module
    after: Module
    seconds: float
    #: What a diff calls it, if that is more than its name.
    title: str | None = None


Observer = Callable[[Step], None]


class PassManager:
    def __init__(self, context: Context, observers: Sequence[Observer] = ()) -> None:
        self.context = context
        self._observers = observers

    def run(self, module: Module, passes: Iterable[Pass]) -> Module:
        for each in passes:
            module = self.apply(each.name, each, module)
        return module

    def apply(self, name: str, transform: Callable[[Module, Context], Module], module: Module) -> Module:
        """Runs any transformation as one observed step."""
        start = perf_counter()
        try:
            result = transform(module, self.context)
        except TircError:
            raise
        except Exception as bug:
            bug.add_note(f"while running {name}")
            raise
        self.report(Step(name, module, result, perf_counter() - start))
        return result

    def report(self, step: Step) -> None:
        for observe in self._observers:
            observe(step)
