"""Whether a loop's iterations are as independent as its kind claims."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from tirc.analysis.access import Access, Accesses, is_shared, is_thread
from tirc.analysis.dependence import Dependence, carried_by, common_loops, shared_between_iterations
from tirc.analysis.privacy import carried_value, plainly_covered
from tirc.analysis.scope import may_jump
from tirc.arith.linear import forms_in
from tirc.errors import Diagnostic, note
from tirc.ir import Block, For, Jump, LoopKind, Stmt, While
from tirc.ir.walk import variables
from tirc.ir.wmma import wmma_call

_CLAIMS: Final = {
    LoopKind.PARALLEL: "run in parallel",
    LoopKind.VECTORIZED: "be vectorized",
    LoopKind.THREAD: "be bound to threads",
}


class Objection(NamedTuple):
    """Why a claim is not proved. If it is `refuted`, the notes give a witness."""

    message: str
    notes: tuple[Diagnostic, ...]
    refuted: bool


def judge(accesses: Accesses, loop: For, *, placed: bool = True) -> Objection | None:
    """None if the loop may run as its kind says, with its buffers declared where they are.

    If they are not `placed` yet, a temporary that is plainly private counts as the iteration's own.
    """
    name, doubt = loop.var.name, None
    if ends_early(loop):
        return Objection(f"loop {name} runs in order, because an iteration may end it", (), False)
    for storage, group in shared_between_iterations(accesses, loop).items():
        is_temporary = storage in accesses.declarations
        if is_temporary and (loop.thread or not placed) and plainly_covered(accesses, loop, group):
            continue
        if is_thread(loop) and _is_cooperative(loop, group):
            continue
        found = _race(accesses, loop, group)
        if found is not None and is_temporary and loop.var not in accesses.synchronized:
            flow = carried_value(accesses, loop, group, len(accesses.loop_sites[loop.var].loops))
            if flow is None and loop.thread is None:
                reason = f"its iterations share {storage.name}, which is declared outside it"
                doubt = doubt or Objection(f"loop {name} runs in order, because {reason}", (), False)
            found = flow
        if found is not None and found.witness is not None:
            return Objection(f"loop {name} cannot {_CLAIMS[loop.kind]}", _explain(found, loop), True)
        if found is not None:
            message = f"loop {name} runs in order, because its iterations are not proved independent"
            doubt = doubt or Objection(message, _explain(found, loop), False)
    return doubt


def ends_early(loop: For) -> bool:
    """Whether a `break` or a `return` may cut `loop` short."""

    def breaks(stmt: Stmt) -> bool:
        if isinstance(stmt, Jump):
            return stmt.kind == "break"
        return not isinstance(stmt, For | While) and any(breaks(s) for body in stmt.bodies for s in body)

    return may_jump((loop,)) or any(map(breaks, loop.body))


def _explain(dependence: Dependence, loop: For) -> tuple[Diagnostic, ...]:
    around = common_loops(dependence.first, dependence.second)
    return dependence.notes(around[: [it.var for it in around].index(loop.var) + 1])


def _is_cooperative(loop: For, group: Sequence[Access]) -> bool:
    """Whether every thread makes the same stores before it reads: threads then share that work out."""
    writes = [access for access in group if access.writes]
    if not writes or any(not it.writes and it.site.order <= writes[-1].site.order for it in group):
        return False
    for write in writes:
        inner = write.loops[[it.var for it in write.loops].index(loop.var) + 1 :]
        if not is_shared(write.storage) and all(it.thread != loop.thread for it in inner):
            return False
        guards = [form for guard in write.facts.guards for form in forms_in(guard)]
        operands = [write.facts.index(var) for var in variables(*write.site.stmt.exprs) if var.dtype.is_int]
        if not write.certain or any(loop.var in form.vars for form in (*write.indices, *guards, *operands)):
            return False
    return True


def spread_tile(accesses: Accesses, loop: For) -> Objection | None:
    """Objects if a loop over thread blocks fills shared memory that is read outside it."""
    if loop.thread is None or is_thread(loop):
        return None
    for storage, group in shared_between_iterations(accesses, loop).items():
        write = next((access for access in group if access.writes), None)
        if write is None or not is_shared(storage) or storage not in accesses.declarations:
            continue
        after = (access for access in accesses.of[storage] if access.site.order > group[-1].site.order)
        if (read := next(after, None)) is not None and not read.writes:
            message = f"loop {loop.var.name} spreads {storage.name} over {loop.thread}"
            notes = (
                note(
                    "each thread block writes its part here, into shared memory of its own", write.node.span
                ),
                note("so no thread block holds all that is read here", read.node.span),
            )
            return Objection(f"{message}, but shared memory belongs to one thread block", notes, True)
    return None


def _race(accesses: Accesses, loop: For, group: Sequence[Access]) -> Dependence | None:
    """A dependence between iterations, with a witness if any has one. A barrier keeps threads apart."""
    stretches: dict[int, list[Access]] = {}
    for access in group:
        stretches.setdefault(access.site.barriers if is_thread(loop) else 0, []).append(access)
    unproved = None
    for stretch in stretches.values():
        found = carried_by(accesses, loop, stretch, lambda a, b: _threads_cooperate(accesses, loop, a, b))
        if found is not None and found.witness is not None:
            return found
        unproved = unproved or found
    return unproved


def _threads_cooperate(accesses: Accesses, loop: For, a: Access, b: Access) -> bool:
    """Whether the accesses may lie in different rounds, or are one reduction or one wmma store."""
    if not is_thread(loop):
        return False
    if any(inner.var in accesses.synchronized for inner in common_loops(a, b) if inner.thread is None):
        return True  # the loop runs in order in any case
    if a is b and loop.thread == "threadIdx.x" and wmma_call(a.site.stmt):
        return loop.var not in a.byte_offset().vars  # the lanes of a warp store one tile together
    return _reduces_over(loop, a) and _reduces_over(loop, b)


def _reduces_over(loop: For, access: Access) -> bool:
    if any(loop.var in index.vars for index in access.indices):
        return False
    axes = (axis for stmt in access.site.path if isinstance(stmt, Block) for axis in stmt.axes)
    return loop.reduces or any(
        loop.var in variables(axis.value) or loop.var in access.facts.index(axis.value).vars
        for axis in axes
        if axis.kind == "reduce"
    )
