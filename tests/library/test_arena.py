"""Temporaries in the caller's arena. Each run gets just the bytes that the library asks for."""

import re

import numpy as np
import pytest

import tirc
from tests.library.support import built, call, check, run_c, undefined
from tests.support import kernel
from tirc.errors import TircError


def stated(header):
    found = re.search(r"#define IT_ARENA_BYTES (\d+)", header)
    return found and int(found[1])


def mirrored(extent, place="", options=""):
    """Statements that need a whole temporary of `extent` elements, and add to B[place]."""
    return f"""
        tmp = T.alloc_buffer(({extent},), "int32"{options})
        for j in range({extent}):
            tmp[j] = A[j % 7] + j
        for j in range({extent}):
            B[{place or 0}] += tmp[{extent} - 1 - j] * tmp[j]
    """


def under(head, body):
    return head + body.replace("\n        ", "\n    ")


def test_a_fixed_size_is_stated_and_nothing_is_left_undefined(tmp_path):
    header = check(tmp_path, kernel("A: 7, B: 1", mirrored(1000)), "--threads", 1)
    assert stated(header) == 4032 + 128
    assert undefined(tmp_path, "it.o") == set()


@pytest.mark.parametrize("n", [0, 1, 333])
def test_a_size_may_depend_on_a_loop(tmp_path, n):
    text = kernel("A: 7, B: n", under("for i in range(n):", mirrored("3 * i + 1", "i")))
    assert stated(check(tmp_path, text, "--threads", 1, sizes={"n": n})) is None


@pytest.mark.parametrize("threads", [1, 3])
def test_each_thread_has_its_own_temporaries(tmp_path, threads):
    text = kernel("A: 7, B: 64", under("for i in T.parallel(64):", mirrored(1024, "i")))
    assert stated(check(tmp_path, text, "--threads", threads)) == threads * 4096 + 128


def test_a_temporary_keeps_its_alignment(tmp_path):
    body = """
        tmp = T.alloc_buffer((1000,), "int32", align=4096)
        A[0] = T.call_extern("int32", "low_bits", tmp.access_ptr("w"))
    """
    built(tmp_path, kernel("A: 1", body))
    (tmp_path / "k.c").write_text('#include "it.h"\nint32_t low_bits(int32_t *p) { p[999] = 1; return (uintptr_t)p % 4096; }')  # fmt: skip
    assert call(tmp_path, {"A": np.ones(1, "int32")}, "k.c")[1]["A"] == 0


CALLS = f"""
n = TypeVar("n")
m = TypeVar("m")
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def inner(A: T.Buffer((7,), "int32"), B: T.Buffer((2 * m + 1,), "int32")):{mirrored("m * m")}
    @T.prim_func
    def main(A: T.Buffer((7,), "int32"), B: T.Buffer((n,), "int32")):
        wide = T.alloc_buffer((4 * n + 1,), "int32")
        for i in range(4 * n + 1):
            wide[i] = i
        Module.inner(A, wide)
        for i in range(n):
            B[i] = wide[4 * i]
"""


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_callee_s_sizes_follow_from_its_arguments(tmp_path, level):
    assert "only the least" not in check(tmp_path, CALLS, level, sizes={"n": 20})


def test_a_size_that_data_decides_is_checked_as_it_runs(tmp_path):
    text = kernel("A: 7, B: 1", "\n        count = A[0]" + mirrored("count"))
    given = {"A": np.full(7, 5000, "int32"), "B": np.zeros(1, "int32")}
    header = check(tmp_path, text, given=given, spare=20_032)
    assert "only the least" in header and stated(header) is None and "malloc" not in header
    assert call(tmp_path, given, spare=19_000)[0] == "the arena is too small"


KEPT = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def start(A: T.Buffer((7,), "int32")):
        held = T.alloc_buffer(({},), "int32")
        for j in range({}):
            held[j] = A[1] + j
        T.call_extern("void", "begin", held.data)
    @T.prim_func
    def main(A: T.Buffer((7,), "int32"), B: T.Buffer((2,), "int32")):
        Module.start(A)
        for i in range(1):{}
        B[1] = T.call_extern("int32", "finish")
"""


def test_a_temporary_that_a_kernel_keeps_is_not_reused(tmp_path):
    built(tmp_path, KEPT.format(100, 100, mirrored(2000).replace("\n        ", "\n            ")))
    source = (
        "static int32_t *held; void begin(int32_t *p) { held = p; } int32_t finish(void) { return held[99]; }"
    )
    (tmp_path / "k.c").write_text(f'#include "it.h"\n{source}')
    message, after = call(tmp_path, {"A": np.arange(7, dtype="int32"), "B": np.zeros(2, "int32")}, "k.c")
    assert (message, after["B"][1]) == ("success", 100)


def test_a_kept_temporary_needs_a_bound(tmp_path):
    text = KEPT.format("count", "count", " B[0] = 0").replace("held = ", "count = A[0]\n        held = ")
    with pytest.raises(TircError, match="may keep using held, but its size has no bound"):
        tirc.build(text, tmp_path / "it.o")


REFUSALS = r"""
#include <stdio.h>
#include "it.h"
static int32_t a[7], b[9], arena[1000];
int main(void) {
    size_t enough = it_arena_bytes(9);
    int32_t *odd = arena + 1;
    puts(it_message(it_run(a, b, 9, arena, enough - 1)));
    puts(it_message(it_run(a, b, 9, NULL, enough)));
    puts(it_message(it_run(a, b, -1, arena, enough)));
    puts(it_message(it_run(a, b, 11, arena, enough)));
    puts(it_message(it_run(b + 2, b, 9, arena, enough)));
    puts(it_message(it_run(odd, b, 9, arena, enough)));
    printf("%d %d %d\n", b[0], it_arena_bytes(11) == SIZE_MAX, enough <= IT_ARENA_BYTES);
    puts(it_message(it_run(a, b, 9, odd, enough)));
    puts(it_message(it_run_malloc(a, b, 9)));
    a[0] = 1;
    puts(it_message(it_run_malloc(a, b, 9)));
    puts(it_message(-1));
    return 0;
}
"""


def test_a_wrong_call_is_refused_before_anything_is_written(tmp_path):
    body = """
        T.func_attr({"tir_var_upper_bound": {"n": 10}})
        assert A[0] == 0, "100% */ zero"
    """
    built(tmp_path, kernel("A: 7, B: n", body + mirrored("50 * n")))
    assert run_c(tmp_path, REFUSALS, "it.o").decode().splitlines() == [
        *["the arena is too small"] * 2,
        *["a size is negative, too large, or outside its declared bounds"] * 2,
        *["an array that is written, or the arena, overlaps another"] * 2,
        "0 1 1",
        *["success"] * 2,
        "program.tir:5:5: assertion failed: 100% */ zero",
        "no such status",
    ]
