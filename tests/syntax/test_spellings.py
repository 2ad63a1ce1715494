"""Each way to write a form gives its one canonical text, and that text reads back as itself."""

import pytest

from tests.support import kernel
from tests.syntax.samples import program
from tirc.errors import TircError
from tirc.ir.equal import equal
from tirc.ir.stmt import Alloc, Block, Init, Let
from tirc.syntax import parse

V, W = "A[T.Ramp(0, 1, 4)]", "B[T.Ramp(0, 1, 4)]"
MASK = "T.Ramp(x, 1, 4) < T.Broadcast(9, 4)"

VALUES = [
    ("1 + 2", "T.Add(1, 2)"),
    ("y * 0.0", "y * T.float32(0.0)"),
    ("x - -1", "x - -1"),
    ("x - (x - 1) * (x // (x * 2))", "x - (x - 1) * (x // (x * 2))"),
    ("((x + 1) + 2)", "x + 1 + 2"),
    ("x < 1 and (x < 2 and x < 3) or not (x < 4 or x < 5)", "x < 1 and (x < 2 and x < 3) or not (x < 4 or x < 5)"),
    ("(x < 1) == (x < 2)", "(x < 1) == (x < 2)"),
    ("0 <= x < 4", "0 <= x and x < 4"),
    ("not x", "not x != 0"),
    ("-x + +x", "x * -1 + x"),
    ("-y", "y * T.float32(-1.0)"),
    ("-T.uint8(1)", "T.Sub(T.uint8(0), T.uint8(1))"),
    ("1 / 4", "T.float32(1.0) / T.float32(4.0)"),
    ("2 ** 10 + 0x10 + 0b11 + 1_000", "T.Add(1024, 16) + 3 + 1000"),
    ("y ** 2", "T.pow(y, T.float32(2.0))"),
    ("-2147483648", "-2147483648"),
    ("2147483648", "T.int64(2147483648)"),
    ("1e300 > 0", 'T.FloatImm("float64", 1e+300) > T.float64(0.0)'),
    ("T.float16(65519) + T.float16(-65520)", 'T.float16(65504.0) + T.float16("-inf")'),
    ("3.4028235e38", "T.float32(340282346638528859811704183484516925440.0)"),
    ("0xFFFFFFFFFFFFFFFE", "~T.uint64(1)"),
    ("T.float64(1 / 3)", "T.float64(0.33333333333333331)"),
    ("T.float64(2) * 0.1", 'T.float64(2.0) * T.Cast("float64", T.float32(0.10000000000000001))'),
    ("T.float16(2) * 3", "T.float16(2.0) * T.float16(3.0)"),
    ("T.float16(2) * 0.5", 'T.Cast("float32", T.float16(2.0)) * T.float32(0.5)'),
    ("T.int8(1) + x", "1 + x"),
    ("T.uint32(1) + x", 'T.uint32(1) + T.Cast("uint32", x)'),
    ("T.float32(-0.0)", "T.float32(-0.0)"),
    ('T.float32("-inf") + float("inf") + T.float32("nan")', 'T.float32("-inf") + T.float32("inf") + T.float32("nan")'),
    ('T.infinity("float16")', 'T.float16("inf")'),
    ('T.max_value("float16")', "T.float16(65504.0)"),
    ('T.min_value(dtype="int8")', "T.int8(-128)"),
    ('T.const(3, "int16") + T.IntImm("int16", 4)', "T.Add(T.int16(3), T.int16(4))"),
    ('T.FloatImm("float64", 0.5)', "T.float64(0.5)"),
    ("T.boolean(1)", "T.bool(True)"),
    ("T.i64(x)", 'T.Cast("int64", x)'),
    ('T.Cast("int64", 3)', 'T.Cast("int64", 3)'),
    ('T.cast(x, "int32")', 'T.Cast("int32", x)'),
    ('A[0].astype("int8")', 'T.Cast("int8", A[0])'),
    ("T.Cast(A.dtype, x)", 'T.Cast("float32", x)'),
    ('T.reinterpret(y, dtype="uint32")', 'T.reinterpret("uint32", y)'),
    ("T.Mul(T.Add(x, 1), T.FloorDiv(x, 2))", "(x + 1) * (x // 2)"),
    ("T.indexmod(x, 2) + T.floormod(x, 3) + T.indexdiv(x, 4)", "x % 2 + x % 3 + x // 4"),
    ("T.truncdiv(x, 2) + T.Mod(x, 3) + T.ceildiv(x, 4)", "T.Div(x, 2) + T.truncmod(x, 3) + T.ceildiv(x, 4)"),
    ("y // y", "T.floor(y / y)"),
    ("T.truncmod(y, 2)", "T.fmod(y, T.float32(2.0))"),
    ("T.And(T.LT(x, 1), T.Not(T.EQ(x, 0)))", "x < 1 and not x == 0"),
    ("T.any(x < 1, x < 2, x < 3)", "x < 1 or x < 2 or x < 3"),
    ("max(x, 1, 2) + T.Min(x, 0)", "T.max(T.max(x, 1), 2) + T.min(x, 0)"),
    ("T.shift_left(T.bitwise_and(x, 3), 1, dtype='int32')", "(x & 3) << 1"),
    ("T.bitwise_xor(T.bitwise_not(x), T.shift_right(x, 1))", "~x ^ x >> 1"),
    ("T.popcount(x) + T.clz(T.int64(1))", "T.popcount(x) + T.clz(T.int64(1))"),
    ("T.abs(y) + abs(x)", 'T.fabs(y) + T.Cast("float32", T.max(x, 0 - x))'),
    ("T.power(y, y) + T.exp(x)", 'T.pow(y, y) + T.exp(T.Cast("float32", x))'),
    ("T.floor(x)", "x"),
    ("T.ldexp(y, x)", 'T.ldexp(y, T.Cast("float32", x))'),
    ("T.isinf(y) or T.isfinite(y)", 'T.fabs(y) == T.float32("inf") or T.fabs(y) < T.float32("inf")'),
    ("T.isnan(x)", "T.bool(False)"),
    ('T.call_intrin("float32", "tir.sqrt", y)', "T.sqrt(y)"),
    ("T.q_multiply_shift_per_axis(x, 5, 1, x, 31, x < 1, True)", "T.q_multiply_shift(x, 5, 31 + x, T.Select(x < 1, 1, 0))"),
    ("y if T.likely(x < 1) else 0", "T.if_then_else(x < 1, y, T.float32(0.0))"),
    ("T.Let(q * q, where={q: x + 1})", "(x + 1) * (x + 1)"),
    ("M.shape[0] * A.shape[-1] + A.elem_offset", "T.Mul(4, 16) + 0"),
    ("M[(x, 1)] + T.BufferLoad(M, [0, x])", "M[x, 1] + M[0, x]"),
    ("M[x, :]", "M[x, T.Ramp(0, 1, 4)]"),
    ("A[2 * x + 1:x * 2 + 9:2]", "A[T.Ramp(2 * x + 1, 2, 4)]"),
    ("A[7:3:-1]", "A[T.Ramp(7, -1, 4)]"),
    ("A[0:4] * 2", f"{V} * T.Broadcast(T.float32(2.0), 4)"),
    ("T.int8x4(1)", "T.Broadcast(T.int8(1), 4)"),
    ('A.vload([0], "float32x4")', V),
    (f'A.vload(0, "float32x4", predicate={MASK})', f'T.masked_load("float32x4", A, T.Ramp(0, 1, 4), {MASK})'),
    ('T.get_active_lane_mask("uint1x4", x, 9)', MASK),
    ('T.vectorhigh("float32x2", A[0:4])', f"T.Shuffle([{V}], [2, 3])"),
    ('T.vectorcombine("float32x8", A[0:4], A[0:4])[5]', f"T.Shuffle([T.Shuffle([{V}, {V}], [0, 1, 2, 3, 4, 5, 6, 7])], [5])"),
    ("T.clz(B[0:4])", f'T.call_intrin("int32x4", "prim.clz", {W})'),
    ('T.call_extern("f", A, "s", 1.5, dtype="int32")', 'T.call_extern("int32", "f", A.data, "s", T.float32(1.5))'),
    ('T.call_pure_extern(T.handle().ty, "f")', 'T.call_pure_extern("handle", "f")'),
    ("T.address_of(M[1, 0:4])", "T.address_of(M[1, 0])"),
    ('M.access_ptr("rw", offset=4)', 'T.tvm_access_ptr(T.type_annotation("float32"), M.data, 4, 12, 3)'),
    ('A.access_ptr("w", offset=x, extent=2)', 'T.tvm_access_ptr(T.type_annotation("float32"), A.data, x, 2, 2)'),
    ('T.tvm_access_ptr(T.type_annotation(dtype="int8"), A.data, 0, 4, 1, dtype="handle")', 'T.tvm_access_ptr(T.type_annotation("int8"), A.data, 0, 4, 1)'),
]  # fmt: skip


