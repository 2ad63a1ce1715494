"""Tensors as formulas.

    for y, x in T.grid(56, 56):                 a piece with the loops y and x,
        total = 0.0                             a fold, which is optional,
        for k in range(64):
            total = total + A[y, x, k] * W[k]
        P[y + 1, x + 1] = T.max(total, 0.0)     a place and a value

The pieces of a tensor's formula write each of its elements once. Every load is proved in bounds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Final, NamedTuple, TypeAlias

from tirc.arith import ONE, ZERO, Facts, Linear, to_expr
from tirc.arith.simplify import simplify_value
from tirc.errors import Span
from tirc.ir import INT64, Buffer, Const, Expr, Load, Var
from tirc.ir.graph import Binding
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import subexprs
from tirc.passes.auto.stages import Loop, Use, guess, use_of
from tirc.schedule.inverse import put

#: Loops from 0, outermost first. None has just one iteration.
Extents: TypeAlias = Mapping[Var, Linear]

#: How many sets of loops, and how many tensors, have their descriptions remembered.
_RECENT: Final = 256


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
        """They take every loop to run, those of the fold too."""
        return _inside(self.sizes, (*self.extents.items(), *self.depths.items()))

    @property
    def depths(self) -> Extents:
        """The loops of the fold."""
        return self.fold.extents if self.fold else {}

    @cached_property
    def spatial(self) -> tuple[Loop, ...]:
        """In the order of the tensor's memory."""
        loops = (Loop(var, it.value, guess(it), False) for var, it in self.extents.items())
        return tuple(sorted(loops, key=lambda loop: -(self.write.stride(loop) or 0)))

    @cached_property
    def reducing(self) -> tuple[Loop, ...]:
        return tuple(Loop(var, it.value, guess(it), True) for var, it in self.depths.items())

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
        return self._use(self.tensor, self.place)

    @cached_property
    def loads(self) -> Mapping[Load, Use]:
        found = dict.fromkeys(node for node in subexprs(*self.exprs) if isinstance(node, Load))
        return {it: self._use(it.buffer, map(self.facts.index, it.indices)) for it in found}

    def _use(self, tensor: Buffer, indices: Iterable[Linear]) -> Use:
        return _use_of(tensor, self.sizes)._replace(indices=tuple(indices))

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

    def is_affine(self, *uses: Use) -> bool:
        """Whether each of these reads moves in even steps."""
        return self.gathers.isdisjoint(uses) and all(
            use.stride(loop) is not None for use in uses for loop in self.loops
        )

    def gathers_from(self, tensor: Buffer) -> bool:
        return any(use.buffer is tensor for use in self.gathers)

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
        high, low = loop.var.fresh(), loop.var.fresh()
        inner = Linear(size) if isinstance(size, int) else size

        def finer(extents: Extents) -> Extents:
            found: dict[Var, Linear] = {}
            for var, extent in extents.items():
                found |= (
                    {high: self.facts.divide(extent, inner), low: inner} if var is loop.var else {var: extent}
                )
            return found

        point = {loop.var: Linear.of(high) * inner + Linear.of(low)}
        return self.moved(point, finer(self.extents), finer(self.depths))

    def joining(self, other: Piece) -> Piece:
        """As coming from the calls of `other` too."""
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


@lru_cache(_RECENT)
def _inside(sizes: Facts, loops: tuple[tuple[Var, Linear], ...]) -> Facts:
    """The versions of a piece share their facts, and so what those have worked out."""
    facts = sizes
    for var, extent in loops:
        facts = facts.declare(var, ZERO, extent - 1)
    return facts


@lru_cache(_RECENT)
def _use_of(tensor: Buffer, sizes: Facts) -> Use:
    return use_of(tensor, (), sizes)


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
