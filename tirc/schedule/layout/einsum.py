"""Round an einsum's extents up, by computing it on padded copies of its buffers.

    for i, k in T.grid(15, 30):                 A_pad = A, with zeros around it
        C[i] += A[i, k]               ->        for i, k in T.grid(16, 32):
                                                    C_pad[i] += A_pad[i, k]
                                                C = the first 15 of C_pad

Extra spatial iterations write only padding, which is dropped. An extra term must leave the accumulator
exactly as it was, and nothing may divide by zero; where that is not proved, the update is guarded.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import copysign

from tirc.analysis.reduction import identity, update_of
from tirc.analysis.signature import refreshed
from tirc.arith import Facts, to_expr
from tirc.errors import Span, TircError, note
from tirc.ir import (
    Binary,
    Block,
    Buffer,
    Cast,
    Const,
    Expr,
    Init,
    Load,
    Select,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import TRUE, all_of, binary, cast, int_value, integer
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import expressions, is_effect, subexprs, variables
from tirc.schedule.buffers import require_steady_shape
from tirc.schedule.descent import Descent
from tirc.schedule.grids import Grid, allocate
from tirc.schedule.iteration import nest
from tirc.schedule.layout.block_layout import own_loops
from tirc.schedule.state import BlockRef, Schedule, step


@step
def pad_einsum(sch: Schedule, block: BlockRef | str, padding: Sequence[int]) -> None:
    """Rounds each axis's extent up to a multiple of its number in `padding`."""
    cursor = sch.block(block)
    old = cursor.stmt
    if len(padding) != len(old.axes) or min(padding, default=1) < 1:
        hint = f"give one for each of {', '.join(axis.var.name for axis in old.axes)}; 1 leaves it as it is"
        raise TircError(f"block {old.name} needs {len(old.axes)} positive numbers in padding", hint=hint)
    descent = _own_nest(own_loops(cursor))
    facts = descent.top.facts
    extents = {}
    for axis, multiple in zip(old.axes, padding, strict=True):
        stop = facts.index(axis.stop)
        if (rounded := facts.divide(stop + multiple - 1, multiple) * multiple) != stop:
            extents[axis.var] = to_expr(rounded, facts, axis.stop.dtype)
    if not extents:
        return
    einsum = _Einsum(old, extents, facts)
    for load in einsum.copies:
        require_steady_shape(sch, load.buffer)
    storages = sch.accesses(cursor).places
    for load in einsum.loads:
        if storages[load.buffer].storage is storages[einsum.target.buffer].storage and load != einsum.target:
            raise _refusal(old, "this reads other elements of what the block writes", load.span)
    if einsum.guarded:
        names = ", ".join(var.name for var in einsum.guarded)
        sch.remark(
            old.span, f"block {old.name} skips the padding of {names}, where zeros could change its result"
        )
    stops = {axis.value: extents[axis.var] for axis in old.axes if axis.var in extents}
    loops = [replace(loop, stop=stops.get(loop.var, loop.stop)) for loop in descent.loops]
    before, after = einsum.copies_in(), einsum.copies_out()
    depth = len(descent.top.path) - 1
    sch.func = descent.top.replaced([*before, nest(loops, (einsum.padded(),)), *after])
    top = sch.block(BlockRef.of(old)).path[depth]
    first = top.sibling(descent.top.position)
    sch.func = allocate(first, list(dict.fromkeys(copy.buffer for copy in einsum.copies.values())))


def _refusal(block: Block, reason: str, span: Span | None) -> TircError:
    return TircError(
        f"block {block.name} is not an einsum that can be padded", notes=[note(reason, span or block.span)]
    )


def _own_nest(descent: Descent) -> Descent:
    """The innermost loops, which must be one over the whole domain of each axis."""
    block = descent.block.stmt
    if block.where is not None:
        raise _refusal(block, "it has a guard", block.where.span)
    loops = {loop.var: loop for loop in descent.loops[len(descent.loops) - len(block.axes) :]}
    own = set(loops)
    for axis in block.axes:
        loop = loops.pop(axis.value, None) if isinstance(axis.value, Var) else None
        is_fixed = axis.stop.exact and own.isdisjoint(variables(axis.stop)) and int_value(axis.start) == 0
        if loop is None or not is_fixed or loop.step != 1 or loop.exprs != (axis.start, axis.stop):
            reason = f"axis {axis.var.name} is not one of the block's own loops, over its whole domain from 0"
            raise _refusal(block, reason, axis.var.span)
    for node in expressions(block.body):
        if node in own:
            raise _refusal(block, "this uses a loop's variable in place of its axis", node.span)
    return Descent(descent.path[-len(block.axes) - 1], descent.block)


