"""Register tiling, packing, transposing and row splitting keep a program's results."""

import random

import numpy as np
import pytest

import tirc
from tests.backend.native import compile_native
from tests.support import kernel
from tirc.backend.interpreter import Interpreter
from tirc.backend.llvm import Target, machine
from tirc.backend.llvm.prepare import prepare
from tirc.backend.llvm.program import generate
from tirc.backend.llvm.storages import Storages
from tirc.backend.llvm.unit import Options
from tirc.backend.numbers import numpy_dtype
from tirc.ir import Store, View
from tirc.ir.dtype import SCALARS
from tirc.ir.walk import statements

HOST = Target.host()
TARGETS = [
    HOST,
    *(t for t in map(Target.named, ("avx2", "x86-64")) if HOST.is_x86 and t.features <= HOST.features),
]


def check(text, target=HOST, strict_float=False):
    """Small integers keep float sums exact in any order. Under `strict_float` any values must agree."""
    module, rng = tirc.lower(text), np.random.default_rng(0)
    arrays = []
    for buffer in module.entry().buffers:
        shape = [extent.value for extent in buffer.shape]
        values = rng.normal(size=shape) * 3 if strict_float else rng.integers(-128, 128, shape)
        arrays.append(
            values.astype("int8" if buffer.dtype.is_int else "float64").astype(numpy_dtype(buffer.dtype))
        )
    expected = [array.copy() for array in arrays]
    Interpreter(tirc.parse(text))(*expected)
    compile_native(module, target=target, threads=2, strict_float=strict_float)(*arrays)
    for actual, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, text)


def random_nest(rng):
    """Loops in any order around one update, whose operands walk any of them in any layout."""
    extents = {name: rng.choice([1, 2, 3, 4, 5, 8, 16, 19, 33]) for name in "ijkl"[: rng.randint(2, 4)]}
    while np.prod(list(extents.values())) > 3000:
        extents[max(extents, key=extents.get)] //= 2
    names = list(extents)
    spatial = rng.sample(names, rng.randint(0, len(names)))
    result, *operands = rng.choice(
        [["float32"] * 3] * 3
        + [["float64"] * 3, ["int32", "uint8", "int8"], ["int32", "int16", "int8"], ["int64"] * 3]
    )

    def access(buffer, axes, dtype, loose):
        index, size = "0", 1
        for name in axes:
            step = size * (rng.choice([1, 1, 1, 2]) if loose else 1)
            walk = name if rng.random() < 0.9 else f"({extents[name] - 1} - {name})"
            index, size = f"{index} + {walk} * {step}", size + step * (extents[name] - 1)
        return f'{buffer}: T.Buffer(({size},), "{dtype}")', f"{buffer}[{index}]"

    (out, place) = access("C", spatial, result, rng.random() < 0.2)
    params, reads = zip(
        *(
            access(b, rng.sample(names, rng.randint(1, len(names))), d, True)
            for b, d in zip("AB", operands, strict=True)
        ),
        strict=True,
    )
    a, b = (f'T.Cast("{result}", {read})' for read in reads)
    guarded = f"T.if_then_else({rng.choice(names)} > 1, {a}, {b})"
    forms = [f"{place} + {a} * {b}"] * 4 + [
        f"T.max({a} - {b}, {place})",
        f"{place} + {guarded}",
        f"{a} - {place}",
    ]
    order = rng.sample(names, len(names))
    initialises = rng.random() < 0.4
    if initialises:
        order.sort(key=lambda name: name not in spatial)
    lines = ["@T.prim_func", f"def main({', '.join(params)}, {out}):"]
    for depth, name in enumerate(order, 1):
        if initialises and depth == len(spatial) + 1:
            lines.append("    " * depth + f"{place} = 3")
        licence = ', annotations={"tirc.reduce": 1}' if name not in spatial and rng.random() < 0.9 else ""
        kind = "vectorized" if name == order[-1] and name in spatial and rng.random() < 0.5 else "serial"
        lines.append("    " * depth + f"for {name} in T.{kind}({extents[name]}{licence}):")
    return "\n".join([*lines, "    " * (len(order) + 1) + f"{place} = {rng.choice(forms)}\n"])


@pytest.mark.parametrize("seed", range(36))
def test_random_nests(seed):
    strict_float = seed % 4 == 0
    check(random_nest(random.Random(seed)), TARGETS[seed % len(TARGETS)], strict_float)