def cases(text):
    """Each is what is written, a line of dashes, and its canonical text. Without dashes it is both."""
    return [(case.split("---")[0], case.split("---")[-1]) for case in text.split("===")]


BODIES = cases(f"""
A[0] += 1; B[0] <<= 2
---
A[0] = A[0] + T.float32(1.0)
B[0] = B[0] << 2
===
A[0], A[1] = A[1], A[0]
---
value: T.let[T.float32] = A[1]
value_1: T.let[T.float32] = A[0]
A[0] = value
A[1] = value_1
===
m, n = M.shape
p = T.bind(m + n)
with T.LetStmt(p) as q:
    r: T.int64 = q
---
m: T.let[T.int32] = 4
n: T.let[T.int32] = 4
p: T.let[T.int32] = m + n
q: T.let[T.int32] = p
r: T.let[T.int64] = T.Cast("int64", q)
===
total = y
for i in range(4):
    total += A[i]
---
total: T.float32 = y
for i in range(4):
    total = total + A[i]
===
once: T.int32
once = 1
T.call_extern("void", "f", T.address_of(once))
===
out = 0
T.call_extern("void", "f", T.address_of(out))
---
out: T.int32
out = 0
T.call_extern("void", "f", T.address_of(out))
===
mask: T.let = {MASK}
pointer: T.let = A.data
A[x:x + 8:2] = T.Select(mask, {V}, {V})
A[T.Ramp(7, -1, 4)] = {V}
T.masked_store(A, {V}, T.Ramp(x, 1, 4), {MASK})
===
A.vstore([x], A[0:4], predicate={MASK})
T.buffer_store(M, 1, [0, x])
A[:2] = 0
---
T.masked_store(A, {V}, T.Ramp(x, 1, 4), {MASK})
M[0, x] = T.float32(1.0)
A[0:2] = T.Broadcast(T.float32(0.0), 2)
===
for i in T.serial(10, 0, step=-2):
    for j in T.parallel(0, T.int64(8), annotations={{"b": [1, 2.5, None], "a": {{"k": "v"}}}}): pass
---
for i in range(10, 0, -2):
    for j in T.parallel(T.int64(8), annotations={{"a": {{"k": "v"}}, "b": [1, 2.5, None]}}):
        T.evaluate(0)
===
for i, j in T.grid(*M.shape):
    for k in range(i):
        for i in T.thread_binding(0, 2, "threadIdx.x"):
            M[i, j] = 0
---
for i, j in T.grid(4, 4):
    for k in range(i):
        for i_1 in T.thread_binding(2, thread="threadIdx.x"):
            M[i_1, j] = T.float32(0.0)
===
i = T.int32()
with T.attr(i, "pragma_a", 1):
    T.attr(T.iter_var(i, None, "DataPar", ""), "pragma_b", "two")
    for i in range(4):
        A[i] = y
---
for i in T.serial(4, annotations={{"pragma_a": 1, "pragma_b": "two"}}):
    A[i] = y
===
t = T.env_thread("threadIdx.x")
with T.launch_thread(t, 4):
    A[t] = y
u = T.int32()
T.attr(T.iter_var(u, T.Range(0, 2), "ThreadIndex", "blockIdx.x"), "thread_extent", 2)
T.tvm_storage_sync("shared", T.bool(False), -1)
---
for t in T.thread_binding(4, thread="threadIdx.x"):
    A[t] = y
for u in T.thread_binding(2, thread="blockIdx.x"):
    T.tvm_storage_sync("shared")
===
with T.attr(A, "first", "text"):
    T.assume(x < 4)
T.attr({{"second": 1}})
T.evaluate(x)
===
with T.While(x < 1):
    with T.If(y < 0):
        with T.Then():
            break
        with T.Else():
            if x: continue
with T.Assert(x < 2, "a \\"b\\"\\n" 'é'):
    T.evaluate(T.ret(0))
---
while x < 1:
    if y < T.float32(0.0):
        T.break_loop()
    elif x != 0:
        T.continue_loop()
assert x < 2, ("RuntimeError", ["a \\"b\\"\\né"])
return 0
===
raw = T.allocate([4 * 4], "int32", "local")
same = T.buffer_decl([16], dtype="int32", data=raw)
square = T.Buffer((4, 4), "int32", data=raw)
narrow = T.decl_buffer((64,), "int8", data=same.data, elem_offset=x)
T.preflattened_buffer(A, [4, 4], data=A.data)
same[0] = square[1, 1] + narrow[0]
---
raw = T.alloc_local((16,), "int32")
square = raw.view(4, 4)
narrow = T.decl_buffer((64,), "int8", data=raw.data, elem_offset=x)
raw[0] = square[1, 1] + T.Cast("int32", narrow[0])
===
tile: T.int8[4, 2]
table = T.allocate_const([0.5, -1], "float64", [2])
---
tile = T.alloc_local((4, 2), "int8")
table = T.alloc_buffer((2,), "float64")
table[0] = T.float64(0.5)
table[1] = T.float64(-1.0)
===
for i in range(4):
    with tir.block("b"):
        half = i // 2
        vi = T.axis.S((1, 4), half)
        inner = T.alloc_buffer(4, scope="shared")
        s = T.int32()
        row = T.match_buffer(M[vi, :], [4], strides=[s], offset_factor=1)
        T.reads([row[0:4], inner[0]], A)
        T.where(vi < 3)
        T.call_extern("void", "f", row.access_ptr("r"))
        with T.init():
            inner[0] = 0
---
# with T.sblock("root"):
for i in range(4):
    with T.sblock("b"):
        vi = T.axis.spatial((1, 4), i // 2)
        T.where(i // 2 < 3)
        T.reads(M[vi, 0:4], A[0:16])
        half: T.let[T.int32] = i // 2
        inner = T.alloc_shared((4,))
        s = T.int32()
        row = T.match_buffer(M[vi, 0:4], (4,), strides=(s,), offset_factor=1)
        with T.init():
            inner[0] = T.float32(0.0)
        T.call_extern("void", "f", T.tvm_access_ptr(T.type_annotation("float32"), row.data, row.elem_offset, s * 4, 1))
===
with T.block():
    vi, vj = T.axis.S(4, x), T.axis.scan(T.int64(4), 0)
---
with T.sblock(""):
    vi = T.axis.spatial(4, x)
    vj = T.axis.scan(T.int64(4), T.int64(0))
    T.evaluate(0)
===
with T.block("root"):
    for i in range(4):
        kept = T.sblock_alloc_buffer((4,))
        with T.block("b"):
            kept[i] = y
---
# with T.sblock("root"):
kept = T.sblock_alloc_buffer((4,))
for i in range(4):
    with T.sblock("b"):
        kept[i] = y
===
T.block_attr({{"k": T.bool(True), "n": T.int64(2)}})
A[0] = y
---
with T.sblock("root"):
    T.sblock_attr({{"k": True, "n": T.int64(2)}})
    A[0] = y
""")

