"""The interpreter leaves out wraps and checks that its bounds show needless. That never changes a value."""

import random

import numpy as np
import pytest

from tirc.backend.integers import OPERATORS
from tirc.backend.interpreter import Interpreter
from tirc.errors import TircError
from tirc.ir import INT32, INT64, Binary, Buffer, Cast, Const, For, Let, Module, PrimFunc, Select, Store, Var
from tirc.ir.dtype import dtype

TYPES = [dtype(name) for name in ("int8", "uint8", "int32", "int32", "uint32", "int64", "uint64")]
OPS = ["+", "-", "*", "/", "//", "%", "truncmod", "ceildiv", "min", "max", "&", "|", "^", "<<", ">>"]
COUNTS = range(-3, 4)


def draw(rng, counter, type_, depth):
    choice = rng.randrange(7) if depth else rng.randrange(2)
    if choice == 0:
        return Const(type_.wrap(rng.choice([0, 1, 2, 3, 7, -1, -5, 100, 2**30, *type_.limits])), type_)
    if choice == 1:
        return Cast(type_, counter)
    if choice == 2:
        return Cast(type_, draw(rng, counter, rng.choice(TYPES), depth - 1))
    a, b = (draw(rng, counter, type_, depth - 1) for _ in range(2))
    return Select(Binary("<", a, b), b, a) if choice == 3 else Binary(rng.choice(OPS), a, b)


def evaluate(expr, count, exact):
    """The rule on exact indices, with a wrap after every operation."""
    match expr:
        case Const(value):
            return value
        case Var():
            return count
        case Select(Binary(_, a, b) as less, then, otherwise):
            taken = evaluate(a, count, less.exact) < evaluate(b, count, less.exact)
            return evaluate(then if taken else otherwise, count, exact)
        case Cast(operand):
            value = evaluate(operand, count, exact)
        case Binary(op, a, b):
            value = OPERATORS[op](evaluate(a, count, exact), evaluate(b, count, exact))
    return (INT64 if exact else expr.dtype).wrap(value)


@pytest.mark.parametrize("seed", range(4))
def test_random_integer_expressions(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(250):
        counter = Var("i", INT32)
        expr = draw(rng, counter, rng.choice(TYPES), 3)
        name = Var("x", expr.dtype, exact=expr.exact)
        out = Buffer("Y", INT64, (Const(len(COUNTS), INT32), Const(5, INT32)))
        place = Binary("-", counter, Const(COUNTS.start, INT32)), Binary("%", name, Const(5, expr.dtype))
        body = Let(name, expr), Store(out, place, Cast(INT64, name))
        loop = For(counter, Const(COUNTS.start, INT32), Const(COUNTS.stop, INT32), body)
        kernel = Interpreter(Module((PrimFunc("main", (out,), (loop,)),)))
        got, want = np.full((2, len(COUNTS), 5), 77, np.int64)
        try:
            for row, count in enumerate(COUNTS):
                want[row, evaluate(expr, count, expr.exact) % 5] = INT64.wrap(evaluate(expr, count, False))
        except ZeroDivisionError:
            with pytest.raises(TircError, match="division by zero"):
                kernel(got)
        else:
            kernel(got)
            assert (got == want).all(), expr
            compared += 1
    assert compared > 150