class _Einsum:
    """A block of one store and perhaps its init, with the new `extents` of some of its axes."""

    def __init__(self, block: Block, extents: Mapping[Var, Expr], facts: Facts) -> None:
        self.block, self.extents, self.facts = block, extents, facts
        self.axes = {axis.var: axis for axis in block.axes}
        self.stores = self._stores()
        last = self.stores[-1]
        self.target = Load(last.buffer, last.indices, None, last.span)
        self.loads = [it for it in expressions(block.body) if isinstance(it, Load)]
        self._check_target()
        self.fills: dict[Expr, Expr] = {}
        self.guarded = [var for var in extents if not self._is_harmless(var)]
        #: For each way to index a buffer by a padded axis, the same element of its padded copy.
        self.copies: dict[Load, Load] = {}
        shared: dict[object, Buffer] = {}
        for load in (*(it for it in self.loads if it != self.target), self.target):
            if not extents.keys().isdisjoint(variables(*load.indices)):
                key = load.buffer, self._sides(load), self._shape(load), self._fill(load)
                copy = Buffer(
                    f"{load.buffer.name}_pad", load.dtype, key[2], load.buffer.scope, span=load.span
                )
                self.copies[load] = Load(shared.setdefault(key, copy), load.indices, None, load.span)

    def _stores(self) -> list[Store]:
        init = () if self.block.init is None else self.block.init.body
        rest = [stmt for stmt in self.block.body if not isinstance(stmt, Init)]
        stores = []
        for stmt in (*init, *rest):
            is_plain = all(map(_is_plain, subexprs(*stmt.exprs)))
            if not (isinstance(stmt, Store) and stmt.mask is None and is_plain):
                raise _refusal(self.block, "this is not a plain store", stmt.span)
            stores.append(stmt)
        if len(rest) != 1 or len(init) > 1 or len({(it.buffer, it.indices) for it in stores}) != 1:
            raise _refusal(self.block, "it must store to just one element", self.block.span)
        return stores

    def _check_target(self) -> None:
        indices = self.target.indices
        spatial = [axis.var for axis in self.block.axes if axis.kind != "reduce"]
        moving = [index for index in indices if not isinstance(index, Const)]
        needed = {var for var in spatial if var in self.extents or int_value(self.axes[var].stop) != 1}
        if len(moving) != len(set(moving)) or not needed <= set(moving) <= set(spatial):
            raise _refusal(self.block, "its indices must be the spatial axes, each once", self.target.span)

    def _sides(self, load: Load) -> tuple[Expr, ...]:
        """In each dimension, how many elements from the first are copied."""
        sides = []
        for index, size in zip(load.indices, load.buffer.shape, strict=True):
            if index in self.extents:
                assert isinstance(index, Var)
                if not self.facts.decide(binary("<=", self.axes[index].stop, size)):
                    raise _refusal(
                        self.block, f"axis {index.name} may run past {load.buffer.name}", load.span
                    )
                size = self.axes[index].stop
            elif not self.extents.keys().isdisjoint(variables(index)):
                raise _refusal(self.block, "a padded axis must be a whole index", index.span)
            sides.append(size)
        return tuple(sides)

    def _shape(self, load: Load) -> tuple[Expr, ...]:
        pairs = zip(load.indices, load.buffer.shape, strict=True)
        return tuple(
            self.extents.get(index, size) if isinstance(index, Var) else size for index, size in pairs
        )

    def _fill(self, load: Load) -> Expr:
        return self.fills.get(load, cast(integer(0), load.dtype))

    def _is_harmless(self, var: Var) -> bool:
        """Whether the extra iterations of the axis can neither fail nor change an element that is kept."""
        if any(self.facts.may_divide_by_zero(store.value) for store in self.stores):
            return False
        if any(not index.exact for load in self.loads for index in load.indices):
            return False
        if self.axes[var].kind != "reduce":
            return True
        if (update := update_of(self.stores[-1])) is None:
            return False
        if update.op != "+":
            if is_bare := isinstance(term := update.operand, Load) and var in term.indices:
                self.fills[term] = identity(update.op, term.dtype)
            return is_bare
        # Adding 0.0 changes only -0.0, which a sum that starts from another constant never is.
        start = self.stores[0].value
        is_safe = isinstance(start, Const) and (start.value != 0 or copysign(1, start.value) > 0)
        return _vanishes(update.operand, var) and (is_safe or not start.dtype.is_float)

    def padded(self) -> Block:
        def guarded(store: Store, otherwise: Expr) -> Store:
            inside = all_of(binary("<", var, self.axes[var].stop) for var in self.guarded)
            value = store.value if inside == TRUE else Select(inside, store.value, otherwise, span=store.span)
            target = self.copies.get(self.target, self.target)
            return replace(store, buffer=target.buffer, value=_Redirector(self.copies).expr(value))

        *init, last = self.stores
        zero = cast(integer(0), self.target.dtype)
        reduces = any(self.axes[var].kind == "reduce" for var in self.guarded)
        body: list[Stmt] = [Init((guarded(store, zero),), store.span) for store in init]
        body.append(guarded(last, self.target if reduces else zero))
        axes = tuple(axis._replace(stop=self.extents.get(axis.var, axis.stop)) for axis in self.block.axes)
        return refreshed(replace(self.block, axes=axes, body=tuple(body)), self.facts)

    def copies_in(self) -> list[Stmt]:
        """The target is copied too if the block reads what it held."""
        first = self.stores[0]
        is_kept = self.target in subexprs(first.value) or (
            self.block.init is None and self.target in expressions(self.padded().body)
        )
        sources = {copy.buffer: load for load, copy in self.copies.items() if is_kept or load != self.target}
        nests = []
        for buffer, load in sources.items():
            grid = _grid(buffer.shape, load.span)
            sides = zip(grid.point, self._sides(load), buffer.shape, strict=True)
            inside = all_of(binary("<", var, side) for var, side, size in sides if side != size)
            value = Select(
                inside, Load(load.buffer, grid.point, None, load.span), self._fill(load), span=load.span
            )
            nests.append(
                grid.block(buffer.name, (Store(buffer, grid.point, value, None, load.span),), [], self.facts)
            )
        return nests

    def copies_out(self) -> list[Stmt]:
        """Only what the block wrote goes back, which is nothing if a reduce loop is empty."""
        target = self.target
        if (copy := self.copies.get(target)) is None:
            return []
        moving = [index for index in target.indices if isinstance(index, Var)]
        grid = _grid([self.axes[var].stop for var in moving], target.span)
        point = Rewriter(dict(zip(moving, grid.point, strict=True))).exprs(target.indices)
        store = Store(target.buffer, point, Load(copy.buffer, point, None, target.span), None, target.span)
        runs = [binary("<", 0, axis.stop) for axis in self.block.axes if axis.kind == "reduce"]
        return [grid.block(copy.buffer.name, (store,), runs, self.facts)]


