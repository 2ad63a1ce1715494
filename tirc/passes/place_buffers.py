"""Declare each temporary in the innermost loop to whose iterations it is private.

    Row = T.alloc_buffer((8, 64))             for i in T.parallel(8):
    for i in T.parallel(8):                       Row = T.alloc_buffer((8, 64))
        ... Row[i, j] = ...           ->          ... Row[i, j] = ...
        ... = Row[i, j]                           ... = Row[i, j]

That is what lets a parallel loop keep its scratch apart, and `shrink-buffers` make it small. Shared
memory belongs to a thread block, so it stays, or is moved, outside the loops over threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from tirc.analysis.access import Access, Accesses, Site, accesses_of, is_shared, is_thread
from tirc.analysis.privacy import carried_value, has_rounds, plainly_covered, plainly_disjoint
from tirc.analysis.threads import with_own_locals
from tirc.ir import Alloc, Block, Body, Buffer, Data, For, LoopKind, PrimFunc, Stmt, Var, View
from tirc.ir.rewrite import Rewriter, keep, update, with_bodies, without_regions
from tirc.ir.walk import common_prefix, declared, subexprs, variables
from tirc.passes.base import Context, Pass


@dataclass(frozen=True)
class PlaceBuffers(Pass):
    """Move each temporary into the innermost loop whose iterations pass no value through it."""

    name = "place-buffers"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        if accesses_of(func).synchronized:
            func = with_own_locals(func)
        accesses = accesses_of(func)
        mover = _Mover()
        for storage, site in accesses.declarations.items():
            if not isinstance(site.stmt, Alloc):
                continue
            if len(owners := accesses.owners(storage)) < len(site.loops):
                first_thread = site.loops[len(owners)]
                if variables(*storage.layout).keys() <= accesses.loop_sites[first_thread.var].facts.scope:
                    mover.move([site.stmt], first_thread, into=False)
            elif storage in accesses.of and storage not in accesses.escapes:
                declarations = [site.stmt, *_views(accesses, site)]
                for loop in _homes(accesses, storage, declarations):
                    mover.move(declarations, loop, into=True)
        return update(func, body=mover.body(func.body, frozenset())) if mover.moved else func


def _views(accesses: Accesses, site: Site) -> list[View]:
    """The views declared beside an allocation, which move with it."""
    assert isinstance(site.stmt, Alloc)
    return [
        view
        for mention in accesses.mentions.get(site.stmt.buffer, ())
        if isinstance(view := mention.stmt, View)
        and isinstance(view.data, Data)
        and mention.path == site.path
        and variables(*view.buffer.layout).keys() <= site.facts.scope
        and all(node.exact for node in subexprs(*view.buffer.layout))
    ]


def _homes(accesses: Accesses, storage: Buffer, declarations: Sequence[Stmt]) -> list[For]:
    """The loops that each get a copy of `storage`: none if it stays, and several if it is only scratch."""
    if not all(node.exact for node in subexprs(*storage.layout)):
        return []
    depth = len(accesses.declarations[storage].loops)
    group = accesses.of[storage]
    sites = [access.site for access in group]
    sites += [site for site in accesses.mentions.get(storage, ()) if site.stmt not in declarations]
    chain = _shared_loops(storage, sites, depth)
    reached = _private_depth(accesses, chain, storage)
    if reached < len(chain) or any(len(site.loops) <= depth + len(chain) for site in sites):
        return chain[reached - 1 : reached] if reached else []
    # Several nests use it. If none reads what another wrote, each can have its own.
    below = depth + len(chain)
    nests: dict[Var, tuple[list[Site], list[Access]]] = {}
    for site in sites:
        nests.setdefault(site.loops[below].var, ([], []))[0].append(site)
    for access in group:
        nests[access.loops[below].var][1].append(access)
    homes = []
    for own_sites, own in nests.values():
        loops = _shared_loops(storage, own_sites, below)
        covered = [loop for loop in loops[::-1] if own and plainly_covered(accesses, loop, own)]
        if not covered or all(access.writes for access in own):
            return chain[-1:]
        homes.append(covered[0])
    return homes if any(it.kind is not LoopKind.SERIAL for site in sites for it in site.loops) else chain[-1:]


def _shared_loops(storage: Buffer, sites: Sequence[Site], depth: int) -> list[For]:
    """The loops from `depth` inwards that are around every site, and that `storage` may be declared in."""
    around = common_prefix(*(site.loops[depth:] for site in sites))
    return list(takewhile(lambda loop: not (is_shared(storage) and is_thread(loop)), around))


def _private_depth(accesses: Accesses, chain: Sequence[For], storage: Buffer) -> int:
    """How many loops of `chain` no value passes through. The cheap tests come first, and then isl."""
    declaration, group = accesses.declarations[storage], accesses.of[storage]

    def is_repeated(loop: For) -> bool:
        since = accesses.loop_sites[chain[reached - 1].var] if reached else declaration
        return has_rounds(accesses, since, loop)

    def passes_nothing(loop: For) -> bool:
        depth = len(declaration.loops) + reached
        return carried_value(accesses, loop, group, depth, rounds=is_repeated(loop)) is None

    reached = 0
    while reached < len(chain):
        if not is_repeated(chain[reached]) and plainly_disjoint(accesses, chain[reached], group):
            reached += 1
            continue
        if chain[reached].var in accesses.synchronized and is_thread(chain[reached]):
            break  # another thread may run between a write and its read
        inward = range(len(chain), reached, -1)
        deeper = next((n for n in inward if plainly_covered(accesses, chain[n - 1], group)), None)
        if deeper is None:
            return next((n for n in inward if passes_nothing(chain[n - 1])), reached)
        reached = deeper
    return reached


@dataclass
class _Mover:
    """Takes declarations from where they are, and puts them into or before loops."""

    moved: set[Buffer] = field(default_factory=set)
    into: dict[Var, list[Stmt]] = field(default_factory=dict)
    before: dict[Var, list[Stmt]] = field(default_factory=dict)
    _placed: set[Buffer] = field(default_factory=set)

    def move(self, declarations: Sequence[Stmt], loop: For, *, into: bool) -> None:
        self.moved.update(_buffers(declarations))
        (self.into if into else self.before).setdefault(loop.var, []).extend(declarations)

    def body(self, body: Body, visible: frozenset[Buffer]) -> Body:
        result: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, Alloc | View) and stmt.buffer in self.moved:
                continue
            if isinstance(stmt, For):
                result += self.before.get(stmt.var, ())
                result.append(self._loop(stmt, visible | _buffers(self.before.get(stmt.var, ()))))
                continue
            if isinstance(stmt, Block):
                # Some of its buffers may now be declared inside it, or elsewhere.
                hidden = {it.buffer for it in stmt.regions if it.buffer in self.moved} - visible
                stmt = without_regions(stmt, hidden)
            result.append(with_bodies(stmt, [self.body(inner, visible) for inner in stmt.bodies]))
        return keep(body, result)

    def _loop(self, loop: For, visible: frozenset[Buffer]) -> Stmt:
        declarations = self.into.get(loop.var, [])
        buffers = _buffers(declarations)
        body = (*declarations, *self.body(loop.body, visible | buffers))
        if again := buffers & self._placed:
            body = Rewriter(buffers={buffer: replace(buffer) for buffer in again}).body(body)
        self._placed |= buffers
        return with_bodies(loop, [body])


def _buffers(declarations: Sequence[Stmt]) -> frozenset[Buffer]:
    return frozenset(name for stmt in declarations for name in declared(stmt) if isinstance(name, Buffer))
