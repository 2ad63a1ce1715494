"""Comparing a program with a reference: trial by trial, until one shows a difference.

The second program must give the reference's results, fail nowhere that it runs, and fail where one of
its assertions does. An input on which the reference fails in any other way has no result to keep.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import prod
from typing import Final

from tirc.analysis.effects import called_by
from tirc.backend.shim import Externs
from tirc.backend.shim.isolation import Counters, run_isolated
from tirc.driver.compilation import Compilation, reachable
from tirc.driver.options import Machine
from tirc.driver.verify.judging import Case
from tirc.driver.verify.running import CannotRun, Compiled, Engine, Outcome, Written
from tirc.driver.verify.shake import Licences, Shake, shaken
from tirc.driver.verify.tolerance import Unsettled
from tirc.driver.verify.trials import Plan, Settings, Trial, Trials, signature_of
from tirc.driver.verify.verdicts import Sides, Verdict, joined
from tirc.errors import Diagnostic, Span, TircError, note
from tirc.ir import Assert, Buffer, Module, PrimFunc, Var
from tirc.ir.build import int_value
from tirc.ir.graph import Tensor
from tirc.ir.graph_types import describe
from tirc.ir.rewrite import deep
from tirc.ir.walk import statements
from tirc.passes.base import Pass

# Budgets, in stores. They are counts and not seconds, so that a verdict does not depend on the clock.
_INTERPRETED: Final = 4_000  # in one run; past that, compiling is quicker
_FIRST_INTERPRETED: Final = 300_000  # in the first, since only the interpreter owes nothing to -O0's passes
_ALL_TRIALS: Final = 200_000_000
_HEAVY: Final = 20_000_000  # in one run
_TOO_HEAVY: Final = 200_000_000_000
#: How many functions one process compares.
_BATCH: Final = 16


def compare(first: Module, second: Module, settings: Settings | None = None) -> Verdict:
    return Reference(first, settings).compare(Written(second))


def verified(
    compilation: Compilation,
    module: Module,
    other: Module | None,
    passes: Sequence[Pass],
    settings: Settings,
    machine: Machine,
) -> Verdict:
    """What `tirc verify` finds. A schedule and `passes` apply to the second program."""
    options = compilation.options
    first = Compilation(options._replace(schedule=None, stop_after=None)).check(module)
    if other is not None:
        second = compilation.transform(compilation.select(other), passes)
        return Reference(first, settings._replace(scheduled=True)).compare(Written(second))
    sides = Sides("the source", "the compiled code", "compiling changes the results")
    return Reference(first, settings).compare(Compiled.by(compilation, module, machine, passes), sides)


def entries(module: Module, func: str | None) -> list[str]:
    """The functions to compare: the one named, or else the entry and every other public one."""
    if func is not None:
        return [module.main(func).name]
    # What a graph calls is tried through that graph, and a pass may change it to suit its calls.
    called = called_by(module.graphs)
    public = [it.name for it in module.by_name.values() if not it.private and it.name not in called]
    with suppress(TircError):
        public = list(dict.fromkeys([module.main().name, *public]))
    return public or list(module.by_name)


class Reference:
    """A program that others are compared with. It draws its trials and runs on them only once."""

    def __init__(self, module: Module, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        settings = settings._replace(externs=settings.externs or Externs())
        has_inputs = settings.given or settings.sizes
        names = [module.main(settings.func).name] if has_inputs else entries(module, settings.func)
        self._experiments = [Experiment(Written(module), name, settings, len(names)) for name in names]

    def compare(self, other: Written, sides: Sides | None = None) -> Verdict:
        """Compiled code stays in its process and slows each fork, so later batches run in children."""

        def verdicts(batch: Sequence[Experiment]) -> Iterator[Verdict]:
            for experiment in batch:
                is_renamed = experiment.entry not in other.module.by_name and len(self._experiments) == 1
                entry = other.module.main(None if is_renamed else experiment.entry).name
                yield experiment.compare(other, entry, sides or Sides())

        def verdict_from(start: int) -> Verdict:
            whole = partial(joined, verdicts(self._experiments[start : start + _BATCH]))
            return run_isolated(whole, Counters()) if start and other.may_fork else whole()

        return joined(map(verdict_from, range(0, len(self._experiments), _BATCH)))


def misfit(first: PrimFunc, second: PrimFunc) -> Diagnostic | None:
    """Why one list of arguments cannot serve both. Either may take an array flat."""
    if len(first.params) != len(second.params):
        one, other = [", ".join(param.name for param in it.params) for it in (first, second)]
        return note(f"the first takes ({one}), and the second ({other})", second.span)
    for a, b in zip(first.params, second.params, strict=True):
        if isinstance(a, Var) != isinstance(b, Var) or a.dtype is not b.dtype:
            return note(f"{a.name} is {_type(a)} in the first, and {_type(b)} in the second", b.span)
        if isinstance(a, Buffer) and isinstance(b, Buffer):
            shapes = [[int_value(extent) for extent in it.shape] for it in (a, b)]
            counts = [None if None in it else prod(extent or 0 for extent in it) for it in shapes]
            is_flat = len(a.shape) != len(b.shape) and 1 in map(len, shapes) and counts[0] == counts[1]
            if shapes[0] != shapes[1] and not is_flat:
                return note(f"{a.name} is {_type(a)} in the first, and {_type(b)} in the second", b.span)
    return None


def _type(param: Buffer | Var) -> str:
    return describe(Tensor(param.shape, param.dtype)) if isinstance(param, Buffer) else param.dtype.name


class Experiment:
    """The trials of one function. It is one of `share` that have the budgets between them."""

    def __init__(self, reference: Written, entry: str, settings: Settings, share: int = 1) -> None:
        self.entry, self.reference = entry, reference
        self._settings, self._share = settings, share
        self._externs = settings.externs or Externs()
        with deep:
            self._source = Trials(reachable(reference.module, entry), entry, settings)
            self._source.check()
        self._first_budget = 0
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
    def compare(self, other: Written, entry: str, sides: Sides, *, may_lower: bool = True) -> Verdict:
        """Without `may_lower`, `other` is not the work of a pass that native code needs too."""
        own = signature_of(self.reference.module, self.entry)
        if reason := misfit(own, signature_of(other.module, entry)):
            raise TircError("the two programs take different arguments", notes=[reason])
        self._first_budget = _FIRST_INTERPRETED // self._share if may_lower else 0
        try:
            verdict = joined(self._verdicts(other, entry, sides))
        except CannotRun as error:
            return Verdict(obstacles=(error.diagnostic,))
        return verdict if verdict.compared else Verdict(obstacles=(self._why_untried(),))

    def _why_untried(self) -> Diagnostic:
        failure = next((it.error for it in self._outcomes.values() if it.error), None)
        why = "takes too much memory" if not self._outcomes else "gives nothing that the float rules settle"
        message = f"{self.entry} {'fails on every input that was tried' if failure else why}"
        notes = (note(failure.message, failure.span),) if failure else ()
        hint = "give it arguments with --inputs, or sizes with --size"
        return Diagnostic("error", message, self._span, notes, hint)

    @property
    def _span(self) -> Span | None:
        return self.reference.module.by_name[self.entry].span

    def _work(self, trial: Trial) -> int:
        return self.reference.work(self.entry, trial)

    def _verdicts(self, other: Written, entry: str, sides: Sides) -> Iterator[Verdict]:
        outcomes: dict[tuple[Trial, Engine], Outcome] = {}
        self._latest = other, outcomes
        for trial in self._kept():
            cost = max(self._work(trial), other.work(entry, trial))
            engine = self._engine(trial, cost, is_first=not outcomes)
            expected = self._expected(trial, engine)
            if expected.error and not self._is_assertion(expected.error):
                continue
            outcomes[trial, engine] = actual = other.run(entry, trial, engine, self._externs, lenient=True)
            run, shake = partial(self._run, engine=engine), partial(self._shake, trial=trial, engine=engine)
            case = Case(trial, self.reference, self.entry, other, entry, sides, run, shake)
            with suppress(Unsettled):
                yield case.verdict(expected, actual, cost > _HEAVY)

    def _engine(self, trial: Trial, cost: int, *, is_first: bool) -> Engine:
        is_cheap = cost <= max(_INTERPRETED, self._first_budget * is_first)
        is_fit = is_cheap and not self._expected(trial, Engine.INTERPRETER).is_endless
        return Engine.INTERPRETER if is_fit else Engine.NATIVE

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
        trials: list[Trial] = []
        has_refused = False
        for number, plan in enumerate(self._plans()):
            for trial in self._source.attempts(number, plan):
                engine = self._engine(trial, self._work(trial), is_first=not number)
                error = self._expected(trial, engine).error
                if error is None or (not has_refused and self._is_assertion(error)):
                    trials.append(trial)
                    has_refused |= error is not None
                    yield trial
                if error is None:
                    break
        self._trials = trials

    def _plans(self) -> list[Plan]:
        source, typical = self._source, max(self._source.typical_work, 1)
        if typical > _TOO_HEAVY:
            hint = "try it at smaller sizes"
            raise CannotRun(f"{self.entry} would run for too long", self._span, hint=hint)
        fewest = 1 if source.is_graph else 2 if typical > _ALL_TRIALS else 3
        most = self._settings.trials or max(_ALL_TRIALS // self._share // typical, fewest)
        return source.plans(self._settings.trials)[:most]

    def _is_assertion(self, error: Diagnostic) -> bool:
        """Whether it is one of the reference's own, and not a check that lowering added."""
        stmts = (it for func in self.reference.module.functions for it in statements(func.body))
        asserts = (it for it in stmts if isinstance(it, Assert) and "out of bounds" not in it.message)
        return error.message.startswith("assertion failed") and any(
            str(it.span) == str(error.span) and error.message.endswith(it.message) for it in asserts
        )

    def _shake(self, shake: Shake, trial: Trial, engine: Engine) -> Outcome | None:
        is_strict = self._settings.strict_float
        licences = Licences(not is_strict, self._settings.scheduled, 1 << trial.longest.bit_length())
        if (shake, licences) not in self._shaken:
            module = shaken(reachable(self.reference.module, self.entry), shake, licences)
            self._shaken[shake, licences] = None if module is None else Written(module)
        if (program := self._shaken[shake, licences]) is None:
            return None
        try:
            return self._run(program, self.entry, trial, engine)
        except CannotRun:  # an index that calls a helper cannot be checked in native code
            if self._work(trial) > _FIRST_INTERPRETED:
                raise Unsettled from None
            return self._run(program, self.entry, trial, Engine.INTERPRETER)

    def _run(self, program: Written, entry: str, trial: Trial, engine: Engine) -> Outcome:
        return program.run(entry, trial, engine, self._externs, lenient=False)
