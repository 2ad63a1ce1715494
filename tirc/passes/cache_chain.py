"""The policy of `cache-read` and `cache-write`: a loop for each level, and a cache no larger than its tile.

The steps in `tirc.schedule.staging` decide what is legal. A level with a capacity tries each loop in turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tirc.analysis.access import Accesses, accesses_of, storage_bytes
from tirc.analysis.arrangement import Arrangement
from tirc.analysis.coordinates import Temporary, temporaries
from tirc.arith import Linear
from tirc.arith.linear import in_box
from tirc.arith.sets import proves
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import Alloc, Block, Buffer, For, Module, PrimFunc
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.passes.rearrange import rearrange
from tirc.passes.shrink_buffers import smallest
from tirc.schedule.axes import with_closed_blocks
from tirc.schedule.buffers import Mode, buffer_of
from tirc.schedule.staging.cache import Request, stage_read, stage_write
from tirc.schedule.state import LoopRef, Schedule
from tirc.schedule.tree import only


class _Level(NamedTuple):
    """One way to add a level: the function with it, and its cache."""

    func: PrimFunc
    cache: Buffer
    size: Linear  # in bytes
    most: int
    remarks: list[Diagnostic]


class Chain:
    def __init__(
        self, module: Module, context: Context, mode: Mode, block: str, consumers: Sequence[str]
    ) -> None:
        self.sch = sch = Schedule(module, _function_with(module, block))
        self.context, self.mode = context, mode
        self.block = sch.named(block)
        self.consumers = [self.block, *map(sch.named, consumers)] if consumers else []
        self.loops = [it.stmt for it in only(For, sch.block(self.block).path)]

    def stage(self, buffer: str, scopes: Sequence[str], at: Sequence[str]) -> Module:
        sch, block = self.sch, self.sch.block(self.block)
        is_number = buffer.removeprefix("-").isdecimal() and len(buffer) < 20
        source = buffer_of(block, self.mode, int(buffer) if is_number else buffer)
        for scope, name in zip(scopes, self._pair(scopes, at), strict=True):
            capacity = self.context.capacity.get(scope)
            if name is None and capacity is not None:
                choices = [None, *self.loops]
            else:
                choices = [None if name is None else self._loop(name)]
            level = self._first_that_fits(source, scope, choices, capacity)
            sch.func, source = level.func, level.cache
            for remark in level.remarks:
                self.context.remark(remark.span, remark.message, *remark.notes, hint=remark.hint)
        sch.func = with_closed_blocks(sch.func)
        return sch.module

    def _pair(self, scopes: Sequence[str], at: Sequence[str]) -> list[str | None]:
        """The loop's name for each level. Those with a capacity may go without."""
        if len(at) == len(scopes):
            return list(at)
        unsized = [scope not in self.context.capacity for scope in scopes]
        if at and len(at) != sum(unsized):
            raise TircError(
                f"the scopes ({', '.join(scopes)}) and the loops ({', '.join(at)}) do not pair up",
                hint="name a loop for each scope, or for each without a capacity; root is no loop",
            )
        names = iter(at)
        return [next(names, None) if needs else None for needs in unsized]

    def _loop(self, name: str) -> For | None:
        found = [loop for loop in self.loops if loop.var.name == name]
        if found or name == "root":
            return found[-1] if found else None
        names = ", ".join(loop.var.name for loop in self.loops)
        raise TircError(
            f"no loop called {name} is around block {self.block.name}",
            self.sch.block(self.block).stmt.span,
            hint=f"its loops are {names}" if names else "it is in no loop",
        )

    def _first_that_fits(
        self, source: Buffer, scope: str, choices: Sequence[For | None], capacity: int | None
    ) -> _Level:
        span = self.sch.block(self.block).stmt.span
        errors: list[TircError] = []
        sizes: list[Diagnostic] = []
        for loop in choices:
            try:
                level = self._level(source, scope, loop)
            except TircError as error:
                errors.append(error)
                continue
            if capacity is None or level.most <= capacity:
                if sizes:
                    message = (
                        f"{level.cache.name} goes {_where(loop)}: no outer tile fits in {capacity} bytes"
                    )
                    self.context.remark(span, message, *sizes)
                return level
            sizes.append(note(f"{_where(loop)} it takes {level.size!r} bytes"))
        if not sizes:
            errors[0].diagnostic = errors[0].diagnostic._replace(span=span)
            raise errors[0]
        raise TircError(
            f"no tile of {source.name} fits in the {capacity} bytes of {scope}",
            span,
            notes=sizes,
            hint="split a loop to make a smaller tile, or allow more bytes",
        )

    def _level(self, source: Buffer, scope: str, loop: For | None) -> _Level:
        trial = Schedule(self.sch.module, self.sch.func.name)
        stage = stage_read if self.mode == "read" else stage_write
        at = None if loop is None else LoopRef(loop.var)
        cache = stage(trial, Request(self.block, source, scope, self.consumers, at)).cache
        accesses = accesses_of(trial.func)
        site, func = accesses.declarations[cache], trial.func
        if (arrangement := _tile(accesses, cache)) is not None:
            func = rearrange(func, accesses, [arrangement])
            known = accesses.declarations
            cache = next(
                it.buffer
                for it in statements(func.body)
                if isinstance(it, Alloc) and it.buffer not in known and it.buffer.name == cache.name
            )
        size = storage_bytes(cache, site.facts)
        return _Level(func, cache, size, site.facts.upper(size), trial.remarks)


def _tile(accesses: Accesses, cache: Buffer) -> Arrangement | None:
    """The smallest arrangement, but for dimensions whose size must stay to catch an index out of bounds."""
    temporary = next((it for storage, it in temporaries(accesses) if storage is cache), None)
    if not isinstance(temporary, Temporary) or not isinstance(tile := smallest(temporary), Arrangement):
        return None
    unsafe = {
        dimension
        for access, (facts, indices) in zip(temporary.accesses, temporary.touches, strict=False)
        for dimension, (index, extent) in enumerate(zip(indices, temporary.shape, strict=True))
        if access.definite and not proves(facts, in_box([index], [extent]))
    }
    moves = [
        None if axis.dimension in unsafe else move for axis, move in zip(tile.axes, tile.moves, strict=True)
    ]
    return tile._replace(moves=moves) if any(moves) else None


def _where(loop: For | None) -> str:
    return "outside the loops" if loop is None else f"in loop {loop.var.name}"


def _function_with(module: Module, block: str) -> str:
    """The only function that has a block of this name, or else the entry."""
    names = [
        func.name
        for func in module.functions
        if any(isinstance(stmt, Block) and stmt.name == block for stmt in statements(func.body))
    ]
    return names[0] if len(names) == 1 else module.entry().name
