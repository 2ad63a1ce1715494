"""compute_at and reverse_compute_at, and a property test of the whole family."""

import random
from collections import Counter

import pytest

import tirc
from tests.schedule.chains import random_chain, random_step
from tests.schedule.nests import extents, find, nest, order, program, summed
from tests.schedule.support import refusal, scheduled
from tests.support import assert_equal_arrays, assert_round_trips, interpret
from tirc.schedule.state import Schedule

DOUBLE = nest("p", "i:48", "t[vi] = A[vi] * 2")


def tiled(block, factor, then):
    return f'o, i = sch.split(sch.get_loops("{block}")[0], [None, {factor}])\n{then}'


AT_TILE = tiled("c", 4, 'sch.compute_at("p", o)')
AT_ROW = 'sch.compute_at("p", sch.get_loops("c")[0])'
BACK_AT_TILE = tiled("p", 4, 'sch.reverse_compute_at("c", o)')
BACK_AT_ROW = 'sch.reverse_compute_at("c", sch.get_loops("p")[0])'


def reading(value, producer=DOUBLE, count=12):
    return program(f"A:48 B:{count} t:48", producer, nest("c", f"i:{count}", f"B[vi] = {value}"))


def executions(module, name):
    """How many times a block runs."""
    text = str(module).replace("def main(", 'def main(N: T.Buffer((1,), "int32"), ')
    lines = text.splitlines()
    head = next(n for n, line in enumerate(lines) if f'T.sblock("{name}")' in line)
    store = next(n for n in range(head, len(lines)) if "] = " in lines[n])
    indent = lines[store][: -len(lines[store].lstrip())]
    counted = "\n".join([*lines[:store], f"{indent}N[0] = N[0] + 1", *lines[store:]])
    return int(interpret(counted)[0][0]) - int(interpret(text)[0][0])


