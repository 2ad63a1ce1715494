"""Putting temporaries into arenas, and taking them out again. `tirc.analysis.arenas` says what one is."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from typing import Final, NamedTuple

from tirc.analysis.access import accesses_of, is_shared, is_thread
from tirc.analysis.arenas import ARENA, BYTE, Seat, seats
from tirc.analysis.liveness import Lifetime, Liveness, liveness_of
from tirc.analysis.overwrite import may_overwrite
from tirc.analysis.threads import with_own_locals
from tirc.analysis.timeline import is_concurrent
from tirc.ir import (
    AddressOf,
    Alloc,
    Block,
    Body,
    Buffer,
    BufferUse,
    Expr,
    For,
    LoopKind,
    Module,
    PrimFunc,
    Stmt,
    Store,
    View,
)
from tirc.ir.build import int_value, integer
from tirc.ir.print_names import identifier
from tirc.ir.rewrite import map_numbered, map_statements, update, with_functions
from tirc.ir.stmt import is_hint
from tirc.ir.walk import common_prefix, declared, statements, subexprs
from tirc.ir.wmma import is_fragment
from tirc.passes.base import Pass
from tirc.passes.gpu.form import is_kernel

#: What every allocation is aligned to, unless it asks for more.
ALIGN: Final = 64

#: Annotations that TVM's lowering puts on every allocation, and that say only what holds without them.
_DEFAULTS: Final = (("buffer_allocated_addr", ()), ("buffer_data_alignment", ALIGN))

#: Temporaries that start at one byte, of which each is computed over the one before.
Chain = tuple[Lifetime, ...]


class Arena(NamedTuple):
    size: Expr
    align: int
    members: Sequence[tuple[Lifetime, int]]  # with their offsets


def count_temporaries(module: Module) -> int:
    return sum(isinstance(stmt, Alloc) for func in module.functions for stmt in statements(func.body))


def ready(step: Pass, module: Module) -> Module:
    """`module` as lifetimes are found in it: without blocks, and with each thread's registers its own."""
    for func in module.functions:
        step.require_no(func, Block, "blocks", "lower-init,lower-match-buffer,remove-blocks")
    return with_functions(module, [with_own_locals(func) for func in module.functions])


def can_be_seated(lifetime: Lifetime) -> bool:
    """Whether a view can stand for the allocation, and say all that it does."""
    loops = [level.stmt for level in lifetime.declared.path if isinstance(level.stmt, For)]
    if not has_default_attrs(lifetime.alloc):
        return False
    if any(loop.kind is LoopKind.VECTORIZED for loop in loops):
        return False
    if any(map(is_kernel, loops)) and any(map(is_thread, loops)):  # on a GPU, it is registers
        return False
    return not is_register(lifetime.buffer) and not (
        is_shared(lifetime.buffer) and any(map(is_thread, loops))
    )


def has_default_attrs(alloc: Alloc) -> bool:
    return all(is_hint(attr[0]) or attr in _DEFAULTS for attr in alloc.attrs)


def is_register(buffer: Buffer) -> bool:
    is_scalar = buffer.scope == "local" and all(int_value(extent) == 1 for extent in buffer.shape)
    return is_scalar or is_fragment(buffer)


def seat(func: PrimFunc, arenas: Sequence[Arena]) -> PrimFunc:
    """`func`, in which the lifetimes were found, with each arena declared before its first member."""
    if not arenas:
        return func
    taken = {it.name for stmt in statements(func.body) for it in declared(stmt)}
    taken.update(it.name for it in (*func.params, *func.sizes))
    names: dict[str, Iterator[str]] = {}
    before: dict[int, list[Stmt]] = {}
    places: dict[Buffer, Expr] = {}
    for time, _, (size, align, members) in sorted((_home(it), n, it) for n, it in enumerate(arenas)):
        first = members[0][0].alloc
        scope = first.buffer.scope
        name = next(it for it in names.setdefault(scope, _names(scope)) if it not in taken)
        buffer = Buffer(name, BYTE, (size,), scope, align=align if align > ALIGN else None, span=first.span)
        before.setdefault(time, []).append(Alloc(buffer, ARENA, span=first.span))
        places.update((it.buffer, AddressOf(buffer, (integer(offset),))) for it, offset in members)

    def seated(time: int, stmt: Stmt) -> Body:
        if isinstance(stmt, Alloc) and stmt.buffer in places:
            stmt = View(stmt.buffer, places[stmt.buffer], stmt.span)
        return *before.get(time, ()), stmt

    return update(func, body=map_numbered(func.body, seated))


def _names(scope: str) -> Iterator[str]:
    stem = "arena" if scope == "global" else identifier(f"{scope.removeprefix('global.')}_arena")
    yield stem
    yield from (f"{stem}_{number}" for number in count(1))


