"""Make blocks speak of their own axes, where an edit has left them with the variables of outer loops.

    vi = T.axis.spatial(64, io * 4 + ii)             vi = T.axis.spatial(64, io * 4 + ii)
    ... Tile[vi - io * 4] ...                 ->     ... Tile[vi % 4] ...

A loop that the axes do not determine gets an axis of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from tirc.analysis.footprint import is_plain
from tirc.analysis.scope import ScopedRewriter, entry_facts, facts_inside
from tirc.arith import Facts, Linear, to_expr
from tirc.arith.linear import Quotient, Remainder
from tirc.ir import Axis, Block, Expr, For, PrimFunc, Stmt, Var
from tirc.ir.rewrite import substitute
from tirc.ir.walk import statements, variables
from tirc.schedule.inverse import solve
from tirc.schedule.iteration import stand_ins


def with_closed_blocks(func: PrimFunc) -> PrimFunc:
    return _Closer(entry_facts(func)).func(func)


class _Closer(ScopedRewriter):
    expand = False

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        return (self.parts(self._closed(stmt) if isinstance(stmt, Block) else stmt),)

    def expr(self, expr: Expr) -> Expr:
        return expr

    def _closed(self, block: Block) -> Block:
        loops = {it.var: it for it in self.path if isinstance(it, For)}
        inside = list(statements(block.body))
        regions = [region for it in (block, *inside) if isinstance(it, Block) for region in it.regions]
        used = variables(*(e for it in inside for e in it.exprs), *(e for it in regions for e in it.exprs))
        if not (free := [var for var in loops if var in used]):
            return block
        axes = [axis for axis in block.axes if axis.value.exact]
        images = [self.facts.index(axis.value) for axis in axes]
        found = solve(images, list(loops), [Linear.of(axis.var) for axis in axes], self.facts)
        values: dict[Var, Expr] = {}
        for var in free:
            if var in found:
                values[var] = to_expr(found[var], self.facts, var.dtype)
            else:
                values[var] = new = Var(f"v{var.name}", var.dtype, var.span)
                block = replace(block, axes=(*block.axes, self._axis_for(loops[var], new, block)))
        facts = facts_inside(self.facts, block, expand=False)
        inner = _Substituter(facts, stand_ins(values, block.body, facts))
        reads, writes = inner.regions(block.reads), inner.regions(block.writes)
        return replace(block, reads=reads, writes=writes, body=inner.body(block.body))

    def _axis_for(self, loop: For, var: Var, block: Block) -> Axis:
        low, high = self.facts.domains[loop.var][:2]
        start, stop = (to_expr(end, self.facts, var.dtype) for end in (low, high + 1))
        reduces = any(axis.kind == "reduce" and loop.var in variables(axis.value) for axis in block.axes)
        return Axis(var, "opaque" if reduces else "spatial", start, stop, loop.var)


class _Substituter(ScopedRewriter):
    expand = False

    def __init__(self, facts: Facts, loops: Mapping[Var, Expr]) -> None:
        super().__init__(facts)
        self.loops = loops

    def expr(self, expr: Expr) -> Expr:
        if not (expr.exact and expr.dtype.is_int and expr.dtype.lanes == 1):
            return self.operands(expr)
        if self.loops.keys().isdisjoint(variables(expr)):
            return expr
        expr = substitute(expr, self.loops)
        form = self.facts.index(expr)
        if not is_plain(form) or not self.facts.never_wraps_inside(expr):
            return expr
        new = to_expr(_with_remainders(form), self.facts, expr.dtype)
        return new if self.facts.never_wraps_inside(new) else expr


def _with_remainders(form: Linear) -> Linear:
    """`x - x // 4 * 4` as `x % 4`."""
    for atom, weight in form.terms.items():
        if isinstance(atom, Quotient) and (divisor := atom.divisor.value) and weight % divisor == 0:
            nothing = (
                atom.dividend - Linear.of(atom) * divisor - Linear.of(Remainder(atom.dividend, atom.divisor))
            )
            if (other := form + nothing * (weight // divisor)).size < form.size:
                return _with_remainders(other)
    return form