class TestComputeAt:
    @pytest.mark.parametrize(
        ("value", "extent", "runs"),
        [
            ("t[vi]", 4, 12),
            ("t[vi] + t[vi + 2]", 6, 18),
            ("t[vi * 4]", 4, 12),
            ("t[vi * 4] + t[vi * 4 + 1]", 8, 24),
            ("t[vi] + t[vi + 30]", 8, 24),
            ("t[47 - vi]", 4, 12),
            ("t[vi // 3]", 2, 6),
            ("t[T.max(vi - 1, 0)]", 4, 11),
            ("T.if_then_else(vi > 0, t[vi - 1], 0)", 4, 11),
            ("t[A[vi] % 48]", 48, 144),
        ],
    )
    def test_computes_what_is_read(self, value, extent, runs):
        after = scheduled(reading(value), AT_TILE)
        assert extents(after, "p") == [3, extent]
        assert executions(after, "p") == runs

    def test_last_tile_stops_where_the_reads_do(self):
        assert executions(scheduled(reading("t[vi]", count=10), AT_TILE), "p") == 10

    def test_tile_that_is_not_a_box_is_guarded(self):
        text = program("A:6,6 B:6,6 t:6,6", nest("p", "i:6 j:6", "t[vi, vj] = A[vi, vj]"), nest("c", "i:6 j:6", "B[vi, vj] = t[vi, vj]"))  # fmt: skip
        after = scheduled(text, 'sch.fuse(*sch.get_loops("c"))\n' + AT_TILE)
        assert extents(after, "p") == [9, 2, 6]
        assert executions(after, "p") == 36

    def test_buffer_shrinks_to_the_tile(self):
        assert "T.alloc_buffer((6,)" in str(tirc.lower(scheduled(reading("t[vi] + t[vi + 2]"), AT_TILE)))

    @pytest.mark.parametrize(("keep", "expected"), [(False, [12]), (True, [12, 1])])
    def test_unit_loops(self, keep, expected):
        after = scheduled(reading("t[vi]"), f'sch.compute_at("p", sch.get_loops("c")[0], {keep})')
        assert extents(after, "p") == expected

    def test_index(self):
        text = program("A:8 B:8 s:8 t:8", nest("q", "i:8", "s[vi] = A[vi]"), nest("p", "i:8", "t[vi] = A[vi]"), nest("c", "i:8", "B[vi] = s[vi] + t[vi]"))  # fmt: skip
        steps = 'i, = sch.get_loops("c")\nsch.compute_at("q", i)\nsch.compute_at("p", i, index={})'
        assert ["".join(order(scheduled(text, steps.format(n)))) for n in (-1, -2, 0, 1)] == ["qpc", "pqc", "pqc", "qpc"]  # fmt: skip
        assert "use 0 to 1" in refusal(text, steps.format(2))

    @pytest.mark.parametrize(("decision", "blocks"), [(-1, ["p", "c"]), (-2, ["c"])])
    def test_sampled_location(self, decision, blocks):
        steps = f'sch.compute_at("p", sch.sample_compute_location("p", decision={decision}))'
        assert order(scheduled(reading("t[vi]"), steps)) == blocks

    @pytest.mark.parametrize(("scope", "extent"), [("shared", 12), ("local", 3)])
    def test_shared_tile_is_widened_over_threads(self, scope, extent):
        text = program(f"A:48 B:40 t:48:int32:{scope}", DOUBLE, nest("c", "i:40", "B[vi] = t[vi] + t[vi + 1] + t[vi + 2]"))  # fmt: skip
        steps = (
            'sch.reorder(i, o)\nsch.bind(i, "blockIdx.x")\nsch.bind(o, "threadIdx.x")\nsch.compute_at("p", o)'
        )
        assert extents(scheduled(text, tiled("c", 10, steps)), "p") == [10, 4, extent]

    def test_moves_further_in(self):
        after = scheduled(reading("t[vi] + t[vi + 1]"), AT_TILE + '\nsch.compute_at("p", i)')
        assert extents(after, "p") == [3, 4, 2]

    def test_symbolic_size(self):
        text = program("A:n B:n t:n", nest("p", "i:n", "t[vi] = A[vi]"), nest("c", "i:n", "B[vi] = t[vi]"))
        for size in (0, 7):
            after = scheduled(
                text, 'sch.split(sch.get_loops("p")[0], [2, None])\n' + AT_TILE, sizes={"n": size}
            )
            assert extents(after, "p") == [None, 4]

    def test_stores_that_are_not_plain(self):
        producer = nest("p", "i:6 j:8", "t[47 - vi * 8 - vj] = A[vi] + vj")
        assert executions(scheduled(reading("t[vi]", producer), AT_TILE), "p") == 12

    def test_window_reader(self):
        consumer = nest("c", "i:12", 'w = T.match_buffer(t[vi * 4 : vi * 4 + 4], (4,), "int32")', "B[vi] = w[1] + w[2]")  # fmt: skip
        assert extents(scheduled(program("A:48 B:12 t:48", DOUBLE, consumer), AT_ROW), "p") == [12, 2]

    def test_guarded_producer_keeps_its_guard(self):
        nests = nest("z", "i:48", "t[vi] = 0"), nest("p", "i:48", "t[vi] = A[vi]", where="i % 3 == 1")
        assert executions(scheduled(reading("t[vi]", nests[0] + nests[1]), AT_TILE), "p") == 4

    def test_reduction_is_recomputed_whole(self):
        producer = nest("p", "i:40 k:5", *summed("t[vi]", "A[vi + vk]"))
        assert extents(scheduled(reading("t[vi] + t[vi + 1]", producer), AT_TILE), "p") == [3, 5, 5]

    def test_scan_runs_whole(self):
        nests = nest("z", "i:1", "t[vi] = 0") + nest("p", "i:1,48", "t[vi] = t[vi - 1] + A[vi]")
        assert extents(scheduled(reading("t[vi]", nests), AT_TILE), "p") == [3, 47]

    def test_reordered_float_sum_needs_the_licence(self):
        producer = nest("p", "i:4 k:3 l:2", *summed("t[vi]", "A[vi + vk * 2 + vl]"))
        text = program("A:12 B:4 t:4", producer, nest("c", "i:4", "B[vi] = t[vi]"), dtype="float32")
        steps = 'i, k, l = sch.get_loops("p")\nsch.reorder(l, k)\n' + AT_ROW
        assert extents(scheduled(text, steps, tolerance=1e-5), "p") == [4, 3, 2]
        swapped = text.replace("for k in range(3)", "for X").replace("for l in range(2)", "for k in range(3)")
        swapped = swapped.replace("for X", "for l in range(2)")
        assert "another order" in refusal(swapped, AT_ROW, strict_float=True)

    def test_accumulation_runs_once_or_not_at_all(self):
        nests = nest("z", "i:48", "t[vi] = 1") + nest("p", "i:12", "t[vi] = t[vi] + A[vi]")
        assert extents(scheduled(reading("t[vi]", nests), AT_TILE), "p") == [3, 4]
        message = refusal(reading("t[vi] + t[vi + 1]", nests), AT_TILE)
        assert "more than once" in message and "both run the instance vi=4" in message

    def test_results_that_live_on_must_all_be_computed(self):
        producer = nest("p", "i:12", "C[vi] = A[vi]")
        text = program("A:12 B:12 C:12", producer, nest("c", "i:12", "B[vi] = C[vi]"))
        assert extents(scheduled(text, AT_TILE), "p") == [3, 4]
        message = refusal(text.replace("= C[vi]", "= C[vi // 2]"), AT_TILE)
        assert "the instance vi=6 would no longer run" in message and "C is a result" in message
        later = reading("t[vi]") + "    B[0] = t[40]\n"
        assert "reads t too, outside the loop" in refusal(later, AT_TILE)

    def test_overlapping_results_under_a_parallel_loop(self):
        text = program("A:13 B:12 C:13", nest("p", "i:13", "C[vi] = A[vi]"), nest("c", "i:12", "B[vi] = C[vi] + C[vi + 1]"))  # fmt: skip
        assert "cannot run in parallel" in refusal(
            text, tiled("c", 4, 'sch.parallel(o)\nsch.compute_at("p", o)')
        )

    def test_input_overwritten_on_the_way(self):
        message = refusal(reading("t[vi]", DOUBLE + nest("z", "i:3,5", "A[vi] = 0")), AT_TILE)
        assert "A would be overwritten" in message and "A[3]" in message

    def test_consumer_that_works_in_place(self):
        text = program("A:48 t:48", DOUBLE, nest("c", "i:12", "A[vi] = t[vi]"))
        assert extents(scheduled(text, AT_TILE), "p") == [3, 4]
        assert "overwritten" in refusal(text.replace("A[vi] = t[vi]", "A[vi + 1] = t[vi]"), AT_TILE)

    @pytest.mark.parametrize(
        ("text", "words"),
        [
            (reading("A[vi]"), "nothing in the loop reads"),
            (reading("t[vi]", [*DOUBLE, "if A[0] == 0:", "    return"]), "cross a return"),
            (reading("t[vi]", nest("p", "i:48", "t[vi] = A[i]")), "i is declared here"),
            (reading("t[vi]", nest("p", "i:48", "t[vi] = 1", where="A[i] > 0")), "depend on data"),
        ],
    )
    def test_refusals(self, text, words):
        assert words in refusal(text, AT_TILE)

    def test_bindings_inside_a_block_use_its_axes(self):
        inner = nest("p", "i:8", "t[vj, vi] = A[vj, vi]") + nest("c", "i:8", "B[vj, vi] = t[vj, vi] + vj")
        after = scheduled(program("A:3,8 B:3,8 t:3,8", nest("outer", "j:3", *inner)), AT_TILE)
        assert extents(after, "p") == [2, 4]


