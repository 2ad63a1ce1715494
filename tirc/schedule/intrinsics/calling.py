"""Writing an intrinsic in the place of a tile: a window on each operand, and then its statements.

A window states the strides that the intrinsic counts on, and binds the others, so that storage passes
know what they may still change.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from math import prod

from tirc.analysis.access import FILLS
from tirc.analysis.layout import element_count, offset_multiple, strides_of
from tirc.arith import Facts
from tirc.arith.sets import proves
from tirc.arith.simplify import simplify_index
from tirc.errors import note
from tirc.ir import (
    INT32,
    AccessPtr,
    AddressOf,
    Assert,
    AttrValue,
    Binary,
    Block,
    Body,
    Buffer,
    Evaluate,
    Expr,
    Load,
    Match,
    PrimFunc,
    Range,
    Region,
    Select,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import all_of, binary, cast, int_value, integer, plus, times
from tirc.ir.rewrite import Rewriter, clone
from tirc.ir.walk import subexprs
from tirc.ir.wmma import wmma_call
from tirc.schedule.intrinsics.demands import Demands, is_pointed_to
from tirc.schedule.intrinsics.matching import Operand
from tirc.schedule.intrinsics.tile import Mismatch, Tile, column, is_one_to_one


def calling(block: Block, tile: Tile, demands: Demands, local: Facts, *, simulate: bool) -> Block:
    """`block` with the intrinsic for its body. `tile` is the description's; `local` knows the axes."""
    intrinsic, found = demands.intrinsic, demands.found
    if _is_lazy(tile):
        for value in (*found.scalars.values(), *(start for it in found.operands for start in it.origin)):
            _require_harmless(value, demands.facts)
    func = intrinsic.desc if simulate else intrinsic.impl
    pairs = zip(intrinsic.desc.params, func.params, strict=True)
    mover = _Mover(
        {own: found.scalars[it] for it, own in pairs if isinstance(it, Var) and isinstance(own, Var)}
    )
    windows = {it.param: _window(it, demands, local) for it in found.operands}
    for operand, param in zip(found.operands, func.buffers, strict=True):
        mover.add(param, operand, windows[operand.param].buffer)
    body, attrs = contents(func)
    read, written = _read_params(tile), dict.fromkeys(piece.store.buffer for piece in tile.pieces)
    is_one_extern = len(body) == 1 and isinstance(body[0], Evaluate) and not wmma_call(body[0])
    if is_one_extern and all(it not in read and _fills(tile, windows[it].buffer, it) for it in written):
        attrs[FILLS] = 1
    checks = [check for it in found.operands for check in _bounds(it, windows[it.param], tile, demands.facts)]
    return replace(
        block,
        body=(*checks, *windows.values(), *mover.body(clone(body))),
        reads=tuple(windows[it].source for it in read),
        writes=tuple(windows[it].source for it in written),
        attrs=tuple(sorted((dict(block.attrs) | attrs).items())),
    )


def contents(func: PrimFunc) -> tuple[Body, dict[str, AttrValue]]:
    """A function's statements, and the attributes of a root block around them."""
    match func.body:
        case [Block(_, (), body, None) as root] if root.init is None:
            return body, dict(root.attrs)
    return func.body, {}


def _read_params(tile: Tile) -> dict[Buffer, None]:
    """Those whose contents the description reads, which it does not if it first fills them."""
    read: dict[Buffer, None] = {}
    filled: set[Buffer] = set()
    for piece in tile.pieces:
        read.update((load.buffer, None) for load in piece.loads if load.buffer not in filled)
        if piece.is_init and _fills(tile._replace(pieces=[piece]), piece.store.buffer, piece.store.buffer):
            filled.add(piece.store.buffer)
    return read


def _fills(tile: Tile, box: Buffer, param: Buffer) -> bool:
    """Whether one store to `param` reaches as many elements as `box` has."""
    size = prod(int_value(extent) or 0 for extent in box.shape)
    for piece in tile.pieces:
        target = [*map(tile.facts.index, piece.store.indices)]
        steps = [(step, it.extent) for it in piece.digits if any(step := column(target, it))]
        is_sure = piece.store.buffer is param and not piece.guards
        if is_sure and is_one_to_one(steps) and prod(extent for _, extent in steps) == size:
            return True
    return False


def _window(operand: Operand, demands: Demands, local: Facts) -> Match:
    source, extents, impl = operand.buffer, operand.extents, demands.intrinsic.impl
    param = demands.intrinsic.implemented(operand.param)
    moving = next((n for n, extent in enumerate(extents) if extent > 1), len(extents))
    skipped = len(extents) - len(param.shape) if operand.is_window else moving
    ranges = []
    for number, (origin, extent) in enumerate(zip(operand.origin, extents, strict=True)):
        start = simplify_index(origin, local)
        stop = (
            simplify_index(binary("+", start, extent), local) if start.exact else binary("+", start, extent)
        )
        ranges.append(Range(start, None if number < skipped or extent == 1 else stop))
    wanted = demands.wanted_strides(operand)
    actual = strides_of(demands.places[source].frame)
    strides, binds = [], []
    for number in range(skipped, len(extents)) if param.strides or any(wanted) else ():
        users = [n for n, step in enumerate(operand.steps) if step[number]]
        if any(wanted[n] for n in users):
            strides.append(simplify_index(actual[number - len(extents)], local))
            continue
        like = param.strides[users[0]] if users and param.strides else None
        binds.append(like.fresh() if isinstance(like, Var) else Var(f"{param.name}_s{number}", INT32))
        strides.append(binds[-1])
    multiple = max(offset_multiple(param), offset_multiple(operand.param))
    shape = tuple(map(integer, extents[skipped:]))
    window = replace(param, shape=shape, strides=tuple(strides), offset=None, offset_factor=0, align=None)
    if param.offset is not None or (multiple > 1 and not is_pointed_to(impl, param)):
        dtype = INT32 if param.offset is None else param.offset.dtype
        binds.append(Var(f"{param.name}_elem_offset", dtype))
        window = replace(window, offset=binds[-1], offset_factor=multiple)
    elif multiple > 1 and not multiple & (multiple - 1):
        window = replace(window, align=multiple * param.dtype.bytes)
    return Match(window, Region(source, tuple(ranges), operand.load.span), tuple(binds), operand.load.span)


