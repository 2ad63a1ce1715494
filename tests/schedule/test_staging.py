"""The staging steps: every result is run against the program that it came from."""

import random
import textwrap

import pytest

import tirc
from tests.schedule.stages import random_staging, shared_buffers
from tests.schedule.support import refusal, scheduled
from tests.support import as_module, assert_equal_arrays, assert_round_trips, assert_same_meaning, interpret
from tirc.errors import TircError
from tirc.ir import Block
from tirc.ir.walk import statements


def program(params, body):
    """`params` maps names to shapes; every buffer is int32."""
    listed = ", ".join(f'{name}: T.Buffer({shape}, "int32")' for name, shape in params.items())
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return f'n = TypeVar("n")\n@T.prim_func\ndef main({listed}):\n{lines}\n'


def blocks(module):
    return [it.name for it in statements(module.entry().body) if isinstance(it, Block)]


def vector(*names):
    return dict.fromkeys(names, "(8,)")


def each(name, *lines, extent=8):
    """A nest with one block, whose axis is v."""
    head = [f"for i in range({extent}):", f'    with T.sblock("{name}"):']
    return "\n".join([*head, *(f"        {it}" for it in (f"v = T.axis.spatial({extent}, i)", *lines)), ""])


def matmul(depth=6, init=True):
    return program(
        {"A": f"(5, {depth})", "B": f"({depth}, 4)", "C": "(5, 4)"},
        f"""
        for i, j, k in T.grid(5, 4, {depth}):
            with T.sblock("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                {"with T.init():" if init else "if False:"}
                    C[vi, vj] = 0
                C[vi, vj] += A[vi, vk] * B[vk, vj]
        """,
    )


OVERWRITTEN = program(
    vector("S", "Old", "New"),
    each("before", "Old[v] = S[v] * 2")
    + each("overwrite", "S[v] = Old[v] + 5")
    + each("after", "New[v] = S[v]"),
)

NEAR_AND_FAR = """
    for t in range(2):
        for i in range(4):
            with T.sblock("make"):
                v = T.axis.spatial(8, t * 4 + i)
                Mid[v] = X[v] * 3
        for i in range(4):
            with T.sblock("near"):
                v = T.axis.spatial(8, t * 4 + i)
                Y[v] = Mid[v] + 1
    for i in range(8):
        with T.sblock("far"):
            v = T.axis.spatial(8, i)
            Z[v] = Mid[7 - v]
"""


# Reading


def test_inputs_are_copied_first_and_outputs_last_under_the_names_of_traces():
    steps = 'sch.cache_read("C", 0, "shared.dyn")\nsch.cache_read("C", "B", "local")\nsch.cache_write("C", 0, "local")'
    module = scheduled(matmul(), steps)
    assert blocks(module) == ["B_local", "A_shared.dyn", "C", "C_local"]
    assert "C_local[vi, vj] + A_shared_dyn[vi, vk] * B_local[vk, vj]" in str(module)


@pytest.mark.parametrize(("block", "served", "left"), [("before", "Old", "New"), ("after", "New", "Old")])
def test_only_readers_for_which_the_copy_is_current_use_it(block, served, left):
    text = str(scheduled(OVERWRITTEN, f'sch.cache_read("{block}", 0, "local")'))
    assert f"{served}[v] = S_local[v]" in text and f"{left}[v] = S[v]" in text


def test_a_named_consumer_that_would_be_stale_is_refused_with_a_witness():
    error = refusal(OVERWRITTEN, 'sch.cache_read("before", 0, "local", ["before", "after"])')
    assert "block overwrite writes S[0] at i=0" in error and "block after reads S[0] at i=0" in error


@pytest.mark.parametrize("block", ["near", "far"])
@pytest.mark.parametrize("is_temporary", [True, False])
def test_one_copy_in_the_loop_serves_readers_in_it_and_after_it(block, is_temporary):
    declaration = '    Mid = T.alloc_buffer((8,), "int32")' * is_temporary
    source = program(vector("X", "Y", "Z", *["Mid"] * (not is_temporary)), declaration + NEAR_AND_FAR)
    module = scheduled(source, f'sch.cache_read("{block}", 0, "local")')
    assert blocks(module) == ["make", "Mid_local", "near", "far"]
    assert "Y[v] = Mid_local[v]" in str(module) and "Z[v] = Mid_local[7 - v]" in str(module)


