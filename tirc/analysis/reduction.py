"""Reductions: stores such as `B[i] = B[i] + x`, and when their order does not matter.

Integer, logical, min and max updates give one result in any order. Float sums and products do not,
and are reordered only under the licence of a declared reduce axis.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from functools import reduce
from typing import Final, NamedTuple

from tirc.analysis.access import Access
from tirc.arith import Linear
from tirc.arith.linear import Atom, vars_of
from tirc.arith.sets import Instance
from tirc.ir import Binary, Block, Call, Callee, Cast, Const, DType, Expr, For, Load, Op, Store, Var
from tirc.ir.build import binary, broadcast, cast
from tirc.ir.walk import has_effects, subexprs

#: These commute with wrapping, so an integer may be widened on the way.
_WRAPPING: Final = frozenset({"+", "*", "&", "|", "^"})
#: The operations that commute, and that associate but for rounding.
COMBINERS: Final = _WRAPPING | {"min", "max", "and", "or"}


class Update(NamedTuple):
    """A store of `held op operand` to the place that `held` loads, up to bracketing."""

    op: Op
    operand: Expr
    held: Load

    @property
    def is_exact(self) -> bool:
        """Whether such updates give the same result in any order."""
        return not self.held.dtype.is_float or self.op in ("min", "max")


def update_of(store: Store) -> Update | None:
    """`store` as a commutative and associative update. Its operand may still read the same buffer."""
    value, target = store.value, Load(store.buffer, store.indices)
    if store.mask is not None or value.dtype.lanes > 1 or has_effects(*store.exprs):
        return None
    held: Expr = target
    if isinstance(value, Cast) and _widens(target.dtype, value.value.dtype):
        value = value.value
        held = Cast(value.dtype, target)
    if isinstance(value, Call) and (value.callee, value.name) == (Callee.INTRINSIC, "fma"):
        value = Binary("+", value.args[2], Binary("*", value.args[0], value.args[1]))
    if not isinstance(value, Binary):
        return None
    op: Op = "+" if value.op == "-" else value.op
    if op not in (COMBINERS if held is target else _WRAPPING) or (value.dtype.is_bool and op in ("+", "*")):
        return None
    terms = _terms(value, op)
    own = [position for position, (term, _) in enumerate(terms) if term == held]
    if len(own) != 1 or terms[own[0]][1]:
        return None
    found = terms.pop(own[0])[0]
    load = found if held is target else found.args[0]
    assert isinstance(load, Load)
    parts = [binary("-", identity(op, term.dtype), term) if minus else term for term, minus in terms]
    return Update(op, cast(reduce(lambda a, b: binary(op, a, b), parts), target.dtype), load)


def plain_update(store: Store) -> Update | None:
    """`store` as an update that is written `held op operand`, in any number of lanes."""
    value = store.value
    if isinstance(value, Binary) and value.op in COMBINERS:
        for held, operand in (value.a, value.b), (value.b, value.a):
            if (
                isinstance(held, Load)
                and (held.buffer, held.indices) == (store.buffer, store.indices)
                and held.mask in (None, store.mask)
            ):
                return Update(value.op, operand, held)
    return None


def needs_licence(dtype: DType) -> bool:
    """Integers need none. 16-bit floats do without, since any other order gives visibly other sums."""
    return dtype.is_float and dtype.bits > 16


def _widens(narrow: DType, wide: DType) -> bool:
    return narrow.bits <= wide.bits and (
        (narrow.is_int and wide.is_int) or (narrow.is_float and wide.is_float)
    )


def _terms(value: Expr, op: Op) -> list[tuple[Expr, bool]]:
    """The operands of `a op b op ...`, each with whether it is subtracted."""
    terms, stack = [], [(value, False)]
    while stack:
        expr, minus = stack.pop()
        if isinstance(expr, Binary) and (expr.op == op or (expr.op, op) == ("-", "+")):
            stack += (expr.b, minus != (expr.op == "-")), (expr.a, minus)
        else:
            terms.append((expr, minus))
    return terms


def identity(op: Op, dtype: DType) -> Expr:
    """The `e` for which `e op x` is `x`, bit for bit."""
    scalar = dtype.scalar
    value: int | float
    if scalar.is_float:
        value = {"+": -0.0, "*": 1.0, "min": math.inf, "max": -math.inf}[op]
    else:
        low, high = scalar.limits
        value = {"*": 1, "and": 1, "&": scalar.wrap(-1), "min": high, "max": low}.get(op, 0)
    return broadcast(Const(value, scalar), dtype.lanes)


def update_at(access: Access) -> Update | None:
    """The update of which `access` is the store, or the load of what is held."""
    store = access.site.stmt
    update = update_of(store) if isinstance(store, Store) else None
    if update is None or update.held in subexprs(update.operand):
        return None
    return update if access.node is store or access.node is update.held else None


class Licence(NamedTuple):
    """Two instances of a float update may swap if they differ only in `loops`, and agree on `fixed`."""

    loops: frozenset[Var]
    fixed: tuple[Linear, ...]

    def allows(self, free: Collection[Var], same: Collection[Atom]) -> bool:
        """Whether instances may swap that differ only in the loops `free`, and agree on the atoms `same`."""
        atoms = (atom for form in self.fixed for atom in form.terms)
        return self.loops.issuperset(free) and all(it in same or vars_of(it).isdisjoint(free) for it in atoms)

    def exceeded(self, first: Instance, second: Instance, loops: Iterable[For]) -> str:
        """That two instances, from iterations of `loops`, may not swap."""
        kept = [*self.fixed, *(Linear.of(it.var) for it in loops if it.var not in self.loops)]
        differ = (f"{first.form(it)} {sign} {second.form(it)}" for it in kept for sign in "<>")
        return f"({' or '.join(differ) or 'false'})"


def licence(access: Access) -> Licence:
    """What the reduce axes around `access` allow, or the marks that stand for them once blocks are gone."""
    loops = {loop.var for loop in access.loops if loop.reduces}
    fixed = []
    for block in access.site.path:
        for axis in block.axes if isinstance(block, Block) else ():
            form = access.facts.index(axis.var)
            if axis.kind == "reduce":
                loops |= form.vars
            else:
                fixed.append(form)
    return Licence(frozenset(loops), tuple(fixed))


def common_licence(a: Access, b: Access, *, strict_float: bool) -> Licence | None:
    """How far `a` and `b` may swap, if they are updates of one reduction."""
    first, second = update_at(a), update_at(b)
    if first is None or second is None or first.op != second.op or a.place.frame is not b.place.frame:
        return None
    if first.is_exact:
        return Licence(frozenset(loop.var for loop in a.loops), ())
    allowed = licence(a)
    return allowed if allowed == licence(b) and not strict_float else None
