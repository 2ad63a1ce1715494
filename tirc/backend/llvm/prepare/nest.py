"""A rectangular nest of loops around one store, as data that can be tiled in any way.

    for k in range(64):                                  axes    k: 64, j: 8
        C[0:8] = C[0:8] + A[k] * B[T.Ramp(k, 64, 8)]  ->  place   C[j]
                                                         value   own + a * b, with a = A[k], b = B[k + 64 * j]

Lanes are one more axis. An axis is *spatial* if the place moves with it. Different points of the spatial
axes have different places, and no point reads another's, so they may run in any order and interleaved.
The other axes *reduce*: for each place they keep their order, unless the nest `may_reorder`.
Strides may be symbolic, and a symbolic bound or a guard such as `j < n - 64 * t` becomes an axis's `limit`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, permutations
from typing import Final, NamedTuple

from tirc.analysis.reduction import needs_licence
from tirc.arith import ONE, ZERO, Facts, Linear, to_expr
from tirc.arith.linear import Product
from tirc.ir import (
    INT32,
    INT64,
    Binary,
    Buffer,
    Call,
    Const,
    Expr,
    Load,
    Op,
    Ramp,
    Store,
    Var,
)
from tirc.ir.build import broadcast, cast
from tirc.ir.rewrite import substitute
from tirc.ir.walk import variables

#: A value for each axis's variable.
Point = Mapping[Var, Linear]


#: What a symbolic stride is taken to be.
FAR: Final = 1_000_003


class Axis(NamedTuple):
    """`for var in range(extent)`, or `range(limit)` if the count is known only at run time."""

    var: Var
    extent: int
    licensed: bool = False
    parallel: bool = False
    limit: Linear | None = None
    #: Whether `limit` is at most `extent`, which is otherwise a guess.
    bounded: bool = True

    @property
    def trips(self) -> Linear:
        return Linear(self.extent) if self.limit is None else self.limit


class Place(NamedTuple):
    buffer: Buffer
    offset: Linear

    def step(self, axis: Axis) -> Linear:
        """The elements from one point's place to the next one's."""
        if any(isinstance(atom, Product) and axis.var in atom.vars for atom in self.offset.terms):
            return self.offset.factor(axis.var)[0]
        return Linear(self.offset.terms.get(axis.var, 0))

    def stride(self, axis: Axis) -> int:
        """The step, or `FAR` if that is symbolic."""
        step = self.step(axis)
        return FAR if step.terms else step.constant

    def at(self, point: Point) -> Place:
        moving, rest = self.offset.split_vars(point)
        steps = (self.step(Axis(var, 1)) * value for var, value in point.items() if var in moving.vars)
        return Place(self.buffer, Linear.sum((rest, *steps)))


class Lanes(NamedTuple):
    """`width` neighbouring points along `axis`. If `masked`, some may lie past its limit."""

    axis: Axis
    width: int
    masked: bool = False


@dataclass(frozen=True)
class Nest:
    axes: tuple[Axis, ...]  # outermost first
    place: Place
    #: A scalar, in which variables stand for the loads. `own` is what `place` held.
    value: Expr
    own: Var
    reads: Mapping[Var, Place]
    #: The reads that some points skip, and that may then be out of bounds.
    lazy: frozenset[Var]
    facts: Facts
    #: What each place is set to first, if the nest does that.
    initial: Const | None = None
    #: The nest runs only if each of these is at least 0. They mention no axis.
    guards: frozenset[Linear] = frozenset()
    #: The reads that are only prefetched. The value does not mention them.
    ahead: tuple[Var, ...] = ()
    #: What the nest does last to each place, if anything. It has no axes, but moves with these.
    last: Nest | None = None
    #: Whether the operand that its rows share is followed in memory by the next nest's.
    is_streamed: bool = False

    @cached_property
    def spatial(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if self.place.stride(axis))

    @cached_property
    def reducing(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if not self.place.stride(axis))

    @cached_property
    def mentions(self) -> Mapping[Var, None]:
        return variables(self.value)

    @cached_property
    def update(self) -> tuple[Op, Expr] | None:
        """`(op, x)` if the value is `own op x`, with an associative `op`."""
        match self.value:
            case Binary(op, a, b) if op in ("+", "*", "min", "max") and self.own in (a, b):
                operand = b if a is self.own else a
                return None if self.own in variables(operand) else (op, operand)
        return None

    @cached_property
    def idle_lanes_may_fail(self) -> bool:
        """Whether `value` may divide by zero past the end of an axis, where the facts do not hold."""
        return Facts().may_divide_by_zero(self.value)

    def may_reorder(self, strict_float: bool) -> bool:
        dtype = self.value.dtype
        licensed = not strict_float and needs_licence(dtype) and all(axis.licensed for axis in self.reducing)
        return self.update is not None and (dtype.is_int or self.update[0] in ("min", "max") or licensed)

    def elements(self, place: Place) -> int:
        """At most how many elements the nest touches at `place`."""
        steps = sorted((abs(place.stride(axis)), axis.extent) for axis in self.axes if place.stride(axis))
        total, run_stride, run = 1, 1, 1
        for stride, extent in steps:
            ratio, spare = divmod(stride, run_stride)
            if not spare and ratio <= run and stride != FAR:  # as in a sliding window
                run += ratio * (extent - 1)
            else:
                total, run_stride, run = total * run, stride, extent
        return min(total * run, 1 + sum(stride * (extent - 1) for stride, extent in steps))

    def size_of(self, places: Iterable[Place]) -> int:
        """The bytes of the data at `places`, if those in one buffer touch much the same."""
        return sum({p.buffer: self.elements(p) * p.buffer.dtype.bytes for p in places}.values())

    @property
    def places(self) -> tuple[Place, ...]:
        return self.place, *self.reads.values(), *(self.last.reads.values() if self.last else ())

    @property
    def footprint(self) -> int:
        return self.size_of(self.places)

    def moved(self, point: Point) -> Nest:
        """The nest with other values for some variables."""
        values = {var: self._scalar(var, form) for var, form in point.items() if var in self.mentions}
        return replace(
            self,
            place=self.place.at(point),
            value=substitute(self.value, values) if values else self.value,
            reads={name: place.at(point) for name, place in self.reads.items()},
            last=self.last and self.last.moved(point),
        )

    def inside(self, axis: Axis, start: Linear = ZERO) -> Nest | None:
        """The nest with one more loop around it, if that is a nest too. A guard may leave no axis of it."""
        own = {axis.var, *(it.var for it in self.axes)}
        for place in self.places:
            if (slope := place.offset.slope(axis.var)) is None or not own.isdisjoint(slope.vars):
                return None
        if any(axis.var in it.trips.vars for it in self.axes):
            return None
        ends = {guard for guard in self.guards if axis.var in guard.vars}
        firsts: set[Linear] = set()  # the facts assume these, so a limit need not show them
        if ends:
            firsts.add(axis.trips - 1)
        for guard in sorted(ends, key=repr):
            if guard.slope(axis.var) != -ONE:
                return None
            limit = self.facts.extreme("min", axis.trips, guard + Linear.of(axis.var) - start + 1)
            axis = axis._replace(limit=limit)
            firsts.add(guard + Linear.of(axis.var) - start)
        if axis.limit is not None and (count := axis.limit.value) is not None:
            axis = axis._replace(extent=count, limit=None, bounded=True)
        guards = (self.guards - ends) | {first for first in firsts if first.terms}
        if ends and axis.trips == ONE and not self.place.stride(axis):  # as in a last tile of one row
            return replace(self.moved({axis.var: start}), guards=guards)
        if (self.initial or self.last) and not self.place.stride(axis):
            return None
        nest = self if start == ZERO else self.moved({axis.var: Linear.of(axis.var) + start})
        axis = axis._replace(licensed=axis.licensed and not self.place.stride(axis))
        nest = replace(nest, axes=(axis, *self.axes), guards=guards)
        return nest if axis.extent > 0 and nest._places_differ() else None

    def _places_differ(self) -> bool:
        """Whether each spatial axis steps over all that those with smaller strides cover."""
        place, facts = self.place, self.facts
        reach, last = ONE, None
        for axis in sorted(
            self.spatial, key=lambda it: (abs(place.stride(it)), place.step(it).size, it.extent)
        ):
            step = place.step(axis) * (-1 if place.stride(axis) < 0 else 1)
            if not facts.nonnegative(step - reach):
                if last is None or not last[0].terms:
                    return False
                rows, spare = facts.divmod(step, last[0])  # ranges prove little about products of sizes
                if spare != ZERO or not facts.nonnegative(rows - last[1]):
                    return False
            reach, last = reach + step * (axis.trips - 1), (step, axis.trips)
        return True

    def after(self, first: Nest) -> Nest | None:
        """One nest for both, if `first` does nothing but set the same places to a constant."""
        if self.initial or not self.reducing or not isinstance(first.value, Const) or first.reducing:
            return None
        runs = all(axis.limit is None for axis in self.reducing)
        if runs and first.guards == self.guards and first._region() == self._region():
            return replace(self, initial=first.value)
        return None

    def before(self, last: Nest) -> Nest | None:
        """One nest for both, if this reduces to one place, and `last` only changes what that holds."""
        if last.axes or last.guards or last.place != self.place or self.guards or self.spatial or self.last:
            return None
        runs = self.reducing and all(axis.limit is None for axis in self.reducing)
        return replace(self, last=last) if runs and not last.facts.may_divide_by_zero(last.value) else None

    def parted(self) -> tuple[Nest, Nest | None]:
        """The nest without what it does last, and a nest for that."""
        return replace(self, last=None), self.last and replace(self.last, axes=self.spatial, facts=self.facts)

    def _region(self) -> tuple[Place, list[tuple[Linear, Linear]]]:
        runs: list[tuple[Linear, Linear]] = []
        for axis in sorted(self.spatial, key=lambda it: (self.place.stride(it), it.extent)):
            step = self.place.step(axis)
            if runs and runs[-1][1].value is not None and step == runs[-1][0] * runs[-1][1]:
                runs[-1] = runs[-1][0], runs[-1][1] * axis.trips
            else:
                runs.append((step, axis.trips))
        return self.place.at({axis.var: ZERO for axis in self.axes}), runs

    def joined(self) -> Nest:
        """With one axis for any two that every access walks as one."""
        mentioned = {*self.mentions, *(self.last.mentions if self.last else ())}
        for outer, inner in (*permutations(self.spatial, 2), *pairwise(self.reducing)):
            if (
                not (outer.parallel or inner.parallel)
                and inner.limit is None
                and mentioned.isdisjoint((outer.var, inner.var))
                and all(place.step(outer) == place.step(inner) * inner.extent for place in self.places)
            ):
                both = outer._replace(
                    var=inner.var,
                    extent=outer.extent * inner.extent,
                    licensed=outer.licensed and inner.licensed,
                    limit=None if outer.limit is None else outer.limit * inner.extent,
                )
                axes = tuple(both if axis is inner else axis for axis in self.axes if axis is not outer)
                return replace(self.moved({outer.var: ZERO}), axes=axes).joined()
        return self

    def split(self, axis: Axis, size: int) -> tuple[Nest, Nest]:
        """The points that fill tiles of `size` along `axis`, and the others."""

        def with_axis(nest: Nest, new: Axis) -> Nest:
            return replace(nest, axes=tuple(new if a == axis else a for a in self.axes))

        count, spare = self.facts.divmod(axis.trips, size)
        if axis.limit is None:
            whole, last = axis._replace(extent=count.constant * size), axis._replace(extent=spare.constant)
        else:
            whole, last = (
                axis._replace(limit=count * size),
                axis._replace(extent=size - 1, limit=spare, bounded=True),
            )
        rest = with_axis(self.moved({axis.var: Linear.of(axis.var) + count * size}), last)
        return with_axis(self, whole), rest if self.place.stride(axis) else replace(rest, initial=None)

    # Back into expressions

    def _scalar(self, var: Var, form: Linear) -> Expr:
        return cast(to_expr(form, self.facts, INT64), var.dtype)

    def index(self, place: Place, point: Point, lanes: Lanes | None = None) -> Expr:
        base = to_expr(place.at(point).offset, self.facts, INT64)
        if lanes is None or lanes.width == 1 or not place.stride(lanes.axis):
            return base
        return Ramp(base, to_expr(place.step(lanes.axis), self.facts, INT64), lanes.width)

    def _mask(self, index: Expr, point: Point, lanes: Lanes | None) -> Expr | None:
        return None if lanes is None or index.dtype.lanes == 1 else self.mask(point, lanes)

    def mask(self, point: Point, lanes: Lanes) -> Expr | None:
        """The lanes that lie before the limit of their axis, if some may not."""
        if not lanes.masked:
            return None
        left = self.facts.extreme("min", lanes.axis.trips - point[lanes.axis.var], Linear(lanes.width))
        numbers = Ramp(Const(0, INT32), Const(1, INT32), lanes.width)
        return Binary("<", numbers, broadcast(to_expr(left, self.facts, INT32), lanes.width))

    def load(self, place: Place, point: Point, lanes: Lanes | None = None) -> Expr:
        index = self.index(place, point, lanes)
        return Load(place.buffer, (index,), self._mask(index, point, lanes))

    def store(self, value: Expr, point: Point, lanes: Lanes | None = None) -> Store:
        index = self.index(self.place, point, lanes)
        stored = broadcast(value, index.dtype.lanes)
        return Store(self.place.buffer, (index,), stored, self._mask(index, point, lanes))

    def evaluate(self, expr: Expr, point: Point, lanes: Lanes, given: Mapping[Var, Expr]) -> Expr:
        """A part of `value` at `point`. Some reads may be `given`. It is a scalar if no lane differs."""
        done: dict[Expr, Expr] = dict(given.items())
        for name, place in ((self.own, self.place), *self.reads.items()):
            if name not in done and name in self.mentions:
                done[name] = self.load(place, point, lanes)
        for var, form in point.items():
            if var in self.mentions:
                done[var] = self._scalar(var, form)
                if var is lanes.axis.var and lanes.width > 1:
                    done[var] = Ramp(done[var], Const(1, var.dtype), lanes.width)

        def widen(node: Expr) -> Expr:
            if node not in done:
                done[node] = with_operands(node, [widen(arg) for arg in node.args])
            return done[node]

        return widen(expr)


def with_operands(node: Expr, args: list[Expr]) -> Expr:
    """The same lanewise operation, on operands of any number of lanes."""
    lanes = max((arg.dtype.lanes for arg in args), default=1)
    same = tuple(broadcast(arg, lanes) for arg in args)
    if isinstance(node, Call):
        return Call(node.callee, node.name, same, node.dtype.with_lanes(lanes), node.span)
    return node.with_args(same)
