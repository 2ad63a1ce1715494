"""How a reduction block combines its terms, so that partial results can be started and merged.

A block is made of independent updates such as `B[i] = B[i] + x`, or is an argmin or an argmax: a
value and an index that are selected together. The latter is recognised by what it selects for each
way in which its operands can compare, and so in any spelling.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Final, Literal

from tirc.analysis.reduction import identity, update_of
from tirc.errors import Span, TircError, note
from tirc.ir import Binary, Block, Body, Expr, If, Init, Let, Load, Not, Op, Select, Stmt, Store, Var
from tirc.ir.build import all_of, binary, negate
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import has_effects, subexprs

_Tie = Literal["smaller", "larger", "first", "last"]

#: Which index a tie keeps, by the outcomes when 1 is held and 0 or 2 is offered.
_TIES: Final[Mapping[tuple[int | None, ...], _Tie]] = {
    (0, 1): "smaller",
    (1, 2): "larger",
    (1, 1): "first",
    (0, 2): "last",
}
_OPERATIONS: Final[Mapping[str, Callable[[int, int], int]]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Updates:
    """`target = target op term` for each of the targets. `terms` are there if each update always runs."""

    targets: tuple[Load, ...]
    ops: tuple[Op, ...]
    terms: tuple[Expr, ...] | None
    #: The targets whose values may depend on the order of the terms.
    inexact: tuple[Load, ...]

    @property
    def identities(self) -> list[Expr]:
        return [identity(op, target.dtype) for op, target in zip(self.ops, self.targets, strict=True)]

    def merge(self, targets: Sequence[Load], partials: Sequence[Load]) -> Body:
        parts = zip(self.ops, targets, partials, strict=True)
        return tuple(
            assign(target, binary(op, target, partial, target.span)) for op, target, partial in parts
        )


@dataclass(frozen=True)
class Selection:
    """The value at `targets[best]` keeps the `op` of the `candidate`s, and the other target its index."""

    targets: tuple[Load, ...]
    best: int
    op: Literal["min", "max"]
    tie: _Tie
    candidate: Expr

    @property
    def inexact(self) -> tuple[Load, ...]:
        return tuple(target for target in self.targets if target.dtype.is_float)

    @property
    def is_ordered(self) -> bool:
        """Whether a tie goes by the order of the terms. Their positions are then a third target."""
        return self.tie in ("first", "last")

    @property
    def identities(self) -> list[Expr]:
        value, index = self.targets[self.best], self.targets[1 - self.best]
        pair = [
            identity(self.op, value.dtype),
            identity("min" if self.tie == "smaller" else "max", index.dtype),
        ]
        return pair[::-1] if self.best else pair

    def takes(self, held: Expr) -> Expr:
        """For ordered ties, whether the candidate replaces the value `held`."""
        if self.tie == "last":
            return binary(">=" if self.op == "max" else "<=", self.candidate, held)
        return binary(">" if self.op == "max" else "<", self.candidate, held)

    def merge(self, targets: Sequence[Load], partials: Sequence[Load]) -> Body:
        key = 2 if self.is_ordered else 1 - self.best
        held, offered = targets[self.best], partials[self.best]
        wins_tie = binary("<" if self.tie in ("smaller", "first") else ">", partials[key], targets[key])
        better = binary(">" if self.op == "max" else "<", offered, held)
        takes = binary("or", better, binary("and", binary("==", offered, held), wins_tie))
        lets = [
            Let(
                Var(f"v_{old.buffer.name}", old.dtype, exact=False),
                Select(takes, new, old, "Select"),
                old.span,
            )
            for old, new in zip(targets, partials, strict=True)
        ]
        return (*lets, *(assign(target, let.var) for target, let in zip(targets, lets, strict=True)))


def assign(target: Load, value: Expr) -> Store:
    return Store(target.buffer, target.indices, value, None, target.span)


def combiner_of(block: Block) -> Updates | Selection:
    """Raises TircError unless the order in which the block takes its terms can be changed."""
    reader = _Reader(block)
    reader.read(block.body, ())
    if not reader.stores:
        raise reader.refusal("it stores nothing", block.span)
    targets = tuple(Load(it.buffer, it.indices, None, it.span) for it, _ in reader.stores)
    if len(targets) == 2 and (selection := _selection(targets, reader.stores)) is not None:
        return selection
    ops, terms, inexact = [], [], []
    for target, (store, guards) in zip(targets, reader.stores, strict=True):
        update = update_of(store)
        if update is None or _reads_any(targets, update.operand, *guards, *store.indices):
            raise reader.refusal(
                f"this is not a commutative and associative update of {store.buffer.name}", store.span
            )
        op, term = update.op, update.operand
        ops.append(op)
        inexact += [] if update.is_exact else [target]
        if not guards and store.value in (Binary(op, target, term), Binary(op, term, target)):
            terms.append(term)
    return Updates(targets, tuple(ops), tuple(terms) if len(terms) == len(ops) else None, tuple(inexact))


def _reads_any(targets: Sequence[Load | Store], *exprs: Expr) -> bool:
    buffers = {target.buffer for target in targets}
    return any(isinstance(node, Load) and node.buffer in buffers for node in subexprs(*exprs))


class _Reader:
    """Collects each store with its conditions, both in terms of what memory holds when the block starts."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.stores: list[tuple[Store, tuple[Expr, ...]]] = []
        self._lets = Rewriter()

    def refusal(self, reason: str, span: Span | None) -> TircError:
        return TircError(
            f"block {self.block.name} is not a reduction that can be factored",
            notes=[note(reason, span)],
            hint="rfactor takes sums, products, minima, maxima, bitwise and logical folds, argmin and argmax",
        )

    def read(self, body: Body, guards: tuple[Expr, ...]) -> None:
        for stmt in body:
            if has_effects(*stmt.exprs):
                raise self.refusal("this call may have effects", stmt.span)
            done = [store for store, _ in self.stores]
            if _reads_any(done, *stmt.exprs) or (
                isinstance(stmt, Store) and stmt.buffer in [it.buffer for it in done]
            ):
                raise self.refusal("this uses an accumulator that the block has just updated", stmt.span)
            self._read(stmt, guards)

    def _read(self, stmt: Stmt, guards: tuple[Expr, ...]) -> None:
        match stmt:
            case Let(var, value):
                self._lets.values[var] = self._lets.expr(value)
            case If(condition, then, otherwise):
                condition = self._lets.expr(condition)
                self.read(then, (*guards, condition))
                self.read(otherwise, (*guards, negate(condition)))
            case Store(_, indices, value, None) if value.dtype.lanes == 1:
                store = replace(stmt, indices=self._lets.exprs(indices), value=self._lets.expr(value))
                self.stores.append((store, guards))
            case Init():
                pass
            case _:
                raise self.refusal("this is not a let, an if or the store of a scalar", stmt.span)


