"""shrink-buffers on strided and flat footprints, and the three storage passes together."""

import itertools

import pytest

from tests.passes.footprints import LIBS, random_footprints, rewritten, sizes_of
from tests.support import assert_equal_arrays, interpret, kernel, run_native, transform
from tirc.errors import TircError
from tirc.passes.base import Context
from tirc.passes.check_bounds import CheckBounds
from tirc.passes.check_loops import CheckLoops
from tirc.passes.drop_dead_stores import DropDeadStores
from tirc.passes.fold_storage import FoldStorage
from tirc.passes.place_buffers import PlaceBuffers
from tirc.passes.shrink_buffers import ShrinkBuffers
from tirc.syntax import parse


def stencil_tile(threads, apart, taps, dilation):
    """A thread block whose producer fills the bounding box of what its threads read, as TVM has it."""
    halo = (taps - 1) * dilation
    box, size = (threads - 1) * apart + halo + 1, threads * apart
    body = f"""\
S = T.alloc_buffer(({size + halo}, {size + halo}), "int32", scope="shared")
for b in T.thread_binding(2, thread="blockIdx.x"):
    for ty in T.thread_binding({threads}, thread="threadIdx.y"):
        for tx in T.thread_binding({threads}, thread="threadIdx.x"):
            for y, x in T.grid({box}, {box}):
                with T.sblock("fetch"):
                    vy = T.axis.spatial({size + halo}, b + y)
                    vx = T.axis.spatial({size + halo}, x - 1 + b)
                    T.where(1 <= x + b)
                    T.reads(X[vy, vx])
                    T.writes(S[vy, vx])
                    S[vy, vx] = X[vy, vx]
            for p, q in T.grid({taps}, {taps}):
                if 1 <= tx * {apart} + q * {dilation} + b:
                    Y[b, ty, tx] += S[b + ty * {apart} + p * {dilation}, b + tx * {apart} + q * {dilation} - 1]
"""
    return kernel(f"X: {size + halo}x{size + halo}, Y: 2x{threads}x{threads}", body)


@pytest.mark.parametrize(
    ("threads", "apart", "taps", "dilation"), [(3, 7, 3, 1), (2, 11, 3, 4), (3, 4, 1, 1)]
)
def test_a_strided_tile_is_packed_and_still_checks(threads, apart, taps, dilation):
    module, remarks = rewritten(stencil_tile(threads, apart, taps, dilation))
    assert sizes_of(module) == {"S": (threads * taps) ** 2} and not remarks
    assert "%" not in str(module) and "//" not in str(module)
    context = Context()
    transform(str(module), CheckBounds(), PlaceBuffers(), CheckLoops(), context=context)
    assert not context.remarks


FILLED = 'S = T.alloc_buffer((600,), "int32")\nfor i in range(600):\n    S[i] = X[i]\n'


@pytest.mark.parametrize(
    ("reader", "elements"),
    [
        ("for i in range(8):\n    Y[i] = S[i * 64 + 5]", 8),
        ("for i in range(0, 80, 10):\n    Y[i // 10] = S[i + 3]", 8),
        ("for i in range(8):\n    Y[i] = S[599 - i * 9] + S[598 - i * 9]", 16),
        ("for i in range(8):\n    Y[i] = S[i] + S[i + 100] + S[i + 200]", 24),
        ("for i, y, x in T.grid(4, 3, 2):\n    Y[i] += S[i * 150 + y * 20 + x * 3 + 1]", 24),
        ("for i in range(600):\n    if 10 <= i and i < 18:\n        Y[i - 10] = S[i]", 8),
        ("for i in range(8):\n    Y[i] = S[X[i] % 8 * 4 + 100]", 8),
        ("for i in range(2):\n    Y[T.Ramp(i * 4, 1, 4)] = S[T.Ramp(i * 64, 2, 4)]", 8),
        ("V = S.view(20, 30)\nfor i, j in T.grid(2, 4):\n    Y[i * 4 + j] = V[i * 9, j + 7]", 8),
        ('for i in range(8):\n    Y[i] = T.call_extern("int32", "total", S.access_ptr("r", offset=i * 70, extent=3), 3)', 24),
    ],
)  # fmt: skip
def test_a_temporary_holds_just_what_is_read(reader, elements):
    assert sizes_of(rewritten(kernel("X: 600, Y: 8", FILLED + reader))[0]) == {"S": elements}


def test_a_fused_fetch_is_guarded_and_packed():
    body = """\
S = T.alloc_buffer((20, 20), "int32", scope="shared")
for t in T.thread_binding(2, thread="threadIdx.x"):
    for o in range(200):
        for u in T.thread_binding(2, thread="threadIdx.x"):
            S[(o * 2 + u) // 20, (o * 2 + u) % 20] = X[o * 2 + u]
    for i, y, x in T.grid(3, 2, 2):
        Y[t, i] += S[t * 9 + y, i * 7 + x]
"""
    module, remarks = rewritten(kernel("X: 400, Y: 2x3", body))
    assert sizes_of(module) == {"S": 24} and not remarks
    assert CheckLoops()(module, context := Context()) is module and not context.remarks


REFILLED = """\
S = T.alloc_buffer((4, 12), "int32", scope="shared")
for t in T.thread_binding(4, thread="threadIdx.x"):
    for k in range(4):
        for o in range(4):
            for u in T.thread_binding(4, thread="threadIdx.x"):
                if o * 4 + u < 12:
                    S[(o * 4 + u) // 3, k * 3 + (o * 4 + u) % 3] = X[(o * 4 + u) // 3, k * 3 + (o * 4 + u) % 3]
        for j in range(3):
            Y[t] += S[3 - t, {}]
"""