def test_a_later_reader_of_elements_that_the_loop_never_copies_keeps_the_source():
    source = program(vector("X", "Y", "Z", "Mid"), NEAR_AND_FAR.replace("range(2)", "range(1)"))
    assert "Z[v] = Mid[7 - v]" in str(scheduled(source, 'sch.cache_read("near", 0, "local")'))
    assert "stale" in refusal(source, 'sch.cache_read("near", 0, "local", ["near", "far"])')


def test_a_reader_that_only_overwrites_what_it_has_read_needs_no_write_back():
    module = scheduled(program(vector("A"), each("b", "A[v] = A[v] * 2")), 'sch.cache_read("b", 0, "local")')
    assert blocks(module) == ["A_local", "b"]


def test_a_reader_of_its_own_writes_works_on_the_cache():
    source = program(vector("A"), each("scan", "A[v + 1] += A[v]", extent=7))
    assert blocks(scheduled(source, 'sch.cache_read("scan", 0, "local")')) == [
        "A_local",
        "scan",
        "A_local_out",
    ]


def test_a_while_loop_brings_a_later_write_before_the_read():
    body = """
        while K[0] % 4 != 0:
            with T.sblock("b"):
                Y[0] = Y[0] * 3 + X[0]
            X[0] += 1
            K[0] += 1
    """
    start = "K[0] = 1\n" + textwrap.dedent(body)
    assert "X_local" in blocks(
        scheduled(program(vector("X", "Y", "K"), start), 'sch.cache_read("b", "X", "local")')
    )


def test_a_buffer_that_is_an_index():
    source = program(vector("Idx", "X", "Y"), each("b", "Y[Idx[v] % 8] = X[Idx[7 - v] % 8]"))
    text = str(scheduled(source, 'sch.cache_read("b", "Idx", "local")\nsch.cache_read("b", "X", "local")'))
    assert "Y[Idx_local[v] % 8] = X_local[Idx_local[7 - v] % 8]" in text


def test_rank_zero_and_symbolic_buffers():
    source = program({"S": "()", "X": "(n,)", "Y": "()"}, each("b", "Y[()] += X[v] * S[()]", extent="n"))
    steps = 'sch.cache_read("b", "S", "local")\nsch.cache_read("b", "X", "local")\nsch.cache_write("b", 0, "local")'
    for size in (0, 5):
        scheduled(source, steps, sizes={"n": size})


def test_a_copy_in_a_nested_block_speaks_of_that_blocks_axes():
    body = """
        for io, ii in T.grid(2, 2):
            with T.sblock("outer"):
                vi = T.axis.spatial(4, io * 2 + ii)
                T.reads(A[vi, 0:4])
                T.writes(C[vi, 0:4])
                for j in range(4):
                    with T.sblock("inner"):
                        vj = T.axis.spatial(4, j)
                        C[vi, vj] = A[vi, vj]
    """
    steps = 'sch.cache_read("inner", 0, "local")\nsch.cache_write("inner", 0, "local")'
    text = str(scheduled(program({"A": "(4, 4)", "C": "(4, 4)"}, body), steps))
    assert text.count("io * 2") == 1 and text.count("v0 = T.axis.spatial(4, vi)") == 2


def test_a_copy_of_a_window_stays_inside_what_it_is_a_window_on():
    body = """
        for t in range(2):
            with T.sblock("outer"):
                vt = T.axis.spatial(2, t)
                W = T.match_buffer(X[vt * 5 : vt * 5 + 5], (5,), "int32")
                for i in range(5):
                    with T.sblock("inner"):
                        v = T.axis.spatial(5, i)
                        if vt * 5 + v < 8 and Y[0] != 1:
                            Y[vt * 5 + v] = W[v]
    """
    assert "T.where" in str(
        scheduled(program(vector("X", "Y"), body), 'sch.cache_read("inner", "W", "local")')
    )


# Writing