def _selection(
    targets: tuple[Load, ...], stores: Sequence[tuple[Store, tuple[Expr, ...]]]
) -> Selection | None:
    results = [
        Select(all_of(guards), store.value, target) if guards else store.value
        for target, (store, guards) in zip(targets, stores, strict=True)
    ]
    offers = [
        [it for it in _choices(result, targets) if it != target]
        for target, result in zip(targets, results, strict=True)
    ]
    if any(len(offer) != 1 or _reads_any(targets, *offer) for offer in offers) or offers[0] == offers[1]:
        return None
    for best, other in ((0, 1), (1, 0)):
        # What value and index come out when (1, 1) is held and each pair of 0, 1 and 2 is offered.
        table = {}
        for value, index in product(range(3), repeat=2):
            pairs = [{targets[best]: 1, offers[best][0]: value}, {targets[other]: 1, offers[other][0]: index}]
            table[value, index] = _evaluate(results[best], pairs), _evaluate(results[other], pairs)
        win = 0 if table[0, 0][0] == 0 else 2
        is_extreme = all(
            table[win, index] == (win, index) and table[2 - win, index] == (1, 1) and table[1, index][0] == 1
            for index in range(3)
        )
        if (
            is_extreme
            and targets[other].dtype.is_int
            and (tie := _TIES.get((table[1, 0][1], table[1, 2][1])))
        ):
            return Selection(targets, best, "max" if win else "min", tie, offers[best][0])
    return None


def _choices(expr: Expr, targets: Sequence[Load]) -> dict[Expr, None]:
    """The expressions among which `expr` selects by looking at `targets`."""
    match expr:
        case Select(_, a, b) | Binary("min" | "max", a, b) if _reads_any(targets, expr):
            return _choices(a, targets) | _choices(b, targets)
    return {expr: None}


def _evaluate(expr: Expr, pairs: Sequence[Mapping[Expr, int]]) -> int | None:
    """The value of `expr`, if it only compares the members of each of `pairs`, and selects among them."""
    for pair in pairs:
        if expr in pair:
            return pair[expr]
    match expr:
        case Select(condition, then, otherwise):
            taken = _evaluate(condition, pairs)
            return None if taken is None else _evaluate(then if taken else otherwise, pairs)
        case Not(value):
            return None if (inner := _evaluate(value, pairs)) is None else not inner
        case Binary(op, a, b) if op in ("and", "or") or any(a in pair and b in pair for pair in pairs):
            left, right = _evaluate(a, pairs), _evaluate(b, pairs)
            if left is not None and right is not None and op in _OPERATIONS:
                return _OPERATIONS[op](left, right)
    return None
