"""The way from a loop down to a block, and copies of it around another block.

Steps that split a block in two put one half in a nest of its own, which has the loops and the
guards of the way down and none of the other statements on it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tirc.analysis.access import Access, Accesses
from tirc.analysis.scope import may_jump, runs
from tirc.analysis.signature import refreshed
from tirc.arith import Facts
from tirc.arith.simplify import simplify_index
from tirc.arith.unparse import to_expr, unwrapped
from tirc.errors import TircError, note
from tirc.ir import (
    Attr,
    Block,
    Expr,
    For,
    If,
    Jump,
    Let,
    Stmt,
    Var,
)
from tirc.ir.build import binary, chain, negate
from tirc.ir.rewrite import Rewriter, clone
from tirc.ir.walk import declared, has_effects, names_of, statements, variables
from tirc.schedule.grids import guard
from tirc.schedule.iteration import is_portable, within
from tirc.schedule.tree import Cursor, only


class Descent:
    """From `top`, a loop around `block` or the block itself, down to the block."""

    def __init__(self, top: Cursor[Stmt], block: Cursor[Block]) -> None:
        self.top, self.block = top, block
        self.path = block.path[top.depth :]
        self.loops = [cursor.stmt for cursor in only(For, self.path)]
        #: The conditions under which the block runs, outermost first.
        self.guards: list[Expr] = []
        #: What is declared on the way, apart from loop variables.
        self.declarations: list[Stmt] = []
        for outer, inner in pairwise(self.path):
            if isinstance(outer.stmt, If):
                condition = outer.stmt.condition
                self.guards += chain(negate(condition) if inner.branch else condition, "and")
            elif not isinstance(outer.stmt, For | Attr):
                raise self._refusal("it lies in a statement that is neither a loop nor an if", outer.stmt)
            elif self.guards and not all(map(is_portable, outer.stmt.exprs)):
                reason = "a condition guards a loop whose bounds come from memory, or may divide by zero"
                raise self._refusal(reason, outer.stmt)
            self.declarations += [it for it in inner.siblings[: inner.position] if _declares(it)]
        self.guards += [] if block.stmt.where is None else chain(block.stmt.where, "and")
        if may_jump((top.stmt,)) or any(may_jump(loop.body) for loop in self.loops):
            jump = next(stmt for stmt in statements((top.stmt,)) if isinstance(stmt, Jump))
            raise self._refusal(f"a {jump.kind} may cut its loops short", jump)

    @staticmethod
    def between(loop: Cursor[For], block: Cursor[Block]) -> Descent:
        if not any(it.stmt is loop.stmt for it in block.loops):
            names = ", ".join(it.stmt.var.name for it in block.loops)
            raise TircError(
                f"loop {loop.stmt.var.name} is not one of the loops of block {block.stmt.name}",
                notes=[note("the block is here", block.stmt.span)],
                hint=f"its loops are {names}" if names else None,
            )
        return Descent(loop, block)

    def _refusal(self, reason: str, stmt: Stmt) -> TircError:
        message = f"block {self.block.stmt.name} cannot be taken apart: {reason}"
        return TircError(message, notes=[note("that is here", stmt.span)])

    @property
    def facts(self) -> Facts:
        """What is known inside all the loops, whatever the guards say."""
        return within(self.top.facts, map(self.inlined, self.loops))

    def inlined(self, loop: For, values: Mapping[Var, Expr] | None = None) -> For:
        """`loop` with the `inliner` applied to its bounds."""
        start, stop = self.inliner(values).exprs(loop.exprs)
        return replace(loop, start=start, stop=stop)

    def inliner(self, values: Mapping[Var, Expr] | None = None) -> Rewriter:
        """Puts in `values`, and the values of the lets on the way."""
        inliner = Rewriter(values)
        for stmt in self.declarations:
            if isinstance(stmt, Let):
                inliner.values[stmt.var] = inliner.expr(stmt.value)
        return inliner

    def accesses(self, accesses: Accesses) -> list[Access]:
        """Those that `top` makes."""
        return [it for it in accesses.all if self.top.stmt in it.site.way]

    def copied(self, inside: Iterable[Stmt]) -> list[Stmt]:
        """The statements whose own expressions are evaluated by a copy that has `inside` in its block."""
        headers = [cursor.stmt for cursor in self.path]
        used = [*headers, *statements(inside)]
        lets = needed(self.declarations, used)
        for stmt in lets:
            if not isinstance(stmt, Let):
                raise self._refusal(f"{declared(stmt)[-1].name} is declared inside its loops", stmt)
        for stmt in (*headers, *lets):
            if has_effects(*stmt.exprs):
                raise self._refusal("a call would run twice", stmt)
        return [*used, *lets]

    def nest(
        self, block: Block, guards: Iterable[Expr], pinned: Mapping[Var, Expr], suffix: str | None = ""
    ) -> Stmt:
        """`block` under `guards`, inside the loops but for those whose variable is `pinned` to one value.

        The loops get variables of their own, named with `suffix`, or with None keep the ones they have.
        """
        values: dict[Var, Expr] = {}
        loops: list[For] = []
        # Bounds that may fail are evaluated only if the pinned loops around them get to their values.
        reached: list[Expr] = []
        shields: dict[Var, Expr | None] = {}
        for cursor in only(For, self.path):
            loop, var = cursor.stmt, cursor.stmt.var
            if var in pinned:
                values[var] = self.inliner(values).expr(unwrapped(pinned[var], cursor.facts))
                reached += self.inliner(values).exprs(reaches(loop, pinned[var]))
                continue
            values[var] = new = var if suffix is None else Var(var.name + suffix, var.dtype, var.span)
            loops.append(self.inlined(replace(self._unguarded(loop, pinned), var=new), values))
            outside = within(self.top.facts, loops[:-1])
            if reached and any(not it.exact or outside.may_divide_by_zero(it) for it in loops[-1].exprs):
                shields[new], reached = guard(reached, outside), []
        facts, rewriter = within(self.top.facts, loops), self.inliner(values)

        def moved(expr: Expr) -> Expr:
            new = rewriter.expr(expr)
            return new if pinned.keys().isdisjoint(variables(expr)) else simplify_index(new, facts)

        axes = tuple(axis._replace(value=moved(axis.value)) for axis in block.axes)
        [rewritten] = rewriter.stmt(block)
        assert isinstance(rewritten, Block)
        axes = tuple(axis._replace(value=it.value) for axis, it in zip(rewritten.axes, axes, strict=True))
        where = guard(map(moved, guards), facts)
        result: Stmt = refreshed(replace(rewritten, axes=axes, where=where), facts)
        for loop in loops[::-1]:
            result = replace(loop, body=(result,))
            if (shield := shields.get(loop.var)) is not None:
                result = If(shield, (result,), (), loop.span)
        return result

    def _unguarded(self, loop: For, pinned: Mapping[Var, Expr]) -> For:
        """`loop` with bounds that do not count on a `pinned` loop to keep a divisor from being zero."""
        if not pinned or all(map(is_portable, loop.exprs)) or not all(it.exact for it in loop.exprs):
            return loop
        forms = map(self.facts.index, self.inlined(loop).exprs)
        start, stop = (to_expr(form, self.top.facts, loop.var.dtype) for form in forms)
        return replace(loop, start=start, stop=stop)


def reaches(loop: For, value: Expr) -> tuple[Expr, ...]:
    """That `loop` gets to `value`, which is its start unless its step is 1."""
    if value == loop.start or loop.step != 1:
        return (runs(loop),)
    return binary("<=", loop.start, value), binary("<", value, loop.stop)


def copy_of(block: Block, values: Mapping[Var, Expr] | None = None) -> Block:
    """Another block like `block`, with `values` put in."""
    [copy] = clone((block,), values)
    assert isinstance(copy, Block)
    return copy


def _declares(stmt: Stmt) -> bool:
    return not stmt.bodies and bool(declared(stmt))


def needed(declarations: Sequence[Stmt], users: Iterable[Stmt]) -> list[Stmt]:
    """Those of `declarations` that the own expressions of `users` depend on."""
    wanted = {name for user in users for name in names_of(user)}
    found = []
    for stmt in declarations[::-1]:
        if not wanted.isdisjoint(declared(stmt)):
            wanted.update(names_of(stmt))
            found.append(stmt)
    return found[::-1]
