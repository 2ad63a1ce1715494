"""A call of a kernel as formulas, if all that it does is to define tensors.

Each statement of the kernel must be an unscheduled nest around one store, which writes every element of a
buffer that nothing has written before. No access or division may need a check at run time.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Final, NamedTuple

from tirc.analysis.graph.calls import Passing
from tirc.analysis.reduction import Update, needs_licence, update_of
from tirc.analysis.scope import entry_facts
from tirc.arith import ONE, ZERO, Facts, Linear
from tirc.ir import INT64, Alloc, Binary, Buffer, BufferUse, Const, Expr, For, Let, Load, PrimFunc, Store, Var
from tirc.ir.build import cast, int_value
from tirc.ir.expr import DIVISIONS
from tirc.ir.graph import Binding
from tirc.ir.rewrite import Rewriter, substitute
from tirc.ir.stmt import is_hint
from tirc.ir.walk import size, statements, subexprs
from tirc.passes.auto.stages import Stage, is_unscheduled, stage_of
from tirc.passes.base import Context
from tirc.passes.check_bounds import CheckBounds
from tirc.passes.fusion.formulas import Fold, Loads, Piece, index_of

_MAX_STAGES: Final = 64
_MAX_NODES: Final = 2000


class Definition(NamedTuple):
    """A stage in terms of its loops. With a `start`, `value` is a step that loads its own place."""

    store: Store
    loops: Mapping[Var, Expr]
    #: The loop of each dimension, or None for one of one element.
    axes: tuple[Var | None, ...]
    start: Const | None
    name: str


def definitions(kernel: PrimFunc, scheduled: Collection[object]) -> list[Definition] | None:
    """`scheduled` holds the identities of the blocks that the user's schedule has touched."""
    facts, found = entry_facts(kernel), list[Definition]()
    buffers = [*kernel.buffers, *(stmt.buffer for stmt in kernel.body if isinstance(stmt, Alloc))]
    nests = [stmt for stmt in kernel.body if not isinstance(stmt, Alloc)]
    if len(nests) > _MAX_STAGES or not all(map(_is_plain, buffers)):
        return None
    for nest in nests:
        stage = stage_of(nest, facts) if is_unscheduled(nest) else None
        if stage is None or stage.block.identity in scheduled or (one := _definition(stage, facts)) is None:
            return None
        found.append(one)
    return found if CheckBounds().run(kernel, Context()) is kernel else None


def _is_plain(buffer: Buffer) -> bool:
    is_dense = buffer.layout == buffer.shape and all(extent.exact for extent in buffer.shape)
    return is_dense and buffer.scope == "global" and buffer.dtype.lanes == 1 and buffer.dtype.kind != "handle"


def _definition(stage: Stage, entry: Facts) -> Definition | None:
    block = stage.block
    loops = [stmt for stmt in statements((stage.nest,)) if isinstance(stmt, For)]
    if any(int_value(it.start) != 0 or not it.stop.exact or not _are_hints(it.attrs) for it in loops):
        return None
    stops = {loop.var: loop.stop for loop in loops if entry.index(loop.stop).value != 1}
    if (store := _only_store(stage)) is None or (axes := _axes(stage, stops, entry)) is None:
        return None
    own = {it for it in subexprs(store.value) if isinstance(it, Load) and it.buffer is store.buffer}
    if store.mask is not None or any(it.indices != store.indices for it in own):
        return None
    units = {loop.var: Const(0, loop.var.dtype) for loop in loops if loop.var not in stops}
    store = replace(store, indices=Rewriter(units).exprs(store.indices), value=substitute(store.value, units))
    if block.init is None:
        return None if own or stage.reducing else Definition(store, stops, axes, None, block.name)
    start = _start(stage)
    if start is None or (start.exact and _plain_update(store) is None):
        return None  # with an exact constant in place of its total, a comparison would cease to wrap
    return Definition(store, stops, axes, start, block.name)


def _only_store(stage: Stage) -> Store | None:
    """In terms of the loops, without axes or lets, if its value cannot fail and reads only elements."""
    block, facts = stage.block, stage.facts
    if len(stage.stores) != 1 or block.where is not None or block.body[-1] is not stage.stores[0]:
        return None
    if not all(isinstance(axis.value, Var | Const) and axis.value.exact for axis in block.axes):
        return None
    values: dict[Var, Expr] = {axis.var: cast(axis.value, axis.var.dtype) for axis in block.axes}
    for stmt in block.body:
        if isinstance(stmt, Let):
            values[stmt.var] = substitute(stmt.value, values)
            if size(values[stmt.var]) > _MAX_NODES or facts.may_divide_by_zero(stmt.value):
                return None
    (store,) = Rewriter(values).body(stage.stores)
    assert isinstance(store, Store)
    if facts.may_divide_by_zero(store.value):
        store = replace(store, value=Loads(lambda load: _normal(load, facts)).expr(store.value))
    if size(store.value) > _MAX_NODES or facts.may_divide_by_zero(store.value):
        return None
    return (
        store if all(_is_element(it) for it in subexprs(store.value) if isinstance(it, BufferUse)) else None
    )


