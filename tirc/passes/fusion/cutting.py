"""Finer loops and smaller pieces, in which an index has no division and a value has no guard.

for i in range(8): Y[i] = X[i // 2]        ->    for i, j in T.grid(4, 2): Y[i * 2 + j] = X[i]

for i in range(8):                               for i in range(1): Y[i] = 0.0
    Y[i] = X[i - 1] if 1 <= i else 0.0     ->    for i in range(7): Y[i + 1] = X[i]
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Final

from tirc.arith import ONE, ZERO, Linear
from tirc.arith.linear import Division, tests_in
from tirc.arith.ranges import long_division
from tirc.ir import Select, Var
from tirc.ir.walk import subexprs
from tirc.passes.auto.digits import divided
from tirc.passes.auto.stages import Loop
from tirc.passes.fusion.formulas import Formula, Piece

_MAX_PIECES: Final = 64


def by_digits(piece: Piece) -> Piece:
    """With each loop split by what an index divides it by, so that accesses move in even steps."""
    while found := next(_digits(piece), None):
        piece = piece.split(*found)
    return piece


def _digits(piece: Piece) -> Iterator[tuple[Loop, Linear | int]]:
    """Loops that an index divides by a factor of their extent, each with that factor."""
    yield from divided(piece.reads, piece.loops)
    symbolic = {Linear.of(loop.var): loop for loop in piece.loops if loop.extent is None}
    for atom in (atom for use in piece.reads for index in use.indices for atom in index.terms):
        if isinstance(atom, Division) and (loop := symbolic.get(atom.dividend)):
            size, sizes = atom.divisor, piece.sizes
            count, spare = long_division(piece.facts.domains[loop.var].high + 1, size)
            if spare == ZERO and size.vars <= sizes.sizes and all(map(sizes.nonnegative, (count, size))):
                yield loop, size


def cut(piece: Piece) -> Formula:
    """In pieces that no guard on a single loop divides, or whole if there would be too many."""
    done: list[Piece] = []
    pending = [piece]
    while pending and len(done) + len(pending) <= _MAX_PIECES:
        part = pending.pop()
        if (border := _border(part)) is None:
            done.append(part)
        else:
            var, at = border
            after = part.moved({var: Linear.of(var) + at}, {**part.extents, var: part.extents[var] - at})
            pending += after, part.moved({}, {**part.extents, var: at})
    return (piece,) if pending else tuple(done)


def _border(piece: Piece) -> tuple[Var, Linear] | None:
    """A loop, and its first iteration on the other side of some guard."""
    facts, sizes = piece.facts, piece.sizes
    guards = (it.condition for it in subexprs(piece.value) if isinstance(it, Select) and not piece.fold)
    for guard in (it for it in guards if it.exact and facts.decide(it) is None):
        forms = [form for form, op in tests_in(facts.formula(guard)) if op == ">=" and not form.volatile]
        for var, form in product((loop.var for loop in piece.spatial), forms):
            if form.vars - sizes.sizes == {var} and form.slope(var) in (ONE, -ONE):
                before = facts.threshold(form, var)
                parts = before, piece.extents[var] - before
                if ZERO not in parts and all(map(sizes.nonnegative, parts)):
                    return var, before
    return None
