"""What the automatic scheduler chooses for everything but contractions, and what it leaves alone."""

import numpy as np
import pytest

import tirc
from tests.auto.pipelines import auto, padded, program, stage
from tests.auto.products import block, check, function
from tests.backend.test_llvm_nests import TARGETS
from tests.support import arguments, assert_equal_arrays, interpret, kernel
from tirc.cli.golden import capture
from tirc.ir import Alloc, For, LoopKind
from tirc.ir.walk import statements
from tirc.passes.hardware import Hardware

LOWEST = {"init": "T.min_value('float32')", "combine": "T.max({}, {})"}


def softmax(rows, columns):
    shape = rows, columns
    return program(
        shape,
        stage("top", (rows,), "x[i, p]", (columns,), **LOWEST),
        stage("e", shape, "T.exp(x[i, j] - top[i])"),
        stage("total", (rows,), "e[i, p]", (columns,)),
        stage("y", shape, "e[i, j] / total[i]"),
    )


def window(shape, stride=1):
    result = tuple(-(-it // stride) if stride > 1 else it for it in shape)
    value = f"pad[i * {stride} + p, j * {stride} + q]"
    return program(shape, padded("pad", "x", shape, 1), stage("y", result, value, (3, 3)))


def temporaries(text):
    """The elements of each temporary at -O2."""
    body = tirc.lower(text, opt=2).entry().body
    return [it.buffer.shape[0].value for it in statements(body) if isinstance(it, Alloc)]


def nests(module):
    return [stmt for stmt in module.entry().body if isinstance(stmt, For)]


def test_a_chain_of_reductions_shares_one_parallel_loop():
    (loop,) = nests(auto(softmax(1024, 1024), Hardware())[0])
    assert loop.kind is LoopKind.PARALLEL and len(loop.body) == 4
    assert max(temporaries(softmax(1024, 1024))) <= 8 * 1024


def test_symbolic_sizes_are_fused_too():
    (loop,) = nests(auto(softmax("m", "n"), Hardware())[0])
    assert loop.kind is LoopKind.PARALLEL


def test_small_work_stays_on_one_thread():
    assert "parallel" not in auto(softmax(8, 32), Hardware())[1]


def test_padding_needs_no_copy():
    assert temporaries(window((500, 700))) == []


def test_a_costly_stage_is_stored_by_tile_and_a_cheap_one_inlined():
    def blurred(value):
        taps = " + ".join(f"a[i + {p}, j + {q}]" for p in range(3) for q in range(3))
        return program((1002, 1002), stage("a", (1002, 1002), value), stage("y", (1000, 1000), taps))

    assert temporaries(blurred("x[i, j] * 2")) == []
    assert 0 < max(temporaries(blurred("T.exp(x[i, j])"))) < 64 * 1002


def test_a_whole_sum_does_not_depend_on_the_threads():
    text = program((700, 900), stage("y", (), "x[p, q]", (700, 900)))
    assert "rfactor" in auto(text, Hardware())[1]
    assert "rfactor" not in auto(text, Hardware(), strict_float=True)[1]
    x, sums = arguments(text)[0], [np.zeros((), "float32") for _ in range(3)]
    for threads, total in enumerate(sums, 1):
        tirc.compile(text, threads=threads)(x, total)
    assert sums[0] == sums[1] == sums[2] == pytest.approx(x.sum(dtype="float64"), rel=1e-3, abs=1e-2)


def tuple_reduction(extent, first, second):
    return kernel(
        f"x: {extent} float32, a: 1 float32, b: 1 float32",
        f"""
        for k0 in range({extent}):
            with T.sblock("pair"):
                k = T.axis.reduce({extent}, k0)
                with T.init():
                    a[0] = T.float32(0)
                    b[0] = T.float32(0)
                u: T.float32 = {first}
                v: T.float32 = {second}
                a[0] = u
                b[0] = v
        """,
    )


ARGMAX = "T.Select(b[0] >= x[k], a[0], T.Cast('float32', k))", "T.Select(b[0] >= x[k], b[0], x[k])"


def test_an_argmax_is_never_split():
    assert auto(tuple_reduction(1 << 20, *ARGMAX))[1] == ""


@pytest.mark.parametrize(
    "updates", [ARGMAX, ("a[0] + x[k]", "b[0] + x[k] * x[k]"), ("a[0] + x[k]", "b[0] + a[0]")]
)
def test_tuples_keep_their_results(updates):
    text, given = tuple_reduction(200, *updates), {"x": np.arange(200, dtype="float32") % 17}
    actual = arguments(text, given=given)
    tirc.compile(text)(*actual)
    assert_equal_arrays(interpret(text, given=given), actual)


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize(
    "text",
    [window((9, 53)), window((15, 37), 2), program((21, 37), stage("y", (37, 21), "x[j, i]"))],
    ids=["window", "strided", "transpose"],
)
def test_edges_are_exact(text, target):
    actual = arguments(text)
    tirc.compile(text, target=target.name, strict_float=True)(*actual)
    assert_equal_arrays(interpret(text), actual)


TWO_NESTS = program((512, 512), stage("a", (512, 512), "x[i, j] + 1"), stage("y", (512, 512), "a[j, i]"))


@pytest.mark.parametrize(
    "text",
    [
        TWO_NESTS.replace(
            "T.sblock_alloc_buffer((512, 512, ))", 'T.alloc_buffer((512, 512), scope="shared")'
        ),
        kernel("x: 1000000", "for i in range(1000000):\n    x[i] = 0"),
        kernel("x: 1000000", 'for i in T.unroll(1000000):\n    with T.sblock("b"):\n        x[i] = 0'),
    ],
    ids=["scope", "no blocks", "loop kind"],
)
def test_a_scheduled_nest_is_left_alone(text):
    assert auto(text)[1] == ""


def command(*arguments, stdin):
    status, stdout, stderr = capture(list(arguments), stdin)
    assert status == 0, stderr
    return stdout


def test_a_nest_that_the_schedule_touched_is_left_alone():
    module = tirc.lower(TWO_NESTS, schedule='sch.split(sch.get_loops("a")[0], [None, 4])', opt=2)
    assert [loop.kind for loop in nests(module)] == [LoopKind.SERIAL, LoopKind.PARALLEL]


@pytest.mark.parametrize("first", ["", 'sch.split(sch.get_loops("top")[1], [None, 4])'])
def test_the_emitted_schedule_replays_to_the_same_code(first, tmp_path):
    text, file = softmax(256, 1000), tmp_path / "steps.sched"
    file.write_text(first)
    lower = "lower", "-", "--target", "avx512", "-s", str(file)
    expected = command(*lower, "-O2", stdin=text)
    file.write_text(command(*lower, "-O2", "--emit-schedule", stdin=text))
    assert command(*lower, "-O1", stdin=text) == command(*lower, "-O2", stdin=text) == expected


def test_every_kernel_of_a_module_is_scheduled():
    text = TWO_NESTS + "\n" + TWO_NESTS.replace("def main", "def other")
    module, steps = auto(text, Hardware())
    assert str(module) == str(tirc.parse(command("opt", "-", "-p", "auto-schedule", stdin=text)))
    assert str(tirc.lower(text, schedule=steps)) == str(tirc.lower(text, opt=2))
    assert all("T.parallel" in str(func) for func in module.functions)


def test_an_access_out_of_bounds_is_refused_even_if_nothing_needs_it():
    text = program((8, 8), stage("a", (8, 8), "x[i + 1, j]"), stage("y", (4, 8), "a[i, j]"))
    with pytest.raises(tirc.TircError, match="out of bounds"):
        tirc.lower(text, opt=2)


def test_a_math_function_is_not_inlined_into_short_rows():
    def biased(columns):
        shape = 64, columns
        return program(shape, stage("a", shape, "T.sin(x[i, j])"), stage("y", shape, "a[i, j] + x[0, j]"))

    assert "compute_inline" in auto(biased(64), Hardware())[1]
    assert "compute_inline" not in auto(biased(3), Hardware())[1]


@pytest.mark.parametrize(("side", "is_inlined"), [(3, True), (5, False)])
def test_a_large_window_over_channels_gets_a_padded_copy(side, is_inlined):
    pad, image = side // 2, {"y": 12, "x": 12, "c": 16}
    wide = {**image, "y": 12 + 2 * pad, "x": 12 + 2 * pad}
    inside = " and ".join(f"{pad} <= {axis} and {axis} < {12 + pad}" for axis in "yx")
    copy = f"T.if_then_else({inside}, a[y - {pad}, x - {pad}, c], T.float32(0))"
    text = function(
        {name: (list(image.values()), "float32") for name in "ab"},
        {"t": (list(wide.values()), "float32")},
        block("pad", wide, {}, "t[y, x, c]", copy),
        block("sum", image, {"p": side, "q": side}, "b[y, x, c]", "b[y, x, c] + t[y + p, x + q, c]"),
    )
    assert ("compute_inline" in auto(text, Hardware())[1]) == is_inlined
    check(text)


def test_a_tile_of_sums_that_keep_their_order_has_a_vector_of_rows():
    text = softmax(1024, 1024).replace("float32", "float16").replace(", ))", ', ), "float16")')
    assert "[None, 16]" in auto(text, Hardware())[1]
