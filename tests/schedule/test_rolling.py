"""rolling_buffer."""

import random

import pytest

import tirc
from tests.schedule.nests import find, nest, program, summed
from tests.schedule.support import refusal, scheduled
from tests.support import assert_same_meaning
from tirc.errors import TircError


def chain():
    return program(
        "X:16 Y:12 s:16 t:14",
        nest("scale", "i:16", "s[vi] = X[vi] * 3"),
        nest("first", "i:14 k:3", *summed("t[vi]", "s[vi + vk]")),
        nest("second", "i:12 k:3", *summed("Y[vi]", "t[vi + vk]")),
    )


def placed(factor=2):
    return f'o, i = sch.split(sch.get_loops("second")[0], [None, {factor}])\nsch.compute_at("first", o)\nsch.compute_at("scale", o)\n'


def roll(*blocks):
    return "".join(f'sch.rolling_buffer("{block}", 0)\n' for block in blocks)


@pytest.mark.parametrize("blocks", [("scale", "first"), ("first", "scale")])
@pytest.mark.parametrize("factor", [1, 2, 5])
def test_chain(blocks, factor):
    after = scheduled(chain(), placed(factor) + roll(*blocks))
    printed = str(after)
    assert f"s = T.sblock_alloc_buffer(({factor + 4},)" in printed
    assert f"t = T.sblock_alloc_buffer(({factor + 2},)" in printed
    assert_same_meaning(chain(), tirc.lower(after))


def test_two_dimensions():
    text = program(
        "A:12,12 C:8,8 b:10,10",
        nest("B", "i:10 j:10 k:3 l:3", *summed("b[vi, vj]", "A[vi + vk, vj + vl]")),
        nest("C", "i:8 j:8 k:3 l:3", *summed("C[vi, vj]", "b[vi + vk, vj + vl]")),
    )
    steps = """
i, j, k, l = sch.get_loops("C")
i0, i1 = sch.split(i, [2, 4])
j0, j1 = sch.split(j, [2, 4])
sch.reorder(i0, j0, i1, j1)
sch.compute_at("B", j0)
"""
    after = scheduled(text, steps + roll("B"))
    assert "T.sblock_alloc_buffer((6, 10)" in str(after)
    assert repr(find(after, "B").stmt.where) == "(i_0 == 0 or 2 <= ax0) and (j_0 == 0 or 2 <= ax1)"


def test_symbolic_size():
    text = program("A:n B:n t:n", nest("p", "i:n", "t[vi] = A[vi] * 2"), nest("c", "i:n", "B[vi] = t[vi] + T.if_then_else(vi >= 2, t[vi - 2], 0)"))  # fmt: skip
    steps = 'o, i = sch.split(sch.get_loops("c")[0], [None, 4])\nsch.compute_at("p", o)\n' + roll("p")
    assert "T.sblock_alloc_buffer((T.int64(6),)" in str(scheduled(text, steps, sizes={"n": 11}))


@pytest.mark.parametrize(
    ("text", "steps", "words"),
    [
        (chain(), roll("scale"), "share no loop"),
        (chain(), placed() + roll("second"), "not a temporary"),
        (chain(), placed() + "sch.parallel(o)\n" + roll("first"), "does not run in order"),
        (chain().replace("t[vi + vk]", "t[vi]"), placed() + roll("first"), "do not overlap"),
    ],
)
def test_refusals(text, steps, words):
    assert words in refusal(text, steps)


def tiles(store, after=()):
    """Tiles of 4 that start 2 apart, as written by hand."""
    producer = [it.replace("(4, i)", "(12, j * 2 + i)") for it in nest("p", "i:4", *store)]
    body = [*producer, "B[j] = t[j * 2] + t[j * 2 + 3]", *after]
    return program("A:12 B:5 t:12", ["for j in range(5):", *(f"    {it}" for it in body)])


def test_values_must_be_the_same_in_each_tile():
    assert "% 4" in str(scheduled(tiles(["t[vi] = A[vi]"]), roll("p")))
    assert "A changes during loop j" in refusal(tiles(["t[vi] = A[vi]"], ["A[j * 2 + 2] = 0"]), roll("p"))
    assert "j is declared here" in refusal(tiles(["t[vi] = A[vi] + j"]), roll("p"))
    assert "held before" in refusal(tiles(["t[vi] = T.max(t[vi], A[vi])"]), roll("p"))


@pytest.mark.parametrize("seed", range(25))
def test_random_windows(seed):
    rng = random.Random(seed)
    stride, width, flip = rng.randint(1, 2), rng.randint(3, 5), rng.choice(["", "31 - "])
    text = program(
        "A:40,12 B:9,8 s:36,12 t:32,10",
        nest("s", "i:36 j:12", "s[vi, vj] = A[vi, vj] - A[vi + 4, vj]"),
        nest("t", "i:32 j:10", f"t[vi, vj] = s[vi, vj] * 3 + s[vi + 1, vj + {rng.randint(0, 2)}] + s[vi + 2, vj]"),
        nest("c", f"i:9 j:8 k:{width} l:{rng.randint(1, 3)}", *summed("B[vi, vj]", f"t[{flip}(vi * {stride} + vk), vj + vl]")),
    )  # fmt: skip
    steps = f"""
i, j, k, l = sch.get_loops("c")
i0, i1 = sch.split(i, [None, {rng.randint(1, 4)}])
j0, j1 = sch.split(j, [None, {rng.randint(2, 5)}])
sch.reorder({rng.choice(["i0, j0", "j0, i0"])}, i1, j1)
sch.compute_at("t", {(loop := rng.choice(["i0", "j0"]))})
sch.compute_at("s", {loop})
"""
    accepted = 0
    for blocks in ("t", "s", "st", "ts"):
        try:
            scheduled(text, steps + roll(*blocks))
            accepted += 1
        except TircError as error:
            assert "cannot roll" in str(error)
    assert accepted or "j0, i0" in steps
