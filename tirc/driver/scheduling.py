"""Applying a schedule file, line by line, and blaming the line that made a program wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import NamedTuple

from tirc.driver import pipelines
from tirc.driver.manager import PassManager, Step
from tirc.driver.options import OptionError, Options
from tirc.errors import Span, TircError, note
from tirc.ir import Module
from tirc.passes.base import Context
from tirc.schedule.script.replay import Script
from tirc.schedule.state import Schedule


class _Change(NamedTuple):
    line: Span
    before: Module


def apply_schedule(
    module: Module, options: Options, manager: PassManager, then: Callable[[Module], Module]
) -> Module:
    """What `then`, which checks its input, makes of the scheduled module.

    The manager's observers see each line that changes the program as a step of its own.
    """
    assert options.schedule is not None
    last = _last_line(options.stop_after)
    start = perf_counter()
    script = Script(options.schedule)
    sch = Schedule(
        module,
        options.func,
        strict_float=options.strict_float,
        intrin=options.intrin,
        simulate=options.simulate,
    )
    changes = []
    for line in script.lines:
        span = script.span(line)
        if last is not None and span.line > last:
            break
        try:
            script.run(line, sch)
        except Exception as failure:
            failure.add_note(f"while running {span}")  # a bug's report shows it
            raise
        if sch.module is not module:
            name, title = f"schedule-{span.line}-{script.step}", f"{span}: {' '.join(span.text.split())}"
            manager.report(Step(name, module, sch.module, perf_counter() - start, title, span))
            changes.append(_Change(span, module))
            module, start = sch.module, perf_counter()
    manager.context.remarks += sch.remarks
    manager.context.schedules.append(sch)
    try:
        return then(module)
    except TircError as error:
        raise _blamed(error, changes, module) from None


def _last_line(stop_after: str | None) -> int | None:
    name, colon, line = (stop_after or "").partition(":")
    if name != "schedule" or not colon:
        return None
    if not (line.isascii() and line.isdigit() and len(line) < 10):
        raise OptionError(f"cannot stop after {stop_after}", hint="write schedule, or schedule:LINE")
    return int(line)


def _blamed(error: TircError, changes: Sequence[_Change], result: Module) -> TircError:
    """`error`, at the line since which the program has been wrong, if it was right to begin with.

    A step checks what it does itself, but may falsify the claim of a loop that an earlier step marked.
    """
    if not changes or _is_right(result) or not _is_right(changes[0].before):
        return error
    line = next(change.line for change in changes[::-1] if _is_right(change.before))
    _, message, span, notes, _ = error.diagnostic
    place = () if span is None else (note("in this part of the program", span),)
    return TircError(f"after this step, {message}", line, notes=notes or place)


def _is_right(module: Module) -> bool:
    try:
        PassManager(Context()).run(module, pipelines.checking())
    except TircError:
        return False
    return True
