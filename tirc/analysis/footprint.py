"""The values that some indices take in one dimension, as a base plus mixed-radix digits.

Eight threads 65 apart that each read three neighbours touch `base + 65 * a + b`, with `a < 8` and
`b < 3`. That is 24 elements of a range of 458. A `Comb` numbers them in rising order, so a loop can
visit just those, and a buffer can hold them densely.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from math import gcd, prod
from typing import Final, Literal, NamedTuple

from tirc.arith import ONE, ZERO, Facts, Formula, Linear, Test
from tirc.arith.linear import Atom, Choice, Division, Extreme, Product, forms_in, junction, vars_of
from tirc.ir import Var

#: Indices with more different bases than this are bounded by numbers instead.
_MAX_BASES: Final = 4


class Digit(NamedTuple):
    """The values `stride * range(extent)`."""

    stride: int
    extent: Linear


class Comb(NamedTuple):
    """`base` plus one value of each digit.

    The finest digit comes first, and each stride exceeds all that the finer digits add up to. Only
    the last extent may be symbolic.
    """

    base: Linear
    digits: tuple[Digit, ...] = ()

    @property
    def count(self) -> Linear:  # type: ignore[override]
        return prod((digit.extent for digit in self.digits), start=ONE)

    @property
    def last(self) -> Linear:
        return self.base + _reach(self.digits)

    @property
    def has_gaps(self) -> bool:
        return any(digit.stride > 1 for digit in self.digits)

    def at(self, position: Linear, facts: Facts) -> Linear:
        """The value with the number `position`."""
        value = self.base
        for stride, extent in self.digits[:-1]:
            position, digit = facts.divmod(position, extent)
            value += digit * stride
        return value + position * (self.digits[-1].stride if self.digits else 1)

    def position(self, value: Linear, facts: Facts) -> Linear:
        """The number of `value`, which is one of the comb's."""
        rest, number = facts.recombine(value - self.base), ZERO
        for stride, extent in self.digits[::-1]:
            digit, rest = (rest, ZERO) if stride == 1 else facts.divmod(rest, stride)
            number = number * extent + digit
        return facts.recombine(number)

    def holds(self, value: Linear, facts: Facts) -> Formula:
        """That `value` is one of the comb's."""
        rest = facts.recombine(value - self.base)
        tests = [Test(rest)] if self.digits else []
        for stride, extent in self.digits[::-1]:
            digit, rest = facts.divmod(rest, stride)
            tests.append(Test(extent - digit - 1))
        return junction("and", [*tests, Test(rest, "==")])


def footprint(indices: Iterable[tuple[Facts, Linear]], outer: Facts, fixed: frozenset[Var]) -> Comb:
    """A comb that holds each index at every point of its facts, while the `fixed` variables stay put.

    It mentions no other variables, and `outer` says what is known about those.
    """
    parts = [(facts, index, *progressions(index, facts, fixed, is_plain)) for facts, index in indices]
    bases = dict.fromkeys(base - base.constant for _, _, base, _ in parts)
    if len(bases) > _MAX_BASES:
        lows, highs = zip(*(facts.bounds(index) for facts, index, _, _ in parts), strict=True)
        return _dense(Linear(min(lows)), Linear(max(highs)))
    start = extreme("min", (base for _, _, base, _ in parts), outer)
    ends = (base + _guarded_reach(index - base, digits, facts) for facts, index, base, digits in parts)
    reach = extreme("max", ends, outer) - start
    if len(bases) > 1:
        return _dense(start, start + reach)
    widest: dict[int, Linear] = {}
    for *_, digits in parts:
        filled = [it for it in digits if it.extent.terms or it.extent.constant > 0]  # not of an empty loop
        for stride, extent in merged(filled, outer)[0]:
            widest[stride] = outer.extreme("max", widest.get(stride, extent), extent)
    offsets = _offset_digits(sorted({(base - start).constant for _, _, base, _ in parts}))
    joined = merged([*map(Digit._make, widest.items()), *offsets], outer)[0]
    if not joined:
        return Comb(start)
    top = Digit(joined[-1].stride, outer.divide(reach, joined[-1].stride) + 1)
    return Comb(start, joined[:-1] if top.extent == ONE else (*joined[:-1], top))


