"""Do away with a block of one store: move its value to its readers, or the store to its producer.

    B[i] = A[i] * 2
    C[i] = B[i] + 1        ->        C[i] = A[i] * 2 + 1

A stored value already has its buffer's type, so it keeps the store's rounding wherever it goes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Final

from tirc.analysis.access import Access, first_barrier
from tirc.analysis.dependence import clashes, find_dependence, runs_first
from tirc.analysis.image import covers
from tirc.analysis.pairs import Touch
from tirc.arith import to_condition, to_expr
from tirc.arith.linear import in_box
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import (
    Alloc,
    Block,
    Buffer,
    BufferUse,
    Const,
    Evaluate,
    Expr,
    For,
    If,
    Let,
    Load,
    PrimFunc,
    Stmt,
    Store,
    Var,
    While,
)
from tirc.ir.build import TRUE, all_of, binary, chain
from tirc.ir.rewrite import Rewriter, map_statements, substitute
from tirc.ir.walk import declared, names_in, size, statements, subexprs, variables
from tirc.schedule.order import false_claim, overlap
from tirc.schedule.placement.elements import Inverse
from tirc.schedule.placement.instances import Instances, acts, inside, stranded
from tirc.schedule.placement.motion import (
    Move,
    Moved,
    accesses_near,
    explain,
    is_plain_temporary,
    without,
)
from tirc.schedule.placement.splicing import Instantiation, Splicer
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor

#: Each inlining can multiply a program's size, so one that would write more nodes than this is refused.
_MAX_NODES: Final = 1_000_000


@step
def compute_inline(sch: Schedule, block: BlockRef | str) -> None:
    """Puts the block's value in place of each load that would get it, and removes the block."""
    producer = _Producer(sch, sch.block(block))
    buffer = producer.store.buffer
    others = [it for it in producer.accesses.of[buffer] if it is not producer.write]
    reads = [read for read in others if not read.writes and producer.reaches(read)]
    if not reads:
        raise _refusal(producer.block, f"nothing reads what it writes to {buffer.name}")
    _require_small(producer.block, producer.store.value, len(reads))
    for read in reads:
        producer.require_same_inputs(read)
    top = producer.cursor.path[0]
    func = top.replaced(without(producer.block, (top.stmt,)))
    by_load = {(read.site.stmt, id(read.node)): read for read in reads}

    def value(stmt: Stmt, old: Load, new: Load) -> Expr:
        read = by_load.get((stmt, id(old)))
        return new if read is None else producer.instance(read, new.indices).expr(producer.store.value)

    sch.func = _Inliner(func, buffer, value, is_dead=len(reads) == len(others)).func(func)
    # The loops around a load now read the block's inputs, which they may also write.
    changing = {loop.var for write in producer.input_writes for loop in write.loops}
    around = dict.fromkeys(loop.var for read in reads for loop in read.loops if loop.var in changing)
    if objection := false_claim(sch.accesses, (sch.loop(LoopRef(var)) for var in around)):
        raise _refusal(producer.block, f"then {objection.message}", objection.notes)


@step
def reverse_compute_inline(sch: Schedule, block: BlockRef | str) -> None:
    """Makes the block's store right where the element that it reads is produced, and removes the block."""
    cursor = sch.block(block)
    store = _only_store(cursor.stmt)
    source, producer = _last_producer(sch, cursor)
    move = Move(sch, cursor, sch.block(BlockRef.of(producer)))
    write = next(it for it in move.accesses.of[source.storage] if it.node is source.node)
    made = write.site.stmt
    assert isinstance(made, Store)
    indices, guard = _instance_for(move, write, made)

    def with_consumer(*stmts: Stmt) -> Block:
        return replace(
            producer, body=map_statements(producer.body, lambda it: stmts if it is made else (it,))
        )

    # As for reverse_compute_at, except that the producer may store an element again: the last store counts.
    axes = tuple(axis._replace(value=indices[axis.var]) for axis in move.block.axes)
    moved = Moved(move, with_consumer(made, replace(move.block, axes=axes, where=guard)))
    is_plain = all(move.old.free) and not move.old.unrepeatable
    moved.require_order((a, b) for a, b in moved.reversals() if a.writes or not (is_plain and b.node is made))
    if notes := move.old.missing_from(moved.instances):
        raise _refusal(
            move.block, f"block {producer.name} does not produce what all its instances read", notes
        )
    move.require_slices_in_order(move.old)
    move.require_slices_in_order(moved.instances)
    moved.require_claims()

    users = move.accesses.of[made.buffer]
    is_dead = (
        is_plain_temporary(move.accesses, made.buffer)
        and all(it is write or (inside(move.block, it) and not it.writes) for it in users)
        and not any(map(acts, subexprs(made.value)))
    )
    _require_small(move.block, made.value, len(users) - 1)
    instance = Instantiation(indices, move.old.values.facts, write.facts)
    place = instance.expr(Load(store.buffer, store.indices))
    fused: Stmt = replace(store, indices=place.args, value=instance.expr(store.value))
    if guard is not None and is_dead and producer.body == (made,):
        where = to_condition(write.facts.reduce(write.facts.formula(guard)), write.facts)
        result = replace(with_consumer(fused), where=all_of([producer.where or TRUE, where]))
    else:
        result = with_consumer(
            *(() if is_dead else (made,)), fused if guard is None else If(guard, (fused,), (), store.span)
        )
    func = move.finish(move.changes(result))

    def value(stmt: Stmt, old: Load, new: Load) -> Expr:
        return made.value if is_dead else new

    sch.func = _Inliner(func, made.buffer, value, is_dead=is_dead).func(func)


