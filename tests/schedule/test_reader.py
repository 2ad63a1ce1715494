"""Schedule files: what they may say, and the error for what they may not."""

import pytest

import tirc
from tests.schedule.support import refusal, scheduled
from tirc.ir import INT32, INT64, Var
from tirc.ir.equal import equal
from tirc.schedule.loops.counting import split
from tirc.schedule.script.replay import Script, replay
from tirc.schedule.script.trace import trace_text
from tirc.schedule.state import LoopRef, Schedule
from tirc.schedule.steps import STEPS, find_step
from tirc.syntax import as_source
from tirc.syntax.tree import parse_tree

FUNCTION = """
@T.prim_func
def {name}(A: T.Buffer((8, 12), "int32"), C: T.Buffer((8, 12), "int32")):
    B = T.alloc_buffer((8, 12), "int32")
    for i, j in T.grid(8, 12):
        with T.sblock("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2
    for i, j in T.grid(8, 12):
        with T.sblock("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, vj] + 1
"""
PROGRAM = FUNCTION.format(name="main")
PLAIN = 'i, j = sch.get_loops("B")\nsch.split(j, [None, 4])\n'


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        '    i, j = sch.get_loops("B")  # pasted\n\n    sch.split(j, [None, 4])',
        "b = sch.get_block(name='B', func_name='main'); sch.split(loop=sch.get_loops(block=b)[-1], factors=(3, 4))",
        '*_, j = sch.get_loops("B")\nsch.split(j, [None] + [T.int64(4)], T.bool(True), disable_predication=0)',
        'sch.split(*sch.get_loops("B")[1:], [12 // 4, len(sch.get_loops("C")) * 2])',
        'i, j = sch.get_loops("B")\na, b = sch.sample_perfect_tile(j, 2, decision=[6, 2])\nsch.split(j, [a // 2, sch.get(b) * 2])',
        '# from tvm import s_tir\ndef apply_trace(s: s_tir.Schedule) -> None:\n  "Doc."\n  i, j = s.get_loops("B")\n'
        "  s.enter_postproc()\n  s.split(j, [None, 4])\n  return s\napply_trace(sch)",
        f"import tvm\nfrom tvm import tir\nsch = tir.Schedule(mod, debug_mask='all')\n{PLAIN}sch.mod.show()\nprint(sch.trace)",
    ],
)
def test_spellings_of_one_schedule(text):
    assert equal(scheduled(PROGRAM, text), scheduled(PROGRAM, PLAIN))


@pytest.mark.parametrize("text", ["", "# nothing\n", "def apply_trace(sch):\n    pass"])
def test_an_empty_schedule_changes_nothing(text):
    module = tirc.parse(PROGRAM)
    assert replay(Schedule(module), text) is module


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sch.spilt(i, [2, 4])", "2:5: error: unknown step spilt\nhelp: did you mean split?"),
        ("sch.read_at(i)", "tirc does not have the step read_at"),
        ("sch.split(k, [2, 4])", "2:11: error: unknown name `k`"),
        ("sch.split(i)", "split needs its argument `factors`"),
        ("sch.split(i, factor=[2, 4])", "did you mean factors?"),
        ("sch.split(i, [2, 4], loop=j)", "`loop` twice"),
        ("sch.parallel(i, j)", "2:17: error: parallel is given too many arguments"),
        ("sch.split(i, 4)", "takes a list (each an integer or None), not 4"),
        ("sch.split(i, [2.5, None])", "not a list with 2.5"),
        ("sch.split(i, [True, None])", "not a list with True"),
        ('sch.parallel("B")', 'takes a loop, not the string "B"'),
        ("sch.reorder([j, i])", "spread the list with `*`"),
        ("a, b, c = sch.split(i, [2, 4])", "cannot unpack a list of 2 into 3 names"),
        ("a, = sch.fuse(i, j)", "cannot unpack the loop i_j_fused"),
        ('sch.get_loops("B")[2]', "has no item 2\nhelp: it holds the loop i, the loop j"),
        ('sch.get_sblock("D")', "its blocks are root, B, C"),
        ('sch.get_sblock("B", "other")', "the functions are main"),
        ('sch.get_sblock(f"B{i}")', "an f-string"),
        ("for x in [i, j]:\n    sch.unroll(x)", "only steps and assignments"),
        ('open("file")', "a schedule cannot call `open`"),
        ("sch.split(i, [2, 4]); sch.unroll(i)", "loop i no longer exists"),
        ("x = [i] * 10**9", "more than 10,000 items"),
        ("x = [1]\n" + "x = [x, x]\n" * 40, "more than 10,000 items"),
        ("x = 3\n" + "x = x * x\n" * 40, "does not fit in int64"),
        ("x = 0\nx = 1 // x", "has no value"),
        ("x = " + "[" * 300 + "]" * 300, "nested more than 200 deep"),
        ("sch = 1", "cannot assign to `sch`"),
        (PROGRAM, "this is a program, not a schedule"),
    ],
)
def test_errors_are_located(line, message):
    assert message in refusal(PROGRAM, f'i, j = sch.get_loops("B")\n{line}')


