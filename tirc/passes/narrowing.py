"""Keep a producer to the iterations whose elements are read: the second half of `drop-dead-stores`.

A loop that does nothing but fill temporaries gets tighter bounds, or one loop for each digit of a
strided demand. Where no loop can be narrowed, a guard skips the store if that saves enough. Loops are
taken from the last to the first, so that what one no longer reads narrows those before it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod
from typing import Final, NamedTuple

from tirc.analysis.access import Access, Site
from tirc.analysis.coordinates import Axis, Temporary, temporaries
from tirc.analysis.footprint import Comb, Digit, is_plain
from tirc.analysis.regions import Index, is_affine, packed, spanning, typical
from tirc.analysis.usefulness import Usefulness
from tirc.arith import ZERO, Facts, Formula, Linear, Test, to_condition, to_expr
from tirc.arith.linear import Quotient, forms_in, junction
from tirc.ir import Buffer, For, If, LoopKind, PrimFunc, Stmt, Store, Var
from tirc.ir.rewrite import Rewriter

#: A guard, or an odd number of lanes, must leave no more than this share of a producer's work.
_WORTHWHILE: Final = 0.75
#: Under a vectorized loop a guard makes masks, so it must save more.
_WORTH_A_MASK: Final = 0.25
#: A temporary with more accesses than this has one demand for all its stores.
_MANY_ACCESSES: Final = 64


def narrowed(func: PrimFunc, usefulness: Usefulness) -> PrimFunc:
    planner = _Planner(usefulness)
    planner.plan()
    return _Editor(planner).func(func) if planner.loops or planner.guards else func


class _Narrowing(NamedTuple):
    """The values that a loop keeps. With gaps between them, there is a counter for each digit."""

    comb: Comb
    counters: tuple[Var, ...]

    @property
    def value(self) -> Linear:
        digits = zip(self.counters, self.comb.digits, strict=True)
        return self.comb.base + Linear.sum(Linear.of(var) * digit.stride for var, digit in digits)

    def applied(self, var: Var, index: Index) -> Index:
        """An index inside the loop over `var`, once that is narrowed."""
        facts, form = index
        if not self.counters:
            return facts.declare(var, self.comb.base, self.comb.last), form
        for counter, digit in zip(self.counters, self.comb.digits, strict=True):
            facts = facts.declare(counter, ZERO, digit.extent - 1)
        return facts, form + (self.value - Linear.of(var)) * form.terms.get(var, 0)


class _Want(NamedTuple):
    """Along one axis, only the elements in `comb` are read, of those at `value` that a store writes."""

    comb: Comb
    value: Linear


class _Planner:
    def __init__(self, usefulness: Usefulness) -> None:
        self.usefulness = usefulness
        self.accesses = accesses = usefulness.accesses
        self.temporaries = {storage: it for storage, it in temporaries(accesses) if isinstance(it, Temporary)}
        self.numbers = {
            id(access): n for it in self.temporaries.values() for n, access in enumerate(it.accesses)
        }
        self.loops: dict[Var, _Narrowing] = {}
        self.guards: dict[int, Formula] = {}  # by the order of a store
        self._readings: dict[Buffer, list[list[Axis]]] = {}
        self._harmless: dict[Buffer, bool] = {}
        self._demands: dict[tuple[int, tuple[int, ...] | None], Comb] = {}

    def plan(self) -> None:
        sites, usefulness = self.accesses.sites, self.usefulness
        busy = {loop.var for site in sites if usefulness.acts(site) for loop in site.loops}
        for site in reversed(sites):
            if isinstance(loop := site.stmt, For) and loop.var not in busy and not usefulness.acts(site):
                self._plan_loop(site, loop, usefulness.ends[site.order])
        for access in self.accesses.all:
            if self._is_store(access) and not any(loop.var in self.loops for loop in access.loops):
                self._plan_guard(access)

    def _is_store(self, access: Access) -> bool:
        return access.writes and access.definite and access.storage in self.temporaries

    def _may_skip(self, sites: Iterable[Site], stores: Iterable[Access]) -> bool:
        """Whether none of `sites` can fail, and no update of what `stores` would leave unset."""
        return all(map(self._is_harmless, sites)) and all(
            self._updates_harmlessly(it.storage) for it in stores
        )

    def _is_harmless(self, site: Site) -> bool:
        return not self.usefulness.acts(site) and self.usefulness.stays_in_bounds(site)

    def _updates_harmlessly(self, storage: Buffer) -> bool:
        if storage not in self._harmless:
            group = self.accesses.of[storage]
            reading = {it.site.order for it in group if not it.writes}
            updates = (it.site for it in group if it.writes and it.definite and it.site.order in reading)
            self._harmless[storage] = all(map(self._is_harmless, updates))
        return self._harmless[storage]

    # What is read

    def _wants(self, store: Access, end: int, *, updates: bool) -> Iterator[list[_Want]]:
        """For each way to take the temporary as axes, those along which `store` writes more than is read.

        Only reads after the statement numbered `end` may ask for anything; with `updates`, also those that
        just update the element.
        """
        temporary = self.temporaries[store.storage]
        if store.storage not in self._readings:
            self._readings[store.storage] = _readings(temporary)
        for axes in self._readings[store.storage]:
            wants = []
            for axis in axes:
                facts, value = axis.values[self.numbers[id(store)]]
                is_known = is_plain(value) and is_affine(value)
                comb = self._demand(temporary, axis, store, end, updates) if is_known else None
                if comb is not None and facts.reduce(comb.holds(value, facts)) is not True:
                    wants.append(_Want(comb, value))
            yield wants

    def _demand(
        self, temporary: Temporary, axis: Axis, store: Access, end: int, updates: bool
    ) -> Comb | None:
        group, first = temporary.accesses, self.usefulness.first_order(store)
        chosen: list[int] | None = None
        if len(group) <= _MANY_ACCESSES:
            chosen = []
            for number, read in enumerate(group):
                if read.writes or read.site.order < first:
                    continue
                is_later = read.site.order > end
                if self._is_update(read, axis):
                    chosen += [number] if updates and is_later else []
                elif is_later:
                    chosen.append(number)
                else:
                    return None  # what the producer reads of itself would shrink along with it
        key = id(axis), None if chosen is None else tuple(chosen)
        if key not in self._demands:
            numbers = [n for n, it in enumerate(group) if not it.writes] if chosen is None else chosen
            if not numbers:
                return None
            self._demands[key] = packed(
                (self._narrowed(group[n], axis.values[n]) for n in numbers), temporary.site.facts
            )
        return self._demands[key]

    def _is_update(self, read: Access, axis: Axis) -> bool:
        """Whether `read` only feeds a store to the same temporary, at the same place along `axis`."""
        store = self.usefulness.made[read.site.order][-1]
        if store.node is not read.site.stmt or store.storage is not read.storage or not read.definite:
            return False
        (_, at), (_, target) = (axis.values[self.numbers[id(it)]] for it in (read, store))
        return at == target and is_plain(at)

    def _narrowed(self, read: Access, index: Index) -> Index:
        for loop in read.loops:
            if loop.var in self.loops:
                index = self.loops[loop.var].applied(loop.var, index)
        return index

    # Loops

    def _plan_loop(self, site: Site, loop: For, end: int) -> None:
        if abs(loop.step) != 1 or loop.thread is not None or not (loop.start.exact and loop.stop.exact):
            return
        stores = [
            it
            for it in self.accesses.inside(loop)
            if it.writes and loop not in self.accesses.owners(it.storage)
        ]
        if not stores or not all(map(self._is_store, stores)):
            return
        facts, domain = site.facts, stores[0].facts.domains[loop.var]
        whole = spanning(domain.low, domain.high - domain.low + 1)
        combs = []
        for store in stores:
            wants = [want for axes in self._wants(store, end, updates=True) for want in axes]
            options = [comb for want in wants if (comb := _iterations(want, store.facts, loop, facts, whole))]
            if not options:
                return
            combs.append(min(options, key=lambda it: typical(it.count, facts)))
        comb = combs[0]
        for other in combs[1:]:
            if other != comb:
                first = facts.extreme("min", comb.base, other.base)
                comb = spanning(first, facts.extreme("max", comb.last, other.last) - first + 1)
        is_fixed = loop.kind in (LoopKind.VECTORIZED, LoopKind.UNROLLED)
        if is_fixed and comb.count.terms and not whole.count.terms:
            return
        kept, before = typical(comb.count, facts), typical(whole.count, facts)
        is_smaller = kept <= before * _WORTHWHILE if loop.kind is LoopKind.VECTORIZED else kept < before
        if is_smaller and self._may_skip(self.accesses.sites[site.order - 1 : end], stores):
            self.loops[loop.var] = _Narrowing(comb, _counters(loop.var, comb))

    # Guards

    def _plan_guard(self, store: Access) -> None:
        assert isinstance(store.node, Store)
        outer, facts = self.temporaries[store.storage].site.facts, store.facts
        options = []
        for wants in self._wants(store, store.site.order, updates=False):
            guard = facts.reduce(junction("and", [comb.holds(value, facts) for comb, value in wants]))
            written = [typical(packed([(facts, value)], outer).count, outer) for _, value in wants]
            shares = [
                typical(comb.count, outer) / max(count, 1)
                for (comb, _), count in zip(wants, written, strict=True)
            ]
            if all(
                var in store.site.facts.scope and var.exact for form in forms_in(guard) for var in form.vars
            ):
                options.append((0 if guard is False else prod(min(share, 1) for share in shares), guard))
        share, guard = min(options, key=lambda option: option[0], default=(1, True))
        is_masked = any(loop.kind is LoopKind.VECTORIZED for loop in store.loops)
        if share <= (_WORTH_A_MASK if is_masked else _WORTHWHILE) and self._may_skip([store.site], [store]):
            self.guards[store.site.order] = guard


def _readings(temporary: Temporary) -> list[list[Axis]]:
    """A loop that was fused from several walks the dimensions as one."""
    written = (index for access in temporary.accesses if access.writes for index in access.indices)
    is_fused = any(isinstance(atom, Quotient) for index in written for atom in index.terms)
    flat = temporary.flattened() if is_fused else None
    return temporary.readings() + ([flat.axes()] if flat else [])


def _iterations(want: _Want, inner: Facts, loop: For, facts: Facts, whole: Comb) -> Comb | None:
    """The values of the loop's variable that write something wanted, if that is fewer than the `whole`."""
    (comb, value), var = want, loop.var
    slope = value.terms.get(var, 0)
    rest = value - Linear.of(var) * slope
    if not slope or var in rest.vars:
        return None
    if slope < 0:
        comb, slope, rest = comb._replace(base=-comb.last), -slope, -rest
    if slope == 1 and rest.vars <= facts.scope and comb.has_gaps:
        return _within(comb._replace(base=comb.base - rest), whole, facts)
    running = (inner.domains.keys() | rest.vars) - facts.scope
    low = facts.divide(comb.base - inner.greatest(rest, running) + slope - 1, slope)
    high = facts.divide(comb.last - inner.least(rest, running), slope)
    if not all(
        is_plain(end) and all(it.exact and it in facts.scope for it in end.vars) for end in (low, high)
    ):
        return None
    # An end that moves with outer loops is taken only if the count does not: a partial last tile is left.
    if not (high - low).vars <= facts.sizes or typical(high - low + 1, facts) >= typical(whole.count, facts):
        low = low if (low - whole.base).vars <= facts.sizes else whole.base
        high = high if (high - whole.last).vars <= facts.sizes else whole.last
    low, high = facts.extreme("max", low, whole.base), facts.extreme("min", high, whole.last)
    return spanning(low, high - low + 1)


