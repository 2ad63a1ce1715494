"""The steps on loops. Each accepted schedule is run, before and after."""

import random
import textwrap

import pytest

import tirc
from tests.schedule.support import refusal, scheduled
from tirc.schedule.script.replay import replay
from tirc.schedule.state import Schedule


def program(body, *, loops="for i, j in T.grid(6, 6):", axes="SS", dtype="int32", before="", after=""):
    """One block "b" over `vi` and `vj`, with 8 by 8 parameters A and B, and a temporary S."""
    depth = loops.count(":") + 1
    kinds = [{"S": "spatial", "R": "reduce"}[kind] for kind in axes]
    block = (
        f'with T.sblock("b"):\n    vi = T.axis.{kinds[0]}(8, i)\n    vj = T.axis.{kinds[1]}(8, j)\n'
        + textwrap.indent(textwrap.dedent(body).strip(), "    ")
    )
    return "\n".join([
        "@T.prim_func",
        f'def main(A: T.Buffer((8, 8), "{dtype}"), B: T.Buffer((8, 8), "{dtype}"), n: T.int32, m: T.int32):',
        f'    S = T.alloc_buffer((8,), "{dtype}")',
        textwrap.indent(f"{before}\n{loops}", "    "),
        textwrap.indent(block, "    " * depth),
        textwrap.indent(after, "    "),
    ])  # fmt: skip


LOOPS = 'i, j = sch.get_loops("b")\n'
SWAP = LOOPS + "sch.reorder(j, i)"
#: Its result depends on every iteration, and on their order.
HISTORY = "B[0, 0] = B[0, 0] * 3 + A[vi, vj] + vi"
SUM = "with T.init():\n    B[vi, 0] = 1\nB[vi, 0] = B[vi, 0] + A[vi, vj]"


@pytest.mark.parametrize(
    "loops",
    [
        "for i in range(1, 8):\n    for j in range(7, 0, -2):",
        "for i in range(3, 3):\n    for j in range(5):",
        "for i in range(5):\n    for j in range(4, 2):",
        "for i in range(T.int64(5)):\n    for j in range(1):",
        "for i in range(n):\n    for j in range(2, m, 2):",
        "for i in range(7):\n    if i != 2:\n        for j in range(5):",
    ],
)
@pytest.mark.parametrize(
    "steps",
    [
        "sch.split(i, [None, 3]); sch.split(j, [2, None, 1], preserve_unit_iters=False)",
        "a, b = sch.split(sch.fuse(i, j), [None, 4]); sch.fuse(sch.add_unit_loop(a), a, b)",
        "a, b = sch.split(i, [2, None]); sch.fuse(b, j)",
    ],
)
def test_counting_another_way_keeps_the_order(loops, steps):
    text = program(HISTORY, loops=loops)
    after = scheduled(text, LOOPS + steps, given={"n": 7, "m": 8})
    assert str(after) != str(tirc.parse(text))
    if "range(n)" in loops:
        for n, m in ((0, 5), (-3, -4), (4, 2)):
            scheduled(text, LOOPS + steps, given={"n": n, "m": m})


def test_bindings_are_simplified_and_keep_unit_loops():
    steps = "a, b = sch.split(i, [2, 3]); sch.split(sch.fuse(a, b), [1, 6]); sch.split(j, [None, 4])"
    text = str(scheduled(program(HISTORY), LOOPS + steps))
    assert "T.axis.spatial(8, i_0_i_1_fused_0 * 6 + i_0_i_1_fused_1)" in text
    assert "T.where(j_0 * 4 + j_1 < 6)" in text


def test_a_large_fused_loop_counts_in_int64():
    large = program("B[vi % 8, vj % 8] = 0", loops="for i, j in T.grid(100000, 100000):")
    assert "range(T.int64(10000000000))" in str(replay(Schedule(tirc.parse(large)), LOOPS + "sch.fuse(i, j)"))


