"""Factor a reduction: one partial result for each iteration of a loop, and a second block to merge them.

    for i, ko, ki in T.grid(8, 4, 16):         for i, ko, ki in T.grid(8, 4, 16):
        with T.init():                             with T.init():
            B[i] = 1.0                                 B_rf[i, ki] = -0.0
        B[i] += A[i, ko * 16 + ki]       ->        B_rf[i, ki] += A[i, ko * 16 + ki]
                                               for i, ki in T.grid(8, 16):
                                                   with T.init():
                                                       B[i] = 1.0
                                                   B[i] += B_rf[i, ki]

The terms are computed where they were. Partial results start from the identity, and the block's own
init runs once, in the merge. That follows the outermost loop in which nothing else needs the result.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import by_storage, carried_by
from tirc.analysis.scope import init_condition, runs, trip_count
from tirc.analysis.signature import refreshed
from tirc.arith import ZERO, to_expr
from tirc.arith.sets import proves
from tirc.arith.simplify import simplify_index, simplify_value
from tirc.arith.unparse import unwrapped
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import (
    INT64,
    Axis,
    Block,
    Body,
    Buffer,
    Expr,
    For,
    If,
    Init,
    Load,
    Range,
    Region,
    Select,
    Stmt,
    Var,
)
from tirc.ir.build import binary, cast, chain, int_value, integer, plus, times
from tirc.ir.rewrite import Rewriter, clone, substitute, with_total_divisions
from tirc.ir.walk import variables
from tirc.schedule.buffers import Relocator, require_steady_shape
from tirc.schedule.descent import Descent, copy_of
from tirc.schedule.grids import allocate, guard
from tirc.schedule.iteration import stand_ins
from tirc.schedule.reductions.combiner import Selection, Updates, assign, combiner_of
from tirc.schedule.reductions.decompose import first_iteration, init_body
from tirc.schedule.state import BlockRef, LoopRef, Schedule, step
from tirc.schedule.tree import Cursor, only


@step
def rfactor(sch: Schedule, loop: LoopRef, factor_axis: int) -> BlockRef:
    """Returns the block `NAME_rf`, whose buffers have one more dimension, at `factor_axis`."""
    factor = sch.loop(loop)
    cursor = _reduction_in(factor)
    combiner = combiner_of(cursor.stmt)
    for target in combiner.targets:
        require_steady_shape(sch, target.buffer)
        if not -(rank := len(target.indices)) - 1 <= factor_axis <= rank:
            hint = f"{target.buffer.name} has {rank} dimensions, so choose from {-rank - 1} to {rank}"
            raise TircError(f"factor_axis {factor_axis} is out of range", hint=hint)
    accesses = sch.accesses(cursor)
    for top in (*factor.loops, factor):
        try:
            plan = _Factoring(Descent(top, cursor), factor.stmt, combiner)
            plan.check(accesses)
            for target in combiner.inexact:
                _require_licence(sch, plan, target)
            break
        except TircError:
            if top is factor:
                raise
    if isinstance(combiner, Selection) and combiner.inexact:
        message = f"block {cursor.stmt.name} is split, so NaNs can give another index than before"
        sch.remark(cursor.stmt.span, message)
    return plan.apply(sch, factor_axis)


def _reduction_in(loop: Cursor[For]) -> Cursor[Block]:
    var = loop.stmt.var
    blocks = [it for it in only(Block, loop.descendants()) if any(at.stmt is loop.stmt for at in it.loops)]
    reducing = [it for it in blocks if var in _reduce_variables(it.stmt)]
    if len(found := reducing or blocks) != 1:
        notes = [note(f"block {it.stmt.name} is here", it.stmt.span) for it in found]
        message = f"loop {var.name} must hold one reduction block, but holds {len(found)}"
        raise TircError(message, notes=notes)
    return found[0]


def _reduce_variables(block: Block) -> dict[Var, None]:
    return variables(*(axis.value for axis in block.axes if axis.kind == "reduce"))


def _require_licence(sch: Schedule, plan: _Factoring, target: Load) -> None:
    """Floats may be reordered only over declared reduce axes, and not under --strict-float."""
    message = f"rfactor would reorder the float reduction into {target.buffer.name}"
    notes = [note("it is computed here", target.span)]
    if sch.strict_float:
        raise TircError(message, notes=notes, hint="drop --strict-float, or this step")
    for loop in plan.reducing:
        if loop.var not in plan.declared and not loop.reduces and plan.counts[loop.var].value != 1:
            raise TircError(message, notes=notes, hint=f"bind loop {loop.var.name} to a T.axis.reduce")


class _Factoring:
    """The reduction over those loops of `descent` on which the accumulators' indices do not depend."""

    def __init__(self, descent: Descent, factor: For, combiner: Updates | Selection) -> None:
        self.descent, self.factor, self.combiner = descent, factor, combiner
        self.block = block = descent.block.stmt
        self.facts = facts = descent.facts
        inliner = descent.inliner()
        self.bindings = {axis.var: inliner.expr(axis.value) for axis in block.axes}
        self.guards = [inliner.expr(condition) for condition in descent.guards]
        self.declared = variables(*(self.bindings[it.var] for it in block.axes if it.kind == "reduce"))
        indices = [inliner.expr(index) for target in combiner.targets for index in target.indices]
        self.indices = [substitute(index, self.bindings) for index in indices]
        self.placing = variables(*self.indices)
        self.counts = {loop.var: trip_count(descent.inlined(loop), facts) for loop in descent.loops}
        self.reducing = [loop for loop in descent.loops if loop is factor or self._reduces(loop)]
        self.starts = {loop.var: unwrapped(inliner.expr(loop.start), facts) for loop in self.reducing}
        self.others = {var: start for var, start in self.starts.items() if var is not factor.var}

    def _reduces(self, loop: For) -> bool:
        repeats = self.block.init is None and self.counts[loop.var].value != 1
        return loop.var not in self.placing and (loop.var in self.declared or repeats)

    # Legality

    def check(self, accesses: Accesses) -> None:
        block, descent = self.block, self.descent
        if self.factor.var in self.placing:
            target = self.combiner.targets[0]
            reason = note(f"it chooses which element of {target.buffer.name} is updated", target.span)
            raise self._refusal([reason], "factor a loop that is bound only to reduce axes")
        descent.copied(
            [*(assign(it, it) for it in self.combiner.targets), *(init_body(block) if block.init else ())]
        )
        bounds = [bound for loop in descent.loops for bound in descent.inliner().exprs(loop.exprs)]
        for expr in (*bounds, *self.guards, *self.indices, *self.bindings.values()):
            if not expr.exact:
                raise self._refusal([note("this depends on what memory holds", expr.span)])
        for bound in bounds:
            if not self.starts.keys().isdisjoint(variables(bound)):
                raise self._refusal([note("this bound moves with a loop of the reduction", bound.span)])
        if descent.loops[0].var in accesses.synchronized:
            raise self._refusal([note("this loop holds a barrier", descent.loops[0].span)])
        inside = descent.accesses(accesses)
        self._check_accumulators(accesses, inside)
        if block.init is not None:
            self._check_init(accesses, inside)

    def _check_accumulators(self, accesses: Accesses, inside: Sequence[Access]) -> None:
        """Only the block touches them, at one element, and each other loop moves on to other elements."""
        groups = by_storage(inside)
        for target in self.combiner.targets:
            group = groups[accesses.places[target.buffer].storage]
            store = next(
                it for it in group[::-1] if it.buffer is target.buffer and self.block in it.site.path
            )
            for access in group:
                is_own = self.block in access.site.path and access.buffer is target.buffer
                if not is_own or not access.definite or access.indices != store.indices:
                    verb = "writes" if access.writes else "reads"
                    reason = f"this {verb} {access.buffer.name} while the reduction is under way"
                    raise self._refusal([note(reason, access.node.span)])
            for loop in self.descent.loops:
                if loop.var not in self.starts and (found := carried_by(accesses, loop, [store])):
                    hint = f"move loop {loop.var.name} outside loop {self.factor.var.name}"
                    raise self._refusal(found.notes(self.descent.loops), hint)

    def _check_init(self, accesses: Accesses, inside: Sequence[Access]) -> None:
        """It runs only before the first term, and shares no other memory with what it will come after."""
        init = self.block.init
        assert init is not None
        when = self.facts.assume(substitute(init_condition(self.block), self.bindings))
        for condition in self.guards:
            when = when.assume(condition)
        pinned = first_iteration(self.descent)
        for loop in self.reducing:
            ahead = binary("<=" if loop.step > 0 else ">=", loop.var, self.starts[loop.var])
            if pinned.get(loop.var) is not loop.start and not proves(when, when.formula(ahead)):
                reason = f"the init may run after the first iteration of loop {loop.var.name}"
                raise self._refusal([note(reason, init.span)])
        accumulators = {accesses.places[target.buffer].storage for target in self.combiner.targets}
        copied = set(self.descent.copied(init_body(self.block)))
        for storage, group in by_storage(inside).items():
            moved = [it for it in group if it.site.stmt in copied and storage not in accumulators]
            for access in moved:
                for other in group:
                    if (access.writes or other.writes) and init not in other.site.path:
                        use = note(f"the init uses {storage.name}", access.node.span)
                        raise self._refusal([use, note("and so does this", other.node.span)])

    def _refusal(self, notes: Iterable[Diagnostic], hint: str | None = None) -> TircError:
        message = f"block {self.block.name} cannot be factored over loop {self.factor.var.name}"
        return TircError(message, notes=notes, hint=hint)

    # The edit

    def apply(self, sch: Schedule, factor_axis: int) -> BlockRef:
        block, descent, combiner = self.block, self.descent, self.combiner
        group = self._axis(self.factor)
        kept = [it for it in block.axes if it.kind != "reduce" and not self._moves(self.bindings[it.var])]
        settled = Rewriter(self._dissolved(kept, self.starts))
        targets = [Load(it.buffer, settled.exprs(it.indices), None, it.span) for it in combiner.targets]
        identities = combiner.identities
        prologue: list[Stmt] = []
        if isinstance(combiner, Selection) and combiner.is_ordered:
            like = targets[0]
            positions = Buffer(f"{block.name}_position", INT64, like.buffer.shape, like.buffer.scope)
            targets.append(Load(positions, like.indices, None, like.span))
            identities.append(integer(-1, INT64))
            prologue.append(assign(targets[-1], identities[-1]))
        partials = [_partial(target, group, factor_axis) for target in targets]
        starts = tuple(map(assign, partials, identities))
        template = replace(block, axes=(group, *kept), where=None, reads=None, writes=None)

        # If a guard may skip a group's first term but not the rest, no init can start that group.
        plain = self._starts_each_group()
        guards = [*(runs(loop) for loop in self.reducing if loop is not self.factor)]
        guards += [condition for condition in self.guards if plain or not self._moves(condition)]
        filler = copy_of(replace(template, name=f"{block.name}_rf_init", body=starts))
        filling = [] if plain else [descent.nest(filler, guards, self.others, "_init")]

        factored = self._factored(template, targets, partials, starts if plain else ())
        init = (*prologue, *self._own_init(kept, plain))
        body = combiner.merge(targets, partials)
        merger = replace(
            template,
            axes=(group._replace(kind="reduce"), *kept),
            body=(Init(init, block.span), *body) if init else body,
            reads=tuple(map(_element, partials)),
            writes=tuple(map(_element, targets)),
        )
        merging = descent.nest(merger, guards, self.others, None)

        # The merge keeps the loops' variables, so that what named those loops now names its own.
        sch.func = descent.block.replaced([factored])
        top = sch.block(BlockRef.of(factored)).path[descent.top.depth]
        merged = [loop.var for loop in descent.loops if loop.var not in self.others]
        renamed = _Renamer(merged).parts(top.stmt)
        sch.func = top.replaced([*filling, renamed, merging])
        new = [*(it.buffer for it in partials), *(it.buffer for it in targets[len(combiner.targets) :])]
        first = sch.block(BlockRef.of(filler if filling else factored)).path[descent.top.depth]
        sch.func = allocate(first, new)
        return BlockRef.of(factored)

    def _moves(self, expr: Expr) -> bool:
        return not self.starts.keys().isdisjoint(variables(expr))

    def _starts_each_group(self) -> bool:
        """Whether a term that runs implies that the first of its group does, and the first of all."""
        facts = self.facts
        for condition in self.guards:
            facts = facts.assume(condition)
        return all(
            proves(facts, facts.formula(substitute(condition, first)))
            for condition in filter(self._moves, self.guards)
            for first in (self.others, self.starts)
        )

    def _axis(self, loop: For) -> Axis:
        """A spatial axis that counts the iterations of `loop`."""
        dtype, around = loop.var.dtype, self.facts.scope - self.facts.sizes
        most = self.facts.greatest(self.counts[loop.var], around)
        top = self.descent.top
        extent = to_expr(top.path[0].facts.extreme("max", most, ZERO), top.facts, dtype)
        if top.facts.may_divide_by_zero(extent):  # room is made in front of loops that may never get there
            extent = with_total_divisions(extent)
        value: Expr = loop.var
        if int_value(loop.start) != 0 or loop.step != 1:
            value = simplify_index(binary("//", binary("-", loop.var, loop.start), loop.step), self.facts)
        return Axis(
            Var(f"v{loop.var.name}", dtype, loop.var.span), "spatial", integer(0, dtype), extent, value
        )

    def _dissolved(self, kept: Sequence[Axis], loops: Mapping[Var, Expr]) -> dict[Var, Expr]:
        """The values of the axes that are not `kept`, given those of the reducing `loops`."""
        gone = [axis.var for axis in self.block.axes if axis not in kept]
        bindings = stand_ins({var: self.bindings[var] for var in gone}, self.block.body, self.facts)
        values = {var: cast(substitute(binding, loops), var.dtype) for var, binding in bindings.items()}
        return self.descent.inliner({**loops, **values}).values

    def _factored(
        self, template: Block, targets: Sequence[Load], partials: Sequence[Load], starts: Body
    ) -> Block:
        """The block that computes the partial results, to stand where the old one did."""
        block, combiner = self.block, self.combiner
        group, *kept = template.axes
        is_ordered = isinstance(combiner, Selection) and combiner.is_ordered
        for axis in filter(self._survives, block.axes):
            if not (is_ordered and self._moves(self.bindings[axis.var])):  # a position counts by loops
                kept.append(axis)
        loops = {loop.var: loop for loop in self.reducing}
        covered = variables(*(self.bindings[it.var] for it in kept))
        axes = {self.factor.var: group} | {
            var: self._axis(loops[var])._replace(kind="reduce") for var in self.others if var not in covered
        }
        # As in TVM, an axis gives way to those of its loops. compute_at makes its loops in this order.
        listed = [group]
        for axis in block.axes:
            parts = [axes[var] for var in variables(self.bindings[axis.var]) if var in axes]
            listed += [axis] if axis in kept else parts
        listed = list({axis.var: axis for axis in (*listed, *axes.values())}.values())
        reduces = any(axis.kind == "reduce" for axis in listed)
        body = tuple(stmt for stmt in block.body if not isinstance(stmt, Init))
        if isinstance(combiner, Selection) and combiner.is_ordered:
            outermost, *inner = loops
            position = cast(axes[outermost].var, INT64)
            for var in inner:
                position = binary("+", binary("*", position, axes[var].stop), axes[var].var)
            takes = combiner.takes(targets[combiner.best])
            body = (assign(targets[-1], Select(takes, position, targets[-1], "Select")), *body)
        if starts and not reduces and isinstance(combiner, Updates) and combiner.terms is not None:
            body = tuple(map(assign, targets, combiner.terms))
        elif starts:
            body = (Init(starts, block.span), *body) if reduces else (*starts, *body)
        places = {old.buffer: (new.buffer, new.indices) for old, new in zip(targets, partials, strict=True)}
        body = Relocator(lambda buffer, indices: places.get(buffer, (buffer, indices))).body(body)
        values = {var: plus(self.starts[var], times(axis.var, loops[var].step)) for var, axis in axes.items()}
        body = Rewriter(self._dissolved(kept, values)).body(body)
        new = replace(template, name=f"{block.name}_rf", axes=tuple(listed), body=body)
        return refreshed(copy_of(replace(new, where=block.where)), self.descent.block.facts)

    def _survives(self, axis: Axis) -> bool:
        """Whether `axis` reduces over loops of its own, and is at its start just when they are at theirs."""
        binding, facts = self.bindings[axis.var], self.facts
        own = variables(binding).keys()
        elsewhere = variables(*(value for var, value in self.bindings.items() if var is not axis.var))
        if axis.kind != "reduce" or not own <= self.others.keys() - elsewhere.keys():
            return False
        if not self.bindings.keys().isdisjoint(variables(axis.start, axis.stop)):
            return False
        at_start = facts.assume(binary("==", binding, axis.start))
        return facts.index(substitute(binding, self.others)) == facts.index(axis.start) and all(
            proves(at_start, at_start.formula(binary("==", var, self.others[var]))) for var in own
        )

    def _own_init(self, kept: Sequence[Axis], plain: bool) -> Body:
        """The block's init for the merge, under whatever else decided whether it ran."""
        if self.block.init is None:
            return ()
        conditions = [] if plain else list(filter(self._moves, self.guards))
        conditions += chain(substitute(init_condition(self.block), self.bindings), "and")
        firsts = [simplify_value(substitute(condition, self.starts), self.facts) for condition in conditions]
        body = clone(init_body(self.block), self._dissolved(kept, self.starts))
        return body if (when := guard(firsts, self.facts)) is None else (If(when, body, (), self.block.span),)


def _element(load: Load) -> Region:
    return Region(load.buffer, tuple(map(Range, load.indices)))


def _partial(target: Load, group: Axis, factor_axis: int) -> Load:
    old, at = target.buffer, factor_axis % (len(target.indices) + 1)
    shape = (*old.shape[:at], group.stop, *old.shape[at:])
    buffer = Buffer(f"{old.name}_rf", old.dtype, shape, old.scope, span=old.span)
    return Load(buffer, (*target.indices[:at], group.var, *target.indices[at:]), None, target.span)


class _Renamer(Rewriter):
    """Gives some loops variables of their own."""

    def __init__(self, chosen: Iterable[Var]) -> None:
        self.fresh = {var: var.fresh() for var in chosen}
        super().__init__(self.fresh)

    def bind(self, var: Var) -> Var:
        return self.fresh.get(var, var)