def _axes(stage: Stage, stops: Mapping[Var, Expr], entry: Facts) -> tuple[Var | None, ...] | None:
    """The loop of each dimension, if the stage writes every element of its buffer."""
    axes: list[Var | None] = []
    for index, extent in zip(stage.write.indices, map(entry.index, stage.write.buffer.shape), strict=True):
        var = index.atom
        if isinstance(var, Var) and var in stops and var not in axes and entry.index(stops[var]) == extent:
            axes.append(var)
        elif index == ZERO and extent.value == 1:
            axes.append(None)
        else:
            return None
    return tuple(axes)


def _plain_update(store: Store) -> Update | None:
    """`store` as `total op operand`, where the operand does not look at the total."""
    update = update_of(store)
    return update if update and update.held not in subexprs(update.operand) else None


def _may_reorder(store: Store, strict_float: bool) -> bool:
    update = _plain_update(store)
    return update is not None and (
        update.is_exact or (needs_licence(store.buffer.dtype) and not strict_float)
    )


def _normal(load: Load, facts: Facts) -> Load:
    """Without the divisions that a reshape spells out. In an index, a divisor `n * 12` cannot wrap."""
    divisors = [it.b for it in subexprs(*load.indices) if isinstance(it, Binary) and it.op in DIVISIONS]
    if all(it.exact for it in load.indices) and all(
        facts.nonnegative(facts.index(it) - 1) for it in divisors
    ):
        return Load(
            load.buffer, tuple(index_of(facts.index(it), facts) for it in load.indices), load.mask, load.span
        )
    return load


def _are_hints(attrs: tuple[tuple[str, object], ...]) -> bool:
    return all(is_hint(key) for key, _ in attrs)


def _is_element(use: BufferUse) -> bool:
    return isinstance(use, Load) and use.mask is None


def _start(stage: Stage) -> Const | None:
    """The constant that the init stores, if it runs just at the first point of the loops that reduce."""
    block, facts, store = stage.block, stage.facts, stage.stores[0]
    declared = [axis for axis in block.axes if axis.kind == "reduce"]
    firsts = {facts.index(axis.var) for axis in declared} - {ZERO}
    if any(int_value(axis.start) != 0 for axis in declared):
        return None
    match block.init and block.init.body:
        case (Store(buffer, indices, Const() as start, None),) if buffer is store.buffer:
            is_own = tuple(map(facts.index, indices)) == stage.write.indices
            return start if is_own and firsts == {Linear.of(it.var) for it in stage.reducing} else None
    return None


def pieces(
    found: list[Definition],
    passing: Passing,
    given: Mapping[Buffer, Buffer | Const],
    call: Binding,
    outputs: Collection[Buffer],
    sizes: Facts,
    *,
    strict_float: bool,
) -> list[Piece] | None:
    """The formulas of one call. `given` has its tensors and constants, of which it defines `outputs`."""
    tensors = dict(given)
    known = {param for param, it in given.items() if it not in outputs}
    result = []
    for definition in found:
        buffer = definition.store.buffer
        loaded = {it.buffer for it in subexprs(definition.store.value) if isinstance(it, Load)}
        if buffer in known or not loaded <= known | {buffer}:
            return None
        extents = {var: passing.outside(stop) for var, stop in definition.loops.items()}
        forms = {var: sizes.index(it) for var, it in extents.items() if it is not None}
        if len(forms) < len(extents) or not all(it.terms or it.constant > 0 for it in forms.values()):
            return None
        if not all(it.vars <= sizes.sizes and sizes.nonnegative(it) for it in forms.values()):
            return None
        if buffer not in tensors:
            shape = tuple(index_of(ONE if it is None else forms[it], sizes) for it in definition.axes)
            tensors[buffer] = Buffer(buffer.name, buffer.dtype, shape, span=buffer.span)
        result.append(_piece(definition, forms, passing, tensors, call, sizes, strict_float))
        known.add(buffer)
    return result if all(param in known for param in given) else None


def _piece(
    definition: Definition,
    extents: Mapping[Var, Linear],
    passing: Passing,
    tensors: Mapping[Buffer, Buffer | Const],
    call: Binding,
    sizes: Facts,
    strict_float: bool,
) -> Piece:
    store, _, axes, start, name = definition
    tensor, total = tensors[store.buffer], Var("total", store.buffer.dtype, exact=False)
    assert isinstance(tensor, Buffer)
    loops = {var: Var(var.name, INT64) for var in extents}

    def outside(load: Load) -> Expr:
        source = total if load.buffer is store.buffer else tensors[load.buffer]
        return load.on(source, load.indices) if isinstance(source, Buffer) else source

    values = {var: cast(it, var.dtype) for var, it in {**passing.values, **loops}.items()}
    value = Loads(outside).expr(substitute(store.value, values))
    spatial = {loops[var]: extent for var, extent in extents.items() if var in axes}
    reducing = {loops[var]: extent for var, extent in extents.items() if var not in axes}
    fold = None
    if start is not None and any(extent.value != 1 for extent in reducing.values()):
        fold = Fold(reducing, total, start, value, _may_reorder(store, strict_float))
        value = total
    elif start is not None:
        value = substitute(value, {total: start, **dict.fromkeys(reducing, Const(0, INT64))})
    place = tuple(ZERO if var is None else Linear.of(loops[var]) for var in axes)
    return Piece(tensor, spatial, place, value, fold, sizes, (call,), name, store.span).moved(
        {}, spatial, reducing
    )
