"""Steps that mark a loop or a block: with a kind, which is a claim to check, or with an annotation."""

from __future__ import annotations

import re
from dataclasses import replace

from tirc.analysis.access import is_thread
from tirc.analysis.claims import judge
from tirc.errors import TircError, note
from tirc.ir import REDUCE, AttrValue, Block, Expr, For, LoopKind
from tirc.ir.rewrite import with_attr
from tirc.schedule.iteration import require_no_barrier
from tirc.schedule.lookup import is_root, written_root
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor


@step
def parallel(sch: Schedule, loop: LoopRef) -> None:
    _set_kind(sch, loop, LoopKind.PARALLEL)


@step
def vectorize(sch: Schedule, loop: LoopRef) -> None:
    _set_kind(sch, loop, LoopKind.VECTORIZED)


@step
def unroll(sch: Schedule, loop: LoopRef) -> None:
    _set_kind(sch, loop, LoopKind.UNROLLED)


@step
def bind(sch: Schedule, loop: LoopRef, thread_axis: str) -> None:
    if not re.fullmatch(r"(blockIdx|threadIdx|vthread)\.[xyz]|vthread", thread_axis):
        hint = "write blockIdx, threadIdx or vthread, and then .x, .y or .z"
        raise TircError(f'there is no thread axis called "{thread_axis}"', hint=hint)
    _set_kind(sch, loop, LoopKind.THREAD, thread_axis)


def _set_kind(sch: Schedule, loop: LoopRef, kind: LoopKind, thread: str | None = None) -> None:
    cursor = sch.loop(loop)
    old, new = cursor.stmt, replace(cursor.stmt, kind=kind, thread=thread)
    # Threads take turns at barriers, and other iterations do not.
    if is_thread(old) != is_thread(new):
        require_no_barrier(f"bound to {thread}" if is_thread(new) else f"taken off {old.thread}", old)
    sch.func = cursor.replaced((new,))
    if kind is LoopKind.UNROLLED:
        return
    # Refused if two iterations are shown to touch one element, one of them to write it. A claim that
    # is neither proved nor refuted stands, and lowering runs its loop in order.
    objection = judge(sch.accesses(cursor), new, placed=False)
    if objection is not None and objection.refuted:
        raise TircError(objection.message, notes=objection.notes)


@step
def annotate(sch: Schedule, block_or_loop: BlockRef | LoopRef, ann_key: str, ann_val: object) -> None:
    if ann_key == REDUCE:
        hint = "declare a reduce axis in the program"
        raise TircError(f"a schedule cannot add {REDUCE}, which would license other results", hint=hint)
    _set_attr(sch, block_or_loop, ann_key, _as_attribute(ann_val))


@step
def unannotate(sch: Schedule, block_or_loop: BlockRef | LoopRef, ann_key: str) -> None:
    target = _target(sch, block_or_loop)
    attrs = dict(target.attrs)
    if ann_key not in attrs:
        name = f"block {target.name}" if isinstance(target, Block) else f"loop {target.var.name}"
        notes = [note(f"it has {', '.join(attrs) or 'none'}", target.span)]
        raise TircError(f"{name} has no annotation {ann_key}", notes=notes)
    _set_attr(sch, block_or_loop, ann_key, None)


def _as_attribute(value: object) -> AttrValue:
    if isinstance(value, list | tuple):
        return tuple([_as_attribute(item) for item in value])
    if isinstance(value, dict):
        return {key: _as_attribute(value[key]) for key in sorted(value)}
    if not isinstance(value, int | float | str | Expr):
        raise TircError("an annotation is a number, a string, or a list or dictionary of them")
    return value


def _cursor(sch: Schedule, ref: BlockRef | LoopRef) -> Cursor[For | Block] | None:
    """None is a root block that is kept apart from the function."""
    if isinstance(ref, LoopRef):
        return sch.loop(ref)
    return written_root(sch) if is_root(sch, ref) else sch.block(ref)


def _target(sch: Schedule, ref: BlockRef | LoopRef) -> For | Block:
    if cursor := _cursor(sch, ref):
        return cursor.stmt
    return sch.root or Block("root", (), (), reads=(), writes=(), span=sch.func.span)


def _set_attr(sch: Schedule, ref: BlockRef | LoopRef, key: str, value: AttrValue) -> None:
    old = _target(sch, ref)
    new = replace(old, attrs=with_attr(old.attrs, key, value))
    if cursor := _cursor(sch, ref):
        sch.func = cursor.replaced((new,))
    else:
        assert isinstance(new, Block)
        sch.root = new if new.attrs else None
