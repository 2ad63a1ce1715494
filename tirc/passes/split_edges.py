"""Split the iterations in which guards matter from the steady state, in which they do not.

    for x in range(58):                         for x in range(1):
        P[x] = A[x - 1] if 1 <= x < 57 else 0       P[x] = ...
                                          ->    for x in range(1, 57):
                                                    P[x] = ...
                                                for x in range(57, 58):
                                                    P[x] = ...

`simplify` then removes each guard where it is decided. A loop that is not serial, or whose steady
state depends on the loops around it, stays whole and chooses between two versions of its body.
Only the steady state is split further, so code grows with the depth of a nest, not exponentially.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Final

from tirc.analysis.access import first_barrier, is_shared, is_thread
from tirc.analysis.claims import ends_early
from tirc.analysis.footprint import is_plain
from tirc.analysis.scope import ScopedRewriter, entry_facts, facts_after, facts_inside
from tirc.arith import Facts, Linear, Test, to_condition, to_expr
from tirc.arith.algebra import evaluate
from tirc.arith.linear import junction, tests_in
from tirc.ir import (
    MASKED_EDGES,
    Alloc,
    Binary,
    Block,
    Body,
    Const,
    Expr,
    For,
    If,
    LoopKind,
    PrimFunc,
    Select,
    Stmt,
    Var,
)
from tirc.ir.build import all_of, binary, cast, chain
from tirc.ir.rewrite import Replacer, clone, with_attr
from tirc.ir.walk import expressions, size, statements, subexprs
from tirc.passes.base import Context, Pass

#: Marks a function whose edges are apart, so that lowering it again does not split the edges in turn.
SPLIT: Final = "tirc.edges_split"
#: A loop with more expression nodes than this is not copied.
_MAX_NODES: Final = 4000
#: What a symbolic size is taken to be, in deciding which side of a guard is the usual one.
_TYPICAL_SIZE: Final = 1021
_SAMPLES: Final = 16


@dataclass(frozen=True)
class SplitEdges(Pass):
    """Split a loop's guarded edges from its steady state, and turn guards into loop bounds."""

    name = "split-edges"

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        self.require_no(func, Block, "blocks", "remove-blocks")
        if dict(func.attrs).get(SPLIT):
            return func
        facts = entry_facts(func)
        new = _Splitter(facts).func(_RowSplitter(facts).func(func))
        if new is func or len(list(statements(new.body))) <= len(list(statements(func.body))):
            return new
        return replace(new, attrs=with_attr(new.attrs, SPLIT, True))


def _may_copy(loop: For, path: tuple[Stmt, ...]) -> bool:
    if not (loop.start.exact and loop.stop.exact) or ends_early(loop):
        return False
    inside = list(statements((loop,)))
    if any(isinstance(it, For) and is_thread(it) for it in (*path, loop)) and (
        first_barrier((loop,)) or any(isinstance(it, Alloc) and is_shared(it.buffer) for it in inside)
    ):
        return False  # threads would meet at different copies
    return size(*(expr for stmt in inside for expr in stmt.exprs)) <= _MAX_NODES


