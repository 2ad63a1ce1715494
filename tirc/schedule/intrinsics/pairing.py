"""The ways in which a program's stores compute the same expressions as a description's, indices apart.

Operands may be commuted. Only exact operations may be bracketed differently, so a float sum keeps
the order in which it rounds. Conditions keep their order if one may shield another from a zero divisor.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from tirc.analysis.reduction import COMBINERS
from tirc.arith import Facts
from tirc.arith.simplify import simplify_value
from tirc.ir import Binary, Buffer, Cast, Const, Expr, Load, PrimFunc, Select, Var
from tirc.ir.build import chain
from tirc.schedule.intrinsics.tile import SPLIT_INIT, Mismatch, Piece, differing

_MIRRORED: Final = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_MAX_COMPARISONS: Final = 50_000


class Pair(NamedTuple):
    """Leaves that must agree: two loads, two exact integers, or a scalar parameter and its value."""

    piece: int
    wanted: Expr
    given: Expr


class _State(NamedTuple):
    pairs: tuple[Pair, ...] = ()
    piece: int = 0
    agreed: int = 0  # nodes so far


def pairings(desc: PrimFunc, wanted: Sequence[Piece], given: Sequence[Piece]) -> Iterator[tuple[Pair, ...]]:
    """Each piece's pairs begin with its stores. If there is no way at all, raises the nearest miss."""
    _require_same_pieces(desc, wanted, given)
    search, found = _Search(desc), False
    for state in search.pieces(list(zip(wanted, given, strict=True)), _State()):
        found = True
        yield state.pairs
    if not found:
        raise search.nearest


def _require_same_pieces(desc: PrimFunc, wanted: Sequence[Piece], given: Sequence[Piece]) -> None:
    if len(given) > len(wanted):
        theirs = wanted[-1].store.span if wanted else desc.span
        if init := next((it for it in given if it.is_init), None):
            ours = "the block starts its result here", init.store.span
            raise differing("the intrinsic has no init", ours, ("it only does this", theirs), SPLIT_INIT)
        ours = "this is one of them", given[-1].store.span
        reason = f"the tile has {len(given)} stores, and the intrinsic {len(wanted)}"
        raise differing(reason, ours, ("the intrinsic ends here", theirs), "tensorize a loop further in")
    if len(given) < len(wanted):
        ours = "the tile only does this", given[-1].store.span if given else None
        reason = f"the intrinsic has {len(wanted)} stores, and the tile {len(given)}"
        raise differing(reason, ours, ("the intrinsic begins with this", wanted[0].store.span))
    for theirs_, ours_ in zip(wanted, given, strict=True):
        if len(ours_.guards) != len(theirs_.guards):
            is_ours = len(ours_.guards) > len(theirs_.guards)
            hint = "round its extents up with pad_einsum, or cut the rest off with loop_partition"
            raise differing(
                f"only a part of the {'tile' if is_ours else 'intrinsic'} runs",
                (_when("the block", ours_), ours_.store.span),
                (_when("the intrinsic", theirs_), theirs_.store.span),
                hint if is_ours else None,
            )


def _when(who: str, piece: Piece) -> str:
    return f"{who} stores this {'under a condition' if piece.guards else 'in every iteration'}"