def _home(arena: Arena) -> int:
    """The statement before which an arena is declared: in the innermost body that outlasts its members."""
    members = [member for member, _ in arena.members]
    first, last = (pick(members, key=lambda it: it.declared.time).declared for pick in (min, max))
    depth = len(common_prefix(first.path, last.path))
    if any(member.outlives_declaration for member in members):
        depth = first.region_depth
    return first.path[depth].start if depth < len(first.path) else first.time


class Unseated(NamedTuple):
    """A module whose temporaries are allocations again, and the `chains` that worked in place."""

    module: Module
    liveness: Mapping[str, Liveness]
    chains: Mapping[Buffer, Chain]  # by each of their members


def unseat(module: Module) -> Unseated:
    """Takes apart each arena that is only a plan. One in which temporaries may disturb each other stays."""
    planned = {func.name: _plain_seats(func) for func in module.functions}
    while True:
        released = with_functions(module, [_release(it, planned[it.name]) for it in module.functions])
        liveness = liveness_of(released)
        chains: dict[Buffer, Chain] = {}
        is_settled = True
        for name, found in planned.items():
            for members in _by_arena(found):
                if (own := _chains(liveness[name], members)) is None:
                    is_settled = False
                    for buffer in members:
                        del found[buffer]
                chains.update((it.buffer, chain) for chain in own or () for it in chain)
        if is_settled:
            return Unseated(released, liveness, chains)


def _by_arena(found: Mapping[Buffer, Seat]) -> list[dict[Buffer, Seat]]:
    groups: dict[Buffer, dict[Buffer, Seat]] = {}
    for buffer, place in found.items():
        groups.setdefault(place.arena, {})[buffer] = place
    return list(groups.values())


def _plain_seats(func: PrimFunc) -> dict[Buffer, Seat]:
    """The seats in arenas that have no other use, and that no iterations running at once have in common."""
    found = seats(func)
    others: Counter[Buffer] = Counter()
    regions: dict[Buffer, Stmt | None] = {}

    def visit(body: Body, region: Stmt | None) -> None:
        for stmt in body:
            others.update(node.buffer for node in subexprs(*stmt.exprs) if isinstance(node, BufferUse))
            if isinstance(stmt, Store):
                others[stmt.buffer] += 1
            elif isinstance(stmt, Alloc):
                regions[stmt.buffer] = region
            elif isinstance(stmt, View) and stmt.buffer in found:
                arena = found[stmt.buffer].arena
                others[arena] -= regions[arena] is region and arena.scope == stmt.buffer.scope
            for inner in stmt.bodies:
                visit(inner, stmt if is_concurrent(stmt) else region)

    if found:
        visit(func.body, None)
    return {buffer: place for buffer, place in found.items() if not others[place.arena]}


def _release(func: PrimFunc, found: Mapping[Buffer, Seat]) -> PrimFunc:
    arenas = {place.arena for place in found.values()}

    def release(stmt: Stmt) -> Iterable[Stmt]:
        if isinstance(stmt, View) and stmt.buffer in found:
            return (Alloc(stmt.buffer, span=stmt.span),)
        return () if isinstance(stmt, Alloc) and stmt.buffer in arenas else (stmt,)

    return update(func, body=map_statements(func.body, release)) if found else func


def _chains(liveness: Liveness, members: Mapping[Buffer, Seat]) -> list[Chain] | None:
    """The members of one arena that work in place. None if they overlap otherwise, or stick out of it."""
    lifetimes = [liveness.lifetimes[buffer] for buffer in members if buffer in liveness.lifetimes]
    chains: dict[Buffer, list[Lifetime]] = {}
    alive: list[tuple[Lifetime, int, int]] = []
    for new in sorted(lifetimes, key=lambda it: (it.start, it.last_use)):
        arena, low = members[new.buffer]
        size, facts = liveness.size(new.buffer)
        if not arena.shape[0].exact or not facts.nonnegative(facts.index(arena.shape[0]) - size - low):
            return None
        high = low + facts.upper(size)
        alive = [old for old in alive if old[0].stop > new.start]
        met = [(old, start) for old, start, stop in alive if start < high and low < stop]
        for old, start in met:
            if start != low or not _in_place(liveness, old.buffer, new.buffer):
                return None
        chains[new.buffer] = chain = chains[met[0][0].buffer] if met else []
        chain.append(new)
        alive.append((new, low, high))
    return [tuple(chain) for buffer, chain in chains.items() if len(chain) > 1 and chain[0].buffer is buffer]


def _in_place(liveness: Liveness, a: Buffer, b: Buffer) -> bool:
    accesses = accesses_of(liveness.func)
    return may_overwrite(accesses, a, b) or may_overwrite(accesses, b, a)
