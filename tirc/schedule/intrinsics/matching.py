"""Whether a tile of a program computes what a description does, and on which elements.

Condition: the stores pair up; the tile's iterations map one to one onto the description's, so that
each operand's indices become the description's; and either the iterations run in the same order, or
their order cannot matter. What the indices add from outside the tile may be anything.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, permutations, product
from math import prod
from typing import Final, NamedTuple

from tirc.analysis.reduction import update_of
from tirc.arith import Facts, Linear
from tirc.errors import note
from tirc.ir import Buffer, Expr, Load, PrimFunc, Var
from tirc.ir.build import binary, cast, int_value, integer
from tirc.ir.rewrite import substitute
from tirc.ir.walk import variables
from tirc.schedule.intrinsics.pairing import Pair, pairings
from tirc.schedule.intrinsics.tile import Digit, Mismatch, Piece, Tile, column, differing, is_one_to_one

_MAX_CANDIDATES: Final = 200
_MAX_DIGITS: Final = 12

Step = tuple[int, ...]
#: For each digit of a description's piece, the digits of the program's that count it, major first.
_Groups = tuple[tuple[Digit, ...], ...]


class Operand(NamedTuple):
    """The description's `param[e]` is `buffer[origin + sum(e[n] * steps[n])]`. `load` is a use of it."""

    param: Buffer
    load: Load
    origin: tuple[Expr, ...]
    steps: tuple[Step, ...]

    @property
    def buffer(self) -> Buffer:
        return self.load.buffer

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int_value(extent) or 1 for extent in self.param.shape)

    @property
    def extents(self) -> tuple[int, ...]:
        """Of the box that it spans in `buffer`."""
        reaches = [[(n - 1) * it for it in step] for n, step in zip(self.shape, self.steps, strict=True)]
        return tuple(1 + sum(reach[n] for reach in reaches) for n in range(len(self.origin)))

    @property
    def is_window(self) -> bool:
        """Whether its dimensions are the last ones of `buffer`."""
        skipped, rank = len(self.origin) - len(self.steps), len(self.origin)
        return skipped >= 0 and all(
            extent == 1 or step == tuple(int(n == skipped + own) for n in range(rank))
            for own, (extent, step) in enumerate(zip(self.shape, self.steps, strict=True))
        )


class Found(NamedTuple):
    """What each parameter of the description stands for."""

    operands: list[Operand]
    scalars: dict[Var, Expr]


class _Use(NamedTuple):
    """A load or store on each side, with the forms of its indices."""

    piece: int
    wanted: Load
    given: Load
    theirs: tuple[Linear, ...]
    ours: tuple[Linear, ...]


def matches(desc: PrimFunc, wanted: Tile, given: Tile, *, strict_float: bool) -> list[Found]:
    """Every way in which the tiles agree. If there is none, raises the nearest miss."""
    found: list[Found] = []
    misses: list[tuple[float, Mismatch]] = []
    for pairs in islice(pairings(desc, wanted.pieces, given.pieces), _MAX_CANDIDATES):
        matcher = _Matcher(desc, wanted, given, pairs, strict_float)
        try:
            choices = [matcher.groupings(number) for number in range(len(wanted.pieces))]
        except Mismatch as miss:
            misses.append((matcher.progress, miss))
            continue
        for groups in islice(product(*choices), _MAX_CANDIDATES):
            try:
                found.append(matcher.bind(groups))
            except Mismatch as miss:
                misses.append((matcher.progress + _MAX_DIGITS, miss))
    if not found:
        raise max(misses, key=lambda it: it[0])[1]
    return found


