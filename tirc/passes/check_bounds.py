"""Prove each access in bounds, refuse it with a witness, or have it checked when it runs.

    for i in range(8):                    for i in range(8):
        Y[i] = X[idx[i]]          ->          assert 0 <= idx[i] and idx[i] < 64, "..."
                                              Y[i] = X[idx[i]]

The checks are made here, before flattening, because only here does each index have its own dimension.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tirc.analysis.access import Access, Accesses, Site, accesses_of
from tirc.analysis.bounds import OUT_OF_BOUNDS, PARTITIONED, Limit, check, check_divisor, limits
from tirc.analysis.dependence import Iteration, describe_iteration, describe_sizes
from tirc.analysis.scope import entry_facts
from tirc.arith import Facts, Junction, Test, to_condition
from tirc.arith.algebra import evaluate
from tirc.arith.linear import junction
from tirc.arith.simplify import simplify_value
from tirc.errors import TircError, note
from tirc.ir import (
    Assert,
    Binary,
    Body,
    Call,
    Callee,
    Const,
    Expr,
    If,
    Jump,
    PrimFunc,
    Ramp,
    Stmt,
    Var,
    While,
)
from tirc.ir.build import TRUE, all_of, any_of, binary, lane_of, negate
from tirc.ir.expr import DIVISIONS
from tirc.ir.rewrite import map_numbered, update
from tirc.ir.walk import subexprs
from tirc.ir.wmma import wmma_call
from tirc.passes.base import Context, Pass
from tirc.passes.fixed_layouts import with_fixed_layouts
from tirc.passes.split_edges import SPLIT


@dataclass(frozen=True)
class CheckBounds(Pass):
    """Prove accesses in bounds, and add a check for each that may not be.

    runtime: add the checks. Without it, only what is sure to fail is reported.
    """

    name = "check-bounds"
    runtime: bool = True

    def run(self, func: PrimFunc, context: Context) -> PrimFunc:
        func = with_fixed_layouts(func)
        accesses = accesses_of(func)
        # A piece of a split loop may run only for the sizes that fail, though the whole loop had good ones.
        refuses = {SPLIT, PARTITIONED}.isdisjoint(dict(func.attrs)) or not entry_facts(func).sizes
        for site, division, facts in accesses.divisions if refuses else ():
            witness = check_divisor(facts, division)
            if not isinstance(witness, bool):
                raise TircError(
                    f"division by zero{_when(site, facts, witness)}", division.span or site.stmt.span
                )
        checks: dict[int, dict[Expr, Assert]] = {}
        distinct = {
            (it.facts, it.site.order, it.buffer, it.indices): it
            for it in accesses.all[::-1]
            if it.definite or (it.described and wmma_call(it.site.stmt))
        }
        for access in reversed(distinct.values()):
            for limit in limits(accesses, access):
                unproved = [it for it in limit.conditions if not _proved(access, limit, it, refuses=refuses)]
                if unproved and self.runtime:
                    site, condition = _condition(accesses, access, unproved)
                    if not site.facts.decide(condition):
                        assertion = Assert(condition, _message(access, limit), span=access.node.span)
                        checks.setdefault(site.order, {}).setdefault(condition, assertion)
        for assertion in (assertion for group in checks.values() for assertion in group.values()):
            context.remark(assertion.span, "this access is checked at run time")
        if not checks:
            return func
        body = map_numbered(func.body, lambda order, it: _checked(it, tuple(checks.get(order, {}).values())))
        return update(func, body=body)


def _checked(stmt: Stmt, checks: Body) -> Body:
    if checks and isinstance(stmt, While):  # its condition is evaluated on every round
        leave = If(negate(stmt.condition), (Jump("break"),))
        return (replace(stmt, condition=TRUE, body=(*checks, leave, *stmt.body)),)
    return *checks, stmt


def _proved(access: Access, limit: Limit, condition: Expr, *, refuses: bool) -> bool:
    facts = access.facts
    if isinstance(at := limit.value, Binary) and at.op in DIVISIONS and not isinstance(at.b, Const):
        facts = facts.assume(binary("!=", at.b, 0), asserted=True)  # or the access is never made
    verdict = check(facts, facts.formula(condition))
    if isinstance(verdict, bool) or not refuses:
        return verdict is True
    index, extent = (evaluate(facts.index(expr), verdict) for expr in (limit.value, limit.extent))
    if limit.dimension is None:
        detail = f"element {index} of the view lies outside {limit.buffer.name}"
    else:
        detail = f"{_which(limit)} is {'' if index is None else f'{index}, '}outside range({extent})"
    raise TircError(
        f"{access.buffer.name} is {'written' if access.writes else 'read'} out of bounds: "
        f"{detail}{_when(access.site, facts, verdict)}",
        access.node.span or access.site.stmt.span,
        notes=[note(f"{limit.buffer.name} is declared here", limit.buffer.span)] if limit.buffer.span else [],
        hint="shorten the loop, or guard the access with if or T.if_then_else",
    )


def _when(site: Site, facts: Facts, witness: Iteration) -> str:
    iteration, sizes = describe_iteration(witness, site.loops), describe_sizes(facts, witness)
    return (f" when {iteration}" if iteration else "") + (f" ({sizes})" if sizes else "")


def _message(access: Access, limit: Limit) -> str:
    if limit.dimension is None:
        return f"{access.buffer.name} {OUT_OF_BOUNDS} it reaches outside {limit.buffer.name}"
    return f"{limit.buffer.name} {OUT_OF_BOUNDS} {_which(limit)} is outside range({limit.extent})"


def _which(limit: Limit) -> str:
    return f"the index in dimension {limit.dimension}" if len(limit.buffer.shape) > 1 else "the index"


def _condition(accesses: Accesses, access: Access, demands: list[Expr]) -> tuple[Site, Expr]:
    """A scalar condition that holds if the access is skipped or meets `demands`, and where to test it."""
    if (hoisted := _before_loops(accesses, access, demands)) is not None:
        return hoisted
    for node in subexprs(*access.guards, *demands):
        if isinstance(node, Call) and node.callee in (Callee.EXTERN, Callee.FUNCTION):
            message = (
                f"this call decides which element of {access.buffer.name} is used, so it cannot be checked"
            )
            raise TircError(message, node.span, hint="give the call's result a name on the line before")
    lanes: Iterable[int] = range(max(expr.dtype.lanes for expr in (*access.guards, *demands)))
    vectors = [node for node in subexprs(*demands) if node.dtype.lanes > 1 and node not in demands]
    if not access.guards and sum(isinstance(node, Ramp) for node in vectors) and _is_affine(vectors):
        lanes = (0, vectors[0].dtype.lanes - 1)
    condition = all_of(
        any_of(
            [*(negate(lane_of(guard, n)) for guard in access.guards), all_of(lane_of(d, n) for d in demands)]
        )
        for n in lanes
    )
    return access.site, simplify_value(condition, access.site.facts)


def _is_affine(vectors: list[Expr]) -> bool:
    """Whether the first and the last lane bound all the others."""
    return all(node.exact and all(arg.dtype.lanes == 1 for arg in node.args) for node in vectors)


def _before_loops(accesses: Accesses, access: Access, demands: list[Expr]) -> tuple[Site, Expr] | None:
    """The check as a condition on sizes, made once before the nest, if that says exactly the same."""
    facts = access.facts
    if not access.loops or facts.guards or facts.doubts:
        return None
    site = accesses.loop_sites[access.loops[0].var]
    running = [var for var in facts.domains if var not in facts.sizes]
    domains = [facts.domains[var] for var in running]
    if not all(it.full and abs(it.step) == 1 and it.low.vars | it.high.vars <= facts.sizes for it in domains):
        return None
    tests = [facts.formula(demand) for demand in demands]
    forms = [test.form for test in tests if isinstance(test, Test)]
    if len(forms) < len(tests) or not all(
        isinstance(atom, Var) and atom in facts.domains for form in forms for atom in form.terms
    ):
        return None
    # The worst iteration implies the best, unless its index overflows.
    ends = [facts.greatest(form, running) for form in forms if facts.may_be_huge(form)]
    holds = junction("and", map(Test, (*ends, *(facts.least(form, running) for form in forms))))
    formula = Junction("or", (*(Test(it.low - it.high - 1) for it in domains), holds))
    condition = to_condition(site.facts.reduce(formula), site.facts)
    return (site, condition) if condition.exact else None  # an unsigned or a narrow size would make it wrap
