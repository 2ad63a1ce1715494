"""Where the host ends and a kernel begins: what the host computes, and what it passes to a kernel.

The host does integer and pointer arithmetic, and can fetch an element from the device. It does no
arithmetic on floats: a let of such a value is *deferred*, and each kernel that needs it computes it.
"""

from __future__ import annotations

from tirc.ir import (
    HANDLE,
    INT64,
    Alloc,
    Binary,
    Buffer,
    BufferUse,
    Call,
    Callee,
    Cast,
    Const,
    Expr,
    Let,
    Load,
    Not,
    PrimFunc,
    Select,
    Stmt,
    Var,
    View,
)
from tirc.ir.walk import declared, is_effect, names_in, statements, subexprs, variables


def reads_memory(*exprs: Expr) -> bool:
    return any(isinstance(node, Load) or is_effect(node) for node in subexprs(*exprs))


class Host:
    """The declarations of one function's host code. `declare` is to see each before its uses."""

    def __init__(self, func: PrimFunc) -> None:
        self._func = func
        self._order: dict[Var | Buffer, int] = {
            name: at for at, name in enumerate((*func.params, *func.sizes))
        }
        #: Those that a kernel makes again for itself.
        self._repeated: dict[Var | Buffer, Stmt] = {}
        self._deferred: set[Var] = set()

    def declare(self, stmt: Stmt) -> None:
        for name in declared(stmt):
            self._order.setdefault(name, len(self._order))
        if isinstance(stmt, Let) and not self.computes(stmt.value):
            self._deferred.add(stmt.var)
            self._repeated[stmt.var] = stmt
        elif isinstance(stmt, Let) and stmt.var.dtype is HANDLE and not reads_memory(stmt.value):
            self._repeated[stmt.var] = stmt
        elif isinstance(stmt, View) and not reads_memory(*stmt.exprs):
            self._repeated[stmt.buffer] = stmt

    def is_deferred(self, var: Var) -> bool:
        return var in self._deferred

    def computes(self, *exprs: Expr) -> bool:
        return all(node.dtype.lanes == 1 and self._is_simple(node) for node in subexprs(*exprs))

    def _is_simple(self, node: Expr) -> bool:
        if isinstance(node, Binary | Cast):
            return not any(it.dtype.is_float for it in (node, *node.args))
        if isinstance(node, Call):
            is_address = {node.dtype, *(arg.dtype for arg in node.args)} == {HANDLE, INT64}
            return (node.callee, node.name) == (Callee.INTRINSIC, "reinterpret") and is_address
        if isinstance(node, Var):
            return node not in self._deferred
        return isinstance(node, Const | Not | Select | BufferUse)

    def outlined(self, stmt: Stmt) -> PrimFunc:
        """A function of what `stmt` needs from the host, with buffers first. Its body ends with `stmt`."""
        needed: set[Var | Buffer] = set()
        inner = {name for it in statements((stmt,)) for name in declared(it)}
        pending = list(names_in((stmt,)))
        while pending:
            if (name := pending.pop()) not in needed and name not in inner:
                needed.add(name)
                if name in self._repeated:
                    pending += names_in((self._repeated[name],))
                elif isinstance(name, Buffer):
                    pending += variables(*name.layout)
        names = sorted(needed, key=self._order.__getitem__)
        params = sorted((it for it in names if it not in self._repeated), key=lambda it: isinstance(it, Var))
        body = (*(self._repeated[it] for it in names if it in self._repeated), stmt)
        return PrimFunc(self._func.name, tuple(params), body, self._func.attrs, span=stmt.span)


def is_declaration(stmt: Stmt) -> bool:
    return isinstance(stmt, Let | Alloc | View)
