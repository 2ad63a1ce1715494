"""Moves in programs whose order the loop counters alone do not give: while loops, barriers and headers."""

import textwrap

import pytest

from tests.schedule.support import refusal, scheduled
from tests.support import as_module, assert_round_trips
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule

INLINE = 'sch.compute_inline("B")'
PLACE = 'sch.compute_at("B", sch.get_loops("C")[0])'
PRODUCER = """
for i in range(4):
    with T.sblock("B"):
        v = T.axis.S(4, i)
        B[v] = A[v] * 2
"""
CONSUMER = PRODUCER.replace('"B"', '"C"').replace("B[v] = A[v] * 2", "C[v] = B[v] + 1")
THREADS = 'for t in T.thread_binding(2, thread="threadIdx.x"):\n'


def indented(text):
    return textwrap.indent(text, "    ")


def program(body, params='A: T.Buffer((4,), "int32"), C: T.Buffer((4,), "int32")'):
    buffers = 'B = T.sblock_alloc_buffer((4,), "int32")\nn = T.sblock_alloc_buffer((1,), "int32")\n'
    return f"@T.prim_func\ndef main({params}):\n{indented(buffers + body)}"


def repeated(last):
    return program(f"{PRODUCER}n[0] = 0\nwhile n[0] < 3:\n    C[n[0]] = B[1]\n    n[0] += 1\n    {last}\n")


@pytest.mark.parametrize(
    ("last", "reason"), [("A[1] = 7", "A would be overwritten"), ("B[1] = 7", "another statement writes B")]
)
def test_a_later_write_in_a_while_loop_reaches_the_next_round(last, reason):
    assert reason in refusal(repeated(last), INLINE)


def test_inlines_into_a_while_loop_that_writes_other_elements():
    assert "C[n[0]] = A[1] * 2" in str(scheduled(repeated("A[2] = 7"), INLINE))


ROUNDS = """
for r in range(2):
    if t == 0 and r == 1:
        C[0] = B[1]
    if t == 1 and r == 0:
        A[1] = 77
    T.tvm_storage_sync("shared")
"""


@pytest.mark.parametrize(
    "body", [PRODUCER + THREADS + indented(ROUNDS), THREADS + indented(PRODUCER + ROUNDS)]
)
def test_another_thread_may_write_an_input_between_two_rounds(body):
    assert "a barrier stands between" in refusal(program(body), INLINE)


def test_inlines_into_rounds_that_leave_the_inputs_alone():
    text = program(PRODUCER + THREADS + indented(ROUNDS.replace("A[1] =", "C[1] =")))
    assert "C[0] = A[1] * 2" in str(scheduled(text, INLINE))


def test_a_condition_around_the_block_keeps_its_load():
    after = str(scheduled(program("B[0] = 1\nif B[0] > 0:" + indented(PRODUCER + CONSUMER)), INLINE))
    assert "B[0] > 0" in after and "C[v] = A[v] * 2 + 1" in after


@pytest.mark.parametrize(
    "body",
    [
        PRODUCER.replace("        B[v]", "        T.where(B[3 - i] > 0)\n        B[v]") + CONSUMER,
        "while B[0] > 100:" + indented(PRODUCER + CONSUMER),
    ],
)
def test_a_condition_around_the_block_may_see_its_earlier_stores(body):
    assert "only some of the time" in refusal(program("for j in range(4):\n    B[j] = 1\n" + body), INLINE)


def test_a_bound_is_read_before_the_loop_could_produce_it():
    text = program(PRODUCER + CONSUMER.replace("range(4)", "range(B[0] % 4)"))
    assert "it writes B, which a statement on the way reads" in refusal(text, PLACE)


@pytest.mark.parametrize("step", [INLINE, PLACE])
@pytest.mark.parametrize("around", ["x = CALL\n    with", "if CALL > 0:\n        y = 1\n    with"])
def test_a_call_beside_the_block_outlives_it(step, around):
    producer = PRODUCER.replace("with", around.replace("CALL", 'T.call_extern("int32", "tick")'))
    after = replay(Schedule(as_module(program(producer + CONSUMER))), step)
    assert_round_trips(after)
    assert str(after).count('"tick"') == 1


def test_block_layout_does_not_reorder_rounds_between_barriers():
    rounds = """
n[0] = 0
for i in range(3):
    with T.sblock("B"):
        v = T.axis.S(3, i)
        S[t, v + 1] = S[1 - t, v] + 1
        T.tvm_storage_sync("shared")
"""
    text = program(THREADS + indented(rounds), 'S: T.Buffer((2, 4), "int32")')
    assert "this barrier" in refusal(text, 'sch.transform_block_layout("B", lambda i: (2 - i,))')


@pytest.mark.parametrize(
    ("loops", "axes", "element", "order"),
    [
        ("f in range(64)", ("f // 8", "f % 8"), "0", "7 - i, k"),
        ("k, i in T.grid(8, 8)", ("i", "k"), "v + r", "i, k"),
    ],
)
def test_block_layout_reorders_floats_only_within_one_point_of_the_spatial_axes(loops, axes, element, order):
    def summing(dtype):
        body = f"""
for {loops}:
    with T.sblock("B"):
        v = T.axis.S(8, {axes[0]})
        r = T.axis.R(8, {axes[1]})
        S[{element}] += X[v, r]
"""
        return program(body, f'S: T.Buffer((16,), "{dtype}"), X: T.Buffer((8, 8), "{dtype}")')

    step = f'sch.transform_block_layout("B", lambda i, k: ({order}))'
    assert "cannot run in the order of its new axes" in refusal(summing("float32"), step)
    scheduled(summing("int32"), step)
