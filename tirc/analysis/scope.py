"""The facts at each point of a function: how they change on the way into and past a statement."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tirc.analysis.layout import window_bindings
from tirc.arith import ZERO, Facts, Linear
from tirc.ir import (
    Alloc,
    Assert,
    Attrs,
    Binary,
    Block,
    Body,
    Expr,
    For,
    If,
    Init,
    Jump,
    Let,
    Load,
    Match,
    PrimFunc,
    Select,
    Shuffle,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from tirc.ir.build import all_of, binary, chain, negate
from tirc.ir.rewrite import Rewriter, keep
from tirc.ir.walk import has_effects, statements


def declared_bound(attrs: Attrs, var: Var, side: str) -> int | None:
    """The "lower" or "upper" bound that a function's attributes give `var`."""
    bounds = dict(attrs).get(f"tir_var_{side}_bound")
    bound = bounds.get(var.name) if isinstance(bounds, Mapping) else None
    bound = getattr(bound, "value", bound)
    return bound if isinstance(bound, int) else None


def entry_facts(func: PrimFunc) -> Facts:
    """Sizes and strides are not negative, and lie within the bounds that the function declares."""

    def declared(side: str, var: Var, default: int) -> int:
        bound = declared_bound(func.attrs, var, side)
        return default if bound is None else bound

    facts = Facts()
    layout = dict.fromkeys(expr for buffer in func.buffers for expr in buffer.layout)
    for var in (*func.sizes, *func.params):
        if isinstance(var, Var) and var.dtype.is_int and var.dtype.lanes == 1:
            low, high = var.dtype.limits
            low = declared("lower", var, 0 if var in layout else low)
            facts = facts.size(var, low, declared("upper", var, high))
    for expr in layout:
        if expr.args:
            facts = facts.assume(binary(">=", expr, 0), asserted=True)
    return facts


def init_condition(block: Block) -> Expr:
    """When the block's init runs."""
    return all_of(binary("==", axis.var, axis.start) for axis in block.axes if axis.kind == "reduce")


def trip_count(loop: For, facts: Facts) -> Linear:
    """How many times `loop` runs. A symbolic count may be negative, which is as good as 0."""
    count = (facts.index(loop.stop) - facts.index(loop.start)) * (1 if loop.step > 0 else -1)
    if (step := abs(loop.step)) > 1:
        count = facts.divide(count + (step - 1), step)
    return ZERO if count.value is not None and count.value < 0 else count


def runs(loop: For) -> Expr:
    """That `loop` has an iteration."""
    return binary("<" if loop.step > 0 else ">", loop.start, loop.stop)


def may_jump(body: Body) -> bool:
    """Whether a `return`, `break` or `continue` may leave `body`."""
    for stmt in body:
        if isinstance(stmt, For | While):
            if any(isinstance(inner, Jump) and inner.kind == "return" for inner in statements(stmt.body)):
                return True
        elif isinstance(stmt, Jump) or any(map(may_jump, stmt.bodies)):
            return True
    return False


def facts_inside(
    facts: Facts, stmt: Stmt, branch: int = 0, block: Block | None = None, *, expand: bool = True
) -> Facts:
    """The facts at the start of a body of `stmt`. An `Init` needs its `block`."""
    match stmt:
        case For(var, start, stop):
            return facts.loop(var, start, stop, stmt.step).forget_memory()
        case If(condition):
            facts = facts.assume(condition, holds=branch == 0)
        case While(condition):
            facts = facts.forget_memory().uncertain().assume(condition)
        case Init():
            return facts.uncertain() if block is None else facts.assume(init_condition(block))
        case Block():
            facts = facts if stmt.where is None else facts.assume(stmt.where)
            for axis in stmt.axes:
                facts = facts.let(axis.var, axis.value, expand=expand, exact=True)
            return facts
        case _:
            return facts
    return facts.forget_memory() if has_effects(condition) else facts


def facts_after(facts: Facts, stmt: Stmt, *, expand: bool = True) -> Facts:
    match stmt:
        case Let(var, value):
            facts = facts.let(var, value, expand=expand)
        case Assert(condition):
            facts = facts.assume(condition, asserted=True)
        case Match():
            for var, value in window_bindings(stmt).items():
                facts = facts.let(var, value, expand=expand, exact=True)
        case Alloc() | View():
            pass
        case _:
            return facts.forget_memory()
    return facts.forget_memory() if has_effects(*stmt.exprs) else facts


def guard_of(node: Expr | Stmt, position: int) -> Expr | None:
    """The condition under which `node` evaluates its operand at `position`, if there is one."""
    if position:
        match node:
            case Select(condition):
                return condition if position == 1 else negate(condition)
            case Binary("and" | "or" as op, a):
                return a if op == "and" else negate(a)
            case Load() | Store():
                return node.mask
            case Block():
                return node.where
    return None


def guarded_exprs(stmt: Stmt) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Each expression that `stmt` itself evaluates, after its operands, with the guards around it."""
    stack: list[tuple[Expr, tuple[Expr, ...], bool]] = []

    def push(node: Expr | Stmt, operands: tuple[Expr, ...], guards: tuple[Expr, ...]) -> None:
        if guards and (isinstance(node, Shuffle) or getattr(node, "name", None) == "reinterpret"):
            guards = tuple(guard for guard in guards if guard.dtype.lanes == 1)  # lanes change places
        if isinstance(node, Binary) and node.op in ("and", "or"):  # a chain adds its guards one by one
            links = []
            for link in chain(node, node.op):
                links.append((link, guards, False))
                guards = (*guards, link if node.op == "and" else negate(link))
            stack.extend(links[::-1])
            return
        for position in range(len(operands) - 1, -1, -1):
            if not isinstance(operands[position], Var):
                guard = guard_of(node, position)
                stack.append((operands[position], guards if guard is None else (*guards, guard), False))

    push(stmt, stmt.exprs, ())
    while stack:
        expr, guards, visited = stack.pop()
        if visited or not expr.args:
            yield expr, guards
        else:
            stack.append((expr, guards, True))
            push(expr, expr.args, guards)


class ScopedRewriter(Rewriter):
    """A rewriter whose `facts` are those before the current statement, in the rewritten program."""

    #: Whether lets and axes stand for their values in forms, or for themselves.
    expand = True

    def __init__(self, facts: Facts) -> None:
        super().__init__()
        self.facts = facts
        #: The statements around the current one, outermost first. Their headers are rewritten.
        self.path: tuple[Stmt, ...] = ()

    def body(self, body: Body) -> Body:
        outside, result = self.facts, []
        for stmt in body:
            for new in tuple(self.stmt(stmt)):
                result.append(new)
                self.facts = facts_after(self.facts, new, expand=self.expand)
        self.facts = outside
        return keep(body, result)

    def inside(self, stmt: Stmt, branch: int) -> Body:
        facts, path = self.facts, self.path
        block = path[-1] if path and isinstance(path[-1], Block) else None
        self.facts, self.path = facts_inside(facts, stmt, branch, block, expand=self.expand), (*path, stmt)
        body = super().inside(stmt, branch)
        self.facts, self.path = facts, path
        return body
