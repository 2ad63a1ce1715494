"""Tensors as formulas, and a network of them.

    for y, x in T.grid(56, 56):                 a piece with the loops y and x,
        total = 0.0                             a fold, which is optional,
        for k in range(64):
            total = total + A[y, x, k] * W[k]
        P[y + 1, x + 1] = T.max(total, 0.0)     a place and a value

The pieces of a tensor's formula write each of its elements once. Every load is proved in bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple, TypeAlias

from tirc.arith import ONE, ZERO, Facts, Linear, to_expr
from tirc.arith.simplify import simplify_value
from tirc.errors import Span
from tirc.ir import INT64, Buffer, Const, Expr, Load, Var
from tirc.ir.graph import Binding
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import subexprs, variables
from tirc.passes.auto.stages import Loop, Use, guess, use_of
from tirc.schedule.inverse import put

#: Loops from 0, outermost first. None has just one iteration.
Extents: TypeAlias = Mapping[Var, Linear]


def index_of(form: Linear, facts: Facts) -> Expr:
    return to_expr(form, facts, INT64)


class Fold(NamedTuple):
    """`total = start`, and then `total = step` at each point of `extents`."""

    extents: Extents
    total: Var
    start: Const
    step: Expr
    may_reorder: bool


@dataclass(frozen=True, eq=False)
class Piece:
    tensor: Buffer
    extents: Extents
    #: Each loop is a digit of one index.
    place: tuple[Linear, ...]
    value: Expr
    fold: Fold | None
    #: What is known of the graph's sizes.
    sizes: Facts
    #: The calls that it comes from.
    calls: tuple[Binding, ...]
    #: Those of the block that it comes from.
    name: str
    span: Span | None

    @cached_property
    def facts(self) -> Facts:
        facts = self.sizes
        for var, extent in {**self.extents, **(self.fold.extents if self.fold else {})}.items():
            facts = facts.declare(var, ZERO, extent - 1)
        return facts

    @cached_property
    def spatial(self) -> tuple[Loop, ...]:
        """In the order of the tensor's memory."""
        loops = (Loop(var, it.value, guess(it), False) for var, it in self.extents.items())
        return tuple(sorted(loops, key=lambda loop: -(self.write.stride(loop) or 0)))

    @cached_property
    def reducing(self) -> tuple[Loop, ...]:
        extents = self.fold.extents if self.fold else {}
        return tuple(Loop(var, it.value, guess(it), True) for var, it in extents.items())

    @property
    def loops(self) -> tuple[Loop, ...]:
        return self.spatial + self.reducing

    @property
    def points(self) -> int:
        return prod(loop.size for loop in self.spatial)

    @property
    def depth(self) -> int:
        return prod(loop.size for loop in self.reducing)

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (self.fold.step, self.value) if self.fold else (self.value,)

    @property
    def target(self) -> Load:
        return Load(self.tensor, tuple(index_of(it, self.facts) for it in self.place))

    @cached_property
    def write(self) -> Use:
        return use_of(self.tensor, self.place, self.facts)

    @cached_property
    def loads(self) -> Mapping[Load, Use]:
        found = dict.fromkeys(node for node in subexprs(*self.exprs) if isinstance(node, Load))
        return {it: use_of(it.buffer, map(self.facts.index, it.indices), self.facts) for it in found}

    @cached_property
    def reads(self) -> tuple[Use, ...]:
        return tuple(dict.fromkeys(self.loads.values()))

    @cached_property
    def operands(self) -> tuple[Use, ...]:
        """The reads that move with the fold."""
        return tuple(use for use in self.reads if any(map(use.moves_with, self.reducing)))

    @property
    def is_contraction(self) -> bool:
        """Whether it folds several operands, and an element of one serves many results."""
        distinct = {use.buffer for use in self.operands}
        return len(distinct) > 1 and not all(
            it.moves_with(loop) for it in self.operands for loop in self.spatial
        )

    @property
    def reads_rows(self) -> bool:
        """Whether neighbouring results read neighbouring elements, or the same."""
        return all(use.stride(loop) in (0, 1) for use in self.reads for loop in self.spatial[-1:])

    @cached_property
    def gathers(self) -> frozenset[Use]:
        """The reads with an index that is not exact. It may wrap, or come from memory or from the total."""
        return frozenset(use for load, use in self.loads.items() if not all(it.exact for it in load.indices))

    def is_affine(self, use: Use) -> bool:
        return use not in self.gathers and all(use.stride(it) is not None for it in self.loops)

    def reads_of(self, tensor: Buffer) -> list[Use]:
        return [use for use in self.reads if use.buffer is tensor]

    def mapped(self, change: Callable[[Expr], Expr]) -> Piece:
        fold = self.fold and self.fold._replace(step=change(self.fold.step))
        return replace(self, value=change(self.value), fold=fold)

    def with_loads(self, change: Callable[[Load], Expr]) -> Piece:
        return self.mapped(Loads(change).expr)

    def simplified(self) -> Piece:
        return self.mapped(lambda expr: simplify_value(expr, self.facts))

    def moved(self, point: Mapping[Var, Linear], extents: Extents, fold: Extents | None = None) -> Piece:
        """The piece over other loops, in terms of which `point` gives those that are gone."""
        ones = {var: ZERO for group in (extents, fold or {}) for var, it in group.items() if it.value == 1}
        new = replace(self, extents=_without(extents, ones))
        if self.fold and fold is not None:
            new = replace(new, fold=self.fold._replace(extents=_without(fold, ones)))
        forms = {**ones, **{var: put(form, ones, new.facts) for var, form in point.items()}}
        values = {var: index_of(form, new.facts) for var, form in forms.items()}
        place = tuple(put(index, forms, new.facts) for index in self.place)
        return replace(new, place=place).mapped(Rewriter(values).expr).simplified()

    def split(self, loop: Loop, size: Linear | int) -> Piece:
        """With two loops for one, of which the inner has `size` iterations. That divides its extent."""
        high, low, inner = loop.var.fresh(), loop.var.fresh(), Linear(size) if isinstance(size, int) else size

        def finer(extents: Extents) -> Extents:
            groups = (
                {high: self.facts.divide(it, inner), low: inner} if var is loop.var else {var: it}
                for var, it in extents.items()
            )
            return {var: it for group in groups for var, it in group.items()}

        point = {loop.var: Linear.of(high) * inner + Linear.of(low)}
        return self.moved(point, finer(self.extents), finer(self.fold.extents if self.fold else {}))

    def joining(self, other: Piece) -> Piece:
        return replace(self, calls=tuple(dict.fromkeys((*other.calls, *self.calls))))

    def solve(self, indices: Iterable[Linear], facts: Facts) -> dict[Var, Linear]:
        """The loops' values at which the piece writes `indices`."""
        point = {}
        for place, index in zip(self.place, indices, strict=True):
            digits, offset = place.split_vars(self.extents)
            rest = index - offset
            weights = {var: digits.slope(var) or ONE for var in self.extents if var in digits.vars}
            for var in sorted(weights, key=lambda var: -guess(weights[var])):
                point[var], rest = facts.divmod(rest, weights[var])
        return point


