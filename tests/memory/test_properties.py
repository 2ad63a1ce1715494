"""Planned random programs give the same results, also when whatever the plan frees is overwritten."""

from dataclasses import replace
from itertools import combinations, count

import pytest

from tests.memory.programs import Npu, random_program
from tests.support import assert_equal_arrays, assert_round_trips, interpret, run_native
from tirc.analysis.arenas import ARENA, seats
from tirc.driver.pipelines import lowering, storage_rewrite
from tirc.ir import INT32, Alloc, For, Store, Var, View
from tirc.ir.build import cast, integer
from tirc.ir.rewrite import with_bodies
from tirc.ir.walk import statements
from tirc.passes.base import Context
from tirc.passes.compute_in_place import ComputeInPlace
from tirc.passes.planning.seating import unseat
from tirc.passes.share_storage import ShareStorage
from tirc.passes.split_arenas import SplitArenas
from tirc.report.plan_json import as_json
from tirc.syntax import parse


def apply(module, passes):
    for step in passes:
        module = step(module)
    return module


def poisoned(module):
    """`module` with each temporary filled with rubbish as soon as its lifetime is over."""
    _, liveness, chains = unseat(module)

    def poison(func):
        lifetimes = liveness[func.name].lifetimes
        ending = {}
        for buffer, it in lifetimes.items():
            if not it.outlives_declaration and it.stop == max(m.stop for m in chains.get(buffer, [it])):
                ending.setdefault(it.stop, []).append(buffer)
        clock = count(1)

        def visit(body, visible):
            result = []
            for stmt in body:
                if isinstance(stmt, Alloc) and stmt.attrs == ARENA:
                    result.append(stmt)
                    continue
                own = [it for it in statements([stmt]) if not (isinstance(it, Alloc) and it.attrs == ARENA)]
                dead = [buffer for buffer in ending.get(next(clock) + len(own), ()) if buffer in visible]
                result.append(with_bodies(stmt, [visit(inner, visible - {*dead}) for inner in stmt.bodies]))
                result += map(fill, dead)
                visible = visible | {stmt.buffer} if isinstance(stmt, Alloc | View) else visible
            return result

        return replace(func, body=tuple(visit(func.body, set())))

    def fill(buffer):
        var = Var("i", INT32)
        return For(
            var, integer(0), buffer.shape[0], (Store(buffer, (var,), cast(integer(77), buffer.dtype)),)
        )

    return replace(module, functions=tuple(map(poison, module.functions)))


def check_plan(plan):
    for scope in plan.values():
        assert scope.lower_bound <= scope.bytes
        for it in scope.buffers:
            assert it.offset % (it.buffer.align or 64) == 0
            assert it.offset + it.bytes <= scope.bytes
        own = [it for it in scope.buffers if it.function == "main"]
        for a, b in combinations(own, 2):
            if a.start < b.stop and b.start < a.stop and not (a.over or b.over):
                assert a.offset + a.bytes <= b.offset or b.offset + b.bytes <= a.offset


def check(seed, pipeline):
    text = random_program(seed)
    expected, planned = interpret(text, libs=Npu().kernels), apply(parse(text), pipeline)
    assert_round_trips(planned)
    for version in (planned, poisoned(planned)):
        assert_equal_arrays(expected, interpret(version, libs=Npu().kernels), message=str(version))

    plan, again = ShareStorage().describe(planned, Context()), parse(str(planned))
    check_plan(plan)
    assert not any(map(seats, SplitArenas()(again).functions))
    again = apply(again, [SplitArenas(), ComputeInPlace(), ShareStorage()])
    assert str(again) == str(planned)
    assert as_json(ShareStorage().describe(again, Context())) == as_json(plan)
    return planned, expected


@pytest.mark.parametrize("seed", range(30))
def test_the_passes_alone_keep_results(seed):
    check(seed, [ComputeInPlace(), ShareStorage()])


@pytest.mark.parametrize("seed", range(30, 45))
def test_the_pipelines_keep_results(seed):
    check(seed, (storage_rewrite, lowering)[seed % 2]())


@pytest.mark.parametrize("seed", range(45, 49))
def test_native_code_runs_a_plan_as_it_is_written_or_plans_afresh(seed):
    planned, expected = check(seed, lowering())
    assert_equal_arrays(expected, run_native(planned, libs=Npu().kernels, opt=seed % 2))


def test_the_programs_do_share_and_pin():
    modules = [apply(parse(random_program(seed)), [ComputeInPlace(), ShareStorage()]) for seed in range(12)]
    programs = [unseat(module) for module in modules]
    assert sum(bool(seats(module.entry())) for module in modules) >= 8
    assert any(it.buffer.name.startswith("t") for p in programs for c in p.chains.values() for it in c)
    assert any(it.pin for program in programs for it in program.liveness["main"].lifetimes.values())
