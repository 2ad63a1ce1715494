"""Steps that stage a buffer through a cache which the block's own axes index.

    C[vi] += A[vi * 2 + vr]      ->      A_reindex[v0, v1] = A[v0 * 2 + v1]
                                         C[vi] += A_reindex[vi, vr]

The copies are placed and checked as for `cache_read` and `cache_write`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from tirc.analysis.access import Access
from tirc.analysis.effects import written_params
from tirc.analysis.footprint import is_plain
from tirc.analysis.scope import entry_facts
from tirc.arith import Facts, Linear, to_expr
from tirc.arith.linear import in_box
from tirc.arith.sets import proves
from tirc.errors import TircError, note
from tirc.ir import (
    Axis,
    Block,
    Buffer,
    BufferUse,
    DType,
    Expr,
    For,
    Load,
    Match,
    Range,
    Region,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import cast, int_value, integer
from tirc.ir.rewrite import Rewriter, substitute
from tirc.ir.walk import declared, expressions, has_effects, statements, subexprs, variables
from tirc.schedule.buffers import Indices, Mode, buffer_of, copy_name, find_buffer, scoped_name
from tirc.schedule.index_map import IndexMap
from tirc.schedule.inverse import Layout
from tirc.schedule.staging.cache import carry_out
from tirc.schedule.staging.copies import Channel
from tirc.schedule.staging.levels import Staging
from tirc.schedule.state import BlockRef, Schedule, step
from tirc.schedule.tree import Cursor, guarded_facts


@step
def reindex(sch: Schedule, block: BlockRef | str, buffer: tuple[Mode, int] | str) -> BlockRef:
    """Stages a buffer through one with a dimension for each axis in its index."""
    user = sch.block(block)
    mode, source = find_buffer(user, buffer)
    indices = _only_indices(sch, user, source, mode)
    axes = _telling(_axes_in(user, indices), indices)
    cache = Buffer(f"{source.name}_reindex", source.dtype, tuple(it.stop for it in axes), source.scope)
    name = cache.name if mode == "write" else f"{cache.name}_reindex"
    channel = _Reindexed(source, replace(cache, span=source.span), name, axes, indices, _vars(axes))
    channel.idle = [axis.var for axis in user.stmt.axes if axis not in axes]
    return _stage(sch, user, channel, mode)


@step
def reindex_cache_read(
    sch: Schedule,
    block: BlockRef | str,
    read_buffer_index: int | str,
    storage_scope: str,
    index_map: IndexMap,
) -> BlockRef:
    """Has the block read a cache at the indices that `index_map` gives for its axes."""
    return _stage_mapped(sch, sch.block(block), "read", read_buffer_index, storage_scope, index_map)


@step
def reindex_cache_write(
    sch: Schedule,
    block: BlockRef | str,
    write_buffer_index: int | str,
    storage_scope: str,
    index_map: IndexMap,
) -> BlockRef:
    """Has the block write a cache at the indices that `index_map` gives for its axes."""
    return _stage_mapped(sch, sch.block(block), "write", write_buffer_index, storage_scope, index_map)


def _stage_mapped(
    sch: Schedule, user: Cursor[Block], mode: Mode, which: int | str, scope: str, index_map: IndexMap
) -> BlockRef:
    source = buffer_of(user, mode, which)
    images = index_map(_vars(user.stmt.axes))
    indices = _only_indices(sch, user, source, mode, images)
    axes = _axes_in(user, (*indices, *images))
    layout = _layout(user, axes, images)
    layout.require_injective(f"points ({', '.join(axis.var.name for axis in axes)})")
    shape = tuple(to_expr(n, layout.outside, it.dtype) for n, it in zip(layout.shape, images, strict=True))
    cache = Buffer(scoped_name(source, scope), source.dtype, shape, scope, span=source.span)
    return _stage(sch, user, _Mapped(source, cache, copy_name(source, scope), axes, indices, images), mode)


def _stage(sch: Schedule, user: Cursor[Block], channel: _Reindexed, mode: Mode) -> BlockRef:
    staging = Staging(channel, [user], user.scope, stores=mode == "write")
    levels = staging.levels(user)
    if mode == "read":
        return carry_out(sch, [(staging, partial(staging.plan_read, it, [user])) for it in levels]).copies[0]
    # Each element has one point, or its updates would be spread over several.
    if not all(index.exact for index in channel.indices):
        raise TircError(
            f"block {user.stmt.name} may write an element of {channel.source.name} twice",
            hint="use cache_write",
        )
    elements = channel.in_source(_vars(channel.axes))
    _layout(user, channel.axes, elements).require_injective(f"points of block {user.stmt.name}")
    names = f"{channel.name}_in", channel.name
    return carry_out(sch, [(staging, partial(staging.plan_write, it, names)) for it in levels]).copies[-1]


def _vars(axes: Sequence[Axis]) -> tuple[Var, ...]:
    return tuple(axis.var for axis in axes)


def _layout(user: Cursor[Block], axes: Sequence[Axis], images: Indices) -> Layout:
    return Layout(_vars(axes), [axis.stop for axis in axes], images, user.facts)


def _only_indices(
    sch: Schedule, user: Cursor[Block], source: Buffer, mode: Mode, images: Indices | None = None
) -> Indices:
    """The one index at which the block uses `source`. It can be evaluated wherever the copy goes.

    Of several that it reads, as in `A[i, k] * A[j, k]`, `images` choose the one that has just their axes.
    """
    block, hint = user.stmt, f"use cache_{mode}"
    inside = list(statements(block.body))
    nodes: list[Stmt | Expr] = [
        it for it in expressions(block.body) if isinstance(it, BufferUse) and it.buffer is source
    ]
    nodes += [it for it in inside if isinstance(it, Match) and it.source.buffer is source]
    nodes += [it for it in inside if isinstance(it, Store) and it.buffer is source and mode == "write"]
    found: dict[Indices, Load | Store] = {}
    for node in nodes:
        if not isinstance(node, Load | Store) or node.mask or any(it.dtype.lanes > 1 for it in node.indices):
            message = f"block {block.name} uses {source.name} other than one element at a time"
            raise TircError(message, notes=[note("it does so here", node.span)], hint=hint)
        found.setdefault(node.indices, node)
    if mode == "read" and images is not None:
        axes = _axes_in(user, images)
        found = {it: node for it, node in found.items() if _uses_just(block, it, axes)} or found
    if len(found) != 1:
        notes = [note("one is here", node.span) for node in list(found.values())[:2]]
        message = f"block {block.name} uses {source.name} at {len(found)} indices, and this step needs one"
        raise TircError(message, notes=notes, hint=hint)
    ((indices, node),) = found.items()
    moving = _declared_in_scope(user) - set(_vars(block.axes))
    steady = set(sch.func.buffers) - written_params(sch.module, sch.func)
    for part in subexprs(*indices):
        if part in moving or has_effects(part) or (isinstance(part, BufferUse) and part.buffer not in steady):
            message = f"the axes of block {block.name} do not decide its index into {source.name}"
            raise TircError(message, notes=[note(f"it also depends on {part!r}", node.span)], hint=hint)
    return indices


def _uses_just(block: Block, indices: Indices, axes: Sequence[Axis]) -> bool:
    return variables(*indices).keys() & _vars(block.axes) == set(_vars(axes))


def _declared_in_scope(user: Cursor[Block]) -> set[Var | Buffer]:
    scope = user.scope
    return {name for stmt in statements((scope.stmt if scope else user.func).body) for name in declared(stmt)}


def _axes_in(user: Cursor[Block], exprs: Indices) -> list[Axis]:
    """The block's axes that `exprs` mention. Each is proved to stay in `range(stop)`."""
    block, used, moving = user.stmt, variables(*exprs), _declared_in_scope(user)
    facts = guarded_facts(user)
    axes = [axis for axis in block.axes if axis.var in used]
    for axis in axes:
        is_fixed = axis.stop.exact and moving.isdisjoint(variables(axis.stop))
        is_fixed = is_fixed and not entry_facts(user.func).may_divide_by_zero(axis.stop)
        inside = in_box([facts.index(axis.value)], [facts.index(axis.stop)])
        if not is_fixed or not proves(facts, inside):
            raise TircError(
                f"axis {axis.var.name} cannot index a cache: it is not proved to lie in a fixed range from 0",
                notes=[note("it is declared here", axis.var.span or block.span)],
            )
    return axes