def test_a_tiled_reduction_with_an_init_needs_no_copy_in():
    steps = 'i, j, k = sch.get_loops("C")\nsch.split(k, [None, 4])\nsch.split(sch.fuse(i, j), [None, 5])\n'
    assert blocks(scheduled(matmul(), steps + 'sch.cache_write("C", 0, "local")')) == ["C", "C_local"]


def test_a_block_that_accumulates_starts_from_the_old_contents():
    module = scheduled(matmul(init=False), 'sch.cache_write("C", 0, "local")')
    assert blocks(module) == ["C_local_in", "C", "C_local"]


@pytest.mark.parametrize("size", [0, 3])
def test_a_reduction_that_may_be_empty_writes_nothing_back(size):
    module = scheduled(matmul("n"), 'sch.cache_write("C", 0, "local")', sizes={"n": size})
    assert blocks(module) == ["C", "C_local"]


@pytest.mark.parametrize(
    ("lines", "copies_in"),
    [
        (["Y[v * 2] = X[v]"], False),
        (["T.where(i != 2)", "Y[v + 1] = X[v]"], False),
        (["Y[v] = X[v]", "Y[7 - v] = 0"], False),
        (["if X[v] % 2 == 0:", "    Y[v] = X[v]"], True),
        (["Y[X[v] % 8] = v"], True),
    ],
)
def test_elements_that_the_block_leaves_alone_keep_their_values(lines, copies_in):
    module = scheduled(
        program(vector("X", "Y"), each("b", *lines, extent=3)), 'sch.cache_write("b", 0, "local")'
    )
    assert ("Y_local_in" in blocks(module)) == copies_in


def test_the_write_back_comes_before_the_first_reader_that_is_no_consumer():
    source = program(vector("X", "Y", "Z", "Mid"), NEAR_AND_FAR)
    assert blocks(scheduled(source, 'sch.cache_write("make", 0, "local")'))[1] == "Mid_local"
    assert blocks(scheduled(source, 'sch.cache_write("make", 0, "local", ["near"])'))[2] == "Mid_local"


def test_a_consumer_cannot_read_the_cache_past_another_write():
    source = program(
        vector("X", "Y"), each("a", "X[v] = v") + each("b", "X[v] = 1") + each("c", "Y[v] = X[v]")
    )
    assert "block b writes X[0]" in refusal(source, 'sch.cache_write("a", 0, "local", ["c"])')


def test_a_jump_does_not_skip_the_write_back():
    body = each("b", "Y[v] = X[v]") + "    if i == 3:\n        return"
    scheduled(program(vector("X", "Y"), body), 'sch.cache_write("b", 0, "local")')


def test_a_scatter_under_a_parallel_loop_keeps_the_loop_true():
    body = """
        for t in T.parallel(2):
            for i in range(4):
                with T.sblock("b"):
                    v = T.axis.spatial(8, i * 2 + t)
                    if X[v] % 2 == 0:
                        Y[v] = 1
            Z[t] = Y[t]
    """
    source = program(vector("X", "Y", "Z"), body)
    assert_same_meaning(source, tirc.lower(scheduled(source, 'sch.cache_write("b", 0, "local")')))


def test_cache_inplace_copies_around_each_run_of_the_block():
    source = program(vector("A"), each("b", "A[v] = A[v] * 2"))
    assert blocks(scheduled(source, 'a, b = sch.cache_inplace("b", 0, "local")')) == [
        "A_local",
        "b",
        "A_local",
    ]
    assert "does not write A" in refusal(matmul(), 'sch.cache_inplace("C", 0, "local")')


# Calls


@pytest.fixture
def libs(tmp_path):
    (tmp_path / "k.c").write_text("""
        static int *kept;
        int mirror(int *a, int *b, int n) { for (int i = 0; i < n; i++) b[i] = a[n - 1 - i]; return 0; }
        int first(int *a) { a[0] = 7; return 0; }
        int bump(int *a) { kept = a; a[1] += 1; return 0; }
        int again(void) { kept[2] += 1; return 0; }
    """)
    return [str(tmp_path / "k.c")]


ROWS = {"X": "(3, 8)", "Y": "(3, 8)"}