class _Search:
    def __init__(self, desc: PrimFunc) -> None:
        self._scalars = [param for param in desc.params if isinstance(param, Var)]
        self._budget, self._furthest = _MAX_COMPARISONS, -1
        self.nearest = Mismatch("its operands can be ordered in too many ways to compare them all")

    def pieces(self, pieces: Sequence[tuple[Piece, Piece]], state: _State) -> Iterator[_State]:
        if state.piece == len(pieces):
            yield state
            return
        wanted, given = pieces[state.piece]
        theirs, ours = ((it.target, it.store.value) for it in (wanted, given))
        for stored in self._in_order(theirs, ours, state):
            for guarded in self._conditions(wanted.guards, given.guards, stored):
                yield from self.pieces(pieces, guarded._replace(piece=state.piece + 1))

    def _in_order(self, wanted: Sequence[Expr], given: Sequence[Expr], state: _State) -> Iterator[_State]:
        if not wanted:
            yield state
            return
        for after in self._same(wanted[0], given[0], state):
            yield from self._in_order(wanted[1:], given[1:], after)

    def _in_any_order(self, wanted: Sequence[Expr], given: Sequence[Expr], state: _State) -> Iterator[_State]:
        if not wanted:
            yield state
        for position, operand in enumerate(given):
            for after in self._same(wanted[0], operand, state):
                yield from self._in_any_order(wanted[1:], (*given[:position], *given[position + 1 :]), after)

    def _conditions(self, wanted: Sequence[Expr], given: Sequence[Expr], state: _State) -> Iterator[_State]:
        is_fixed = any(map(Facts().may_divide_by_zero, wanted))
        return (self._in_order if is_fixed else self._in_any_order)(wanted, given, state)

    def _same(self, wanted: Expr, given: Expr, state: _State) -> Iterator[_State]:
        self._budget -= 1
        if self._budget < 0:
            return
        after = state._replace(agreed=state.agreed + 1)
        paired = after._replace(pairs=(*state.pairs, Pair(state.piece, wanted, given)))
        if isinstance(wanted, Load) and isinstance(given, Load):
            yield from (paired,) if self._same_buffer(wanted, given, state) else ()
        elif self._is_leaf(wanted, given):
            yield paired
        elif wanted.dtype is not given.dtype:
            self._differ(wanted, given, state)
        elif isinstance(wanted, Const) or isinstance(given, Const):
            if simplify_value(wanted, Facts()) == simplify_value(given, Facts()):
                yield after
            else:
                self._differ(wanted, given, state)
        elif isinstance(wanted, Binary) and isinstance(given, Binary):
            yield from self._operations(wanted, given, after)
        elif type(wanted) is type(given) and (wanted.key == given.key or isinstance(wanted, Select)):
            yield from self._in_order(wanted.args, given.args, after)
        else:
            self._differ(wanted, given, state)

    def _is_leaf(self, wanted: Expr, given: Expr) -> bool:
        if wanted in self._scalars and wanted.dtype is given.dtype:
            return True
        return wanted.exact and given.exact and wanted.dtype.kind == given.dtype.kind

    def _operations(self, wanted: Binary, given: Binary, state: _State) -> Iterator[_State]:
        op = wanted.op
        if op == given.op and op in COMBINERS:
            terms = [[*chain(it, op)] for it in (wanted, given)]
            rounds = wanted.dtype.is_float and op in ("+", "*")
            operands = [wanted.args, given.args] if rounds or len(terms[0]) != len(terms[1]) else terms
            compare = self._conditions if op in ("and", "or") else self._in_any_order
            yield from compare(operands[0], operands[1], state)
            return
        if op == given.op:
            yield from self._in_order(wanted.args, given.args, state)
        if _MIRRORED.get(op) == given.op:
            yield from self._in_order(wanted.args, given.args[::-1], state)
        elif op != given.op:
            self._differ(wanted, given, state)

    def _same_buffer(self, wanted: Load, given: Load, state: _State) -> bool:
        param, buffer = wanted.buffer, given.buffer
        if wanted.dtype is not given.dtype:
            ours = f"{buffer.name} holds {given.dtype}", given.span
            theirs = f"the intrinsic's {param.name} holds {wanted.dtype}", wanted.span
            self._miss(state.agreed + 1, differing("their types differ", ours, theirs))
            return False
        if (bound := _bound(state.pairs, param)) not in (None, buffer):
            ours = (
                f"this is {buffer.name}, where the intrinsic's {param.name} is {bound} elsewhere",
                given.span,
            )
            self._miss(state.agreed, differing("their operands differ", ours, ("that is here", wanted.span)))
            return False
        return True

    def _differ(self, wanted: Expr, given: Expr, state: _State) -> None:
        ours = f"the block has {described(given)}", given.span
        theirs = f"where the intrinsic has {described(wanted)}", wanted.span
        self._miss(state.agreed, differing("they compute different things", ours, theirs))

    def _miss(self, agreed: int, mismatch: Mismatch) -> None:
        if agreed > self._furthest:
            self._furthest, self.nearest = agreed, mismatch


def _bound(pairs: Sequence[Pair], param: Buffer) -> Buffer | None:
    for _, wanted, given in pairs:
        if isinstance(wanted, Load) and isinstance(given, Load) and wanted.buffer is param:
            return given.buffer
    return None


def described(expr: Expr) -> str:
    """Its outermost operation, in words. The rest is in the source that a note shows."""
    match expr:
        case Binary(op):
            return f"`{op}` of {expr.a.dtype}"
        case Cast():
            return f"a cast to {expr.dtype}"
        case Load(buffer):
            return f"an element of {buffer.name}"
        case Select():
            return "a choice"
    return f"`{expr!r}`" if not expr.args else f"`T.{getattr(expr, 'name', expr.key)}`"