DENSE = """
@T.prim_func
def main(A: T.Buffer((5, 150), "{a}"), B: T.Buffer((18, 150), "{b}"), C: T.Buffer((5, 18), "{c}")):
    for i, j, k in T.grid(5, 18, 150):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0
            C[vi, vj] = C[vi, vj] + T.Cast("{c}", A[vi, vk]) * T.Cast("{c}", B[vj, vk])
"""


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize(("a", "b"), [("int8", "uint8"), ("uint8", "uint8")])
def test_products_of_bytes(target, a, b):
    check(DENSE.format(a=a, b=b, c="int32"), target)


def test_a_strict_reduction_is_packed_but_keeps_its_order():
    check(DENSE.format(a="float32", b="float32", c="float32"), strict_float=True)


@pytest.mark.parametrize(
    ("dtype", "rows", "columns"), [("float32", 130, 21), ("uint8", 17, 40), ("float64", 9, 4)]
)
def test_transposes(dtype, rows, columns):
    check(f"""
@T.prim_func
def main(A: T.Buffer(({columns}, {rows}), "{dtype}"), B: T.Buffer(({rows}, {columns}), "{dtype}")):
    for i in T.parallel({rows}):
        for j in range({columns}):
            B[i, j] = B[i, j] + A[j, i]
""")


FUSED = """
@T.prim_func
def main(A: T.Buffer((2, 5, {width}), "float32"), B: T.Buffer((2, 7, {width} + 2), "float32")):
    for outer in range(T.ceildiv(14 * ({width} + 2), 16)):
        for inner in T.vectorized(16):
            with T.sblock("pad"):
                c = T.axis.spatial(2, (outer * 16 + inner) // (7 * ({width} + 2)))
                y = T.axis.spatial(7, (outer * 16 + inner) % (7 * ({width} + 2)) // ({width} + 2))
                x = T.axis.spatial({width} + 2, (outer * 16 + inner) % ({width} + 2))
                T.where(outer * 16 + inner < 14 * ({width} + 2))
                B[c, y, x] = T.if_then_else(1 <= y and y < 6 and 1 <= x and x <= {width}, A[c, y - 1, x - 1], T.float32(x))
"""


@pytest.mark.parametrize("width", [1, 5, 29])
def test_vectors_of_fused_loops(width):
    for target in TARGETS:
        check(FUSED.format(width=width), target)


def test_a_recurrence_over_other_elements_stays_in_order():
    check("""
@T.prim_func
def main(A: T.Buffer((66,), "int32")):
    B = T.decl_buffer((64,), "int32", data=A.data, elem_offset=1)
    for k, i in T.grid(3, 64):
        B[i] = B[i] + A[i]
""")


CONVOLUTION = """
@T.prim_func
def main(X: T.Buffer((16, 4, 14), "float32"), W: T.Buffer((16, 16, 3), "float32"), Y: T.Buffer((16, 2, 14), "float32")):
    for c in T.serial(16, annotations={"tirc.reduce": 1}):
        for f, y, o in T.grid(16, 2, 2):
            for r in T.serial(3, annotations={"tirc.reduce": 1}):
                for x in T.vectorized(7):
                    Y[f, y, o * 7 + x] += X[c, y + r, o * 7 + x] * W[f, c, r]
"""


def test_a_convolution_whose_inner_loops_look_like_a_stencil():
    check(CONVOLUTION)


@pytest.mark.parametrize(
    ("text", "name", "wanted", "unwanted"),
    [
        (DENSE.format(a="uint8", b="int8", c="int32"), "cascadelake", "vpdpbusd", "gather"),
        (DENSE.format(a="float32", b="float32", c="float32"), "avx2", "vfmadd231ps", "zmm"),
        (FUSED.format(width=29), "avx512", "zmm", "gather"),
        (CONVOLUTION, "avx512", "zmm", "gather"),
    ],
    ids=["bytes", "floats", "fused", "convolution"],
)
def test_the_target_decides_the_instructions(text, name, wanted, unwanted):
    target = Target.named(name)
    program = generate(tirc.lower(text), None, Options(target))
    assembly = machine.assembly(str(program.unit.module), target, 2)
    assert wanted in assembly
    assert unwanted not in assembly


