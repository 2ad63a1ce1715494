"""The ways from a parsed module to checked, lowered or runnable code.

The Python interface and every command go through here, so they cannot disagree.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tirc import progress
from tirc.analysis.effects import called_by
from tirc.driver import pipelines
from tirc.driver.manager import Observer, PassManager
from tirc.driver.options import Machine, Options, available_cores
from tirc.ir import Module, PrimFunc
from tirc.passes.base import Context, Pass
from tirc.passes.gpu.device import Device, is_cuda
from tirc.passes.hardware import Hardware

if TYPE_CHECKING:
    from tirc.backend.shim import Externs
    from tirc.driver.images import AnyImage, Cached

#: Takes arrays and scalars in parameter order, and writes the arrays in place; or gives a graph's result.
Kernel = Callable[..., Any]


class Compilation:
    def __init__(self, options: Options, observers: Sequence[Observer] = ()) -> None:
        self.options = options
        self.context = Context(options.strict_float, intrin=options.intrin, simulate=options.simulate)
        self.context.entry = options.func
        self.context.constants = frozenset(options.constants.types if options.constants else ())
        self.observers = observers
        self._manager = PassManager(self.context, observers)
        if options.target is not None and is_cuda(options.target):
            self.context.device = Device.named(options.target)
        elif options.target is not None:
            self.context.hardware = _hardware(options.target)

    def select(self, module: Module) -> Module:
        """The whole module; or, if the options name a function, that one and those that it calls."""
        if self.context.constants and self.options.constants:
            from tirc.driver.constants import constant_parameters

            entry = module.main(self.options.func)
            self.context.constants = constant_parameters(module, entry, self.options.constants)
        if self.options.func is None:
            return module
        return reachable(module, module.main(self.options.func).name)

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
        passes = self._until_stop(_complete(pipeline, module))
        with progress.busy():
            return self._scheduled(module, lambda it: self._manager.run(it, _announced(passes)))

    def prepare(self, module: Module, machine: Machine) -> Module:
        """The program in the form that `machine` takes.

        The interpreter takes it as written. With a pass to stop after, both back ends get what that
        pass left, so a wrong result can be traced to a pass. For a GPU, both take the lowered form.
        """
        stopped = self.options.stop_after is not None
        if self.context.device is not None:
            if not machine.interpret:
                from tirc.driver.gpu import present_device

                self.context.device = present_device(self.options.target)
            return self.lower_for_device(module)
        if self.options.opt > 1 and not machine.interpret:
            self.context.hardware = _hardware(self.options.target or "host")
        if machine.interpret:
            return self.lower(module) if stopped else self.check(module)
        level, checked = self.options.opt, not self.options.unchecked
        if stopped:
            rest = _complete(pipelines.native(0, checked=checked), module)
            return self._manager.run(self.lower(module), rest)
        return self.run(module, pipelines.native(level, checked=checked))

    def schedule_text(self) -> str:
        """The steps taken so far, by the user's schedule and by passes, as a `.sched` file."""
        from tirc.schedule.script.trace import trace_text

        return "".join(map(trace_text, self.context.schedules))

    def load(
        self,
        prepared: Module,
        machine: Machine,
        externs: Externs,
        constants: Mapping[str, object] | None = None,
        cached: Cached | None = None,
    ) -> Kernel:
        """`constants` are the arrays for those of the options. Native code is also left in `cached`."""
        if self.context.device is not None:
            from tirc.driver.gpu import load_for_device

            return load_for_device(self, prepared, machine, externs, constants)
        if not machine.interpret:
            from tirc.driver.images import loaded

            with progress.busy():
                image = self.image(prepared, machine, externs, constants or ())
            if cached is not None:
                cached.store(image)
            return loaded(image, constants)
        entry = prepared.main(self.options.func)
        module = reachable(prepared, entry.name)
        if isinstance(entry, PrimFunc):
            from tirc.backend.interpreter import Interpreter

            return Interpreter(module, entry.name, externs)
        from tirc.analysis.graph.folding import as_called
        from tirc.backend.interpreter.graphs import GraphInterpreter

        return GraphInterpreter(module, as_called(module, entry), externs, constants)

    def image(
        self, prepared: Module, machine: Machine, externs: Externs, constants: Collection[str] = ()
    ) -> AnyImage:
        """Native code for what `prepare` gave, not yet linked."""
        from tirc.backend.llvm import Target, jit, unit

        entry = prepared.main(self.options.func)
        module = reachable(prepared, entry.name)
        target, threads = Target.named(self.options.target or "host"), machine.threads or available_cores()
        options = unit.Options(target, threads, self.options.strict_float, self.options.opt, externs)
        options = replace(options, vectorize=machine.vectorize)
        if isinstance(entry, PrimFunc):
            return jit.kernel_image(module, entry.name, options)
        from tirc.backend.llvm.model_images import model_image

        return model_image(module, entry, constants, options)

    def _scheduled(self, module: Module, then: Callable[[Module], Module]) -> Module:
        if self.options.intrin:
            module = _with_intrinsics(module, self.options, self._manager)
        if self.options.schedule is None:
            return then(module)
        from tirc.driver.scheduling import apply_schedule

        return apply_schedule(module, self.options, self._manager, then)

    @property
    def _stops_in_schedule(self) -> bool:
        stop = self.options.stop_after or ""
        return self.options.schedule is not None and stop.partition(":")[0] == "schedule"

    def _lowering(self, level: int) -> list[Pass]:
        if self.context.device is None:
            return pipelines.lowering(level, checked=not self.options.unchecked)
        from tirc.driver.gpu_pipelines import for_cuda

        return for_cuda(level, checked=not self.options.unchecked)

    def lower_for_device(self, module: Module) -> Module:
        """The lowered GPU form, even of what a pass to stop after leaves."""
        lowered = self.lower(module)
        if self.options.stop_after is None:
            return lowered
        return self._manager.run(lowered, _complete(self._lowering(0), module))

    def _until_stop(self, passes: Sequence[Pass]) -> Sequence[Pass]:
        if self.options.stop_after is None:
            return passes
        if self._stops_in_schedule:
            return ()
        from tirc.driver.specs import up_to

        return up_to(passes, self.options.stop_after)


