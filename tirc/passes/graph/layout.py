"""Where each tensor of an explicit graph lies in the arena of its scope, and the plan that reports show.

The layout depends only on sizes and lifetimes, and storages change neither, so planned text gets the
same one again. Tensors that leave different arms of a branch take turns in one place. A temporary that
its kernel still allocates, such as one for each thread, has room kept for it during the call.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import NamedTuple

from tirc.analysis.arenas import scratch_of, seats
from tirc.analysis.graph.calls import Parameter, Passing, pair_up
from tirc.analysis.graph.lifetimes import Lifetimes, Pieces
from tirc.analysis.graph.memory import Memory, Root
from tirc.analysis.graph.sizes import GraphSizes
from tirc.arith import Linear
from tirc.arith.algebra import evaluate
from tirc.ir import Alloc, Buffer, Module, PrimFunc
from tirc.ir.graph import Graph, Invoke
from tirc.ir.graph_types import bytes_of
from tirc.ir.printer import printed_names
from tirc.packing import Block
from tirc.packing.problem import peak_of
from tirc.passes.graph.placement import Placement, Tenant, place
from tirc.passes.graph.split_storage import with_temporaries
from tirc.passes.planning.plan import Placed, Plan, ScopePlan
from tirc.passes.planning.planner import Planner, Settings
from tirc.passes.planning.seating import count_temporaries, unseat
from tirc.passes.planning.sizes import Known, most

#: What has a place: tensors that take turns, or what a call's kernel allocates.
_Owner = tuple[Root, ...] | Invoke


class _Entry(NamedTuple):
    """Buffers to report, and what they need together."""

    buffers: Sequence[Placed]
    pieces: Pieces
    load: int


class Layout:
    """`known` holds the sizes that the user gave."""

    def __init__(self, module: Module, graph: Graph, settings: Settings, known: Known) -> None:
        self._module, self._graph, self._known = module, graph, known
        self._settings = settings._replace(sizes={}, capacity={})
        self.sizes, self._memory = GraphSizes(graph), Memory(module, graph)
        self._lifetimes = Lifetimes(self._memory)
        self._calls = [it for it in self._memory.touches if isinstance(it, Invoke) and not it.extern]
        self._names, self._seats = cache(printed_names), cache(partial(seats, scratch=True))
        self._tenants: dict[str, dict[_Owner, Tenant]] = {}
        self._add_tensors()
        self._remaining = (
            None
            if settings.native or not count_temporaries(module)
            else Planner(unseat(module), self._settings)
        )
        for call in self._calls:
            for scope, own in self._plan_of(call, self._remaining).items():
                self._tenants.setdefault(scope, {})[call] = Tenant(
                    self._during(call), Linear(own.bytes), own.align
                )
        self.arenas: dict[str, Placement] = {}
        #: The offset of each tensor but the results, and of the room for each call in each scope.
        self.offsets: dict[Root | tuple[Invoke, str], Linear] = {}
        for scope, tenants in self._tenants.items():
            arena = place(
                list(tenants.values()), self.sizes.entry, self.sizes.typical, settings.capacity.get(scope)
            )
            self.arenas[scope] = arena
            for owner, offset in zip(tenants, arena.offsets, strict=True):
                self.offsets.update(
                    dict.fromkeys([(owner, scope)] if isinstance(owner, Invoke) else owner, offset)
                )

    @cached_property
    def roots(self) -> list[Root]:
        return [
            root for roots in self._memory.born.values() for root in roots if root not in self._memory.homes
        ]

    def _size(self, root: Root) -> Linear:
        return self.sizes.reserved(bytes_of(root.tensor))

    def _during(self, call: Invoke) -> Pieces:
        return [(self._memory.time[call], self._memory.time[call] + 1)]

    def _add_tensors(self) -> None:
        aligns = {root: max(self._settings.align, root.tensor.dtype.bytes) for root in self.roots}
        for touches in self._memory.touches.values():
            for touch in touches:
                if isinstance(touch.param, Buffer) and (align := touch.param.align):
                    aligns.update((it, max(align, aligns[it])) for it in touch.ref.roots if it in aligns)
        for group in self._groups():
            pieces = _united([piece for root in group for piece in self._lifetimes.pieces[root]])
            size = self._size(group[0])
            for root in group[1:]:
                size = self.sizes.entry.extreme("max", size, self._size(root))
            pieces = pieces or [(group[0].born, group[0].born + 1)]
            tenant = Tenant(pieces, size, max(aligns[root] for root in group))
            self._tenants.setdefault(group[0].scope, {})[group] = tenant

    def _groups(self) -> list[tuple[Root, ...]]:
        """The largest that leaves one arm with the largest that leaves the other, and so on."""
        groups: dict[Root, tuple[Root, ...]] = {root: (root,) for root in self.roots}
        for arms in self._lifetimes.rivals:
            first, second = [
                sorted(
                    dict.fromkeys(groups[root] for root in arm if root in groups),
                    key=lambda group: (-self.sizes.typical(self._size(group[0])), group[0].born),
                )
                for arm in arms
            ]
            for group in first:
                if other := next((it for it in second if it[0].scope == group[0].scope), None):
                    second.remove(other)
                    groups.update(dict.fromkeys(group + other, group + other))
        return list(dict.fromkeys(groups.values()))

    def _plan_of(self, call: Invoke, planner: Planner | None) -> Plan:
        """What the kernel of `call` allocates, in the module of `planner`."""
        if planner is None:
            return {}
        kernel, known = self._module.entry(call.callee), {}
        if kernel.sizes or len(kernel.buffers) < len(kernel.params):
            for var, value in Passing(kernel, pair_up(kernel, call, call.args)).values.items():
                if (
                    var.dtype.is_int
                    and (high := most(self.sizes.most(value), self.sizes.entry, self._known)) is not None
                ):
                    known[var] = (min(self.sizes.facts.lower(self.sizes.facts.index(value)), high), high)
        return planner.function(planner.program.liveness[call.callee].func, known)

    # The report

    def _number(self, form: Linear | None) -> int | None:
        return None if form is None else evaluate(form, {var: low for var, (low, _) in self._known.items()})

    def plan(self) -> Plan:
        entries: dict[str, list[_Entry]] = {scope: [] for scope in self.arenas}
        scratch: set[Root] = set()
        whole = replace(self._module, functions=tuple(map(with_temporaries, self._module.functions)))
        planner = Planner(unseat(whole), self._settings) if count_temporaries(whole) else None
        for call in self._calls:
            kernel = self._module.entry(call.callee)
            provided = {
                it.param: it.ref.roots[0]
                for it in self._memory.touches[call]
                if it.param in scratch_of(kernel)
            }
            scratch.update(provided.values())
            for scope, own in self._plan_of(call, planner).items():
                buffers = list(self._temporaries(call, kernel, own, provided))
                entries.setdefault(scope, []).append(_Entry(buffers, self._during(call), own.lower_bound))
        for scope, tenants in self._tenants.items():
            for owner, (pieces, size, align) in tenants.items():
                if not isinstance(owner, Invoke) and owner[0] not in scratch:
                    load = self._number(size) or 0
                    buffers = [
                        self._tensor(root, pieces)._replace(at_peak=root is owner[0]) for root in owner
                    ]
                    entries[scope].append(_Entry(buffers, pieces, load + -load % align))
        return {scope: self._scope_plan(scope, own) for scope, own in entries.items() if own}

    def _tensor(self, root: Root, pieces: Pieces) -> Placed:
        value, tensor = root.value, root.tensor
        alloc = Alloc(
            Buffer(value.name, tensor.dtype, tensor.shape, root.scope, span=value.span), span=value.span
        )
        size = self._number(self._size(root))
        offset = None if size is None else self._number(self.offsets[root])
        return Placed(alloc, value.name, self._graph.name, size, offset, pieces[0][0], pieces[-1][1])

    def _temporaries(
        self, call: Invoke, kernel: PrimFunc, own: ScopePlan, provided: Mapping[Parameter, Root]
    ) -> Iterator[Placed]:
        places: dict[object, tuple[Linear | None, int | None]] = {
            it: (self.offsets.get(root), 0) for it, root in provided.items()
        }
        for buffer, seat in self._seats(kernel).items():
            if seat.arena in provided:
                places[buffer] = places[seat.arena][0], seat.offset
        for scope, rest in self._plan_of(call, self._remaining).items():
            places.update((it.buffer, (self.offsets[call, scope], it.offset)) for it in rest.buffers)
        ((start, stop),) = self._during(call)
        for it in own.buffers:
            form, within = places.get(it.buffer, (None, None))
            offset = (
                None if form is None or within is None or it.bytes is None else self._number(form + within)
            )
            name = self._names(self._module.entry(it.function))[it.buffer]
            yield it._replace(name=name, offset=offset, start=start, stop=stop)

    def _scope_plan(self, scope: str, entries: list[_Entry]) -> ScopePlan:
        bound, time = peak_of([Block(*piece, it.load) for it in entries for piece in it.pieces])
        buffers = [
            it._replace(at_peak=it.at_peak and any(start <= time < stop for start, stop in entry.pieces))
            for entry in entries
            for it in entry.buffers
        ]
        buffers.sort(key=lambda it: it.start)
        arena, align = self.arenas[scope], max(it.align for it in self._tenants[scope].values())
        height = self._number(arena.height)
        if height is None:
            height = max(((it.offset or 0) + (it.bytes or 0) for it in buffers), default=0)
        is_tight = not any(isinstance(owner, Invoke) for owner in self._tenants[scope])
        busiest = next((it.span for it in self._memory.touches if self._memory.time[it] >= time), None)
        return ScopePlan(height, bound, max(arena.floor * is_tight, bound), align, tuple(buffers), busiest)


def _united(pieces: Pieces) -> Pieces:
    result: Pieces = []
    for start, stop in sorted(pieces):
        if result and start <= result[-1][1]:
            start, stop = result[-1][0], max(result.pop()[1], stop)
        result.append((start, stop))
    return result