def test_a_bound_from_memory_is_split_unless_the_loop_writes_it():
    steps = LOOPS + "sch.split(j, [None, 3])"
    scheduled(program(HISTORY, loops="for i in range(8):\n    for j in range(A[i, 0] % 8):"), steps)
    changing = program(HISTORY, loops="for i in range(8):\n    for j in range(B[i, 0] % 8):")
    assert "its end is read from B" in refusal(changing, steps)


@pytest.mark.parametrize(
    ("loops", "steps", "message"),
    [
        ("for i, j in T.grid(6, 6):", "sch.split(i, [2, 2])", "the factors cover only 4"),
        ("for i, j in T.grid(6, 6):", "sch.split(i, [None, None])", "only one factor"),
        ("for i, j in T.grid(6, 6):", "sch.split(i, [0, None])", "cannot be 0"),
        ("for i, j in T.grid(6, 6):", "sch.fuse(j, i)", "not the next loop inside j"),
        ("for i, j in T.grid(6, 6):", "sch.reorder(j, i, j)", "listed twice"),
        ("for i, j in T.grid(6, 6):", "sch.bind(i, 'thread.x')", "no thread axis"),
        ("for i, j in T.grid(6, 6):", "sch.annotate(i, 'tirc.reduce', 1)", "would license other results"),
        ("for i, j in T.grid(6, 6):", "sch.loop_partition(i, [2, 4])", "leave none"),
        ("for i in range(6):\n    for j in range(i):", "sch.fuse(i, j)", "depends on i"),
        ("for i in range(6):\n    for j in range(i):", "sch.reorder(j, i)", "depends on i"),
        ("for i in range(6):\n    S[i] = 0\n    for j in range(6):", "sch.reorder(j, i)", "but outside j"),
    ],
)
def test_shapes_that_are_refused(loops, steps, message):
    assert message in refusal(program("B[vi, vj] = 0", loops=loops), LOOPS + steps)


@pytest.mark.parametrize(
    "body",
    [
        "B[vi + 1, vj + 1] = B[vi, vj] + B[vi, vj + 1] + B[vi + 1, vj]",
        "B[0, 0] = A[vi, vj] + B[0, 0] - vi",
        "B[0, A[vi, vj] % 8] += 1",
        "B[0, 0] = T.max(B[0, 0], A[vi, vj])\nB[0, 1] = B[0, 1] ^ A[vj, vi]",
        "S[0] = A[vi, vj] * 2\nB[vi, vj] = S[0] + 1",
        "if vi % 2 == 0:\n    S[0] = 1\nelse:\n    S[0] = A[vi, vj]\nB[vi, vj] = S[0]",
    ],
)
def test_reorder_accepts(body):
    assert "for j, i in" in str(scheduled(program(body), SWAP))


@pytest.mark.parametrize(
    ("body", "around"),
    [
        ("B[vi + 1, vj] = B[vi, vj + 1] + 1", {}),
        (
            "B[vi, vj] = B[vi + 1, vj + 1] + 1",
            {"loops": "for i in range(5, -1, -1):\n    for j in range(6):"},
        ),
        (HISTORY, {"axes": "RR"}),
        ("B[0, 0] += A[vi, vj]\nB[0, 0] *= 3", {}),
        ("B[0, 0] += A[vi, vj]\nA[vi, vj] = B[0, 0]", {}),
        ("B[0, 0] = A[vi, vj] - B[0, 0]", {}),
        ("if vi + vj == 5:\n    S[0] = A[vi, vj]", {"after": "B[0, 0] = S[0]"}),
        ("if vi == 1 and vj == 0:\n    S[0] = 5\nB[vi, vj] = S[0]", {"before": "S[0] = 1"}),
        ("if A[vi, vj] > B[0, 0]:\n    B[0, 0] = A[vi, vj]\n    B[0, 1] = vi * 8 + vj", {"axes": "RR"}),
        ("B[0, 0] += A[vi, vj]", {"dtype": "float32", "axes": "SR"}),
    ],
)
def test_reorder_refuses(body, around):
    assert "a dependence" in refusal(program(body, **around), SWAP)