def _without(extents: Extents, gone: Iterable[Var]) -> Extents:
    return {var: extent for var, extent in extents.items() if var not in gone}


class Loads(Rewriter):
    """Changes each load, once its indices have been changed."""

    def __init__(self, change: Callable[[Load], Expr]) -> None:
        super().__init__()
        self._change = change

    def expr(self, expr: Expr) -> Expr:
        expr = self.operands(expr)
        return self._change(expr) if isinstance(expr, Load) else expr


Formula: TypeAlias = tuple[Piece, ...]


class Network:
    """A tensor without a formula is an input."""

    def __init__(self, sizes: Facts) -> None:
        self.sizes = sizes
        self.formulas: dict[Buffer, Formula] = {}
        #: The tensors that the rest of the graph needs, laid out as it declares them.
        self.pinned: set[Buffer] = set()
        #: The tensors that are known before the first call of the graph.
        self.constants: set[Buffer] = set()
        self._readers: dict[Buffer, dict[Buffer, None]] = {}

    def define(self, tensor: Buffer, formula: Formula) -> None:
        for source in self.sources(tensor):
            del self._readers[source][tensor]
        self.formulas[tensor] = formula
        for source in self.sources(tensor):
            self._readers.setdefault(source, {})[tensor] = None

    def spread_constants(self) -> None:
        """A formula of constants is one too, unless it depends on a size."""
        for tensor in self.in_order():
            exprs = (expr for piece in self.formulas[tensor] for expr in piece.exprs)
            is_fixed = self.sizes.sizes.isdisjoint(variables(*tensor.shape, *exprs))
            if is_fixed and self.constants.issuperset(self.sources(tensor)):
                self.constants.add(tensor)

    def release(self, tensor: Buffer) -> None:
        """Drops a formula if nothing needs it."""
        if tensor in self.formulas and tensor not in self.pinned and not self.readers(tensor):
            sources = self.sources(tensor)
            self.define(tensor, ())
            del self.formulas[tensor]
            for source in sources:
                self.release(source)

    def relay(self, piece: Piece, place: Sequence[Linear]) -> Piece:
        """Stores a whole formula in a new tensor. Each index of `place` is one of the piece's, or a loop."""
        old = piece.tensor
        kept = {index: at for at, index in enumerate(piece.place)}
        extents = {Linear.of(var): index_of(it, self.sizes) for var, it in piece.extents.items()}
        new = replace(old, shape=tuple(old.shape[kept[it]] if it in kept else extents[it] for it in place))

        def relaid(reader: Piece) -> Piece:
            def moved(load: Load) -> Expr:
                if load.buffer is not old:
                    return load
                point = piece.solve(map(reader.facts.index, load.indices), reader.facts)
                digits = {Linear.of(var): index_of(it, reader.facts) for var, it in point.items()}
                return load.on(
                    new, tuple(load.indices[kept[it]] if it in kept else digits[it] for it in place)
                )

            return reader.with_loads(moved)

        self.define(new, (replace(piece, tensor=new, place=tuple(place)),))
        for reader in self.readers(old):
            self.define(reader, tuple(map(relaid, self.formulas[reader])))
        self.release(old)
        return self.formulas[new][0]

    def sources(self, tensor: Buffer) -> list[Buffer]:
        pieces = self.formulas.get(tensor, ())
        return list(dict.fromkeys(load.buffer for piece in pieces for load in piece.loads))

    def readers(self, tensor: Buffer) -> list[Buffer]:
        return list(self._readers.get(tensor, ()))

    def whole(self, tensor: Buffer) -> Piece | None:
        """A formula's only piece."""
        formula = self.formulas.get(tensor, ())
        return formula[0] if len(formula) == 1 else None

    def is_private(self, tensor: Buffer, reader: Buffer) -> bool:
        """Whether `reader` is all that needs the formula of `tensor`, and is computed as often."""
        return (
            tensor in self.formulas
            and tensor not in self.pinned
            and self.readers(tensor) == [reader]
            and (tensor in self.constants) == (reader in self.constants)
        )

    def in_order(self) -> list[Buffer]:
        """The tensors with a formula, each after its sources."""
        done: dict[Buffer, None] = {}

        def visit(tensor: Buffer) -> None:
            if tensor in self.formulas and tensor not in done:
                for source in self.sources(tensor):
                    visit(source)
                done[tensor] = None

        for tensor in self.formulas:
            visit(tensor)
        return list(done)
