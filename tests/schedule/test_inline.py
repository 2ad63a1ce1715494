"""compute_inline and reverse_compute_inline."""

import numpy as np
import pytest

from tests.schedule.nests import find, nest, order, program, summed
from tests.schedule.support import refusal, scheduled

INLINE = 'sch.compute_inline("p")'
REVERSE = 'sch.reverse_compute_inline("c")'
DOUBLE = nest("p", "i:16", "t[vi] = A[vi] * 2")


def pair(value, read, *, buffers="A:16 B:16 t:16", between=()):
    return program(
        buffers, nest("p", "i:16", f"t[vi] = {value}"), between, nest("c", "i:16", f"B[vi] = {read}")
    )


@pytest.mark.parametrize(("step", "kept"), [(INLINE, "c"), (REVERSE, "p")])
class TestBothWays:
    def test_block_and_buffer_go(self, step, kept):
        after = scheduled(pair("A[vi] * 2", "t[vi] + 1"), step)
        assert order(after) == [kept]
        assert "B[vi] = A[vi] * 2 + 1" in str(after) and "alloc" not in str(after)

    @pytest.mark.parametrize("buffers", ["A:16:float32 B:16:float32 t:16:float16", "A:16 B:16 t:16:int8"])
    def test_store_still_rounds(self, step, kept, buffers):
        assert "T.Cast" in str(scheduled(pair("A[vi] * 77", "t[vi]", buffers=buffers), step))

    @pytest.mark.parametrize("read", ["A[t[vi] % 13]", "T.Select(t[vi] < 0, 1, 2)", "A[t[vi] * 7 % 13]"])
    def test_stored_arithmetic_still_wraps(self, step, kept, read):
        assert order(scheduled(pair("vi * 1103515245", read), step)) == [kept]

    def test_regions_follow(self, step, kept):
        text = program("A:16 B:16 t:16", nest("p", "i:16", "T.reads(A[vi])", "T.writes(t[vi])", "t[vi] = A[vi]"), nest("c", "i:16", "T.reads(t[vi])", "T.writes(B[vi])", "B[vi] = t[vi]"))  # fmt: skip
        printed = str(scheduled(text, step))
        assert "T.reads(A[vi])" in printed and "T.writes(B[vi])" in printed

    def test_reshape(self, step, kept):
        text = program("A:4,4 B:16 t:16", nest("p", "i:4 j:4", "t[vi * 4 + vj] = A[vj, vi]"), nest("c", "i:16", "B[vi] = t[15 - vi] + vi"))  # fmt: skip
        assert order(scheduled(text, step)) == [kept]

    def test_reduction(self, step, kept):
        text = program("A:16 B:8 t:8", nest("p", "i:8 k:3", *summed("t[vi]", "A[vi + vk]")), nest("c", "i:8", "B[vi] = t[vi]"))  # fmt: skip
        assert "compute_at instead" in refusal(text, step)

    def test_long_sum(self, step, kept):
        assert order(scheduled(pair(" + ".join(["A[vi]"] * 3000), "t[vi] + 1"), step)) == [kept]


