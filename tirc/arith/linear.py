"""The normal form of an integer: a constant plus multiples of atoms. Its arithmetic never wraps.

An atom is a variable, a quotient, a remainder, a product, a choice, or an expression about which
nothing is known. Forms keep their terms in order of insertion, so results do not depend on hashes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Final, Literal, NamedTuple, TypeAlias

from tirc.ir import BufferUse, Call, Expr, Var
from tirc.ir.walk import subexprs

_NO_VARS: Final[frozenset[Var]] = frozenset()


class Compound:
    """An atom that is not a variable. It is `volatile` if its value depends on what memory holds."""

    __slots__ = ("_hash", "_key", "size", "vars", "volatile")

    def __init__(self, key: object, parts: Iterable[Linear]) -> None:
        self._key = type(self), key
        self._hash: Final = hash(self._key)
        self.vars, self.volatile, self.size = _NO_VARS, False, 1
        for part in parts:
            self.vars |= part.vars
            self.volatile |= part.volatile
            self.size += part.size

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Compound) or self._hash != other._hash:
            return False
        if self._key is not other._key and self._key == other._key:
            # With one key between them, large equal atoms are compared in depth only once.
            self._key = other._key = min(self._key, other._key, key=id)
        return self._key is other._key


Atom: TypeAlias = Var | Compound


class Division(Compound):
    """Floor division by a positive `divisor`. Outside the code where it is positive, it counts as 1."""

    __slots__ = __match_args__ = ("dividend", "divisor")

    def __init__(self, dividend: Linear, divisor: Linear) -> None:
        super().__init__((dividend, divisor), (dividend, divisor))
        self.dividend: Final = dividend
        self.divisor: Final = divisor


class Quotient(Division):
    __slots__ = ()


class Remainder(Division):
    __slots__ = ()


class Extreme(Compound):
    __slots__ = ("a", "b", "op")
    __match_args__ = ("op", "a", "b")

    def __init__(self, op: Literal["min", "max"], a: Linear, b: Linear) -> None:
        super().__init__((op, frozenset((a, b))), (a, b))
        self.op: Final = op
        self.a: Final = a
        self.b: Final = b


class Product(Compound):
    """Two or more atoms, none of them a product."""

    __slots__ = __match_args__ = ("factors",)

    def __init__(self, factors: tuple[Atom, ...]) -> None:
        super().__init__(frozenset(Counter(factors).items()), map(Linear.of, factors))
        self.factors: Final = factors


class Choice(Compound):
    __slots__ = ("condition", "otherwise", "then")
    __match_args__ = ("condition", "then", "otherwise")

    def __init__(self, condition: Formula, then: Linear, otherwise: Linear) -> None:
        super().__init__((condition, then, otherwise), (*forms_in(condition), then, otherwise))
        self.condition: Final = condition
        self.then: Final = then
        self.otherwise: Final = otherwise


class Opaque(Compound):
    """`expr`, within `low` and `high`: as a value if it `wraps`, and otherwise as an index."""

    __slots__ = ("expr", "high", "low", "wraps")

    def __init__(self, expr: Expr, wraps: bool, low: int, high: int) -> None:
        # A call may give another result each time, so no two mentions of one are the same atom.
        nodes = list(subexprs(expr))
        calls = any(isinstance(node, Call) and node.callee.name != "INTRINSIC" for node in nodes)
        super().__init__(object() if calls else (expr, wraps), ())
        self.expr: Final = expr
        self.wraps: Final = wraps
        self.low: Final = low
        self.high: Final = high
        self.vars = frozenset(node for node in nodes if isinstance(node, Var))
        self.volatile = calls or expr.dtype.lanes > 1 or any(isinstance(node, BufferUse) for node in nodes)
        self.size = len(nodes)


def vars_of(atom: Atom) -> frozenset[Var]:
    return frozenset((atom,)) if isinstance(atom, Var) else atom.vars


def factors_of(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors if isinstance(atom, Product) else (atom,)


def _without(factors: tuple[Atom, ...], removed: tuple[Atom, ...]) -> tuple[Atom, ...] | None:
    """What is left of `factors`, if they hold all of `removed`."""
    for atom in removed:
        if atom not in factors:
            return None
        position = factors.index(atom)
        factors = factors[:position] + factors[position + 1 :]
    return factors


class Linear:
    """`constant + sum(coefficient * atom)`. No coefficient is zero."""

    __slots__ = ("_hash", "_vars", "constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Atom, int] | None = None) -> None:
        self.constant: Final = constant
        self.terms: Final[dict[Atom, int]] = terms or {}
        self._hash: int | None = None
        self._vars: frozenset[Var] | None = None

    @staticmethod
    def of(atom: Atom) -> Linear:
        return Linear(0, {atom: 1})

    @staticmethod
    def sum(forms: Iterable[Linear]) -> Linear:
        constant = 0
        terms: dict[Atom, int] = {}
        for form in forms:
            constant += form.constant
            if not terms:
                terms.update(form.terms)
                continue
            for atom, coefficient in form.terms.items():
                if total := terms.get(atom, 0) + coefficient:
                    terms[atom] = total
                else:
                    del terms[atom]
        return Linear(constant, terms)

    @staticmethod
    def product(factors: Iterable[Atom]) -> Linear:
        atoms = tuple(factors)
        return Linear.of(atoms[0] if len(atoms) == 1 else Product(atoms)) if atoms else ONE

    @property
    def value(self) -> int | None:
        """The constant, if there is nothing else."""
        return None if self.terms else self.constant

    @property
    def atom(self) -> Atom | None:
        """The atom, if the form is just that."""
        if len(self.terms) == 1 and not self.constant:
            ((atom, coefficient),) = self.terms.items()
            return atom if coefficient == 1 else None
        return None

    @property
    def vars(self) -> frozenset[Var]:
        if self._vars is None:
            self._vars = _NO_VARS.union(*map(vars_of, self.terms))
        return self._vars

    @property
    def volatile(self) -> bool:
        return bool(self.terms) and any(isinstance(atom, Compound) and atom.volatile for atom in self.terms)

    @property
    def size(self) -> int:
        """About the number of nodes in the form, written out."""
        return 1 + sum(1 if isinstance(atom, Var) else atom.size for atom in self.terms)

    def split(self, chosen: Callable[[Atom, int], bool]) -> tuple[Linear, Linear]:
        """The terms that are `chosen`, and the others with the constant."""
        picked = {atom: coefficient for atom, coefficient in self.terms.items() if chosen(atom, coefficient)}
        rest = {atom: coefficient for atom, coefficient in self.terms.items() if atom not in picked}
        return Linear(0, picked), Linear(self.constant, rest)

    def split_vars(self, chosen: Iterable[Var]) -> tuple[Linear, Linear]:
        """The terms that mention one of `chosen`, and the others with the constant."""
        wanted = frozenset(chosen)
        return self.split(lambda atom, _: not wanted.isdisjoint(vars_of(atom)))

    def factor(self, divisor: Atom) -> tuple[Linear, Linear]:
        """`(p, q)` such that the form is `divisor * p + q`, and `divisor` divides no term of `q`."""
        wanted, multiples, rest = factors_of(divisor), [], {}
        for atom, coefficient in self.terms.items():
            if (cofactors := _without(factors_of(atom), wanted)) is None:
                rest[atom] = coefficient
            else:
                multiples.append(Linear.product(cofactors) * coefficient)
        return Linear.sum(multiples), Linear(self.constant, rest)

    def slope(self, var: Var) -> Linear | None:
        """How much the form grows with each unit of `var`, if that does not depend on `var`."""
        if self.terms.keys() == self.vars:  # a plain sum of variables, as most forms are
            return Linear(self.terms.get(var, 0))
        slope, rest = self.factor(var)
        return None if var in slope.vars or var in rest.vars else slope

    def shrunk(self, divisor: int) -> Linear:
        """The form floor-divided by a `divisor` that divides every coefficient."""
        terms = {atom: coefficient // divisor for atom, coefficient in self.terms.items()}
        return Linear(self.constant // divisor, terms)

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms) if other else self
        return self._plus(other, 1)

    def __sub__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant - other, self.terms) if other else self
        return self._plus(other, -1)

    def _plus(self, other: Linear, sign: int) -> Linear:
        terms = self.terms
        if other.terms:
            terms = terms.copy()
            for atom, coefficient in other.terms.items():
                if total := terms.get(atom, 0) + sign * coefficient:
                    terms[atom] = total
                else:
                    del terms[atom]
        return Linear(self.constant + sign * other.constant, terms)

    def __neg__(self) -> Linear:
        return Linear(-self.constant, self.terms and {atom: -weight for atom, weight in self.terms.items()})

    def __mul__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else ZERO
            terms = self.terms and {atom: coefficient * other for atom, coefficient in self.terms.items()}
            return Linear(self.constant * other, terms)
        if not other.terms or not self.terms:
            return other * self.constant if other.terms else self * other.constant
        products = [
            Linear.product(factors_of(a) + factors_of(b)) * (p * q)
            for a, p in self.terms.items()
            for b, q in other.terms.items()
        ]
        return Linear.sum((*products, self * other.constant, (other - other.constant) * self.constant))

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linear) and self.constant == other.constant and self.terms == other.terms

    def __repr__(self) -> str:
        from tirc.arith.facts import Facts
        from tirc.arith.unparse import to_expr

        return repr(to_expr(self, Facts()))


ZERO: Final = Linear(0)
ONE: Final = Linear(1)


def row_major(indices: Iterable[Linear], shape: Iterable[Linear]) -> Linear:
    """The number of the element `indices` in a dense box of `shape`."""
    number = ZERO
    for index, extent in zip(indices, shape, strict=True):
        number = number * extent + index
    return number


class Test(NamedTuple):
    """`form op 0`."""

    form: Linear
    op: Literal[">=", "==", "!="] = ">="


class Junction(NamedTuple):
    op: Literal["and", "or"]
    parts: tuple[Formula, ...]


#: The normal form of a condition. One that is not about integers tests an `Opaque` atom.
Formula: TypeAlias = bool | Test | Junction


def junction(op: Literal["and", "or"], formulas: Iterable[Formula]) -> Formula:
    parts: list[Formula] = []
    for formula in formulas:
        if formula is (op == "or"):
            return formula
        if not isinstance(formula, bool):
            parts += formula.parts if isinstance(formula, Junction) and formula.op == op else (formula,)
    distinct = tuple(dict.fromkeys(parts))
    return Junction(op, distinct) if len(distinct) > 1 else distinct[0] if distinct else op == "and"


def in_box(indices: Iterable[Linear], shape: Iterable[Linear]) -> Formula:
    """That `0 <= index < extent` in each dimension."""
    sides = zip(indices, shape, strict=True)
    return junction("and", [Test(form) for index, extent in sides for form in (index, extent - index - 1)])


def opposite(formula: Formula) -> Formula:
    match formula:
        case Test(form, ">="):
            return Test(-form - 1)
        case Test(form, op):
            return Test(form, "==" if op == "!=" else "!=")
        case Junction(op, parts):
            return Junction("and" if op == "or" else "or", tuple([opposite(part) for part in parts]))
    return not formula


def conjuncts(formula: Formula) -> tuple[Formula, ...]:
    if isinstance(formula, Junction) and formula.op == "and":
        return formula.parts
    return () if formula is True else (formula,)


def tests_in(formula: Formula) -> list[Test]:
    if isinstance(formula, Junction):
        return [test for part in formula.parts for test in tests_in(part)]
    return [formula] if isinstance(formula, Test) else []


def forms_in(formula: Formula) -> list[Linear]:
    return [test.form for test in tests_in(formula)]


def is_volatile(formula: Formula) -> bool:
    return any(form.volatile for form in forms_in(formula))