def _refusal(block: Block, why: str, notes: Iterable[Diagnostic] = (), hint: str | None = None) -> TircError:
    return TircError(f"block {block.name} cannot be inlined: {why}", notes=notes, hint=hint)


def _only_store(block: Block) -> Store:
    """The block's one store, with the lets before it put in."""
    hint = "use compute_at or reverse_compute_at instead"
    if block.init is not None:
        raise _refusal(block, "it is a reduction", [note("its init is here", block.init.span)], hint)
    lets = Rewriter()
    for stmt in block.body:
        if call := next(filter(acts, subexprs(*stmt.exprs)), None):
            raise _refusal(
                block, "it makes a call", [note("this does more than compute a value", call.span)], hint
            )
        if isinstance(stmt, Let):
            lets.values[stmt.var] = value = lets.expr(stmt.value)
            _require_small(block, value, 1)
        elif stmt is not block.body[-1]:
            break
        elif isinstance(store := lets.header(stmt), Store) and _stores_element(store):
            return store
    culprit = next((it for it in block.body if not isinstance(it, Let)), block)
    raise _refusal(
        block, "its body is not one store of one element", [note("it has this", culprit.span)], hint
    )


def _stores_element(store: Store) -> bool:
    return store.mask is None and store.value.dtype is store.buffer.dtype


def _require_small(block: Block, value: Expr, copies: int) -> None:
    if size(value) * copies > _MAX_NODES:
        raise _refusal(
            block, f"that would write out more than {_MAX_NODES:,} operations", hint="use compute_at"
        )


class _Inliner(Splicer):
    """Replaces loads of `buffer`, and drops it if it is dead then."""

    def __init__(
        self, func: PrimFunc, buffer: Buffer, value: Callable[[Stmt, Load, Load], Expr], *, is_dead: bool
    ) -> None:
        super().__init__(func, [buffer])
        self._buffer, self._value, self._is_dead = buffer, value, is_dead
        self._current: Stmt

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        self._current = stmt
        if (
            isinstance(stmt, Alloc)
            and stmt.buffer is not self._buffer
            and all(type(it) is Const for it in stmt.exprs)
        ):
            return (stmt,)
        is_dropped = self._is_dead and isinstance(stmt, Alloc) and stmt.buffer is self._buffer
        return () if is_dropped else super().stmt(stmt)

    def use(self, old: BufferUse, new: BufferUse) -> Expr:
        if old.buffer is self._buffer and isinstance(old, Load) and isinstance(new, Load):
            return self._value(self._current, old, new)
        return new


