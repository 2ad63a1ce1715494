"""Whether an access stays inside its buffer: proved, refuted with a witness, or left to run time."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Final, NamedTuple

from tirc.analysis.access import WORLD, Access, Accesses, storage_bytes
from tirc.analysis.dependence import Iteration
from tirc.analysis.layout import position, through_window
from tirc.analysis.pairs import Touch, symbolic_radices
from tirc.arith import Facts, Formula, Linear, Test, to_expr
from tirc.arith.linear import is_volatile
from tirc.arith.sets import System, solve
from tirc.ir import INT64, Binary, Buffer, Const, Expr, For, Load, Match, Store
from tirc.ir.build import binary, integer, widen
from tirc.ir.wmma import SIDE

#: What the message of a run-time check says after the name of the buffer.
OUT_OF_BOUNDS: Final = "is out of bounds:"
#: Marks a function with a partitioned loop that fails for some sizes, since a part may run for no others.
PARTITIONED: Final = "tirc.partitioned"


class Limit(NamedTuple):
    """The demand that `start <= value < extent`, in dimension `dimension` of `buffer`.

    A dimension of None is the whole of a storage, as a view of it counts elements.
    """

    buffer: Buffer
    dimension: int | None
    value: Expr
    extent: Expr
    start: Expr | int = 0

    @property
    def conditions(self) -> tuple[Expr, Expr]:
        value, extent = self.value, self.extent
        if not extent.exact or (value.dtype.kind == "uint" and not isinstance(extent, Const)):
            value, extent = widen(value), widen(extent)  # or the index wraps, or a negative extent does
        return binary("<=", self.start, value), binary("<", value, extent)


def limits(accesses: Accesses, access: Access) -> Iterator[Limit]:
    """What a load, a store or a wmma call must satisfy: its shape, its windows' sources, and its storage."""
    if isinstance(access.node, Load | Store):
        yield from _limits(accesses, access, access.buffer, access.node.indices)
        return
    tile = access.buffer if access.place is accesses.places[access.buffer] else access.place.frame
    for corner in product((integer(0), integer(SIDE - 1)), repeat=2):
        yield from _limits(accesses, access, tile, corner)


def _limits(accesses: Accesses, access: Access, buffer: Buffer, indices: tuple[Expr, ...]) -> Iterator[Limit]:
    while True:
        for dimension, (index, extent) in enumerate(zip(indices, buffer.shape, strict=True)):
            yield Limit(buffer, dimension, index, extent)
        declaration = accesses.declarations[buffer].stmt if buffer in accesses.declarations else None
        if not isinstance(declaration, Match):
            break
        buffer, indices = declaration.source.buffer, through_window(declaration, indices)
    facts, (storage, _, _, start) = access.facts, access.place
    if storage is not WORLD and not (buffer in accesses.places and accesses.lies_within_storage(buffer)):
        if start.volatile:
            return
        width = buffer.dtype.bytes
        first = to_expr(-facts.divide(start, width), facts, INT64)
        stop = to_expr(facts.divide(storage_bytes(storage, facts) - start, width), facts, INT64)
        yield Limit(storage, None, position(buffer, tuple(map(widen, indices))), stop, first)


def check(facts: Facts, formula: Formula) -> bool | Iteration:
    """True if `formula` is proved, a witness if it fails whatever the sizes are, and False otherwise."""
    formula = facts.reduce(formula)
    if formula is True or is_volatile(formula):
        return formula is True
    if isinstance(formula, Test) and formula.op == ">=" and _leading_digit_holds(facts, formula.form):
        return True
    failing, running = System(), System()
    instance = failing.instance(facts)
    failing.require(f"not ({instance.condition(formula)})")
    if failing.is_empty():
        return True
    if not failing.witnesses:
        return False
    if sizes := [var for var in facts.domains if var in facts.sizes]:
        reached = running.instance(facts)
        ran, failed = [reached.name(var) for var in sizes], [instance.name(var) for var in sizes]
        if not solve(lambda: running.to_set(ran).is_subset(failing.to_set(failed))):
            return False
    point = failing.first_point()
    return False if point is None else instance.values(point)


def needs_checks(accesses: Accesses, loop: For) -> bool:
    """Whether an index or a divisor in `loop` is left to run time, and none is sure to fail."""
    verdicts = [
        check(access.facts, access.facts.formula(condition))
        for access in accesses.inside(loop)
        if access.definite
        for limit in limits(accesses, access)
        for condition in limit.conditions
    ]
    verdicts += [check_divisor(facts, it) for site, it, facts in accesses.divisions if loop in site.loops]
    return all(isinstance(it, bool) for it in verdicts) and not all(verdicts)


def check_divisor(facts: Facts, division: Binary) -> bool | Iteration:
    return check(facts, Test(facts.value(division.b), "!="))


def _leading_digit_holds(facts: Facts, form: Linear) -> bool:
    """Whether `form` is `q * n + r` for a symbolic row length n, with `0 <= q` and `0 <= r < n`."""
    for radix in symbolic_radices([Touch(facts, (form,))], 0):
        if facts.nonnegative(radix - 1) and facts.nonnegative(facts.divide(form, radix)):
            return True
    return False
