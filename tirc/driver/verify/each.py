"""`--verify-each`: an observer that tests every step of a compilation, and raises at the first wrong one.

A step's result must read back from its own text, pass the checks that its input passed, and give its
input's results. Where a step changes kernels under an unchanged graph, each is tried on its own: that is
quicker, and a fault cannot fade in the layers after it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from tirc import syntax
from tirc.analysis.effects import called_by
from tirc.backend.shim import Externs
from tirc.driver.compilation import Compilation, reachable
from tirc.driver.manager import Step
from tirc.driver.options import Options
from tirc.driver.verify.comparing import Experiment, entries, misfit
from tirc.driver.verify.instrument import bare
from tirc.driver.verify.running import Written
from tirc.driver.verify.trials import Settings, signature_of
from tirc.driver.verify.verdicts import Difference, Sides, Verdict, joined
from tirc.errors import Diagnostic, Source, TircError, note
from tirc.ir import Call, Callee, Module
from tirc.ir.equal import equal
from tirc.ir.walk import expressions


class ResultsDiffer(TircError):
    """A step changed the results. `inputs` has the arguments of `func` that show it."""

    def __init__(self, difference: Difference) -> None:
        super().__init__(difference.diagnostic.message)
        self.diagnostic, self.inputs, self.func = difference


class EachStep:
    """`say` gets a remark for whatever could not be run."""

    def __init__(self, settings: Settings, say: Callable[[Diagnostic], None]) -> None:
        self._settings, self._say = settings, say
        self._experiments: dict[str, Experiment] = {}
        #: The functions whose last form could not run. They are compared with the form before that.
        self._behind: set[str] = set()
        self._said: set[str] = set()
        self._has_begun = False

    def __call__(self, step: Step) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._remark(step, _missing_kernels(step.before, self._settings))
        if step.after is step.before:
            return
        culprit = "this step" if step.span else f"the pass {step.name}"
        _require_text(step, culprit)
        if not step.span:  # a later step of a schedule may make good a claim that an earlier one made
            _require_checks(step, culprit)
        if equal(bare(step.before), bare(step.after)):
            return
        sides = Sides("its input", "its output", f"{culprit} changes the results")
        after, kernels = Written(step.after), _kernels_alone(step)
        verdict = joined(self._verdicts(step, after, kernels, sides, are_entries=False))
        if not kernels or (verdict.obstacles and not verdict.difference):
            has_inputs = self._settings.given or self._settings.sizes
            func = self._settings.func
            names = [step.before.main(func).name] if has_inputs else entries(step.before, func)
            verdict = joined(self._verdicts(step, after, names, sides, are_entries=True))
        if verdict.difference:
            diagnostic, inputs, func = verdict.difference
            raise ResultsDiffer(
                Difference(diagnostic._replace(span=step.span or diagnostic.span), inputs, func)
            )
        self._remark(step, verdict.obstacles)

    def _remark(self, step: Step, obstacles: Iterable[Diagnostic]) -> None:
        for _, message, span, notes, hint in obstacles:
            if message not in self._said:
                self._said.add(message)
                what = f"at {step.name}, only the form of the program and its text are checked"
                self._say(Diagnostic("remark", f"{what}: {message}", span, notes, hint))

    def _verdicts(
        self, step: Step, after: Written, names: Sequence[str], sides: Sides, *, are_entries: bool
    ) -> Iterator[Verdict]:
        settings = self._settings if are_entries else self._settings._replace(given={}, sizes={})
        changed = [name for name in names if not _is_same(step.before, step.after, name)]
        for name in changed:
            if name not in step.after.by_name:
                yield Verdict(obstacles=(note(f"{name} is gone"),))
            elif reason := _misfit(step.before, step.after, name):
                yield Verdict(obstacles=(reason,))
            else:
                experiment = self._experiment(step.before, name, settings, len(names))
                verdict = experiment.compare(after, name, sides, may_lower=not step.span)
                if verdict.obstacles:
                    self._behind.add(name)
                else:
                    self._behind.discard(name)
                    experiment.rebase(after)
                yield verdict

    def _experiment(self, module: Module, name: str, settings: Settings, share: int) -> Experiment:
        old = self._experiments.get(name)
        if old is None or _misfit(old.reference.module, module, name):
            self._experiments[name] = Experiment(Written(module), name, settings, share)
        elif name not in self._behind and not _is_same(old.reference.module, module, name):
            old.rebase(Written(module))
        return self._experiments[name]


def _missing_kernels(module: Module, settings: Settings) -> Iterator[Diagnostic]:
    """They are worth a remark even if no step changes anything."""
    externs = settings.externs or Externs()
    try:
        for call in expressions([stmt for func in module.functions for stmt in func.body]):
            if isinstance(call, Call) and call.callee in (Callee.EXTERN, Callee.PURE_EXTERN):
                externs.bind(call)
    except TircError as error:
        yield error.diagnostic


def _misfit(a: Module, b: Module, name: str) -> Diagnostic | None:
    return misfit(signature_of(a, name), signature_of(b, name))


def _is_same(a: Module, b: Module, name: str) -> bool:
    return name in b.by_name and reachable(a, name).by_name == reachable(b, name).by_name


def _kernels_alone(step: Step) -> list[str]:
    """The kernels that the graphs call, if trying them one by one covers all that the step did."""
    before, after = step.before, step.after
    if not before.graphs or before.graphs != after.graphs or before.by_name.keys() != after.by_name.keys():
        return []
    called = called_by(before.graphs)
    kernels = [func for func in before.functions if func.name in called or not func.private]
    return [func.name for func in kernels] if all(func.is_confined for func in kernels) else []


def _require_text(step: Step, culprit: str) -> None:
    def problem(module: Module) -> Diagnostic | None:
        try:
            is_equal = equal(syntax.parse(Source(f"<after {step.name}>", str(module))), module)
        except TircError as error:
            return note(error.diagnostic.message, error.diagnostic.span)
        return None if is_equal else note("its text reads back as another program; are the types right?")

    if (found := problem(step.after)) and not problem(step.before):
        raise TircError(f"{culprit} gives a program that is not well formed", step.span, notes=[found])


def _require_checks(step: Step, culprit: str) -> None:
    def problem(module: Module) -> Diagnostic | None:
        try:
            Compilation(Options()).check(module)
        except TircError as error:
            return error.diagnostic
        return None

    if (found := problem(step.after)) and not problem(step.before):
        notes = [note(found.message, found.span), *found.notes]
        raise TircError(f"{culprit} gives a program that is wrong", notes=notes)
