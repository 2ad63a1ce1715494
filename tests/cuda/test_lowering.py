"""The lowered GPU form: that it keeps a program's values with no race, and what is refused."""

import pytest

from tests.cuda.cases import CASES, product, small_integers
from tests.cuda.random_kernels import random_kernel
from tests.cuda.support import checked, gpu_kernel, lower
from tests.support import arguments, assert_equal_arrays, interpret, run_native
from tirc.analysis.pairs import agreement
from tirc.backend.interpreter.gpu import GpuInterpreter
from tirc.backend.shim import Externs
from tirc.driver.gpu_pipelines import for_cuda
from tirc.errors import TircError
from tirc.passes.check_loops import CheckLoops
from tirc.passes.gpu import barriers
from tirc.syntax import parse


@pytest.mark.parametrize("name", CASES)
def test_values_are_kept_with_no_more_barriers_than_needed(name):
    case = CASES[name]
    text = checked(case.program, remark=case.remark, sizes=case.sizes)
    assert case.has in text
    assert text.count("tvm_storage_sync") == case.barriers


@pytest.mark.parametrize(
    "name", ["a sum over several warps", "each kind of shuffle", "a tile that virtual threads share"]
)
def test_the_form_is_a_program_for_a_cpu_and_for_a_gpu(name):
    program = CASES[name].program
    text = checked(program)
    assert_equal_arrays(interpret(program), run_native(text))
    assert checked(text).count("tvm_storage_sync") == CASES[name].barriers


@pytest.mark.parametrize("seed", range(25))
def test_a_loop_gets_threads_only_if_that_keeps_its_values(seed):
    """Without check-loops, which would refuse the false claims that most of these make."""
    module = program = parse(random_kernel(seed))
    for step in for_cuda(seed % 2):
        module = module if isinstance(step, CheckLoops) else step(module)
    args = arguments(program)
    GpuInterpreter(module, None, Externs(()))(*args)
    assert_equal_arrays(interpret(program), args)


def test_strict_float_keeps_a_sum_in_order():
    program = gpu_kernel("A: 64 float32, B: 1 float32", "for t in sum_x(64):\n    B[0] = B[0] + A[t]")
    assert "shuffle" in checked(program, tolerance=1e-5)
    assert "shuffle" not in checked(program, options={"strict_float": True}, remark="--strict-float")


def test_shared_tiles_that_are_not_alive_together_share_memory():
    body = """
        S = T.alloc_shared((32,), "int32")
        U = T.alloc_shared((32,), "int32")
        for t in along_x(32):
            S[t] = A[t]
        for t in along_x(32):
            B[t] = S[31 - t]
        for t in along_x(32):
            U[t] = B[31 - t]
        for t in along_x(32):
            A[t] = U[(t + 1) % 32]
    """
    assert 'T.alloc_shared((128,), "uint8"' in checked(gpu_kernel("A: 32, B: 32", body))


@pytest.mark.parametrize(
    ("program", "options", "reason"),
    [
        (product("float16", "float32", offset=8), {}, "multiple of 32 bytes"),
        (product("float16", "float32", width=36), {}, "a multiple of 16 bytes apart"),
        (product("float32", "float32"), {}, "no fragments of float32"),
        (product("int8", "float32"), {}, "do not add products of int8 and int8 into float32"),
        (product("float16", "float32"), {"strict_float": True}, "--strict-float"),
        (product("bfloat16", "float32"), {"target": "cuda:sm_75"}, "have no bfloat16"),
        (product("int8", "int32").replace("threadIdx.y", "threadIdx.x"), {}, "differs between the threads"),
    ],
    ids=lambda it: it if isinstance(it, str) and len(it) < 60 else "",
)
def test_calls_that_tensor_cores_cannot_make_become_loops(program, options, reason):
    assert "mma_sync" not in checked(program, options=options, remark=reason, given=small_integers(program))


def test_the_lanes_of_a_warp_make_wmma_calls_together():
    program = product("float16", "float32")
    text = checked(program, given=small_integers(program))
    assert 'T.thread_binding(32, thread="threadIdx.x")' in text and text.count("tvm_storage_sync") == 1
    assert "mma_sync" in checked(text, given=small_integers(program))


