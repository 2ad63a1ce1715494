"""Exact questions about sets of integer points, answered by isl when ranges do not settle them.

A `System` is a conjunction over named unknowns. Whatever isl cannot express, such as a product or
a value from memory, becomes an unknown of its own. The system then holds more points than the
program reaches, and is no longer `exact`: its emptiness still proves, but its points witness nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import filterfalse
from typing import TYPE_CHECKING, Final, TypeVar

from tirc.arith.facts import Facts
from tirc.arith.linear import (
    Atom,
    Choice,
    Division,
    Extreme,
    Formula,
    Junction,
    Linear,
    Quotient,
    Test,
    is_volatile,
    vars_of,
)
from tirc.ir import Var

if TYPE_CHECKING:
    import islpy

_T = TypeVar("_T")

#: isl gives up after this many of its own steps, so no answer depends on the clock.
_MAX_OPERATIONS: Final = 2_000_000
#: A system with more unknowns than this is not attempted.
_MAX_UNKNOWNS: Final = 160

Point = dict[str, int]


class System:
    """Unknowns and constraints, as isl text. The variables of `outside` are one for all instances."""

    def __init__(self, outside: Collection[Var] = ()) -> None:
        self.outside: Final = frozenset(outside)
        self.unknowns: list[str] = []
        self.constraints: list[str] = []
        self.exact = True
        #: Whether the program surely gets to each instance.
        self.reached = True
        self.common: dict[Atom, str] = {}

    @property
    def witnesses(self) -> bool:
        """Whether each point is something that the program does."""
        return self.exact and self.reached

    def unknown(self) -> str:
        self.unknowns.append(f"x{len(self.unknowns)}")
        return self.unknowns[-1]

    def require(self, constraint: str) -> None:
        self.constraints.append(constraint)

    def instance(self, facts: Facts) -> Instance:
        """One arrival at the point of the program that `facts` describe."""
        return Instance(self, facts)

    def to_set(self, keep: Sequence[str] | None = None) -> islpy.Set:
        """The points, or their projection on the unknowns `keep`. Call it inside `solve`."""
        import islpy

        kept = self.unknowns if keep is None else keep
        if len(self.unknowns) > _MAX_UNKNOWNS:
            raise islpy.Error("too many unknowns")
        hidden = [name for name in self.unknowns if name not in kept]
        condition = " and ".join(f"({constraint})" for constraint in self.constraints) or "true"
        if hidden:
            condition = f"exists ({', '.join(hidden)} : {condition})"
        return islpy.Set.read_from_str(_context(), f"{{ [{', '.join(kept)}] : {condition} }}")

    def is_empty(self) -> bool:
        """Whether it is proved that there is no point."""
        return bool(solve(lambda: self.to_set().is_empty()))

    def first_point(self) -> Point | None:
        """The least point, with unknowns in the order of their making, if isl finds one."""
        return solve(lambda: first_point(self.to_set(), self.unknowns))


class Instance:
    def __init__(self, system: System, facts: Facts) -> None:
        self.system: Final = system
        self.facts: Final = facts
        self._own: dict[Atom, str] = {}
        system.reached &= not facts.doubts
        for var, domain in facts.domains.items():
            if domain.full:  # the others matter only if a constraint mentions them
                self.name(var)
        for guard in (*facts.guards, *filterfalse(is_volatile, facts.asserted)):
            system.require(self.condition(guard))

    def name(self, atom: Atom) -> str:
        system = self.system
        is_common = not Linear.of(atom).volatile and vars_of(atom) <= system.outside
        names = system.common if is_common else self._own
        if atom not in names:
            names[atom] = name = system.unknown()
            system.require(self._definition(atom, name))
        return names[atom]

    def form(self, form: Linear) -> str:
        terms = [f"{coefficient}*{self.name(atom)}" for atom, coefficient in form.terms.items()]
        return " + ".join([*terms, str(form.constant)]).replace("+ -", "- ")

    def condition(self, formula: Formula) -> str:
        match formula:
            case Test(form, "!="):
                return f"({self.form(form)} < 0 or {self.form(form)} > 0)"
            case Test(form, op):
                return f"{self.form(form)} {'=' if op == '==' else op} 0"
            case Junction(op, parts):
                return "(" + f" {op} ".join([self.condition(part) for part in parts]) + ")"
        return "true" if formula else "false"

    @property
    def names(self) -> dict[Atom, str]:
        return {**self.system.common, **self._own}

    def values(self, point: Point) -> dict[Var, int]:
        return {var: point[it] for var, it in self.names.items() if isinstance(var, Var) and it in point}

    def _definition(self, atom: Atom, name: str) -> str:
        match atom:
            case Var() if atom in self.facts.domains:
                low, high, step, full, _ = self.facts.domains[atom]
                self.system.exact &= full
                bounds = f"{self.form(low)} <= {name} <= {self.form(high)}"
                if abs(step) == 1:
                    return bounds
                return f"{bounds} and ({name} - ({self.form(low if step > 0 else high)})) mod {abs(step)} = 0"
            case Division(dividend, divisor) if not divisor.terms:
                if isinstance(atom, Quotient):
                    return f"0 <= {self.form(dividend)} - {divisor.constant}*{name} < {divisor.constant}"
                quotient = self.name(Quotient(dividend, divisor))
                return f"{name} = {self.form(dividend)} - {divisor.constant}*{quotient}"
            case Extreme(op, a, b):
                return self._choice(name, Test(b - a if op == "min" else a - b), a, b)
            case Choice(condition, then, otherwise):
                return self._choice(name, condition, then, otherwise)
        self.system.exact = False
        least, most = self.facts.interval(atom)
        return f"{least} <= {name} <= {most}"

    def _choice(self, name: str, condition: Formula, then: Linear, otherwise: Linear) -> str:
        test = self.condition(condition)
        return (
            f"(({test}) and {name} = {self.form(then)}) or (not ({test}) and {name} = {self.form(otherwise)})"
        )


@cache
def _context() -> islpy.Context:
    import islpy

    return islpy.Context()


def solve(question: Callable[[], _T], steps: int = _MAX_OPERATIONS) -> _T | None:
    """The answer to a question that uses isl, or None if isl runs out of steps."""
    import islpy

    _context().set_max_operations(steps)
    _context().reset_operations()
    try:
        return question()
    except islpy.Error:
        return None


def first_point(points: islpy.Set, names: Iterable[str]) -> Point | None:
    """The least point, a coordinate at a time: with a few divisions, isl's `lexmin` can take seconds."""
    import islpy

    if points.is_empty():
        return None
    point = {}
    for position, name in enumerate(names):
        if not (least := points.dim_min_val(position)).is_int():
            raise islpy.Error("no point is the least")
        points = points.fix_val(islpy.dim_type.set, position, least)
        point[name] = int(least.to_str())
    return point


def proves(facts: Facts, formula: Formula) -> bool:
    """Whether `formula` is proved to hold: by ranges if they can, and otherwise by isl."""
    formula = facts.reduce(formula)
    if formula is True:
        return True
    system = System()
    system.require(f"not ({system.instance(facts).condition(formula)})")
    return system.is_empty()