def _is_masked(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and any(key == MASKED_EDGES for key, _ in stmt.attrs)


class _RowSplitter(ScopedRewriter):
    """Gives a vector loop over fused dimensions a version for when its lanes lie in one row.

    There `(u + lane) // n` is `u // n` and `(u + lane) % n` is `u % n + lane`, so lanes are contiguous.
    """

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        loop = self.parts(stmt)
        if not isinstance(loop, For) or loop.kind is not LoopKind.VECTORIZED or loop.step != 1:
            return (loop,)
        facts, inside = self.facts, facts_inside(self.facts, loop)
        start = facts.index(loop.start)
        if not (lanes := (facts.index(loop.stop) - start).value):
            return (loop,)
        simpler: dict[Expr, Expr] = {}
        conditions: dict[Expr, None] = {}
        for node in expressions(loop.body):
            match node:
                case Binary("//" | "%" as op, dividend, Const(row)) if node.exact and row >= 2 * lanes:
                    first = inside.index(dividend) - Linear.of(loop.var) + start
                    is_known = node.dtype.lanes == 1 and first.vars <= facts.scope and is_plain(first)
                    if is_known and all(map(inside.never_wraps_inside, (node, loop.start))):
                        base, lane = to_expr(first, facts, node.dtype), binary("-", loop.var, loop.start)
                        digit = binary(op, base, node.b)
                        simpler[node] = digit if op == "//" else binary("+", digit, cast(lane, node.dtype))
                        conditions[binary("<=", binary("%", base, node.b), int(row) - lanes)] = None
        if not simpler or not _may_copy(loop, self.path):
            return (loop,)
        return (If(all_of(conditions), clone(Replacer(simpler).body((loop,))), (loop,), loop.span),)


class _Tightener(ScopedRewriter):
    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        return (self.parts(_tighten(stmt, self.facts) if isinstance(stmt, For) else stmt),)


class _Splitter(ScopedRewriter):
    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        if not isinstance(stmt, For):
            return (self.parts(stmt),)
        if _is_masked(stmt):
            return _Tightener(self.facts).stmt(stmt)
        loop = _tighten(stmt, self.facts)
        steady = _steady_state(loop, self.facts)
        if not steady or loop.kind is LoopKind.UNROLLED or not _may_copy(loop, self.path):
            return (self.parts(loop),)
        allowed = {var for var in (*self.facts.sizes, loop.var) if var.exact}  # with others a bound wraps
        bounds = [form for form in steady if form.vars <= allowed and _slope(form, loop.var)]
        if loop.kind is not LoopKind.SERIAL or loop.step != 1 or not bounds:
            return (self._versioned(loop, steady),)
        facts = self.facts
        start, stop = facts.index(loop.start), facts.index(loop.stop)
        low, high = _narrowed(loop, bounds, facts)
        before, after = (start, facts.extreme("min", low, stop)), (facts.extreme("max", low, high), stop)
        middle = _between(loop, low, high, facts)
        return (
            *_Tightener(facts).body(clone((_between(loop, *before, facts),))),
            self._versioned(middle, [form for form in steady if form not in bounds]),
            *_Tightener(facts).body(clone((_between(loop, *after, facts),))),
        )

    def _versioned(self, loop: For, steady: list[Linear]) -> Stmt:
        """`loop` with a body for when each of `steady` is at least 0, if that saves an inner loop tests."""
        if not steady or not any(isinstance(stmt, For) for stmt in statements(loop.body)):
            return self.parts(loop)
        if all(isinstance(it, For) and it.kind is LoopKind.PARALLEL for it in (loop, *loop.body)):
            return self.parts(loop)  # threads share out the two as one
        inside = facts_inside(self.facts, loop)
        condition = to_condition(junction("and", map(Test, _strongest(steady, inside))), inside)
        fast = self.parts(replace(loop, body=(If(condition, loop.body, (), loop.span),)))
        (choice,) = fast.bodies[0]
        assert isinstance(fast, For) and isinstance(choice, If)
        return replace(fast, body=(replace(choice, otherwise=clone(loop.body)),))


def _strongest(forms: list[Linear], facts: Facts) -> list[Linear]:
    """`forms` without those that another, being at least 0, implies."""
    kept: list[Linear] = []
    for form in forms:
        if not any(facts.nonnegative(form - other) for other in kept):
            kept = [other for other in kept if not facts.nonnegative(other - form)] + [form]
    return kept


def _slope(form: Linear, var: Var) -> int | None:
    slope = form.slope(var)
    return None if slope is None else slope.value


def _narrowed(loop: For, forms: Iterable[Linear], facts: Facts) -> tuple[Linear, Linear]:
    """The start and stop of the iterations in which each of `forms`, linear in the loop, is at least 0."""
    low = facts.index(loop.start)
    high = stop = facts.index(loop.stop)
    for form in forms:
        edge = facts.threshold(form, loop.var)
        if facts.may_be_huge(edge):  # `min(k, n - 1) + 1` does not overflow, as `min(k + 1, n)` would
            edge = facts.extreme("min", edge - edge.constant, stop - edge.constant) + edge.constant
        if form.terms[loop.var] > 0:
            low = facts.extreme("max", low, edge)
        else:
            high = facts.extreme("min", high, edge)
    return low, high


def _between(loop: For, start: Linear, stop: Linear, facts: Facts) -> For:
    dtype = loop.var.dtype
    return replace(loop, start=to_expr(start, facts, dtype), stop=to_expr(stop, facts, dtype))


def _tighten(loop: For, facts: Facts) -> For:
    """Turns a guard around the whole body into bounds, unless the loop's kind needs a constant extent."""
    match loop.body:
        case (If(condition, then, ()),) if loop.step == 1 and loop.thread is None and condition.exact:
            inside = facts_inside(facts, loop)
        case _:
            return loop
    bounds, others = [], []
    for part in chain(condition, "and"):
        test = inside.formula(part)
        is_bound = isinstance(test, Test) and test.op == ">=" and test.form.vars <= inside.scope
        if isinstance(test, Test) and is_bound and _slope(test.form, loop.var) and is_plain(test.form):
            bounds.append(test.form)
        else:
            others.append(part)
    if not bounds or not (loop.start.exact and loop.stop.exact):
        return loop
    low, high = _narrowed(loop, bounds, facts)
    if loop.kind in (LoopKind.VECTORIZED, LoopKind.UNROLLED) and (high - low).terms:
        return loop
    return replace(
        _between(loop, low, high, facts), body=(If(all_of(others), then, (), loop.span),) if others else then
    )


def _steady_state(loop: For, facts: Facts) -> list[Linear]:
    """Forms that are at least 0 in most iterations of `loop`, and then decide guards inside it."""
    if not any(map(_conditions, statements(loop.body))):
        return []
    inside = facts_inside(facts, loop)
    sites = list(_weighed(loop.body, inside, 1))
    total = sum(weight for stmt, _, weight in sites if not stmt.bodies)
    hinted = (stmt for stmt, _, _ in sites if _is_masked(stmt))
    masked = {it.var for it in statements(hinted) if isinstance(it, For)}
    forms: dict[Linear, None] = {}
    guarded = 0
    for stmt, here, weight in sites:
        tests = [test for test in _guards(stmt, here) if loop.var in test.form.vars]
        tests = [test for test in tests if masked.isdisjoint(test.form.vars)]
        found = [form for test in tests for form in _deciding(test, here, inside)]
        forms |= dict.fromkeys(found)
        if found:
            guarded += sum(w for s, _, w in _weighed((stmt,), here, weight) if not s.bodies)
    if 2 * guarded < total or not forms:
        return []  # most of the work has no guard to lose
    low, high = _ends(inside, loop.var, typical := typical_point(inside))
    if high - low < 2:
        return []
    # Samples step by the golden ratio, so that they do not fall in with a fused loop's period.
    count = high - low + 1
    picks = {low + int(n * 0.618034 % 1 * count) for n in range(_SAMPLES)}
    picks = set(range(low, high + 1)) if count <= _SAMPLES else picks
    steady: list[Linear] = []
    holding = picks
    for form in forms:
        still = {at for at in holding if (evaluate(form + 1, typical | {loop.var: at}) or 0) > 0}
        if 2 * len(still) >= len(picks):
            steady, holding = [*steady, form], still
    return steady


def _weighed(body: Body, facts: Facts, weight: int) -> Iterator[tuple[Stmt, Facts, int]]:
    """Each statement with its facts, and about how often it runs."""
    for stmt in body:
        yield stmt, facts, weight
        for branch, inner in enumerate(stmt.bodies):
            inside, trips = facts_inside(facts, stmt, branch), 1
            if isinstance(stmt, For):
                low, high = _ends(inside, stmt.var, typical_point(inside))
                trips = max(high - low + 1, 1)
            yield from _weighed(inner, inside, weight * trips)
        facts = facts_after(facts, stmt)


def _conditions(stmt: Stmt) -> list[Expr]:
    """What `stmt` itself tests: in branches, in selects and in clamps."""
    conditions = [stmt.condition] if isinstance(stmt, If) else []
    for node in subexprs(*stmt.exprs):
        if isinstance(node, Select):
            conditions.append(node.condition)
        elif isinstance(node, Binary) and node.op in ("min", "max") and node.exact:
            conditions.append(Binary(">=", node.a, node.b))
    return conditions


def _guards(stmt: Stmt, facts: Facts) -> Iterator[Test]:
    """The undecided tests of indices that `stmt` makes."""
    for condition in dict.fromkeys(_conditions(stmt)):
        if condition.dtype.lanes == 1:
            yield from tests_in(facts.reduce(facts.formula(condition)))


def _deciding(test: Test, facts: Facts, outer: Facts) -> Iterator[Linear]:
    """Forms over `outer`'s variables, each of which settles `test` wherever it is at least 0."""
    if is_plain(test.form):
        for side in (test.form if test.op == ">=" else test.form - 1), -test.form - 1:
            worst = facts.least(side, facts.domains.keys() - outer.scope)
            if worst.terms and worst.vars <= outer.scope:
                yield worst


def typical_point(facts: Facts) -> dict[Var, int]:
    """Sizes that are fairly large, and each loop at its middle."""
    point: dict[Var, int] = {}
    for var, domain in facts.domains.items():
        if domain.full:
            low, high = _ends(facts, var, point)
            point[var] = min(max(_TYPICAL_SIZE, low), high) if var in facts.sizes else (low + high) // 2
    return point


def _ends(facts: Facts, var: Var, point: dict[Var, int]) -> tuple[int, int]:
    low, high = evaluate(facts.domains[var].low, point), evaluate(facts.domains[var].high, point)
    return (0, _TYPICAL_SIZE) if low is None or high is None else (low, high)
