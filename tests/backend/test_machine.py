"""What LLVM gets wrong, and the code generator steers around."""

import re

import pytest

from tirc.backend.llvm import Target, machine

AVX512 = Target.named("avx512")
LOW = [f"{{ymm{number}}}" for number in range(16)]
VECTOR = "<8 x i32>"


def crowded(name):
    """Gives the low bits of 8 integers, while other values hold the 16 registers that VEX can name."""
    held = "{" + ", ".join([VECTOR] * 16) + "}"
    parts = "\n".join(f"  %h{at} = extractvalue {held} %held, {at}" for at in range(16))
    return f"""
define i8 @{name}(ptr %p) #0 {{
entry:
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
    assembly = machine.assembly(str(machine.new_module(AVX512)) + crowded("f") + crowded("g"), AVX512, opt)
    sources = re.findall(r"\t(\w+)\t%ymm(\d+), %(?:k\d|e\w+)$", assembly, re.M)
    assert [name for name, _ in sources] == ["vpmovd2m"] * 2
    assert all(int(number) >= 16 for _, number in sources)
    assert "%rbp" not in assembly, "the allocations are no longer of a fixed size"
