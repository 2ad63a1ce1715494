"""fold-storage."""

import pytest

from tests.passes.footprints import rewritten, sizes_of
from tests.support import assert_equal_arrays, interpret, kernel, run_native
from tirc.passes.base import Context
from tirc.passes.check_loops import CheckLoops
from tirc.passes.fold_storage import FoldStorage
from tirc.syntax import parse


def program(shape, body, params="X: 18x18, Y: 18x18"):
    return kernel(params, f'S = T.alloc_buffer({shape}, "int32")\n{body}')


def slots(shape, body, *params, **inputs):
    module, _ = rewritten(program(shape, body, *params), **inputs)
    assert FoldStorage()(module) is module
    assert CheckLoops()(module) is module
    return sizes_of(module)["S"]


def rows(at, *, kind="range", after=""):
    """Three rows at a time, after a prologue. `at` spells an element."""
    return f"""\
for r, c in T.grid(2, 4):
    {at("r", "c")} = X[r, c]
for r in range(16):
    for c in {kind}(4):
        {at("r + 2", "c")} = X[r + 2, c]
    for c in {kind}(4):
        Y[r, c] = {at("r", "c")} + {at("r + 2", "3 - c")}
{after}"""


@pytest.mark.parametrize("kind", ["range", "T.vectorized", "T.parallel"])
@pytest.mark.parametrize(
    ("shape", "at"),
    [
        ((18, 4), "S[{0}, {1}]"),
        ((4, 18), "S[{1}, {0}]"),
        ((18, 4), "S[17 - ({0}), {1}]"),
        ((72,), "S[({0}) * 4 + {1}]"),
        ((72,), "S[({1}) * 18 + {0}]"),
        ((2, 18, 2), "S[({1}) // 2, {0}, ({1}) % 2]"),
    ],
)
def test_three_rows_are_kept_however_they_are_laid_out(shape, at, kind):
    assert slots(shape, rows(at.format, kind=kind)) == 12


@pytest.mark.parametrize(("row", "kept"), [(17, 3), (15, 3), (13, 5), (0, 18)])
def test_a_reader_after_the_loop_keeps_its_row(row, kept):
    assert slots((18, 4), rows("S[{}, {}]".format, after=f"Y[17, 0] = S[{row}, 1]")) == kept * 4


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        # A statement reads before it writes, so the new element takes the oldest one's slot.
        ("S[0] = 0\nS[1] = 1\nfor r in range(16):\n    S[r + 2] = S[r] + S[r + 1]\n    Y[r, 0] = S[r + 2]", 2),
        ("S[17] = 0\nfor r in range(16, -1, -1):\n    S[r] = X[r, 0]\n    Y[r, 0] = S[r] + S[r + 1]", 2),
        ("S[0] = 0\nfor r in range(8):\n    S[r * 2 + 1] = X[r, 0]\n    S[r * 2 + 2] = X[r, 1]\n    Y[r, 0] = S[r * 2] + S[r * 2 + 1] + S[r * 2 + 2]", 3),
        ("S[0] = 0\nS[1] = 0\nfor r in range(16):\n    S[r + 2] = 0\n    for k in range(3):\n        S[r + k] += X[r, k]\n    Y[r, 0] = S[r]", 3),
        ("for r in range(18):\n    S[r] = X[r, 0]\n    if r >= 3:\n        Y[r, 0] = S[r - X[r, 1] % 4]", 4),
        ("for r in range(18):\n    S[r] = X[r, 0]\n    Y[r, 0] = S[r // 2] + S[r]", 10),
        ("for r in range(18):\n    S[r % 5] = X[r, 0]\n    if r >= 1:\n        Y[r, 0] = S[(r - 1) % 5] + S[r % 5]", 5),
    ],
)  # fmt: skip
def test_a_ring_has_the_least_size(body, expected):
    assert slots((18,), body) == expected


def test_a_while_loop_may_come_back_for_anything():
    body = """\
for r in range(18):
    S[r] = 0
while Y[17, 17] != 2:
    Y[17, 17] = 2 if Y[17, 17] == 1 else 1
    for r in range(1, 18):
        S[r] += X[r, 0] + S[r - 1]
        Y[r, 0] = S[r]
"""
    assert slots((18,), body) == 18


def test_two_sliding_dimensions_keep_part_of_the_oldest_row():
    body = """\
for i, j in T.grid(18, 18):
    S[i, j] = X[i, j]
    if i >= 2 and j >= 2:
        Y[i, j] = S[i - 2, j - 2] + S[i, j]
"""
    assert slots((18, 18), body) == 2 * 18 + 3


def test_each_stage_of_a_chain_gets_its_own_ring():
    body = """\
U = T.alloc_buffer((16,), "int32")
for r in range(18):
    S[r] = X[r, 0]
    if r >= 2:
        U[r - 2] = S[r - 2] + S[r]
    if r >= 3:
        Y[r, 0] = U[r - 3] + U[r - 2]
"""
    assert sizes_of(rewritten(program((18,), body))[0]) == {"S": 3, "U": 2}


def test_a_symbolic_image_keeps_three_flat_rows():
    body = """\
for r in range(n):
    for c in range(m):
        S[r * m + c] = X[r, c]
    if r >= 2:
        for c in range(m):
            Y[r, c] = S[(r - 2) * m + c] + S[r * m + c]
"""
    assert slots("(n * m,)", body, "X: nxm, Y: nxm", sizes={"n": 7, "m": 3}) == "m * T.int64(3)"


CALLED = """\
for r in range(18):
    for c in range(4):
        S[r, c] = X[r, c]
    if r >= 2:
        Y[r, 0] = T.call_extern("int32", "total", S.access_ptr("r", offset=(r - 2) * 4, extent={0}), {0}) + S[r, 0]
"""


def test_a_row_handed_to_a_call_is_in_the_ring():
    assert slots((18, 4), CALLED.format(4)) == 12


def test_a_range_handed_to_a_call_does_not_wrap():
    module, remarks = rewritten(program((18, 4), CALLED.format(12)))
    assert sizes_of(module) == {"S": 72}
    assert remarks == ["S does not become a ring: a window or a pointer's range would wrap around its end"]


@pytest.mark.parametrize(("kind", "expected"), [("range", 1), ("T.parallel", 3)])
def test_iterations_that_run_at_once_keep_slots_of_their_own(kind, expected):
    body = f"""\
S[0] = 0
for r in range(1, 18):
    for t in {kind}(3):
        U[r, t] = X[r, t]
        Y[r, t] = U[r, t] + S[r - 1]
    S[r] = U[r, 2]
"""
    text = program((18,), 'U = T.alloc_buffer((18, 3), "int32")\n' + body)
    module = FoldStorage()(parse(text))
    assert_equal_arrays(interpret(text), run_native(module))
    assert CheckLoops()(module) is module
    assert sizes_of(module)["U"] == expected


HOT = """\
for y in range(256):
    S = T.alloc_buffer((512,), "float32", scope="{}")
    for x in range(512):
        S[x] = X[y, x]
        if x >= 2:
            Y[y, x] = S[x - 2] + S[x]
"""


@pytest.mark.parametrize(("scope", "expected"), [("global", 512), ("global.npu", 3)])
def test_a_hot_loop_stays_contiguous_unless_memory_is_scarce(scope, expected):
    context = Context()
    module = FoldStorage()(
        parse(kernel("X: 256x512 float32, Y: 256x512 float32", HOT.format(scope))), context
    )
    assert sizes_of(module) == {"S": expected}
    assert [("no longer be contiguous" in it.message) for it in context.remarks] == [True] * (expected > 3)
