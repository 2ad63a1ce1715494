"""The ways in which an intrinsic could compute a block, and what each would cost.

A loop can be one of the intrinsic's if the two move the same operands. Where several can, one is
chosen and the others stay outside, or all are fused, which makes a convolution a matrix product.
A plan is only a proposal: the steps that carry it out check everything.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, permutations, product
from math import prod
from typing import Final, NamedTuple

from tirc.analysis.scope import facts_inside, trip_count
from tirc.errors import note
from tirc.ir import Block, Buffer, Expr, For, Init, Load, Var
from tirc.ir.build import int_value
from tirc.ir.walk import variables
from tirc.schedule.buffers import listed
from tirc.schedule.intrinsics.library import Intrinsic
from tirc.schedule.intrinsics.pairing import pairings
from tirc.schedule.intrinsics.tensorize import description
from tirc.schedule.intrinsics.tile import Digit, Mismatch, Tile, differing, read_tile
from tirc.schedule.layout.block_layout import own_loops
from tirc.schedule.tree import Cursor

#: Costs count elements moved. These are what a call adds, and what an element costs that is copied first.
_CALL: Final = 64
_COPY: Final = 3
_TYPICAL_SIZE: Final = 128
_MAX_PAIRINGS: Final = 8
_MAX_CHOICES: Final = 24


class Operand(NamedTuple):
    """A use of one of the description's parameters, and the block's use that goes with it."""

    wanted: Load
    given: Load

    @property
    def param(self) -> Buffer:
        return self.wanted.buffer

    @property
    def elements(self) -> int:
        return prod(int_value(extent) or 1 for extent in self.param.shape)

    def digits(self, digits: Sequence[Digit]) -> list[int]:
        """The positions of those that move it, in the order of its dimensions."""
        order = [*variables(*self.wanted.indices)]
        used = [number for number, digit in enumerate(digits) if digit.var in order]
        return sorted(used, key=lambda number: order.index(digits[number].var))


class Nest:
    """A block, and the loops that hold only it, which are known by their positions."""

    def __init__(self, cursor: Cursor[Block]) -> None:
        self.cursor, self.block = cursor, cursor.stmt
        descent = own_loops(cursor)
        self.top = descent.top
        self.loops: list[For] = descent.loops
        #: None where it is not a constant.
        self.extents = [trip_count(loop, self.top.facts).value for loop in self.loops]

    def moving(self, *exprs: Expr) -> set[int]:
        """The loops that `exprs`, which are in the block, depend on."""
        used = variables(*exprs)
        used |= variables(*(axis.value for axis in self.block.axes if axis.var in used))
        return {number for number, loop in enumerate(self.loops) if loop.var in used}

    def size(self, loops: Sequence[int]) -> int:
        """Their iterations together, with a guess for those that are not known."""
        return prod(_TYPICAL_SIZE if (it := self.extents[n]) is None else it for n in loops)

    def axis(self, loop: int) -> Var | None:
        return next((it.var for it in self.block.axes if self.loops[loop].var in variables(it.value)), None)

    def read_number(self, operand: Operand) -> int:
        """By which a step names an input."""
        reads, buffer = listed(self.cursor, "read"), operand.given.buffer
        if buffer not in reads:
            reason = (
                f"{buffer.name} is the block's own result, which the intrinsic takes apart from its output"
            )
            raise Mismatch(reason, note("it is read here", operand.given.span))
        return reads.index(buffer)

    @property
    def is_plain(self) -> bool:
        """Whether the axes are the loops, in their order, and every instance runs."""
        values = [(axis.value, axis.start, axis.stop) for axis in self.block.axes]
        loops = [
            (loop.var, *loop.exprs) for loop in self.loops if loop.step == 1 and int_value(loop.start) == 0
        ]
        return self.block.where is None and len(loops) == len(self.loops) and set(values) == set(loops)

    def operands(self, intrinsic: Intrinsic, tile: Tile) -> Iterator[list[Operand]]:
        """For each way in which the block's update is the intrinsic's, its operands; the output is first."""
        body = tuple(stmt for stmt in self.block.body if not isinstance(stmt, Init))
        own = read_tile(body, facts_inside(self.cursor.facts, self.block, expand=False))
        for pairs in islice(pairings(intrinsic.desc, tile.pieces[-1:], own.pieces), _MAX_PAIRINGS):
            found: dict[Buffer, Operand] = {}
            for _, wanted, given in pairs:
                if isinstance(wanted, Load) and isinstance(given, Load):
                    found.setdefault(wanted.buffer, Operand(wanted, given))
            yield [*found.values()]


class Plan(NamedTuple):
    """Each of the description's `digits` is counted by a group of the nest's loops."""

    intrinsic: Intrinsic
    tile: Tile
    pairing: int
    groups: tuple[tuple[int, ...], ...]
    is_ragged: bool
    cost: int

    @property
    def digits(self) -> tuple[Digit, ...]:
        return self.tile.pieces[-1].digits

    @property
    def fuses(self) -> bool:
        return any(len(group) > 1 for group in self.groups)

    def operands(self, nest: Nest) -> list[Operand]:
        return next(islice(nest.operands(self.intrinsic, self.tile), self.pairing, None))


def only_moves(tile: Tile) -> bool:
    """Whether a description copies or fills. That is never worth other copies."""
    return len(tile.pieces) == 1 and (
        isinstance(tile.pieces[0].store.value, Load) or not tile.pieces[0].loads
    )


def plans(nest: Nest, intrinsic: Intrinsic) -> list[Plan]:
    """Raises a Mismatch if there is none."""
    tile = description(intrinsic)
    if not tile.pieces:
        raise Mismatch("its description does nothing")
    found: list[Plan] = []
    misses = []
    for pairing, operands in enumerate(nest.operands(intrinsic, tile)):
        try:
            for groups in _groupings(nest, tile, operands):
                found.append(Plan(intrinsic, tile, pairing, groups, *_price(nest, tile, operands, groups)))
        except Mismatch as miss:
            misses.append(miss)
    if not found:
        raise misses[0]
    return found


def _groupings(nest: Nest, tile: Tile, operands: Sequence[Operand]) -> Iterator[tuple[tuple[int, ...], ...]]:
    digits = tile.pieces[-1].digits
    moved = [nest.moving(*operand.given.indices) for operand in operands]
    roles: dict[tuple[bool, ...], list[int]] = {}
    for number in range(len(digits)):
        roles.setdefault(tuple(number in it.digits(digits) for it in operands), []).append(number)
    choices = []
    for role, numbers in roles.items():
        loops = [n for n in range(len(nest.loops)) if tuple(n in it for it in moved) == role][::-1]
        if len(loops) < len(numbers):
            names = " and ".join(
                it.given.buffer.name for it, moves in zip(operands, role, strict=True) if moves
            )
            loop = digits[numbers[0]].loop
            ours = f"the block has {len(loops) or 'none'} of its own", nest.block.span
            theirs = f"the intrinsic has {len(numbers)}", loop.span
            hint = "give those buffers a dimension of 1, with a loop and an axis for it, which can be padded"
            reason = f"too few loops move just {names or 'nothing'}"
            raise differing(reason, ours, theirs, hint if names and not only_moves(tile) else None)
        picks = islice(permutations(loops, len(numbers)), _MAX_CHOICES)
        own: list[list[tuple[int, ...]]] = [[(loop,) for loop in pick[::-1]] for pick in picks]
        fused = tuple(n for n in loops[::-1] if nest.extents[n] != 1)
        if len(numbers) == 1 and len(fused) > 1 and nest.is_plain and all(nest.extents[n] for n in fused):
            own.append([fused])
        choices.append([dict(zip(numbers, groups, strict=True)) for groups in own])
    for parts in islice(product(*choices), _MAX_CHOICES**2):
        chosen = {number: group for part in parts for number, group in part.items()}
        yield tuple(chosen[number] for number in range(len(digits)))


def lies_in_rows(
    nest: Nest, operand: Operand, digits: Sequence[Digit], groups: Sequence[Sequence[int]]
) -> bool:
    """Whether the operand's last dimension is the last one that the block indexes, and only that."""
    moving = [loops for index in operand.given.indices if (loops := nest.moving(index))]
    own = operand.digits(digits)
    if not own or not moving:
        return True
    last = set(groups[own[-1]])
    return bool(moving[-1] & last) and (len(last) > 1 or not any(loops & last for loops in moving[:-1]))


def _price(
    nest: Nest, tile: Tile, operands: Sequence[Operand], groups: Sequence[Sequence[int]]
) -> tuple[bool, int]:
    """Whether the tiles do not fit evenly, and the cost."""
    digits = tile.pieces[-1].digits
    trips = {n: nest.size([n]) for n in range(len(nest.loops)) if all(n not in group for group in groups)}
    ragged = set()
    for number, (digit, group) in enumerate(zip(digits, groups, strict=True)):
        trips[group[0]] = -(-nest.size(group) // digit.extent)
        if nest.size(group) % digit.extent or None in [nest.extents[n] for n in group]:
            ragged.add(number)
    cost = prod(trips.values()) * (_CALL + sum(operand.elements for operand in operands))
    for operand in operands:
        is_reshaped = any(n in ragged or len(groups[n]) > 1 for n in operand.digits(digits))
        copies = int(is_reshaped or operand.given.buffer.scope != operand.param.scope)
        copies += not lies_in_rows(nest, operand, digits, groups)
        tiles = prod(trips.get(n, 1) for n in nest.moving(*operand.given.indices))
        cost += _COPY * (copies * tiles * operand.elements + is_reshaped)
    return bool(ragged), cost
