"""Which temporaries share memory, and which must not."""

import pytest

from tests.memory.support import height, planned, program
from tests.support import assert_equal_arrays, interpret, kernel, run_native, transform
from tirc.analysis.arenas import seats
from tirc.driver.pipelines import lowering
from tirc.errors import TircError
from tirc.passes.base import Context
from tirc.passes.share_storage import ShareStorage
from tirc.passes.split_arenas import SplitArenas
from tirc.syntax import parse

CHAIN = "a = new\nb = new\nc = new\na <- X\nb <- a\nc <- b\nY <- c"


def seated(module):
    return {buffer.name: seat.offset for buffer, seat in seats(module.entry()).items()}


def test_only_what_overlaps_goes_into_the_arena():
    module, plan = planned(program(CHAIN))
    assert seated(module) == {"a": 0, "c": 0}
    assert {it.name: it.offset for it in plan["global"].buffers} == {"a": 0, "b": 64, "c": 0}


def test_scopes_do_not_mix():
    text = program(CHAIN.replace("c = new", 'c = T.alloc_buffer((16,), "int32", scope="global.npu")'))
    module, plan = planned(text)
    assert (seated(module), plan["global"].bytes, plan["global.npu"].bytes) == ({}, 128, 64)


def test_two_small_buffers_take_the_place_of_a_wider_type():
    body = """
        wide = T.alloc_buffer((16,), "float64")
        a = new
        b = new
        wide <- X
        Y <- wide
        a <- Y
        b <- a
        Y <- b
    """
    assert height(program(body)) == 128


def test_branches_share():
    body = "a = new\nb = new\nif X[0] > 0:\n    a <- X\n    Y <- a\nelse:\n    b <- Y\n    X <- b"
    assert height(program(body)) == 64


def test_allocations_in_bodies_that_follow_each_other_stay_plain():
    loop = "for r in range(2):\n    a = new\n    a <- X\n    X <- a\n"
    module, plan = planned(program(loop * 2))
    assert (seated(module), plan["global"].bytes) == ({}, 64)


@pytest.mark.parametrize(
    ("first", "loop", "size"),
    [
        ("a <- X", "for r in range(3):", 64),
        ("Y <- X", "for r in range(3):", 128),  # the value from before the loop is needed each time
        ("a[r] = r", "for r in range(3):", 128),
        ("a <- X", "while Y[0] % 4 != 3 and Y[0] > 10000:", 128),
    ],
)
def test_a_lifetime_covers_a_loop_only_if_a_value_may_pass_through(first, loop, size):
    body = f"a = new\na <- Y\n{loop}\n    {first}\n    X <- a\n    b = new\n    b <- X\n    Y <- b"
    assert height(program(body)) == size


def test_a_value_from_an_early_iteration_survives_until_after_the_loop():
    body = """
        a = new
        for r in range(3):
            b = new
            b <- X
            X <- b
            if r == 0:
                a <- X
        Y <- a
    """
    assert height(program(body)) == 128


@pytest.mark.parametrize(("threads", "size"), [(1, 128), (4, 512)])
def test_each_thread_has_its_own_arena(threads, size):
    inner = CHAIN.replace("Y <- c", "Y[p] = c[p]").replace("\n", "\n    ")
    text = program(f"for p in T.parallel(16):\n    {inner}")
    module, plan = planned(text, share=ShareStorage(threads=threads))
    assert (plan["global"].bytes, plan["global"].lower_bound) == (size, size)
    assert "T.parallel(16):\n        arena = " in str(module)
    assert "T.parallel" in str(transform(module, *lowering()))
    assert_equal_arrays(interpret(text), run_native(module, opt=0))