def _announced(passes: Sequence[Pass]) -> Iterator[Pass]:
    for number, each in enumerate(passes, 1):
        progress.stage(f"pass {number} of {len(passes)}, {each.name}")
        yield each


def _complete(pipeline: Sequence[Pass], module: Module) -> Sequence[Pass]:
    """A pipeline for kernels, with what the module's graphs need."""
    if not module.graphs:
        return pipeline
    from tirc.driver.graph_pipelines import with_graphs

    return with_graphs(pipeline)


def _with_intrinsics(module: Module, options: Options, manager: PassManager) -> Module:
    """Refuses a wrong file of intrinsics, even one that nothing uses, and simulates the calls in `module`."""
    from tirc.passes.simulate import simulated
    from tirc.schedule.intrinsics.library import Library

    library = Library(options.intrin)
    if not options.simulate:
        return module
    return manager.apply("simulate", lambda it, _: simulated(it, library), module)


def _check(module: Module, context: Context) -> Module:
    """The checks rewrite the program as they go. That is nobody else's concern, so it is dropped."""
    PassManager(context).run(module, _complete(pipelines.checking(), module))
    return module


def _hardware(name: str) -> Hardware:
    from tirc.backend.llvm import Target

    target = Target.named(name)
    return Hardware(target.vector_bits // 8, target.registers, *target.caches, target.features)


def reachable(module: Module, entry: str) -> Module:
    """The function `entry`, and those that it calls."""
    reached, latest = set[str](), {entry}
    if not isinstance(graph := module.by_name[entry], PrimFunc):
        from tirc.analysis.graph.folding import folding_of

        latest |= {folding.graph.name} if (folding := folding_of(module, graph)) else set()
    while latest:
        reached |= latest
        latest = called_by(module.by_name[name] for name in latest).keys() - reached
    functions = tuple(func for func in module.functions if func.name in reached)
    return replace(
        module, functions=functions, graphs=tuple(it for it in module.graphs if it.name in reached)
    )
