"""The pass manager: applies passes in order, and tells its observers what each one did.

Diffs, dumps and timings are all observers, so they cost nothing unless someone asks for them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from time import perf_counter
from typing import NamedTuple

from tirc.errors import Span, TircError
from tirc.ir import Module, PrimFunc
from tirc.passes.base import Context, Pass


class Step(NamedTuple):
    """One pass that has run. `after` is `before` if it changed nothing."""

    name: str
    before: Module
    after: Module
    seconds: float
    #: What a diff calls it, if that is more than its name.
    title: str | None = None
    #: Its line, if it is a step of a schedule.
    span: Span | None = None


Observer = Callable[[Step], None]
Transform = Callable[[Module, Context], Module]


class Failure(NamedTuple):
    """The transformation in which a bug arose, and what it was given."""

    transform: Transform
    module: Module


def failure_of(bug: Exception) -> Failure | None:
    return vars(bug).get("failure")


class PassManager:
    def __init__(self, context: Context, observers: Sequence[Observer] = ()) -> None:
        self.context = context
        self.observers = observers

    def run(self, module: Module, passes: Iterable[Pass]) -> Module:
        for each in passes:
            module = self.apply(each.name, each, module)
        return module

    def apply(self, name: str, transform: Transform, module: Module) -> Module:
        """Runs any transformation as one observed step."""
        start = perf_counter()
        try:
            result = transform(module, self.context)
            if result is not module and not _is_module(result):
                raise TypeError("a pass's `run` must give a function, and its `run_module` a module")
        except TircError:
            raise
        except Exception as bug:
            bug.add_note(f"while running {name}")
            vars(bug).setdefault("failure", Failure(transform, module))
            raise
        self.report(Step(name, module, result, perf_counter() - start))
        return result

    def report(self, step: Step) -> None:
        for observe in self.observers:
            observe(step)


def _is_module(result: object) -> bool:
    return isinstance(result, Module) and all(isinstance(func, PrimFunc) for func in result.functions)
