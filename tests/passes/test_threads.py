"""Thread loops mean the same in the interpreter and as native code."""

import pytest

from tests.support import assert_equal_arrays, interpret, kernel, run_native, transform
from tirc.driver.pipelines import for_cpu, lowering
from tirc.errors import TircError
from tirc.syntax import parse

SYNC = 'T.tvm_storage_sync("shared")'
SHARED = 'S = T.alloc_buffer((8,), "int32", scope="shared")'


def threads(var, extent, axis="threadIdx.x"):
    return f'for {var} in T.thread_binding({extent}, thread="{axis}"):'


PROGRAMS = {
    "exchange": f"""
        {threads("b", 2, "blockIdx.x")}
            {threads("y", 2, "threadIdx.y")}
                {threads("x", 4)}
                    {SHARED}
                    L = T.alloc_buffer((2, 2), "int32", scope="local")
                    mine = A[b * 8 + y * 4 + x]
                    L[1, 1] = mine * 2
                    S[y * 4 + x] = mine
                    {SYNC}
                    B[b * 8 + y * 4 + x] = S[7 - y * 4 - x] + L[1, 1] + mine
    """,
    "registers above the threads": f"""
        T.launch_thread("blockIdx.x", 1)
        L = T.alloc_buffer((1,), "int32", scope="local")
        V = L.view(1)
        {SHARED}
        {threads("y", 2, "threadIdx.y")}
            {threads("x", 4)}
                V[0] = A[y * 4 + x + 8]
                S[y * 4 + x] = A[y * 4 + x]
                {SYNC}
                B[y * 4 + x] = L[0] + S[7 - y * 4 - x]
    """,
    "tree": f"""
        {threads("t", 8)}
            {SHARED}
            S[t] = A[t]
            for step in range(3):
                {SYNC}
                if t < 4 >> step:
                    S[t] = S[t] + S[t + (4 >> step)]
            if t == 0:
                B[0] = S[0]
    """,
    "while": f"""
        {threads("t", 8)}
            {SHARED}
            S[t] = A[t]
            reach: T.int32 = 1
            while reach < 8:
                {SYNC}
                other = S[(t + reach) % 8]
                {SYNC}
                S[t] = S[t] * 3 + other
                reach = reach * 2
            B[t] = S[t]
    """,
    "racing and diverging": f"""
        {threads("t", 8)}
            B[A[t] % 4] = B[A[t] % 4] * 3 + t
            for k in range(A[t] % 3):
                if A[t + k] % 2 == 0:
                    {SYNC}
                    continue
                else:
                    B[A[t] % 4] += 1
                    {SYNC}
                B[A[k] % 4] = B[A[t] % 4] * 2 - t
    """,
    "cooperative fetch": f"""
        {SHARED}
        {threads("b", 2, "blockIdx.x")}
            {threads("v", 2, "vthread.x")}
                {threads("t", 4)}
                    for o in range(2):
                        {threads("u", 4)}
                            S[o * 4 + u] = A[b * 8 + o * 4 + u]
                    B[b * 8 + v * 4 + t] = S[7 - v * 4 - t]
    """,
    "reduction across threads": f"""
        {threads("b", 2, "blockIdx.x")}
            {threads("t", 8)}
                with T.sblock("sum"):
                    vb, vt = T.axis.remap("SR", [b, t])
                    with T.init():
                        B[vb] = 0
                    B[vb] += A[vb * 8 + vt]
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_threads_give_the_interpreters_results(name):
    text = kernel("A: 16, B: 16", PROGRAMS[name])
    lowered = transform(text, *lowering())
    assert "thread" not in str(transform(lowered, *for_cpu()))
    for program in (text, str(lowered)):
        assert_equal_arrays(interpret(text), run_native(program))


def test_each_thread_keeps_its_own_registers_across_a_barrier():
    a, b = interpret(kernel("A: 16, B: 16", PROGRAMS["registers above the threads"]))
    assert (b[:8] == a[8:] + a[7::-1]).all()


def refusal(body):
    with pytest.raises(TircError) as error:
        transform(parse(kernel("A: 16, B: 16", body)), *lowering())
    return str(error.value)


def test_a_missing_barrier_is_a_false_claim():
    body = (
        f"{SHARED}\nfor i in range(8):\n    S[i] = 0\n{threads('t', 8)}\n    S[t] = A[t]\n    B[t] = S[7 - t]"
    )
    assert "cannot be bound to threads" in refusal(body)


def test_a_shared_tile_cannot_be_spread_over_thread_blocks():
    body = f"{SHARED}\n{threads('b', 8, 'blockIdx.x')}\n    S[b] = A[b]\nfor i in range(8):\n    B[i] = S[i]"
    assert "shared memory belongs to one thread block" in refusal(body)


def test_shuffles_must_be_expanded_first():
    shuffle = "B[t] = T.tvm_warp_shuffle_down(T.uint32(4294967295), A[t], 1, 32, 32)"
    program = kernel("A: 32, B: 32", f'for t in T.thread_binding(32, thread="threadIdx.x"):\n    {shuffle}')
    with pytest.raises(TircError, match="cannot take shuffles"):
        transform(program, for_cpu()[-1])