@pytest.mark.parametrize(
    ("barrier", "size"), [("SYNC", 64), ("", 128), ("if X[0] > 1000:\n        SYNC", 128)]
)
def test_shared_memory_is_reused_only_across_a_barrier(barrier, size):
    body = f"""
a = T.alloc_shared((16,), "int32")
b = T.alloc_shared((16,), "int32")
for t in T.thread_binding(16, thread="threadIdx.x"):
    a[t] = X[t]
    SYNC
    Y[t] = a[15 - t]
    {barrier}
    b[t] = Y[t] * 2
    SYNC
    Y[t] = b[15 - t]
"""
    assert height(program(body.replace("SYNC", 'T.tvm_storage_sync("shared")')), "shared") == size


def test_offsets_respect_every_alignment():
    text = program(CHAIN.replace("b = new", 'b = T.alloc_buffer((16,), "int32", align=256)'))
    for align in (4, 64, 1024):
        plan = planned(text, share=ShareStorage(align=align))[1]["global"]
        assert all(it.offset % max(align, it.buffer.align or 1) == 0 for it in plan.buffers)
        assert plan.bytes == 2 * max(align, 64)


def test_an_unknown_annotation_keeps_its_allocation_and_those_of_tvm_do_not():
    def annotated(annotations):
        alloc = f'a = T.alloc_buffer((16,), "int32", annotations={annotations})'
        return seated(planned(program(CHAIN.replace("a = new", alloc)))[0])

    assert annotated({"bank": 3}) == {}
    assert annotated({"buffer_allocated_addr": [], "buffer_data_alignment": 64}) == {"a": 0, "c": 0}


def test_native_code_keeps_small_temporaries_apart():
    assert seated(transform(program(CHAIN), ShareStorage(native=True))) == {}
    large = program(CHAIN).replace("T.alloc_buffer((16,)", "T.alloc_buffer((1024,)")
    assert seated(transform(large, ShareStorage(native=True))) == {"a": 0, "c": 0}


def test_blocks_are_refused_with_the_passes_to_run():
    with pytest.raises(TircError, match="remove-blocks first"):
        ShareStorage()(parse(program('a = new\nwith T.sblock("x"):\n    a[0] = 1')))


class TestSymbolicSizes:
    def chain(self, sizes, attr=""):
        lines = [attr, *(f'{name} = T.alloc_buffer(({size},), "int32")' for name, size in sizes.items())]
        for name, size in sizes.items():
            lines.append(f"for i in range({size}):\n    {name}[i] = Y[0] + i")
            lines.append(f"for i in range({size}):\n    Y[0] += {name}[i]")
        return kernel("X: nxm, Y: 1", "\n".join(lines))

    def test_a_declared_bound_is_planned_statically(self):
        attr = 'T.func_attr({"tir_var_upper_bound": {"n": 32, "m": 100000}})'
        module, plan = planned(self.chain({"a": "n", "b": "m"}, attr), sizes={"n": 32, "m": 5})
        assert (seated(module), plan["global"].bytes) == ({"a": 0, "b": 0}, 400_000)

    def test_without_one_a_buffer_shares_with_what_is_proved_to_hold_it(self):
        text = self.chain({"a": "n", "b": "m", "c": "n * 2 + 1", "d": "n + 1"})
        module, plan = planned(text, sizes={"n": 7, "m": 40})
        assert seated(module) == {"a": 0, "c": 0, "d": 0}
        assert len(plan["global"].unknown) == 4
        assert seated(SplitArenas()(parse(str(module)))) == {}
        assert_equal_arrays(*(run(module, sizes={"n": 0, "m": 3}) for run in (interpret, run_native)))

    def test_a_given_size_gives_figures(self):
        text, sizes = self.chain({"a": "n", "b": "n * 2"}), {"n": 100000, "m": 1}
        module = ShareStorage()(parse(text))
        assert ShareStorage().describe(module, Context(sizes=sizes))["global"].bytes == 800_000