ARENA = """
@T.prim_func
def main(X: T.Buffer((64,), "float32"), Y: T.Buffer((64,), "float32")):
    arena = T.alloc_buffer((512,), "uint8")
    A = T.decl_buffer((64,), "float32", data=arena.data)
    B = T.decl_buffer((64,), "float32", data=arena.data, elem_offset={})
    for i in range(64):
        B[i] = X[i]
        A[i] = X[63 - i]
    for k, i in T.grid(4, 64):
        B[i] = B[i] + A[i]
    for i in range(64):
        Y[i] = A[i] - B[i]
"""


@pytest.mark.parametrize("offset", [0, 1, 63, 64])
def test_views_in_an_arena_are_told_apart_only_if_they_are(offset):
    check(ARENA.format(offset))
    func = tirc.parse(ARENA.format(offset)).entry()
    views = [stmt.buffer for stmt in func.body if isinstance(stmt, View)]
    assert Storages(func, (0, 1)).overlap(*views) == (offset < 64)


@pytest.mark.parametrize(("kind", "rows"), [("parallel", 131), ("serial", 7)])
def test_rows_of_a_stencil_share_their_terms(kind, rows):
    terms = " + ".join(f"A[i + {y}, j + {x}] * A[i + {y}, j + {x}]" for y in range(3) for x in range(2))
    text = f"""
@T.prim_func
def main(A: T.Buffer(({rows + 2}, 20), "float32"), B: T.Buffer(({rows}, 19), "float32")):
    for i in T.{kind}({rows}):
        for j in range(19):
            B[i, j] = {terms} - B[i, j] * T.float32(i)
"""
    check(text, strict_float=True)


def vector_stores(text, strict_float=False):
    """For each store that the back end makes of `text`, whether it is of a vector."""
    func, options = tirc.lower(text).entry(), Options(HOST, strict_float=strict_float)
    body = prepare(func, tuple(range(len(func.buffers))), options).body
    return [it.value.dtype.lanes > 1 for it in statements(body) if isinstance(it, Store)]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_maximum_needs_no_licence_for_vectors(dtype):
    text = kernel(f"A: 203 {dtype}, B: 1 {dtype}", "for k in range(203):\n    B[0] = T.max(B[0], A[k])")
    assert any(vector_stores(text, strict_float=True))
    call = tirc.compile(text, strict_float=True)
    for special in 0.0, 3.0, np.nan:
        a, b = np.full(203, -0.0, numpy_dtype(SCALARS[dtype])), np.full(1, -1, numpy_dtype(SCALARS[dtype]))
        a[77] = special
        call(a, b)
        assert str(float(b[0])) == str(special)


@pytest.mark.parametrize("store", ["B[i, j] = A[j, 36 - i]", "B[i, 20 - j] = A[j, i]"])
def test_a_quarter_turn_is_a_transpose(store):
    text = kernel("A: 21x37, B: 37x21", f"for i, j in T.grid(37, 21):\n    {store}")
    assert all(vector_stores(text))
    check(text)


def test_a_last_tile_of_one_row_keeps_its_vectors():
    text = kernel(
        "A: 17x9, B: 9x16, C: 17x16",
        """
        for t in T.parallel(5):
            for j, i in T.grid(16, 4):
                if t * 4 + i < 17:
                    C[t * 4 + i, j] = 0
                    for k in range(9):
                        C[t * 4 + i, j] += A[t * 4 + i, k] * B[k, j]
        """,
    )
    assert all(vector_stores(text))
    check(text)


def test_a_nest_that_reads_the_bits_of_floats_gets_vectors():
    bits = 'T.reinterpret("int32", A[i, j]) >> 1'
    body = f'for i, j in T.grid(3, 37):\n    B[i, j] = T.reinterpret("float32", {bits})'
    text = kernel("A: 3x37 float32, B: 3x37 float32", body)
    assert any(vector_stores(text))
    check(text)


def test_a_branch_uses_what_its_condition_has_computed():
    body = "for i in range(64):\n    B[i] = T.Select(T.sqrt(A[i]) > 2, T.sqrt(A[i]), A[i])"
    text = kernel("A: 64 float32, B: 64 float32", body)
    code = str(generate(tirc.lower(text), None, Options(HOST)).unit.module)
    assert "masked.load" not in code
    check(text)
