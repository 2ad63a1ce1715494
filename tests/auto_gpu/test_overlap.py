"""Filling shared tiles ahead of time. The annotation is a hint, so no program may change by it."""

import pytest

import tirc
from tests.auto_gpu.support import check
from tests.support import kernel
from tirc.driver.compilation import Compilation
from tirc.driver.options import Options


def tiled(copy, use="B[t] = B[t] * 3 + S[31 - t]", rounds="5", start=""):
    return kernel(
        "A: 160, B: 32, C: n",
        f"""
        for b in T.thread_binding(1, thread="blockIdx.x"):
            S = T.alloc_shared((32,), "int32")
            for t in T.thread_binding(32, thread="threadIdx.x"):
                {start}
                for k in T.serial({rounds}, annotations={{"double_buffer_scope": 1}}):
                    T.tvm_storage_sync("shared")
                    {copy}
                    T.tvm_storage_sync("shared")
                    {use}
        """,
    )


def lower(text):
    compilation = Compilation(Options(target="cuda"))
    module = compilation.lower(tirc.parse(text))
    return module, "".join(it.message for it in compilation.context.remarks)


@pytest.mark.parametrize("n", [0, 1, 2, 5])
@pytest.mark.parametrize(
    ("value", "words"), [("A[k * 32 + t]", "async_scope"), ("A[k * 32 + t] + k", "next")]
)
def test_any_number_of_rounds(value, words, n):
    text = tiled(f"S[t] = {value}", rounds="T.min(n, 5)")
    module, remarks = lower(text)
    assert words in str(module) and not remarks
    check(text, module, {"n": n})


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (tiled("if k % 2 == 0: S[t] = A[k * 32 + t]"), "what an earlier one left"),
        (tiled("S[t] = B[t] + 1"), "what an earlier one left"),
        (tiled("S[t] = S[t] + A[k * 32 + t]", start="S[t] = 0"), "to itself"),
        (tiled("if t < 16: S[t] = A[k * 32 + t]", start="S[t] = t"), "to itself"),
    ],
)
def test_a_loop_that_cannot_run_ahead(text, reason):
    module, remarks = lower(text)
    assert reason in remarks
    check(text, module, {"n": 1})
