"""The search: each kind of edit in turn, at many places at once and then at fewer, until none helps.

Runs of the command are what costs. So the coarse edits come first, and a candidate is run only if it is
new, and passes as many of tirc's checks as the original did.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Final

from tirc import syntax
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.driver.reduce import graphs, kernels, lines
from tirc.driver.reduce.edits import Case, Edits
from tirc.errors import Source
from tirc.ir import Module
from tirc.ir.rewrite import deep

Kind = Callable[[Case], Edits[Any, Case]]

_SHRINKS: Final[tuple[kernels.Shrink, ...]] = (
    lambda _: 2,
    lambda n: (n + 1) // 2,
    lambda n: n - 1 if n <= 8 else n,
)


def _of_program(kind: Callable[[Module], Edits[Any, Module]]) -> Kind:
    def edits(case: Case) -> Edits[Any, Case]:
        sites, apply, in_bulk = kind(syntax.parse(case.program))
        return Edits(sites, lambda chosen: case._replace(program=str(apply(chosen))), in_bulk)

    return edits


def _of_text(field: str, kind: Callable[[str], Edits[Any, str]]) -> Kind:
    def edits(case: Case) -> Edits[Any, Case]:
        sites, apply, in_bulk = kind(getattr(case, field) or "")
        return Edits(sites, lambda chosen: case._replace(**{field: apply(chosen)}), in_bulk)

    return edits


def _kinds(is_program: bool) -> Iterator[tuple[str, Kind]]:
    """In the order to try them, each with what it makes smaller."""

    def group(what: str, *kinds: Callable[[Module], Edits[Any, Module]]) -> list[tuple[str, Kind]]:
        return [(what, _of_program(kind)) for kind in kinds if is_program]

    yield "schedule", _of_text("schedule", lines.steps)
    if not is_program:
        yield "lines", _of_text("program", lines.lines)
    yield from group("functions", graphs.callers, graphs.functions)
    yield from group("calls", graphs.calls, graphs.parameters, graphs.callers)
    yield from group("annotations", graphs.trimmings, kernels.attributes, kernels.markings)
    yield from group("extents", *(partial(kernels.extents, shrink=it) for it in _SHRINKS))
    yield from group(
        "statements", kernels.temporaries, kernels.effects, kernels.declarations, kernels.parameters
    )
    yield from group("nests", kernels.nests, kernels.axes)
    yield from group(
        "extents", *(partial(kind, shrink=it) for kind in (kernels.loops, kernels.shapes) for it in _SHRINKS)
    )
    yield from group("expressions", kernels.operations)
    yield "expressions", _of_text("program", lines.wide_literals)
    yield "schedule", _of_text("schedule", lines.factors)
    yield "schedule", _of_text("schedule", lines.lines)


def _soundness(case: Case, most: int = 3) -> int:
    """How many of these hold, up to `most`: it parses; it passes the checks; its schedule applies."""
    reached = 0
    with suppress(Exception):  # the failure that is being reduced may be a bug in these very steps
        module = syntax.parse(case.program)
        for schedule in (None, case.schedule)[: most - 1]:
            reached += 1
            Compilation(Options(schedule=Source("<schedule>", schedule) if schedule else None)).check(module)
        reached += 1
    return reached


class _Search:
    def __init__(self, case: Case, fails: Callable[[Case], bool]) -> None:
        self.case, self._fails = case, fails
        self._soundness = _soundness(case)
        self._seen = {case}

    def attempt(self, candidate: Case) -> bool:
        if candidate in self._seen:
            return False
        self._seen.add(candidate)
        if self._soundness and _soundness(candidate, self._soundness) < self._soundness:
            return False
        if is_kept := self._fails(candidate):
            self.case = candidate
        return is_kept

    def takes_tree(self) -> bool:
        """Whether the failure survives printing, without which the tree cannot be edited."""
        if not self._soundness:
            return False
        printed = self.case._replace(program=str(syntax.parse(self.case.program)))
        return printed == self.case or self.attempt(printed)

    def run(self, kind: Kind) -> Iterator[Case]:
        """Each smaller case that it finds."""
        edits = kind(self.case)
        width = len(edits.sites) if edits.in_bulk else 1
        while width and edits.sites:
            at = 0
            while at < len(edits.sites):
                if self.attempt(edits.apply(edits.sites[at : at + width])):
                    edits = kind(self.case)
                    yield self.case
                else:
                    at += width
            width = min(width, len(edits.sites))
            width = (width + 1) // 2 if width > 1 else 0


@deep
def reduced(
    case: Case, fails: Callable[[Case], bool], found: Callable[[str, Case], None] | None = None
) -> Case:
    """A case on which `fails` holds as it does on `case`, and which no single edit makes smaller.

    `found` gets each smaller case on the way, with a word for what was reduced.
    """
    search = _Search(case, fails)
    kinds = list(_kinds(search.takes_tree()))
    while True:
        before = search.case
        for what, kind in kinds:
            for smaller in search.run(kind):
                if found:
                    found(what, smaller)
        if search.case == before:
            return before
