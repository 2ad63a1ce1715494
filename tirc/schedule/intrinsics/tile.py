"""The normal form in which a description and a part of a program are compared.

A tile is a list of stores, each inside digits: loops that count from 0 by 1 to a constant. Axes and
lets are put in, unit loops are gone, a fused loop is cut where its indices divide it, and an init is a
store of its own outside the loops of the reduction.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Final, NamedTuple

from tirc.analysis.scope import trip_count
from tirc.arith import ZERO, Facts, Linear
from tirc.arith.linear import Division
from tirc.errors import Diagnostic, Span, TircError, note
from tirc.ir import INT64, Attr, Block, Body, Buffer, Expr, For, If, Init, Let, Load, Stmt, Store, Var
from tirc.ir.build import binary, cast, chain, integer, negate
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import has_effects, statements, subexprs

MAX_NODES: Final = 1_000
MAX_STORES: Final = 32
SPLIT_INIT: Final = "move the init out of the tile with decompose_reduction"


class Mismatch(TircError):
    """Why a tile is not the intrinsic. With a `buffer`, a copy of that operand might fit."""

    def __init__(
        self, reason: str, *notes: Diagnostic, hint: str | None = None, buffer: Buffer | None = None
    ) -> None:
        super().__init__(reason, notes=notes, hint=hint)
        self.buffer = buffer


def differing(
    reason: str, ours: tuple[str, Span | None], theirs: tuple[str, Span | None], hint: str | None = None
) -> Mismatch:
    """A mismatch with one note in the program, and one in the intrinsic's file."""
    return Mismatch(reason, note(*ours), note(*theirs), hint=hint)


class Digit(NamedTuple):
    """`var` counts `weight` iterations of `loop` at a time, from the last if it `is_flipped`."""

    var: Var
    extent: int
    loop: For
    weight: int
    is_flipped: bool


class Piece(NamedTuple):
    digits: tuple[Digit, ...]  # outermost first
    guards: tuple[Expr, ...]
    store: Store
    is_init: bool

    @property
    def target(self) -> Load:
        return Load(self.store.buffer, self.store.indices, None, self.store.span)

    @property
    def loads(self) -> list[Load]:
        return [it for it in subexprs(*self.guards, *self.store.exprs) if isinstance(it, Load)]


class Tile(NamedTuple):
    pieces: list[Piece]
    facts: Facts  # with every digit
    #: The digits that only reduce axes use.
    reducing: frozenset[Var]
    #: Whether the pieces, as they stand, run in the order of the text.
    in_order: bool


def read_tile(body: Body, facts: Facts, block: Block | None = None) -> Tile:
    """`body` is that of `block`, if given, and `facts` hold at its start."""
    reader = _Reader(body, facts)
    while True:
        tile = reader.read(block)
        if not reader.refine(tile):
            return tile


def column(indices: Sequence[Linear], digit: Digit) -> tuple[int, ...]:
    """How far one step of the digit moves each index."""
    return tuple(index.terms.get(digit.var, 0) for index in indices)


def is_one_to_one(steps: Iterable[tuple[Sequence[int], int]]) -> bool:
    """Whether counters with these columns and extents never reach one element twice."""
    moving = [(step, extent) for step, extent in steps if extent > 1]
    if not all(any(step) for step, _ in moving):
        return False
    for weights in zip(*(step for step, _ in moving), strict=True):
        reach = 0
        for weight, extent in sorted((abs(it), n) for it, (_, n) in zip(weights, moving, strict=True) if it):
            if weight <= reach:
                return False
            reach += weight * (extent - 1)
    return True


def _unfit(reason: str, span: Span | None, hint: str | None = None) -> Mismatch:
    return Mismatch(reason, note("that is here", span), hint=hint)


