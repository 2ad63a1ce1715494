"""What code is generated for: an instruction set, and the sizes that decide how loops are tiled.

A named target may use exactly the features that it lists, and its CPU only tunes the code. So it is
known, before anything runs, whether this machine can run it. Naming a target does not load LLVM.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Final, NamedTuple

from tirc.errors import TircError, suggest
from tirc.ir import DType

_KIB: Final = 1024


class Caches(NamedTuple):
    """Data caches, in bytes. The first two levels are those of one core."""

    l1: int = 32 * _KIB
    l2: int = 512 * _KIB
    l3: int = 8192 * _KIB
    line: int = 64


_V1: Final = frozenset({"sse", "sse2"})
_V2: Final = _V1 | {"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16"}
_AVX: Final = _V2 | {"avx"}
_V3: Final = _AVX | {"avx2", "fma", "f16c", "bmi", "bmi2", "lzcnt", "movbe"}
_V4: Final = _V3 | {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}
_VNNI: Final = _V4 | {"avx512vnni"}
_VBMI: Final = _VNNI | {"avx512vbmi", "avx512vbmi2", "avx512vpopcntdq"}

_NEON: Final = frozenset({"fp-armv8", "neon"})
_DOTPROD: Final = _NEON | {"dotprod"}
_I8MM: Final = _DOTPROD | {"i8mm"}
_RV64GC: Final = frozenset({"m", "a", "f", "d", "c"})

_SERVER: Final = Caches(l2=1024 * _KIB)
_NEOVERSE: Final = _SERVER._replace(l1=64 * _KIB)
_LITTLE: Final = Caches(l2=128 * _KIB, l3=1024 * _KIB)
_MOBILE: Final = Caches(l2=256 * _KIB, l3=2048 * _KIB)

#: An architecture, its features and caches, and the processors that have them.
_FAMILIES: Final = (
    ("x86_64", _V1, Caches(), "x86-64 core2"),
    ("x86_64", _V2, Caches(), "x86-64-v2 nehalem westmere silvermont goldmont tremont"),
    ("x86_64", _AVX, Caches(), "sandybridge ivybridge"),
    ("x86_64", _V3, Caches(), "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3"),
    (
        "x86_64",
        _V3 | {"avxvnni"},
        Caches(),
        "alderlake raptorlake meteorlake arrowlake lunarlake sierraforest",
    ),
    ("x86_64", _V4, _SERVER, "x86-64-v4 skylake-avx512"),
    ("x86_64", _VNNI, _SERVER, "cascadelake cooperlake"),
    ("x86_64", _VBMI, _SERVER, "icelake-client icelake-server tigerlake rocketlake znver4"),
    ("x86_64", _VBMI | {"avxvnni"}, _SERVER, "sapphirerapids emeraldrapids graniterapids znver5"),
    ("aarch64", _NEON, _MOBILE, "aarch64 cortex-a57 cortex-a72 cortex-a73"),
    ("aarch64", _NEON, _LITTLE, "cortex-a35 cortex-a53"),
    ("aarch64", _DOTPROD, _LITTLE, "cortex-a55"),
    ("aarch64", _I8MM, _LITTLE, "cortex-a510"),
    ("aarch64", _DOTPROD, _MOBILE._replace(l1=64 * _KIB), "aarch64-dotprod cortex-a76 cortex-a77 cortex-a78"),
    ("aarch64", _DOTPROD, _NEOVERSE, "neoverse-n1"),
    ("aarch64", _I8MM, _NEOVERSE, "neoverse-n2 neoverse-v1 neoverse-v2"),
    ("riscv64", _RV64GC, _MOBILE, "riscv64 sifive-u74"),
    ("riscv64", _RV64GC | {"v"}, _MOBILE, "riscv64-v"),
)
_ALIASES: Final = {
    "avx2": "x86-64-v3",
    "avx512": "x86-64-v4",
    "neon": "aarch64",
    "arm64": "aarch64",
    "rv64gc": "riscv64",
    "rv64gcv": "riscv64-v",
}
#: What to tune for, where a name is not that of a processor.
_TUNING: Final = {
    "aarch64": "generic",
    "aarch64-dotprod": "generic",
    "riscv64": "generic-rv64",
    "riscv64-v": "generic-rv64",
}
NAMES: Final = ("host", *_ALIASES, *(name for *_, processors in _FAMILIES for name in processors.split()))

#: LLVM computes in 16-bit floats where these exist, and then flushes subnormals or skips roundings.
_UNUSED: Final = ("avx512fp16", "avx512bf16", "avxneconvert", "avx10.")


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str  # LLVM's name of the processor to tune for
    features: frozenset[str]  # as LLVM spells them, without a sign
    caches: Caches

    @staticmethod
    def host() -> Target:
        return _host()

    @staticmethod
    def named(name: str) -> Target:
        if name in ("host", "native"):
            return _host()
        cpu = _ALIASES.get(name, name)
        for architecture, features, caches, processors in _FAMILIES:
            if cpu in processors.split():
                triple = f"{architecture}-unknown-linux-gnu"
                return Target(name, triple, _TUNING.get(cpu, cpu), features, caches)
        listing = f"the targets are {', '.join(NAMES)}, and GPUs such as cuda:sm_90"
        nearest = suggest(name, NAMES)
        raise TircError(f"no target is called {name}", hint=f"{nearest} {listing}" if nearest else listing)

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def is_riscv(self) -> bool:
        return self.architecture == "riscv64"

    @property
    def vector_bits(self) -> int:
        return 512 if "avx512bw" in self.features else 256 if "avx" in self.features else 128

    @property
    def registers(self) -> int:
        """The number of vector registers. Where there are none, four scalar ones do the work of each."""
        if self.is_riscv and "v" not in self.features:
            return 8
        return 16 if self.is_x86 and self.vector_bits < 512 else 32

    @property
    def fma(self) -> bool:
        return "fma" in self.features or not self.is_x86

    def lanes(self, dtype: DType) -> int:
        """How many scalars of `dtype` one vector register holds."""
        return self.vector_bits // dtype.bits

    @property
    def mask_registers(self) -> bool:
        """Whether a masked load or store of any element type costs what a plain one does."""
        return "avx512bw" in self.features

    def require_runnable(self) -> None:
        """Refuses a target whose code this machine cannot run."""
        host = _host()
        if host.architecture != self.architecture:
            problem = f"is {host.architecture}"
        elif missing := sorted(self.features - host.features):
            problem = f"lacks {', '.join(missing)}"
        else:
            return
        raise TircError(
            f"code for {self.name} cannot run on this machine, which {problem}",
            hint="leave out --target to compile for this machine, or make a library with `tirc build`",
        )


@cache
def _host() -> Target:
    import llvmlite.binding as llvm

    try:
        present = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot ask on every system, and then the baseline is safe
        present = {}
    features = frozenset(name for name, on in present.items() if on and not name.startswith(_UNUSED))
    triple = llvm.get_process_triple()
    if triple.startswith("aarch64"):
        features |= _arm_extensions()
    return Target("host", triple, llvm.get_host_cpu_name(), features, _host_caches())


def _arm_extensions() -> set[str]:
    """Those that Linux lists, and LLVM does not ask it for."""
    try:
        words = Path("/proc/cpuinfo").read_text().split()
    except OSError:
        return set()
    return {feature for word, feature in (("asimddp", "dotprod"), ("i8mm", "i8mm")) if word in words}


def _host_caches() -> Caches:
    """What Linux says of the first core; elsewhere, typical sizes."""
    sizes: dict[str, int] = {}
    try:
        for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
            if (folder / "type").read_text().strip() != "Instruction":
                size = int((folder / "size").read_text().strip().removesuffix("K")) * _KIB
                sizes["l" + (folder / "level").read_text().strip()] = size
    except (OSError, ValueError):
        return Caches()
    return Caches(**{level: size for level, size in sizes.items() if level in Caches._fields and size})
