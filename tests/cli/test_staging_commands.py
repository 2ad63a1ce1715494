"""`tirc cache-read` and `tirc cache-write`."""

from pathlib import Path

import pytest

from tests.schedule.test_staging import NEAR_AND_FAR, each, program, vector
from tests.support import assert_same_meaning, interpret
from tirc.errors import TircError
from tirc.ir import Alloc
from tirc.ir.build import int_value
from tirc.ir.walk import statements
from tirc.syntax import parse


@pytest.fixture
def stage(tirc):
    """Runs a command on a program, checks the result's meaning, and gives the result and its buffers' shapes."""

    def run(line, source=None, **inputs):
        source = source or Path("staging.tir").read_text()
        text = tirc(f"{line} -", source).stdout
        assert_same_meaning(source, text, **inputs)
        found = (it.buffer for it in statements(parse(text).entry().body) if isinstance(it, Alloc))
        return text, {it.name: tuple(map(int_value, it.shape)) for it in found}

    return run


def test_a_chain_holds_a_tile_at_each_level_and_can_be_scheduled_further(stage):
    text, shapes = stage("cache-read --block C --buffer A --scope l2 --at io --scope l1 --at ko")
    assert shapes == {"A_l2": (16, 48), "A_l2_l1": (16, 8)}
    Path("more.sched").write_text('sch.vectorize(sch.split(sch.get_loops("C")[4], [2, 4])[1])')
    text, shapes = stage(
        "cache-write -s more.sched --block C --buffer 0 --scope l2 --at io --scope l1 --at jo", text
    )
    assert (shapes["C_l2"], shapes["C_l2_l1"]) == ((16, 32), (16, 8))
    assert "_in" not in text


def test_the_pass_does_what_the_command_does(stage):
    command = stage("cache-read --block C --buffer B --scope shared --at jo")
    assert stage("opt -p cache-read{block=C,buffer=1,scope=shared,at=jo}") == command


@pytest.mark.parametrize(
    ("size", "shape"), [("12K", (64, 48)), (3072, (16, 48)), (3071, (16, 8)), (4, (1, 1))]
)
def test_a_capacity_picks_the_outermost_tile_that_fits(stage, size, shape):
    assert stage(f"cache-read --block C --buffer A --scope l1 --capacity l1={size}")[1] == {"A_l1": shape}


def test_loops_and_capacities_mix(stage):
    _, shapes = stage("cache-read --block C --buffer A --scope l2 --scope l1 --at i --capacity l2=4K")
    assert shapes == {"A_l2": (16, 48), "A_l2_l1": (1, 8)}


def test_a_write_cache_inside_a_reduce_loop_picks_up_the_partial_sums(stage):
    assert "C_l1_in" in stage("cache-write --block C --buffer C --scope l1 --at ko")[0]


def test_a_consumer_after_the_loop_keeps_the_cache_whole(stage):
    source = program(vector("X", "Y", "Z"), '    Mid = T.alloc_buffer((8,), "int32")' + NEAR_AND_FAR)
    for command in ("cache-read --block near", "cache-write --block make"):
        assert stage(f"{command} --buffer Mid --scope l1 --at t", source)[1]["Mid_l1"] == (4,)
        text, shapes = stage(f"{command} --buffer Mid --scope l1 --at t --consumers near,far", source)
        assert shapes["Mid_l1"] == (8,) and "Z[v] = Mid_l1[7 - v]" in text


TILES = """
    for t, i, r in T.grid((n + 3) // 4, 4, 3):
        with T.sblock("b"):
            v = T.axis.spatial(n, t * 4 + i)
            vr = T.axis.reduce(3, r)
            T.where(t * 4 + i < n)
            with T.init():
                Y[v] = 0
            Y[v] += T.if_then_else(1 <= v + vr and v + vr <= n, X[v + vr - 1], 0)
"""


@pytest.mark.parametrize("size", [0, 1, 8, 10])
def test_edge_tiles_stay_inside_their_source(stage, size):
    source, sizes = program({"X": "(n,)", "Y": "(n,)"}, TILES), {"n": size}
    text, _ = stage("cache-read --block b --buffer X --scope l1 --at t", source, sizes=sizes)
    _, shapes = stage("cache-write --block b --buffer Y --scope l1 --capacity l1=64", text, sizes=sizes)
    assert shapes == {"X_l1": (6,), "Y_l1": (4,)}


def test_a_tile_does_not_hide_an_access_out_of_bounds(tirc):
    source = program({"X": "(n,)", "Y": "(8,)"}, each("b", "Y[v] = X[v] * 0"))
    text = tirc("cache-read - --block b --buffer X --scope l1 --at i", source).stdout
    with pytest.raises(TircError, match="out of bounds"):
        interpret(text, sizes={"n": 5})


def test_a_shared_tile_covers_the_threads(stage):
    body = """
        for b in T.thread_binding(2, "blockIdx.x"):
            for t in T.thread_binding(4, "threadIdx.x"):
                with T.sblock("b"):
                    v = T.axis.spatial(8, b * 4 + t)
                    Y[v] = X[v]
    """
    source = program(vector("X", "Y"), body)
    assert stage("cache-read --block b --buffer X --scope shared --at t", source)[1] == {"X_shared": (4,)}
    assert stage("cache-read --block b --buffer X --scope local --at t", source)[1] == {"X_local": (1,)}


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--block D --buffer A --scope l1", 1, "its blocks are root, C"),
        ("--block C --buffer 2 --scope l1", 1, "it reads 0 (A), 1 (B)"),
        ("--block C --buffer A --scope l1 --at x", 1, "its loops are io, jo, ko, i, j, k"),
        ("--block C --buffer A --scope l1 --capacity l1=3", 1, "in loop ko it takes 512 bytes"),
        ("--block C --buffer A --scope l1 --at io --capacity l1=1K", 1, "in loop io it takes 3072 bytes"),
        ("--block C --buffer A --scope l1 --at k --scope l2 --at io", 1, "outermost to the innermost"),
        ("--block C --buffer A --scope l1 --scope l2 --at io", 1, "do not pair up"),
        ("--block C --buffer A --scope l1 --capacity l2=1K", 2, "which no --scope does"),
        ("--block C --buffer A --scope l1 --emit-schedule", 2, "no schedule to emit"),
        ("--block C --buffer A", 2, "--scope"),
    ],
)
def test_bad_input(tirc, options, status, words):
    done = tirc(f"cache-read staging.tir {options}", status=status)
    assert words in done.stderr and not done.stdout
