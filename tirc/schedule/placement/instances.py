"""A block apart from its loops: which values its axes take, and how its instances depend on each other.

An axis is *free* if instances that differ in it never touch an element that either writes. Instances
that agree in every free axis form a *slice*, such as one sum of a matrix product. Slices may run in
any order, and under any loops, as long as each runs whole and in its own order.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from functools import cached_property

from tirc.analysis.access import Access, Accesses
from tirc.analysis.dependence import by_storage, describe_iteration, describe_sizes, runs_first
from tirc.analysis.footprint import Comb, Digit, footprint, is_plain
from tirc.analysis.image import image
from tirc.analysis.pairs import Touch, align, ascending, precedes, separates
from tirc.analysis.privacy import carried_value
from tirc.analysis.reduction import update_at
from tirc.analysis.scope import facts_inside
from tirc.arith import ONE, ZERO, Facts, Formula, Linear, Test, to_condition, to_expr
from tirc.arith.algebra import evaluate
from tirc.arith.linear import conjuncts, forms_in, junction, opposite
from tirc.arith.sets import System
from tirc.errors import Diagnostic, TircError, note
from tirc.ir import INT32, Assert, Block, Body, Buffer, Call, Callee, Expr, For, Module, PrimFunc, Stmt, Var
from tirc.ir.build import int_value, integer
from tirc.ir.walk import buffers_used, declared, expressions, is_effect, statements
from tirc.schedule.iteration import nest
from tirc.schedule.order import runs_once
from tirc.schedule.state import BlockRef, Schedule
from tirc.schedule.tree import Cursor, only

#: A loop whose extent would vary gets a constant one, and a guard, if that is shorter than this.
_SHORT = 4096


def trial(func: PrimFunc, like: Schedule | None = None) -> Schedule:
    """A schedule of its own for `func`, in which to look things up."""
    return Schedule(Module((func,)), func.name, like=like)


def inside(block: Block, access: Access) -> bool:
    return any(isinstance(it, Block) and it.identity is block.identity for it in access.site.path)


def acts(expr: Expr) -> bool:
    """Whether this node is a call that may do more than give a value that its operands decide."""
    is_pure = isinstance(expr, Call) and expr.callee is Callee.PURE_EXTERN
    return is_effect(expr) and not (is_pure and all(it.dtype.kind != "handle" for it in expr.args))


def stranded(
    used: Container[Var | Buffer], cursor: Cursor[Block], depth: int, passed: Body = ()
) -> list[Diagnostic]:
    """Notes on the `used` names that are declared between `depth` and `cursor`, or in `passed`."""
    way = cursor.path[depth:]
    earlier = (stmt for it in way[1:] for stmt in it.siblings[: it.position])
    return [
        note(f"{name.name} is declared here", stmt.span)
        for stmt in (*passed, *(it.stmt for it in way[:-1]), *earlier)
        for name in declared(stmt)
        if name in used
    ]


class Instances:
    """The instances of a block during one execution of `top`, a statement around it."""

    def __init__(self, cursor: Cursor[Block], top: Cursor[Stmt], sch: Schedule | None = None) -> None:
        self.block, self.top, self.outer = cursor.stmt, top, top.facts
        self._cursor, self._sch = cursor, sch
        self.loops = [it.stmt for it in only(For, cursor.path[top.depth :])]
        facts = facts_inside(cursor.facts, self.block).forget_memory()
        self.values = Touch(facts, tuple(facts.index(axis.var) for axis in self.block.axes))
        #: Whether loops and guards alone say which instances there are.
        self.is_known = facts.doubts == self.outer.doubts and all(
            is_plain(it) and all(facts.domains[var].full for var in it.vars - self.outer.scope)
            for it in self.values.indices
        )

    @cached_property
    def hull(self) -> list[Comb]:
        """For each axis, a comb that holds its values."""
        facts, values = self.values
        return [footprint([(facts, value)], self.outer, self.outer.scope) for value in values]

    def includes(self, point: Touch) -> Formula:
        """That the axes have the values `point` in some instance."""
        if not self.is_known or (formula := image(self.values, point, self.outer.scope)) is None:
            raise TircError(
                f"tirc cannot tell for which values of its axes block {self.block.name} runs",
                notes=[note("its loops, guards or axes depend on data, or are not affine", self.block.span)],
            )
        return formula

    # The block under one loop for each axis

    @cached_property
    def variables(self) -> list[Var]:
        """What stands for each axis in the `accesses`."""
        return [axis.var.fresh() for axis in self.block.axes]

    @cached_property
    def facts(self) -> Facts:
        """Those inside a loop for each of the `variables`, from the first to the last of its hull."""
        facts = self.outer
        for var, comb in zip(self.variables, self.hull, strict=True):
            facts = facts.declare(var, comb.base, comb.last)
        return facts

    @cached_property
    def guard(self) -> Formula:
        """That the `variables` are those of an instance."""
        return self.includes(Touch(self.facts, tuple(map(Linear.of, self.variables))))

    @cached_property
    def membership(self) -> Expr:
        """The same, for `variables` that may lie outside the hull."""
        anywhere = self.outer
        for var in self.variables:
            anywhere = anywhere.declare(var, Linear(-(2**62)), Linear(2**62))
        return to_condition(self.includes(Touch(anywhere, tuple(map(Linear.of, self.variables)))), anywhere)

    @cached_property
    def _again(self) -> tuple[For, Accesses]:
        """A loop that runs all instances twice, in the order of the axes, and its function's accesses."""
        if notes := stranded({*buffers_used((self.block,))}, self._cursor, self.top.depth):
            raise TircError(
                f"block {self.block.name} cannot leave the loops that declare its buffer", notes=notes
            )
        loops = [
            For(
                var,
                to_expr(comb.base, self.outer, var.dtype),
                to_expr(comb.last + 1, self.outer, var.dtype),
                (),
            )
            for var, comb in zip(self.variables, self.hull, strict=True)
        ]
        once = self._bound([Linear.of(var) for var in self.variables], self.guard, self.facts, loops)
        twice = For(Var("again", INT32), integer(0), integer(2), (once,))
        sch = trial(self.top.replaced((twice,)), self._sch)
        return twice, sch.accesses(sch.block(BlockRef.of(self.block)))

    @cached_property
    def accesses(self) -> list[Access]:
        """The block's accesses to memory from outside it."""
        twice, accesses = self._again
        return [
            access
            for access in accesses.inside(twice)
            if not any(it.var is twice.var for it in accesses.owners(access.storage))
        ]

    @cached_property
    def _written(self) -> list[list[Access]]:
        return [group for group in by_storage(self.accesses).values() if any(it.writes for it in group)]

    @cached_property
    def free(self) -> list[bool]:
        pairs = []
        for group in self._written:
            touches = align(group)
            writes = {(id(t.facts), t.indices): t for t, it in zip(touches, group, strict=True) if it.writes}
            pairs += [(write, other) for write in writes.values() for other in touches]
        return [
            not comb.digits or all(separates(a, b, var, self.outer.scope) for a, b in pairs)
            for var, comb in zip(self.variables, self.hull, strict=True)
        ]

    @cached_property
    def unrepeatable(self) -> Diagnostic | None:
        """Why it matters how often a slice runs; None if it does not."""
        for node in (*expressions(self.block.body), *statements(self.block.body)):
            if isinstance(node, Assert) or (isinstance(node, Expr) and acts(node)):
                return note("this does more than compute a value", node.span)
        twice, accesses = self._again
        for group in self._written:
            if not all(it.writes or any(self._resets(write, it) for write in group) for it in group):
                depth = len(accesses.loop_sites[twice.var].loops)
                if (found := carried_value(accesses, twice, group, depth)) is not None:
                    name = found.second.buffer.name
                    return note(f"this reads what {name} held before the block ran", found.second.node.span)
        return None

    def commutes(self, *, strict_float: bool) -> bool:
        """Whether the instances of a slice, after the one that runs the init, may run in any order."""
        init = self.block.init
        axes = zip(self.block.axes, self.hull, self.free, strict=True)
        is_declared = all(
            axis.kind == "reduce" and comb.base == self.outer.index(axis.start)
            if not is_free
            else axis.kind != "reduce" or not comb.digits
            for axis, comb, is_free in axes
        )
        if init is not None and not is_declared:
            return False
        for group in self._written:
            updates = [update_at(it) for it in group if init not in it.site.path]
            if len({it and it.op for it in updates}) != 1 or not all(
                it and (it.is_exact or (is_declared and not strict_float)) for it in updates
            ):
                return False
        return True

    def _resets(self, write: Access, read: Access) -> bool:
        """Whether each slice plainly starts with `write` to the element that `read` takes."""
        if not (write.writes and write.site.path[-1] is self.block.init and runs_first(write, read)):
            return False
        axes = zip(self.block.axes, self.variables, self.hull, strict=True)
        reduced = [(axis, var, comb) for axis, var, comb in axes if axis.kind == "reduce"]
        variables = {var for _, var, _ in reduced}
        facts = read.site.facts
        return (
            (write.place, write.indices, write.guards) == (read.place, read.indices, ())
            and all(is_plain(index) and variables.isdisjoint(index.vars) for index in read.indices)
            and all(comb.base == facts.index(axis.start) for axis, _, comb in reduced)
            and all(variables.isdisjoint(form.vars) for form in forms_in(self.guard))
        )

    # Other loops

    def nest(
        self, combs: Sequence[Comb], facts: Facts, wanted: Callable[[Touch], Formula], *, keep_units: bool
    ) -> Stmt:
        """The instances within `combs` that are `wanted`, under a loop for each axis, where `facts` hold."""
        fitted = [self._fitted(comb, whole, facts) for comb, whole in zip(combs, self.hull, strict=True)]
        shapes = [shape for shape, _ in fitted]
        for is_final in (False, True):
            inner, values, counters = facts, [], []
            loops: list[For] = []
            for axis, comb in zip(self.block.axes, shapes, strict=True):
                counters.append(ZERO)
                if keep_units or comb.digits:
                    var = Var(f"ax{len(loops)}", axis.var.dtype, axis.var.span)
                    stop = to_expr(comb.count, inner, var.dtype)
                    loops.append(For(var, integer(0, var.dtype), stop, (), span=self.block.span))
                    inner, counters[-1] = inner.declare(var, ZERO, comb.count - 1), Linear.of(var)
                values.append(comb.at(counters[-1], inner))
            plain = [value if it.digits else it.base for value, it in zip(values, shapes, strict=True)]
            point = Touch(inner, tuple(plain))
            ends = [
                Test(end - value) for (_, end), value in zip(fitted, plain, strict=True) if end is not None
            ]
            guard = _pruned(junction("and", [wanted(point), self.includes(point), *ends]), inner)
            guarded = inner.given(guard)
            tighter = [
                _clipped(comb, counter, guarded) for comb, counter in zip(shapes, counters, strict=True)
            ]
            if is_final or tighter == shapes:
                break
            shapes = tighter
        return self._bound(values, guard, inner, loops)

    def _fitted(self, comb: Comb, whole: Comb, facts: Facts) -> tuple[Comb, Linear | None]:
        """`comb` or the `whole`, whichever is smaller. If its count is rounded up, also its true end."""
        count = comb.count
        if comb.digits and facts.nonnegative(count - whole.count):
            return whole, None
        most = whole.count.value or _SHORT
        if count.vars <= facts.sizes or facts.upper(count) >= most:
            return comb, None
        stride, extent = comb.digits[-1]
        top = Digit(stride, Linear(max(facts.upper(extent), 1)))
        return Comb(comb.base, comb.digits[:-1] if top.extent == ONE else (*comb.digits[:-1], top)), comb.last

    def _bound(self, values: Sequence[Linear], guard: Formula, facts: Facts, loops: Sequence[For]) -> Stmt:
        pairs = zip(self.block.axes, values, strict=True)
        axes = tuple(axis._replace(value=to_expr(value, facts, axis.var.dtype)) for axis, value in pairs)
        where = None if guard is True else to_condition(guard, facts)
        return nest(loops, (replace(self.block, axes=axes, where=where),))

    # Comparing two placements of the block

    def missing_from(self, new: Instances) -> list[Diagnostic]:
        """Notes on an instance that `new` may lack; none if it is proved to have them all."""
        formula = image(new.values, self.values, self.outer.scope & new.outer.scope) if new.is_known else None
        if formula is None:
            return [note("tirc cannot tell whether every instance of it would run", self.block.span)]
        if formula is True:
            return []
        system = System()
        instance = system.instance(self.values.facts)
        system.require(instance.condition(opposite(formula)))
        if system.is_empty():
            return []
        point = system.first_point() if system.exact else None
        which = "an instance may" if point is None else f"{self._describe(instance.values(point))} would"
        return [note(f"{which} no longer run", self.block.span)]

    def repeats(self) -> list[Diagnostic]:
        """Notes on an instance that may run twice; none if each is proved to run once."""
        if self._plainly_rising([True] * len(self.hull)):
            return []
        return self._pair(lambda pairs: [f"{a} = {b}" for a, b in pairs], "both run {0}")

    def disorder(self, free: Sequence[bool]) -> list[Diagnostic]:
        """Notes on two instances of a slice that may not run in the order of their axes, once each."""
        if self._plainly_rising(free):
            return []

        def not_rising(pairs: list[tuple[str, str]]) -> list[str]:
            carrying = [(b, a) for (a, b), is_free in zip(pairs, free, strict=True) if not is_free]
            falls = ascending(carrying, tie=True)
            return [falls, *(f"{a} = {b}" for (a, b), is_free in zip(pairs, free, strict=True) if is_free)]

        return self._pair(not_rising, "run {0} and then {1}")

    def starts_late(self, free: Sequence[bool]) -> list[Diagnostic]:
        """Notes on an instance that may run before the init of its slice."""

        def before_init(pairs: list[tuple[str, str]]) -> list[str]:
            axes = zip(self.block.axes, pairs, free, strict=True)
            return [
                f"{b} = {a if is_free else int_value(axis.start)}"
                for axis, (a, b), is_free in axes
                if is_free or int_value(axis.start) is not None
            ]

        return self._pair(before_init, "run {0} and then {1}")

    def _plainly_rising(self, free: Sequence[bool]) -> bool:
        """Whether each loop either leads to other slices, or only further into the same ones."""
        facts, values = self.values
        slices = Touch(facts, tuple(value for value, is_free in zip(values, free, strict=True) if is_free))
        rank = ZERO
        for axis, value, is_free in zip(self.block.axes, values, free, strict=True):
            if not is_free:
                start = facts.index(axis.start)
                extent = facts.index(axis.stop) - start
                if not facts.within(value - start, extent):
                    return False
                rank = facts.recombine(rank * extent + value - start)
        outside = set(self.outer.scope)
        for depth, loop in enumerate(self.loops):
            if not (runs_once(loop, facts) or separates(slices, slices, loop.var, outside)):
                later = [it.var for it in self.loops[depth + 1 :]]
                if (slope := rank.slope(loop.var)) is None or not slope.vars.isdisjoint(later):
                    return False
                inner = rank.split_vars(later)[0]
                spread = facts.greatest(inner, later) - facts.least(inner, later)
                if loop.var in spread.vars or not facts.nonnegative(slope * loop.step - spread - 1):
                    return False
            outside.add(loop.var)
        return True

    def _pair(self, related: Callable[[list[tuple[str, str]]], list[str]], what: str) -> list[Diagnostic]:
        """Notes on an instance and a later one whose axes are `related`, unless there is none."""
        facts, values = self.values
        system = System(self.outer.scope)
        first, second = system.instance(facts), system.instance(facts)
        system.require(precedes(first, second, [(it.var, it.step) for it in self.loops], tie=False))
        for constraint in related([(first.form(it), second.form(it)) for it in values]):
            system.require(constraint)
        if system.is_empty():
            return []
        if not system.exact or (point := system.first_point()) is None:
            return [
                note(f"two iterations may {what.format('one instance', 'an earlier one')}", self.block.span)
            ]
        both = [instance.values(point) for instance in (first, second)]
        before, after = (describe_iteration(it, self.loops) for it in both)
        return [
            note(
                f"iterations {before} and {after} {what.format(*map(self._describe, both))}", self.block.span
            )
        ]

    def _describe(self, iteration: dict[Var, int]) -> str:
        pairs = zip(self.block.axes, self.values.indices, strict=True)
        axes = ", ".join(f"{axis.var.name}={evaluate(value, iteration)}" for axis, value in pairs)
        sizes = describe_sizes(self.outer, iteration)
        return f"the instance {axes or 'of the block'}" + (f" ({sizes})" if sizes else "")


def _pruned(guard: Formula, facts: Facts) -> Formula:
    """`guard` without the parts that follow from the others. Earlier parts go first."""
    parts = list(conjuncts(facts.reduce(guard)))
    for part in list(parts):
        others = [it for it in parts if it is not part]
        if others and facts.given(junction("and", others)).reduce(part) is True:
            parts = others
    return junction("and", parts)


def _clipped(comb: Comb, counter: Linear, guarded: Facts) -> Comb:
    """`comb` without the numbers at its ends for which the guards never hold."""
    if len(comb.digits) != 1:
        return comb
    (stride, extent), (low, high) = comb.digits[0], guarded.bounds(counter)
    if low > high or (extent.terms and not low):
        return comb
    extent = (extent if extent.terms else Linear(high + 1)) - low
    return Comb(comb.base + low * stride, () if extent == ONE else (Digit(stride, extent),))