FILES = cases("""
from tvm.script import tir as K, ir
import tvm.script.tir as other
@ir.ir_module
class Net:
    @K.prim_func
    def main(a: other.handle, b: K.Ptr[K.int8], n: K.int32):
        m = K.var("int64")
        twice = m * 2
        A = K.match_buffer(a, [m, twice, n], "int8")
        B = K.decl_buffer((4,), "int8", data=b)
        cls = Net
        A[0, 0, 0] = cls.first(B, 1)
    @K.prim_func(private=True)
    def first(B: K.Buffer[4, "int8"], k: K.int64) -> K.int8:
        K.func_attr({"target": K.target("llvm")})
        return B[k]
---
m = TypeVar("m")
@I.ir_module
class Net:
    @T.prim_func(s_tir=True)
    def main(A: T.Buffer((m, "m * T.int64(2)", "n"), "int8"), B: T.Buffer((4,), "int8"), n: T.int32):
        twice: T.let[T.int64] = m * T.int64(2)
        A[0, 0, 0] = Net.first(B, T.int64(1))

    @T.prim_func(private=True, s_tir=True)
    def first(B: T.Buffer((4,), "int8"), k: T.int64) -> T.int8:
        T.func_attr({"target": T.target("llvm")})
        return B[k]
===
@T.prim_func
def f[n](A: T.Buffer((n, "k", "k + 1"), strides=("n", 2, 1))):
    return T.int64(1) + n
---
n = TypeVar("n")
@T.prim_func(s_tir=True)
def f(A: T.Buffer((n, "k", k + 1), "float32", strides=(n, 2, 1))) -> T.int64:
    k = T.int32()
    return T.int64(1) + n
===
@T.prim_func
def f(A: T.Buffer((n,), "int32", offset_factor=4), B: T.Buffer((2,), offset_factor=4)):
    n = T.int32(is_size_var=True)
    A[0] = A.elem_offset
---
@T.prim_func(s_tir=True)
def f(A: T.Buffer(("n",), "int32", offset_factor=4), B: T.Buffer((2,), "float32", offset_factor=4)):
    n = T.int32()
    A[0] = A.elem_offset
===
@T.prim_func(s_tir=True)
def f(A_handle: T.handle):
    n = T.int64()
    s = T.int32()
    o = T.int32()
    A = T.match_buffer(A_handle, (n,), "int32", strides=(s,), elem_offset=o)
    first = T.decl_buffer((1,), "int32", data=A.data, elem_offset=0, offset_factor=2)
    A[0] = o
===
@T.prim_func
def f():
    g()
@T.prim_func
def g(): return
---
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def f():
        Module.g()

    @T.prim_func(s_tir=True)
    def g():
        return 0
""")

