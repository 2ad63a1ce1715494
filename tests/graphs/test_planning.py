"""What each graph pass does, and what it must leave alone."""

import ctypes
import random
from itertools import permutations

import numpy as np
import pytest

import tirc
from tests.graphs.support import X, assert_same, module, planned, result
from tests.support import assert_round_trips
from tirc.driver.graph_pipelines import PASSES, PIPELINES
from tirc.ir.graph import Invoke, bindings
from tirc.packing.order import Datum, Task, low_order

FLAGGED = 'x: R.Tensor((16,), "int32"), c: R.Tensor((), "bool")'
DYNAMIC = 'x: R.Tensor((n,), "int32")'


def calls(program):
    return [it.callee for it in bindings(planned(program)[0].main().body) if isinstance(it, Invoke)]


def size_of(program, scope="global", **context):
    own = planned(program, **context)[1][scope]
    return own.bytes, own.lower_bound


def flips(count, type_="V"):
    lines = [f"v{n + 1} = R.call_tir(cls.flip, (v{n},), {type_})" for n in range(count)]
    return "\n".join(["v0 = x", *lines, f"return v{count}"])


def test_each_pass_keeps_the_results_and_names_what_it_needs():
    source = tirc.parse(
        module("""
        with R.dataflow():
            a = R.call_tir(cls.smooth, (cls.inner(x)[1],), V)
            b = R.call_tir(cls.bump, (R.call_tir(cls.copy, (a,), V),), V)
            R.output(b)
        return b
    """)
    )
    expected, program = tirc.compile(source, interpret=True)(X), source
    for first in ("remove-dataflow", "inline-calls", "remove-purity", "explicit-outputs"):
        with pytest.raises(tirc.TircError, match=f"run {first} first"):
            PASSES["pack-tensors"]()(program)
        program = PASSES[first]()(program)
    for step in PIPELINES["lower"]():
        source = step(source)
        assert_round_trips(source)
        assert_same(expected, tirc.compile(source, interpret=True)(X))


def test_a_chain_needs_the_room_of_two():
    assert size_of(module(flips(6))) == (128, 128)


@pytest.mark.parametrize(
    ("loops", "statement", "is_view"),
    [
        ("i, j in T.grid(2, 8)", "B[i, j] = A[i * 8 + j]", True),
        ("j, i in T.grid(8, 2)", "B[i, j] = A[(i * 8 + j) % 16]", True),
        ("f in T.parallel(16)", "B[f // 8, f % 8] = A[f]", True),
        ("i, j in T.grid(2, 8)", "B[i, j] = A[j * 2 + i]", False),
        ("i, j in T.grid(2, 8)", "B[i, j] = A[i * 8 + j] + 1", False),
        ("i, j in T.grid(2, 8)", "B[i, j] = A[j]", False),
    ],
)
def test_a_kernel_that_only_reshapes_becomes_a_view(loops, statement, is_view):
    kernel = f"""
    @T.prim_func(private=True)
    def reshape(A: T.Buffer((16,), "int32"), B: T.Buffer((2, 8), "int32")):
        for {loops}:
            {statement}
    """
    body = 'a = R.call_tir(cls.bump, (x,), V)\nreturn (R.call_tir(cls.reshape, (a,), R.Tensor((2, 8), "int32")), a)'
    assert ("reshape" not in calls(module(body, extra=kernel))) == is_view
    result(module(body, extra=kernel), X)


