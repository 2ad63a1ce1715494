"""decompose_reduction, rfactor and blockize."""

import random

import numpy as np
import pytest

from tests.schedule.reductions import accepts, random_reduction
from tests.schedule.support import refusal, scheduled
from tests.support import interpret
from tirc.ir.build import int_value
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule
from tirc.syntax import parse


def fold(update="Y[vi] = Y[vi] + X[vi, vk]", init="Y[vi] = 5", *, terms=10, dtype="int32", guard=""):
    update = update.replace("\n", "\n" + " " * 12)
    return f"""
n = TypeVar("n")
@T.prim_func
def main(X: T.Buffer((4, {terms}), "{dtype}"), Y: T.Buffer((4,), "{dtype}"), I: T.Buffer((4,), "int32")):
    for i, k in T.grid(4, {terms}):
        with T.sblock("fold"):
            vi, vk = T.axis.remap("SR", [i, k])
            {guard}
            with T.init():
                {init.replace("; ", chr(10) + " " * 16)}
            {update}
"""


LOOPS = 'i, k = sch.get_loops("fold")\n'
SPLIT = LOOPS + "ko, ki = sch.split(k, [None, 4])\n"
RECOMPUTED = """
@T.prim_func
def main(X: T.Buffer((4, 8), "int32"), Y: T.Buffer((4,), "int32"), Z: T.Buffer((3, 4), "int32")):
    for r, i in T.grid(3, 4):
        for k in range(8):
            with T.sblock("fold"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    Y[vi] = 0
                Y[vi] = Y[vi] + X[vi, vk]
        Z[r, i] = Y[i]
"""


def remarks(program, schedule):
    sch = Schedule(parse(program))
    replay(sch, schedule)
    return " ".join(remark.message for remark in sch.remarks)


def test_the_init_gets_the_spatial_loops():
    text = str(scheduled(fold(), SPLIT + 'sch.reorder(ko, i)\nsch.decompose_reduction("fold", ko)'))
    assert "for i_init in range(4):" in text and "T.init" not in text and text.count("T.where") == 1
    assert "T.reads(Y[vi], X[vi, vk])" in text


@pytest.mark.parametrize("terms", [0, 3])
def test_an_empty_reduction_is_not_initialised(terms):
    scheduled(fold(terms="n"), LOOPS + 'sch.decompose_reduction("fold", i)', sizes={"n": terms})


def test_an_init_below_a_reduce_loop_runs_once():
    assert "T.where(k_0 == 0)" in str(scheduled(fold(), SPLIT + 'sch.decompose_reduction("fold", ki)'))


def test_the_init_stays_inside_a_loop_that_recomputes():
    schedule = 'sch.decompose_reduction("fold", sch.get_loops("fold")[0])'
    scheduled(RECOMPUTED, schedule)
    assert "loop r starts the reduction again" in remarks(RECOMPUTED, schedule)


def test_an_init_that_reads_an_earlier_result_cannot_move():
    program = fold(init="Y[vi] = Y[T.max(vi - 1, 0)]")
    message = refusal(program, LOOPS + 'sch.decompose_reduction("fold", i)')
    assert "reads Y[0], which iteration i=0, k=0 writes" in message
    scheduled(program, LOOPS + 'sch.decompose_reduction("fold", k)')


def test_rows_of_a_sparse_matrix_may_be_empty():
    program = """
@T.prim_func
def main(P: T.Buffer((4,), "int32"), X: T.Buffer((8,), "int32"), Y: T.Buffer((3,), "int32")):
    for i in range(3):
        for k in range(P[i + 1] - P[i]):
            with T.sblock("fold"):
                vi = T.axis.spatial(3, i)
                vk = T.axis.reduce(8, k)
                with T.init():
                    Y[vi] = 0
                Y[vi] = Y[vi] + X[P[vi] + vk]
"""
    given = {"P": np.array([0, 3, 3, 8], "int32")}
    scheduled(program, LOOPS + 'sch.decompose_reduction("fold", i)', given=given)


@pytest.mark.parametrize("loop", ["ko", "ki"])
@pytest.mark.parametrize("terms", [3, 10])
@pytest.mark.parametrize("guard", ["", "T.where(k != 0)", "T.where(k % 3 != 1)"])
def test_rfactor_applies_the_init_once(loop, terms, guard):
    scheduled(fold(terms=terms, guard=guard), SPLIT + f"sch.rfactor({loop}, -1)")