#: Every program above, as it is written.
SOURCES = [program(written) for written, _ in BODIES] + [written for written, _ in FILES]


def assert_canonical(written, canonical):
    module = parse(written)
    assert str(module) == canonical
    assert equal(parse(canonical), module)
    assert str(parse(canonical)) == canonical


@pytest.mark.parametrize(("written", "canonical"), VALUES)
def test_value(written, canonical):
    module = parse(program(f"v: T.let = {written}"))
    assert str(module.functions[0].body[0].value) == canonical
    assert equal(parse(str(module)), module)


@pytest.mark.parametrize(("written", "canonical"), BODIES, ids=range(len(BODIES)))
def test_body(written, canonical):
    assert_canonical(program(written), program(canonical))


@pytest.mark.parametrize(("written", "canonical"), FILES, ids=range(len(FILES)))
def test_file(written, canonical):
    assert_canonical(written, canonical.lstrip())


def test_a_let_is_exact_if_its_value_is():
    lets = parse(program("a = x * 2\nb = B[0] * 2\nc = a + 1\nd = b + 1")).functions[0].body
    assert all(isinstance(let, Let) for let in lets)
    assert [let.var.exact for let in lets] == [True, False, True, False]


def test_an_annotated_name_in_a_loop_is_a_new_let():
    outer, loop = parse(program("v = 1\nfor i in range(2):\n    v: T.int32 = v + 1")).functions[0].body
    assert isinstance(outer, Let)
    assert loop.body[0].value.a is outer.var
    assert loop.body[0].var is not outer.var