class TestComputeInline:
    def test_lets(self):
        text = program("A:16 B:16 t:16", nest("p", "i:16", "x = A[vi] + 1", "t[vi] = x * x"), nest("c", "i:16", "y = t[vi]", "B[vi] = y"))  # fmt: skip
        assert "(A[vi] + 1) * (A[vi] + 1)" in str(scheduled(text, INLINE))

    def test_let_of_a_load_still_wraps(self):
        text = program("A:16 B:16 t:16", nest("p", "i:16", "t[vi] = vi"), nest("c", "i:16", "y = t[vi]", "B[vi] = A[y * 1103515245 % 13]"))  # fmt: skip
        assert order(scheduled(text, INLINE)) == ["c"]

    def test_index_stays_exact_under_a_gather(self):
        text = pair("A[vi * 1103515245 % 13]", "t[I[vi]]", buffers="A:16 B:16 I:16 t:16")
        assert order(scheduled(text, INLINE, given={"I": np.arange(16, dtype="int32")})) == ["c"]

    def test_wide_index_stays_exact_as_a_value(self):
        assert order(scheduled(pair("vi", "t[vi * 1103515245 % 13]"), INLINE)) == ["c"]

    def test_input_overwritten_in_between(self):
        message = refusal(pair("A[vi]", "t[vi]", between=["A[5] = 0"]), INLINE)
        assert "A would be overwritten" in message and "A[5]" in message

    def test_consumer_that_works_in_place(self):
        text = program("A:16 t:16", DOUBLE, nest("c", "i:16", "A[vi] = t[vi] + 1"))
        assert order(scheduled(text, INLINE)) == ["c"]
        assert "overwritten" in refusal(text.replace("t[vi] + 1", "t[15 - vi]"), INLINE)

    def test_parallel_loop_would_read_what_it_writes(self):
        text = program("A:16 t:16", DOUBLE, nest("c", "i:15", "A[vi] = t[vi + 1]"))
        assert order(scheduled(text, INLINE)) == ["c"]
        assert "cannot run in parallel" in refusal(text, 'sch.parallel(sch.get_loops("c")[0])\n' + INLINE)

    def test_buffer_that_is_used_again_stays(self):
        again = nest("q", "i:16", "t[vi] = B[vi]"), nest("d", "i:16", "A[vi] = t[15 - vi]")
        text = program("A:16 B:16 t:16", DOUBLE, nest("c", "i:16", "B[vi] = t[vi]"), *again)
        printed = str(scheduled(text, INLINE))
        assert "B[vi] = A[vi] * 2" in printed and "A[vi] = t[15 - vi]" in printed

    def test_value_after_compute_at_uses_no_loops(self):
        steps = 'sch.compute_at("p", sch.get_loops("c")[0])\n' + INLINE
        assert "B[vi] = A[15 - vi]" in str(scheduled(pair("A[vi]", "t[15 - vi]"), steps))

    @pytest.mark.parametrize(
        ("text", "words"),
        [
            (pair("A[vi]", "t[vi]", between=["t[3] = 0"]), "another statement writes t"),
            (pair("A[vi]", "t[vi]").replace("range(16)", "range(8)", 1), "only some of the time"),
            (pair("A[vi]", "A[vi]"), "nothing reads"),
            (pair('T.call_extern("int32", "next")', "t[vi]"), "makes a call"),
            (pair("A[vi]", 'T.call_extern("int32", "f", t.access_ptr("r"))'), "must stay in memory"),
            (pair("A[vi]", "t[0]").replace("t[vi] =", "t[0] ="), "several of its instances"),
            (pair("A[vi]", "A[vi]").replace("t[vi] =", "B[vi] ="), "a result of the function"),
        ],
    )
    def test_refusals(self, text, words):
        assert words in refusal(text, INLINE)

    def test_growth_is_limited(self):
        wide = " + ".join(["{0}[vi]"] * 800)
        assert "more than 1,000,000" in refusal(pair(wide.format("A"), wide.format("t")), INLINE)


class TestReverseComputeInline:
    def test_smaller_consumer_guards_the_producer(self):
        text = program("A:16 B:6 t:16", DOUBLE, nest("c", "i:6", "B[vi] = t[vi * 2 + 1]"))
        after = scheduled(text, REVERSE)
        assert order(after) == ["p"] and find(after, "p").stmt.where is not None

    def test_guard_inside_the_producer_is_on_its_axes(self):
        text = program("A:16 B:6 t:16", DOUBLE, nest("c", "i:6", "B[vi] = t[vi]"), ["A[0] = t[9]"])
        assert "if vi < 6:" in str(scheduled(text, REVERSE))

    def test_buffer_with_other_readers_stays(self):
        printed = str(scheduled(pair("A[vi] * 2", "t[vi] + 1") + "    A[0] = t[3]\n", REVERSE))
        assert "t[vi] = A[vi] * 2" in printed and "B[vi] = t[vi] + 1" in printed

    @pytest.mark.parametrize(
        ("text", "words"),
        [
            (pair("A[vi]", "t[vi] + t[15 - vi]"), "more than one element"),
            (pair("A[vi]", "t[vi // 2]"), "several of its instances"),
            (pair("A[vi]", "T.if_then_else(vi > 0, t[vi - 1], 0)"), "vi=0 would no longer run"),
            (pair("B[15 - vi]", "t[vi]"), "it writes B"),
            (pair("A[vi]", "t[vi] + A[vi]", between=["A[2] = 0"]), "A is not produced by a block"),
            (pair("A[vi]", "A[vi]"), "no block produces"),
        ],
    )
    def test_refusals(self, text, words):
        assert words in refusal(text, REVERSE)
