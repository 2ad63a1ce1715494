"""Name what a declaration reads from memory, so that its uses can repeat the name instead of the read.

                                               extent = N[0]
    X = T.alloc_buffer((4, N[0]))      ->      X = T.alloc_buffer((4, extent))

A buffer keeps the shape and the place that it was declared with, whatever is stored afterwards.
"""

from __future__ import annotations

from collections.abc import Iterable

from tirc.ir import Alloc, Expr, Let, Load, Match, PrimFunc, Stmt, Var, View
from tirc.ir.rewrite import Rewriter
from tirc.ir.walk import is_effect, is_pointer, statements, subexprs


def with_fixed_layouts(func: PrimFunc) -> PrimFunc:
    return _Namer().func(func) if any(map(_changeable, statements(func.body))) else func


def _changeable(stmt: Stmt) -> dict[Expr, str]:
    """The parts of a declaration that may have another value later, each with a name for it."""
    parts: dict[Expr, str] = {}
    match stmt:
        case Match(_, source):
            parts = {start: "start" for start, _ in source.ranges}
        case View(_, pointer) | Let(_, pointer) if is_pointer(pointer):
            parts = dict.fromkeys(pointer.args, "start")
    if isinstance(stmt, Alloc | View):
        parts |= {it: "start" if it is stmt.buffer.offset else "extent" for it in stmt.buffer.layout}
    return {
        part: name
        for part, name in parts.items()
        if not part.exact and any(isinstance(node, Load) or is_effect(node) for node in subexprs(part))
    }


class _Namer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._names: dict[Expr, Var] = {}

    def stmt(self, stmt: Stmt) -> Iterable[Stmt]:
        names = {part: Var(name, part.dtype, exact=False) for part, name in _changeable(stmt).items()}
        lets = [Let(var, self.expr(part), stmt.span) for part, var in names.items()]
        self._names = names
        new = self.parts(stmt)
        self._names = {}
        return (*lets, new)

    def expr(self, expr: Expr) -> Expr:
        return self._names[expr] if expr in self._names else self.operands(expr)