@pytest.mark.parametrize(
    ("update", "start", "term"),
    [("Y[vi] + X[vi, vk]", "-0.0", -0.0), ("T.max(Y[vi], X[vi, vk])", '"-inf"', -np.inf)],
)
def test_partial_results_start_from_the_true_identity(update, start, term):
    program = fold(f"Y[vi] = {update}", f"Y[vi] = T.float32({start})", dtype="float32")
    given = {"X": np.full((4, 10), term, "float32")}
    after = scheduled(program, SPLIT + "sch.rfactor(ki, 0)", given=given)
    assert interpret(after, given=given)[1].tobytes() == given["X"][:, 0].tobytes()


@pytest.mark.parametrize("loop", ["ko", "ki"])
@pytest.mark.parametrize(
    "keeps",
    [
        "Y[vi] >= X[vi, vk]",
        "Y[vi] > X[vi, vk]",
        "Y[vi] > X[vi, vk] or Y[vi] == X[vi, vk] and I[vi] < vk",
        "not (X[vi, vk] > Y[vi] or X[vi, vk] == Y[vi] and vk > I[vi])",
    ],
)
def test_an_argmax_keeps_its_ties(loop, keeps):
    update = f"I[vi] = T.Select({keeps}, I[vi], vk)\nY[vi] = T.max(Y[vi], X[vi, vk])"
    program = fold(update, "Y[vi] = 0.0; I[vi] = -1", dtype="float32")
    given = {"X": np.random.default_rng(1).integers(-1, 2, (4, 10)).astype("float32")}
    given["X"][3] = np.minimum(given["X"][3], 0)
    scheduled(program, SPLIT + f"sch.rfactor({loop}, 1)", given=given)
    assert "NaNs can give another index" in remarks(program, SPLIT + f"sch.rfactor({loop}, 1)")


def test_rfactor_merges_before_a_consumer_in_the_same_loop():
    scheduled(RECOMPUTED, 'sch.rfactor(sch.get_loops("fold")[2], 0)')


@pytest.mark.parametrize(
    ("program", "step", "reason"),
    [
        (fold("Y[vi] = Y[vi] * 2 + X[vi, vk]"), "sch.rfactor(k, 0)", "not a commutative and associative"),
        (fold("Y[vi] = Y[vi] + Y[0]"), "sch.rfactor(k, 0)", "not a commutative and associative"),
        (fold(), "sch.rfactor(i, 0)", "it chooses which element of Y"),
        (fold(), "sch.rfactor(k, 2)", "choose from -2 to 1"),
    ],
)
def test_rfactor_refuses(program, step, reason):
    assert reason in refusal(program, LOOPS + step)


def test_strict_float_refuses_only_floats():
    step = LOOPS + "sch.rfactor(k, 0)"
    assert "--strict-float" in refusal(fold(dtype="float32"), step, strict_float=True)
    scheduled(fold(), step, strict_float=True)


def test_blockize_keeps_the_guard_and_lifts_the_init():
    text = str(scheduled(fold(), SPLIT + "sch.blockize(ki)"))
    assert "T.where(vk_o * 4 + k_1 < 10)" in text
    assert text.index('"fold_o"') < text.index("T.init") < text.index('"fold_init"') < text.index('"fold"')


def test_blockize_takes_overlapping_windows():
    program = """
@T.prim_func
def main(A: T.Buffer((8, 16), "int32"), B: T.Buffer((8, 16), "int32")):
    for h, kh, c in T.grid(6, 3, 16):
        with T.sblock("B"):
            v0 = T.axis.spatial(8, h + kh)
            v1 = T.axis.spatial(16, c)
            B[v0, v1] = B[v0, v1] * 3 + A[v0, v1]
"""
    text = str(scheduled(program, 'sch.blockize(sch.get_loops("B")[2])'))
    assert "v0_o = T.axis.spatial(8, h + kh)" in text and "T.writes(B[v0_o, 0:16])" in text
    assert "B[v0_o + v0_i, v1_i]" in str(scheduled(program, 'sch.blockize(sch.get_loops("B")[1])'))


def test_blockize_of_a_list():
    head = '@T.prim_func\ndef main(A: T.Buffer((4, 8), "int32")):\n    for i in range(4):\n'
    nest = """        for j in range(8):
            with T.sblock("{}"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi, vj] = A[vi, 7 - vj] * 3 + 1
"""
    program = head + "".join(map(nest.format, "PQR"))
    text = str(scheduled(program, 'sch.blockize(["P", "Q"])'))
    assert '"outer_P_Q_"' in text and text.count("vi_o = ") == 1
    assert "must follow one another" in refusal(program, 'sch.blockize(["P", "R"])')


