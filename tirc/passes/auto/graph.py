"""A function as a graph of the stages that are still to be scheduled. It follows the steps that are taken."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Final, NamedTuple

from tirc.analysis.scope import entry_facts, facts_after
from tirc.arith import Facts
from tirc.errors import TircError
from tirc.ir import Alloc, Assert, Block, Buffer, Let, PrimFunc, Stmt
from tirc.ir.walk import buffers_used, statements
from tirc.passes.auto.stages import Stage, is_unscheduled, stage_of
from tirc.passes.hardware import Hardware
from tirc.schedule.state import BlockRef, LoopRef, Schedule

#: A step that moves a block analyses the whole function, so one with more nests than this is not fused.
_MAX_FUSED_NESTS: Final = 96


class Attempt:
    """True if every step of an attempt was taken."""

    succeeded = False

    def __bool__(self) -> bool:
        return self.succeeded


class _Nest(NamedTuple):
    """What is known of a statement of the function's body."""

    blocks: frozenset[object]
    buffers: tuple[Buffer, ...]
    unscheduled: bool
    stage: Stage | None


class _Index(NamedTuple):
    func: PrimFunc
    stages: dict[object, Stage]  # by the block's identity
    users: dict[Buffer, list[Stmt]]
    positions: dict[Stmt, int]
    temporaries: set[Buffer]


class Graph:
    """A `Stage` describes one version of its nest. After a step on it, ask for it again with `stage`."""

    def __init__(self, sch: Schedule, hardware: Hardware, settled: Iterable[object] = ()) -> None:
        self.sch = sch
        self.hardware = hardware
        self._settled = set(settled)  # identities of blocks
        self._nests: dict[Stmt, _Nest] = {}
        self._latest: _Index | None = None

    @property
    def stages(self) -> list[Stage]:
        """Those that are free, in the function's order."""
        return list(self._index.stages.values())

    @property
    def irregular(self) -> list[Stmt]:
        """The free nests that are not stages."""
        nests = {stmt: self._nests[stmt] for stmt in self._index.positions}
        return [stmt for stmt, nest in nests.items() if nest.stage is None and self._is_free(nest)]

    def stage(self, block: BlockRef) -> Stage | None:
        """The block's stage as it is now, if it is still a free one."""
        try:
            top = self.sch.block(block).path[0]
        except TircError:  # a step has removed it
            return None
        if top.stmt not in self._nests:  # the whole index would cost as much as all the stages
            self._learn(top.stmt, top.facts)
        stage = self._free(top.stmt)
        return stage if stage and stage.block.identity is block.identity else None

    def inner_stage(self, loop: LoopRef) -> Stage | None:
        """The nest that starts at `loop`, as a stage of its own."""
        cursor = self.sch.loop(loop)
        return stage_of(cursor.stmt, cursor.facts)

    @property
    def may_fuse(self) -> bool:
        nests = (stmt for stmt in reversed(self.sch.func.body) if not isinstance(stmt, Alloc))
        return next(islice(nests, _MAX_FUSED_NESTS, None), None) is None

    def is_temporary(self, buffer: Buffer) -> bool:
        return buffer in self._index.temporaries

    def producer(self, buffer: Buffer) -> Stage | None:
        """The free stage that writes `buffer`, if no other statement may."""
        users = [self._free(stmt) for stmt in self._index.users.get(buffer, ())]
        writers = [it for it in users if it is not None and any(use.buffer is buffer for use in it.writes)]
        return writers[0] if len(writers) == 1 and writers[0] is users[0] else None

    def consumers(self, stage: Stage) -> list[Stage] | None:
        """The later stages that read what `stage` writes. None if anything else uses it."""
        index = self._index
        nests = {stmt for use in stage.writes for stmt in index.users[use.buffer]} - {stage.nest}
        found = [self._free(stmt) for stmt in sorted(nests, key=index.positions.__getitem__)]
        if None in found or any(self.producer(use.buffer) is not stage for use in stage.writes):
            return None
        return [it for it in found if it is not None]

    @contextmanager
    def attempt(self, *, settle: bool = False) -> Iterator[Attempt]:
        """Takes all the steps inside, or none if one raises TircError, which ends here.

        With `settle`, each nest that they change or make stops being free.
        """
        sch, outcome = self.sch, Attempt()
        func, taken, remarks, settled = sch.func, len(sch.trace), len(sch.remarks), set(self._settled)
        try:
            yield outcome
        except TircError:
            sch.func, self._settled, self._latest = func, settled, None
            del sch.trace[taken:], sch.remarks[remarks:]
            return
        outcome.succeeded = True
        if settle:
            self._settled |= blocks_in(set(sch.func.body) - set(func.body))
            self._latest = None

    def _is_free(self, nest: _Nest) -> bool:
        return nest.unscheduled and self._settled.isdisjoint(nest.blocks)

    def _free(self, stmt: Stmt) -> Stage | None:
        nest = self._nests[stmt]
        return nest.stage if self._is_free(nest) else None

    def _learn(self, stmt: Stmt, facts: Facts) -> None:
        unscheduled = is_unscheduled(stmt)
        stage = stage_of(stmt, facts) if unscheduled else None
        self._nests[stmt] = _Nest(blocks_in((stmt,)), tuple(buffers_used((stmt,))), unscheduled, stage)

    @property
    def _index(self) -> _Index:
        func = self.sch.func
        if self._latest is not None and self._latest.func is func:
            return self._latest
        self._latest = index = _Index(func, {}, {}, {}, set())
        facts = entry_facts(func)
        for position, stmt in enumerate(func.body):
            if isinstance(stmt, Alloc):
                index.temporaries.add(stmt.buffer)
                continue
            if stmt not in self._nests:
                self._learn(stmt, facts.forget_memory())
            index.positions[stmt] = position
            for buffer in self._nests[stmt].buffers:
                index.users.setdefault(buffer, []).append(stmt)
            if stage := self._free(stmt):
                index.stages[stage.block.identity] = stage
            if isinstance(stmt, Let | Assert):
                facts = facts_after(facts, stmt)
        return index


def blocks_in(body: Iterable[Stmt]) -> frozenset[object]:
    """The identities of the blocks in `body`."""
    return frozenset(stmt.identity for stmt in statements(body) if isinstance(stmt, Block))