@pytest.mark.parametrize(
    "lines",
    [
        [
            'a = T.match_buffer(X[v, 0:8], (8,), "int32", offset_factor=1)',
            'b = T.match_buffer(Y[v, 0:8], (8,), "int32", offset_factor=1)',
            'T.call_extern("int32", "mirror", a.access_ptr("r"), b.access_ptr("w"), 5)',
        ],
        [
            'T.call_extern("int32", "mirror", X.access_ptr("r", offset=v * 8, extent=8), '
            'Y.access_ptr("w", offset=v * 8, extent=8), 5)'
        ],
    ],
)
def test_opaque_readers_and_writers_are_redirected(lines, libs):
    steps = 'sch.cache_read("b", "X", "l1")\nsch.cache_write("b", "Y", "l1")'
    module = scheduled(program(ROWS, each("b", *lines, extent=3)), steps, libs=libs)
    assert blocks(module) == ["X_l1", "Y_l1_in", "b", "Y_l1"]  # a pointer is never proof of a write


def test_a_pointer_that_promises_nothing_is_staged_both_ways_unless_a_later_call_may_use_it(libs):
    call = 'with T.sblock("b"):\n    T.reads(X[0:8])\n    T.writes(X[0:8])\n    T.call_extern("int32", "bump", X.data)\n'
    for step in ("cache_read", "cache_write", "cache_inplace"):
        module = scheduled(program(vector("X"), call), f'sch.{step}("b", 0, "l1")', libs=libs)
        assert len(blocks(module)) == 3 and "X_l1.data" in str(module)
        later = program(vector("X"), call + 'T.call_extern("int32", "again")')
        assert "pointer" in refusal(later, f'sch.{step}("b", 0, "l1")')


def test_a_call_with_a_kept_pointer_is_a_write(libs):
    body = 'T.call_extern("int32", "bump", X.data)\n' + each("a", "Y[v] = X[v]")
    body += 'T.call_extern("int32", "again")\n' + each("b", "Y[v] += X[v]")
    text = str(scheduled(program(vector("X", "Y"), body), 'sch.cache_read("a", 0, "l1")', libs=libs))
    assert "Y[v] = X_l1[v]" in text and "Y[v] + X[v]" in text


# Reindexing

CONV = program(
    {"A": "(9,)", "W": "(3,)", "C": "(6,)"},
    """
    for i, r in T.grid(5, 3):
        with T.sblock("C"):
            vi, vr = T.axis.remap("SR", [i, r])
            with T.init():
                C[vi + 1] = 0
            C[vi + 1] += T.if_then_else(1 <= vi * 2 + vr and vi * 2 + vr < 10, A[vi * 2 + vr - 1], 0) * W[vr]
    """,
)


def test_reindex_gives_each_axis_a_dimension_and_skips_the_padding():
    module = scheduled(CONV, 'sch.reindex("C", ("read", 0))\nsch.reindex("C", "C")')
    assert blocks(module) == ["A_reindex_reindex", "C", "C_reindex"]
    assert "A_reindex[vi, vr]" in str(module) and "C[v0 + 1] = C_reindex[v0]" in str(module)


def test_reindexed_caches_follow_the_map_and_the_blocks_loops():
    steps = """
        sch.split(sch.get_loops("C")[0], [None, 2])
        io, ii, k = sch.get_loops(sch.reindex_cache_read("C", 0, "shared", lambda i, j, k: (k // 4, i, k % 4)))
        sch.reindex_cache_write("C", 0, "local", lambda i, j, k: (j, i))
    """
    text = str(scheduled(matmul(), textwrap.dedent(steps)))
    assert "C_local[vj, vi] + A_shared[vk // 4, vi, vk % 4]" in text and "(2, 5, 4)" in text


