"""Keep what overlapping tiles share, in a ring, instead of computing it again.

    for o in range(6):                         for o in range(6):
        for i in range(4):                         for i in range(4):
            B[o * 2 + i] = ...        ->               if o == 0 or 2 <= i:
        ... B[o * 2 + j + k] ...                           B[(o * 2 + i) % 4] = ...
                                                   ... B[(o * 2 + j + k) % 4] ...

Skipping is right if an instance would store the same value again. Folding is right if each iteration
stays within a window as long as the ring, and the window moves one way only.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import by_storage
from tirc.analysis.footprint import footprint
from tirc.analysis.image import covers
from tirc.analysis.scope import facts_inside
from tirc.arith import ZERO, Facts, Linear, Test, to_condition
from tirc.arith.linear import conjuncts, forms_in, junction, opposite
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import (
    Attr,
    Binary,
    Block,
    Buffer,
    BufferUse,
    Expr,
    For,
    Jump,
    Load,
    PrimFunc,
    Stmt,
    Store,
)
from tirc.ir.build import TRUE, all_of, binary, int_value, integer
from tirc.ir.rewrite import substitute
from tirc.ir.walk import common_prefix, names_in, statements
from tirc.schedule.buffers import Indices, Relocator, buffer_of
from tirc.schedule.inverse import put
from tirc.schedule.order import false_claim, runs_once
from tirc.schedule.placement.instances import Instances, inside, stranded, trial
from tirc.schedule.placement.motion import accesses_near, is_plain_temporary, opened
from tirc.schedule.placement.splicing import Splicer
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor, only


@step
def rolling_buffer(sch: Schedule, block: BlockRef | str, write_buffer_index: int) -> None:
    """Folds a buffer along the outermost loop whose tiles overlap, and computes each element once."""
    original = sch.block(block)
    buffer = buffer_of(original, "write", write_buffer_index)
    view = opened(sch, original.scope)
    tiles = _Tiles(view, view.block(BlockRef.of(original.stmt)), buffer)
    rolling = [(loop, found) for loop in tiles.loops if (found := tiles.overlapping(loop)) is not None]
    if not rolling:
        raise _refusal(buffer, "its tiles do not overlap", hint="without a ring, it is shrunk to one tile")
    outermost, dimension = rolling[0]
    if (length := _window(tiles.group, dimension, outermost)) is None:
        raise _refusal(
            buffer, f"its tiles do not slide along loop {outermost.stmt.var.name} with a constant length"
        )
    tiles.require_regular(outermost)
    _Steadiness(view, tiles.cursor, buffer).require(original.stmt, tiles.top.depth, outermost.stmt)

    fresh = [tiles.is_new(loop) for loop, _ in rolling]
    guarded = replace(original.stmt, where=all_of([original.stmt.where or TRUE, *fresh]))
    func = original.replaced((guarded,))
    if length < (int_value(buffer.shape[dimension]) or length + 1):
        func = _Folder(func, buffer, dimension, length).func(func)
    sch.func = func
    after = sch.block(BlockRef.of(guarded))
    if objection := false_claim(lambda: sch.accesses(after), after.loops[len(outermost.loops) :]):
        raise _refusal(buffer, f"then {objection.message}", objection.notes)


def _refusal(
    buffer: Buffer, why: str, notes: Iterable[Diagnostic] = (), hint: str | None = None
) -> TircError:
    return TircError(f"{buffer.name} cannot roll: {why}", notes=notes, hint=hint)


def _shared_depth(group: Sequence[Access]) -> int:
    """How many statements are around all of `group`."""
    return len(common_prefix(*(access.site.path for access in group)))


def _advance(form: Linear, loop: Cursor[For], facts: Facts) -> Linear | None:
    """How far `form` is from where it was an iteration earlier, if it only ever moves one way."""
    var = loop.stmt.var
    shift = form - put(form, {var: Linear.of(var) - loop.stmt.step}, _after_first(loop, facts))
    return shift if facts.nonnegative(shift) else -shift if facts.nonnegative(-shift) else None


def _after_first(loop: Cursor[For], facts: Facts) -> Facts:
    """`facts`, after the first iteration of `loop`."""
    return facts.assume(binary("!=", loop.stmt.var, loop.stmt.start))


def _window(group: Sequence[Access], dimension: int, loop: Cursor[For]) -> int | None:
    """The length of a window that moves one way with `loop`, and holds all that an iteration touches."""
    facts = facts_inside(loop.facts, loop.stmt)
    comb = footprint([(it.facts, it.indices[dimension]) for it in group], facts, facts.scope)
    length = facts.upper(comb.last - comb.base) + 1
    return None if length >= 2**31 - 1 or _advance(comb.base, loop, facts) is None else max(length, 1)


class _Tiles:
    """A temporary that one block fills, and that is read only in the same iteration of its loops."""

    def __init__(self, sch: Schedule, cursor: Cursor[Block], buffer: Buffer) -> None:
        self.cursor, self.buffer, block = cursor, buffer, cursor.stmt
        accesses = accesses_near(sch, cursor)
        if not is_plain_temporary(accesses, buffer) or buffer.strides:
            raise _refusal(buffer, "it is not a temporary that is only loaded and stored")
        self.group = accesses.of.get(buffer, [])
        for access in accesses.all:
            is_own, declaration = inside(block, access), accesses.declarations.get(access.storage)
            outlives = declaration is None or block not in declaration.path
            if access.writes and outlives and is_own != (access.storage is buffer):
                why = (
                    f"block {block.name} writes something else too"
                    if is_own
                    else "another statement writes it"
                )
                raise _refusal(buffer, why, [note("this is the store", access.node.span)])
        depth = _shared_depth(self.group)
        own = len(accesses.owners(buffer))
        around = only(For, cursor.path[:depth])[own:]
        self.loops = [it for it in around if it.stmt in [loop.stmt for loop in cursor.loops]]
        if not self.loops or depth >= len(cursor.path):
            hint = f"first move block {block.name} into a loop of its consumer, with compute_at"
            raise _refusal(buffer, "its producer and its consumers share no loop", hint=hint)
        self.top = cursor.path[depth]
        self.instances = Instances(cursor, self.top)
        self._writes = [it for it in self.group if it.writes]
        for read in self.group:
            if not inside(block, read) and not _is_filled(read, self._writes, self.top):
                notes = [
                    note("this may read an element that the same iteration has not computed", read.node.span)
                ]
                raise _refusal(buffer, "its tiles depend on each other already", notes)
            if any(index.dtype.lanes > 1 for index in read.subscripts):
                raise _refusal(buffer, "it is accessed in vectors", [note("it is read here", read.node.span)])

    def overlapping(self, loop: Cursor[For]) -> int | None:
        """A dimension in which the tile moves with `loop`, by less than its length."""
        facts = self.top.facts
        for dimension in range(len(self.buffer.shape)) if not runs_once(loop.stmt, facts) else ():
            comb = footprint([(it.facts, it.indices[dimension]) for it in self._writes], facts, facts.scope)
            shift = _advance(comb.base, loop, facts)
            if (
                shift is not None
                and shift != ZERO
                and not facts.nonnegative(shift - (comb.last - comb.base) - 1)
            ):
                if loop.stmt.is_concurrent:
                    why = f"its tiles overlap along loop {loop.stmt.var.name}, which does not run in order"
                    raise _refusal(self.buffer, why, [note("this is the loop", loop.stmt.span)])
                return dimension
        return None

    def require_regular(self, outermost: Cursor[For]) -> None:
        """Refuses unless the tile is computed in every iteration of a box of loops from `outermost` on."""
        fixed, facts = outermost.facts.scope, self.top.facts
        for stmt in (it.stmt for it in self.top.path[outermost.depth : -1]):
            bounds = [facts.index(it) for it in stmt.exprs] if isinstance(stmt, For) else []
            if (
                not isinstance(stmt, For | Attr)
                or not all(it.vars <= fixed for it in bounds)
                or facts.doubts > outermost.facts.doubts
            ):
                raise _refusal(
                    self.buffer, "an iteration may leave its tile out", [note("this decides", stmt.span)]
                )
        if jump := next((it for it in statements(outermost.stmt.body) if isinstance(it, Jump)), None):
            raise _refusal(
                self.buffer, "an iteration may leave its tile out", [note("this decides", jump.span)]
            )

    def is_new(self, loop: Cursor[For]) -> Expr:
        """That the block's instance did not run in the iteration of `loop` before this one."""
        instances, var = self.instances, loop.stmt.var
        earlier = {axis: it.value for axis, it in zip(instances.variables, instances.block.axes, strict=True)}
        earlier[var] = binary("-", var, loop.stmt.step)
        facts = instances.values.facts
        later = _after_first(loop, facts)
        again = later.reduce(later.formula(substitute(instances.membership, earlier)))
        first = Test(Linear.of(var) - facts.index(loop.stmt.start), "==")
        return to_condition(junction("or", [first, opposite(again)]), facts)


