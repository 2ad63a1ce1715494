"""Deliberately wrong passes, each with a fault of a kind that compilers have had."""

from dataclasses import dataclass, replace

import tirc
from tirc.ir import (
    Alloc,
    Assert,
    Binary,
    Block,
    Call,
    Cast,
    Const,
    For,
    Init,
    Load,
    LoopKind,
    Not,
    Select,
    Store,
    Var,
    While,
)
from tirc.ir.build import TRUE, binary, int_value
from tirc.ir.rewrite import Rewriter, map_statements, update
from tirc.ir.walk import statements, variables


class OfExpressions(tirc.Pass):
    def run(self, func, context):
        change = self.change

        class Changer(Rewriter):
            def expr(self, expr):
                expr = self.operands(expr)
                return change(expr) or expr

        return Changer().func(func)


class OfStatements(tirc.Pass):
    def run(self, func, context):
        def changed(stmt):
            new = self.change(stmt)
            return [stmt] if new is None else new

        return update(func, body=map_statements(func.body, changed))


class TimesZero(OfExpressions):
    name = "times-zero"

    def change(self, expr):
        match expr:
            case Binary("*", _, Const(0) as zero):
                return zero


class PlusZero(OfExpressions):
    """-0.0 + 0.0 is 0.0."""

    name = "plus-zero"

    def change(self, expr):
        match expr:
            case Binary("+", value, Const(0)):
                return value


class NotLess(OfExpressions):
    name = "not-less"

    def change(self, expr):
        match expr:
            case Not(Binary("<", a, b)):
                return Binary(">=", a, b)


class Reassociate(OfExpressions):
    name = "reassociate"

    def change(self, expr):
        match expr:
            case Binary("+", Binary("+", a, b), c) if expr.dtype.is_float:
                return Binary("+", a, Binary("+", b, c))


class MaxAsSelect(OfExpressions):
    name = "max-as-select"

    def change(self, expr):
        match expr:
            case Binary("max", a, b):
                return Select(Binary(">", a, b), a, b)


class Truncate(OfExpressions):
    name = "truncate"

    def change(self, expr):
        match expr:
            case Binary("//", a, b):
                return Binary("/", a, b)


class NeverWraps(OfExpressions):
    name = "never-wraps"

    def change(self, expr):
        match expr:
            case Binary(">", Binary("+", a, Const(1)), b) if a == b:
                return TRUE


class SkipRounding(OfExpressions):
    name = "skip-rounding"

    def change(self, expr):
        match expr:
            case Cast(Cast(value)) if value.dtype is expr.dtype:
                return value


class RoughExp(OfExpressions):
    """Off by some 170 units in the last place."""

    name = "rough-exp"

    def change(self, expr):
        match expr:
            case Call(_, "exp"):
                return Binary("*", expr, Const(1.00002, expr.dtype))


class TightGuard(OfExpressions):
    name = "tight-guard"

    def change(self, expr):
        match expr:
            case Binary("<=", Const(1), index) if index.exact:
                return binary("<=", 2, index)


class ClampIndex(OfExpressions):
    """Wrong only for the last row of a table."""

    name = "clamp-index"

    def change(self, expr):
        match expr:
            case Load(buffer, (Load() as index,)):
                return Load(buffer, (binary("min", index, int_value(buffer.shape[0]) - 2),))


class IgnoreStrides(OfExpressions):
    name = "ignore-strides"

    def change(self, expr):
        match expr:
            case Binary("*", index, Var("stride")):
                return binary("*", index, 4)


@dataclass(frozen=True)
class DropLastTerm(OfStatements):
    """Loses the last iteration of a reduce loop of at least `longer` iterations."""

    name = "drop-last-term"
    longer: int = 2

    def change(self, stmt):
        if isinstance(stmt, For) and (int_value(stmt.stop) or 0) >= self.longer:
            blocks = [it for it in statements(stmt.body) if isinstance(it, Block)]
            if stmt.var in variables(
                *(it.value for block in blocks for it in block.axes if it.kind == "reduce")
            ):
                return [replace(stmt, stop=Const(stmt.stop.value - 1, stmt.stop.dtype))]
        return None


class DropTail(OfStatements):
    """Takes a symbolic extent for a multiple of 4."""

    name = "drop-tail"

    def change(self, stmt):
        if isinstance(stmt, For) and isinstance(stmt.stop, Var):
            return [replace(stmt, stop=binary("*", binary("//", stmt.stop, 4), 4))]
        return None


class AtLeastOnce(OfStatements):
    """Takes a symbolic extent for more than 0."""

    name = "at-least-once"

    def change(self, stmt):
        if isinstance(stmt, For) and isinstance(stmt.stop, Var):
            return [replace(stmt, stop=binary("max", stmt.stop, 1))]
        return None


class DropInit(OfStatements):
    """Right only if new memory were zero."""

    name = "drop-init"

    def change(self, stmt):
        return [] if isinstance(stmt, Init) else None


class ShareTemporaries(tirc.Pass):
    name = "share-temporaries"

    def run(self, func, context):
        first, second = [it for it in func.body if isinstance(it, Alloc)]
        body = tuple(it for it in func.body if it is not second)
        return Rewriter(None, {second.buffer: first.buffer}).func(replace(func, body=body))


class ParallelEverywhere(OfStatements):
    name = "parallel-everywhere"

    def change(self, stmt):
        return [replace(stmt, kind=LoopKind.PARALLEL)] if isinstance(stmt, For) else None


class HoistTemporary(OfStatements):
    """Once loops are checked and lowered, the threads then share it."""

    name = "hoist-temporary"

    def change(self, stmt):
        if isinstance(stmt, For) and stmt.kind is LoopKind.PARALLEL:
            allocs = [it for it in stmt.body if isinstance(it, Alloc)]
            return [*allocs, replace(stmt, body=tuple(it for it in stmt.body if it not in allocs))]
        return None


class DropAsserts(OfStatements):
    name = "drop-asserts"

    def change(self, stmt):
        return [] if isinstance(stmt, Assert) else None


class DropBarriers(OfStatements):
    name = "drop-barriers"

    def change(self, stmt):
        return [] if "tvm_storage_sync" in repr(stmt) and not stmt.bodies else None


class Spin(OfStatements):
    name = "spin"

    def change(self, stmt):
        return [replace(stmt, condition=TRUE)] if isinstance(stmt, While) else None


class ScribbleOnInput(tirc.Pass):
    name = "scribble-on-input"

    def run(self, func, context):
        first = func.buffers[0]
        store = Store(first, (binary("-", first.shape[0], 1),), Const(0.0, first.dtype))
        return replace(func, body=(*func.body, store))


class DropDeclarations(OfStatements):
    name = "drop-declarations"

    def change(self, stmt):
        return [] if isinstance(stmt, Alloc) else None


class Crash(OfExpressions):
    name = "crash"

    def change(self, expr):
        if isinstance(expr, Call) and expr.name == "exp":
            raise KeyError("exp")