@pytest.mark.parametrize(
    ("line", "step", "why"),
    [
        ("Y[v] = X[v] + X[7 - v]", 'reindex("b", ("read", 0))', "at 2 indices"),
        ("Y[v // 2] += X[v]", 'reindex("b", ("write", 0))', "to one place"),
        ("Y[X[v] % 8] = 1", 'reindex("b", ("write", 0))', "twice"),
        ("Y[v] = X[Y[v] % 8]", 'reindex("b", "X")', "do not decide"),
        ("Y[v] = X[v]", 'reindex_cache_read("b", 0, "local", lambda v: (v // 2,))', "to one place"),
        ("Y[v] = X[v]", 'cache_read("b", 1, "local")', "it reads 0 (X)"),
        ("Y[v] = X[v]", 'cache_write("b", "X", "local")', "it writes 0 (Y)"),
        ("Y[v] = X[v]", 'cache_read("b", 0, "")', "needs a name"),
        ("Y[v] = X[v]", 'set_scope("b", 0, "local")', "caller's memory"),
        ("Y[v] = X[v]", 'storage_align("b", 0, 0, 4, 1)', "caller's memory"),
    ],
)
def test_refusals(line, step, why):
    assert why in refusal(program(vector("X", "Y"), each("b", line)), f"sch.{step}")


# Storage


def test_set_scope_takes_windows_along():
    body = 'Mid = T.alloc_buffer((8,), "int32")\n' + each("a", "Mid[v] = X[v]")
    body += each("b", 'W = T.match_buffer(Mid[v : v + 1], (1,), "int32")', "Y[v] = W[0]")
    text = str(scheduled(program(vector("X", "Y"), body), 'sch.set_scope("a", 0, "shared")'))
    assert "Mid_shared[v] = X[v]" in text and text.count('scope="shared"') == 2


@pytest.mark.parametrize("opt", [0, 1])
def test_storage_align_pads_the_shrunk_tile(opt):
    steps = """
        copy = sch.cache_read("C", 1, "shared")
        i, j, k = sch.get_loops("C")
        jo, ji = sch.split(j, [None, 2])
        sch.compute_at(copy, jo)
        sch.storage_align(copy, 0, -2, 4, 1)
    """
    lowered = tirc.lower(scheduled(matmul(), textwrap.dedent(steps)), opt=opt)
    assert_same_meaning(matmul(), lowered)
    assert "B_shared[k * 5 + j_1]" in str(lowered)


def test_random_staging_keeps_the_meaning():
    tried = accepted = 0
    for seed in range(40):
        text, sizes = shared_buffers(seed)
        module, rng = as_module(text), random.Random(seed)
        try:
            tirc.lower(module, opt=0)
            expected = interpret(module, sizes=sizes)
        except TircError:
            continue
        for _ in range(3):
            step, after = random_staging(module, rng)
            tried += 1
            if after is not None:
                module, accepted = after, accepted + 1
                assert_round_trips(module)
                assert_equal_arrays(expected, interpret(module, sizes=sizes), message=f"{step}\n{module}")
        assert_equal_arrays(expected, interpret(tirc.lower(module), sizes=sizes), message=str(module))
    assert accepted > tried * 0.6 > 50


POINTWISE = """
@T.prim_func
def main(A: T.Buffer((1, 6), "int32"), B: T.Buffer((1, 6), "int32")):
    for n, x, r in T.grid(1, 6, 1):
        with T.sblock("B"):
            vn, vx, vr = T.axis.remap("SSR", [n, x, r])
            with T.init():
                B[vn, vx + vr] = 0
            B[vn, vx + vr] = B[vn, vx + vr] + A[vn, vx + vr]
"""


@pytest.mark.parametrize(("mode", "cache"), [("read", "A_reindex[vn, vx]"), ("write", "B_reindex[vn, vx]")])
def test_reindex_leaves_out_a_unit_axis_beside_a_longer_one(mode, cache):
    assert cache in str(scheduled(POINTWISE, f'sch.reindex("B", ("{mode}", 0))'))


def test_a_copy_of_a_copy_has_both_scopes_in_its_name():
    steps = """
sch.cache_read("B", 0, "shared.dyn")
sch.cache_read("B", 0, "local")
sch.get_sblock("A_shared.dyn_local")
"""
    assert "A_shared_dyn_local[" in str(scheduled(POINTWISE, steps))


def test_a_copy_of_partial_results_is_found_under_the_name_that_tvm_gives_it():
    steps = """
sch.cache_write(sch.rfactor(sch.get_loops("B")[2], 0), 0, "local")
sch.unroll(sch.get_loops("B.rf_local")[-1])
"""
    assert "T.unroll(6)" in str(scheduled(POINTWISE.replace("vx + vr", "vx"), steps))