class _Producer:
    """A block that stores one value, and the loads that may take the value in its place."""

    def __init__(self, sch: Schedule, cursor: Cursor[Block]) -> None:
        self.cursor, self.block, self.store = cursor, cursor.stmt, _only_store(cursor.stmt)
        self.accesses = accesses = accesses_near(sch, cursor)
        *self._inputs, self.write = (it for it in accesses.all if inside(self.block, it) and it.definite)
        buffer = self.store.buffer
        if buffer not in accesses.declarations:
            hint = "to merge it into its producer, use reverse_compute_inline"
            raise _refusal(
                self.block, f"it writes {buffer.name}, which is a result of the function", hint=hint
            )
        if not is_plain_temporary(accesses, buffer):
            site = accesses.mentions.get(buffer, [accesses.declarations[buffer]])[0]
            notes = [note("this takes a window on it, or its address", site.stmt.span)]
            raise _refusal(self.block, f"{buffer.name} must stay in memory", notes, "use compute_at instead")
        if own := next((it for it in self._inputs if it.storage is buffer), None):
            raise _refusal(
                self.block,
                f"it reads {buffer.name}, which it writes",
                [note("it reads it here", own.node.span)],
            )

    @cached_property
    def input_writes(self) -> list[Access]:
        storages = dict.fromkeys(it.storage for it in self._inputs)
        return [it for storage in storages for it in self.accesses.of[storage] if it.writes]

    def _top(self, access: Access) -> tuple[Cursor[Stmt], Stmt]:
        """The outermost statements around the block and around `access` that differ.

        If the access is in the header of a statement around the block, both are that statement.
        """
        pairs = list(zip(self.cursor.path, access.site.way, strict=False))
        return next(((mine, other) for mine, other in pairs if mine.stmt is not other), pairs[-1])

    def reaches(self, read: Access) -> bool:
        """Whether `read` always gets a value of the block's. It is False if it never does."""
        write, name = self.write, self.store.buffer.name
        top, other = self._top(read)
        outer, follows = top.facts, other in top.siblings[top.position + 1 :]
        rivals = [
            it
            for it in self.accesses.of[write.storage]
            if follows and it.writes and it is not write and self._is_under(it, top.siblings[top.position :])
        ]
        for rival in rivals:
            if overlap(write, rival, top) and (found := overlap(rival, read, top)):
                between = top.siblings[top.position + 1 : top.siblings.index(other)]
                if any(self._is_under(it, between) and covers(it, read, outer) for it in rivals):
                    return False
                raise _refusal(
                    self.block, f"another statement writes {name} before it is read", explain(found)
                )
        if follows and (covers(write, read, outer) or covers(write, _in_bounds(read), outer)):
            if not _is_element(read):
                notes = [note("this load is a vector", read.node.span)]
                raise _refusal(self.block, f"{name} is not read one element at a time", notes)
            return True
        recurs = isinstance(read.site.stmt, While) or any(
            isinstance(it.stmt, For | While) for it in top.path[:-1]
        )
        if not (recurs or runs_first(write, read)):
            return False
        if find_dependence(write, read, outer.sizes) is None:
            return False
        notes = [
            note(f"this may read elements of {name} that the block has not just written", read.node.span)
        ]
        raise _refusal(self.block, "a load gets its value only some of the time", notes)

    @staticmethod
    def _is_under(access: Access, stmts: Sequence[Stmt]) -> bool:
        return any(it in stmts for it in access.site.way)

    def require_same_inputs(self, read: Access) -> None:
        """Refuses unless the block's value can be computed at `read`, from memory that has not changed."""
        assert isinstance(read.node, Load)
        top, _ = self._top(read)
        instance = self.instance(read, read.node.indices)
        value = instance.expr(self.store.value)
        if notes := stranded(names_in((Evaluate(value),)), self.cursor, top.depth):
            raise _refusal(
                self.block, "its value is made of a name that is not in scope where it is read", notes
            )
        if self._lets_threads_in(read, top):
            notes = [note("it is read here", read.node.span)]
            raise _refusal(self.block, "a barrier stands between it and a load", notes)
        later = top.siblings[top.position :]
        writes = [it for it in self.input_writes if self._is_under(it, later)]
        loads = (it for it in subexprs(value) if isinstance(it, Load)) if writes else ()
        moved = [self._as_access(read, load) for load in loads]
        neighbours = [it for it in writes if self._is_under(it, (top.stmt,))]
        beyond = [it for it in writes if not self._is_under(it, (top.stmt,))]
        for first, second in (*clashes(self._inputs, neighbours), *clashes(beyond, moved)):
            if (found := overlap(first, second, top)) is not None:
                why = f"{first.buffer.name} would be overwritten before it is read"
                raise _refusal(self.block, why, explain(found))

    def _lets_threads_in(self, read: Access, top: Cursor[Stmt]) -> bool:
        """Whether other threads may run between the block and `read`."""
        threads = {loop for loop in read.loops if loop.thread}
        if read.site.barriers != self.write.site.barriers:
            return bool(threads)
        # A barrier after the load still comes before its next round.
        rounds = [it for it in read.site.way[top.depth :] if isinstance(it, For | While)]
        changes = (*self.input_writes, *(it for it in self.accesses.of[read.storage] if it.writes))
        return first_barrier(rounds[:1]) is not None and any(threads & set(it.loops) for it in changes)

    def _as_access(self, read: Access, load: Load) -> Access:
        """`load`, made in place of `read`."""
        place, facts = self.accesses.places[load.buffer], read.facts
        facts = facts.in_lanes(load.indices[-1].dtype.lanes if load.indices else 1)
        indices = place.indices(map(facts.index, load.indices))
        return read._replace(node=load, buffer=load.buffer, place=place, indices=indices, facts=facts)

    def instance(self, read: Access, element: Sequence[Expr]) -> Instantiation:
        """What makes the block's expressions those of the instance that stores `element`."""
        direct = dict(zip(self.store.indices, element, strict=True))
        used = [it.var for it in self.block.axes if it.var in self._mentioned]
        indices: Mapping[Var, Expr | None] = {var: direct.get(var) for var in used}
        if None in indices.values():
            instances = Instances(self.cursor, self._top(read)[0])
            write = next(it for it in instances.accesses if it.writes)
            indices = Inverse(instances, Touch(write.facts, write.indices)).expressions(element)
        for var in used:
            if indices[var] is None:
                notes = [note(f"the element does not tell what {var.name} was", self.store.span)]
                raise _refusal(self.block, "several of its instances may store to one element", notes)
        found = {var: index for var in used if (index := indices[var]) is not None}
        return Instantiation(found, self.write.facts, read.facts)

    @cached_property
    def _mentioned(self) -> dict[Var, None]:
        return variables(self.store.value)