def test_a_float_sum_is_reordered_only_under_its_licence():
    text, steps = program(SUM, axes="SR", dtype="float32"), LOOPS + "a, b = sch.split(j, [None, 4])\n"
    scheduled(text, steps + "sch.reorder(b, i, a)", tolerance=1e-5)
    scheduled(text, steps + "sch.reorder(a, b, i)", strict_float=True)
    assert "--strict-float" in refusal(text, steps + "sch.reorder(b, a)", strict_float=True)


def test_reorder_keeps_an_init_first():
    steps = LOOPS + "a, b = sch.split(sch.fuse(i, j), [None, 4])\nsch.reorder(b, a)"
    assert "reverses a dependence" in refusal(program(SUM, axes="SR"), steps)


def test_claims():
    private = program("S[0] = A[vi, vj]\nB[vi, vj] = S[0]")
    assert "T.parallel(6)" in str(scheduled(private, LOOPS + "sch.parallel(i); sch.vectorize(j)"))
    reduction = program(SUM, axes="SR")
    scheduled(reduction, LOOPS + "sch.bind(i, 'blockIdx.x'); sch.bind(j, 'threadIdx.x')")
    for step in ("parallel(j)", "vectorize(j)", "bind(j, 'blockIdx.x')"):
        assert "iteration i=0, j=1 reads B[0, 0]" in refusal(reduction, f"{LOOPS}sch.{step}")


def test_a_step_that_falsifies_an_earlier_claim_is_blamed():
    steps = LOOPS + "sch.parallel(j)\nsch.reorder(j, i)\nsch.annotate(i, 'key', 1)"
    with pytest.raises(tirc.TircError, match=r"<schedule>:3:1: error: after this step, loop j cannot run in"):
        tirc.lower(program("B[vi + 1, vj + 1] = B[vi, vj]"), schedule=steps)


def test_annotating_the_root_and_back_gives_the_same_text():
    text, add = program(HISTORY), "sch.annotate('root', 'key', [1, 'x'])\n"
    annotated = scheduled(text, add + LOOPS + "sch.split(i, [2, 3])")
    assert 'T.sblock_attr({"key": [1, "x"]})' in str(annotated)
    assert str(scheduled(annotated, "sch.unannotate('root', 'key')")) == str(
        scheduled(text, LOOPS + "sch.split(i, [2, 3])")
    )


def test_partition():
    text = str(
        scheduled(program(HISTORY), LOOPS + "sch.loop_partition(j, [None, 2, 3]); sch.get_sblock('b_j2')")
    )
    assert "for j1 in range(1, 3)" in text and '"b_j_common"' in text
    for n in (0, 1, 4, 8):
        symbolic = program(HISTORY, loops="for i in range(n - 1, -1, -1):\n    for j in range(2):")
        scheduled(symbolic, LOOPS + "sch.loop_partition(i, [2, None, 1])", given={"n": n})


def second_nest(store, between=""):
    head = 'for x, y in T.grid(6, 6):\n    with T.sblock("c"):\n        vi, vj = T.axis.remap("SS", [x, y])'
    return program("B[vi, vj] = A[vi, vj]", after=f"{between}\n{head}\n        {store}")


BOTH = LOOPS + 'x, y = sch.get_loops("c")\n'


