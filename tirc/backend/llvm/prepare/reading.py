"""A store as the smallest `Nest`: its loads become named places, and its lanes an axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tirc.arith import Facts, Linear, lane
from tirc.backend.llvm.prepare.nest import Axis, Nest, Place, with_operands
from tirc.ir import (
    Binary,
    Broadcast,
    Buffer,
    Call,
    Callee,
    Cast,
    Const,
    Expr,
    Load,
    Not,
    Ramp,
    Select,
    Store,
    Var,
)
from tirc.ir.build import binary, cast
from tirc.ir.intrinsics import LANEWISE
from tirc.ir.walk import is_effect


class _Irregular(Exception):
    """The store is not one that a nest can hold."""


class _Reader:
    def __init__(self, store: Store, facts: Facts, overlap: Callable[[Buffer, Buffer], bool]) -> None:
        self.lanes = store.value.dtype.lanes
        self.facts = facts.in_lanes(self.lanes)
        self.place = self._place(store.buffer, store.indices[0])
        self.own = Var("own", store.buffer.dtype, exact=False)
        self.names: dict[Place, Var] = {}
        self.eager: set[Var] = set()
        self._overlap = overlap
        self._done: dict[tuple[Expr, bool], Expr] = {}

    def _place(self, buffer: Buffer, index: Expr) -> Place:
        if not index.exact or (form := self.facts.index(index)).volatile:
            raise _Irregular
        return Place(buffer, form)

    def scalar(self, expr: Expr, eager: bool = True) -> Expr:
        if (expr, eager) not in self._done:
            self._done[expr, eager] = self._scalar(expr, eager)
        return self._done[expr, eager]

    def _scalar(self, expr: Expr, eager: bool) -> Expr:
        match expr:
            case Const() | Var() if expr.dtype.lanes == 1 and expr.dtype.kind != "handle":
                return expr
            case Load(buffer, (index,), None):
                return self._read(self._place(buffer, index), eager)
            case Broadcast(value):
                return self.scalar(value, eager)
            case Ramp(base, stride) if expr.dtype.lanes == self.lanes:
                step = binary("*", cast(lane(self.lanes), base.dtype), self.scalar(stride, eager))
                return binary("+", self.scalar(base, eager), step)
            case Select() | Binary("and" | "or"):
                first, *others = expr.args
                return with_operands(
                    expr, [self.scalar(first, eager), *[self.scalar(a, False) for a in others]]
                )
            case Binary() | Not() | Cast():
                return with_operands(expr, [self.scalar(arg, eager) for arg in expr.args])
            case Call(_, name) if name in LANEWISE and not is_effect(expr):
                return with_operands(expr, [self.scalar(arg, eager) for arg in expr.args])
            case Call(Callee.INTRINSIC, "reinterpret", args=(bits,)) if bits.dtype.lanes == expr.dtype.lanes:
                if "handle" not in (bits.dtype.kind, expr.dtype.kind):
                    return with_operands(expr, [self.scalar(bits, eager)])
        raise _Irregular

    def _read(self, place: Place, eager: bool) -> Var:
        if place == self.place:
            return self.own
        if self._overlap(place.buffer, self.place.buffer):
            raise _Irregular
        name = self.names.setdefault(place, Var(place.buffer.name, place.buffer.dtype, exact=False))
        if eager:
            self.eager.add(name)
        return name


def nest_of(store: Store, facts: Facts, overlap: Callable[[Buffer, Buffer], bool]) -> Nest | None:
    """The nest of a single store, whose only axis is that of its lanes."""
    if store.mask is not None:
        return None
    try:
        reader = _Reader(store, facts, overlap)
        value = reader.scalar(store.value)
    except _Irregular:
        return None
    reads = {name: place for place, name in reader.names.items()}
    nest = Nest((), reader.place, value, reader.own, reads, frozenset(reads.keys() - reader.eager), facts)
    if reader.lanes == 1:
        return nest
    wide = nest.inside(Axis(lane(reader.lanes), reader.lanes))
    if wide is None or wide.reducing:
        return None
    own = lane(reader.lanes).fresh()  # code generation has its own use for that variable
    return replace(wide.moved({lane(reader.lanes): Linear.of(own)}), axes=(Axis(own, reader.lanes),))
