"""The math library, compiled for each kind of target and run against wider or exact arithmetic."""

import ctypes
import itertools
import math
import re
from fractions import Fraction
from functools import cache

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

from tirc.backend.llvm.emit import F32, F64, I1, I8, I64, PTR, VOID, Module, int_type
from tirc.backend.llvm.mathlib import Abilities, Math
from tirc.backend.llvm.target import Target
from tirc.ir.dtype import dtype
from tirc.ir.intrinsics import FLOAT_MATH

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = tuple(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))
EXACT = {"sqrt", "fabs", "floor", "ceil", "trunc", "round", "nearbyint"}
EXACT |= {"fmod", "copysign", "nextafter", "ldexp", "fma"}


@pytest.fixture(params=["host", "x86-64-v3", "x86-64"])
def target(request):
    target = Target.named(request.param)
    if not target.features <= Target.host().features:
        pytest.skip("this machine cannot run the target")
    return target


def machine_for(target):
    features = ",".join(f"+{name}" for name in sorted(target.features))
    cpu = "x86-64" if target.is_x86 else "generic"
    machine = llvm.Target.from_triple(target.triple).create_target_machine(cpu, features, opt=2, jit=True)
    return machine, Math(Abilities.of(target.triple, features))


def memory_type(name, lanes):
    return {"float32": F32, "float64": F64}.get(name, int_type(dtype(name).bits)).with_lanes(lanes)


def add_map(module, name, sources, result, lanes, body):
    """Define `name(count, out, *inputs)`, which applies `body` to `lanes` elements at a time."""
    fn = module.define(name, VOID, [I64] + [PTR] * (1 + len(sources)))
    count, out, *inputs = fn.params
    with fn.loop(0, count, lanes) as i:
        args = []
        for source, address in zip(sources, inputs, strict=True):
            value = fn.load(memory_type(source, lanes), fn.gep(memory_type(source, 1), address, i), 1)
            args.append(value.ne(0) if source == "bool" else value)
        value = body(*args)
        value = value.cast("zext", I8) if value.type.scalar is I1 else value
        fn.store(value, fn.gep(memory_type(result, 1), out, i), 1)
    fn.ret()


def optimized(module, machine, target):
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
    parsed.verify()
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def native(target, sources, result, lanes, body):
    """`body(math, *values)` as a function of arrays."""
    machine, library = machine_for(target)
    module = Module()
    add_map(module, "map", sources, result, lanes, lambda *args: body(library, *args))
    engine = llvm.create_mcjit_compiler(optimized(module, machine, target), machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (1 + len(sources)))

    def run(*arrays):
        count = len(arrays[0])
        padded = [np.concatenate([array, np.ones(-count % lanes, array.dtype)]) for array in arrays]
        out = np.empty(len(padded[0]), result)
        signature(engine.get_function_address("map"))(count, *(a.ctypes.data for a in (out, *padded)))
        return out[:count]

    return run


def function(target, name, type, lanes):
    return native(target, [type] * FLOAT_MATH[name], type, lanes, lambda m, *x: m.call(name, dtype(type), *x))


def rounded(value, type):
    """The float of `type` that is nearest to an exact number, as a Python float."""
    info = ml_dtypes.finfo(type)
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    size = abs(Fraction(value))
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    nearest = round(size / unit) * unit
    return (math.inf if nearest > float(info.max) else float(nearest)) * (1 if value > 0 else -1)


def exact_fma(a, b, c):
    def one(x, y, z):
        if not (math.isfinite(x) and math.isfinite(y)) or x == 0 or y == 0:
            return x * y + z
        return rounded(Fraction(x) * Fraction(y) + Fraction(z), a.dtype) if math.isfinite(z) else z

    return np.array([one(*map(float, triple)) for triple in zip(a, b, c, strict=True)]).astype(a.dtype)


