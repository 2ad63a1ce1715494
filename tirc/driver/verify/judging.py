"""The verdict on one trial of two programs, and the message that shows a difference."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from tirc.backend.numbers import Array
from tirc.driver.arrays import type_of
from tirc.driver.compilation import reachable
from tirc.driver.verify.blame import writer
from tirc.driver.verify.running import RETURNED, CannotRun, Outcome, Written
from tirc.driver.verify.shake import Shake
from tirc.driver.verify.tolerance import Element, Key, Unsettled, unexplained
from tirc.driver.verify.trials import Trial
from tirc.driver.verify.verdicts import Difference, Sides, Verdict
from tirc.errors import Diagnostic, note
from tirc.ir import Module, PrimFunc

_WIDEST_STATEMENT: Final = 160


class Case(NamedTuple):
    """One trial of two programs."""

    trial: Trial
    reference: Written
    entry: str
    other: Written
    other_entry: str
    sides: Sides
    run: Callable[[Written, str, Trial], Outcome]
    #: Runs the reference, shaken. It gives None if nothing there has a licence.
    shaken: Callable[[Shake], Outcome | None]

    def verdict(self, expected: Outcome, actual: Outcome, is_heavy: bool) -> Verdict:
        first, second, _ = self.sides
        if expected.error and actual.error:
            return Verdict()
        if error := expected.error or actual.error:
            self._require_settled(expected, is_heavy)
            fails, runs = (first, second) if expected.error else (second, first)
            said = note(f"{fails} fails, and {runs} does not: {error.message}", error.span)
            return self._differs(said, *error.notes)
        kinds = [{key: type_of(array) for key, array in it.arrays.items()} for it in (expected, actual)]
        if kinds[0] != kinds[1]:
            self._require_settled(expected, is_heavy)
            a, b = [", ".join(kind for key, kind in it.items() if isinstance(key, str)) for it in kinds]
            return self._differs(note(f"{first} gives {a or 'nothing'}, and {second} {b or 'nothing'}"))
        shakes: list[Shake] = []

        def counted(shake: Shake) -> Outcome | None:
            shakes.append(shake)
            return self.shaken(shake)

        element = unexplained(
            expected.arrays, actual.arrays, counted, is_whole=self.trial.is_whole, is_heavy=is_heavy
        )
        if element is None:
            return Verdict(1, licensed=int(bool(shakes)))
        return self._differs(
            *self._describe(element, expected.arrays[element.key], actual.arrays[element.key]),
            key=element.key,
        )

    def _require_settled(self, expected: Outcome, is_heavy: bool) -> None:
        """Raises if the reference itself can be shaken into ending another way."""

        def ending(outcome: Outcome) -> object:
            return outcome.error is None and [array.shape for array in outcome.arrays.values()]

        for number in range(2 if is_heavy else 10):
            if (outcome := self.shaken(Shake(number))) is not None and ending(outcome) != ending(expected):
                raise Unsettled

    def _differs(self, *notes: Diagnostic, key: Key = RETURNED) -> Verdict:
        entry, func = self.entry, self.reference.module.by_name[self.entry]
        span = func.span if isinstance(func, PrimFunc) else func.end
        span = self.trial.signature.params[key].span if isinstance(key, int) else span
        where = note(f"this happens{'' if entry == 'main' else f' in {entry},'} on {self.trial.description}")
        diagnostic = Diagnostic("error", self.sides.headline, span, (*notes, where))
        return Verdict(1, Difference(diagnostic, self.trial.by_name, entry))

    def _name(self, key: Key) -> str:
        return key if isinstance(key, str) else self.trial.signature.params[key].name

    def _describe(self, element: Element, expected: Array, actual: Array) -> Iterator[Diagnostic]:
        (first, second, _), array = self.sides, self._name(element.key)
        name = f"{array}{list(element.place) or ''}"
        yield note(
            f"{name} is {expected[element.place]!s} in {first}, but {actual[element.place]!s} in {second}"
        )
        limit = (
            f"this one may differ by {element.allowed:.2g}" if element.allowed else "this one must be exact"
        )
        yield note(f"elements of {array} that differ: {element.differing} of {expected.size}; {limit}")
        if element.key != RETURNED:
            for side, program, entry in (
                (first, self.reference, self.entry),
                (second, self.other, self.other_entry),
            ):
                yield from self._written(side, reachable(program.module, entry), entry, element, expected)

    def _written(
        self, side: str, module: Module, entry: str, element: Element, array: Array
    ) -> Iterator[Diagnostic]:
        def run(tagged: Module, trial: Trial) -> Outcome:
            return self.run(Written(tagged), entry, trial)

        try:
            store = writer(module, entry, self.trial, element, array.dtype, run)
        except CannotRun:
            return
        if store is False:
            yield note(f"in {side}, no store writes it")
        elif store is not True:
            text = repr(store)
            text = text if len(text) <= _WIDEST_STATEMENT else f"{text[:_WIDEST_STATEMENT]}..."
            is_shown = store.span is not None and store.span.text == repr(store)
            yield note(f"in {side}, {'this' if is_shown else f'`{text}`'} writes it last", store.span)