def _telling(axes: Sequence[Axis], indices: Indices) -> list[Axis]:
    """`axes` without those of one value that only stand beside longer ones, which TVM leaves out too."""
    longer = {axis.var for axis in axes if int_value(axis.stop) != 1}
    alone = variables(*(index for index in indices if longer.isdisjoint(variables(index))))
    return [axis for axis in axes if axis.var in longer or axis.var in alone]


class _Reindexed(Channel):
    """A point is a value of each of `axes`. There the source has `indices`, and the cache `images`."""

    def __init__(
        self,
        source: Buffer,
        cache: Buffer,
        name: str,
        axes: Sequence[Axis],
        indices: Indices,
        images: Indices,
    ) -> None:
        shape = tuple(cast(axis.stop, axis.var.dtype) for axis in axes)
        super().__init__(source, cache, name, replace(cache, shape=shape))
        self.axes, self.indices, self.images = axes, indices, images
        #: The block's other axes. Any of them that `indices` mention is always 0.
        self.idle: Sequence[Var] = ()

    def _at(self, point: Indices, exprs: Indices) -> Indices:
        values = {axis.var: cast(value, axis.var.dtype) for axis, value in zip(self.axes, point, strict=True)}
        values |= {var: integer(0, var.dtype) for var in self.idle}
        return tuple(substitute(expr, values) for expr in exprs)

    def in_source(self, point: Indices) -> Indices:
        return self._at(point, self.indices)

    def in_cache(self, point: Indices) -> Indices:
        return self._at(point, self.images)

    def redirect(self, stmt: Stmt, *, stores: bool, as_points: bool = False) -> Stmt:
        assert isinstance(stmt, Block)
        target = (self.points, _vars(self.axes)) if as_points else (self.cache, self.images)
        mover = _Mover(self.source, self.indices, *target, stores=stores)
        return mover.with_regions(replace(stmt, body=mover.body(stmt.body)))