REFERENCES = {
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")
    },
    "exp10": lambda x: np.power(10, x),
    "erf": lambda x: np.vectorize(math.erf)(x.astype("float64")),
    "sigmoid": lambda x: np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": np.rint,
    "nearbyint": np.rint,
    "ldexp": lambda x, n: np.where(n != n, n, np.ldexp(x, n.clip(-5000, 5000).astype("int32"))),
}


def reference(name, *args):
    if name == "fma":
        return exact_fma(*args)
    if name == "nextafter":
        return np.where(args[0] == args[1], args[1], np.nextafter(*args))
    wide = np.longdouble if args[0].dtype == "float64" and name != "sqrt" else "float64"
    return (REFERENCES.get(name) or getattr(np, name))(*(arg.astype(wide) for arg in args))


def ulps(got, want):
    """The errors of `got`. A wrong NaN, infinity or sign is infinitely wrong."""
    info = ml_dtypes.finfo(got.dtype)
    nearest, got = want.astype(got.dtype).astype(want.dtype), got.astype(want.dtype)
    unit = np.ldexp(
        np.ones_like(want), np.where(want == 0, -20000, np.frexp(want)[1] - 1).clip(info.minexp) - info.nmant
    )
    error = np.where(np.isfinite(nearest), abs(got - want) / unit, np.where(got == nearest, 0, np.inf))
    error = np.where((np.signbit(got) == np.signbit(want)) & ~np.isnan(got), error, np.inf)
    return np.where(np.isnan(want) & np.isnan(got), 0, error)


def assert_same(got, want, *args):
    bits = f"uint{8 * got.itemsize}"
    wrong = (got.view(bits) != want.view(bits)) & ~((got != got) & (want != want))
    assert not wrong.any(), [array[wrong][:3] for array in (*args, got, want)]


def specials(type):
    info = ml_dtypes.finfo(type)
    sizes = [
        0,
        0.5,
        1,
        1.5,
        2,
        2.5,
        3,
        1 + float(info.eps),
        2.0**info.nmant - 1,
        2.0**info.nmant + 1,
        math.inf,
    ]
    sizes += map(float, (info.smallest_subnormal, info.smallest_normal, info.max))
    return np.array([math.nan, *sizes, *(-float(size) for size in sizes)]).astype(type)


def samples(rng, type, count):
    """Any bits at all, and the ranges in which functions change their ways, shuffled."""
    size = np.dtype(type).itemsize
    parts = [
        np.frombuffer(rng.bytes(count * size), type),
        *(rng.uniform(-reach, reach, count) for reach in (1.2, 7, 110 if size < 8 else 1100)),
        rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 34, count),
        rng.choice([-1, 1], count) + rng.normal(size=count) * 2 ** rng.uniform(-40, 0, count),
        np.rint(2 ** rng.uniform(0, 24, count)) * (math.pi / 2),
        rng.integers(-80, 80, count) / 2,
    ]
    return rng.permutation(np.concatenate([part.astype(type) for part in parts]))