@pytest.mark.parametrize(("column", "elements"), [("k * 3 + j", 12), ("T.max(k * 3 + j - 1, 0)", 48)])
def test_a_shared_tile_that_each_step_refills_holds_one_step(column, elements):
    assert sizes_of(rewritten(kernel("X: 4x12, Y: 4", REFILLED.format(column)))[0]) == {"S": elements}


def test_a_flat_symbolic_tile_becomes_constant():
    body = """\
S = T.alloc_buffer((n * m,), "int32")
for p, q in T.grid((n + 3) // 4, (m + 3) // 4):
    for i, j in T.grid(5, 5):
        if p * 4 + i < n and q * 4 + j < m:
            S[(p * 4 + i) * m + q * 4 + j] = X[p * 4 + i, q * 4 + j]
    for i, j in T.grid(4, 4):
        if p * 4 + i + 1 < n and q * 4 + j + 1 < m:
            Y[p * 4 + i, q * 4 + j] = S[(p * 4 + i) * m + q * 4 + j] + S[(p * 4 + i + 1) * m + q * 4 + j + 1]
"""
    for n, m in ((9, 7), (3, 2)):
        module, remarks = rewritten(kernel("X: nxm, Y: nxm", body), sizes={"n": n, "m": m})
        assert sizes_of(module) == {"S": 25} and not remarks


def test_a_symbolic_stride_is_packed():
    body = 'S = T.alloc_buffer((n * 4,), "int32")\nfor i in range(n * 4):\n    S[i] = X[i // 4] + i\n'
    text = kernel("X: n, Y: n", body + "for i in range(n):\n    Y[i] = S[i * 4 + 1]")
    for n in (0, 5):
        assert sizes_of(rewritten(text, sizes={"n": n})[0]) == {"S": "n"}


def test_windows_keep_their_shape_as_the_gaps_between_them_close():
    body = """\
S = T.alloc_buffer((4, 32), "int32")
for i, j in T.grid(4, 32):
    S[i, j] = X[i, j]
for o in range(2):
    with T.sblock("call"):
        T.reads(S[o * 3, o * 16 : o * 16 + 4])
        T.writes(Y[o])
        W = T.match_buffer(S[o * 3, o * 16 : o * 16 + 4], (4,), "int32", offset_factor=1)
        Y[o] = T.call_extern("int32", "total", W.access_ptr("r"), 4) + W[3]
"""
    assert sizes_of(rewritten(kernel("X: 4x32, Y: 2", body))[0]) == {"S": 16}


@pytest.mark.parametrize(
    ("reader", "reason"),
    [
        ('Y[0] = T.call_extern("int32", "total", T.address_of(S[8]), 4)', "a call is given its address"),
        ('Y[0] = T.call_extern("int32", "total", S.data, 4)', "a call is given its address"),
        ('V = T.decl_buffer((8,), "int8", data=S.data)\nY[0] = V[5]', "a view reads it as another type"),
        ("Y[0] = S[X[0] % 600]", "it is not known which elements this uses"),
    ],
)
def test_a_remark_says_why_a_buffer_keeps_its_size(reader, reason):
    module, remarks = rewritten(kernel("X: 600, Y: 8", FILLED + reader))
    assert sizes_of(module) == {"S": 600}
    assert [it for it in remarks if it.startswith(f"S keeps its size: {reason}")]


def valid(seeds):
    for seed in seeds:
        text, sizes = random_footprints(seed)
        inputs = {"sizes": sizes, "libs": LIBS}
        try:
            yield text, inputs, interpret(text, **inputs)
        except TircError:  # it reads what it has not written
            continue


def test_random_programs_keep_their_results_and_their_claims():
    changed = dict.fromkeys([DropDeadStores(), ShrinkBuffers(), FoldStorage()], 0)
    for (text, inputs, _), is_placed in zip(valid(range(60)), itertools.cycle([True, False])):
        module = CheckBounds()(parse(text))
        module = CheckLoops()(PlaceBuffers()(module) if is_placed else module)
        for step in changed:
            before, module = module, transform(module, step, **inputs)
            changed[step] += module is not before
            assert step(module) is module, text
        assert CheckLoops()(module) is module, text
    assert min(changed.values()) > 20


def test_random_programs_keep_their_results_as_native_code():
    for text, inputs, expected in valid(range(100, 110)):
        assert_equal_arrays(expected, run_native(text, **inputs), message=text)


@pytest.mark.parametrize(
    "length", ["T.if_then_else(n % 3 < 2, n // 3, n // 3 + 1)", "T.truncdiv(n - 3, 2)", "(n // 2 | 3)"]
)
def test_an_irregular_length_is_not_replaced_by_the_bound_of_its_type(length):
    """A pooling with `ceil_mode` has such a length."""
    body = f"""\
P = T.alloc_buffer((8, {length} + 2), "int32")
for i, j in T.grid(8, {length} + 2):
    P[i, j] = X[i] * j
for i, j in T.grid(8, {length} // 2):
    Y[j] += P[7 - i, j]
"""
    text = kernel("X: 8, Y: n", body)
    assert_equal_arrays(interpret(text, sizes={"n": 20}), run_native(text, sizes={"n": 20}))