class _Mapped(_Reindexed):
    """Its copies have those of the block's loops that the axes need."""

    def axis_name(self, number: int) -> str:
        return self.axes[number].var.name

    def sweep(self, accesses: Sequence[Access], entry: Facts) -> tuple[list[For], Indices]:
        facts, point = accesses[0].facts, accesses[0].indices
        needed = {var for index in point for var in index.vars}
        fresh = {var: var.fresh() for var in facts.domains if var in needed and var not in entry.scope}
        domains = [facts.domains[var] for var in fresh]
        forms = [*point, *(end for domain in domains for end in (domain.low, domain.high))]
        known = entry.scope | fresh.keys()
        if not all(it.full and it.step == 1 for it in domains) or not all(
            is_plain(form) and form.vars <= known for form in forms
        ):
            return super().sweep(accesses, entry)

        def written(form: Linear, dtype: DType | None = None) -> Expr:
            return substitute(to_expr(form, facts, dtype), fresh)

        loops = [
            For(var, written(domain.low, var.dtype), written(domain.high + 1, var.dtype), ())
            for var, domain in zip(fresh.values(), domains, strict=True)
        ]
        return loops, tuple(map(written, point))


class _Mover(Rewriter):
    """Makes each load of `old[at]`, and perhaps each store, one of `new[indices]`."""

    def __init__(self, old: Buffer, at: Indices, new: Buffer, indices: Indices, *, stores: bool) -> None:
        super().__init__()
        self.old, self.at, self.new, self.indices, self.stores = old, at, new, indices, stores

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.buffer is self.old and expr.indices == self.at:
            return Load(self.new, self.indices, None, expr.span)
        return self.operands(expr)

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        stmt = self.parts(stmt)
        if isinstance(stmt, Store) and stmt.buffer is self.old and self.stores:
            return (replace(stmt, buffer=self.new, indices=self.indices),)
        return (self.with_regions(stmt) if isinstance(stmt, Block) else stmt,)

    def with_regions(self, block: Block) -> Block:
        point = Region(self.new, tuple(map(Range, self.indices)))
        reads, writes = (
            regions and tuple(point if it.buffer is self.old else it for it in self.regions(regions) or ())
            for regions in (block.reads, block.writes)
        )
        if any(isinstance(it, Load) and it.buffer is self.old for it in expressions(block.body)):
            reads = block.reads and (*(self.regions(block.reads) or ()), point)
        return replace(block, reads=reads, writes=writes if self.stores else self.regions(block.writes))
