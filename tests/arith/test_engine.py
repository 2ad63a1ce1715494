"""The question engine against brute force, on random index expressions."""

import itertools
import operator
import random

import pytest

from tirc.arith import Facts, Linear, to_condition, to_expr
from tirc.arith.sets import proves
from tirc.arith.simplify import simplify_index, simplify_value
from tirc.ir import INT32, Binary, Cast, Const, Not, Select, Var
from tirc.ir.build import binary, integer

n, i, j, k = (Var(name, INT32) for name in "nijk")


def truncate(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATIONS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod,
    "/": truncate, "truncmod": lambda a, b: a - truncate(a, b) * b, "ceildiv": lambda a, b: -(-a // b),
    "min": min, "max": max, "&": operator.and_, "^": operator.xor, "<<": operator.lshift, ">>": operator.rshift,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne,
    "and": lambda a, b: a and b, "or": lambda a, b: a or b,
}  # fmt: skip


def value(expr, point, wrap=False):
    match expr:
        case Var():
            return point[expr]
        case Const(constant):
            return constant
        case Not(inner):
            return not value(inner, point)
        case Select(condition, then, otherwise):
            return value(then if value(condition, point) else otherwise, point, wrap)
        case Cast(inner):
            result = value(inner, point, wrap)
        case Binary(op, a, b):
            wrap = wrap and not expr.dtype.is_bool
            result = OPERATIONS[op](value(a, point, wrap), value(b, point, wrap))
    return expr.dtype.wrap(result) if wrap else result


def random_index(rng, depth, scale=1):
    if not depth or rng.random() < 0.15:
        return rng.choice([i, j, k, n, i, j, integer(rng.randint(-4, 9))])
    a, b = (random_index(rng, depth - 1, scale) for _ in "ab")
    divisor = rng.choice([2, 2, 3, 4, 4, 8, 12, -3, binary("+", n, 1)])
    return rng.choice([
        lambda: binary(rng.choice(["+", "+", "-", "min", "max", "*"]), a, b),
        lambda: binary("+", binary("*", a, rng.choice([2, 4, 8, -3, n, 4 * scale])), b),
        lambda: binary(rng.choice(["//", "%", "//", "%", "/", "truncmod", "ceildiv"]), a, divisor),
        lambda: binary("+", binary("*", binary("//", a, divisor), divisor), binary("%", a, divisor)),
        lambda: binary(rng.choice(["&", "^", "<<", ">>"]), a, rng.choice([1, 3, 6])),
        lambda: Select(random_condition(rng, depth - 1), a, b),
    ])()  # fmt: skip


def random_condition(rng, depth):
    if depth and rng.random() < 0.3:
        return binary(rng.choice(["and", "or"]), *(random_condition(rng, depth - 1) for _ in "ab"))
    comparison = rng.choice(["<", "<=", ">", ">=", "==", "!="])
    return binary(comparison, random_index(rng, depth), random_index(rng, min(depth, 1)))


def random_scope(rng):
    """Facts about a loop nest under a guard, and each point that reaches it."""
    bounds = [
        (
            i,
            integer(rng.choice([0, 0, -2])),
            rng.choice([integer(5), n, binary("ceildiv", n, 2), binary("*", n, 2)]),
        ),
        (
            j,
            rng.choice([integer(0), integer(0), i]),
            rng.choice([integer(4), binary("+", n, 1), binary("min", n, 3)]),
        ),
        (k, integer(0), integer(rng.choice([1, 2, 4]))),
    ]
    guard = random_condition(rng, 1) if rng.random() < 0.6 else binary("==", 0, 0)
    facts, points = Facts().size(n, 0, 1000), [{n: size} for size in (0, 1, 3, 4)]
    for var, start, stop in bounds:
        facts = facts.loop(var, start, stop)
        points = [at | {var: x} for at in points for x in range(value(start, at), value(stop, at))]
    return facts.assume(guard), [at for at in points if value(guard, at)]


def check_seed(seed):
    rng = random.Random(seed)
    facts, points = random_scope(rng)
    index, wrapping, condition = random_index(rng, 3), random_index(rng, 2, 2**27), random_condition(rng, 2)
    form = facts.index(index)
    low, high = facts.bounds(form)
    least, greatest = to_expr(facts.least(form, [j, k]), facts), to_expr(facts.greatest(form, [j, k]), facts)
    normal, simple, as_value = (
        to_expr(form, facts),
        simplify_index(index, facts),
        simplify_value(wrapping, facts),
    )
    conditions = simplify_value(condition, facts), to_condition(facts.reduce(facts.formula(condition)), facts)
    for at in points:
        expected = value(index, at)
        assert value(normal, at) == value(simple, at) == expected, (index, normal, simple, at)
        assert low <= expected <= high and value(least, at) <= expected <= value(greatest, at), (index, at)
        assert value(as_value, at, wrap=True) == value(wrapping, at, wrap=True), (wrapping, as_value, at)
        assert all(bool(value(it, at)) == bool(value(condition, at)) for it in conditions), (
            condition,
            conditions,
        )
    if seed % 4 == 0 and proves(facts, facts.formula(condition)):
        assert all(value(condition, at) for at in points), condition


@pytest.mark.parametrize("batch", range(6))
def test_forms_bounds_and_proofs_agree_with_brute_force(batch):
    for seed in range(batch * 100, batch * 100 + 100):
        check_seed(seed)


def nest(*extents):
    facts = Facts().size(n, 0, 2**31 - 1)
    for var, extent in zip((i, j, k), extents, strict=False):
        facts = facts.loop(var, integer(0), integer(extent) if isinstance(extent, int) else extent)
    return facts


def test_digits_of_a_fused_loop_recombine():
    digits = binary(
        "+", binary("*", binary("//", i, 12), 12), binary("*", binary("//", binary("%", i, 12), 4), 4)
    )
    assert nest(48).index(binary("+", digits, binary("%", i, 4))) == Linear.of(i)


def test_ranges_alone_bound_a_flat_symbolic_index():
    facts = nest(n, n)
    flat = facts.index(binary("+", binary("*", i, n), j))
    assert facts.within(flat, facts.index(binary("*", n, n)))
    assert facts.divmod(flat, Linear.of(n)) == (Linear.of(i), Linear.of(j))


def test_ranges_alone_prove_the_guard_of_a_whole_tile():
    guard = binary("<", binary("+", binary("*", i, 8), j), n)
    assert nest(binary("//", n, 8), 8).decide(guard) is True
    assert nest(binary("ceildiv", n, 8), 8).decide(guard) is None


def test_ranges_alone_bound_the_row_of_a_whole_tile_of_a_fused_loop():
    area, tile = binary("*", n, n), binary("*", i, 8)
    facts = nest(binary("ceildiv", area, 8), 8).assume(binary("<=", binary("+", tile, 8), area))
    assert facts.decide(binary("<", binary("//", binary("+", tile, j), n), n)) is True


def test_isl_proves_what_ranges_cannot():
    facts = nest(100, 100)
    parity = binary(
        "!=", binary("%", binary("*", i, 2), 4), binary("+", binary("%", binary("*", j, 6), 4), 1)
    )
    assert proves(facts, facts.formula(parity))
    assert not proves(facts, facts.formula(binary("!=", i, j)))


def test_a_value_that_wraps_is_not_simplified_as_an_index():
    product = binary("//", binary("*", i, 2**30), 2**30)
    assert simplify_index(product, nest(8)) is i
    assert simplify_value(product, nest(8)) == product


def test_a_division_that_may_fail_is_kept():
    risky = binary("*", binary("//", i, n), 0)
    assert simplify_value(risky, nest(8)) == risky


def test_a_long_sum_is_normalised():
    total = i
    for term in itertools.islice(itertools.cycle([j, k, i]), 9_999):
        total = binary("+", total, term)
    assert nest(4, 4, 4).index(total).terms == {i: 3334, j: 3333, k: 3333}
