"""The threaded interpreter, on kernels written in the lowered GPU form."""

from textwrap import dedent, indent

import numpy as np
import pytest

from tests.support import arguments, interpret, kernel
from tirc.backend.interpreter.gpu import GpuInterpreter
from tirc.errors import TircError
from tirc.syntax import parse

SYNC = 'T.tvm_storage_sync("shared")'


def launch(params, body, *, blocks=1, threads=64, shared=""):
    """A kernel whose block is `b` and whose thread is `t`. Without `shared`, the body starts on line 5."""
    grid = f'for b in T.thread_binding({blocks}, thread="blockIdx.x", annotations={{"tirc.kernel": 1}}):\n'
    block = (
        f'for t in T.thread_binding({threads}, thread="threadIdx.x"):\n{indent(dedent(body).strip(), "    ")}'
    )
    return kernel(params, grid + indent(f"{shared}\n{block}".strip(), "    "))


def run(program):
    args = arguments(program)
    GpuInterpreter(parse(program))(*args)
    return args


def failure(program):
    with pytest.raises(TircError) as caught:
        run(program)
    return caught.value.diagnostic


def tile(body, **options):
    return launch("A: 64, B: 64", body, shared='S = T.alloc_shared((64,), "int32")', **options)


def test_threads_exchange_values_across_a_barrier():
    a, b = run(tile(f"S[t] = A[t]\n{SYNC}\nB[t] = S[63 - t]"))
    np.testing.assert_array_equal(b, a[::-1])


@pytest.mark.parametrize(
    "other", ["63 - t", "(t + 1) % 64", "T.max(t - 1, 0)", "T.min(t + 1, 63)", "0", "63"]
)
def test_a_missing_barrier_is_found_whichever_thread_runs_first(other):
    found = failure(tile(f"S[t] = A[t]\nB[t] = S[{other}]"))
    assert found.message.startswith("a race: thread")
    assert {found.span.line, found.notes[0].span.line} == {6, 7}
    assert "with no barrier between them" in found.notes[0].message


def test_a_race_names_both_threads_and_the_element():
    found = failure(tile("if t == 3:\n    S[7] = A[0]\nif t == 40:\n    B[0] = S[7]"))
    assert found.message == "a race: thread 40 of block 0 reads S[7]"
    assert found.notes[0].message.startswith("thread 3 of block 0 writes it here")


def test_a_tile_may_not_be_refilled_while_it_is_read():
    body = f"for k in range(2):\n    S[t] = A[t] + k\n    {SYNC}\n    B[t] = S[63 - t]"
    assert "a race" in failure(tile(body)).message
    run(tile(f"{body}\n    {SYNC}"))


def test_blocks_race_whatever_their_barriers():
    found = failure(launch("A: 2, B: 2", f"A[b] = 100\n{SYNC}\nB[b] = A[1 - b]", blocks=2, threads=1))
    assert "in the same launch" in found.notes[0].message


def test_blocks_have_their_own_shared_memory():
    found = failure(tile(f"if b == 0:\n    S[t] = 1\n{SYNC}\nif b == 1:\n    B[t] = S[t]", blocks=2))
    assert "uninitialised" in found.message
    assert "is read here before anything writes it" in found.notes[0].message


def test_threads_may_write_the_same_value():
    _, b = run(tile("S[0] = 5\nB[t] = S[0]"))
    assert (b == 5).all()


@pytest.mark.parametrize(
    "body", ["S[0] = t", "S[0] = 1\nS[0] = 2", "B[0] = B[0] + 1", "S[0] = 1\nS[0] = S[0] + 1"]
)
def test_threads_may_not_write_different_values(body):
    assert "a race" in failure(tile(body)).message


def test_buffers_that_share_bytes_race():
    shared = """\
arena = T.alloc_buffer((256,), "uint8", scope="shared", annotations={"tirc.arena": 1})
P = T.decl_buffer((64,), "int32", data=T.address_of(arena[0]), scope="shared")
Q = T.decl_buffer((128,), "int16", data=T.address_of(arena[0]), scope="shared")"""
    body = f"P[t] = A[t]\n{SYNC}\nB[t] = P[t]\nQ[t * 2 + 1 - t % 2 * 2] = 1000"
    found = failure(launch("A: 64, B: 64", body, shared=shared))
    assert "the same memory, as" in found.notes[0].message