@cache
def cases(name, type, count=1500):
    """Operands for a function, and what it should give."""
    rng, arity = np.random.default_rng(0), FLOAT_MATH[name]
    args = [samples(rng, type, count // 10 if name == "fma" else count) for _ in range(arity)]
    info = ml_dtypes.finfo(type)
    if name == "pow":  # results all over the range, where an error in the logarithm counts most
        goal = rng.uniform(info.minexp - info.nmant, info.maxexp, len(args[0]))
        args[1][::2] = (goal / np.log2(abs(args[0]).astype("float64"))).astype(type)[::2]
    if name == "fma":  # cancellation, subnormal results, and ties that only a tiny addend breaks
        args[0][::5] *= info.smallest_normal
        args[2][::3] = -(args[0] * args[1])[::3]
        args[1][1::3], args[2][1::6] = 1.5, info.smallest_subnormal
    corners = specials(type)[:: 1 + (arity == 3)]
    grid = np.array(list(itertools.product(corners, repeat=arity)), type).T
    args = [np.concatenate(pair) for pair in zip(grid, args, strict=True)]
    return args, reference(name, *args)


def check(name, got, args, want):
    if name in EXACT:
        assert_same(got, want.astype(got.dtype), *args)
    else:
        errors = ulps(got, want)
        worst = errors.argmax()
        assert errors[worst] <= (4 if got.itemsize > 2 else 0.51), [a[worst] for a in (*args, got, want)]


@pytest.mark.parametrize("type", ["float32", "float64"])
@pytest.mark.parametrize("name", FLOAT_MATH)
def test_accurate_and_the_same_in_every_lane(target, name, type):
    args, want = cases(name, type)
    got = function(target, name, type, 1)(*args)
    check(name, got, args, want)
    assert_same(function(target, name, type, 7)(*args), got, *args)


@pytest.mark.parametrize("lanes", [2, 3, 16, 17, 64])
@pytest.mark.parametrize("name", ["exp", "log", "sin"])
def test_any_number_of_lanes(name, lanes):
    for type in ("float32", "float64"):
        args, want = cases(name, type)
        check(name, function(Target.host(), name, type, lanes)(*args), args, want)


@pytest.mark.parametrize("type", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["exp", "erf", "pow", *sorted(EXACT)])
def test_16_bit_functions(target, name, type):
    args, want = cases(name, type)
    check(name, function(target, name, type, 4)(*args), args, want)


def test_the_hardest_argument_of_cosine(target):
    x = np.array([6381956970095103 * 2.0**797])
    assert ulps(function(target, "cos", "float64", 1)(x), np.array([-4.687165924254627611e-19])) <= 1


@pytest.mark.parametrize(
    ("name", "args", "want"),
    [
        ("exp", [[0]], [1]),
        ("cos", [[0]], [1]),
        ("cosh", [[0]], [1]),
        ("tanh", [[30, math.inf]], [1, 1]),
        ("erf", [[7, math.inf]], [1, 1]),
        ("sigmoid", [[0, -1e30, 1e30]], [0.5, 0, 1]),
        ("exp2", [range(-149, 128)], [2.0**n for n in range(-149, 128)]),
        ("log2", [[2.0**n for n in range(-149, 128)]], range(-149, 128)),
        ("log10", [[10.0**n for n in range(11)]], range(11)),
        ("pow", [[2, 3, -7, 10, 49, 2], [10, 2, 3, 5, 0.5, -149]], [1024, 9, -343, 1e5, 7, 2.0**-149]),
    ],
)
@pytest.mark.parametrize("type", ["float32", "float64"])
def test_values_that_everyone_knows_are_exact(target, type, name, args, want):
    assert function(target, name, type, 4)(*np.array(args, type)).tolist() == list(want)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, 0.5, -0.5, -0.75])
def test_constant_powers(exponent):
    (x,), _ = cases("exp", "float32")
    power = native(
        Target.host(), ["float32"], "float32", 4, lambda m, x: m.power(dtype("float32"), x, exponent)
    )
    check("pow", power(x), [x], reference("pow", x, np.full_like(x, exponent)))


@pytest.mark.parametrize("type", FLOATS)
@pytest.mark.parametrize("name", ["minimum", "maximum"])
@pytest.mark.parametrize("constant", [None, 0.0, -0.0, 6.0, math.nan])
def test_minimum_and_maximum_propagate_nan_and_order_zeros(type, name, constant):
    (a, b), _ = cases("copysign", type)
    b = b if constant is None else np.full_like(b, constant)
    literal = int(b.view("uint16")[0]) if b.itemsize == 2 else constant

    def body(library, x, y):
        if constant is not None:
            y = x.fn.splat(x.fn.const(x.type.scalar, literal), x.type.lanes)
        return getattr(library, name)(dtype(type), y, x)

    a_is_less = np.where(a == b, np.signbit(a), a < b)
    want = np.where((a != a) | (b == b) & (a_is_less == (name == "minimum")), a, b)
    assert_same(native(Target.host(), [type] * 2, type, 4, body)(a, b), want, a, b)