def _is_element(read: Access) -> bool:
    load = read.node
    return isinstance(load, Load) and load.mask is None and load.dtype is load.buffer.dtype


def _in_bounds(read: Access) -> Access:
    """`read`, known to stay inside its buffer, since the program fails if it does not."""
    shape = map(read.facts.index, read.place.frame.shape)
    return read._replace(facts=read.facts.given(in_box(read.indices, shape)))


def _last_producer(sch: Schedule, cursor: Cursor[Block]) -> tuple[Access, Block]:
    """The last store before the block to anything that it reads, and the block that makes it."""
    accesses, consumer = accesses_near(sch, cursor), cursor.stmt
    reads = [it for it in accesses.all if inside(consumer, it) and not it.writes]
    earlier = [b for a, b in clashes(reads, accesses.all) if runs_first(b, a) and not inside(consumer, b)]
    if not earlier:
        raise _refusal(
            consumer,
            "no block produces what it reads",
            hint="to merge it into its consumers, use compute_inline",
        )
    write = max(earlier, key=lambda it: it.site.order)
    producer = write.site.block
    name, where = write.buffer.name, [note("it is written here", write.node.span)]
    if producer is None or not isinstance(write.node, Store) or not _stores_element(write.node):
        raise _refusal(
            consumer, f"{name} is not produced by a block that stores one element at a time", where
        )
    if any(it is not write and it.storage is write.storage and inside(producer, it) for it in accesses.all):
        why = f"{name} is not complete when block {producer.name} stores it"
        raise _refusal(consumer, why, where, "use reverse_compute_at instead")
    return write, producer


def _instance_for(move: Move, write: Access, made: Store) -> tuple[dict[Var, Expr], Expr | None]:
    """The axes of the consumer's instance that reads what `made` stores, and the condition that one does."""
    block, name, facts = move.block, made.buffer.name, write.facts
    hint = "use reverse_compute_at instead"
    first, *others = (it for it in move.old.accesses if it.storage is write.storage and not it.writes)
    for read in (first, *others):
        if read.buffer is not made.buffer or read.indices != first.indices or not _is_element(read):
            raise _refusal(
                block,
                f"it reads more than one element of {name}",
                [note("it is read here", read.node.span)],
                hint,
            )
    solved = Inverse(move.old, Touch(move.old.facts, first.indices)).expressions(made.indices)
    indices = {axis: index for axis, index in solved.items() if index is not None}
    if unsolved := [axis.name for axis in solved if axis not in indices]:
        notes = [note(f"the element does not tell what {unsolved[0]} is", first.node.span)]
        raise _refusal(block, f"several of its instances may read one element of {name}", notes, hint)
    # The condition is in the producer's own terms, like the indices.
    axes = dict(zip(move.old.variables, indices.values(), strict=True))
    pairs = zip(first.indices, made.indices, strict=True)
    hits = (binary("==", substitute(to_expr(a, move.old.facts), axes), b) for a, b in pairs)
    parts = (*chain(substitute(move.old.membership, axes), "and"), *hits)
    guard = all_of(it for it in parts if not facts.decide(it))
    if any(own in variables(guard) for stmt in statements((block,)) for own in declared(stmt)):
        notes = [note("this index comes from memory", first.node.span)]
        raise _refusal(block, f"it does not say which element of {name} it reads", notes, hint)
    return indices, None if guard == TRUE else guard
