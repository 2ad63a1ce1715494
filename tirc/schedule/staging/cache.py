"""Steps that stage a buffer through a cache: `cache_read`, `cache_write` and `cache_inplace`.

A cache has the shape and the indices of its source, and lowering shrinks it. `stage_read` and
`stage_write` are the same steps with the copies under a given loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from tirc.errors import TircError, note
from tirc.ir import Block, Buffer, For, Stmt, Store
from tirc.ir.walk import buffers_used, declared, statements
from tirc.schedule.buffers import buffer_of, require_steady_shape
from tirc.schedule.staging.addresses import address_of, encloses
from tirc.schedule.staging.copies import Channel
from tirc.schedule.staging.levels import Obstacle, Plan, Staging
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor, cursors_using

Attempt = tuple[Staging, Callable[[], Plan]]


class Request(NamedTuple):
    """A cache of `source` for `block`, with its copies directly under the loop `at` if there is one."""

    block: BlockRef | str
    source: Buffer
    storage_scope: str
    consumers: Sequence[BlockRef | str] = ()
    at: LoopRef | None = None

    def locate(self, sch: Schedule) -> tuple[Cursor[Block], Cursor[For] | None, Cursor[Block] | None]:
        """The block, the loop, and the block that is to hold the cache."""
        block = sch.block(self.block)
        loop = None if self.at is None else sch.loop(self.at)
        return block, loop, (loop or block).scope


class Staged(NamedTuple):
    """A new cache, and its copies in the order in which they run."""

    cache: Buffer
    copies: list[BlockRef]


@step
def cache_read(
    sch: Schedule,
    block: BlockRef | str,
    read_buffer_index: int | str,
    storage_scope: str,
    consumer_blocks: Sequence[BlockRef | str] | None = None,
) -> BlockRef:
    """Copies a buffer into a cache for the consumers: by default, all readers for which it is current."""
    source = buffer_of(sch.block(block), "read", read_buffer_index)
    return stage_read(sch, Request(block, source, storage_scope, consumer_blocks or ())).copies[0]


@step
def cache_write(
    sch: Schedule,
    block: BlockRef | str,
    write_buffer_index: int | str,
    storage_scope: str,
    consumer_blocks: Sequence[BlockRef | str] | None = None,
) -> BlockRef:
    """Has the block write a cache, which the consumers read too, and writes that back."""
    source = buffer_of(sch.block(block), "write", write_buffer_index)
    return stage_write(sch, Request(block, source, storage_scope, consumer_blocks or ())).copies[-1]


@step
def cache_inplace(
    sch: Schedule, block: BlockRef | str, read_buffer_index: int | str, storage_scope: str
) -> list[BlockRef]:
    """Copies into a cache just before each run of the block, and back just after."""
    user = sch.block(block)
    source = buffer_of(user, "read", read_buffer_index)
    staging = Staging(Channel.into(storage_scope, source, [user.stmt]), [user], user.scope, stores=True)
    if not any(use.writes and use.user for use in staging.uses.all):
        notes = [note("the block is here", user.stmt.span)]
        raise TircError(
            f"block {user.stmt.name} does not write {source.name}", notes=notes, hint="use cache_read"
        )
    names = staging.channel.name, staging.channel.name
    levels = staging.levels(user)[::-1]
    return carry_out(
        sch, [(staging, partial(staging.plan_write, it, names, load=True)) for it in levels]
    ).copies


def stage_read(sch: Schedule, request: Request) -> Staged:
    """Under a loop, the cache is declared there too, unless one of the consumers comes after the loop."""
    _, source, storage_scope, consumers, _ = request
    user, loop, scope = request.locate(sch)
    required = _outermost(_consumer(sch, it, source, scope) for it in consumers) or [user]
    users = required if consumers else _users(user, source, loop or scope)
    channel = Channel.into(storage_scope, source, [it.stmt for it in users])
    reading = Staging(channel, users, scope, stores=False)

    def attempts() -> Iterator[Attempt]:
        first = reading.users[reading.active[0]] if reading.active and loop is None else required[0]
        places = {address_of(lead): lead for lead in (first, required[0])}.values()
        levels = [level for lead in places for level in _levels(reading, lead, loop)]
        required_at = {address_of(it) for it in required}
        in_place = any(use.writes and use.user in required_at for use in reading.uses.all) or any(
            isinstance(stmt, Store) and stmt.buffer is source
            for stmt in statements(it.stmt for it in required)
        )
        if not in_place:
            yield from ((reading, partial(reading.plan_read, it, required)) for it in levels)
            return
        # A reader that may see its own writes works on the cache, which is then written back.
        yield reading, partial(reading.plan_read, _levels(reading, required[0], loop)[0], required)
        both = Staging(channel, required, scope, stores=True)
        names = channel.name, f"{channel.name}_out"
        for level in _levels(both, required[0], loop):
            yield both, partial(both.plan_write, level, names, load=True)

    return carry_out(sch, attempts(), tight=loop is not None)


def stage_write(sch: Schedule, request: Request) -> Staged:
    """Under a loop, other blocks there that cannot do without the new values use the cache too."""
    _, source, storage_scope, consumers, _ = request
    user, loop, scope = request.locate(sch)
    named = _outermost([user, *(_consumer(sch, it, source, scope) for it in consumers)])
    lasting = loop is None or not all(encloses(address_of(loop), address_of(it)) for it in named)

    def attempts() -> Iterator[Attempt]:
        for users in [named, *([_users(user, source, loop)] if loop is not None and not consumers else [])]:
            channel = Channel.into(storage_scope, source, [it.stmt for it in users])
            staging = Staging(channel, users, scope, stores=True)
            names = f"{channel.name}_in", channel.name
            holder = next(it for it in users if encloses(address_of(it), address_of(user)))
            for level in _levels(staging, holder, loop):
                yield staging, partial(staging.plan_write, level, names, lasting=lasting)

    return carry_out(sch, attempts(), tight=loop is not None)


def carry_out(sch: Schedule, attempts: Iterable[Attempt], *, tight: bool = False) -> Staged:
    """Applies the first plan that keeps the meaning. If none does, the first one's obstacle is the error."""
    obstacles = []
    for staging, make_plan in attempts:
        require_steady_shape(sch, staging.channel.source)
        try:
            plan = make_plan()
            sch.func = staging.apply(plan, tight=tight)
        except Obstacle as obstacle:
            obstacles.append(obstacle)
            continue
        for why in (obstacle.diagnostic for obstacle in plan.passed_over):
            message = f"not every reader uses {staging.channel.cache.name}, because {why.message}"
            sch.remarks.append(why._replace(severity="remark", message=message))
        blocks = [it for it in statements(copy for _, copy in plan.copies) if isinstance(it, Block)]
        return Staged(staging.channel.cache, [BlockRef.of(it) for it in blocks])
    raise obstacles[0]