class _Matcher:
    def __init__(
        self, desc: PrimFunc, wanted: Tile, given: Tile, pairs: Sequence[Pair], strict: bool
    ) -> None:
        self._desc, self._wanted, self._given, self._pairs, self._strict = desc, wanted, given, pairs, strict
        self._digits = {digit.var for piece in given.pieces for digit in piece.digits}
        self._uses = [
            _Use(piece, a, b, _forms(a, wanted.facts), _forms(b, given.facts))
            for piece, a, b in pairs
            if isinstance(a, Load) and isinstance(b, Load)
        ]
        #: How near a miss is.
        self.progress = 0.0

    # Loops

    def groupings(self, number: int) -> list[_Groups]:
        wanted, given = self._wanted.pieces[number], self._given.pieces[number]
        uses = [use for use in self._uses if use.piece == number]
        for use in uses:
            self._require_even(use, wanted)
        if len(given.digits) > _MAX_DIGITS:
            raise Mismatch(f"a tile has at most {_MAX_DIGITS} loops", hint="tensorize a loop further in")
        theirs = {it: tuple(any(column(use.theirs, it)) for use in uses) for it in wanted.digits}
        ours = {it: tuple(any(column(use.ours, it)) for use in uses) for it in given.digits}

        def is_run(group: Sequence[Digit]) -> bool:
            return all(
                column(use.ours, high) == tuple(low.extent * it for it in column(use.ours, low))
                for high, low in pairwise(group)
                for use in uses
            )

        def runs(start: tuple[Digit, ...], free: Sequence[Digit], extent: int) -> Iterator[tuple[Digit, ...]]:
            if extent == 1:
                yield start
            for digit in free:
                if extent % digit.extent == 0 and digit not in start and is_run((*start[-1:], digit)):
                    yield from runs((*start, digit), free, extent // digit.extent)

        def assign(digits: Sequence[Digit], free: Sequence[Digit]) -> Iterator[_Groups]:
            if not digits:
                yield from () if free else ((),)
                return
            for group in runs((), [it for it in free if ours[it] == theirs[digits[0]]], digits[0].extent):
                for rest in assign(digits[1:], [it for it in free if it not in group]):
                    yield group, *rest

        same_volume = prod(it.extent for it in theirs) == prod(it.extent for it in ours)
        if same_volume and (found := list(islice(assign(wanted.digits, given.digits), _MAX_CANDIDATES))):
            return found
        raise self._loops_differ(uses, theirs, ours)

    def _require_even(self, use: _Use, piece: Piece) -> None:
        own = {digit.var for digit in piece.digits}
        if not all(atom in own for form in use.theirs for atom in form.terms):
            raise Mismatch(
                "the description has an index that is not a sum of its loops", note("here", use.wanted.span)
            )
        for form in use.ours:
            if not all(isinstance(it, Var) or self._digits.isdisjoint(it.vars) for it in form.terms):
                raise self._misplaced(use, "its elements are not evenly spaced in the tile")

    def _loops_differ(
        self, uses: Sequence[_Use], theirs: dict[Digit, tuple[bool, ...]], ours: dict[Digit, tuple[bool, ...]]
    ) -> Mismatch:
        """Compares the loops that move the same operands."""
        misses = []
        for use in uses:  # of two pairings, the one that does not transpose is the nearer
            sides = (theirs, use.theirs), (ours, use.ours)
            last = [{role for it, role in roles.items() if any(column(at[-1:], it))} for roles, at in sides]
            self.progress += (last[0] == last[1]) / (len(uses) + 1)
        for role in dict.fromkeys([*theirs.values(), *ours.values()]):
            wanted, given = ([it for it, own in side.items() if own == role] for side in (theirs, ours))
            if sorted(it.extent for it in wanted) == sorted(it.extent for it in given):
                self.progress += 1
            else:
                misses.append((wanted, given))
        for wanted, given in sorted(misses, key=lambda it: not (it[0] and it[1])):
            if wanted and given:
                return _extents_differ(wanted, given)
        missing, extra = ([it for miss in misses for it in miss[side]] for side in (0, 1))
        if missing and extra:
            a, b = min(
                product(missing, extra), key=lambda it: sum(map(bool.__ne__, theirs[it[0]], ours[it[1]]))
            )
            use = next(use for use, x, y in zip(uses, theirs[a], ours[b], strict=True) if x != y)
            return self._misplaced(use, "the loops move it differently")
        if missing:
            loop, span = missing[0].loop, uses[0].given.span
            ours_ = "the tile has no such loop around this", span
            theirs_ = f"the intrinsic's loop {loop.var.name} has {missing[0].extent} iterations", loop.span
            hint = "tensorize a loop further out, and use reorder to bring the tile's loops innermost"
            return differing("the tile lacks a loop", ours_, theirs_, hint)
        if not extra:
            return self._misplaced(uses[0], "the loops move it differently")
        ours_ = f"loop {extra[0].loop.var.name} has {extra[0].extent} iterations", extra[0].loop.span
        theirs_ = "the intrinsic has no such loop around this", uses[0].wanted.span
        return differing(
            "the tile has a loop too many", ours_, theirs_, "move it out of the tile with reorder"
        )

    # Operands

    def bind(self, groups: Sequence[_Groups]) -> Found:
        operands = []
        for param in self._desc.buffers:
            uses = [use for use in self._uses if use.wanted.buffer is param]
            if not uses:
                raise Mismatch(
                    f"the description never uses {param.name}", note("it is declared here", param.span)
                )
            operands.append(self._operand(uses, groups))
        scalars = self._scalars(groups)
        self._require_same_order(groups)
        return Found(operands, scalars)

    def _operand(self, uses: Sequence[_Use], groups: Sequence[_Groups]) -> Operand:
        first = uses[0]
        param, rank = first.wanted.buffer, len(first.ours)
        bases = [[form.split_vars(self._digits)[1] for form in use.ours] for use in uses]
        # A move in the description's indices, and the move in the program's that goes with it.
        moves: list[tuple[_Use, Step, tuple[int | None, ...]]] = [
            (use, column(use.theirs, digit), column(use.ours, group[-1]))
            for use in uses
            for digit, group in zip(self._wanted.pieces[use.piece].digits, groups[use.piece], strict=True)
        ]
        for use, base in zip(uses[1:], bases[1:], strict=True):
            theirs = tuple(a.constant - b.constant for a, b in zip(use.theirs, first.theirs, strict=True))
            moves.append((use, theirs, tuple((a - b).value for a, b in zip(base, bases[0], strict=True))))
        steps = [(0,) * rank] * len(param.shape)
        for _, theirs, ours in moves[::-1]:
            if sum(map(bool, theirs)) == 1:
                own = next(n for n, it in enumerate(theirs) if it)
                steps[own] = tuple((it or 0) // theirs[own] for it in ours)

        def moved(move: Sequence[int]) -> Step:
            return tuple(sum(it * step[n] for it, step in zip(move, steps, strict=True)) for n in range(rank))

        for use, theirs, ours in moves:
            if moved(theirs) != ours:
                raise self._misplaced(use, "the loops move it differently")
        zeros = {var: cast(integer(0), var.dtype) for var in self._digits}
        starts = zip(first.given.indices, moved([form.constant for form in first.theirs]), strict=True)
        origin = tuple(binary("-", substitute(index, zeros), shift) for index, shift in starts)
        operand = Operand(param, first.given, origin, tuple(steps))
        if any(it < 0 for step in steps for it in step):
            raise self._misplaced(first, "the loops move it backwards")
        if not is_one_to_one(zip(steps, operand.shape, strict=True)):
            raise self._misplaced(first, "the tile does not map one to one onto it")
        return operand

    def _misplaced(self, use: _Use, reason: str) -> Mismatch:
        buffer = use.given.buffer
        return Mismatch(
            f"{buffer.name} is not indexed as the intrinsic's {use.wanted.buffer.name} is: {reason}",
            note("the block's indices are here", use.given.span),
            note("and the intrinsic's are here", use.wanted.span),
            hint=f"reindex gives {buffer.name} a copy with one dimension for each axis",
            buffer=buffer,
        )

    def _scalars(self, groups: Sequence[_Groups]) -> dict[Var, Expr]:
        """Binds the scalar parameters, and compares the integers that are used as values."""
        scalars: dict[Var, Expr] = {}
        leaves = [pair for pair in self._pairs if not isinstance(pair.wanted, Load)]
        for _, wanted, given in leaves:
            if (
                isinstance(wanted, Var)
                and wanted in self._desc.params
                and self._digits.isdisjoint(variables(given))
            ):
                scalars.setdefault(wanted, cast(given, wanted.dtype))
        facts = self._given.facts
        for piece, wanted, given in leaves:
            counters = zip(self._wanted.pieces[piece].digits, groups[piece], strict=True)
            value = substitute(
                wanted, scalars | {it.var: cast(_counter(run), it.var.dtype) for it, run in counters}
            )
            if not (value == given or (value.exact and given.exact and _are_equal(value, given, facts))):
                ours = "the block has this", given.span
                theirs = "where the intrinsic has this", wanted.span
                raise differing("they compute different things", ours, theirs)
        for param in self._desc.params:
            if isinstance(param, Var) and param not in scalars:
                raise Mismatch(f"nothing gives {param.name} a value", note("it is declared here", param.span))
        return scalars

    # Order

    def _require_same_order(self, groups: Sequence[_Groups]) -> None:
        wanted, given = self._wanted, self._given
        orders = [tuple(digit for group in own for digit in group) for own in groups]
        is_as_written = (
            orders == [piece.digits for piece in given.pieces] and wanted.in_order and given.in_order
        )
        if is_as_written and _shared_volumes(wanted) == _shared_volumes(given):
            return
        ours, theirs = given.pieces[-1].store.span, wanted.pieces[-1].store.span
        if not (_is_elementwise(given) and _is_elementwise(wanted)):
            raise differing(
                "their loops run in different orders, and an iteration depends on another",
                ("the block stores here", ours),
                ("and the intrinsic here", theirs),
                "put the loops in the intrinsic's order with reorder",
            )
        for piece, described, own in zip(given.pieces, wanted.pieces, groups, strict=True):
            terms = _repeating(piece, given.facts)
            counted = [(it, digit) for digit, run in zip(described.digits, own, strict=True) for it in run]
            if terms == [it for it, digit in counted if it in terms and it.is_flipped == digit.is_flipped]:
                continue
            update = update_of(piece.store)
            is_licensed = not self._strict and all(digit.var in given.reducing for digit in terms)
            is_update = update is not None and sum(it.buffer is piece.store.buffer for it in piece.loads) == 1
            if not (update and is_update and (update.is_exact or is_licensed)):
                raise differing(
                    "they would take the terms of this reduction in different orders",
                    (f"the block runs over {', '.join(it.loop.var.name for it in terms)}", ours),
                    ("the intrinsic runs its loops the other way", theirs),
                )


def _forms(load: Load, facts: Facts) -> tuple[Linear, ...]:
    return tuple(map(facts.index, load.indices))


def _counter(group: Sequence[Digit]) -> Expr:
    total: Expr = group[0].var
    for digit in group[1:]:
        total = binary("+", binary("*", total, digit.extent), digit.var)
    return total


def _are_equal(a: Expr, b: Expr, facts: Facts) -> bool:
    return facts.formula(a) == facts.formula(b) if a.dtype.is_bool else facts.value(a) == facts.value(b)


def _extents_differ(wanted: Sequence[Digit], given: Sequence[Digit]) -> Mismatch:
    def kept(digits: Sequence[Digit], others: Sequence[Digit]) -> Digit:
        return next((it for it in digits if all(it.extent != other.extent for other in others)), digits[0])

    theirs, ours = kept(wanted, given), kept(given, wanted)
    name, size = ours.loop.var.name, theirs.extent
    if len(given) > len(wanted):
        hint = f"move loop {given[0].loop.var.name} out of the tile with reorder"
    elif ours.extent % size == 0:
        hint = f"split loop {name} with the factors [None, {size}], and move the outer part out with reorder"
    else:
        hint = f"split so that loop {name} has {size} iterations; pad_einsum rounds an extent up first"
    counts = [" x ".join(str(it.extent) for it in side) for side in (given, wanted)]
    return differing(
        "their extents differ",
        (f"the tile has {counts[0]} iterations along {name}", ours.loop.span),
        (f"the intrinsic has {counts[1]} along {theirs.loop.var.name}", theirs.loop.span),
        hint,
    )


def _shared_volumes(tile: Tile) -> list[int]:
    """For each piece but the last, the iterations of the loops that also hold the next."""
    return [prod(it.extent for it in a.digits if it in b.digits) for a, b in pairwise(tile.pieces)]


def _repeating(piece: Piece, facts: Facts) -> list[Digit]:
    """The digits along which the piece stores to one element."""
    target = _forms(piece.target, facts)
    return [digit for digit in piece.digits if not any(column(target, digit))]


def _is_elementwise(tile: Tile) -> bool:
    """Whether each element of an output goes through the pieces in turn, and affects no other."""
    written = {piece.store.buffer for piece in tile.pieces}
    for piece in tile.pieces:
        target, terms = _forms(piece.target, tile.facts), _repeating(piece, tile.facts)
        if not is_one_to_one((column(target, it), it.extent) for it in piece.digits if it not in terms):
            return False
        for load in piece.loads:
            is_target = load.buffer is piece.store.buffer and _forms(load, tile.facts) == target
            if load.buffer in written and not is_target:
                return False
    for a, b in permutations(tile.pieces, 2):
        shared = [digit for digit in a.digits if digit in b.digits]
        if shared and a.store.buffer is b.store.buffer:
            if _outline(a, shared, tile.facts) != _outline(b, shared, tile.facts):
                return False
            if any(digit in shared for digit in _repeating(a, tile.facts)):
                return False
    return True


def _outline(piece: Piece, shared: Sequence[Digit], facts: Facts) -> object:
    """What the piece stores to in one iteration of the `shared` digits, whatever its own are called."""
    target, own = _forms(piece.target, facts), [it for it in piece.digits if it not in shared]
    steps = sorted((column(target, it), it.extent) for it in own if any(column(target, it)))
    return [form.split_vars(it.var for it in own)[1] for form in target], steps