def _within(comb: Comb, whole: Comb, facts: Facts) -> Comb:
    """`comb`, or its teeth in `whole` if those are fewer, as they are in one tile of a split loop."""
    stride = comb.digits[0].stride
    skipped = facts.modulo(comb.base - whole.base, stride)
    if len(comb.digits) > 1 or skipped.terms or whole.count.terms:
        return comb
    count = facts.divide(whole.count - skipped + stride - 1, stride)
    is_fewer = 1 < count.constant < typical(comb.count, facts)
    return Comb(whole.base + skipped, (Digit(stride, count),)) if is_fewer else comb


def _counters(var: Var, comb: Comb) -> tuple[Var, ...]:
    """A variable for each digit of a comb with gaps, named as `split` names loops."""
    count = len(comb.digits)
    if not comb.has_gaps:
        return ()
    names = [var.name] if count == 1 else [f"{var.name}_{number}" for number in reversed(range(count))]
    return tuple(Var(name, var.dtype, var.span) for name in names)


class _Editor(Rewriter):
    def __init__(self, planner: _Planner) -> None:
        super().__init__()
        self.planner = planner
        self.sites = iter(planner.accesses.sites)

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        site = next(self.sites)
        if isinstance(stmt, For) and stmt.var in self.planner.loops:
            return (self._loop(stmt, self.planner.loops[stmt.var], site.facts),)
        new, guard = self.parts(stmt), self.planner.guards.get(site.order, True)
        if isinstance(guard, bool):
            return (new,) if guard else ()
        return (If(to_condition(guard, site.facts), (new,), (), stmt.span),)

    def _loop(self, loop: For, narrowing: _Narrowing, facts: Facts) -> For:
        comb, counters = narrowing
        if not counters:
            return replace(self._over(loop, loop.var, comb.base, comb.last, facts), body=self.body(loop.body))
        inner = facts
        for counter, (_, extent) in reversed(list(zip(counters, comb.digits, strict=True))):
            inner = inner.declare(counter, ZERO, extent - 1)
        value = narrowing.value
        low, high, *_ = facts.loop(loop.var, loop.start, loop.stop, loop.step).domains[loop.var]
        self.values[loop.var] = self.expr(to_expr(value, inner, loop.var.dtype))
        body = self.body(loop.body)
        if (within := inner.reduce(junction("and", [Test(value - low), Test(high - value)]))) is not True:
            body = (If(self.expr(to_condition(within, inner)), body, (), loop.span),)
        for counter, (_, extent) in zip(counters, comb.digits, strict=True):
            # The finest digit keeps the lanes, and the coarsest the threads and the annotations.
            keeper = counters[0] if loop.kind is LoopKind.VECTORIZED else counters[-1]
            kind = loop.kind if counter is keeper or loop.kind is LoopKind.UNROLLED else LoopKind.SERIAL
            attrs = loop.attrs if counter is counters[-1] else ()
            nest = replace(
                self._over(loop, counter, ZERO, extent - 1, facts), body=body, kind=kind, attrs=attrs
            )
            body = (nest,)
        return nest

    def _over(self, loop: For, var: Var, low: Linear, high: Linear, facts: Facts) -> For:
        """`loop` with `var` running through `low..high`, in the loop's own direction."""
        ends = (low, high + 1) if loop.step > 0 else (high, low - 1)
        start, stop = (self.expr(to_expr(end, facts, var.dtype)) for end in ends)
        return replace(loop, var=var, start=start, stop=stop)