class _Reader:
    def __init__(self, body: Body, facts: Facts) -> None:
        self._body, self._outside = body, facts
        self._stored = {stmt.buffer for stmt in statements(body) if isinstance(stmt, Store)}
        #: By loop, the weights at which it is cut; and the digits that count backwards.
        self._cuts: dict[Var, set[int]] = {}
        self._flips: set[tuple[Var, int]] = set()

    def read(self, block: Block | None) -> Tile:
        self._facts, self._values, self._hoists = self._outside, Rewriter(), False
        self._kinds: dict[Var, set[str]] = {}
        pieces = list(islice(self._pieces(self._body, (), (), block), MAX_STORES + 1))
        if len(pieces) > MAX_STORES:
            raise _unfit(f"a tile has at most {MAX_STORES} stores", pieces[-1].store.span)
        reducing = frozenset(var for var, kinds in self._kinds.items() if kinds == {"reduce"})
        return Tile(pieces, self._facts, reducing, not (self._hoists or self._flips))

    def refine(self, tile: Tile) -> bool:
        """Cuts a digit that an index divides, or turns one that moves a store backwards, if there is one."""
        for piece in tile.pieces:
            forms = [tile.facts.index(it) for load in (piece.target, *piece.loads) for it in load.indices]
            divisions = [atom for form in forms for atom in form.terms if isinstance(atom, Division)]
            for digit in piece.digits:
                for division in divisions:
                    if self._cut(digit, division):
                        return True
                key, steps = (digit.loop.var, digit.weight), column(forms[: len(piece.store.indices)], digit)
                if next(filter(None, steps), 0) < 0 and key not in self._flips:
                    self._flips.add(key)
                    return True
        return False

    def _cut(self, digit: Digit, division: Division) -> bool:
        scale, divisor = abs(division.dividend.terms.get(digit.var, 0)), division.divisor.value
        if not (scale and divisor) or divisor % scale:
            return False
        if is_new := 1 < (radix := divisor // scale) < digit.extent and digit.extent % radix == 0:
            self._cuts.setdefault(digit.loop.var, set()).add(digit.weight * radix)
        return is_new

    def _pieces(
        self, body: Body, digits: tuple[Digit, ...], guards: tuple[Expr, ...], block: Block | None
    ) -> Iterator[Piece]:
        for position, stmt in enumerate(body):
            if has_effects(*stmt.exprs):
                raise _unfit("the tile makes a call", stmt.span)
            match stmt:
                case For():
                    yield from self._pieces(stmt.body, (*digits, *self._digits(stmt)), guards, None)
                case Attr():
                    yield from self._pieces(stmt.body, digits, guards, None)
                case If(condition, then, otherwise):
                    for branch, test in ((then, condition), (otherwise, negate(condition))):
                        yield from self._pieces(branch, digits, (*guards, *self._open(test, stmt)), None)
                case Block():
                    inner = guards if stmt.where is None else (*guards, *self._open(stmt.where, stmt))
                    self._bind_axes(stmt)
                    yield from self._pieces(stmt.body, digits, inner, stmt)
                case Init() if block is not None:
                    yield from self._init(stmt, block, digits, guards)
                case Let(var, value):
                    rest = [it for it in body[position:] if not isinstance(it, Let)]
                    is_last = len(rest) == 1 and isinstance(rest[0], Store)
                    self._values.values[var] = self._put(value) if is_last else self._steady(value, stmt)
                case Store(mask=None) if stmt.value.dtype.lanes == 1:
                    indices, value = tuple(map(self._put, stmt.indices)), self._put(stmt.value)
                    yield Piece(digits, guards, Store(stmt.buffer, indices, value, None, stmt.span), False)
                case _:
                    raise _unfit(
                        "a tile holds only loops, conditions and stores of single elements", stmt.span
                    )

    def _put(self, expr: Expr) -> Expr:
        expr = self._values.expr(expr)
        if next(islice(subexprs(expr), MAX_NODES, None), None) is not None:
            raise _unfit(f"an expression of a tile has at most {MAX_NODES:,} nodes", expr.span)
        return expr

    def _steady(self, expr: Expr, stmt: Stmt) -> Expr:
        """`expr`, which may be evaluated later than it is written."""
        expr = self._put(expr)
        if any(isinstance(it, Load) and it.buffer in self._stored for it in subexprs(expr)):
            raise _unfit("a value is read before the tile changes it, and used afterwards", stmt.span)
        return expr

    def _open(self, condition: Expr, stmt: Stmt) -> list[Expr]:
        return [it for it in chain(self._steady(condition, stmt), "and") if not self._facts.decide(it)]

    def _bind_axes(self, block: Block) -> None:
        for axis in block.axes:
            self._values.values[axis.var] = value = self._steady(axis.value, block)
            for var in self._facts.index(value).vars:
                self._kinds.setdefault(var, set()).add(axis.kind)

    def _digits(self, loop: For) -> list[Digit]:
        name, start = loop.var.name, self._steady(loop.start, loop)
        if loop.thread is not None:
            raise _unfit(f"loop {name} is bound to {loop.thread}", loop.span, "tensorize a loop further in")
        count = trip_count(For(loop.var, start, self._put(loop.stop), (), step=loop.step), self._facts).value
        if count is None or count < 1:
            hint = "round it up with pad_einsum, and split it"
            raise _unfit(f"loop {name} has no fixed, positive number of iterations", loop.span, hint)
        weights = sorted({1, count, *self._cuts.get(loop.var, ())}, reverse=True)
        digits = [
            Digit(Var(name, loop.var.dtype), high // low, loop, low, (loop.var, low) in self._flips)
            for high, low in pairwise(weights)
        ]
        for digit in digits:
            self._facts = self._facts.declare(digit.var, ZERO, Linear(digit.extent - 1))
            counter = binary("-", digit.extent - 1, digit.var) if digit.is_flipped else digit.var
            start = binary("+", start, binary("*", counter, digit.weight * loop.step))
        self._values.values[loop.var] = start
        return digits

    def _init(
        self, init: Init, block: Block, digits: tuple[Digit, ...], guards: tuple[Expr, ...]
    ) -> Iterator[Piece]:
        """The init must run just when the digits of the reduce axes are all 0."""
        first: set[Var] = set()
        for axis in block.axes:
            if axis.kind == "reduce":
                past = self._facts.index(self._put(axis.var)) - self._facts.index(self._put(axis.start))
                own = [it.var for it in digits if past.terms.get(it.var, 0) > 0]
                if past.constant or len(own) < len(past.terms):
                    reason = "the init runs in only some of the tiles that a reduction is made of"
                    raise _unfit(reason, init.span, SPLIT_INIT)
                first.update(own)
        self._hoists |= bool(first)
        pinned = Rewriter({var: cast(integer(0, INT64), var.dtype) for var in first})
        for piece in self._pieces(init.body, tuple(it for it in digits if it.var not in first), guards, None):
            (store,) = pinned.stmt(piece.store)
            assert isinstance(store, Store)
            yield Piece(piece.digits, pinned.exprs(piece.guards), store, True)
