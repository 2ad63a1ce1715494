"""What the steps on loops share: perfect nests, guards, and new values for old variables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final

from tirc.analysis.access import first_barrier
from tirc.analysis.claims import ends_early
from tirc.analysis.scope import ScopedRewriter, facts_inside
from tirc.arith import Facts, Linear, to_expr
from tirc.arith.simplify import simplify_index, simplify_value, truth
from tirc.arith.unparse import unwrapped
from tirc.errors import TircError, note
from tirc.ir import Axis, Binary, Block, Body, BufferUse, Expr, For, If, Let, Stmt, Store, Var
from tirc.ir.build import all_of, cast, chain, int_value
from tirc.ir.expr import COMPARISONS, DIVISIONS
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import size, statements, subexprs
from tirc.schedule.tree import Cursor

MAX_FACTORS: Final = 64
#: Each round of fusing, splitting and reordering can double an index.
_MAX_INDEX: Final = 2_000


def refuse(verb: str, loop: For, reason: str, hint: str | None = None, at: Stmt | None = None) -> TircError:
    """The error "loop i cannot be `verb`", with a note that gives the `reason` at the loop, or `at`."""
    return TircError(
        f"loop {loop.var.name} cannot be {verb}", notes=[note(reason, (at or loop).span)], hint=hint
    )


def check_factors(factors: Sequence[int | None]) -> list[int]:
    """Refuses factors that cannot cut a loop. Returns those that are not None."""
    given = [factor for factor in factors if factor is not None]
    if not 1 <= len(factors) <= MAX_FACTORS:
        raise TircError(f"this step takes 1 to {MAX_FACTORS} factors, not {len(factors)}")
    if len(given) < len(factors) - 1:
        raise TircError("only one factor can be None")
    if min(given, default=1) < 1:
        raise TircError(f"a factor cannot be {min(given)}", hint="give 1 or more, or None for what is left")
    return given


def is_portable(expr: Expr) -> bool:
    """Whether `expr` can be evaluated anywhere in its variables' scope, any number of times."""
    return all(
        (node.exact or int_value(node) is not None)
        and not (isinstance(node, Binary) and node.op in DIVISIONS and not int_value(node.b))
        for node in subexprs(expr)
    )


def require_counted(verb: str, loop: For) -> None:
    """Refuses a loop whose iterations are not just those of its range, one after another."""
    if ends_early(loop):
        raise refuse(verb, loop, "an iteration may end it, with `break` or `return`")
    if loop.thread is not None:
        raise refuse(verb, loop, f"it is bound to {loop.thread}", "bind it after this step")


def require_no_barrier(verb: str, loop: For) -> None:
    if barrier := first_barrier(loop.body):
        raise refuse(verb, loop, "that would change what threads have done by this barrier", at=barrier)


def require_plain_bounds(verb: str, loop: For, bounds: Iterable[Expr], facts: Facts) -> None:
    for bound in bounds:
        if not bound.exact and int_value(bound) is None:
            raise refuse(verb, loop, f"its bound `{bound}` is not made of loop variables and sizes alone")
        if facts.may_divide_by_zero(bound):
            raise refuse(verb, loop, f"its bound `{bound}` may divide by zero")


def perfect_nest(verb: str, outer: Cursor[For], inner: Cursor[For]) -> tuple[list[For], Body]:
    """The loops from `outer` to `inner`, and a body for the last. Guards between them move into it."""
    path = inner.path[outer.depth :]
    first, last = outer.stmt.var.name, inner.stmt.var.name
    hint = "the loops must hold nothing but each other"
    loops, conditions = [], []
    for cursor in path:
        stmt = cursor.stmt
        if cursor is not path[0] and len(cursor.siblings) > 1:
            other = cursor.siblings[0 if cursor.position else 1]
            raise refuse(verb, outer.stmt, f"this is inside {first}, but outside {last}", hint, other)
        if isinstance(stmt, For):
            loops.append(stmt)
        elif isinstance(stmt, If) and not stmt.otherwise and is_portable(stmt.condition):
            conditions.append(stmt.condition)
        else:
            raise refuse(verb, outer.stmt, f"this stands between {first} and {last}", hint, stmt)
    return loops, guarded(inner.stmt.body, all_of(conditions))


