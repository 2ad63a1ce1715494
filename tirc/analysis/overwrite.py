"""Whether one storage may be written over another that starts at the same byte.

It may if every byte is last touched as the old one before it is first written as the new one. In a loop
whose order is not fixed, the two must meet within one iteration only, so its claim stays true.
Ranges decide this; what they cannot show is refused. Either may be a parameter, but what the new one held
before is lost.
"""

from __future__ import annotations

from typing import Final

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import common_loops, runs_first
from tirc.analysis.pairs import Touch, align, separates
from tirc.analysis.timeline import is_concurrent
from tirc.arith import Linear
from tirc.arith.linear import vars_of
from tirc.ir import Buffer, For, Var, While
from tirc.ir.walk import common_prefix

_MAX_PAIRS: Final = 4096


def may_overwrite(accesses: Accesses, old: Buffer, new: Buffer) -> bool:
    if old in accesses.escapes or new in accesses.escapes:
        return False
    around = _loops_around(accesses, old)
    if around != _loops_around(accesses, new):
        return False
    writes = [access for access in accesses.of.get(new, ()) if access.writes]
    if not writes:
        return False
    late = [it for it in accesses.of.get(old, ()) if not _is_over(it, writes[0], len(around))]
    if len(late) * len(writes) > _MAX_PAIRS:
        return False
    # The last use of the old and the first of the new are the likeliest to clash.
    return all(_comes_first(accesses, use, write, len(around)) for use in late[::-1] for write in writes)


def _loops_around(accesses: Accesses, buffer: Buffer) -> list[For | While]:
    path = accesses.declarations[buffer].path if buffer in accesses.declarations else ()
    return [stmt for stmt in path if isinstance(stmt, For | While)]


def _shared(a: Access, b: Access, depth: int) -> list[For | While]:
    """The loops around both accesses, but for the first `depth`."""
    return [it for it in common_prefix(a.site.path, b.site.path) if isinstance(it, For | While)][depth:]


def _is_over(use: Access, write: Access, depth: int) -> bool:
    """Whether every run of `use` comes before any of `write`."""
    repeats = isinstance(use.site.stmt, While) or _shared(use, write, depth)
    return use.site.order < write.site.order and not repeats


def _comes_first(accesses: Accesses, use: Access, write: Access, depth: int) -> bool:
    """Whether `use` runs before `write` wherever they touch the same byte."""
    if _is_over(use, write, depth):
        return True
    if not (use.definite and write.definite) or isinstance(use.site.stmt, While):
        return False
    a, b = align((use, write))
    for loop in _shared(use, write, depth):
        if isinstance(loop, While):
            return False
        outside = accesses.loop_sites[loop.var].facts.scope
        if not separates(a, b, loop.var, outside) and not _stays_ahead(a, b, loop, outside):
            return False
    if runs_first(use, write):
        return True
    loops = common_loops(use, write)
    scope = accesses.loop_sites[loops[-1].var].facts.scope | {loops[-1].var} if loops else a.facts.sizes
    return separates(a, b, None, scope)


def _stays_ahead(use: Touch, write: Touch, loop: For, outside: frozenset[Var]) -> bool:
    """Whether later iterations of `loop` use only what lies beyond all that this one writes."""
    if is_concurrent(loop) or loop.reduces:
        return False
    fixed = outside | {loop.var}

    def parts(index: Linear) -> tuple[Linear, Linear]:
        return index.split(lambda atom, _: not vars_of(atom) <= fixed or Linear.of(atom).volatile)

    for used, written in zip(use.indices, write.indices, strict=True):
        for sign in (1, -1):
            (inner_used, front), (inner_written, back) = parts(used * sign), parts(written * sign)
            slope = front.slope(loop.var)
            if slope is not None and slope.value is not None and slope.value * loop.step > 0:
                least = front + slope * loop.step + use.facts.lower(inner_used)
                if write.facts.nonnegative(least - back - inner_written - 1):
                    return True
    return False