def test_a_block_holds_its_buffers_then_its_init():
    text = 'with T.sblock("b"):\n  t = T.alloc_buffer(1)\n  t[0] = 1\n  with T.init(): t[0] = 0'
    (block,) = parse(program(text)).functions[0].body
    assert isinstance(block, Block)
    assert [type(stmt) for stmt in block.body[:2]] == [Alloc, Init]
    assert block.reads is None


def test_spans_cover_what_was_written():
    (loop,) = parse(program("for i in T.parallel(4):\n    A[i] = (y + 1) * A[i + 1]")).functions[0].body
    (store,) = loop.body
    assert loop.span.text == "for i in T.parallel(4)"
    assert store.span.text == "A[i] = (y + 1) * A[i + 1]"
    assert [part.span.text for part in store.value.args] == ["(y + 1)", "A[i + 1]"]
    assert (store.value.b.span.line, store.value.b.span.column) == (4, 26)


def test_a_buffer_in_an_annotation_is_kept_as_its_name():
    text = 'with T.sblock("b"):\n  T.sblock_attr({"layout_free_placeholders": [B]})\n  A[0] = y'
    module = parse(program(text))
    assert '{"layout_free_placeholders": ["B"]}' in str(module)
    assert equal(parse(str(module)), module)


def test_the_buffer_type_that_older_releases_printed_is_ignored():
    plain, typed = (
        parse(program(f"C = T.Buffer((4,), data=A.data{more})")) for more in ("", ', type="auto"')
    )
    assert equal(plain, typed)


