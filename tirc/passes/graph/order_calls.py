"""Order the calls that do not depend on each other so that the fewest bytes are alive at once.

    a = big(x); b = big(x); c = small(a); d = small(b)      ->      a, c, b, d

Calls move within a stretch that has no branch and no R.match_cast, and only if that lowers its peak.
Those that reach an extern kernel keep their order. Each allocation moves down to its first use.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from tirc.analysis.graph.in_place import takeovers
from tirc.analysis.graph.lifetimes import Lifetimes
from tirc.analysis.graph.memory import Memory, Root
from tirc.analysis.graph.sizes import GraphSizes
from tirc.ir import Module
from tirc.ir.graph import Binding, Branch, Graph, Invoke, MatchCast, Steps, Value, atoms, in_order
from tirc.ir.graph_types import bytes_of
from tirc.packing.order import Datum, Task, low_order
from tirc.passes.base import Context
from tirc.passes.graph.base import EXPLICIT, GraphPass, Kernels, is_planned, with_body


@dataclass(frozen=True)
class OrderCalls(GraphPass):
    """Reorder independent calls to lower the peak of memory."""

    name = "order-calls"
    needs = EXPLICIT

    def run_graph(self, graph: Graph, kernels: Kernels, context: Context) -> Graph:
        return (
            graph if is_planned(graph) else with_body(graph, _Orderer(kernels.module, graph).body(graph.body))
        )


class _Orderer:
    def __init__(self, module: Module, graph: Graph) -> None:
        self._module = module
        self._memory, self._sizes = Memory(module, graph), GraphSizes(graph)
        self._pieces = Lifetimes(self._memory).pieces

    def body(self, body: Steps) -> tuple[Binding, ...]:
        result: list[Binding] = []
        for is_fixed, stretch in groupby(in_order(body), lambda it: isinstance(it, Branch | MatchCast)):
            steps = list(stretch)
            result += map(self._fixed, steps) if is_fixed else self._stretch(steps)
        return tuple(result)

    def _fixed(self, binding: Binding) -> Binding:
        if not isinstance(binding, Branch):
            return binding
        then, otherwise = [replace(arm, body=self.body(arm.body)) for arm in binding.arms]
        is_same = (then.body, otherwise.body) == (binding.arms[0].body, binding.arms[1].body)
        return binding if is_same else replace(binding, arms=(then, otherwise))

    def _stretch(self, steps: Sequence[Binding]) -> list[Binding]:
        """What takes no time comes just before the first call that needs it, or else at the end."""
        calls = [it for it in steps if isinstance(it, Invoke)]
        waiting = {it.value: it for it in steps if not isinstance(it, Invoke)}
        result: list[Binding] = []

        def emit(binding: Binding) -> None:
            for atom in atoms(binding.args):
                if isinstance(atom, Value) and atom in waiting:
                    emit(waiting.pop(atom))
            result.append(binding)

        for number in self._order(calls) if len(calls) > 2 else range(len(calls)):
            emit(calls[number])
        return [*result, *waiting.values()]

    def _order(self, calls: Sequence[Invoke]) -> list[int]:
        memory = self._memory
        numbers: dict[Root, int] = {}
        tasks = []
        #: For each root, or None for the outside world: the last call to write it, and its readers since.
        writer: dict[Root | None, int] = {}
        readers: dict[Root | None, list[int]] = {}
        for number, call in enumerate(calls):
            writes: dict[Root | None, bool] = {}
            for touch in memory.touches[call]:
                writes.update((root, touch.writes or writes.get(root, False)) for root in touch.ref.roots)
            uses = [numbers.setdefault(root, len(numbers)) for root in writes if root and root.origin]
            if call in memory.calls_out or any(root in memory.escaped for root in writes):
                writes[None] = True
            after = {writer[root] for root in writes if root in writer}
            for root, is_written in writes.items():
                if is_written:
                    after.update(readers.pop(root, ()))
                    writer[root] = number
                else:
                    readers.setdefault(root, []).append(number)
            found = takeovers(self._module, memory, self._sizes, call)
            hosts = [numbers[it.input.ref.roots[0]] for it in found if it.output not in memory.homes]
            tasks.append(Task(sorted(after), uses, hosts))
        start, end = memory.time[calls[0]], memory.time[calls[-1]] + 1
        return low_order(tasks, [self._datum(root, start, end) for root in numbers])

    def _datum(self, root: Root, start: int, end: int) -> Datum:
        size = (
            0
            if root in self._memory.homes
            else self._sizes.typical(self._sizes.reserved(bytes_of(root.tensor)))
        )
        pieces = self._pieces[root]
        stop = pieces[bisect_right(pieces, (end, 0)) - 1][1] if pieces else 0
        return Datum(size, root.born < start, stop > end)
