"""Comparing a program with a reference: trial by trial, until one shows a difference.

The second program must give the reference's results, fail nowhere that it runs, and fail where one of
its assertions does. An input on which the reference fails in any other way has no result to keep.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Final, NamedTuple

import numpy as np

from tirc.backend.numbers import Array
from tirc.backend.shim import Externs
from tirc.driver.arrays import type_of
from tirc.driver.verify.blame import writer
from tirc.driver.verify.running import RETURNED, CannotRun, Engine, Outcome, Written, selected
from tirc.driver.verify.shake import Licences, Shake, shaken
from tirc.driver.verify.tolerance import Element, Key, Unsettled, unexplained
from tirc.driver.verify.trials import Settings, Trial, Trials, signature_of
from tirc.driver.verify.work import work
from tirc.errors import Diagnostic, Span, TircError, note
from tirc.ir import Assert, Buffer, Module, PrimFunc, Var
from tirc.ir.build import int_value
from tirc.ir.rewrite import deep
from tirc.ir.walk import statements

# Budgets, in stores. They are counts and not seconds, so that a verdict does not depend on the clock.
_INTERPRETED: Final = 200_000  # in all the trials together; the rest run as native code
_ALL_TRIALS: Final = 200_000_000
_HEAVY: Final = 20_000_000  # in one run
_TOO_HEAVY: Final = 200_000_000_000
_WIDEST_STATEMENT: Final = 160


class Sides(NamedTuple):
    """What messages call the two programs, and what they say if those differ."""

    first: str = "the first program"
    second: str = "the second"
    headline: str = "the two programs give different results"


class Difference(NamedTuple):
    diagnostic: Diagnostic
    #: The arguments that show it, by name.
    inputs: Mapping[str, Array]


class Verdict(NamedTuple):
    """True if trials were made, and none showed a difference."""

    #: How many trials both programs ran to the end of.
    compared: int = 0
    difference: Difference | None = None
    #: Why a function could not be tried at all.
    obstacles: tuple[Diagnostic, ...] = ()
    #: In how many trials floats differed, as the licence allows.
    licensed: int = 0

    def __bool__(self) -> bool:
        return self.compared > 0 and self.difference is None and not self.obstacles


def joined(verdicts: Iterable[Verdict]) -> Verdict:
    """It stops at the first difference."""
    total = Verdict()
    for each in verdicts:
        obstacles = (*total.obstacles, *each.obstacles)
        total = Verdict(
            total.compared + each.compared, each.difference, obstacles, total.licensed + each.licensed
        )
        if each.difference:
            break
    return total


def compare(first: Module, second: Module, settings: Settings | None = None) -> Verdict:
    return Reference(first, settings).compare(Written(second))


def entries(module: Module, func: str | None) -> list[str]:
    """The functions to compare: the one named, or else the entry and every other public one."""
    if func is not None:
        return [module.main(func).name]
    public = [it.name for it in module.by_name.values() if not it.private and not _is_called(module, it.name)]
    with suppress(TircError):
        public = list(dict.fromkeys([module.main().name, *public]))
    return public or list(module.by_name)


def _is_called(module: Module, name: str) -> bool:
    """Such a function is tried through its callers, and a pass may change it to suit them."""
    return any(name in selected(module, it.name).by_name for it in module.graphs if it.name != name)


class Reference:
    """A program that others are compared with. It draws its trials and runs on them only once."""

    def __init__(self, module: Module, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        settings = settings._replace(externs=settings.externs or Externs())
        has_inputs = settings.given or settings.sizes
        names = [module.main(settings.func).name] if has_inputs else entries(module, settings.func)
        self._experiments = [Experiment(Written(module), name, settings) for name in names]

    def compare(self, other: Written, sides: Sides | None = None) -> Verdict:
        def verdicts() -> Iterator[Verdict]:
            for experiment in self._experiments:
                is_renamed = experiment.entry not in other.module.by_name and len(self._experiments) == 1
                entry = other.module.main(None if is_renamed else experiment.entry).name
                yield experiment.compare(other, entry, sides or Sides())

        return joined(verdicts())


def misfit(first: PrimFunc, second: PrimFunc) -> Diagnostic | None:
    """Why one list of arguments cannot serve both. Either may take an array flat."""
    if len(first.params) != len(second.params):
        return note(
            f"{first.name} has {len(first.params)} parameters, and then {len(second.params)}", second.span
        )
    for a, b in zip(first.params, second.params, strict=True):
        if isinstance(a, Var) != isinstance(b, Var) or a.dtype is not b.dtype:
            return note(f"the parameter {a.name} has another type", b.span)
        if isinstance(a, Buffer) and isinstance(b, Buffer):
            shapes = [[int_value(extent) for extent in it.shape] for it in (a, b)]
            counts = [None if None in it else int(np.prod(it, dtype=object)) for it in shapes]
            is_flat = len(a.shape) != len(b.shape) and 1 in map(len, shapes) and counts[0] == counts[1]
            if shapes[0] != shapes[1] and not is_flat:
                return note(f"the parameter {a.name} has another shape", b.span)
    return None


class Experiment:
    """The trials of one function. It is one of `share` that have the budgets between them."""

    def __init__(self, reference: Written, entry: str, settings: Settings, share: int = 1) -> None:
        self.entry, self.reference = entry, reference
        self._settings, self._share = settings, share
        self._externs = settings.externs or Externs()
        with deep:
            self._source = Trials(selected(reference.module, entry), entry, settings)
            self._source.check()
        self._trials: list[Trial] | None = None
        self._outcomes: dict[tuple[Trial, Engine], Outcome] = {}
        self._latest: tuple[Written, dict[tuple[Trial, Engine], Outcome]] | None = None
        self._shaken: dict[tuple[Shake, Licences], Written | None] = {}

    def rebase(self, reference: Written) -> None:
        """Goes on with the same trials, and another program as the reference."""
        if reference is not self.reference:
            self._outcomes = self._latest[1] if self._latest and self._latest[0] is reference else {}
            self.reference, self._shaken = reference, {}

    @deep
    def compare(self, other: Written, entry: str, sides: Sides) -> Verdict:
        if reason := misfit(
            signature_of(self.reference.module, self.entry), signature_of(other.module, entry)
        ):
            raise TircError("the two programs take different arguments", notes=[reason])
        self._latest = other, {}
        try:
            verdict = joined(self._verdicts(other, entry, sides))
        except CannotRun as error:
            return Verdict(obstacles=(error.diagnostic,))
        if verdict.compared or verdict.difference:
            return verdict
        failure = next((it.error for it in self._outcomes.values() if it.error), None)
        message = (
            f"{self.entry} fails on every input that was tried"
            if failure
            else f"{self.entry} takes too much memory"
        )
        notes = (note(failure.message, failure.span),) if failure else ()
        hint = "give it arguments with --inputs, or sizes with --size"
        return Verdict(obstacles=(Diagnostic("error", message, self._span, notes, hint),))

    @property
    def _span(self) -> Span | None:
        return self.reference.module.by_name[self.entry].span

    def _verdicts(self, other: Written, entry: str, sides: Sides) -> Iterator[Verdict]:
        spent = 0
        for trial in self._kept():
            cost = max(
                work(self.reference.module, self.entry, trial.sizes), work(other.module, entry, trial.sizes)
            )
            engine = self._engine(trial, spent + cost)
            spent += cost * (engine is Engine.INTERPRETER)
            expected = self._expected(trial, engine)
            if expected.error and not self._is_assertion(expected.error):
                continue
            assert self._latest is not None
            actual = self._latest[1][trial, engine] = other.run(
                entry, trial, engine, self._externs, lenient=True
            )
            with suppress(Unsettled):
                yield _Case(self, trial, engine, other, entry, sides).verdict(expected, actual, cost > _HEAVY)

    def _engine(self, trial: Trial, spent: int) -> Engine:
        is_cheap = (
            spent * self._share <= _INTERPRETED and not self._expected(trial, Engine.INTERPRETER).is_endless
        )
        return Engine.INTERPRETER if is_cheap else Engine.NATIVE

    def _expected(self, trial: Trial, engine: Engine) -> Outcome:
        if (trial, engine) not in self._outcomes:
            outcome = self.reference.run(self.entry, trial, engine, self._externs, lenient=False)
            self._outcomes[trial, engine] = outcome
        return self._outcomes[trial, engine]

    def _kept(self) -> Iterator[Trial]:
        """For each plan, the first attempt that runs; and the first of all that fails an assertion."""
        if self._trials is not None:
            yield from self._trials
            return
        source, typical = self._source, max(self._source.typical_work, 1)
        if typical > _TOO_HEAVY:
            raise CannotRun(
                f"{self.entry} would run for too long", self._span, hint="try it at smaller sizes"
            )
        plans = source.plans(self._settings.trials)
        if self._settings.trials is None:
            plans = plans[: max(_ALL_TRIALS // self._share // typical, 1 if source.is_graph else 3)]
        trials: list[Trial] = []
        spent, has_refused = 0, False
        for number, plan in enumerate(plans):
            for trial in source.attempts(number, plan):
                cost = work(self.reference.module, self.entry, trial.sizes)
                engine = self._engine(trial, spent + cost)
                error = self._expected(trial, engine).error
                if error is None or (not has_refused and self._is_assertion(error)):
                    trials.append(trial)
                    has_refused |= error is not None
                    yield trial
                if error is None:
                    spent += cost * (engine is Engine.INTERPRETER)
                    break
        self._trials = trials

    def _is_assertion(self, error: Diagnostic) -> bool:
        """Whether it is one of the reference's own, and not a check that lowering added."""
        stmts = (it for func in self.reference.module.functions for it in statements(func.body))
        asserts = (it for it in stmts if isinstance(it, Assert) and "out of bounds" not in it.message)
        return error.message.startswith("assertion failed") and any(
            str(it.span) == str(error.span) and error.message.endswith(it.message) for it in asserts
        )

    def shaken(self, shake: Shake, trial: Trial, engine: Engine) -> Outcome | None:
        is_strict = self._settings.strict_float
        licences = Licences(not is_strict, self._settings.scheduled, 1 << trial.longest.bit_length())
        if (shake, licences) not in self._shaken:
            module = shaken(selected(self.reference.module, self.entry), shake, licences)
            self._shaken[shake, licences] = module and Written(module)
        if (program := self._shaken[shake, licences]) is None:
            return None
        try:
            return self.run(program, self.entry, trial, engine)
        except CannotRun:  # an index that calls a helper cannot be checked in native code
            return self.run(program, self.entry, trial, Engine.INTERPRETER)

    def run(self, program: Written, entry: str, trial: Trial, engine: Engine) -> Outcome:
        return program.run(entry, trial, engine, self._externs, lenient=False)