def test_a_copy_stays_if_one_side_is_written_later():
    program = module("""
        a = R.call_tir(cls.bump, (x,), V)
        b = R.call_tir(cls.copy, (a,), V)
        return (a, R.call_tir_inplace(cls.negate, (b,), 0, V))
    """)
    assert_same((X * 3 + 1, -3 * X), result(program, X))


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ("return R.call_tir(cls.bump, (a,), V)", "bump_inplace"),
        ("return R.call_tir(cls.add, (a, a), V)", "add_inplace"),
        ("return R.call_tir(cls.bump, (R.reshape(R.reshape(a, (4, 4)), (16,)),), V)", "bump_inplace"),
        ("return R.call_tir(cls.flip, (a,), V)", "flip"),
        ("return R.call_tir(cls.bump, (x,), V)", "bump"),
        ("t = (R.reshape(a, (4, 4)),)\nreturn (R.call_tir(cls.bump, (a,), V), t)", "bump"),
        ("if c:\n    b = a\nelse:\n    b = x\nreturn (R.call_tir(cls.bump, (a,), V), b)", "bump"),
        ("if c:\n    b = a\nelse:\n    b = x\nreturn R.call_tir(cls.bump, (b,), V)", "bump"),
    ],
)
def test_a_call_runs_in_place_only_if_its_input_dies(rest, expected):
    program = module(f"a = R.call_tir(cls.flip, (x,), V)\n{rest}", FLAGGED)
    assert calls(program)[-1] == expected
    result(program, X, np.True_)


def test_independent_calls_are_ordered_to_lower_the_peak():
    large = [f'l{n} = R.call_tir(cls.resize, (x,), R.Tensor((1600,), "int32"))' for n in range(4)]
    small = [f"s{n} = R.call_tir(cls.resize, (l{n},), V)" for n in range(4)]
    program = module("\n".join([*large, *small, "return (s0, s1, s2, s3)"]))
    assert size_of(program) == (6400, 6400)
    result(program, X)


def test_extern_calls_keep_their_order():
    order = []
    libs = {name: lambda a, b, name=name: order.append(name) or b.fill(1) for name in "pqrs"}
    large = 'R.Tensor((1600,), "int32")'
    body = f"""
        a = R.call_dps_packed("p", (x,), {large})
        b = R.call_dps_packed("q", (x,), {large})
        return (R.call_dps_packed("r", (a,), V), R.call_dps_packed("s", (b,), V))
    """
    result(module(body), X, libs=libs)
    assert order == list("pqrs") * 4


def test_a_pointer_that_a_kernel_gave_away_keeps_its_tensor():
    kept = []
    kernels = """
    @T.prim_func(private=True)
    def load(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
        T.call_extern("void", "keep", A.data)
        for i in range(16):
            B[i] = A[i] + 1

    @T.prim_func(private=True)
    def fire(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
        T.call_extern("void", "use", B.access_ptr("w"))
    """
    body = """
        b = R.call_tir(cls.load, (R.call_tir(cls.bump, (x,), V),), V)
        d = R.call_tir(cls.flip, (R.call_tir(cls.flip, (b,), V),), V)
        return R.call_tir(cls.fire, (d,), V)
    """
    libs = {
        "keep": lambda a: kept.append(a.ctypes.data),
        "use": lambda b: np.copyto(b, np.array((ctypes.c_int32 * 16).from_address(kept[-1]))),
    }
    assert_same(X * 3 + 1, result(module(body, extra=kernels), X, libs=libs))


def test_branches_share_storage():
    layer = """
        if c:
            a = R.call_tir(cls.flip, (R.call_tir(cls.flip, (x,), V),), V)
            x = R.call_tir(cls.flip, (a,), V)
        else:
            x = R.call_tir(cls.bump, (x,), V)
    """
    program = module(layer * 5 + "    return R.call_tir(cls.flip, (x,), V)", FLAGGED)
    assert size_of(program) == (128, 128)
    for flag in (np.False_, np.True_):
        result(program, X, flag)


def test_a_bounded_size_is_planned_at_its_bound_and_any_other_at_the_call():
    body = flips(4, 'R.Tensor((n,), "int32")')
    bounded = module(f'R.func_attr({{"tir_var_upper_bound": {{"n": 160}}}})\n{body}', DYNAMIC)
    assert size_of(bounded) == (1280, 1280)
    text, plan = planned(module(body, DYNAMIC))
    assert len(plan["global"].unknown) == 3 and "alloc_storage(R.shape([n * 8 + 128])" in str(text)
    assert size_of(module(body, DYNAMIC), sizes={"n": 1600}) == (12928, 12800)