def test_every_listed_step_exists():
    assert [find_step(name).__name__ for name in STEPS] == list(STEPS)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("lambda i, j, k: (i // n, k, j * 2 + i % n)", "a // 4, c, b * 2 + a % 4"),
        ("lambda *rest, k: [*rest[::-1], k // 2]", "b, a, c // T.int64(2)"),
        (
            "IndexMap.from_func(lambda i, *rest: rest + [0, T.floormod(i, 3)], index_dtype='int32')",
            "b, c, 0, a % 3",
        ),
        ("T.index_map(lambda i, j, k: T.min(i, 3 - j))", "T.min(a, 3 - b)"),
    ],
)
def test_index_maps(text, expected):
    source = as_source(text)
    index_map = Script(source).value(parse_tree(source).statements[0].args[0], {"n": 4})
    assert ", ".join(map(str, index_map([Var("a", INT32), Var("b", INT32), Var("c", INT64)]))) == expected


def test_steps_follow_their_loops_from_function_to_function():
    module = tirc.parse(FUNCTION.format(name="first") + FUNCTION.format(name="second"))
    assert "does not say which function" in refusal(module, PLAIN)
    assert "does not say which function" in refusal(module, 'sch.get_sblock("B", func_name="main")')
    scheduled(FUNCTION.format(name="alone"), 'sch.get_sblock("B", func_name="main")')
    text = """
        i, _ = sch.get_loops(sch.get_sblock("C", func_name="first"))
        root = sch.get_sblock("root", func_name="first")
        sch.work_on("second")
        k, _ = sch.get_loops("C")
        sch.parallel(i)
        sch.annotate(root, "key", 1)
        sch.unroll(sch.get_loops("B")[0])
    """
    sch = Schedule(module)
    first, second = map(str, replay(sch, text).functions)
    assert "T.parallel" in first and '"key"' in first and "T.unroll" not in first
    assert "T.parallel" not in second and '"key"' not in second and "T.unroll" in second
    assert equal(replay(Schedule(module), trace_text(sch)), sch.module)
    assert "cannot work on both" in refusal(module, f"{text}    sch.merge(i, k)")


def test_a_written_trace_replays():
    module = tirc.parse(PROGRAM)
    sch = Schedule(module)
    split(sch, LoopRef(module.entry().body[2].var), [None, 3])  # no step gave this loop
    replay(
        sch,
        """
        sch.transform_layout("B", ("write", 0), lambda *at, j: (j // 5, *at, j % 5), pad_value=T.int32(0))
        sch.annotate("root", "a \\"b\\"", {"c": [1, 2.5, T.int64(3), float("inf")]})
        sch.cache_read("B", 0, "local")
        """,
    )
    text = trace_text(sch)
    assert text.startswith(
        'b0 = sch.get_sblock("C")\nl1 = sch.get_loops(b0)[0]\nl2, l3 = sch.split(l1, [None, 3])'
    )
    assert equal(scheduled(module, text), sch.module)


def test_lookups():
    sch = Schedule(tirc.parse(PROGRAM))
    replay(sch, 'sch.cache_read("C", 0, "local")')
    names = lambda step, block: [it.name for it in find_step(step)(sch, sch.named(block))]  # noqa: E731
    assert names("get_child_blocks", "root") == ["B", "B_local", "C"]
    assert names("get_consumers", "B") == names("get_producers", "C") == ["B_local"]
    assert names("get_output_blocks", "root") == ["C"]
    assert names("get_producers", "B") == names("get_consumers", "root") == []


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("sample_categorical([4, 8, 16], [0.2, 0.5, 0.3], decision=2)", 16),
        ("sample_categorical([4, 8, 16], [0.2, 0.5, 0.3])", 8),
        ("sample_perfect_tile(j, 3, 5)", [3, 1, 4]),
        ("sample_perfect_tile(j, 3, decision=[8, 8, 2])", [1, 6, 2]),
        ("sample_partitioned_tile(j, 2, 1, 3)", [4, 3]),
        ("sample_compute_location('B', decision=-2)", -2),
    ],
)
def test_samples(call, expected):
    sch = Schedule(tirc.parse(PROGRAM))
    replay(sch, f'i, j = sch.get_loops("B")\nsch.{call}')
    assert sch.trace[-1].result == expected