@pytest.mark.parametrize(
    ("step", "share"),
    [('decompose_reduction("C", {})', 0.6), ("rfactor({}, -1)", 0.12), ("blockize({})", 0.95)],
)
def test_random_reductions_keep_their_values(step, share):
    accepted = 0
    for seed in range(80):
        text, sizes, loops = random_reduction(seed)
        loop = f'sch.get_loops("C")[{random.Random(seed).randrange(loops)}]'
        accepted += accepts(text, f"sch.{step.format(loop)}", sizes)
    assert accepted >= 80 * share


def test_a_blockized_reduction_decomposes_and_factors():
    tile = SPLIT + "outer = sch.blockize(ki)\n"
    assert "T.init" not in str(scheduled(fold(), tile + "sch.decompose_reduction(outer, i)"))
    assert "fold_rf" in str(scheduled(fold(), tile + "sch.rfactor(ki, 0)"))


def test_an_init_takes_its_window_along():
    program = """
@T.prim_func
def main(X: T.Buffer((4, 6), "int32"), Y: T.Buffer((4, 2), "int32")):
    for i, k in T.grid(4, 6):
        with T.sblock("fold"):
            vi, vk = T.axis.remap("SR", [i, k])
            W = T.match_buffer(Y[vi, 0:2], (2,), "int32")
            with T.init():
                for x in range(2):
                    W[x] = x
            W[vk % 2] += X[vi, vk]
"""
    assert str(scheduled(program, LOOPS + 'sch.decompose_reduction("fold", i)')).count("match_buffer") == 2


def test_an_init_does_not_pass_what_another_thread_reads_before_a_barrier():
    program = """
@T.prim_func
def main(X: T.Buffer((4, 6), "int32"), Y: T.Buffer((4,), "int32"), Z: T.Buffer((4, 6), "int32")):
    for t in T.thread_binding(4, thread="threadIdx.x"):
        for k in range(6):
            Z[t, k] = Y[(t + 1) % 4]
            T.tvm_storage_sync("shared")
            with T.sblock("fold"):
                vi, vk = T.axis.remap("SR", [t, k])
                with T.init():
                    Y[vi] = 0
                Y[vi] += X[vi, vk]
            T.tvm_storage_sync("shared")
"""
    assert "cannot move" in refusal(program, LOOPS + 'sch.decompose_reduction("fold", k)')


def windows(rows, columns):
    return f"""
@T.prim_func
def main(X: T.Buffer((4, {rows}, {columns}), "int32"), Y: T.Buffer((4,), "int32")):
    for i, r, c in T.grid(4, {rows}, {columns}):
        with T.sblock("fold"):
            vi, vr, vc = T.axis.remap("SRR", [i, r, c])
            with T.init():
                Y[vi] = 5
            Y[vi] = Y[vi] + X[vi, vr, vc]
"""


@pytest.mark.parametrize(
    ("shape", "steps", "axes"),
    [
        ((1, 6), "k, _ = sch.split(sch.fuse(r, c), [2, 3])", "S2 S4 R1 R3"),
        ((6, 1), "_, k = sch.split(sch.fuse(r, c), [2, 3])", "S3 S4 R2 R1"),
        ((1, 6), "k = sch.fuse(r, c)", "S6 S4 R1"),
        ((5, 6), "sch.split(r, [None, 2])\nk, _ = sch.split(c, [2, 3])", "S2 S4 R5 R3"),
        (
            (5, 6),
            'sch.transform_block_layout("fold", lambda i, r, c: (r, i, c))\nk = sch.get_loops("fold")[2]',
            "S6 R5 S4",
        ),
    ],
)
def test_rfactor_keeps_the_other_axes_in_their_places(shape, steps, axes):
    """A trace counts on them: compute_at makes a loop for each."""
    factored = f'i, r, c = sch.get_loops("fold")\n{steps}\npartial = sch.rfactor(k, 0)\n'
    found = Schedule(scheduled(windows(*shape), factored)).block("fold_rf").stmt.axes
    assert " ".join(f"{axis.kind[0].upper()}{int_value(axis.stop)}" for axis in found) == axes
    placed = """
sch.compute_at(partial, sch.get_loops("fold")[0], preserve_unit_loops=True)
sch.decompose_reduction(partial, sch.get_loops(partial)[1])
"""
    scheduled(windows(*shape), factored + placed)
