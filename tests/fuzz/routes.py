"""What may happen to a program before it is built: a random schedule, a random pipeline, or a pipe.

A route gives the case that results, and says what it did.
"""

from contextlib import suppress
from dataclasses import replace

import tirc
from tests.schedule import chains, stages
from tests.schedule.test_random_schedules import random_step
from tests.support import assert_round_trips
from tirc.driver import graph_pipelines, pipelines
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options
from tirc.driver.specs import parse_spec, spec_of
from tirc.errors import Source, TircError
from tirc.ir import Block, For
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.schedule.script.replay import replay
from tirc.schedule.script.trace import trace_text
from tirc.schedule.state import Schedule
from tirc.schedule.tree import cursors, only

_WITH_OPTIONS = ("vectorize{lanes=4}", "unroll{limit=8}", "share-storage{align=16,threads=2}", "tensorize")


def _printed(case, module):
    assert_round_trips(module)
    return replace(case, text=str(module))


def _any_step(sch, rng):
    name, line = random_step(rng, sch.func)
    if name != "transform_layout" or "match_buffer" not in str(sch.module):  # a window may be on a parameter
        replay(sch, line)


def _placement(sch, rng):
    loops = only(For, cursors(sch.func))
    if all(
        any(isinstance(it, Block) for it in statements(loop.stmt.body)) for loop in loops
    ):  # a schedule names a loop by a block in it
        chains.random_step(sch, rng)


def _staging(sch, rng):
    step, module = stages.random_staging(sch.module, rng)
    if module is not None and isinstance(step, str):
        replay(sch, step)


def scheduled(case, module, rng):
    """Steps that are refused are left out. The rest are given as a schedule, or as the text that they leave."""
    sch = Schedule(module, strict_float=case.strict_float)
    for _ in range(rng.randint(2, 8)):
        if any(only(For, block.path) for block in only(Block, cursors(sch.func))):
            try:
                rng.choice([_any_step] * 4 + [_placement, _staging])(sch, rng)
            except TircError:
                continue
            except Exception as bug:
                bug.add_note(f"after the steps\n{trace_text(sch)}")
                raise
    steps, printed = trace_text(sch), _printed(case, sch.module)
    return printed if rng.random() < 0.4 else replace(case, schedule=steps), steps


def pipelined(case, module, rng):
    """Some passes of a lowering, with a few out of their order. One that refuses its input is left out."""
    usual = pipelines.lowering(2) + pipelines.for_cpu()
    specs = [spec_of(it) for it in (graph_pipelines.with_graphs(usual) if module.graphs else usual)]
    share = rng.choice([0.15, 0.5, 0.85])
    chosen = [spec for spec in specs if rng.random() < share]
    for extra in rng.choices([*specs, *_WITH_OPTIONS, *graph_pipelines.PIPELINES], k=rng.randint(1, 4)):
        chosen.insert(rng.randint(0, len(chosen)), extra)
    applied = []
    for spec in chosen:
        with suppress(TircError):
            after, known = module, graph_pipelines if module.graphs else pipelines
            for step in parse_spec(Source("-p", spec), graph_pipelines.PASSES, known.PIPELINES):
                after = step(after, Context(case.strict_float))
            applied += [spec] * (after is not module)
            module = after
    return _printed(case, module), f"tirc opt -p '{','.join(applied)}'"


def piped(case, module, rng):
    level = rng.choice([0, 1, 1, 2, 2])
    if rng.random() < 0.25:
        planned = Compilation(Options(strict_float=case.strict_float)).run(module, pipelines.plan_memory())
        return _printed(case, planned), "tirc plan-memory"
    return _printed(
        case, tirc.lower(module, opt=level, strict_float=case.strict_float)
    ), f"tirc lower -O{level}"
