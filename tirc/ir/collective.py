"""Statements by which the threads of a block combine a value of each.

Neighbours along x are combined by shuffles, as far as whole groups of a warp reach. What is left meets
in shared memory. Lower threads always stand on the left, so the operation need not commute.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import reduce
from math import prod
from typing import Final, NamedTuple, TypeAlias

from tirc.errors import Span, TircError, note
from tirc.ir.build import all_of, binary, int_value, integer
from tirc.ir.dtype import INT32, VOID, DType
from tirc.ir.expr import Buffer, Call, Callee, Expr, Load, Str, Var
from tirc.ir.intrinsics import BARRIER
from tirc.ir.rewrite import keep, with_bodies
from tirc.ir.shuffles import DOWN, PICK, WARP, shuffle
from tirc.ir.stmt import Alloc, Body, Evaluate, For, If, Let, Stmt, Store

#: From the axis along which a thread's number changes most slowly.
THREAD_AXES: Final = ("threadIdx.z", "threadIdx.y", "threadIdx.x")
X: Final = THREAD_AXES[-1]
FIRST: Final = (integer(0),)

#: From the values of some threads and those of the next ones, to those of them all.
Combine: TypeAlias = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]


class Digit(NamedTuple):
    """A position in `range(extent)`: of a thread along `axis`, or of a group of threads."""

    axis: str
    at: Expr
    extent: int


def number(digits: Iterable[Digit]) -> Expr:
    """The position that `digits` give, with the last changing fastest."""
    ranging = [it for it in digits if it.extent > 1]
    if not ranging:
        return integer(0)
    return reduce(
        lambda total, it: binary("+", binary("*", total, it.extent), it.at), ranging[1:], ranging[0].at
    )


def count(digits: Iterable[Digit]) -> int:
    return prod(digit.extent for digit in digits)


def is_first(digits: Iterable[Digit]) -> Expr:
    return all_of(binary("==", digit.at, 0) for digit in digits if digit.extent > 1)


def barrier() -> Evaluate:
    return Evaluate(Call(Callee.INTRINSIC, BARRIER, (Str("shared"),), VOID))


def cell(name: str, dtype: DType) -> Buffer:
    """Room for one value of each thread."""
    return Buffer(name, dtype, (integer(1),), "local")


class Collective:
    """Among the `threads` of a block, those that differ only along the axes `over` form a team."""

    def __init__(self, threads: Sequence[Digit], over: Collection[str]) -> None:
        #: The shared memory that the statements need. It is to be declared outside the thread loops.
        self.shared: Final[list[Alloc]] = []
        self.teams: Final = [it for it in threads if it.axis not in over]
        self.members: Final = [it for it in threads if it.axis in over]
        x = next((it for it in self.members if it.axis == X), Digit(X, integer(0), 1))
        width = min(x.extent & -x.extent, WARP)
        self._lane = Digit(X, x.at if width == x.extent else binary("%", x.at, width), width)
        self._groups = [
            it._replace(at=binary("//", x.at, width), extent=x.extent // width) if it is x else it
            for it in self.members
        ]

    def fold(self, cells: Sequence[Buffer], combine: Combine) -> Body:
        """Leaves the team's result in the `cells` of its first thread."""
        result: list[Stmt] = []
        held = [Load(it, FIRST) for it in cells]
        for step in range(self._lane.extent.bit_length() - 1):
            others = [shuffle(DOWN, it, integer(1 << step), self._lane.extent) for it in held]
            result += _combined(cells, others, combine)
        if (groups := count(self._groups)) == 1:
            return tuple(result)
        places = [*self.teams, *self._groups]
        parts = [self._staging(f"{it.name}_parts", it.dtype, count(places)) for it in cells]
        stores = tuple(Store(part, (number(places),), it) for part, it in zip(parts, held, strict=True))
        group = Var("group", INT32)
        at = number([*self.teams, Digit(X, group, groups)])
        rest = For(
            group, integer(1), integer(groups), _combined(cells, [Load(it, (at,)) for it in parts], combine)
        )
        return (*result, If(is_first([self._lane]), stores), barrier(), If(is_first(self.members), (rest,)))

    def spread(self, cells: Sequence[Buffer]) -> Body:
        """Gives the whole team what its first thread has in `cells`."""
        if count(self._groups) == 1:
            picked = (shuffle(PICK, Load(it, FIRST), integer(0), self._lane.extent) for it in cells)
            return tuple(Store(it, FIRST, value) for it, value in zip(cells, picked, strict=True))
        at = (number(self.teams),)
        pairs = [(it, self._staging(f"{it.name}_result", it.dtype, count(self.teams))) for it in cells]
        publish = If(
            is_first(self.members), tuple(Store(result, at, Load(it, FIRST)) for it, result in pairs)
        )
        return (publish, barrier(), *(Store(it, FIRST, Load(result, at)) for it, result in pairs))

    def _staging(self, name: str, dtype: DType, elements: int) -> Buffer:
        self.shared.append(Alloc(buffer := Buffer(name, dtype, (integer(elements),), "shared")))
        return buffer


def _combined(cells: Sequence[Buffer], others: Sequence[Expr], combine: Combine) -> Body:
    def named(name: str, values: Iterable[Expr]) -> list[Let]:
        return [Let(Var(name, value.dtype, exact=value.exact), value) for value in values]

    theirs = named("other", others)
    values = combine([Load(it, FIRST) for it in cells], [it.var for it in theirs])
    if len(cells) == 1:
        return (*theirs, Store(cells[0], FIRST, values[0]))
    results = named("combined", values)  # each may read every cell
    return (*theirs, *results, *(Store(it, FIRST, let.var) for it, let in zip(cells, results, strict=True)))


def in_blocks(body: Body, change: Callable[[Stmt, Sequence[For], list[Alloc]], Iterable[Stmt]]) -> Body:
    """Replaces each statement with what `change` makes of it, innermost first.

    It is given the `threadIdx` loops around the statement, and a list to which to add the shared memory
    that is to be declared before the outermost of them.
    """

    def visit(stmts: Body, loops: tuple[For, ...], shared: list[Alloc]) -> Body:
        result: list[Stmt] = []
        for stmt in stmts:
            inner = (*loops, stmt) if isinstance(stmt, For) and stmt.thread in THREAD_AXES else loops
            needed = shared if loops else []
            new = with_bodies(stmt, [visit(it, inner, needed) for it in stmt.bodies])
            result += (*(() if loops else needed), *change(new, loops, needed))
        return keep(stmts, result)

    return visit(body, (), [])


def threads_of(loops: Sequence[For], what: str, span: Span | None) -> list[Digit]:
    """The threads that the `threadIdx` loops around `what` make up, in the order of their numbers."""
    by_axis = {loop.thread: loop for loop in loops}
    if not loops or len(by_axis) < len(loops):
        hint = "put it inside one loop for each of threadIdx.x, y and z that the block has"
        raise TircError(f"it is not known which threads take part in {what}", span, hint=hint)
    digits = []
    for axis in THREAD_AXES:
        if (loop := by_axis.get(axis)) is not None:
            extent = int_value(loop.stop)
            if extent is None or int_value(loop.start) != 0 or loop.step != 1:
                message = f"loop {loop.var.name} must count a fixed number of threads from 0, for {what}"
                raise TircError(message, loop.span, notes=[note(f"{what} is here", span)])
            digits.append(Digit(axis, loop.var, max(extent, 1)))
    return digits