class TestReverseComputeAt:
    MATMUL = program(
        "A:8,6 B:8 t:8",
        nest("p", "i:8 k:6", *summed("t[vi]", "A[vi, vk]")),
        nest("c", "i:8", "B[vi] = t[vi] + 1"),
    )

    def test_epilogue(self):
        after = scheduled(self.MATMUL, BACK_AT_TILE)
        assert extents(after, "c") == [2, 4]
        assert find(after, "c").stmt.where is None

    @pytest.mark.parametrize(
        "loop", ["k", "sch.split(k, [None, 4])[0]", "sch.split(k, [None, 4])[1]", "sch.fuse(i, k)"]
    )
    def test_inside_a_reduce_loop_it_waits_for_the_last_term(self, loop):
        after = scheduled(self.MATMUL, f'i, k = sch.get_loops("p")\nsch.reverse_compute_at("c", {loop})')
        assert executions(after, "c") == 8

    @pytest.mark.parametrize(
        ("shape", "axes"), [("n,n", "i:n j:n"), ("n,n,3", "i:n j:n l:3"), ("n,3,n", "i:n j:3 l:n")]
    )
    def test_under_symbolic_loops_that_are_fused_and_split(self, shape, axes):
        at = ", ".join(f"v{axis[0]}" for axis in axes.split())
        text = program(
            f"A:{shape} B:{shape} t:{shape}",
            nest("p", axes, f"t[{at}] = A[{at}] * 2"),
            nest("c", axes, f"B[{at}] = t[{at}] + 1"),
        )
        steps = 'o, i = sch.split(sch.fuse(*sch.get_loops("p")), [None, 8])\nsch.reverse_compute_at("c", i)'
        assert len(extents(scheduled(text, steps, sizes={"n": 5}), "c")) == 2

    def test_incomplete_reduction(self):
        steps = 'ko, ki = sch.split(sch.get_loops("p")[1], [None, 4])\nsch.reorder(ki, ko)\n'
        message = refusal(self.MATMUL, steps + 'sch.reverse_compute_at("c", ko)')
        assert "before that is complete" in message and "t[0]" in message

    @pytest.mark.parametrize(
        "value", ["t[vi]", "t[vi] + t[vi + 3]", "t[47 - vi]", "t[vi * 3]", "t[vi // 5]", "t[7]"]
    )
    def test_each_instance_runs_once(self, value):
        after = scheduled(reading(value), BACK_AT_TILE)
        assert len(extents(after, "c")) == 2
        assert executions(after, "c") == 12

    def test_pooling_gets_a_tight_tile(self):
        text = program("A:48 B:24 t:48", DOUBLE, nest("c", "i:24 k:2", *summed("B[vi]", "t[vi * 2 + vk]")))
        assert extents(scheduled(text, BACK_AT_TILE), "c")[:2] == [12, 2]

    def test_reduction_follows_its_producer(self):
        text = program("A:48 B:1 t:48", DOUBLE, nest("c", "k:48", *summed("B[0]", "t[vk]")))
        assert extents(scheduled(text, BACK_AT_TILE), "c") == [12, 4]
        backwards = text.replace("t[vk]", "t[47 - vk]")
        assert "another order" in refusal(backwards, BACK_AT_TILE)
        parallel = tiled("p", 4, 'sch.parallel(o)\nsch.reverse_compute_at("c", o)')
        assert "cannot run in parallel" in refusal(text, parallel)

    def test_instances_would_be_lost(self):
        message = refusal(reading("T.if_then_else(vi > 0, t[vi - 1], 0)"), BACK_AT_ROW)
        assert "the instance vi=0 would no longer run" in message

    def test_other_input_is_produced_later(self):
        text = program("A:48 B:48 t:48 u:48", DOUBLE, nest("q", "i:48", "u[vi] = A[vi]"), nest("c", "i:48", "B[vi] = t[vi] + u[vi]"))  # fmt: skip
        assert "read u before that is complete" in refusal(text, BACK_AT_ROW)

    def test_producer_still_reads_what_it_would_overwrite(self):
        text = program("A:48 t:48", DOUBLE, nest("c", "i:47", "A[vi + 1] = t[vi]"))
        assert "it writes A" in refusal(text, BACK_AT_ROW)


def test_random_steps_keep_the_results():
    outcomes = Counter()
    for seed in range(90):
        text, sizes = random_chain(seed)
        sch, rng = Schedule(tirc.parse(text)), random.Random(seed)
        expected = interpret(text, sizes=sizes)
        for _ in range(14):
            outcomes[outcome := random_step(sch, rng)] += 1
            if outcome is not None and outcome[1]:
                assert_round_trips(sch.module)
                assert_equal_arrays(
                    expected, interpret(sch.module, sizes=sizes), message=f"{seed}\n{sch.module}"
                )
    for name in ("compute_at", "reverse_compute_at", "compute_inline"):
        assert outcomes[name, True] * 4 > outcomes[name, False] > 0
    assert outcomes["reverse_compute_inline", True] and outcomes["rolling_buffer", True]
