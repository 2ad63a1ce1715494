"""Reading a tree: every node in program order, without recursion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeGuard, TypeVar

from tirc.ir.expr import AccessPtr, Buffer, BufferUse, Call, Callee, Cast, Expr, Load, Str, Var
from tirc.ir.intrinsics import PURE
from tirc.ir.stmt import Alloc, Block, Body, For, Let, Match, Stmt, Store, Summary, View

_T = TypeVar("_T")


def subexprs(*roots: Expr) -> Iterator[Expr]:
    """Each expression, followed by its operands."""
    stack = list(reversed(roots))
    while stack:
        expr = stack.pop()
        yield expr
        if expr.args:
            stack += expr.args[::-1]


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Each statement, followed by those inside it."""
    stack = list(body)[::-1]
    while stack:
        stmt = stack.pop()
        yield stmt
        for inner in stmt.bodies[::-1]:
            stack += inner[::-1]


def expressions(body: Iterable[Stmt]) -> Iterator[Expr]:
    """Every expression that `body` evaluates, at any depth."""
    return subexprs(*[expr for stmt in statements(body) for expr in stmt.exprs])


def variables(*roots: Expr) -> dict[Var, None]:
    """The variables in `roots`, as an ordered set."""
    return {expr: None for expr in subexprs(*roots) if isinstance(expr, Var)}


def buffers_used(body: Body) -> dict[Buffer, None]:
    """The buffers that `body` reads, writes, points to or makes a window on, as an ordered set."""
    used: dict[Buffer, None] = {}
    for stmt in statements(body):
        used.update((expr.buffer, None) for expr in subexprs(*stmt.exprs) if isinstance(expr, BufferUse))
        if isinstance(stmt, Store):
            used[stmt.buffer] = None
        elif isinstance(stmt, Match):
            used[stmt.source.buffer] = None
    return used


def names_of(stmt: Stmt) -> Iterator[Var | Buffer]:
    """What must be in scope for `stmt` itself. A block can do without the region of a buffer that is not."""
    exprs = stmt.exprs
    if isinstance(stmt, Block):
        exprs += tuple(bound for region in stmt.regions for bound in region.exprs)
    elif isinstance(stmt, Match):
        exprs += stmt.buffer.layout
        yield stmt.source.buffer
    for node in subexprs(*exprs):
        if isinstance(node, (Var, BufferUse)):
            yield node if isinstance(node, Var) else node.buffer
    if isinstance(stmt, Store):
        yield stmt.buffer


def names_in(body: Iterable[Stmt]) -> dict[Var | Buffer, None]:
    """The variables and buffers that `body` uses, at any depth, as an ordered set."""
    return {name: None for stmt in statements(body) for name in names_of(stmt)}


def common_prefix(*paths: Sequence[_T]) -> Sequence[_T]:
    """The objects with which all `paths` begin, such as the loops around several statements."""
    for depth, level in enumerate(zip(*paths, strict=False)):
        if any(it is not level[0] for it in level):
            return paths[0][:depth]
    return min(paths, key=len, default=())


def summarise(stmt: Stmt) -> Summary:
    inside = list(statements((stmt,)))
    regions = (region for it in inside if isinstance(it, Block) for region in it.regions)
    return Summary(
        frozenset(buffers_used((stmt,))),
        frozenset(region.buffer for region in regions),
        frozenset(it.buffer for it in inside if isinstance(it, View | Match)),
        has_effects(*[expr for it in inside for expr in it.exprs]),
    )


def declared(stmt: Stmt) -> tuple[Var | Buffer, ...]:
    """What `stmt` itself brings into scope."""
    match stmt:
        case For() | Let():
            return (stmt.var,)
        case Alloc() | View():
            return (stmt.buffer,)
        case Match():
            return (*stmt.binds, stmt.buffer)
        case Block():
            return tuple(axis.var for axis in stmt.axes)
    return ()


def size(*roots: Expr) -> int:
    """The number of nodes, written out."""
    return sum(1 for _ in subexprs(*roots))


def is_pointer(expr: Expr) -> TypeGuard[BufferUse]:
    """Whether this node takes the address of a buffer, or of a part of it."""
    return isinstance(expr, BufferUse) and not isinstance(expr, Load)


def is_effect(expr: Expr) -> bool:
    """Whether this node, apart from its operands, is a call that may do more than give a value."""
    return isinstance(expr, Call) and not (expr.callee is Callee.INTRINSIC and expr.name in PURE)


def handles_of(call: Call) -> list[Expr]:
    return [arg for arg in call.args if arg.dtype.kind == "handle" and not isinstance(arg, Str)]


def reaches_outside(expr: Expr) -> bool:
    """Whether this node may lead past the arguments: to a device's state, or to memory at any address."""
    if not isinstance(expr, Call) or expr.callee is Callee.INTRINSIC:
        return isinstance(expr, Call | Cast | Load) and expr.dtype.kind == "handle"
    if expr.callee is Callee.FUNCTION:
        return not expr.is_confined
    if handles := handles_of(expr):
        return not all(isinstance(handle, AccessPtr) for handle in handles)
    return expr.callee is Callee.EXTERN


def has_effects(*roots: Expr) -> bool:
    return any(is_effect(expr) for expr in subexprs(*roots))