class TestInPlace:
    def shares(self, loop, statement, a='(32,), "int32"', b='(32,), "int32"', read="b[i % 8]"):
        body = f"""
a = T.alloc_buffer({a})
b = T.alloc_buffer({b})
for i in range(32):
    a[i] = X[i % 16] + i
for {loop}:
    {statement}
for i in range(16):
    Y[i] = {read}
"""
        module, _ = planned(program(body))
        assert seated(SplitArenas()(module)) == {}
        assert_equal_arrays(interpret(module), run_native(module, opt=0))
        return seated(module) == {"a": 0, "b": 0}

    @pytest.mark.parametrize(
        ("loop", "statement"),
        [
            ("i in range(32)", "b[i] = a[i] * a[i]"),
            ("i in T.parallel(32)", "b[i] = a[i] + 1"),
            ("i in T.vectorized(32)", "b[i] = a[i] + 1"),
            ("i in range(30)", "b[i] = a[i] + a[i + 2]"),
            ("i in range(16)", "b[i] = a[i * 2] + a[i * 2 + 1]"),
            ("i in range(30, -1, -1)", "b[i + 1] = a[i]\n    if i == 0:\n        b[i] = 0"),
            ("i in range(4)", "b[i * 8 : i * 8 + 8] = a[i * 8 : i * 8 + 8] + 1"),
        ],
    )
    def test_where_each_element_is_read_before_it_is_overwritten(self, loop, statement):
        assert self.shares(loop, statement)

    @pytest.mark.parametrize(
        ("loop", "statement"),
        [
            ("r, i in T.grid(3, 32)", "b[i] = a[i] * (r + 2)"),
            ("i in range(32)", "b[i] = a[31 - i]"),
            ("i in range(32)", "b[i] = a[T.max(i - 1, 0)]"),
            ("i in range(32)", "b[i] = 1\n    b[i] += a[i]"),
            ("i in range(32)", "b[i] = a[X[i % 16] % 32]"),
            ("i in T.parallel(30)", "b[i] = a[i + 2]"),
            ("i in T.vectorized(30)", "b[i] = a[i + 2]"),
        ],
    )
    def test_not_otherwise(self, loop, statement):
        assert not self.shares(loop, statement)

    def test_a_narrower_type_may_follow_a_wider_one_only(self):
        assert self.shares("i in range(32)", "b[i] = a[i]", b='(32,), "int8"')
        assert not self.shares("i in range(32)", "b[i] = a[i]", a='(32,), "int8"')


class TestArenasByHand:
    ARENA = """
arena = T.alloc_buffer((128,), "uint8", annotations={{"tirc.arena": 1}})
a = T.decl_buffer((16,), "int32", data=T.address_of(arena[0]))
b = T.decl_buffer((16,), "int32", data=T.address_of(arena[{}]))
"""

    @pytest.mark.parametrize("offset", [0, 4, 60])
    def test_buffers_that_disturb_each_other_keep_their_places(self, offset):
        text, context = program(self.ARENA.format(offset) + "a <- X\nb <- Y\nY <- a\nX <- b"), Context()
        assert f"T.address_of(arena[{offset}])" in str(transform(text, SplitArenas(), context=context))
        transform(text, *lowering())
        assert "arena stays one allocation" in context.remarks[0].message
        assert_equal_arrays(interpret(text), run_native(text))

    def test_a_buffer_that_sticks_out_is_still_an_error(self):
        with pytest.raises(TircError, match="out of bounds"):
            run_native(program(self.ARENA.format(68) + "b <- X\nY <- b"))

    def test_no_value_passes_from_one_buffer_to_the_next(self):
        with pytest.raises(TircError, match="uninitialised"):
            interpret(program(self.ARENA.format(0) + "a <- X\nY <- b"))


def test_what_a_smaller_successor_leaves_free_is_used():
    body = """
        wide = T.alloc_buffer((16,), "int64")
        a = new
        b = new
        wide <- X
        for i in range(16):
            a[i] = wide[i]
        b <- a
        Y <- b
    """
    module, plan = planned(program(body))
    assert (seated(module), plan["global"].lower_bound) == ({"wide": 0, "a": 0, "b": 64}, 128)
