"""Which intrinsic each block gets: that of the cheapest plan whose steps all succeed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Final

from tirc.errors import Diagnostic, TircError, note, suggest
from tirc.ir import Block, LoopKind, Module
from tirc.ir.walk import expressions, is_effect, statements
from tirc.passes.base import Context
from tirc.passes.tensorize.copies import Copies, Need, suits
from tirc.passes.tensorize.plans import Nest, Plan, only_moves, plans
from tirc.passes.tensorize.tiling import Misfit, Tiling
from tirc.schedule.index_map import IndexMap
from tirc.schedule.intrinsics.library import Intrinsic, Library
from tirc.schedule.intrinsics.tile import Mismatch
from tirc.schedule.layout.block_layout import transform_block_layout
from tirc.schedule.state import BlockRef, Schedule

_PLANS_TRIED: Final = 4  # of each intrinsic
_REASONS_SHOWN: Final = 2


def tensorize_module(module: Module, context: Context, use: Sequence[str], names: Sequence[str]) -> Module:
    library = Library(context.intrin)
    intrinsics = library.select(use) if use else list(library.own.values())
    if not intrinsics:
        hint = "give your own with --intrin, or name with --use some that `tirc intrinsics` lists"
        raise TircError("there is no intrinsic to tensorize with", hint=hint)
    blocks = {
        func.name: [it for it in statements(func.body) if isinstance(it, Block)] for func in module.functions
    }
    known = dict.fromkeys(block.name for own in blocks.values() for block in own)
    for name in names:
        if name not in known:
            hint = suggest(name, known) or f"the blocks are {', '.join(known) or 'none'}"
            raise TircError(f"no block is called {name}", hint=hint)
    if not known:
        context.remark(module.span, "nothing is tensorized: the program has no blocks")
        return module
    sch = Schedule(
        module,
        module.functions[0].name,
        strict_float=context.strict_float,
        intrin=context.intrin,
        simulate=context.simulate,
    )
    for func in module.functions:
        sch.focus(func.name)
        for block in blocks[func.name]:
            if block.name in names if names else _is_candidate(block):
                _tensorize_or_explain(_Chooser(sch, context, intrinsics), block, required=bool(names))
    context.schedules.append(sch)
    return sch.module


def _is_candidate(block: Block) -> bool:
    holds_blocks = any(isinstance(it, Block) for it in statements(block.body))
    return block.name != "root" and not holds_blocks and not any(map(is_effect, expressions(block.body)))


def _tensorize_or_explain(chooser: _Chooser, block: Block, *, required: bool) -> None:
    if chooser.tensorize(BlockRef.of(block)) or chooser.tensorize_afresh(BlockRef.of(block)):
        return
    message, (notes, hint) = f"no intrinsic computes block {block.name}", chooser.reasons()
    if required:
        raise TircError(message, block.span, notes=notes, hint=hint)
    chooser.context.remark(block.span, message, *notes, hint=hint)


@contextmanager
def _all_or_nothing(sch: Schedule) -> Iterator[None]:
    func, steps, remarks = sch.func, len(sch.trace), len(sch.remarks)
    try:
        yield
    except (TircError, Misfit):
        sch.func = func
        del sch.trace[steps:], sch.remarks[remarks:]
        raise


class _Chooser:
    """Finds an intrinsic for one block."""

    def __init__(self, sch: Schedule, context: Context, intrinsics: Sequence[Intrinsic]) -> None:
        self.sch, self.context, self.intrinsics = sch, context, intrinsics
        #: By intrinsic, the first reason against it. Those that had a plan are the nearer misses.
        self._failed: dict[str, Diagnostic] = {}
        self._unplanned: dict[str, Diagnostic] = {}

    def reasons(self) -> tuple[list[Diagnostic], str | None]:
        """Notes on the nearest misses, and a hint."""
        reasons: dict[str, tuple[str, Diagnostic]] = {}
        for name, miss in (*self._failed.items(), *self._unplanned.items()):
            reasons.setdefault(miss.message, (name, miss))
        shown, notes = list(reasons.values())[:_REASONS_SHOWN], []
        for name, miss in shown:
            notes += [note(f"{name} does not fit: {miss.message}", miss.span), *miss.notes]
        if rest := len(self.intrinsics) - len(shown):
            notes.append(note(f"{rest} more cannot be used either; --use NAME shows the reason for one"))
        return notes, shown[0][1].hint if shown else None

    def tensorize(self, block: BlockRef, *, as_it_lies: bool = False) -> bool:
        """A block that is taken `as_it_lies` only has its loops split and reordered."""
        found: list[Plan] = []
        for intrinsic in self.intrinsics:
            try:
                own = plans(Nest(self.sch.block(block)), intrinsic)
            except TircError as error:
                self._unplanned[intrinsic.name] = _own_fault(error, intrinsic)
                continue
            own = [it for it in own if not (it.fuses and only_moves(it.tile))] or own
            found += sorted(own, key=lambda plan: plan.cost)[:_PLANS_TRIED]
        for plan in sorted(found, key=lambda plan: plan.cost):
            may_copy = not (as_it_lies or only_moves(plan.tile))
            for peel in _edges(plan, may_pad=may_copy, may_peel=not as_it_lies):
                try:
                    self._carry_out(block, plan, peel=peel, may_copy=may_copy)
                except TircError as error:
                    message = error.diagnostic.message.rpartition(f"{plan.intrinsic.name}: ")[2]
                    self._failed.setdefault(plan.intrinsic.name, error.diagnostic._replace(message=message))
                else:
                    return True
        return False

    def tensorize_afresh(self, block: BlockRef) -> bool:
        """Loops that were split or fused to other sizes first give way to one loop for each axis."""
        with suppress(TircError), _all_or_nothing(self.sch):
            nest = Nest(self.sch.block(block))
            if nest.is_plain or any(loop.kind is not LoopKind.SERIAL or loop.attrs for loop in nest.loops):
                return False
            transform_block_layout(self.sch, block, IndexMap.of(len(nest.block.axes), lambda axes: axes))
            if not _Chooser(self.sch, self.context, self.intrinsics).tensorize(block):
                raise Mismatch("no intrinsic fits its axes either")
            return True
        return False

    def _carry_out(self, block: BlockRef, plan: Plan, *, peel: bool, may_copy: bool) -> None:
        """Starts with the copies that scopes call for, and gives an operand more whenever it misfits."""
        needs = {}
        for number, operand in enumerate(plan.operands(Nest(self.sch.block(block)))):
            buffer, param = operand.given.buffer, operand.param
            if buffer.scope != param.scope:
                if not may_copy:
                    raise Mismatch(
                        f"{buffer.name} is in {buffer.scope}, and its {param.name} in {param.scope}"
                    )
                needs[number] = Need.COPY
        helpers = [it for it in self.intrinsics if suits(it, plan.intrinsic)]
        while True:
            try:
                with _all_or_nothing(self.sch):
                    copies = Copies(self.sch, helpers if needs else (), self.context.capacity)
                    Tiling(self.sch, block, plan).run(copies, needs, peel=peel)
                    self._finish(copies, helpers if may_copy else ())
                return
            except Misfit as misfit:
                need = needs.get(misfit.operand, Need.NOTHING)
                if not may_copy or need is Need.PACKED:
                    raise misfit.reason from None
                needs[misfit.operand] = Need(need + 1)

    def _finish(self, copies: Copies, helpers: Sequence[Intrinsic]) -> None:
        """The init and the copies may be the work of other intrinsics."""
        for block in copies.blocks() if helpers else ():
            _Chooser(self.sch, Context(), helpers).tensorize(BlockRef.of(block), as_it_lies=True)
        copies.require_room()


def _edges(plan: Plan, *, may_pad: bool, may_peel: bool) -> list[bool]:
    """Whether to peel what the tiles leave over, in each attempt at the plan. Padding is tried first."""
    if not plan.is_ragged:
        return [False]
    return [peel for peel, is_allowed in ((False, may_pad), (True, may_peel)) if is_allowed]


def _own_fault(error: TircError, intrinsic: Intrinsic) -> Diagnostic:
    """A fault of the intrinsic's file stays an error."""
    span, own = error.diagnostic.span, intrinsic.desc.span
    if not isinstance(error, Mismatch) and span and own and span.source is own.source:
        raise error
    return error.diagnostic