def guarded(body: Body, condition: Expr) -> Body:
    """`body`, run only if `condition` holds, which it must not change. Blocks take it as a `T.where`."""
    if truth(condition) or not body:
        return body
    match body:
        case [If(own, _, ()) as only]:
            return (replace(only, condition=_both(condition, own)),)
    if not all(map(_takes_guard, body)):
        return (If(condition, body, (), body[0].span),)
    return tuple(
        replace(stmt, body=guarded(stmt.body, condition))
        if isinstance(stmt, For)
        else replace(stmt, where=_both(condition, stmt.where))
        for stmt in body
        if isinstance(stmt, For | Block)
    )


def _takes_guard(stmt: Stmt) -> bool:
    return isinstance(stmt, Block) or (isinstance(stmt, For) and all(map(is_portable, stmt.exprs)))


def _both(new: Expr, old: Expr | None) -> Expr:
    """The new guard comes last, as in TVM, unless the old one needs guarding itself."""
    parts = [] if old is None else list(chain(old, "and"))
    return all_of([*parts, new] if all(map(is_portable, parts)) else [new, *parts])


def nest(loops: Sequence[For], body: Body) -> Stmt:
    """`body` inside `loops`, outermost first."""
    for loop in loops[::-1]:
        body = (replace(loop, body=body),)
    return body[0]


def within(facts: Facts, loops: Iterable[For]) -> Facts:
    for loop in loops:
        facts = facts_inside(facts, loop)
    return facts


def stand_ins(values: Mapping[Var, Expr], body: Body, facts: Facts) -> dict[Var, Expr]:
    """`values`, fit to replace loop variables and axes in `body`: where it reads one, it wraps only once."""
    wrapping = [var for var, value in values.items() if value.exact and not facts.never_wraps_inside(value)]
    read = _read_as_values(body) if wrapping else set()
    return {**values, **{var: unwrapped(values[var], facts) for var in wrapping if var in read}}


def _read_as_values(body: Body) -> set[Var]:
    """The variables that `body` may use outside index positions."""
    found: set[Var] = set()
    stack: list[Expr] = []
    for stmt in statements(body):
        indices = stmt.indices if isinstance(stmt, Store) else ()
        if isinstance(stmt, Store | Let):
            stack.append(stmt.value)
        has_indices = isinstance(stmt, For | Block)
        stack += [it for it in stmt.exprs if not (it.exact and (has_indices or it in indices))]
    while stack:
        match node := stack.pop():
            case Var():
                found.add(node)
            case BufferUse():
                stack += [it for it in node.args if not it.exact]
            case _ if not (node.exact and isinstance(node, Binary) and node.op in COMPARISONS):
                stack += node.args
    return found


def rebound(body: Body, values: Mapping[Var, Linear], facts: Facts, units: Iterable[Var] | None) -> Body:
    """`body` with `values` for the variables of loops that are gone, and simplified where they went in.

    The variables `units` stay although they have one value, as do those of such loops in `body`.
    With None, none does.
    """
    exprs = {
        var: cast(to_expr(form, facts, var.dtype if var.dtype.is_index else None), var.dtype)
        for var, form in values.items()
    }
    exprs = stand_ins(exprs, body, facts)
    for var in units or ():
        facts = facts.keeping(var)
    return _Rebinder(facts, exprs, units is not None).body(body)


class _Rebinder(ScopedRewriter):
    expand = False

    def __init__(self, facts: Facts, values: Mapping[Var, Expr], keeps_units: bool) -> None:
        super().__init__(facts)
        self.values.update(values)
        self._keeps_units = keeps_units

    def inside(self, stmt: Stmt, branch: int) -> Body:
        body = stmt.bodies[branch]
        if isinstance(stmt, Block) and Rewriter(self.values, self.buffers).body(body) is body:
            return body
        facts = self.facts
        if isinstance(stmt, For) and self._keeps_units:
            self.facts = facts.keeping(stmt.var)
        body = super().inside(stmt, branch)
        self.facts = facts
        return body

    def expr(self, expr: Expr) -> Expr:
        if not expr.exact:
            return self.operands(expr)
        new = Rewriter(self.values).expr(expr)
        if new is expr:
            return expr
        new = simplify_value(new, self.facts)
        if size(new) > _MAX_INDEX >= size(expr):
            message = f"an index would have more than {_MAX_INDEX:,} terms, the most that a step may make"
            raise TircError(message, expr.span, hint="fuse and split these loops fewer times")
        return new

    def axis(self, axis: Axis) -> Axis:
        new = super().axis(axis)
        return new if new is axis else new._replace(value=simplify_index(new.value, self.facts))

    def header(self, stmt: Stmt) -> Stmt:
        new = super().header(stmt)
        if isinstance(new, Block) and new.where is not None and truth(new.where):
            return replace(new, where=None)
        return new
