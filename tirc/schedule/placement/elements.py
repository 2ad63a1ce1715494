"""From an element to the instances of a block that touch it."""

from __future__ import annotations

from collections.abc import Sequence

from tirc.analysis.footprint import is_plain
from tirc.analysis.pairs import Touch
from tirc.arith import Linear, to_expr
from tirc.arith.unparse import natural_dtype
from tirc.ir import Expr, Var
from tirc.ir.build import cast
from tirc.ir.rewrite import substitute
from tirc.schedule.inverse import put, solve
from tirc.schedule.placement.instances import Instances


class Inverse:
    """The axes of the instances at which the indices of `touch` have given values."""

    def __init__(self, instances: Instances, touch: Touch) -> None:
        facts = touch.facts
        unknowns = [var for var in facts.domains if var not in instances.outer.scope]
        # An axis with one value is still better told by the element, which means the same under any loops.
        axes = list(zip(instances.variables, instances.hull, strict=True))
        settled = {var: comb.base for var, comb in axes if not comb.digits}
        for var, value in settled.items():
            facts = facts.declare(var, Linear(facts.lower(value)), Linear(facts.upper(value)))
        self._element = [Var("element", natural_dtype(index)) for index in touch.indices]
        known = [pair for pair in zip(touch.indices, self._element, strict=True) if not pair[0].volatile]
        for index, var in known:
            facts = facts.declare(var, Linear(facts.lower(index) - 1), Linear(facts.upper(index) + 1))
        found = settled | solve(
            [index for index, _ in known], unknowns, [Linear.of(var) for _, var in known], facts
        )
        self._block, self._facts = instances.block, facts
        allowed = instances.outer.scope | set(self._element)
        self.axes = [
            form if (form := found.get(var)) is not None and is_plain(form) and form.vars <= allowed else None
            for var in instances.variables
        ]

    def at(self, element: Touch) -> list[Linear | None]:
        """For each axis its value, or None if the element does not decide it."""
        values = dict(zip(self._element, element.indices, strict=True))

        def value(form: Linear) -> Linear | None:
            if isinstance(atom := form.atom, Var) and atom in values:
                return values[atom]
            is_known = all(is_plain(values[var]) for var in form.vars & values.keys())
            return put(form, values, element.facts) if is_known else None

        return [None if form is None else value(form) for form in self.axes]

    def expressions(self, element: Sequence[Expr]) -> dict[Var, Expr | None]:
        """The same, for an element as the program writes it."""
        values = {var: cast(index, var.dtype) for var, index in zip(self._element, element, strict=True)}
        return {
            axis.var: None if form is None else substitute(to_expr(form, self._facts, axis.var.dtype), values)
            for axis, form in zip(self._block.axes, self.axes, strict=True)
        }