def test_a_warp_counts_its_fragments_from_its_own_first():
    body = """
        for b in along_bx(1):
            c = T.alloc_buffer((1024,), "float32", scope="wmma.accumulator")
            for w in along_y(2):
                for i in range(2):
                    T.tvm_fill_fragment(c.data, 16, 16, 16, w * 2 + i, w * 2 + i)
            for i in range(2):
                for w in along_y(2):
                    T.tvm_store_matrix_sync(c.data, 16, 16, 16, w * 2 + i, T.address_of(C[i, w, 0]), 16, "row_major")
    """
    text = checked(gpu_kernel("C: 2x2x256 float32", body))
    assert "T.alloc_buffer((512,)" in text and "16, 16, 16, i, " in text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "for t in along_x(2048):\n    A[t] = t",
            "threadIdx.x has 2,048 iterations, but a GPU has at most 1,024",
        ),
        (
            "for r in along_y(32):\n    for t in along_x(64):\n        A[r * 64 + t] = t",
            "2,048 threads in a block",
        ),
        (
            """
            S = T.alloc_shared((60000,), "int32")
            for f in range(60000):
                S[f] = f
            for t in along_x(32):
                A[t] = S[A[t] % 60000]
            """,
            "needs 240,000 bytes of shared memory, but cuda:sm_90 has 232,448",
        ),
        (
            "for t in along_x(32):\n    if t < 8:\n        barrier()\n    A[t] = t",
            "not every thread of loop t gets here",
        ),
        (
            """
            S = T.alloc_shared((32,), "int32")
            for t in along_x(32):
                for k in range(4):
                    S[t] = A[k * 32 + t]
                    barrier()
                    A[k * 32 + t] = S[31 - t]
            """,
            "the threads of loop t race on S",
        ),
        ('A[0] = T.call_extern("int32", "rand")', "rand is a C function, which a GPU cannot call"),
        (
            "for t in along_x(32):\n    A[t] = 1 + T.tvm_warp_shuffle(T.uint32(1), t, 0, 32, 32)",
            "a shuffle must be all that is assigned",
        ),
        ("A[0] = T.tvm_warp_shuffle(T.uint32(1), A[1], 0, 32, 32)", "not known which threads take part"),
    ],
    ids=range(8),
)
def test_what_a_gpu_cannot_run_is_refused_with_its_place(body, message):
    with pytest.raises(TircError, match=message) as raised:
        lower(gpu_kernel("A: 2048", body))
    assert raised.value.diagnostic.span is not None


@pytest.mark.parametrize(
    "stores",
    [
        "for t in along_x(8): " + "; ".join(f"B[t, {at}] = A[t]" for at in range(60)),
        "\n    ".join(f"for t in along_x(8): B[{at}, (t + {at}) % 8] = A[t]" for at in range(60)),
    ],
    ids=["interleaved", "far apart"],
)
def test_unrolled_stores_are_not_compared_pair_by_pair(stores, monkeypatch):
    """The one read that crosses threads is still found among them."""
    questions = []
    monkeypatch.setattr(barriers, "agreement", lambda *args: questions.append(args) or agreement(*args))
    body = f"for b in along_bx(1):\n    {stores}\n    for t in along_x(8): C[t] = B[7 - t, 3]"
    assert checked(gpu_kernel("A: 8, B: 60x60, C: 8", body)).count("tvm_storage_sync") == 1
    assert len(questions) < 200


def test_a_vector_that_the_host_names_reaches_the_next_kernel():
    body = """
    v = A[0:4] * 2
    A[0] = 7
    for t in along_x(2):
        B[t, 0:4] = v + A[0]
    """
    checked(gpu_kernel("A: 4, B: 2x4", body))


def test_hundreds_of_unrolled_accesses_around_a_barrier_are_proved_apart():
    fills = [f"S[{4 * at} + t] = A[{4 * at} + t]" for at in range(300)]
    uses = [f"B[t * 300 + {at}] = S[{4 * at} + 3 - t]" for at in range(300)]
    lines = ['S = T.alloc_shared((1200,), "int32")', "for t in along_x(4):"]
    lines += [f"    {line}" for line in (*fills, "barrier()", *uses)]
    checked(gpu_kernel("A: 1200, B: 1200", "\n".join(lines)))


@pytest.mark.parametrize("m", [0, 2])
def test_an_inner_grid_extent_divides_only_where_the_outer_loop_runs(m):
    body = """
    for i in along_by(m):
        for j in along_bx(n // m):
            B[i, j] = A[j]
    """
    checked(gpu_kernel("A: n, B: mxn", body), remark="may divide by zero", sizes={"n": 6, "m": m})


@pytest.mark.parametrize("m", [0, 2])
def test_room_is_made_for_a_temporary_whose_size_no_block_works_out(m):
    body = """
    for i in along_bx(m):
        S = T.alloc_buffer((n // m + 1,), "int32")
        for j in range(n // m + 1):
            S[j] = i + j
        for j in range(n // m + 1):
            B[i] += S[n // m - j] * j
    """
    checked(gpu_kernel("A: n, B: m", body), sizes={"n": 6, "m": m})


@pytest.mark.parametrize("m", [0, 2])
@pytest.mark.parametrize(
    ("header", "remark"), [("if n // m > 0", None), ("for k in range(n // m)", "keep in step")]
)
def test_threads_that_only_come_along_for_a_barrier_do_not_divide(header, remark, m):
    body = f"""
    for y in along_y(8):
        if y < m:
            S = T.alloc_buffer((8,), "int32")
            B[y, 0] = 1
            {header}:
                for x in along_x(8):
                    S[x] = x + y
                for x in along_x(8):
                    B[y, x] += S[7 - x]
    """
    checked(gpu_kernel("A: n, M: m, B: 8x8", body), remark=remark, sizes={"n": 6, "m": m})
