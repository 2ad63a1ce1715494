"""Turn each vectorized loop into operations on vectors.

    for j in T.vectorized(8):
        if j < n:                     ->      T.masked_store(B[0:8], T.masked_load(A[0:8], mask) * 2, mask)
            B[j] = A[j] * 2

A condition that differs between lanes becomes a mask. A loop that cannot be written with vectors
runs in order, with a remark.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Final

from tirc.analysis.access import Accesses, accesses_of
from tirc.analysis.claims import ends_early
from tirc.analysis.dependence import obstacle
from tirc.analysis.scope import facts_after, facts_inside, guard_of, trip_count
from tirc.arith import Facts, Test
from tirc.arith.linear import Formula
from tirc.arith.simplify import simplify_value
from tirc.arith.unparse import unwrapped
from tirc.errors import Span, TircError
from tirc.ir import (
    INT32,
    Alloc,
    Assert,
    Attr,
    Binary,
    Block,
    Body,
    Buffer,
    Call,
    Cast,
    Expr,
    For,
    If,
    Let,
    Load,
    LoopKind,
    Not,
    Op,
    PrimFunc,
    Ramp,
    Select,
    Stmt,
    Store,
    Var,
)
from tirc.ir.build import all_of, binary, broadcast, cast, int_value, integer, negate, plus, times
from tirc.ir.intrinsics import PURE
from tirc.ir.rewrite import clone, map_statements, substitute, update
from tirc.ir.walk import expressions, is_effect, size, statements, variables
from tirc.passes.base import Context, Pass

#: A longer loop stays as it is, for the back end to cut to the target's width.
MAX_LANES: Final = 128
#: The most nodes in a mask or an index that is repeated at each use.
_MAX_REPEATED: Final = 400


@dataclass(frozen=True)
class Vectorize(Pass):
    """Turn vectorized loops into vector operations, with masks for conditions.

    lanes: cut loops of symbolic or great extent into vectors of this width, with a masked tail.
    Without it they stay loops, since the best width depends on the target.
    """

    name = "vectorize"
    lanes: int | None = None

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        def change(loop: Stmt) -> Iterable[Stmt]:
            if not isinstance(loop, For) or loop.kind is not LoopKind.VECTORIZED:
                return (loop,)
            try:
                return self._vectorize(accesses_of(func), loop)
            except _Scalar as reason:
                context.remark(loop.span, f"loop {loop.var.name} is not vectorized: {reason}")
                return (replace(loop, kind=LoopKind.SERIAL),)

        if self.lanes is not None and not 2 <= self.lanes <= MAX_LANES:
            raise TircError(f"vectorize takes from 2 to {MAX_LANES} lanes, not {self.lanes}")
        return update(func, body=map_statements(func.body, change))

    def _vectorize(self, accesses: Accesses, loop: For) -> Iterable[Stmt]:
        for stmt in statements(loop.body):
            if isinstance(stmt, Block):
                raise TircError("vectorize cannot take blocks", stmt.span, hint="run remove-blocks first")
        if ends_early(loop) or obstacle(accesses, loop) is not None:
            raise _Scalar("its iterations are not proved independent")
        if any(node.dtype.lanes > 1 for node in expressions(loop.body)):
            raise _Scalar("its body works on vectors already")
        count = trip_count(loop, accesses.loop_sites[loop.var].facts).value
        if count is not None and count <= 1:
            return (replace(loop, kind=LoopKind.SERIAL),)
        if count is not None and count <= MAX_LANES and loop.start.exact:
            return _Lanes(accesses, loop, loop.start, count).run(None)
        return (loop,) if self.lanes is None else _strips(accesses, loop, self.lanes)


def _strips(accesses: Accesses, loop: For, lanes: int) -> Iterable[Stmt]:
    """Whole vectors, and then one with a mask for the iterations that are left."""
    lets: list[Stmt] = []

    def fixed(name: str, value: Expr) -> Expr:
        if value.exact:
            return value
        lets.append(Let(var := Var(name, value.dtype, exact=False), value))
        return var

    start, stop = fixed("start", loop.start), fixed("stop", loop.stop)
    room = binary("-", *((stop, start) if loop.step > 0 else (start, stop)))
    count = room if abs(loop.step) == 1 else binary("ceildiv", room, abs(loop.step))
    whole, left = binary("//", count, lanes), binary("%", count, lanes)
    strip = loop.var.fresh()

    def vectors(number: Expr, mask: Expr | None) -> Body:
        first = plus(start, binary("*", number, lanes * loop.step))
        return clone(_Lanes(accesses, loop, first, lanes).run(mask))

    zero, one = integer(0, left.dtype), integer(1, left.dtype)
    tail = vectors(whole, binary("<", Ramp(zero, one, lanes), left))
    return (
        *lets,
        For(strip, zero, whole, vectors(strip, None), span=loop.span),
        If(all_of([binary("<", 0, count), binary("!=", left, 0)]), tail, (), loop.span),
    )


def is_alike_in_lanes(test: Formula, facts: Facts, lane: Var, lanes: int) -> bool:
    """Whether an inequality has one outcome for every value of `lane`, as `i * 4 + lane < 1000` has."""
    return isinstance(test, Test) and test.op == ">=" and lane not in facts.divide(test.form, lanes).vars


class _Scalar(Exception):
    """Why a loop cannot be written with vectors."""


def _times(a: Expr, b: Expr) -> Expr:
    """Constants are multiplied out, so that the stride of a ramp shows."""
    p, q = int_value(a), int_value(b)
    if p is not None and q is not None and a.dtype.wrap(p * q) == p * q:
        return integer(p * q, a.dtype)
    return a if p == 0 else times(a, b)


def _ramp_arithmetic(op: str, a: Expr, b: Expr, lanes: int) -> Expr | None:
    """`a op b` as a ramp, if it is one."""
    match op, a, b:
        case "+", Ramp(), Ramp():
            return Ramp(plus(a.args[0], b.args[0]), plus(a.args[1], b.args[1]), lanes)
        case "+", Ramp(base, stride), scalar if scalar.dtype.lanes == 1:
            return Ramp(plus(base, scalar), stride, lanes)
        case "+", scalar, Ramp(base, stride) if scalar.dtype.lanes == 1:
            return Ramp(plus(scalar, base), stride, lanes)
        case "-", Ramp(base, stride), scalar if scalar.dtype.lanes == 1:
            return Ramp(binary("-", base, scalar), stride, lanes)
        case "-", scalar, Ramp(base, stride) if scalar.dtype.lanes == 1 and scalar.dtype.kind == "int":
            start = scalar if int_value(base) == 0 else binary("-", scalar, base)
            return Ramp(start, _times(stride, integer(-1, stride.dtype)), lanes)
        case ("*", Ramp(base, stride), scalar) | ("*", scalar, Ramp(base, stride)) if scalar.dtype.lanes == 1:
            return Ramp(_times(base, scalar), _times(stride, scalar), lanes)
    return None


class _Lanes:
    """Runs the iterations of one loop side by side. What is the same in all of them stays scalar."""

    def __init__(self, accesses: Accesses, loop: For, first: Expr, lanes: int) -> None:
        self.accesses, self.loop, self.lanes = accesses, loop, lanes
        outside = accesses.loop_sites[loop.var].facts
        first = unwrapped(first, outside)
        self.values: dict[Var, Expr] = {loop.var: Ramp(first, integer(loop.step, first.dtype), lanes)}
        self.private: dict[Buffer, Buffer] = {}
        #: What holds in every lane, masked or not, in terms of the scalar loop.
        self.facts: Facts = facts_inside(outside, loop)
        self.overruns = False  # whether some lanes lie past the loop's end

    def run(self, mask: Expr | None) -> Body:
        self.overruns = mask is not None
        return self.body(self.loop.body, mask)

    def body(self, body: Body, mask: Expr | None) -> Body:
        outside, result = self.facts, list[Stmt]()
        for stmt in body:
            result += self.stmt(stmt, mask)
            if mask is None:
                self.facts = facts_after(self.facts, stmt)
        self.facts = outside
        return tuple(result)

    def inside(self, stmt: Stmt, branch: int, mask: Expr | None) -> Body:
        outside, self.facts = self.facts, facts_inside(self.facts, stmt, branch)
        body = self.body(stmt.bodies[branch], mask)
        self.facts = outside
        return body

    def stmt(self, stmt: Stmt, mask: Expr | None) -> Iterable[Stmt]:
        if mask is not None and any(map(self.facts.may_divide_by_zero, stmt.exprs)):
            raise _Scalar("a lane that is masked off could divide by zero")
        match stmt:
            case Store(mask=Expr() as own):
                return self._branch(If(own, (replace(stmt, mask=None),), (), stmt.span), mask)
            case Store(buffer, indices, value):
                buffer, indices = self._place(buffer, indices, mask, stmt.span)
                indices = (*indices[:-1], broadcast(indices[-1], self.lanes))
                return (
                    Store(buffer, indices, broadcast(self.expr(value, mask), self.lanes), mask, stmt.span),
                )
            case Let(var, value):
                return self._let(var, self.expr(value, mask), stmt.span)
            case If():
                return self._branch(stmt, mask)
            case For(_, start, stop):
                start, stop = self._uniform(start, mask), self._uniform(stop, mask)
                return (replace(stmt, start=start, stop=stop, body=self.inside(stmt, 0, mask)),)
            case Alloc(buffer) if len(buffer.shape) == 1 and not buffer.strides:
                extent = _times(self._uniform(buffer.shape[0], mask), integer(self.lanes))
                self.private[buffer] = replace(buffer, shape=(extent,))
                return (replace(stmt, buffer=self.private[buffer], scalar=False),)
            case Assert(condition) if mask is None:
                return (replace(stmt, condition=self._uniform(condition, mask)),)
            case Attr(_, _, _, body):
                return self.body(body, mask)
        raise _Scalar(f"`{str(stmt).strip().splitlines()[0]}` has no vector form")

    def _uniform(self, expr: Expr, mask: Expr | None) -> Expr:
        if (new := self.expr(expr, mask)).dtype.lanes > 1:
            raise _Scalar(f"`{expr}` differs between lanes")
        return new

    def _let(self, var: Var, value: Expr, span: Span | None) -> Iterable[Stmt]:
        dtype = value.dtype
        if dtype.lanes > 1 and value.exact:
            self.values[var] = self._repeatable(value)
            return ()
        # TVM's text has no way to write the type of a mask, or of a vector of an odd length.
        if dtype.lanes == 1 or (dtype.lanes in (4, 8, 16, 32, 64) and dtype.kind in ("int", "uint", "float")):
            self.values[var] = new = Var(var.name, dtype, var.span, exact=value.exact)
            return (Let(new, value, span),)
        stmts, self.values[var] = self._saved(var.name, value)
        return stmts

    def _saved(self, name: str, value: Expr) -> tuple[Body, Expr]:
        """Statements that keep a vector in memory, and the load that gets it back."""
        buffer = Buffer(name, value.dtype.scalar, (integer(self.lanes),), "local")
        whole = (Ramp(integer(0), integer(1), self.lanes),)
        return (Alloc(buffer), Store(buffer, whole, value)), Load(buffer, whole)

    def _repeatable(self, expr: Expr) -> Expr:
        if size(expr) > _MAX_REPEATED:
            raise _Scalar("its conditions or indices are too large to repeat")
        return expr

    def _branch(self, stmt: If, mask: Expr | None) -> Iterable[Stmt]:
        condition = self.expr(stmt.condition, mask)
        if condition.dtype.lanes == 1:
            return (If(condition, self.inside(stmt, 0, mask), self.inside(stmt, 1, mask), stmt.span),)
        saving: Body = ()
        is_one_store = not stmt.otherwise and len(stmt.then) == 1 and isinstance(stmt.then[0], Store)
        if not condition.exact and not is_one_store:  # the stores may change what it reads
            saving, condition = self._saved("mask", condition)
        then = self.body(stmt.then, self._both(mask, condition))
        return (*saving, *then, *self.body(stmt.otherwise, self._both(mask, negate(condition))))

    def _both(self, mask: Expr | None, condition: Expr) -> Expr:
        return self._repeatable(condition if mask is None else binary("and", mask, condition))

    def _place(
        self, buffer: Buffer, indices: tuple[Expr, ...], mask: Expr | None, span: Span | None
    ) -> tuple[Buffer, tuple[Expr, ...]]:
        new = tuple([self.expr(index, mask) for index in indices])
        if any(index.dtype.lanes > 1 for index in new[:-1]):
            raise TircError(
                "vectorize cannot take lanes in several dimensions", span, hint="run flatten first"
            )
        if not new:
            raise _Scalar(f"{buffer.name} has no dimension for the lanes")
        if buffer not in self.private:
            return buffer, new
        at = new[0] if new[0].dtype.is_index else cast(new[0], INT32)  # a narrow type could not hold the row
        lanes = Ramp(integer(0, at.dtype.scalar), integer(1, at.dtype.scalar), self.lanes)
        row = self._binary("*", at, integer(self.lanes, at.dtype.scalar), span)
        return self.private[buffer], (self._binary("+", row, lanes, span),)

    def expr(self, expr: Expr, mask: Expr | None) -> Expr:
        match expr:
            case Var():
                return self.values.get(expr, expr)
            case Load(buffer, indices, Expr() as own):
                whole = Load(buffer, indices, None, expr.span)
                return self._lazy(Select(own, whole, cast(integer(0), expr.dtype), span=expr.span), mask)
            case Load(buffer, indices) if indices:
                buffer, indices = self._place(buffer, indices, mask, expr.span)
                if mask is None or self._is_always_safe(expr, indices[-1]):
                    return Load(buffer, indices, None, expr.span)
                return Load(buffer, (*indices[:-1], broadcast(indices[-1], self.lanes)), mask, expr.span)
            case Select() | Binary("and" | "or"):
                return self._lazy(expr, mask)
            case Binary("<" | "<=" | ">" | ">=") if self._is_alike(expr):
                return simplify_value(substitute(expr, {self.loop.var: self.loop.start}), self.facts)
            case _ if is_effect(expr) or (expr.dtype.kind == "handle" and expr.args):
                raise _Scalar(f"`{expr}` has no vector form")
        args = tuple([self.expr(arg, mask) for arg in expr.args])
        if all(arg.dtype.lanes == 1 for arg in args):
            return expr.with_args(args)
        match expr:
            case Binary(op):
                return self._binary(op, args[0], args[1], expr.span)
            case Cast() if isinstance(args[0], Ramp) and expr.exact and self.facts.never_wraps(expr.value):
                return args[0].with_args(tuple(cast(part, expr.dtype) for part in args[0].args))
            case Cast() | Not():
                return expr.with_args(args)
            case Call(callee, name) if name in PURE:
                vectors = tuple(broadcast(arg, self.lanes) for arg in args)
                return Call(callee, name, vectors, expr.dtype.with_lanes(self.lanes), expr.span)
        raise _Scalar(f"`{expr}` has no vector form")

    def _is_alike(self, test: Binary) -> bool:
        var, facts = self.loop.var, self.facts
        if not test.exact or self.values.keys() & variables(test).keys() != {var}:
            return False
        return not facts.may_divide_by_zero(test) and is_alike_in_lanes(
            facts.formula(test), facts, var, self.lanes
        )

    def _binary(self, op: Op, a: Expr, b: Expr, span: Span | None) -> Expr:
        if a.dtype.lanes == b.dtype.lanes == 1:
            return _times(a, b) if op == "*" and a.dtype is b.dtype else binary(op, a, b, span)
        return _ramp_arithmetic(op, a, b, self.lanes) or binary(op, a, b, span)

    def _lazy(self, expr: Expr, mask: Expr | None) -> Expr:
        """An operation whose first operand decides which others are evaluated."""
        first = self.expr(expr.args[0], mask)
        args, outside = [first], self.facts
        for position in range(1, len(expr.args)):
            guard = guard_of(expr, position)
            assert guard is not None
            if first.dtype.lanes == 1:
                self.facts = outside.assume(guard)
                args.append(self.expr(expr.args[position], mask))
                self.facts = outside
            elif outside.may_divide_by_zero(expr.args[position]):
                raise _Scalar("a lane that is masked off could divide by zero")
            else:
                taken = first if guard is expr.args[0] else negate(first)
                args.append(self.expr(expr.args[position], self._both(mask, taken)))
        lanes = max(arg.dtype.lanes for arg in args)
        if not isinstance(expr, Select):
            return expr.with_args(tuple(broadcast(arg, lanes) for arg in args))
        if isinstance(args[1], Load) and args[1].mask is first and args[2] == cast(integer(0), args[2].dtype):
            return args[1]  # the lanes that a mask turns off read as 0 already
        spelling = expr.spelling if first.dtype.lanes == 1 else "Select"
        return Select(first, broadcast(args[1], lanes), broadcast(args[2], lanes), spelling, expr.span)

    def _is_always_safe(self, load: Load, index: Expr) -> bool:
        """Whether `load` is in bounds in every lane, so that it needs no mask."""
        if self.overruns and index.dtype.lanes > 1:
            return False
        facts, buffer = self.facts, load.buffer
        return self.accesses.lies_within_storage(buffer) and all(
            at.exact and facts.within(facts.index(at), facts.index(extent))
            for at, extent in zip(load.indices, buffer.shape, strict=True)
        )