@cache
def cast_cases(source, result):
    """Values of `source`, many of them at or beside a tie of `result`, and their exact conversions."""
    rng = np.random.default_rng(1)
    digits = ml_dtypes.finfo(result).nmant + 2 if result in FLOATS else 9
    ties = (rng.integers(1 << digits - 1, 1 << digits, 200) | 1).tolist()
    if source == "bool":
        values = np.array([False, True])
    elif source in INTEGERS:
        near = [
            sign * (tie << int(rng.integers(56))) + step
            for tie in ties
            for sign, step in ((1, 1), (1, 0), (-1, 1), (-1, -1))
        ]
        values = np.array([*dtype(source).limits, 0, *map(dtype(source).wrap, near)], source)
    else:
        near = np.ldexp(np.array(ties * 2, "float64"), rng.integers([-150] * 200 + [-40] * 200, 10)).astype(
            source
        )
        edges = np.array(
            [sign * 2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)] + [65520]
        ).astype(source)
        near = np.concatenate([near, edges])
        values = np.concatenate(
            [
                specials(source),
                samples(rng, source, 30),
                near,
                np.nextafter(near, -near),
                np.nextafter(near, near + near),
            ]
        )
    exact = values.astype("float64").tolist() if source in FLOATS else values.tolist()
    if result in FLOATS:
        return values, np.array([rounded(value, result) for value in exact]).astype(result)
    if result == "bool":
        return values, np.array([value != 0 for value in exact])
    low, high = dtype(result).limits
    return values, np.array(
        [0 if value != value else int(min(max(value, low), high)) for value in exact], result
    )


CASTS = [pair for pair in itertools.permutations((*FLOATS, *INTEGERS, "bool"), 2) if set(pair) & set(FLOATS)]


@pytest.mark.parametrize(("source", "result"), CASTS)
def test_casts_round_once_and_saturate(target, source, result):
    values, want = cast_cases(source, result)
    cast = native(target, [source], result, 5, lambda m, x: m.cast(x, dtype(source), dtype(result)))
    assert_same(cast(values), want, values)


@pytest.mark.parametrize("type", ["float16", "bfloat16"])
def test_every_16_bit_float_widens_and_comes_back(target, type):
    values = np.arange(1 << 16, dtype="uint16").view(type)
    wide = native(target, [type], "float32", 1, lambda m, x: m.widen(x, dtype(type)))(values)
    assert_same(wide, values.astype("float32"), values)
    assert_same(native(target, ["float32"], type, 1, lambda m, x: m.narrow(x, dtype(type)))(wide), values)


ARM = Target("arm", "aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}), Target.host().caches)


@pytest.mark.parametrize(
    "target", [Target.named("x86-64"), Target.named("avx512"), ARM], ids=lambda t: t.name
)
def test_no_library_is_called(target):
    machine, library = machine_for(target)
    module = Module()
    for (name, arity), (type, lanes) in itertools.product(
        FLOAT_MATH.items(), [("float16", 3), ("float64", 1)]
    ):
        add_map(
            module,
            f"{name}_{type}",
            [type] * arity,
            type,
            lanes,
            lambda *x, name=name, type=type: library.call(name, dtype(type), *x),
        )
    for source, result in CASTS:
        add_map(
            module,
            f"{source}_{result}",
            [source],
            result,
            1,
            lambda x, a=source, b=result: library.cast(x, dtype(a), dtype(b)),
        )
    assembly = machine.emit_assembly(optimized(module, machine, target))
    assert "exp_float64:" in assembly
    mentioned = set(
        re.findall(r"^\t(?:callq?|jmp|bl?|movabsq)\t\$?([A-Za-z_][\w.]*)", assembly, re.MULTILINE)
    )
    assert mentioned <= {"tirc.fma"}