@pytest.mark.parametrize(
    "body",
    [
        "for i in T.grid(2, 3, 4):\n    A[i] = i[0] - i[-1]",
        "for *i, k in T.grid(2, 3, 4):\n    A[*i, k] = i[0] - k",
        "for h, *i in T.grid(2, 3, 4):\n    A[h, i[0], i[1]] = h - i[1]",
    ],
)
def test_one_name_stands_for_several_loops(body):
    plain = "for i, j, k in T.grid(2, 3, 4):\n    A[i, j, k] = i - k"
    assert equal(parse(kernel("A: 2x3x4", body)), parse(kernel("A: 2x3x4", plain)))


def _laid_out(layout):
    buffer = f'T.Buffer((3, "m", "n + 1", T.int64(4)), "int8"{layout})'
    return parse(f"@T.prim_func\ndef f[n](A: {buffer}):\n    A[0, 0, 0, 0] = 1")


def test_a_layout_that_spells_out_row_major_order_is_the_default():
    strides = '(T.int64(4) * (n + 1) * T.Cast("int64", m), (n + 1) * 4, T.int64(4), T.int64(1))'
    assert equal(_laid_out(f", layout=T.TileLayout(T.S[(3, m, n + 1, 4):{strides}])"), _laid_out(""))


@pytest.mark.parametrize(
    "shard",
    [
        "(3, m, n + 1, 4):(1, 3, 3 * m, 3 * m * (n + 1))",
        "(3, m, n + 1, 4):(4 * n * m, 4 * n, 4, 1)",
        "(m, 3, n + 1, 4):(4 * (n + 1) * m, 4 * (n + 1), 4, 1)",
        "(3, m, n + 1, 4)",
    ],
)
def test_any_other_layout_is_refused(shard):
    with pytest.raises(TircError, match="no tile layouts"):
        _laid_out(f", layout=T.TileLayout(T.S[{shard}])")