class _Case(NamedTuple):
    """One trial of two programs."""

    experiment: Experiment
    trial: Trial
    engine: Engine
    other: Written
    entry: str
    sides: Sides

    def _shaken(self, shake: Shake) -> Outcome | None:
        return self.experiment.shaken(shake, self.trial, self.engine)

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
            return self._shaken(shake)

        element = unexplained(
            expected.arrays, actual.arrays, counted, is_whole=self.trial.is_whole, is_heavy=is_heavy
        )
        if element is None:
            return Verdict(1, licensed=int(bool(shakes)))
        return self._differs(
            *self._describe(element, expected.arrays[element.key], actual.arrays[element.key])
        )

    def _require_settled(self, expected: Outcome, is_heavy: bool) -> None:
        """Raises if the reference itself can be shaken into ending another way."""

        def ending(outcome: Outcome) -> object:
            return outcome.error is None and [array.shape for array in outcome.arrays.values()]

        for number in range(2 if is_heavy else 10):
            if (outcome := self._shaken(Shake(number))) is not None and ending(outcome) != ending(expected):
                raise Unsettled

    def _differs(self, *notes: Diagnostic) -> Verdict:
        entry = self.experiment.entry
        where = note(f"this happens{'' if entry == 'main' else f' in {entry},'} on {self.trial.description}")
        diagnostic = Diagnostic("error", self.sides.headline, None, (*notes, where))
        return Verdict(1, Difference(diagnostic, self.trial.by_name))

    def _name(self, key: Key) -> str:
        return key if isinstance(key, str) else self.trial.signature.params[key].name

    def _describe(self, element: Element, expected: Array, actual: Array) -> Iterator[Diagnostic]:
        (first, second, _), array = self.sides, self._name(element.key)
        name = f"{array}{list(element.index) or ''}"
        yield note(
            f"{name} is {expected[element.index]!s} in {first}, but {actual[element.index]!s} in {second}"
        )
        limit = (
            f"this one may differ by {element.allowed:.2g}" if element.allowed else "this one must be exact"
        )
        yield note(f"elements of {array} that differ: {element.count} of {expected.size}; {limit}")
        if element.key != RETURNED:
            experiment = self.experiment
            for side, program, entry in (
                (first, experiment.reference, experiment.entry),
                (second, self.other, self.entry),
            ):
                yield from self._written(side, program.final(entry), entry, element, expected)

    def _written(
        self, side: str, module: Module, entry: str, element: Element, array: Array
    ) -> Iterator[Diagnostic]:
        def run(tagged: Module, trial: Trial) -> Outcome:
            return self.experiment.run(Written(tagged), entry, trial, self.engine)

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
