"""What LLVM gets wrong, and the code generator steers around."""

import re

import numpy as np
import pytest

import tirc
from tests.fuzz.builds import LOCAL_TARGETS
from tests.support import arguments, interpret, kernel, run_native
from tirc.backend.llvm import Target, machine

AVX512 = Target.named("avx512")
LOW = [f"{{ymm{number}}}" for number in range(16)]
VECTOR = "<8 x i32>"


def crowded(name, label):
    """Gives the low bits of 8 integers, while other values hold the 16 registers that VEX can name."""
    held = "{" + ", ".join([VECTOR] * 16) + "}"
    parts = "\n".join(f"  %h{at} = extractvalue {held} %held, {at}" for at in range(16))
    return f"""
define i8 @{name}(ptr %p) #0 {{
{label}
  %slot = alloca i8
  %held = call {held} asm sideeffect "", "{",".join("=" + it for it in LOW)}"()
  %values = load volatile {VECTOR}, ptr %p
  %mask = trunc {VECTOR} %values to <8 x i1>
  %bits = bitcast <8 x i1> %mask to i8
  %odd = mul i8 %bits, 7
  store volatile i8 %odd, ptr %slot
{parts}
  call void asm sideeffect "", "{",".join(LOW)}"({", ".join(f"{VECTOR} %h{at}" for at in range(16))})
  ret i8 %odd
}}
"""


@pytest.mark.parametrize("opt", [0, 2])
def test_a_mask_is_taken_from_the_register_that_holds_its_vector(opt):
    text = str(machine.new_module(AVX512)) + crowded("f", "start:") + crowded("g", "")
    assembly = machine.assembly(text, AVX512, opt)
    sources = re.findall(r"\t(\w+)\t%ymm(\d+), %(?:k\d|e\w+)$", assembly, re.M)
    assert [name for name, _ in sources] == ["vpmovd2m"] * 2
    assert all(int(number) >= 16 for _, number in sources)
    assert "%rbp" not in assembly, "the allocations are no longer of a fixed size"


TERMS = {
    "product": ("int8", "{} * {}", np.multiply),
    "difference": ("uint8", "T.max({0}, {1}) - T.min({0}, {1})", lambda a, b: abs(a - b)),
}


def as_a_reduction(term, total, lanes):
    return f"""
    for k_ in range({lanes}):
        with T.sblock("sum"):
            k = T.axis.reduce({lanes}, k_)
            C[0] = C[0] + {term.format(*(f'T.Cast("{total}", {it}[k])' for it in "AB"))}
    """


def by_halves(term, total, lanes):
    lines = ["v0 = " + term.format(*(f'T.Cast("{total}x{lanes}", {it}[0:{lanes}])' for it in "AB"))]
    for step in range(lanes.bit_length() - 2):
        half = f'"{total}x{lanes >> step + 1}"'
        lines.append(f"v{step + 1} = T.vectorlow({half}, v{step}) + T.vectorhigh({half}, v{step})")
    return "\n".join([*lines, f"C[0] = v{step + 1}[0] + v{step + 1}[1]"])


@pytest.mark.parametrize("form", [as_a_reduction, by_halves])
@pytest.mark.parametrize(("total", "lanes"), [("int32", 8), ("int32", 16), ("int16", 16), ("uint8", 32)])
@pytest.mark.parametrize("name", TERMS)
def test_a_sum_of_byte_products_or_differences_has_every_term(name, total, lanes, form):
    second, term, compute = TERMS[name]
    text = kernel(f"A: {lanes} uint8, B: {lanes} {second}, C: 1 {total}", form(term, total, lanes))
    a, b = np.random.default_rng(0).integers(1, 20, (2, lanes))
    for target in {"host", "avx2", "alderlake"}.intersection(LOCAL_TARGETS):
        result = np.zeros(1, total)
        tirc.compile(text, opt=1, target=target, cache=False)(a.astype(np.uint8), b.astype(second), result)
        assert result[0] == compute(a, b).sum().astype(total), target


@pytest.mark.parametrize("lanes", [37, 48, 100])
def test_a_vector_of_an_odd_length_is_rounded_to_halves(lanes):
    text = kernel(
        f"A: {lanes} float64, B: {lanes} float16", f"for i in T.vectorized({lanes}):\n    B[i] = A[i]"
    )
    a, b = run_native(text, opt=0)
    np.testing.assert_array_equal(b, a.astype(np.float16))


@pytest.mark.parametrize("lanes", [2, 5, 16])
def test_a_long_product_of_shorts_keeps_its_high_bits_when_it_is_shifted(lanes):
    body = (
        f'for i in T.vectorized({lanes}):\n    C[i] = T.Cast("uint64", A[i]) * T.Cast("uint64", B[i]) >> 16'
    )
    given = {"A": np.full(lanes, -300, np.int16), "B": np.full(lanes, 500, np.int16)}
    result = run_native(kernel(f"A: {lanes} int16, B: {lanes} int16, C: {lanes} uint64", body), given=given)[
        -1
    ]
    assert result.tolist() == [(2**64 - 150_000) >> 16] * lanes


@pytest.mark.parametrize("target", ["sandybridge", "avx2"])
def test_lanes_that_are_known_to_be_off_are_not_loaded(target):
    """The first eight are never on. Only instruction selection finds that out."""
    first_four = ", ".join(f"i1 {int(lane < 4)}" for lane in range(16))
    backwards = ", ".join(f"i32 {15 - lane}" for lane in range(16))
    text = f"""
define void @f(ptr %p, ptr %q, ptr %r) #0 {{
  %x = load <16 x i32>, ptr %q
  %y = load <16 x i32>, ptr %r
  %less = icmp slt <16 x i32> %x, %y
  %some = and <16 x i1> %less, <{first_four}>
  %mask = shufflevector <16 x i1> %some, <16 x i1> poison, <16 x i32> <{backwards}>
  %v = call <16 x i32> @llvm.masked.load.v16i32.p0(ptr align 4 %p, <16 x i1> %mask, <16 x i32> zeroinitializer)
  store <16 x i32> %v, ptr %q
  %bits = bitcast <16 x i1> %mask to i16
  store i16 %bits, ptr %r
  ret void
}}
"""
    target = Target.named(target)
    assembly = machine.assembly(str(machine.new_module(target)) + text, target, 0)
    reads = re.findall(r"\t(\w+)\t.*\(%rdi\)", assembly)
    assert reads and all("maskmov" in it for it in reads)


def test_a_fold_of_a_long_formula_compiles():
    """The roundings use each value several times, so the formula has very many paths."""
    a, b = (f'T.Cast("float16", {name}[k])' for name in "AB")
    clamped = f"T.max(T.min(-T.fma({a}, {b}, -{a}), T.float16(32767)), T.float16(0))"
    body = f"""
    for k_ in range(64):
        with T.sblock("least"):
            k = T.axis.reduce(64, k_)
            with T.init():
                C[0] = T.uint64(1)
            C[0] = T.min(C[0], T.Cast("uint64", {clamped}))
    """
    text = kernel("A: 64 int64, B: 64 int64, C: 1 uint64", body)
    args = arguments(text)
    tirc.compile(text, opt=0, target="x86-64" if Target.host().is_x86 else None)(*args)
    assert args[2] == interpret(text)[2]
