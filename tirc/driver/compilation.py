"""The ways from a parsed module to checked, lowered or runnable code.

The Python interface and every command go through here, so they cannot disagree.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tirc.driver import pipelines
from tirc.driver.manager import Observer, PassManager
from tirc.driver.options import Machine, Options
from tirc.ir import Call, Callee, Module, PrimFunc
from tirc.ir.walk import expressions
from tirc.passes.base import Context, Pass

if TYPE_CHECKING:
    from tirc.backend.shim import Externs

#: Takes arrays and scalars in parameter order, and writes the arrays in place.
Kernel = Callable[..., Any]


class Compilation:
    def __init__(self, options: Options, observers: Sequence[Observer] = ()) -> None:
        self.options = options
        self.context = Context(strict_float=options.strict_float)
        self._manager = PassManager(self.context, observers)

    def select(self, module: Module) -> Module:
        """The whole module; or, if the options name a function, that one and those that it calls."""
        if self.options.func is None:
            return module
        return _reachable(module, module.entry(self.options.func))

    def check(self, module: Module) -> Module:
        """Refuses a wrong program, and gives back a right one as the schedule, if any, leaves it."""
        return self._scheduled(module, lambda it: self._manager.apply("check", _check, it))

    def transform(self, module: Module, passes: Sequence[Pass]) -> Module:
        """Applies passes of the user's choice. They may assume that their input was checked."""
        passes = self._until_stop(passes)
        return self._manager.run(self.check(module), passes)

    def lower(self, module: Module) -> Module:
        return self.run(module, self._lowering(self.options.opt))

    def run(self, module: Module, pipeline: Sequence[Pass]) -> Module:
        """Applies the schedule, if any, and then a pipeline that makes its own checks."""
        if self._stops_in_schedule:
            return self.check(module)
        passes = self._until_stop(pipeline)
        return self._scheduled(module, lambda it: self._manager.run(it, passes))

    def prepare(self, module: Module, machine: Machine) -> Module:
        """The program in the form that `machine` takes.

        The interpreter takes it as written. With a pass to stop after, both back ends get what that
        pass left, so a wrong result can be traced to a pass.
        """
        stopped = self.options.stop_after is not None
        if machine.interpret:
            return self.lower(module) if stopped else self.check(module)
        level, checked = self.options.opt, not self.options.unchecked
        if stopped:
            return self._manager.run(self.lower(module), pipelines.native(0, checked=checked))
        return self.run(module, pipelines.native(level, checked=checked))

    def load(self, prepared: Module, machine: Machine, externs: Externs) -> Kernel:
        entry = prepared.entry(self.options.func)
        module = _reachable(prepared, entry)
        if machine.interpret:
            from tirc.backend.interpreter import Interpreter

            return Interpreter(module, entry.name, externs)
        from tirc.backend.llvm import Target, compile_native

        return compile_native(
            module,
            entry.name,
            target=Target.host() if machine.target is None else Target.named(machine.target),
            threads=machine.threads or _cores(),
            externs=externs,
            strict_float=self.options.strict_float,
            opt=self.options.opt,
        )

    def _scheduled(self, module: Module, then: Callable[[Module], Module]) -> Module:
        if self.options.schedule is None:
            return then(module)
        from tirc.driver.scheduling import apply_schedule

        return apply_schedule(module, self.options, self._manager, then)

    @property
    def _stops_in_schedule(self) -> bool:
        stop = self.options.stop_after or ""
        return self.options.schedule is not None and stop.partition(":")[0] == "schedule"

    def _lowering(self, level: int) -> list[Pass]:
        return pipelines.lowering(level, checked=not self.options.unchecked)

    def _until_stop(self, passes: Sequence[Pass]) -> Sequence[Pass]:
        if self.options.stop_after is None:
            return passes
        if self._stops_in_schedule:
            return ()
        from tirc.driver.specs import up_to

        return up_to(passes, self.options.stop_after)


def _check(module: Module, context: Context) -> Module:
    """The checks rewrite the program as they go. That is nobody else's concern, so it is dropped."""
    PassManager(context).run(module, pipelines.checking())
    return module


def _cores() -> int:
    """How many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _reachable(module: Module, entry: PrimFunc) -> Module:
    by_name = {func.name: func for func in module.functions}
    reached, pending = {entry.name}, [entry]
    while pending:
        for expr in expressions(pending.pop().body):
            if isinstance(expr, Call) and expr.callee is Callee.FUNCTION and expr.name not in reached:
                reached.add(expr.name)
                pending.append(by_name[expr.name])
    return replace(module, functions=tuple(func for func in module.functions if func.name in reached))
