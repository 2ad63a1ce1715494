"""Whether an access stays inside its buffer: proved, refuted with a witness, or left to run time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tirc.analysis.access import WORLD, Access, Accesses, storage_bytes
from tirc.analysis.dependence import Iteration
from tirc.analysis.layout import position, through_window
from tirc.arith import Facts, Formula, to_expr
from tirc.arith.linear import is_volatile
from tirc.arith.sets import System, solve
from tirc.ir import INT64, Buffer, Expr, Load, Match, Store
from tirc.ir.build import binary, widen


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
        return binary("<=", self.start, self.value), binary("<", self.value, self.extent)


def limits(accesses: Accesses, access: Access) -> Iterator[Limit]:
    """What a load or a store must satisfy: its own shape, its windows' sources, and its storage."""
    assert isinstance(access.node, Load | Store)
    buffer, indices = access.buffer, access.node.indices
    while True:
        for dimension, (index, extent) in enumerate(zip(indices, buffer.shape, strict=True)):
            yield Limit(buffer, dimension, index, extent)
        declaration = accesses.declarations[buffer].stmt if buffer in accesses.declarations else None
        if not isinstance(declaration, Match):
            break
        buffer, indices = declaration.source.buffer, through_window(declaration, indices)
    facts, (storage, _, _, start) = access.facts, access.place
    if storage is not buffer and storage is not WORLD and not accesses.lies_within_storage(buffer):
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
