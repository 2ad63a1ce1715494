"""Merging loop nests with the same ranges into one.

    for i in range(8):                for i_m in range(8):
        B[i] = A[i]          ->           B[i_m] = A[i_m]
    for j in range(8):                    C[i_m] = B[i_m]
        C[j] = B[j]

As in TVM, the loops around those listed merge too, up to the statement that holds them all. The
result stands where the last one listed stood, and runs their bodies in the order of the list.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Final

from tirc.analysis.access import Access, Accesses, first_barrier
from tirc.analysis.dependence import clashes, describe_iteration, find_dependence, in_order, runs_first
from tirc.analysis.pairs import agreement, align
from tirc.analysis.scope import facts_inside, may_jump
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import Assert, Body, For, Stmt, Var
from tirc.ir.build import cast, integer
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import common_prefix, declared, names_in, statements
from tirc.schedule.iteration import (
    nest,
    perfect_nest,
    refuse,
    require_counted,
    require_no_barrier,
    require_plain_bounds,
)
from tirc.schedule.state import LoopRef, Schedule, step
from tirc.schedule.tree import Cursor, only

_VERB: Final = "merged"


@step
def merge(sch: Schedule, *loops: LoopRef) -> LoopRef:
    if len(set(loops)) < max(len(loops), 2):
        raise TircError("merge takes two or more different loops")
    listed = [sch.loop(loop) for loop in loops]
    tops = _outermost(listed)
    nests = [perfect_nest(_VERB, top, cursor) for top, cursor in zip(tops, listed, strict=True)]
    merged = _merged_loops([olds for olds, _ in nests], tops[0])
    renames = {
        old.var: cast(new.var, old.var.dtype)
        for olds, _ in nests
        for old, new in zip(olds, merged, strict=True)
    }
    bodies = [Rewriter(renames).body(body) for _, body in nests]
    target, siblings = tops[-1], tops[-1].siblings
    positions = {top.position for top in tops}
    for top in tops:
        low, high = sorted((top.position, target.position))
        passed = [siblings[at] for at in range(low, high) if at not in positions]
        _require_free_passage(sch, top, passed, forwards=top.position < target.position)

    whole = nest(merged, tuple(stmt for body in bodies for stmt in body))
    kept = (at for at in range(len(siblings)) if at == target.position or at not in positions)
    sch.func = target.with_siblings(tuple(whole if at == target.position else siblings[at] for at in kept))
    result = LoopRef(merged[-1].var)
    written = [bodies[number] for number in sorted(range(len(tops)), key=lambda n: tops[n].position)]
    _require_order_kept(sch.accesses(sch.loop(result)), merged, written)
    return result


def _outermost(listed: Sequence[Cursor[For]]) -> list[Cursor[For]]:
    """For each loop, the one around it that stands in the body common to all."""
    paths = [cursor.path for cursor in listed]
    depth = len(common_prefix(*paths))
    tops: list[Cursor[For]] = []
    for cursor, path in zip(listed, paths, strict=True):
        top = only(For, path[depth : depth + 1])
        if not top or (tops and (top[0] in tops or top[0].branch != tops[0].branch)):
            reason = "it is not in a nest of its own beside those of the other loops"
            raise refuse(_VERB, cursor.stmt, reason, "list one loop of each nest, all in one scope")
        tops += top
    return tops


def _merged_loops(nests: Sequence[Sequence[For]], first: Cursor[For]) -> list[For]:
    facts, merged = first.facts, []
    for other in nests:
        if len(other) != len(nests[0]):
            reason = f"it is {len(other)} loops deep, and {nests[0][-1].var.name} is {len(nests[0])}"
            raise refuse(_VERB, other[-1], reason)
        if may_jump(other[-1].body):
            raise refuse(_VERB, other[-1], "an iteration may end early, with `continue`, `break` or `return`")
        require_no_barrier(_VERB, other[-1])
    renamed = Rewriter()
    for level in zip(*nests, strict=True):
        model = level[0]
        var = Var(f"{model.var.name}_m", model.var.dtype, model.var.span)
        new = For(
            var, renamed.expr(model.start), renamed.expr(model.stop), (), step=model.step, span=model.span
        )
        for loop in level:
            require_counted(_VERB, loop)
            require_plain_bounds(_VERB, loop, loop.exprs, facts)
            bounds = [facts.index(renamed.expr(bound)) for bound in loop.exprs]
            if loop.step != new.step or bounds != [facts.index(bound) for bound in new.exprs]:
                raise TircError(
                    f"loops {model.var.name} and {loop.var.name} cannot be merged: their ranges differ",
                    notes=[
                        note(f"{it.var.name} runs from {it.start} to {it.stop}, by {it.step}", it.span)
                        for it in (model, loop)
                    ],
                )
            if loop.var.dtype is not var.dtype and not (
                loop.var.exact and var.exact and all(facts.fits(it, integer(0)) for it in bounds)
            ):
                raise refuse(
                    _VERB, loop, f"it counts in {loop.var.dtype}, and {model.var.name} in {var.dtype}"
                )
            renamed.values[loop.var] = cast(var, loop.var.dtype)
        shared = tuple(pair for pair in model.attrs if all(pair in loop.attrs for loop in level))
        merged.append(replace(new, attrs=shared))
        facts = facts_inside(facts, new)
    return merged


def _require_free_passage(sch: Schedule, top: Cursor[For], passed: Sequence[Stmt], *, forwards: bool) -> None:
    """A nest may move past statements that declare nothing that it uses, and share no dependence with it."""
    if not passed:
        return
    loop = top.stmt
    used = names_in((loop,)).keys()
    for stmt in passed:
        asserts = isinstance(stmt, Assert) and not forwards
        if asserts or may_jump((stmt,)) or first_barrier((stmt,)) or not used.isdisjoint(declared(stmt)):
            raise refuse(_VERB, loop, "it would have to move past this", at=stmt)
    accesses = sch.accesses()
    own, others = accesses.inside(loop), _inside(accesses, passed)
    for a, b in clashes(*((own, others) if forwards else (others, own))):
        if find_dependence(a, b, top.facts.scope):
            message = f"loop {loop.var.name} cannot be merged: it would move past a dependence"
            raise TircError(message, notes=_in_words(a, b))


def _require_order_kept(accesses: Accesses, merged: Sequence[For], written: Sequence[Body]) -> None:
    """No instance of a later body may now run before one of an earlier body that touches its element."""
    outside = accesses.loop_sites[merged[0].var].facts.scope
    for earlier, later in combinations([_inside(accesses, body) for body in written], 2):
        for a, b in clashes(earlier, later):
            left, right = align((a, b))
            same = agreement(left, right, outside)
            if same is None or (runs_first(a, b) and all(loop.var in same for loop in merged)):
                continue
            found = find_dependence(a, b, outside, lambda first, second: in_order(b, second, a, first))  # noqa: B023
            if found is not None:
                verdict = "may reverse" if found.witness is None else "reverses"
                iterations = {describe_iteration(values, merged) for values in found.witness or ()}
                notes = found.notes(merged) if len(iterations) > 1 else _in_words(a, b)
                raise TircError(f"merging these loops {verdict} a dependence", notes=notes)


def _in_words(a: Access, b: Access) -> tuple[Diagnostic, ...]:
    earlier, later = ("writes" if it.writes else "reads" for it in (a, b))
    first = note(f"this {earlier} {a.buffer.name}", a.node.span)
    return first, note(f"and then this {later} it", b.node.span)


def _inside(accesses: Accesses, body: Sequence[Stmt]) -> list[Access]:
    own = set(statements(body))
    return [access for access in accesses.all if access.site.stmt in own]
