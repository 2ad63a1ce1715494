"""Running the case of one seed: the interpreter on the program as written, against every other way to run it."""

import random
import re
import time
import traceback
from dataclasses import dataclass, field, replace
from typing import Literal

import tirc
from tests.fuzz import arrays, routes
from tests.fuzz.builds import LOCAL_TARGETS, Build, Unsupported, function
from tests.fuzz.kinds import KINDS
from tests.fuzz.twists import twisted
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.errors import Source, TircError
from tirc.ir.graph import leaves

_FALSE_CLAIM = r"loop \w+ (cannot (run in parallel|be vectorized|be bound)|spreads)"
#: Only native code needs to check an access apart from making it, so only a build meets this limit.
_UNCHECKABLE = "this call decides which element"

#: `same`: every run gave the same values. `fail`: every run stopped with an error, as the program should.
#: `refused`: the program is wrong. `undefined`: its results depend on memory that it has not written.
Outcome = Literal["same", "fail", "refused", "undefined", "fault"]


@dataclass
class Report:
    seed: int
    kind: str
    route: str = "plain"
    outcome: Outcome = "fault"
    problem: str = ""
    builds: list[Build] = field(default_factory=list)
    seconds: float = 0


class Fault(Exception):
    """Two runs disagree."""


def kind_of(seed, kinds):
    return random.Random(f"kind {seed}").choices(kinds, [KINDS[it].weight for it in kinds])[0]


def _claims_are_proved(case):
    schedule = None if case.schedule is None else Source("schedule", case.schedule)
    compilation = Compilation(Options(strict_float=case.strict_float, schedule=schedule))
    try:
        compilation.check(tirc.parse(case.text))
    except TircError:
        return False
    return not any("in order" in remark.message for remark in compilation.context.remarks)


class _Trial:
    def __init__(self, report, targets, log):
        self.report, self.targets, self.log = report, targets, log
        self.rng = random.Random(f"trial {report.seed}")
        self.inputs = {}

    def results(self, case, module, build, expected=()):
        """The arguments and results of a call, by name; or the error with which it stopped."""
        constants = {name: self.inputs[name] for name in case.constants}
        at_end = self.rng.random() < 0.75
        args = {name: arrays.fenced(it, at_end) for name, it in self.inputs.items() if name not in constants}
        call = function(case, module, build, constants, expected)
        try:
            returned = call(*args.values())
        except TircError as error:
            return error
        return args | {f"out{at}": it for at, it in enumerate(leaves(returned)) if it is not None}

    def reference(self, case):
        """The case without its false claims, its module, and what it gives."""
        while True:
            module = tirc.parse(case.text)
            self.inputs = self.inputs or arrays.arguments(case, module, self.report.seed)
            try:
                return case, module, self.results(case, module, Build(0, 1) if case.is_large else None)
            except TircError as error:
                head, loop = (
                    case.text[: error.diagnostic.span.start],
                    case.text[error.diagnostic.span.start :],
                )
                serial = re.sub(r"^(for \w+ in) T\.(parallel|vectorized)", r"\1 T.serial", loop)
                if serial == loop:
                    raise
                case = replace(case, text=head + serial)

    def builds(self):
        """All six. The first three have each level, and the first two each number of threads."""
        rng, first = self.rng, self.rng.choice([1, 2, 2])
        three = list(zip([2, *rng.sample([0, 1], 2)], [first, 3 - first, 2], strict=True))
        six = three + [(opt, 3 - threads) for opt, threads in three]
        return [Build(*it, rng.choice(self.targets), rng.random() < 0.7) for it in six]

    def compare(self, case, module, build, expected):
        self.log(f"# {build or '--interpret'}")
        actual = self.results(case, module, build, () if isinstance(expected, TircError) else expected)
        if isinstance(expected, TircError):
            problem = None if isinstance(actual, TircError) else f"it does not stop with {expected}"
        else:
            problem = (
                str(actual) if isinstance(actual, TircError) else arrays.difference(case, expected, actual)
            )
        if problem:
            raise Fault(f"{build or '--interpret'}: {problem}")
        self.report.builds += [build] if build else []

    def run(self, builds):
        kind, rng = KINDS[self.report.kind], self.rng
        case = kind.make(self.report.seed)
        case = twisted(case, rng) if kind.twisted and rng.random() < kind.twisted else case
        try:
            case, module, expected = self.reference(case)
        except TircError as error:
            self.log(f"{case.text}\n{error}")
            self.report.problem = str(error)
            return "refused"
        self.log(f"{case.text}\n# sizes {case.sizes}, constants {case.constants}, strict {case.strict_float}")
        fails = isinstance(expected, TircError)
        if fails and "uninitialised" in str(expected):
            return "undefined"
        others = [None] * 5 + [routes.pipelined] * 2 + [routes.piped]
        route = routes.scheduled if rng.random() < kind.scheduled else rng.choice(others)
        claimant = case  # passes keep a true claim true, while a schedule makes claims of its own
        try:
            if route and not fails:
                self.report.route = route.__name__
                case, steps = route(case, module, rng)
                self.log(f"{steps}\n{case.text if case.schedule is None else ''}")
                module, claimant = tirc.parse(case.text), case if route is routes.scheduled else claimant
                if not case.is_large:
                    self.compare(case, module, None, expected)
            for build in self.builds()[:builds]:
                self.compare(case, module, build, expected)
        except Unsupported:
            return "refused"
        except TircError as error:
            if re.search(_FALSE_CLAIM, error.diagnostic.message) and not _claims_are_proved(claimant):
                return "refused"
            if _UNCHECKABLE in error.diagnostic.message:
                return "refused"
            raise Fault(f"a program that passed its checks is refused: {error}") from None
        return "fail" if fails else "same"


def trial(seed, kind, *, builds=3, targets=(), log=lambda text: None):
    """`log` is told the program, and each step before it is taken."""
    report, start = Report(seed, kind), time.process_time()
    try:
        report.outcome = _Trial(report, targets or LOCAL_TARGETS, log).run(builds)
    except Fault as fault:
        report.problem = str(fault)
    except Exception:
        report.problem = traceback.format_exc(-8)
    report.seconds = time.process_time() - start
    return report
