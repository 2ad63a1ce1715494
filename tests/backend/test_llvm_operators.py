"""Every operator, cast and kind of access gives the interpreter's bits, on every target that runs here."""

import itertools

import numpy as np
import pytest

from tests.backend.native import compile_native
from tirc.backend.interpreter import Interpreter
from tirc.backend.llvm import Target
from tirc.backend.numbers import numpy_dtype
from tirc.errors import TircError
from tirc.ir import (
    BOOL,
    INT32,
    Binary,
    Broadcast,
    Buffer,
    Call,
    Callee,
    Cast,
    Const,
    For,
    Load,
    Module,
    PrimFunc,
    Ramp,
    Select,
    Shuffle,
    Store,
    Var,
)
from tirc.ir.build import binary, broadcast, cast, integer
from tirc.ir.dtype import SCALARS

TYPES = [dtype for dtype in SCALARS.values() if dtype.kind not in ("handle", "void")]
TARGETS = [Target.host()] + [
    target
    for target in map(Target.named, ("x86-64", "avx2"))
    if Target.host().is_x86 and target.features <= Target.host().features
]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]


def awkward(dtype):
    if dtype.is_float:
        values = [0.0, -0.0, 1.0, -1.5, 2.5, 0.1, 300.7, -129.0, 3e9, -1e19, 6e-8, np.inf, -np.inf, np.nan]
    else:
        low, high = dtype.limits
        values = [0, 1, -1, 2, -3, 7, 8, 31, 32, 64, low, high, low + 1, high // 3]
        values = [dtype.wrap(value) for value in values]
    with np.errstate(all="ignore"):
        return np.array(values, numpy_dtype(dtype))


def buffer_like(name, array, dtype):
    return Buffer(name, dtype, (integer(len(array)),))


def assert_same_bits(actual, expected, what):
    bits = f"u{actual.itemsize}"
    differ = (actual.view(bits) != expected.view(bits)) & ~((actual != actual) & (expected != expected))
    assert not differ.any(), (
        f"{what} at {np.flatnonzero(differ)[:4]}: {actual[differ][:4]}, not {expected[differ][:4]}"
    )


def check(params, body, arrays, targets=TARGETS, opt=1):
    module = Module((PrimFunc("main", tuple(params), tuple(body)),))
    expected = [array.copy() for array in arrays]
    Interpreter(module)(*expected)
    for target in targets:
        actual = [array.copy() for array in arrays]
        compile_native(module, target=target, opt=opt)(*actual)
        for param, got, wanted in zip(params, actual, expected, strict=True):
            assert_same_bits(got, wanted, f"{param.name} on {target.name}")


def operations(a, b):
    dtype, lanes = a.dtype.scalar, a.dtype.lanes
    zero = cast(integer(0), a.dtype)
    found = {op: Binary(op, a, b) for op in (*COMPARISONS, "min", "max")}
    found |= {f"to {other}": Cast(other, a) for other in TYPES}
    if dtype.is_bool:
        return found | {op: Binary(op, a, b) for op in ("and", "or", "&", "|", "^")}
    found |= {op: Binary(op, a, b) for op in "+-*"}
    found |= {f"{op} 0": Binary(op, a, zero) for op in ("min", "max")}
    divisions = ("/", "//", "%", "truncmod", "ceildiv")
    if dtype.is_float:
        found |= {op: Binary(op, a, b) for op in divisions}
        return found | {"isnan": Call(Callee.INTRINSIC, "isnan", (a,), BOOL.with_lanes(lanes))}
    found |= {op: Binary(op, a, b) for op in ("&", "|", "^", "<<", ">>")}
    found |= {op: Select(Binary("!=", b, zero), Binary(op, a, b), a) for op in divisions}
    for op, divisor in zip(divisions, (-1, 7, 8, -3, 5), strict=True):
        found[f"{op} {divisor}"] = Binary(op, a, broadcast(Const(dtype.wrap(divisor), dtype), lanes))
    found |= {name: Call(Callee.INTRINSIC, name, (a,), a.dtype) for name in ("bitwise_not", "popcount")}
    return found | {"clz": Call(Callee.INTRINSIC, "clz", (a,), INT32.with_lanes(lanes))}


@pytest.mark.parametrize("lanes", [1, 7])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_operators_and_casts(dtype, lanes):
    left, right = (grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype)))
    a, b, i = buffer_like("a", left, dtype), buffer_like("b", right, dtype), Var("i", INT32)
    at = (i if lanes == 1 else Ramp(binary("*", i, lanes), integer(1), lanes),)
    values = operations(Load(a, at), Load(b, at))
    outputs = [buffer_like(name, left, value.dtype.scalar) for name, value in values.items()]
    stores = tuple(Store(out, at, value) for out, value in zip(outputs, values.values(), strict=True))
    arrays = [left, right, *(np.zeros(len(left), numpy_dtype(out.dtype)) for out in outputs)]
    check([a, b, *outputs], [For(i, integer(0), integer(len(left) // lanes), stores)], arrays, opt=0)


@pytest.mark.parametrize(
    ("name", "lanes"), [("float32", 7), ("int8", 3), ("float64", 8), ("float16", 21), ("bool", 5)]
)
def test_strided_masked_and_indirect_accesses(name, lanes):
    dtype, rng = SCALARS[name], np.random.default_rng(lanes)
    data = rng.integers(0, 50, 6 * lanes).astype(name)
    on, picks = rng.random(lanes) < 0.6, rng.integers(0, lanes, lanes).astype("int32")
    source, mask, table = (
        buffer_like("x", data, dtype),
        buffer_like("on", on, BOOL),
        buffer_like("p", picks, INT32),
    )
    plain = (Ramp(integer(0), integer(1), lanes),)
    indices = [Ramp(integer(0 if s >= 0 else len(data) - 1), integer(s), lanes) for s in (0, 1, -1, 2, -3, 6)]
    outputs, body = [], []
    for index, lanes_on in itertools.product([*indices, Load(table, plain)], [None, Load(mask, plain)]):
        outputs += (buffer_like(f"{kind} {len(outputs)}", data, dtype) for kind in ("load", "store"))
        body.append(Store(outputs[-2], plain, Load(source, (index,), lanes_on)))
        body.append(Store(outputs[-1], (index,), Load(source, plain), lanes_on))
    check([source, mask, table, *outputs], body, [data, on, picks, *(data[::-1].copy() for _ in outputs)])


def test_lanes_that_are_not_taken_neither_read_nor_divide():
    far = np.array([0, 2**30, 1, -(2**30)], "int32")
    table, out = buffer_like("table", far, INT32), buffer_like("out", far, INT32)
    at = (Ramp(integer(0), integer(1), 4),)
    index = Load(table, at)
    near = Binary("and", binary("<=", 0, index), binary("<", index, 4))
    nowhere = Select(binary("==", index, 5), Broadcast(Load(table, (integer(2**30),)), 4), index)
    value = Select(near, binary("//", binary("+", Load(table, (index,)), 9), Cast(INT32, near)), nowhere)
    check([table, out], [Store(out, at, value)], [far, np.zeros_like(far)])


def test_shuffles_and_reinterpretation():
    data = np.arange(8, dtype="int32") * 0x01020304
    x, out, parts = (
        buffer_like("x", data, INT32),
        buffer_like("out", data, INT32),
        Buffer("b", SCALARS["uint8"], (integer(8),)),
    )

    def ramp(first, lanes):
        return (Ramp(integer(first), integer(1), lanes),)

    mixed = Shuffle((Load(x, ramp(0, 3)), Load(x, (integer(7),)), Load(x, ramp(4, 2))), (5, 3, 0, 0, 2))
    as_bytes = Call(Callee.INTRINSIC, "reinterpret", (Load(x, ramp(2, 2)),), parts.dtype.with_lanes(8))
    body = [Store(out, ramp(1, 5), mixed), Store(parts, ramp(0, 8), as_bytes)]
    check([x, out, parts], body, [data, np.zeros_like(data), np.zeros(8, "uint8")])


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(TircError, match=r"(?s)no target is called avx3.*x86-64-v2"):
        Target.named("avx3")


def test_code_for_features_that_this_machine_lacks_is_refused():
    host = Target.host()
    richer = Target("richer", host.triple, host.cpu, host.features | {"teleport"}, host.caches)
    with pytest.raises(TircError, match="cannot run on this machine, which lacks teleport"):
        compile_native(Module((PrimFunc("main", (), ()),)), target=richer)