@pytest.mark.parametrize(
    ("body", "instead"),
    [
        (f"if t < 40:\n    {SYNC}", "thread 40 ends without reaching it"),
        (f"if t < 32:\n    {SYNC}\nelse:\n    {SYNC}", "thread 32 waits at this barrier instead"),
        (f"for k in range(t // 32 + 1):\n    {SYNC}", "thread 0 ends without reaching it"),
        ("if t != 5:\n    B[t] = T.tvm_warp_shuffle(T.uint32(0), t, 0, 32, 32)", "thread 5 ends without"),
    ],
)
def test_a_wait_that_not_all_threads_reach(body, instead):
    found = failure(tile(body))
    assert "that not all threads of its" in found.message
    assert found.notes[0].message.startswith(instead)


@pytest.mark.parametrize("name", ["", "_up", "_down", "_xor"])
@pytest.mark.parametrize("width", [8, 32])
def test_shuffles_agree_with_the_plain_interpreter(name, width):
    program = tile(f"B[t] = T.tvm_warp_shuffle{name}(T.uint32(4294967295), A[t], 3, {width}, 32)")
    a, b = run(program)
    assert b[12] == a[{"": 12 // width * width + 3, "_up": 9, "_down": 15, "_xor": 15}[name]]
    np.testing.assert_array_equal(b, interpret(program)[1])


def test_a_lane_that_does_not_exist_gives_no_value():
    program = tile("B[t] = T.tvm_warp_shuffle_down(T.uint32(0), A[t], 1, 32, 32)", threads=20)
    assert "uninitialised" in failure(program).message


def test_an_asynchronous_copy_must_be_aligned():
    body = 'with T.attr(0, "async_scope", 1):\n    S[T.Ramp(t * 4 + {}, 1, 4)] = A[T.Ramp(t * 4, 1, 4)]'
    run(tile(body.format(4), threads=8))
    message = failure(tile(body.format(2), threads=1)).message
    assert message == "a vector must start at a multiple of 16 bytes, and S[2] lies 8 past one"


def test_an_error_says_in_which_thread():
    assert "b=0, t=63" in str(failure(tile("B[t] = A[t + 1]")).notes[-1])


def product(*, start="0", stride=32, threads=32, fill=True):
    def pointer(name, dtype, offset):
        return f'T.tvm_access_ptr(T.type_annotation("{dtype}"), {name}.data, {offset}, 512, 3)'

    body = f"""
    a = T.alloc_buffer((256,), "float16", scope="wmma.matrix_a")
    w = T.alloc_buffer((256,), "float16", scope="wmma.matrix_b")
    c = T.alloc_buffer((256,), "float32", scope="wmma.accumulator")
    {"T.tvm_fill_fragment(c.data, 16, 16, 16, 0, T.float32(1))" * fill}
    T.tvm_load_matrix_sync(a.data, 16, 16, 16, 0, {pointer("A", "float16", start)}, {stride}, "row_major")
    T.tvm_load_matrix_sync(w.data, 16, 16, 16, 0, {pointer("A", "float16", 16)}, 32, "col_major")
    T.tvm_mma_sync(c.data, 0, a.data, 0, w.data, 0, c.data, 0)
    T.tvm_store_matrix_sync(c.data, 16, 16, 16, 0, {pointer("C", "float32", 0)}, 16, "col_major")
    """
    return launch("A: 1024 float16, C: 256 float32", body, threads=threads)


def test_a_warp_multiplies_as_the_description_does():
    np.testing.assert_array_equal(run(product())[1], interpret(product())[1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": "8"}, "a wmma tile must start at a multiple of 32 bytes"),
        ({"stride": 20}, "must lie a multiple of 16 bytes apart, not 40"),
        (
            {"start": "t // 16 * 16"},
            "lanes 0 and 16 of warp 0 of block 0 give a wmma call different arguments",
        ),
        ({"threads": 16}, "a wmma call needs 32 threads"),
        ({"threads": 64, "start": "t // 32 * 16"}, "a race: warp"),
        ({"start": "768"}, "which has 2048 bytes"),
        ({"fill": False}, "an uninitialised value reaches the output"),
    ],
)
def test_wrong_wmma_calls(options, message):
    assert message in failure(product(**options)).message


def test_a_function_that_threads_call_is_watched():
    program = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def put(B: T.Buffer((4,), "int32"), at: T.int32, value: T.int32):
        T.func_attr({"tirc.device": 1})
        B[at] = value

    @T.prim_func
    def main(B: T.Buffer((4,), "int32")):
        for b in T.thread_binding(1, thread="blockIdx.x", annotations={"tirc.kernel": 1}):
            for t in T.thread_binding(THREADS, thread="threadIdx.x"):
                Module.put(B, t % 4, t)
"""
    assert list(run(program.replace("THREADS", "4"))[0]) == [0, 1, 2, 3]
    assert "a race" in failure(program.replace("THREADS", "5")).message