def _bounds(operand: Operand, window: Match, tile: Tile, facts: Facts) -> Iterable[Stmt]:
    """An implementation checks nothing, so what is not proved is asserted before it runs."""
    buffer, span = operand.buffer, operand.load.span
    conditions = [
        condition
        for (start, _), extent, size in zip(window.source.ranges, operand.extents, buffer.shape, strict=True)
        for condition in (binary("<=", 0, start), binary("<=", start, binary("-", size, extent)))
        if not proves(facts, facts.formula(condition))
    ]
    if not conditions:
        return ()
    if _is_lazy(tile) or not _reaches_every_side(tile, operand.param):
        notes = note("it is used here", span), note("the intrinsic takes all of this", operand.param.span)
        raise Mismatch(f"the tile is not proved to lie inside {buffer.name}", *notes, buffer=buffer)
    return (
        Assert(all_of(conditions), f"{buffer.name} is out of bounds: a tile reaches outside it", span=span),
    )


def _is_lazy(tile: Tile) -> bool:
    """Whether it may leave some of its expressions unevaluated."""
    parts = (part for piece in tile.pieces for part in subexprs(*piece.store.exprs))
    return any(piece.guards for piece in tile.pieces) or any(
        isinstance(it, Select) or (isinstance(it, Binary) and it.op in ("and", "or")) for it in parts
    )


def _require_harmless(value: Expr, facts: Facts) -> None:
    """`value` is to be worked out before the tile, which might never have come to it."""
    loads = (it for it in subexprs(value) if isinstance(it, Load))
    sides = (side for load in loads for side in zip(load.indices, load.buffer.shape, strict=True))
    if facts.may_divide_by_zero(value) or not all(facts.within(*map(facts.index, it)) for it in sides):
        raise Mismatch(
            "the intrinsic always takes a value that the tile may skip",
            note("this may divide by zero, or read out of bounds", value.span),
        )


def _reaches_every_side(tile: Tile, param: Buffer) -> bool:
    uses = [it for piece in tile.pieces for it in (piece.target, *piece.loads) if it.buffer is param]
    for number, extent in enumerate(param.shape):
        ends = [end for use in uses for end in tile.facts.bounds(tile.facts.index(use.indices[number]))]
        if (min(ends), max(ends) + 1) != (0, int_value(extent)):
            return False
    return True


class _Mover(Rewriter):
    """Puts the windows in for a function's parameters."""

    def __init__(self, scalars: dict[Var, Expr]) -> None:
        super().__init__(scalars)
        #: For a window with other dimensions than its parameter, how each of those moves its indices.
        self._steps: dict[Buffer, list[Sequence[int]]] = {}

    def add(self, param: Buffer, operand: Operand, window: Buffer) -> None:
        self.buffers[param] = window
        skipped = len(operand.origin) - len(window.shape)
        steps = [step[skipped:] for step in operand.steps]
        if not operand.is_window:
            self._steps[window] = [*steps]
        if isinstance(param.offset, Var):
            self.values[param.offset] = window.offset or integer(0, param.offset.dtype)
        for number, stride in enumerate(param.strides):
            if isinstance(stride, Var) and window.strides:
                value = (
                    window.strides[number] if operand.is_window else _weighted(window.strides, steps[number])
                )
                self.values.setdefault(stride, cast(value, stride.dtype))
            elif isinstance(stride, Var):
                self.values.setdefault(stride, integer(1, stride.dtype))

    def _moved(self, window: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        steps = self._steps[window]
        return tuple(_weighted(indices, [step[n] for step in steps]) for n in range(len(window.shape)))

    def expr(self, expr: Expr) -> Expr:
        match expr := self.operands(expr):
            case Load(window, indices, mask) if window in self._steps:
                return Load(window, self._moved(window, indices), mask, expr.span)
            case AddressOf(buffer=window) if window in self._steps:
                return expr.with_args(self._moved(window, expr.args))
            case AccessPtr(buffer=window) if window in self._steps:
                size = binary("*", element_count(window), window.dtype.bytes)
                return expr.with_args(
                    (expr.offset, simplify_index(binary("ceildiv", size, expr.element.bytes), Facts()))
                )
        return expr

    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        if isinstance(stmt, Store) and stmt.buffer in self._steps:
            return replace(stmt, indices=self._moved(stmt.buffer, stmt.indices))
        return stmt

    def region(self, region: Region) -> Region:
        region = super().region(region)
        if region.buffer not in self._steps:
            return region
        return region._replace(ranges=tuple(Range(integer(0), extent) for extent in region.buffer.shape))


def _weighted(values: Sequence[Expr], weights: Sequence[int]) -> Expr:
    terms = [times(it, weight) for it, weight in zip(values, weights, strict=True) if weight]
    return reduce(plus, terms) if terms else integer(0)