def _is_filled(read: Access, writes: Sequence[Access], top: Cursor[Stmt]) -> bool:
    """Whether `top` holds the `writes`, and has stored all that `read`, which follows it, takes."""
    follows = not set(top.siblings[top.position + 1 :]).isdisjoint(read.site.way)
    return follows and any(covers(write, read, top.facts) for write in writes)


class _Folder(Splicer):
    """Takes one index of a buffer modulo the length of its ring."""

    def __init__(self, func: PrimFunc, buffer: Buffer, dimension: int, length: int) -> None:
        super().__init__(func, [buffer])
        self._dimension, self._length = dimension, length
        shape = list(buffer.shape)
        shape[dimension] = integer(length, shape[dimension].dtype)
        self._ring = self.buffers[buffer] = replace(buffer, shape=tuple(shape))

    def _folded(self, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(
            binary("%", it, self._length) if n == self._dimension else it for n, it in enumerate(indices)
        )

    def use(self, old: BufferUse, new: BufferUse) -> Expr:
        if new.buffer is self._ring and isinstance(new, Load):
            return Load(new.buffer, self._folded(new.indices), new.mask, new.span)
        return new

    def header(self, stmt: Stmt) -> Stmt:
        stmt = super().header(stmt)
        if isinstance(stmt, Store) and stmt.buffer is self._ring:
            return replace(stmt, indices=self._folded(stmt.indices))
        return stmt


def _ring_dimension(accesses: Accesses, storage: Buffer) -> int | None:
    """A dimension whose index is always written `... % extent`."""
    if not is_plain_temporary(accesses, storage):
        return None
    for dimension, extent in enumerate(storage.shape):
        indices = (access.subscripts[dimension] for access in accesses.of[storage])
        if int_value(extent) and all(
            isinstance(it, Binary) and it.op == "%" and int_value(it.b) == int_value(extent) for it in indices
        ):
            return dimension
    return None


class _Steadiness:
    """Proves that a block's instance stores the same values whenever it runs during a loop.

    Its inputs may be tiles, or rings, that other such blocks fill in the same loop.
    """

    def __init__(self, sch: Schedule, cursor: Cursor[Block], rolled: Buffer) -> None:
        accesses = accesses_near(sch, cursor)
        dimensions = {it: _ring_dimension(accesses, it) for it in accesses.of if it is not rolled}
        self._rings = {it: dimension for it, dimension in dimensions.items() if dimension is not None}
        self._sch = trial(Relocator(self._unfolded).func(sch.func))
        self._accesses = accesses_near(self._sch, self._sch.block(BlockRef.of(cursor.stmt)))
        self._rolled = rolled
        self._seen: set[object] = set()

    def _unfolded(self, buffer: Buffer, indices: Indices) -> tuple[Buffer, Indices]:
        """Undoes `_Folder` on the indices, for the analysis only."""
        if (dimension := self._rings.get(buffer)) is None:
            return buffer, indices
        return buffer, tuple(it.args[0] if n == dimension else it for n, it in enumerate(indices))

    def require(self, block: Block, depth: int, during: For) -> None:
        """`depth` statements are around both the block and a reader of its results."""
        if (block.identity, depth, during.var) in self._seen:
            return
        self._seen.add((block.identity, depth, during.var))
        cursor, loop = self._sch.block(BlockRef.of(block)), self._sch.loop(LoopRef(during.var))
        self._require_whole_slices(cursor, depth, loop)
        inner = self._accesses.inside(loop.stmt)
        writers = by_storage(it for it in inner if it.writes and not inside(block, it))
        for read in inner:
            if inside(block, read) and read.storage in writers:
                self._require_input(read, loop)

    def _unsteady(self, block: Block, notes: Iterable[Diagnostic]) -> TircError:
        return _refusal(self._rolled, f"block {block.name} may give other values in the next tile", notes)

    def _require_whole_slices(self, cursor: Cursor[Block], depth: int, loop: Cursor[For]) -> None:
        block, fixed = cursor.stmt, loop.facts.scope
        ever, tile = Instances(cursor, loop), Instances(cursor, cursor.path[depth])
        temporaries = {it for it in self._accesses.places if is_plain_temporary(self._accesses, it)}
        notes = stranded(names_in(block.body).keys() - temporaries, cursor, loop.depth)
        if ever.unrepeatable:
            notes.append(ever.unrepeatable)
        elif not all(ever.free):
            notes += tile.disorder(ever.free)
        if notes:
            raise self._unsteady(block, notes)
        carrying = {
            var: comb
            for var, comb, free in zip(tile.variables, tile.hull, ever.free, strict=True)
            if not free
        }
        mentions = [{var for form in forms_in(part) for var in form.vars} for part in conjuncts(tile.guard)]
        moving = tile.outer.scope - fixed
        shifts = any(not moving.isdisjoint(comb.base.vars | comb.last.vars) for comb in carrying.values())
        if shifts or any(names & carrying.keys() and names & moving for names in mentions):
            raise self._unsteady(
                block, [note("one tile does not finish the elements that it starts", block.span)]
            )

    def _require_input(self, read: Access, loop: Cursor[For]) -> None:
        storage = read.storage
        group = self._accesses.of[storage]
        reader = read.site.block
        assert reader is not None
        changes = [note(f"{storage.name} changes during loop {loop.stmt.var.name}", read.node.span)]
        if storage in self._rings:
            if (outer := self._ring_loop(storage, loop)) is None:
                raise self._unsteady(reader, changes)
            loop = outer
        writes = [it for it in group if it.writes and loop.stmt in it.site.path]
        blocks = {write.site.block for write in writes}
        writer = blocks.pop()
        if blocks or writer is None or read.writes:
            raise self._unsteady(reader, changes)
        cursor, depth = self._sch.block(BlockRef.of(writer)), _shared_depth([read, *writes])
        if depth >= len(cursor.path) or not (
            _is_filled(read, writes, cursor.path[depth])
            or any(covers(write, read, loop.facts, in_time=True) for write in writes)
        ):
            raise self._unsteady(reader, changes)
        self.require(writer, depth, loop.stmt)

    def _ring_loop(self, ring: Buffer, during: Cursor[For]) -> Cursor[For] | None:
        """The outer of `during` and a loop along which `ring` rolls, if it does."""
        group, dimension = self._accesses.of[ring], self._rings[ring]
        length = int_value(ring.shape[dimension]) or 0
        for stmt in group[0].site.path[: _shared_depth(group)]:
            if isinstance(stmt, For):
                loop = self._sch.loop(LoopRef(stmt.var))
                if (_window(group, dimension, loop) or length + 1) <= length and all(
                    read.writes
                    or any(it.writes and covers(it, read, loop.facts, in_time=True) for it in group)
                    for read in group
                ):
                    return min(loop, during, key=lambda it: len(it.path))
        return None
