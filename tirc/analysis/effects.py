"""Which of its arguments a function may write, and what it calls. It looks at names only: that is quick."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from tirc.ir import (
    AccessPtr,
    Buffer,
    BufferUse,
    Call,
    Callee,
    Expr,
    Let,
    Load,
    Match,
    Module,
    PrimFunc,
    Store,
    Var,
    View,
)
from tirc.ir.rewrite import deep
from tirc.ir.walk import expressions, statements, subexprs

if TYPE_CHECKING:
    from tirc.ir.graph import Graph

_Name = Buffer | Var


def called_by(functions: Iterable[PrimFunc | Graph]) -> dict[str, None]:
    """The functions of the module that `functions` call themselves, as an ordered set of names."""
    called: dict[str, None] = {}
    for func in functions:
        if isinstance(func, PrimFunc):
            calls = (expr for expr in expressions(func.body) if isinstance(expr, Call))
            called.update((call.name, None) for call in calls if call.callee is Callee.FUNCTION)
        else:
            from tirc.ir.graph import callees

            called |= callees(func)
    return called


@deep
def written_params(module: Module, func: PrimFunc) -> set[Buffer]:
    return {param for param in _written(module, func, {}) if isinstance(param, Buffer)}


def _written(module: Module, func: PrimFunc, known: dict[str, set[_Name]]) -> set[_Name]:
    """The buffers and handles among the parameters through which `func` may write."""
    if func.name in known:
        return known[func.name]
    roots: dict[_Name, set[_Name]] = {param: {param} for param in func.params}
    written: set[_Name] = set()

    def reached_by(pointer: Expr) -> set[_Name]:
        if pointer.dtype.kind != "handle":
            return set()
        names = (
            node.buffer if isinstance(node, BufferUse) else node
            for node in subexprs(pointer)
            if isinstance(node, BufferUse | Var)
            and node.dtype.kind == "handle"
            and not isinstance(node, Load)
        )
        return set().union(*(roots.get(name, ()) for name in names))

    for stmt in statements(func.body):
        for call in subexprs(*stmt.exprs):
            if isinstance(call, Call) and call.callee is Callee.FUNCTION:
                callee = module.entry(call.name)
                targets = _written(module, callee, known)
                written.update(
                    *(reached_by(a) for a, p in zip(call.args, callee.params, strict=True) if p in targets)
                )
            elif isinstance(call, Call):
                written.update(
                    *(reached_by(a) for a in call.args if not isinstance(a, AccessPtr) or a.mode & 2)
                )
        match stmt:
            case Store(buffer, _, value):
                written.update(roots.get(buffer, ()), reached_by(value))
            case View(name, value) | Let(name, value):
                roots[name] = reached_by(value)
            case Match(buffer, source):
                roots[buffer] = roots.get(source.buffer, set())
    known[func.name] = written
    return written
