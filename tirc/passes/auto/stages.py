"""A loop nest as a stage: its loops, and how its accesses move with them.

The description only guides choices. What is legal is for the steps to say.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Final, NamedTuple

from tirc.analysis.layout import strides_of
from tirc.analysis.scope import facts_after, facts_inside
from tirc.arith import Facts, Linear
from tirc.arith.linear import Atom, Division, Product
from tirc.ir import Binary, Block, Buffer, Call, Expr, For, Init, Let, Load, LoopKind, Stmt, Store, Var
from tirc.ir.expr import DIVISIONS
from tirc.ir.walk import buffers_used, has_effects, statements, subexprs
from tirc.schedule.state import BlockRef, LoopRef

#: What a symbolic size is taken to be.
TYPICAL_SIZE: Final = 512
#: In simple operations.
_MATH_COST: Final = 16
_DIVISION_COST: Final = 6


class Loop(NamedTuple):
    var: Var
    #: None if it is symbolic; `size` is then a guess.
    extent: int | None
    size: int
    #: Whether the written place stays the same along it.
    reduces: bool

    @property
    def ref(self) -> LoopRef:
        return LoopRef(self.var)


class Use(NamedTuple):
    """A load or a store. Its indices are forms of loop variables, in which a loop of one iteration is 0."""

    buffer: Buffer
    indices: tuple[Linear, ...]
    #: In elements, and guessed if they are symbolic.
    strides: tuple[int, ...]

    def moves_with(self, loop: Loop) -> bool:
        return any(loop.var in index.vars for index in self.indices)

    def stride(self, loop: Loop) -> int | None:
        """The elements from one iteration's place to the next one's. None if that varies."""
        total = 0
        for index, stride in zip(self.indices, self.strides, strict=True):
            if loop.var in index.vars:
                if (slope := index.slope(loop.var)) is None:
                    return None
                total += guess(slope) * stride
        return total

    @property
    def is_indirect(self) -> bool:
        """Whether an index comes from memory."""
        return any(index.volatile for index in self.indices)


@dataclass(frozen=True, eq=False)
class Stage:
    """A perfect nest of serial loops around one block of lets and stores."""

    nest: Stmt
    block: Block
    loops: tuple[Loop, ...]
    #: Those outside the init. An argmax has two, and most stages one.
    stores: tuple[Store, ...]
    writes: tuple[Use, ...]
    #: The different loads of buffers that the stage does not write.
    reads: tuple[Use, ...]
    #: Inside the block.
    facts: Facts

    @property
    def ref(self) -> BlockRef:
        return BlockRef.of(self.block)

    @property
    def write(self) -> Use:
        return self.writes[0]

    @cached_property
    def spatial(self) -> tuple[Loop, ...]:
        """The loops that move the written place. Like `reducing`, it leaves out loops of one iteration."""
        return tuple(loop for loop in self.loops if not loop.reduces and loop.extent != 1)

    @cached_property
    def reducing(self) -> tuple[Loop, ...]:
        return tuple(loop for loop in self.loops if loop.reduces)

    @property
    def points(self) -> int:
        return prod(loop.size for loop in self.loops)

    @cached_property
    def operations(self) -> int:
        """Roughly the arithmetic of one point, with equal expressions counted once."""
        return sum(map(_cost, set(subexprs(*_values(self.block)))))

    @property
    def work(self) -> int:
        """Roughly the scalar instructions of the whole stage."""
        return self.points * (self.operations + len(self.reads) + 1)

    def reads_of(self, buffer: Buffer) -> list[Use]:
        return [use for use in self.reads if use.buffer is buffer]


def guess(form: Linear) -> int:
    """The value of a form of sizes, if each is typical."""
    return form.constant + sum(weight * _guess_atom(atom) for atom, weight in form.terms.items())


def _guess_atom(atom: Atom) -> int:
    if isinstance(atom, Product):
        return prod(map(_guess_atom, atom.factors))
    if isinstance(atom, Division):
        return max(1, guess(atom.dividend) // max(1, guess(atom.divisor)))
    return TYPICAL_SIZE


def _cost(expr: Expr) -> int:
    if expr.exact or isinstance(expr, Load) or not expr.args:
        return 0
    if isinstance(expr, Call):
        return _MATH_COST
    return _DIVISION_COST if isinstance(expr, Binary) and expr.op in DIVISIONS else 1


def _values(block: Block) -> list[Expr]:
    return [stmt.value for stmt in block.body if isinstance(stmt, Let | Store)]


def is_unscheduled(nest: Stmt) -> bool:
    """Whether `nest` has blocks, only serial loops, and only global buffers."""
    inside = list(statements((nest,)))
    return (
        any(isinstance(stmt, Block) for stmt in inside)
        and all(stmt.kind is LoopKind.SERIAL for stmt in inside if isinstance(stmt, For))
        and all(buffer.scope == "global" or _is_scalar(buffer) for buffer in buffers_used((nest,)))
    )


def _is_scalar(buffer: Buffer) -> bool:
    return buffer.scope == "local" and [size.key for size in buffer.shape] == [1]


def stage_of(nest: Stmt, facts: Facts) -> Stage | None:
    """`facts` hold before `nest`."""
    loops: list[tuple[For, Linear]] = []
    block = nest
    while isinstance(block, For) and len(block.body) == 1 and block.step == 1:
        extent = facts.index(block.stop) - facts.index(block.start)
        if extent.volatile or any(loop.var in extent.vars for loop, _ in loops) or guess(extent) < 1:
            return None
        loops.append((block, extent))
        facts, block = facts_inside(facts, block, 0), block.body[0]
    if not isinstance(block, Block):
        return None
    facts = facts_inside(facts, block, 0)
    body = [stmt for stmt in block.body if not isinstance(stmt, Init)]
    for stmt in body:
        if not isinstance(stmt, Let | Store) or has_effects(*stmt.exprs):
            return None
        facts = facts_after(facts, stmt) if isinstance(stmt, Let) else facts
    stores = tuple(stmt for stmt in body if isinstance(stmt, Store))
    nodes = dict.fromkeys(subexprs(*[expr for stmt in body for expr in stmt.exprs]))
    if not stores or any(node.dtype.lanes > 1 for node in nodes):
        return None

    def use(access: Load | Store) -> Use:
        strides = tuple(guess(facts.index(stride)) for stride in strides_of(access.buffer))
        return Use(access.buffer, tuple(map(facts.index, access.indices)), strides)

    writes, written = tuple(map(use, stores)), {store.buffer for store in stores}
    loads = (node for node in nodes if isinstance(node, Load) and node.buffer not in written)
    moving = {var for write in writes for index in write.indices for var in index.vars}
    described = tuple(
        Loop(loop.var, extent.value, guess(extent), loop.var not in moving and extent.value != 1)
        for loop, extent in loops
    )
    return Stage(nest, block, described, stores, writes, tuple(dict.fromkeys(map(use, loads))), facts)