def _levels(staging: Staging, user: Cursor[Stmt], loop: Cursor[For] | None) -> list[Cursor[Stmt]]:
    levels = staging.levels(user)
    if loop is None:
        return levels
    if under := [it for it in levels if it.parent is not None and it.parent.stmt is loop.stmt]:
        return under
    name, notes = loop.stmt.var.name, [note("the loop is here", loop.stmt.span)]
    if not encloses(address_of(loop), address_of(user)):
        raise TircError(f"loop {name} is not around the first block that uses the cache", notes=notes)
    raise TircError(
        f"{staging.channel.source.name} is declared further in than loop {name}",
        notes=notes,
        hint="list the levels of a chain from the outermost to the innermost",
    )


def _users(block: Cursor[Block], source: Buffer, within: Cursor[Stmt] | None) -> list[Cursor[Stmt]]:
    """`block`, and the other blocks and bare stores that use `source`, `within` a statement if given."""
    here = address_of(block)
    near = (block, *cursors_using(block.func, {source})) if within is None else within.descendants()
    return _outermost(
        cursor
        for cursor in near
        if isinstance(cursor.stmt, Block | Store)
        and (cursor.stmt is block.stmt or source in cursor.stmt.summary.used)
        and (address_of(cursor) == here or not encloses(address_of(cursor), here))
        and not _declares(cursor.stmt, source)
    )


def _declares(stmt: Stmt, source: Buffer) -> bool:
    return any(source in declared(inner) for inner in statements((stmt,)))


def _outermost(users: Iterable[Cursor[Stmt]]) -> list[Cursor[Stmt]]:
    """In program order, without those that another holds."""
    kept: list[Cursor[Stmt]] = []
    for user in sorted(users, key=address_of):
        if not kept or not encloses(address_of(kept[-1]), address_of(user)):
            kept.append(user)
    return kept


def _consumer(
    sch: Schedule, ref: BlockRef | str, source: Buffer, scope: Cursor[Block] | None
) -> Cursor[Block]:
    block = sch.block(ref)
    name, notes = block.stmt.name, [note("the block is here", block.stmt.span)]
    if source not in buffers_used((block.stmt,)) or _declares(block.stmt, source):
        raise TircError(f"block {name} is no consumer: it does not use {source.name}", notes=notes)
    if scope is not None and (block.stmt is scope.stmt or not encloses(address_of(scope), address_of(block))):
        raise TircError(
            f"block {name} is not inside block {scope.stmt.name}, which holds the cache", notes=notes
        )
    return block