def extreme(op: Literal["min", "max"], forms: Iterable[Linear], facts: Facts) -> Linear:
    best: dict[Linear, int] = {}
    for form in forms:
        key = form - form.constant
        best[key] = (min if op == "min" else max)(best.get(key, form.constant), form.constant)
    return reduce(lambda a, b: facts.extreme(op, a, b), [key + offset for key, offset in best.items()])


def progressions(
    index: Linear, facts: Facts, fixed: frozenset[Var], usable: Callable[[Linear], bool]
) -> tuple[Linear, list[Digit]]:
    """The least value of `index`, and a digit for each term that moves, as if they were independent.

    A term or a bound that is not `usable` gives way to its interval, which holds more values.
    """
    running = (facts.domains.keys() | index.vars) - fixed
    moving, base = index.split(lambda atom, _: not (vars_of(atom) <= fixed and usable(Linear.of(atom))))
    digits = []
    for atom, weight in moving.terms.items():
        low, high, step = facts.least(Linear.of(atom), running), facts.greatest(Linear.of(atom), running), 1
        if not (usable(low) and usable(high)):
            low, high = map(Linear, facts.interval(atom))
        elif isinstance(atom, Var) and (domain := facts.domains.get(atom)) and domain[:2] == (low, high):
            step = domain.step
        steps = facts.divide(high - low, abs(step))
        low = low if step > 0 else high + steps * step
        base += (low if weight > 0 else low + steps * abs(step)) * weight
        digits.append(Digit(abs(weight * step), steps + 1))
    return base, digits


def merged(digits: Iterable[Digit], facts: Facts) -> tuple[tuple[Digit, ...], bool]:
    """The digits of a comb that holds every sum of `digits`, and whether it holds nothing else."""
    result: list[Digit] = []
    exact = True
    for digit in sorted((it for it in digits if it.extent != ONE), key=lambda it: it.stride):
        while result:
            below, reach = result[-1], _reach(result).value
            adjoins = digit.stride % below.stride == 0 and facts.nonnegative(
                below.extent * below.stride - digit.stride
            )
            if not adjoins and reach is not None and reach < digit.stride:
                break
            exact &= adjoins
            stride = gcd(digit.stride, result.pop().stride)
            digit = Digit(stride, _reach((digit, below)).shrunk(stride) + 1)
        result.append(digit)
    return tuple(result), exact


def is_plain(form: Linear) -> bool:
    """Whether `form` is arithmetic on variables alone, so that it can be written out anywhere."""
    return all(map(_is_plain, form.terms))


def _is_plain(atom: Atom) -> bool:
    match atom:
        case Division(a, b) | Extreme(_, a, b):
            return is_plain(a) and is_plain(b)
        case Choice(condition, a, b):
            return all(map(is_plain, (*forms_in(condition), a, b)))
        case Product(factors):
            return all(map(_is_plain, factors))
    return isinstance(atom, Var)


def _dense(first: Linear, last: Linear) -> Comb:
    return Comb(first, () if first == last else (Digit(1, last - first + 1),))


def _reach(digits: Sequence[Digit]) -> Linear:
    return Linear.sum((extent - 1) * stride for stride, extent in digits) if digits else ZERO


def _guarded_reach(offset: Linear, digits: Sequence[Digit], facts: Facts) -> Linear:
    """The most that `offset` can be: all that its digits add up to, unless a guard stops it short."""
    reach = _reach(digits)
    if not reach.terms:
        return Linear(max(min(reach.constant, facts.upper(offset)), 0))
    for guard in facts.guards:
        if isinstance(guard, Test) and guard.op == ">=":
            limit = guard.form + offset
            if limit.vars <= facts.sizes and is_plain(limit) and facts.nonnegative(reach - limit):
                reach = limit
    return reach


def _offset_digits(offsets: list[int]) -> list[Digit]:
    """Digits whose sums include the rising `offsets`, which start at 0: runs at equal gaps, if they are."""
    if len(offsets) == 1:
        return []
    stride = offsets[1]
    run = next((n for n, offset in enumerate(offsets) if offset != n * stride), len(offsets))
    starts = offsets[::run]
    if offsets == [start + n * stride for start in starts for n in range(run)]:
        return [Digit(stride, Linear(run)), *_offset_digits(starts)]
    stride = gcd(*offsets)
    return [Digit(stride, Linear(offsets[-1] // stride + 1))]