def test_temporaries_of_kernels_lie_in_the_same_arena():
    kernel = """
    @T.prim_func
    def rows(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32")):
        for i in T.parallel(16):
            row = T.alloc_buffer((64,), "int32")
            for j in range(64):
                row[j] = A[15 - i] + j
            B[i] = 0
            for j in range(64):
                B[i] = B[i] + row[63 - j] * row[j]
    """
    body = "a = R.call_tir(cls.smooth, (x,), V)\nreturn R.call_tir(cls.rows, (a,), V)"
    own = planned(module(body, extra=kernel))[1]["global"]
    places = {(it.function, it.name): (it.bytes, it.offset) for it in own.buffers}
    assert places.keys() == {("main", "a"), ("smooth", "padded"), ("rows", "row")}
    assert (own.bytes, own.lower_bound) == (320, 320)
    assert places["smooth", "padded"][1] == places["rows", "row"][1] != places["main", "a"][1]
    result(module(body, extra=kernel), X)


def test_a_public_kernel_keeps_its_signature():
    program = module("return R.call_tir(cls.smooth, (x,), V)").replace("(private=True)", "")
    assert calls(program) == ["smooth_planned"]
    assert len(planned(program)[0].entry("smooth").params) == 2
    assert str(planned(str(planned(program)[0]))[0]) == str(planned(program)[0])


def test_each_scope_has_an_arena_and_a_capacity():
    kernel = """
    @T.prim_func(private=True)
    def stage(A: T.Buffer((16,), "int32"), B: T.Buffer((16,), "int32", scope="global.npu")):
        for i in range(16):
            B[i] = A[15 - i]
    """
    body = (
        "a = R.call_tir(cls.stage, (R.call_tir(cls.bump, (x,), V),), V)\nreturn R.call_tir(cls.flip, (a,), V)"
    )
    program = module(body, extra=kernel)
    assert size_of(program) == size_of(program, "global.npu", capacity={"global.npu": 64}) == (64, 64)
    with pytest.raises(tirc.TircError, match=r"global.npu cannot fit in 63 bytes(.|\n)*a is alive"):
        planned(program, capacity={"global.npu": 63})
    result(program, X)


def test_equal_kernels_are_lowered_once():
    twin = """
    @T.prim_func(private=True)
    def twin(P: T.Buffer((k,), "int32"), Q: T.Buffer((k,), "int32")):
        for j in range(k):
            Q[j] = P[k - 1 - j] + T.Cast("int32", j)
    """
    program = module("return R.call_tir(cls.twin, (R.call_tir(cls.flip, (x,), V),), V)", extra=twin)
    assert calls(program) == ["flip", "flip"] and "twin" not in planned(program)[0].by_name
    assert calls(program.replace("P[k - 1 - j] +", "P[k - 1 - j] -")) == ["flip", "twin"]


@pytest.mark.parametrize("seed", range(20))
def test_a_few_tasks_get_the_best_order(seed):
    rng = random.Random(seed)
    operands = [rng.sample(range(n), min(n, rng.randrange(3))) for n in range(7)]
    sizes = [rng.randint(1, 50) for _ in operands]

    def peak(order):
        last = {used: at for at, task in enumerate(order) for used in (task, *operands[task])}
        return max(sum(sizes[task] for task in order[: at + 1] if last[task] >= at) for at in range(7))

    legal = [
        it for it in permutations(range(7)) if all(it.index(a) < it.index(b) for b in it for a in operands[b])
    ]
    order = low_order(
        [Task(own, [n, *own]) for n, own in enumerate(operands)], [Datum(size) for size in sizes]
    )
    assert tuple(order) in legal and peak(order) == min(map(peak, legal))