def _is_plain(node: Expr) -> bool:
    is_masked = isinstance(node, Load) and node.mask is not None
    return node.dtype.lanes == 1 and not is_masked and not is_effect(node)


def _grid(shape: Sequence[Expr], span: Span | None) -> Grid:
    count = range(len(shape))
    return Grid([f"i{n}" for n in count], [f"v{n}" for n in count], shape, span)


def _vanishes(term: Expr, var: Var) -> bool:
    """Whether `term` is zero if each load that `var` indexes is. A float times zero may be NaN."""
    match term:
        case Load(_, indices):
            return var in indices
        case Cast(value):
            return _vanishes(value, var)
        case Binary("*", a, b) if term.dtype.is_int:
            return _vanishes(a, var) or _vanishes(b, var)
        case Binary("*", a, Const(factor)) | Binary("*", Const(factor), a):
            return abs(factor) < 2**15 and _vanishes(a, var)  # finite in every float type
        case Binary("+" | "-" | "*", a, b):
            return _vanishes(a, var) and _vanishes(b, var)
    return False


class _Redirector(Rewriter):
    def __init__(self, copies: Mapping[Load, Load]) -> None:
        super().__init__()
        self.copies = copies

    def expr(self, expr: Expr) -> Expr:
        new = self.operands(expr)
        if isinstance(expr, Load) and expr in self.copies:
            return self.copies[expr].with_args(new.args)
        return new
