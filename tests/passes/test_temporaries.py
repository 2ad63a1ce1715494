"""place-buffers and shrink-buffers."""

from math import prod

import pytest

from tests.support import kernel, transform
from tirc.analysis.access import Accesses
from tirc.ir import Alloc
from tirc.passes.place_buffers import PlaceBuffers
from tirc.passes.shrink_buffers import ShrinkBuffers


def placed(shape, body, params="A: 8x16, B: 8x16", **inputs):
    """For each copy of the temporary S: the loops around it, and its number of elements."""
    text = kernel(params, f'S = T.alloc_buffer({shape}, "int32")\n{body}')
    func = transform(text, PlaceBuffers(), ShrinkBuffers(), **inputs).entry()
    return [
        ("".join(loop.var.name for loop in site.loops), prod(extent.value for extent in buffer.shape))
        for buffer, site in Accesses(func).declarations.items()
        if isinstance(site.stmt, Alloc)
    ]


ROWS = """\
for i in T.parallel(8):
    for j in range(16):
        S[{0}, j] = A[i, j]
    for j in range(16):
        B[i, j] = S[{0}, 15 - j]
"""


@pytest.mark.parametrize("row", ["i", "0", "i // 2"])
def test_a_row_that_each_iteration_fills_is_private(row):
    assert placed((8, 16), ROWS.format(row)) == [("i", 16)]


def test_scratch_of_two_nests_is_private_to_each():
    assert placed((8, 16), ROWS.format("0") * 2) == [("i", 16), ("i", 16)]


def test_a_halo_is_private_to_its_tile():
    body = """\
for i, o in T.grid(8, 4):
    for j in range(6):
        if 1 <= o * 4 + j and o * 4 + j < 17:
            S[i, o * 4 + j - 1] = A[i, o * 4 + j - 1]
    for j in range(4):
        B[i, o * 4 + j] = T.if_then_else(0 < o * 4 + j, S[i, o * 4 + j - 1], 0) + S[i, o * 4 + j]
"""
    assert placed((8, 16), body) == [("io", 6)]


def test_a_fused_tile_is_private():
    body = """\
for o in range(4):
    for f in range(32):
        S[f // 16, f % 16] = A[o * 2 + f // 16, f % 16]
    for i, j in T.grid(2, 16):
        B[o * 2 + i, j] = S[1 - i, j]
"""
    assert placed((8, 16), body) == [("o", 32)]


@pytest.mark.parametrize(
    "body",
    [
        "for i, j in T.grid(8, 16):\n    S[i, j] = A[i, j]\n    B[i, j] = S[T.max(i - 1, 0), 0]",
        "for i in range(8):\n    if i == 0:\n        S[7, 15] = 1\n    S[0, 0] = 2\n    B[i, 0] = S[7, 15]",
        "for i in range(8):\n    if i == 0 or A[i, 0] > 0:\n        S[7, 15] = i\n    S[0, 0] = 2\n    B[i, 0] = S[7, 15]",
        "for i in range(8):\n    for j in range(2 - i):\n        S[7, 15] = i\n    S[0, 0] = 2\n    B[i, 0] = S[7, 15]",
        "for i in range(8):\n    for j in range(16):\n        if i == 0 or j % 2 == 0:\n            S[j // 2, j] = i\n    B[i, 0] = S[0, 1]",
    ],
)
def test_a_value_that_passes_between_iterations_keeps_its_buffer_outside(body):
    assert [loops for loops, _ in placed((8, 16), body)] == [""]


def test_a_buffer_stays_outside_the_loop_that_accumulates_into_it():
    body = """\
for i, k in T.grid(8, 16):
    with T.sblock("sum"):
        vi, vk = T.axis.remap("SR", [i, k])
        T.reads(A[vi, vk])
        T.writes(S[vi], B[vi, vk])
        with T.init():
            S[vi] = 0
        S[vi] += A[vi, vk]
        B[vi, vk] = S[vi]
"""
    assert placed((8,), body) == [("i", 1)]


def test_a_symbolic_buffer_shrinks_to_a_constant_tile():
    body = "for i in range(n):\n    S[i] = A[i]\n    B[i] = S[i] * 2"
    assert placed("(n,)", body, "A: n, B: n", sizes={"n": 5}) == [("i", 1)]


def test_a_view_moves_with_its_buffer():
    body = "V = S.view(16)\nfor i in T.parallel(8):\n    for j in range(16):\n        V[j] = A[i, j]\n    B[i, 0] = S[1, 7]"
    assert placed((2, 8), body) == [("i", 16)]


def test_a_buffer_whose_address_escapes_keeps_its_place_and_layout():
    body = 'for i in range(8):\n    S[i, 3] = A[i, 0]\n    B[i, 0] = T.call_extern("int32", "peek", T.address_of(S[i, 0]))'
    assert placed((8, 16), body, libs={"peek": lambda row: row[3]}) == [("", 128)]
