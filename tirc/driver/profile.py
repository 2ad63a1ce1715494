"""The time of each kernel within a real call of a model, beside the work that it does.

The prepared graph gets a call that reads the clock before and after each of its own, once its memory is
planned. So the kernels run as they always do: in one native call, on warm threads, in the same arena.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, Final, NamedTuple

import numpy as np

from tirc.analysis.arithmetic import bytes_touched, operations_of
from tirc.analysis.graph.calls import Passing, pair_up
from tirc.analysis.graph.folding import as_called
from tirc.analysis.graph.sizes import signature
from tirc.backend.arguments import bind_arguments
from tirc.backend.numbers import Array
from tirc.backend.sizes import evaluate
from tirc.driver.manager import Step
from tirc.ir import INT64, Buffer, Call, Callee, DType, Module, PrimFunc, Store, Var
from tirc.ir.graph import Binding, Graph, Invoke, Tensor, Value, bindings, map_bindings
from tirc.ir.graph_types import size
from tirc.ir.intrinsics import CLOCK
from tirc.ir.rewrite import deep
from tirc.ir.walk import variables

_TICK: Final = "tirc.tick"
_LEAST_RUNS: Final = 3
_MOST_RUNS: Final = 1000


class Row(NamedTuple):
    """All the calls of one kernel in one call of the model. Its work is None where it cannot be counted."""

    name: str
    calls: int
    seconds: float
    operations: Counter[DType] | None
    bytes: int | None


class Profiler:
    """It watches one compilation, then instruments what that prepared, and then measures it."""

    def __init__(self) -> None:
        #: Work is counted in these kernels, which are fused but not yet scheduled.
        self._written = self._prepared = Module(())
        self._calls: list[Invoke] = []
        self._sizes: dict[Var, int] = {}
        self._arguments: list[Any] = []

    def observe(self, step: Step) -> None:
        if step.name in ("explicit-outputs", "merge-kernels"):
            self._written = step.after

    def instrument(
        self, prepared: Module, entry: PrimFunc, arguments: Sequence[Any]
    ) -> tuple[Module, list[Any]]:
        """The module and the leaves of the arguments, for the graph whose signature is `entry`."""
        graph = prepared.main(entry.name)
        assert isinstance(graph, Graph)
        values = bind_arguments(prepared, signature(as_called(prepared, graph)), arguments)
        self._sizes = {var: value for var, value in values.items() if isinstance(value, int)}
        self._prepared, self._calls = prepared, [it for it in bindings(graph.body) if isinstance(it, Invoke)]
        self._arguments = [np.zeros(2 * len(self._calls), np.int64), *arguments]
        return _clocked(prepared, graph, self._calls), self._arguments

    @deep
    def measure(self, run: Callable[[Sequence[object]], object], seconds: float) -> list[Row]:
        """The kernels that a call of the instrumented model runs, the slowest first."""
        found: dict[str, Row] = {}
        for call, time in self._times(run, seconds).items():
            work = None if call.extern else _work(self._prepared, self._written, call, self._sizes)
            operations, traffic = work or (None, None)
            old = found.get(call.callee, Row(call.callee, 0, 0.0, Counter(), 0))
            found[call.callee] = Row(
                call.callee,
                old.calls + 1,
                old.seconds + time,
                None if operations is None or old.operations is None else old.operations + operations,
                None if traffic is None or old.bytes is None else old.bytes + traffic,
            )
        return sorted(found.values(), key=lambda it: -it.seconds)

    def _times(self, run: Callable[[Sequence[object]], object], seconds: float) -> dict[Invoke, float]:
        """The median seconds of each call that is made."""
        stamps, deadline = self._arguments[0], perf_counter() + seconds
        samples: list[Array] = []
        while len(samples) < _LEAST_RUNS or (perf_counter() < deadline and len(samples) < _MOST_RUNS):
            run(self._arguments)
            samples.append(stamps[1::2] - stamps[::2])
        medians = np.median(samples, axis=0) / 1e9
        return {call: float(medians[at]) for at, call in enumerate(self._calls) if stamps[2 * at]}


def _clocked(prepared: Module, graph: Graph, calls: Sequence[Invoke]) -> Module:
    """`graph` takes first an array, in which it notes the nanoseconds at which each call starts and ends."""
    numbers = {call: at for at, call in enumerate(calls)}
    shape, slot = (size(2 * len(calls)),), Var("slot", INT64)
    stamps, buffer = Value("tirc.stamps", Tensor(shape, INT64)), Buffer("stamps", INT64, shape)
    tick = PrimFunc(
        _TICK, (buffer, slot), (Store(buffer, (slot,), Call(Callee.INTRINSIC, CLOCK, (), INT64)),)
    )

    def noting(at: int) -> Invoke:
        return Invoke(Value("_", ()), (stamps, size(at)), None, _TICK)

    def timed(step: Binding) -> list[Binding]:
        if not isinstance(step, Invoke):
            return [step]
        return [noting(2 * numbers[step]), step, noting(2 * numbers[step] + 1)]

    new = replace(graph, params=(stamps, *graph.params), body=map_bindings(graph.body, timed))
    graphs = tuple(new if it is graph else it for it in prepared.graphs)
    return replace(prepared, functions=(*prepared.functions, tick), graphs=graphs)


def _work(
    prepared: Module, written: Module, call: Invoke, sizes: Mapping[Var, int]
) -> tuple[Counter[DType] | None, int | None]:
    kernel = prepared.entry(call.callee)
    original = next((it for it in _originals(written, kernel.name) if isinstance(it, PrimFunc)), kernel)
    values = {
        var.name: evaluate(value, sizes)
        for var, value in Passing(kernel, pair_up(kernel, call, call.args)).values.items()
        if variables(value).keys() <= sizes.keys()
    }
    names = [it for it in (*original.params, *original.sizes) if isinstance(it, Var)]
    known = {var: values[var.name] for var in names if var.name in values}
    return operations_of([original], known), bytes_touched(original, known)


def _originals(written: Module, name: str) -> Iterator[object]:
    """What a kernel may be a variant of, the likeliest first. A variant's name is its original's and more."""
    while name:
        yield written.by_name.get(name)
        name = name.rpartition("_")[0]