@pytest.mark.parametrize(
    ("store", "between", "steps", "message"),
    [
        ("A[vi, vj] = B[vi, vj] + 1", "S[0] = 1", "sch.merge(j, y)", None),
        ("A[vi, vj] = B[vi, 5 - vj]", "", "sch.merge(i, x)", None),
        ("S[vi] = A[vi, vj]", "", "sch.merge(y, j)", None),
        ("A[vi, vj] = B[vi, 5 - vj]", "", "sch.merge(j, y)", "reverses a dependence"),
        ("A[vi, vj] = B[vi, vj]", "", "sch.merge(y, j)", "reverses a dependence"),
        ("S[vi] = 0", "A[0, 0] = 1", "sch.merge(i, x)", "move past a dependence"),
        ("S[vi] = k", "k = n + 1", "sch.merge(x, i)", "move past this"),
        ("S[vi] = 0", "", "sch.merge(i, y)", "loops deep"),
        ("S[vi] = 0", "", "sch.merge(i, j)", "a nest of its own"),
    ],
)
def test_merge(store, between, steps, message):
    if message is None:
        assert str(scheduled(second_nest(store, between), BOTH + steps)).count("_m in ") == 1
    else:
        assert message in refusal(second_nest(store, between), BOTH + steps)


def random_statement(rng):
    def element():
        indices = ["vi", "vi", "vj", "vj", "vi + 1", "vj + 1", "5 - vj", "vj // 2", "(vi + vj) % 4", "0", "0"]
        return rng.choice([f"B[{rng.choice(indices)}, {rng.choice(indices)}]", "B[vi, vj]", "S[0]", "S[vj]"])

    target, term = element(), rng.choice([element(), "A[vi, vj]", "A[vi, vj]"])
    value = rng.choice(
        [term, term, f"{target} + {term}", f"{target} * 3 + {term}", f"T.max({target}, {term})"]
    )
    guard = rng.choice(
        [None, None, None, "vj == 0", "vi == 1", "vi == 0 and vj == 0", "vi < vj", "A[vi, vj] > 0"]
    )
    return f"{target} = {value}" if guard is None else f"if {guard}:\n    {target} = {value}"


def try_random_order(seed):
    """Whether a random reorder or merge is accepted. If it is, it keeps the values."""
    rng = random.Random(seed)
    body = "\n".join(random_statement(rng) for _ in range(rng.randint(1, 3)))
    around = {
        "before": "for z in range(8):\n    S[z] = z",
        "after": rng.choice(["", "A[0, 0] = S[0] + S[3]"]),
    }
    ranges = [rng.choice(["6", "6", "5, -1, -1", "0, 6, 2", "1", "n"]) for _ in "ij"]
    around["loops"] = f"for i in range({ranges[0]}):\n    for j in range({ranges[1]}):"
    steps = rng.choice([
        "sch.reorder(j, i)",
        f"a, b = sch.split(j, [None, 4]); sch.reorder({rng.choice(['b, a, i', 'a, i, b', 'b, a'])})",
        "a, b = sch.split(sch.fuse(i, j), [None, 4]); sch.reorder(b, a)",
        rng.choice(["sch.merge(j, y)", "sch.merge(i, x)", "sch.merge(x, i)"]),
    ])  # fmt: skip
    if "merge" in steps:
        other = program(random_statement(rng), loops=around["loops"]).split("\n", 3)[3]
        around["after"] += "\n" + textwrap.dedent(other).replace('"b"', '"c"')
    try:
        text = program(body, **around)
        replay(Schedule(tirc.parse(text)), schedule := (BOTH if "merge" in steps else LOOPS) + steps)
    except tirc.TircError as error:
        assert "dependence" in str(error)
        return False
    scheduled(text, schedule, given={"n": 5})
    return True


def test_random_orders_keep_the_values():
    assert 30 < sum(map(try_random_order, range(120))) < 100


def test_names_and_indices_do_not_double_without_end():
    again = "i, j = sch.split(sch.fuse(i, j), [None, 4])\n"
    assert len(str(scheduled(program(HISTORY), LOOPS + again * 60))) < 5000
    shuffle = "j, i = sch.split(sch.fuse(i, j), [None, 4])\nsch.reorder(i, j)\n"
    assert "more than 2,000 terms" in refusal(program("A[0, 0] += vi * vj"), LOOPS + shuffle * 60)
