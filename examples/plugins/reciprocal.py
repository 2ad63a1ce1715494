"""A pass of your own.

    y = x / 4.0      ->      y = x * 0.25

That is exact only for a power of two. With `all`, it takes every constant, and --verify-each objects.
"""

import math
from dataclasses import dataclass

import tirc
from tirc.ir import Binary, Const, Expr, PrimFunc
from tirc.ir.rewrite import Rewriter


@dataclass(frozen=True)
class Reciprocal(tirc.Pass):
    """Multiply by the reciprocal of a constant divisor."""

    name = "reciprocal"
    all: bool = False

    def run(self, func: PrimFunc, context: tirc.Context) -> PrimFunc:
        return _Divisions(self.all, context).func(func)


class _Divisions(Rewriter):
    def __init__(self, takes_all: bool, context: tirc.Context) -> None:
        super().__init__()
        self.takes_all, self.context = takes_all, context

    def expr(self, expr: Expr) -> Expr:
        match expr := self.operands(expr):
            case Binary("/", value, Const(divisor)) if expr.dtype.is_float and 2**-14 <= divisor <= 2**14:
                if self.takes_all or math.frexp(divisor)[0] == 0.5:
                    return Binary("*", value, Const(1 / divisor, expr.dtype), expr.span)
                self.context.remark(expr.span, f"{divisor} has no exact reciprocal")
        return expr
